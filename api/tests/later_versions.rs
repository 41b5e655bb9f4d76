//! What a later version has written costs a reader only the values that it does not know.

use bootc_rollout_api::status::Outcome;
use bootc_rollout_api::{Pool, level, names};
use kube::core::DynamicObject;
use serde_json::{Value, json};

fn released_pool() -> Value {
    serde_json::from_str(include_str!("formats/35b0606/pool.json")).expect("the sample is JSON")
}

fn read(pool: &Value) -> Pool {
    serde_json::from_value::<DynamicObject>(pool.clone())
        .expect("an object")
        .into()
}

#[test]
fn a_field_of_the_status_that_cannot_be_read_leaves_the_others_whole() {
    let whole = json!(read(&released_pool()).status);
    let fields = released_pool()["status"].as_object().unwrap().clone();
    assert!(fields.len() > 15);
    for damaged in fields.keys() {
        let mut pool = released_pool();
        pool["status"][damaged] = json!([[{"later": true}]]);
        let found = json!(read(&pool).status);
        for other in fields.keys().filter(|other| *other != damaged) {
            assert_eq!(found[other], whole[other], "{other} is lost with {damaged}");
        }
    }
}

#[test]
fn an_unknown_outcome_leaves_the_rest_of_the_history() {
    let mut pool = released_pool();
    pool["status"]["history"][0]["outcome"] = json!("Abandoned");
    let mut expected = read(&released_pool()).status;
    expected.history[0].outcome = Outcome::Superseded;
    assert_eq!(read(&pool).status, expected);
}

#[test]
fn no_field_of_the_spec_and_no_default_needs_more_than_the_released_agent() {
    let plain = json!({"metadata": {"name": "a"}, "spec": {"nodeSelector": {}}});
    for pool in [released_pool(), plain] {
        assert_eq!(read(&pool).required_level(), level::LOWEST);
    }
}

#[test]
fn a_persons_undo_needs_this_agent_unless_the_pool_would_go_back_by_itself() {
    let [from, to] = ["a", "b"].map(|digit| format!("sha256:{}", digit.repeat(64)));
    let reference = format!("r.example/os@{from}");
    let request = format!("{to} from {reference} at 2027-01-31T06:00:00Z");
    let undone = json!({"from": from, "to": to, "ref": reference, "since": "2027-01-31T06:00:00Z", "cause": "", "request": request});
    for (on_halt, required) in [("Stay", level::OF_THIS_AGENT), ("Undo", level::LOWEST)] {
        let spec = json!({"nodeSelector": {}, "image": {"ref": reference}, "rollout": {"onHalt": on_halt}});
        let metadata = json!({"name": "a", "annotations": {names::UNDO: request}});
        let pool = read(&json!({"metadata": metadata, "spec": spec, "status": {"undone": undone}}));
        assert_eq!(
            (pool.undone().is_some(), pool.required_level()),
            (true, required)
        );
    }
}
