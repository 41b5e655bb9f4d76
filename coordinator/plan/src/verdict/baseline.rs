//! How things stood before the rollout.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rollout_api::workload::WorkloadId;
use serde::{Deserialize, Serialize};

use super::census::{Census, Count};

/// These keep the baseline within a third of a ConfigMap. Further workloads are not compared.
const MOST_WORKLOADS: usize = 12_000;
const MOST_MARKS: usize = 32;
const MOST_ACCEPTED: usize = 256;
/// So many pods are not well in a workload that has yet to be measured, so that no look is worse.
const UNMEASURED: u16 = u16::MAX;
/// Each change writes the whole ledger, so the larger it is the rarer they are.
const PAUSE_PER_WORKLOAD: Duration = Duration::from_millis(20);
const SHORTEST_PAUSE_IN_ROLLOUT: Duration = Duration::from_secs(60);

/// A workload, how many of its pods were well and not well, and whether any has been on a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Entry(WorkloadId, u16, u16, bool);

#[derive(Clone, Copy)]
pub struct Before {
    pub well: usize,
    pub unwell: usize,
    pub was_on_member: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Baseline {
    /// In the order of their ids. A workload that had no pod well is left out, as it cannot get worse.
    #[serde(with = "serde_with::As::<Option<Arc<serde_with::Same>>>")]
    workloads: Option<Arc<Vec<Entry>>>,
    /// The workloads whose trouble a retry has accepted. A good moment does not raise the bar for them.
    accepted: BTreeSet<WorkloadId>,
    changed_at: Option<Timestamp>,
    /// How many members had each taint or pressure, or were not Ready, by the name of such a doubt.
    marks: BTreeMap<String, usize>,
}

impl Baseline {
    pub fn of(&self, id: WorkloadId) -> Option<Before> {
        let entries = self.workloads.as_ref()?;
        let Entry(_, well, unwell, was_on_member) =
            entries[entries.binary_search_by_key(&id, |entry| entry.0).ok()?];
        Some(Before {
            well: well.into(),
            unwell: unwell.into(),
            was_on_member,
        })
    }

    /// These workloads are held only to how they stand at the next look. That may fall in a good moment,
    /// so each is allowed at least one pod less than before.
    pub fn measure_anew(&mut self, ids: impl Iterator<Item = WorkloadId>) {
        let ids = Vec::from_iter(ids);
        let entries = self.workloads.iter_mut().flat_map(Arc::make_mut);
        for entry in entries.filter(|entry| ids.contains(&entry.0)) {
            *entry = Entry(entry.0, entry.1.saturating_sub(1), UNMEASURED, entry.3);
        }
        let room = MOST_ACCEPTED.saturating_sub(self.accepted.len());
        self.accepted.extend(ids.into_iter().take(room));
        self.changed_at = None;
    }

    pub fn marked(&self, name: &str) -> usize {
        self.marks.get(name).copied().unwrap_or(0)
    }

    pub fn note_marks(&mut self, marks: BTreeMap<String, usize>) {
        self.marks = marks.into_iter().take(MOST_MARKS).collect();
    }

    /// Until the first slot is on offer, the baseline is how things stand. From then on it only gets
    /// better, as the pods may show a drain before the slots do: a workload that has grown or recovered
    /// is held to that. One that is new after the first node has begun has to prove itself first.
    pub fn follow(&mut self, census: &Census, has_offered: bool, has_begun: bool, now: Timestamp) {
        let known = self
            .workloads
            .as_deref()
            .filter(|_| has_offered || has_begun);
        let mut pause = PAUSE_PER_WORKLOAD * u32::try_from(census.len()).unwrap_or(u32::MAX);
        if has_begun {
            pause = pause.max(SHORTEST_PAUSE_IN_ROLLOUT);
        }
        if self
            .changed_at
            .is_some_and(|at| at <= now && now < at + pause)
        {
            return;
        }
        let mut entries =
            BTreeMap::from_iter(known.into_iter().flatten().map(|entry| (entry.0, *entry)));
        // A workload can be without a pod for a moment, so it is forgotten only to make room.
        if entries.len() >= MOST_WORKLOADS {
            entries.retain(|id, _| census.contains_key(id));
        }
        for (id, count) in census {
            let mut new = entry(*id, count);
            if let Some(old) = entries.get(id) {
                new.3 |= old.3;
                // A pod that was not well has not recovered by being moved, or by its node's reboot.
                new.2 = new
                    .2
                    .max(old.2.min(small(count.unwell + count.out_of_sight)));
            }
            let is_taken = match entries.get(id) {
                Some(old) if old.2 == UNMEASURED => {
                    new.1 = new.1.min(old.1);
                    true
                }
                Some(_) if self.accepted.contains(id) => false,
                Some(old) => new.1 >= old.1 && new.2 <= old.2,
                None => {
                    new.1 > 0
                        && entries.len() < MOST_WORKLOADS
                        && (known.is_none() || !has_begun || count.is_settled)
                }
            };
            if is_taken {
                entries.insert(*id, new);
            }
        }
        if known.is_none() {
            self.accepted.clear();
        }
        let entries = Vec::from_iter(entries.into_values());
        if self.workloads.as_deref() != Some(&entries) {
            self.workloads = Some(Arc::new(entries));
            self.changed_at = Some(now);
        }
    }
}

fn entry(id: WorkloadId, count: &Count) -> Entry {
    Entry(
        id,
        small(count.well),
        small(count.unwell - count.young),
        count.is_on_member,
    )
}

fn small(number: usize) -> u16 {
    u16::try_from(number).unwrap_or(u16::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: WorkloadId = 1;

    fn census([well, unwell, young, out_of_sight]: [usize; 4]) -> Census<'static> {
        let mut count = Count::default();
        (count.well, count.unwell, count.young) = (well, unwell, young);
        count.out_of_sight = out_of_sight;
        Census::from([(ID, count)])
    }

    #[test]
    fn a_good_moment_does_not_take_back_what_a_retry_has_accepted() {
        let (mut baseline, start) = (Baseline::default(), Timestamp::UNIX_EPOCH);
        baseline.follow(&census([1, 0, 0, 0]), false, false, start);
        baseline.measure_anew([ID].into_iter());
        baseline.follow(&census([1, 0, 0, 0]), true, true, start);
        baseline.follow(
            &census([1, 0, 0, 0]),
            true,
            true,
            start + SHORTEST_PAUSE_IN_ROLLOUT,
        );
        assert_eq!(baseline.of(ID).unwrap().well, 0);
    }

    #[test]
    fn a_standby_replica_stays_on_record_while_it_is_moved_and_until_it_is_well_or_gone() {
        for (later, unwell) in [
            ([1, 1, 1, 0], 1),
            ([1, 0, 0, 1], 1),
            ([1, 2, 1, 0], 1),
            ([2, 0, 0, 0], 0),
            ([1, 0, 0, 0], 0),
        ] {
            let (mut baseline, start) = (Baseline::default(), Timestamp::UNIX_EPOCH);
            baseline.follow(&census([1, 1, 0, 0]), false, false, start);
            baseline.follow(
                &census(later),
                true,
                true,
                start + SHORTEST_PAUSE_IN_ROLLOUT,
            );
            assert_eq!(baseline.of(ID).unwrap().unwell, unwell, "{later:?}");
        }
    }
}
