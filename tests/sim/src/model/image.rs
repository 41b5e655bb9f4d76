//! The images in the registry, and what is wrong with each.

use std::sync::LazyLock;

use rollout_api::{Digest, Revision};
use rollout_cycle::host::Deployment;

use crate::{Time, mins, secs};

pub const REPOSITORY: &str = "registry.example/os";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Image {
    /// What every host starts with, installed by tag.
    Old,
    Good,
    Fixed,
    /// Any number of further good ones. They are not among [`Image::ALL`].
    Release(u8),
    /// Kept for the person who has to find a way out.
    Rescue,
    /// A multi-arch index whose content here is `Good`.
    IndexOfGood,
    IndexOfOld,
    NoKubelet,
    NoNetwork,
    NeverBoots,
    NoAgent,
    /// A unit that `health.units` can name fails.
    BadUnit,
    BadDaemonSet,
    /// `bootc status` fails.
    NoStatus,
    /// greenboot goes back to the previous image before the agent runs.
    FallsBack,
    /// Passes Verify, and loses its kubelet some minutes after each boot.
    Silent,
    NotInRegistry,
    /// Passes Verify, and the pods of `App::Web` crash on it.
    BadApp,
    NoGpu,
    /// The Node is Ready and `NetworkUnavailable`.
    NoPodNetwork,
    /// The Node gains a taint that keeps the DaemonSet's pod away.
    Tainting,
    /// The pods of `App::Web` run on it, and are never Ready.
    HungApp,
    /// They crash three minutes after each start.
    LateCrash,
    /// Their images cannot be pulled.
    NoPulls,
    /// The kubelet turns them away.
    Rejecting,
    /// The Node has too little memory for them.
    Shrunk,
    /// It damages their data on the host, so that they crash there on the image before too.
    Corrupting,
    /// The Node is Ready and under `DiskPressure`.
    Pressure,
    /// It loses its network 20 s after each boot.
    FadingNetwork,
    /// It alone has `new.service`. That and `storage.service` die three minutes after each boot.
    FadingUnit,
}

impl Image {
    pub const ALL: [Self; 29] = {
        use Image::*;
        [
            Old,
            Good,
            Fixed,
            Rescue,
            IndexOfGood,
            IndexOfOld,
            NoKubelet,
            NoNetwork,
            NeverBoots,
            NoAgent,
            BadUnit,
            BadDaemonSet,
            NoStatus,
            FallsBack,
            Silent,
            NotInRegistry,
            BadApp,
            NoGpu,
            NoPodNetwork,
            Tainting,
            HungApp,
            LateCrash,
            NoPulls,
            Rejecting,
            Shrunk,
            Corrupting,
            Pressure,
            FadingNetwork,
            FadingUnit,
        ]
    };

    pub fn digest(self) -> &'static Digest {
        static NAMED: LazyLock<Vec<Digest>> = LazyLock::new(|| digests(""));
        static RELEASES: LazyLock<Vec<Digest>> = LazyLock::new(|| digests("e7"));
        match self {
            Self::Release(number) => &RELEASES[usize::from(number)],
            named => {
                &NAMED[Self::ALL
                    .iter()
                    .take_while(|image| **image != named)
                    .count()]
            }
        }
    }

    pub fn of(digest: &Digest) -> Option<Self> {
        let mut all = Self::ALL
            .into_iter()
            .chain((0..=u8::MAX).map(Self::Release));
        all.find(|image| image.digest() == digest)
    }

    pub fn of_revision(revision: &Revision) -> Option<Self> {
        Self::of(revision.digest.as_ref()?)
    }

    /// The others bring a kernel of their own, which a soft reboot cannot start.
    pub fn has_usual_kernel(self) -> bool {
        !matches!(self, Self::Rescue | Self::NeverBoots | Self::FallsBack)
    }

    /// For how long after a boot it has all its parts.
    pub(crate) fn fades_after(self) -> Option<Time> {
        match self {
            Self::Silent | Self::FadingUnit => Some(mins(3)),
            Self::FadingNetwork => Some(secs(20)),
            _ => None,
        }
    }

    /// The registry's one tag.
    pub fn tag() -> String {
        format!("{REPOSITORY}:next")
    }

    pub fn reference(self) -> String {
        format!("{REPOSITORY}@{}", self.digest())
    }

    pub fn content(self) -> Self {
        match self {
            Self::IndexOfGood => Self::Good,
            Self::IndexOfOld => Self::Old,
            image => image,
        }
    }

    pub fn is_good(self) -> bool {
        self.content() <= Self::Rescue
    }

    pub fn deployment(self) -> Deployment {
        let reference = if self == Self::Old {
            format!("{REPOSITORY}:stable")
        } else {
            self.reference()
        };
        Deployment {
            reference,
            digest: self.content().digest().clone(),
        }
    }
}

/// One for each number up to 255, which is repeated with `filler`.
fn digests(filler: &str) -> Vec<Digest> {
    let digest = |number: u8| {
        let unit = format!("{number:02x}{filler}");
        format!("sha256:{}", unit.repeat(64 / unit.len()))
            .parse()
            .ok()
    };
    (0..=u8::MAX).filter_map(digest).collect()
}
