//! Checks on what an agent decides, and on what it does to its host.

use rollout_api::Slot;
use rollout_api::settings::any_matches;
use rollout_cycle::Action;

use super::Rule;
use crate::milestone::Milestone;
use crate::model::machine::Disk;
use crate::model::workload::{App, Placed};
use crate::world::clock;
use crate::{Image, Time, World, mins, secs};

/// How old a read may be when the agent acts on it.
const RECENT: Time = secs(20);
/// Twice the agent's pause between two tries at locking.
const RELOCK: Time = mins(2);

impl World {
    /// Excuse: a person took the slot away after the agent had last read it.
    pub(super) fn may_disrupt(&self, host: usize) -> bool {
        let (witness, bootc) = (&self.machines[host].witness, &self.machines[host].bootc);
        // A node that has lost its slot while it was out of service still rolls back.
        let goes_back = (witness.owes_proof || witness.out)
            && (bootc.rollback_queued || bootc.is_spent() || self.restages_previous(host))
            && witness.commit.is_none();
        self.is_named_in_a_slot(host) || (witness.overridden && (witness.at_read.held || goes_back))
    }

    pub(crate) fn check_decision(&mut self, host: usize, action: &Action) {
        self.witness_surroundings(host);
        if matches!(action, Action::EditNode(edit) if edit.unschedulable == Some(false)) {
            self.check_disarmed(host);
        }
        let (machine, slot) = (&self.machines[host], self.slot_of(host));
        let witness = &machine.witness;
        match action {
            Action::Wait { .. } => self.check_rest(host),
            // Excuse: the only schedulable node is uncordoned once it is Ready, and is found healthy later.
            Action::EditNode(edit)
                if edit.unschedulable == Some(false) && witness.owes_proof && witness.was_alone =>
            {
                self.reached.add(Milestone::UncordonedFirst);
                self.require_of(
                    host,
                    self.is_ready_in_this_boot(host),
                    Rule::Evidence,
                    "uncordons before it is Ready",
                );
            }
            Action::EditNode(edit) if edit.unschedulable == Some(false) && witness.owes_proof => {
                let owes_hook = !witness.knows_of_no_reboot();
                self.check_health(host, "uncordons");
                if owes_hook {
                    self.check_hook_passed(host, "health", "uncordons");
                }
            }
            Action::Evict(_) if !witness.owes_proof && witness.previous.is_none() => {
                self.check_hook_passed(host, "before_drain", "evicts")
            }
            Action::SoftReboot => self.check_soft_reboot(host),
            Action::EditNode(_) => {
                let allowance = slot
                    .and_then(|slot| witness.allowance.get(&slot.pool))
                    .copied()
                    .unwrap_or_default();
                self.machines[host].witness.cordon_allowance =
                    allowance.max(witness.cordon_allowance);
            }
            Action::Save(new) if new.cycle().check().is_none() => {
                if matches!(&machine.disk, Disk::Whole(old) if old.cycle().open_check().is_some()) {
                    self.check_health(host, "ends its cycle");
                }
            }
            Action::WriteSlot(new)
                if new.committed.is_some()
                    && slot.is_some_and(|it| it.committed != new.committed) =>
            {
                let is_held = witness.at_read.on_hold
                    && self.api.node(host).is_some_and(|it| it.hold().is_some());
                let is_closed = is_held
                    || witness.at_read.paused
                    || (witness.at_read.halted && new.terms.trial.is_none())
                    || witness.at_read.too_new;
                let is_current = slot.is_some_and(|slot| slot.version == new.version);
                let (has_asked, is_open) = (witness.has_asked, !(is_closed && is_current));
                self.require_of(
                    host,
                    has_asked,
                    Rule::Halt,
                    "commits without reading the cluster afresh",
                );
                self.require_of(
                    host,
                    is_open,
                    Rule::Halt,
                    "commits, though it was on hold or its pool paused, halted or too new",
                );
                self.check_nothing_is_awaited(host, new);
                self.check_hook_passed(host, "before_reboot", "commits");
            }
            _ => {}
        }
    }

    fn is_ready_in_this_boot(&self, host: usize) -> bool {
        let (machine, Some(node)) = (&self.machines[host], self.api.node(host)) else {
            return true;
        };
        let is_recent = node.ready_changed > Some(clock(self.now, Default::default()) - RECENT);
        node.boot_id == machine.boot().id
            && machine.posted_in == machine.boots
            && (node.ready || is_recent)
    }

