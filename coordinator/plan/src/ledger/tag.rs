//! Since when each digest has been under the pool's tag, and which of them is old enough.

use std::time::Duration;

use jiff::Timestamp;
use rollout_api::settings::Image;
use rollout_api::status::{NextImage, stored_time};
use rollout_api::{Digest, Pool};
use serde::{Deserialize, Serialize};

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
    /// `None` if an earlier pool of this name saw it. The nodes may have moved on since, so it is never
    /// chosen, and serves only to tell that the tag has gone back.
    since: Option<Timestamp>,
}

/// What `minAge` makes of a tag.
#[derive(Default)]
pub struct Choice {
    /// The newest digest that the pool may take.
    pub target: Option<Digest>,
    pub next: Option<NextImage>,
}

impl TagLog {
    /// `old`, with the digest that the registry has last `found` under the pool's tag.
    pub fn with_answer(
        old: Option<&Self>,
        pool: &Pool,
        found: Option<&Digest>,
        now: Timestamp,
    ) -> Option<Self> {
        let Ok(settings) = &pool.settings else {
            return old.cloned();
        };
        // Under another reference the nodes move on, so what was seen before is no guide.
        let image = settings.image.as_ref()?;
        let old = old.filter(|old| old.reference == image.text);
        let Some(digest) = found else {
            return old.cloned();
        };
        let mut seen = old.map(|old| old.seen.clone()).unwrap_or_default();
        if old.is_some_and(|old| old.pool_uid != pool.uid) {
            for entry in seen.iter_mut().filter(|entry| entry.digest != *digest) {
                entry.since = None;
            }
        }
        let known = seen.iter().position(|entry| entry.digest == *digest);
        let since = known.and_then(|index| seen[index].since);
        // The tag has left any later ones for this earlier one.
        seen.truncate(known.unwrap_or(seen.len()));
        seen.push(Seen {
            digest: digest.clone(),
            since: since.or(Some(now)),
        });
        if seen.len() > MOST_DIGESTS {
            // Dropping a digest that is still too young could starve the pool.
            let is_old_enough = seen[1]
                .since
                .is_none_or(|since| since + image.min_age <= now);
            seen.remove(if is_old_enough { 0 } else { MOST_DIGESTS - 1 });
        }
        Some(Self {
            reference: image.text.clone(),
            pool_uid: pool.uid.clone(),
            seen,
        })
    }

    /// `asked_at` is the time of the last answer, so a digest that has just been taken back is never
    /// chosen. One that `is_exempt` needs no age. The pool does not go back behind `current`, which is
    /// also the next if it is too young.
    pub fn choose(
        &self,
        image: &Image,
        asked_at: Timestamp,
        current: Option<&Digest>,
        is_exempt: impl Fn(&Digest) -> bool,
    ) -> Choice {
        let with_times = self
            .seen
            .iter()
            .filter_map(|entry| Some((&entry.digest, entry.since? + image.min_age)));
        let mut choice = Choice::default();
        for (digest, old_enough_at) in with_times {
            let is_too_young = asked_at < old_enough_at && !is_exempt(digest);
            if !is_too_young || Some(digest) == current {
                choice = Choice {
                    target: Some(digest.clone()),
                    next: None,
                };
            }
            if is_too_young && choice.next.is_none() {
                choice.next = Some(NextImage {
                    digest: digest.to_string(),
                    // Rounded up, as the status keeps whole seconds.
                    at: stored_time(old_enough_at + Duration::from_secs(1)),
                });
            }
        }
        choice
    }
}
