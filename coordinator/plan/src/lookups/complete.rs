//! Completes a pool's spec with what only its status can say: where its tag points, and when its
//! operation began.

use std::borrow::Cow;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use rollout_api::settings::Image;
use rollout_api::status::OperationStatus;
use rollout_api::{Digest, Pool, PoolStatus};

use super::{Answers, Question, Stamp, age, current};
use crate::ledger::Choice;
use crate::{Cluster, Plan};

const SECRET_INTERVAL: Duration = Duration::from_secs(30);
/// After a failure, so that a mended registry or secret is noticed soon.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

/// The pin of a tag that the pool's status says nothing of.
pub enum Recalled {
    Nothing,
    /// The nodes have yet to say what they run.
    Undecided,
    At(Digest),
}

/// The pool as it will be once its status says where its tag points and when its operation began.
pub fn complete<'a>(
    cluster: &Cluster,
    pool: &'a Pool,
    pin: Recalled,
    now: Timestamp,
    plan: &mut Plan,
) -> Cow<'a, Pool> {
    let answers = cluster.answers_for(pool);
    let Ok(settings) = &pool.settings else {
        return Cow::Borrowed(pool);
    };
    if let Some(name) = settings
        .image
        .as_ref()
        .and_then(|image| image.secret.as_ref())
    {
        check_secret(pool, name, answers, now, plan);
    }

    // An undo is set aside while the tag is looked at, as the tag is followed from the digest that
    // it stood for.
    let mut status = pool.status.clone();
    let undone = status.undone.take();
    if let Some(undone) = &undone {
        status.target_digest = Some(undone.from.clone());
    }
    if let Some(image) = &settings.image
        && image.reference.digest.is_none()
    {
        // A target that is too young stays so until the next answer.
        if status.observed_generation != pool.generation && pool.young_target().is_none() {
            status.next_image = None;
        }
        let found = look_up_tag(pool, image, answers, now, plan);
        let is_pinned = note_pin(&mut status, image, settings.target.is_some(), &pin);
        match found.filter(|_| !matches!(pin, Recalled::Undecided)) {
            Some(newest) => {
                let choice = if is_pinned {
                    Choice::default()
                } else {
                    age::choose(cluster, pool, image, newest, now)
                };
                note_choice(&mut status, image, choice, newest);
            }
            None if settings.target.is_none() && status.next_image.is_none() => {
                status.available_digest = None;
            }
            None => {}
        }
    } else {
        status.next_image = None;
        status.resolved_ref = None;
        status.available_digest = None;
    }
    // The undo still stands, unless a person has ended it or the tag has moved on.
    if let Some(undone) = undone
        && pool.undone().is_some()
        && status.target_digest.as_ref() == Some(&undone.from)
    {
        status.target_digest = Some(undone.to.clone());
        status.undone = Some(undone);
    }

    if status.target_digest != pool.status.target_digest {
        // The conditions are about the old digest. A pool that depends on this one must not apply
        // them to the new.
        for condition in &mut status.conditions {
            condition.observed_generation = None;
        }
    }
    status.operation = settings.operation.as_ref().map(|operation| {
        let known = status
            .operation
            .take()
            .filter(|known| known.id == operation.id);
        known.unwrap_or_else(|| OperationStatus {
            id: operation.id.clone(),
            since: Time(now),
            finished: false,
        })
    });
    if status == pool.status {
        Cow::Borrowed(pool)
    } else {
        Cow::Owned(pool.clone().with_status(status))
    }
}

fn check_secret(pool: &Pool, name: &str, answers: &Answers, now: Timestamp, plan: &mut Plan) {
    let last = current(pool, &answers.secret);
    let interval = if matches!(last, Some((_, Ok(())))) {
        SECRET_INTERVAL
    } else {
        RETRY_INTERVAL
    };
    plan.ask(
        pool,
        Stamp::new(pool, now, 0),
        last.map(|(stamp, _)| stamp),
        interval,
        Question::Secret(name.into()),
    );
}

/// Asks the registry when that is due, and returns the digest of its last answer.
fn look_up_tag<'a>(
    pool: &Pool,
    image: &Image,
    answers: &'a Answers,
    now: Timestamp,
    plan: &mut Plan,
) -> Option<&'a Digest> {
    let last = current(pool, &answers.tag);
    let found = last.and_then(|(_, result)| result.as_ref().ok());
    let mut interval = if found.is_some() {
        image.poll_interval
    } else {
        image.poll_interval.min(RETRY_INTERVAL)
    };
    // A digest is taken on an answer from after it has become old enough.
    if let (Some(next), Some((stamp, _))) = (&pool.status.next_image, last)
        && stamp.at < next.at.0
    {
        interval = interval.min(next.at.0.duration_since(stamp.at).unsigned_abs());
    }
    let interval = interval.max(answers.tag_pause);
    plan.ask(
        pool,
        Stamp::new(pool, now, 0),
        last.map(|(stamp, _)| stamp),
        interval,
        Question::Tag(image.clone()),
    );
    found
}

/// Takes up a pin from the ledger, and says whether the tag is pinned.
fn note_pin(status: &mut PoolStatus, image: &Image, has_target: bool, pin: &Recalled) -> bool {
    if let Recalled::At(digest) = pin {
        status.resolved_ref = Some(image.text.clone());
        status.target_digest = Some(digest.to_string());
    }
    !image.follow && (has_target || matches!(pin, Recalled::At(_)))
}

/// Without a new target, the last one stays. `newest` is where the tag points.
fn note_choice(status: &mut PoolStatus, image: &Image, choice: Choice, newest: &Digest) {
    if let Some(target) = &choice.target {
        status.target_digest = Some(target.to_string());
        status.resolved_ref = Some(image.text.clone());
    }
    let is_pinned_now = choice.target.is_some() && !image.follow;
    status.next_image = choice.next.filter(|_| !is_pinned_now);
    let is_target = status.resolved_ref.as_ref() == Some(&image.text)
        && status.target_digest == Some(newest.to_string());
    status.available_digest = Some(newest.to_string()).filter(|_| !is_target);
}
