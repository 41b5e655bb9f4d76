//! What the agent and the coordinator both read from a pod, to compare it with its siblings.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerState, ContainerStatus, PodStatus};
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};

/// A pod that has crashed is well again once it has run for this long.
pub const STEADY: Duration = Duration::from_secs(60);

const TEMPLATE_LABELS: [&str; 2] = ["pod-template-hash", "controller-revision-hash"];
const PULL_ERRORS: [&str; 4] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
];
const MOST_LABELS: usize = 8;

/// The pods that one controller has made from one template.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display,
)]
#[display("{kind} {namespace}/{name}")]
pub struct Workload {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// The UID of the controller.
    pub uid: String,
    /// A label selector that finds those pods.
    pub selector: String,
}

impl Workload {
    /// `None` for a pod that has no siblings to find, and for that of a Job, which may well fail.
    pub fn of(pod: &ObjectMeta) -> Option<Self> {
        let owner = pod
            .owner_references
            .iter()
            .flatten()
            .find(|owner| owner.controller == Some(true))?;
        if ["Job", "Node"].contains(&owner.kind.as_str()) {
            return None;
        }
        let labels = pod.labels.as_ref().filter(|labels| !labels.is_empty())?;
        let template = TEMPLATE_LABELS
            .iter()
            .find_map(|key| labels.get_key_value(*key));
        let labels = template.map_or_else(
            || Vec::from_iter(labels.iter().take(MOST_LABELS)),
            |label| vec![label],
        );
        // A Deployment names its ReplicaSets after itself and the hash of the template.
        let stem = template
            .and_then(|(_, hash)| owner.name.strip_suffix(hash.as_str())?.strip_suffix('-'));
        let deployment = stem.filter(|_| owner.kind == "ReplicaSet");
        Some(Self {
            kind: if deployment.is_some() {
                "Deployment"
            } else {
                &owner.kind
            }
            .into(),
            namespace: pod.namespace.clone()?,
            name: deployment.unwrap_or(&owner.name).into(),
            uid: owner.uid.clone(),
            selector: Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}")))
                .join(","),
        })
    }
}

/// How a pod's containers have run. The times are by its node's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Runs {
    pub restarts: u32,
    /// When the last run that ended in an error had begun.
    pub crashed: Option<Timestamp>,
    /// When the newest of the running containers began.
    pub since: Option<Timestamp>,
    pub lacks_image: bool,
}

impl Runs {
    pub fn of(status: &PodStatus) -> Self {
        let containers = || {
            status
                .container_statuses
                .iter()
                .chain(&status.init_container_statuses)
                .flatten()
        };
        let states = |container: &'_ ContainerStatus| {
            [&container.state, &container.last_state].map(|state| crash(state.as_ref()))
        };
        let mut waits = containers().filter_map(|container| {
            container
                .state
                .as_ref()?
                .waiting
                .as_ref()?
                .reason
                .as_deref()
        });
        Self {
            restarts: containers()
                .map(|container| container.restart_count.unsigned_abs())
                .max()
                .unwrap_or(0),
            crashed: containers().flat_map(states).flatten().max(),
            since: containers()
                .filter_map(|container| {
                    Some(
                        container
                            .state
                            .as_ref()?
                            .running
                            .as_ref()?
                            .started_at
                            .as_ref()?
                            .0,
                    )
                })
                .max(),
            lacks_image: waits.any(|reason| PULL_ERRORS.contains(&reason)),
        }
    }
}

/// When a run that ended in an error began. A container that could not be started has only an end,
/// which is used instead.
fn crash(state: Option<&ContainerState>) -> Option<Timestamp> {
    let end = state?
        .terminated
        .as_ref()
        .filter(|end| end.exit_code != 0)?;
    [&end.started_at, &end.finished_at]
        .into_iter()
        .flatten()
        .map(|time| time.0)
        .find(|time| time.as_second() > 0)
}
