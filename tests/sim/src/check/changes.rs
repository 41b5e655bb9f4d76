//! What the witness makes of a saved record, a shutdown and a person's edit.

use super::witness::TheirCordon;
use crate::milestone::Milestone;
use crate::model::machine::Disk;
use crate::model::workload::App;
use crate::{Edit, Image, World};
use rollout_cycle::record::{Progress, Record};
use rollout_cycle::state::Cycle;

impl World {
    pub(crate) fn witness_lost_record(&mut self, host: usize) {
        // Its report does not say whether it did an operation or was too young to owe it.
        let (node, witness) = (self.api.node(host), &mut self.machines[host].witness);
        for operation in self
            .api
            .pools
            .values()
            .filter_map(|pool| pool.status.operation.as_ref())
        {
            if node.is_some_and(|node| node.created > operation.since.0) {
                witness
                    .operations
                    .entry(operation.id.clone())
                    .or_default()
                    .was_spared = true;
            }
        }
        (witness.record_lost, witness.ever_lost, witness.owes_daemon) = (true, true, false);
    }

    /// What the agent writes down as failed counts as failed, on top of what the model sees for itself.
    pub(crate) fn witness_save(&mut self, host: usize, old: &Disk, new: &Record) {
        let machine = &mut self.machines[host];
        if machine.durable.is_none() {
            machine.witness.saved_retries = machine.witness.at_read.retries;
        }
        let Disk::Whole(old) = old else { return };
        self.check_void_tries(host, old, new);
        let is_unsaved = self.machines[host].durable.is_some();
        // The agent's watch may have told it of a pod that has failed since its last read.
        let mut pods = self.api.workload.on(host);
        let is_daemon_ready = pods.any(|it| it.app == App::Daemon && it.pod.ready);
        let witness = &mut self.machines[host].witness;
        let owes_daemon = witness.at_read.daemon_ready && is_daemon_ready;
        witness.was_unsaved |= is_unsaved;
        let newly_failed = new
            .history
            .failed
            .keys()
            .filter(|digest| !old.history.failed.contains_key(digest) && !witness.record_lost);
        for image in newly_failed.filter_map(Image::of) {
            witness.tries.entry(image).or_default().failed = true;
            witness.ever_failed.insert(image.content());
        }
        for (id, _) in new
            .history
            .operations
            .iter()
            .filter(|(_, progress)| **progress != Progress::Started)
        {
            witness.operations.entry(id.clone()).or_default().is_noted |= !is_unsaved;
        }
        let is_noted = |record: &Record| matches!(record.cycle(), Cycle::Committed(..));
        if is_noted(new) && !is_noted(old) {
            (
                witness.was_disturbed,
                witness.was_inhibited,
                witness.was_unsaved,
            ) = (false, false, is_unsaved);
            witness.owed_daemon = witness.owes_daemon;
            // Excuse: an id that failed is tried again if a person comes back to it after another.
            let id = witness
                .commit
                .as_ref()
                .and_then(|commit| commit.operation.as_ref());
            witness
                .operations
                .iter_mut()
                .filter(|(other, _)| Some(*other) != id)
                .for_each(|(_, it)| it.started = None);
            (witness.owes_daemon, witness.record_lost) = (owes_daemon, false);
            witness.had_one_before = std::mem::take(&mut witness.had_blind_reboot);
        }
        if matches!(old.cycle(), Cycle::Draining(_)) && new.cycle().is_rolling_back() {
            witness.owes_daemon = owes_daemon;
        }
        let resumes = new.cycle().check().is_some()
            && new.cycle().check_and_failure() == old.cycle().check_and_failure();
        if is_noted(old) && new.cycle().attempt().is_none() && resumes {
            witness.owes_daemon &= witness.owed_daemon;
            witness.had_blind_reboot |= witness.had_one_before;
        }
        // A Node that was registered anew has no cordon whose lifting would show it healthy.
        witness.owes_proof &=
            witness.out || old.cycle().check().is_none() || new.cycle().check().is_some();
        if let Some(check) = old
            .cycle()
            .open_check()
            .filter(|_| new.cycle().check().is_none())
        {
            if let Some(image) = check
                .job
                .digest()
                .and_then(Image::of)
                .filter(|_| check.job.trial.is_none())
            {
                witness.verified = Some((image, self.now, self.api.version));
                witness.retries_at_trial = None;
            }
            witness
                .tries
                .retain(|image, _| Some(image.digest()) != check.job.digest());
            self.reached.add(if old.cycle().failure().is_some() {
                Milestone::Recovered
            } else {
                Milestone::Verified
            });
        }
    }

