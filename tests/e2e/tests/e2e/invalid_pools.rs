//! A wrong pool is refused, or says which field is wrong. Either way it reboots nothing.

use anyhow::Result;
use e2e::{FakeNode, Pool, Rules, Scene, mentions, same, stays};
use serde_json::json;

#[test]
fn the_api_server_refuses_a_malformed_pool_and_names_the_field() -> Result<()> {
    let scene = Scene::shared(0)?;
    let name = format!("{}-wrong", scene.pool.name);
    for (spec, field) in [
        (json!({"nodeSelector": null}), "spec.nodeSelector"),
        (json!({"image": {}}), "spec.image.ref"),
        (json!({"image": {"ref": "lab.invalid/os@sha256:short"}}), "spec.image.ref"),
        (json!({"image": {"ref": FakeNode::image('a'), "stagingSpread": "soon"}}), "spec.image.stagingSpread"),
        (json!({"rollout": {"maxUnavailable": -1}}), "spec.rollout.maxUnavailable"),
        (json!({"rollout": {"maxUnavailable": "101%"}}), "spec.rollout.maxUnavailable"),
        (json!({"rollout": {"failureThreshold": 0}}), "spec.rollout.failureThreshold"),
        (json!({"drain": {"timeout": "30"}}), "spec.drain.timeout"),
        (json!({"drain": {"policy": "Force"}}), "spec.drain.policy"),
        (json!({"health": {"failurePolicy": "rollback"}}), "spec.health.failurePolicy"),
    ] {
        let refusal = Pool::create(&scene.api, &name, spec).err().expect(field);
        mentions(&format!("{refusal:#}"), &["422", field])?;
    }
    let refusal = Pool::create(&scene.api, &"a".repeat(64), json!({})).err().expect("a long name");
    mentions(&format!("{refusal:#}"), &["at most 63 characters"])?;
    scene.finish(Rules::untouched())
}

#[test]
fn what_the_api_server_cannot_check_shows_as_invalid_spec_and_reboots_nothing() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, pool, image) = (scene.node(), &scene.pool, scene.image("v2")?);
    let no_values = json!([{"matchExpressions": [{"key": "app", "operator": "In"}]}]);
    for (spec, field) in [
        (json!({"health": {"units": ["kubelet"]}}), "spec.health.units[0]"),
        (json!({"drain": {"skipPodSelectors": no_values}}), "spec.drain.skipPodSelectors[0]"),
        (json!({"drain": {"skipPodSelectors": null, "timeout": "0s"}}), "spec.drain.timeout"),
    ] {
        pool.roll_with(&image, spec)?;
        mentions(&pool.wait_health("InvalidSpec")?, &[field])?;
        mentions(&pool.wait_state("InvalidSpec")?, &[field])?;
        node.wait_status_line(&[field])?;
    }
    stays("no slot is offered", || same(pool.slots()?, []))?;
    assert_eq!(node.bootc_calls("bootc switch")?, 0);
    scene.finish(Rules::untouched())
}
