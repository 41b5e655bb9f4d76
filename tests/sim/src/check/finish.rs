//! What a finished rollout looks like.

use rollout_api::crd::TagPolicy;
use rollout_api::status::{DEGRADED, UP_TO_DATE};
use rollout_api::{Pool, Reported, Slot, names};

use rollout_cycle::host::Backend;

use super::witness::TheirCordon;
use crate::model::machine::Power;
use crate::{Image, World};

impl World {
    /// The first thing that keeps the rollout from being finished and clean.
    pub fn unfinished(&self) -> Option<String> {
        let says = |pool: &Pool, kind, status| {
            pool.status
                .condition(kind)
                .is_some_and(|it| it.status == status)
        };
        let is_done = |pool: &Pool| {
            let is_current = pool.status.observed_generation == pool.generation;
            is_current && says(pool, UP_TO_DATE, "True") && says(pool, DEGRADED, "False")
        };
        if let Some(pool) = self.api.pools.values().find(|pool| !is_done(pool)) {
            return Some(format!("pool {} is not up to date and healthy", pool.name));
        }
        let lags = |pool: &Pool| {
            let image = self.api.specs[&pool.name]
                .image
                .as_ref()
                .filter(|image| image.reference == Image::tag());
            image.is_some_and(|it| it.tag_policy == TagPolicy::Follow)
                && pool.digest() != Some(self.outside.tag.digest())
        };
        if let Some(pool) = self.api.pools.values().find(|pool| lags(pool)) {
            return Some(format!("pool {} has not followed its tag", pool.name));
        }
        let is_in_sight = |slot: &Slot| self.api.pools.values().any(|pool| pool.owns(slot));
        if let Some(slot) = self
            .api
            .slots
            .values()
            .find(|slot| slot.is_held() && is_in_sight(slot))
        {
            return Some(format!("{} is held", slot.name));
        }
        (0..self.machines.len()).find_map(|host| Some(format!("n{host} {}", self.leftover(host)?)))
    }

    /// The same, or a pool whose image is still to be judged.
    pub fn unjudged(&self) -> Option<String> {
        let waiting = self
            .api
            .pools
            .values()
            .find(|pool| !super::history::is_done(pool));
        self.unfinished()
            .or(waiting.map(|pool| format!("pool {} is not Ready", pool.name)))
    }

    fn leftover(&self, host: usize) -> Option<&'static str> {
        let (machine, node) = (&self.machines[host], self.api.node(host)?);
        let pool = self
            .api
            .pools
            .values()
            .find(|pool| pool.selects(&node.labels));
        // Excuse: a dead host undoes nothing. In no pool, a host stays cordoned while it is sick or cannot disarm.
        let bootc = &machine.bootc;
        let is_stuck = bootc.backend == Backend::Composefs
            && bootc.rollback.is_none()
            && bootc.armed().is_some();
        if machine.power == Power::Dead
            || node.is_excluded()
            || (pool.is_none() && (is_stuck || !bootc.booted.is_good()))
        {
            return None;
        }
        let witness = &machine.witness;
        let is_cordon_right = match witness.their_cordon {
            TheirCordon::None => !node.unschedulable,
            TheirCordon::Before => node.unschedulable,
            TheirCordon::During => true,
        };
        let guards = names::AUTOSCALER_GUARDS
            .map(|key| node.annotations.get(key) == witness.their_annotations.get(key));
        let is_marked = node.annotations.contains_key(names::CORDON)
            || [names::NO_LOAD_BALANCERS, names::NO_REMEDIATION]
                .iter()
                .any(|it| node.labels.contains_key(*it));
        let reports = node.report != Reported::Nothing
            || node.degraded.is_some()
            || node.labels.contains_key(names::PHASE);
        let target = pool.and_then(|pool| Image::of(pool.digest()?));
        // Excuse: bootc failed to lock it, the record that knew it for the agent's own is lost, and nothing replaces it.
        let is_forgotten =
            witness.ever_lost && witness.lock_failed && target.is_none() && bootc.staged.is_some();
        // Excuse: only the record and the slot knew the staged image for the agent's own, and both are gone.
        let is_disowned = witness.ever_lost && witness.overridden && bootc.staged.is_some();
        let is_armed = bootc.armed().is_some()
            && !is_forgotten
            && !is_disowned
            && !self.has_disowned_image(host, target);
        [
            (
                target.is_some_and(|target| !machine.runs(target)),
                "does not run the target",
            ),
            (
                pool.is_some_and(|pool| self.owes_operation(host, pool)),
                "has not done the operation",
            ),
            (
                machine.request,
                "has neither served nor dropped a request to reboot",
            ),
            (
                witness.owes_hook && !witness.ever_lost,
                "has not run after_uncordon",
            ),
            (node.is_new(), "has the taint of a new node"),
            (self.slot_of(host).is_some(), "holds a slot"),
            (!is_cordon_right, "is not cordoned as people left it"),
            (
                is_marked || guards.contains(&false),
                "carries marks of a cycle",
            ),
            (pool.is_none() && reports, "reports to no pool"),
            (bootc.guard != Default::default(), "has its guard armed"),
            (is_armed, "would change its image at the next reboot"),
        ]
        .into_iter()
        .find_map(|(is_so, what)| is_so.then_some(what))
    }
}
