//! Which failures are held against each image, and whether they have halted it.

use jiff::Timestamp;
use rollout_api::halt::{self, Tally};
use rollout_api::{Digest, Pool, Reason, Retry, Settings};
use serde::{Deserialize, Serialize};

use super::Ledger;
use super::failure::{Image, NodeFailure, Stage};
use crate::evidence;
use crate::health::{Findings, Problem};
use crate::roster::{Held, Roster};

/// These keep a ledger well below the size of a ConfigMap. Nodes that fail beyond them count for as
/// long as they say so.
const MOST_IMAGES: usize = 100;
const MOST_FAILURES_ON_TARGET: usize = 100;
const MOST_FAILURES_ON_OTHERS: usize = 10;

/// A digest on which some node has failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedImage {
    pub digest: Digest,
    /// It stays so until a failure is answered, whatever becomes of `failureThreshold`.
    pub halted: bool,
    pub failures: Vec<NodeFailure>,
}

impl Ledger {
    /// `failed_gate` is the name of a gate that has failed the target just now.
    pub(super) fn follow_failures(
        &mut self,
        roster: &Roster,
        pool: &Pool,
        findings: &Findings,
        failed_gate: Option<&str>,
        now: Timestamp,
    ) {
        let Some(settings) = roster.settings() else {
            return;
        };
        if let Some(digest) = pool
            .digest()
            .filter(|digest| self.failed_image(Some(digest)).is_none())
        {
            self.failed_images.insert(
                0,
                FailedImage {
                    digest: digest.clone(),
                    halted: false,
                    failures: Vec::new(),
                },
            );
        }
        for entry in &mut self.failed_images {
            let digest = entry.digest.clone();
            let image = Image {
                digest: &digest,
                is_target: pool.digest() == Some(&digest),
                is_good: self.good.contains(&digest),
                is_for_newcomers: pool.digest() == Some(&digest) && roster.only_brings_newcomers(),
            };
            entry.drop_answered(roster, settings, image);
            if image.is_target {
                entry.enter_gate(failed_gate);
                entry.enter_nodes(
                    roster,
                    shown_failures(roster, pool, findings, image),
                    image,
                    now,
                );
                entry.halted =
                    halt::is_halted(settings, entry.halted, &entry.tallies(roster, image));
            }
            // A gate or a person speaks for the whole pool, so one is enough.
            entry.halted |= entry
                .failures
                .iter()
                .any(|failure| matches!(failure.reason, Reason::GateFailed | Reason::Undone));
            entry.failures.truncate(if image.is_target {
                MOST_FAILURES_ON_TARGET
            } else {
                MOST_FAILURES_ON_OTHERS
            });
        }
        self.failed_images
            .retain(|entry| !entry.failures.is_empty());
        self.forget_one_beyond_the_limit();
    }

    /// The oldest image that has not halted goes first, unless that is the newest of all.
    fn forget_one_beyond_the_limit(&mut self) {
        if self.failed_images.len() > MOST_IMAGES {
            let harmless = self
                .failed_images
                .iter()
                .rposition(|entry| !entry.halted)
                .filter(|index| *index > 0);
            self.failed_images.remove(harmless.unwrap_or(MOST_IMAGES));
        }
    }
}

impl FailedImage {
    fn drop_answered(&mut self, roster: &Roster, settings: &Settings, image: Image) {
        let before = std::mem::take(&mut self.failures);
        let count_before = before.len();
        self.failures = before
            .into_iter()
            .filter_map(|failure| failure.updated_unless_answered(roster, image))
            .collect();
        // A bad image stays bad: only an answer to a failure has a halt counted anew.
        if self.halted && self.failures.len() < count_before {
            self.halted = halt::is_halted(settings, false, &self.tallies(roster, image));
        }
    }

    /// The turns at an image that is not the target are no longer known, so no `failureRate` excuses it.
    fn tallies(&self, roster: &Roster, image: Image) -> Vec<Tally> {
        match self.failures.len() {
            0 => Vec::new(),
            failed if image.is_target => vec![roster.tally(failed)],
            failed => vec![Tally { failed, turns: 0 }],
        }
    }

