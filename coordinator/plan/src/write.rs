//! The writes that a plan asks for.

use std::time::Duration;

use rollout_api::{PoolStatus, Slot, Version};

use crate::Premise;
use crate::ledger::{Ledger, Stored};
use crate::news::News;

#[derive(Clone, Debug, PartialEq)]
#[allow(
    clippy::large_enum_variant,
    reason = "a plan holds few writes, and not for long"
)]
pub enum Write {
    /// Create the Lease of a free slot.
    Offer { slot: Slot, premises: Vec<Premise> },
    /// Delete the Lease of a free slot, if it is still at `version`.
    Delete {
        name: String,
        version: Version,
        premises: Vec<Premise>,
    },
    /// Make the Lease say this, if it is still at the slot's version.
    Update {
        slot: Box<Slot>,
        change: Change,
        premises: Vec<Premise>,
    },
    /// Give the Node the taint of one that is still to reboot in `pool`, or take that away.
    Taint { node: String, pool: Option<String> },
    /// Lift the taint of a new node, if its Node still has this UID, and tell `news` of it.
    Admit {
        node: String,
        uid: String,
        pool: Option<String>,
        news: News,
    },
    /// Store the pool's ledger, if what is stored is still `over`.
    Ledger {
        pool: String,
        ledger: Ledger,
        over: Option<Stored>,
        premises: Vec<Premise>,
    },
    /// Replace the pool's status, if the pool is still at `version`.
    Status {
        pool: String,
        version: Version,
        status: Box<PoolStatus>,
        /// Set if only counts have changed. [`crate::Timing`] then holds the write back until the last
        /// one of this pool is so old.
        spacing: Option<Duration>,
    },
}

impl Write {
    /// What the driver has to confirm first, past every cache. If any is false, it drops the write.
    pub fn premises(&self) -> &[Premise] {
        match self {
            Self::Offer { premises, .. }
            | Self::Delete { premises, .. }
            | Self::Update { premises, .. }
            | Self::Ledger { premises, .. } => premises,
            Self::Taint { .. } | Self::Admit { .. } | Self::Status { .. } => &[],
        }
    }
}

/// What an update does to a slot. Its text completes "slot NAME is", for the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Change {
    /// It only starts the holder's clock, or names the next holder. [`crate::Timing`] puts it off
    /// for a moment.
    #[strum(to_string = "timed")]
    Timed,
    /// It names a node for a free slot, and takes the slot from nobody who could have had it. In a
    /// large pool, [`crate::Timing`] spaces these.
    #[strum(to_string = "meant for the next node")]
    Called,
    #[strum(to_string = "meant for another node, as the first has not come")]
    PassedOn,
    #[strum(to_string = "offered on new terms")]
    NewTerms,
    #[strum(to_string = "cleared of its last holder's marks")]
    Cleared,
    #[strum(to_string = "for this one use")]
    MadeTicket,
    #[strum(to_string = "offered again to its holder")]
    OfferedAgain,
    #[strum(to_string = "withdrawn")]
    Withdrawn,
    #[strum(to_string = "to be lent to a node that goes back")]
    Lent,
    #[strum(to_string = "marked with what fails on nodes that are not updated")]
    ToldOfOthers,
    #[strum(to_string = "reclaimed")]
    Reclaimed,
    #[strum(to_string = "timed anew after an outage")]
    TimedAnew,
    #[strum(to_string = "degraded, as its holder's Node is gone")]
    HolderGone,
    #[strum(to_string = "degraded, as its holder is late")]
    HolderLate,
}
