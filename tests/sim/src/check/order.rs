//! Who goes when: the control plane, groups, zones, shared limits and dependencies.

use rollout_api::crd::NotReadyNodes;
use rollout_api::names::CORDON;
use rollout_api::{Digest, NodeView, Pool, Slot, Version};

use super::Rule;
use super::history::is_done;
use crate::milestone::Milestone;
use crate::setup::{CONTROL_PLANE, GROUP, ZONE};
use crate::{Image, World};

impl World {
    /// Of a node that a cycle has just taken out of service.
    pub(super) fn check_company(&mut self, host: usize, pool: &str) {
        // Excuse: a person changed the node's role or zone after the agent had read it for its cycle.
        let labels = |host: usize| {
            Some(&self.machines[host])
                .filter(|it| !it.witness.relabelled)
                .map(|it| &it.labels)
        };
        let Some(own) = labels(host) else { return };
        let is_zoned = self.api.specs[pool].rollout.topology_key.is_some();
        let (mut beside_control_plane, mut beside_zone) = (false, false);
        for other in (0..self.machines.len())
            .filter(|other| *other != host && self.machines[*other].witness.out)
        {
            let (Some(theirs), Some(slot)) = (labels(other), self.slot_of(other)) else {
                continue;
            };
            match [own, theirs].map(|labels| labels.contains_key(CONTROL_PLANE)) {
                [true, true] => beside_control_plane = true,
                [false, false] => {
                    beside_zone |= !slot.terms.for_new_node
                        && is_zoned
                        && slot.pool == pool
                        && own.get(ZONE) != theirs.get(ZONE)
                }
                _ => {}
            }
        }
        self.require_of(
            host,
            !beside_control_plane,
            Rule::ControlPlane,
            "goes out beside another control-plane node",
        );
        self.require_of(
            host,
            !beside_zone,
            Rule::Zones,
            "goes out beside a node of another zone",
        );
    }

    /// The same. Every pool of a run names the same limit, if any does.
    pub(super) fn check_shared_limit(&mut self, host: usize) {
        let Some(limit) = &self.setup.spec.rollout.shared_limit else {
            return;
        };
        let out = (0..self.machines.len())
            .filter(|it| self.machines[*it].witness.out)
            .filter_map(|it| self.slot_of(it))
            .filter(|slot| !slot.terms.for_new_node);
        let is_within = out.count() <= limit.max_unavailable.into();
        self.reached.add_if(
            self.api.pools.values().all(|it| it.waiting() > 0) && self.api.pools.len() > 1,
            Milestone::SharedByTwo,
        );
        self.require_of(
            host,
            is_within,
            Rule::SharedLimit,
            "cordons beyond the shared limit",
        );
    }

    /// The label is the number of the group, and the rest follow.
    fn group(&self, host: usize) -> &str {
        self.machines[host]
            .labels
            .get(GROUP)
            .map_or("rest", |group| group)
    }

