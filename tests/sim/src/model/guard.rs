//! The boot guard: GRUB's one try, and the timer.

use rollout_cycle::host::{Backend, Flaw, Gap, Inspection, Try};
use rollout_cycle::{GuardOp, Op};

use super::bootc::Bootc;
use super::machine::Trouble;
use crate::world::{Task, World};
use crate::{Image, secs};

impl Bootc {
    pub(super) fn inspect(&self) -> Option<Inspection> {
        let staged = self.staged.filter(|_| self.has_grub)?;
        let gap = match staged {
            Image::Fixed => Some(Gap::OldAgent),
            Image::FallsBack => Some(Gap::Greenboot),
            _ => None,
        };
        Some(Inspection {
            flaws: Vec::from_iter((staged == Image::NoAgent).then_some(Flaw::Masked)),
            gap,
            kubelet: self
                .kubelet
                .filter(|(image, _)| *image == staged)
                .map(|(_, kubelet)| kubelet),
        })
    }

    pub fn is_spent(&self) -> bool {
        self.guard
            .flag
            .as_ref()
            .is_some_and(|flag| flag.state != Try::Armed)
    }

    /// With systemd-boot, the flag is a part of the flagged image's entry.
    pub(crate) fn counts_boots(&self) -> bool {
        self.has_grub && self.backend == Backend::Composefs
    }

    fn is_flagged(&self, image: Image) -> bool {
        let flag = self.guard.flag.as_ref();
        flag.is_some_and(|flag| flag.digest == image.deployment().digest)
    }

    pub(super) fn delete_deployment(&mut self, op: Op) {
        let deleted = if op == Op::Undeploy && self.staged.is_some() {
            self.staged.take()
        } else {
            self.rollback_queued = false;
            self.rollback.take()
        };
        if deleted.is_some_and(|image| self.is_flagged(image)) {
            self.guard.flag = None;
        }
    }

    /// The boot loader, with the first entry as `booted`.
    pub(super) fn load(&mut self) {
        if self.counts_boots() && !self.is_flagged(self.booted) {
            self.is_tried = false;
            return;
        }
        self.is_tried = !self.is_spent() && self.guard.flag.is_some();
        if self.is_spent() && self.rollback.is_some() {
            self.fall_back();
            self.rollback_queued = true;
        }
        self.guard
            .flag
            .iter_mut()
            .filter(|flag| flag.state == Try::Armed)
            .for_each(|flag| flag.state = Try::Spent);
    }

    /// Whether systemd starts the timer in this boot.
    pub fn starts_timer(&self) -> bool {
        self.guard.timer.is_some() && self.is_tried
    }
}

impl World {
    pub(crate) fn change_guard(&mut self, host: usize, op: &GuardOp) -> Result<(), &'static str> {
        let is_running = self.has_timer(host);
        let machine = &mut self.machines[host];
        if machine.has(Trouble::BootUnwritable) && *op != GuardOp::PutOff {
            return Err("read-only file system");
        }
        let bootc = &mut machine.bootc;
        match op {
            GuardOp::Install(timeout) => {
                (bootc.guard.timer, bootc.is_tried) = (Some(*timeout), true)
            }
            GuardOp::Set(flag) => bootc.guard.flag = Some(flag.clone()),
            GuardOp::Clear => bootc.guard.flag = None,
            GuardOp::Remove => (bootc.guard.timer, bootc.is_tried) = (None, false),
            GuardOp::PutOff => {}
        }
        if matches!(op, GuardOp::Remove | GuardOp::PutOff) && is_running {
            self.cancel(&Task::GuardTimer(host));
            self.start_timer(host);
        }
        self.check_guard_change(host, op);
        Ok(())
    }

    pub(crate) fn has_timer(&self, host: usize) -> bool {
        self.agenda
            .iter()
            .any(|(_, task)| *task == Task::GuardTimer(host))
    }

    pub(super) fn start_timer(&mut self, host: usize) {
        let bootc = &self.machines[host].bootc;
        if let Some(timeout) = bootc.guard.timer.filter(|_| bootc.starts_timer()) {
            self.schedule(Task::GuardTimer(host), timeout);
        }
    }

    /// `reboot-force` stops no unit, so it applies no staged image.
    pub(crate) fn fire_timer(&mut self, host: usize) {
        self.trace
            .add(self.now, || format!("n{host} is rebooted by its timer"));
        self.check_timer(host);
        self.power_off(host, false, secs(30));
    }
}
