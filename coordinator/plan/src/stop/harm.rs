//! What has gone wrong on the nodes that stop a pool.

use std::collections::HashMap;

use rollout_api::report::Answer;
use rollout_api::status::Subject;
use rollout_api::{Pool, Reason, Report};

use crate::Assessment;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Harm<'a> {
    /// With the name of a unit, a workload, or whatever else a trial has held against the image.
    Broke(&'a str),
    Unhealthy,
    NoBoot,
    NeverReturned,
    WentDown,
    Deleted,
    Unfit,
    RolledBackByHand,
    Operation,
    /// The image has failed, in another way or in several.
    Failed,
    /// A fault that says nothing about the image.
    Fault,
}

impl<'a> Assessment<'a> {
    /// What `nodes` have in common.
    pub(super) fn harm(&'a self, pool: &'a Pool, nodes: &[&str]) -> Harm<'a> {
        let failures = self.ledger.failures_on(pool.digest());
        // A node's present fault may have come after its failure, so the ledger's reason wins.
        let present = self.findings.problems.iter();
        let present = present.map(|problem| (problem.node, &problem.reason));
        let recorded = failures
            .iter()
            .map(|failure| (failure.node.as_str(), &failure.reason));
        let reasons: HashMap<&str, &Reason> = present.chain(recorded).collect();

        let mut harms = nodes.iter().map(|name| {
            let node = self.roster.node(name);
            let report = node.and_then(|node| self.roster.report(node));
            match reasons.get(name) {
                Some(reason) => harm_of_node(pool, reason, report),
                None => Harm::Fault,
            }
        });
        let first = harms.next().unwrap_or(Harm::Fault);
        if harms.all(|harm| harm == first) {
            first
        } else if failures.is_empty() {
            Harm::Fault
        } else {
            Harm::Failed
        }
    }

    /// Whether a member's trial has held `subject` against the pool's target.
    pub fn is_proven(&self, subject: &Subject) -> bool {
        let (Some(pool), roster) = (self.roster.pool, &self.roster) else {
            return false;
        };
        let members = roster.members.iter();
        let mut reports = members.filter_map(|member| roster.report(member.node));
        reports.any(|report| convictions(pool, report).any(|proven| proven == subject))
    }
}

fn harm_of_node<'a>(pool: &Pool, reason: &Reason, report: Option<&'a Report>) -> Harm<'a> {
    match reason {
        Reason::HealthCheckFailed => report
            .and_then(|report| broken_unit(pool, report))
            .map_or(Harm::Unhealthy, Harm::Broke),
        Reason::FailedInProbation => report
            .and_then(|report| convictions(pool, report).next())
            .map_or(Harm::Failed, |subject| Harm::Broke(&subject.name)),
        Reason::HealthTimeout => Harm::Unhealthy,
        Reason::BootFailed | Reason::TargetNotBooted => Harm::NoBoot,
        Reason::RebootTimeout => Harm::NeverReturned,
        Reason::NotReadyAfterUpdate => Harm::WentDown,
        Reason::NodeDeleted => Harm::Deleted,
        Reason::ImageUnfit => Harm::Unfit,
        Reason::RolledBackByHand => Harm::RolledBackByHand,
        Reason::OperationFailed => Harm::Operation,
        _ if report.is_some_and(|report| has_failed(pool, report)) => Harm::Failed,
        _ => Harm::Fault,
    }
}

/// The agent lists the unit that it has waited for first, and then all others that have failed.
/// Those may fail on every image, so only a unit that Verify waits for is blamed.
fn broken_unit<'a>(pool: &Pool, report: &'a Report) -> Option<&'a str> {
    let failure = report.last_failure.as_ref()?;
    if Some(&failure.revision) != pool.revision() {
        return None;
    }
    let unit = failure.units.first()?;
    if unit == "kubelet.service" {
        return Some("the kubelet");
    }
    let awaited = &pool.settings.as_ref().ok()?.health.units;
    Some(unit.as_str()).filter(|_| awaited.contains(unit))
}

fn has_failed(pool: &Pool, report: &Report) -> bool {
    pool.digest()
        .is_some_and(|target| report.failed.contains(target))
}

fn convictions<'a>(pool: &Pool, report: &'a Report) -> impl Iterator<Item = &'a Subject> {
    let trial = report.trial.as_ref();
    let trial =
        trial.filter(|trial| Some(&trial.digest) == pool.digest() && has_failed(pool, report));
    trial
        .into_iter()
        .flat_map(|trial| &trial.findings)
        .filter(|finding| finding.answer == Answer::Convicted)
        .map(|finding| &finding.subject)
}
