use std::time::Duration;

use anyhow::Result;
use e2e::{items, mentions, same, stays};
use lab::Entry;
use serde_json::json;

use crate::harness::app::{APP, App, CRASHES, DATA, WORKS, broken, probe};
use crate::harness::{Case, Meanwhile, NEW, service};

#[test]
fn a_crashing_application_without_a_budget() -> Result<()> {
    let mut case = Case::default_pool(3)?;
    case.deploy(App::new(3, CRASHES))?;
    case.roll_out(&[broken()])?;
    case.ends_stopped("/app")
}

/// bottlerocket-os/bottlerocket#4551
#[test]
fn a_crashing_application_whose_budget_blocks_the_next_drain() -> Result<()> {
    let mut case = Case::default_pool(2)?;
    case.scene.workloads.budget(APP, 1)?;
    case.deploy(App::new(2, CRASHES))?;
    case.roll_out(&[broken()])?;
    case.wait_stopped("/app")?;
    case.node(1).booted(&["v1"])?;
    case.ends_stopped("/app")
}

/// kubernetes/kubernetes#72320. The pods break under load, once both nodes are updated.
#[test]
fn broken_pods_that_have_used_up_their_budget() -> Result<()> {
    let mut case = Case::eager_pool(2)?;
    let script =
        "touch /www/ready; until test -e /image/broken -a -e /data/load; do sleep 1; done; exit 1";
    case.deploy(App::new(2, script).spread())?;
    case.roll_out(&[broken()])?;
    case.wait_verified(1)?;
    case.scene.workloads.wait_ready(APP, 2)?;
    case.scene.workloads.budget(APP, 2)?;
    for node in &case.scene.nodes {
        node.host.write(&format!("{DATA}/load"), "")?;
    }
    case.wait_stopped("/app")?;
    mentions(&case.scene.pool.stall()?, &["RolloutUndone"])?;
    case.ends_stopped("/app")
}

/// bottlerocket-os/bottlerocket#4798. The image's containerd looks for the registries' settings in the wrong place.
#[test]
fn a_runtime_that_cannot_pull() -> Result<()> {
    const CONFIG: &str = "/etc/containerd/config.toml";
    let mut case = Case::default_pool(2)?;
    for node in &case.scene.nodes {
        node.host.connect_pods()?;
    }
    let image = case.scene.lab.push_pod_image("app")?;
    let pulled = json!({"image": image, "imagePullPolicy": "Always"});
    case.deploy(App::new(2, WORKS).container(pulled).spread())?;
    let config = case.node(0).host.exec(&["cat", CONFIG])?;
    case.roll_out(&[Entry::file(CONFIG, config.replace("certs.d", "hosts.d"))])?;
    case.ends_stopped("/app")
}

/// cilium/cilium#17103. The test plays an operator that taints a node while its network agent does not run.
#[test]
fn nodes_that_come_back_with_a_taint() -> Result<()> {
    const TAINT: &str = "example.com/agent-not-ready";
    let mut case = Case::default_pool(2)?;
    case.deploy(App::new(2, WORKS))?;
    let nodes = case.scene.nodes.clone();
    let _operator = Meanwhile::every(Duration::from_millis(500), move || {
        for node in &nodes {
            let object = node.object()?;
            let (ours, mut taints): (Vec<_>, Vec<_>) = items(&object["spec"]["taints"])
                .cloned()
                .partition(|taint| taint["key"] == TAINT);
            let is_due = node.host.booted_tag()? == NEW;
            let is_tainted = !ours.is_empty();
            if is_due != is_tainted {
                taints.extend(is_due.then(|| json!({"key": TAINT, "effect": "NoSchedule"})));
                let version = &object["metadata"]["resourceVersion"];
                node.patch(
                    json!({"metadata": {"resourceVersion": version}, "spec": {"taints": taints}}),
                )?;
            }
        }
        Ok(())
    });
    case.roll_out(&[])?;
    case.ends_stopped(TAINT)
}

