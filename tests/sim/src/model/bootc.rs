//! bootc's deployments, as its recordings show them on both backends.

use std::collections::BTreeSet;

use rollout_cycle::Op;
use rollout_cycle::host::{
    Backend, ControlPlane, Download, Gap, Guard, Images, Kubelet, Minor, Release,
};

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
    /// Whether the agent can inspect an image, and arm its guard. On composefs the loader is systemd-boot.
    pub has_grub: bool,
    pub guard: Guard,
    /// Whether the conditions of the guard's timer hold.
    pub is_tried: bool,
    /// The files that people have added to `/etc`, in the booted deployment and in the rollback entry.
    pub etc: BTreeSet<&'static str>,
    pub rollback_etc: BTreeSet<&'static str>,
    /// `None` unless the image holds the control plane.
    pub server: Option<Server>,
    /// The one image that has another minor of the kubelet.
    pub kubelet: Option<(Image, Kubelet)>,
}

#[derive(Clone, Debug)]
pub struct Server {
    /// The one image that has the next minor of Kubernetes.
    pub newer: Image,
    /// The images whose version the agent can find out.
    pub readable: Vec<Image>,
}

impl Server {
    pub fn minor(&self, image: Image) -> Minor {
        Minor(
            1,
            if image.content() == self.newer {
                34
            } else {
                33
            },
        )
    }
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
            etc: BTreeSet::new(),
            rollback_etc: BTreeSet::new(),
            server: None,
            kubelet: None,
        }
    }

    pub fn guarded() -> Self {
        Self {
            has_grub: true,
            ..Self::ostree()
        }
    }

    pub fn composefs() -> Self {
        Self {
            backend: Backend::Composefs,
            can_lock: false,
            ..Self::ostree()
        }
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
            etc_lost: self.etc_lost(),
            control_plane: self
                .server
                .as_ref()
                .map(|server| self.control_plane(server)),
            ..Images::only(self.booted.deployment(), self.backend, self.can_lock)
        }
    }

    pub fn etc_lost(&self) -> Vec<String> {
        let differing = self
            .etc
            .symmetric_difference(&self.rollback_etc)
            .filter(|_| self.rollback.is_some());
        differing.map(ToString::to_string).collect()
    }

    fn control_plane(&self, server: &Server) -> ControlPlane {
        let release = |image: Image| Release {
            image: image.deployment(),
            minor: Some(server.minor(image)).filter(|_| server.readable.contains(&image)),
            built: None,
        };
        let deployments = [Some(self.booted), self.rollback, self.staged]
            .into_iter()
            .flatten();
        ControlPlane {
            program: "k3s",
            releases: deployments.map(release).collect(),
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
        self.staged
            .filter(|_| !self.locked)
            .or(self.rollback.filter(|_| self.rollback_queued))
    }

    pub fn switch(&mut self, image: Image, signed: bool) -> Download {
        let is_deployed =
            |other: Image| self.backend == Backend::Composefs && other.content() == image.content();
        if image == Image::NotInRegistry {
            return Download::Failed("manifest unknown".into());
        } else if is_deployed(self.booted) {
            return Download::SameAsBooted;
        } else if self.rollback.is_some_and(is_deployed) {
            return Download::SameAsRollback;
        } else if self.staged.map_or(self.booted != image, |staged| {
            (staged, self.signed) != (image, signed)
        }) {
            (self.staged, self.locked, self.signed) = (Some(image), false, signed);
        }
        Download::Succeeded
    }

    pub fn run(&mut self, op: Op) -> Result<(), &'static str> {
        match op {
            // Where there is no lock, the command succeeds and does nothing.
            Op::Lock => self.locked = self.can_lock && self.staged.is_some(),
            Op::Unlock | Op::UnlockSoft if self.staged.is_none() => {
                return Err("No staged deployment found");
            }
            Op::Unlock => self.locked = false,
            Op::UnlockSoft => {
                self.locked = false;
                let is_capable = self.backend == Backend::Ostree && self.booted.has_usual_kernel();
                self.next_root = self
                    .staged
                    .filter(|image| is_capable && image.has_usual_kernel());
            }
            Op::DropNextRoot => self.next_root = None,
            Op::Undeploy | Op::DropRollback if self.counts_boots() => self.delete_deployment(op),
            Op::DropRollback if self.staged.is_none() || self.rollback_queued => {
                return Err("cannot undeploy");
            }
            Op::DropRollback => self.rollback = None,
            Op::Undeploy
                if self.staged.is_none()
                    && self.rollback_queued
                    && self.backend == Backend::Ostree =>
            {
                (self.rollback, self.rollback_queued) = (None, false);
            }
            Op::Undeploy if self.backend == Backend::Composefs || self.staged.is_none() => {
                return Err("cannot undeploy");
            }
            Op::Undeploy => self.staged = None,
            Op::ToggleRollback if self.rollback.is_none() => return Err("No rollback available"),
            Op::ToggleRollback => {
                (self.staged, self.rollback_queued) = (None, !self.rollback_queued)
            }
        }
        Ok(())
    }

    /// A staged image needs an orderly shutdown to be finalized. A queued rollback is on disk already.
    pub fn shut_down(&mut self, finalizes: bool, is_soft: bool) {
        self.staged.take_if(|_| !finalizes);
        if let Some(next) = self
            .next_root
            .take()
            .filter(|_| is_soft)
            .or(self.first_entry())
        {
            self.rollback = Some(std::mem::replace(&mut self.booted, next));
            if self.staged == Some(next) {
                self.rollback_etc = self.etc.clone();
            } else {
                std::mem::swap(&mut self.etc, &mut self.rollback_etc);
            }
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
            std::mem::swap(&mut self.etc, &mut self.rollback_etc);
        }
    }
}
