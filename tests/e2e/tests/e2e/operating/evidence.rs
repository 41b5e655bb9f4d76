//! The evidence for and against an image, as people are shown it. The test plays the agents and the kubelets.

use anyhow::{Context, Result};
use e2e::workload::pod_spec;
use e2e::{FakeNode, LEASES, NODES, Rules, Scene, mentions, same, stays, text, until};
use jiff::Timestamp;
use rollout_api::{Digest, Phase, Slot};
use serde_json::{Value, json};

use super::browser::Browser;
use super::{MARKUP, Member, STUCK, Watch, deployed, plugin, plugin_json, status_says};

const PODS_ROLE: &str = "bootc-rollout-coordinator-pods";

/// Members that say that they run image `a`.
fn on_the_old_image<const N: usize>(scene: &Scene) -> Result<[Member; N]> {
    let members = deployed(scene)?;
    for member in &members {
        member.amend(scene, json!({"booted": FakeNode::image('a')}))?;
    }
    Ok(members)
}

/// It has its turn, and passes Verify on image `b`.
fn update(scene: &Scene, member: &Member) -> Result<()> {
    member.take()?;
    member.commit()?;
    let image = FakeNode::image('b');
    let passed = json!({
        "phase": Phase::UpToDate, "booted": image, "verified": Digest::of_reference(&image), "verifiedAt": Timestamp::now(),
    });
    member.amend(scene, passed)?;
    change_slot(scene, member, Slot::released)
}

/// The coordinator writes held slots too, so a conflict is tried again.
fn change_slot(scene: &Scene, member: &Member, change: impl Fn(&Slot) -> Slot) -> Result<()> {
    until("a write of the slot", || {
        let slot = change(&member.slot()?);
        scene
            .api
            .patch(LEASES, &slot.name, &slot.to_patch())
            .map(drop)
    })
}

/// A Deployment of one Ready pod on `node`.
fn deploy(scene: &Scene, app: &str, node: &Member) -> Result<()> {
    let mut spec = pod_spec(json!({}));
    spec["nodeName"] = node.name.clone().into();
    let labels = json!({"app": app});
    let template = json!({"metadata": {"labels": labels}, "spec": spec});
    scene.api.create(
        &format!("/apis/apps/v1/namespaces/{}/deployments", scene.workloads.namespace),
        &json!({"metadata": {"name": app}, "spec": {"selector": {"matchLabels": labels}, "template": template}}),
    )?;
    post(scene, app, "True", json!({"running": {}}))
}

fn post(scene: &Scene, app: &str, ready: &str, state: Value) -> Result<()> {
    let pod = until("the pod", || {
        scene.workloads.pods(app)?.pop().context("there is none")
    })?;
    let container = json!({
        "name": "main", "image": lab::POD_IMAGE, "imageID": "", "ready": ready == "True", "restartCount": 0, "state": state,
    });
    let status = json!({"conditions": [{"type": "Ready", "status": ready}], "containerStatuses": [container]});
    let (pods, name) = (scene.workloads.collection(), text(&pod["metadata"]["name"]));
    scene
        .api
        .patch_status(&pods, name, &json!({"status": status}))
        .map(drop)
}

/// It takes the ticket of its trial, and goes back to image `a`.
fn go_on_trial(scene: &Scene, member: &Member) -> Result<()> {
    member.amend(scene, json!({"waitReason": "FreeSlot"}))?;
    let uid = scene.api.get(NODES, &member.name)?["metadata"]["uid"].take();
    until("the ticket of the trial", || {
        let mut slots = scene.pool.free_slots()?.into_iter();
        let ticket = slots.find(|slot| slot.terms.trial.is_some());
        let taken = ticket
            .context("there is none")?
            .taken(&member.name, text(&uid));
        scene.api.patch(LEASES, &taken.name, &taken.to_patch())
    })?;
    change_slot(scene, member, |slot| slot.committed_in("first/0"))?;
    let back =
        json!({"phase": Phase::RollingBack, "booted": FakeNode::image('a'), "waitReason": null});
    member.amend(scene, back)
}

