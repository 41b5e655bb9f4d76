//! How a command writes to the cluster, and what it then tells the person.

use std::fmt::Debug;

use anyhow::Result;
use kube::Api;
use kube::api::{Patch, PatchParams};
use rollout_api::names;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::cluster::Cluster;

#[derive(Serialize)]
pub struct Change {
    /// What was written, as `KIND/NAME`.
    pub changed: Vec<String>,
    pub message: String,
    /// Of `undo` and `reboot`: how many nodes will reboot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reboots: Option<usize>,
}

impl Change {
    pub fn of(kind: &str, name: &str, message: String) -> Self {
        Self {
            changed: vec![format!("{kind}/{name}")],
            message,
            reboots: None,
        }
    }

    pub fn with_reboots(self, reboots: usize) -> Self {
        Self {
            reboots: Some(reboots),
            ..self
        }
    }

    pub fn none(message: String) -> Self {
        Self {
            changed: Vec::new(),
            message,
            reboots: None,
        }
    }
}

/// Sets an annotation, or removes it if `value` is `None`. Returns the object as it then is.
pub async fn annotate<K: Clone + Debug + DeserializeOwned>(
    cluster: &Cluster,
    api: &Api<K>,
    name: &str,
    key: &str,
    value: Option<&str>,
) -> Result<K> {
    cluster
        .call(patch(
            api,
            name,
            json!({"metadata": {"annotations": {key: value}}}),
        ))
        .await
}

pub async fn patch<K: Clone + Debug + DeserializeOwned>(
    api: &Api<K>,
    name: &str,
    patch: Value,
) -> kube::Result<K> {
    let parameters = PatchParams {
        field_manager: Some(names::PERSON.into()),
        ..PatchParams::default()
    };
    api.patch(name, &parameters, &Patch::Merge(patch)).await
}
