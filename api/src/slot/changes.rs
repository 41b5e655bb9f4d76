//! The changes of a slot. Each returns the slot as it should become, and its write is conditional
//! on `version`.

use super::{DegradedMark, Holder, Slot, USED};
use crate::{Reason, Retry};

impl Slot {
    pub fn taken(&self, node: &str, uid: &str) -> Self {
        Self {
            holder: Some(Holder {
                name: node.into(),
                uid: Some(uid.into()),
            }),
            protected: true,
            ..self.vacated()
        }
    }

    pub fn committed_in(&self, boot: &str) -> Self {
        let spent_by = self
            .holder
            .as_ref()
            .filter(|_| self.is_ticket())
            .map(|holder| holder.name.clone());
        Self {
            committed: Some(boot.into()),
            spent_by,
            degraded: None,
            clock: None,
            interrupted: false,
            fails_elsewhere: Vec::new(),
            ..self.clone()
        }
    }

    pub fn degraded_by(&self, reason: Reason, retry: Retry) -> Self {
        Self {
            degraded: Some(DegradedMark { reason, retry }),
            ..self.clone()
        }
    }

    pub fn withdrawn_for(&self, why: &str) -> Self {
        Self {
            withdrawn: Some(why.into()),
            ..self.clone()
        }
    }

    /// Kept by its holder for another try, with the marks of the last one cleared.
    pub fn standing_by(&self) -> Self {
        Self {
            committed: None,
            degraded: None,
            clock: None,
            interrupted: false,
            fails_elsewhere: Vec::new(),
            reoffered: true,
            ..self.clone()
        }
    }

    /// Without its holder. A withdrawn slot is not free again, and nor is a ticket.
    pub fn released(&self) -> Self {
        let withdrawn = match &self.withdrawn {
            None if self.is_ticket() => Some(USED.into()),
            withdrawn => withdrawn.clone(),
        };
        Self {
            withdrawn,
            ..self.vacated()
        }
    }

    /// With no trace of a holder.
    pub fn vacated(&self) -> Self {
        let cleared = Self {
            holder: None,
            refusal: None,
            ..self.standing_by()
        };
        Self {
            reoffered: false,
            release_asked: false,
            protected: false,
            ..cleared
        }
    }

    /// The same slot at a new version, so that a write still on its way can no longer land.
    pub fn fenced(&self) -> Self {
        Self {
            fence: Some(self.version),
            ..self.clone()
        }
    }
}
