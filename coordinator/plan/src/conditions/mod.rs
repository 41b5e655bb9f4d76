//! What a pool's conditions say.

mod doubts;
mod members;
mod stall;

use std::collections::BTreeMap;

use rollout_api::status::{
    AGENT_TOO_OLD, Effect, HALTED, INVALID_SPEC, PAUSED, STEP_FAILED, UNDONE,
};
use rollout_api::{Pool, Reason, Settings};

use crate::health::{NodeState, Problem};
use crate::wait::{Step, Wait};
use crate::{Assessment, lookups};

/// How many nodes may say in the message what they wait for.
const WAITS_SHOWN: usize = 3;

/// A condition, before it is put into words.
pub struct Verdict<'a> {
    pub holds: bool,
    pub reason: &'static str,
    pub why: Vec<Wait<'a>>,
}

impl<'a> Verdict<'a> {
    fn unmet(wait: Wait<'a>) -> Self {
        Self {
            holds: false,
            reason: wait.reason(),
            why: vec![wait],
        }
    }
}

impl<'a> Assessment<'a> {
    /// The condition `Degraded`.
    pub fn degraded(&'a self, pool: &'a Pool) -> Verdict<'a> {
        let mut why = Vec::new();
        why.extend(self.halt());
        why.extend(self.offer.invalid().cloned().map(Wait::Invalid));
        why.extend(pool.undone().map(Wait::Undone));
        why.extend(self.tag_error(pool));
        for (other_pool, nodes) in &self.roster.overlaps {
            why.push(Wait::Overlap(other_pool, nodes.iter().copied().collect()));
        }
        let mut by_reason: BTreeMap<&Reason, Vec<&Problem>> = BTreeMap::new();
        for problem in &self.findings.problems {
            by_reason.entry(&problem.reason).or_default().push(problem);
        }
        why.extend(by_reason.into_values().map(Wait::Faults));
        why.extend(self.lasting_doubt());
        Verdict {
            holds: !why.is_empty(),
            reason: why.first().map_or("Healthy", Wait::reason),
            why,
        }
    }

    /// The condition `UpToDate`.
    pub fn up_to_date(&'a self, pool: &'a Pool) -> Verdict<'a> {
        let mut verdict = self.progress(pool);
        if let Some(undone) = pool.undone()
            && ![HALTED, INVALID_SPEC, PAUSED].contains(&verdict.reason)
        {
            verdict.why.insert(0, Wait::Undone(undone));
            verdict.holds = false;
            verdict.reason = UNDONE;
        }
        if let Some(Err(obstacle)) = self.way_back(pool) {
            verdict.why.push(Wait::NoUndo(obstacle));
        }
        if let Some(Err(error)) = &pool.undo {
            verdict.why.push(Wait::Annotation(error));
        }
        if let Some(limit) = self.progress.exceeded
            && (!verdict.holds || !self.is_judged())
            && self.certain_stall(&verdict).is_none()
        {
            verdict.why.push(Wait::Standstill(limit));
            verdict.why.extend(self.unmoved());
        }
        verdict
    }

    /// The holders and the nodes that are next. An agent that has stopped says nothing of that, so a
    /// standstill names them whatever its cause.
    fn unmoved(&self) -> Option<Wait<'a>> {
        let holders = self.roster.held.iter().map(|held| held.holder);
        let due = self
            .offer
            .queue
            .due
            .iter()
            .map(|(node, _)| node.name.as_str());
        let without_slot = due.filter(|name| self.roster.held_by(name).is_none());
        let nodes = Vec::from_iter(holders.chain(without_slot));
        if nodes.is_empty() {
            None
        } else {
            Some(Wait::Unmoved(nodes))
        }
    }

    /// How far the members have come toward the target, be that the spec's or that of an undo.
    fn progress(&'a self, pool: &'a Pool) -> Verdict<'a> {
        let settings = match (&pool.settings, self.offer.invalid()) {
            (Err(error), _) | (_, Some(error)) => {
                return Verdict::unmet(Wait::Invalid(error.clone()));
            }
            (Ok(settings), None) => settings,
        };
        if let Some(image) = &settings.image
            && pool.revision().is_none()
        {
            let wait = self.tag_error(pool).or(age(pool));
            return Verdict::unmet(wait.unwrap_or(Wait::Resolving(&image.text)));
        }
        let is_target_rejected = self.ledger.has_failed_gate(pool) || self.will_undo(pool);
        if self.members_behind() == 0 && self.roster.arriving.is_empty() && !is_target_rejected {
            self.all_updated(pool, settings)
        } else {
            self.under_way(pool, settings)
        }
    }

    fn all_updated(&'a self, pool: &'a Pool, settings: &Settings) -> Verdict<'a> {
        let mut why = self.until_judged(pool);
        if self.roster.members.is_empty() {
            why.push(Wait::NoMembers);
        }
        if settings.target.is_none() {
            why.push(Wait::NoImage);
        }
        if settings.paused {
            why.push(Wait::Paused);
        }
        why.extend(self.left_out());
        why.extend(age(pool));
        Verdict {
            holds: true,
            reason: "AllUpdated",
            why,
        }
    }

    /// Lists all that an unfinished rollout waits for, the weightiest first.
    fn under_way(&'a self, pool: &'a Pool, settings: &Settings) -> Verdict<'a> {
        let Self {
            roster,
            findings,
            offer,
            ..
        } = self;
        let stop = self.first_stop(settings);
        let doubts = self.doubts();
        let reason = match stop.as_ref().or(doubts
            .first()
            .filter(|_| self.effect_of_doubts() == Effect::Withdraws))
        {
            Some(stop) => stop.reason(),
            None => self.reason_without_stop(),
        };
        let mut why = Vec::from_iter(stop.into_iter().chain(doubts));
        let repeats_failed_step =
            |wait: &Wait| reason == STEP_FAILED && wait.reason() == STEP_FAILED;
        why.extend(
            offer
                .waits
                .iter()
                .filter(|wait| !repeats_failed_step(wait) && !matches!(wait, Wait::Doubts))
                .cloned(),
        );
        why.extend(
            offer
                .terms
                .zone
                .as_ref()
                .map(|(key, value)| Wait::Zone(key, value)),
        );
        if settings.rules.steers_pods {
            why.extend(roster.answers.taints.as_deref().map(Wait::Unsteered));
        }
        if let Some(Err(error)) = &pool.expedite {
            why.push(Wait::Annotation(error));
        }
        why.extend(age(pool).filter(|_| pool.young_target().is_none()));
        why.extend(self.absentees());
        why.extend(self.left_out());
        why.extend(findings.glance.refusal.clone().map(Wait::Unjudged));
        let refusals = roster
            .held
            .iter()
            .filter_map(|held| Some(Wait::Refused(held.holder, held.slot.refusal.as_ref()?)));
        why.extend(refusals.take(WAITS_SHOWN));
        why.extend(self.members_waits(pool, self.lets_members_move()));
        Verdict {
            holds: false,
            reason,
            why,
        }
    }

    /// The first thing that stops the whole pool.
    fn first_stop(&'a self, settings: &Settings) -> Option<Wait<'a>> {
        let Self {
            roster,
            findings,
            offer,
            ..
        } = self;
        if let Some(halt) = self.halt() {
            return Some(halt);
        }
        if settings.paused {
            return Some(Wait::Paused);
        }
        if roster.allowed() == 0 && !roster.members.is_empty() {
            return Some(Wait::NoSlots);
        }
        let degraded_holders = self.degraded_holders();
        if degraded_holders.len() >= roster.allowed().max(1) {
            return Some(Wait::SlotsDegraded(degraded_holders));
        }
        if let Some(failed_step) = offer.waits.iter().find(|wait| wait.reason() == STEP_FAILED) {
            return Some(failed_step.clone());
        }
        let degraded = findings.count(NodeState::Degraded);
        if degraded > 0 && degraded == self.members_behind() {
            return Some(Wait::OnlyDegraded);
        }
        None
    }

    /// A node that has lent its slot still uses one up, and so does any that has convicted the image.
    pub(crate) fn degraded_holders(&self) -> Vec<&Problem<'a>> {
        let verdict = self.roster.pool.and_then(|pool| self.ledger.verdict(pool));
        let has_lent = |node: &str| {
            verdict.is_some_and(|verdict| verdict.lenders.iter().any(|name| name == node))
        };
        let problems = self.findings.problems.iter();
        problems
            .filter(|problem| {
                problem.slot.is_some()
                    || has_lent(problem.node)
                    || (problem.reason == Reason::FailedInProbation
                        && problem.has_failed
                        && problem.counts)
            })
            .collect()
    }

    fn reason_without_stop(&self) -> &'static str {
        let silent = self.findings.count(NodeState::NotReporting);
        let degraded = self.findings.count(NodeState::Degraded);
        if silent > 0 && silent + degraded == self.members_behind() {
            return "AgentNotReporting";
        }
        if self.are_only_old_agents_left() {
            return AGENT_TOO_OLD;
        }
        match self.offer.waits.first() {
            Some(wait) if !self.is_a_holder_in_its_cycle() || matches!(wait, Wait::Window(_)) => {
                wait.reason()
            }
            _ => "RolloutInProgress",
        }
    }

    /// Whether the pool's rules let some member go on, so that what the members wait for is worth
    /// showing.
    fn lets_members_move(&self) -> bool {
        let Self { roster, offer, .. } = self;
        let has_turn = roster
            .held
            .iter()
            .any(|held| held.slot.is_standing_by() && !held.slot.is_withdrawn())
            || offer.steps.turns_left != Some(0)
            || offer.reserved_for.is_some()
            || offer
                .waits
                .iter()
                .any(|wait| matches!(wait, Wait::Step(_, Step::Unwell(_))))
            || self.is_a_holder_in_its_cycle();
        // A shared limit gives no room to a pool whose members are all blocked.
        let has_room = offer.capacity.slots > 0 || offer.terms.shared_limit.is_some();
        offer.is_open() && has_room && has_turn
    }

    fn is_a_holder_in_its_cycle(&self) -> bool {
        use NodeState::{Draining, Rebooting, RollingBack, Verifying};
        self.findings.of(&self.roster).any(|(member, state)| {
            member.slot.is_some() && matches!(state, Draining | Rebooting | Verifying | RollingBack)
        })
    }

    fn members_behind(&self) -> usize {
        self.roster.members.len() - self.findings.count(NodeState::UpToDate)
    }

    fn are_only_old_agents_left(&self) -> bool {
        let queue = &self.offer.queue;
        !queue.too_old.is_empty() && queue.too_old.len() == queue.due.len()
    }

    fn halt(&'a self) -> Option<Wait<'a>> {
        Some(Wait::Halt(
            self.halt.as_ref()?.iter().map(String::as_str).collect(),
        ))
    }

    fn tag_error(&self, pool: &Pool) -> Option<Wait<'a>> {
        let image = self.roster.settings()?.image.as_ref()?;
        let (_, answer) = lookups::current(pool, &self.roster.answers.tag)?;
        Some(Wait::TagError(&image.text, answer.as_ref().err()?))
    }
}

fn age(pool: &Pool) -> Option<Wait<'_>> {
    pool.status.next_image.as_ref().map(Wait::Age)
}
