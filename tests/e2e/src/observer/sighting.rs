//! What the observer keeps of one version of a Node or a pod.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::api::{holds, items, text};
use crate::watch::version;

const REPORT: &str = "bootc-rollout.dev/report";
const PHASE: &str = "bootc-rollout.dev/phase";
/// Parts of the names of the labels and annotations that a cycle may set.
const MARKS: [&str; 5] = [
    "bootc-rollout.dev/cordon",
    "scale-down-disabled",
    "do-not-disrupt",
    "load-balancers",
    "remediation",
];

#[derive(Clone, Debug)]
pub struct Sighting {
    pub uid: String,
    pub version: u64,
    pub deleted: bool,
    pub state: State,
}

#[derive(Clone, Debug)]
pub enum State {
    Node(NodeState),
    Pod(PodState),
}

#[derive(Clone, Debug)]
pub struct NodeState {
    pub name: String,
    pub cordoned: bool,
    pub ready: bool,
    /// The boot IDs that the kubelet and the agent give. Either may be the only one to speak in a boot.
    pub boots: BTreeSet<String>,
    pub phase: String,
    /// The digests of the image that it runs, and of the one that it is to run.
    pub image: String,
    pub target: String,
    /// It reports the result of a trial.
    pub has_had_trial: bool,
    pub marks: BTreeMap<String, String>,
    pub conditions: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub struct PodState {
    pub name: String,
    pub node: String,
    pub app: String,
    pub ready: bool,
    /// It is not Ready, or its last run has ended badly.
    pub ailing: bool,
    pub terminating: bool,
    /// Whether `kubectl drain` would wait for it to go.
    pub evictable: bool,
}

impl Sighting {
    pub fn node(node: &Value, deleted: bool) -> Self {
        let meta = &node["metadata"];
        let report = report(node);
        let boots = [
            text(&node["status"]["nodeInfo"]["bootID"]),
            text(&report["boot"]),
        ];
        let pairs = ["labels", "annotations"]
            .into_iter()
            .filter_map(|field| meta[field].as_object())
            .flatten();
        let marks = pairs.filter(|(key, _)| MARKS.iter().any(|mark| key.contains(mark)));
        let state = NodeState {
            name: text(&meta["name"]).into(),
            cordoned: node["spec"]["unschedulable"] == true,
            ready: holds(node, "Ready"),
            boots: boots
                .iter()
                .filter_map(|it| it.split('/').next())
                .filter(|id| !id.is_empty())
                .map(Into::into)
                .collect(),
            phase: text(&meta["labels"][PHASE]).into(),
            image: report["bootedDigest"]
                .as_str()
                .unwrap_or(digest(&report["booted"]))
                .into(),
            target: digest(&report["revision"]).into(),
            has_had_trial: report["trial"]["number"].is_number(),
            marks: marks
                .map(|(key, value)| (key.clone(), text(value).into()))
                .collect(),
            conditions: items(&node["status"]["conditions"])
                .map(|it| text(&it["type"]).into())
                .collect(),
        };
        Self::of(node, deleted, State::Node(state))
    }

    pub fn pod(pod: &Value, deleted: bool) -> Self {
        let meta = &pod["metadata"];
        let stays = items(&meta["ownerReferences"])
            .any(|owner| owner["kind"] == "DaemonSet" || owner["kind"] == "Node");
        let has_crashed = items(&pod["status"]["containerStatuses"]).any(|container| {
            let code = container["lastState"]["terminated"]["exitCode"].as_i64();
            code.is_some_and(|code| code != 0)
        });
        let state = PodState {
            name: format!("{}/{}", text(&meta["namespace"]), text(&meta["name"])),
            node: text(&pod["spec"]["nodeName"]).into(),
            app: text(&meta["labels"]["app"]).into(),
            ready: holds(pod, "Ready"),
            ailing: has_crashed || !holds(pod, "Ready"),
            terminating: !meta["deletionTimestamp"].is_null(),
            evictable: !stays && !matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed"),
        };
        Self::of(pod, deleted, State::Pod(state))
    }

    pub fn node_name(&self) -> &str {
        match &self.state {
            State::Node(node) => &node.name,
            State::Pod(pod) => &pod.node,
        }
    }

    fn of(object: &Value, deleted: bool, state: State) -> Self {
        Self {
            uid: text(&object["metadata"]["uid"]).into(),
            version: version(object),
            deleted,
            state,
        }
    }
}

/// The report on a Node, or null.
pub fn report(node: &Value) -> Value {
    serde_json::from_str(text(&node["metadata"]["annotations"][REPORT])).unwrap_or_default()
}

/// The digest in a reference or a revision.
pub fn digest(name: &Value) -> &str {
    let mut parts = text(name).split(['@', '+']);
    parts.find(|part| part.starts_with("sha256:")).unwrap_or("")
}
