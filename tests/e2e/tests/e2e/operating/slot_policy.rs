//! What the admission policy lets an agent do to the verdict's marks on a slot.

use anyhow::Result;
use e2e::{LEASES, Rules, Scene, mentions, until};
use serde_json::{Value, json};

const TRIAL: &str = "bootc-rollout.dev/trial";
const FAILS_ELSEWHERE: &str = "bootc-rollout.dev/fails-elsewhere";

#[test]
fn an_agent_keeps_the_marks_of_the_verdict_and_may_only_clear_what_fails_elsewhere() -> Result<()> {
    let scene = Scene::shared(0)?;
    // The coordinator leaves Leases of such names alone.
    let [marked, plain] = ["marked", "plain"].map(|end| format!("{}-{end}", scene.pool.name));
    let marks = json!({TRIAL: "1", FAILS_ELSEWHERE: "the kubelet"});
    for (name, annotations) in [(&marked, &marks), (&plain, &Value::Null)] {
        let lease = json!({"metadata": {"name": name, "annotations": annotations}, "spec": {}});
        scene.api.create(LEASES, &lease)?;
    }
    let take = |name: &str, annotations: Value| {
        let patch =
            json!({"metadata": {"annotations": annotations}, "spec": {"holderIdentity": "n1"}});
        scene.lab.kubectl(&[
            "patch",
            "lease",
            name,
            "--namespace=bootc-rollout",
            "--as=system:serviceaccount:bootc-rollout:agent",
            "--dry-run=server",
            "--type=merge",
            &format!("--patch={patch}"),
        ])
    };
    for (name, annotations) in [
        (&plain, json!({TRIAL: "1"})),
        (&plain, json!({FAILS_ELSEWHERE: "the kubelet"})),
        (&marked, json!({TRIAL: "2"})),
        (&marked, json!({TRIAL: null})),
        (&marked, json!({FAILS_ELSEWHERE: "the kubelet,the network"})),
    ] {
        until(&format!("{annotations} to be refused"), || {
            let said = take(name, annotations.clone()).unwrap_or_else(|error| format!("{error:#}"));
            mentions(&said, &["the terms or the coordinator's marks"])
        })?;
    }
    take(&marked, marks)?;
    take(&marked, json!({FAILS_ELSEWHERE: null}))?;
    for name in [&marked, &plain] {
        scene.api.delete(LEASES, name)?;
    }
    scene.finish(Rules::untouched())
}
