//! The history that the checks need. No driver reads it.

use std::collections::{BTreeMap, BTreeSet};

use rollout_api::expedite::Expedite;
use rollout_api::{Pool, Slot, Version};
use rollout_cycle::host::Backend;
use rollout_cycle::view::View;

use super::units::Runs;
use super::way_back::Promise;
use crate::model::watch::Kind;
use crate::model::workload::App;
use crate::{Image, Time, World};

#[derive(Clone, Debug, Default)]
pub struct Witness {
    /// A cycle has the Node out of service.
    pub out: bool,
    pub their_cordon: TheirCordon,
    /// What people have set on the Node.
    pub their_annotations: BTreeMap<String, String>,
    /// A person has removed the Lease by force, or has deleted or excluded the Node, and the agent has not
    /// come to rest since.
    pub overridden: bool,
    /// How often a power cut or a stray reboot has come between a commit and its reboot.
    pub restarts_in_commit: u32,
    /// That has happened since the last take, and the agent has come to rest.
    pub was_overridden: bool,
    /// Its agent has stopped, and nothing will start it again.
    pub is_agent_stopped: bool,
    /// A cycle still had the Node out of service at the last take.
    pub took_while_out: bool,
    /// `state.json` was damaged, and no cycle has been committed since.
    pub record_lost: bool,
    /// The agent has tried to read the cluster since it last slept or started.
    pub has_asked: bool,
    pub at_read: AtRead,
    /// The highest `maxUnavailable` of each pool since the agent last read the pools.
    pub allowance: BTreeMap<String, usize>,
    /// The same for the cordons that have been sent in this slot, any of which may land late.
    pub cordon_allowance: usize,
    pub commit: Option<Commit>,
    pub asked_for_reboot: bool,
    /// The image from which the last cycle started.
    pub previous: Option<Image>,
    /// Rebooted by a cycle, and not back in service since.
    pub owes_proof: bool,
    pub owes_daemon: bool,
    /// The same for the cycle before, which resumes if this one is called off.
    pub owed_daemon: bool,
    /// Since the last commit, a boot has ended that the agent could not prepare for with a look at the cluster.
    pub had_blind_reboot: bool,
    /// The same for the cycle before.
    pub had_one_before: bool,
    /// The image changed by a reboot that the agent did not ask for.
    pub changed_unasked: bool,
    pub unlocked_since: Option<Time>,
    /// bootc did not lock the image that it staged last.
    pub lock_failed: bool,
    /// The retries that the agent had read when it last wrote to its disk.
    pub saved_retries: u32,
    /// How many retries people have asked for.
    pub retries: u32,
    pub tries: BTreeMap<Image, Tries>,
    /// `state.json` has been damaged at some time.
    pub ever_lost: bool,
    /// A person has changed the Node's role or zone, and the agent has not read it outside a slot since.
    pub relabelled: bool,
    /// The points of the cycle whose units have succeeded in this boot, since the last take.
    pub passed: BTreeSet<String>,
    /// `after_uncordon` has not passed since the last cordon.
    pub owes_hook: bool,
    /// By id.
    pub operations: BTreeMap<String, Runs>,
    /// The operation whose unit was started last.
    pub running: Option<String>,
    pub promise: Option<Promise>,
    /// The boot in which the agent last lifted a cordon.
    pub uncordoned_in: Option<u32>,
    /// Since the last commit, the Node was open or had pods while its guard was armed.
    pub was_disturbed: bool,
    /// The same for an inhibitor.
    pub was_inhibited: bool,
    /// The same for a record that could not be saved.
    pub was_unsaved: bool,
    pub ever_failed: BTreeSet<Image>,
    /// When the last of the host's troubles ends.
    pub troubled_until: Time,
    /// When it last left its image for `Image::Good`, and when it left that.
    pub stay_on_good: Option<(Time, Time)>,
    pub reboots_into_good: u32,
    /// It has committed to a trial, and has not left the image yet.
    pub goes_back_for_trial: bool,
    /// The images that it has left for a trial.
    pub had_trial_of: BTreeSet<Image>,
    /// The retries that came before its last trial, until it next passes Verify.
    pub retries_at_trial: Option<u32>,
    /// The image on which it last passed Verify after an update, with the time and the cluster's version.
    pub verified: Option<(Image, Time, Version)>,
    /// It has held a slot that names it as the only schedulable node.
    pub was_alone: bool,
}

