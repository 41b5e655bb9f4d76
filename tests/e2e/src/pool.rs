//! A RolloutPool, made and read as a person would.

use anyhow::{Context, Result, ensure};
use rollout_api::status::{DEGRADED, READY, STALLED, UP_TO_DATE};
use rollout_api::{Digest, PoolStatus, Slot, names};
use serde_json::{Value, json};

use crate::api::{Api, LEASES, POOLS, items, merged};
use crate::wait::{same, until};

#[derive(Clone)]
pub struct Pool {
    api: Api,
    pub name: String,
}

impl Pool {
    /// A pool of the Nodes labelled `pool=NAME`, with no image and a short soak, and then with `spec` merged in. Its
    /// timeouts stay long, so that a busy machine fails no good image.
    pub fn create(api: &Api, name: &str, spec: Value) -> Result<Self> {
        let spec = merged(
            json!({"nodeSelector": {"matchLabels": {"pool": name}}, "health": {"soak": "1s"}}),
            &spec,
        );
        let kind = json!({"apiVersion": "bootc-rollout.dev/v1alpha1", "kind": "RolloutPool"});
        api.create(
            POOLS,
            &merged(kind, &json!({"metadata": {"name": name}, "spec": spec})),
        )?;
        Ok(Self {
            api: api.clone(),
            name: name.into(),
        })
    }

    /// Merges `spec` into the pool's.
    pub fn edit(&self, spec: Value) -> Result<()> {
        self.api
            .patch(POOLS, &self.name, &json!({"spec": spec}))
            .map(drop)
    }

    /// Sets the image, and gives nodes all the time that they may need to become healthy on it.
    pub fn roll_to(&self, image: &str) -> Result<()> {
        self.roll_with(image, json!({}))
    }

    /// The same, with more changes in the one write. A broken kubelet gets only a fifth of the timeout.
    pub fn roll_with(&self, image: &str, spec: Value) -> Result<()> {
        self.edit(merged(
            json!({"image": {"ref": image, "stagingSpread": "0s"}, "health": {"timeout": "1h"}}),
            &spec,
        ))
    }

    /// Ends the wait for a node that will never be healthy.
    pub fn lose_patience(&self) -> Result<()> {
        self.edit(json!({"health": {"timeout": "1s"}}))
    }

    pub fn pause(&self, paused: bool) -> Result<()> {
        self.edit(json!({"rollout": {"paused": paused}}))
    }

    pub fn retry(&self) -> Result<()> {
        let unique = self.api.get(POOLS, &self.name)?["metadata"]["resourceVersion"].take();
        self.api
            .patch(
                POOLS,
                &self.name,
                &json!({"metadata": {"annotations": {names::RETRY: unique}}}),
            )
            .map(drop)
    }

    pub fn delete(&self) -> Result<()> {
        self.api.delete(POOLS, &self.name)
    }

    /// Fails if the status is not about the current spec.
    pub fn status(&self) -> Result<PoolStatus> {
        let mut pool = self.api.get(POOLS, &self.name)?;
        ensure!(
            pool["status"]["observedGeneration"] == pool["metadata"]["generation"],
            "the status is out of date"
        );
        Ok(serde_json::from_value(pool["status"].take())?)
    }

    /// The message of a condition, if it has `reason` now.
    pub fn message(&self, kind: &str, reason: &str) -> Result<String> {
        let status = self.status()?;
        let condition = status
            .condition(kind)
            .with_context(|| format!("there is no condition {kind}"))?;
        ensure!(
            condition.reason == reason,
            "{kind} is {}: {}",
            condition.reason,
            condition.message
        );
        Ok(condition.message.clone())
    }

    /// Waits for the reason of `UpToDate`, and returns the message.
    pub fn wait_state(&self, reason: &str) -> Result<String> {
        until(&format!("pool {} to be {reason}", self.name), || {
            self.message(UP_TO_DATE, reason)
        })
    }

    /// Waits for the reason of `Degraded`, and returns the message.
    pub fn wait_health(&self, reason: &str) -> Result<String> {
        until(&format!("pool {} to be {reason}", self.name), || {
            self.message(DEGRADED, reason)
        })
    }

    /// Fails unless the pool is `Ready` now, which is once its image is judged.
    pub fn is_ready(&self) -> Result<()> {
        self.holds(READY).map(drop)
    }

    /// The reason and the message of `Stalled`, if that holds now.
    pub fn stall(&self) -> Result<String> {
        self.holds(STALLED)
    }

    fn holds(&self, kind: &str) -> Result<String> {
        let status = self.status()?;
        let condition = status
            .condition(kind)
            .with_context(|| format!("there is no condition {kind}"))?;
        let words = format!("{}: {}", condition.reason, condition.message);
        ensure!(condition.status == "True", "it is not {kind}, but {words}");
        Ok(words)
    }

    /// Waits until the pool has `members` members, all on its image, and no slot is held.
    pub fn wait_updated(&self, members: usize) -> Result<()> {
        until(&format!("pool {} to be up to date", self.name), || {
            self.message(UP_TO_DATE, "AllUpdated")?;
            same(self.status()?.members(), members)?;
            same(self.holders()?, [""; 0])
        })
    }

    pub fn slots(&self) -> Result<Vec<Slot>> {
        let leases = self
            .api
            .list(LEASES, &format!("{}={}", names::POOL, self.name))?;
        items(&leases["items"])
            .map(|lease| Ok(Slot::from_lease(serde_json::from_value(lease.clone())?)))
            .collect()
    }

    pub fn holders(&self) -> Result<Vec<String>> {
        Ok(self
            .slots()?
            .into_iter()
            .filter_map(|slot| Some(slot.holder?.name))
            .collect())
    }

    pub fn free_slots(&self) -> Result<Vec<Slot>> {
        let pool = self.api.get(POOLS, &self.name)?;
        let image = pool["spec"]["image"]["ref"].as_str();
        // The slots of the image before, or of none, stay until the coordinator catches up.
        let is_old = |slot: &Slot| match (image.map(Digest::of_reference), &slot.revision) {
            (Some(Some(digest)), Some(revision)) => revision.digest != Some(digest),
            (Some(None), Some(revision)) => revision.digest.is_none(),
            _ => false,
        };
        Ok(self
            .slots()?
            .into_iter()
            .filter(|it| !it.is_held() && !it.is_withdrawn() && !is_old(it))
            .collect())
    }

    pub fn wait_free_slots(&self, count: usize) -> Result<()> {
        until(&format!("{count} free slots in pool {}", self.name), || {
            same(self.free_slots()?.len(), count)
        })
    }
}
