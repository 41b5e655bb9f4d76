//! Tens of thousands of pods of the size that a service has.
//!
//! Two writes through the API server for each would take longer than the rest of the benchmark. So it makes one pod,
//! with its defaults and its managed fields, and copies of that go straight into the lab's etcd.

use std::fs;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use e2e::{Api, merged, until};
use lab::{Lab, Run};
use serde_json::{Value, json};

use crate::apps;

const REPLICAS: usize = 10;
const NAMESPACES: usize = 50;
const CONTAINERS: [&str; 2] = ["app", "proxy"];
/// etcd takes 128 writes and 1.5 MiB at once.
const PODS_PER_TRANSACTION: usize = 100;
const ETCD: &str = "http://127.0.0.1:2379/v3/kv/txn";
const MODELS: &str = "/api/v1/namespaces/default/pods";

pub struct Population {
    model: Value,
    nodes: Vec<String>,
    pub count: usize,
    /// Of one pod, as JSON.
    pub bytes: usize,
}

struct Names {
    namespace: String,
    app: String,
    hash: String,
    pod: String,
}

impl Names {
    fn of_pod(number: usize) -> Self {
        let workload = number / REPLICAS;
        let app = format!("checkout-service-{workload}");
        let hash = format!("7c{workload:08x}");
        Self {
            namespace: format!("team-{}", workload % NAMESPACES),
            pod: format!("{app}-{hash}-{:05}", number % REPLICAS),
            app,
            hash,
        }
    }
}

impl Population {
    /// Needs the controller manager, for the model's ServiceAccount.
    pub fn design(api: &Api, nodes: &[String], pods_per_node: usize) -> Result<Self> {
        for number in 0..NAMESPACES {
            let namespace = json!({"metadata": {"name": format!("team-{number}")}});
            api.create("/api/v1/namespaces", &namespace)?;
        }
        let annotations = json!({"prometheus.io/scrape": "true", "prometheus.io/port": "9090"});
        let metadata = json!({"name": "model", "labels": labels(&Names::of_pod(0)), "annotations": annotations});
        let spec = json!({"containers": CONTAINERS.map(container), "schedulerName": "none"});
        until("the model to be admitted", || {
            api.create(MODELS, &json!({"metadata": metadata, "spec": spec}))
        })?;
        let model = api.patch_status(MODELS, "model", &apps::status(&CONTAINERS, true))?;
        Ok(Self {
            bytes: model.to_string().len(),
            model,
            nodes: nodes.to_vec(),
            count: nodes.len() * pods_per_node,
        })
    }

    pub fn workloads(&self) -> usize {
        self.count.div_ceil(REPLICAS)
    }

    /// The API server has to be stopped.
    pub fn store(&self, lab: &Lab) -> Result<()> {
        eprintln!("bench: storing {} pods", self.count);
        let file = lab.path("transaction.json");
        for first in (0..self.count).step_by(PODS_PER_TRANSACTION) {
            let numbers = first..self.count.min(first + PODS_PER_TRANSACTION);
            let writes = Vec::from_iter(numbers.map(|number| self.write(number)));
            fs::write(&file, json!({"success": writes}).to_string())?;
            let body = format!("@{}", file.display());
            let mut curl = lab.command("curl")?;
            curl.args(["--silent", "--show-error", "--noproxy", "*"]);
            let answer = curl.args(["--data-binary", &body, ETCD]).run()?;
            let succeeded = serde_json::from_str::<Value>(&answer)?["succeeded"].take();
            ensure!(succeeded == true, "etcd answered {answer}");
        }
        Ok(())
    }

    /// Has the pods of the node with this index start again.
    pub fn restart_on(&self, api: &Api, node: usize) -> Result<()> {
        for number in (node..self.count).step_by(self.nodes.len()) {
            let names = Names::of_pod(number);
            let pods = format!("/api/v1/namespaces/{}/pods", names.namespace);
            api.patch_status(&pods, &names.pod, &apps::status(&CONTAINERS, true))?;
        }
        Ok(())
    }

    fn write(&self, number: usize) -> Value {
        let names = Names::of_pod(number);
        let uid = |kind: u8, number: usize| format!("0000000{kind}-0000-4000-8000-{number:012x}");
        let owner = json!({
            "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{}-{}", names.app, names.hash),
            "uid": uid(1, number / REPLICAS), "controller": true, "blockOwnerDeletion": true,
        });
        let metadata = json!({
            "name": names.pod, "namespace": names.namespace, "uid": uid(2, number), "resourceVersion": "",
            "labels": labels(&names), "ownerReferences": [owner],
        });
        let spec = json!({"nodeName": self.nodes[number % self.nodes.len()]});
        let pod = merged(
            self.model.clone(),
            &json!({"metadata": metadata, "spec": spec}),
        );
        let key = format!("/registry/pods/{}/{}", names.namespace, names.pod);
        let [key, value] = [key, pod.to_string()].map(|text| BASE64_STANDARD.encode(text));
        json!({"request_put": {"key": key, "value": value}})
    }
}

/// As a Helm chart sets them.
fn labels(Names { app, hash, .. }: &Names) -> Value {
    json!({
        "app.kubernetes.io/component": "backend",
        "app.kubernetes.io/instance": app,
        "app.kubernetes.io/managed-by": "Helm",
        "app.kubernetes.io/name": "checkout-service",
        "app.kubernetes.io/version": "1.24.3",
        "helm.sh/chart": "checkout-service-4.2.0",
        "pod-template-hash": hash,
    })
}

fn container(name: &str) -> Value {
    let variable = |number| json!({"name": format!("SETTING_{number}"), "value": "https://service.example.com"});
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}});
    json!({
        "name": name,
        "image": format!("registry.example.com/team/{name}:v1.24.3"),
        "env": Vec::from_iter((0..6).map(variable)),
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "512Mi"}},
        "readinessProbe": probe,
        "livenessProbe": probe,
    })
}
