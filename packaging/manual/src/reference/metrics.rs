//! The coordinator's metrics.

use anyhow::Result;
use bootc_rollout_coordinator::run::metric_descriptions;

use super::{code_list, table};

const INTRODUCTION: &str = "\
# Metrics

Every replica of the coordinator serves `/metrics` on port 8080, so aggregate with `max`. A metric whose description begins with
\"Whether\" is 1 or 0. [Alerts](alerts.md) has the rules that use these metrics, and notes on some of them.";

pub fn page() -> Result<Vec<String>> {
    let mut rows = Vec::new();
    for metric in metric_descriptions()? {
        let fixed = metric.const_label_pairs.iter().map(|pair| pair.name());
        let labels = fixed.chain(metric.variable_labels.iter().map(String::as_str));
        rows.push([
            format!("`bootc_rollout_{}`", metric.fq_name),
            code_list(labels),
            metric.help.clone(),
        ]);
    }
    rows.sort();
    Ok(vec![
        INTRODUCTION.into(),
        table(["Metric", "Labels", "Description"], &rows),
    ])
}
