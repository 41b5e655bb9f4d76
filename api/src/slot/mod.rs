//! A slot: the right to take one node out of service. It is stored as a Lease.

mod changes;
mod lease;
mod state;

use jiff::Timestamp;

pub use self::state::State;
use crate::{NodeView, Pool, Reason, Retry, Revision, Version, names};

/// The mark of a ticket whose turn is over.
pub const USED: &str = "Used";
/// The mark that asks a failed holder to give its slot up, so that another node can go back.
pub const LENT: &str = "Lent";
/// For how long a node that is back in service still heeds the mark of an outage.
pub const AFTER_OUTAGE: std::time::Duration = std::time::Duration::from_secs(60);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Slot {
    pub name: String,
    pub version: Version,
    pub pool: String,
    pub pool_uid: Option<String>,
    /// The revision on offer.
    pub revision: Option<Revision>,
    pub terms: Terms,
    /// The UID of the Node that should take it next. This is a hint, and no promise rests on it.
    pub next: Option<String>,
    /// The node that committed this ticket, and so had one of the turns that `steps` allow. The
    /// coordinator enters that in the ledger before it deletes the Lease.
    pub spent_by: Option<String>,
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
    /// The coordinator has seen the API server away since the holder committed.
    pub interrupted: bool,
    /// What the coordinator has seen fail on nodes that are not updated since then, by the names
    /// that Verify has for it.
    pub fails_elsewhere: Vec<String>,
    /// What the API server answers the holder's writes of its Node, which then cannot say so
    /// itself.
    pub refusal: Option<String>,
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

/// Who may take a slot, and how often.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    /// It is a ticket: it ends with its turn. Otherwise it is open, and is used again and again.
    pub single_use: bool,
    /// The topology key, and the value that a node must have for it.
    pub zone: Option<(String, String)>,
    /// The one node that may take a ticket.
    pub node: Option<String>,
    /// The cluster's only schedulable node, if it has just one. Pods that it evicts can only come
    /// back to it.
    pub only_schedulable: Option<String>,
    /// The shared limit against which it counts, also once its pool is gone.
    pub shared_limit: Option<String>,
    /// The number of the trial that the ticket is for. It then serves for nothing else.
    pub trial: Option<u32>,
    /// The ticket is for a new node, which serves nobody, and so needs no window, gate or zone.
    pub for_new_node: bool,
}

impl Terms {
    /// The same terms, for one use by one node.
    pub fn as_ticket_for(&self, node: &str) -> Self {
        Self {
            single_use: true,
            node: Some(node.into()),
            ..self.clone()
        }
    }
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
pub enum Deadline {
    Drain,
    Reboot,
    Health,
}

impl Slot {
    /// A new, free slot.
    pub fn offer(pool: &Pool, number: usize) -> Self {
        Self::named(pool, Self::name_of(pool, number))
    }

    pub fn name_of(pool: &Pool, number: usize) -> String {
        format!("{}-slot-{number}", pool.name)
    }

    pub fn named(pool: &Pool, name: String) -> Self {
        Self {
            name,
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
        self.holder
            .as_ref()
            .is_some_and(|holder| holder.name == node)
    }

    pub fn holder_uid(&self) -> Option<&String> {
        self.holder.as_ref()?.uid.as_ref()
    }

    /// A held slot that does not say which Node holds it, or for what.
    pub fn is_unreadable(&self) -> bool {
        self.holder
            .as_ref()
            .is_some_and(|holder| holder.uid.is_none() || self.revision.is_none())
    }

    pub fn is_withdrawn(&self) -> bool {
        self.withdrawn.is_some() || self.terminating || self.is_unreadable()
    }

    /// Whether the slot allows a reboot into the pool's current revision.
    pub fn is_usable_for(&self, pool: &Pool) -> bool {
        pool.owns(self)
            && !self.is_withdrawn()
            && self.revision.is_some()
            && self.revision.as_ref() == pool.revision()
    }

    pub fn is_control_plane(&self) -> bool {
        self.name == names::CONTROL_PLANE_SLOT
    }

    /// Whether `node` may use the slot. Terms that are looser than the pool's rules date from
    /// before an edit.
    pub fn admits(&self, pool: &Pool, node: &NodeView) -> bool {
        let Ok(settings) = &pool.settings else {
            return false;
        };
        let (terms, rules) = (&self.terms, &settings.rules);
        if terms.for_new_node {
            return terms.node.as_ref() == Some(&node.name)
                && node.is_new()
                && !node.is_control_plane()
                && pool.step().is_none();
        }
        let zone = rules
            .topology_key
            .as_ref()
            .filter(|_| !self.is_control_plane())
            .map(|key| (key, node.zone(key)));
        let needs_ticket =
            !pool.gates().is_empty() || pool.step().is_some() || rules.shared_limit.is_some();
        self.is_control_plane() == node.is_control_plane()
            && terms.node.as_ref().is_none_or(|name| *name == node.name)
            && zone.is_none_or(|zone| {
                terms
                    .zone
                    .as_ref()
                    .is_some_and(|(key, value)| (key, value.as_str()) == zone)
            })
            && (self.is_ticket() || !needs_ticket)
    }

    pub fn is_ticket(&self) -> bool {
        self.terms.single_use
    }

    /// Whether the slot uses up nothing of `maxUnavailable` or a shared limit. A new node that has
    /// failed keeps its slot like any other, and from then on that counts.
    pub fn is_outside_budget(&self) -> bool {
        self.terms.for_new_node && self.degraded.is_none()
    }

    pub fn is_on_offer(&self) -> bool {
        self.state() == State::OnOffer
    }

    pub fn is_standing_by(&self) -> bool {
        self.state() == State::StandingBy
    }

    /// Whether the slot counts toward a halt of `pool`.
    pub fn counts_against(&self, pool: &Pool) -> bool {
        let (Some(mark), Some(of_slot), Some(current)) =
            (&self.degraded, &self.revision, pool.revision())
        else {
            return false;
        };
        self.is_held() && pool.owns(self) && current.inherits(of_slot, &mark.reason)
    }
}
