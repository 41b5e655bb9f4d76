//! `dependsOn`: no slot until the other pools are done.

use rollout_api::Pool;
use rollout_api::status::UP_TO_DATE;

use super::{Facts, Offer};
use crate::wait::Wait;

pub fn narrow<'a>(Facts { cluster, pool, settings, .. }: Facts<'_, 'a>, offer: &mut Offer<'a>) {
    for (index, dependency) in settings.rules.depends_on.iter().enumerate() {
        let (field, name) = (format!("spec.rollout.dependsOn[{index}].name"), &dependency.name);
        let Some(other) = find(&cluster.pools, name) else {
            offer.refuse(format!("{field}: there is no pool {name:?}"));
            continue;
        };
        let state = other.status.condition(UP_TO_DATE).filter(|it| it.observed_generation == Some(other.generation));
        if let Some(path) = path(&cluster.pools, other, &pool.name, &mut Vec::new()) {
            offer.refuse(format!("{field}: the pools wait for each other: {} -> {path}", pool.name));
        } else if pool.undone().is_some() {
            // The way back waits for no other pool.
        } else if state.is_none_or(|it| it.status != "True") {
            offer.hold_back(Wait::Dependency(name));
        } else if dependency.same_image && other.digest() != pool.digest() {
            offer.hold_back(Wait::SameImage(name));
        }
    }
}

fn find<'a>(pools: &[&'a Pool], name: &str) -> Option<&'a Pool> {
    pools.iter().copied().find(|pool| pool.name == name && !pool.deleting)
}

/// A chain of dependencies from `from` to the pool named `to`.
fn path<'a>(pools: &[&'a Pool], from: &'a Pool, to: &str, seen: &mut Vec<&'a str>) -> Option<String> {
    if from.name == to {
        return Some(to.into());
    }
    if seen.contains(&from.name.as_str()) {
        return None;
    }
    seen.push(&from.name);
    let mut next = from.settings.as_ref().ok()?.rules.depends_on.iter().filter_map(|it| find(pools, &it.name));
    next.find_map(|pool| path(pools, pool, to, seen)).map(|rest| format!("{} -> {rest}", from.name))
}
