//! What the verdict on an image asks of the offer, short of a halt.

use rollout_api::status::{Effect, Stage};
use rollout_api::{NodeView, Reason, halt};

use super::{Closure, Facts, Ruling};
use crate::Plan;
use crate::verdict::trials::{self, Obstacle};
use crate::wait::Wait;

/// An image can break what the old one needs too, in `/var`. So nodes that are unwell on both images
/// hold the others as soon as they would halt the rollout if they had failed.
pub fn unwell_on_both_images<'a>(
    Facts {
        roster,
        findings,
        settings,
        ..
    }: Facts<'_, 'a>,
) -> Ruling<'a> {
    let is_out = |name| {
        roster
            .node(name)
            .is_some_and(|node| node.unschedulable || !node.ready)
    };
    let unwell = findings
        .problems
        .iter()
        .filter(|problem| problem.reason == Reason::NoVerdict && is_out(problem.node));
    let unwell = Vec::from_iter(unwell.map(|problem| problem.node));
    if !unwell.is_empty()
        && halt::is_halted(
            settings,
            false,
            &[roster.tally(unwell.len() + findings.failed())],
        )
    {
        Ruling::Hold(Wait::NoVerdict(unwell))
    } else {
        Ruling::Go
    }
}

/// The trial that the pool's slots are for now.
pub struct TrialTurn<'a> {
    pub number: u32,
    /// `None` once it has its slot.
    pub node: Option<&'a NodeView>,
    pub obstacle: Option<Obstacle<'a>>,
}

pub fn trial<'a>(
    Facts {
        roster,
        ledger,
        pool,
        now,
        ..
    }: Facts<'_, 'a>,
    plan: &mut Plan,
) -> Option<TrialTurn<'a>> {
    let trial = ledger.verdict(pool)?.trial.as_ref()?;
    let has_missed_call = ledger.missed_call(&trial.node).is_some();
    let member = &roster.members[roster.position(&trial.node)?];
    let has_taken_up = roster.wants_slot(member) && !trials::has_left(roster, trial);
    Some(TrialTurn {
        number: trial.number,
        node: Some(member.node).filter(|node| has_taken_up && !node.is_kept_back()),
        obstacle: trials::obstacle(roster, trial, has_missed_call, now, plan),
    })
}

/// What the open doubts ask, while no trial is ordered. The conditions tell them.
pub fn doubts<'a>(facts: Facts<'_, 'a>) -> Ruling<'a> {
    let Some(verdict) = facts.ledger.verdict(facts.pool) else {
        return Ruling::Go;
    };
    let is_only_retest = verdict
        .open_doubts()
        .all(|doubt| doubt.stage == Stage::Retesting);
    match verdict.effect() {
        Effect::Withdraws => Ruling::Close(Closure::Doubt),
        Effect::HoldsBack if is_only_retest && back_from_trial(facts).is_some() => Ruling::Go,
        Effect::HoldsBack => Ruling::Hold(Wait::Doubts),
        Effect::None => Ruling::Go,
    }
}

/// A node that has had its trial goes forward again before any other.
pub fn back_from_trial<'a>(
    Facts {
        roster,
        ledger,
        pool,
        ..
    }: Facts<'_, 'a>,
) -> Option<&'a NodeView> {
    let verdict = ledger
        .verdict(pool)
        .filter(|verdict| verdict.is_pending())?;
    let retesting = Vec::from_iter(verdict.retesting());
    let is_next = |node: &&'a NodeView| {
        // Nobody else may go during a retest, so its node is called however often it has not come.
        if !retesting.is_empty() {
            return retesting.contains(&node.name.as_str());
        }
        ledger.missed_call(&node.name).is_none()
            && roster
                .report(node)
                .is_some_and(|report| verdict.has_tried(report))
    };
    let waiting = roster
        .members
        .iter()
        .filter(|member| roster.wants_slot(member));
    waiting
        .map(|member| member.node)
        .filter(is_next)
        .find(|node| node.ready && !node.is_kept_back())
}

/// The rollout does not outrun its evidence. `is_open` says that no other rule keeps the slots back,
/// and only then are the pods worth watching before the first node has begun.
pub fn evidence<'a>(
    Facts { findings, .. }: Facts<'_, 'a>,
    is_open: bool,
    plan: &mut Plan,
) -> Ruling<'a> {
    let glance = &findings.glance;
    plan.wants_pods |= glance.needs_pods && is_open;
    if !glance.starting.is_empty() {
        Ruling::Hold(Wait::Starting(glance.starting.clone()))
    } else if glance.lacks_pods && plan.wants_pods {
        Ruling::Undecided(Some(Wait::Pods))
    } else if glance.lacks_pods || glance.awaits_reports {
        Ruling::Undecided(None)
    } else {
        Ruling::Go
    }
}
