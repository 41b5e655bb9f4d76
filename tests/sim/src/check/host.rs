//! Checks on what an agent decides, and on what it does to its host.

use rollout_api::Slot;
use rollout_api::crd::{DrainPolicy, PodPolicy};
use rollout_api::settings::any_matches;
use rollout_cycle::Action;

use super::Rule;
use super::witness::Tries;
use crate::milestone::Milestone;
use crate::model::machine::{Disk, Trouble};
use crate::model::workload::{App, GRACE, Placed};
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
        let goes_back = (witness.on_trial || witness.out)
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
                if edit.unschedulable == Some(false) && witness.on_trial && witness.was_alone =>
            {
                self.reached.add(Milestone::UncordonedFirst);
                self.require_of(
                    host,
                    self.is_ready_in_this_boot(host),
                    Rule::Evidence,
                    "uncordons before it is Ready",
                );
            }
            Action::EditNode(edit) if edit.unschedulable == Some(false) && witness.on_trial => {
                let owes_hook = !witness.knows_of_no_trial();
                self.check_health(host, "uncordons");
                if owes_hook {
                    self.check_hook_passed(host, "health", "uncordons");
                }
            }
            Action::Evict(_) if !witness.on_trial && witness.previous.is_none() => {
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
                    || witness.at_read.halted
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
            .any(|it| it.app == App::Daemon && it.listed && is_down(it));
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
            is_ready && (is_well || machine.witness.knows_of_no_trial() || is_reclaimed);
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

    /// `before` is what the host was armed with until now. Excuse: bootc could not lock what it had just staged.
    pub(crate) fn check_arming(&mut self, host: usize, before: Option<Image>, lock_failed: bool) {
        let machine = &self.machines[host];
        let Some(image) = machine.bootc.armed().filter(|image| Some(*image) != before) else {
            return;
        };
        self.machines[host].witness.lock_failed = lock_failed;
        let machine = &self.machines[host];
        if lock_failed {
            return self.reached.add(Milestone::UnlockedGap);
        }
        let is_offered = machine
            .witness
            .commit
            .as_ref()
            .is_some_and(|commit| commit.image.map(Image::content) == Some(image.content()));
        // A rollback may be queued only to drop a staged image. Where it leads is checked at the reboot.
        let is_allowed =
            is_offered || machine.bootc.staged.is_none() || self.restages_previous(host);
        let has_slot = self.slot_of(host).is_some() || machine.witness.overridden;
        // A download that began under the earlier policy is dropped before the reboot.
        let is_trusted = machine.bootc.signed
            || !machine.witness.at_read.signed
            || !machine.bootc.can_lock
            || machine.bootc.staged.is_none();
        self.require_of(
            host,
            is_trusted,
            Rule::OnlyTheTarget,
            "arms an image whose signature was not checked",
        );
        self.require_of(
            host,
            has_slot,
            Rule::OnlyTheTarget,
            "arms an image outside a slot",
        );
        self.require_of(
            host,
            is_allowed,
            Rule::OnlyTheTarget,
            "arms an image that it has not committed to",
        );
    }

    pub(crate) fn check_reboot(&mut self, host: usize) {
        self.require_of(
            host,
            self.may_disrupt(host),
            Rule::Budget,
            "reboots without a slot",
        );
        self.check_drained(host);
        self.check_going_back(host);
        self.witness_turn_spent(host);
        let is_restaged = self.restages_previous(host);
        let machine = &mut self.machines[host];
        let can_note = !machine.has(Trouble::DiskFull);
        let (witness, next) = (
            &mut machine.witness,
            machine.bootc.armed().map(Image::content),
        );
        machine.reboots += 1;
        witness.asked_for_reboot = true;
        if next.is_none() {
            return self.check_plain_reboot(host);
        }
        let target = witness.commit.as_ref().and_then(|commit| commit.image);
        if let Some(target) = target.filter(|target| next == Some(target.content())) {
            let tries = witness.tries.entry(target).or_default();
            let is_retried = witness.retries > tries.retries;
            let Tries {
                reboots,
                failed,
                was_void,
                ..
            } = if is_retried {
                Tries::default()
            } else {
                tries.clone()
            };
            self.reached.add_if(tries.failed, Milestone::Retried);
            self.reached.add_if(reboots == 1, Milestone::SecondTry);
            self.reached
                .add_if(machine.bootc.rollback_queued, Milestone::TargetWasRollback);
            // Excuse: a retry during this try that the agent could not write down.
            let retries = if can_note || tries.failed {
                witness.at_read.retries
            } else {
                witness.saved_retries
            };
            *tries = Tries {
                reboots: reboots + 1,
                failed: false,
                was_void,
                retries,
            };
            return self.require_of(
                host,
                !failed && reboots < 2,
                Rule::NoLoops,
                "tries a failed image again unasked",
            );
        }
        let is_back = next.is_some() && next == witness.previous.map(Image::content);
        let (has_committed, image) = (witness.commit.is_some(), machine.bootc.booted);
        witness.tries.entry(image).or_default().failed = true;
        let is_rollback = machine.bootc.rollback_queued || machine.bootc.is_spent() || is_restaged;
        self.require_of(
            host,
            is_rollback || has_committed,
            Rule::Halt,
            "reboots without a commit",
        );
        self.require_of(
            host,
            is_back,
            Rule::OnlyTheTarget,
            "reboots into neither its target nor its previous image",
        );
        let is_online = self.reaches_api(host);
        self.machines[host].witness.had_blind_reboot |= !is_online;
        self.reached.add(if is_online {
            Milestone::Rollback
        } else {
            Milestone::OfflineRollback
        });
    }

    pub(super) fn check_drained(&mut self, host: usize) {
        let (drain, witness) = (&self.setup.spec.drain, &self.machines[host].witness);
        let rolls_back = matches!(&self.machines[host].disk, Disk::Whole(record) if record.cycle().is_rolling_back());
        let goes_back = rolls_back
            || witness
                .commit
                .as_ref()
                .and_then(|it| it.image)
                .is_some_and(|image| self.history.undone_to.iter().any(|(_, to)| *to == image));
        let needs_a_person = |it: &Placed| {
            it.app == App::Hung || (it.app == App::Bare && drain.unmanaged_pods == PodPolicy::Block)
        };
        let is_kept = |it: &Placed| needs_a_person(it) && goes_back;
        let has_kept_pod = self.api.workload.on(host).any(is_kept);
        let may_stay = |it: &Placed| {
            let is_exempt =
                it.app.is_resident() || any_matches(&drain.skip_pod_selectors, &it.pod.labels);
            // Excuses: it came past the cordon after the last check, or it is a replacement that always would.
            let has_intruded = it.intruder && (!it.listed || it.app == App::Tolerant);
            // Excuse: only a silent kubelet leaves a pod beyond its grace period.
            let is_abandoned = it.evicted_at.is_some_and(|at| at + GRACE <= self.now);
            // Excuse: a restore lifted the cordon. The node cannot find that out, or the pod is such a replacement.
            let is_lifted = self.history.was_restored && witness.overridden;
            let is_unseen = is_lifted && ((!witness.out && !it.listed) || it.app == App::Tolerant);
            is_unseen
                || is_kept(it)
                || drain.policy == DrainPolicy::None
                || it.pod.finished
                || is_exempt
                || has_intruded
                || is_abandoned
        };
        let left = self
            .api
            .workload
            .on(host)
            .find(|it| !may_stay(it))
            .map(|it| it.pod.id.to_string());
        let (has_asked, is_out) = (witness.has_asked, witness.out || witness.overridden);
        self.reached.add_if(has_kept_pod, Milestone::BarePodStays);
        self.require_of(
            host,
            has_asked,
            Rule::Drained,
            "reboots without a last check",
        );
        self.require_of(host, is_out, Rule::Drained, "reboots while in service");
        self.require(left.is_none(), Rule::Drained, || {
            format!("n{host} reboots under pod {}", left.unwrap_or_default())
        });
    }
}
