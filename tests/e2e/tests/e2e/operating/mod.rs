//! What an operator sees and does: the plugin, the cluster view, metrics, Events and the webhook.

mod aging;
mod announcements;
mod browser;
mod diff;
mod evidence;
mod morning;
mod page;
mod people;
mod plan;
mod roles;
mod safe_defaults;
mod slot_policy;
mod status;
mod steering;
mod view;
mod ways_out;

use std::ops::Deref;

use anyhow::{Context, Result, ensure};
use e2e::{FakeNode, NODES, Scene, merged, text, until};
use lab::{Background, Run};
use rollout_api::{Phase, names};
use serde_json::{Value, json};

/// How `status --watch` ends when the pool needs a person.
const STUCK: i32 = 3;
/// What a node could write to break out of a page, a terminal or a chat message.
const MARKUP: &str =
    "<img src=x onerror=\"document.title='taken'\"><b>bold</b> \u{1b}[2J\u{202e} <!channel>\nend";

/// A fake node that is Ready for as long as it lives.
struct Member {
    node: FakeNode,
}

impl Deref for Member {
    type Target = FakeNode;

    fn deref(&self) -> &FakeNode {
        &self.node
    }
}

impl Member {
    fn join(scene: &Scene, suffix: &str, phase: Option<Phase>) -> Result<Self> {
        let node = FakeNode::join_ready(&scene.api, &scene.pool, suffix)?;
        phase.map(|phase| node.report(phase, None)).transpose()?;
        Ok(Self { node })
    }

    /// Merges `changes` into its report.
    fn amend(&self, scene: &Scene, changes: Value) -> Result<()> {
        let report =
            serde_json::from_str(text(&annotation(scene, NODES, &self.name, names::REPORT)?))?;
        self.annotate(names::REPORT, &merged(report, &changes).to_string())
    }

    fn label(&self, scene: &Scene, key: &str, value: &str) -> Result<()> {
        scene
            .api
            .patch(
                NODES,
                &self.name,
                &json!({"metadata": {"labels": {key: value}}}),
            )
            .map(drop)
    }

    fn try_and_fail(&self) -> Result<()> {
        self.take()?;
        self.commit()?;
        self.fail()
    }
}

/// Members that have all had image `a`, in a pool with two slots.
fn deployed<const N: usize>(scene: &Scene) -> Result<[Member; N]> {
    scene.pool.roll_with(
        &FakeNode::image('a'),
        json!({"rollout": {"maxUnavailable": 2}}),
    )?;
    let members =
        (0..N).map(|number| Member::join(scene, &format!("n{number}"), Some(Phase::UpToDate)));
    let members: Vec<Member> = members.collect::<Result<_>>()?;
    scene.pool.wait_updated(N)?;
    members.try_into().ok().context("a member is missing")
}

/// Waits until the pool has taken up an undo to this image.
fn undone_to(scene: &Scene, image: char) -> Result<()> {
    until("the undo", || {
        let undone = scene
            .pool
            .status()?
            .undone
            .context("the pool is not undone")?;
        e2e::mentions(&FakeNode::image(image), &[&undone.to])
    })
}

fn annotation(scene: &Scene, collection: &str, name: &str, key: &str) -> Result<Value> {
    Ok(scene.api.get(collection, name)?["metadata"]["annotations"][key].take())
}

/// Runs the plugin through kubectl, and returns what it printed.
fn plugin(scene: &Scene, arguments: &[&str]) -> Result<String> {
    scene.lab.kubectl(&[&["bootc-rollout"], arguments].concat())
}

fn plugin_json(scene: &Scene, arguments: &[&str]) -> Result<Value> {
    Ok(serde_json::from_str(&plugin(
        scene,
        &[arguments, &["-o", "json"]].concat(),
    )?)?)
}

/// Fails unless the plugin exits 1 with one line on stderr, which it returns.
fn refusal(scene: &Scene, arguments: &[&str]) -> Result<String> {
    let output = scene
        .lab
        .kubectl_command()?
        .arg("bootc-rollout")
        .args(arguments)
        .output()?;
    let said = String::from_utf8(output.stderr)?;
    let is_clear =
        output.status.code() == Some(1) && said.lines().count() == 1 && output.stdout.is_empty();
    ensure!(
        is_clear,
        "{arguments:?} ended with {}: {said}",
        output.status
    );
    Ok(said)
}

/// Waits until `status` says all of `parts`, and returns its output.
fn status_says(scene: &Scene, parts: &[&str]) -> Result<String> {
    until("the plugin's status", || {
        let said = plugin(scene, &["status", &scene.pool.name])?;
        e2e::mentions(&said, parts).map(|()| said)
    })
}

struct Watch(Background);

impl Watch {
    fn start(scene: &Scene, flags: &[&str]) -> Result<Self> {
        let mut kubectl = scene.lab.kubectl_command()?;
        Ok(Self(
            kubectl
                .args(["bootc-rollout", "status", "--watch", &scene.pool.name])
                .args(flags)
                .background()?,
        ))
    }

    fn says(&self, parts: &[&str]) -> Result<()> {
        until("the watch's output", || {
            e2e::mentions(&self.0.lines().join("\n"), parts)
        })
    }

    fn code(&mut self) -> Result<i32> {
        until("the watch to end", || {
            self.0
                .status()?
                .and_then(|status| status.code())
                .context("it is running")
        })
    }
}
