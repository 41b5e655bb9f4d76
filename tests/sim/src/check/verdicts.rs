//! Promise 8, and where `undo` would lead. A halt begins when a status announces it, as it must once enough Nodes report
//! the image as failed. What may end it, and what each host ran, come from the model.

use std::collections::{BTreeMap, BTreeSet};

use rollout_api::status::Outcome;
use rollout_api::{Digest, Pool, Retry, Slot, Version};

use super::Rule;
use crate::milestone::Milestone;
use crate::model::machine::Disk;
use crate::{Edit, Image, World};

/// By the name of the pool, which outlasts its object.
#[derive(Clone, Default)]
pub struct Verdicts {
    pub(super) halts: BTreeMap<(String, Image), Halt>,
    pub(super) ever_halted: BTreeSet<(String, Image)>,
    /// When all live members last ran this content, and when a coordinator that had heard everything could see that.
    pub(super) all_ran: BTreeMap<(String, Image), Version>,
    pub(super) all_ran_well: BTreeMap<(String, Image), Version>,
}

#[derive(Clone)]
pub(super) struct Halt {
    since: Version,
    pool_uid: String,
    /// The failed hosts, and whether each has been seen in service on another image.
    hosts: BTreeMap<usize, bool>,
    /// A person has asked for a retry that may be meant for this image.
    is_retried: bool,
    /// The hosts that went down after they had passed Verify.
    relapsed: BTreeSet<usize>,
    /// Those of them that failed in probation.
    doubted: BTreeSet<usize>,
}

/// The image that the pool's spec asks for.
pub(crate) fn asked(pool: &Pool) -> Option<Image> {
    pool.undone()
        .map_or(pool.digest().cloned(), |it| it.from.parse().ok())
        .as_ref()
        .and_then(Image::of)
}

impl World {
    pub(super) fn live_members(&self, pool: &Pool) -> Vec<usize> {
        let is_live = |host: &usize| {
            self.history.nodes[*host].is_in(pool) && self.api.node(*host).is_some_and(|it| it.ready)
        };
        (0..self.machines.len()).filter(is_live).collect()
    }

    /// Whether its Node shows it in service in the boot that it is in.
    pub(super) fn is_seen_in_service(&self, host: usize) -> bool {
        let is_current = |it: &rollout_api::Report| {
            it.boot == self.machines[host].boot().name() && !it.phase.is_disruptive()
        };
        let is_in_boot = |it: &rollout_api::NodeView| it.boot_id == self.machines[host].boot().id;
        self.api.node(host).is_some_and(|node| {
            node.ready && is_in_boot(node) && node.report.get().is_some_and(is_current)
        })
    }

    pub(super) fn witness_way_out(&mut self, edit: &Edit) {
        let target = |name: &String| {
            let pool = self.api.pools.get(name)?;
            if matches!(edit, Edit::RetryPool(_)) {
                asked(pool)
            } else {
                Image::of(pool.digest()?)
            }
        };
        self.history.verdicts.halts.retain(|(name, image), halt| {
            let is_meant = match edit {
                Edit::RetryPool(pool) => pool == name,
                Edit::RetryNode(host) => halt.hosts.contains_key(host),
                _ => false,
            };
            halt.is_retried |= is_meant;
            !is_meant || target(name) != Some(*image)
        });
    }

