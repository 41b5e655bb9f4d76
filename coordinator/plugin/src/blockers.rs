//! The pods and budgets that would hold a node up, by the agent's own drain policy.

use std::collections::HashSet;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::policy::v1::PodDisruptionBudget as Budget;
use kube::{Api, ResourceExt};
use rollout_api::Settings;
use rollout_api::settings::any_matches;
use rollout_cycle::pod::{self, Pod};
use rollout_cycle::{Fate, first_fate};
use rollout_plan::quorum::ServerPod;

use crate::cluster::Cluster;
use crate::forecast::Blocker;

pub struct Workloads {
    pods: Vec<ScheduledPod>,
    budgets: Vec<Budget>,
    pub server_pods: Vec<ServerPod>,
}

struct ScheduledPod {
    node: String,
    /// No budget protects a pod that has not started.
    is_pending: bool,
    pod: Pod,
}

impl Workloads {
    pub async fn read(cluster: &Cluster) -> Result<Self> {
        let summarise = |pod: core::Pod| {
            let node = pod.spec.as_ref()?.node_name.clone()?;
            let is_pending = pod
                .status
                .as_ref()
                .is_some_and(|status| status.phase.as_deref() == Some("Pending"));
            let server_pod = ServerPod::of(&pod);
            Some((
                ScheduledPod {
                    node,
                    is_pending,
                    pod: pod::summarise(pod),
                },
                server_pod,
            ))
        };
        let mut pods = Vec::new();
        let mut server_pods = Vec::new();
        for (pod, server_pod) in cluster
            .list(&Api::all(cluster.client.clone()), summarise)
            .await?
        {
            pods.push(pod);
            server_pods.extend(server_pod);
        }
        let budgets = cluster
            .list(&Api::all(cluster.client.clone()), Some)
            .await?;
        Ok(Self {
            pods,
            server_pods,
            budgets,
        })
    }

    /// Each pod, after the name of its node.
    pub fn pods(&self) -> impl Iterator<Item = (&str, &Pod)> {
        self.pods
            .iter()
            .map(|scheduled| (scheduled.node.as_str(), &scheduled.pod))
    }

    pub fn blockers(&self, settings: &Settings, nodes: &[String], now: Timestamp) -> Vec<Blocker> {
        let nodes: HashSet<&String> = nodes.iter().collect();
        self.pods
            .iter()
            .filter(|scheduled| nodes.contains(&scheduled.node) && !scheduled.pod.finished)
            .filter_map(|scheduled| self.blocker(scheduled, settings, now))
            .collect()
    }

    /// `None` if the pod would not hold its node up.
    fn blocker(
        &self,
        ScheduledPod {
            node,
            is_pending,
            pod,
        }: &ScheduledPod,
        settings: &Settings,
        now: Timestamp,
    ) -> Option<Blocker> {
        let blocker = |reason: &str, why: &str| {
            Some(Blocker::new(node, reason, &format!("pod {} {why}", pod.id)))
        };
        if any_matches(&settings.rules.blocking_pods, &pod.labels) {
            return blocker(
                "BlockingPod",
                "must finish first (rollout.blockingPodSelectors)",
            );
        }
        match first_fate(&settings.drain, pod, now) {
            Fate::Blocks(field) => blocker(
                "BlockingPod",
                &format!("must go first (drain.{field} is Block)"),
            ),
            Fate::Hangs => blocker(
                "BlockingPod",
                &format!(
                    "hangs in Terminating; remove it with `{}`",
                    pod.force_removal()
                ),
            ),
            Fate::Finishes => blocker(
                "BlockingPod",
                "must finish during the drain (drain.waitForPodSelectors)",
            ),
            Fate::Evict if !is_pending => blocker("Budget", &self.refusal(pod)?),
            Fate::Evict | Fate::Stays | Fate::Terminating => None,
        }
    }

    /// Why the Eviction API would refuse to evict `pod`, if it would. Completes "pod NAME".
    fn refusal(&self, pod: &Pod) -> Option<String> {
        let mut covering = self.budgets.iter().filter(|budget| {
            let selector = budget.spec.as_ref().and_then(|spec| spec.selector.as_ref());
            budget.metadata.namespace.as_ref() == Some(&pod.id.namespace)
                && selector.is_some_and(|selector| {
                    any_matches(std::slice::from_ref(selector), &pod.labels)
                })
        });
        let budget = covering.next()?;
        let name = budget.name_any();
        if let Some(second) = covering.next() {
            return Some(format!(
                "cannot be evicted, as both budgets {name} and {} select it",
                second.name_any()
            ));
        }
        let status = serde_json::to_value(budget.status.as_ref()?).ok()?;
        let count = |field: &str| status[field].as_i64().unwrap_or(0);
        let healthy = count("currentHealthy");
        let needed = count("desiredHealthy");
        let all = count("expectedPods");
        let policy = budget
            .spec
            .as_ref()?
            .unhealthy_pod_eviction_policy
            .as_deref();
        let lets_unhealthy_pods_go =
            policy == Some("AlwaysAllow") || (needed > 0 && healthy >= needed);
        if count("disruptionsAllowed") > 0 || (!pod.ready && lets_unhealthy_pods_go) {
            None
        } else if needed >= all {
            Some(format!(
                "can never be evicted, as budget {name} needs {needed} of {all} pods; scale up or relax it"
            ))
        } else {
            Some(format!(
                "cannot be evicted now, as budget {name} needs {needed} healthy pods and has {healthy}"
            ))
        }
    }
}
