//! The transition that a reboot makes, whoever has asked for it.

use rollout_api::Retry;

use super::transitions::state_before;
use super::{HookRuns, Progress, Record};
use crate::Uptime;
use crate::state::{Attempt, Before, Check, Cycle, Running, Service, TargetRun, TryNumber};

impl Record {
    /// The host has rebooted. Leaves `Committed` or `Disarming` for `Verifying`, and `Draining` for
    /// the state from which the attempt began. The other states go on in the new boot.
    pub(crate) fn begin_boot(&mut self, boot: String, now: Uptime) {
        self.forget_last_boot(boot, now);
        match self.cycle.clone() {
            Cycle::Committed(attempt, before) => {
                self.verify_boot(attempt, before, Service::Drained, now)
            }
            // Nobody has kept the node empty since the abort.
            Cycle::Disarming(attempt, before) => {
                self.verify_boot(attempt, before, Service::Undrained, now)
            }
            Cycle::Draining(attempt) => {
                self.cycle = state_before(attempt);
                self.restart_check(now);
            }
            Cycle::Verifying(_)
            | Cycle::Failed(..)
            | Cycle::RollingBack(..)
            | Cycle::OnTrial(_) => self.restart_check(now),
            Cycle::Idle => {}
        }
    }

    fn forget_last_boot(&mut self, boot: String, now: Uptime) {
        self.boot = boot;
        self.staging = None;
        self.armed = false;
        self.by_hand.staged = None;
        self.by_hand.is_held_back = false;
        // Hooks answer for one boot. An operation that has run was a turn in the steps, whatever
        // follows.
        self.hooks.passed.retain(|key| key == HookRuns::OPERATION);
        self.setbacks.end_backoffs(now);
        if let Some(reboots) = &mut self.requests.reboots {
            reboots.owed = Retry::default();
        }
        if let Some(probation) = &mut self.probation {
            probation.since = now;
        }
    }

    fn verify_boot(&mut self, attempt: Attempt, before: Before, service: Service, now: Uptime) {
        if let Some(operation) = attempt.operation {
            let progress = self.history.progress(&operation);
            if progress == Some(Progress::Started) {
                // Running the unit again could be a reboot loop, if the unit itself is what
                // rebooted.
                return self.end_operation(
                    Some("the host rebooted while the operation's unit ran"),
                    now,
                );
            }
            if service == Service::Drained && (operation.unit.is_none() || progress.is_some()) {
                self.history.set_progress(&operation, Progress::Done);
            }
        }
        let mut job = attempt.job;
        let has_image = job.target.is_some();
        // If the target was the rollback entry already, a boot loader that fell back leaves no
        // trace. The target may then have run and failed, so no try may follow this one.
        if !has_image || before.target_was_rollback {
            job.try_number = TryNumber::Second;
        }
        let running = Running::Unknown(TargetRun::missed_on(job.try_number));
        self.setbacks.attempt = None;
        self.cycle = Cycle::Verifying(Check {
            running,
            service,
            may_roll_back: has_image,
            ..Check::new(job, before, now)
        });
    }

    /// A check that outlasts a reboot starts its time anew, and has to find out again which image
    /// runs.
    fn restart_check(&mut self, now: Uptime) {
        let has_failed = self.cycle.failure().is_some();
        let Some(check) = self.check_mut() else {
            return;
        };
        check.since = now;
        check.running = Running::Unknown(check.target_run());
        if !has_failed {
            check.restarts += 1;
        }
    }
}
