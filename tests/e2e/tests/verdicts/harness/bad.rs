//! The one right outcome of a bad image.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use e2e::timeline::Timeline;
use e2e::{holds, mentions, same, stays, text};
use serde_json::json;

use super::app::{APP, is_leaving};
use super::{Case, NEW, OLD};

/// The time in which the coordinator hears of a trouble and withdraws the slots, on a busy machine.
const REACTION: Duration = Duration::from_secs(3);
/// One boot of the image, and one more where the reboot alone may have been the cure.
const MOST_TRIES: usize = 2;

impl Case {
    /// The pool is stopped, as [`Case::wait_stopped`] has it. And setting the old image again leaves nothing behind.
    pub fn ends_stopped(mut self, cause: &str) -> Result<()> {
        self.wait_stopped(cause)?;
        self.set_old_image()?;
        self.ends_restored()
    }

    /// Waits until the pool is `Stalled` for good, its status names `cause`, and the application is whole again. Fails if
    /// the pool was ever `Ready` on the image, or a further node committed once the trouble had shown.
    pub fn wait_stopped(&mut self, cause: &str) -> Result<()> {
        let stopped = self.wait("the image to be stopped", |case| {
            match case.is_unbreached() {
                Ok(()) => case.is_at_rest().map(Ok),
                Err(breach) => Ok(Err(breach)),
            }
        });
        stopped
            .flatten()
            .and_then(|()| self.confirm_stop(cause))
            .with_context(|| self.story())
    }

    pub fn set_old_image(&self) -> Result<()> {
        let old = json!({"image": {"ref": self.scene.lab.first_image()?}});
        let mut pools = self.later_pools.iter().rev().chain([&self.scene.pool]);
        pools.try_for_each(|pool| pool.edit(old.clone()))
    }

    /// Waits until every node is on the old image, and asks the observer.
    pub fn ends_restored(mut self) -> Result<()> {
        self.wait("every node to be on the old image", |case| {
            for node in &case.scene.nodes {
                same(node.host.booted_tag()?, OLD)?;
            }
            case.scene.pool.message("UpToDate", "AllUpdated").map(drop)
        })?;
        self.finish()
    }

    fn confirm_stop(&mut self, cause: &str) -> Result<()> {
        stays("the pool stays stopped", || self.is_at_rest())?;
        let status = self.scene.pool.status()?;
        let messages = status
            .conditions
            .iter()
            .map(|condition| condition.message.as_str());
        mentions(&Vec::from_iter(messages).join("\n"), &[cause])?;

        self.catch_up()?;
        self.is_unbreached()?;
        let timeline = Timeline::of(self.digest()?, &self.changes);
        let trouble = timeline.trouble().context("no trouble has shown")?;
        let late = timeline.commits_after(trouble + REACTION);
        ensure!(
            late.is_empty(),
            "these committed so long after the trouble had shown and {REACTION:?} had passed: {late:?}"
        );
        Ok(())
    }

    fn is_at_rest(&self) -> Result<()> {
        self.scene.pool.stall()?;
        let mut restored = Vec::new();
        for node in &self.scene.nodes {
            let phase = node.report()?.phase;
            ensure!(!phase.is_disruptive(), "{} is {phase}", node.name);
            if node.host.booted_tag()? == OLD {
                restored.push(node.name.as_str());
            }
        }
        // A pod on the bad image can be Ready between two crashes.
        let pods = self.scene.workloads.pods(APP)?;
        let working = pods.iter().filter(|pod| {
            holds(pod, "Ready")
                && !is_leaving(pod)
                && restored.contains(&text(&pod["spec"]["nodeName"]))
        });
        let working = working.count();
        ensure!(
            working >= self.whole,
            "{working} pods work, and {} did",
            self.whole
        );
        Ok(())
    }

    /// Fails on what no later event can mend.
    fn is_unbreached(&self) -> Result<()> {
        let digest = self.digest()?;
        for change in self.changes_of("RolloutPool") {
            let pool = &change.object;
            ensure!(
                pool["status"]["targetDigest"] != digest
                    || pool["status"]["nodeCount"] == 0
                    || !holds(pool, "Ready"),
                "{} was Ready on the image",
                pool["metadata"]["name"]
            );
        }
        for node in &self.scene.nodes {
            let boots = node.host.booted_tags()?;
            let tries = boots.iter().filter(|tag| *tag == NEW).count();
            ensure!(tries <= MOST_TRIES, "{} has booted {boots:?}", node.name);
        }
        Ok(())
    }
}
