//! Stops, as the overview and the news tell them, and the advice for pools that only wait.

use k8s_openapi::serde_json::{from_value, json};
use rollout_api::status::{STALLED, UP_TO_DATE};
use rollout_api::{Digest, Fault, NodeView, Phase, Pool, Reason, names};
use rollout_plan::news;
use rollout_view::overview::{Outcome, Suspension};

use super::verdict::{changed, doubt, shown, with_verdict};
use super::{NOW, image, node, pool, seen};

fn digest(digit: &str) -> Digest {
    Digest::of_reference(&image(digit)).expect("a digest")
}

/// It runs `b`, which is v2, and has staged `a`, which is v3.
fn staged(number: usize, fault: Option<Fault>) -> NodeView {
    changed(node(number, "a", fault), |report| {
        report.phase = Phase::Staged;
        report.booted = Some(image("b"));
        report.image_version = Some("v2".into());
        report.target_version = Some("v3".into());
    })
}

#[test]
fn an_unfit_image_is_one_stop_that_mentions_the_control_plane_and_is_news_once() {
    let healthy = seen(pool(&image("a"), 1), &[staged(0, None)]);
    let flaw = Fault::new(Reason::ImageUnfit, "has kubelet 1.35");
    let nodes = [staged(0, Some(flaw))];
    let stopped = seen(healthy.clone(), &nodes);
    let overview = shown(&stopped, &nodes);
    let stop = overview.stop.unwrap();
    assert_eq!(stop.what, "v3 is not fit to boot on n0000");
    assert_eq!(stop.now, "The pool's one node runs v2");
    assert!(stop.next.contains("upgrade the control plane"), "{stop:?}");
    assert!(stop.other_ways.concat().contains("spec.image.inspect"));
    assert_eq!(overview.next, [stop.next]);
    assert!(overview.problems[0].in_stop);

    let told = news::between(&healthy.status, &stopped.status, true);
    let stalled = stopped.status.condition(STALLED).unwrap();
    assert_eq!(told.len(), 1, "{told:?}");
    assert!(told[0].is_stop && told[0].is_warning && told[0].message == stalled.message);
    assert_eq!(news::between(&stopped.status, &stopped.status, true), []);
}

#[test]
fn after_a_conviction_the_stop_names_the_nodes_that_have_yet_to_go_back_and_no_trial_is_promised() {
    let mut harmed = doubt(
        "AwaitingTrial",
        Some("n0000: it was well on the image before"),
    );
    harmed["nodes"] = json!(["n0001"]);
    let finding = json!({"subject": harmed["subject"], "answer": "Convicted", "message": ""});
    let fault = Fault::new(Reason::FailedInProbation, "it was better");
    let convicted = changed(staged(0, Some(fault)), |report| {
        report.phase = Phase::RolledBack;
        report.failed = vec![digest("a")];
        report.trial =
            from_value(json!({"number": 1, "digest": digest("a"), "findings": [finding]})).unwrap();
    });
    let updated = changed(node(1, "a", None), |report| {
        report.image_version = Some("v3".into())
    });
    let nodes = [convicted, updated];
    let overview = shown(&with_verdict(json!({"doubts": [harmed]}), &nodes), &nodes);
    let stop = overview.stop.unwrap();
    assert_eq!(stop.what, "v3 broke Deployment shop/web on n0000");
    assert_eq!(
        stop.now,
        "n0000 is back on v2; n0001 has yet to go back. Of 2 nodes, 1 runs v2 and 1 runs v3"
    );
    let doubt = &overview.verdict.unwrap().doubts[0];
    assert!(
        doubt.proven && !doubt.message.contains("whether"),
        "{doubt:?}"
    );
}

#[test]
fn a_doubt_that_no_trial_settles_is_a_stop_whose_retry_is_only_another_way() {
    let nodes = [node(0, "a", None), staged(1, None)];
    let verdict = json!({"doubts": [doubt("Inconclusive", None)]});
    let stop = shown(&with_verdict(verdict, &nodes), &nodes).stop.unwrap();
    assert!(
        stop.what
            .starts_with("Deployment shop/web is worse on n0000 since v3"),
        "{stop:?}"
    );
    assert!(!stop.next.contains("retry"), "{stop:?}");
    assert!(
        stop.other_ways.concat().contains("retry workers"),
        "{stop:?}"
    );
}

#[test]
fn a_standstill_is_headed_no_progress_and_keeps_its_state() {
    let nodes = [staged(0, None)];
    let mut pool = seen(pool(&image("a"), 1), &nodes);
    pool.status.standstill = from_value(json!({"since": NOW, "earlierSeconds": 7200})).unwrap();
    let overview = shown(&seen(pool, &nodes), &nodes);
    assert_eq!(
        (overview.state.as_str(), overview.outcome),
        ("RolloutInProgress", Outcome::Stuck)
    );
    let stop = overview.stop.unwrap();
    assert_eq!(
        (stop.reason, stop.what.as_str()),
        ("NoProgress", "no node has been updated to v3 for 1h")
    );
}

