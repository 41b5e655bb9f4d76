//! Which failures are held against an image, and what answers one.

use jiff::Timestamp;
use rollout_api::status::FailedNode;
use rollout_api::{Digest, NodeView, Phase, Pool, Reason, Report, Retry, Version, text};
use serde::{Deserialize, Serialize};

use super::{Ledger, Suspect, retry_of};
use crate::evidence;
use crate::health::Findings;
use crate::roster::{Roster, Seat};

/// These keep a ledger well below the size of a ConfigMap. Nodes that fail beyond them count while they say so.
const MOST_SUSPECTS: usize = 100;
const MOST_FAILURES: usize = 100;
const MOST_FAILURES_OF_OTHERS: usize = 10;
const LONGEST_REASON: usize = 64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub node: String,
    pub reason: Reason,
    pub stage: Stage,
    /// The Node as it was then. What it showed up to that version answers nothing.
    pub uid: Option<String>,
    pub version: Version,
    pub retry: Option<String>,
    /// When it was entered, if that is known.
    #[serde(default)]
    pub at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stage {
    /// Only its slot says so, and the node may yet turn out never to have left its image.
    Missing,
    /// It has run the image, and is not back. The machine itself may be broken.
    Down,
    /// It is healthy again on another image, which shows this one to be at fault.
    Back,
}

impl Failure {
    fn new(name: &str, node: Option<&NodeView>, reason: &Reason, stage: Stage) -> Self {
        let reason = text::clip(&reason.to_string(), LONGEST_REASON).as_str().into();
        let (uid, version) = (node.map(|it| it.uid.clone()), node.map_or(0, |it| it.version));
        Self { node: text::clip(name, 253), reason, stage, uid, version, retry: retry_of(node), at: None }
    }

    pub(super) fn recalled(failed: &FailedNode, node: Option<&NodeView>) -> Self {
        let stage = if failed.recovered { Stage::Back } else { Stage::Down };
        Self { version: 0, ..Self::new(&failed.node, node, &failed.reason.as_str().into(), stage) }
    }

    /// Returns whether it still stands.
    fn follow(&mut self, roster: &Roster, digest: &Digest, is_target: bool, is_good: bool) -> bool {
        let seat = roster.seats.iter().find(|seat| seat.holder == self.node);
        let is_released = seat.is_some_and(|seat| seat.node().is_none() && seat.slot.release_asked);
        let node = roster.node(&self.node);
        let is_same = node.is_some_and(|node| Some(&node.uid) == self.uid.as_ref());
        if let Some(node) = node.filter(|node| !is_same || node.version >= self.version) {
            let retry = retry_of(Some(node)).filter(|retry| Some(retry) != self.retry.as_ref());
            let has_verified = |it: &Report| it.verified.as_ref().and_then(|it| it.digest.as_ref()) == Some(digest);
            let on_image = evidence::runs_well(node, digest);
            let is_doubted = |it: &Report| self.reason == Reason::FailedInProbation && it.doubts(digest).is_some();
            let has_passed = on_image.is_some_and(|it| (is_same || has_verified(it)) && !is_doubted(it));
            // Its report says the same until the next try has failed too.
            let is_on_trial = |it: &Report| {
                matches!(it.phase, Phase::Rebooting | Phase::Verifying)
                    || seat.is_some_and(|it| it.slot.committed.is_some())
            };
            let is_taken_back = node.report.get().is_some_and(|it| it.untried.contains(digest) && !is_on_trial(it));
            if has_passed || is_taken_back || (is_target && retry.is_some()) {
                return false;
            }
            self.retry = retry.or(self.retry.take());
            if is_same && node.version > self.version && evidence::is_in_service(node) && on_image.is_none() {
                match node.report.get().filter(|_| self.stage == Stage::Missing) {
                    Some(report) if !report.failed.contains(digest) => return seat.is_some(),
                    _ => self.stage = Stage::Back,
                }
            }
        }
        // Machines that die and are removed would otherwise add up against an image that all have run.
        let is_removed = is_good && node.is_none() && is_relapse(&self.reason);
        self.stage == Stage::Back || !(is_released || is_removed || node.is_some_and(NodeView::is_excluded))
    }
}

/// The node had passed Verify.
fn is_relapse(reason: &Reason) -> bool {
    matches!(reason, Reason::NotReadyAfterUpdate | Reason::FailedInProbation)
}

