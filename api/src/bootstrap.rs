//! The label that says where the pod that lends the agent has to run.
//!
//! That pod sets the label, and so sends itself away from a node that has an agent of its own. The
//! agent removes the label before it boots an image that may have none, which brings the pod back.

use crate::report::Layer;
use crate::{Digest, NodeView, Phase, Report, Reported, names};

/// The directory on the host that holds a lent agent.
pub const LOAN_DIRECTORY: &str = "/run/bootc-rollout-lent";

/// A value of the label [`names::AGENT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Agent {
    /// The pod stays, to lend it again after a reboot.
    Lent,
    /// The host has its own, or has masked the unit.
    Own,
    /// The host has no bootc, and so no use for one.
    None,
}

impl Agent {
    pub fn of(node: &NodeView) -> Option<Self> {
        node.labels.get(names::AGENT)?.parse().ok()
    }
}

/// Whether the node is in no cycle, which could still end on the image before.
pub fn is_settled(report: &Reported) -> bool {
    match report {
        Reported::Nothing => true,
        Reported::Unreadable(_) => false,
        Reported::Report(report) => !report.phase.is_disruptive() && report.phase != Phase::Unknown,
    }
}

/// Whether the node is about to boot an image in which no inspection has found an agent.
pub fn may_lose_agent(report: &Report) -> bool {
    let target = report
        .revision
        .as_ref()
        .and_then(|revision| revision.digest.as_ref());
    let is_target = |reference: &Option<String>| {
        reference.as_deref().and_then(Digest::of_reference).as_ref() == target
    };
    match report.phase {
        Phase::RollingBack => true,
        Phase::Rebooting if target.is_some() => {
            let keeps_image = is_target(&report.booted) || report.booted_digest.as_ref() == target;
            let is_inspected =
                is_target(&report.staged) && report.layers.contains(&Layer::Inspection);
            !keeps_image && !is_inspected
        }
        _ => false,
    }
}
