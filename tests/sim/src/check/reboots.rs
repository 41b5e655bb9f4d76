//! Checks on what an agent arms, and on when it reboots.

use super::Rule;
use super::witness::Tries;
use crate::milestone::Milestone;
use crate::model::machine::{Disk, Trouble};
use crate::model::workload::{App, GRACE, Placed};
use crate::{Image, Time, World};
use rollout_api::Reason;
use rollout_api::crd::{DrainPolicy, PodPolicy};
use rollout_api::settings::any_matches;

impl World {
    /// `before` is what the host was armed with until now. Excuse: bootc could not lock what it had just staged.
    pub(crate) fn check_arming(&mut self, host: usize, before: Option<Image>, lock_failed: bool) {
        let machine = &self.machines[host];
        let Some(image) = machine.bootc.armed().filter(|image| Some(*image) != before) else {
            return;
        };
        self.machines[host].witness.lock_failed = lock_failed;
        let machine = &self.machines[host];
        if lock_failed {
            return self.reached.add(Milestone::UnlockedGap);
        }
        let is_offered = machine
            .witness
            .commit
            .as_ref()
            .is_some_and(|commit| commit.image.map(Image::content) == Some(image.content()));
        // A rollback may be queued only to drop a staged image. Where it leads is checked at the reboot.
        let is_allowed =
            is_offered || machine.bootc.staged.is_none() || self.restages_previous(host);
        let has_slot = self.slot_of(host).is_some() || machine.witness.overridden;
        // A download that began under the earlier policy is dropped before the reboot.
        let is_trusted = machine.bootc.signed
            || !machine.witness.at_read.signed
            || !machine.bootc.can_lock
            || machine.bootc.staged.is_none();
        self.require_of(
            host,
            is_trusted,
            Rule::OnlyTheTarget,
            "arms an image whose signature was not checked",
        );
        self.require_of(
            host,
            has_slot,
            Rule::OnlyTheTarget,
            "arms an image outside a slot",
        );
        self.require_of(
            host,
            is_allowed,
            Rule::OnlyTheTarget,
            "arms an image that it has not committed to",
        );
    }

    pub(crate) fn check_reboot(&mut self, host: usize) {
        self.require_of(
            host,
            self.may_disrupt(host),
            Rule::Budget,
            "reboots without a slot",
        );
        self.check_drained(host);
        self.check_going_back(host);
        self.witness_turn_spent(host);
        let is_restaged = self.restages_previous(host);
        let machine = &mut self.machines[host];
        let can_note = !machine.has(Trouble::DiskFull);
        let (witness, next) = (
            &mut machine.witness,
            machine.bootc.armed().map(Image::content),
        );
        machine.reboots += 1;
        witness.asked_for_reboot = true;
        witness.had_blind_reboot |= !can_note;
        if next.is_none() {
            return self.check_plain_reboot(host);
        }
        let target = witness.commit.as_ref().and_then(|commit| commit.image);
        if let Some(target) = target.filter(|target| next == Some(target.content())) {
            if target == Image::Good {
                witness.stay_on_good = Some((self.now, Time::MAX));
                witness.reboots_into_good += 1;
            }
            let tries = witness.tries.entry(target).or_default();
            let is_retried = witness.retries > tries.retries;
            let Tries {
                reboots,
                failed,
                was_void,
                ..
            } = if is_retried {
                Tries::default()
            } else {
                tries.clone()
            };
            self.reached.add_if(tries.failed, Milestone::Retried);
            self.reached.add_if(reboots == 1, Milestone::SecondTry);
            self.reached
                .add_if(machine.bootc.rollback_queued, Milestone::TargetWasRollback);
            // Excuse: a retry during this try that the agent could not write down.
            let retries = if can_note || tries.failed {
                witness.at_read.retries
            } else {
                witness.saved_retries
            };
            *tries = Tries {
                reboots: reboots + 1,
                failed: false,
                was_void,
                retries,
            };
            return self.require_of(
                host,
                !failed && reboots < 2,
                Rule::NoLoops,
                "tries a failed image again unasked",
            );
        }
        let is_back = next.is_some() && next == witness.previous.map(Image::content);
        let (has_committed, image) = (witness.commit.is_some(), machine.bootc.booted);
        // The image has not failed if its node goes back for a trial, or with no verdict.
        let has_verdict = match &machine.disk {
            Disk::Whole(record) => record
                .cycle()
                .failure()
                .is_some_and(|fault| fault.reason != Reason::NoVerdict),
            _ => true,
        };
        witness.tries.entry(image).or_default().failed |= has_verdict;
        let is_rollback = machine.bootc.rollback_queued || machine.bootc.is_spent() || is_restaged;
        self.require_of(
            host,
            is_rollback || has_committed,
            Rule::Halt,
            "reboots without a commit",
        );
        self.require_of(
            host,
            is_back,
            Rule::OnlyTheTarget,
            "reboots into neither its target nor its previous image",
        );
        let is_online = self.reaches_api(host);
        self.machines[host].witness.had_blind_reboot |= !is_online;
        self.reached.add(if is_online {
            Milestone::Rollback
        } else {
            Milestone::OfflineRollback
        });
    }

