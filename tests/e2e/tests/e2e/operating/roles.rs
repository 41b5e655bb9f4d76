//! The viewer and the operator, and the record of what they do.

use anyhow::{Context, Result};
use e2e::{FakeNode, Rules, Scene, items, mentions, same, text, until};
use rollout_api::names;
use serde_json::{Value, json};

use super::{deployed, plugin, plugin_json, refusal, undone_to};

/// Binds the role to a user of this scene, and returns the flag with which kubectl acts as that user.
fn bind(scene: &Scene, role: &str) -> Result<String> {
    let user = format!("{}-{role}", scene.pool.name);
    let (role, subject) = (
        format!("--clusterrole=bootc-rollout-{role}"),
        format!("--user={user}"),
    );
    scene
        .lab
        .kubectl(&["create", "clusterrolebinding", &user, &role, &subject])?;
    let flag = format!("--as={user}");
    until("the role", || {
        plugin(scene, &["status", &scene.pool.name, &flag])
    })?;
    Ok(flag)
}

#[test]
fn an_operator_can_do_each_steering_action_and_each_is_recorded_by_name() -> Result<()> {
    let scene = Scene::shared(0)?;
    let [first, _second] = deployed(&scene)?;
    let (pool, as_operator) = (scene.pool.name.as_str(), bind(&scene, "operator")?);
    let user = format!("{pool}-operator");
    let steps = json!({"rollout": {"steps": [{"updatedNodes": 1, "approval": true}]}});
    scene.pool.roll_with(&FakeNode::image('b'), steps)?;
    first.take()?;
    first.commit()?;
    first.succeed()?;
    scene.pool.wait_state("WaitingForApproval")?;

    let node = first.name.as_str();
    let commands: [(&[&str], &str); 13] = [
        (&["approve", pool], "Approve"),
        (&["pause", pool], "Pause"),
        (&["resume", pool], "Resume"),
        (&["hold", node, "--reason=a backup"], "Hold"),
        (&["unhold", node], "Unhold"),
        (&["expedite", pool], "Expedite"),
        (&["expedite", pool, "--cancel"], "CancelExpedite"),
        (&["reboot", pool], "Reboot"),
        (&["reboot", pool, "--cancel"], "CancelReboot"),
        (&["reboot", node], "Reboot"),
        (&["retry", node], "Retry"),
        (&["undo", pool, "--yes"], "Undo"),
        (&["retry", pool], "Retry"),
    ];
    for (index, (command, action)) in commands.into_iter().enumerate() {
        plugin(&scene, &[command, &[&as_operator]].concat())?;
        until(&format!("the record of {command:?}"), || {
            let newest = plugin_json(&scene, &["history", pool])?["actions"][0].clone();
            let node = if command[1] == node {
                json!(node)
            } else {
                Value::Null
            };
            same(
                json!([
                    newest["number"],
                    newest["action"],
                    newest["by"],
                    newest["node"]
                ]),
                json!([index + 1, action, user, node]),
            )
        })?;
        if action == "Undo" {
            undone_to(&scene, 'a')?;
        }
    }
    let paused = format!("{user} paused the pool");
    mentions(&plugin(&scene, &["history", pool])?, &[&paused])?;
    let held = format!("{user} ");
    mentions(
        &plugin(&scene, &["history", node])?,
        &[&format!("Node {node}"), &held],
    )?;
    let ledger = [
        "get",
        "configmap",
        "-n",
        names::SYSTEM_NAMESPACE,
        &format!("ledger-{pool}"),
        "-o",
        "yaml",
    ];
    mentions(&scene.lab.kubectl(&ledger)?, &[&user])?;
    until("an Event of each action", || {
        let events = scene.api.list("/api/v1/namespaces/default/events", "")?;
        let ours =
            items(&events["items"]).filter(|event| text(&event["message"]).starts_with(&user));
        same(ours.count(), commands.len())
    })?;
    scene.finish(Rules::untouched())
}