    /// Of a commit. Excuse: what has changed since the version that the offer rests on.
    pub(super) fn check_order(&mut self, host: usize, slot: &Slot) {
        let Some(pool) = self
            .api
            .pools
            .get(&slot.pool)
            .filter(|pool| pool.owns(slot))
            .cloned()
        else {
            return;
        };
        let heard = self
            .history
            .opened
            .get(&slot.name)
            .copied()
            .unwrap_or(Version::MAX);
        let (machine, image) = (
            &self.machines[host],
            slot.revision.as_ref().and_then(Image::of_revision),
        );
        if machine.witness.relabelled {
            // Its role is not the one that the slot was offered for.
        } else if machine.labels.contains_key(CONTROL_PLANE) {
            let is_missed =
                |other: usize| other != host && self.history.nodes[other].spared < heard;
            let servers = self
                .machines
                .iter()
                .filter(|other| other.labels.contains_key(CONTROL_PLANE))
                .count();
            let is_safe = keeps_majority(
                servers,
                (0..self.machines.len())
                    .filter(|other| is_missed(*other))
                    .count(),
            );
            self.reached.add(Milestone::ControlPlaneTurn);
            self.require_of(
                host,
                is_safe,
                Rule::ControlPlane,
                "commits, and the control plane loses its majority",
            );
        } else if let Some(image) = image.filter(|_| !slot.terms.for_new_node) {
            let is_behind = |other: usize, goes_first: bool| {
                let (history, machine) = (&self.history.nodes[other], &self.machines[other]);
                let has_run = machine.runs(image)
                    || history
                        .left
                        .get(&image.content())
                        .is_some_and(|at| *at >= heard);
                let is_due = goes_first && history.is_in(&pool) && history.moved <= heard;
                // Excuse: two pools select it, and the coordinator had yet to hear which of them it reports to.
                let is_contested = self
                    .api
                    .pools
                    .values()
                    .filter(|it| it.selects(&machine.labels))
                    .count()
                    > 1;
                let is_unplaced = is_contested && history.reports_to.1 > heard;
                // Excuse: someone else changed its image, which its report may not say yet.
                is_due && !has_run && !is_unplaced && !machine.witness.changed_unasked
            };
            // Excuse: a worker that failed may use its slot again first, or none might be left for the control plane.
            // So may a canary that needs a second slot, as the control plane waits for its step.
            let others = || 0..self.machines.len();
            let turns = self
                .api
                .ledgers
                .get(&pool.name)
                .and_then(|stored| stored.ledger.as_ref().ok());
            let has_had_turn = turns.is_some_and(|ledger| {
                ledger
                    .turns(&pool)
                    .iter()
                    .any(|turn| turn.node == machine.name)
            });
            // Excuse: so may a node that has lost its slot in mid-cycle, and needs one to be mended.
            let is_mended = machine.witness.previous.is_some() || machine.witness.took_while_out;
            let is_again = slot.reoffered || (slot.is_ticket() && (has_had_turn || is_mended));
            // On the way back, a worker does not wait for a control-plane node that cannot go.
            let is_in_order = is_again
                || self.may_lead_back(slot)
                || !others().any(|it| is_behind(it, self.history.nodes[it].is_control_plane()));
            // Excuse: the same, an undo, and a failure of the earlier node that the pool may tolerate.
            let has_groups =
                !self.setup.spec.rollout.order.is_empty() && !is_again && !self.may_lead_back(slot);
            let is_tolerated = self.setup.spec.rollout.failure_rate.is_some();
            let is_earlier = |it: usize| {
                self.group(it) < self.group(host) && !self.history.nodes[it].is_control_plane()
            };
            let is_in_turn =
                !has_groups || is_tolerated || !others().any(|it| is_behind(it, is_earlier(it)));
            self.reached.add_if(
                has_groups && others().any(is_earlier),
                Milestone::LaterGroup,
            );
            self.require_of(
                host,
                is_in_turn,
                Rule::Order,
                "commits before an earlier group of its pool",
            );
            self.require_of(
                host,
                is_in_order,
                Rule::ControlPlane,
                "commits before the control plane of its pool",
            );
        }
        // Excuse: a new node may have what its pool runs already.
        let is_deployed =
            pool.status.deployed_digest == image.map(|image| image.digest().to_string());
        if self.may_lead_back(slot) || (slot.terms.for_new_node && is_deployed) {
            return;
        }
        for dependency in self.api.specs[&pool.name].rollout.depends_on.clone() {
            let is_met = self.history.done.iter().any(|((name, digest), at)| {
                let is_same = digest.as_ref() == image.map(Image::digest);
                *name == dependency.name && *at >= heard && (is_same || !dependency.same_image)
            });
            self.reached.add(Milestone::AfterDependency);
            self.require_of(
                host,
                is_met || self.has_come_through(&pool, &dependency.name, image.map(Image::digest)),
                Rule::Dependencies,
                "commits before the pool that it depends on is done",
            );
        }
    }

    /// For a pool that lags by a minimum age, it is enough that the other was once Ready on the digest.
    fn has_come_through(&self, pool: &Pool, other: &str, digest: Option<&Digest>) -> bool {
        let image = self.api.specs[&pool.name].image.as_ref();
        image.is_some_and(|image| image.min_age.is_some())
            && self
                .history
                .done
                .contains_key(&(other.into(), digest.cloned()))
    }

