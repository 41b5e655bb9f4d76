//! `make release`, and then the README's three commands word for word.

use anyhow::{Context, Result};
use e2e::first_install::readme::{
    bare_cluster, install_and_roll_to, three_commands_update_each_node,
};
use e2e::first_install::{BASE, wait_agent};
use e2e::{COORDINATOR, Guide, Rules, Scene, mentions, same, stays, until, way_back};
use lab::Entry;
use rollout_api::bootstrap::Agent;
use rollout_api::{Phase, Reason};
use serde_json::json;

use crate::install::nothing_is_left;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What `doctor` prints, if it exits with `code`.
fn doctor(scene: &Scene, arguments: &[&str], code: i32) -> Result<String> {
    let output = scene
        .lab
        .kubectl_command()?
        .args(["bootc-rollout", "doctor"])
        .args(arguments)
        .output()?;
    let said = String::from_utf8([output.stdout, output.stderr].concat())?;
    same(output.status.code(), Some(code)).with_context(|| said.clone())?;
    Ok(said)
}

fn each_artefact_is_signed_and_has_its_bill_of_materials(guide: &Guide) -> Result<()> {
    let bills = guide.run("Verify a release", 0)?;
    mentions(
        &bills,
        &[
            "pkg:cargo/zbus@",
            "pkg:cargo/axum@",
            "/libc6@",
            "pkg:oci/bootc-rollout-coordinator@",
        ],
    )?;
    guide.type_in("COSIGN_PASSWORD= cosign generate-key-pair --output-key-prefix other && mv other.pub cosign.pub")?;
    let refusal = guide
        .run("Verify a release", 0)
        .err()
        .context("another key verifies it")?;
    mentions(&format!("{refusal:#}"), &["signature"])
}

