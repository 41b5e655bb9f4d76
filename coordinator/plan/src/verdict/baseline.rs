//! How things stood before the rollout.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rollout_api::workload::WorkloadId;
use serde::{Deserialize, Serialize};

use super::census::{Census, Count};

/// These keep the baseline within a third of a ConfigMap. Further workloads are not compared.
const MOST_WORKLOADS: usize = 12_000;
const MOST_MARKS: usize = 32;
/// Each change writes the whole ledger, so the larger it is the rarer they are.
const PAUSE_PER_WORKLOAD: Duration = Duration::from_millis(20);
const SHORTEST_PAUSE_IN_ROLLOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredEntry", into = "StoredEntry")]
struct Entry {
    id: WorkloadId,
    well: u16,
    unwell: u16,
    was_on_member: bool,
    standing: Standing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Standing {
    /// The entry follows the workload whenever that gets better.
    #[default]
    Rising,
    /// A retry has accepted its trouble, and the next look says how much that is.
    ToMeasure,
    /// That look has been taken. A good moment does not raise the bar again.
    Accepted,
}

/// A list takes a third of the room of an object. Its last number is the standing.
#[derive(Serialize, Deserialize)]
struct StoredEntry(WorkloadId, u16, u16, bool, #[serde(default)] u8);

impl From<Entry> for StoredEntry {
    fn from(entry: Entry) -> Self {
        Self(
            entry.id,
            entry.well,
            entry.unwell,
            entry.was_on_member,
            entry.standing as u8,
        )
    }
}

impl From<StoredEntry> for Entry {
    fn from(StoredEntry(id, well, unwell, was_on_member, standing): StoredEntry) -> Self {
        let standing = match standing {
            1 => Standing::ToMeasure,
            2 => Standing::Accepted,
            _ => Standing::Rising,
        };
        Self {
            id,
            well,
            unwell,
            was_on_member,
            standing,
        }
    }
}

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
    changed_at: Option<Timestamp>,
    /// How many members had each taint or pressure, or were not Ready, by the name of such a doubt.
    marks: BTreeMap<String, usize>,
}

impl Baseline {
    pub fn of(&self, id: WorkloadId) -> Option<Before> {
        let entries = self.workloads.as_ref()?;
        let entry = entries[entries.binary_search_by_key(&id, |entry| entry.id).ok()?];
        Some(Before {
            well: entry.well.into(),
            unwell: entry.unwell.into(),
            was_on_member: entry.was_on_member,
        })
    }

    /// These workloads are held only to how they stand at the next look. That may fall in a good moment,
    /// so each is allowed at least one pod less than before.
    pub fn measure_anew(&mut self, ids: impl Iterator<Item = WorkloadId>) {
        let ids = Vec::from_iter(ids);
        let entries = self.workloads.iter_mut().flat_map(Arc::make_mut);
        for entry in entries.filter(|entry| ids.contains(&entry.id)) {
            entry.well = entry.well.saturating_sub(1);
            // Until then, no look is worse.
            entry.unwell = u16::MAX;
            entry.standing = Standing::ToMeasure;
        }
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
            BTreeMap::from_iter(known.into_iter().flatten().map(|entry| (entry.id, *entry)));
        // A workload can be without a pod for a moment, so it is forgotten only to make room.
        if entries.len() >= MOST_WORKLOADS {
            entries.retain(|id, _| census.contains_key(id));
        }
        for (id, count) in census {
            let is_comparable = count.well > 0
                && entries.len() < MOST_WORKLOADS
                && (known.is_none() || !has_begun || count.is_settled);
            match entries.get_mut(id) {
                Some(old) => *old = old.after(count),
                None if is_comparable => {
                    entries.insert(*id, Entry::of(*id, count));
                }
                None => {}
            }
        }
        let entries = Vec::from_iter(entries.into_values());
        if self.workloads.as_deref() != Some(&entries) {
            self.workloads = Some(Arc::new(entries));
            self.changed_at = Some(now);
        }
    }
}

impl Entry {
    fn of(id: WorkloadId, count: &Count) -> Self {
        Self {
            id,
            well: small(count.well),
            unwell: small(count.unwell - count.young),
            was_on_member: count.is_on_member,
            standing: Standing::Rising,
        }
    }

    /// The entry after a further look.
    fn after(self, count: &Count) -> Self {
        let mut new = Self::of(self.id, count);
        new.was_on_member |= self.was_on_member;
        // A pod that was not well has not recovered by being moved, or by its node's reboot.
        let may_be_unwell = small(count.unwell + count.out_of_sight);
        new.unwell = new.unwell.max(self.unwell.min(may_be_unwell));
        match self.standing {
            Standing::ToMeasure => Self {
                well: new.well.min(self.well),
                standing: Standing::Accepted,
                ..new
            },
            Standing::Rising if new.well >= self.well && new.unwell <= self.unwell => new,
            Standing::Rising | Standing::Accepted => self,
        }
    }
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
