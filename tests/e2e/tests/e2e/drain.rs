//! Emptying a node.

use anyhow::{Result, ensure};
use e2e::workload::{GATE, pod_spec, pod_spec_seeing};
use e2e::{Rules, Scene, mentions, same, stays, until};
use rollout_api::{Phase, Reason};
use serde_json::{Value, json};

/// A pod that outlives SIGTERM until its host has `/var/tmp/stop`.
fn slow_pod(node: &str) -> Value {
    let script =
        "trap 'until [ -e /host/stop ]; do sleep 0.3; done; exit' TERM; sleep 86400 & wait";
    let mut spec = pod_spec_seeing("/var/tmp", json!({"command": ["sh", "-c", script]}));
    (spec["nodeName"], spec["terminationGracePeriodSeconds"]) = (node.into(), 3600.into());
    spec
}

fn attached(handles: &[&str]) -> Value {
    let volume = |handle| json!({"name": format!("kubernetes.io/csi/lab.invalid^{handle}"), "devicePath": ""});
    json!({"volumesAttached": Vec::from_iter(handles.iter().map(volume))})
}

#[test]
fn a_deployments_pod_in_kube_system_is_evicted_like_any_other() -> Result<()> {
    let scene = Scene::shared(1)?;
    let system = scene.workloads.in_namespace("kube-system");
    let critical = json!({"priorityClassName": "system-cluster-critical"});
    let before = system.controller("Deployment", &scene.pool.name, 1, critical)?;
    scene.pool.roll_to(&scene.image("v2")?)?;
    scene.pool.wait_updated(1)?;
    assert_ne!(
        system.wait_ready(&scene.pool.name, 1)?[0]["metadata"]["uid"],
        before[0]["metadata"]["uid"]
    );
    scene.finish(Rules::reboots(1))
}

#[test]
fn the_replacement_of_a_pod_that_names_its_node_does_not_hold_the_drain_up() -> Result<()> {
    let scene = Scene::shared(1)?;
    let before = scene.workloads.controller(
        "Deployment",
        "pinned",
        1,
        json!({"nodeName": scene.node().name}),
    )?;
    let scheduled = scene
        .workloads
        .controller("Deployment", "scheduled", 1, json!({}))?;
    scene.pool.roll_to(&scene.image("v2")?)?;
    scene.pool.wait_updated(1)?;
    assert_ne!(
        scene.workloads.wait_ready("pinned", 1)?[0]["metadata"]["uid"],
        before[0]["metadata"]["uid"]
    );
    // The agent tells the two apart by who manages the field.
    assert!(
        !scheduled[0]["metadata"]["managedFields"]
            .to_string()
            .contains("f:nodeName")
    );
    Ok(())
}

#[test]
fn an_impossible_budget_is_named_and_at_the_timeout_the_node_gives_its_slot_back() -> Result<()> {
    let scene = Scene::shared(1)?;
    let node = scene.node();
    let (pod, budget) = (
        format!("pod {}/{GATE}", scene.workloads.namespace),
        format!("budget {GATE}"),
    );
    scene.workloads.block_drain(&node.name)?;
    scene.pool.roll_to(&scene.image("v2")?)?;
    node.wait_blocked_on(&[&pod, &budget])?;

    // The backoff is at least as long as the timeout.
    scene.pool.edit(json!({"drain": {"timeout": "10s"}}))?;
    mentions(&node.wait_fault(Reason::DrainTimeout)?, &[&pod, &budget])?;
    node.wait_blocked_on(&["its next try"])?;
    mentions(
        &scene.pool.wait_health("NodeDegraded")?,
        &["DrainTimeout", &pod, &budget],
    )?;
    scene.pool.wait_free_slots(1)?;
    until("the node to be in service between two tries", || {
        scene.observer.confirm(&Rules::reboots(0))
    })?;

    scene.pool.edit(json!({"drain": {"timeout": "10m"}}))?;
    scene.workloads.allow_drain()?;
    scene.pool.retry()?;
    scene.finish_updated(Rules::reboots(1))
}

