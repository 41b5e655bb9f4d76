//! The sentence for each thing that a pool can wait for.

use rollout_api::report::MESSAGE_LIMIT;
use rollout_api::text::plain;
use rollout_api::{names, text};

use super::doubts::no_trial;
use super::nodes::{faults, named, nodes, still_tainted, with_versions};
use super::{TAKING_UP, Words, listed};
use crate::versions::revision;
use crate::wait::{ControlPlane, Limit, NoUndo, Step, Unresolved, Wait};

impl Words<'_> {
    pub fn wait(self, wait: &Wait) -> String {
        match wait {
            Wait::Invalid(error) => format!("The spec is invalid: {error}"),
            Wait::Resolving(image) => format!("Asking the registry for {image}"),
            Wait::TagError(image, error) => {
                format!("spec.image.ref: {}", self.tag_error(image, error))
            }
            Wait::Halt(failed) => {
                let target = self
                    .pool
                    .revision()
                    .map(|target| revision(&self.pool.status, target))
                    .unwrap_or_default();
                if self.assessment.ledger.was_undone(self.pool.digest()) {
                    format!("The rollout is halted, as a person has undone {target}")
                } else {
                    format!(
                        "The rollout is halted, as {target} failed on {}",
                        listed(failed)
                    )
                }
            }
            Wait::Undone(undone) => {
                let name = |digest: &str| match digest.parse() {
                    Ok(digest) => revision(&self.pool.status, &digest),
                    Err(_) => undone.reference.clone(),
                };
                let which = if undone.request.is_some() {
                    ""
                } else {
                    "its last good image, "
                };
                format!(
                    "The pool has left {} for {which}{}: {}",
                    name(&undone.from),
                    name(&undone.to),
                    undone.cause
                )
            }
            Wait::NoUndo(why) => {
                format!("The pool does not go back by itself, as {}", no_undo(*why))
            }
            Wait::TooOld(nodes) if self.pool.undone().is_some() => {
                format!(
                    "Agents that are too old to go back leave {} behind",
                    listed(nodes)
                )
            }
            Wait::TooOld(nodes) => {
                format!(
                    "The agents of {} are too old for this pool, and get no slot",
                    listed(nodes)
                )
            }
            Wait::Unmoved(nodes) => format!("Still to finish: {}", listed(nodes)),
            Wait::NoShow(nodes) => format!(
                "The agents of {} have not come for their slots",
                listed(nodes)
            ),
            Wait::Finishing(nodes) => format!(
                "Waiting for {} to show that the last turn is over",
                listed(nodes)
            ),
            Wait::FailedFirst(nodes) => {
                format!("The nodes that failed go back first: {}", listed(nodes))
            }
            Wait::Pods => "Waiting to see the cluster's pods".into(),
            Wait::Starting(workloads) => format!(
                "Waiting for the first pods on the new image to start: {}",
                listed(workloads)
            ),
            Wait::Doubts => "The other nodes wait while there is a doubt".into(),
            Wait::Doubt(open) | Wait::LastingDoubt(open) => self.doubt(open),
            Wait::Unresolved(open, why) => {
                let why = match why {
                    Unresolved::NoTrial(node, obstacle) => Some(no_trial(node, *obstacle)),
                    Unresolved::NoAnswer => None,
                    Unresolved::AtLimit => {
                        Some("The doubts or their trials have reached their limit".into())
                    }
                };
                Vec::from_iter(
                    why.into_iter()
                        .chain(open.as_deref().map(|open| self.doubt(open))),
                )
                .join(". ")
            }
            Wait::Probation(Some(ends)) => format!("The last probation ends at {ends:.0}"),
            Wait::Deserted(nodes) => format!(
                "The image has failed on {}, and no member is left to judge it by",
                listed(nodes)
            ),
            Wait::Probation(None) => "The last probation is still to end".into(),
            Wait::NoVerdict(nodes) => {
                format!(
                    "No other node starts while these fail on both images: {}",
                    listed(nodes)
                )
            }
            Wait::Unjudged(why) => format!("Workloads are not judged: {why}"),
            Wait::Ledger(error) => {
                format!("No slot is offered while the pool's ledger cannot be written: {error}")
            }
            Wait::Paused if self.pool.paused_by_annotation => {
                format!("The pool is paused by the annotation {}", names::PAUSED)
            }
            Wait::Paused => "The pool is paused by spec.rollout.paused".into(),
            Wait::NoSlots => "spec.rollout.maxUnavailable is 0, so no slot is on offer".into(),
            Wait::NoMembers => "The pool has no members".into(),
            Wait::NoImage => "The pool names no image".into(),
            Wait::SlotsDegraded(holders) => format!(
                "No slot is free, as nodes with a fault keep theirs: {}",
                listed(&nodes(holders))
            ),
            Wait::Overlap(other, nodes) => {
                format!(
                    "NodeConflict: pool {other} also selects {}; change a selector",
                    listed(nodes)
                )
            }
            Wait::Standstill(passed) => format!("No node has been updated {}", limit(*passed)),
            Wait::Annotation(text) | Wait::Gate(text) => (*text).into(),
            Wait::Window(opening) => opening.sentence(),
            Wait::Dependency(pool) => {
                format!("Waiting for pool {pool} to be up to date and judged (dependsOn)")
            }
            Wait::SameImage(pool) => {
                format!("Waiting for pool {pool} to run the same digest (dependsOn.sameImage)")
            }
            Wait::Soak(pool, ends) => {
                format!("The image soaks in pool {pool} until {ends:.0} (dependsOn.soak)")
            }
            Wait::Age(next) => format!(
                "The tag's image {} is old enough at {:.0} (image.minAge)",
                crate::versions::of_digest(&self.pool.status, &next.digest),
                next.at.0
            ),
            Wait::NotReadyNodes(away) => {
                format!(
                    "Nodes that are out of service use up the slots (notReadyNodes is Count): {}",
                    listed(&named(away))
                )
            }
            Wait::Slotless(nodes) => {
                format!(
                    "Nodes that lost their slots in mid-cycle still use them up: {}",
                    listed(nodes)
                )
            }
            Wait::Step(index, wait) => {
                let steps = self
                    .assessment
                    .roster
                    .settings()
                    .map_or(0, |settings| settings.rules.steps.len());
                format!("Step {} of {steps} {}", index + 1, step(wait))
            }
            Wait::GateAnswer => "Waiting for the gates to answer".into(),
            Wait::ControlPlane(wait) => control_plane(wait),
            Wait::DoubtedImageFirst(nodes) => format!(
                "The nodes that still run the suspect image go first, so that no pod is moved onto it: {}",
                listed(nodes)
            ),
            Wait::Zone(key, value) => format!("It is the turn of {key}={value:?}"),
            Wait::Group(index, nodes) => {
                format!(
                    "Later nodes wait for group {} of order: {}",
                    index + 1,
                    listed(nodes)
                )
            }
            Wait::SharedLimit {
                name,
                most,
                out,
                away,
                ..
            } if out.is_empty() && away.is_empty() => {
                format!("The shared limit {name} of {most} has no room for this pool")
            }
            Wait::SharedLimit {
                name,
                most,
                out,
                away,
                ..
            } => {
                let users: Vec<String> = out
                    .iter()
                    .map(ToString::to_string)
                    .chain(named(away))
                    .collect();
                format!(
                    "The shared limit {name} of {most} is used by {}",
                    listed(&users)
                )
            }
            Wait::Unsteered(error) => {
                format!("Pods are not steered, as Nodes cannot be tainted: {error}")
            }
            Wait::NewNodes(nodes, None) => {
                format!(
                    "New nodes take no pod until they are updated: {}",
                    listed(nodes)
                )
            }
            Wait::NewNodes(nodes, Some(error)) => still_tainted(&listed(nodes), error),
            Wait::OnHold(nodes) => format!("On hold: {}", with_versions(nodes)),
            Wait::BeingRemoved(nodes) => {
                format!("Being removed by an autoscaler: {}", with_versions(nodes))
            }
            Wait::Excluded(nodes) => format!("Excluded: {}", with_versions(nodes)),
            Wait::Refused(node, refusal) => {
                format!("{node} cannot report, as {}", plain(refusal, MESSAGE_LIMIT))
            }
            Wait::EarlierPool(nodes) => format!(
                "Slots of an earlier pool of this name are held by {}",
                listed(nodes)
            ),
            Wait::DeletedPool(nodes) => {
                format!("Slots of a deleted pool are held by {}", listed(nodes))
            }
            Wait::Arriving(nodes) => format!("Still in a cycle of another pool: {}", listed(nodes)),
            Wait::OnlyDegraded => "Only degraded nodes are left; see the condition Degraded".into(),
            Wait::Faults(alike) => faults(alike),
            Wait::Silent(nodes) => format!("AgentNotReporting on {}", listed(nodes)),
            Wait::Down(nodes) => {
                format!("NotReady and not yet counted as updated: {}", listed(nodes))
            }
            Wait::Unheard(node) => format!("{node} waits for its agent to take up its slot again"),
            Wait::Node(node, why) => {
                format!(
                    "{node} waits for {}",
                    text::clip(why.unwrap_or(TAKING_UP), MESSAGE_LIMIT)
                )
            }
        }
    }

    pub fn tag_error(self, image: &str, error: &str) -> String {
        let meanwhile = if self.pool.revision().is_some() {
            "the last target stays"
        } else {
            "nothing reboots"
        };
        format!("{image} cannot be resolved, so {meanwhile}: {error}")
    }
}

