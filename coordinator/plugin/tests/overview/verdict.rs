//! The evidence, and that done means judged.

use jiff::SignedDuration;
use k8s_openapi::serde_json::{Value, from_value, json};
use rollout_api::slot::Terms;
use rollout_api::{Fault, NodeView, Phase, Pool, Reason, Report, Reported, Slot, names};
use rollout_plan::Cluster;
use rollout_view::overview::{self, Outcome, Overview};

use super::{NOW, cluster, forecast, image, node, pool, seen};

fn digest(digit: &str) -> String {
    format!("sha256:{}", digit.repeat(64))
}

/// A pool on its way to image `a`, whose status has this verdict on it.
pub fn with_verdict(mut verdict: Value, nodes: &[NodeView]) -> Pool {
    let pool = seen(pool(&image("a"), 1), nodes);
    verdict["digest"] = digest("a").into();
    let mut status = pool.status.clone();
    status.verdict = Some(from_value(verdict).expect("a verdict"));
    status.conditions.clear();
    seen(pool.with_status(status), nodes)
}

pub fn doubt(stage: &str, finding: Option<&str>) -> Value {
    json!({
        "subject": {"name": "Deployment shop/web", "workload": 1}, "stage": stage, "nodes": ["n0000"],
        "what": "a pod has exited with code 1", "since": NOW, "finding": finding,
    })
}

fn trial() -> Value {
    json!({"number": 1, "node": "n0000", "since": NOW, "questions": [], "patienceSeconds": 60, "watchSeconds": 60})
}

pub fn shown(pool: &Pool, nodes: &[NodeView]) -> Overview {
    overview::of(&cluster(&[pool], nodes), NOW).remove(0)
}

pub fn changed(node: NodeView, change: impl FnOnce(&mut Report)) -> NodeView {
    let mut report = node.report.get().cloned().expect("a report");
    report.level = rollout_api::level::OF_THIS_AGENT;
    change(&mut report);
    NodeView {
        report: Reported::Report(report.into()),
        ..node
    }
}

#[test]
fn a_pool_is_done_only_once_its_last_probation_has_ended() {
    let (nodes, ends) = ([node(0, "a", None)], NOW + SignedDuration::from_mins(7));
    let waiting = shown(
        &with_verdict(json!({"probationEnds": ends}), &nodes),
        &nodes,
    );
    assert_eq!(
        (
            waiting.state.as_str(),
            waiting.outcome,
            waiting.up_to_date,
            waiting.estimated_end
        ),
        ("InProbation", Outcome::UnderWay, true, Some(ends))
    );
    let done = shown(&with_verdict(json!({"judged": true}), &nodes), &nodes);
    assert_eq!(
        (done.state.as_str(), done.outcome),
        ("AllUpdated", Outcome::Done)
    );
}

#[test]
fn a_doubt_is_told_once_marks_its_node_and_leaves_no_estimate() {
    let nodes = [node(0, "a", None), node(1, "a", None)];
    let ends = NOW + SignedDuration::from_mins(7);
    let verdict = json!({"workloads": 4, "workloadsSeen": 3, "doubts": [doubt("Failing", None)], "probationEnds": ends});
    let pool = shown(&with_verdict(verdict, &nodes), &nodes);
    let verdict = pool.verdict.unwrap();
    assert_eq!(
        verdict.seen.unwrap(),
        "Workloads seen working on the new image: 3 of 4"
    );
    let message = &verdict.doubts[0].message;
    assert!(
        message.contains("shop/web is worse than before (a pod has exited with code 1)"),
        "{message}"
    );
    assert_eq!(
        pool.why[0],
        "The image is not judged while there is a doubt"
    );
    assert_eq!(
        Vec::from_iter(pool.nodes.iter().map(|node| node.in_doubt)),
        [true, false]
    );
    assert_eq!(
        (pool.outcome, pool.estimated_end, pool.problems),
        (Outcome::UnderWay, None, vec![])
    );
}