    /// After each change in the cluster.
    pub(super) fn witness_verdicts(&mut self) {
        let mut verdicts = std::mem::take(&mut self.history.verdicts);
        verdicts.halts.retain(|(_, image), halt| {
            !halt.hosts.iter().any(|(host, is_back)| {
                self.ends_halt(*host, *is_back, halt.doubted.contains(host), *image)
            })
        });
        // Excuse: such a host has left the pool while it was down.
        let is_member = |host: usize, name: &String| {
            self.api
                .pools
                .get(name)
                .is_none_or(|pool| self.history.nodes[host].is_in(pool))
        };
        verdicts
            .halts
            .retain(|(name, _), halt| halt.relapsed.iter().all(|host| is_member(*host, name)));
        for pool in self.api.pools.values() {
            let members = self.live_members(pool);
            let said = |host: &usize| self.api.node(*host)?.report.get()?.booted.as_deref();
            let ran = |image: &Image| {
                !members.is_empty()
                    && members.iter().all(|host| {
                        let bootc = &self.machines[*host].bootc;
                        bootc.booted.content() == *image
                            || said(host).is_some_and(|it| it == image.deployment().reference)
                    })
            };
            let first = members
                .first()
                .map(|host| self.machines[*host].bootc.booted.content());
            let reported = members
                .first()
                .and_then(said)
                .and_then(Digest::of_reference);
            let named = [pool.digest(), reported.as_ref()]
                .map(|it| it.and_then(Image::of).map(Image::content));
            for image in first
                .into_iter()
                .chain(named.into_iter().flatten())
                .filter(ran)
            {
                verdicts
                    .all_ran
                    .insert((pool.name.clone(), image), self.api.version);
            }
        }
        self.history.verdicts = verdicts;
    }

    fn ends_halt(&self, host: usize, is_back: bool, is_doubted: bool, image: Image) -> bool {
        let (machine, node) = (&self.machines[host], self.api.node(host));
        let is_released = |slot: &Slot| slot.is_held_by(&machine.name) && slot.release_asked;
        let is_given_up = node.is_some_and(|it| it.is_excluded())
            || self.api.slots.values().any(|it| is_released(it));
        let report = node
            .filter(|node| node.ready)
            .and_then(|it| it.report.get());
        let has_no_failure = report
            .is_some_and(|it| !it.phase.is_disruptive() && !it.failed.contains(image.digest()));
        let has_no_failure = has_no_failure
            && !(is_doubted && report.is_some_and(|it| it.doubts(image.digest()).is_some()));
        let has_no_verdict = node
            .and_then(|it| it.report.get())
            .is_some_and(|it| it.gets_one_more_try.contains(image.digest()));
        let is_on_it = report.is_some_and(|it| it.booted == Some(image.deployment().reference))
            || machine.runs(image);
        // Excuse: it was only missing, and is back with no failure on record, so it never ran the image.
        let is_on_record = matches!(&machine.disk, Disk::Whole(it) if it.history.failed.contains_key(image.digest()));
        (has_no_failure && (is_on_it || (!is_back && !is_on_record && !is_doubted)))
            || has_no_verdict
            || (is_given_up && !is_back)
    }

    pub(super) fn check_still_bad(&mut self, host: usize, slot: &Slot) {
        let Some(image) = slot.revision.as_ref().and_then(Image::of_revision) else {
            return;
        };
        let halt = self
            .history
            .verdicts
            .halts
            .get(&(slot.pool.clone(), image))
            .filter(|halt| !halt.is_retried);
        // Excuse: the offer comes from a coordinator that had yet to hear of the halt.
        let is_after = halt.is_some_and(|halt| {
            self.history
                .opened
                .get(&slot.name)
                .is_some_and(|at| *at >= halt.since)
        });
        self.require_of(
            host,
            !is_after,
            Rule::StaysBad,
            "commits to an image on which its pool has halted",
        );
    }

    /// Of a coordinator that has seen everything, and has nothing left to write.
    pub(crate) fn check_verdicts(&mut self) {
        for pool in Vec::from_iter(
            self.api
                .pools
                .values()
                .filter(|pool| pool.revision().is_some())
                .cloned(),
        ) {
            let target = pool.digest().and_then(Image::of);
            let halts = &mut self.history.verdicts.halts;
            halts.retain(|(name, image), halt| {
                *name != pool.name || Some(*image) != target || !halt.is_retried
            });
            halts
                .iter_mut()
                .filter(|((name, _), _)| *name == pool.name)
                .for_each(|(_, halt)| halt.is_retried = false);
            if let Some(target) = target {
                self.check_halt(&pool, target);
                self.check_last_good(&pool, target);
            }
        }
    }

