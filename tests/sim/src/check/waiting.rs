//! What a node has to wait for: windows, gates and blocking pods.

use jiff::Timestamp;
use rollout_api::Digest;
use rollout_api::crd::{PodPolicy, WindowSpec};
use rollout_api::expedite::Expedite;
use rollout_api::settings::any_matches;
use rollout_api::{Pool, Slot, Version};

use super::Rule;
use crate::milestone::Milestone;
use crate::model::machine::Disk;
use crate::model::workload::{App, Placed};
use crate::world::clock;
use crate::{Time, World, secs};

/// How old the gates' answer may be when a slot is offered on it.
const ANSWER_LASTS: Time = secs(30);

/// Without an image, a leave names the digest of all zeros.
pub(super) fn covers(leave: &Expedite, digest: Option<&Digest>) -> bool {
    digest.map_or(
        leave.digest.to_string().ends_with(&"0".repeat(64)),
        |digest| *digest == leave.digest,
    )
}

impl World {
    /// Of the decision to commit.
    pub(super) fn check_nothing_is_awaited(&mut self, host: usize, slot: &Slot) {
        let machine = &self.machines[host];
        let now = clock(self.now, machine.skew.0);
        let is_open = is_open(&self.setup.spec.rollout.windows, now);
        let digest = slot
            .revision
            .as_ref()
            .and_then(|revision| revision.digest.as_ref());
        let leaves = &machine.witness.at_read.expedites;
        let is_expedited = leaves
            .iter()
            .any(|leave| covers(leave, digest) && now < leave.until);
        self.reached.add_if(!is_open, Milestone::Expedited);
        self.require_of(
            host,
            is_open || is_expedited || self.may_lead_back(slot) || slot.terms.for_new_node,
            Rule::Windows,
            "commits outside a window",
        );
        let is_blocked = self
            .api
            .workload
            .on(host)
            .any(|placed| self.is_blocking(placed));
        self.require_of(
            host,
            !is_blocked,
            Rule::BlockingPods,
            "commits beside a blocking pod",
        );
    }

    /// Excuse: the pod came after the agent's last list.
    fn is_blocking(&self, Placed { pod, listed, .. }: &Placed) -> bool {
        *listed
            && !pod.finished
            && any_matches(&self.setup.spec.rollout.blocking_pod_selectors, &pod.labels)
    }

    pub(crate) fn check_eviction(&mut self, host: usize, index: usize) {
        let machine = &self.machines[host];
        // Excuse: a rollback waits for no pod, even one that begins after the node was back in service.
        let rolls_back = matches!(&machine.disk, Disk::Whole(it) if it.cycle().is_rolling_back());
        let is_free = machine.witness.owes_proof
            || rolls_back
            || !self.is_blocking(&self.api.workload.pods[index]);
        self.require_of(host, is_free, Rule::BlockingPods, "evicts a blocking pod");
        let is_kept = self.api.workload.pods[index].app == App::Bare
            && self.setup.spec.drain.unmanaged_pods == PodPolicy::Block;
        self.require_of(
            host,
            !is_kept,
            Rule::BlockingPods,
            "evicts a pod that has no controller",
        );
    }

    /// Of a plan that puts `slot` on offer, and that has seen the changes up to `heard`.
    pub(crate) fn check_gates(&mut self, slot: &Slot, heard: Version) {
        let Some(uid) = slot
            .pool_uid
            .as_ref()
            .filter(|_| !self.setup.spec.rollout.gates.is_empty() && !self.may_lead_back(slot))
            .filter(|_| !slot.terms.for_new_node)
        else {
            return;
        };
        let open_at = self.history.gates_open_at.get(uid).copied();
        let releases = self
            .history
            .releases
            .iter()
            .filter(|(pool, version, _)| pool == uid && *version <= heard);
        // Excuse: another coordinator may have deleted the ended ticket, and its ledger has yet to be heard of.
        let released_at = releases
            .map(|(.., at)| *at)
            .max()
            .filter(|_| !self.history.was_doubled);
        let name = &slot.name;
        self.reached.add(Milestone::GatedOffer);
        let is_recent = open_at.is_some_and(|at| self.now <= at + ANSWER_LASTS);
        self.require(is_recent, Rule::Gates, || {
            format!("{name} is offered with no recent answer of an open gate")
        });
        self.require(open_at >= released_at, Rule::Gates, || {
            format!("{name} is offered on an answer before a release")
        });
        self.require(slot.terms.single_use, Rule::Gates, || {
            format!("{name} can be used again past the gates")
        });
    }

    /// Of a coordinator at rest, whose clock shows `now`.
    pub(super) fn check_waits_of_offers(&mut self, pool: &Pool, slots: &[&Slot], now: Timestamp) {
        let (name, rules) = (&pool.name, &self.setup.clone().spec.rollout);
        let open = || {
            slots.iter().filter(|slot| {
                !slot.is_withdrawn() && pool.status.undone.is_none() && slot.terms.trial.is_none()
            })
        };
        let leave = pool.expedite.as_ref().and_then(|leave| leave.as_ref().ok());
        let is_expedited =
            leave.is_some_and(|leave| covers(leave, pool.digest()) && now < leave.until);
        let is_in_time = is_expedited || is_open(&rules.windows, now) || open().next().is_none();
        self.require(is_in_time, Rule::Windows, || {
            format!("pool {name} has an open slot outside a window")
        });
        let is_answered = self
            .history
            .gates_open_at
            .get(&pool.uid)
            .is_some_and(|at| self.now <= *at + ANSWER_LASTS);
        let is_gated = rules.gates.is_empty() || is_answered || open().all(|slot| slot.is_held());
        self.require(is_gated, Rule::Gates, || {
            format!("pool {name} leaves a slot on offer at a closed gate")
        });
    }
}

/// By arithmetic of its own, which knows daily windows in UTC only. Directed tests say when others have to open.
fn is_open(windows: &[WindowSpec], now: Timestamp) -> bool {
    let minute = now.as_second().rem_euclid(86_400) / 60;
    let now = format!("{:02}:{:02}", minute / 60, minute % 60);
    let is_unknown = |window: &WindowSpec| window.time_zone != "UTC" || window.days.is_some();
    windows.is_empty()
        || windows
            .iter()
            .any(|window| is_unknown(window) || (window.start <= now && now < window.end))
}
