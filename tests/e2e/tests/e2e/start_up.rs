//! An agent that lacks something says what, and goes on once it is there.

use anyhow::Result;
use e2e::{Rules, Scene, mentions, same, stays, until};
use rollout_api::Reason;

#[test]
fn a_bad_agent_toml_gives_file_line_and_key_and_no_restart_loop() -> Result<()> {
    let scene = Scene::shared(1)?;
    let node = scene.node();
    node.host.write(
        "/etc/bootc-rollout/agent.toml",
        "# a note\nkube_config = \"/etc/kubelet.conf\"\n",
    )?;
    // On a busy host, the agent is gone before the journal reads its message.
    node.host
        .sh("systemctl kill --signal=STOP systemd-journald")?;
    let restart = node.agent("restart");
    node.host
        .sh("systemctl kill --signal=CONT systemd-journald")?;
    assert!(restart.is_err());
    let place = "/etc/bootc-rollout/agent.toml:2: kube_config:";
    until("the journal to name the mistake", || {
        mentions(&node.agent_journal()?, &[place])
    })?;
    stays("the agent stays down", || {
        same(node.agent_property("ActiveState")?, "failed")
    })?;

    node.host.write("/etc/bootc-rollout/agent.toml", "")?;
    node.agent("restart")?;
    node.wait_status_line(&[&scene.pool.name])?;
    scene.finish(Rules::untouched())
}

#[test]
fn a_missing_kubeconfig_is_named_and_found_when_it_appears() -> Result<()> {
    let scene = Scene::shared(1)?;
    let node = scene.node();
    node.host
        .sh("mv /etc/kubernetes/kubelet.conf /etc/kubernetes/later")?;
    node.agent("restart")?;
    node.wait_status_line(&["no kubeconfig", "/etc/kubernetes/kubelet.conf"])?;

    // Where k3s keeps it.
    node.host
        .sh("install -D /etc/kubernetes/later /var/lib/rancher/k3s/agent/kubelet.kubeconfig")?;
    node.wait_status_line(&[&scene.pool.name])?;
    assert_eq!(node.agent_property("NRestarts")?, "0");
    scene.finish(Rules::untouched())
}

#[test]
fn a_missing_bootc_is_named_and_found_when_it_appears() -> Result<()> {
    let scene = Scene::shared(1)?;
    let node = scene.node();
    node.host.sh("mv /usr/bin/bootc /usr/bin/later")?;
    node.agent("restart")?;
    node.wait_status_line(&["/usr/bin/bootc", "is not installed"])?;
    node.wait_fault(Reason::BootcUnavailable)?;
    mentions(
        &scene.pool.wait_health("NodeDegraded")?,
        &["BootcUnavailable", &node.name],
    )?;

    node.host.sh("mv /usr/bin/later /usr/bin/bootc")?;
    scene.pool.wait_health("Healthy")?;
    assert_eq!(node.agent_property("NRestarts")?, "0");
    scene.finish(Rules::untouched())
}

#[test]
fn a_missing_api_server_is_named_and_found_when_it_starts() -> Result<()> {
    let scene = Scene::alone_with(1, &lab::Options::nodes(0).resumable_watches())?;
    let node = scene.node();
    scene.lab.stop_api_server()?;
    node.agent("restart")?;
    node.wait_status_line(&["cannot reach the API server"])?;

    scene.lab.start_api_server()?;
    node.wait_status_line(&[&scene.pool.name])?;
    assert_eq!(node.agent_property("NRestarts")?, "0");
    node.booted(&["v1"])?;
    scene.finish(Rules::untouched().outage(&node.name))
}

#[test]
fn a_missing_crd_is_named_by_agent_and_coordinator_and_found_when_it_is_applied() -> Result<()> {
    let scene = Scene::alone(1)?;
    let (node, coordinator) = (scene.node(), scene.lab.coordinator());
    let crd = lab::checkout()?
        .join("config/cluster/crd.yaml")
        .display()
        .to_string();
    scene.lab.kubectl(&["delete", "--filename", &crd])?;
    node.wait_status_line(&["CRD is not installed"])?;
    node.agent("restart")?;
    node.wait_status_line(&["CRD is not installed"])?;
    coordinator.stop()?;
    coordinator.start()?;
    until("the coordinator to be alive and not ready", || {
        coordinator.get("/healthz")?;
        mentions(&format!("{:?}", coordinator.get("/readyz")), &["503"])?;
        mentions(&coordinator.log(), &["Cannot watch RolloutPools"])
    })?;

    scene.lab.kubectl(&["apply", "--filename", &crd])?;
    node.wait_status_line(&["In no pool"])?;
    coordinator.wait_ready()?;
    assert_eq!(node.agent_property("NRestarts")?, "0");
    scene.finish(Rules::untouched())
}
