//! Who goes when: the control plane, groups, zones, shared limits and dependencies.

use rollout_api::crd::NotReadyNodes;
use rollout_api::{Pool, Slot, Version};

use super::Rule;
use super::history::is_done;
use crate::milestone::Milestone;
use crate::setup::{CONTROL_PLANE, GROUP, ZONE};
use crate::{Image, World};

impl World {
    /// Of a node that a cycle has just taken out of service.
    pub(super) fn check_company(&mut self, host: usize, pool: &str) {
        // Excuse: a person changed the node's role or zone after the agent had read it for its cycle.
        let labels = |host: usize| Some(&self.machines[host]).filter(|it| !it.witness.relabelled).map(|it| &it.labels);
        let Some(own) = labels(host) else { return };
        let is_zoned = self.api.specs[pool].rollout.topology_key.is_some();
        let (mut beside_control_plane, mut beside_zone) = (false, false);
        for other in (0..self.machines.len()).filter(|other| *other != host && self.machines[*other].witness.out) {
            let (Some(theirs), Some(slot)) = (labels(other), self.slot_of(other)) else { continue };
            match [own, theirs].map(|labels| labels.contains_key(CONTROL_PLANE)) {
                [true, true] => beside_control_plane = true,
                [false, false] => beside_zone |= is_zoned && slot.pool == pool && own.get(ZONE) != theirs.get(ZONE),
                _ => {}
            }
        }
        self.require_of(host, !beside_control_plane, Rule::ControlPlane, "goes out beside another control-plane node");
        self.require_of(host, !beside_zone, Rule::Zones, "goes out beside a node of another zone");
    }

    /// The same. Every pool of a run names the same limit, if any does.
    pub(super) fn check_shared_limit(&mut self, host: usize) {
        let Some(limit) = &self.setup.spec.rollout.shared_limit else { return };
        let out =
            (0..self.machines.len()).filter(|it| self.machines[*it].witness.out).filter_map(|it| self.slot_of(it));
        let is_within = out.count() <= limit.max_unavailable.into();
        self.reached.add_if(
            self.api.pools.values().all(|it| it.waiting() > 0) && self.api.pools.len() > 1,
            Milestone::SharedByTwo,
        );
        self.require_of(host, is_within, Rule::SharedLimit, "cordons beyond the shared limit");
    }

    /// The label is the number of the group, and the rest follow.
    fn group(&self, host: usize) -> &str {
        self.machines[host].labels.get(GROUP).map_or("rest", |group| group)
    }

