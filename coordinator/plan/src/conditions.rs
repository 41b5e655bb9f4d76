//! What a pool's conditions say.

use std::collections::BTreeMap;

use rollout_api::report::WaitReason;
use rollout_api::status::{AGENT_TOO_OLD, HALTED, INVALID_SPEC, PAUSED, STEP_FAILED, UNDONE};
use rollout_api::{Phase, Pool, Reason, Report, Reported, Retry, Slot};

use crate::Assessment;
use crate::health::NodeState::{Draining, Rebooting, RollingBack, Verifying};
use crate::health::{NodeState, Problem};
use crate::lookups;
use crate::roster::Member;
use crate::wait::{Step, Wait};

/// How many nodes may say in the message what they wait for.
const WAITS_SHOWN: usize = 3;

pub struct Verdict<'a> {
    pub holds: bool,
    pub reason: &'static str,
    pub why: Vec<Wait<'a>>,
}

impl<'a> Assessment<'a> {
    pub fn degraded(&'a self, pool: &'a Pool) -> Verdict<'a> {
        let invalid = self.offer.invalid().cloned().map(Wait::Invalid);
        let mut why = Vec::from_iter(
            [self.halt(), invalid, pool.undone().map(Wait::Undone), self.tag_error(pool)].into_iter().flatten(),
        );
        let overlaps = self.roster.overlaps.iter();
        why.extend(overlaps.map(|(other, nodes)| Wait::Overlap(other, nodes.iter().copied().collect())));
        let mut by_reason: BTreeMap<&Reason, Vec<&Problem>> = BTreeMap::new();
        self.findings.problems.iter().for_each(|it| by_reason.entry(&it.reason).or_default().push(it));
        why.extend(by_reason.into_values().map(Wait::Faults));
        Verdict { holds: !why.is_empty(), reason: why.first().map_or("Healthy", Wait::reason), why }
    }

    pub fn up_to_date(&'a self, pool: &'a Pool) -> Verdict<'a> {
        let mut verdict = self.progress(pool);
        if let Some(undone) = pool.undone().filter(|_| ![HALTED, INVALID_SPEC, PAUSED].contains(&verdict.reason)) {
            verdict.why.insert(0, Wait::Undone(undone));
            (verdict.holds, verdict.reason) = (false, UNDONE);
        }
        verdict.why.extend(self.way_back(pool).and_then(Result::err).map(Wait::NoUndo));
        if let Some(Err(error)) = &pool.undo {
            verdict.why.push(Wait::Annotation(error));
        }
        if !verdict.holds && self.certain_stall(&verdict).is_none() {
            verdict.why.extend(self.progress.exceeded.map(Wait::Standstill));
        }
        verdict
    }

    fn progress(&'a self, pool: &'a Pool) -> Verdict<'a> {
        let Self { roster, findings, offer, .. } = self;
        let unmet = |wait: Wait<'a>| Verdict { holds: false, reason: wait.reason(), why: vec![wait] };
        let settings = match (&pool.settings, offer.invalid()) {
            (Err(error), _) | (_, Some(error)) => return unmet(Wait::Invalid(error.clone())),
            (Ok(settings), None) => settings,
        };
        if let Some(image) = settings.image.as_ref().filter(|_| pool.revision().is_none()) {
            return unmet(self.tag_error(pool).unwrap_or(Wait::Resolving(&image.text)));
        }
        let behind = roster.members.len() - findings.count(NodeState::UpToDate);
        let is_rejected = self.ledger.has_failed_gate(pool) || self.way_back(pool).is_some_and(|it| it.is_ok());
        if behind == 0 && roster.arriving.is_empty() && !is_rejected {
            let mut why = Vec::from_iter(roster.members.is_empty().then_some(Wait::NoMembers));
            why.extend(settings.target.is_none().then_some(Wait::NoImage));
            why.extend(settings.paused.then_some(Wait::Paused).into_iter().chain(self.left_out()));
            return Verdict { holds: true, reason: "AllUpdated", why };
        }

        let (silent, degraded) = (findings.count(NodeState::NotReporting), findings.count(NodeState::Degraded));
        let is_out = |is: NodeState| matches!(is, Draining | Rebooting | Verifying | RollingBack);
        let is_busy = findings.of(roster).any(|(it, is)| it.slot.is_some() && is_out(is));
        let stuck: Vec<_> = findings.problems.iter().filter(|problem| problem.slot.is_some()).collect();
        let failed_step = offer.waits.iter().find(|wait| wait.reason() == STEP_FAILED);
        let stops = [
            self.halt(),
            settings.paused.then_some(Wait::Paused),
            (roster.allowed() == 0 && !roster.members.is_empty()).then_some(Wait::NoSlots),
            (stuck.len() >= roster.allowed().max(1)).then_some(Wait::SlotsDegraded(stuck)),
            failed_step.cloned(),
            (degraded > 0 && degraded == behind).then_some(Wait::OnlyDegraded),
        ];
        let mut why = Vec::from_iter(stops.into_iter().flatten().next());
        let reason = match (why.first(), offer.waits.first()) {
            (Some(stop), _) => stop.reason(),
            _ if silent > 0 && silent + degraded == behind => "AgentNotReporting",
            _ if self.are_only_old_agents_left() => AGENT_TOO_OLD,
            (_, Some(wait)) if !is_busy || matches!(wait, Wait::Window(_)) => wait.reason(),
            _ => "RolloutInProgress",
        };
        why.extend(offer.waits.iter().filter(|wait| reason != STEP_FAILED || wait.reason() != reason).cloned());
        why.extend(offer.terms.zone.as_ref().map(|(key, value)| Wait::Zone(key, value)));
        why.extend(roster.answers.taints.as_deref().map(Wait::Unsteered));
        why.extend(pool.expedite.as_ref().and_then(|it| Some(Wait::Annotation(it.as_ref().err()?))));
        why.extend(self.absentees().chain(self.left_out()));
        why.extend(self.findings.unjudged.map(Wait::Unjudged));
        let refusals = roster.held.iter().filter_map(|it| Some(Wait::Refused(it.holder, it.slot.refusal.as_ref()?)));
        why.extend(refusals.take(WAITS_SHOWN));
        let has_turn = roster.held.iter().any(|held| held.slot.is_standing_by() && !held.slot.is_withdrawn());
        let has_turn = has_turn || offer.steps.turns_left != Some(0) || offer.reserved_for.is_some() || is_busy;
        // A shared limit gives no room to a pool whose members are all blocked.
        let has_room = offer.capacity.slots > 0 || offer.terms.shared_limit.is_some();
        why.extend(self.members_waits(pool, offer.is_open() && has_room && has_turn));
        Verdict { holds: false, reason, why }
    }

    /// Why only a person can move the rollout, if that is so.
    pub fn stall<'v>(&self, up_to_date: &'v Verdict<'a>) -> Option<(&'static str, &'v Wait<'a>)> {
        let standstill = up_to_date.why.iter().find(|wait| matches!(wait, Wait::Standstill(_)));
        self.certain_stall(up_to_date).or(standstill.map(|wait| (wait.reason(), wait)))
    }

    /// The same, if it takes no time to tell.
    fn certain_stall<'v>(&self, up_to_date: &'v Verdict<'a>) -> Option<(&'static str, &'v Wait<'a>)> {
        // A holder reports its old fault for a moment after a new image or a retry has answered it.
        let holds_on = |it: &&&Problem| it.counts || it.is_down || it.slot.is_some_and(Slot::is_unreadable);
        let is_current =
            |node| self.roster.node(node).and_then(|it| it.report.get()?.revision.as_ref()) == self.roster.revision();
        let lasts = |it: &Problem<'a>| {
            let refuses =
                matches!(it.reason, Reason::ImageUnfit | Reason::RolledBackByHand) || self.findings.stays(it.node);
            it.counts || (refuses && is_current(it.node))
        };
        let has_failed = |name: &&str| self.findings.problems.iter().any(|it| it.node == *name && lasts(it));
        let will_undo = || self.roster.pool.and_then(|pool| self.way_back(pool)).is_some_and(|it| it.is_ok());
        let wait = up_to_date.why.iter().find(|wait| wait.reason() == up_to_date.reason)?;
        let reason = match wait {
            Wait::Halt(_) | Wait::Step(_, Step::Failed(_)) if will_undo() => return None,
            Wait::Halt(_) | Wait::Invalid(_) => wait.reason(),
            Wait::Undone(_) if self.is_undo_over() => wait.reason(),
            Wait::TooOld(_) if self.are_only_old_agents_left() => wait.reason(),
            Wait::Step(_, Step::Failed(_) | Step::Gone(..)) => STEP_FAILED,
            Wait::SlotsDegraded(all) if all.iter().filter(holds_on).count() >= self.roster.allowed() => wait.reason(),
            Wait::Group(_, nodes) if nodes.iter().all(has_failed) => wait.reason(),
            Wait::OnlyDegraded if self.findings.problems.iter().all(lasts) => wait.reason(),
            _ => return None,
        };
        Some((reason, wait))
    }

    fn are_only_old_agents_left(&self) -> bool {
        let queue = &self.offer.queue;
        !queue.too_old.is_empty() && queue.too_old.len() == queue.due.len()
    }

    fn halt(&'a self) -> Option<Wait<'a>> {
        Some(Wait::Halt(self.halt.as_ref()?.iter().map(String::as_str).collect()))
    }

    fn tag_error(&self, pool: &Pool) -> Option<Wait<'a>> {
        let image = self.roster.settings()?.image.as_ref()?;
        Some(Wait::TagError(&image.text, lookups::current(pool, &self.roster.answers.tag)?.1.as_ref().err()?))
    }

    /// The nodes that the pool waits for, though they have no fault.
    pub fn absentees(&self) -> impl Iterator<Item = Wait<'a>> {
        let Self { roster, findings, .. } = self;
        let members = |test: &dyn Fn(&Member, NodeState) -> bool| {
            findings.of(roster).filter(|(it, is)| test(it, *is)).map(|(it, _)| it.node.name.as_str()).collect()
        };
        let some = |wait: fn(_) -> Wait<'a>, nodes: Vec<&'a str>| (!nodes.is_empty()).then(|| wait(nodes));
        let is_named = self.offer.waits.iter().any(|wait| matches!(wait, Wait::Slotless(_)));
        let is_slotless = |it: &Member| findings.slotless.contains(&it.node.name.as_str());
        let is_joining = |it: &Member| it.node.report == Reported::Nothing;
        let is_down = |it: &Member| !(it.node.ready || is_joining(it) || (is_named && is_slotless(it)));
        let earlier = roster.held.iter().filter(|held| !roster.owns(held.slot) && held.node().is_some());
        let waits = [
            some(Wait::Silent, members(&|_, is| is == NodeState::NotReporting)),
            some(Wait::Down, members(&|it, is| is.is_behind() && it.slot.is_none() && is_down(it))),
            some(Wait::Slotless, members(&|it, _| !is_named && it.node.ready && is_slotless(it))),
            some(Wait::EarlierPool, earlier.map(|held| held.holder).collect()),
            some(Wait::DeletedPool, members(&|it, _| it.slot.is_some_and(|slot| slot.pool != roster.name))),
            some(
                Wait::NoShow,
                members(&|member, _| self.ledger.missed_call(&member.node.name).is_some() && member.node.ready),
            ),
            some(
                Wait::Finishing,
                if self.offer.room(roster, None) == 0 { self.offer.capacity.finishing.clone() } else { Vec::new() },
            ),
            some(Wait::TooOld, self.offer.queue.too_old.clone()),
            some(Wait::Arriving, roster.arriving.clone()),
        ];
        waits.into_iter().flatten()
    }

    /// The nodes that someone has set aside. They are named for as long as that lasts, so that none is forgotten.
    fn left_out(&'a self) -> impl Iterator<Item = Wait<'a>> {
        let is_kept = |(it, is): &(&Member, NodeState)| {
            it.node.hold().is_some() || (it.node.is_kept_back() && *is != NodeState::UpToDate)
        };
        let kept = Vec::from_iter(self.findings.of(&self.roster).filter(is_kept).map(|(it, _)| it.node));
        let excluded = (!self.roster.excluded.is_empty()).then_some(Wait::Excluded(&self.roster.excluded));
        (!kept.is_empty()).then_some(Wait::KeptBack(kept)).into_iter().chain(excluded)
    }

    /// What the first few nodes wait for in turn.
    fn members_waits(&'a self, pool: &'a Pool, is_moving: bool) -> impl Iterator<Item = Wait<'a>> {
        let (roster, states) = (&self.roster, || self.findings.of(&self.roster));
        // While slots are in use, the others only wait for those.
        let is_in_use = |slot: &Slot| !(slot.is_standing_by() && slot.is_withdrawn());
        let is_busy = states().any(|(it, is)| it.slot.is_some_and(is_in_use) && is != NodeState::Degraded);
        let moving = states().filter(|(it, is)| is_moving && is.is_behind() && (it.slot.is_some() || !is_busy));
        // A fault says what went wrong, which need not be what is in the way now.
        let faulty = states().filter(|(it, is)| *is == NodeState::Degraded && !is_busy && it.node.ready);
        let mut waiting: Vec<_> = moving.chain(faulty).collect();
        waiting.sort_by_key(|(it, _)| roster.report(it.node).and_then(Report::waits) == Some(WaitReason::FreeSlot));
        let waits = waiting.into_iter().filter_map(move |(Member { node, slot }, is)| {
            // No deadline runs for a slot that is offered again, and a soft reboot can lose the agent without a trace.
            let missed_news = |report: &Report| {
                let is_stale = report.phase == Phase::Draining && report.revision.as_ref() != pool.revision();
                is_stale || Retry::of(pool, node).asked_since(&report.retry)
            };
            let is_unheard = is == NodeState::Pending || roster.report(node).is_some_and(missed_news);
            Some(match is {
                _ if is_unheard && slot.is_some_and(Slot::is_standing_by) => Wait::Unheard(&node.name),
                NodeState::Pending => Wait::Node(&node.name, None),
                _ => Wait::Node(&node.name, Some(roster.report(node)?.waiting_for.as_ref()?)),
            })
        });
        waits.take(WAITS_SHOWN)
    }
}