impl Witness {
    /// Excuse: with its record and its slot both gone, nothing tells the agent that a cycle has rebooted the host.
    pub(super) fn knows_of_no_reboot(&self) -> bool {
        self.record_lost && (!self.at_read.held || self.at_read.by_earlier_node)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TheirCordon {
    #[default]
    None,
    Before,
    /// Set again after they had lifted it in mid-cycle. Nothing on the Node tells it from the agent's.
    During,
}

/// What was true when the agent last read the cluster, whatever it made of that.
#[derive(Clone, Debug, Default)]
pub struct AtRead {
    pub held: bool,
    /// That slot is in the name of a Node that has been deleted since.
    pub by_earlier_node: bool,
    pub paused: bool,
    pub on_hold: bool,
    pub halted: bool,
    pub too_new: bool,
    pub signed: bool,
    /// Those of the pools then, and those that people have given since.
    pub expedites: Vec<Expedite>,
    pub daemon_ready: bool,
    pub retries: u32,
}

#[derive(Clone, Debug)]
pub struct Commit {
    pub operation: Option<String>,
    pub image: Option<Image>,
}

/// Of one image, since the last retry.
#[derive(Clone, Debug, Default)]
pub struct Tries {
    pub reboots: u32,
    pub failed: bool,
    /// One of them ended without a verdict.
    pub was_void: bool,
    /// The retries that came before the last try.
    pub retries: u32,
}

impl World {
    pub(crate) fn held_by(&self, host: usize) -> impl Iterator<Item = &Slot> {
        let uid = self.api.node(host).map(|node| &node.uid);
        let is_ours = move |slot: &&Slot| {
            let holder = slot
                .holder
                .as_ref()
                .filter(|holder| holder.name == self.machines[host].name);
            holder.is_some_and(|holder| holder.uid.is_none() || holder.uid.as_ref() == uid)
        };
        self.api.slots.values().map(|slot| &**slot).filter(is_ours)
    }

    /// The slot that the host's Node holds.
    pub fn slot_of(&self, host: usize) -> Option<&Slot> {
        self.held_by(host).next()
    }

    /// A committed slot goes on covering its host when the Node is deleted.
    pub(super) fn is_named_in_a_slot(&self, host: usize) -> bool {
        self.api
            .slots
            .values()
            .any(|slot| slot.is_held_by(&self.machines[host].name))
    }

    pub(super) fn pool_of_slot(&self, host: usize) -> Option<&Pool> {
        self.api
            .pools
            .get(&self.slot_of(host)?.pool)
            .map(|pool| &**pool)
    }

    /// By the slots, as an agent counts the turns: the holders, and the updated nodes of the status.
    fn is_halted_for_agents(&self, pool: &Pool) -> bool {
        let holders = self
            .api
            .slots
            .values()
            .filter(|slot| slot.is_held() && slot.pool == pool.name)
            .count();
        self.is_halted(
            pool,
            holders + usize::try_from(pool.status.updated_count).unwrap_or(0),
        )
    }

    /// By the slots, if so many nodes have had a turn.
    pub(super) fn is_halted(&self, pool: &Pool, turns: usize) -> bool {
        let on_target = |slot: &Slot| {
            slot.pool_uid.as_ref() == Some(&pool.uid) && slot.revision.as_ref() == pool.revision()
        };
        let failed = self
            .api
            .slots
            .values()
            .filter(|it| it.holder.is_some() && it.degraded.is_some() && on_target(it));
        pool.settings
            .as_ref()
            .is_ok_and(|settings| super::halts(settings, failed.count(), turns))
    }

    /// Excuse: composefs cannot drop the staged image, and the record that knew it for the agent's own was lost.
    pub(super) fn has_disowned_image(&self, host: usize, target: Option<Image>) -> bool {
        let machine = &self.machines[host];
        let cannot_drop =
            machine.bootc.backend == Backend::Composefs && machine.bootc.rollback.is_none();
        let is_other = machine.bootc.armed().map(Image::content) != target.map(Image::content);
        cannot_drop && is_other && machine.witness.ever_lost
    }

    pub(crate) fn witness_start(&mut self, host: usize) {
        self.machines[host].witness.has_asked = false;
        // A list that the agent did not live to act on was no check.
        self.api
            .workload
            .pods
            .iter_mut()
            .filter(|it| it.host == host)
            .for_each(|it| it.listed = false);
    }

    pub(crate) fn witness_read(&mut self, host: usize, kind: Kind) {
        let pool = self.pool_of_slot(host);
        let mut at_read = self.machines[host].witness.at_read.clone();
        if kind == Kind::Nodes {
            at_read.on_hold = self
                .api
                .node(host)
                .is_some_and(|node| node.hold().is_some());
        }
        match kind {
            // A retry waits for as long as the revision is unknown.
            Kind::Nodes
                if self
                    .api
                    .pools
                    .values()
                    .any(|pool| pool.revision().is_none()) => {}
            Kind::Nodes => at_read.retries = self.machines[host].witness.retries,
            Kind::Pools => {
                at_read.paused = pool.is_some_and(is_paused);
                at_read.too_new = pool.is_some_and(|pool| !pool.too_new.is_empty());
                at_read.signed = pool
                    .and_then(Pool::target)
                    .is_some_and(|target| target.signed);
                at_read.expedites = self
                    .api
                    .pools
                    .values()
                    .filter_map(|it| it.expedite.clone()?.ok())
                    .collect();
                let allowance = self
                    .api
                    .pools
                    .values()
                    .map(|pool| (pool.name.clone(), allowed(pool)))
                    .collect();
                self.machines[host].witness.allowance = allowance;
            }
            Kind::Slots => at_read.halted = pool.is_some_and(|it| self.is_halted_for_agents(it)),
            Kind::Ledgers => {}
            Kind::Pods => {
                at_read.daemon_ready = self
                    .api
                    .workload
                    .on(host)
                    .any(|it| it.app == App::Daemon && it.pod.ready);
                self.api
                    .workload
                    .pods
                    .iter_mut()
                    .filter(|it| it.host == host)
                    .for_each(|placed| {
                        (placed.listed, placed.was_unready) = (true, !placed.pod.ready)
                    });
            }
        }
        let is_in_cycle = self.is_named_in_a_slot(host);
        let witness = &mut self.machines[host].witness;
        witness.relabelled &= kind != Kind::Nodes || is_in_cycle;
        witness.at_read = at_read;
    }

    /// Of a read that has reached the agent. One that fails halfway tells it nothing.
    pub(crate) fn witness_view(&mut self, host: usize, view: &View) {
        let uid = self.api.node(host).map(|node| node.uid.clone());
        let machine = &mut self.machines[host];
        if view.versions.slots.is_some() {
            let mut held = view
                .slots
                .iter()
                .filter(|slot| slot.is_held_by(&machine.name))
                .peekable();
            machine.witness.at_read.held = held.peek().is_some();
            machine.witness.at_read.by_earlier_node =
                held.all(|slot| slot.holder_uid().is_some_and(|it| Some(it) != uid.as_ref()));
        }
    }

    pub(crate) fn witness_pool(&mut self, pool: &Pool) {
        for witness in self.machines.iter_mut().map(|machine| &mut machine.witness) {
            let allowance = witness.allowance.entry(pool.name.clone()).or_default();
            *allowance = allowed(pool).max(*allowance);
            witness.at_read.paused &= is_paused(pool);
            witness.at_read.too_new &= !pool.too_new.is_empty();
            witness.at_read.signed &= pool.target().is_some_and(|target| target.signed);
            let leave = pool.expedite.clone().and_then(Result::ok);
            witness
                .at_read
                .expedites
                .extend(leave.filter(|leave| !witness.at_read.expedites.contains(leave)));
        }
    }
}

pub(super) fn is_paused(pool: &Pool) -> bool {
    pool.settings.as_ref().is_ok_and(|settings| settings.paused)
}

/// A percentage is taken of the number of members that the status shows.
pub(super) fn allowed(pool: &Pool) -> usize {
    pool.settings.as_ref().map_or(0, |settings| {
        settings.max_unavailable.of(pool.status.members())
    })
}
