//! The records of commit 35b0606 open whole, as today's agent finishes the cycle that the released
//! one began. That commit's code wrote the samples in `35b0606`, and they are frozen. `idle.json`
//! has every field outside the cycle, and the others every field of their state.

#[path = "../../../api/tests/formats/kept.rs"]
mod kept;

use bootc_rollout_cycle::record::Record;
use bootc_rollout_cycle::state::{Cycle, Rollback, Running, Service, TargetRun};
use serde_json::Value;

/// Fails if writing the record again would lose anything, which the released agent needs after a
/// rollback.
fn open(name: &str) -> Cycle {
    let sample = std::fs::read(format!(
        "{}/tests/35b0606/{name}.json",
        env!("CARGO_MANIFEST_DIR")
    ))
    .expect(name);
    let record = Record::from_json(&sample).expect(name);
    let parse = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).expect("JSON");
    assert_eq!(
        kept::lost(&parse(&sample), &parse(&record.to_json().expect(name))),
        [""; 0],
        "in {name}"
    );
    record.cycle().clone()
}

/// Whether the target is booted, and whether the node has pods.
fn standing(cycle: &Cycle) -> Option<(Running, Service)> {
    cycle.check().map(|check| (check.running, check.service))
}

#[test]
fn a_released_record_of_an_idle_node_opens_whole() {
    assert_eq!(open("idle"), Cycle::Idle);
}

#[test]
fn a_released_record_from_before_the_reboot_opens_whole_in_its_state() {
    assert!(matches!(open("draining"), Cycle::Draining(attempt) if attempt.earlier.is_none()));
    assert!(matches!(open("committed"), Cycle::Committed(..)));
    assert!(matches!(open("disarming"), Cycle::Disarming(..)));

    let second_try = open("draining-again");
    assert!(matches!(second_try, Cycle::Draining(_)));
    assert_eq!(
        standing(&second_try),
        Some((Running::Other(TargetRun::OneTryLeft), Service::Drained))
    );
}

#[test]
fn a_released_record_from_verify_opens_whole_in_its_state() {
    for (name, expected) in [
        (
            "verifying",
            (Running::Unknown(TargetRun::Never), Service::Drained),
        ),
        ("verifying-in-service", (Running::Target, Service::Opened)),
    ] {
        let cycle = open(name);
        assert!(matches!(cycle, Cycle::Verifying(_)), "{name}");
        assert_eq!(standing(&cycle), Some(expected));
    }
}

#[test]
fn a_released_record_of_a_failure_opens_whole_in_its_state() {
    assert!(matches!(
        open("rolling-back"),
        Cycle::RollingBack(.., Rollback::Started)
    ));
    assert!(matches!(
        open("rollback-queued"),
        Cycle::RollingBack(.., Rollback::Queued)
    ));
    for (name, expected) in [
        (
            "rolled-back",
            (Running::Other(TargetRun::Earlier), Service::Restored),
        ),
        (
            "failed-operation",
            (Running::Other(TargetRun::Never), Service::Undrained),
        ),
    ] {
        let cycle = open(name);
        assert!(matches!(cycle, Cycle::Failed(..)), "{name}");
        assert_eq!(standing(&cycle), Some(expected));
    }
}
