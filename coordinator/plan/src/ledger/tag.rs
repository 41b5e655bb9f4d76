//! Since when each digest has been under the pool's tag, and which of them is old enough.

use std::time::Duration;

use jiff::Timestamp;
use rollout_api::settings::Image;
use rollout_api::status::{NextImage, stored_time};
use rollout_api::{Digest, Pool};
use serde::{Deserialize, Serialize};

use crate::lookups::{self, Answers};

const MOST_DIGESTS: usize = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TagLog {
    reference: String,
    pool_uid: String,
    /// The oldest first.
    seen: Vec<Seen>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Seen {
    digest: Digest,
    since: Timestamp,
}

/// What `minAge` makes of a tag.
#[derive(Default)]
pub struct Choice {
    /// The newest digest that the pool may take.
    pub target: Option<Digest>,
    pub next: Option<NextImage>,
}

impl TagLog {
    /// `old`, with the registry's last answer about the pool's tag.
    pub fn with_answer(
        old: Option<&Self>,
        pool: &Pool,
        answers: &Answers,
        now: Timestamp,
    ) -> Option<Self> {
        let Ok(settings) = &pool.settings else {
            return old.cloned();
        };
        // Under another reference the nodes move on, so what was seen before is no guide.
        let image = settings.image.as_ref()?;
        let old = old.filter(|old| old.reference == image.text);
        let Some((_, Ok(digest))) = lookups::current(pool, &answers.tag) else {
            return old.cloned();
        };
        let mut seen = old.map(|old| old.seen.clone()).unwrap_or_default();
        // The nodes may have moved on since an earlier pool of this name saw the others.
        if old.is_some_and(|old| old.pool_uid != pool.uid) {
            seen.retain(|entry| entry.digest == *digest);
        }
        match seen.iter().position(|entry| entry.digest == *digest) {
            // The tag has left any later ones for this earlier one.
            Some(index) => seen.truncate(index + 1),
            None => seen.push(Seen {
                digest: digest.clone(),
                since: now,
            }),
        }
        if seen.len() > MOST_DIGESTS {
            // Dropping a digest that is still too young could starve the pool.
            let is_old_enough = seen[1].since + image.min_age <= now;
            seen.remove(if is_old_enough { 0 } else { MOST_DIGESTS - 1 });
        }
        Some(Self {
            reference: image.text.clone(),
            pool_uid: pool.uid.clone(),
            seen,
        })
    }

    /// `asked_at` is the time of the last answer, so a digest that has just been taken back is never
    /// chosen. One that `is_exempt` needs no age.
    pub fn choose(
        &self,
        image: &Image,
        asked_at: Timestamp,
        is_exempt: impl Fn(&Digest) -> bool,
    ) -> Choice {
        let old_enough_at = |entry: &Seen| entry.since + image.min_age;
        let may_be_taken =
            |entry: &Seen| old_enough_at(entry) <= asked_at || is_exempt(&entry.digest);
        let index = self.seen.iter().rposition(may_be_taken);
        let next = self.seen.get(index.map_or(0, |index| index + 1));
        Choice {
            target: index.map(|index| self.seen[index].digest.clone()),
            next: next.map(|entry| NextImage {
                digest: entry.digest.to_string(),
                // Rounded up, as the status keeps whole seconds.
                at: stored_time(old_enough_at(entry) + Duration::from_secs(1)),
            }),
        }
    }
}
