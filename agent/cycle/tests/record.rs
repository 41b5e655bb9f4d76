//! `state-1.json` is frozen: the agent of every later image has to read it.

use bootc_rollout_cycle::record::Record;
use serde_json::{Value, json};

const SAMPLE: &str = include_str!("state-1.json");

fn read(value: &Value) -> Result<Record, String> {
    Record::from_json(value.to_string().as_bytes())
}

fn sample() -> Value {
    serde_json::from_str(SAMPLE).expect("JSON")
}

fn contains(whole: &Value, part: &Value) -> bool {
    part.as_object().map_or(whole == part, |fields| {
        fields
            .iter()
            .all(|(key, value)| contains(&whole[key], value))
    })
}

/// After a rollback, the previous agent reads what this one wrote.
#[test]
fn a_record_of_format_1_is_read_and_written_back_in_full() {
    let written = serde_json::from_slice(&read(&sample()).unwrap().to_json().unwrap()).unwrap();
    assert!(contains(&written, &sample()), "{written:#}");
}

#[test]
fn fields_and_reasons_of_a_newer_agent_are_passed_over() {
    let mut newer = sample();
    for path in [
        "",
        "/claim",
        "/attempt",
        "/attempt/drain",
        "/trial",
        "/trial/health",
        "/trial/before",
    ] {
        newer.pointer_mut(path).unwrap()["novelty"] = json!({"a": [1]});
    }
    assert_eq!(read(&newer), read(&sample()));
    newer["trial"]["failure"]["reason"] = "Novel".into();
    assert_eq!(
        read(&newer)
            .unwrap()
            .cycle()
            .failure()
            .unwrap()
            .reason
            .to_string(),
        "Novel"
    );
}

#[test]
fn a_record_that_is_cut_short_empty_or_of_another_format_is_refused() {
    for length in 0..SAMPLE.trim_end().len() {
        assert!(
            Record::from_json(&SAMPLE.as_bytes()[..length]).is_err(),
            "{length}"
        );
    }
    assert!(read(&json!({"format": 1})).unwrap_err().contains("no boot"));
    assert!(
        read(&json!({"format": 2, "boot": "b/0"}))
            .unwrap_err()
            .contains("format 2")
    );
}
