//! Checks on the writes that land on the API server.

use jiff::Timestamp;
use rollout_api::slot::LENT;
use rollout_api::status::{DEGRADED, HALTED, UP_TO_DATE};
use rollout_api::{NodeView, Phase, Pool, Slot, Version, names};

use super::Rule;
use super::witness::{Commit, TheirCordon, allowed, is_paused};
use crate::milestone::Milestone;
use crate::model::workload::App;
use crate::world::Actor;
use crate::{Image, World};

impl World {
    pub(crate) fn check_node_edit(&mut self, host: usize, old: &NodeView, new: &NodeView) {
        let is_out = new
            .annotations
            .get(names::CORDON)
            .is_some_and(|marks| !marks.contains("Lifted"));
        let pool = self.slot_of(host).map(|slot| slot.pool.clone());
        let witness = &mut self.machines[host].witness;
        let was_out = std::mem::replace(&mut witness.out, is_out);
        let (allowance, is_overridden) = (witness.cordon_allowance, witness.overridden);
        witness.owes_proof &= is_out;
        witness.owes_hook |=
            is_out && !was_out && !self.setup.policy.hooks.after_uncordon.is_empty();
        if old.unschedulable && !new.unschedulable {
            let was_theirs = std::mem::take(&mut witness.their_cordon) == TheirCordon::Before;
            self.require_of(
                host,
                !was_theirs,
                Rule::Clean,
                "lifts a cordon that was there before",
            );
        }
        let (cordons, goes_out) = (new.unschedulable && !old.unschedulable, is_out && !was_out);
        self.reached
            .add_if(cordons && was_out, Milestone::CordonedAgain);
        self.reached
            .add_if(goes_out && !cordons, Milestone::CordonedBefore);
        if cordons || goes_out {
            self.require_of(
                host,
                pool.is_some() || is_overridden,
                Rule::Budget,
                "cordons without a slot",
            );
        }
        // Excuse: a holder that has to roll back cordons again, even if the limit has fallen since it began.
        let begins = new
            .report
            .get()
            .is_none_or(|report| report.phase == Phase::Draining);
        if goes_out && begins && self.slot_of(host).is_some_and(Slot::is_outside_budget) {
            let has_web = self.api.workload.on(host).any(|pod| pod.app == App::Web);
            let serves = !new.is_new() || has_web;
            self.require_of(
                host,
                !serves,
                Rule::Budget,
                "serves pods, and cordons outside the budget",
            );
        } else if let Some(pool) = pool.filter(|_| goes_out && begins) {
            let is_out = |other: &usize| self.machines[*other].witness.out;
            let out = (0..self.machines.len())
                .filter(is_out)
                .filter_map(|other| self.slot_of(other));
            let out = out
                .filter(|slot| slot.pool == pool && !slot.terms.for_new_node)
                .count();
            let most = allowance.max(
                self.machines[host]
                    .witness
                    .allowance
                    .get(&pool)
                    .copied()
                    .unwrap_or_default(),
            );
            self.require(out <= most, Rule::Budget, || {
                format!("n{host} cordons, so {out} nodes are out of {most}")
            });
            self.check_company(host, &pool);
            self.check_shared_limit(host);
        }
    }

