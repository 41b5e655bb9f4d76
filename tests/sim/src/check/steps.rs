//! How a pool's status moves on: through its steps, and after its tag.

use rollout_api::crd::TagPolicy;
use rollout_api::{Pool, PoolStatus, Slot, Version};

use super::Rule;
use crate::milestone::Milestone;
use crate::{Image, Time, World};

#[derive(Clone, Copy, Default)]
pub struct Turn {
    /// The node has asked for its reboot or started its operation. A commit that is called off is no turn.
    is_spent: bool,
    /// When it lost its slot.
    ended: Option<Time>,
}

impl World {
    /// Of a commit.
    pub(super) fn check_turn(&mut self, host: usize, slot: &Slot) {
        let Some(pool) = self
            .api
            .pools
            .get(&slot.pool)
            .filter(|pool| pool.owns(slot))
            .cloned()
        else {
            return;
        };
        let (Some(revision), Ok(settings)) = (pool.revision(), &pool.settings) else {
            return;
        };
        // Excuse: the way forward after a trial is no further turn, even if an operation has begun the steps anew.
        let witness = &self.machines[host].witness;
        let image = revision.digest.as_ref().and_then(Image::of);
        let keeps_its_ticket = slot.reoffered
            && image.is_some_and(|image| witness.had_trial_of.contains(&image.content()));
        let is_after_trial = witness
            .retries_at_trial
            .is_some_and(|retries| retries == witness.retries || keeps_its_ticket);
        let has_turn = self
            .history
            .turns
            .get(&pool.uid)
            .is_some_and(|(_, turns)| turns.contains_key(&host));
        // Excuse: nor is the mending of a node that has lost its slot while it was out of service.
        let is_mended = witness.took_while_out && !slot.reoffered;
        if (is_after_trial || is_mended) && !has_turn {
            return;
        }
        // Excuse: a person has excluded the node since the agent's last read.
        if slot.revision.as_ref() != Some(revision)
            || settings.rules.steps.is_empty()
            || self.machines[host].witness.overridden
            || self.may_lead_back(slot)
        {
            return;
        }
        let status = pool
            .status
            .steps
            .as_ref()
            .filter(|steps| steps.revision == revision.to_string());
        let passed = status.map_or(0, |steps| {
            if steps.finished {
                usize::MAX
            } else {
                steps.passed as usize
            }
        });
        let Some(steps) = settings.rules.steps.get(..passed.saturating_add(1)) else {
            return;
        };
        // A percentage is of the most members that the pool can have had.
        let most = steps
            .iter()
            .map(|step| step.updated_nodes.of(self.machines.len()))
            .max()
            .unwrap_or(0);
        let (_, turns) = self
            .history
            .turns
            .entry(pool.uid.clone())
            .or_insert((revision.clone(), Default::default()));
        turns.entry(host).or_default();
        let count = turns.len();
        self.require(count <= most, Rule::Steps, || {
            format!("n{host} has turn {count} of {most}")
        });
    }

    pub(super) fn witness_turn_spent(&mut self, host: usize) {
        let uid = self.slot_of(host).and_then(|slot| slot.pool_uid.clone());
        let turn = uid.and_then(|uid| self.history.turns.get_mut(&uid)?.1.get_mut(&host));
        turn.into_iter().for_each(|turn| turn.is_spent = true);
    }

    pub(super) fn witness_turn_ended(&mut self, host: usize) {
        let machine = &self.machines[host];
        for (revision, turns) in self.history.turns.values_mut() {
            // Excuse: a retry forgets a turn that failed, so that another node may have it.
            let witness = &machine.witness;
            let runs = revision
                .operation
                .as_ref()
                .and_then(|id| witness.operations.get(id));
            let is_forgotten = (witness.retries > 0
                && Image::of_revision(revision).is_some_and(|it| !machine.runs(it)))
                || runs.is_some_and(|it| {
                    !it.is_noted && it.started.is_some_and(|(then, _)| witness.retries > then)
                });
            turns.retain(|other, turn| *other != host || (turn.is_spent && !is_forgotten));
            turns
                .entry(host)
                .and_modify(|turn| turn.ended = turn.ended.or(Some(self.now)));
        }
    }

