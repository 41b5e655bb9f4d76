//! Promise 9, and that the guard does nothing else.

use rollout_api::crd::FailurePolicy;
use rollout_cycle::GuardOp;
use rollout_cycle::host::Try;

use super::Rule;
use crate::milestone::Milestone;
use crate::model::bootc::Bootc;
use crate::model::machine::Trouble;
use crate::{Image, Time, World, mins};

/// Above the longest that a timer may run and be put off: `health.rebootTimeout` and `health.timeout`.
const LONGEST_GUARD: Time = mins(8);

/// A node must not be left on `to` without the guard, and has `from` to go back to.
#[derive(Clone, Copy, Debug)]
pub struct Promise {
    from: Image,
    to: Image,
}

impl World {
    /// The model's own word on which reboots are guarded.
    pub(crate) fn witness_unlock(&mut self, host: usize) {
        let machine = &mut self.machines[host];
        let (from, staged) = (machine.bootc.booted, machine.bootc.staged);
        let is_due = machine.bootc.has_grub
            && self.setup.spec.health.failure_policy == FailurePolicy::Rollback;
        // The exception: the image holds the control plane, and may have a newer minor.
        let is_one_way = |to: Image| {
            machine.bootc.server.as_ref().is_some_and(|server| {
                server.minor(to) > server.minor(from)
                    || ![from, to]
                        .iter()
                        .all(|image| server.readable.contains(image))
            })
        };
        let to = staged.filter(|to| {
            is_due && !matches!(to, Image::Fixed | Image::FallsBack) && !is_one_way(*to)
        });
        // A rollback that stages the image before has nothing to fall back to but the failed one.
        let to = to.filter(|_| machine.witness.commit.is_some());
        machine.witness.promise = to.map(|to| Promise { from, to });
        let is_armed = machine.bootc.guard.flag.is_some();
        self.require_of(
            host,
            is_armed == to.is_some(),
            Rule::WayBack,
            "arms its guard wrongly",
        );
    }

    /// After each write to the host: up to three resets in a row, orderly or not, whatever the agent would have done.
    pub(crate) fn check_resets(&mut self, host: usize) {
        let machine = &self.machines[host];
        let is_sound = |bootc: &Bootc| match machine.witness.promise {
            // After a soft reboot, the try is still to come.
            Some(Promise { from, to }) if bootc.booted == to => {
                bootc.starts_timer() && bootc.guard.flag.is_some() && bootc.rollback == Some(from)
            }
            Some(Promise { from, .. }) => bootc.booted == from,
            None => bootc.guard.flag.is_none() || bootc.booted == machine.bootc.booted,
        };
        let holds = [false, true].into_iter().all(|is_orderly| {
            let mut bootc = machine.bootc.clone();
            (0..3).all(|_| {
                bootc.shut_down(is_orderly, is_orderly && bootc.next_root.is_some());
                is_sound(&bootc)
            })
        });
        self.require_of(
            host,
            holds,
            Rule::WayBack,
            "would not come back from a reset now",
        );
    }

    /// Whether the image before is staged, as a rollback does it where the rollback entry would lose changes to `/etc`.
    pub(super) fn restages_previous(&self, host: usize) -> bool {
        let (bootc, previous) = (
            &self.machines[host].bootc,
            self.machines[host].witness.previous,
        );
        previous.is_some()
            && bootc.staged.map(Image::content) == previous.map(Image::content)
            && !bootc.etc_lost().is_empty()
    }

    /// At each reboot that the agent asks for.
    pub(super) fn check_going_back(&mut self, host: usize) {
        let machine = &self.machines[host];
        let bootc = &machine.bootc;
        let Some(next) = bootc.armed() else { return };
        let is_too_old = bootc
            .server
            .as_ref()
            .is_some_and(|server| server.minor(next) < server.minor(bootc.booted));
        let has_served = machine.witness.uncordoned_in == Some(machine.boots);
        let loses_etc = has_served && bootc.rollback_queued && !bootc.etc_lost().is_empty();
        self.require_of(
            host,
            !is_too_old,
            Rule::WayBack,
            "goes back onto an upgraded datastore",
        );
        self.require_of(
            host,
            !loses_etc,
            Rule::WayBack,
            "goes back to an older /etc",
        );
    }

    pub(crate) fn check_guard_change(&mut self, host: usize, op: &GuardOp) {
        let machine = &self.machines[host];
        let (witness, image) = (&machine.witness, machine.bootc.booted);
        if *op == GuardOp::PutOff {
            // Excuse: the record that knew when the trial began was lost, or could not be saved.
            let is_in_time = self.now < machine.booted_at + LONGEST_GUARD
                || witness.ever_lost
                || witness.was_unsaved;
            return self.require_of(
                host,
                is_in_time || witness.was_inhibited,
                Rule::WayBack,
                "puts its timer off for ever",
            );
        }
        if *op == GuardOp::Clear && witness.promise.is_some_and(|it| it.to == image) {
            // Excuse: with these, an agent that works takes the rollback on itself.
            let is_excused = witness.ever_lost || witness.overridden || witness.was_disturbed;
            let has_failed_too = witness
                .promise
                .is_some_and(|it| witness.ever_failed.contains(&it.from.content()));
            let is_broken = matches!(image, Image::NoKubelet | Image::NoNetwork | Image::NoStatus);
            self.require_of(
                host,
                !is_broken || is_excused || has_failed_too,
                Rule::WayBack,
                "disarms on a broken image",
            );
        }
        // A host without a lock has no unlock, and its promise begins with the flag.
        if matches!(op, GuardOp::Set(flag) if flag.state == Try::Armed)
            && self.machines[host].bootc.counts_boots()
        {
            self.witness_unlock(host);
        }
        // With boot counting, the flag can go with its entry.
        if matches!(op, GuardOp::Clear | GuardOp::Remove) {
            self.machines[host].witness.promise = None;
        }
        self.check_resets(host);
    }

    /// Excuse: a person has given the node up or uncordoned it, and its agent could not disarm the guard.
    pub(crate) fn check_timer(&mut self, host: usize) {
        let witness = &self.machines[host].witness;
        self.reached.add(Milestone::TimerFired);
        let is_out = (witness.out && self.is_named_in_a_slot(host)) || witness.overridden;
        self.require_of(
            host,
            is_out,
            Rule::WayBack,
            "is rebooted by its timer while in service",
        );
    }

    pub(super) fn check_disarmed(&mut self, host: usize) {
        let machine = &mut self.machines[host];
        machine.witness.uncordoned_in = Some(machine.boots);
        let is_gone =
            self.machines[host].bootc.guard == Default::default() && !self.has_timer(host);
        self.require_of(
            host,
            is_gone,
            Rule::WayBack,
            "uncordons with its guard armed",
        );
    }

    /// Notes what may keep an agent from trusting its drain, or its clock of the trial.
    pub(super) fn witness_surroundings(&mut self, host: usize) {
        if self.machines[host].witness.promise.is_some() {
            let has_pods = self
                .api
                .workload
                .on(host)
                .any(|it| !it.app.is_resident() && !it.pod.finished);
            let is_open = self.api.node(host).is_none_or(|node| !node.unschedulable);
            let machine = &mut self.machines[host];
            machine.witness.was_disturbed |= has_pods || is_open;
            machine.witness.was_inhibited |= machine.has(Trouble::Inhibitor);
        }
    }
}
