//! A minimum age, freezes and soaks, on the real API server and registry.

use anyhow::{Context, Result};
use e2e::{POOLS, Rules, Scene, mentions, same, stays, until};
use serde_json::json;

use super::{plugin, plugin_json};

const SAMPLE: &str = include_str!("../../../../../config/samples/staging-to-production.yaml");

/// Only the sample's registry is replaced, and its waits for health are shortened afterwards.
#[test]
fn the_sample_takes_a_tag_through_staging_and_whoever_is_on_call_can_hurry_production() -> Result<()>
{
    let scene = Scene::alone(2)?;
    let (staging, production) = (&scene.nodes[0], &scene.nodes[1]);
    let image = scene.image("stable")?;
    let (repository, digest) = image.split_once('@').context("the image has no digest")?;
    scene
        .lab
        .apply(&SAMPLE.replace("registry.example.com/os", repository))?;
    for (node, pool) in [(staging, "staging"), (production, "production")] {
        let spec = json!({"rollout": {"probation": "1s"}, "health": {"soak": "1s"}});
        scene.api.patch(POOLS, pool, &json!({"spec": spec}))?;
        node.label("pool", Some(pool))?;
    }
    until("staging to be done", || {
        staging.booted(&["v1", "stable"])?;
        same(
            plugin_json(&scene, &["status", "staging"])?["pools"][0]["outcome"].as_str(),
            Some("Done"),
        )
    })?;
    let waiting = plugin(&scene, &["status", "production"])?;
    mentions(
        &waiting,
        &[
            "WaitingForMinAge",
            "is old enough at",
            "Waits",
            "expedite production --digest",
        ],
    )?;
    assert!(!waiting.contains("take up this revision"), "{waiting}");
    mentions(&plugin(&scene, &["plan", "production"])?, &["image.minAge"])?;
    mentions(
        &super::refusal(&scene, &["diff", "production"])?,
        &["old enough"],
    )?;
    let reboot = plugin(&scene, &["reboot", &production.name])?;
    assert!(
        reboot.contains("old enough") && !reboot.contains("expedite"),
        "{reboot}"
    );
    plugin(&scene, &["reboot", &production.name, "--cancel"])?;
    stays("production on its image", || production.booted(&["v1"]))?;

    plugin(
        &scene,
        &[
            "expedite",
            "production",
            "--as=first-on-call",
            "--as-group=on-call",
        ],
    )?;
    until("production to be updated", || {
        production.booted(&["v1", "stable"])
    })?;
    production.wait_phase(rollout_api::Phase::UpToDate)?;
    let history = plugin(&scene, &["history", "production", "-o", "wide"])?;
    mentions(
        &history,
        &[&format!("first-on-call expedited stable ({digest})")],
    )?;
    let ran =
        plugin_json(&scene, &["history", &format!("node/{}", production.name)])?["images"].take();
    assert!(
        ran[2].is_null() && ran[0]["until"].is_null() && ran[1]["until"] == ran[0]["since"],
        "{ran}"
    );
    mentions(
        digest,
        &[ran[0]["digest"].as_str().context("no image is listed")?],
    )?;
    scene.finish(Rules::reboots(1))
}

#[test]
fn a_bad_date_a_freeze_that_ends_first_and_a_bare_number_are_refused_by_name() -> Result<()> {
    let scene = Scene::shared(0)?;
    let freeze =
        |from: &str, until: &str| json!({"rollout": {"freezes": [{"from": from, "until": until}]}});
    let age = |age| json!({"image": {"ref": "lab.invalid/os:a", "minAge": age}});
    for (spec, field) in [
        (
            freeze("2027-02-30", "2027-03-01"),
            "spec.rollout.freezes[0].from",
        ),
        (
            freeze("2027-12-20", "3 January"),
            "spec.rollout.freezes[0].until",
        ),
        (
            freeze("2027-12-20", "2027-01-03"),
            "spec.rollout.freezes[0].until",
        ),
        (age(json!("72")), "spec.image.minAge"),
        (age(json!(72)), "spec.image.minAge"),
        (
            json!({"rollout": {"dependsOn": [{"name": "a", "soak": "24"}]}}),
            "spec.rollout.dependsOn[0].soak",
        ),
    ] {
        let error = scene.pool.edit(spec).err().context(field)?;
        mentions(&format!("{error:#}"), &[field])?;
    }
    scene.pool.edit(freeze("2027-12-20", "2027-12-20"))?;
    scene.finish(Rules::untouched())
}
