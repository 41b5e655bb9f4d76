//! One doubt, from its first sighting until it passes, is excused or convicts.

mod trial;

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use rollout_api::pod::{PodState, watch_time};
use rollout_api::status::{Doubt, Stage, Subject, stored_time};
use serde::{Deserialize, Serialize};

use super::MOST_SHOWN;
use super::sightings::{Look, OnOldNodes, Sighting};
use crate::Plan;

/// A pod crashes again and again once so many of its starts have gone wrong.
const LOOP: u32 = 3;
const MOST_PODS: usize = 8;
/// Trouble that is on more nodes than this has nowhere left to spread.
const MOST_NODES: usize = 50;

/// What the trials of a doubt have shown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Evidence {
    /// Also for a variant of a later version.
    #[default]
    None,
    /// This node was better, and has been on the target again since then.
    Cured {
        node: String,
        back_since: Option<Timestamp>,
    },
    /// It was cured once, and did not return at once.
    CuredBefore,
    NoBetter,
    /// The trial on this node has shown nothing.
    Inconclusive {
        node: String,
    },
    Proven,
}

/// The first and the last start of one pod that have gone wrong.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct FailedStarts {
    pod: i64,
    first: u32,
    last: u32,
}

impl FailedStarts {
    fn count(&self) -> u32 {
        self.last.saturating_sub(self.first).min(LOOP) + 1
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub doubt: Doubt,
    #[serde(deserialize_with = "serde_with::As::<serde_with::DefaultOnError>::deserialize")]
    pub evidence: Evidence,
    /// Its time runs, since `doubt.since`.
    pub is_showing: bool,
    /// For how long it showed before `doubt.since`, and when it last stopped.
    earlier: Duration,
    passed_at: Option<Timestamp>,
    /// The updated nodes on which it has shown, up to its excuse.
    seen_on: BTreeSet<String>,
    starts: Vec<FailedStarts>,
    pub well_on_updated: usize,
    pub patience: Duration,
    took: Duration,
    is_unscheduled: bool,
    /// It has failed on an old node at some time, and does so as often as on the updated ones.
    has_reached_old: bool,
    fails_elsewhere: bool,
    /// During its trial, it has passed on the nodes that stayed on the target.
    has_passed_unaided: bool,
    /// During its trial, it is too early to tell that.
    #[serde(default)]
    awaits_restart: bool,
}

/// What a doubt's stage depends on, beside its own look.
#[derive(Clone, Copy)]
pub struct Moment<'r> {
    pub now: Timestamp,
    pub steady: Duration,
    /// The node that has left the target for a trial of this doubt.
    pub on_trial: Option<&'r str>,
    /// Whether the member of that name is on the target, or `None` if it is no member.
    pub is_updated: &'r dyn Fn(&str) -> Option<bool>,
}

impl Record {
    pub fn new(subject: Subject, now: Timestamp) -> Self {
        Self::from_status(Doubt {
            subject,
            stage: Stage::Passed,
            nodes: Vec::new(),
            what: String::new(),
            since: stored_time(now),
            finding: None,
        })
    }

    pub fn from_status(doubt: Doubt) -> Self {
        let evidence = match doubt.stage {
            Stage::Inconclusive => Evidence::Inconclusive {
                node: doubt.nodes.first().cloned().unwrap_or_default(),
            },
            Stage::Excused | Stage::Spreading => Evidence::NoBetter,
            Stage::Proven => Evidence::Proven,
            _ => Evidence::None,
        };
        let seen_on = if doubt.stage == Stage::Spreading {
            &[]
        } else {
            doubt.nodes.as_slice()
        };
        Self {
            seen_on: seen_on.iter().cloned().collect(),
            is_showing: doubt.stage.is_open(),
            doubt,
            evidence,
            earlier: Duration::ZERO,
            passed_at: None,
            starts: Vec::new(),
            well_on_updated: 0,
            patience: Duration::ZERO,
            took: Duration::ZERO,
            is_unscheduled: false,
            has_reached_old: false,
            fails_elsewhere: false,
            has_passed_unaided: false,
            awaits_restart: false,
        }
    }

