//! Deployments on a fleet. The scheduler and the controllers are real, and the kubelets are played.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use e2e::{NODES, items};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::task::spawn_local;
use tokio::time::sleep;

use crate::fleet::{Fleet, Worker, client};

pub const COUNT: usize = 20;
/// A node's room for pods, as each asks for one.
pub const CPUS: usize = 10;
const IMAGE: &str = "lab.invalid/app";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";

pub struct Apps<'a> {
    fleet: &'a Fleet,
    _kubelets: Worker,
}

impl<'a> Apps<'a> {
    /// They have no pod yet. A pod is Ready once it has been bound for `start`, and gone as soon as it is deleted.
    pub fn create(fleet: &'a Fleet, start: Duration) -> Result<Self> {
        let room = json!({"cpu": CPUS.to_string(), "memory": "64Gi", "pods": "110"});
        let status = json!({"status": {"capacity": room, "allocatable": room}});
        for member in &fleet.members {
            fleet.api.patch_status(NODES, &member.name, &status)?;
        }
        let kubeconfig = fleet.lab.admin_kubeconfig();
        let kubelets = Worker::start(&fleet.lab, async move || match client(&kubeconfig).await {
            Ok(client) => play_kubelets(Api::default_namespaced(client), start).await,
            Err(error) => eprintln!("bench: making the kubelets' client: {error:#}"),
        })?;
        for number in 0..COUNT {
            fleet
                .api
                .create(DEPLOYMENTS, &deployment(&format!("app-{number}")))?;
        }
        Ok(Self {
            fleet,
            _kubelets: kubelets,
        })
    }

    /// Makes the pods anew, so that each rollout starts from the scheduler's own spread.
    pub fn spread(&self, replicas: usize) -> Result<()> {
        self.scale(0)?;
        self.scale(replicas)
    }

    /// Returns when there are just that many pods of each application, and all run.
    pub fn scale(&self, replicas: usize) -> Result<()> {
        let (api, patch) = (&self.fleet.api, json!({"spec": {"replicas": replicas}}));
        for number in 0..COUNT {
            api.patch(DEPLOYMENTS, &format!("app-{number}"), &patch)?;
        }
        e2e::until(&format!("{replicas} pods of each application"), || {
            let pods = api.list("/api/v1/namespaces/default/pods", "")?;
            let running = items(&pods["items"])
                .filter(|pod| pod["status"]["phase"] == "Running")
                .count();
            e2e::same(
                [items(&pods["items"]).count(), running],
                [COUNT * replicas; 2],
            )
        })
    }
}

fn deployment(name: &str) -> Value {
    let container = json!({"name": "app", "image": IMAGE, "resources": {"requests": {"cpu": "1"}}});
    let template =
        json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
    let spec =
        json!({"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}

async fn play_kubelets(pods: Api<Pod>, start: Duration) {
    let changes = watcher(pods.clone(), watcher::Config::default()).default_backoff();
    let mut changes = changes.applied_objects().boxed_local();
    let mut started = HashSet::new();
    while let Some(change) = changes.next().await {
        let Ok(pod) = change else { continue };
        let (pods, name) = (pods.clone(), pod.name_any());
        let is_bound = pod.spec.is_some_and(|spec| spec.node_name.is_some());
        if pod.metadata.deletion_timestamp.is_some() {
            let at_once = DeleteParams::default().grace_period(0);
            spawn_local(async move { complain(pods.delete(&name, &at_once).await.map(drop)) });
        } else if is_bound && started.insert(pod.metadata.uid) {
            spawn_local(async move { complain(start_pod(&pods, &name, start).await) });
        }
    }
}

async fn start_pod(pods: &Api<Pod>, name: &str, start: Duration) -> kube::Result<()> {
    let post = async |is_ready| {
        let patch = Patch::Strategic(status(&["app"], is_ready));
        pods.patch_status(name, &PatchParams::default(), &patch)
            .await
    };
    if !start.is_zero() {
        let (posted, ()) = futures::join!(post(false), sleep(start));
        posted?;
    }
    post(true).await.map(drop)
}

fn complain(result: kube::Result<()>) {
    match result {
        Err(kube::Error::Api(status)) if status.code == 404 => {}
        Err(error) => eprintln!("bench: a kubelet failed: {error}"),
        Ok(()) => {}
    }
}

/// What a kubelet posts of a pod whose `containers` are being made, or have just become Ready.
pub fn status(containers: &[&str], is_ready: bool) -> Value {
    let now = format!("{:.0}", Timestamp::now());
    let condition = |kind: &str, holds: bool| {
        let status = if holds { "True" } else { "False" };
        json!({"type": kind, "status": status, "lastTransitionTime": now})
    };
    let container = |name: &&str| {
        let mut status = json!({
            "name": name, "image": IMAGE, "imageID": "", "ready": is_ready, "started": is_ready, "restartCount": 0,
            "state": {"waiting": {"reason": "ContainerCreating"}},
        });
        if is_ready {
            let id = "0123456789abcdef".repeat(4);
            status["state"] = json!({"running": {"startedAt": now}});
            status["imageID"] = format!("{IMAGE}@sha256:{id}").into();
            status["containerID"] = format!("containerd://{id}").into();
        }
        status
    };
    let conditions = [
        condition("PodReadyToStartContainers", is_ready),
        condition("Initialized", true),
        condition("Ready", is_ready),
        condition("ContainersReady", is_ready),
    ];
    json!({"status": {
        "phase": if is_ready { "Running" } else { "Pending" },
        "conditions": conditions,
        "containerStatuses": Vec::from_iter(containers.iter().map(container)),
    }})
}
