//! What every case shares: a scene with short timeouts, an image `v2`, an application, and two outcomes.
//!
//! A case sets its cluster up, calls [`Case::roll_out`], adds its trouble, and ends with [`Case::ends_stopped`] or
//! [`Case::ends_unblamed`].

pub mod app;
mod bad;
mod good;
mod meanwhile;

use std::time::Duration;

use anyhow::{Context, Result};
use e2e::{Change, NODES, Node, POOLS, Pool, Rules, Scene, Watch, merged, patience, same, text};
use lab::Entry;
use rollout_api::{Phase, names};
use serde_json::{Value, json};

use self::app::{APP, App};
pub use self::good::Trials;
pub use self::meanwhile::Meanwhile;

const OLD: &str = "v1";
pub const NEW: &str = "v2";

pub struct Case {
    pub scene: Scene,
    /// The image under test.
    pub image: String,
    /// Further pools that are to take it, after the scene's.
    pub later_pools: Vec<Pool>,
    /// How many of the application's pods have to work again after a bad image.
    pub whole: usize,
    /// What the observer asks, apart from the numbers of reboots.
    pub rules: Rules,
    /// How often the case itself has cut the power of node 0.
    outages: usize,
    watch: Watch,
    /// Those of the scene's Nodes and pools, and of the application's pods.
    changes: Vec<Change>,
}

impl Case {
    /// A pool with only a selector, an image and short timeouts.
    pub fn default_pool(hosts: usize) -> Result<Self> {
        Self::in_scene(Scene::shared(hosts)?)
    }

    pub fn eager_pool(hosts: usize) -> Result<Self> {
        Self::default_pool(hosts)?.eager()
    }

    pub fn in_scene(scene: Scene) -> Result<Self> {
        scene.pool.edit(timeouts())?;
        Ok(Self {
            image: String::new(),
            later_pools: Vec::new(),
            whole: 0,
            rules: Rules::reboots(0),
            outages: 0,
            watch: Watch::start(&scene.api, &[NODES, POOLS, &scene.workloads.collection()])?,
            changes: Vec::new(),
            scene,
        })
    }

    /// Makes it the pool of `docs/start.md`, which is the quickest to undo.
    pub fn eager(self) -> Result<Self> {
        let steps = json!([{"updatedNodes": 1, "pause": "10s"}]);
        let rollout = json!({"steps": steps, "failureThreshold": 1, "onHalt": "Undo"});
        self.scene.pool.edit(json!({"rollout": rollout}))?;
        Ok(self)
    }

    /// Node 0 is the first to be updated.
    pub fn node(&self, index: usize) -> Node {
        self.scene.nodes[index].clone()
    }

    /// Starts the application, and waits until all its pods are Ready.
    pub fn deploy(&mut self, app: App) -> Result<()> {
        self.whole = app.replicas;
        app.create(&self.scene, APP)?;
        self.scene.workloads.wait_ready(APP, self.whole).map(drop)
    }

    /// Gives the pool `v1` plus `entries`, and returns once node 0 has begun.
    pub fn roll_out(&mut self, entries: &[Entry]) -> Result<()> {
        self.roll_out_with(entries, json!({}))
    }

    /// The same, with more changes in the one write.
    pub fn roll_out_with(&mut self, entries: &[Entry], spec: Value) -> Result<()> {
        self.image = self.scene.lab.image(NEW, entries)?;
        let others = self.scene.nodes[1..].to_vec();
        for node in &others {
            node.annotate(names::MANUAL_HOLD, Some("goes later"))?;
        }
        self.scene.pool.edit(merged(self.image_spec(), &spec))?;
        let first = self.node(0);
        self.wait("the first node to begin", |case| {
            same(case.scene.pool.holders()?, [first.name.as_str()])
        })?;
        others
            .iter()
            .try_for_each(|node| node.annotate(names::MANUAL_HOLD, None))
    }

    /// Adds a pool of `nodes` that wants the image too, once the pool made before it is done.
    pub fn add_dependent_pool(&mut self, suffix: &str, nodes: &[Node]) -> Result<()> {
        let before = self.later_pools.last().unwrap_or(&self.scene.pool);
        let depends = json!({"rollout": {"dependsOn": [{"name": before.name}]}});
        let pool = self.another_pool(suffix, &depends)?;
        for node in nodes {
            node.label("pool", Some(&pool.name))?;
        }
        self.later_pools.push(pool);
        Ok(())
    }

    /// A pool with the image and the short timeouts.
    pub fn another_pool(&self, suffix: &str, spec: &Value) -> Result<Pool> {
        let name = format!("{}-{suffix}", self.scene.workloads.namespace);
        let spec = merged(merged(timeouts(), &self.image_spec()), spec);
        Pool::create(&self.scene.api, &name, spec)
    }

