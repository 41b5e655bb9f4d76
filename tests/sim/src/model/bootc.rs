//! bootc's deployments, as its recordings show them on both backends.

use rollout_cycle::Op;
use rollout_cycle::host::{Backend, Download, Gap, Guard, Images};

use crate::Image;

#[derive(Clone, Debug)]
pub struct Bootc {
    pub backend: Backend,
    pub can_lock: bool,
    pub booted: Image,
    pub staged: Option<Image>,
    pub locked: bool,
    /// Whether the staged image was pulled with its signature enforced.
    pub signed: bool,
    /// What is mounted at `/run/nextroot`.
    pub next_root: Option<Image>,
    pub rollback: Option<Image>,
    pub rollback_queued: bool,
    /// Whether the agent can inspect an image, and arm its guard.
    pub has_grub: bool,
    pub guard: Guard,
    /// Whether the conditions of the guard's timer hold.
    pub is_tried: bool,
}

impl Bootc {
    pub fn ostree() -> Self {
        Self {
            backend: Backend::Ostree,
            can_lock: true,
            booted: Image::Old,
            staged: None,
            locked: false,
            signed: false,
            next_root: None,
            rollback: None,
            rollback_queued: false,
            has_grub: false,
            guard: Guard::default(),
            is_tried: false,
        }
    }

    pub fn guarded() -> Self {
        Self { has_grub: true, ..Self::ostree() }
    }

    pub fn composefs() -> Self {
        Self { backend: Backend::Composefs, can_lock: false, ..Self::ostree() }
    }

    pub fn status(&self) -> Images {
        Images {
            staged: self.staged.map(Image::deployment),
            staged_locked: self.staged.is_some() && self.locked,
            staged_signed: self.staged.is_some() && self.signed,
            rollback: self.rollback.map(Image::deployment),
            rollback_queued: self.rollback_queued,
            gap: (!self.has_grub).then_some(Gap::NoView),
            inspection: self.inspect(),
            ..Images::only(self.booted.deployment(), self.backend, self.can_lock)
        }
    }

    /// The other deployment that an orderly reboot would start, if any.
    pub fn armed(&self) -> Option<Image> {
        self.next_root.or(self.next_boot())
    }

    /// The same for a reboot that restarts the kernel.
    pub fn next_boot(&self) -> Option<Image> {
        match self.first_entry() {
            first if self.is_spent() => self.rollback.filter(|_| first.is_none()),
            first => first,
        }
    }

    /// The same without the guard.
    fn first_entry(&self) -> Option<Image> {
        self.staged.filter(|_| !self.locked).or(self.rollback.filter(|_| self.rollback_queued))
    }

    pub fn switch(&mut self, image: Image, signed: bool) -> Download {
        let is_deployed = |other: Image| self.backend == Backend::Composefs && other.content() == image.content();
        if image == Image::NotInRegistry {
            return Download::Failed("manifest unknown".into());
        } else if is_deployed(self.booted) {
            return Download::SameAsBooted;
        } else if self.rollback.is_some_and(is_deployed) {
            return Download::SameAsRollback;
        } else if self.staged.map_or(self.booted != image, |staged| (staged, self.signed) != (image, signed)) {
            (self.staged, self.locked, self.signed) = (Some(image), false, signed);
        }
        Download::Succeeded
    }

    pub fn run(&mut self, op: Op) -> Result<(), &'static str> {
        match op {
            // Where there is no lock, the command succeeds and does nothing.
            Op::Lock => self.locked = self.can_lock && self.staged.is_some(),
            Op::Unlock | Op::UnlockSoft if self.staged.is_none() => return Err("No staged deployment found"),
            Op::Unlock => self.locked = false,
            Op::UnlockSoft => {
                self.locked = false;
                let is_capable = self.backend == Backend::Ostree && self.booted.has_usual_kernel();
                self.next_root = self.staged.filter(|image| is_capable && image.has_usual_kernel());
            }
            Op::DropNextRoot => self.next_root = None,
            Op::DropRollback if self.staged.is_none() || self.rollback_queued => return Err("cannot undeploy"),
            Op::DropRollback => self.rollback = None,
            Op::Undeploy if self.staged.is_none() && self.rollback_queued && self.backend == Backend::Ostree => {
                (self.rollback, self.rollback_queued) = (None, false);
            }
            Op::Undeploy if self.backend == Backend::Composefs || self.staged.is_none() => {
                return Err("cannot undeploy");
            }
            Op::Undeploy => self.staged = None,
            Op::ToggleRollback if self.rollback.is_none() => return Err("No rollback available"),
            Op::ToggleRollback => (self.staged, self.rollback_queued) = (None, !self.rollback_queued),
        }
        Ok(())
    }

    /// A staged image needs an orderly shutdown to be finalized. A queued rollback is on disk already.
    pub fn shut_down(&mut self, finalizes: bool, is_soft: bool) {
        self.staged.take_if(|_| !finalizes);
        if let Some(next) = self.next_root.take().filter(|_| is_soft).or(self.first_entry()) {
            self.rollback = Some(std::mem::replace(&mut self.booted, next));
        }
        (self.staged, self.locked, self.rollback_queued) = (None, false, false);
        if !is_soft {
            self.load();
        }
    }

    /// The boot loader starts the other entry.
    pub fn fall_back(&mut self) {
        if let Some(other) = &mut self.rollback {
            std::mem::swap(other, &mut self.booted);
        }
    }
}
