//! Hooks, operations, and reboots that bring no image.

use super::Rule;
use crate::World;
use crate::milestone::Milestone;
use crate::model::units::operation;

/// Of one operation on one host.
#[derive(Clone, Debug, Default)]
pub struct Runs {
    /// The retries that came before its unit was last started, and the digest of that revision.
    pub started: Option<(u32, Option<crate::Image>)>,
    pub has_succeeded: bool,
    /// The agent has written that down where it outlasts a boot.
    pub is_noted: bool,
    pub has_rebooted: bool,
    /// The node was too young to owe it when its record was lost.
    pub was_spared: bool,
    /// The reboot was the agent's.
    pub was_asked: bool,
}

impl World {
    pub(crate) fn check_unit_start(&mut self, host: usize, point: &str) {
        let witness = &self.machines[host].witness;
        if point != "operation" {
            // Excuse: a person has deleted the Node, or a cordon or an uncordon has landed unseen.
            let is_in_place = witness.out == (point != "after_uncordon")
                || point == "health"
                || witness.overridden;
            return self.require(is_in_place, Rule::Hooks, || {
                format!("n{host} runs {point} at the wrong time")
            });
        }
        let commit = witness.commit.clone().filter(|_| self.may_disrupt(host));
        let Some((id, image)) = commit.and_then(|commit| Some((commit.operation?, commit.image)))
        else {
            return self.require_of(
                host,
                false,
                Rule::Operations,
                "runs an operation outside a committed slot",
            );
        };
        self.check_drained(host);
        self.witness_turn_spent(host);
        let machine = &mut self.machines[host];
        let (is_allowed, witness) = (
            !machine.policy.allowed_operations.is_empty(),
            &mut machine.witness,
        );
        let runs = witness.operations.entry(id.clone()).or_default();
        let is_new = runs
            .started
            .is_none_or(|(retries, then)| witness.retries > retries || then != image);
        // Excuse: the record that knew of it was lost.
        let is_once = (is_new && !runs.is_noted) || witness.ever_lost;
        (runs.started, witness.running) = (Some((witness.at_read.retries, image)), Some(id));
        self.reached.add(Milestone::Operation);
        self.require_of(
            host,
            is_allowed,
            Rule::Operations,
            "runs a unit that it does not allow",
        );
        self.require_of(
            host,
            is_once,
            Rule::Operations,
            "runs an operation again unasked",
        );
    }

    pub(crate) fn witness_unit_success(&mut self, host: usize, point: &str) {
        let witness = &mut self.machines[host].witness;
        witness.passed.insert(point.into());
        witness.owes_hook &= point != "after_uncordon" || witness.out;
        if let Some(id) = witness.running.take().filter(|_| point == "operation") {
            witness.operations.entry(id).or_default().has_succeeded = true;
        }
    }

    pub(super) fn check_hook_passed(&mut self, host: usize, point: &str, act: &str) {
        let machine = &self.machines[host];
        let has_passed =
            machine.policy.hooks.health.is_empty() || machine.witness.passed.contains(point);
        self.require(has_passed, Rule::Hooks, || {
            format!("n{host} {act} before its {point} hook has passed")
        });
    }

    /// Of a reboot into the image that runs now.
    pub(super) fn check_plain_reboot(&mut self, host: usize) {
        let machine = &self.machines[host];
        let witness = &machine.witness;
        let commit = witness
            .commit
            .as_ref()
            .filter(|commit| commit.image.is_none_or(|image| machine.runs(image)));
        let is_owed = |id: &String| {
            let runs = witness.operations.get(id).cloned().unwrap_or_default();
            let (wanted, is_first) = (operation(id), !runs.was_asked || witness.ever_lost);
            wanted.reboot && is_first && (wanted.unit.is_none() || runs.has_succeeded)
        };
        let is_asked = machine.request
            || self.api.pools.values().any(|pool| pool.reboot.is_some())
            || self
                .api
                .node(host)
                .is_some_and(|node| node.annotations.contains_key(rollout_api::names::REBOOT));
        let is_wanted =
            commit.is_some_and(|commit| is_asked || commit.operation.as_ref().is_some_and(is_owed));
        self.reached
            .add_if(machine.request, Milestone::RequestedReboot);
        self.require_of(
            host,
            is_wanted,
            Rule::Operations,
            "reboots into the same image, and nobody asked for that",
        );
    }

    /// Of the decision to restart only userspace.
    pub(super) fn check_soft_reboot(&mut self, host: usize) {
        let machine = &self.machines[host];
        let is_allowed =
            self.setup.spec.disruption.reboot_policy != Default::default() && !machine.request;
        self.reached.add(Milestone::SoftReboot);
        self.require_of(
            host,
            is_allowed,
            Rule::SoftReboot,
            "reboots softly where a full reboot is due",
        );
    }

    /// What the pool's operation still asks of a host, by the model's own count.
    pub(super) fn owes_operation(&self, host: usize, pool: &rollout_api::Pool) -> bool {
        let Some(wanted) = self
            .api
            .node(host)
            .and_then(|node| pool.operation_for(node))
        else {
            return false;
        };
        let runs = self.machines[host]
            .witness
            .operations
            .get(&wanted.id)
            .cloned()
            .unwrap_or_default();
        !runs.was_spared
            && ((wanted.unit.is_some() && !runs.has_succeeded)
                || (wanted.reboot && !runs.has_rebooted))
    }
}
