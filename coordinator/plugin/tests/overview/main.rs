//! What people are shown: the overview, the forecast and the news.

mod diff;
mod stops;
mod verdict;

use bootc_rollout_plugin::forecast;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use k8s_openapi::serde_json::{Value, from_value, json};
use rollout_api::crd::RolloutPoolSpec;
use rollout_api::{Fault, NodeView, Phase, Pool, PoolStatus, Reason, Report, Reported, names};
use rollout_plan::{Cluster, Write, news, plan};
use rollout_view::overview::{self, Outcome};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

fn image(digit: &str) -> String {
    format!("r.example/os@sha256:{}", digit.repeat(64))
}

fn pool(reference: &str, slots: i32) -> Pool {
    let image = from_value(json!({"ref": reference})).ok();
    let mut spec = RolloutPoolSpec {
        image,
        ..Default::default()
    };
    spec.rollout.max_unavailable = IntOrString::Int(slots);
    Pool::new(
        &ObjectMeta {
            name: Some("workers".into()),
            ..ObjectMeta::default()
        },
        Ok(&spec),
        PoolStatus::default(),
    )
}

/// A node that runs the image of `digit`.
fn node(number: usize, digit: &str, fault: Option<Fault>) -> NodeView {
    let text = r#"{"version": 1, "level": 1, "pool": "workers", "phase": "UpToDate", "boot": "b/0", "agentVersion": "1"}"#;
    let blank = Reported::parse(Some(text))
        .get()
        .cloned()
        .expect("a report");
    let revision = format!("sha256:{}", digit.repeat(64)).parse().ok();
    let phase = if fault.is_some() {
        Phase::Staged
    } else {
        Phase::UpToDate
    };
    let report = Reported::Report(
        Report {
            revision,
            phase,
            booted: Some(image(digit)),
            fault,
            ..blank
        }
        .into(),
    );
    let (name, uid) = (format!("n{number:04}"), number.to_string());
    NodeView {
        name,
        uid,
        ready: true,
        boot_id: "b".into(),
        report,
        ..NodeView::default()
    }
}

fn cluster<'a>(pools: &[&'a Pool], nodes: &'a [NodeView]) -> Cluster<'a> {
    Cluster {
        pools: pools.to_vec(),
        nodes: nodes.iter().collect(),
        ..Cluster::default()
    }
}

/// With the status that the coordinator would write.
fn seen(pool: Pool, nodes: &[NodeView]) -> Pool {
    let status = plan(&cluster(&[&pool], nodes), NOW)
        .writes
        .into_iter()
        .find_map(|write| match write {
            Write::Status { status, .. } => Some(*status),
            _ => None,
        });
    pool.with_status(status.expect("a new status"))
}

#[test]
fn a_thousand_degraded_nodes_make_a_few_short_problems() {
    let reason = |number: usize| {
        if number < 900 {
            Reason::DrainTimeout
        } else {
            Reason::Other(format!("Odd{number}"))
        }
    };
    let fault = |number| {
        Some(Fault {
            reason: reason(number),
            message: "long\u{1b}\u{202e} ".repeat(2000),
        })
    };
    let nodes: Vec<_> = (0..1000)
        .map(|number| node(number, "a", fault(number)))
        .collect();
    let pool = seen(pool(&image("a"), 1), &nodes);
    let problems = overview::of(&cluster(&[&pool], &nodes), NOW)
        .remove(0)
        .problems;
    assert_eq!(
        (
            problems.len(),
            problems[0].node_count,
            problems[0].nodes.len()
        ),
        (30, 900, 10)
    );
    assert!(
        problems[0]
            .way_out
            .ends_with("`kubectl bootc-rollout retry workers`"),
        "{}",
        problems[0].way_out
    );
    assert!(
        problems
            .iter()
            .all(|problem| problem.message.chars().count() <= 600
                && !problem.message.contains(['\u{1b}', '\u{202e}']))
    );
}

