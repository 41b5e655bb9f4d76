//! What the benchmarks that drain lab hosts share: the timing of a drain, and the API server's count of evictions.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use e2e::{NODES, Node, Scene, Watch, text};
use lab::Lab;

/// Calls `start`, and times the drain from the cordon of `node` until the last of its `count` pods of `app` is gone.
pub fn time_drain(
    scene: &Scene,
    node: &Node,
    app: &str,
    count: usize,
    start: impl FnOnce() -> Result<()>,
) -> Result<Duration> {
    let pods = scene.workloads.wait_ready(app, count)?;
    let here = pods
        .iter()
        .filter(|pod| pod["spec"]["nodeName"] == node.name);
    let mut left: BTreeSet<&str> = here.map(|pod| text(&pod["metadata"]["uid"])).collect();
    ensure!(
        left.len() == count,
        "only {} of {count} pods are on {}",
        left.len(),
        node.name
    );
    ensure!(
        !node.is_cordoned()?,
        "{} is cordoned before its drain",
        node.name
    );

    let evicted_before = evictions(&scene.lab, 201)?;
    let (nodes, pods) = (
        Watch::start(&scene.api, &[NODES])?,
        Watch::start(&scene.api, &[&scene.workloads.collection()])?,
    );
    start()?;
    let cordoned = nodes.until(&format!("the cordon of {}", node.name), |change| {
        let object = change.object;
        (object["metadata"]["name"] == node.name && object["spec"]["unschedulable"] == true)
            .then_some(change.at)
    })?;
    let mut emptied = cordoned;
    // One wait for each pod, so that a slow drain is measured and only a stuck one fails.
    while !left.is_empty() {
        emptied = pods.until(
            &format!("one of the {} pods left on {} to go", left.len(), node.name),
            |change| {
                (change.deleted && left.remove(text(&change.object["metadata"]["uid"])))
                    .then_some(change.at)
            },
        )?;
    }
    let evicted = evictions(&scene.lab, 201)? - evicted_before;
    ensure!(
        evicted >= count,
        "{count} pods are gone, but only {evicted} were evicted"
    );
    Ok(emptied - cordoned)
}

/// How many evictions the API server has answered with the HTTP status `code` since its start.
pub fn evictions(lab: &Lab, code: u16) -> Result<usize> {
    evictions_in(&lab.kubectl(&["get", "--raw=/metrics"])?, code)
}

fn evictions_in(metrics: &str, code: u16) -> Result<usize> {
    let code = format!(r#"code="{code}""#);
    let series = metrics.lines().filter_map(|line| {
        line.strip_prefix("apiserver_request_total{")?
            .split_once("} ")
    });
    series
        .filter(|(labels, _)| {
            labels.contains(r#"subresource="eviction""#) && labels.contains(&code)
        })
        .map(|(_, count)| {
            count
                .parse::<usize>()
                .with_context(|| format!("reading {count:?} as a count of evictions"))
        })
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_evictions_with_the_code_are_counted() {
        let metrics = r#"
apiserver_request_total{code="201",dry_run="",resource="pods",subresource="eviction"} 10
apiserver_request_total{code="429",dry_run="",resource="pods",subresource="eviction"} 3
apiserver_request_total{code="429",dry_run="All",resource="pods",subresource="eviction"} 1
apiserver_request_total{code="429",dry_run="",resource="pods",subresource=""} 7
apiserver_request_terminations_total{code="429",resource="pods",subresource="eviction"} 9
"#;
        assert_eq!(
            [201, 429, 500].map(|code| evictions_in(metrics, code).unwrap()),
            [10, 4, 0]
        );
    }
}
