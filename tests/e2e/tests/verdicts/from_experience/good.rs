use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use e2e::{NODES, Scene, holds, same, stays, text};
use rollout_api::Phase;
use serde_json::json;

use crate::harness::app::{APP, App, DATA, WORKS, is_leaving, probe, restarts};
use crate::harness::{Case, Meanwhile, Trials};

/// Ready while its host has the file `up` in [`DATA`].
const NEEDS_BACKEND: &str = "ln -s /data/up /www/ready";

/// fluxcd/flux2#4423. The test plays the lock: a leader keeps it for as long as it lives.
#[test]
fn only_the_leader_is_ever_ready() -> Result<()> {
    let mut case = Case::eager_pool(2)?;
    let (workloads, nodes) = (case.scene.workloads.clone(), case.scene.nodes.clone());
    let _lock = Meanwhile::every(Duration::from_secs(1), move || {
        let pods = workloads.pods(APP)?;
        let running = pods
            .iter()
            .filter(|pod| pod["status"]["phase"] == "Running" && !is_leaving(pod));
        let age = |pod: &&serde_json::Value| {
            [
                &pod["metadata"]["creationTimestamp"],
                &pod["metadata"]["name"],
            ]
            .map(ToString::to_string)
        };
        let lock_of = |pod: &serde_json::Value| {
            let node = nodes
                .iter()
                .find(|node| pod["spec"]["nodeName"] == node.name)?;
            Some(
                node.host
                    .var()
                    .join("lib/app")
                    .join(text(&pod["metadata"]["name"])),
            )
        };
        // The oldest pod need not be the first to run, and must not become a second leader.
        let has_leader = running
            .clone()
            .filter_map(lock_of)
            .any(|lock| lock.exists());
        if !has_leader && let Some(lock) = running.min_by_key(age).and_then(lock_of) {
            fs::write(lock, "")?;
        }
        Ok(())
    });
    let app = App::new(2, "ln -s /data/$(hostname) /www/ready");
    app.spread().create(&case.scene, APP)?;
    case.wait("a leader and a standby", |case| {
        let pods = case.scene.workloads.pods(APP)?;
        let running = pods
            .iter()
            .filter(|pod| pod["status"]["phase"] == "Running");
        let mut ready = Vec::from_iter(running.map(|pod| holds(pod, "Ready")));
        ready.sort_unstable();
        same(ready, [false, true])
    })?;
    case.roll_out(&[])?;
    case.ends_unblamed(Trials::None)
}

/// influxdata/helm-charts#827. Each start but the first has a log to replay.
#[test]
fn a_pod_needs_70_s_of_the_300_that_its_probe_allows() -> Result<()> {
    let mut case = Case::eager_pool(1)?;
    let app = App::new(
        1,
        "test -e /data/log && sleep 70; touch /data/log /www/ready",
    );
    case.deploy(
        app.kind("StatefulSet")
            .container(json!({"startupProbe": probe(2, 150)})),
    )?;
    case.roll_out_with(&[], json!({"health": {"timeout": "40s"}}))?;
    case.wait_ready(Trials::None)?;
    same(holds(&case.scene.workloads.pods(APP)?[0], "Ready"), true)?;
    case.ends_unblamed(Trials::None)
}

/// The probation is long enough to see an exit. None has happened when the rollout begins, which is the harder case.
#[test]
fn an_application_exits_every_80_s_on_either_image() -> Result<()> {
    let mut case = Case::eager_pool(1)?;
    case.deploy(App::new(1, "touch /www/ready; sleep 80; exit 1"))?;
    case.roll_out_with(&[], json!({"rollout": {"probation": "100s"}}))?;
    case.wait_pod("an exit", |pod| restarts(pod) > 0)?;
    case.ends_unblamed(Trials::AtMostOne)
}

