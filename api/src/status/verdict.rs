//! `status.verdict`: the evidence for and against an image. The doc comments become
//! `kubectl explain`.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::workload::WorkloadId;

/// What is known for and against an image.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct VerdictStatus {
    /// The image. During an undo, this is the one that the pool has left.
    pub digest: String,
    /// Every Ready member runs it, and the last probation has ended with no doubt.
    pub judged: bool,
    /// When the last probation ends, once every Ready member runs the image.
    pub probation_ends: Option<Time>,
    /// The workloads on the pool's nodes that are compared with how they stood before.
    pub workloads: i32,
    /// Those of them that have been seen working on the image.
    pub workloads_seen: i32,
    /// The first ten workloads whose first pods on the image are starting.
    pub starting: Vec<String>,
    /// The ten weightiest doubts.
    pub doubts: Vec<Doubt>,
    /// The doubts have reached their limit, or the trials that convicted nothing have.
    pub at_limit: bool,
    /// The node that is to go back to the image before, or has.
    pub trial: Option<Trial>,
    /// The failed nodes that have lent their slots to others that go back. Each still uses one up.
    pub lenders: Vec<String>,
}

/// What a doubt is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Subject {
    /// A workload, or something of a node such as a unit or a taint.
    pub name: String,
    /// For a workload, a number that stands for its controller and its template.
    pub workload: Option<WorkloadId>,
}

/// Something that is worse than before the rollout, or was.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Doubt {
    /// What it is about.
    pub subject: Subject,
    /// How far it has come.
    #[serde(deserialize_with = "serde_with::As::<serde_with::DefaultOnError>::deserialize")]
    pub stage: Stage,
    /// The first ten updated nodes on which it shows, or last did.
    pub nodes: Vec<String>,
    /// What is worse.
    pub what: String,
    /// When it last began to show.
    pub since: Time,
    /// What its last trial showed.
    pub finding: Option<String>,
}

// The weightiest come first. A stage of a later version reads as the default.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Stage {
    // A trial showed nothing.
    Inconclusive,
    // It was excused, and has since reached another updated node and no old one.
    Spreading,
    OnTrial,
    AwaitingTrial,
    #[default]
    Failing,
    Recovering,
    // Its trial node was better, and goes forward again to see whether the trouble returns.
    Retesting,
    Starting,
    // It is held against the image, and shows on no updated node now.
    Proven,
    // It was no better on the image before.
    Excused,
    FailsElsewhere,
    // It is on too few nodes for the pool's `failureRate`.
    Tolerated,
    Passed,
}

/// What a doubt does to the rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    None,
    /// No further node gets a slot.
    HoldsBack,
    /// A holder that has not committed gives up its drain too.
    Withdraws,
}

impl Stage {
    pub fn effect(self) -> Effect {
        match self {
            Self::Inconclusive
            | Self::Spreading
            | Self::OnTrial
            | Self::AwaitingTrial
            | Self::Failing
            | Self::Recovering => Effect::Withdraws,
            Self::Retesting | Self::Starting => Effect::HoldsBack,
            Self::Proven
            | Self::Excused
            | Self::FailsElsewhere
            | Self::Tolerated
            | Self::Passed => Effect::None,
        }
    }

    pub fn is_open(self) -> bool {
        self.effect() != Effect::None
    }
}

/// The coordinator's order that one node go back, to see whether things get better there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    /// The node's slot and its result have this number too.
    pub number: u32,
    /// The Node's name.
    pub node: String,
    /// When it was ordered.
    pub since: Time,
    /// What the node watches. The ailing pods of these workloads stay on it.
    pub questions: Vec<Question>,
    /// How long they may take to get well, once the node is back in service.
    pub patience_seconds: u32,
    /// For how long they then have to stay well.
    pub watch_seconds: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Question {
    /// What the doubt is about.
    pub subject: Subject,
    /// What was worse.
    pub what: String,
    /// If it gets better, the image has failed. Otherwise it has to return first.
    pub convicts: bool,
    /// Its pods are on no node, so the question is whether one comes to this one.
    pub unscheduled: bool,
}

impl Trial {
    pub fn patience(&self) -> Duration {
        Duration::from_secs(self.patience_seconds.into())
    }

    pub fn watch(&self) -> Duration {
        Duration::from_secs(self.watch_seconds.into())
    }

    pub fn question(&self, subject: &Subject) -> Option<&Question> {
        self.questions
            .iter()
            .find(|question| question.subject == *subject)
    }
}

impl Subject {
    pub fn of_node(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            workload: None,
        }
    }
}