    pub(super) fn check_drained(&mut self, host: usize) {
        let (drain, witness) = (&self.setup.spec.drain, &self.machines[host].witness);
        let rolls_back = matches!(&self.machines[host].disk, Disk::Whole(record) if record.cycle().is_rolling_back());
        let goes_back = rolls_back
            || witness
                .commit
                .as_ref()
                .and_then(|it| it.image)
                .is_some_and(|image| self.history.undone_to.iter().any(|(_, to)| *to == image));
        let needs_a_person = |it: &Placed| {
            it.app == App::Hung || (it.app == App::Bare && drain.unmanaged_pods == PodPolicy::Block)
        };
        let is_kept = |it: &Placed| needs_a_person(it) && goes_back;
        let has_kept_pod = self.api.workload.on(host).any(is_kept);
        // A pod that ails stays for a way back, and for the way forward after a trial.
        let image = witness.commit.as_ref().and_then(|commit| commit.image);
        let is_after_trial =
            image.is_some_and(|image| witness.had_trial_of.contains(&image.content()));
        let ails = |placed: &Placed| {
            let has_crashed = placed
                .pod
                .runs
                .as_ref()
                .is_some_and(|runs| runs.exit.is_some());
            (goes_back || is_after_trial)
                && placed.is_wanted()
                && (placed.was_unready || has_crashed)
        };
        let has_ailing_pod = self
            .api
            .workload
            .on(host)
            .any(|placed| ails(placed) && !placed.app.is_resident());
        let may_stay = |it: &Placed| {
            let is_exempt =
                it.app.is_resident() || any_matches(&drain.skip_pod_selectors, &it.pod.labels);
            // Excuses: it came past the cordon after the last check, or it is a replacement that always would.
            let has_intruded = it.intruder && (!it.listed || it.app == App::Tolerant);
            // Excuse: only a silent kubelet leaves a pod beyond its grace period.
            let is_abandoned = it.evicted_at.is_some_and(|at| at + GRACE <= self.now);
            // Excuse: a restore lifted the cordon. The node cannot find that out, or the pod is such a replacement.
            let is_lifted = self.history.was_restored && witness.overridden;
            let is_unseen = is_lifted && ((!witness.out && !it.listed) || it.app == App::Tolerant);
            is_unseen
                || is_kept(it)
                || ails(it)
                || drain.policy == DrainPolicy::None
                || it.pod.finished
                || is_exempt
                || has_intruded
                || is_abandoned
        };
        let left = self
            .api
            .workload
            .on(host)
            .find(|it| !may_stay(it))
            .map(|it| it.pod.id.to_string());
        let (has_asked, is_out) = (witness.has_asked, witness.out || witness.overridden);
        self.reached.add_if(has_kept_pod, Milestone::BarePodStays);
        self.reached
            .add_if(has_ailing_pod, Milestone::AilingPodStays);
        self.require_of(
            host,
            has_asked,
            Rule::Drained,
            "reboots without a last check",
        );
        self.require_of(host, is_out, Rule::Drained, "reboots while in service");
        self.require(left.is_none(), Rule::Drained, || {
            format!("n{host} reboots under pod {}", left.unwrap_or_default())
        });
    }
}
