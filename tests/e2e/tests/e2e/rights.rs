//! What the manifests let a node and the coordinator do, asked of the real API server. `docs/reference/rights.md` says the same.

use std::path::PathBuf;

use anyhow::{Result, bail};
use e2e::{FakeNode, Rules, Scene, mentions, until};
use lab::{Lab, Run};
use rollout_api::{Slot, names};
use serde_json::{Value, json};

const AS_AGENT: &str = "--as=system:serviceaccount:bootc-rollout:agent";
const AS_COORDINATOR: &str = "--as=system:serviceaccount:bootc-rollout-system:coordinator";

struct User<'a> {
    lab: &'a Lab,
    kubeconfig: PathBuf,
}

impl User<'_> {
    /// `command` is kubectl's arguments, with spaces between them.
    fn may(&self, command: &str, input: &str) -> Result<String> {
        self.lab
            .kubectl_command()?
            .env("KUBECONFIG", &self.kubeconfig)
            .args(command.split_whitespace())
            .run_with(input)
    }

    fn may_not(&self, command: &str, input: &str) -> Result<()> {
        match self.may(command, input) {
            Ok(output) => bail!("`kubectl {command}` is allowed: {output}"),
            Err(error) => mentions(&error.to_string(), &["(Forbidden)"]),
        }
    }

    /// Tries every way to take `node` or its `pod` out of service.
    fn may_not_disrupt(&self, options: &str, node: &str, namespace: &str, pod: &str) -> Result<()> {
        // Raw requests, since kubectl would read the object first, and be refused that instead.
        let (node_path, pods) = (
            format!("/api/v1/nodes/{node}"),
            format!("/api/v1/namespaces/{namespace}/pods"),
        );
        let cordoned =
            json!({"metadata": {"name": node}, "spec": {"unschedulable": true}}).to_string();
        self.may_not(
            &format!("{options} replace --raw {node_path} -f -"),
            &cordoned,
        )?;
        self.may_not(
            &format!("{options} replace --raw {node_path}/status -f -"),
            &cordoned,
        )?;
        self.may_not(&format!("{options} delete --raw {node_path}"), "")?;
        self.may_not(&format!("{options} {}", cordon(node)), "")?;
        self.may_not(
            &format!("{options} create --raw {pods}/{pod}/eviction -f -"),
            &eviction(pod),
        )?;
        self.may_not(&format!("{options} delete --raw {pods}/{pod}"), "")
    }
}

/// `kubectl cordon` exits with 0 even when its patch is refused.
fn cordon(node: &str) -> String {
    format!(r#"patch node {node} -p {{"spec":{{"unschedulable":true}}}}"#)
}

fn eviction(pod: &str) -> String {
    json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}).to_string()
}

/// A Node with a pod that has the name `name`.
fn node_with_pod(scene: &Scene, name: &str) -> Result<String> {
    let node = FakeNode::join(&scene.api, &scene.pool, name)?.name;
    scene.workloads.pod(name, json!({"nodeName": node}))?;
    Ok(node)
}

/// Makes a Secret with the pool's name.
fn secret(scene: &Scene, namespace: &str) -> Result<String> {
    let secrets = format!("/api/v1/namespaces/{namespace}/secrets");
    scene
        .api
        .create(&secrets, &json!({"metadata": {"name": scene.pool.name}}))?;
    Ok(format!("get --raw {secrets}/{}", scene.pool.name))
}

fn pause(scene: &Scene) -> String {
    format!(
        r#"patch rolloutpool {} --type=merge -p {{"spec":{{"rollout":{{"paused":true}}}}}}"#,
        scene.pool.name
    )
}