#[test]
fn a_spot_instance_joins_a_pool_that_is_done_and_is_taken_away_in_its_reboot() -> Result<()> {
    let mut case = Case::eager_pool(2)?;
    let spot = case.set_aside()?;
    case.roll_out(&[])?;
    case.wait_ready(Trials::None)?;

    spot.label("pool", Some(&case.scene.pool.name))?;
    case.wait("its commit", |_| {
        let has_begun = spot.host.boots()? > 1 || spot.report()?.phase == Phase::Rebooting;
        same(has_begun, true)
    })?;
    spot.host.power_off()?;
    case.scene.api.delete(NODES, &spot.name)?;
    case.wait("the pool to miss it", |case| {
        same(case.scene.pool.status()?.members(), 1)
    })?;
    stays("the pool stays on its image", || {
        same(case.scene.pool.status()?.undone, None)
    })?;
    case.ends_unblamed(Trials::None)
}

#[test]
fn a_person_lists_a_unit_in_probation_that_neither_image_has() -> Result<()> {
    let mut case = Case::eager_pool(1)?;
    case.deploy(App::new(1, WORKS))?;
    case.roll_out(&[])?;
    case.wait_verified(0)?;
    case.scene
        .pool
        .edit(json!({"health": {"units": ["absent.service"]}}))?;
    case.ends_unblamed(Trials::None)
}

/// tigera/operator#4986. The outage begins with the first reboot, and ends with the second or after three timeouts.
#[test]
fn a_daemon_set_is_unready_on_all_nodes_until_just_after_the_rollback() -> Result<()> {
    let mut case = Case::eager_pool(2)?;
    let on_every_host = |case: &Case, verb: &str| -> Result<()> {
        let script = format!("mkdir -p {DATA}; {verb} {DATA}/up");
        let mut nodes = case.scene.nodes.iter().rev();
        nodes.try_for_each(|node| e2e::until("the host", || node.host.sh(&script)).map(drop))
    };
    on_every_host(&case, "touch")?;
    case.deploy(App::new(2, NEEDS_BACKEND).kind("DaemonSet"))?;
    case.roll_out(&[])?;
    case.wait_boots(0, 2)?;
    on_every_host(&case, "rm -f")?;
    let ends = Instant::now() + Duration::from_secs(90);
    case.wait("the end of the outage", |case| {
        ensure!(
            case.node(0).host.boots()? > 2 || Instant::now() > ends,
            "it goes on"
        );
        Ok(())
    })?;
    on_every_host(&case, "touch")?;
    case.ends_unblamed(Trials::AtMostOne)
}

/// The shutdown ends the Deployment's pod, and the cordon keeps the next one away.
#[test]
fn one_node_shuts_down_gracefully_and_a_daemon_set_needs_a_deployment() -> Result<()> {
    let mut case = Case::in_scene(Scene::alone(1)?)?.eager()?;
    let host = case.node(0).host;
    host.sh(
        "echo 'shutdownGracePeriod: 4s' >>/var/lib/kubelet/config.yaml; systemctl restart kubelet",
    )?;
    case.wait("the kubelet's inhibitor", |_| {
        host.sh("systemd-inhibit --list | grep kubelet")
    })?;
    App::new(1, "touch /run/backend /www/ready").create(&case.scene, "backend")?;
    case.deploy(App::new(1, "ln -s /run/backend /www/ready").kind("DaemonSet"))?;
    case.rules = case.rules.staying("backend");
    case.roll_out_with(&[], json!({"drain": {"policy": "None"}}))?;
    case.ends_unblamed(Trials::None)
}

/// The tenant breaks its own pods as the first node reboots, and its tooling deletes them every 20 s.
#[test]
fn something_keeps_replacing_a_tenant_s_crashing_pods() -> Result<()> {
    let mut case = Case::eager_pool(2)?;
    let script = "until test -e /data/bad-config; do touch /www/ready; sleep 1; done; exit 1";
    case.deploy(App::new(2, script).spread())?;
    case.roll_out(&[])?;
    case.wait_boots(0, 2)?;
    for node in &case.scene.nodes {
        fs::write(node.host.var().join("lib/app/bad-config"), "")?;
    }
    let (api, workloads) = (case.scene.api.clone(), case.scene.workloads.clone());
    let _tooling = Meanwhile::every(Duration::from_secs(20), move || {
        for pod in workloads.pods(APP)? {
            api.delete(&workloads.collection(), text(&pod["metadata"]["name"]))?;
        }
        Ok(())
    });
    case.ends_unblamed(Trials::AtMostOne)
}