#[test]
fn a_pool_is_done_only_if_its_status_and_its_nodes_agree() {
    let (updated, behind) = (
        [node(0, "a", None)],
        [node(0, "a", None), node(1, "b", None)],
    );
    let done = seen(pool(&image("a"), 1), &updated);
    let mut edited = done.clone();
    edited.generation += 1;
    let outcome = |pool, nodes| overview::of(&cluster(&[pool], nodes), NOW)[0].outcome;
    assert_eq!(outcome(&done, &updated), Outcome::Done);
    assert_eq!(outcome(&done, &behind), Outcome::UnderWay);
    assert_eq!(outcome(&edited, &updated), Outcome::UnderWay);
}

#[test]
fn a_forecast_takes_the_control_plane_first_and_not_while_a_peer_is_down() {
    let mut nodes: Vec<_> = (0..5).map(|number| node(number, "a", None)).collect();
    for node in &mut nodes[3..] {
        node.labels = [(names::CONTROL_PLANE_LABELS[0].into(), String::new())].into();
    }
    let (old, new) = (pool(&image("a"), 2), pool("r.example/os:next", 2));
    let made =
        |nodes: &[NodeView]| forecast::of(&cluster(&[&old], nodes), &[], &[], &new, NOW).unwrap();
    let groups: Vec<String> = made(&nodes)
        .groups
        .iter()
        .map(|group| group.nodes.join(" "))
        .collect();
    assert_eq!(groups, ["n0003", "n0004", "n0000 n0001", "n0002"]);

    nodes[4].ready = false;
    let blocked = made(&nodes);
    assert_eq!(
        (blocked.groups.len(), blocked.blockers[0].reason.as_str()),
        (0, "NodeNotReady")
    );
    assert!(
        blocked.waits[0].starts_with("4 of the nodes would get no slot: No control-plane node"),
        "{:?}",
        blocked.waits
    );
}

#[test]
fn a_forecast_for_a_new_tag_is_not_stopped_by_the_undo_of_the_last() {
    let nodes = [node(0, "a", None)];
    let digest = |digit: &str| format!("sha256:{}", digit.repeat(64));
    let (bad, at) = ("r.example/os:bad", "1970-01-01T00:00:00Z");
    let status = json!({
        "resolvedRef": bad,
        "targetDigest": digest("a"),
        "undone": {"from": digest("b"), "to": digest("a"), "ref": bad, "since": at, "cause": "it failed"},
        "history": [{"digest": digest("b"), "outcome": "Halted", "startedAt": at, "failed": [{"node": "n0000", "reason": "Undone"}]}],
    });
    let [old, new] = [bad, "r.example/os:fix"]
        .map(|tag| pool(tag, 1).with_status(from_value(status.clone()).unwrap()));
    let made = forecast::of(&cluster(&[&old], &nodes), &[], &[], &new, NOW).unwrap();
    assert_eq!((made.groups.len(), made.waits), (1, Vec::new()));
}

#[test]
fn a_forecast_during_an_undo_says_that_it_is_not_for_the_spec_s_image() {
    let (bad, good) = (image("b"), format!("sha256:{}", "a".repeat(64)));
    let undone = json!({"from": "", "to": good, "ref": bad, "since": NOW, "cause": "it failed"});
    let mut undoing = pool(&bad, 1);
    undoing.settings.as_mut().unwrap().rules.undoes = true;
    let undoing = undoing.with_status(from_value(json!({"undone": undone})).unwrap());
    let nodes = [node(0, "a", None)];
    let made = forecast::of(&cluster(&[&undoing], &nodes), &[], &[], &undoing, NOW).unwrap();
    assert_eq!(made.unchanged, ["n0000"]);
    assert!(made.notes.iter().any(|note| note.contains("has gone back")));
}

#[test]
fn a_forecast_for_nodes_in_no_pool_says_what_it_assumes() {
    let nodes = [NodeView {
        report: Reported::Nothing,
        ..node(0, "a", None)
    }];
    let made = forecast::of(&cluster(&[], &nodes), &[], &[], &pool(&image("a"), 1), NOW).unwrap();
    assert_eq!((made.groups.len(), made.blockers.len()), (1, 0));
    assert!(
        made.notes[0].contains("assumes that each has an agent"),
        "{:?}",
        made.notes
    );
}

