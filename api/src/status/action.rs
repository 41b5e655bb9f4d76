//! The entries of `status.actions`. The doc comments become `kubectl explain`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::plain;

const LONGEST_SENTENCE: usize = 800;

/// Something that a person has asked of the pool, or of one of its nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Action {
    /// Counts the pool's actions, from 1.
    pub number: u32,
    /// When it was asked for.
    pub at: Time,
    /// What was asked for.
    #[serde(deserialize_with = "serde_with::As::<serde_with::DefaultOnError>::deserialize")]
    pub action: Verb,
    /// The user, as the API server knew them. Absent if the annotation was set without a signature.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// The Node, unless it is about the whole pool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The value of its annotation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    /// Of a reboot of the pool: when every Ready member had done it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Time>,
}

// An action of a later version reads as the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Verb {
    Pause,
    Resume,
    Approve,
    CancelApproval,
    Expedite,
    CancelExpedite,
    Undo,
    CancelUndo,
    Retry,
    Reboot,
    CancelReboot,
    Hold,
    Unhold,
    Exclude,
    Include,
    #[default]
    Other,
}

impl Action {
    /// As in "USER paused the pool".
    pub fn sentence(&self) -> String {
        let who = self.by.as_deref().unwrap_or("Someone who gave no name");
        let whom = self.node.as_deref().unwrap_or("the pool");
        let value = self.value.as_deref().unwrap_or_default();
        let did = match self.action {
            Verb::Pause => format!("paused {whom}"),
            Verb::Resume => format!("resumed {whom}"),
            Verb::Approve => format!("approved {value}"),
            Verb::CancelApproval => "cancelled an approval".into(),
            Verb::CancelUndo => "cancelled the undo".into(),
            Verb::Expedite => format!("expedited {value}"),
            Verb::CancelExpedite => "cancelled the expedite".into(),
            Verb::Undo => {
                let digest = value.split(' ').next().unwrap_or_default();
                format!("took {whom} back to {digest}")
            }
            Verb::Retry => format!("asked for a retry of {whom}"),
            Verb::Reboot => format!("asked for a reboot of {whom}"),
            Verb::CancelReboot => format!("cancelled the reboot of {whom}"),
            Verb::Hold => format!("put {whom} on hold: {value}"),
            Verb::Unhold => format!("lifted the hold on {whom}"),
            Verb::Exclude => format!("excluded {whom}"),
            Verb::Include => format!("included {whom} again"),
            Verb::Other => format!("steered {whom}"),
        };
        plain(&format!("{who} {did}"), LONGEST_SENTENCE)
    }
}