    /// Its stage is `Back`, as no machine could be at fault instead. It goes in front, where no limit on the
    /// list can drop it.
    fn enter_gate(&mut self, name: Option<&str>) {
        if let Some(name) = name {
            self.failures.insert(
                0,
                NodeFailure::new(
                    &format!("gate/{name}"),
                    None,
                    &Reason::GateFailed,
                    Stage::Back,
                ),
            );
        }
    }

    /// A node has one failure on an image: the one with the highest stage.
    fn enter_nodes(
        &mut self,
        roster: &Roster,
        shown: Vec<NodeFailure>,
        image: Image,
        now: Timestamp,
    ) {
        for new in shown {
            match self
                .failures
                .iter_mut()
                .find(|known| known.node == new.node)
            {
                Some(known) if known.stage < new.stage => {
                    known.stage = new.stage;
                    known.reason = new.reason;
                }
                Some(_) => {}
                // What still shows a failure may have been answered already, as by giving the node up.
                None => self.failures.extend(
                    NodeFailure {
                        at: Some(now),
                        ..new
                    }
                    .updated_unless_answered(roster, image),
                ),
            }
        }
    }
}

/// The failures on the target that the Nodes and the slots show now.
fn shown_failures<'a>(
    roster: &Roster<'a>,
    pool: &Pool,
    findings: &Findings,
    target: Image,
) -> Vec<NodeFailure> {
    let on_nodes = findings
        .problems
        .iter()
        .filter_map(|problem| shown_by_node(roster, pool, problem));
    let on_slots = roster
        .held
        .iter()
        .filter_map(|held| shown_by_slot(pool, held, target));
    on_nodes.chain(on_slots).collect()
}

/// The node reports the target as failed, or has gone down on it after Verify.
fn shown_by_node(roster: &Roster, pool: &Pool, problem: &Problem) -> Option<NodeFailure> {
    let node = roster.node(problem.node).filter(|_| problem.counts)?;
    let has_unseen_retry = Retry::of(pool, node).asked_since(&node.report.get()?.retry);
    let stage = if problem.reason == Reason::NotReadyAfterUpdate {
        Stage::Down
    } else if !problem.has_failed || has_unseen_retry {
        return None;
    } else if evidence::is_in_service(node) {
        Stage::Back
    } else {
        Stage::Down
    };
    Some(NodeFailure::new(
        problem.node,
        Some(node),
        &problem.reason,
        stage,
    ))
}

/// The slot is marked as degraded after its holder committed to the target. A holder that never
/// committed says nothing about the image, and nor does a failed operation.
fn shown_by_slot(pool: &Pool, held: &Held, target: Image) -> Option<NodeFailure> {
    let (slot, node) = (held.slot, held.node());
    let mark = slot
        .degraded
        .as_ref()
        .filter(|mark| mark.reason != Reason::OperationFailed)?;
    let has_tried_target = pool.owns(slot)
        && slot.committed.is_some()
        && slot.revision.as_ref()?.digest.as_ref() == Some(target.digest);
    let is_retried = node.is_some_and(|node| Retry::of(pool, node).asked_since(&mark.retry));
    let last_booted =
        node.and_then(|node| Digest::of_reference(node.report.get()?.booted.as_ref()?));
    let was_plain_reboot = target.is_good && last_booted.as_ref() == Some(target.digest);
    if !has_tried_target || is_retried || was_plain_reboot {
        return None;
    }
    // While the coordinator is away, a node can fail, come back and be excluded. Its agent then removes
    // its report, and only the agent's own mark on the slot is left to show that it came back.
    let is_marked_by_agent = matches!(mark.reason, Reason::HealthCheckFailed | Reason::BootFailed);
    let is_back = is_marked_by_agent
        && node.is_some_and(|node| node.is_excluded() && node.ready && node.report.get().is_none());
    Some(NodeFailure::new(
        held.holder,
        node,
        &mark.reason,
        if is_back { Stage::Back } else { Stage::Missing },
    ))
}
