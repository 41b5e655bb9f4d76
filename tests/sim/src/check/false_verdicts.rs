//! Promise 10, and that taking a failure back lets no bad image go on.

use rollout_api::crd::FailurePolicy;
use rollout_api::status::Stage;
use rollout_cycle::record::Record;

use super::Rule;
use crate::milestone::Milestone;
use crate::model::containers::LONGEST_BACKOFF;
use crate::model::machine::{Disk, Trouble};
use crate::{Fault, Image, POOL, Time, Violation, World, mins, secs};

/// The longest that the old image has to fail, and a minute for its agent to start and to notice.
const CONTROL: Time = mins(6);
/// With the time that a node takes to recover, a shorter trouble cannot last for `health.timeout`.
const HARMLESS: Time = secs(45);

/// A fault that could be taken for the image's.
#[derive(Clone)]
pub struct Strike {
    fault: Fault,
    /// `None` if it hits every host.
    host: Option<usize>,
    from: Time,
    /// When its cause ends. A pod that is made anew is well from then on, with no pause.
    ends: Time,
    /// The latest time until which it can show.
    until: Time,
}

impl World {
    /// Of a record that is saved. A failure is taken back once, and only for a cause that is not the image's.
    pub(super) fn check_void_tries(&mut self, host: usize, old: &Record, new: &Record) {
        for digest in new
            .history
            .no_verdict
            .iter()
            .filter(|digest| !old.history.no_verdict.contains(digest))
        {
            let was_unwell = |other: usize| {
                self.history.nodes[other].was_unwell
                    || !self.machines[other].witness.troubled_until.is_zero()
            };
            let is_told_of_others = self
                .slot_of(host)
                .is_some_and(|slot| !slot.fails_elsewhere.is_empty());
            let failed_elsewhere = is_told_of_others
                && (0..self.machines.len()).any(|other| other != host && was_unwell(other));
            let (machine, Some(image)) = (&mut self.machines[host], Image::of(digest)) else {
                continue;
            };
            let (witness, had_failed) = (
                &mut machine.witness,
                old.history.failed.contains_key(digest),
            );
            let has_cause =
                !machine.bootc.booted.is_good() || self.now < witness.troubled_until + mins(1);
            let has_cause = has_cause
                || failed_elsewhere
                || self.history.had_outage
                || witness.overridden
                || witness.was_overridden;
            let tries = witness.tries.entry(image).or_default();
            let is_first = !tries.was_void
                || witness.retries > tries.retries
                || witness.ever_lost
                || witness.was_unsaved;
            (tries.was_void, tries.failed, tries.reboots) = (true, false, 1);
            self.reached.add(if had_failed {
                Milestone::FailsOnBoth
            } else {
                Milestone::SecondTryPutOff
            });
            self.require_of(
                host,
                is_first,
                Rule::NoLoops,
                "lets a second try at an image go without a verdict",
            );
            self.require_of(
                host,
                has_cause || !had_failed,
                Rule::StaysBad,
                "takes a failure back with no cause",
            );
        }
    }

    pub(crate) fn witness_fault(&mut self, fault: &Fault) {
        if let Fault::PowerCut(host, _) | Fault::Reboot(host) = *fault {
            let witness = &mut self.machines[host].witness;
            witness.restarts_in_commit += u32::from(witness.commit.is_some());
        }
        let (host, lasts) = match *fault {
            Fault::Trouble(host, _, lasts) | Fault::PowerCut(host, lasts) => (Some(host), lasts),
            Fault::Reboot(host) => (Some(host), mins(1)),
            // It can be the first of two faults, but is no excuse by itself.
            Fault::WedgePod(host, _) => (Some(host), Time::ZERO),
            Fault::StopCoordinator(_, lasts) if lasts <= secs(1) && !self.api.is_down => return,
            Fault::BreakApp(_, lasts)
            | Fault::StopApi(lasts)
            | Fault::StopCoordinator(_, lasts) => (None, lasts),
            _ => return,
        };
        // A pod that has crashed stays down until the kubelet's pause is over.
        let pause = match fault {
            Fault::Trouble(_, Trouble::AppDown, _) | Fault::BreakApp(..) => {
                lasts.min(LONGEST_BACKOFF)
            }
            _ => Time::ZERO,
        };
        // In the model, two outages end together, with the first to end. So do two troubles of one
        // kind on one host.
        let mut ends = self.now + lasts;
        for other in &mut self.history.strikes {
            let is_alike = match (fault, &other.fault) {
                (Fault::Trouble(_, one, _), Fault::Trouble(_, another, _)) => one == another,
                (Fault::StopApi(_), Fault::StopApi(_)) => true,
                _ => false,
            };
            if is_alike && host == other.host && self.now < other.ends {
                ends = ends.min(other.ends);
                other.ends = ends;
            }
        }
        self.history.strikes.push(Strike {
            fault: fault.clone(),
            host,
            from: self.now,
            ends,
            until: self.now + lasts + pause,
        });
    }