    pub(crate) fn check_slot_write(&mut self, by: Actor, old: Option<&Slot>, new: Option<&Slot>) {
        let host_of = |slot: &Slot| {
            self.machines
                .iter()
                .position(|machine| slot.is_held_by(&machine.name))
        };
        let (was, is) = (old.and_then(host_of), new.and_then(host_of));
        if let (Some(host), Some(old)) = (was.filter(|_| was != is), old) {
            self.check_departure(host, by, old);
            self.witness_turn_ended(host);
            if let Some(uid) = old
                .pool_uid
                .clone()
                .filter(|_| old.committed.is_some() && new.is_some())
            {
                self.history
                    .releases
                    .push((uid, self.api.version, self.now));
            }
        }
        // A slot that is offered again, or loses a mark, may end a halt that the agent has seen.
        if old.is_some_and(|old| old.degraded.is_some())
            && new.is_none_or(|new| new.degraded.is_none())
        {
            self.machines
                .iter_mut()
                .for_each(|machine| machine.witness.at_read.halted = false);
        }
        let (Some(host), Some(old), Some(new)) = (is, old, new) else {
            return;
        };
        self.machines[host].witness.was_alone |=
            new.terms.only_schedulable.as_ref() == Some(&self.machines[host].name);
        if was != is {
            let count = self.held_by(host).count();
            let is_excluded = self.api.node(host).is_none_or(NodeView::is_excluded);
            let witness = &mut self.machines[host].witness;
            (witness.overridden, witness.cordon_allowance) =
                (is_excluded || witness.overridden && count == 0, 0);
            (witness.was_overridden, witness.took_while_out) =
                (false, witness.out || witness.owes_proof);
            witness.passed.clear();
            // Excuse: the record that named a take in doubt was lost.
            let is_single = count <= 1 || witness.record_lost;
            self.require_of(host, is_single, Rule::Budget, "holds two slots");
            self.require_of(
                host,
                old.withdrawn.is_none(),
                Rule::Halt,
                "takes a withdrawn slot",
            );
        }
        if new.committed.is_some() && new.committed != old.committed {
            // A revision names the operation even for a Node that is too young to owe it.
            let status = self
                .api
                .pools
                .get(&new.pool)
                .and_then(|pool| pool.status.operation.as_ref());
            let spared = status.filter(|it| {
                self.api
                    .node(host)
                    .is_some_and(|node| node.created > it.since.0)
            });
            let operation = new.revision.clone().and_then(|it| it.operation);
            let operation = operation.filter(|id| spared.is_none_or(|it| it.id != *id));
            let machine = &mut self.machines[host];
            if new.terms.trial.is_some() {
                machine.witness.goes_back_for_trial = true;
                machine.witness.retries_at_trial = Some(machine.witness.retries);
                self.reached.add(Milestone::Trial);
            } else if machine.is_up() && new.committed == Some(machine.boot().name()) {
                machine.witness.commit = Some(Commit {
                    image: new.revision.as_ref().and_then(Image::of_revision),
                    operation,
                });
            }
            let is_open = old.withdrawn.is_none() && !old.terminating;
            self.require_of(host, is_open, Rule::Halt, "commits a withdrawn slot");
            self.check_order(host, new);
            if new.terms.trial.is_none() {
                self.check_still_bad(host, new);
                self.check_turn(host, new);
            }
        }
        self.reached
            .add_if(new.reoffered && !old.reoffered, Milestone::Reoffer);
        self.reached.add_if(
            new.terminating && !old.terminating,
            Milestone::HeldWhileTerminating,
        );
    }

    fn check_departure(&mut self, host: usize, by: Actor, slot: &Slot) {
        let holder = slot.holder.as_ref().and_then(|holder| holder.uid.as_ref());
        let node = self
            .api
            .node(host)
            .filter(|node| holder.is_none_or(|uid| *uid == node.uid));
        let machine = &self.machines[host];
        match by {
            Actor::Person => self.machines[host].witness.overridden = true,
            Actor::Coordinator(_) if slot.release_asked && slot.is_unreadable() => {
                let witness = &mut self.machines[host].witness;
                witness.overridden = true;
                // With the record lost too, this slot was the last sign of a cycle.
                witness.at_read.held &= !witness.record_lost;
            }
            Actor::Agent(agent)
                if agent == host && (node.is_none() || self.slot_of(host).is_some()) => {}
            Actor::Agent(agent) if agent == host => {
                let is_marked = machine.witness.out
                    || node.is_some_and(|it| it.annotations.contains_key(names::CORDON));
                // Excuse: the image was unlocked before the slot was taken, and not by a commit.
                let is_armed = machine.bootc.armed().is_some()
                    && machine
                        .witness
                        .commit
                        .as_ref()
                        .is_some_and(|it| !self.has_disowned_image(host, it.image))
                    && !self.has_disowned_image(
                        host,
                        slot.revision.as_ref().and_then(crate::Image::of_revision),
                    );
                let has_next_root = machine.bootc.next_root.is_some();
                // Excuse: the record that knew of the cordon was lost.
                let owes_hook = machine.witness.owes_hook && !machine.witness.record_lost;
                self.reached.add_if(
                    slot.committed.is_none() && !slot.reoffered,
                    Milestone::Abort,
                );
                self.reached.add_if(
                    machine.witness.commit.is_some(),
                    Milestone::AbortAfterCommit,
                );
                self.require_of(
                    host,
                    !is_marked,
                    Rule::Clean,
                    "releases its slot before it has restored its Node",
                );
                self.require_of(
                    host,
                    !is_armed,
                    Rule::OnlyTheTarget,
                    "releases its slot with an image armed",
                );
                self.require_of(
                    host,
                    !has_next_root,
                    Rule::SoftReboot,
                    "releases its slot with a next root mounted",
                );
                self.require_of(
                    host,
                    !owes_hook,
                    Rule::Hooks,
                    "releases its slot before after_uncordon has passed",
                );
                let witness = &mut self.machines[host].witness;
                (witness.commit, witness.owes_hook) = (None, false);
                witness.goes_back_for_trial = false;
                self.reached
                    .add_if(slot.withdrawn.as_deref() == Some(LENT), Milestone::Lent);
            }
            _ => {
                let is_given_up = node.is_none() || machine.witness.overridden;
                self.reached.add(Milestone::Reclaim);
                self.require_of(
                    host,
                    is_given_up,
                    Rule::Budget,
                    "loses its slot, though no person gave it up",
                );
            }
        }
    }