#[test]
fn a_node_can_drain_only_itself_and_can_neither_edit_a_pool_nor_read_the_coordinators_secrets()
-> Result<()> {
    let scene = Scene::shared(0)?;
    let (own, other) = (
        node_with_pod(&scene, "own")?,
        node_with_pod(&scene, "other")?,
    );
    let (pool, namespace) = (&scene.pool.name, &scene.workloads.namespace);
    let node = User {
        lab: &scene.lab,
        kubeconfig: scene.lab.node_kubeconfig(&own)?,
    };
    let (pull_secret, private) = (
        secret(&scene, "bootc-rollout")?,
        secret(&scene, "bootc-rollout-system")?,
    );

    until("the node's right to cordon itself", || {
        node.may(&cordon(&own), "")
    })?;
    node.may(
        &format!("create --raw /api/v1/namespaces/{namespace}/pods/own/eviction -f -"),
        &eviction("own"),
    )?;
    node.may(&format!("{AS_AGENT} get rolloutpool {pool}"), "")?;
    node.may(&format!("{AS_AGENT} {pull_secret}"), "")?;

    for options in ["", AS_AGENT] {
        node.may_not_disrupt(options, &other, namespace, "other")?;
        node.may_not(&format!("{options} {}", pause(&scene)), "")?;
        node.may_not(
            &format!("{options} {} --subresource=status", pause(&scene)),
            "",
        )?;
        node.may_not(&format!("{options} {private}"), "")?;
        node.may_not(
            &format!("{options} get secrets -n bootc-rollout-system"),
            "",
        )?;
        let ledgers = "/api/v1/namespaces/bootc-rollout-system/configmaps";
        node.may_not(
            &format!("{options} create --raw {ledgers} -f -"),
            r#"{"metadata": {"name": "ledger-any"}}"#,
        )?;
        let token = "/api/v1/namespaces/bootc-rollout-system/serviceaccounts/coordinator/token";
        node.may_not(
            &format!("{options} create --raw {token} -f -"),
            r#"{"spec": {}}"#,
        )?;
    }
    node.may_not(&format!("{AS_COORDINATOR} {private}"), "")?;
    node.may_not(
        &format!("{AS_AGENT} --as-group=system:masters {private}"),
        "",
    )?;
    let leases = "/apis/coordination.k8s.io/v1/namespaces/bootc-rollout/leases";
    node.may_not(
        &format!("{AS_AGENT} create --raw {leases} -f -"),
        r#"{"metadata": {"name": "more"}}"#,
    )?;
    scene.finish(Rules::untouched())
}

#[test]
fn the_coordinator_can_write_neither_nodes_nor_pods_nor_a_pools_spec() -> Result<()> {
    let scene = Scene::shared(0)?;
    let (node, namespace) = (node_with_pod(&scene, "a")?, &scene.workloads.namespace);
    let coordinator = User {
        lab: &scene.lab,
        kubeconfig: scene.lab.path("kubeconfig/coordinator"),
    };
    coordinator.may(&format!("get node {node}"), "")?;
    coordinator.may(&secret(&scene, "bootc-rollout-system")?, "")?;

    coordinator.may_not_disrupt("", &node, namespace, "a")?;
    coordinator.may_not(&pause(&scene), "")?;
    coordinator.may_not(&secret(&scene, namespace)?, "")?;
    for namespace in ["bootc-rollout", "bootc-rollout-system", "kube-system"] {
        let rights = coordinator.may(
            &format!("auth can-i --list --no-headers -n {namespace}"),
            "",
        )?;
        let lines = rights
            .lines()
            .filter(|line| ["*", "nodes", "pods"].iter().any(|it| line.starts_with(it)));
        let lines: Vec<_> = lines
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect();
        assert_eq!(
            lines,
            ["nodes [] [] [get list watch]", "pods [] [] [list watch]"]
        );
    }
    scene.finish(Rules::untouched())
}

