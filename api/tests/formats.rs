//! Reports and Leases. The samples in `formats/` are frozen: every later version has to read them.

use bootc_rollout_api::slot::{Clock, Deadline, DegradedMark, Holder};
use bootc_rollout_api::{Phase, Reason, Reported, Retry, Slot, text};
use jiff::Timestamp;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

const REPORT: &str = include_str!("formats/report-1.json");
const LEASE: &str = include_str!("formats/lease-1.json");

fn parse(text: &str) -> Value {
    serde_json::from_str(text).expect("JSON")
}

fn slot(lease: Value) -> Slot {
    Slot::from_lease(serde_json::from_value(lease).expect("a Lease"))
}

/// RFC 7386.
fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(fields) = patch else {
        return *target = patch.clone();
    };
    let mut merged = target.as_object().cloned().unwrap_or_default();
    for (key, value) in fields {
        match value {
            Value::Null => drop(merged.remove(key)),
            _ => merge(merged.entry(key).or_insert(Value::Null), value),
        }
    }
    *target = merged.into();
}

#[test]
fn a_report_of_format_1_is_read_in_full() {
    assert_eq!(json!(Reported::parse(Some(REPORT)).get()), parse(REPORT));
}

#[test]
fn a_report_from_a_newer_agent_is_read_and_its_fault_kept() {
    let mut newer = parse(REPORT);
    merge(
        &mut newer,
        &json!({"zone": [1], "phase": "Operating", "fault": {"reason": "Novel", "unit": "a"}}),
    );
    let reported = Reported::parse(Some(&newer.to_string()));
    let report = reported.get().unwrap();
    assert_eq!(
        (report.phase, report.condition().reason.as_str()),
        (Phase::Unknown, "Novel")
    );
}

#[test]
fn a_report_cut_short_anywhere_is_unreadable() {
    for length in 0..REPORT.trim_end().len() {
        assert!(
            matches!(
                Reported::parse(Some(&REPORT[..length])),
                Reported::Unreadable(_)
            ),
            "{length}"
        );
    }
}

#[test]
fn a_lease_of_format_1_is_read_in_full() {
    let (mut lease, slot) = (parse(LEASE), slot(parse(LEASE)));
    assert_eq!(
        slot.holder,
        Some(Holder {
            name: "n1".into(),
            uid: Some("u1".into())
        })
    );
    assert_eq!(
        (slot.pool.as_str(), slot.pool_uid.as_deref(), slot.version),
        ("workers", Some("p1"), 42)
    );
    merge(&mut lease, &slot.to_patch());
    // The API server stores no such list.
    assert_eq!(
        lease["metadata"]
            .as_object_mut()
            .unwrap()
            .remove("managedFields"),
        Some(json!([{}]))
    );
    assert_eq!(lease, parse(LEASE));
}

#[test]
fn damage_to_a_lease_neither_frees_nor_opens_it() {
    let damaged = |key: &str, value: Value| {
        let mut lease = parse(LEASE);
        merge(
            &mut lease,
            &json!({"metadata": {"annotations": {"bootc-rollout.dev/withdrawn": null}}}),
        );
        merge(
            &mut lease,
            &json!({"metadata": {"annotations": {format!("bootc-rollout.dev/{key}"): value}}}),
        );
        Some(slot(lease)).filter(Slot::is_held).unwrap()
    };
    assert!(!damaged("clock", "?".into()).is_withdrawn());
    assert!(damaged("revision", "sha256:?".into()).is_withdrawn());
    assert!(damaged("holder-uid", Value::Null).is_withdrawn());
    assert!(damaged("withdrawn", "".into()).is_withdrawn());
    assert!(damaged("degraded", "".into()).degraded.is_some());
    assert!(
        damaged("degraded-after-retry", "{".into())
            .degraded
            .is_some()
    );
    assert_eq!(
        slot(json!({"metadata": {"name": "workers-slot-3"}})).pool,
        "workers"
    );
    assert_eq!(slot(json!({"metadata": {"name": "election"}})).pool, "");
}

prop_compose! {
    fn any_slot()(
        words in prop::array::uniform7(option::of("[a-z]{1,8}")),
        flags in any::<[bool; 4]>(),
        clock in option::of((0..3usize, 0..4_000_000_000i64)),
        fence in option::of(any::<u64>()),
    ) -> Slot {
        let [holder, uid, committed, degraded, withdrawn, pool, node] = words;
        let sample = slot(parse(LEASE));
        let reason = |other| if flags[3] { Reason::Other(other) } else { Reason::NodeDeleted };
        Slot {
            revision: sample.revision.clone().filter(|_| flags[0]),
            holder: holder.map(|name| Holder { name, uid }),
            degraded: degraded.map(|other| DegradedMark { reason: reason(other), retry: Retry { pool, node } }),
            clock: clock.map(|(deadline, second)| Clock {
                deadline: [Deadline::Drain, Deadline::Reboot, Deadline::Health][deadline],
                since: Timestamp::constant(second, 5),
            }),
            reoffered: flags[1],
            protected: flags[2],
            committed,
            withdrawn,
            fence,
            ..sample
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_patch_makes_any_lease_say_what_the_slot_says(earlier in any_slot(), later in any_slot()) {
        let mut lease = json!(earlier.to_lease());
        merge(&mut lease, &earlier.to_patch());
        merge(&mut lease, &later.to_patch());
        prop_assert_eq!(slot(lease), later);
    }

    #[test]
    fn clipped_text_is_one_short_tidy_line(text in "[a-c \t\n\u{1b}ä]{0,30}", limit in 5..40usize) {
        let clipped = text::clip(&text, limit);
        prop_assert!(clipped.chars().count() <= limit && !clipped.contains(char::is_control) && !clipped.contains("  "));
        prop_assert_eq!(clipped.trim(), &clipped);
    }
}
