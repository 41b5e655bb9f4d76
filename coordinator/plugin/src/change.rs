//! How a command writes to the cluster, and what it then tells the person.

use std::fmt::Debug;

use anyhow::Result;
use jiff::Timestamp;
use kube::Api;
use kube::api::{Patch, PatchParams};
use rollout_api::action::{self, Signature};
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
    let annotations = signed(cluster, key, value).await;
    let metadata = json!({"metadata": {"annotations": annotations}});
    cluster.call(patch(api, name, metadata)).await
}

/// The annotation, and the signature that says who sets it. A pause must not fail for want of a name,
/// so it is for the admission policy to demand one.
pub async fn signed(cluster: &Cluster, key: &str, value: Option<&str>) -> Value {
    let mut annotations = json!({key: value});
    if let (Some(key), Some(user)) = (action::signature_key(key), cluster.user().await) {
        annotations[key] = Signature::new(&user, Timestamp::now()).0.into();
    }
    annotations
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
