//! `sharedLimit`: the pools that name one take turns at its room.

use rollout_api::shared_limit::Shared;
use rollout_api::{Pool, Slot};

use crate::wait::Wait;
use crate::{Assessment, Cluster};

struct Claim<'r, 'a> {
    it: &'r mut Assessment<'a>,
    wanted: usize,
    granted: usize,
}

pub fn award<'a>(cluster: &Cluster<'a>, pools: &mut [Assessment<'a>]) {
    let of = |pool: Option<&'a Pool>| Shared::of(pool?, cluster.pools.iter().copied());
    let mut limits = Vec::from_iter(pools.iter().filter_map(|it| of(it.roster.pool)));
    limits.sort_by_key(|it| it.name);
    limits.dedup_by_key(|it| it.name);
    for limit in limits {
        let shares = |it: &&mut Assessment<'a>| of(it.roster.pool).is_some_and(|own| own.name == limit.name);
        // A node that is NotReady may be dead, so it has room only while no other wants any.
        let are_ready = pools.iter_mut().filter(shares).any(|it| wanted(it, true) > 0);
        let claims = pools.iter_mut().filter(shares).map(|it| Claim { wanted: wanted(it, are_ready), granted: 0, it });
        share_out(cluster, &limit, claims.collect());
    }
}

fn is_on_offer(slot: &Slot) -> bool {
    !slot.is_held() && !slot.is_withdrawn()
}

/// Room is given only to a pool that has nodes to use it.
fn wanted(Assessment { roster, offer, .. }: &Assessment, only_ready: bool) -> usize {
    let turn = &offer.control_plane;
    let ready = offer
        .line
        .iter()
        .filter(|node| (node.ready || !only_ready) && node.is_control_plane() == turn.goes_first)
        .count();
    let takers = ready.max(offer.again.is_some().into());
    offer.room(roster).min(if turn.goes_first { takers.min(turn.terms.is_some().into()) } else { takers })
}

fn share_out<'a>(cluster: &Cluster<'a>, limit: &Shared<'a>, mut claims: Vec<Claim<'_, 'a>>) {
    let slots = || cluster.slots.iter().copied().filter(|slot| limit.covers(slot));
    let holders = |is_meant: &dyn Fn(&Slot) -> bool| {
        let names = slots().filter(|slot| is_meant(slot)).filter_map(|slot| Some(slot.holder.as_ref()?.name.as_str()));
        let mut names = Vec::from_iter(names);
        names.sort_unstable();
        names
    };
    let (out, orphans) = (holders(&|_| true), holders(&|slot| cluster.pools.iter().all(|pool| pool.name != slot.pool)));
    let mut room = limit.most.saturating_sub(out.len());
    // A slot that seems free may have been taken, so its room goes to another pool only once it is deleted.
    let mut spare = room.saturating_sub(slots().filter(|slot| is_on_offer(slot)).count());
    for claim in &mut claims {
        claim.granted =
            claim.it.roster.free.iter().filter(|slot| is_on_offer(slot)).count().min(claim.wanted).min(room);
        room -= claim.granted;
    }
    claims.sort_by_cached_key(|claim| {
        claim.it.roster.members.iter().filter_map(|member| member.node.report.get()?.verified_at).max()
    });
    while spare > 0 {
        let hungry = claims.iter_mut().filter(|claim| claim.granted < claim.wanted);
        let Some(claim) = hungry.min_by_key(|claim| claim.it.roster.seats.len() + claim.granted) else { break };
        (claim.granted, spare) = (claim.granted + 1, spare - 1);
    }
    for Claim { it, wanted, granted } in claims {
        it.offer.allowed = it.offer.allowed.min(it.roster.seats.len() + granted);
        it.offer.waits.extend((granted < wanted).then(|| Wait::SharedLimit {
            name: limit.name,
            most: limit.most,
            out: out.clone(),
            orphans: orphans.clone(),
        }));
    }
}
