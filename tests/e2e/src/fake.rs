//! A Node with no host, whose agent is played by the test.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use rollout_api::report::WaitReason;
use rollout_api::{Digest, Fault, Phase, Reason, Report, Retry, Slot, names};
use serde_json::json;

use crate::api::{Api, LEASES, NODES, text};
use crate::pool::Pool;
use crate::wait::{same, until};

const BOOT: &str = "first/0";
/// As often as the lab's kubelets.
const HEARTBEAT: Duration = Duration::from_secs(2);

pub struct FakeNode {
    api: Api,
    pool: Pool,
    uid: String,
    pub name: String,
    _kubelet: Option<Sender<()>>,
}

impl FakeNode {
    /// A member of `pool` that has not reported yet, and is not Ready.
    pub fn join(api: &Api, pool: &Pool, suffix: &str) -> Result<Self> {
        let name = format!("{}-{suffix}", pool.name);
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {"pool": pool.name}}});
        let uid = text(&api.create(NODES, &node)?["metadata"]["uid"]).into();
        Ok(Self {
            api: api.clone(),
            pool: pool.clone(),
            uid,
            name,
            _kubelet: None,
        })
    }

    /// The same, but Ready for as long as it lives.
    pub fn join_ready(api: &Api, pool: &Pool, suffix: &str) -> Result<Self> {
        let node = Self::join(api, pool, suffix)?;
        let kubelet = node.keep_ready();
        until("the Node to be Ready", || {
            same(
                text(&api.get(NODES, &node.name)?["status"]["conditions"][0]["status"]),
                "True",
            )
        })?;
        Ok(Self {
            _kubelet: Some(kubelet),
            ..node
        })
    }

    /// An image that is in no registry. Images with different digits differ.
    pub fn image(digit: char) -> String {
        format!("lab.invalid/os@sha256:{}", digit.to_string().repeat(64))
    }

    /// Reports on the pool's current image.
    pub fn report(&self, phase: Phase, fault: Option<Reason>) -> Result<()> {
        self.annotate(
            names::REPORT,
            &json!(self.new_report(phase, fault)?).to_string(),
        )
    }

    /// The same, with the image that it runs. Only a member that is known to need the pool's image starts a verdict.
    pub fn report_from(&self, booted: &str, phase: Phase) -> Result<()> {
        let report = Report {
            booted: Some(booted.into()),
            ..self.new_report(phase, None)?
        };
        self.annotate(names::REPORT, &json!(report).to_string())
    }

    fn new_report(&self, phase: Phase, fault: Option<Reason>) -> Result<Report> {
        let status = until("the pool's status", || self.pool.status())?;
        let revision: Option<Digest> = status.target_digest.and_then(|digest| digest.parse().ok());
        Ok(Report {
            failed: revision
                .iter()
                .filter(|_| fault.is_some())
                .cloned()
                .collect(),
            agent_version: "0.0.0".into(),
            wait_reason: (phase == Phase::Staged && fault.is_none())
                .then_some(WaitReason::FreeSlot),
            fault: fault.map(|reason| Fault::new(reason, "made up")),
            ..Report::new(&self.pool.name, revision.map(Into::into), phase, BOOT)
        })
    }

    /// Plays the kubelet too, until the result is dropped.
    pub fn keep_ready(&self) -> Sender<()> {
        let (alive, dropped) = mpsc::channel();
        let (api, name) = (self.api.clone(), self.name.clone());
        thread::spawn(move || {
            loop {
                let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": Timestamp::now()});
                // The next heartbeat makes up for one that is lost.
                let _ = api.patch_status(NODES, &name, &json!({"status": {"conditions": [ready]}}));
                if dropped.recv_timeout(HEARTBEAT) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        });
        alive
    }

    pub fn annotate(&self, key: &str, value: &str) -> Result<()> {
        self.api
            .patch(
                NODES,
                &self.name,
                &json!({"metadata": {"annotations": {key: value}}}),
            )
            .map(drop)
    }

    /// Waits in line first, as a ticket is only for a node that does.
    pub fn take(&self) -> Result<()> {
        self.report(Phase::Staged, None)?;
        until(&format!("{} to take a slot", self.name), || {
            let is_ours = |slot: &Slot| {
                slot.terms
                    .node
                    .as_ref()
                    .is_none_or(|name| *name == self.name)
            };
            let slot = self
                .pool
                .free_slots()?
                .into_iter()
                .rfind(is_ours)
                .context("no slot is free")?;
            self.write(&slot.taken(&self.name, &self.uid))
        })?;
        self.report(Phase::Draining, None)
    }

    pub fn commit(&self) -> Result<()> {
        self.change_slot(|slot| slot.committed_in(BOOT))?;
        self.report(Phase::Rebooting, None)
    }

    /// Finds the image bad, and keeps the slot.
    pub fn fail(&self) -> Result<()> {
        self.change_slot(|slot| slot.degraded_by(Reason::HealthCheckFailed, Retry::default()))?;
        self.report(Phase::Verifying, Some(Reason::HealthCheckFailed))
    }

    /// Finds the image good, and releases the slot.
    pub fn succeed(&self) -> Result<()> {
        self.report(Phase::UpToDate, None)?;
        self.change_slot(Slot::released)
    }

    pub fn delete(&self) -> Result<()> {
        self.api.delete(NODES, &self.name)
    }

    pub fn slot(&self) -> Result<Slot> {
        self.pool
            .slots()?
            .into_iter()
            .find(|slot| slot.is_held_by(&self.name))
            .context("it holds no slot")
    }

    /// The coordinator writes held slots too, so a conflict is tried again.
    fn change_slot(&self, change: impl Fn(&Slot) -> Slot) -> Result<()> {
        until(&format!("{} to write its slot", self.name), || {
            self.write(&change(&self.slot()?))
        })
    }

    fn write(&self, slot: &Slot) -> Result<()> {
        self.api
            .patch(LEASES, &slot.name, &slot.to_patch())
            .map(drop)
    }
}
