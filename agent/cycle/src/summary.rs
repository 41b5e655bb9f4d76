//! What the agent tells a person on its own host. It needs no cluster.

use rollout_api::report::MESSAGE_LIMIT;
use rollout_api::{Fault, Phase, Revision, names, text};
use serde::{Deserialize, Serialize};

use crate::context::Cx;
use crate::{Action, Wait, report};

/// The output of `bootc-rollout status --json`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Summary {
    /// The status line.
    pub status: String,
    pub node: Option<String>,
    /// Why the cluster cannot be read, if it cannot. The pool is then the last one known.
    pub cluster_error: Option<String>,
    pub pool: Option<String>,
    pub revision: Option<Revision>,
    pub phase: Option<Phase>,
    pub waiting_for: Option<String>,
    pub download: Option<String>,
    pub slot: Option<String>,
    pub booted: Option<String>,
    pub staged: Option<String>,
    pub staged_locked: bool,
    pub rollback: Option<String>,
    pub reboot_requested: bool,
    pub fault: Option<Fault>,
    pub warning: Option<Fault>,
}

pub fn of(cx: &Cx, action: &Action) -> Summary {
    let view = &cx.memory.view;
    let mut summary = Summary {
        status: status_line(cx, action),
        node: Some(view.node_name.clone()).filter(|name| !name.is_empty()),
        reboot_requested: cx.host.reboot_requested,
        fault: report::fault(cx),
        warning: report::warning(cx),
        ..Summary::default()
    };
    if let Wait::Cluster(error) = cx.missing_view() {
        summary.cluster_error = Some(error);
    }
    if let Action::Wait { why: Some(why), .. } = action {
        summary.waiting_for = Some(why.to_string());
    }
    let last_sent = view.node.as_ref().and_then(|node| node.report.get());
    let report = match report::build(cx, last_sent, None) {
        None if cx.view.is_none() => last_sent.cloned(),
        report => report,
    };
    if let Some(report) = report {
        summary.pool = Some(report.pool);
        summary.revision = report.revision;
        summary.phase = Some(report.phase);
        summary.slot = report.slot;
        summary.booted = report.booted;
        summary.rollback = report.rollback;
    }
    if let Some(images) = cx.images {
        summary.booted = Some(images.booted.reference.clone());
        summary.staged = images
            .staged
            .as_ref()
            .map(|staged| staged.reference.clone());
        summary.staged_locked = images.staged_locked;
        summary.rollback = images
            .rollback
            .as_ref()
            .map(|entry| entry.reference.clone());
    }
    summary
}

fn status_line(cx: &Cx, action: &Action) -> String {
    let mut line = match (cx.pool, cx.node, report::revision(cx)) {
        (Some(pool), _, Some(revision)) => format!(
            "{} ({}, pool {})",
            report::phase(cx),
            revision.short(),
            pool.name
        ),
        (Some(pool), ..) => format!("In pool {}", pool.name),
        _ if cx.cycle().job().is_some() => report::phase(cx).to_string(),
        (_, Some(node), _) if node.is_excluded() => {
            format!("Excluded by the annotation {}", names::EXCLUDED)
        }
        (_, Some(_), _) if cx.view.is_some() => "In no pool".into(),
        _ => "Idle".into(),
    };
    match action {
        Action::Wait { why: Some(why), .. } => {
            line += &format!(
                ": waiting for {}",
                text::clip(&why.to_string(), MESSAGE_LIMIT)
            )
        }
        Action::Inspect => line += ": asking bootc for its status",
        Action::Refresh(_) => line += ": reading from the API server",
        _ => {}
    }
    if let Some(Fault { reason, message }) = report::fault(cx) {
        line += &format!(". Degraded, {reason}: {message}");
    }
    line
}