    pub fn follow(&mut self, look: &Look, moment: Moment, plan: &mut Plan) {
        // A time that is ahead comes from a wrong clock, and is no reason to wait.
        if self.doubt.since.0 > moment.now {
            self.doubt.since = stored_time(moment.now);
        }
        match look.on_old_nodes {
            // A workload of one pod can be on an old node now, and on an updated one the next time.
            OnOldNodes::Unknown => {}
            OnOldNodes::Works => self.fails_elsewhere = false,
            OnOldNodes::FailsRarely | OnOldNodes::FailsAlike => {
                self.has_reached_old = true;
                self.fails_elsewhere = look.on_old_nodes == OnOldNodes::FailsAlike;
            }
        }
        self.awaits_restart = moment.on_trial.is_some()
            && self.evidence != Evidence::Proven
            && look
                .sighting
                .as_ref()
                .is_some_and(|sighting| sighting.awaits_restart);
        if let Some(node) = moment.on_trial {
            let had_other_nodes = self
                .doubt
                .nodes
                .iter()
                .any(|other| other != node && (moment.is_updated)(other) == Some(true));
            // Nothing shows either once the failing pods are replaced by pods on the node on trial.
            // That spares the image only in its first trial.
            let has_ended = look.is_settled
                || self.doubt.subject.workload.is_none()
                || self.evidence == Evidence::None;
            self.has_passed_unaided = had_other_nodes && look.sighting.is_none() && has_ended;
            self.doubt.stage = Stage::OnTrial;
            return;
        }
        if let Evidence::Inconclusive { node } = &self.evidence {
            let has_other_node = look
                .sighting
                .iter()
                .flat_map(|sighting| &sighting.nodes)
                .any(|other| other != node);
            if has_other_node || self.fails_elsewhere || look.is_settled {
                self.evidence = Evidence::None;
            }
        }
        let stage = match &look.sighting {
            Some(sighting) => self.stage_while_showing(sighting, moment, plan),
            None => self.stage_without_sighting(moment, plan),
        };
        if let Some(sighting) = look
            .sighting
            .as_ref()
            .filter(|_| stage.is_open() || self.doubt.nodes.is_empty())
        {
            self.describe(sighting, stage);
        }
        self.doubt.stage = stage;
    }

    /// Takes in a sighting. Trouble that comes and goes adds up, unless it is another pod's each time
    /// in a workload that works on the target. And slow starts add up only while no pod gets well.
    fn note(&mut self, sighting: &Sighting, now: Timestamp) {
        let has_one_got_well = sighting.well_on_updated > self.well_on_updated;
        let has_got_further = sighting.state == PodState::Starting && has_one_got_well;
        let is_new = !self.is_showing || has_got_further;
        // A pod that is well again on the target says nothing against it.
        if is_new || has_one_got_well || self.starts.len() >= MOST_PODS {
            self.starts
                .retain(|known| sighting.starts.iter().any(|(pod, _)| *pod == known.pod));
        }
        if is_new {
            if has_got_further || (self.starts.is_empty() && sighting.well_on_updated > 0) {
                self.earlier = Duration::ZERO;
            }
            self.doubt.since = stored_time(now);
            self.is_showing = true;
            self.passed_at = None;
        }
        for &(pod, start) in &sighting.starts {
            let has_room = self.starts.len() < MOST_PODS;
            match self.starts.iter_mut().find(|known| known.pod == pod) {
                // Beyond a loop, a further crash is not worth a write.
                Some(known) if known.count() < LOOP && known.last < start => {
                    known.last = start;
                    // The first run may have begun long before the trouble did.
                    self.took = sighting.took;
                }
                None if has_room => self.starts.push(FailedStarts {
                    pod,
                    first: start,
                    last: start,
                }),
                _ => {}
            }
        }
        if self.evidence != Evidence::NoBetter {
            let room = MOST_NODES - self.seen_on.len().min(MOST_NODES);
            self.seen_on
                .extend(sighting.nodes.iter().take(room).cloned());
        }
        self.well_on_updated = sighting.well_on_updated;
        self.patience = sighting.patience;
        self.took = self.took.max(sighting.took);
        self.is_unscheduled = sighting.is_unscheduled;
    }

    fn is_excused_for(&self, sighting: &Sighting) -> bool {
        let has_spread =
            !sighting.nodes.is_subset(&self.seen_on) && self.seen_on.len() < MOST_NODES;
        self.evidence == Evidence::NoBetter
            && (!has_spread || self.has_reached_old || sighting.is_unscheduled)
    }