#[test]
fn a_refused_eviction_is_asked_for_again_when_its_budget_opens() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, workloads) = (scene.node(), &scene.workloads);
    let budgets = format!(
        "/apis/policy/v1/namespaces/{}/poddisruptionbudgets",
        workloads.namespace
    );
    let names = Vec::from_iter((0..7).map(|number| format!("kept-{number}")));
    for name in &names {
        workloads.controller("Deployment", name, 1, json!({}))?;
        workloads.budget(name, 1)?;
    }
    // Each budget opens once the pod before it is gone. Retries by the clock alone would take 135 s at the least.
    scene.pool.edit(json!({"drain": {"timeout": "100s"}}))?;
    scene.pool.roll_to(&scene.image("v2")?)?;
    node.wait_blocked_on(&["the eviction of pod"])?;
    for name in &names {
        scene.api.delete(&budgets, name)?;
        until(&format!("the eviction of {name}"), || {
            let stays = |pod: &Value| {
                pod["spec"]["nodeName"].is_string()
                    && pod["metadata"]["deletionTimestamp"].is_null()
            };
            ensure!(
                !workloads.pods(name)?.iter().any(stays),
                "it is still there"
            );
            Ok(())
        })?;
    }
    scene.pool.wait_updated(1)?;
    Ok(())
}

#[test]
fn a_forbidden_eviction_is_told_in_the_api_server_s_words_and_is_no_fault() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, name) = (scene.node(), &scene.workloads.namespace);
    let policies = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
    let bindings = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";
    let rule = |verb, kind| json!({"apiGroups": [""], "apiVersions": ["*"], "operations": [verb], "resources": [kind]});
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
    let spec = json!({
        "matchConstraints": {"resourceRules": [rule("CREATE", "pods/eviction"), rule("DELETE", "pods")], "namespaceSelector": here},
        "validations": [{"expression": "false", "reason": "Forbidden"}],
    });
    scene
        .api
        .create(policies, &json!({"metadata": {"name": name}, "spec": spec}))?;
    let spec = json!({"policyName": name, "validationActions": ["Deny"]});
    scene
        .api
        .create(bindings, &json!({"metadata": {"name": name}, "spec": spec}))?;
    scene.workloads.pod("kept", json!({}))?;
    scene.workloads.wait_ready("kept", 1)?;
    let metadata = json!({"name": "kept"});
    let rehearsal = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": {"dryRun": ["All"]}});
    let eviction = format!("{}/kept/eviction", scene.workloads.collection());
    until("the policy to hold", || {
        mentions(
            &format!("{:?}", scene.api.create(&eviction, &rehearsal)),
            &["403: "],
        )
    })?;

    scene.pool.roll_to(&scene.image("v2")?)?;
    node.wait_blocked_on(&["kept", "ValidatingAdmissionPolicy"])?;
    stays("the node does not reboot", || node.booted(&["v1"]))?;
    // The policy keeps the pod, and so the namespace, from going at once.
    scene.api.delete("/api/v1/namespaces", name)?;
    let report = node.wait_blocked_on(&["kept", "because it is being terminated"])?;
    same(
        (
            report.fault,
            report.waiting_for.is_some_and(|it| it.contains("right")),
        ),
        (None, false),
    )?;
    scene.pool.pause(true)?;
    node.wait_blocked_on(&["resumed"])?;
    scene.api.delete(bindings, name)?;
    scene.finish(Rules::reboots(0))
}

#[test]
fn the_reboot_waits_for_a_slow_pod_and_spares_a_stateful_pods_successor() -> Result<()> {
    let scene = Scene::shared(2)?;
    let (node, refuge, workloads) = (scene.node(), &scene.nodes[1], &scene.workloads);
    refuge.patch(json!({"metadata": {"labels": {"pool": null, "site": null}}}))?;
    workloads.pod("slow", slow_pod(&node.name))?;
    workloads.controller("StatefulSet", "db", 1, json!({}))?;
    workloads.wait_ready("slow", 1)?;
    refuge.label("site", Some(&scene.pool.name))?;

    scene.pool.roll_to(&scene.image("v2")?)?;
    let successor = until("db-0 to move", || {
        let pod = scene.api.get(&workloads.collection(), "db-0")?;
        ensure!(
            pod["spec"]["nodeName"] == refuge.name,
            "it is on {}",
            pod["spec"]["nodeName"]
        );
        Ok(pod["metadata"]["uid"].clone())
    })?;
    node.wait_blocked_on(&["slow to stop"])?;
    stays("the node waits", || {
        same(node.report()?.phase, Phase::Draining)
    })?;

    node.host.write("/var/tmp/stop", "")?;
    scene.pool.wait_updated(1)?;
    assert_eq!(
        workloads.wait_ready("db", 1)?[0]["metadata"]["uid"],
        successor
    );
    scene.finish(Rules::reboots(0).reboots_of(&node.name, 1))
}

