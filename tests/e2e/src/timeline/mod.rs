//! When a bad image showed its harm, and when each node committed to it. Like the observer, this reads only Nodes and pods.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::api::{holds, items, text};
use crate::observer::{digest, report};
use crate::watch::{Change, version};

/// Kubernetes sets these in any drain or reboot.
const USUAL_TAINTS: [&str; 3] = [
    "node.kubernetes.io/unschedulable",
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
];

#[derive(Default)]
pub struct Timeline {
    /// The nodes that run the image now, and those that have passed Verify on it.
    updated: BTreeSet<String>,
    verified: BTreeSet<String>,
    /// When each node first committed to the image.
    commits: BTreeMap<String, Instant>,
    /// The pods that have been Ready on an updated node, and since when each of the others has waited on one.
    have_worked: BTreeSet<String>,
    waiting: BTreeMap<String, Instant>,
    failures: Vec<Instant>,
}

impl Timeline {
    /// `changes` are those of the Nodes that may take the image with that digest, and of the application's pods.
    pub fn of<'a>(image: &str, changes: impl IntoIterator<Item = &'a Change>) -> Self {
        let mut changes = Vec::from_iter(changes);
        changes.sort_by_key(|change| version(&change.object));
        let mut timeline = Self::default();
        for change in changes.into_iter().filter(|change| !change.deleted) {
            match text(&change.object["kind"]) {
                "Node" => timeline.see_node(image, &change.object, change.at),
                "Pod" => timeline.see_pod(&change.object, change.at),
                _ => {}
            }
        }
        timeline
    }

    /// The first moment at which something was wrong on an updated node. A pod that never got Ready was from the start.
    pub fn trouble(&self) -> Option<Instant> {
        self.failures
            .iter()
            .chain(self.waiting.values())
            .min()
            .copied()
    }

    /// The nodes that committed to the image after `moment`, and by how much.
    pub fn commits_after(&self, moment: Instant) -> Vec<(&str, Duration)> {
        let late = self.commits.iter().filter(|(_, at)| **at > moment);
        late.map(|(node, at)| (node.as_str(), *at - moment))
            .collect()
    }

    fn see_node(&mut self, image: &str, node: &Value, at: Instant) {
        let (name, report) = (text(&node["metadata"]["name"]), report(node));
        let is_updated = digest(&report["booted"]) == image;
        let announces = report["phase"] == "Rebooting" && digest(&report["revision"]) == image;
        if is_updated || announces {
            self.commits.entry(name.into()).or_insert(at);
        }
        if !is_updated {
            self.updated.remove(name);
            return;
        }
        self.updated.insert(name.into());
        if report["phase"] == "UpToDate" {
            self.verified.insert(name.into());
        }
        let is_tainted = items(&node["spec"]["taints"])
            .any(|taint| !USUAL_TAINTS.contains(&text(&taint["key"])));
        let is_down = self.verified.contains(name) && !holds(node, "Ready");
        let complains = !report["fault"].is_null() || !report["probation"]["fault"].is_null();
        if is_tainted || is_down || complains {
            self.failures.push(at);
        }
    }

    fn see_pod(&mut self, pod: &Value, at: Instant) {
        let is_leaving = !pod["metadata"]["deletionTimestamp"].is_null();
        if is_leaving || !self.updated.contains(text(&pod["spec"]["nodeName"])) {
            return;
        }
        let uid = text(&pod["metadata"]["uid"]);
        if holds(pod, "Ready") {
            self.have_worked.insert(uid.into());
            self.waiting.remove(uid);
        } else if self.have_worked.contains(uid) {
            self.failures.push(at);
        } else {
            self.waiting.entry(uid.into()).or_insert(at);
        }
    }
}
