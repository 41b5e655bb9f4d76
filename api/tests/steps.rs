//! The steps of a pool can be edited in mid-rollout.

use bootc_rollout_api::{Pool, PoolStatus};
use kube::core::DynamicObject;
use serde_json::{Value, json};

fn pool(steps: &[Value], status: &PoolStatus) -> Pool {
    let image = json!({"ref": format!("r.example/os@sha256:{}", "a".repeat(64))});
    let spec = json!({"nodeSelector": {}, "image": image, "rollout": {"steps": steps}});
    let object = json!({"metadata": {"name": "a"}, "spec": spec, "status": status});
    serde_json::from_value::<DynamicObject>(object)
        .expect("an object")
        .into()
}

/// The status once the current step has passed.
fn pass(pool: &Pool) -> PoolStatus {
    let steps = &pool.settings.as_ref().expect("a valid spec").rules.steps;
    let passed = pool
        .steps()
        .zip(pool.step())
        .map(|(progress, index)| progress.after(steps, index));
    PoolStatus {
        steps: passed,
        ..pool.status.clone()
    }
}

fn any_steps(rng: &mut fastrand::Rng) -> Vec<Value> {
    let sizes = Vec::from_iter((1..6).filter(|_| rng.bool()));
    sizes
        .iter()
        .map(|nodes| json!({"updatedNodes": nodes, "approval": rng.bool()}))
        .collect()
}

#[test]
fn however_the_list_is_edited_no_approval_is_skipped_and_none_counts_twice() {
    let mut approvals_seen = 0;
    for seed in 0..500 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (mut steps, mut status) = (any_steps(rng), PoolStatus::default());
        let (mut approved_sizes, mut values) = (Vec::new(), Vec::new());
        for _ in 0..10 {
            if rng.bool() {
                steps = any_steps(rng);
            }
            let pool = pool(&steps, &status);
            for step in steps.iter().take(pool.step().unwrap_or(steps.len())) {
                assert!(
                    step["approval"] == false || approved_sizes.contains(&step["updatedNodes"]),
                    "seed {seed}"
                );
            }
            let Some(index) = pool.step() else { continue };
            if let Some(value) = pool.approval() {
                assert!(
                    !values.contains(&value),
                    "seed {seed}: {value} was given before"
                );
                values.push(value);
                approved_sizes.push(steps[index]["updatedNodes"].clone());
            }
            status = pass(&pool);
        }
        approvals_seen += values.len();
    }
    assert!(approvals_seen > 500, "{approvals_seen}");
}

#[test]
fn a_status_that_has_only_the_count_keeps_its_place() {
    let steps = [
        json!({"updatedNodes": 1}),
        json!({"updatedNodes": 2, "approval": true}),
    ];
    let mut status = pass(&pool(&steps, &PoolStatus::default()));
    status
        .steps
        .iter_mut()
        .for_each(|steps| steps.passed_steps = None);
    let pool = pool(&steps, &status);
    assert_eq!(pool.step(), Some(1));
    assert!(pool.approval().unwrap().ends_with(" step 2"));
}