#[test]
fn each_kind_of_pod_has_its_policy_and_a_block_comes_before_the_cordon() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, workloads) = (scene.node(), &scene.workloads);
    let mut finished = pod_spec(json!({"command": ["true"]}));
    finished["restartPolicy"] = "Never".into();
    workloads.pod("finished", finished)?;
    workloads.bare_pod("bare", json!({}))?;
    workloads.controller(
        "Deployment",
        "scratch",
        1,
        json!({"volumes": [{"name": "scratch", "emptyDir": {}}]}),
    )?;
    let daemon = workloads.controller("DaemonSet", "daemon", 1, json!({}))?;
    workloads.wait_ready("bare", 1)?;
    until("the pod to finish", || {
        same(
            &workloads.pods("finished")?[0]["status"]["phase"],
            "Succeeded",
        )
    })?;

    scene.pool.roll_to(&scene.image("v2")?)?;
    node.wait_blocked_on(&["/bare ", "drain.unmanagedPods"])?;
    scene
        .pool
        .edit(json!({"drain": {"unmanagedPods": "Evict", "emptyDirPods": "Block"}}))?;
    node.wait_blocked_on(&["/scratch-", "drain.emptyDirPods"])?;
    scene.observer.confirm(&Rules::untouched())?;

    scene
        .pool
        .edit(json!({"drain": {"emptyDirPods": "Evict"}}))?;
    scene.pool.wait_updated(1)?;
    assert_eq!(
        (
            workloads.pods("bare")?.len(),
            workloads.pods("finished")?.len()
        ),
        (0, 1)
    );
    assert_eq!(
        workloads.pods("daemon")?[0]["metadata"]["uid"],
        daemon[0]["metadata"]["uid"]
    );
    scene.finish(Rules::reboots(1))
}

#[test]
fn the_reboot_waits_for_volumes_to_detach_but_not_for_those_of_pods_that_stay() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, name) = (scene.node(), &scene.workloads.namespace);
    // With this, Kubernetes leaves the Node's list of volumes to the test.
    let driver = json!({"metadata": {"name": "lab.invalid"}, "spec": {"attachRequired": false}});
    scene
        .api
        .create("/apis/storage.k8s.io/v1/csidrivers", &driver)?;
    let (size, modes) = (json!({"storage": "1Mi"}), json!(["ReadWriteOnce"]));
    let spec = json!({"capacity": size, "accessModes": modes, "csi": {"driver": "lab.invalid", "volumeHandle": "kept"}});
    scene.api.create(
        "/api/v1/persistentvolumes",
        &json!({"metadata": {"name": name}, "spec": spec}),
    )?;
    let claims = format!("/api/v1/namespaces/{name}/persistentvolumeclaims");
    let spec = json!({"volumeName": name, "accessModes": modes, "resources": {"requests": size}});
    scene.api.create(
        &claims,
        &json!({"metadata": {"name": "data"}, "spec": spec}),
    )?;
    until("the claim to be bound", || {
        same(&scene.api.get(&claims, "data")?["status"]["phase"], "Bound")
    })?;
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    scene
        .workloads
        .pod("stays", json!({"nodeName": node.name, "volumes": volumes}))?;
    node.patch_status(attached(&["kept", "leaving"]))?;

    let skip = json!({"drain": {"skipPodSelectors": [{"matchLabels": {"app": "stays"}}]}});
    scene.pool.roll_with(&scene.image("v2")?, skip)?;
    node.wait_blocked_on(&["volumes to detach: kubernetes.io/csi/lab.invalid^leaving"])?;
    stays("the node waits", || {
        same(node.report()?.phase, Phase::Draining)
    })?;
    node.patch_status(attached(&["kept"]))?;
    scene.finish_updated(Rules::reboots(1).staying("stays"))
}

#[test]
fn a_volume_that_never_detaches_holds_the_reboot_only_for_a_time() -> Result<()> {
    let scene = Scene::shared(1)?;
    scene.node().patch_status(attached(&["stuck"]))?;
    scene.pool.roll_to(&scene.image("v2")?)?;
    scene
        .node()
        .wait_blocked_on(&["volumes to detach", "stuck"])?;
    scene.pool.edit(json!({"drain": {"timeout": "1s"}}))?;
    scene.finish_updated(Rules::reboots(1))
}
