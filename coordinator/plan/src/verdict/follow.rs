//! A verdict from its beginning until the image is judged.

use jiff::Timestamp;
use rollout_api::status::Effect;
use rollout_api::{Digest, NodeView};

use super::sightings::nodes;
use super::{Facts, Progress, Verdict};
use crate::health::{Glance, NodeState};
use crate::roster::Roster;
use crate::{Plan, evidence};

impl Verdict {
    /// The verdict on `digest` that follows `last`, or that starts anew after a retry.
    pub(crate) fn after(last: Option<Self>, digest: &Digest, roster: &Roster) -> Self {
        let reports = roster
            .members
            .iter()
            .filter_map(|member| member.node.report.get());
        let numbers = reports.filter_map(|report| report.trial.as_ref()?.number);
        let last_trial = numbers
            .chain(last.as_ref().map(|last| last.ordered))
            .max()
            .unwrap_or(0);
        let mut verdict = Self::new(digest.clone(), last_trial.min(u32::MAX / 2));
        match last {
            Some(last) if last.digest == *digest => {
                verdict.progress = last.progress;
                verdict.judged_on = last.judged_on;
                // A retry accepts what is in doubt, and not the gaps that a drain happens to leave.
                // At the limit, some of that is not on record.
                if !last.is_at_limit {
                    let doubts = last
                        .doubts
                        .iter()
                        .filter(|record| record.is_accepted_by_retry());
                    verdict.baseline = last.baseline.clone();
                    verdict
                        .baseline
                        .measure_anew(doubts.filter_map(|record| record.doubt.subject.workload));
                }
            }
            // What the last image has broken is not how things should stand.
            Some(last) if last.effect() != Effect::None => {
                verdict.progress = Progress::Begun;
                verdict.baseline = last.baseline;
                return verdict;
            }
            // A node may be in mid-drain.
            Some(last) => verdict.baseline = last.baseline,
            None => {}
        }
        verdict.baseline.note_marks(nodes::count_marks(
            roster.members.iter().map(|member| member.node),
        ));
        verdict
    }

    /// The pool has been taken off the image, so its next rollout of that is judged anew.
    pub(crate) fn set_aside(&mut self) {
        self.judged_on = 0;
    }

    pub(crate) fn follow(&mut self, facts: Facts, plan: &mut Plan) -> Glance {
        let mut glance = Glance::default();
        if self.progress == Progress::Judged {
            // A few newcomers rely on the verdict. More than it rests on, as after a wider selector, do not.
            if members_in_need(facts.roster, &self.digest).count() <= self.judged_on {
                return glance;
            }
            *self = Self::after(Some(self.clone()), &self.digest, facts.roster);
            self.progress = Progress::Due;
        }
        self.progress = self.progress.max(progress(facts, &self.digest));
        if facts.settings.rules.probation.is_zero() {
            *self = Self {
                progress: self.progress,
                complete_since: self.complete_since,
                ..Self::new(self.digest.clone(), self.ordered)
            };
        } else if self.is_pending() {
            glance = self.weigh(facts, plan);
        } else {
            let pending = facts.findings.count(NodeState::Pending);
            let updated = facts.findings.count(NodeState::UpToDate);
            glance.awaits_reports = pending > 0 && pending + updated == facts.roster.members.len();
        }
        self.follow_probation(facts, &glance, plan);
        glance
    }

    /// The last probation begins when every Ready member runs the image.
    fn follow_probation(
        &mut self,
        Facts {
            roster,
            findings,
            settings,
            failed,
            is_contested,
            now,
            ..
        }: Facts,
        glance: &Glance,
        plan: &mut Plan,
    ) {
        // A pool whose members are all off, or gone, has nothing left to wait for. But a canary that
        // has failed does not clear the image by being removed.
        let has_holder = roster.held.iter().any(|held| roster.owns(held.slot));
        let is_deserted = roster.members.is_empty() && (has_holder || !failed.is_empty());
        if is_deserted || !(findings.is_complete(roster) || findings.is_all_updated()) {
            self.complete_since = None;
            return;
        }
        // A member may have been updated while no coordinator was there to see it.
        let reports = roster
            .members
            .iter()
            .filter_map(|member| member.node.report.get());
        let last_verified = reports
            .filter(|report| evidence::has_verified(report, &self.digest))
            .filter_map(|report| report.verified_at.filter(|at| *at <= now))
            .max();
        let since = self
            .complete_since
            .filter(|since| *since <= now)
            .unwrap_or(now)
            .max(last_verified.unwrap_or(Timestamp::MIN));
        self.complete_since = Some(since);
        // Until a node has begun, none has a probation.
        let has_begun = self.progress == Progress::Begun;
        let ends = if has_begun {
            since + settings.rules.probation
        } else {
            now
        };
        let has_doubt = self.effect() != Effect::None
            || !glance.starting.is_empty()
            || (glance.lacks_pods && has_begun);
        if now < ends {
            plan.wake_at(ends);
        } else if !has_doubt && !is_contested {
            self.progress = Progress::Judged;
            self.judged_on = roster.members.len();
            self.baseline = super::Baseline::default();
        }
    }
}

/// How far the members show the rollout to be. A coordinator may have been away for all of it.
fn progress(
    Facts {
        roster,
        settings,
        began,
        now,
        ..
    }: Facts,
    digest: &Digest,
) -> Progress {
    let reports = || {
        roster
            .members
            .iter()
            .filter_map(|member| member.node.report.get())
    };
    let is_needed = members_in_need(roster, digest).next().is_some();
    let mut held_for = roster
        .held
        .iter()
        .chain(&roster.held_by_new_nodes)
        .filter_map(|held| held.slot.revision.as_ref()?.digest.as_ref());
    let mut verified = reports().filter(|report| evidence::has_verified(report, digest));
    // A probation also goes on that began before the pool came back to this image.
    let since = began.min(now.checked_sub(settings.rules.probation).unwrap_or(now));
    if verified.any(|report| is_needed || report.verified_at >= Some(since))
        || held_for.any(|other| other == digest)
    {
        Progress::Begun
    } else if is_needed {
        Progress::Due
    } else {
        Progress::Unneeded
    }
}

/// The members that are known to run another image.
fn members_in_need<'r, 'a>(
    roster: &'r Roster<'a>,
    digest: &'r Digest,
) -> impl Iterator<Item = &'a NodeView> + 'r {
    let runs_another = move |node: &&NodeView| {
        node.report
            .get()
            .and_then(evidence::image)
            .is_some_and(|image| image != *digest)
    };
    roster
        .members
        .iter()
        .map(|member| member.node)
        .filter(runs_another)
}
