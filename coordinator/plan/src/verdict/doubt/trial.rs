//! What a trial asks about a doubt, and what its answer makes of that.

use std::time::Duration;

use jiff::Timestamp;
use rollout_api::report::{Answer, Finding, MESSAGE_LIMIT};
use rollout_api::status::{Question, Stage};
use rollout_api::text;

use super::{Evidence, FailedStarts, Record};

/// The longest that the kubelet waits before it starts a container again.
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

impl Record {
    /// Whether a retry takes the trouble for normal. After a conviction it asks for another try instead.
    pub fn is_accepted_by_retry(&self) -> bool {
        // In these stages it need not show, as its node may be off the image.
        let is_on_record = matches!(
            self.doubt.stage,
            Stage::Excused | Stage::FailsElsewhere | Stage::Inconclusive
        );
        (self.is_showing || is_on_record) && self.evidence != Evidence::Proven
    }

    /// For how long the node on trial has to stay well. A reboot spares its pods the kubelet's pause, so
    /// the pods that stayed on the target get the time to show whether they still crash.
    pub fn watch_on_trial(&self, steady: Duration) -> Duration {
        if self.awaits_restart {
            self.watch(steady) * 2 + LONGEST_BACKOFF
        } else {
            self.watch(steady)
        }
    }

    /// A reboot alone can cure a pod that hangs, so one start of one pod convicts only the second time.
    pub fn question(&self) -> Question {
        let is_repeated = self.doubt.subject.workload.is_none()
            || self.starts.iter().map(FailedStarts::count).sum::<u32>() > 1
            || self.evidence != Evidence::None;
        let is_due = matches!(self.doubt.stage, Stage::AwaitingTrial | Stage::OnTrial);
        let is_cleared = self.has_passed_unaided || self.fails_elsewhere;
        Question {
            subject: self.doubt.subject.clone(),
            what: self.doubt.what.clone(),
            convicts: self.evidence == Evidence::Proven || (is_due && is_repeated && !is_cleared),
            unscheduled: self.is_unscheduled,
        }
    }

    /// Takes in what `node` saw on the image before. `is_unscheduled` says that the workload's pods
    /// still fit nowhere. Nothing takes a conviction back but a retry.
    pub fn answer(&mut self, node: &str, finding: &Finding, is_unscheduled: bool, now: Timestamp) {
        self.doubt.stage = Stage::OnTrial;
        self.pass(now);
        self.earlier = Duration::ZERO;
        self.starts.clear();
        self.has_passed_unaided = false;
        if self.evidence == Evidence::Proven {
            return;
        }
        self.evidence = match finding.answer {
            Answer::Convicted => Evidence::Proven,
            Answer::Cured => Evidence::Cured {
                node: node.into(),
                back_since: None,
            },
            Answer::NoBetter => Evidence::NoBetter,
            Answer::Unknown if self.is_unscheduled && is_unscheduled => Evidence::NoBetter,
            Answer::Unknown => Evidence::Inconclusive { node: node.into() },
        };
        self.doubt.finding = Some(format!(
            "{node}: {}",
            text::plain(&finding.message, MESSAGE_LIMIT)
        ));
    }
}

#[cfg(test)]
mod tests {
    use rollout_api::status::Subject;

    use super::super::{Look, Moment};
    use super::*;
    use crate::Plan;

    /// Node `a` is on trial, and nothing shows on `b` any longer.
    fn convicts(evidence: Evidence, is_settled: bool) -> bool {
        let now = Timestamp::UNIX_EPOCH;
        let subject = Subject {
            workload: Some(1),
            name: "Deployment default/web".into(),
        };
        let mut record = Record::new(subject, now);
        record.evidence = evidence;
        record.doubt.nodes = vec!["a".into(), "b".into()];
        record.starts = vec![FailedStarts {
            pod: 1,
            first: 0,
            last: 2,
        }];
        let look = Look {
            is_settled,
            ..Look::default()
        };
        let moment = Moment {
            now,
            steady: Duration::ZERO,
            on_trial: Some("a"),
            is_updated: &|node| Some(node == "b"),
        };
        record.follow(&look, moment, &mut Plan::default());
        record.question().convicts
    }

    #[test]
    fn pods_that_only_leave_the_other_updated_nodes_spare_an_image_once() {
        assert!(!convicts(Evidence::None, false));
        assert!(convicts(Evidence::CuredBefore, false));
        assert!(!convicts(Evidence::CuredBefore, true));
    }
}
