//! The agent's memory on a real host. One process idles, runs many cycles, and then drains a full node.

use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use e2e::workload::pod_spec;
use e2e::{LEASES, Node, Rules, Scene, Watch, merged, text};
use serde_json::{Map, Value, json};

use crate::hosts::time_drain;
use crate::measure::{memory_mib, rounded};

const IDLE: Duration = Duration::from_secs(5);
const CYCLES: usize = 200;
/// The first cycles page in the code that they run, which is no growth.
const WARM_UP: usize = 20;
/// The kubelet's default limit.
const PODS: usize = 110;
const APP: &str = "shop";
const UNIT: &str = "count.service";
const UNIT_FILE: &str = "[Unit]\nStartLimitIntervalSec=0\n[Service]\nType=oneshot\nExecStart=sh -c 'echo >>/var/count'\n";

pub fn run() -> Result<Value> {
    let scene = Scene::alone(1)?;
    let node = scene.node();
    node.host
        .write(&format!("/etc/systemd/system/{UNIT}"), UNIT_FILE)?;
    node.host.write(
        "/etc/bootc-rollout/agent.d/bench.toml",
        &format!("allowed_operations = ['{UNIT}']"),
    )?;
    node.agent("restart")?;
    scene.pool.roll_with(
        &format!("{}:v1", lab::REPOSITORY),
        json!({"health": {"soak": "0s"}}),
    )?;
    scene.pool.wait_updated(1)?;

    // If the agent restarts, the next reading fails.
    let agent = main_process(&node)?;
    let binary = fs::metadata(format!("/proc/{agent}/exe"))
        .context("reading the size of the agent")?
        .len();
    thread::sleep(IDLE);
    let idle = memory_mib(agent, "VmRSS")?;
    eprintln!("idle: {idle:.2} MiB");
    // Before the drain, whose freed memory would hide a leak.
    let growth = growth(&scene, agent)?;
    let idle = idle.max(memory_mib(agent, "VmRSS")?);
    drain_full_node(&scene)?;
    let peak = memory_mib(agent, "VmHWM")?;
    scene.finish(Rules::reboots(0))?;
    Ok(json!({
        "agent_rss_mib": rounded(idle),
        "agent_peak_rss_mib": rounded(peak),
        "agent_binary_mib": rounded(binary as f64 / f64::from(1 << 20)),
        "agent_growth_mib": rounded(growth),
        "cycles": CYCLES,
    }))
}

/// The agent's process, as this machine numbers it.
fn main_process(node: &Node) -> Result<u32> {
    let on_host = format!("\t{}", node.agent_property("MainPID")?);
    let namespace = node.host.exec(&["readlink", "/proc/self/ns/pid"])?;
    let mut pids =
        fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let is_agent = |pid: &u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status
            .lines()
            .any(|line| line.starts_with("NSpid:") && line.ends_with(&on_host))
            && fs::read_link(format!("/proc/{pid}/ns/pid"))
                .is_ok_and(|it| it == Path::new(namespace.trim()))
    };
    pids.find(is_agent)
        .with_context(|| format!("the agent of {} is not running", node.name))
}

/// Asks for a cycle that takes the slot, cordons, drains and runs the unit, but does not reboot.
fn operate(scene: &Scene, id: &str) -> Result<()> {
    scene
        .pool
        .edit(json!({"operation": {"id": id, "unit": UNIT, "reboot": false}}))
}

fn growth(scene: &Scene, agent: u32) -> Result<f64> {
    let (mut resident, slots) = (Vec::new(), Watch::start(&scene.api, &[LEASES])?);
    for cycle in 1..=CYCLES {
        operate(scene, &format!("cycle-{cycle}"))?;
        // Polling alone would oversleep the end of most cycles.
        for (what, is_held) in [("the take", true), ("the release", false)] {
            slots.until(what, |it| {
                (text(&it.object["spec"]["holderIdentity"]).is_empty() != is_held).then_some(())
            })?;
        }
        scene.pool.wait_updated(1)?;
        let runs = fs::read_to_string(scene.node().host.var().join("count"))
            .context("the unit has not run")?;
        ensure!(
            runs.lines().count() == cycle,
            "the unit ran {} times in {cycle} cycles",
            runs.lines().count()
        );
        resident.push(memory_mib(agent, "VmRSS")?);
        if cycle % WARM_UP == 0 {
            eprintln!("after {cycle} cycles: {:.2} MiB", resident[cycle - 1]);
        }
    }
    Ok(resident[CYCLES - 1] - resident[WARM_UP - 1])
}

fn drain_full_node(scene: &Scene) -> Result<()> {
    let node = scene.node();
    let deployments = format!(
        "/apis/apps/v1/namespaces/{}/deployments",
        scene.workloads.namespace
    );
    let spec = json!({"replicas": PODS, "selector": {"matchLabels": {"app": APP}}, "template": pod(&scene.pool.name)});
    scene.api.create(
        &deployments,
        &json!({"metadata": {"name": APP}, "spec": spec}),
    )?;
    let pods = scene.workloads.wait_ready(APP, PODS)?;
    eprintln!(
        "{PODS} pods are running, each {} bytes of JSON",
        pods[0].to_string().len()
    );

    // The replacements stay Pending, or they would all start at the uncordon.
    node.label("site", None)?;
    let took = time_drain(scene, &node, APP, PODS, || operate(scene, "drain"))?;
    eprintln!("the agent drained them in {took:.1?}");
    scene.pool.wait_updated(1)
}

/// A pod with as much in it as a Helm chart gives one.
fn pod(site: &str) -> Value {
    let pairs = |count: usize, value: &str| -> Map<String, Value> {
        (0..count)
            .map(|it| (format!("shop.example.com/property-{it}"), value.into()))
            .collect()
    };
    let setting = |it| json!({"name": format!("SHOP_SETTING_{it}"), "value": format!("https://backend-{it}.shop.example.com")});
    // Nothing listens there, so the probe begins only after the benchmark.
    let probe =
        json!({"httpGet": {"path": "/healthz", "port": "http"}, "initialDelaySeconds": 3600});
    let spec = pod_spec(json!({
        "env": Vec::from_iter((0..25).map(setting)),
        "ports": [{"name": "http", "containerPort": 8080}, {"name": "metrics", "containerPort": 9090}],
        "resources": {"requests": {"cpu": "1m", "memory": "4Mi"}},
        "livenessProbe": probe,
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": "cache", "mountPath": "/cache"}, {"name": "tmp", "mountPath": "/tmp"}],
    }));
    let volumes = json!([{"name": "cache", "emptyDir": {}}, {"name": "tmp", "emptyDir": {}}]);
    let labels = merged(pairs(8, "storefront-1.42.0").into(), &json!({"app": APP}));
    json!({
        "metadata": {"labels": labels, "annotations": pairs(8, &"0123456789abcdef".repeat(4))},
        "spec": merged(spec, &json!({"nodeSelector": {"site": site}, "volumes": volumes})),
    })
}
