//! A wrong pool is refused, or says which field is wrong. Either way it reboots nothing.

use anyhow::Result;
use e2e::{FakeNode, Pool, Rules, Scene, mentions, merged, same, stays};
use serde_json::{Value, json};

#[test]
fn the_api_server_refuses_a_malformed_pool_and_names_the_field() -> Result<()> {
    let scene = Scene::shared(0)?;
    let name = format!("{}-wrong", scene.pool.name);
    for (spec, field) in [
        (json!({"nodeSelector": null}), "spec.nodeSelector"),
        (json!({"image": {}}), "spec.image.ref"),
        (
            json!({"image": {"ref": "lab.invalid/os@sha256:short"}}),
            "spec.image.ref",
        ),
        (
            json!({"image": {"ref": FakeNode::image('a'), "stagingSpread": "soon"}}),
            "spec.image.stagingSpread",
        ),
        (
            json!({"rollout": {"maxUnavailable": -1}}),
            "spec.rollout.maxUnavailable",
        ),
        (
            json!({"rollout": {"maxUnavailable": "101%"}}),
            "spec.rollout.maxUnavailable",
        ),
        (
            json!({"rollout": {"failureThreshold": 0}}),
            "spec.rollout.failureThreshold",
        ),
        (json!({"drain": {"timeout": "30"}}), "spec.drain.timeout"),
        (json!({"drain": {"policy": "Force"}}), "spec.drain.policy"),
        (
            json!({"health": {"failurePolicy": "rollback"}}),
            "spec.health.failurePolicy",
        ),
    ] {
        let refusal = Pool::create(&scene.api, &name, spec).err().expect(field);
        mentions(&format!("{refusal:#}"), &["422", field])?;
    }
    let refusal = Pool::create(&scene.api, &"a".repeat(64), json!({}))
        .err()
        .expect("a long name");
    mentions(&format!("{refusal:#}"), &["at most 63 characters"])?;
    scene.finish(Rules::untouched())
}

#[test]
fn what_the_api_server_cannot_check_shows_as_invalid_spec_and_reboots_nothing() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, pool, image) = (scene.node(), &scene.pool, scene.image("v2")?);
    let no_values = json!([{"matchExpressions": [{"key": "app", "operator": "In"}]}]);
    for (spec, field) in [
        (
            json!({"health": {"units": ["kubelet"]}}),
            "spec.health.units[0]",
        ),
        (
            json!({"drain": {"skipPodSelectors": no_values}}),
            "spec.drain.skipPodSelectors[0]",
        ),
        (
            json!({"drain": {"skipPodSelectors": null, "timeout": "0s"}}),
            "spec.drain.timeout",
        ),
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

#[test]
fn each_wrong_rule_is_named_with_its_field_and_ordinary_spellings_work() -> Result<()> {
    let scene = Scene::shared(0)?;
    let (own, name) = (&scene.pool.name, format!("{}-wrong", scene.pool.name));
    scene
        .pool
        .edit(json!({"rollout": {"dependsOn": [{"name": name}]}}))?;
    let rollout = |key: &str, item: Value| json!({"rollout": {key: [item]}});
    let window = |changes| {
        rollout(
            "windows",
            merged(json!({"start": "9:00", "end": "17:00"}), &changes),
        )
    };
    let gate = |url: &str| {
        rollout(
            "gates",
            json!({"name": "a", "prometheus": {"url": url, "query": "up"}}),
        )
    };
    let image = FakeNode::image('a');
    for (spec, parts) in [
        (
            window(json!({"timeZone": "Europe/Atlantis"})),
            ["windows[0].timeZone", "Europe/Berlin"],
        ),
        (window(json!({"end": "09:00"})), ["windows[0].end", "empty"]),
        (window(json!({"days": []})), ["windows[0].days", "empty"]),
        (
            window(json!({"days": ["Mon-Fri"]})),
            ["windows[0].days", "Saturday or Sat"],
        ),
        (
            window(json!({"start": "9pm"})),
            ["windows[0].start", "22:30"],
        ),
        (
            rollout("dependsOn", json!({"name": own})),
            ["dependsOn[0].name", "wait for each other"],
        ),
        (
            rollout("dependsOn", json!({"name": "absent"})),
            ["dependsOn[0].name", "no pool"],
        ),
        (
            rollout("steps", json!({"updatedNodes": 1, "pause": "2 days"})),
            ["steps[0].pause", "1h30m"],
        ),
        (gate("prometheus:9090"), ["gates[0].prometheus.url", "http"]),
        (
            json!({"image": {"ref": image}, "pullSecretRef": {"name": "absent"}}),
            ["pullSecretRef", "no Secret absent"],
        ),
        (
            json!({"image": {"ref": "https://lab.invalid/os:v1"}}),
            ["spec.image.ref", "registry"],
        ),
        (
            json!({"image": {"ref": image, "pollInterval": "5"}}),
            ["spec.image.pollInterval", "1h30m"],
        ),
        (
            json!({"operation": {"id": "certs"}}),
            ["spec.operation", "unit"],
        ),
    ] {
        match Pool::create(&scene.api, &name, spec) {
            Err(refusal) => mentions(&format!("{refusal:#}"), &parts)?,
            Ok(pool) => {
                mentions(&pool.wait_state("InvalidSpec")?, &parts)?;
                pool.wait_free_slots(0)?;
                pool.delete()?;
            }
        }
    }
    let spec = merged(
        window(json!({"days": ["Sat", "sunday"]})),
        &json!({"drain": {"timeout": "1h30m"}}),
    );
    Pool::create(
        &scene.api,
        &name,
        merged(spec, &json!({"health": {"soak": "90s"}})),
    )?
    .wait_health("Healthy")?;
    scene.finish(Rules::untouched())
}
