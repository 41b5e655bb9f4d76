//! The pods behind a doubt. The coordinator keeps no pod's name, so the plugin looks them up.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1 as core;
use kube::Api;
use kube::api::ListParams;
use rollout_api::settings::is_object_name;
use rollout_cycle::pod;
use rollout_view::overview::Doubt;
use serde::Serialize;

use crate::cluster::Cluster;
use crate::render::label;
use crate::terminal::{Line, Tone};

const PODS_SHOWN: usize = 5;

#[derive(Serialize)]
pub struct Pod {
    namespace: String,
    name: String,
    node: String,
    ready: bool,
}

/// By the subject of each doubt: the pods of its workload on its nodes, those that are not Ready
/// first. Whoever may not list pods gets none.
#[derive(Default, Serialize)]
pub struct Pods(BTreeMap<String, Vec<Pod>>);

impl Pods {
    pub async fn of(cluster: &Cluster, doubts: &[&Doubt]) -> Self {
        let of_workloads = || doubts.iter().filter(|doubt| doubt.workload.is_some());
        let nodes = BTreeSet::from_iter(of_workloads().flat_map(|doubt| &doubt.nodes));
        let api = Api::<core::Pod>::all(cluster.client.clone());
        let mut found: BTreeMap<String, Vec<Pod>> = BTreeMap::new();
        for node in nodes.into_iter().filter(|node| is_object_name(node)) {
            let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
            let Ok(listed) = cluster.call(api.list(&on_node)).await else {
                break;
            };
            for pod in listed.items.into_iter().map(pod::summarise) {
                let is_about_pod =
                    |doubt: &&&Doubt| doubt.workload == pod.workload && doubt.nodes.contains(node);
                if let Some(doubt) = of_workloads().find(is_about_pod) {
                    found.entry(doubt.subject.clone()).or_default().push(Pod {
                        namespace: pod.id.namespace,
                        name: pod.id.name,
                        node: node.clone(),
                        ready: pod.ready,
                    });
                }
            }
        }
        for pods in found.values_mut() {
            pods.sort_by_key(|pod| pod.ready);
            pods.truncate(PODS_SHOWN);
        }
        Self(found)
    }

    pub fn lines(&self, doubt: &Doubt) -> Vec<Line> {
        let line = |pod: &Pod| {
            let Pod {
                namespace,
                name,
                node,
                ready,
            } = pod;
            let state = if *ready { "Ready" } else { "not Ready" };
            label("Pod").and(
                Tone::Plain,
                format!("{state} on {node}: `kubectl describe pod -n {namespace} {name}`"),
            )
        };
        let pods = self.0.get(&doubt.subject).into_iter().flatten();
        pods.map(line).collect()
    }
}
