//! Imitations of how other distributions lead a kubelet to the API server. None of their programs runs here.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use e2e::{Node, Rules, Scene, mentions, same, until};
use lab::{Entry, Run};
use rollout_api::{Phase, Reason};
use serde_json::json;

const API_SERVER: &str = "10.77.0.1:6443";
const BALANCER: &str = "127.0.0.1:6444";
/// The API server's certificate is not for this address.
const UNCERTIFIED: &str = "127.0.0.2:6445";
const K3S: &str = "/var/lib/rancher/k3s/agent";

fn proxy_on(address: &str) -> String {
    format!(
        "/usr/bin/systemd-socket-activate --listen={address} /usr/lib/systemd/systemd-socket-proxyd {API_SERVER}"
    )
}

fn save_servers(node: &Node, server: &str) -> Result<()> {
    let saved = json!({"ServerURL": format!("https://{server}"), "ServerAddresses": [server]});
    node.host.write(
        &format!("{K3S}/etc/k3s-agent-load-balancer.json"),
        &saved.to_string(),
    )
}

/// As on a worker of k3s, the agent's kubeconfig names a proxy that lives and dies with the kubelet's unit.
fn imitate_k3s(node: &Node) -> Result<()> {
    let unit = format!(
        "[Unit]\nPartOf=kubelet.service\nRequisite=kubelet.service\nAfter=kubelet.service\n\
         [Service]\nExecStart={}\n[Install]\nWantedBy=kubelet.service\n",
        proxy_on(BALANCER)
    );
    let host = &node.host;
    host.write("/etc/systemd/system/balancer.service", &unit)?;
    host.sh("systemctl daemon-reload && systemctl enable --now balancer")?;
    let kubeconfig = host.sh("cat /etc/kubernetes/kubelet.conf")?;
    let path = format!("{K3S}/kubelet.kubeconfig");
    host.write(&path, &kubeconfig.replace(API_SERVER, BALANCER))?;
    host.write(
        "/etc/bootc-rollout/agent.toml",
        &format!("kubeconfig = {path:?}\n"),
    )?;
    node.agent("restart").map(drop)
}

fn wait_connected_only_to(node: &Node, server: &str) -> Result<()> {
    until(&format!("the agent to use {server} alone"), || {
        let owner = format!("pid={},", node.agent_property("MainPID")?);
        let sockets = node.host.sh("ss --tcp --processes --numeric")?;
        let own = sockets.lines().filter(|line| line.contains(&owner));
        let mut peers: Vec<&str> = own
            .flat_map(|line| line.split_whitespace().nth(4))
            .collect();
        peers.dedup();
        same(peers, [server])
    })
}

#[test]
fn an_agent_whose_balancer_dies_with_the_kubelet_reports_through_another_server_and_returns()
-> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, pool) = (scene.node(), &scene.pool);
    imitate_k3s(&node)?;
    wait_connected_only_to(&node, BALANCER)?;

    save_servers(&node, UNCERTIFIED)?;
    node.host
        .sh(&format!("systemd-run {}", proxy_on(UNCERTIFIED)))?;
    node.host.sh("systemctl stop balancer")?;
    let doctor = || node.host.sh("bootc-rollout doctor || true");
    mentions(&doctor()?, &["cannot reach the API server"])?;

    save_servers(&node, API_SERVER)?;
    wait_connected_only_to(&node, API_SERVER)?;
    mentions(&doctor()?, &[BALANCER, "stands in for it"])?;
    node.host.sh("systemctl start balancer")?;
    wait_connected_only_to(&node, BALANCER)?;

    let broken = [Entry::mask("kubelet.service")];
    pool.roll_to(&scene.lab.image("no-k3s", &broken)?)?;
    node.wait_phase(Phase::Verifying)?;
    wait_connected_only_to(&node, API_SERVER)?;
    // Only an agent that hears of this edit goes back before the test's patience ends.
    pool.lose_patience()?;
    node.wait_phase(Phase::RolledBack)?;
    node.wait_fault(Reason::HealthCheckFailed)?;
    until("the uncordon", || same(node.is_cordoned()?, false))?;
    node.booted(&["v1", "no-k3s", "v1"])?;
    pool.roll_to(&scene.lab.first_image()?)?;
    scene.finish(Rules::reboots(2))
}

