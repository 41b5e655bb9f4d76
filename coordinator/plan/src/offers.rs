//! Which free slots a pool has.

use std::collections::HashSet;

use rollout_api::{Slot, status};

use crate::health::Findings;
use crate::roster::Roster;
use crate::{Plan, Write};

/// A `maxUnavailable` beyond both this and the number of members would only fill etcd with Leases.
const MOST_SPARE_SLOTS: usize = 100;

/// Why no reboot may start in this pool. It becomes the mark on the slots that are held.
pub fn closed(roster: &Roster, findings: &Findings) -> Option<&'static str> {
    match roster.settings() {
        None if roster.pool.is_none() => Some("PoolDeleted"),
        None => Some(status::INVALID_SPEC),
        Some(_) if findings.halted => Some(status::HALTED),
        Some(settings) if settings.paused => Some(status::PAUSED),
        Some(_) => None,
    }
}

pub fn plan(roster: &Roster, closed: Option<&str>, leases: &[&Slot], plan: &mut Plan) {
    let offering = roster.pool.filter(|pool| closed.is_none() && pool.revision().is_some());
    let allowed = offering.map_or(0, |_| roster.allowed().min(roster.members.len().max(MOST_SPARE_SLOTS)));
    let mut wanted = allowed.saturating_sub(roster.seats.len());

    for slot in roster.free.iter().copied() {
        let keep = wanted > 0 && roster.owns(slot) && !slot.is_withdrawn();
        wanted -= usize::from(keep);
        if slot.released() != *slot {
            // Someone removed the holder by hand. The finalizer would keep the Lease from being deleted.
            plan.update(slot.released(), "cleared of its last holder's marks", None);
        } else if !keep && !slot.terminating {
            plan.writes.push(Write::Delete { name: slot.name.clone(), version: slot.version });
        } else if keep && slot.revision.as_ref() != roster.revision() {
            let offer = Slot { revision: roster.revision().cloned(), ..slot.clone() };
            plan.update(offer, "offered for the new revision", None);
        }
    }

    // The lowest unused names: a coordinator that has not yet seen its last offers makes the same ones again.
    let Some(pool) = offering.filter(|_| wanted > 0) else { return };
    let used: HashSet<&str> = leases.iter().map(|slot| slot.name.as_str()).collect();
    let unused = (0..).map(|number| Slot::offer(pool, number)).filter(|slot| !used.contains(slot.name.as_str()));
    plan.writes.extend(unused.take(wanted).map(Write::Offer));
}