    /// Takes the last node out of the pool and out of the observer's sight. Its host stays until the case ends.
    pub fn set_aside(&mut self) -> Result<Node> {
        let node = self.scene.set_aside()?;
        node.label("pool", None)?;
        Ok(node)
    }

    /// Waits until the host has started `count` times, its first start included.
    pub fn wait_boots(&mut self, index: usize, count: usize) -> Result<()> {
        let host = self.node(index).host;
        self.wait(&format!("start {count} of {}", host.name()), |_| {
            same(host.boots()?.min(count), count)
        })
    }

    /// Waits until the node has passed Verify on the image, and so is in probation.
    pub fn wait_verified(&mut self, index: usize) -> Result<()> {
        let node = self.node(index);
        self.wait(&format!("{} to be updated", node.name), |case| {
            let report = node.report()?;
            same(report.booted.as_ref(), Some(&case.image))?;
            same(report.phase, Phase::UpToDate)
        })
    }

    /// Waits until one of the application's pods is such.
    pub fn wait_pod(&mut self, what: &str, is_wanted: impl Fn(&Value) -> bool) -> Result<()> {
        self.wait(what, |case| {
            let pods = case.changes_of("Pod");
            same(pods.map(|change| &change.object).any(&is_wanted), true)
        })
    }

    /// Like `until`, but long enough for a doubt and its trials.
    pub fn wait<T>(&mut self, what: &str, mut check: impl FnMut(&Self) -> Result<T>) -> Result<T> {
        lab::wait_for(what, patience() * 3, || {
            self.catch_up()?;
            check(self)
        })
    }

    fn catch_up(&mut self) -> Result<()> {
        let prefix = format!("{}-", self.scene.workloads.namespace);
        for change in self.watch.unread()? {
            let metadata = &change.object["metadata"];
            let name = text(&metadata["name"]);
            let is_ours = match text(&change.object["kind"]) {
                "Node" => self.scene.nodes.iter().any(|node| node.name == name),
                "Pod" => metadata["labels"]["app"] == APP,
                _ => format!("{name}-").starts_with(&prefix),
            };
            if is_ours {
                self.changes.push(change);
            }
        }
        Ok(())
    }

    fn changes_of(&self, kind: &str) -> impl Iterator<Item = &Change> {
        let changes = self.changes.iter();
        changes.filter(move |change| change.object["kind"] == kind)
    }

    fn digest(&self) -> Result<&str> {
        let (_, digest) = self.image.split_once('@').context("no image is set")?;
        Ok(digest)
    }

    fn image_spec(&self) -> Value {
        json!({"image": {"ref": self.image, "stagingSpread": "0s"}})
    }

    /// Asks the observer, which must have seen every boot that the lab knows of.
    fn finish(self) -> Result<()> {
        let mut rules = self.rules;
        for (index, node) in self.scene.nodes.iter().enumerate() {
            let outages = if index == 0 { self.outages } else { 0 };
            rules = rules.reboots_of(&node.name, node.host.boots()? - 1 - outages);
        }
        self.scene.finish(rules)
    }

    /// The pool's stages and doubts, each with its time, for the message of a failure.
    fn story(&self) -> String {
        let mut lines: Vec<(Duration, String)> = Vec::new();
        let start = self.changes.first().map(|change| change.at);
        for change in self.changes_of("RolloutPool") {
            let status = &change.object["status"];
            let reasons = e2e::items(&status["conditions"])
                .map(|condition| {
                    format!(
                        "{}={}",
                        text(&condition["type"]),
                        text(&condition["reason"])
                    )
                })
                .filter(|pair| !pair.starts_with("Re"));
            let line = format!(
                "{} {}",
                Vec::from_iter(reasons).join(" "),
                status["verdict"]["doubts"]
            );
            if lines.last().is_none_or(|(_, last)| *last != line) {
                lines.push((change.at - start.unwrap_or(change.at), line));
            }
        }
        let lines = lines
            .iter()
            .map(|(at, line)| format!("{:4} s {line}", at.as_secs()));
        Vec::from_iter(lines).join("\n")
    }
}

/// Nothing else differs from the defaults.
fn timeouts() -> Value {
    json!({"health": {"timeout": "30s", "soak": "5s"}, "rollout": {"probation": "45s"}})
}

/// The files of a service that runs `script` in every boot. It must have no `$`, `%` or `'`.
pub fn service(name: &str, script: &str) -> [Entry; 2] {
    let path = format!("/usr/lib/systemd/system/{name}");
    let wanted = format!("/usr/lib/systemd/system/multi-user.target.wants/{name}");
    [
        Entry::file(&path, format!("[Service]\nExecStart=sh -c '{script}'\n")),
        Entry::symlink(wanted, path),
    ]
}
