//! A ledger of a later version keeps its halts.

use bootc_rollout_plan::ledger::Ledger;
use k8s_openapi::serde_json::{Value, from_str, from_value, json};

#[test]
fn an_unknown_variant_costs_only_its_own_value() {
    let released: Value = from_str(include_str!("../../tests/35b0606/ledger.json")).unwrap();
    let mut later = released.clone();
    later["suspects"][0]["failures"][0]["stage"] = json!("Suspected");
    later["suspects"][0]["failures"][0]["reason"] = json!("TrialFailed");
    later["history"][0]["outcome"] = json!("Abandoned");
    later["gates"]["later"] = json!({"FlappingSince": "2027-01-31T06:00:00Z"});
    later["trial"] = json!({"node": "a"});
    let [released, later] = [released, later].map(|json| from_value::<Ledger>(json).unwrap());

    let halts = |ledger: &Ledger| {
        Vec::from_iter(
            ledger
                .failed_images
                .iter()
                .map(|image| (image.digest.clone(), image.halted, image.failures.len())),
        )
    };
    assert!(halts(&released).iter().any(|(_, is_halted, _)| *is_halted));
    assert_eq!(halts(&later), halts(&released));
    assert_eq!(
        (&later.good, &later.history[1..]),
        (&released.good, &released.history[1..])
    );
}
