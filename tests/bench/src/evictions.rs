//! How often a rollout evicts each pod. The scheduler and the controllers are real, and the kubelets are played.

use std::time::Duration;

use anyhow::{Result, ensure};
use e2e::{NODES, items};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use lab::Options;
use serde_json::{Value, json};

use crate::fleet::{Fleet, Worker, client, image};
use crate::hosts::evictions;
use crate::measure::rounded;
use crate::nodes::condition;

const COUNT: usize = 100;
/// Each pod asks for one.
const CPUS: usize = 10;
const APPS: usize = 20;
const REPLICAS: usize = 30;
const PODS: usize = APPS * REPLICAS;
const REBOOT: Duration = Duration::from_secs(3);
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";

pub fn run() -> Result<Value> {
    let fleet = Fleet::start("bench-evictions", Options::nodes(0), COUNT, REBOOT)?;
    fleet
        .lab
        .apply(include_str!("../../../config/cluster/steer-pods.yaml"))?;
    let room = json!({"cpu": CPUS.to_string(), "memory": "64Gi", "pods": "110"});
    let status = json!({"status": {"capacity": room, "allocatable": room}});
    fleet
        .members
        .iter()
        .try_for_each(|it| fleet.api.patch_status(NODES, &it.name, &status).map(drop))?;
    let kubeconfig = fleet.lab.admin_kubeconfig();
    let _kubelets = Worker::start(&fleet.lab, async move || match client(&kubeconfig).await {
        Ok(client) => play_kubelets(Api::default_namespaced(client)).await,
        Err(error) => eprintln!("bench: making the kubelets' client: {error:#}"),
    })?;
    (0..APPS).try_for_each(|number| {
        fleet
            .api
            .create(DEPLOYMENTS, &deployment(&format!("app-{number}")))
            .map(drop)
    })?;
    let pool = fleet.create_pool(&image('1')?.0, &json!({}))?;
    pool.wait_updated(COUNT)?;

    let per_pod = |digit, steers: bool| {
        // Each rollout starts from the scheduler's own spread.
        [0, REPLICAS]
            .into_iter()
            .try_for_each(|replicas| scale(&fleet, replicas))?;
        let (before, (reference, target)) = (evictions(&fleet.lab, 201)?, image(digit)?);
        pool.roll_with(&reference, json!({"rollout": {"steerPods": steers}}))?;
        fleet.wait_for_rollout(&target)?;
        scale(&fleet, REPLICAS)?;
        let evicted = evictions(&fleet.lab, 201)? - before;
        ensure!(
            evicted >= PODS,
            "every node was drained, but only {evicted} of {PODS} pods were evicted"
        );
        println!("With steerPods {steers}, {PODS} pods were evicted {evicted} times");
        Ok(rounded(evicted as f64 / PODS as f64))
    };
    Ok(json!({
        "nodes": COUNT,
        "pods": PODS,
        "full": PODS as f64 / (COUNT * CPUS) as f64,
        "evictions_per_pod": per_pod('2', true)?,
        "evictions_per_pod_without_steering": per_pod('3', false)?,
    }))
}

fn deployment(name: &str) -> Value {
    let container =
        json!({"name": "app", "image": "lab.invalid/app", "resources": {"requests": {"cpu": "1"}}});
    let template =
        json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
    let spec =
        json!({"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}

/// Returns when there are just that many pods of each application, and all run.
fn scale(fleet: &Fleet, replicas: usize) -> Result<()> {
    let patch = json!({"spec": {"replicas": replicas}});
    (0..APPS).try_for_each(|number| {
        fleet
            .api
            .patch(DEPLOYMENTS, &format!("app-{number}"), &patch)
            .map(drop)
    })?;
    e2e::until(&format!("{replicas} pods of each application"), || {
        let pods = fleet.api.list("/api/v1/namespaces/default/pods", "")?;
        let running = items(&pods["items"])
            .filter(|pod| pod["status"]["phase"] == "Running")
            .count();
        e2e::same(
            [items(&pods["items"]).count(), running],
            [APPS * replicas; 2],
        )
    })
}

/// A pod is Ready as soon as it is bound, and gone as soon as it is deleted.
async fn play_kubelets(pods: Api<Pod>) {
    let changes = watcher(pods.clone(), watcher::Config::default())
        .default_backoff()
        .applied_objects();
    let play = async |pod: Pod| {
        let name = pod.name_any();
        let is_bound = pod.spec.is_some_and(|spec| spec.node_name.is_some());
        if pod.metadata.deletion_timestamp.is_some() {
            pods.delete(&name, &DeleteParams::default().grace_period(0))
                .await?;
        } else if is_bound
            && pod.status.and_then(|status| status.phase).as_deref() != Some("Running")
        {
            let status = json!({"status": {"phase": "Running", "conditions": [condition("Ready", "True", "", "")]}});
            pods.patch_status(&name, &PatchParams::default(), &Patch::Strategic(status))
                .await?;
        }
        kube::Result::Ok(())
    };
    let played = changes
        .filter_map(async |pod| pod.ok())
        .for_each_concurrent(8, async |pod| match play(pod).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            Err(error) => eprintln!("bench: a kubelet failed: {error}"),
            Ok(()) => {}
        });
    played.await;
}
