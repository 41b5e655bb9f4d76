//! `sharedLimit`: the pools that name one take turns at its room.

use rollout_api::shared_limit::Shared;
use rollout_api::{Pool, Slot};

use crate::wait::{Away, Wait};
use crate::{Assessment, Cluster};

struct Claim<'r, 'a> {
    it: &'r mut Assessment<'a>,
    cost: Cost,
    wanted: usize,
    granted: usize,
}

/// What a pool's next turn has to do with the nodes that are away.
#[derive(Clone, Copy, PartialEq)]
enum Cost {
    OneMoreOut,
    /// It is for one of them.
    OwnTurn,
    /// They do not hold it up.
    WayBack,
}

pub fn award<'a>(cluster: &Cluster<'a>, pools: &mut [Assessment<'a>]) {
    let of = |pool: Option<&'a Pool>| Shared::of(pool?, cluster.pools.iter().copied());
    let mut limits = Vec::from_iter(pools.iter().filter_map(|it| of(it.roster.pool)));
    limits.sort_by_key(|it| it.name);
    limits.dedup_by_key(|it| it.name);
    for limit in limits {
        let shares = |it: &&mut Assessment<'a>| of(it.roster.pool).is_some_and(|own| own.name == limit.name);
        let mut sharing: Vec<&mut Assessment<'a>> = pools.iter_mut().filter(shares).collect();
        let away: Vec<Away> = sharing.iter().flat_map(|pool| pool.offer.away.clone()).collect();
        let held = cluster.slots.iter().filter(|slot| slot.is_held() && limit.covers(slot)).count();
        let is_full = !away.is_empty() && held + away.len() >= limit.most;
        let is_undone = |pool: &Assessment| pool.roster.pool.is_some_and(|pool| pool.undone().is_some());
        let costs: Vec<Cost> = (sharing.iter_mut())
            .map(|pool| match is_undone(pool) {
                true => Cost::WayBack,
                false if is_full && pool.offer.keep_to_nodes_that_are_away() => Cost::OwnTurn,
                false => Cost::OneMoreOut,
            })
            .collect();
        // A node that is NotReady may be dead, so it has room only while no other that could have some wants any.
        let can_have_room = |cost: Cost| !is_full || cost != Cost::OneMoreOut;
        let are_ready = sharing.iter().zip(&costs).any(|(pool, cost)| can_have_room(*cost) && wanted(pool, true) > 0);
        let claims = sharing.into_iter().zip(costs).map(|(it, cost)| {
            let wanted = wanted(it, are_ready).min(if cost == Cost::OwnTurn { 1 } else { usize::MAX });
            Claim { it, cost, wanted, granted: 0 }
        });
        share_out(cluster, &limit, &away, claims.collect());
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

fn share_out<'a>(cluster: &Cluster<'a>, limit: &Shared<'a>, away: &[Away<'a>], mut claims: Vec<Claim<'_, 'a>>) {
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
    // What is left once the nodes that are away have had their part.
    let usable =
        |cost: Cost, room: usize| if cost == Cost::OneMoreOut { room.saturating_sub(away.len()) } else { room };
    for claim in &mut claims {
        let on_offer = claim.it.roster.free.iter().filter(|slot| is_on_offer(slot)).count();
        claim.granted = on_offer.min(claim.wanted).min(usable(claim.cost, room));
        room -= claim.granted;
    }
    claims.sort_by_cached_key(|claim| {
        claim.it.roster.members.iter().filter_map(|member| member.node.report.get()?.verified_at).max()
    });
    loop {
        let hungry = claims.iter_mut().filter(|claim| claim.granted < claim.wanted && usable(claim.cost, spare) > 0);
        let Some(claim) = hungry.min_by_key(|claim| claim.it.roster.seats.len() + claim.granted) else { break };
        (claim.granted, spare) = (claim.granted + 1, spare - 1);
    }
    let working: usize = claims.iter().map(|claim| claim.it.roster.holders_out()).sum::<usize>() + orphans.len();
    for Claim { it, cost, wanted, granted } in claims {
        it.offer.allowed = it.offer.allowed.min(it.roster.seats.len() + granted);
        let mut is_short = granted < wanted;
        if cost != Cost::WayBack && !away.is_empty() {
            let left = limit.most.saturating_sub(working + away.len());
            it.offer.second_tries = it.offer.second_tries.min(left);
            is_short |= left == 0 && !it.roster.seats.is_empty();
        }
        it.offer.waits.extend(is_short.then(|| Wait::SharedLimit {
            name: limit.name,
            most: limit.most,
            out: out.clone(),
            orphans: orphans.clone(),
            away: away.to_vec(),
        }));
    }
}