#[test]
fn a_doubt_and_its_trial_are_shown_everywhere_and_one_that_shows_nothing_ends_the_watch()
-> Result<()> {
    let scene = Scene::alone(0)?;
    let (pool, [tried, other, _third]) = (&scene.pool.name, on_the_old_image(&scene)?);
    for (app, node) in [("web", &tried), ("db", &tried), ("queue", &other)] {
        deploy(&scene, app, node)?;
    }
    scene.pool.roll_to(&FakeNode::image('b'))?;
    update(&scene, &tried)?;
    let mut watch = Watch::start(&scene, &[])?;
    watch.says(&["Workloads seen working on the new image: 2 of 3"])?;

    post(
        &scene,
        "web",
        "False",
        json!({"waiting": {"reason": "ImagePullBackOff"}}),
    )?;
    let web = format!("Deployment {pool}/web");
    let worse = format!(
        "On {}, {web} is worse than before (a pod waits in ImagePullBackOff",
        tried.name
    );
    status_says(&scene, &["WaitingForWorkloads", &worse, "UpToDate,InDoubt"])?;
    watch.says(&[&worse])?;

    scene.pool.lose_patience()?;
    go_on_trial(&scene, &tried)?;
    status_says(&scene, &["OnTrial", "one node has gone back"])?;
    mentions(
        &plugin(&scene, &["explain", &tried.name])?,
        &[": OnTrial", &worse, &format!("describe pod -n {pool} web-")],
    )?;
    let mut page = Browser::open(&scene.lab, "http://127.0.0.1:8080/")?;
    page.shows(".evidence", &["On trial", &worse, "Workloads seen working"])?;
    page.shows(&format!("[data-node={}]", tried.name), &["On trial"])?;
    page.screenshot_at(390, "trial-narrow")?;
    page.screenshot("trial")?;

    let verdict = scene
        .pool
        .status()?
        .verdict
        .context("there is no verdict")?;
    let order = verdict.trial.context("no trial is ordered")?;
    let finding =
        json!({"subject": order.questions[0].subject, "answer": "Unknown", "message": MARKUP});
    let result = json!({"number": order.number, "digest": verdict.digest, "findings": [finding]});
    tried.amend(
        &scene,
        json!({"phase": Phase::Staged, "waitReason": "FreeSlot", "trial": result}),
    )?;
    change_slot(&scene, &tried, Slot::released)?;
    assert_eq!(watch.code()?, STUCK);

    let (shown, retry) = (
        format!("trial on {}: <img", tried.name),
        format!("bootc-rollout retry {pool}"),
    );
    let said = plugin(&scene, &["explain", pool])?;
    mentions(
        &said,
        &[
            "ImageInDoubt",
            &format!("{web}: Inconclusive"),
            &shown,
            &retry,
            "bootc-rollout undo",
        ],
    )?;
    assert!(
        !said.contains(['\u{1b}', '\u{202e}']) && !said.contains("\nend"),
        "{said:?}"
    );
    let doubts = plugin_json(&scene, &["status"])?["pools"][0]["verdict"]["doubts"].clone();
    assert_eq!(
        (text(&doubts[0]["subject"]), text(&doubts[0]["stage"])),
        (web.as_str(), "Inconclusive")
    );
    assert_eq!(
        plugin_json(&scene, &["explain", pool])?["verdict"]["doubts"],
        doubts
    );
    assert_eq!(
        plugin_json(&scene, &["explain", &tried.name])?["doubts"],
        doubts
    );
    mentions(&plugin(&scene, &["plan", pool])?, &[&worse])?;
    mentions(&plugin(&scene, &["history", pool])?, &["Stopped, in doubt"])?;
    let series = [
        format!("stuck{{pool=\"{pool}\"}} 1"),
        format!("doubts{{pool=\"{pool}\",stage=\"Inconclusive\"}} 1"),
        format!("workloads{{pool=\"{pool}\"}} 3"),
    ];
    until("the metrics", || {
        mentions(
            &scene.lab.coordinator().get("/metrics")?,
            &series.each_ref().map(String::as_str),
        )
    })?;

    until("the plugin and the page to have the same data", || {
        let served: Value = serde_json::from_str(&scene.lab.coordinator().get("/api/pools")?)?;
        same(
            &served["pools"],
            &plugin_json(&scene, &["status"])?["pools"],
        )
    })?;
    page.shows(".title", &["Stopped", "ImageInDoubt"])?;
    page.shows(".problems", &[&web, "bootc-rollout undo"])?;
    page.shows(".evidence", &["Inconclusive", &shown])?;
    page.screenshot_at(390, "doubt-narrow")?;
    assert_eq!(
        page.evaluate("document.documentElement.scrollWidth <= innerWidth")?,
        true
    );
    page.evaluate(&format!(
        "document.querySelector('[data-node={}]').click()",
        tried.name
    ))?;
    page.shows("#detail", &[&worse])?;
    assert_eq!(page.evaluate("document.querySelectorAll('img').length")?, 0);
    drop(page);

    plugin(&scene, &["retry", pool])?;
    assert_eq!(Watch::start(&scene, &["--timeout=2s"])?.code()?, 4);
    scene.finish(Rules::untouched())
}