    /// Of a commit. Excuse: what has changed since the version that the offer rests on.
    pub(super) fn check_order(&mut self, host: usize, slot: &Slot) {
        let Some(pool) = self.api.pools.get(&slot.pool).filter(|pool| pool.owns(slot)).cloned() else { return };
        let heard = self.history.opened.get(&slot.name).copied().unwrap_or(Version::MAX);
        let (machine, image) = (&self.machines[host], slot.revision.as_ref().and_then(Image::of_revision));
        if machine.witness.relabelled {
            // Its role is not the one that the slot was offered for.
        } else if machine.labels.contains_key(CONTROL_PLANE) {
            let is_missed = |other: usize| other != host && self.history.nodes[other].spared < heard;
            let is_safe = !(0..self.machines.len()).any(is_missed);
            self.reached.add(Milestone::ControlPlaneTurn);
            self.require_of(host, is_safe, Rule::ControlPlane, "commits while another control-plane node is NotReady");
        } else if let Some(image) = image {
            let is_behind = |other: usize, goes_first: bool| {
                let (history, machine) = (&self.history.nodes[other], &self.machines[other]);
                let has_run = machine.runs(image) || history.left.get(&image.content()).is_some_and(|at| *at >= heard);
                let is_due = goes_first && history.is_in(&pool) && history.moved <= heard;
                // Excuse: two pools select it, and the coordinator had yet to hear which of them it reports to.
                let is_contested = self.api.pools.values().filter(|it| it.selects(&machine.labels)).count() > 1;
                let is_unplaced = is_contested && history.reports_to.1 > heard;
                // Excuse: someone else changed its image, which its report may not say yet.
                is_due && !has_run && !is_unplaced && !machine.witness.changed_unasked
            };
            // Excuse: a worker that failed may use its slot again first, or none might be left for the control plane.
            // So may a canary that needs a second slot, as the control plane waits for its step.
            let others = || 0..self.machines.len();
            let has_had_turn = |it: &Slot| it.name != slot.name && it.spent_by.as_ref() == Some(&machine.name);
            let is_again = slot.reoffered
                || (slot.terms.node.is_some() && self.api.slots.values().any(|it| has_had_turn(it)))
                || (slot.terms.node.is_some()
                    && (machine.witness.previous.is_some() || self.setup.spec.rollout.order.is_empty()));
            let is_in_order = is_again || !others().any(|it| is_behind(it, self.history.nodes[it].is_control_plane()));
            // Excuse: the same, an undo, and a failure of the earlier node that the pool may tolerate.
            let has_groups = !self.setup.spec.rollout.order.is_empty() && !is_again && !self.may_lead_back(slot);
            let is_tolerated = self.setup.spec.rollout.failure_rate.is_some();
            let is_earlier =
                |it: usize| self.group(it) < self.group(host) && !self.history.nodes[it].is_control_plane();
            let is_in_turn = !has_groups || is_tolerated || !others().any(|it| is_behind(it, is_earlier(it)));
            self.reached.add_if(has_groups && others().any(is_earlier), Milestone::LaterGroup);
            self.require_of(host, is_in_turn, Rule::Order, "commits before an earlier group of its pool");
            self.require_of(host, is_in_order, Rule::ControlPlane, "commits before the control plane of its pool");
        }
        if self.may_lead_back(slot) {
            return;
        }
        for dependency in self.api.specs[&pool.name].rollout.depends_on.clone() {
            let is_met = self.history.done.iter().any(|((name, digest), at)| {
                let is_same = digest.as_ref() == image.map(Image::digest);
                *name == dependency.name && *at >= heard && (is_same || !dependency.same_image)
            });
            self.reached.add(Milestone::AfterDependency);
            self.require_of(host, is_met, Rule::Dependencies, "commits before the pool that it depends on is done");
        }
    }

    /// Of a coordinator at rest. `most` is the pool's `maxUnavailable`.
    pub(super) fn check_order_of_offers(&mut self, pool: &Pool, slots: &[&Slot], most: usize) {
        let (name, spec) = (&pool.name, self.api.specs[&pool.name].clone());
        let open = || slots.iter().filter(|slot| pool.owns(slot) && !slot.is_withdrawn());
        let down = |host: &usize| self.api.node(*host).is_some_and(|node| !node.ready);
        let down: Vec<usize> = (0..self.machines.len()).filter(down).collect();

        let is_unsafe = |slot: &&Slot| {
            let taker = slot.holder.as_ref().map(|holder| &holder.name).or(slot.terms.node.as_ref());
            let mut missed = down.iter().filter(|host| self.history.nodes[**host].is_control_plane());
            slot.is_control_plane() && missed.any(|host| Some(&self.machines[*host].name) != taker)
        };
        let is_safe = !open().any(is_unsafe);
        self.require(is_safe, Rule::ControlPlane, || format!("pool {name} lets a second control-plane node go down"));

        let free = open().filter(|slot| !slot.is_held()).count();
        let is_met = spec.rollout.depends_on.iter().all(|dependency| {
            let other = self.api.pools.get(&dependency.name).filter(|other| is_done(other));
            other.is_some_and(|other| !dependency.same_image || other.digest() == pool.digest())
        });
        self.require(is_met || free == 0 || pool.status.undone.is_some(), Rule::Dependencies, || {
            format!("pool {name} offers a slot too early")
        });

        let idle = down.iter().filter(|host| self.history.nodes[**host].is_in(pool) && self.slot_of(**host).is_none());
        let is_for = |host: &usize| open().any(|slot| slot.terms.node.as_ref() == Some(&self.machines[*host].name));
        let used = idle.filter(|host| !is_for(host)).count() + slots.iter().filter(|slot| slot.is_held()).count();
        let is_within = spec.rollout.not_ready_nodes == NotReadyNodes::Ignore || free <= most.saturating_sub(used);
        self.require(is_within, Rule::Budget, || format!("pool {name} does not count its NotReady members"));
    }
}
