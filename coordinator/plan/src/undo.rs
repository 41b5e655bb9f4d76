//! When a pool goes back to an earlier image, at a person's request or by `onHalt: Undo`, and how
//! far it has come.

use std::borrow::Cow;

use jiff::Timestamp;
use rollout_api::slot::AFTER_OUTAGE;
use rollout_api::status::{Undone, stored_time};
use rollout_api::{Digest, Phase, Pool};

use crate::health::NodeState;
use crate::ledger::{NodeFailure, Stage};
use crate::roster::Member;
use crate::wait::{NoUndo, Step, Wait};
use crate::{Assessment, Cluster, Plan};

/// The pool as it will be once its status has taken up a new value of the undo annotation.
pub(crate) fn take_up_request<'a>(
    cluster: &Cluster,
    pool: &'a Pool,
    now: Timestamp,
) -> Cow<'a, Pool> {
    // An invalid spec names no image to compare the request with.
    let Some(request) = pool.new_undo_request().filter(|_| pool.settings.is_ok()) else {
        return Cow::Borrowed(pool);
    };
    let mut status = pool.status.clone();
    status.observed_undo = Some(request.text.clone());
    let stored = cluster.ledger_of(&pool.name);
    let on_record = stored
        .and_then(|stored| stored.ledger.as_ref().ok()?.undone.clone())
        .filter(|undone| undone.request.as_ref() == Some(&request.text));
    if status.observed_generation == 0 {
        // A pool that is made anew, as from a backup, can bring the annotation of an undo that
        // ended long ago.
        status.undone = on_record;
    } else if pool.undo_request().is_some() {
        // The pool has no revision yet if a new operation has come with the request.
        let left = pool
            .undone()
            .map(|undone| undone.from.clone())
            .or(pool.target().map(|target| target.digest.to_string()));
        status.undone = Some(Undone {
            from: left.unwrap_or_default(),
            to: request.to.to_string(),
            reference: request.reference.clone(),
            retry: pool.retry.clone(),
            // The status waits for the ledger, which a time that moves with each plan would never
            // let come to rest.
            since: on_record.map_or(stored_time(now), |undone| undone.since),
            cause: "a person asked for that".into(),
            request: Some(request.text.clone()),
        });
    }
    Cow::Owned(pool.clone().with_status(status))
}

impl<'a> Assessment<'a> {
    /// Where the pool is to go back to, or why it cannot. `None` if it is not meant to, or has no
    /// cause.
    pub(crate) fn way_back(&self, pool: &Pool) -> Option<Result<&Digest, NoUndo>> {
        let settings = self
            .roster
            .settings()
            .filter(|settings| settings.rules.undoes && self.offer.invalid().is_none())?;
        let has_failed_step = self
            .offer
            .waits
            .iter()
            .any(|wait| matches!(wait, Wait::Step(_, Step::Failed(_))));
        let failed_holders = self
            .degraded_holders()
            .into_iter()
            .filter(|problem| problem.counts);
        let is_stopped_short_of_halt =
            has_failed_step || failed_holders.count() >= self.roster.allowed().max(1);
        let failures = self.ledger.failures_on(pool.digest());
        let is_recorded = self.ledger.is_halted(pool.digest())
            || (is_stopped_short_of_halt && !failures.is_empty());
        if self.halt.is_none() && !is_stopped_short_of_halt {
            return None;
        }
        Some(if pool.undone().is_some() {
            Err(NoUndo::Once)
        } else if !settings.may_undo() {
            Err(NoUndo::Hold)
        } else if pool
            .status
            .operation
            .as_ref()
            .is_some_and(|operation| !operation.finished)
        {
            Err(NoUndo::Operation)
        } else if !is_recorded {
            Err(NoUndo::NotTheImage)
        } else if self.ledger.has_passed_probation(pool) {
            Err(NoUndo::Judged)
        } else if !failures
            .iter()
            .any(|failure| failure.stage == Stage::Back || self.is_in_control(failure))
        {
            Err(NoUndo::NoControl)
        } else {
            self.ledger.last_good(pool).ok_or(NoUndo::NothingGood)
        })
    }

    /// Whether the pool is about to go back by itself.
    pub(crate) fn will_undo(&self, pool: &Pool) -> bool {
        matches!(self.way_back(pool), Some(Ok(_)))
    }

    /// The digest to go back to now. An undo is final, so it waits until a node has been better on
    /// the image before, and can no longer take that back.
    pub(crate) fn undo_now(&self, pool: &Pool, now: Timestamp, plan: &mut Plan) -> Option<&Digest> {
        let good = self.way_back(pool)?.ok()?;
        if !self.is_ledger_stored {
            return None;
        }
        let failures = self.ledger.failures_on(pool.digest()).iter();
        let better = failures.filter(|failure| failure.stage == Stage::Back);
        // `None` stands for a failure that is final already, and is less than any time.
        if let Some(earliest) = better.map(|failure| self.final_at(failure, now)).min()?
            && now < earliest
        {
            plan.wake_at(earliest);
            return None;
        }
        Some(good)
    }

    /// Whether the failed node is on its way to the image before, or has yet to prove its health there.
    fn is_in_control(&self, failure: &NodeFailure) -> bool {
        let report = self
            .roster
            .node(&failure.node)
            .and_then(|node| self.roster.report(node));
        report.is_some_and(|report| {
            report.phase == Phase::RollingBack
                || (report.phase == Phase::Verifying && report.rollback_to.is_some())
        })
    }

    /// A node that had lost the API server takes its failure back once it hears that the coordinator
    /// had too.
    fn final_at(&self, failure: &NodeFailure, now: Timestamp) -> Option<Timestamp> {
        let slot = self.roster.held_by(&failure.node)?.slot;
        // Just after an outage, the mark may still be on its way to the slot.
        let is_recent = |outage: Timestamp| now < outage + AFTER_OUTAGE;
        let is_interrupted = slot.interrupted || self.roster.outage.is_some_and(is_recent);
        Some(failure.at.filter(|at| *at <= now && is_interrupted)? + AFTER_OUTAGE)
    }

    /// Whether every member that can come back by itself has done so.
    pub(crate) fn is_undo_over(&self) -> bool {
        let (moving, stuck): (Vec<_>, Vec<_>) = self
            .findings
            .of(&self.roster)
            .filter(|(_, state)| *state != NodeState::UpToDate)
            .partition(|(member, state)| self.can_go_back(member, *state));
        let stuck_holders = stuck.iter().filter(|(member, _)| member.slot.is_some());
        moving.is_empty() || stuck_holders.count() >= self.roster.allowed()
    }

    /// Whether a member that is not back yet needs no repair to get there.
    pub(crate) fn can_go_back(&self, Member { node, slot }: &Member<'a>, state: NodeState) -> bool {
        let Self {
            roster, findings, ..
        } = self;
        let is_lost = state == NodeState::Degraded
            && roster
                .report(node)
                .is_none_or(|report| report.phase == Phase::Rebooting);
        let has_failed = findings
            .problems
            .iter()
            .any(|problem| problem.node == node.name && problem.counts);
        state != NodeState::NotReporting
            && !has_failed
            && !findings.stays(&node.name)
            && !is_lost
            && (slot.is_some() || (node.ready && !roster.is_too_old(node)))
    }
}
