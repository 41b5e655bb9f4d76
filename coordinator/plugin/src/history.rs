//! `history`: what became of a pool's last revisions.

use std::process::ExitCode;

use anyhow::Result;
use rollout_api::status::{Outcome, Rollout};
use rollout_api::text;
use rollout_api::text::plain;
use serde_json::json;

use crate::Output;
use crate::cluster::Cluster;
use crate::render::{label, shorten};
use crate::terminal::{self, Line, Tone};

pub async fn run(cluster: &Cluster, name: &str, output: Output) -> Result<ExitCode> {
    let status = cluster.pool(name).await?.status;
    if output == Output::Json {
        let document = json!({"pool": name, "lastGoodDigest": status.last_good_digest, "history": status.history});
        return terminal::print(&serde_json::to_string_pretty(&document)?).map(|()| ExitCode::SUCCESS);
    }
    let digest = |digest: &str| {
        let shown = if output == Output::Wide { digest.into() } else { shorten(digest) };
        status.version_of(digest).map(|version| plain(&format!("{version} ({shown})"), 200)).unwrap_or(shown)
    };
    let mut lines = vec![Line::of(Tone::Strong, format!("Pool {name}"))];
    lines.push(label("Last good").and(Tone::Plain, status.last_good_digest.as_deref().map_or("none".into(), digest)));
    for Rollout { digest: image, operation, started_at, ended_at, outcome, failed, .. } in &status.history {
        let tone = match outcome {
            Outcome::Completed => Tone::Good,
            Outcome::Halted => Tone::Bad,
            Outcome::InProgress => Tone::Busy,
            Outcome::Superseded => Tone::Faint,
        };
        let operation = operation.as_ref().map(|id| format!("operation {id}"));
        let what = Vec::from_iter(image.as_deref().map(digest).into_iter().chain(operation)).join(" with ");
        let took = ended_at.as_ref().and_then(|end| end.0.duration_since(started_at.0).try_into().ok());
        let took = took.map(|span| format!(" after {}", text::span(span))).unwrap_or_default();
        lines.push(
            Line::of(Tone::Plain, format!("  {}  {}  ", started_at.0, plain(&what, 200)))
                .and(tone, format!("{outcome:?}"))
                .and(Tone::Plain, took),
        );
        lines.extend(failed.iter().map(|it| {
            Line::of(Tone::Plain, format!("      {}", plain(&format!("{} on {}", it.reason, it.node), 400)))
        }));
    }
    terminal::print_lines(&lines).map(|()| ExitCode::SUCCESS)
}
