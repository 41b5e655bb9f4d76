//! The first install on a scene of one host of either kind, beside a coordinator that runs already.

pub mod readme;

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use lab::{Entry, REPOSITORY, Run, checkout};
use rollout_api::bootstrap::Agent;
use rollout_api::{Phase, names};
use serde_json::json;

use crate::{Node, Scene, items, mentions, same, text, until, way_back};

/// The tag of the image that has nothing of the package.
pub const BASE: &str = "base";
pub const PODS: &str = "/api/v1/namespaces/bootc-rollout-bootstrap/pods";
const PACKAGE: [&str; 6] = [
    "usr/bin/bootc-rollout",
    "usr/lib/bootc-rollout",
    "usr/lib/systemd/system/bootc-rollout.service",
    "usr/lib/systemd/system/bootc-fetch-apply-updates.service.d",
    "usr/lib/systemd/system-preset/80-bootc-rollout.preset",
    "etc/systemd/system/multi-user.target.wants/bootc-rollout.service",
];

/// Pushes an image that has nothing of the package.
pub fn image_without_package(scene: &Scene, tag: &str) -> Result<String> {
    scene.lab.image(tag, &PACKAGE.map(Entry::removed))
}

/// One boot, into [`BASE`], which no agent has ever seen. The observer starts anew.
pub fn remove_agents(scene: &mut Scene) -> Result<()> {
    let base = image_without_package(scene, BASE)?;
    for node in &scene.nodes {
        node.agent("stop")?;
        node.host.sh("rm -rf /var/lib/bootc-rollout")?;
        node.patch(json!({"metadata": {"annotations": {names::REPORT: null}, "labels": {names::PHASE: null}}}))?;
        node.host.connect_pods()?;
        node.host.exec(&["bootc", "switch", &base])?;
        node.host.reboot()?;
    }
    for node in &scene.nodes {
        node.wait_ready()?;
        same(node.agent_property("LoadState")?, "not-found")?;
    }
    scene.observe_from_here()
}

/// Pushes `archive`, the coordinator's image, and applies what `bootstrap: true` adds to the chart, for this scene's
/// hosts alone. Only one scene of a lab may do so.
pub fn start_bootstrap(scene: &Scene, archive: &Path) -> Result<()> {
    let (lab, checkout) = (&scene.lab, checkout()?);
    let repository = format!("{REPOSITORY}-coordinator");
    lab.command("skopeo")?
        .args(["copy", "--dest-tls-verify=false"])
        .arg(format!("oci-archive:{}", archive.display()))
        .arg(format!("docker://{repository}:lent"))
        .run()?;
    let helm = Command::new(checkout.join("packaging/tool.sh"))
        .arg("helm")
        .run()?;
    let manifests = Command::new(helm.trim())
        .args(["template", "--show-only=templates/bootstrap.yaml"])
        .arg(format!(
            "--set=bootstrap=true,image.repository={repository},image.tag=lent"
        ))
        .arg(checkout.join("packaging/chart"))
        .run()?;
    let everywhere = "kubernetes.io/os: linux";
    mentions(&manifests, &[everywhere])?;
    lab.apply(&manifests.replace(everywhere, &format!("site: {}", scene.workloads.namespace)))
}

/// Waits for the Node's label, and until it has a pod exactly if its agent is lent.
pub fn wait_agent(scene: &Scene, node: &Node, agent: Agent) -> Result<()> {
    until(&format!("the agent of {} to be {agent}", node.name), || {
        let pods = scene.api.list(PODS, "")?;
        let pods = items(&pods["items"]).filter(|pod| pod["spec"]["nodeName"] == node.name);
        let statuses = Vec::from_iter(pods.map(|pod| &pod["status"]["containerStatuses"]));
        let label = node.object()?["metadata"]["labels"][names::AGENT].take();
        let expected = (agent.to_string(), usize::from(agent == Agent::Lent));
        same((text(&label).to_owned(), statuses.len()), expected)
            .map_err(|error| error.context(format!("its pods are {}", json!(statuses))))
    })
}

/// The program that the agent's unit runs now.
pub fn running_program(node: &Node) -> Result<String> {
    let script = "readlink /proc/$(systemctl show --value --property=MainPID bootc-rollout)/exe";
    Ok(node.host.sh(script)?.trim().into())
}

/// After [`remove_agents`] and [`start_bootstrap`]. One boot, under the guard of the lent agent.
pub fn a_lent_agent_rolls_out_the_first_image(scene: &Scene) -> Result<()> {
    let (node, pool) = (scene.node(), &scene.pool);
    wait_agent(scene, &node, Agent::Lent)?;
    same(
        running_program(&node)?,
        "/run/bootc-rollout-lent/bootc-rollout",
    )?;
    let unfit = image_without_package(scene, "still-without")?;
    way_back::is_refused(scene, &unfit, "lacks /usr/bin/bootc-rollout")?;

    pool.roll_with(&scene.image("first")?, json!({"rollout": {"paused": true}}))?;
    let staged = node.wait_report("stage the image", |report| {
        report.phase == Phase::Staged && report.fault.is_none()
    })?;
    same(staged.unprotected, None)?;
    pool.pause(false)?;
    pool.wait_updated(1)?;
    wait_agent(scene, &node, Agent::Own)?;
    same(running_program(&node)?, "/usr/bin/bootc-rollout")?;
    same(
        node.host
            .sh("find /run -maxdepth 1 -name bootc-rollout-lent")?,
        "",
    )?;
    way_back::is_disarmed(&node)
}
