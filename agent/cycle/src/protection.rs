//! What stands between a host and an image that does not work: inspection, and the guard's timer and one try.

use rollout_api::Settings;
use rollout_api::crd::FailurePolicy;
use rollout_api::report::Layer;

use crate::host::{Gap, Host, Images};

/// Why layers are missing, with `settings` as the pool's or the defaults.
pub fn gaps(host: &Host, images: &Images, settings: Option<&Settings>) -> Vec<Gap> {
    let mut gaps = of_layers(host, images, settings);
    // The next image is not known yet, so a pool hears beforehand what that could cost.
    if let (Some(server), Some(_), None) = (&images.control_plane, settings, &images.staged) {
        gaps.push(Gap::Server(server.program));
    }
    gaps
}

fn of_layers(host: &Host, images: &Images, settings: Option<&Settings>) -> Vec<Gap> {
    if images.gap == Some(Gap::NoView) {
        return [Gap::NoView].into_iter().chain(of_datastore(images)).collect();
    }
    let is_off = settings.is_some_and(|it| !it.inspect);
    let guard = of_guard(host, images, settings.map_or(FailurePolicy::Rollback, |it| it.health.failure_policy));
    is_off.then_some(Gap::InspectionOff).into_iter().chain(guard.or(images.gap)).collect()
}

/// Why the guard would not be armed for the staged image.
pub(crate) fn of_guard(host: &Host, images: &Images, policy: FailurePolicy) -> Option<Gap> {
    let gaps = [
        of_datastore(images),
        images.gap.filter(|gap| gap.costs(Layer::OneTry)),
        (!host.policy.boot_guard).then_some(Gap::GuardOff),
        (policy == FailurePolicy::Hold).then_some(Gap::Hold),
        host.has_greenboot.then_some(Gap::Greenboot),
        images.inspection.as_ref().and_then(|inspection| inspection.gap),
    ];
    gaps.into_iter().flatten().next()
}

/// The guard would boot the running image after the staged one has upgraded the datastore.
fn of_datastore(images: &Images) -> Option<Gap> {
    let (server, staged) = (images.control_plane.as_ref()?, images.staged.as_ref()?);
    match (server.minor_in(&images.booted), server.minor_in(staged)) {
        (Some(from), Some(to)) if to > from => Some(Gap::NewerMinor { program: server.program, from, to }),
        (Some(_), Some(_)) => None,
        _ => Some(Gap::UnknownMinor(server.program)),
    }
}

pub fn layers(gaps: &[Gap]) -> Vec<Layer> {
    let all = [Layer::Inspection, Layer::Timer, Layer::OneTry];
    all.into_iter().filter(|layer| !gaps.iter().any(|gap| gap.costs(*layer))).collect()
}

pub fn why(gaps: &[Gap]) -> Option<String> {
    (!gaps.is_empty()).then(|| Vec::from_iter(gaps.iter().map(Gap::to_string)).join(", and "))
}
