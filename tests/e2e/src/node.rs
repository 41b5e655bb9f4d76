//! A host together with its Node.

use std::fs;

use anyhow::{Context, Result, ensure};
use lab::Host;
use rollout_api::{Phase, Reason, Report, names};
use serde_json::{Value, json};

use crate::api::{Api, NODES, holds, items, text};
use crate::wait::{mentions, same, until};

const AGENT: &str = "bootc-rollout.service";

#[derive(Clone)]
pub struct Node {
    api: Api,
    pub name: String,
    pub host: Host,
}

impl Node {
    pub fn new(api: &Api, host: Host) -> Self {
        Self {
            api: api.clone(),
            name: host.name(),
            host,
        }
    }

    pub fn object(&self) -> Result<Value> {
        self.api.get(NODES, &self.name)
    }

    pub fn patch(&self, patch: Value) -> Result<()> {
        self.api.patch(NODES, &self.name, &patch).map(drop)
    }

    pub fn patch_status(&self, status: Value) -> Result<()> {
        self.api
            .patch_status(NODES, &self.name, &json!({"status": status}))
            .map(drop)
    }

    /// `None` removes the label.
    pub fn label(&self, key: &str, value: Option<&str>) -> Result<()> {
        self.patch(json!({"metadata": {"labels": {key: value}}}))
    }

    /// `None` removes the annotation.
    pub fn annotate(&self, key: &str, value: Option<&str>) -> Result<()> {
        self.patch(json!({"metadata": {"annotations": {key: value}}}))
    }

    pub fn is_cordoned(&self) -> Result<bool> {
        Ok(self.object()?["spec"]["unschedulable"] == true)
    }

    pub fn report(&self) -> Result<Report> {
        let node = self.object()?;
        let report = node["metadata"]["annotations"][names::REPORT]
            .as_str()
            .context("there is no report")?;
        serde_json::from_str(report).with_context(|| format!("reading the report {report}"))
    }

    /// Waits until the kubelet has reported Ready in this boot, and pods may come.
    pub fn wait_ready(&self) -> Result<()> {
        until(&format!("{} to be Ready", self.name), || {
            let node = self.object()?;
            ensure!(
                holds(&node, "Ready"),
                "its conditions are {}",
                node["status"]["conditions"]
            );
            same(
                text(&node["status"]["nodeInfo"]["bootID"]),
                self.host.boot_id()?,
            )?;
            let mut taints = items(&node["spec"]["taints"]).map(|taint| text(&taint["key"]));
            let is_wanted =
                |key: &str| key.ends_with("/unschedulable") || key.ends_with("/control-plane");
            same(taints.find(|key| !is_wanted(key)), None)
        })
    }

    pub fn wait_phase(&self, phase: Phase) -> Result<Report> {
        self.wait_report(&format!("be {phase}"), |report| report.phase == phase)
    }

    /// Waits for a fault, and returns its message.
    pub fn wait_fault(&self, reason: Reason) -> Result<String> {
        let has_it = |report: &Report| {
            report
                .fault
                .as_ref()
                .is_some_and(|fault| fault.reason == reason)
        };
        Ok(self
            .wait_report(&format!("report {reason}"), has_it)?
            .fault
            .map(|it| it.message)
            .unwrap_or_default())
    }

    /// Waits until the node reports that it waits for something with all of `parts` in it.
    pub fn wait_blocked_on(&self, parts: &[&str]) -> Result<Report> {
        let is_blocked = |report: &Report| {
            report
                .waiting_for
                .as_ref()
                .is_some_and(|why| mentions(why, parts).is_ok())
        };
        self.wait_report(&format!("wait for {parts:?}"), is_blocked)
    }

    pub fn wait_report(&self, to: &str, is_wanted: impl Fn(&Report) -> bool) -> Result<Report> {
        until(&format!("{} to {to}", self.name), || {
            let report = self.report()?;
            ensure!(is_wanted(&report), "it reports {}", json!(report));
            Ok(report)
        })
    }

    /// Waits until the agent runs, with all of `parts` in its status line.
    pub fn wait_status_line(&self, parts: &[&str]) -> Result<()> {
        until(&format!("the status line of {}", self.name), || {
            let unit = self.host.exec(&[
                "systemctl",
                "show",
                "--property=ActiveState,StatusText",
                AGENT,
            ])?;
            mentions(&unit, &["ActiveState=active"]).and(mentions(&unit, parts))
        })
    }

    /// Runs `systemctl VERB` on the agent.
    pub fn agent(&self, verb: &str) -> Result<String> {
        self.host
            .exec(&["systemctl", verb, "--no-pager", "--full", AGENT])
    }

    pub fn agent_property(&self, name: &str) -> Result<String> {
        Ok(self
            .host
            .exec(&["systemctl", "show", "--value", "--property", name, AGENT])?
            .trim()
            .into())
    }

    pub fn agent_journal(&self) -> Result<String> {
        self.host.journal(Some(AGENT))
    }

    /// Fails unless the host's boots were into exactly these tags. Unlike the Node, the lab knows of every boot.
    pub fn booted(&self, tags: &[&str]) -> Result<()> {
        same(self.host.booted_tags()?, tags).with_context(|| format!("the boots of {}", self.name))
    }

    /// The tag of the image that runs, and the soft reboots since the kernel started.
    pub fn running(&self) -> Result<String> {
        let script =
            "echo $(cat /usr/lib/lab/image) $(systemctl show --value --property=SoftRebootsCount)";
        Ok(self.host.sh(script)?.trim().into())
    }

    pub fn bootc_status(&self) -> Result<Value> {
        Ok(serde_json::from_str::<Value>(&self.host.exec(&["bootc", "status", "--json"])?)?["status"].take())
    }

    /// How many calls of bootc and ostree began with `command`.
    pub fn bootc_calls(&self, command: &str) -> Result<usize> {
        Ok(self.calls_of(command)?.len())
    }

    /// The whole line of the last of those.
    pub fn last_bootc_call(&self, command: &str) -> Result<String> {
        self.calls_of(command)?
            .pop()
            .with_context(|| format!("`{command}` has not run"))
    }

    fn calls_of(&self, command: &str) -> Result<Vec<String>> {
        let calls = fs::read_to_string(self.host.sysroot().join("calls.log"))?;
        Ok(calls
            .lines()
            .filter(|call| call.starts_with(command))
            .map(Into::into)
            .collect())
    }

    /// Turns on one of the stand-in's faults.
    pub fn break_bootc(&self, fault: &str, content: &str) -> Result<()> {
        self.host
            .write(&format!("/sysroot/faults/{fault}"), content)
    }

    pub fn mend_bootc(&self, fault: &str) -> Result<()> {
        Ok(fs::remove_file(
            self.host.sysroot().join("faults").join(fault),
        )?)
    }
}
