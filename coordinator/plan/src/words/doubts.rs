//! The words for doubts and trials.

use rollout_api::report::MESSAGE_LIMIT;
use rollout_api::status::{Doubt, Stage, VerdictStatus};
use rollout_api::text;

use super::{Words, listed};
use crate::verdict::trials::Obstacle;

impl Words<'_> {
    /// What is worse, what its trial has shown, and what comes of it.
    pub fn doubt(self, doubt: &Doubt) -> String {
        sentence(doubt, self.assessment.is_proven(&doubt.subject))
    }
}

/// A doubt that is proven stays open for as long as it shows on other nodes.
fn sentence(
    Doubt {
        subject,
        stage,
        nodes,
        what,
        finding,
        ..
    }: &Doubt,
    is_proven: bool,
) -> String {
    let next = match stage {
        Stage::AwaitingTrial | Stage::OnTrial if is_proven => {
            "the image is the cause, so the nodes that it harms go back"
        }
        Stage::Starting | Stage::Failing => "it may yet pass by itself",
        Stage::Recovering => "it has to stay well for a while",
        Stage::AwaitingTrial => "one node is to go back, to see whether it gets better",
        Stage::OnTrial => "one node has gone back, to see whether it gets better",
        Stage::Retesting => "that node goes forward again, to see whether it returns",
        Stage::Inconclusive => "the trial has shown nothing",
        Stage::Spreading => {
            "it has since reached another updated node and no old one, so the image may do damage that outlasts a rollback"
        }
        Stage::Proven => "the image is the cause",
        Stage::Excused => "the image is not blamed",
        Stage::FailsElsewhere => "it fails on nodes that are not updated too",
        Stage::Tolerated => "that is within the failureRate",
        Stage::Passed => "it has passed",
    };
    let finding = finding
        .as_ref()
        .map(|finding| format!("; trial on {finding}"))
        .unwrap_or_default();
    let tense = if stage.is_open() { "is" } else { "was" };
    format!(
        "On {}, {} {tense} worse than before ({what}){finding}; {next}",
        listed(nodes),
        subject.name
    )
}

/// How many workloads have been seen working on the image. `None` if there are none to see.
pub fn workloads_seen(verdict: &VerdictStatus) -> Option<String> {
    let VerdictStatus {
        workloads,
        workloads_seen,
        ..
    } = verdict;
    if *workloads == 0 {
        return None;
    }
    Some(format!(
        "Workloads seen working on the new image: {workloads_seen} of {workloads}"
    ))
}

pub(super) fn no_trial(node: &str, obstacle: Obstacle) -> String {
    let why = match obstacle {
        Obstacle::Policy => "health.failurePolicy is Hold".into(),
        Obstacle::Unreachable => "it cannot be reached".into(),
        Obstacle::AgentTooOld => "its agent does not know trials".into(),
        Obstacle::Held => "it is on hold".into(),
        Obstacle::Silent => "its agent does not answer".into(),
        Obstacle::Waits(what) => format!("it waits for {}", text::plain(what, MESSAGE_LIMIT)),
        Obstacle::Fault(what) => format!("it has a fault ({})", text::plain(what, MESSAGE_LIMIT)),
        Obstacle::Quorum => "the control plane cannot do without it".into(),
    };
    format!("{node} cannot go back for a trial, as {why}")
}