#[test]
fn a_new_member_that_catches_up_is_no_completed_rollout() {
    let (before, after) = (
        [node(0, "a", None), node(1, "b", None)],
        [node(0, "a", None), node(1, "a", None)],
    );
    let reasons = |old: &Pool, has_started| -> Vec<String> {
        let news = news::between(&old.status, &seen(old.clone(), &after).status, has_started);
        news.into_iter().map(|news| news.reason).collect()
    };
    assert_eq!(
        reasons(&seen(pool(&image("a"), 1), &before), false),
        [news::COMPLETED]
    );
    let joined = seen(seen(pool(&image("a"), 1), &before[..1]), &before);
    assert_eq!(reasons(&joined, false), [""; 0]);
    assert_eq!(reasons(&joined, true), [news::COMPLETED]);
}

/// The minutes from the start to the estimated end of 20 nodes in 2 slots. `ends` are those of the
/// nodes that are done.
fn estimate(mut rollout: Value, ends: &[i64], change: impl FnOnce(&mut NodeView)) -> Option<i64> {
    let at = |minutes: i64| NOW + SignedDuration::from_mins(minutes);
    rollout["maxUnavailable"] = 2.into();
    if rollout["probation"].is_null() {
        rollout["probation"] = "0s".into();
    }
    let spec =
        from_value(json!({"nodeSelector": {}, "image": {"ref": image("a")}, "rollout": rollout}))
            .expect("a spec");
    let pool = Pool::new(
        &ObjectMeta {
            name: Some("workers".into()),
            ..Default::default()
        },
        Ok(&spec),
        Default::default(),
    );
    let with_end = |number: usize| {
        let (node, verified_at) = (node(number, "a", None), ends.get(number).copied().map(at));
        let phase = if verified_at.is_some() {
            Phase::UpToDate
        } else {
            Phase::Staged
        };
        let report = Report {
            phase,
            verified_at,
            ..node.report.get().cloned().expect("a report")
        };
        NodeView {
            report: Reported::Report(report.into()),
            ..node
        }
    };
    let mut nodes = Vec::from_iter((0..20).map(with_end));
    change(&mut nodes[19]);
    let mut pool = seen(pool, &nodes);
    // That status is of the start, and nodes have moved since.
    pool.status.standstill = None;
    pool.status.verdict =
        from_value(json!({"digest": pool.status.target_digest})).expect("a verdict");
    let end = overview::of(&cluster(&[&pool], &nodes), at(*ends.last()?))[0].estimated_end?;
    Some(end.duration_since(NOW).as_mins())
}

#[test]
fn the_estimate_goes_by_the_pace_the_steps_the_windows_and_the_probation() {
    let (plain, ends) = (
        |rollout, ends: &[i64]| estimate(rollout, ends, |_| {}),
        [30, 30, 40, 40],
    );
    assert_eq!(plain(json!({}), &ends), Some(120));
    assert_eq!(plain(json!({"probation": "10m"}), &ends), Some(130));
    assert_eq!(
        plain(json!({}), &[30, 30, 40, 40, 100, 100, 110, 110]),
        Some(170)
    );
    assert_eq!(
        plain(
            json!({"steps": [{"updatedNodes": 9, "pause": "1h"}]}),
            &ends
        ),
        Some(70 + 60 + 60)
    );
    assert_eq!(
        plain(
            json!({"windows": [{"start": "0:00", "end": "1:00"}]}),
            &ends
        ),
        Some(24 * 60 + 60)
    );
    assert_eq!(
        estimate(json!({}), &ends, |node| node.ready = false),
        Some(120)
    );
}

#[test]
fn there_is_no_estimate_without_a_pace_or_where_a_person_must_act() {
    let ends = [30, 30, 40, 40];
    assert_eq!(estimate(json!({}), &ends[..2], |_| {}), None);
    for rollout in [
        json!({"paused": true}),
        json!({"steps": [{"updatedNodes": 9, "approval": true}]}),
    ] {
        assert_eq!(estimate(rollout, &ends, |_| {}), None);
    }
    assert_eq!(
        estimate(json!({}), &ends, |node| drop(
            node.annotations
                .insert(names::MANUAL_HOLD.into(), "x".into())
        )),
        None
    );
    assert_eq!(
        estimate(json!({}), &ends, |last| *last =
            node(19, "a", Some(Fault::new(Reason::DrainTimeout, "")))),
        None
    );
}