#[test]
fn a_trial_that_shows_nothing_is_a_stall_until_a_retry_with_nodes_left_or_none() {
    let verdict = json!({"doubts": [doubt("Inconclusive", Some("n0000: no pod\u{1b} came"))]});
    for last in ["a", "b"] {
        let nodes = [node(0, "a", None), node(1, last, None)];
        let mut pool = with_verdict(verdict.clone(), &nodes);
        let stuck = shown(&pool, &nodes);
        assert_eq!(
            (stuck.state.as_str(), stuck.outcome),
            ("ImageInDoubt", Outcome::Stuck)
        );
        let problem = &stuck.problems[0];
        assert_eq!(problem.reason, "ImageInDoubt");
        assert!(problem.way_out.contains("retry workers"), "{problem:?}");
        let told = format!("{:?}", stuck.verdict.unwrap().doubts);
        assert!(
            told.contains("trial on n0000: no pod") && !told.contains("1b"),
            "{told}"
        );

        pool.retry = Some("now".into());
        let retried = shown(&pool, &nodes);
        assert_eq!(
            (retried.outcome, retried.problems),
            (Outcome::UnderWay, vec![])
        );
    }
}

#[test]
fn a_node_that_cannot_have_its_trial_is_a_problem_once_the_coordinator_agrees() {
    let verdict = json!({"doubts": [doubt("AwaitingTrial", None)], "trial": trial()});
    let free = [changed(node(0, "a", None), |_| {})];
    let mut held = free.clone();
    held[0]
        .annotations
        .insert(names::MANUAL_HOLD.into(), "a backup".into());
    let early = shown(&with_verdict(verdict.clone(), &free), &held);
    assert_eq!((early.outcome, early.problems), (Outcome::UnderWay, vec![]));
    let stuck = shown(&with_verdict(verdict, &held), &held);
    assert_eq!(
        (stuck.outcome, stuck.problems[0].message.as_str()),
        (
            Outcome::Stuck,
            "n0000 cannot go back for a trial, as it is on hold"
        )
    );
}

#[test]
fn the_holder_of_a_trials_ticket_is_on_trial_until_it_has_failed() {
    let going_back = changed(node(0, "a", None), |report| {
        report.phase = Phase::RollingBack
    });
    let verdict = json!({"doubts": [doubt("OnTrial", None)], "trial": trial()});
    let pool = with_verdict(verdict, std::slice::from_ref(&going_back));
    let terms = Terms {
        trial: Some(1),
        ..Terms::default().as_ticket_for("n0000")
    };
    let ticket = Slot {
        terms,
        ..Slot::offer(&pool, 0)
    };
    let ticket = ticket.taken("n0000", "0").committed_in("b/0");
    let is_on_trial = |node: NodeView| {
        let nodes = [node];
        let cluster = Cluster {
            slots: vec![&ticket],
            ..cluster(&[&pool], &nodes)
        };
        overview::of(&cluster, NOW)[0].nodes[0].on_trial
    };
    assert!(is_on_trial(going_back.clone()));
    let conviction = Some(Fault::new(Reason::FailedInProbation, "it was better"));
    assert!(!is_on_trial(
        changed(going_back, |report| report.fault = conviction)
    ));
}

#[test]
fn after_an_undo_the_evidence_stays_and_promises_no_trial() {
    let nodes = [node(0, "a", None)];
    let pool = with_verdict(
        json!({"doubts": [doubt("AwaitingTrial", None)], "trial": trial()}),
        &nodes,
    );
    let mut status = pool.status.clone();
    let undo = json!({"from": digest("a"), "to": digest("b"), "ref": image("a"), "since": NOW, "cause": ""});
    status.undone = from_value(undo).unwrap();
    let mut pool = pool;
    pool.settings.as_mut().unwrap().rules.undoes = true;
    let pool = shown(&pool.with_status(status), &nodes);
    let verdict = pool.verdict.unwrap();
    assert!(verdict.undone && verdict.trial_node.is_none() && !pool.nodes[0].in_doubt);
    assert!(
        verdict.doubts[0]
            .message
            .ends_with("the pool has left that image"),
        "{verdict:?}"
    );
}

#[test]
fn a_forecast_names_the_last_probation_of_a_new_image_and_an_open_doubt() {
    let nodes = [node(0, "a", None), node(1, "b", None)];
    let pool = with_verdict(json!({"doubts": [doubt("Failing", None)]}), &nodes);
    let made = forecast::of(&cluster(&[&pool], &nodes), &[], &[], &pool, NOW).unwrap();
    assert_eq!(made.groups[0].nodes, ["n0001"]);
    assert!(made.waits[0].contains("shop/web is worse"), "{made:?}");
    assert!(
        made.notes
            .iter()
            .any(|note| note.contains("probation of 10m")),
        "{made:?}"
    );
}
