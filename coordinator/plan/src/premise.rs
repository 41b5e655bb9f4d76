//! An object's version guards a write against changes of that object only. A write that frees the way
//! also rests on a pool, a Node or a ledger, and a stale cache of those must not be enough for it.

use rollout_api::{NodeView, Pool, Revision, Version, names};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Premise {
    pub pool: String,
    /// `None` if the write rests on no Node.
    pub node: Option<String>,
    /// The version of the pool's ledger, if the write rests on that.
    pub ledger: Option<Version>,
    /// Each is `None` for an object that did not exist.
    pool_was: Option<PoolFacts>,
    node_was: Option<NodeFacts>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct PoolFacts {
    uid: String,
    generation: i64,
    retry: Option<String>,
    revision: Option<Revision>,
    is_paused_by_annotation: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct NodeFacts {
    uid: String,
    is_excluded: bool,
    retry: Option<String>,
}

impl Premise {
    /// That the pool of this name is still as `pool` shows it, or still does not exist.
    pub(crate) fn of_pool(name: &str, pool: Option<&Pool>) -> Self {
        Self {
            pool: name.into(),
            node: None,
            ledger: None,
            pool_was: pool_facts(pool),
            node_was: None,
        }
    }

    /// The same for a Node too.
    pub(crate) fn and_node(self, name: &str, node: Option<&NodeView>) -> Self {
        Self {
            node: Some(name.into()),
            node_was: node.map(node_facts),
            ..self
        }
    }

    pub(crate) fn and_ledger(self, version: Option<Version>) -> Self {
        Self {
            ledger: version,
            ..self
        }
    }

    /// Takes what the premise names as just read, with `None` for an object that does not exist.
    pub fn holds(
        &self,
        pool: Option<&Pool>,
        node: Option<&NodeView>,
        ledger: Option<Version>,
    ) -> bool {
        self.pool_was == pool_facts(pool)
            && self.node_was == node.map(node_facts)
            && (self.ledger.is_none() || self.ledger == ledger)
    }
}

fn pool_facts(pool: Option<&Pool>) -> Option<PoolFacts> {
    let pool = pool.filter(|pool| !pool.deleting)?;
    Some(PoolFacts {
        uid: pool.uid.clone(),
        generation: pool.generation,
        retry: pool.retry.clone(),
        revision: pool.revision().cloned(),
        is_paused_by_annotation: pool.paused_by_annotation,
    })
}

fn node_facts(node: &NodeView) -> NodeFacts {
    NodeFacts {
        uid: node.uid.clone(),
        is_excluded: node.is_excluded(),
        retry: node.annotations.get(names::RETRY).cloned(),
    }
}
