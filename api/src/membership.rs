//! Which pool a node belongs to.

use crate::{NodeView, Pool, Slot};

/// The pool whose slot the node holds, else the one that its report names while that still selects
/// it, else the oldest that selects it. So a new pool or a changed label never moves a node in the
/// middle of a cycle.
pub fn pool_of<'a>(
    node: &NodeView,
    held: Option<&Slot>,
    pools: impl Iterator<Item = &'a Pool> + Clone,
) -> Option<&'a Pool> {
    let selecting = pools.clone().filter(|pool| pool.selects(&node.labels));
    held.and_then(|slot| pools.clone().find(|pool| !pool.deleting && pool.owns(slot)))
        .or_else(|| {
            selecting.clone().find(|pool| {
                node.report
                    .get()
                    .is_some_and(|report| report.pool == pool.name)
            })
        })
        .or_else(|| selecting.min_by_key(|pool| (pool.created, &pool.name)))
}
