//! What stands between a host and an image that does not work: inspection, and the guard's timer
//! and one try.

use rollout_api::crd::FailurePolicy;
use rollout_api::report::Layer;
use rollout_api::{Digest, Settings};

use crate::host::{Backend, Gap, Host, Images};

/// Why layers are missing, with `settings` as the pool's or the defaults.
pub fn gaps(host: &Host, images: &Images, settings: Option<&Settings>) -> Vec<Gap> {
    let mut gaps = present_gaps(host, images, settings);
    // The next image is not known yet, so a pool hears beforehand what that could cost.
    if let (Some(server), Some(_), None) = (&images.control_plane, settings, &images.staged) {
        gaps.push(Gap::Server(server.program));
    }
    gaps
}

fn present_gaps(host: &Host, images: &Images, settings: Option<&Settings>) -> Vec<Gap> {
    if images.gap == Some(Gap::NoView) {
        return [Gap::NoView]
            .into_iter()
            .chain(datastore_gap(images))
            .collect();
    }
    let mut gaps = Vec::new();
    if settings.is_some_and(|settings| !settings.inspect) {
        gaps.push(Gap::InspectionOff);
    }
    let policy = settings.map_or(FailurePolicy::Rollback, |settings| {
        settings.health.failure_policy
    });
    let target = settings.and_then(|settings| settings.target.as_ref());
    let of_target = target.and_then(|target| rollback_entry_gap(images, &target.digest));
    match guard_gap(host, images, policy).or(of_target) {
        Some(gap) => gaps.push(gap),
        None => gaps.extend(images.gap.iter().chain(&images.weaknesses)),
    }
    gaps
}

fn rollback_entry_gap(images: &Images, target: &Digest) -> Option<Gap> {
    let entry = images.rollback.as_ref()?;
    let is_target =
        entry.digest == *target || Digest::of_reference(&entry.reference).as_ref() == Some(target);
    if is_target && images.backend == Backend::Composefs {
        Some(Gap::RollbackEntry)
    } else {
        None
    }
}

/// Why the guard would not be armed for the staged image.
pub(crate) fn guard_gap(host: &Host, images: &Images, policy: FailurePolicy) -> Option<Gap> {
    if let Some(gap) = datastore_gap(images) {
        Some(gap)
    } else if let Some(gap) = images.gap.filter(|gap| gap.costs(Layer::OneTry)) {
        Some(gap)
    } else if !host.policy.boot_guard {
        Some(Gap::GuardOff)
    } else if policy == FailurePolicy::Hold {
        Some(Gap::Hold)
    } else if host.has_greenboot {
        Some(Gap::Greenboot)
    } else {
        images.inspection.as_ref()?.gap
    }
}

/// The guard would boot the running image after the staged one has upgraded the datastore.
fn datastore_gap(images: &Images) -> Option<Gap> {
    let (server, staged) = (images.control_plane.as_ref()?, images.staged.as_ref()?);
    match (server.minor_in(&images.booted), server.minor_in(staged)) {
        (Some(from), Some(to)) if to > from => Some(Gap::NewerMinor {
            program: server.program,
            from,
            to,
        }),
        (Some(_), Some(_)) => None,
        _ => Some(Gap::UnknownMinor(server.program)),
    }
}

/// The layers that a host with these gaps still has.
pub fn layers(gaps: &[Gap]) -> Vec<Layer> {
    let all = [Layer::Inspection, Layer::Timer, Layer::OneTry];
    all.into_iter()
        .filter(|layer| !gaps.iter().any(|gap| gap.costs(*layer)))
        .collect()
}

/// The gaps in words, if there are any.
pub fn why(gaps: &[Gap]) -> Option<String> {
    if gaps.is_empty() {
        return None;
    }
    Some(Vec::from_iter(gaps.iter().map(Gap::to_string)).join(", and "))
}
