//! What stands between a host and an image that does not work: inspection, and the guard's timer and one try.

use rollout_api::Settings;
use rollout_api::crd::FailurePolicy;
use rollout_api::report::Layer;

use crate::host::{Gap, Host, Images};

/// Why layers are missing, with `settings` as the pool's or the defaults.
pub fn gaps(host: &Host, images: &Images, settings: Option<&Settings>) -> Vec<Gap> {
    if images.gap == Some(Gap::NoView) {
        return vec![Gap::NoView];
    }
    let is_off = settings.is_some_and(|it| !it.inspect);
    let guard = of_guard(host, images, settings.map_or(FailurePolicy::Rollback, |it| it.health.failure_policy));
    is_off.then_some(Gap::InspectionOff).into_iter().chain(guard.or(images.gap)).collect()
}

/// Why the guard would not be armed for the staged image.
pub(crate) fn of_guard(host: &Host, images: &Images, policy: FailurePolicy) -> Option<Gap> {
    let gaps = [
        images.gap.filter(|gap| gap.costs(Layer::OneTry)),
        (!host.policy.boot_guard).then_some(Gap::GuardOff),
        (policy == FailurePolicy::Hold).then_some(Gap::Hold),
        host.has_greenboot.then_some(Gap::Greenboot),
        images.inspection.as_ref().and_then(|inspection| inspection.gap),
    ];
    gaps.into_iter().flatten().next()
}

pub fn layers(gaps: &[Gap]) -> Vec<Layer> {
    let all = [Layer::Inspection, Layer::Timer, Layer::OneTry];
    all.into_iter().filter(|layer| !gaps.iter().any(|gap| gap.costs(*layer))).collect()
}

pub fn why(gaps: &[Gap]) -> Option<String> {
    (!gaps.is_empty()).then(|| Vec::from_iter(gaps.iter().map(Gap::to_string)).join(", and "))
}