    /// Of a coordinator at rest. `most` is the pool's `maxUnavailable`.
    pub(super) fn check_order_of_offers(&mut self, pool: &Pool, slots: &[&Slot], most: usize) {
        let (name, spec) = (&pool.name, self.api.specs[&pool.name].clone());
        let open = || {
            slots
                .iter()
                .filter(|slot| pool.owns(slot) && !slot.is_withdrawn())
        };
        let down = |host: &usize| self.api.node(*host).is_some_and(|node| !node.ready);
        let down: Vec<usize> = (0..self.machines.len()).filter(down).collect();

        let is_unsafe = |slot: &&Slot| {
            let taker = slot
                .holder
                .as_ref()
                .map(|holder| &holder.name)
                .or(slot.terms.node.as_ref());
            let is_server =
                |host: &usize| self.api.node(*host).is_some_and(|it| it.is_control_plane());
            let servers = (0..self.machines.len()).filter(is_server).count();
            let missed = down
                .iter()
                .filter(|host| is_server(host) && Some(&self.machines[**host].name) != taker)
                .count();
            // A holder whose Node is gone, or has lost the role, takes no member away.
            let is_taker = |host: usize| Some(&self.machines[host].name) == taker;
            let takes_member =
                taker.is_none() || (0..self.machines.len()).filter(is_server).any(is_taker);
            slot.is_control_plane() && takes_member && !keeps_majority(servers, missed)
        };
        let is_safe = !open().any(is_unsafe);
        self.require(is_safe, Rule::ControlPlane, || {
            format!("pool {name} lets the control plane lose its majority")
        });

        // A trial is a way back, which waits for no other pool and no node that is out.
        let forward = || open().filter(|slot| !slot.is_held() && slot.terms.trial.is_none());
        let free = forward().count();
        let is_met = spec.rollout.depends_on.iter().all(|dependency| {
            let other = self
                .api
                .pools
                .get(&dependency.name)
                .filter(|other| is_done(other));
            other.is_some_and(|other| !dependency.same_image || other.digest() == pool.digest())
                || self.has_come_through(pool, &dependency.name, pool.digest())
        });
        self.require(
            is_met || free == 0 || pool.status.undone.is_some(),
            Rule::Dependencies,
            || format!("pool {name} offers a slot too early"),
        );

        if spec.rollout.not_ready_nodes == NotReadyNodes::Count && pool.status.undone.is_none() {
            let free = Vec::from_iter(forward().copied());
            self.check_nodes_that_are_out(pool, &free, most, |other| other.name == *name);
            if let Some(limit) = &spec.rollout.shared_limit {
                self.check_nodes_that_are_out(pool, &free, limit.max_unavailable.into(), |_| true);
            }
        }
    }

    /// No slot of `pool` may put a further node out beyond `most`, which holds for the pools that are `counted`.
    fn check_nodes_that_are_out(
        &mut self,
        pool: &Pool,
        free: &[&Slot],
        most: usize,
        counted: impl Fn(&Pool) -> bool,
    ) {
        let pools = Vec::from_iter(
            self.api
                .pools
                .values()
                .filter(|it| counted(it) && it.settings.is_ok()),
        );
        let is_away = |host: &usize| {
            let is_out = |node: &NodeView| {
                !node.ready || (node.unschedulable && !node.annotations.contains_key(CORDON))
            };
            self.api
                .node(*host)
                .is_some_and(|node| is_out(node) && node.removal().is_none() && !node.is_new())
                && pools
                    .iter()
                    .any(|pool| self.history.nodes[*host].is_in(pool))
                && self.slot_of(*host).is_none()
        };
        let away = Vec::from_iter(
            (0..self.machines.len())
                .filter(is_away)
                .map(|host| &self.machines[host].name),
        );
        let held = self.api.slots.values().filter(|it| {
            it.is_held() && !it.is_outside_budget() && pools.iter().any(|pool| pool.name == it.pool)
        });
        // A ticket for a node that is away, or still out from its last cycle, puts no further node out.
        let is_out = |name: &String| {
            away.contains(&name)
                || self
                    .machines
                    .iter()
                    .any(|machine| machine.name == *name && machine.witness.out)
        };
        let is_own_turn = |slot: &&&Slot| slot.terms.node.as_ref().is_some_and(is_out);
        let further = free.len() - free.iter().filter(is_own_turn).count();
        let is_within = further <= most.saturating_sub(away.len() + held.count());
        self.reached
            .add_if(further < free.len(), Milestone::OwnTurn);
        self.require(is_within, Rule::Budget, || {
            format!("pool {} does not count the nodes that are out", pool.name)
        });
    }
}

/// Whether one more of `servers` may go out beside those that are `down`.
fn keeps_majority(servers: usize, down: usize) -> bool {
    down == 0 || 2 * (down + 1) < servers
}