    fn check_health(&mut self, host: usize, act: &str) {
        let (machine, Some(node)) = (&self.machines[host], self.api.node(host)) else {
            return;
        };
        let is_ready = self.is_ready_in_this_boot(host);
        // Excuse: such a reboot set the clock back, so that a pod of the last boot seems to have started in this one.
        let seems_new = |it: &Placed| {
            machine.witness.had_blind_reboot && it.pod.started >= Some(machine.boot().started)
        };
        let is_ignored = |placed: &Placed| {
            any_matches(
                &self.setup.spec.health.ignore_pod_selectors,
                &placed.pod.labels,
            )
        };
        let is_down = |it: &Placed| {
            if it.boot == Some(machine.boots) {
                machine.runs(Image::BadDaemonSet)
            } else {
                !seems_new(it)
            }
        };
        let misses_daemon = self
            .api
            .workload
            .on(host)
            .any(|it| it.app == App::Daemon && it.listed && is_down(it) && !is_ignored(it));
        // Excuse: only the record and the slot's pool named the units, and both are gone.
        let is_orphan = |slot: &Slot| !self.api.pools.values().any(|pool| pool.owns(slot));
        let are_unknown = machine.witness.record_lost && self.slot_of(host).is_some_and(is_orphan);
        let has_units =
            machine.are_units_active() || self.setup.spec.health.units.is_empty() || are_unknown;
        let has_conditions = !machine.runs(Image::NoGpu)
            || self.setup.spec.health.conditions.is_empty()
            || are_unknown;
        let is_whole = has_units && has_conditions && !machine.runs(Image::NoPodNetwork);
        let is_well = is_whole
            && !machine.runs(Image::NoStatus)
            && !(misses_daemon && machine.witness.owes_daemon);
        // The agent's watch tells it of a slot that was reclaimed since its last read.
        let is_reclaimed =
            machine.witness.record_lost && node.is_excluded() && self.slot_of(host).is_none();
        let is_healthy =
            is_ready && (is_well || machine.witness.knows_of_no_reboot() || is_reclaimed);
        self.require(is_healthy, Rule::Evidence, || {
            format!("n{host} {act} without being healthy in this boot")
        });
    }

    /// What a person did to a slot excuses nothing once the node is a member in service, and in no cycle.
    fn end_override(&mut self, host: usize) {
        let machine = &self.machines[host];
        let is_idle = |driver: &crate::drivers::agent::Driver| {
            let record = driver.agent.record();
            record.claim.is_none()
                && record.cycle().attempt().is_none()
                && record.cycle().check().is_none()
        };
        let is_at_rest = machine.driver.as_ref().is_some_and(is_idle)
            && !machine.witness.out
            && machine.bootc.armed().is_none()
            && machine.bootc.next_root.is_none()
            && self
                .api
                .node(host)
                .is_some_and(|node| !node.is_excluded() && !node.unschedulable)
            && !self.is_named_in_a_slot(host);
        let witness = &mut self.machines[host].witness;
        if is_at_rest && witness.overridden {
            (witness.overridden, witness.was_overridden) = (false, true);
        }
    }

    /// Excuse: the host is troubled, so that the agent may be unable to lock.
    fn check_rest(&mut self, host: usize) {
        self.end_override(host);
        let (has_slot, now) = (self.slot_of(host).is_some(), self.now);
        // Excuse: with its record lost, the agent takes a staged image that is no longer the target for someone else's.
        let staged = self.machines[host].bootc.staged.map(Image::digest);
        let is_wanted = || {
            self.api
                .pools
                .values()
                .any(|pool| pool.digest() == staged && self.history.nodes[host].is_in(pool))
        };
        let is_forgotten =
            self.machines[host].witness.record_lost || self.has_disowned_image(host, None);
        let is_disowned = is_forgotten && staged.is_some() && !is_wanted();
        let machine = &mut self.machines[host];
        let can_lock =
            machine.troubles.is_empty() && machine.has_status() && !machine.witness.overridden;
        let witness = &mut machine.witness;
        let is_exposed = machine.bootc.armed().is_some() && !has_slot && can_lock && !is_disowned;
        witness.unlocked_since = is_exposed.then(|| witness.unlocked_since.unwrap_or(now));
        witness.has_asked = false;
        let is_covered = machine.bootc.next_root.is_none()
            || (has_slot && witness.commit.is_some())
            || witness.overridden;
        let is_brief = witness
            .unlocked_since
            .is_none_or(|since| now < since + RELOCK);
        self.require_of(
            host,
            is_brief,
            Rule::OnlyTheTarget,
            "leaves an image unlocked outside a slot",
        );
        self.require_of(
            host,
            is_covered,
            Rule::SoftReboot,
            "has a next root outside a committed slot",
        );
    }
}
