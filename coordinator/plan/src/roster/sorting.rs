//! Sorts the cluster's Nodes and slots by pool.

use std::collections::{BTreeMap, HashMap};

use rollout_api::{NodeView, Pool, Slot, membership};

use super::{Held, Member, Roster};
use crate::Cluster;
use crate::quorum;

/// By the name of the pool.
type Rosters<'a> = BTreeMap<&'a str, Roster<'a>>;

impl<'a> Roster<'a> {
    /// One roster for each pool, and one for each pool that is gone and has left slots behind.
    pub fn of(cluster: &Cluster<'a>) -> impl Iterator<Item = Self> + use<'a> {
        let pools: Vec<&Pool> = cluster
            .pools
            .iter()
            .copied()
            .filter(|pool| !pool.deleting)
            .collect();
        let mut rosters = Rosters::new();
        for &pool in &pools {
            let answers = cluster.answers_for(pool);
            let roster = Self {
                name: &pool.name,
                pool: Some(pool),
                has_new_revision: cluster.new_revisions.contains(&pool.name.as_str()),
                answers,
                outage: cluster.outage,
                ..Self::default()
            };
            rosters.insert(&pool.name, roster);
        }
        let slot_of = add_slots(&mut rosters, cluster);
        for &node in &cluster.nodes {
            let slot = if node.is_excluded() {
                None
            } else {
                slot_of.get(node.name.as_str()).copied()
            };
            add_node(&mut rosters, &pools, node, slot);
        }
        rosters.into_values().map(Self::sorted)
    }

    /// Caches have no order, and a status must not change with it.
    fn sorted(mut self) -> Self {
        self.members.sort_by_key(|member| &member.node.name);
        self.held.sort_by_key(|held| held.holder);
        self.free.sort_by_key(|slot| (slot.name.len(), &slot.name));
        self.arriving.sort_unstable();
        self.excluded.sort_by_key(|node| &node.name);
        self
    }
}

/// Returns the slot that each Node holds, by the Node's name.
fn add_slots<'a>(rosters: &mut Rosters<'a>, cluster: &Cluster<'a>) -> HashMap<&'a str, &'a Slot> {
    let nodes: HashMap<&str, &NodeView> = cluster
        .nodes
        .iter()
        .map(|node| (node.name.as_str(), *node))
        .collect();
    let mut slot_of: HashMap<&str, &Slot> = HashMap::new();
    for slot in cluster
        .slots
        .iter()
        .copied()
        .filter(|slot| !slot.pool.is_empty())
    {
        let roster = rosters.entry(&slot.pool).or_insert_with(|| Roster {
            name: &slot.pool,
            ..Roster::default()
        });
        let Some(holder) = &slot.holder else {
            if slot.terms.for_new_node {
                roster.free_for_new_nodes.push(slot);
            } else {
                roster.free.push(slot);
            }
            continue;
        };
        let held = Held {
            slot,
            holder: &holder.name,
            node_of_that_name: nodes.get(holder.name.as_str()).copied(),
            takes_api_away: slot.is_control_plane()
                && quorum::takes_api_away(
                    &quorum::servers(cluster.nodes.iter().copied()),
                    &holder.name,
                ),
        };
        if held.node().is_some() {
            slot_of.insert(held.holder, slot);
        }
        if slot.is_outside_budget() {
            roster.held_by_new_nodes.push(held);
        } else {
            roster.held.push(held);
        }
    }
    slot_of
}

fn add_node<'a>(
    rosters: &mut Rosters<'a>,
    pools: &[&'a Pool],
    node: &'a NodeView,
    slot: Option<&'a Slot>,
) {
    let Some(own) = membership::pool_of(node, slot, pools.iter().copied()) else {
        return;
    };
    let Some(roster) = rosters.get_mut(own.name.as_str()) else {
        return;
    };
    if node.is_excluded() {
        roster.excluded.push(node);
        return;
    }
    roster.members.push(Member { node, slot });
    let selecting: Vec<&Pool> = pools
        .iter()
        .copied()
        .filter(|pool| pool.selects(&node.labels))
        .collect();
    for pool in &selecting {
        let Some(roster) = rosters.get_mut(pool.name.as_str()) else {
            continue;
        };
        for other in selecting.iter().filter(|other| other.name != pool.name) {
            roster
                .overlaps
                .entry(&other.name)
                .or_default()
                .insert(&node.name);
        }
        if selecting.len() == 1 && pool.name != own.name {
            roster.arriving.push(&node.name);
        }
    }
}
