//! Assesses each pool, and then settles what pools share: limits, and the control plane's turn.

use jiff::Timestamp;

use crate::assessment::{Assessment, assess_one};
use crate::roster::Roster;
use crate::rules::shared_limit;
use crate::{Cluster, Plan, standstill};

/// One for each name that a pool or a slot goes by.
pub fn assess<'a>(cluster: &Cluster<'a>, now: Timestamp, plan: &mut Plan) -> Vec<Assessment<'a>> {
    let mut pools =
        Vec::from_iter(Roster::of(cluster).map(|roster| assess_one(cluster, roster, now, plan)));
    for (index, share) in shared_limit::shares(cluster, &pools) {
        pools[index].offer.keep_to(share);
    }
    let winner = pool_with_the_turn(&pools);
    for pool in &mut pools {
        if let Some(winner) = winner.filter(|winner| *winner != pool.roster.name) {
            pool.offer.leave_control_plane_to(winner, &pool.roster);
        }
        pool.progress = standstill::watch(cluster, pool, now, plan);
    }
    pools
}

/// Which of the pools that want the cluster's one slot may offer it. The one that offers it now keeps
/// it, unless its node has not come for it.
fn pool_with_the_turn<'a>(pools: &[Assessment<'a>]) -> Option<&'a str> {
    let wanting = pools
        .iter()
        .filter(|pool| pool.offer.wants_control_plane_slot(&pool.roster));
    let winner = wanting.min_by_key(
        |Assessment {
             roster,
             offer,
             ledger,
             ..
         }| {
            let has_missed_call = offer
                .takers()
                .next()
                .is_some_and(|node| ledger.missed_call(&node.name).is_some());
            let offers_it_now = roster.free.iter().any(|slot| slot.is_control_plane());
            (has_missed_call, !offers_it_now)
        },
    );
    winner.map(|pool| pool.roster.name)
}
