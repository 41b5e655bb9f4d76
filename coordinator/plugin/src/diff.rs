//! `diff`: what a pool's target changes on its nodes.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::core::Request;
use rollout_api::report::{CHANGES_FILE, CHANGES_FILE_LIMIT, Change, Changes, MESSAGE_LIMIT};
use rollout_api::text::plain;
use rollout_view::cause;
use rollout_view::overview::{Diff, Group, Names};
use serde_json::json;
use tokio::time::timeout;

use crate::cluster::Cluster;
use crate::render::{label, shorten};
use crate::steer::no_target;
use crate::terminal::{self, Line, Tone};
use crate::{Output, status};

const DEADLINE: Duration = Duration::from_secs(10);
/// How many nodes of a group are asked for the whole list.
const NODES_ASKED: usize = 2;
const NO_COMPONENT: &str = "no change in the kernel, kubelet, container runtime or systemd";

pub async fn run(cluster: &Cluster, name: &str, output: Output) -> Result<ExitCode> {
    let view = status::view(&cluster.load().await?, Some(name), None)?;
    let pool = view
        .and_then(|view| view.pools.into_iter().next())
        .context("the cluster could not be read")?;
    let (Some(target), Some(mut diff)) = (pool.target_digest, pool.diff) else {
        return Err(no_target(&cluster.pool(name).await?, "diff"));
    };
    let mut warnings = Vec::new();
    for group in &mut diff.groups {
        warnings.extend(complete(cluster, group).await.err());
    }
    if output == Output::Json {
        let mut document = json!(diff);
        document["pool"] = json!(name);
        document["targetDigest"] = json!(target);
        document["imageVersion"] = json!(pool.image_version);
        document["warnings"] = json!(warnings);
        terminal::print(&serde_json::to_string_pretty(&document)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let digest = if output == Output::Wide {
        target
    } else {
        shorten(&target)
    };
    let mut all = vec![
        Line::of(Tone::Strong, format!("Pool {name}")),
        label("Target").and(Tone::Plain, image(pool.image_version.as_deref(), &digest)),
    ];
    all.extend(lines(&diff));
    all.extend(
        warnings
            .iter()
            .map(|warning| Line::of(Tone::Warning, format!("Warning: {warning}"))),
    );
    terminal::print_lines(&all)?;
    Ok(ExitCode::SUCCESS)
}

/// A report has only the start of a long list. The rest is read through a kubelet, with the user's
/// own rights.
async fn complete(cluster: &Cluster, group: &mut Group) -> Result<(), String> {
    if !group.changes.abridged {
        return Ok(());
    }
    let mut why = String::new();
    for node in group.nodes.nodes.iter().take(NODES_ASKED) {
        let whole = fetch(cluster, node).await;
        match whole.and_then(|file| whole_of(&group.changes, &file)) {
            Ok(whole) => {
                group.changes = whole;
                return Ok(());
            }
            Err(error) => why = format!("{CHANGES_FILE} on {node}, and {error}"),
        }
    }
    Err(plain(
        &format!("a list is cut short: the whole is in {why}"),
        MESSAGE_LIMIT,
    ))
}

async fn fetch(cluster: &Cluster, node: &str) -> Result<String, String> {
    let path = CHANGES_FILE.replacen("/var/log", "proxy/logs", 1);
    let mut request = Request::new("/api/v1/nodes")
        .get_subresource(&path, node)
        .map_err(cause)?;
    if let Ok(range) = format!("bytes=0-{CHANGES_FILE_LIMIT}").parse() {
        request.headers_mut().insert("range", range);
    }
    match timeout(DEADLINE, cluster.client.request_text(request)).await {
        Ok(Ok(file)) => Ok(file),
        Ok(Err(kube::Error::Api(status))) => Err(match status.code {
            403 => "reading it from here takes the right to get nodes/proxy".into(),
            404 => "the kubelet serves no such file, as with report_logs = false".into(),
            _ => format!("the kubelet does not serve it: {}", status.message),
        }),
        Ok(Err(error)) => Err(format!("it could not be read from here: {}", cause(error))),
        Err(_) => Err("the kubelet does not answer".into()),
    }
}

fn whole_of(reported: &Changes, file: &str) -> Result<Changes, String> {
    let whole: Changes =
        serde_json::from_str(file).map_err(|error| format!("it is unreadable: {error}"))?;
    if (&whole.from, &whole.to) == (&reported.from, &reported.to) {
        Ok(whole.for_file())
    } else {
        Err("it is about other images by now".into())
    }
}

fn lines(diff: &Diff) -> Vec<Line> {
    let mut lines = Vec::new();
    if diff.updated > 0 {
        lines.push(label("Updated").and(
            Tone::Plain,
            format!("{}, with nothing left to compare", count(diff.updated)),
        ));
    }
    for silent in &diff.cannot_tell {
        lines.push(label("Unknown").and(
            Tone::Warning,
            format!("on {}: {}", names(&silent.nodes), silent.why),
        ));
    }
    if diff.groups.len() > 1 {
        lines.push(label("Note").and(Tone::Warning, "The nodes differ in what changes for them."));
    }
    for group in &diff.groups {
        lines.push(Line::default());
        lines.extend(group_lines(group));
    }
    if diff.nodes_in_other_groups > 0 {
        lines.push(Line::of(
            Tone::Faint,
            format!(
                "{} with yet other changes",
                count(diff.nodes_in_other_groups)
            ),
        ));
    }
    lines
}

fn group_lines(
    Group {
        nodes,
        image_version,
        changes,
    }: &Group,
) -> Vec<Line> {
    let from = image(image_version.as_deref(), &changes.from);
    let mut lines = vec![Line::of(
        Tone::Strong,
        format!("From {from}, on {}", names(nodes)),
    )];
    if let Some(bytes) = changes.download_bytes {
        lines.push(label("Download").and(Tone::Plain, size(bytes)));
    }
    if changes.components.is_empty() && changes.unknown.is_empty() {
        lines.push(label("System").and(Tone::Plain, NO_COMPONENT));
    }
    for change in &changes.components {
        lines.push(label("System").and(Tone::Plain, describe(change)));
    }
    if !changes.arguments.is_empty() {
        lines.push(label("Arguments").and(Tone::Plain, changes.arguments.join(" ")));
    }
    for unknown in &changes.unknown {
        lines.push(label("Unknown").and(Tone::Warning, unknown));
    }
    if let Some(counts) = changes.package_counts {
        let text = format!(
            "{} changed, {} added, {} removed",
            counts.changed, counts.added, counts.removed
        );
        lines.push(label("Packages").and(Tone::Plain, text));
    }
    lines.extend(
        changes
            .packages
            .iter()
            .map(|change| label("").and(Tone::Plain, describe(change))),
    );
    lines
}

fn describe(Change { name, from, to }: &Change) -> String {
    match (from, to) {
        (Some(from), Some(to)) => format!("{name} {from} -> {to}"),
        (None, Some(to)) => format!("{name} {to} (added)"),
        (Some(from), None) => format!("{name} {from} (removed)"),
        (None, None) => name.clone(),
    }
}

fn image(version: Option<&str>, digest: &str) -> String {
    match version {
        Some(version) if !digest.contains(version) => format!("{version} ({digest})"),
        _ => digest.into(),
    }
}

fn count(nodes: usize) -> String {
    format!("{nodes} node{}", if nodes == 1 { "" } else { "s" })
}

fn names(Names { nodes, node_count }: &Names) -> String {
    match node_count.saturating_sub(nodes.len()) {
        0 => nodes.join(", "),
        more => format!("{} and {more} more", nodes.join(", ")),
    }
}

fn size(bytes: u64) -> String {
    if bytes < 1 << 20 {
        format!("{} KiB", bytes.div_ceil(1 << 10))
    } else {
        format!("{} MiB", bytes.div_ceil(1 << 20))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_that_changes_no_component_is_said_to() {
        let says_so = |components: Vec<Change>, unknown: Vec<String>| {
            let group = Group {
                nodes: Names {
                    nodes: vec!["a".into()],
                    node_count: 1,
                },
                image_version: None,
                changes: Changes {
                    components,
                    unknown,
                    ..Changes::default()
                },
            };
            format!("{:?}", group_lines(&group)).contains(NO_COMPONENT)
        };
        let kernel = Change {
            name: "kernel".into(),
            from: Some("6.1".into()),
            to: Some("6.2".into()),
        };
        assert!(says_so(vec![], vec![]) && !says_so(vec![kernel], vec![]));
        assert!(!says_so(vec![], vec!["the kubelet".into()]));
    }

    #[test]
    fn only_a_file_about_the_same_two_images_completes_a_report_and_as_plain_text() {
        let reported = Changes {
            from: "a".into(),
            to: "b".into(),
            ..Changes::default()
        };
        let file = json!({"from": "a", "to": "b", "packages": [{"name": "x\u{1b}[2J", "to": "1"}]})
            .to_string();
        let whole = whole_of(&reported, &file).unwrap();
        assert_eq!(describe(&whole.packages[0]), "x [2J 1 (added)");
        let error = |file: &str| whole_of(&reported, file).unwrap_err();
        assert!(error(&file.replace("\"b\"", "\"c\"")).contains("other images"));
        assert!(error(&file[..20]).contains("unreadable"));
    }
}