#[test]
fn an_operator_can_do_nothing_else_and_nobody_can_act_in_another_name() -> Result<()> {
    let scene = Scene::shared(0)?;
    let [member] = deployed(&scene)?;
    let (pool, as_operator) = (scene.pool.name.as_str(), bind(&scene, "operator")?);
    let own = format!("{pool}-operator at 2027-01-01T00:00:00Z");
    let annotations = |annotations: Value| json!({"metadata": {"annotations": annotations}});
    let pause_by = |signature: &str| {
        annotations(json!({names::PAUSED: "true", "by.bootc-rollout.dev/paused": signature}))
    };
    let other_image = FakeNode::image('c');
    let (_, other_digest) = other_image.split_once('@').context("no digest")?;
    let undo = format!("{other_digest} from {}", FakeNode::image('a'));
    let (of_pool, of_node) = (
        format!("rolloutpool/{pool}"),
        format!("node/{}", member.name),
    );
    let refused = |flags: &[&str], object: &str, patch: &Value| {
        let patch = patch.to_string();
        let command = [&["patch", object, "--type=merge", "-p", &patch], flags].concat();
        let error = scene
            .lab
            .kubectl(&command)
            .err()
            .with_context(|| format!("{patch} was let through"))?;
        anyhow::Ok(format!("{error:#}"))
    };
    let (no_field, no_other, not_own) = ("no spec, label", "may only pause", "must be your own");
    for (object, patch, words) in [
        (
            &of_pool,
            json!({"spec": {"image": {"ref": other_image}}}),
            no_field,
        ),
        (
            &of_pool,
            json!({"spec": {"operation": {"id": "a", "unit": "a.service"}}}),
            no_field,
        ),
        (
            &of_pool,
            json!({"metadata": {"labels": {"a": "b"}}}),
            no_field,
        ),
        (
            &of_pool,
            json!({"metadata": {"finalizers": ["example.com/a"]}}),
            no_field,
        ),
        (&of_pool, annotations(json!({"a": "b"})), no_other),
        (
            &of_pool,
            annotations(json!({names::PAUSED: "true"})),
            "must sign",
        ),
        (
            &of_pool,
            annotations(json!({names::UNDO: undo, "by.bootc-rollout.dev/undo": own})),
            "the whole pool has run",
        ),
        (
            &of_pool,
            pause_by("another at 2027-01-01T00:00:00Z"),
            not_own,
        ),
        (
            &of_pool,
            pause_by(&format!("{own} at 2027-01-01T00:00:00Z")),
            not_own,
        ),
        (
            &of_node,
            json!({"metadata": {"labels": {"pool": "another"}}}),
            no_field,
        ),
        (
            &of_pool,
            pause_by(&(own.clone() + &"0".repeat(1024))),
            "at most 1024",
        ),
        (&of_node, json!({"spec": {"unschedulable": true}}), no_field),
        (
            &of_node,
            json!({"spec": {"taints": [{"key": "a", "effect": "NoExecute"}]}}),
            no_field,
        ),
        (
            &of_node,
            annotations(json!({names::REPORT: null})),
            no_other,
        ),
        (
            &of_node,
            annotations(json!({names::EXCLUDED: "true"})),
            no_other,
        ),
    ] {
        mentions(&refused(&[&as_operator], object, &patch)?, &[words])?;
    }
    mentions(&refused(&[], &of_pool, &pause_by(&own))?, &[not_own])?;
    plugin(&scene, &["pause", pool, &as_operator])?;
    let unsigned = annotations(json!({"by.bootc-rollout.dev/paused": null}));
    mentions(&refused(&[&as_operator], &of_pool, &unsigned)?, &[no_other])?;

    let as_viewer = bind(&scene, "viewer")?;
    for command in ["plan", "history", "explain"] {
        plugin(&scene, &[command, pool, &as_viewer])?;
    }
    mentions(
        &refusal(&scene, &["resume", pool, &as_viewer])?,
        &["forbidden"],
    )?;
    scene.finish(Rules::untouched())
}