/// A container host's kubelet cannot measure its disks. So the test sets the condition, and the image's kubelet posts its
/// status too rarely to take that back. The taint is Kubernetes' own.
#[test]
fn nodes_that_come_back_under_disk_pressure() -> Result<()> {
    const UNIT: &str = "/usr/lib/systemd/system/kubelet.service";
    let mut case = Case::default_pool(2)?;
    case.deploy(App::new(2, WORKS))?;
    let nodes = case.scene.nodes.clone();
    let _full_disks = Meanwhile::every(Duration::from_millis(500), move || {
        for node in &nodes {
            if node.host.booted_tag()? == NEW {
                node.patch_status(
                    json!({"conditions": [{"type": "DiskPressure", "status": "True"}]}),
                )?;
            }
        }
        Ok(())
    });
    let unit = case.node(0).host.exec(&["cat", UNIT])?;
    let unit = unit.replace(" --config=", " --node-status-update-frequency=1h --config=");
    case.roll_out(&[Entry::file(UNIT, unit)])?;
    case.ends_stopped("DiskPressure")
}

/// The canary cannot be reached, so it stays on the image, and its pod with it.
#[test]
fn a_canary_that_loses_its_network_20_s_after_the_boot() -> Result<()> {
    let mut case = Case::default_pool(2)?;
    let (canary, production) = (case.node(0), case.node(1));
    case.deploy(App::new(2, WORKS).spread())?;
    case.whole = 1;
    production.label("pool", None)?;
    let entries = service("outage.service", "sleep 20; ip link set eth0 down");
    case.roll_out_with(&entries, json!({"health": {"soak": "1s"}}))?;
    case.add_dependent_pool("production", &[case.node(1)])?;
    case.wait_stopped(&format!("{} cannot go back", canary.name))?;
    production.booted(&["v1"])?;

    case.set_old_image()?;
    canary.host.sh("ip link set eth0 up")?;
    case.ends_restored()
}

#[test]
fn a_crash_behind_five_deployments_that_are_ready_nowhere() -> Result<()> {
    let mut case = Case::default_pool(2)?;
    for number in 1..=5 {
        let decoy = App::new(1, "").container(json!({"readinessProbe": probe(10, 3)}));
        decoy.pinned().create(&case.scene, &format!("a{number}"))?;
    }
    case.deploy(App::new(1, CRASHES).pinned())?;
    case.roll_out(&[broken()])?;
    case.ends_stopped("/app")
}

#[test]
fn a_halted_canary_behind_a_pool_without_nodes() -> Result<()> {
    let mut case = Case::default_pool(2)?;
    case.deploy(App::new(2, CRASHES).spread())?;
    case.node(1).label("pool", None)?;
    case.roll_out_with(&[broken()], json!({"rollout": {"failureThreshold": 1}}))?;
    case.add_dependent_pool("batch", &[])?;
    case.add_dependent_pool("production", &[case.node(1)])?;
    case.wait_stopped("/app")?;
    case.later_pools[1].wait_state("WaitingForDependency")?;
    case.node(1).booted(&["v1"])?;
    case.ends_stopped("/app")
}

/// The old image lacks the unit, on the node that fails and on the one that the undo takes back.
#[test]
fn a_unit_that_came_with_the_image_dies_in_probation() -> Result<()> {
    const UNIT: &str = "exporter.service";
    let mut case = Case::eager_pool(2)?;
    case.deploy(App::new(1, WORKS))?;
    let entries = service(UNIT, "until test -e /var/load; do sleep 1; done; exit 1");
    case.roll_out_with(&entries, json!({"health": {"units": [UNIT]}}))?;
    case.wait_verified(1)?;
    case.node(1).host.write("/var/load", "")?;
    case.wait_stopped(UNIT)?;
    for node in &case.scene.nodes {
        node.booted(&["v1", NEW, "v1"])?;
    }
    case.ends_stopped(UNIT)
}

#[test]
fn a_failure_in_probation_and_a_pool_made_anew_under_another_name() -> Result<()> {
    let mut case = Case::default_pool(2)?;
    case.deploy(App::new(2, CRASHES).spread())?;
    case.roll_out(&[broken()])?;
    case.wait_stopped("/app")?;
    let boots = case.node(0).host.boots()?;

    case.scene.pool.delete()?;
    let selector = json!({"nodeSelector": {"matchLabels": {"pool": case.scene.pool.name}}});
    case.scene.pool = case.another_pool("anew", &selector)?;
    case.wait_stopped("/app")?;
    stays("the node does not boot the image again", || {
        same(case.node(0).host.boots()?, boots)
    })?;
    case.ends_stopped("/app")
}