#[test]
fn an_agent_can_write_only_what_the_holder_of_a_slot_writes() -> Result<()> {
    let scene = Scene::shared(0)?;
    scene.pool.roll_with(
        &FakeNode::image('a'),
        json!({"rollout": {"topologyKey": "zone"}}),
    )?;
    let holder = FakeNode::join_ready(&scene.api, &scene.pool, "holder")?;
    holder.take()?;
    let (node, slot) = (
        User {
            lab: &scene.lab,
            kubeconfig: scene.lab.node_kubeconfig(&holder.name)?,
        },
        holder.slot()?,
    );
    let write = |patch: &Value| {
        let command = format!(
            "{AS_AGENT} patch lease -n bootc-rollout {} --type=merge --dry-run=server",
            slot.name
        );
        node.may(
            &format!("{command} --patch-file=/dev/stdin"),
            &patch.to_string(),
        )
    };
    let mark = |key: &str, value: Value| json!({"metadata": {"annotations": {format!("bootc-rollout.dev/{key}"): value}}});
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "gone"});
    let (owner_rule, terms_rule) = (
        "the owner, the labels or the finalizers",
        "the revision, the terms",
    );
    for (patch, rule) in [
        (
            json!({"metadata": {"ownerReferences": [owner]}}),
            owner_rule,
        ),
        (json!({"metadata": {"ownerReferences": null}}), owner_rule),
        (
            json!({"metadata": {"labels": {names::POOL: "other"}}}),
            owner_rule,
        ),
        (json!({"metadata": {"finalizers": null}}), owner_rule),
        (
            json!({"metadata": {"finalizers": ["bootc-rollout.dev/held", "lab.invalid/for-ever"]}}),
            owner_rule,
        ),
        (mark("revision", json!("none")), terms_rule),
        (mark("revision", Value::Null), terms_rule),
        (mark("only-zone", json!("zone=other")), terms_rule),
        (mark("only-zone", Value::Null), terms_rule),
        (mark("withdrawn", json!("Paused")), terms_rule),
        (mark("release", json!("true")), terms_rule),
        (
            mark("clock", json!("Reboot 2001-01-01T00:00:00Z")),
            terms_rule,
        ),
        (
            mark("holder-uid", json!("other")),
            "one holder in the place of another",
        ),
        (
            json!({"spec": {"holderIdentity": "other"}}),
            "one holder in the place of another",
        ),
        (
            json!({"spec": {"leaseDurationSeconds": 1}}),
            "no other part",
        ),
    ] {
        until(&format!("the refusal of {patch}"), || {
            mentions(&format!("{:?}", write(&patch)), &["an agent may", rule])
        })?;
    }
    scene.pool.pause(true)?;
    until("the withdrawal", || {
        e2e::same(holder.slot()?.is_withdrawn(), true)
    })?;
    mentions(
        &format!("{:?}", write(&mark("withdrawn", Value::Null))),
        &[terms_rule],
    )?;
    for change in [|slot: &Slot| slot.committed_in("first/0"), Slot::released] {
        until("a holder's write", || {
            write(&change(&holder.slot()?).to_patch())
        })?;
    }
    scene.finish(Rules::untouched())
}

#[test]
fn a_ticket_is_for_its_node_alone_and_ends_with_its_turn() -> Result<()> {
    let scene = Scene::shared(0)?;
    scene.pool.roll_with(
        &FakeNode::image('a'),
        json!({"rollout": {"steps": [{"updatedNodes": 1}]}}),
    )?;
    let named = FakeNode::join_ready(&scene.api, &scene.pool, "named")?;
    named.report(rollout_api::Phase::Staged, None)?;
    let node = User {
        lab: &scene.lab,
        kubeconfig: scene.lab.node_kubeconfig(&named.name)?,
    };
    let write = |slot: rollout_api::Slot| {
        let mut patch = slot.to_patch();
        patch["metadata"]
            .as_object_mut()
            .map(|metadata| metadata.remove("resourceVersion"));
        let command = format!(
            "{AS_AGENT} patch lease -n bootc-rollout {} --type=merge --dry-run=server",
            slot.name
        );
        node.may(
            &format!("{command} --patch-file=/dev/stdin"),
            &patch.to_string(),
        )
    };
    let refusal = |slot| format!("{:#}", write(slot).unwrap_err());

    scene.pool.wait_free_slots(1)?;
    let free = scene.pool.free_slots()?.remove(0);
    e2e::mentions(
        &refusal(free.taken("another", "uid")),
        &["a ticket is for the node that it names"],
    )?;
    write(free.taken(&named.name, "uid"))?;

    named.take()?;
    until("the holder's clock", || {
        e2e::same(named.slot()?.clock.is_some(), true)
    })?;
    e2e::mentions(&refusal(named.slot()?.vacated()), &["ends with its turn"])?;
    write(named.slot()?.released())?;
    scene.finish(Rules::untouched())
}