    /// `left` is the image that ran until now.
    pub(crate) fn witness_shutdown(&mut self, host: usize, left: Image) {
        let machine = &mut self.machines[host];
        let (witness, has_changed) = (&mut machine.witness, machine.bootc.booted != left);
        let (was_asked, commit) = (
            std::mem::take(&mut witness.asked_for_reboot),
            witness.commit.take(),
        );
        if let Some(id) = commit.as_ref().and_then(|commit| commit.operation.clone()) {
            let runs = witness.operations.entry(id).or_default();
            runs.has_rebooted |= !machine.is_soft;
            runs.was_asked |= was_asked;
        }
        // A full disk still has the commit of an attempt that was given up. Its unit has run, and this is the reboot.
        if let Disk::Whole(record) = &machine.disk
            && let Cycle::Committed(attempt, _) = record.cycle()
            && let Some(operation) = attempt.operation.as_ref().filter(|_| witness.was_unsaved)
        {
            witness
                .operations
                .entry(operation.id.clone())
                .or_default()
                .has_rebooted |= !machine.is_soft;
        }
        witness.passed.clear();
        if let Some((_, until)) = witness
            .stay_on_good
            .as_mut()
            .filter(|_| left == Image::Good && has_changed)
        {
            *until = self.now;
        }
        if std::mem::take(&mut witness.goes_back_for_trial) && has_changed {
            witness.had_trial_of.insert(left.content());
        }
        self.history.nodes[host]
            .left
            .insert(left.content(), self.api.version);
        witness.owes_proof |= was_asked || (has_changed && commit.is_some());
        witness.changed_unasked |= has_changed && !was_asked;
        witness.had_blind_reboot |= !was_asked;
        if commit.is_some() && has_changed {
            witness.previous = Some(left);
        }
        if commit.is_some() && machine.bootc.booted == Image::FallsBack {
            witness.tries.entry(Image::FallsBack).or_default().failed = true;
        }
    }

    pub(crate) fn witness_edit(&mut self, edit: &Edit) {
        self.witness_way_out(edit);
        match *edit {
            Edit::RetryPool(name) => {
                self.machines
                    .iter_mut()
                    .for_each(|machine| machine.witness.retries += 1);
                let pool = self.api.pools.get(name).cloned();
                for host in 0..self.machines.len() {
                    if pool
                        .as_ref()
                        .is_some_and(|pool| !self.history.nodes[host].is_in(pool))
                    {
                        self.witness_turn_given_away(host);
                    }
                }
            }
            Edit::RetryNode(host) => self.machines[host].witness.retries += 1,
            Edit::SetExcluded(host, true) => {
                self.machines[host].witness.overridden = true;
                self.witness_turn_given_away(host);
            }
            Edit::SetZone(host, _) | Edit::SetControlPlane(host, _) => {
                self.machines[host].witness.relabelled = true
            }
            Edit::DeleteLease(ref name)
            | Edit::ForceDeleteLease(ref name)
            | Edit::DamageLeaseRevision(ref name)
            | Edit::DamageLeaseHolder(ref name) => {
                // Excuse: until the ledger has it, an ended ticket is what shows that the gates have to be asked again.
                let version = self.api.slots.get(name).map(|slot| slot.version);
                self.history
                    .releases
                    .retain(|(_, released, _)| Some(*released) != version);
                let node = self
                    .api
                    .slots
                    .get(name)
                    .and_then(|slot| slot.spent_by.as_ref());
                if let Some(host) = self
                    .machines
                    .iter()
                    .position(|machine| Some(&machine.name) == node)
                {
                    self.witness_turn_given_away(host);
                }
            }
            Edit::SetAnnotation(host, key, value) => {
                self.machines[host]
                    .witness
                    .their_annotations
                    .insert(key.into(), value.into());
            }
            Edit::SetCordon(host, cordons)
                if self
                    .api
                    .node(host)
                    .is_some_and(|it| it.unschedulable != cordons) =>
            {
                let witness = &mut self.machines[host].witness;
                witness.their_cordon = match (cordons, witness.out) {
                    (false, _) => TheirCordon::None,
                    (true, false) => TheirCordon::Before,
                    (true, true) => TheirCordon::During,
                };
            }
            Edit::DeleteNode(host, _) => {
                let witness = &mut self.machines[host].witness;
                (witness.out, witness.overridden, witness.their_cordon) =
                    (false, true, TheirCordon::None);
                witness.their_annotations.clear();
            }
            _ => {}
        }
    }
}
