//! What a pool's conditions say. The simulator tests what the coordinator does.

use bootc_rollout_plan::{Cluster, Write, plan};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use rollout_api::crd::{ImageSpec, RolloutPoolSpec};
use rollout_api::status::MESSAGE_LIMIT;
use rollout_api::{Fault, NodeView, Phase, Pool, PoolStatus, Reason, Report, Reported};

fn digest() -> String {
    format!("sha256:{}", "a".repeat(64))
}

fn pool(change: impl FnOnce(&mut RolloutPoolSpec)) -> Pool {
    let image = ImageSpec {
        reference: format!("r.example/os@{}", digest()),
        tag_policy: Default::default(),
        min_age: None,
        poll_interval: "5m".into(),
        signature_policy: Default::default(),
        staging_spread: None,
        inspect: None,
    };
    let mut spec = RolloutPoolSpec {
        image: Some(image),
        ..Default::default()
    };
    change(&mut spec);
    let meta = ObjectMeta {
        name: Some("workers".into()),
        generation: Some(3),
        ..Default::default()
    };
    Pool::new(&meta, Ok(&spec), PoolStatus::default())
}

fn node(number: usize, phase: Phase, fault: Option<Fault>) -> NodeView {
    let text = r#"{"version": 1, "level": 1, "pool": "workers", "phase": "Staged", "boot": "b/0", "agentVersion": "1"}"#;
    let blank = Reported::parse(Some(text))
        .get()
        .cloned()
        .expect("a report");
    let report = Reported::Report(
        Report {
            revision: digest().parse().ok(),
            phase,
            fault,
            ..blank
        }
        .into(),
    );
    NodeView {
        name: format!("n{number}"),
        ready: true,
        boot_id: "b".into(),
        report,
        ..NodeView::default()
    }
}

fn status(pool: &Pool, nodes: &[NodeView]) -> Option<PoolStatus> {
    let cluster = Cluster {
        pools: vec![pool],
        nodes: nodes.iter().collect(),
        ..Cluster::default()
    };
    plan(&cluster, Timestamp::UNIX_EPOCH)
        .writes
        .into_iter()
        .find_map(|write| match write {
            Write::Status { status, .. } => Some(*status),
            _ => None,
        })
}

/// `UpToDate` and `Degraded`.
fn says(pool: &Pool, nodes: &[NodeView]) -> [String; 2] {
    let conditions = status(pool, nodes).expect("a new status").conditions;
    [0, 1].map(|at| {
        format!(
            "{} {}: {}",
            conditions[at].status, conditions[at].reason, conditions[at].message
        )
    })
}

#[test]
fn progress_counts_the_phases() {
    let phases = [
        Phase::UpToDate,
        Phase::Staged,
        Phase::Staged,
        Phase::Draining,
    ];
    let nodes: Vec<_> = phases
        .into_iter()
        .enumerate()
        .map(|(number, phase)| node(number, phase, None))
        .collect();
    let expected = [
        "False RolloutInProgress: 1/4 updated; 2 staged, 1 draining",
        "False Healthy: No node has a fault",
    ];
    assert_eq!(says(&pool(|_| {}), &nodes), expected);
}

#[test]
fn a_pool_that_offers_nothing_names_the_field() {
    use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
    for (pool, reason, field) in [
        (
            pool(|spec| spec.rollout.paused = true),
            "Paused",
            "spec.rollout.paused",
        ),
        (
            pool(|spec| spec.rollout.max_unavailable = IntOrString::Int(0)),
            "NoSlots",
            "spec.rollout.maxUnavailable",
        ),
        (
            pool(|spec| spec.health.soak = "long".into()),
            "InvalidSpec",
            "spec.health.soak",
        ),
    ] {
        let [up_to_date, _] = says(&pool, &[node(0, Phase::Staged, None)]);
        assert!(
            up_to_date.starts_with(&format!("False {reason}:")) && up_to_date.contains(field),
            "{up_to_date}"
        );
    }
}

#[test]
fn only_a_readable_report_from_this_boot_and_on_this_revision_counts_as_updated() {
    let (pool, updated) = (pool(|_| {}), || node(0, Phase::UpToDate, None));
    assert_eq!(says(&pool, &[updated()])[0], "True AllUpdated: 1/1 updated");
    let elsewhere = Report {
        revision: None,
        ..updated().report.get().cloned().unwrap()
    };
    for doubtful in [
        NodeView {
            report: Reported::Nothing,
            ..updated()
        },
        NodeView {
            report: Reported::parse(Some("{")),
            ..updated()
        },
        NodeView {
            report: Reported::Report(elsewhere.into()),
            ..updated()
        },
        NodeView {
            boot_id: "later".into(),
            ..updated()
        },
        node(0, Phase::Unknown, None),
    ] {
        assert!(
            says(&pool, std::slice::from_ref(&doubtful))[0].starts_with("False"),
            "{doubtful:?}"
        );
    }
}

#[test]
fn a_status_is_written_once_whatever_the_order_of_the_cache() {
    let mut pool = pool(|_| {});
    let mut nodes = [0, 1].map(|number| {
        node(
            number,
            Phase::Staged,
            Some(Fault::new(Reason::DrainTimeout, "a budget")),
        )
    });
    pool.status = status(&pool, &nodes).unwrap();
    nodes.reverse();
    assert_eq!(
        (status(&pool, &nodes), pool.status.observed_generation),
        (None, 3)
    );
}

#[test]
fn a_thousand_degraded_nodes_fit_the_limit_and_no_reason_hides_another() {
    use Reason::*;
    let reasons = [
        BootcUnavailable,
        StagingFailed,
        CannotLock,
        DrainTimeout,
        RebootRefused,
        TargetNotBooted,
        HealthCheckFailed,
        RollbackFailed,
        RecordUnreadable,
    ];
    let degraded = |number: usize| {
        let fault = Fault::new(
            reasons[number % reasons.len()].clone(),
            "long words ".repeat(500),
        );
        let name = format!("ip-10-0-{number}.eu-central-1.compute.internal");
        NodeView {
            name,
            ..node(number, Phase::Staged, Some(fault))
        }
    };
    let nodes: Vec<_> = (0..1000).map(degraded).collect();
    let status = status(&pool(|_| {}), &nodes).unwrap();
    assert_eq!(status.degraded_count, 1000);
    assert!(
        status
            .conditions
            .iter()
            .all(|condition| condition.message.chars().count() <= MESSAGE_LIMIT)
    );
    for reason in reasons {
        assert!(
            status.conditions[1]
                .message
                .contains(&format!("{reason} on ip-")),
            "{reason} is hidden"
        );
    }
}
