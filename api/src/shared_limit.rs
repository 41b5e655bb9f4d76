//! `sharedLimit`: one budget for several pools. The coordinator and each agent count it in the same
//! way.

use crate::{Pool, Slot};

pub struct Shared<'a> {
    pub name: &'a str,
    /// The smallest value that any of its pools gives.
    pub most: usize,
    pools: Vec<&'a str>,
}

impl<'a> Shared<'a> {
    /// The limit that `pool` names, among `all` pools.
    pub fn of(pool: &'a Pool, all: impl Iterator<Item = &'a Pool>) -> Option<Self> {
        let limit = |pool: &'a Pool| pool.settings.as_ref().ok()?.rules.shared_limit.as_ref();
        let own = limit(pool)?;
        let mut shared = Self {
            name: &own.name,
            most: own.max_unavailable.into(),
            pools: Vec::new(),
        };
        for pool in all {
            let Some(limit) = limit(pool).filter(|limit| limit.name == own.name) else {
                continue;
            };
            shared.most = shared.most.min(limit.max_unavailable.into());
            shared.pools.push(&pool.name);
        }
        Some(shared)
    }

    pub fn covers(&self, slot: &Slot) -> bool {
        let is_under_it = self.pools.contains(&slot.pool.as_str())
            || slot.terms.shared_limit.as_deref() == Some(self.name);
        is_under_it && !slot.is_outside_budget()
    }
}
