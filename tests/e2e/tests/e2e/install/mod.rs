//! `docs/reference/checkout.md`, word for word, with the coordinator as a real Deployment.

use anyhow::{Context, Result, ensure};
use e2e::observer::Observer;
use e2e::workload::{GATE, Workloads};
use e2e::{Api, COORDINATOR, Guide, Node, POOLS, Rules, Scene, items, mentions, same, until};
use lab::{Entry, Lab, Options, Run, checkout};
use serde_json::{Value, json};

const SYSTEM_PODS: &str = "/api/v1/namespaces/bootc-rollout-system/pods";

/// Runs `test` on a cluster that has nothing of bootc-rollout but the agents of `v1`.
fn on_bare_cluster(
    name: &str,
    hosts: usize,
    test: impl FnOnce(&Lab, &Api, &[Node]) -> Result<()>,
) -> Result<()> {
    Scene::with_room_for(hosts, || {
        let name = format!("e2e-{}-{name}", std::process::id());
        let lab = Lab::named(&name)?.start(&Options::nodes(hosts).without_coordinator())?;
        lab.kubectl_command()?
            .args(["delete", "--kustomize"])
            .arg(checkout()?.join("config/cluster"))
            .run()?;
        let api = Api::connect(&lab)?;
        let nodes: Vec<_> = lab
            .hosts()?
            .into_iter()
            .map(|host| Node::new(&api, host))
            .collect();
        nodes.iter().try_for_each(|node| node.host.connect_pods())?;
        test(&lab, &api, &nodes).inspect_err(|_| {
            let pods = lab.kubectl(&["describe", "pods", "--namespace=bootc-rollout-system"]);
            eprintln!("{}\n{}", lab.log_tails(), pods.unwrap_or_default());
        })
    })
}

/// The coordinator's one pod, once it is Ready.
fn coordinator(api: &Api) -> Result<Value> {
    until("the coordinator's pod", || {
        let pods = api.list(SYSTEM_PODS, "")?;
        same(items(&pods["items"]).count(), 1)?;
        let pod = pods["items"][0].clone();
        ensure!(
            pod["status"]["containerStatuses"][0]["ready"] == true,
            "it is {}",
            pod["status"]
        );
        Ok(pod)
    })
}

/// Makes the guide's pool, without the waits that only a real cluster needs.
fn make_pool(guide: &Guide, api: &Api) -> Result<()> {
    guide.run("Make a pool", 0)?;
    api.patch(
        POOLS,
        "all",
        &json!({"spec": {"image": {"stagingSpread": "0s"}, "health": {"soak": "1s"}, "rollout": {"probation": "5s"}}}),
    )
    .map(drop)
}

/// Starts a rollout of `node` alone, and returns when it is stuck in its drain.
fn stick_in_drain(lab: &Lab, api: &Api, node: &Node) -> Result<()> {
    node.label("site", Some("stuck"))?;
    // As critical as the coordinator, which would otherwise wait for it to go.
    let workloads = Workloads::create(api, "stuck")?;
    workloads.budget(GATE, 2)?;
    workloads.pod(
        GATE,
        json!({"nodeName": node.name, "priorityClassName": "system-cluster-critical"}),
    )?;
    workloads.wait_ready(GATE, 1)?;
    let spec = json!({"nodeSelector": {"matchLabels": {"site": "stuck"}}, "image": {"ref": lab.image("never", &[])?}});
    api.patch(POOLS, "all", &json!({"spec": spec}))?;
    node.wait_blocked_on(&[GATE]).map(drop)
}

pub fn nothing_is_left(lab: &Lab, nodes: &[Node]) -> Result<()> {
    let kinds = "namespaces,customresourcedefinitions,clusterroles,clusterrolebindings";
    until("the manifests to go", || {
        same(
            lab.kubectl(&["get", kinds, "--output=name"])?.find("bootc"),
            None,
        )
    })?;
    for node in nodes {
        let mut object = node.object()?;
        // The kubelet lists the images that it has, and the API server who wrote what.
        (
            object["status"]["images"],
            object["metadata"]["managedFields"],
        ) = (Value::Null, Value::Null);
        let object = object.to_string().to_lowercase();
        for mark in ["bootc", "unschedulable", "autoscaler", "karpenter"] {
            ensure!(!object.contains(mark), "{mark} is left on {object}");
        }
    }
    Ok(())
}