#[test]
fn the_watch_ends_only_with_the_last_probation_which_plan_foresees() -> Result<()> {
    let scene = Scene::shared(0)?;
    let (pool, [node]) = (&scene.pool.name, on_the_old_image(&scene)?);
    scene.pool.roll_to(&FakeNode::image('b'))?;
    scene.pool.wait_free_slots(2)?;
    mentions(
        &plugin(&scene, &["plan", pool])?,
        &["Group 1", "a probation of 10m"],
    )?;
    let mut watch = Watch::start(&scene, &[])?;
    update(&scene, &node)?;
    watch.says(&["InProbation, 1/1 updated", "The last probation ends at"])?;
    stays("the watch goes on", || same(watch.0.status()?, None))?;
    scene.pool.edit(json!({"rollout": {"probation": "1s"}}))?;
    assert_eq!(watch.code()?, 0);
    mentions(
        &plugin(&scene, &["explain", &format!("pool/{pool}")])?,
        &["has passed its last probation"],
    )?;
    scene.finish(Rules::untouched())
}

#[test]
fn a_role_that_cannot_watch_pods_is_named_and_they_are_watched_from_its_repair_until_the_verdict()
-> Result<()> {
    let scene = Scene::alone(0)?;
    let [node] = on_the_old_image(&scene)?;
    let allow = |verbs: &[&str]| {
        let rules = json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": verbs}]});
        scene.api.patch(
            "/apis/rbac.authorization.k8s.io/v1/clusterroles",
            PODS_ROLE,
            &rules,
        )
    };
    let log = || scene.lab.coordinator().log();
    deploy(&scene, "web", &node)?;
    allow(&["list"])?;
    assert!(!log().contains("Watching the pods"), "{}", log());
    scene.pool.roll_to(&FakeNode::image('b'))?;
    mentions(
        &scene.pool.wait_state("RolloutInProgress")?,
        &["Waiting to see the cluster's pods"],
    )?;
    status_says(&scene, &["may not list and watch pods", "2 on offer"])?;

    allow(&["list", "watch"])?;
    until("the refusal to end", || {
        same(scene.pool.status()?.lookup_errors, None)
    })?;
    update(&scene, &node)?;
    status_says(&scene, &["Workloads seen working on the new image: 1 of 1"])?;
    assert!(!log().contains("No longer watching the pods"), "{}", log());
    scene.pool.edit(json!({"rollout": {"probation": "1s"}}))?;
    until("the watch of the pods to end", || {
        mentions(&log(), &["No longer watching the pods"])
    })?;
    scene.finish(Rules::untouched())
}