    fn check_halt(&mut self, pool: &Pool, target: Image) {
        let key = (pool.name.clone(), target);
        let said = pool
            .status
            .history
            .first()
            .filter(|it| it.outcome == Outcome::Halted);
        let known = self.history.verdicts.halts.get(&key);
        self.reached.add_if(
            known.is_some_and(|halt| halt.pool_uid != pool.uid),
            Milestone::HaltOutlastedPool,
        );
        let is_open = self
            .api
            .slots
            .values()
            .any(|slot| slot.is_usable_for(pool) && slot.terms.trial.is_none());
        let (holds, since) = (
            known.is_none() || (said.is_some() && !is_open),
            known.map_or(self.api.version, |it| it.since),
        );
        self.require(holds, Rule::StaysBad, || {
            format!(
                "pool {} has forgotten that it halted on {target:?}",
                pool.name
            )
        });
        let has_failed = |host: &usize| {
            let node = self
                .api
                .node(*host)
                .filter(|_| self.history.nodes[*host].is_in(pool));
            let report = node.and_then(|node| {
                node.report
                    .get()
                    .filter(|it| !Retry::of(pool, node).asked_since(&it.retry))
            });
            report.is_some_and(|it| {
                it.pool == pool.name && it.failed.contains(target.digest()) && it.fault.is_some()
            })
        };
        let failed = (0..self.machines.len()).filter(has_failed).count();
        let is_due = pool
            .settings
            .as_ref()
            .is_ok_and(|settings| super::halts(settings, failed, self.machines.len()));
        self.require(said.is_some() || !is_due, Rule::StaysBad, || {
            format!("pool {} records no halt", pool.name)
        });
        let Some(said) = said else { return };
        let is_named = |host: &usize| {
            said.failed
                .iter()
                .any(|it| it.node == self.machines[*host].name)
        };
        let is_back = |host: usize| {
            let has_failed = self
                .api
                .node(host)
                .and_then(|it| it.report.get())
                .is_some_and(|it| it.failed.contains(target.digest()));
            let was_back = self
                .history
                .verdicts
                .halts
                .get(&key)
                .is_some_and(|it| it.hosts.get(&host) == Some(&true));
            was_back
                || (has_failed
                    && self.is_seen_in_service(host)
                    && self.history.nodes[host].is_in(pool)
                    && self.slot_of(host).is_some())
        };
        let hosts = (0..self.machines.len())
            .filter(is_named)
            .map(|host| (host, is_back(host)))
            .collect::<BTreeMap<_, _>>();
        let failed_for = |reasons: &[&str]| {
            let failed = said
                .failed
                .iter()
                .filter(|it| reasons.contains(&it.reason.as_str()) && !it.recovered);
            BTreeSet::from_iter(
                failed.filter_map(|it| self.machines.iter().position(|host| host.name == it.node)),
            )
        };
        let (relapsed, doubted) = (
            failed_for(&["NotReadyAfterUpdate", "FailedInProbation"]),
            failed_for(&["FailedInProbation"]),
        );
        let is_excluded =
            |host: &usize| self.api.node(*host).is_some_and(|node| node.is_excluded());
        self.reached.add_if(
            hosts.keys().any(is_excluded),
            Milestone::HaltOutlastedRelease,
        );
        if !hosts
            .iter()
            .any(|(host, is_back)| self.ends_halt(*host, *is_back, doubted.contains(host), target))
        {
            self.history.verdicts.halts.insert(
                key.clone(),
                Halt {
                    since,
                    pool_uid: pool.uid.clone(),
                    hosts,
                    is_retried: false,
                    relapsed,
                    doubted,
                },
            );
        }
    }

    pub(crate) fn witness_ledger(&mut self, pool: &str, ledger: &rollout_plan::ledger::Ledger) {
        let halted = ledger
            .failed_images
            .iter()
            .filter(|it| it.halted)
            .filter_map(|it| Image::of(&it.digest));
        self.history
            .verdicts
            .ever_halted
            .extend(halted.map(|image| (pool.into(), image)));
    }
}
