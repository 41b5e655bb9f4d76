//! Promise 10, and that taking a failure back lets no bad image go on.

use rollout_api::status::STALLED;
use rollout_cycle::record::Record;

use super::Rule;
use crate::milestone::Milestone;
use crate::model::machine::{Disk, Machine};
use crate::{Image, POOL, Time, Violation, World, mins, secs};

/// The longest that the old image has to fail, and a minute for its agent to start and to notice.
const CONTROL: Time = mins(6);
/// With the time that a node takes to recover, a shorter trouble cannot last for `health.timeout`.
const HARMLESS: Time = secs(45);

impl World {
    /// Of a record that is saved. A failure is taken back once, and only for a cause that is not the image's.
    pub(super) fn check_void_tries(&mut self, host: usize, old: &Record, new: &Record) {
        for digest in new
            .history
            .no_verdict
            .iter()
            .filter(|digest| !old.history.no_verdict.contains(digest))
        {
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

    /// The image is good, and the one real fault is on the hosts and `lasts` so long, or that is zero.
    pub(crate) fn check_ends_by_itself(&mut self, lasts: Time) -> Result<(), Violation> {
        let limit = self.now + mins(180);
        while self.now < limit && self.unfinished().is_some() {
            let next = self.now + mins(5);
            while self.step(next)? {}
        }
        let record = |it: &Machine| {
            if let Disk::Whole(record) = &it.disk {
                Some(record.clone())
            } else {
                None
            }
        };
        // Excuse: the trouble failed the new image, and was over before the old one had failed for long enough.
        let was_struck = |it: &Machine| {
            it.witness
                .first_on_good
                .is_some_and(|at| at < it.witness.troubled_until)
        };
        let was_brief = |it: &Machine| {
            was_struck(it)
                && lasts >= HARMLESS
                && it.witness.troubled_until < it.booted_at + CONTROL
        };
        let (excused, wrong): (Vec<_>, Vec<_>) = self
            .machines
            .iter()
            .filter(|it| record(it).is_some_and(|it| !it.history.failed.is_empty()))
            .partition(|it| was_brief(it));
        // Excuse: in a halt, a workload's pods left the node on which they had failed.
        let is_stranded = self.machines.iter().enumerate().any(|(host, machine)| {
            let suspects = record(machine)
                .and_then(|it| it.probation.clone())
                .map(|it| it.doubts.suspects);
            let is_gone = |workload| {
                self.api
                    .workload
                    .on(host)
                    .all(|it| it.pod.judged_as() != Some(workload))
            };
            suspects
                .unwrap_or_default()
                .iter()
                .any(|it| is_gone(&it.workload))
        });
        let status = &self.api.pools[POOL].status;
        let has_stopped = status
            .condition(STALLED)
            .is_some_and(|it| it.status == "True");
        // Excuse: an undo is not taken back. It may rest on a node that was away or unwell past one of its deadlines.
        let is_undone = status.undone.is_some() && lasts >= HARMLESS;
        let (is_excused, wrong) = (
            !excused.is_empty() || (is_stranded && has_stopped) || is_undone,
            wrong.first().map(|it| it.name.clone()),
        );
        let what = wrong.map(|name| format!("{name} holds a good image to have failed"));
        let what = what.or(self.unfinished().filter(|_| !is_excused));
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
