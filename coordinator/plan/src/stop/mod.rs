//! A stop as one value: what has happened, what runs now, and the one safest thing to do. The
//! conditions, Events, the webhook, the plugin and the page all tell this value. `words` has the
//! sentences.

mod harm;
mod running;

use rollout_api::status::{Doubt, NO_PROGRESS, UNDONE, Undone};
use rollout_api::{Pool, Reason};

pub use self::harm::Harm;
pub use self::running::{Fate, Running};
use crate::conditions::Verdict;
use crate::health::Problem;
use crate::remedy::Remedy;
use crate::wait::{Limit, Step, Wait};
use crate::{Assessment, standstill};

/// For how many reasons the nodes' own words are given.
const FAULTS_TOLD: usize = 3;
/// How many of its waits a standstill gives as its cause.
const WAITS_TOLD: usize = 2;

pub struct Stop<'a> {
    /// That of the condition `Stalled`, once that holds.
    pub reason: &'static str,
    /// False for as long as the pool goes back by itself, and while a hold delays that.
    pub needs_person: bool,
    pub event: Event<'a>,
    /// The details behind the event.
    pub causes: Vec<Wait<'a>>,
    /// The waits that say no more than the event does.
    pub summaries: Vec<Wait<'a>>,
    pub running: Running<'a>,
    pub safest: Remedy<'a>,
}

