//! `sharedLimit`: the pools that name one take turns at its room.

use jiff::Timestamp;
use rollout_api::shared_limit::Shared;
use rollout_api::{NodeView, Slot};

use crate::offer::Share;
use crate::wait::{Away, Wait};
use crate::{Assessment, Cluster};

struct Claim<'r, 'a> {
    /// In the list of all pools.
    index: usize,
    pool: &'r Assessment<'a>,
    cost: Cost,
    wanted: usize,
    granted: usize,
}

impl Claim<'_, '_> {
    /// Whether it is for a node that has lost its slot, and is out already.
    fn is_for_mending(&self) -> bool {
        self.pool.offer.capacity.to_mend.is_some()
    }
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

/// Who uses a limit up.
struct Users<'a> {
    /// The holders of its slots, and the nodes that have yet to show that they are through.
    out: Vec<&'a str>,
    /// The nodes that have lost their slots, and are next in their pools.
    to_mend: Vec<&'a str>,
    /// The holders whose pool is gone.
    orphans: Vec<&'a str>,
    away: Vec<Away<'a>>,
    on_offer: usize,
}

/// The share of each pool that names a limit, after its index in `pools`.
pub fn shares<'a>(cluster: &Cluster<'a>, pools: &[Assessment<'a>]) -> Vec<(usize, Share<'a>)> {
    let limit_of =
        |pool: &Assessment<'a>| Shared::of(pool.roster.pool?, cluster.pools.iter().copied());
    let mut limits = Vec::from_iter(pools.iter().filter_map(limit_of));
    limits.sort_by_key(|limit| limit.name);
    limits.dedup_by_key(|limit| limit.name);
    let mut shares = Vec::new();
    for limit in limits {
        let names_it = |(_, pool): &(usize, &Assessment<'a>)| {
            limit_of(pool).is_some_and(|own| own.name == limit.name)
        };
        let sharing = Vec::from_iter(pools.iter().enumerate().filter(names_it));
        let users = users(cluster, &limit, &sharing);
        let mut claims = claims(&limit, &users, &sharing);
        grant(&limit, &users, &mut claims);
        let holders_out = users.orphans.len()
            + sharing
                .iter()
                .map(|(_, pool)| pool.roster.holders_out())
                .sum::<usize>();
        shares.extend(
            claims
                .iter()
                .map(|claim| (claim.index, share(&limit, &users, holders_out, claim))),
        );
    }
    shares
}

fn users<'a>(
    cluster: &Cluster<'a>,
    limit: &Shared,
    sharing: &[(usize, &Assessment<'a>)],
) -> Users<'a> {
    let slots = || {
        cluster
            .slots
            .iter()
            .copied()
            .filter(|slot| limit.covers(slot))
    };
    let holder = |slot: &'a Slot| Some(slot.holder.as_ref()?.name.as_str());
    let is_orphan = |slot: &&Slot| cluster.pools.iter().all(|pool| pool.name != slot.pool);
    let (mut out, mut away) = (Vec::from_iter(slots().filter_map(holder)), Vec::new());
    for (
        _,
        Assessment {
            roster,
            findings,
            offer,
            ..
        },
    ) in sharing
    {
        let is_mended_next = |name: &&str| {
            offer
                .capacity
                .to_mend
                .is_some_and(|node| node.name == *name)
        };
        out.extend(
            findings
                .slotless
                .iter()
                .copied()
                .filter(|name| !is_mended_next(name) && roster.held_by(name).is_none()),
        );
        out.extend(&offer.capacity.finishing);
        away.extend(offer.capacity.away.iter().copied());
    }
    let mut orphans = Vec::from_iter(slots().filter(is_orphan).filter_map(holder));
    out.sort_unstable();
    orphans.sort_unstable();
    let to_mend = sharing
        .iter()
        .filter_map(|(_, pool)| pool.offer.capacity.to_mend);
    Users {
        out,
        to_mend: to_mend.map(|node| node.name.as_str()).collect(),
        orphans,
        away,
        on_offer: slots().filter(|slot| slot.is_on_offer()).count(),
    }
}

