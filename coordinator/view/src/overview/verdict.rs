//! The evidence for and against a pool's image, from `status.verdict`.

use jiff::Timestamp;
use rollout_api::status::{self, MESSAGE_LIMIT, Stage};
use rollout_api::text;
use rollout_api::workload::WorkloadId;
use rollout_plan::versions;
use rollout_plan::words::{self, NAMES_SHOWN, Words};
use serde::Serialize;

use super::{safe_message, safe_name};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub digest: String,
    pub image_version: String,
    /// The pool has gone back from this image, so this is how things stood then.
    pub undone: bool,
    pub judged: bool,
    pub probation_ends: Option<Timestamp>,
    pub workloads: i32,
    pub workloads_seen: i32,
    /// Those two numbers as a sentence, if there is any workload.
    pub seen: Option<String>,
    /// The node that is to go back for a trial, or has.
    pub trial_node: Option<String>,
    /// The weightiest first.
    pub doubts: Vec<Doubt>,
}

/// Something that is worse than before the rollout, or was.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Doubt {
    pub subject: String,
    /// Set if the subject is a workload.
    #[serde(skip)]
    pub workload: Option<WorkloadId>,
    pub stage: Stage,
    /// It is held against the image, also while it still shows on a node that has yet to go back.
    pub proven: bool,
    /// Whether it holds the rollout.
    pub open: bool,
    pub nodes: Vec<String>,
    pub what: String,
    pub since: Timestamp,
    /// What its last trial showed, after the name of that trial's node.
    pub finding: Option<String>,
    /// All of this as a sentence.
    pub message: String,
}

impl Verdict {
    /// `None` if the status has none on the target, nor on the image that an undo has left.
    pub(super) fn of(words: Words) -> Option<Self> {
        let pool = words.pool;
        let (stored, undone) = match pool.undone() {
            Some(undo) => {
                let last = pool.status.verdict.as_ref();
                (last.filter(|last| last.digest == undo.from)?, true)
            }
            None => (pool.verdict()?, false),
        };
        let doubts = stored.doubts.iter();
        let mut verdict = Self {
            digest: safe_name(&stored.digest),
            image_version: versions::of_digest(&pool.status, &stored.digest),
            undone,
            judged: stored.judged,
            probation_ends: None,
            workloads: stored.workloads,
            workloads_seen: stored.workloads_seen,
            seen: words::workloads_seen(stored),
            trial_node: None,
            doubts: doubts
                .map(|doubt| Doubt::of(words, doubt, undone))
                .collect(),
        };
        if !undone {
            verdict.probation_ends = stored.probation_ends.as_ref().map(|time| time.0);
            verdict.trial_node = stored.trial.as_ref().map(|trial| safe_name(&trial.node));
        }
        Some(verdict)
    }

    /// The doubts that show on `node` or last did, and those that were tried there.
    pub fn doubts_about<'v>(&'v self, node: &'v str) -> impl Iterator<Item = &'v Doubt> {
        self.doubts.iter().filter(move |doubt| {
            let tried_on = doubt.finding.as_ref().and_then(|text| text.split_once(':'));
            doubt.nodes.iter().any(|name| name == node)
                || tried_on.is_some_and(|(name, _)| name == node)
        })
    }
}

impl Doubt {
    fn of(words: Words, doubt: &status::Doubt, is_undone: bool) -> Self {
        let message = if is_undone && doubt.stage.is_open() {
            left_open(doubt)
        } else {
            words.doubt(doubt)
        };
        Self {
            subject: safe_name(&doubt.subject.name),
            workload: doubt.subject.workload,
            stage: doubt.stage,
            proven: doubt.stage == Stage::Proven || words.assessment.is_proven(&doubt.subject),
            open: doubt.stage.is_open() && !is_undone,
            nodes: doubt.nodes.iter().map(|node| safe_name(node)).collect(),
            what: safe_message(&doubt.what),
            since: doubt.since.0,
            finding: doubt.finding.as_deref().map(safe_message),
            message: text::plain(&message, MESSAGE_LIMIT),
        }
    }
}

/// An undo ends the trials, so this says nothing of what comes next.
fn left_open(doubt: &status::Doubt) -> String {
    let finding = match &doubt.finding {
        Some(finding) => format!("; trial on {finding}"),
        None => String::new(),
    };
    format!(
        "On {}, {} was worse than before ({}){finding}; the pool has left that image",
        text::some_of(&doubt.nodes, NAMES_SHOWN),
        doubt.subject.name,
        doubt.what
    )
}