#[test]
fn a_credential_plugin_runs_in_the_sandbox_and_one_that_hangs_is_named() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, host) = (scene.node(), scene.node().host);
    let part = |kind: &str| {
        host.sh(&format!(
            "sed -n '/BEGIN.*{kind}/,/END.*{kind}/p' /var/lib/kubelet/pki/kubelet-client-current.pem"
        ))
    };
    let status =
        json!({"clientCertificateData": part("CERTIFICATE")?, "clientKeyData": part("KEY")?});
    host.write("/root/credential", &json!({"status": status}).to_string())?;
    host.write("/root/plugin", "sleep 3600")?;
    let exec = json!({"command": "sh", "args": ["/root/plugin"]});
    let cluster = json!({"server": format!("https://{API_SERVER}"), "certificate-authority": "/etc/kubernetes/pki/ca.crt"});
    let kubeconfig = json!({
        "clusters": [{"name": "a", "cluster": cluster}],
        "users": [{"name": "a", "user": {"exec": exec}}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "current-context": "a",
    });
    host.write("/var/lib/kubelet/kubeconfig", &kubeconfig.to_string())?;
    // This is OKD's layout. The kubelet has read its kubeconfig already.
    host.sh("cp /var/lib/kubelet/config.yaml /etc/kubernetes/kubelet.conf")?;
    node.agent("restart")?;
    node.wait_status_line(&["credential plugin did not finish in time"])?;

    host.write("/root/plugin", "cat /root/credential")?;
    scene
        .pool
        .roll_with(&scene.image("v2")?, json!({"rollout": {"paused": true}}))?;
    node.wait_phase(Phase::Staged)?;
    assert_eq!(node.agent_property("NRestarts")?, "0");
    scene.finish(Rules::untouched())
}

/// The local `ADDRESS:PORT` of each connection to the API server that our programs have, in the output of `ss`.
fn our_connections(sockets: &str, program: &str) -> Vec<String> {
    let mut found = Vec::new();
    for line in sockets.lines() {
        if let ["ESTAB", _, _, local, API_SERVER, owner] =
            line.split_whitespace().collect::<Vec<_>>()[..]
            && owner.contains(program)
        {
            found.push(local.to_owned());
        }
    }
    found
}

/// As when the host that had the API server's address loses power: its connections go silent, and new ones work.
#[test]
fn agent_coordinator_and_plugin_give_up_a_silent_connection_within_seconds() -> Result<()> {
    const SOCKETS: [&str; 3] = ["--tcp", "--processes", "--numeric"];
    let scene = Scene::alone(1)?;
    let (node, pool) = (scene.node(), &scene.pool);
    pool.roll_with(&scene.image("v2")?, json!({"rollout": {"paused": true}}))?;
    node.wait_blocked_on(&["resumed"])?;
    let watch = ["bootc-rollout", "status", "--watch", &pool.name];
    let plugin = scene.lab.kubectl_spawn(&watch)?;
    until("the plugin's watch", || {
        mentions(&plugin.lines().join("\n"), &["aused"])
    })?;
    let connections = || {
        let here = scene.lab.command("ss")?.args(SOCKETS).run()?;
        let on_host = node.host.exec(&[&["ss"], &SOCKETS[..]].concat())?;
        anyhow::Ok([
            our_connections(&on_host, "bootc-rollout"),
            our_connections(&here, "\"bootc-rollout-c"),
            our_connections(&here, "\"kubectl-bootc"),
        ])
    };
    let silenced = until("a connection of each", || {
        let each = connections()?;
        ensure!(each.iter().all(|own| !own.is_empty()), "{each:?}");
        Ok(each.concat())
    })?;

    let mut rules =
        String::from("table ip moved { chain out { type filter hook output priority 0\n");
    for connection in &silenced {
        let (address, port) = connection.split_once(':').context("it has no port")?;
        rules += &format!("tcp sport 6443 ip daddr {address} tcp dport {port} drop\n");
    }
    rules += "}\n}\n";
    let mut nft = scene.lab.command("nft")?;
    nft.args(["--file", "-"]).run_with(&rules)?;
    let began = Instant::now();
    until("the silent connections to end", || {
        let mut left = connections()?.concat();
        left.retain(|connection| silenced.contains(connection));
        same(left, [""; 0])
    })?;
    // They last 16 s at most, and the rest is for a busy machine.
    let took = began.elapsed();
    ensure!(took < Duration::from_secs(30), "they lasted {took:?}");
    println!("The silent connections lasted {took:?}");

    pool.pause(false)?;
    pool.wait_updated(1)?;
    until("the plugin to hear of it", || {
        mentions(&plugin.lines().join("\n"), &["1/1"])
    })?;
    scene.finish(Rules::reboots(1))
}