    /// Whether promise 10 excuses that the host holds the good image to have failed.
    fn is_blame_excused(&self, host: usize) -> bool {
        let (witness, strikes) = (&self.machines[host].witness, &self.history.strikes);
        let Some((booted, left)) = witness.stay_on_good else {
            // Excuse 2: both tries were cut short before the agent could ask for the reboot.
            return witness.restarts_in_commit > 1;
        };
        let during_stay = |strike: &&Strike| {
            strike.host.is_none_or(|struck| struck == host)
                && strike.from < left
                && booted < strike.until + HARMLESS
        };
        let struck = Vec::from_iter(strikes.iter().filter(during_stay));
        let is_alone = strikes.iter().all(|strike| strike.from == strikes[0].from);
        let ends_on_the_way_back = |strike: &&Strike| {
            // The coordinator tells a node of an outage, unless something else keeps it from that.
            let is_known =
                matches!(strike.fault, Fault::StopApi(_) | Fault::StopCoordinator(..)) && is_alone;
            let is_long = strike.until >= strike.from + HARMLESS || struck.len() > 1;
            !is_known && is_long && strike.ends < self.machines[host].booted_at + CONTROL
        };
        // Excuse 1: the trouble ended while the node went back.
        // Excuse 2: trouble struck its second try too.
        let is_second_try = witness.reboots_into_good > 1;
        struck.iter().any(ends_on_the_way_back)
            || (is_second_try && !struck.is_empty() && !is_alone)
    }

    fn has_had_wedged_pod(&self, host: usize) -> bool {
        let mut strikes = self.history.strikes.iter();
        strikes.any(|strike| matches!(strike.fault, Fault::WedgePod(struck, _) if struck == host))
    }

    /// The image is good, and every fault ends.
    pub(crate) fn check_ends_by_itself(&mut self) -> Result<(), Violation> {
        let limit = self.now + mins(180);
        while self.now < limit && self.unjudged().is_some() {
            let next = self.now + mins(5);
            while self.step(next)? {}
        }
        let blames = |host: &usize| matches!(&self.machines[*host].disk, Disk::Whole(record) if !record.history.failed.is_empty());
        let blaming = (0..self.machines.len()).filter(blames);
        let (excused, mut wrong): (Vec<usize>, Vec<usize>) =
            blaming.partition(|host| self.is_blame_excused(*host));
        // Excuse 1 too: the reboot has ended a pod's hang, and a convicted image gets no retest.
        wrong.retain(|host| excused.is_empty() || !self.has_had_wedged_pod(*host));
        // Excuse 2 too: a reboot has cured one pod that hung, and then another has hung.
        let hangs = self
            .history
            .strikes
            .iter()
            .filter(|strike| matches!(strike.fault, Fault::WedgePod(..)));
        let has_hung_twice = hangs.count() > 1;
        let (again, wrong): (Vec<usize>, Vec<usize>) = wrong
            .into_iter()
            .partition(|host| has_hung_twice && self.has_had_wedged_pod(*host));
        // Excuse 3: no trial can settle a doubt. That blames no image, but a person has to go on.
        let mut doubts = self.api.pools[POOL]
            .verdict()
            .into_iter()
            .flat_map(|verdict| &verdict.doubts);
        let forbids_trials = self.setup.spec.health.failure_policy == FailurePolicy::Hold;
        let is_unsettled = doubts.any(|doubt| {
            matches!(doubt.stage, Stage::Inconclusive | Stage::Spreading)
                || (doubt.stage == Stage::AwaitingTrial && forbids_trials)
        });

        let is_excused = !excused.is_empty() || !again.is_empty() || is_unsettled;
        let what = match wrong.first() {
            Some(host) => Some(format!("n{host} holds a good image to have failed")),
            None => self.unjudged().filter(|_| !is_excused),
        };
        self.reached.add(if is_excused {
            Milestone::FalseVerdictExcused
        } else {
            Milestone::EndedByItself
        });
        self.require(what.is_none(), Rule::NoFalseVerdict, || {
            what.unwrap_or_default()
        });
        self.see_through(&[POOL])
    }
}