impl Ledger {
    pub(super) fn follow_failures(
        &mut self,
        roster: &Roster,
        pool: &Pool,
        findings: &Findings,
        gate: Option<&str>,
        now: Timestamp,
    ) {
        let threshold = roster.settings().map_or(1, |settings| settings.failure_threshold);
        if let Some(digest) = pool.digest().filter(|digest| self.suspect(Some(digest)).is_none()) {
            self.suspects.insert(0, Suspect { digest: digest.clone(), halted: false, failures: Vec::new() });
        }
        for Suspect { digest, halted, failures } in &mut self.suspects {
            let (is_target, is_good, before) =
                (Some(&*digest) == pool.digest(), self.good.contains(digest), failures.len());
            failures.retain_mut(|failure| failure.follow(roster, digest, is_target, is_good));
            *halted &= failures.len() >= before
                || if is_target { roster.halts(failures.len()) } else { failures.len() >= threshold };
            let gate = gate.filter(|_| is_target).map(|name| format!("gate/{name}"));
            failures.splice(..0, gate.map(|name| Failure::new(&name, None, &Reason::GateFailed, Stage::Back)));
            let shown = is_target.then(|| shown(roster, pool, findings, digest, is_good));
            for mut new in shown.into_iter().flatten() {
                match failures.iter_mut().find(|known| known.node == new.node) {
                    Some(known) if known.stage < new.stage => (known.stage, known.reason) = (new.stage, new.reason),
                    Some(_) => {}
                    None => failures
                        .extend(new.follow(roster, digest, true, is_good).then_some(Failure { at: Some(now), ..new })),
                }
            }
            *halted |= (is_target && roster.halts(failures.len()))
                || failures.iter().any(|it| matches!(it.reason, Reason::GateFailed | Reason::Undone));
            failures.truncate(if is_target { MOST_FAILURES } else { MOST_FAILURES_OF_OTHERS });
        }
        self.suspects.retain(|it| !it.failures.is_empty());
        if self.suspects.len() > MOST_SUSPECTS {
            let spare = self.suspects.iter().rposition(|it| !it.halted).filter(|index| *index > 0);
            self.suspects.remove(spare.unwrap_or(MOST_SUSPECTS));
        }
    }
}

/// The failures on the target that the Nodes and the slots show now. A holder that never committed, or whose report
/// is only damaged, says nothing about the image. Nor does a reboot into a good one that the node ran before.
fn shown(roster: &Roster, pool: &Pool, findings: &Findings, digest: &Digest, is_good: bool) -> Vec<Failure> {
    let reported = findings.problems.iter().filter(|it| it.counts).filter_map(|problem| {
        let node = roster.node(problem.node)?;
        let is_unanswered = !Retry::of(pool, node).asked_since(&node.report.get()?.retry);
        let has_failed = (problem.has_failed && is_unanswered) || is_relapse(&problem.reason);
        let stage =
            if evidence::is_in_service(node) && !is_relapse(&problem.reason) { Stage::Back } else { Stage::Down };
        has_failed.then(|| Failure::new(problem.node, Some(node), &problem.reason, stage))
    });
    let marked = |seat: &Seat| {
        let mark = seat.slot.degraded.as_ref().filter(|mark| mark.reason != Reason::OperationFailed)?;
        let is_answered = seat.node().is_some_and(|node| Retry::of(pool, node).asked_since(&mark.retry));
        let was_tried = seat.slot.committed.is_some() && seat.slot.revision.as_ref()?.digest.as_ref() == Some(digest);
        let booted = seat.node().and_then(|node| Digest::of_reference(node.report.get()?.booted.as_ref()?));
        let was_tried = was_tried && !(is_good && booted.as_ref() == Some(digest));
        // With the coordinator away, a node can fail, come back and be excluded unseen. Its agent's mark is what is left.
        let is_back = matches!(mark.reason, Reason::HealthCheckFailed | Reason::BootFailed)
            && seat.node().is_some_and(|it| it.is_excluded() && it.report.get().is_none() && it.ready);
        let stage = if is_back { Stage::Back } else { Stage::Missing };
        (was_tried && pool.owns(seat.slot) && !is_answered)
            .then(|| Failure::new(seat.holder, seat.node(), &mark.reason, stage))
    };
    reported.chain(roster.seats.iter().filter_map(marked)).collect()
}