fn pool_with(rollout: k8s_openapi::serde_json::Value) -> Pool {
    let spec = json!({"nodeSelector": {}, "image": {"ref": image("a")}, "rollout": rollout});
    let metadata = from_value(json!({"name": "workers"})).expect("metadata");
    Pool::new(
        &metadata,
        Ok(&from_value(spec).expect("a spec")),
        Default::default(),
    )
}

#[test]
fn the_advice_calls_a_freeze_a_freeze() {
    let nodes = [staged(0, None)];
    let frozen = pool_with(json!({"freezes": [{"from": "1969-12-01", "until": "1970-02-01"}]}));
    assert_eq!(
        shown(&seen(frozen, &nodes), &nodes).next,
        ["Wait, or skip the freeze with `kubectl bootc-rollout expedite workers`"]
    );
}

#[test]
fn a_pool_is_on_hold_only_once_no_other_node_can_go() {
    let mut nodes = [staged(0, None), staged(1, None)];
    let hold = format!("{}backup", names::HOLD);
    nodes[0].annotations.insert(hold.clone(), "runs".into());
    let overview = |nodes: &[NodeView]| shown(&seen(pool(&image("a"), 1), nodes), nodes);
    assert_eq!(overview(&nodes).suspension, None);
    nodes[1] = node(1, "a", None);
    let held = overview(&nodes);
    assert_eq!(held.suspension, Some(Suspension::OnHold));
    assert!(
        held.next[0].ends_with(&format!("`kubectl annotate node n0000 {hold}-`")),
        "{held:?}"
    );
}

/// A pool on its way back from `b` to `a`.
fn undone_pool() -> Pool {
    let undone = json!({
        "from": digest("b"), "to": digest("a"), "ref": image("b"), "since": NOW, "cause": "it broke",
    });
    let spec =
        json!({"nodeSelector": {}, "image": {"ref": image("b")}, "rollout": {"onHalt": "Undo"}});
    Pool::new(
        &from_value(json!({"name": "workers"})).expect("metadata"),
        Ok(&from_value(spec).expect("a spec")),
        from_value(json!({"undone": undone})).expect("a status"),
    )
}

fn held(mut node: NodeView, reason: &str) -> NodeView {
    node.annotations
        .insert(names::MANUAL_HOLD.into(), reason.into());
    node
}

#[test]
fn an_undo_that_waits_only_for_a_hold_says_how_to_lift_it() {
    let nodes = [held(staged(0, None), "a backup"), node(1, "a", None)];
    let pool = seen(undone_pool(), &nodes);
    let overview = shown(&pool, &nodes);
    assert_eq!(overview.suspension, Some(Suspension::OnHold));
    assert_eq!(
        overview.next,
        ["Lift the hold with `kubectl bootc-rollout unhold n0000`"]
    );
    let message = &pool.status.condition(UP_TO_DATE).unwrap().message;
    let command = format!("`kubectl annotate node n0000 {}-`", names::MANUAL_HOLD);
    assert!(message.contains(&command), "{message}");

    let nodes = [held(staged(0, None), "a backup until 2030-01-01T00:00:00Z")];
    let next = shown(&seen(undone_pool(), &nodes), &nodes).next.concat();
    assert!(
        next.starts_with("Wait until the hold ends at 2030-01-01T00:00:00Z, or lift it"),
        "{next}"
    );
}

#[test]
fn a_node_that_is_down_hides_no_hold_from_an_undo() {
    let mut down = staged(1, None);
    down.ready = false;
    for is_control_plane in [false, true] {
        let mut nodes = [held(staged(0, None), "a backup"), down.clone()];
        if is_control_plane {
            let role = "node-role.kubernetes.io/control-plane";
            nodes[0].labels.insert(role.into(), String::new());
        }
        let next = shown(&seen(undone_pool(), &nodes), &nodes).next.concat();
        assert!(next.contains("unhold n0000"), "{next}");
    }
}

#[test]
fn a_hold_is_not_in_the_way_while_another_node_can_go_or_after_the_reboot() {
    let verifying = changed(node(0, "a", None), |report| report.phase = Phase::Verifying);
    for nodes in [
        [held(staged(0, None), "a backup"), staged(1, None)],
        [held(verifying, "a backup"), node(1, "a", None)],
    ] {
        for pool in [undone_pool(), pool(&image("a"), 1)] {
            let overview = shown(&seen(pool, &nodes), &nodes);
            assert_eq!(overview.suspension, None);
            assert!(!overview.next.concat().contains("hold"), "{overview:?}");
        }
    }
}

#[test]
fn the_end_of_an_undo_is_news_only_if_a_node_could_not_follow() {
    let status = |is_stalled: bool, updated: i32| -> rollout_api::PoolStatus {
        let condition = |kind, holds: bool| {
            json!({"type": kind, "status": if holds { "True" } else { "False" }, "reason": "RolloutUndone",
                "message": "", "lastTransitionTime": "2027-01-01T00:00:00Z"})
        };
        let conditions = [
            condition("UpToDate", false),
            condition("Degraded", true),
            condition(STALLED, is_stalled),
        ];
        from_value(json!({"nodeCount": 2, "updatedCount": updated, "conditions": conditions}))
            .unwrap()
    };
    assert_eq!(news::between(&status(false, 1), &status(true, 2), true), []);
    assert!(news::between(&status(false, 1), &status(true, 1), true)[0].is_stop);
}
