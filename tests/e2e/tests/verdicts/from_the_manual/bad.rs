use std::time::Duration;

use anyhow::{Context, Result};
use e2e::Scene;
use serde_json::json;

use crate::harness::app::{APP, App, CRASHES, DATA, broken, restarts};
use crate::harness::{Case, Meanwhile, NEW};

#[test]
fn crashes_while_an_autoscaler_changes_the_replicas() -> Result<()> {
    let mut case = Case::default_pool(1)?;
    case.deploy(App::new(2, CRASHES))?;
    let (workloads, mut replicas) = (case.scene.workloads.clone(), 3);
    let _autoscaler = Meanwhile::every(Duration::from_secs(15), move || {
        replicas = if replicas == 2 { 3 } else { 2 };
        workloads.scale(APP, replicas)
    });
    case.roll_out(&[broken()])?;
    case.ends_stopped("/app")
}

/// One of the four pods on old nodes fails, and both on the updated one do.
#[test]
fn crashes_beside_one_sick_pod_on_an_old_node() -> Result<()> {
    let mut case = Case::default_pool(3)?;
    let script = "test -e /image/broken && exit 1; touch /data/$(hostname); ln -s /data/$(hostname) /www/ready";
    case.deploy(App::new(6, script).spread())?;
    case.roll_out(&[broken()])?;
    let files = case.node(2).host.exec(&["ls", DATA])?;
    let file = files.lines().next().context("no pod runs there")?;
    case.node(2).host.exec(&["rm", &format!("{DATA}/{file}")])?;
    case.whole = 5;
    case.ends_stopped("/app")
}

/// The probation's time runs out during the doubt.
#[test]
fn a_unit_that_dies_late_in_the_last_probation() -> Result<()> {
    const UNIT: &str = "storage.service";
    let mut case = Case::eager_pool(1)?;
    let host = case.node(0).host;
    let unit = "[Service]\nExecStart=sh -c 'test -e /usr/lib/lab/broken && exec sleep 45; exec sleep infinity'\n\
        [Install]\nWantedBy=multi-user.target\n";
    host.write(&format!("/etc/systemd/system/{UNIT}"), unit)?;
    host.exec(&["systemctl", "enable", "--now", UNIT])?;
    case.roll_out_with(&[broken()], json!({"health": {"units": [UNIT]}}))?;
    case.ends_stopped(UNIT)
}

/// The coordinator comes back to an application with no Ready pod, which is not how things stood before.
#[test]
fn crashes_while_the_coordinator_is_away() -> Result<()> {
    let mut case = Case::in_scene(Scene::alone(1)?)?;
    let coordinator = case.scene.lab.coordinator();
    case.deploy(App::new(1, CRASHES))?;
    case.roll_out(&[broken()])?;
    case.wait_boots(0, 2)?;
    coordinator.stop()?;
    case.wait_pod("two crashes", |pod| restarts(pod) > 1)?;
    coordinator.start()?;
    case.wait_boots(0, 3)?;
    coordinator.stop()?;
    coordinator.start()?;
    case.wait_stopped("/app")?;
    case.node(0).booted(&["v1", NEW, "v1"])?;
    case.ends_stopped("/app")
}
