//! `dependsOn`: no slot until the other pools are done and judged, and so is each that those depend on.

use rollout_api::Pool;
use rollout_api::crd::Dependency;
use rollout_api::status::READY;

use super::{Closure, Facts, Ruling};
use crate::wait::Wait;

/// One for each pool that this one depends on.
pub fn rulings<'a>(facts: Facts<'_, 'a>) -> Vec<Ruling<'a>> {
    let dependencies = facts.settings.rules.depends_on.iter().enumerate();
    dependencies
        .map(|(index, dependency)| ruling(facts, index, dependency))
        .collect()
}

fn ruling<'a>(
    Facts { cluster, pool, .. }: Facts<'_, 'a>,
    index: usize,
    dependency: &'a Dependency,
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
    } else {
        let wait = unmet(&cluster.pools, pool, dependency, &mut Vec::new());
        wait.map_or(Ruling::Go, Ruling::Hold)
    }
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
