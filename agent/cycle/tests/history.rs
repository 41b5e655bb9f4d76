//! Years of rollouts must not make the record or the report grow.

use bootc_rollout_cycle::host::{Backend, Deployment, Host, Images};
use bootc_rollout_cycle::record::{Progress, Record};
use bootc_rollout_cycle::view::{Versions, View};
use bootc_rollout_cycle::{Action, Agent, Outcome, Uptime};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use rollout_api::{Digest, Fault, NodeView, Pool, Reason, Report};
use serde_json::json;

/// Numbers fall with time, so that the oldest entries are not also the first by name.
const OLDEST: usize = 99;
const BOOTED: usize = 1000;

fn digest(number: usize) -> Digest {
    format!("sha256:{number:064}").parse().expect("a digest")
}

fn deployment(number: usize) -> Deployment {
    Deployment {
        reference: "r.example/os:tag".into(),
        digest: digest(number),
    }
}

/// A record with a hundred entries in each list, as it comes back from the disk.
fn old_record(host: &Host) -> Record {
    let mut record = Record::default();
    record.boot = host.boot.name();
    for number in (0..=OLDEST).rev() {
        let history = &mut record.history;
        history.failed.insert(
            digest(number),
            Fault::new(Reason::HealthCheckFailed, "no kubelet"),
        );
        history.no_verdict.push(digest(number + 100));
        history.aliases.insert(digest(number + 200), digest(BOOTED));
        history
            .operations
            .insert(format!("{number:02}"), Progress::Done);
    }
    Record::from_json(&record.to_json().expect("JSON")).expect("a record")
}

/// The record and the first report of an agent whose pool wants `target` and the oldest operation.
/// Its rollback entry is the second oldest of the images that have failed.
fn after_start(target: usize) -> (Record, Report) {
    let spec = json!({
        "nodeSelector": {"matchLabels": {"pool": "workers"}},
        "image": {"ref": format!("r.example/os@{}", digest(target))},
        "operation": {"id": OLDEST.to_string(), "reboot": true},
    });
    let status = json!({"operation": {"id": OLDEST.to_string(), "since": "2026-01-01T00:00:00Z"}});
    let spec = serde_json::from_value(spec).expect("a spec");
    let pool = Pool::new(
        &ObjectMeta::default(),
        Ok(&spec),
        serde_json::from_value(status).expect("a status"),
    );
    let view = View {
        node: Some(NodeView {
            labels: [("pool".into(), "workers".into())].into(),
            ..NodeView::default()
        }),
        pools: vec![pool],
        versions: Versions {
            node: Some(1),
            pools: Some(1),
            slots: Some(1),
            pods: Some(1),
        },
        ..View::default()
    };
    let images = Images {
        rollback: Some(deployment(OLDEST - 1)),
        ..Images::only(deployment(BOOTED), Backend::Ostree, true)
    };
    let host = Host {
        member: true,
        ..Host::default()
    };

    let (mut agent, mut now) = (Agent::new(Ok(old_record(&host)), 0), Uptime::ZERO);
    for _ in 0..20 {
        let action = agent.next(&host, now);
        let outcome = match &action {
            Action::Save(_) => Outcome::Done,
            Action::Inspect => Outcome::Images(images.clone()),
            Action::Refresh(_) => Outcome::View(view.clone().into()),
            Action::Report {
                report: Some(report),
                ..
            } => return (agent.record().clone(), Report::clone(report)),
            Action::Wait {
                until: Some(until), ..
            } => {
                now = *until;
                continue;
            }
            other => panic!("the agent has no cause to do {other:?}"),
        };
        agent.done(action, outcome, now);
    }
    panic!("the agent does not report")
}

#[test]
fn the_oldest_failures_go_but_not_that_of_the_target_or_of_the_rollback_entry() {
    let (record, report) = after_start(OLDEST);
    let kept: Vec<Digest> = [OLDEST, OLDEST - 1]
        .into_iter()
        .chain((0..30).rev())
        .map(digest)
        .collect();
    assert_eq!(Vec::from_iter(record.history.failed.keys().cloned()), kept);
    assert_eq!(report.failed, kept);
    assert_eq!(
        report.gets_one_more_try,
        Vec::from_iter((100..132).rev().map(digest))
    );
}

#[test]
fn the_oldest_aliases_and_operations_go_but_not_those_of_the_pool_s_revision() {
    let (record, report) = after_start(OLDEST + 200);
    let kept = || [OLDEST].into_iter().chain((0..31).rev());
    assert!(
        record
            .history
            .aliases
            .keys()
            .cloned()
            .eq(kept().map(|number| digest(number + 200)))
    );
    assert!(
        record
            .history
            .operations
            .keys()
            .cloned()
            .eq(kept().map(|number| format!("{number:02}")))
    );
    assert_eq!(report.phase, rollout_api::Phase::UpToDate);
}
