//! From one host's release of the slot to the next host's cordon.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use e2e::{Change, LEASES, NODES, Rules, Scene, Watch, text};
use rollout_api::{Digest, Phase};
use serde_json::{Value, json};

use crate::measure::{percentile, rounded};

const HOSTS: usize = 4;
const HANDOVERS: usize = 30;

pub fn run(nodes: Option<usize>) -> Result<Value> {
    let hosts = nodes.unwrap_or(HOSTS);
    ensure!(
        hosts >= 2,
        "a handover needs two hosts; give --nodes 2 or more"
    );
    let scene = Scene::alone(hosts)?;
    scene
        .pool
        .edit(json!({"rollout": {"maxUnavailable": 1}, "health": {"soak": "0s"}}))?;

    let rollouts = HANDOVERS.div_ceil(hosts - 1);
    let mut handovers = Vec::new();
    for number in 1..=rollouts {
        let turns = roll_out(&scene, &format!("v{}", number + 1))?;
        let new: Vec<_> = turns
            .windows(2)
            .map(|pair| Handover::between(&pair[0], &pair[1]))
            .collect();
        eprintln!(
            "rollout {number} of {rollouts}: {:.0?} ms",
            Vec::from_iter(new.iter().map(|it| it.whole))
        );
        handovers.extend(new);
    }
    scene.finish(Rules::reboots(rollouts))?;

    let of = |part: fn(&Handover) -> f64, percent| {
        percentile(&Vec::from_iter(handovers.iter().map(part)), percent)
    };
    let (to_take, to_cordon) = (
        of(|it| it.to_take, 50)?,
        of(|it| it.whole - it.to_take, 50)?,
    );
    eprintln!(
        "medians: {to_take:.1} ms from release to take, {to_cordon:.1} ms from take to cordon"
    );
    Ok(json!({
        "p50_ms": rounded(of(|it| it.whole, 50)?),
        "p99_ms": rounded(of(|it| it.whole, 99)?),
        "handovers": handovers.len(),
    }))
}

/// The pool is paused until every host has the image, so that no handover waits for a download.
fn roll_out(scene: &Scene, tag: &str) -> Result<Vec<Turn>> {
    let image = scene.image(tag)?;
    let digest = Digest::of_reference(&image).with_context(|| format!("{image} has no digest"))?;
    scene
        .pool
        .roll_with(&image, json!({"rollout": {"paused": true}}))?;
    for node in &scene.nodes {
        node.wait_report(&format!("stage {tag}"), |report| {
            report.phase == Phase::Staged
                && report.revision.as_ref().and_then(|it| it.digest.as_ref()) == Some(&digest)
        })?;
    }

    let watch = Watch::start(&scene.api, &[LEASES, NODES])?;
    scene.pool.pause(false)?;
    let mut rollout = Rollout::default();
    let turns = watch.until(&format!("every host's turn at {tag}"), |change| {
        rollout.note(&change);
        Some(rollout.turns()).filter(|turns| turns.len() == scene.nodes.len())
    })?;
    scene.pool.wait_updated(scene.nodes.len())?;
    Ok(turns)
}

/// Each node's first cordon, and its last take and release.
#[derive(Default)]
struct Rollout {
    /// By Lease.
    holders: BTreeMap<String, String>,
    takes: BTreeMap<String, Instant>,
    cordons: BTreeMap<String, Instant>,
    releases: BTreeMap<String, Instant>,
}

struct Turn {
    take: Instant,
    cordon: Instant,
    release: Instant,
}

/// Milliseconds from the release.
#[derive(Debug, PartialEq)]
struct Handover {
    to_take: f64,
    whole: f64,
}

impl Rollout {
    fn note(
        &mut self,
        Change {
            at,
            object,
            deleted,
        }: &Change,
    ) {
        let name = text(&object["metadata"]["name"]);
        if object["kind"] == "Lease" {
            let holder = if *deleted {
                ""
            } else {
                text(&object["spec"]["holderIdentity"])
            };
            let before = self
                .holders
                .insert(name.into(), holder.into())
                .unwrap_or_default();
            if before != holder && !before.is_empty() {
                self.releases.insert(before.clone(), *at);
            }
            if before != holder && !holder.is_empty() {
                self.takes.insert(holder.into(), *at);
            }
        } else if object["spec"]["unschedulable"] == true {
            self.cordons.entry(name.into()).or_insert(*at);
        }
    }

    /// Those that are over, in their order. A slot that was given back before the cordon ended no turn.
    fn turns(&self) -> Vec<Turn> {
        let turns = self.cordons.iter().filter_map(|(node, cordon)| {
            let turn = Turn {
                take: *self.takes.get(node)?,
                cordon: *cordon,
                release: *self.releases.get(node)?,
            };
            (turn.release > turn.cordon).then_some(turn)
        });
        let mut turns = Vec::from_iter(turns);
        turns.sort_by_key(|turn| turn.cordon);
        turns
    }
}

impl Handover {
    fn between(earlier: &Turn, next: &Turn) -> Self {
        let since_release = |at: Instant| (at - earlier.release).as_secs_f64() * 1000.0;
        Self {
            to_take: since_release(next.take),
            whole: since_release(next.cordon),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_slot_that_is_given_back_unused_counts_toward_the_handover() {
        let slot =
            |holder: Option<&str>| json!({"kind": "Lease", "spec": {"holderIdentity": holder}});
        let cordon = |name: &str| json!({"kind": "Node", "metadata": {"name": name}, "spec": {"unschedulable": true}});
        let changes = [
            [slot(Some("b")), cordon("b"), slot(Some("b")), slot(None)],
            [slot(Some("a")), slot(None), slot(Some("a")), cordon("a")],
        ];
        let (start, mut rollout) = (Instant::now(), Rollout::default());
        let mut seconds = 0..;
        let mut note = |object| {
            let at = start + Duration::from_secs(seconds.next().unwrap());
            rollout.note(&Change {
                at,
                object,
                deleted: false,
            });
            rollout.turns()
        };
        assert_eq!(
            changes
                .concat()
                .into_iter()
                .map(|it| note(it).len())
                .collect::<Vec<_>>(),
            [0, 0, 0, 1, 1, 1, 1, 1]
        );
        note(cordon("a"));
        let turns = note(slot(None));
        assert_eq!(
            Handover::between(&turns[0], &turns[1]),
            Handover {
                to_take: 3000.0,
                whole: 4000.0
            }
        );
    }
}
