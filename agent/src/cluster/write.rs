//! The agent's writes to its slot and its Node.

use std::path::Path;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Patch, PatchParams};
use rollout_api::{Report, Slot, bootstrap, names};
use rollout_cycle::{NodeEdit, Outcome};
use serde_json::json;

use super::call::{self, CallError};
use super::identity::Session;

fn params() -> PatchParams {
    PatchParams {
        field_manager: Some("bootc-rollout".into()),
        ..PatchParams::default()
    }
}

/// Makes `Outcome::Refused` of an answer about this write of the Node, as opposed to one about the
/// API server's load or the node's certificate.
fn with_refusal(result: Result<Outcome, CallError>) -> Result<Outcome, CallError> {
    match result {
        Err(error) if matches!(error.code(), Some(400 | 403 | 422 | 500)) => Ok(Outcome::Refused(
            format!("the API server refuses a write of its Node: {error}"),
        )),
        other => other,
    }
}

async fn conditional<T>(
    request: impl Future<Output = kube::Result<T>>,
    outcome: impl FnOnce(T) -> Outcome,
) -> Result<Outcome, CallError> {
    match call::by(call::deadline(), request).await {
        Ok(object) => Ok(outcome(object)),
        Err(error) if matches!(error.code(), Some(404 | 409)) => Ok(Outcome::Conflict),
        // A patch with the UID of an earlier Node would change the UID of this one.
        Err(CallError::Refused(status))
            if status.code == 422 && status.message.contains("metadata.uid") =>
        {
            Ok(Outcome::Conflict)
        }
        Err(error) => Err(error),
    }
}

pub async fn slot(session: &Session, slot: &Slot) -> Result<Outcome, CallError> {
    let patch = Patch::Merge(slot.to_patch());
    conditional(
        session.leases().patch(&slot.name, &params(), &patch),
        |lease| Outcome::Slot(Slot::from_lease(lease)),
    )
    .await
}

pub async fn node(session: &Session, edit: &NodeEdit) -> Result<Outcome, CallError> {
    // The API server takes a resourceVersion of "0" for "unconditional".
    let version = edit.version.max(1).to_string();
    let patch = Patch::Merge(json!({
        "metadata": {"resourceVersion": version, "labels": edit.labels, "annotations": edit.annotations},
        "spec": edit.unschedulable.map_or(json!({}), |cordon| json!({"unschedulable": cordon})),
    }));
    let (nodes, params) = (session.nodes(), params());
    with_refusal(
        conditional(nodes.patch(&session.node_name, &params, &patch), |node| {
            Outcome::Node(node.into())
        })
        .await,
    )
}

/// A strategic merge touches only our condition, so it needs no version and never conflicts with
/// the kubelet.
pub async fn report(
    session: &Session,
    uid: &str,
    report: Option<&Report>,
    is_transition: bool,
) -> Result<Outcome, CallError> {
    let now = Time(Timestamp::now());
    let mut condition = match report.map(Report::condition) {
        Some(condition) => {
            let status = if condition.status { "True" } else { "False" };
            json!({"status": status, "reason": condition.reason, "message": condition.message, "lastHeartbeatTime": now})
        }
        None => json!({"$patch": "delete"}),
    };
    condition["type"] = names::DEGRADED_CONDITION.into();
    if is_transition && report.is_some() {
        condition["lastTransitionTime"] = json!(now);
    }
    let text = report
        .map(serde_json::to_string)
        .transpose()
        .map_err(|error| CallError::Other(error.to_string()))?;
    let mut labels = json!({names::PHASE: report.map(|report| report.phase)});
    // Under a loan the pod is there already, and its label says so.
    if report.is_some_and(bootstrap::may_lose_agent)
        && !Path::new(bootstrap::LOAN_DIRECTORY).exists()
    {
        labels[names::AGENT] = json!(null);
    }
    let patch = Patch::Strategic(json!({
        "metadata": {
            "uid": uid,
            "annotations": {names::REPORT: text},
            "labels": labels,
        },
        "status": {"conditions": [condition]},
    }));
    let (nodes, params) = (session.nodes(), params());
    with_refusal(
        conditional(
            nodes.patch_status(&session.node_name, &params, &patch),
            |node| Outcome::Node(node.into()),
        )
        .await,
    )
}