/// This leaves another image under the tag of the packages, and the chart as it was.
fn a_tag_that_is_out_is_not_moved(guide: &Guide) -> Result<()> {
    let release = || {
        guide.type_in(r#"COSIGN_KEY=cosign.key COSIGN_PASSWORD= "$(realpath packaging)/release.sh" "$REGISTRY" dist"#)
    };
    let is_refused_for = |name: &str| {
        let error = release().err().context("the tag has moved")?;
        let words = format!("{name}:{VERSION} exists, with other content");
        mentions(&format!("{error:#}"), &[&words])
    };
    release().context("pushing the same content again")?;

    guide.type_in(&format!(
        r#"chart=bootc-rollout-chart-{VERSION}.tgz; cd dist; tar -xf $chart; echo "edited: true" >>bootc-rollout/values.yaml
        tar -czf $chart --remove-files bootc-rollout; rm SHA256SUMS; sha256sum -- * >../sums; mv ../sums SHA256SUMS"#
    ))?;
    is_refused_for("charts/bootc-rollout")?;

    guide.type_in(&format!(r#"skopeo copy "docker://$BASE_IMAGE" "docker://$REGISTRY/bootc-rollout-packages:{VERSION}""#))?;
    is_refused_for("bootc-rollout-packages")
}

#[test]
fn three_commands_update_each_node_with_one_drained_reboot_and_leave_no_privileged_pod()
-> Result<()> {
    let (mut scene, mut guide) = bare_cluster(Scene::alone(2)?)?;
    each_artefact_is_signed_and_has_its_bill_of_materials(&guide)?;
    let before = doctor(&scene, &[], 0)?;
    mentions(
        &before,
        &[
            "not installed yet",
            "you may install it",
            "none has reported",
            "Problems: 0.",
        ],
    )?;
    mentions(
        &doctor(&scene, &["--as=nobody"], 1)?,
        &["you may not create customresourcedefinitions"],
    )?;
    let new = "bootc-rollout.dev/new:NoSchedule";
    scene.lab.kubectl(&["taint", "node", "node-2", new])?;
    mentions(
        &doctor(&scene, &[], 1)?,
        &["nothing lifts the taint", "(node-2)"],
    )?;
    scene
        .lab
        .kubectl(&["taint", "node", "node-2", &format!("{new}-")])?;
    scene
        .workloads
        .controller("Deployment", "shop", 2, json!({}))?;
    scene.workloads.budget("shop", 1)?;
    scene.observe_from_here()?;

    three_commands_update_each_node(&scene, &mut guide)?;
    stays("the pods' leaving raises no doubt", || {
        let verdict = scene.pool.status()?.verdict;
        same(verdict.context("there is no verdict")?.doubts.len(), 0)?;
        scene
            .nodes
            .iter()
            .try_for_each(|node| same(node.report()?.probation, None))
    })?;
    scene
        .observer
        .confirm(&Rules::reboots(1).budget("shop", 1).staying(COORDINATOR))?;
    let after = until("a good word", || doctor(&scene, &[], 0))?;
    mentions(
        &after,
        &[
            &format!("its own, {VERSION} (node-1, node-2)"),
            "Problems: 0. Warnings: 0.",
        ],
    )?;

    scene.workloads.create_controller(
        "DaemonSet",
        "kured",
        0,
        json!({"nodeSelector": {"site": "nowhere"}}),
    )?;
    scene.lab.kubectl(&[
        "delete",
        "rolebinding",
        "--namespace=bootc-rollout",
        "impersonate-agent",
    ])?;
    let binding = "validatingadmissionpolicybinding/bootc-rollout-operator";
    scene.lab.kubectl(&["delete", binding])?;
    let binding = "validatingadmissionpolicybinding/bootc-rollout-agent";
    let actions = |action: &str| {
        let patch = json!({"spec": {"validationActions": [action]}}).to_string();
        scene.lab.kubectl(&[
            "patch",
            binding,
            "--type=merge",
            "--field-manager=helm",
            "-p",
            &patch,
        ])
    };
    actions("Audit")?;
    scene.lab.kubectl(&["taint", "node", "node-1", new])?;
    let problems = [
        "/kured reboots nodes",
        "the kubelets may not impersonate",
        "an operator can change a pool's spec",
        "may not lift the taint bootc-rollout.dev/new, so no pod comes (node-1)",
        "a node can write anything to a slot",
        "Problems: 5.",
    ];
    until("each problem", || {
        mentions(&doctor(&scene, &[], 1)?, &problems)
    })?;
    scene
        .lab
        .kubectl(&["taint", "node", "node-1", "bootc-rollout.dev/new-"])?;
    actions("Deny")?;
    guide.run("End the bootstrap", 0)?;
    until("only kured to be left", || {
        mentions(
            &doctor(&scene, &["--output=json"], 1)?,
            &["\"problems\": 1"],
        )
    })?;

    scene
        .lab
        .kubectl(&["bootc-rollout", "hold", "node-1", "--reason=a backup"])?;
    scene.lab.kubectl(&["bootc-rollout", "retry", "node-1"])?;
    guide.run("Delete the pools", 0)?;
    until("the agents to clean up", || {
        same(guide.run("Delete the pools", 1)?, "")
    })?;
    guide.run("Remove the manifests", 1)?;
    guide.run("Remove the plugin's annotations", 0)?;
    nothing_is_left(&scene.lab, &scene.nodes)?;
    // The observer has judged the rollout above.
    scene.finish_unobserved()
}

#[test]
fn a_first_image_that_breaks_the_kubelet_and_one_whose_agent_crashes_each_end_on_the_old_image()
-> Result<()> {
    let (scene, mut guide) = bare_cluster(Scene::alone(1)?)?;
    a_tag_that_is_out_is_not_moved(&guide)?;
    let (node, pool) = (scene.node(), &scene.pool);
    let no_kubelet = scene
        .lab
        .image("no-kubelet", &[Entry::mask("kubelet.service")])?;
    install_and_roll_to(&scene, &mut guide, &no_kubelet)?;
    node.wait_phase(Phase::Verifying)?;
    pool.lose_patience()?;
    node.wait_phase(Phase::RolledBack)?;
    let cause = "kubelet.service, which is masked";
    mentions(&node.wait_fault(Reason::HealthCheckFailed)?, &[cause])?;
    until("the pool's word", || {
        mentions(
            &pool.message("Degraded", "NodeDegraded")?,
            &[&node.name, cause],
        )
    })?;
    until("the uncordon", || same(node.is_cordoned()?, false))?;
    wait_agent(&scene, &node, Agent::Lent)?;
    node.booted(&["v1", BASE, "no-kubelet", BASE])?;
    way_back::is_disarmed(&node)?;

    let crashes = scene
        .lab
        .image("crashes", &[way_back::agent_that_crashes()])?;
    way_back::comes_back(&scene, &crashes, 30, "cannot open shared object")?;
    wait_agent(&scene, &node, Agent::Lent)?;
    node.booted(&[
        "v1",
        BASE,
        "no-kubelet",
        BASE,
        "crashes",
        BASE,
        "crashes",
        BASE,
    ])?;

    pool.roll_with(
        &scene.image("mended")?,
        json!({"health": {"rebootTimeout": "10m"}}),
    )?;
    pool.wait_updated(1)?;
    wait_agent(&scene, &node, Agent::Own)?;
    // Whether the Node has seen the two boots with the crashing agent depends on how far they came.
    let rules = Rules::reboots(5).staying(COORDINATOR);
    scene.finish(rules.outage(&node.name).outage(&node.name))
}