pub(super) fn limit(limit: Limit) -> String {
    match limit {
        Limit::Time(span) => format!("for {}", text::span(span)),
        Limit::DrainTimeouts => "through two drain timeouts".into(),
    }
}

fn no_undo(why: NoUndo) -> &'static str {
    match why {
        NoUndo::Once => "it is on its way back already",
        NoUndo::Hold => "health.failurePolicy is Hold",
        NoUndo::Operation => "an operation cannot be undone",
        NoUndo::NotTheImage => "too few of the faults are about the image",
        NoUndo::NoControl => "no failed node has been better on the image before",
        NoUndo::Judged => "the image has passed its last probation",
        NoUndo::NothingGood => "no good image is known",
    }
}

fn step(wait: &Step) -> String {
    match wait {
        Step::Working(nodes) | Step::Unwell(nodes) => {
            format!("waits for {} to be updated and healthy", listed(nodes))
        }
        Step::Failed(nodes) => format!("has failed on {}", listed(nodes)),
        Step::Gone(nodes) => format!(
            "waits for a person, as {} left the pool after a turn",
            listed(nodes)
        ),
        Step::Approval(_) => "is healthy, and waits for approval".into(),
        Step::Pause(until) => format!("pauses until {until:.0}"),
    }
}

fn control_plane(wait: &ControlPlane) -> String {
    let rule = "Control-plane nodes go first and one at a time";
    match wait {
        ControlPlane::NoMajority(unwell) => {
            let unwell = Vec::from_iter(
                unwell
                    .iter()
                    .map(|member| format!("{} ({})", member.node, member.why)),
            );
            format!(
                "No control-plane node reboots, as too few of the others are healthy: {}",
                listed(&unwell)
            )
        }
        ControlPlane::Unexamined(None) => {
            "Waiting to see the pods of etcd and the API server".into()
        }
        ControlPlane::Unexamined(Some(why)) => format!("No control-plane node reboots, as {why}"),
        ControlPlane::Held { holder, pool, .. } => {
            format!("{rule}, and {holder} of pool {pool} has the turn")
        }
        ControlPlane::Finishing(node) => {
            format!("{rule}, and {node} has yet to show that its turn is over")
        }
        ControlPlane::Next(nodes) => format!("{rule}: {}", listed(nodes)),
        ControlPlane::OfferedIn(pool) => format!("The turn is on offer in pool {pool}"),
    }
}