    fn stage_while_showing(
        &mut self,
        sighting: &Sighting,
        moment: Moment,
        plan: &mut Plan,
    ) -> Stage {
        if sighting.is_excused && self.evidence == Evidence::None {
            self.evidence = Evidence::NoBetter;
            self.seen_on = sighting.nodes.iter().take(1).cloned().collect();
        }
        if self.is_excused_for(sighting) {
            self.pass(moment.now);
            return Stage::Excused;
        }
        if self.fails_elsewhere && self.evidence != Evidence::Proven {
            self.pass(moment.now);
            self.earlier = Duration::ZERO;
            return Stage::FailsElsewhere;
        }
        self.note(sighting, moment.now);
        match self.evidence {
            Evidence::Proven => return Stage::AwaitingTrial,
            Evidence::Inconclusive { .. } => return Stage::Inconclusive,
            _ => {}
        }
        let was_due = matches!(self.doubt.stage, Stage::AwaitingTrial | Stage::Spreading);
        let due_at = self.due_at(sighting, moment.steady);
        if was_due || sighting.is_excused || due_at.is_some_and(|at| at <= moment.now) {
            return if self.evidence == Evidence::NoBetter {
                Stage::Spreading
            } else {
                Stage::AwaitingTrial
            };
        }
        if let Some(at) = due_at {
            plan.wake_at(at);
        }
        match sighting.state {
            PodState::Well | PodState::Starting => Stage::Starting,
            PodState::Recovering => Stage::Recovering,
            PodState::Failing => Stage::Failing,
        }
    }

    /// When it will have lasted long enough for a trial. Pods that are Ready again never have, unless
    /// they keep crashing.
    fn due_at(&self, sighting: &Sighting, steady: Duration) -> Option<Timestamp> {
        let is_looping = self.starts.iter().any(|starts| starts.count() >= LOOP);
        let length = match sighting.state {
            _ if is_looping => steady,
            PodState::Recovering => return None,
            _ => self.patience,
        };
        self.doubt
            .since
            .0
            .checked_add(length.saturating_sub(self.earlier))
            .ok()
    }

    /// The nodes on which it shows. The status has only the first of them.
    pub fn nodes_now(&self) -> impl Iterator<Item = &str> {
        let is_cut_short = self.doubt.nodes.len() == MOST_SHOWN;
        let others = self.seen_on.iter().filter(move |_| is_cut_short);
        self.doubt.nodes.iter().chain(others).map(String::as_str)
    }

    pub fn has_shown_on(&self, node: &str) -> bool {
        self.seen_on.contains(node) || self.doubt.nodes.iter().any(|name| name == node)
    }

    /// Whether more than one start of the pod has gone wrong.
    pub fn keeps_crashing(&self, pod: i64) -> bool {
        self.starts
            .iter()
            .any(|starts| starts.pod == pod && starts.count() > 1)
    }

    fn stage_without_sighting(&mut self, moment: Moment, plan: &mut Plan) -> Stage {
        self.pass(moment.now);
        let watch = self.watch(moment.steady);
        match &mut self.evidence {
            Evidence::Cured { node, back_since } => {
                match (moment.is_updated)(node) {
                    Some(false) => return Stage::Retesting,
                    Some(true) => {
                        let since = back_since
                            .filter(|since| *since <= moment.now)
                            .unwrap_or(moment.now);
                        *back_since = Some(since);
                        if moment.now < since + watch {
                            plan.wake_at(since + watch);
                            return Stage::Retesting;
                        }
                    }
                    None => {}
                }
                self.evidence = Evidence::CuredBefore;
                Stage::Passed
            }
            Evidence::None | Evidence::CuredBefore => Stage::Passed,
            Evidence::NoBetter => Stage::Excused,
            Evidence::Inconclusive { .. } => Stage::Inconclusive,
            Evidence::Proven => Stage::Proven,
        }
    }

    fn pass(&mut self, now: Timestamp) {
        if !self.is_showing {
            return;
        }
        if matches!(
            self.doubt.stage,
            Stage::Failing | Stage::Recovering | Stage::AwaitingTrial
        ) {
            self.earlier += now
                .duration_since(self.doubt.since.0)
                .try_into()
                .unwrap_or_default();
        }
        self.is_showing = false;
        self.passed_at = Some(now);
    }

    /// The words change only with the stage or the nodes, as each change writes the ledger.
    fn describe(&mut self, sighting: &Sighting, stage: Stage) {
        let nodes = Vec::from_iter(sighting.nodes.iter().take(MOST_SHOWN).cloned());
        if stage != self.doubt.stage || nodes != self.doubt.nodes {
            self.doubt.what.clone_from(&sighting.what);
            self.doubt.nodes = nodes;
        }
    }

    /// Whether it has passed so long ago, and with so little learnt, that it can be forgotten.
    pub fn is_stale(&self, memory: Duration, now: Timestamp) -> bool {
        let is_old = self
            .passed_at
            .is_none_or(|at| now.duration_since(at).unsigned_abs() >= memory);
        self.is_expendable()
            && (is_old
                || (self.earlier.is_zero() && !self.has_reached_old && self.starts.is_empty()))
    }

    pub fn is_expendable(&self) -> bool {
        self.doubt.stage == Stage::Passed && self.evidence == Evidence::None
    }

    pub fn watch(&self, steady: Duration) -> Duration {
        watch_time(self.took, steady)
    }
}