/// What has stopped the pool.
pub enum Event<'a> {
    Harm {
        harm: Harm<'a>,
        nodes: Vec<&'a str>,
        /// The index of the step that has failed with them.
        step: Option<usize>,
    },
    /// With the name of the gate.
    Gate(&'a str),
    /// With the weightiest open doubt.
    Doubt(Option<Box<Doubt>>),
    Undo(&'a Undone),
    /// The pool is asked for an image that a person has undone.
    UndoneBefore,
    Standstill(Limit),
    InvalidSpec,
    /// A wait whose own sentence says it all.
    Other(Wait<'a>),
}

impl<'a> Assessment<'a> {
    /// The pool's stop, if it is stalled or goes back. The verdicts are those of its two conditions.
    pub fn stop(
        &'a self,
        pool: &'a Pool,
        up_to_date: &Verdict<'a>,
        degraded: &Verdict<'a>,
    ) -> Option<Stop<'a>> {
        let waits = Vec::from_iter(up_to_date.why.iter().chain(&degraded.why));
        if let Some((reason, wait)) = self.stall(up_to_date) {
            return Some(self.stop_at(pool, reason, wait, &waits));
        }
        let (wait, safest) = if self.will_undo(pool) {
            let found = waits.iter().copied().find(|wait| is_about_failures(wait));
            let holders = || Wait::SlotsDegraded(self.degraded_holders());
            (found.cloned().unwrap_or_else(holders), Remedy::AwaitUndo)
        } else if up_to_date.reason == UNDONE {
            let safest = self.lift_hold().unwrap_or(Remedy::AwaitWayBack);
            (Wait::Undone(pool.undone()?), safest)
        } else {
            return None;
        };
        Some(Stop {
            needs_person: false,
            safest,
            ..self.stop_at(pool, wait.reason(), &wait, &waits)
        })
    }

    /// For a reader without the pods, when the stored status says that the coordinator has waited
    /// too long for them.
    pub fn stop_for_pods(&'a self, pool: &'a Pool, up_to_date: &Verdict<'a>) -> Stop<'a> {
        let wait = Wait::Standstill(Limit::Time(standstill::LONGEST));
        self.stop_at(pool, NO_PROGRESS, &wait, &Vec::from_iter(&up_to_date.why))
    }

    /// `lead` is the wait behind the stop, and `waits` are all that the conditions have.
    fn stop_at(
        &'a self,
        pool: &'a Pool,
        reason: &'static str,
        lead: &Wait<'a>,
        waits: &[&Wait<'a>],
    ) -> Stop<'a> {
        let mut summaries = vec![lead.clone()];
        let (event, causes) = match lead {
            Wait::Invalid(_) => (Event::InvalidSpec, vec![lead.clone()]),
            Wait::Undone(undone) => (Event::Undo(undone), Vec::new()),
            Wait::Standstill(limit) => (Event::Standstill(*limit), causes_of_standstill(waits)),
            Wait::Unresolved(doubt, _) => {
                let lasting = waits.iter().copied();
                let lasting = lasting.filter(|wait| matches!(wait, Wait::LastingDoubt(_)));
                summaries.extend(lasting.cloned());
                (Event::Doubt(doubt.clone()), vec![lead.clone()])
            }
            Wait::Group(..) | Wait::OnlyDegraded => self.failure(pool, lead, waits),
            _ if is_about_failures(lead) => {
                let alike = waits.iter().copied().filter(|wait| is_about_failures(wait));
                summaries.extend(alike.cloned());
                self.failure(pool, lead, waits)
            }
            _ => (Event::Other(lead.clone()), Vec::new()),
        };
        Stop {
            reason,
            needs_person: true,
            running: self.running(pool, &event),
            safest: self.safest(pool, lead, &event, &causes, waits),
            event,
            causes,
            summaries,
        }
    }

    /// The event behind a wait for nodes that have failed or have faults, and those faults.
    fn failure(
        &'a self,
        pool: &'a Pool,
        lead: &Wait<'a>,
        waits: &[&Wait<'a>],
    ) -> (Event<'a>, Vec<Wait<'a>>) {
        let problems = &self.findings.problems;
        let failures = self.ledger.failures_on(pool.digest());
        let mut nodes: Vec<&str> = match lead {
            Wait::Halt(nodes) | Wait::Step(_, Step::Failed(nodes)) | Wait::Group(_, nodes) => {
                nodes.clone()
            }
            Wait::SlotsDegraded(holders) => holders.iter().map(|problem| problem.node).collect(),
            _ => problems.iter().map(|problem| problem.node).collect(),
        };
        let gate = failures
            .iter()
            .find(|failure| failure.reason == Reason::GateFailed);
        let is_meant = |problem: &&Problem| nodes.contains(&problem.node);
        let faults = waits
            .iter()
            .copied()
            .filter(|wait| matches!(wait, Wait::Faults(alike) if alike.iter().any(is_meant)));
        let causes = faults.take(FAULTS_TOLD).cloned().collect();
        let event = if self.ledger.was_undone(pool.digest()) {
            Event::UndoneBefore
        } else if let Some(gate) = gate {
            Event::Gate(gate.node.trim_start_matches("gate/"))
        } else if nodes.is_empty() {
            Event::Other(lead.clone())
        } else {
            nodes.sort_unstable();
            Event::Harm {
                harm: self.harm(pool, &nodes),
                nodes,
                step: match lead {
                    Wait::Step(index, _) => Some(*index),
                    _ => None,
                },
            }
        };
        (event, causes)
    }

    fn safest(
        &'a self,
        pool: &'a Pool,
        lead: &Wait<'a>,
        event: &Event<'a>,
        causes: &[Wait<'a>],
        waits: &[&Wait<'a>],
    ) -> Remedy<'a> {
        let mut candidates: Vec<&Wait> = Vec::new();
        match event {
            // What keeps a node from going back comes before the image to go on with.
            Event::Undo(_) if !self.findings.is_all_updated() => {
                let others = waits.iter().copied();
                candidates.extend(others.filter(|wait| !matches!(wait, Wait::Undone(_))));
            }
            // A halt's remedies are about the image, which is not what has failed.
            Event::Harm {
                harm: Harm::Operation,
                ..
            } => candidates.extend(causes),
            _ => {}
        }
        candidates.push(lead);
        candidates.extend(causes);

        let mut lists = candidates.iter().map(|wait| self.remedies(pool, wait));
        let mut remedies = lists.find(|list| !list.is_empty()).unwrap_or_default();
        // Where the nodes only reboot into what they have all run, another image mends nothing.
        let is_image_innocent = !matches!(
            event,
            Event::Doubt(_)
                | Event::Harm {
                    harm: Harm::RolledBackByHand,
                    ..
                }
        ) && (pool.digest().is_none()
            || self.ledger.is_going_back(pool, true));
        if is_image_innocent && remedies.len() > 1 && matches!(remedies[0], Remedy::Replace(_)) {
            remedies.remove(0);
        }
        let elsewhere = || {
            causes.iter().find_map(|wait| match wait {
                Wait::Gate(_) | Wait::GateAnswer => Some(Remedy::ClearGate),
                Wait::Dependency(other) | Wait::SameImage(other) => Some(Remedy::SeePool(other)),
                _ => None,
            })
        };
        let first = remedies.into_iter().next();
        first.or_else(elsewhere).unwrap_or(Remedy::Explain)
    }
}

fn is_about_failures(wait: &Wait) -> bool {
    matches!(
        wait,
        Wait::Halt(_) | Wait::SlotsDegraded(_) | Wait::Step(_, Step::Failed(_))
    )
}

/// The weightiest things that the pool waits for, and its first fault.
fn causes_of_standstill<'a>(waits: &[&Wait<'a>]) -> Vec<Wait<'a>> {
    let is_fault = |wait: &&Wait| matches!(wait, Wait::Faults(_));
    let is_cause = |wait: &&Wait| {
        !matches!(
            wait,
            Wait::Standstill(_)
                | Wait::Undone(_)
                | Wait::OnlyDegraded
                | Wait::Zone(..)
                | Wait::Faults(_)
                | Wait::LastingDoubt(_)
        )
    };
    let all = || waits.iter().copied();
    let causes = all().filter(is_cause).take(WAITS_TOLD);
    causes.chain(all().find(is_fault)).cloned().collect()
}
