//! `dependsOn`: no slot until the other pools are done and judged, and so is each that those depend on.

use std::time::Duration;

use jiff::Timestamp;
use rollout_api::Pool;
use rollout_api::rules::Dependency;
use rollout_api::status::{Outcome, READY, Rollout};

use super::{Closure, Facts, Ruling};
use crate::Plan;
use crate::wait::Wait;

/// One for each pool that this one depends on.
pub fn rulings<'a>(facts: Facts<'_, 'a>, plan: &mut Plan) -> Vec<Ruling<'a>> {
    let dependencies = facts.settings.rules.depends_on.iter().enumerate();
    dependencies
        .map(|(index, dependency)| ruling(facts, index, dependency, plan))
        .collect()
}

fn ruling<'a>(
    Facts {
        cluster, pool, now, ..
    }: Facts<'_, 'a>,
    index: usize,
    dependency: &'a Dependency,
    plan: &mut Plan,
) -> Ruling<'a> {
    let invalid = |why: String| {
        Ruling::Close(Closure::Invalid(format!(
            "spec.rollout.dependsOn[{index}].name: {why}"
        )))
    };
    let name = &dependency.name;
    let Some(other) = find(&cluster.pools, name) else {
        return invalid(format!("there is no pool {name:?}"));
    };
    if let Some(path) = path(&cluster.pools, other, &pool.name, &mut Vec::new()) {
        invalid(format!(
            "the pools wait for each other: {} -> {path}",
            pool.name
        ))
    } else if pool.undone().is_some() {
        // The way back waits for no other pool.
        Ruling::Go
    } else if has_come_through(other, pool, dependency, now) {
        Ruling::Go
    } else {
        let wait = unmet(&cluster.pools, pool, dependency, &mut Vec::new());
        let has_moved_on =
            |wait: &Wait| matches!(wait, Wait::SameImage(_)) && lags(pool) && pool.is_deployed();
        let wait = wait
            .filter(|wait| !has_moved_on(wait))
            .or_else(|| soak(other, pool, dependency, now, plan));
        wait.map_or(Ruling::Go, Ruling::Hold)
    }
}

/// What is left of the soak of `other`, which is Ready.
fn soak<'a>(
    other: &Pool,
    pool: &Pool,
    dependency: &'a Dependency,
    now: Timestamp,
    plan: &mut Plan,
) -> Option<Wait<'a>> {
    if dependency.soak.is_zero() || pool.is_deployed() {
        return None;
    }
    if let Some(until) = pool.expedited_until(now) {
        plan.wake_at(until);
        return None;
    }
    let newest = other.status.history.first();
    let since = match newest {
        Some(rollout) if other.digest().is_some() && other.status.members() > 0 => {
            rollout.ready_since.as_ref().map(|since| since.0)
        }
        // A pool with no image or no members has had no rollout to its end.
        _ => {
            let ready = other.status.condition(READY);
            let began = newest.map(|rollout| rollout.started_at.0);
            ready.map(|ready| ready.last_transition_time.0).max(began)
        }
    };
    let Some(since) = since else {
        return Some(Wait::Dependency(&dependency.name));
    };
    let ends = since + dependency.soak;
    if ends <= now {
        return None;
    }
    plan.wake_at(ends);
    Some(Wait::Soak(&dependency.name, ends))
}

/// A pool with a `minAge` lags on purpose.
fn lags(pool: &Pool) -> bool {
    let mut images = pool.settings.iter().flat_map(|settings| &settings.image);
    images.any(|image| !image.min_age.is_zero())
}

/// If this pool lags, `other` may be on a later image by now. Then it counts
/// that `other` was Ready on this pool's target for the whole soak, and has not gone back behind it.
fn has_come_through(other: &Pool, pool: &Pool, dependency: &Dependency, now: Timestamp) -> bool {
    let (true, Some(digest)) = (lags(pool) && dependency.same_image, pool.digest()) else {
        return false;
    };
    let (history, digest) = (&other.status.history, Some(digest.to_string()));
    let soak = match pool.expedited_until(now) {
        Some(_) => Duration::ZERO,
        None => dependency.soak,
    };
    let has_soaked = |index: &usize| {
        let (rollout, next) = (&history[*index], &history[index - 1]);
        let since = rollout.ready_since.as_ref();
        rollout.digest == digest && since.is_some_and(|since| since.0 + soak <= next.started_at.0)
    };
    let Some(index) = (1..history.len()).find(has_soaked) else {
        return false;
    };
    let (since_then, before) = history.split_at(index + 1);
    let speaks_against = |later: &Rollout| {
        if later.digest == digest {
            later.outcome == Outcome::Halted || later.in_doubt
        } else {
            before.iter().any(|earlier| earlier.digest == later.digest)
        }
    };
    // An undo can also lead to an image from before the history.
    let is_undone_past_it = other.undone().is_some_and(|undone| {
        let mut left = since_then.iter().skip(1);
        left.all(|rollout| rollout.digest.as_ref() != Some(&undone.to))
    });
    !since_then.iter().any(speaks_against) && !is_undone_past_it
}

/// What `pool` waits for on account of `dependency`, along the whole chain.
fn unmet<'a>(
    pools: &[&'a Pool],
    pool: &Pool,
    dependency: &'a Dependency,
    seen: &mut Vec<&'a str>,
) -> Option<Wait<'a>> {
    let name = dependency.name.as_str();
    let Some(other) = find(pools, name).filter(|other| is_ready(other)) else {
        return Some(Wait::Dependency(name));
    };
    // A pool that has nodes has tried its own image, whatever those before it have moved on to.
    let is_direct = seen.is_empty();
    let needs_same_image = dependency.same_image && (is_direct || pool.status.members() == 0);
    if needs_same_image && other.digest() != pool.digest() {
        return Some(Wait::SameImage(name));
    }
    if seen.contains(&name) {
        return None;
    }
    seen.push(name);
    let mut next = other.settings.as_ref().ok()?.rules.depends_on.iter();
    next.find_map(|dependency| unmet(pools, other, dependency, seen))
}

fn is_ready(pool: &Pool) -> bool {
    pool.status.condition(READY).is_some_and(|condition| {
        condition.status == "True" && condition.observed_generation == Some(pool.generation)
    })
}

fn find<'a>(pools: &[&'a Pool], name: &str) -> Option<&'a Pool> {
    pools
        .iter()
        .copied()
        .find(|pool| pool.name == name && !pool.deleting)
}

/// A chain of dependencies from `from` to the pool named `to`.
fn path<'a>(
    pools: &[&'a Pool],
    from: &'a Pool,
    to: &str,
    seen: &mut Vec<&'a str>,
) -> Option<String> {
    if from.name == to {
        return Some(to.into());
    }
    if seen.contains(&from.name.as_str()) {
        return None;
    }
    seen.push(&from.name);
    let mut next = from
        .settings
        .as_ref()
        .ok()?
        .rules
        .depends_on
        .iter()
        .filter_map(|dependency| find(pools, &dependency.name));
    next.find_map(|pool| path(pools, pool, to, seen))
        .map(|rest| format!("{} -> {rest}", from.name))
}
