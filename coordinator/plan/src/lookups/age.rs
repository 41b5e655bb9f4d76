//! `image.minAge`: the pool takes the newest digest of its tag that is old enough.

use jiff::Timestamp;
use rollout_api::settings::Image;
use rollout_api::status::Outcome;
use rollout_api::{Digest, Pool};

use super::current;
use crate::ledger::{Choice, TagLog};
use crate::{Cluster, evidence};

/// `newest` is where the tag points, by the registry's last answer.
pub(super) fn choose(
    cluster: &Cluster,
    pool: &Pool,
    image: &Image,
    newest: &Digest,
    now: Timestamp,
) -> Choice {
    if image.min_age.is_zero() {
        return Choice {
            target: Some(newest.clone()),
            next: None,
        };
    }
    let answers = cluster.answers_for(pool);
    let ledger = cluster.ledger_of(&pool.name);
    let stored = ledger.and_then(|stored| stored.ledger.as_ref().ok()?.tag.as_ref());
    let log = TagLog::with_answer(stored, pool, Some(newest), now);
    let (Some(log), Some((stamp, _))) = (log, current(pool, &answers.tag)) else {
        return Choice::default();
    };
    let expedited = pool.expedite_in_force(now).map(|expedite| &expedite.digest);
    let is_run_already = is_run_by_all(cluster, pool, newest);
    let is_exempt = |digest: &Digest| {
        Some(digest) == expedited
            || was_completed(pool, digest)
            || (is_run_already && digest == newest)
    };
    let left: Option<Digest> = pool.undone().and_then(|undone| undone.from.parse().ok());
    log.choose(image, stamp.at, left.as_ref().or(pool.digest()), is_exempt)
}

/// So the pool follows its tag back at once.
fn was_completed(pool: &Pool, digest: &Digest) -> bool {
    let text = Some(digest.to_string());
    let mut history = pool.status.history.iter();
    history.any(|rollout| rollout.digest == text && rollout.outcome == Outcome::Completed)
}

/// Taking such a digest reboots nothing.
fn is_run_by_all(cluster: &Cluster, pool: &Pool, digest: &Digest) -> bool {
    let selected = cluster
        .nodes
        .iter()
        .filter(|node| pool.selects(&node.labels) && !node.is_excluded());
    let mut images = selected
        .map(|node| node.report.get().and_then(evidence::image))
        .peekable();
    images.peek().is_some() && images.all(|image| image.as_ref() == Some(digest))
}
