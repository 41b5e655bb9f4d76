//! A slot: the right to take one node out of service. It is stored as a Lease.
//!
//! Each change returns the slot as it should become. The write is conditional on `version`.

mod lease;

use jiff::Timestamp;

use crate::{Digest, Pool, Reason, Retry, Version};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Slot {
    pub name: String,
    pub version: Version,
    pub pool: String,
    pub pool_uid: Option<String>,
    /// The revision on offer.
    pub revision: Option<Digest>,
    pub holder: Option<Holder>,
    /// The boot in which the holder committed to a reboot.
    pub committed: Option<String>,
    pub degraded: Option<DegradedMark>,
    /// Why the slot was withdrawn.
    pub withdrawn: Option<String>,
    /// Offered again to a holder that had failed.
    pub reoffered: bool,
    /// The start of the holder's current deadline, by the coordinator's clock.
    pub clock: Option<Clock>,
    /// Changes when the slot must get a new version and nothing else about it changes.
    pub fence: Option<Version>,
    pub terminating: bool,
    /// A person has asked for this slot to be reclaimed.
    pub release_asked: bool,
    /// Finalizers of other programs, which every write keeps.
    pub other_finalizers: Vec<String>,
    /// Whether the Lease carries the finalizer of a held slot.
    pub protected: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub name: String,
    pub uid: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DegradedMark {
    pub reason: Reason,
    /// The retries that had been asked for before the fault, and so do not answer it.
    pub retry: Retry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clock {
    pub deadline: Deadline,
    pub since: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deadline {
    Drain,
    Reboot,
    Health,
}

impl Slot {
    /// A new, free slot.
    pub fn offer(pool: &Pool, number: usize) -> Self {
        Self {
            name: format!("{}-slot-{number}", pool.name),
            pool: pool.name.clone(),
            pool_uid: Some(pool.uid.clone()),
            revision: pool.revision().cloned(),
            ..Self::default()
        }
    }

    pub fn is_held(&self) -> bool {
        self.holder.is_some()
    }

    pub fn is_held_by(&self, node: &str) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder.name == node)
    }

    /// A held slot that does not say which Node holds it, or for what.
    pub fn is_unreadable(&self) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder.uid.is_none() || self.revision.is_none())
    }

    pub fn is_withdrawn(&self) -> bool {
        self.withdrawn.is_some() || self.terminating || self.is_unreadable()
    }

    /// Whether the slot allows a reboot into the pool's current revision.
    pub fn is_open_for(&self, pool: &Pool) -> bool {
        pool.owns(self) && !self.is_withdrawn() && self.revision.is_some() && self.revision.as_ref() == pool.revision()
    }

    /// Offered again, and its holder has neither committed nor failed since.
    pub fn is_standing_by(&self) -> bool {
        self.reoffered && self.committed.is_none() && self.degraded.is_none()
    }

    /// Whether the slot counts toward a halt of `pool`.
    pub fn counts_against(&self, pool: &Pool) -> bool {
        self.is_held() && self.degraded.is_some() && pool.owns(self) && self.revision.as_ref() == pool.revision()
    }

    pub fn taken(&self, node: &str, uid: &str) -> Self {
        Self { holder: Some(Holder { name: node.into(), uid: Some(uid.into()) }), protected: true, ..self.released() }
    }

    pub fn committed_in(&self, boot: &str) -> Self {
        Self { committed: Some(boot.into()), degraded: None, clock: None, ..self.clone() }
    }

    pub fn degraded_by(&self, reason: Reason, retry: Retry) -> Self {
        Self { degraded: Some(DegradedMark { reason, retry }), ..self.clone() }
    }

    pub fn withdrawn_for(&self, why: &str) -> Self {
        Self { withdrawn: Some(why.into()), ..self.clone() }
    }

    /// Kept by its holder for another try, with the marks of the last one cleared.
    pub fn standing_by(&self) -> Self {
        Self { committed: None, degraded: None, clock: None, reoffered: true, ..self.clone() }
    }

    /// Without its holder. A withdrawn slot stays withdrawn, and so is not free again.
    pub fn released(&self) -> Self {
        Self { holder: None, reoffered: false, release_asked: false, protected: false, ..self.standing_by() }
    }

    /// The same slot at a new version, so that a write still on its way can no longer land.
    pub fn fenced(&self) -> Self {
        Self { fence: Some(self.version), ..self.clone() }
    }
}
