//! What the verdict on an image asks of the offer, short of a halt.

use rollout_api::{Reason, halt};

use super::{Facts, Ruling};
use crate::wait::Wait;

/// An image can break what the old one needs too, in `/var`. So nodes that are unwell on both images
/// hold the others as soon as they would halt the rollout if they had failed.
pub fn unwell_on_both_images<'a>(
    Facts {
        roster,
        findings,
        settings,
        ..
    }: Facts<'_, 'a>,
) -> Ruling<'a> {
    let is_out = |name| {
        roster
            .node(name)
            .is_some_and(|node| node.unschedulable || !node.ready)
    };
    let unwell = findings
        .problems
        .iter()
        .filter(|problem| problem.reason == Reason::NoVerdict && is_out(problem.node));
    let unwell = Vec::from_iter(unwell.map(|problem| problem.node));
    if !unwell.is_empty()
        && halt::is_halted(
            settings,
            false,
            &[roster.tally(unwell.len() + findings.failed())],
        )
    {
        Ruling::Hold(Wait::NoVerdict(unwell))
    } else {
        Ruling::Go
    }
}

/// Workloads that fail on an updated node, and may yet speak against the image. A large pool always
/// has some, so they hold it only if they could take it past its `failureRate`.
pub fn suspects<'a>(
    Facts {
        roster,
        findings,
        settings,
        ..
    }: Facts<'_, 'a>,
) -> Ruling<'a> {
    let compared = findings.open.iter().find(|open| open.is_compared);
    let Some(first) = compared.or(findings.open.first()) else {
        return Ruling::Go;
    };
    if findings.is_all_updated()
        || settings
            .rules
            .tolerates(findings.failed() + findings.open.len(), roster.turns())
    {
        return Ruling::Go;
    }
    let wait = Wait::Suspect(first.node, &first.suspect.message);
    if first.is_compared {
        Ruling::Hold(wait)
    } else {
        Ruling::Undecided(Some(wait))
    }
}