#[test]
fn with_kustomize_from_hosts_without_an_agent_through_a_drain_of_the_coordinator_to_an_uninstall()
-> Result<()> {
    on_bare_cluster("kustomize", 2, |lab, api, nodes| {
        let files = [
            "/usr/bin/bootc-rollout",
            "/etc/systemd/system/multi-user.target.wants/bootc-rollout.service",
        ];
        let base = lab.image("base", &files.map(Entry::removed))?;
        for node in nodes {
            node.host.exec(&["bootc", "switch", &base])?;
            node.host.reboot()?;
        }
        nodes.iter().try_for_each(Node::wait_ready)?;

        let mut guide = Guide::open(lab)?.with_dist()?;
        guide.set("OS_IMAGE", &lab.image("first", &[])?);
        guide.set("NEXT_IMAGE", &lab.image("next", &[])?);
        guide.run("Push the coordinator's image", 0)?;
        guide.run("Apply with kustomize", 0)?;
        for node in nodes {
            guide.set("NODE", &node.name);
            guide.run("Boot each node into it", 0)?;
            // The shutdown may kill the shell.
            let ending = guide.run_on(&node.host, "Boot each node into it", 1);
            until(&format!("the reboot, after {ending:?}"), || {
                node.booted(&["v1", "base", "first"])
            })?;
            node.wait_ready()?;
            until("the doctor", || {
                mentions(
                    &guide.run_on(&node.host, "Boot each node into it", 2)?,
                    &["no RolloutPool"],
                )
            })?;
            guide.run("Boot each node into it", 3)?;
        }
        make_pool(&guide, api)?;

        let (observer, before) = (Observer::start(api, nodes)?, coordinator(api)?);
        guide.run("Roll out the next image", 0)?;
        nodes
            .iter()
            .try_for_each(|node| node.booted(&["v1", "base", "first", "next"]))?;
        let after = coordinator(api)?;
        assert_ne!(after["metadata"]["uid"], before["metadata"]["uid"]);
        observer.confirm(&Rules::reboots(1).staying(COORDINATOR))?;

        guide.run("Apply with kustomize", 0)?;
        let home = &after["spec"]["nodeName"];
        stick_in_drain(
            lab,
            api,
            nodes
                .iter()
                .find(|node| *home == node.name)
                .context("it runs on no node")?,
        )?;
        until("the coordinator to prefer the other node", || {
            same(coordinator(api)?["spec"]["nodeName"] == *home, false)
        })?;
        guide.run("Delete the pools", 0)?;
        until("the agents to clean up", || {
            same(guide.run("Delete the pools", 1)?, "")
        })?;
        for node in nodes {
            until("the staged image to go", || {
                same(node.bootc_status()?["staged"].is_null(), true)
            })?;
            guide.run_on(&node.host, "Remove the agent", 0)?;
            assert_eq!(node.agent_property("UnitFileState")?, "disabled");
        }
        guide.run("Free the slot of a host that is gone", 0)?;
        guide.run("Remove the manifests", 0)?;
        nothing_is_left(lab, nodes)
    })
}

#[test]
fn with_helm_on_one_control_plane_node_to_an_uninstall_after_its_agent_died_in_a_drain()
-> Result<()> {
    on_bare_cluster("helm", 1, |lab, api, nodes| {
        let node = &nodes[0];
        let role = "node-role.kubernetes.io/control-plane";
        node.label(role, Some(""))?;
        lab.kubectl(&["taint", "node", &node.name, &format!("{role}:NoSchedule")])?;
        let mut guide = Guide::open(lab)?.with_dist()?;
        guide.set("OS_IMAGE", &lab.first_image()?);
        guide.set("NEXT_IMAGE", &lab.image("next", &[])?);
        guide.set("NODE", &node.name);
        guide.run("Push the coordinator's image", 0)?;
        // If the coordinator could not run on a new node, nobody would be left to lift this taint.
        let new = "bootc-rollout.dev/new:NoSchedule";
        lab.kubectl(&["taint", "node", &node.name, new])?;
        guide.run("Or with Helm", 0)?;
        coordinator(api)?;
        lab.kubectl(&["taint", "node", &node.name, &format!("{new}-")])?;
        make_pool(&guide, api)?;
        let deployment = "deployment/bootc-rollout-coordinator";
        let _forward = lab.kubectl_spawn(&[
            "port-forward",
            "-n",
            "bootc-rollout-system",
            deployment,
            "8080",
        ])?;
        until("the page", || {
            mentions(
                &lab.http_get("http://localhost:8080/api/pools")?,
                &[&node.name],
            )
        })?;

        let (observer, before) = (Observer::start(api, nodes)?, coordinator(api)?);
        guide.run("Roll out the next image", 0)?;
        node.booted(&["v1", "next"])?;
        assert_ne!(
            coordinator(api)?["metadata"]["uid"],
            before["metadata"]["uid"]
        );
        observer.confirm(&Rules::reboots(1).staying(COORDINATOR))?;

        guide.run("Or with Helm", 0)?;
        stick_in_drain(lab, api, node)?;
        node.agent("stop")?;
        guide.run("Delete the pools", 0)?;
        mentions(&guide.run("Delete the pools", 1)?, &["SchedulingDisabled"])?;
        mentions(
            &guide.run_on(&node.host, "Remove the agent", 0)?,
            &["Nothing is left"],
        )?;
        same(node.bootc_status()?["staged"].is_null(), true)?;
        until("nothing to be found", || {
            same(guide.run("Delete the pools", 1)?, "")
        })?;
        guide.run("Remove the manifests", 1)?;
        nothing_is_left(lab, nodes)
    })
}