    /// Of a coordinator that has seen everything, and has nothing left to write. Its clock shows `now`.
    pub(crate) fn check_offers(&mut self, now: Timestamp) {
        let (pools, leases) = (
            Vec::from_iter(self.api.pools.values().cloned()),
            Vec::from_iter(self.api.slots.values().cloned()),
        );
        for pool in &pools {
            let all: Vec<&Slot> = leases
                .iter()
                .map(|slot| &**slot)
                .filter(|slot| slot.pool == pool.name)
                .collect();
            let own = Vec::from_iter(all.iter().copied().filter(|slot| !slot.is_outside_budget()));
            self.check_order_of_offers(pool, &own, allowed(pool));
            self.check_waits_of_offers(pool, &own, now);
            let slots = || own.iter();
            let free = slots()
                .filter(|it| !it.is_held() && !it.is_withdrawn())
                .count();
            let held = slots().filter(|it| it.is_held()).count();
            let is_halted = self.is_halted(pool, self.machines.len())
                || pool
                    .status
                    .condition(DEGRADED)
                    .is_some_and(|it| it.reason == HALTED);
            // No halt stands against a trial.
            let is_shut = all
                .iter()
                .filter(|slot| !slot.is_withdrawn())
                .all(|slot| !is_paused(pool) && (!is_halted || slot.terms.trial.is_some()));
            let name = &pool.name;
            self.require(is_shut, Rule::Halt, || {
                format!("pool {name} is paused or halted, and has an open slot")
            });
            let is_within = free <= allowed(pool).saturating_sub(held);
            self.require(is_within, Rule::Budget, || {
                format!("pool {name} offers {free} slots beside {held} held")
            });
        }
    }

    /// `seen` holds the versions of the Nodes in the writer's cache, which had every change up to `heard`.
    pub(crate) fn check_status(&mut self, pool: &Pool, seen: &[Version], heard: Version) {
        self.note_status(pool);
        let claims = pool
            .status
            .condition(UP_TO_DATE)
            .is_some_and(|condition| condition.status == "True");
        let is_current = pool.status.observed_generation == pool.generation;
        self.require(is_current, Rule::TruthfulStatus, || {
            format!("pool {} names another generation", pool.name)
        });
        let target = pool.digest().and_then(Image::of);
        for host in (0..self.machines.len()).filter(|_| claims) {
            // Excuse: the Node has changed, and the watch has not yet told the coordinator.
            let Some(node) = self
                .api
                .node(host)
                .filter(|node| seen.contains(&node.version))
            else {
                continue;
            };
            let is_claimed =
                |other: &Pool| other.selects(&node.labels) == (other.name == pool.name);
            let is_member =
                !node.is_excluded() && self.api.pools.values().all(|other| is_claimed(other));
            let is_member = is_member
                && node
                    .report
                    .get()
                    .is_none_or(|report| report.pool == pool.name);
            // Excuse: it has come to this pool by a change of another that the watch has yet to deliver.
            let is_member = is_member && self.history.nodes[host].moved <= heard;
            // Excuse: someone else changed the image, and neither the kubelet nor the agent has spoken since.
            let machine = &self.machines[host];
            let is_unheard = machine.witness.changed_unasked
                && (!machine.is_up() || machine.posted_in != machine.boots);
            let is_updated = target.is_none_or(|target| machine.runs(target))
                && !self.owes_operation(host, pool);
            let is_true = !is_member || (is_updated && !machine.witness.out) || is_unheard;
            self.require_of(
                host,
                is_true,
                Rule::TruthfulStatus,
                "is not updated, but its pool says UpToDate",
            );
        }
    }
}
