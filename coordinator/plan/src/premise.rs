//! A Lease's version guards a write against changes of that Lease only. A write that frees the way also rests on a
//! pool and a Node, and a stale cache of either must not be enough for it.

use rollout_api::{NodeView, Pool, Revision, names};

/// Its UID, generation, retry and revision, and whether the annotation pauses it.
type PoolFacts = (String, i64, Option<String>, Option<Revision>, bool);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Premise {
    pub pool: String,
    /// Empty if the write rests on no Node.
    pub node: String,
    pool_was: Option<PoolFacts>,
    node_was: Option<(String, bool, Option<String>)>,
}

impl Premise {
    pub(crate) fn new(pool_name: &str, node_name: &str, pool: Option<&Pool>, node: Option<&NodeView>) -> Self {
        let pool = pool.filter(|pool| !pool.deleting);
        let facts = |it: &Pool| {
            (it.uid.clone(), it.generation, it.retry.clone(), it.revision().cloned(), it.paused_by_annotation)
        };
        Self {
            pool: pool_name.into(),
            node: node_name.into(),
            pool_was: pool.map(facts),
            node_was: node.map(|it| (it.uid.clone(), it.is_excluded(), it.annotations.get(names::RETRY).cloned())),
        }
    }

    /// Takes the pool and the Node of these names as just read, or `None` for one that does not exist.
    pub fn holds(&self, pool: Option<&Pool>, node: Option<&NodeView>) -> bool {
        *self == Self::new(&self.pool, &self.node, pool, node)
    }
}
