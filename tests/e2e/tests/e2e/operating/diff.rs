//! What an image changes, from the staged files to the plugin and the page.

use std::fmt::Write;

use anyhow::Result;
use e2e::{Rules, Scene, mentions, same};
use lab::Entry;
use rollout_api::names;
use serde_json::json;

use super::browser::Browser;
use super::{plugin, plugin_json};

const PACKAGES: usize = 1000;

fn image(scene: &Scene, tag: &str, version: u32) -> Result<String> {
    let mut status = String::new();
    for number in 0..PACKAGES {
        write!(
            status,
            "Package: p{number:04}\nStatus: install ok installed\nVersion: {version}-1\n\n"
        )?;
    }
    let entries = [
        Entry::file("usr/lib/sysimage/dpkg/status", status),
        Entry::file(format!("usr/lib/modules/6.{version}/vmlinuz"), "kernel"),
        Entry::file(
            "usr/lib/bootc/kargs.d/a.toml",
            format!("kargs = ['level={version}']"),
        ),
    ];
    scene.lab.image(tag, &entries)
}

#[test]
fn a_paused_pool_shows_what_its_image_changes_and_its_node_stays_small() -> Result<()> {
    let scene = Scene::alone(1)?;
    let (node, pool) = (scene.node(), &scene.pool);
    pool.roll_to(&image(&scene, "old", 1)?)?;
    pool.wait_updated(1)?;
    mentions(
        &plugin(&scene, &["diff", &pool.name])?,
        &["1 node, with nothing left"],
    )?;

    pool.roll_with(
        &image(&scene, "new", 2)?,
        json!({"rollout": {"paused": true}}),
    )?;
    let report = node.wait_report("have the changes", |report| report.changes.is_some())?;
    same(report.ran.len(), 2)?;
    let annotation = node.object()?["metadata"]["annotations"][names::REPORT].to_string();
    assert!(annotation.len() < 3000, "{annotation}");

    let shown = plugin(&scene, &["diff", &pool.name])?;
    let summary = "1000 changed, 0 added, 0 removed";
    mentions(
        &shown,
        &[
            &node.name,
            "KiB",
            "kernel 6.1 -> 6.2",
            "+level=2 -level=1",
            summary,
            "p0999 1-1 -> 2-1",
        ],
    )?;
    let document = plugin_json(&scene, &["diff", &pool.name])?;
    let packages = document["groups"][0]["changes"]["packages"].as_array();
    same(
        (packages.map(Vec::len), &document["warnings"]),
        (Some(PACKAGES), &json!([])),
    )?;

    let mut page = Browser::open(&scene.lab, "http://127.0.0.1:8080/")?;
    page.shows(
        ".diff",
        &["kernel 6.1 → 6.2", summary, "p0000", "lists them all"],
    )?;
    page.screenshot("diff")?;
    drop(page);
    scene.finish(Rules::reboots(1))
}
