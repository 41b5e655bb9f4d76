//! The pods and budgets that would hold a node up, by the agent's own drain policy.

use std::collections::HashSet;

use crate::forecast::Blocker;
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

pub struct Workloads {
    pods: Vec<Placed>,
    budgets: Vec<Budget>,
    pub server_pods: Vec<ServerPod>,
}

struct Placed {
    node: String,
    /// No budget protects a pod that has not started.
    is_pending: bool,
    pod: Pod,
}

impl Workloads {
    pub async fn read(cluster: &Cluster) -> Result<Self> {
        let place = |pod: core::Pod| {
            let is_pending = pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Pending"));
            let (node, of_server) = (pod.spec.as_ref()?.node_name.clone()?, ServerPod::of(&pod));
            Some((Placed { node, is_pending, pod: pod::summarise(pod) }, of_server))
        };
        let listed = cluster.list(&Api::all(cluster.client.clone()), place).await?;
        let (pods, of_servers): (Vec<Placed>, Vec<Option<ServerPod>>) = listed.into_iter().unzip();
        let server_pods = of_servers.into_iter().flatten().collect();
        Ok(Self { pods, server_pods, budgets: cluster.list(&Api::all(cluster.client.clone()), Some).await? })
    }

    /// Each pod, after the name of its node.
    pub fn pods(&self) -> impl Iterator<Item = (&str, &Pod)> {
        self.pods.iter().map(|placed| (placed.node.as_str(), &placed.pod))
    }

    pub fn blockers(&self, settings: &Settings, nodes: &[String], now: Timestamp) -> Vec<Blocker> {
        let nodes: HashSet<&String> = nodes.iter().collect();
        let placed = self.pods.iter().filter(|it| nodes.contains(&it.node) && !it.pod.finished);
        let blockers = placed.filter_map(|Placed { node, is_pending, pod }| {
            let (reason, why) = match first_fate(&settings.drain, pod, now) {
                _ if any_matches(&settings.rules.blocking_pods, &pod.labels) => {
                    ("BlockingPod", "must finish first (rollout.blockingPodSelectors)".into())
                }
                Fate::Blocks(field) => ("BlockingPod", format!("must go first (drain.{field} is Block)")),
                Fate::Hangs => {
                    ("BlockingPod", format!("hangs in Terminating; remove it with `{}`", pod.force_removal()))
                }
                Fate::Finishes => ("BlockingPod", "must finish during the drain (drain.waitForPodSelectors)".into()),
                Fate::Evict if !is_pending => ("Budget", self.refusal(pod)?),
                Fate::Evict | Fate::Stays | Fate::Terminating => return None,
            };
            Some(Blocker::new(node, reason, &format!("pod {} {why}", pod.id)))
        });
        blockers.collect()
    }

    /// Why the Eviction API would refuse. Completes "pod NAME".
    fn refusal(&self, pod: &Pod) -> Option<String> {
        let mut covering = self.budgets.iter().filter(|budget| {
            let selector = budget.spec.as_ref().and_then(|spec| spec.selector.as_ref());
            budget.metadata.namespace.as_ref() == Some(&pod.id.namespace)
                && selector.is_some_and(|selector| any_matches(std::slice::from_ref(selector), &pod.labels))
        });
        let budget = covering.next()?;
        let name = budget.name_any();
        if let Some(second) = covering.next() {
            return Some(format!("cannot be evicted, as both budgets {name} and {} select it", second.name_any()));
        }
        let status = serde_json::to_value(budget.status.as_ref()?).ok()?;
        let count = |field: &str| status[field].as_i64().unwrap_or(0);
        let (healthy, needed, all) = (count("currentHealthy"), count("desiredHealthy"), count("expectedPods"));
        let always = budget.spec.as_ref()?.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow");
        if count("disruptionsAllowed") > 0 || (!pod.ready && (always || (needed > 0 && healthy >= needed))) {
            None
        } else if needed >= all {
            Some(format!("can never be evicted, as budget {name} needs {needed} of {all} pods; scale up or relax it"))
        } else {
            Some(format!("cannot be evicted now, as budget {name} needs {needed} healthy pods and has {healthy}"))
        }
    }
}
