//! bootc's deployments, as its recordings show them on both backends.

use rollout_cycle::Op;
use rollout_cycle::host::{Backend, Download, Images};

use crate::Image;

#[derive(Clone, Debug)]
pub struct Bootc {
    pub backend: Backend,
    pub can_lock: bool,
    pub booted: Image,
    pub staged: Option<Image>,
    pub locked: bool,
    pub rollback: Option<Image>,
    pub rollback_queued: bool,
}

impl Bootc {
    pub fn ostree() -> Self {
        let (backend, booted) = (Backend::Ostree, Image::Old);
        Self { backend, can_lock: true, booted, staged: None, locked: false, rollback: None, rollback_queued: false }
    }

    pub fn composefs() -> Self {
        Self { backend: Backend::Composefs, can_lock: false, ..Self::ostree() }
    }

    pub fn status(&self) -> Images {
        Images {
            backend: self.backend,
            can_lock: self.can_lock,
            booted: self.booted.deployment(),
            staged: self.staged.map(Image::deployment),
            staged_locked: self.staged.is_some() && self.locked,
            rollback: self.rollback.map(Image::deployment),
            rollback_queued: self.rollback_queued,
        }
    }

    /// The other deployment that an orderly reboot would start, if any.
    pub fn armed(&self) -> Option<Image> {
        self.staged.filter(|_| !self.locked).or(self.rollback.filter(|_| self.rollback_queued))
    }

    pub fn switch(&mut self, image: Image) -> Download {
        let is_deployed = |other: Image| self.backend == Backend::Composefs && other.content() == image.content();
        if image == Image::NotInRegistry {
            return Download::Failed("manifest unknown".into());
        } else if is_deployed(self.booted) {
            return Download::SameAsBooted;
        } else if self.rollback.is_some_and(is_deployed) {
            return Download::SameAsRollback;
        } else if self.staged.unwrap_or(self.booted) != image {
            (self.staged, self.locked) = (Some(image), false);
        }
        Download::Succeeded
    }

    pub fn run(&mut self, op: Op) -> Result<(), &'static str> {
        match op {
            // Where there is no lock, the command succeeds and does nothing.
            Op::Lock => self.locked = self.can_lock && self.staged.is_some(),
            Op::Unlock if self.staged.is_none() => return Err("No staged deployment found"),
            Op::Unlock => self.locked = false,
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
    pub fn shut_down(&mut self, finalizes: bool) {
        self.staged.take_if(|_| !finalizes);
        if let Some(next) = self.armed() {
            self.rollback = Some(std::mem::replace(&mut self.booted, next));
        }
        (self.staged, self.locked, self.rollback_queued) = (None, false, false);
    }

    /// The boot loader starts the other entry.
    pub fn fall_back(&mut self) {
        if let Some(other) = &mut self.rollback {
            std::mem::swap(other, &mut self.booted);
        }
    }
}