    /// Excuse: a person has excluded the node, has deleted or damaged its ticket, or has asked for a retry since it left.
    pub(super) fn witness_turn_given_away(&mut self, host: usize) {
        self.history
            .turns
            .values_mut()
            .for_each(|(_, turns)| turns.retain(|other, _| *other != host));
    }

    /// Of a status that is about to replace that of `pool`, from a plan that had seen the changes up to `heard`.
    pub(crate) fn check_progress(&mut self, pool: &Pool, new: &PoolStatus, heard: Version) {
        let (name, old, spec) = (&pool.name, &pool.status, self.api.specs[&pool.name].clone());
        let image = spec
            .image
            .as_ref()
            .filter(|image| old.resolved_ref.as_ref() == Some(&image.reference));
        let asked = |it: &PoolStatus| {
            it.undone
                .as_ref()
                .map(|undone| undone.from.clone())
                .or(it.target_digest.clone())
        };
        if let Some(image) = image.filter(|_| asked(new) != asked(old)) {
            self.reached.add(Milestone::TagFollowed);
            self.require(image.tag_policy == TagPolicy::Follow, Rule::Tags, || {
                format!("pool {name} leaves its pin")
            });
        }
        self.check_undo(pool, new);
        self.check_judged(pool, new, heard);
        self.reached
            .add_if(new.available_digest.is_some(), Milestone::TagPinned);

        let (Some(steps), Some(revision), Ok(settings)) =
            (&new.steps, pool.revision(), &pool.settings)
        else {
            return;
        };
        let passed = old
            .steps
            .as_ref()
            .filter(|old| old.revision == steps.revision)
            .map_or(0, |old| old.passed);
        if steps.passed <= passed || steps.revision != revision.to_string() {
            return;
        }
        self.reached.add(Milestone::StepPassed);
        if spec.rollout.steps[passed as usize].approval == Some(true) {
            self.reached.add(Milestone::Approved);
            let number = steps.passed_steps.as_ref().map_or(0, Vec::len);
            let is_approved = pool.approved == Some(format!("{revision} step {number}"));
            self.require(is_approved, Rule::Steps, || {
                format!("pool {name} passes a step without its approval")
            });
        }
        let leave = pool.expedite.as_ref().and_then(|leave| leave.as_ref().ok());
        // The status was planned a moment ago, and may have been a minute on its way.
        let planned = crate::clock(self.now.saturating_sub(crate::secs(70)), Default::default());
        let is_expedited =
            leave.is_some_and(|it| super::waiting::covers(it, pool.digest()) && planned < it.until);
        // Excuse: a pause is timed by the coordinator's clock.
        let is_timed = !is_expedited && !self.history.had_wrong_clock;
        let pause = if is_timed {
            settings.rules.steps[passed as usize].pause
        } else {
            Time::ZERO
        };
        let turns = self
            .history
            .turns
            .get(&pool.uid)
            .map(|(_, turns)| turns.clone())
            .unwrap_or_default();
        let mut failed = 0;
        for (host, turn) in turns {
            let (history, machine) = (&self.history.nodes[host], &self.machines[host]);
            // Excuse: it has left the pool, or has come back to it since its turn.
            if !history.is_in(pool)
                || history.moved > heard
                || machine.witness.overridden
                || machine.witness.was_overridden
            {
                continue;
            }
            let runs = Image::of_revision(revision).is_none_or(|it| machine.runs(it))
                || machine.witness.changed_unasked;
            let has_rested = turn.ended.is_some_and(|at| at + pause <= self.now);
            failed += usize::from(!(runs && has_rested));
            let is_tolerated = settings.rules.tolerates(failed, self.machines.len());
            self.require_of(
                host,
                (runs && has_rested) || is_tolerated,
                Rule::Steps,
                "is a canary, and its step passes before its time",
            );
        }
    }
}
