//! The agent's writes to its slot and its Node.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Patch, PatchParams};
use rollout_api::{Report, Slot, names};
use rollout_cycle::{NodeEdit, Outcome};
use serde_json::json;

use super::call::{self, Failure};
use super::identity::Session;

fn params() -> PatchParams {
    PatchParams { field_manager: Some("bootc-rollout".into()), ..PatchParams::default() }
}

/// An answer about this write, as opposed to one about the API server's load or the node's certificate.
fn of_node(result: Result<Outcome, Failure>) -> Result<Outcome, Failure> {
    match result {
        Err(failure) if matches!(failure.code(), Some(400 | 403 | 422 | 500)) => {
            Ok(Outcome::Refused(format!("the API server refuses a write of its Node: {failure}")))
        }
        other => other,
    }
}

async fn conditional<T>(
    request: impl Future<Output = kube::Result<T>>,
    outcome: impl FnOnce(T) -> Outcome,
) -> Result<Outcome, Failure> {
    match call::by(call::deadline(), request).await {
        Ok(object) => Ok(outcome(object)),
        Err(failure) if matches!(failure.code(), Some(404 | 409)) => Ok(Outcome::Conflict),
        // A patch with the UID of an earlier Node would change the UID of this one.
        Err(Failure::Refused(status)) if status.code == 422 && status.message.contains("metadata.uid") => {
            Ok(Outcome::Conflict)
        }
        Err(failure) => Err(failure),
    }
}

pub async fn slot(session: &Session, slot: &Slot) -> Result<Outcome, Failure> {
    let patch = Patch::Merge(slot.to_patch());
    conditional(session.leases().patch(&slot.name, &params(), &patch), |it| Outcome::Slot(Slot::from_lease(it))).await
}

pub async fn node(session: &Session, edit: &NodeEdit) -> Result<Outcome, Failure> {
    // The API server takes a resourceVersion of "0" for "unconditional".
    let version = edit.version.max(1).to_string();
    let patch = Patch::Merge(json!({
        "metadata": {"resourceVersion": version, "labels": edit.labels, "annotations": edit.annotations},
        "spec": edit.unschedulable.map_or(json!({}), |it| json!({"unschedulable": it})),
    }));
    let (nodes, params) = (session.nodes(), params());
    of_node(conditional(nodes.patch(&session.node_name, &params, &patch), |it| Outcome::Node(it.into())).await)
}

/// A strategic merge touches only our condition, so it needs no version and never conflicts with the kubelet.
pub async fn report(session: &Session, uid: &str, report: Option<&Report>, turns: bool) -> Result<Outcome, Failure> {
    let now = Time(Timestamp::now());
    let mut condition = match report.map(Report::condition) {
        Some(it) => {
            let status = if it.status { "True" } else { "False" };
            json!({"status": status, "reason": it.reason, "message": it.message, "lastHeartbeatTime": now})
        }
        None => json!({"$patch": "delete"}),
    };
    condition["type"] = names::DEGRADED_CONDITION.into();
    if turns && report.is_some() {
        condition["lastTransitionTime"] = json!(now);
    }
    let text = report.map(serde_json::to_string).transpose().map_err(|error| Failure::Other(error.to_string()))?;
    let patch = Patch::Strategic(json!({
        "metadata": {
            "uid": uid,
            "annotations": {names::REPORT: text},
            "labels": {names::PHASE: report.map(|report| report.phase)},
        },
        "status": {"conditions": [condition]},
    }));
    let (nodes, params) = (session.nodes(), params());
    of_node(conditional(nodes.patch_status(&session.node_name, &params, &patch), |it| Outcome::Node(it.into())).await)
}