fn claims<'r, 'a>(
    limit: &Shared,
    users: &Users,
    sharing: &[(usize, &'r Assessment<'a>)],
) -> Vec<Claim<'r, 'a>> {
    let is_full = !users.away.is_empty() && users.out.len() + users.away.len() >= limit.most;
    let cost_of = |pool: &Assessment| {
        if pool.roster.pool.is_some_and(|pool| pool.undone().is_some())
            || pool.offer.terms.trial.is_some()
        {
            Cost::WayBack
        } else if is_full && pool.offer.has_taker_that_is_away() {
            Cost::OwnTurn
        } else {
            Cost::OneMoreOut
        }
    };
    // A node that is NotReady, or has missed a call, may be dead. It has room only while no other that
    // could have some wants any.
    let is_any_alive = sharing.iter().any(|(_, pool)| {
        let cost = cost_of(pool);
        (!is_full || cost != Cost::OneMoreOut) && wanted(pool, cost, true) > 0
    });
    let claim = |&(index, pool): &(usize, &'r Assessment<'a>)| {
        let cost = cost_of(pool);
        Claim {
            index,
            pool,
            cost,
            wanted: wanted(pool, cost, is_any_alive),
            granted: 0,
        }
    };
    sharing.iter().map(claim).collect()
}

/// Room is given only to a pool that has nodes to use it.
fn wanted(
    Assessment {
        roster,
        offer,
        ledger,
        ..
    }: &Assessment,
    cost: Cost,
    only_if_alive: bool,
) -> usize {
    let seems_alive = |node: &NodeView| {
        offer.reserved_for.is_some() || (node.ready && ledger.missed_call(&node.name).is_none())
    };
    let takers = offer
        .takers()
        .filter(|node| !only_if_alive || seems_alive(node));
    let takers = match cost {
        Cost::OwnTurn => takers.filter(|node| offer.is_away(node)).take(1).count(),
        Cost::OneMoreOut | Cost::WayBack => takers.count(),
    };
    offer.room(roster, offer.steps.turns_left).min(takers)
}

fn grant(limit: &Shared, users: &Users, claims: &mut [Claim]) {
    // The room of a node that is to be mended goes to no other, whether or not it can use it yet.
    let set_aside = |claims: &[Claim]| {
        let waiting = claims
            .iter()
            .filter(|claim| claim.is_for_mending() && claim.granted == 0);
        waiting.count()
    };
    let usable = |claim: &Claim, room: usize, set_aside: usize| {
        let room = if claim.is_for_mending() {
            room
        } else {
            room.saturating_sub(set_aside)
        };
        match claim.cost {
            Cost::OneMoreOut => room.saturating_sub(users.away.len()),
            Cost::OwnTurn | Cost::WayBack => room,
        }
    };
    // Each pool first keeps what it has on offer and still wants.
    let mut room = limit.most.saturating_sub(users.out.len());
    // A slot that seems free may have been taken, so its room goes to another pool only once it is deleted.
    let mut spare = room.saturating_sub(users.on_offer);
    for index in 0..claims.len() {
        let (set_aside, claim) = (set_aside(claims), &mut claims[index]);
        let on_offer = claim
            .pool
            .roster
            .free
            .iter()
            .filter(|slot| slot.is_on_offer())
            .count();
        claim.granted = on_offer
            .min(claim.wanted)
            .min(usable(claim, room, set_aside));
        room -= claim.granted;
    }
    // The rest goes to the pool with the fewest nodes out, and among those to the one that has waited longest.
    claims.sort_by_cached_key(|claim| last_update(claim.pool));
    loop {
        let set_aside = set_aside(claims);
        let wanting = claims
            .iter_mut()
            .filter(|claim| claim.granted < claim.wanted && usable(claim, spare, set_aside) > 0);
        let Some(claim) = wanting.min_by_key(|claim| claim.pool.roster.held.len() + claim.granted)
        else {
            break;
        };
        claim.granted += 1;
        spare -= 1;
    }
}

fn last_update(pool: &Assessment) -> Option<Timestamp> {
    pool.roster
        .members
        .iter()
        .filter_map(|member| member.node.report.get()?.verified_at)
        .max()
}

fn share<'a>(
    limit: &Shared<'a>,
    users: &Users<'a>,
    holders_out: usize,
    claim: &Claim,
) -> Share<'a> {
    let held = claim.pool.roster.held.len();
    let do_away_nodes_count = claim.cost != Cost::WayBack && !users.away.is_empty();
    let reoffers =
        do_away_nodes_count.then(|| limit.most.saturating_sub(holders_out + users.away.len()));
    let is_short = claim.granted < claim.wanted || (reoffers == Some(0) && held > 0);
    let wait = is_short.then(|| Wait::SharedLimit {
        name: limit.name,
        most: limit.most,
        out: [&users.out[..], &users.to_mend].concat(),
        orphans: users.orphans.clone(),
        away: users.away.clone(),
    });
    Share {
        slots: held + claim.granted,
        is_for_away_nodes: claim.cost == Cost::OwnTurn,
        reoffers,
        wait,
    }
}
