//! The real kubectl, as the cluster's administrator.

use std::env;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::Lab;
use crate::process::{Background, Run, START_TIMEOUT, SYSTEM_PATH, wait_for};

impl Lab {
    /// Runs kubectl and returns its stdout.
    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        self.kubectl_command()?.args(arguments).run()
    }

    pub fn kubectl_stdin(&self, arguments: &[&str], input: &str) -> Result<String> {
        self.kubectl_command()?.args(arguments).run_with(input)
    }

    /// Runs kubectl with `--output=json`.
    pub fn kubectl_json(&self, arguments: &[&str]) -> Result<Value> {
        let output = self
            .kubectl_command()?
            .args(arguments)
            .arg("--output=json")
            .run()?;
        serde_json::from_str(&output)
            .with_context(|| format!("parsing the output of kubectl {}", arguments.join(" ")))
    }

    /// Starts a kubectl that keeps running, such as `get --watch`.
    pub fn kubectl_spawn(&self, arguments: &[&str]) -> Result<Background> {
        self.kubectl_command()?.args(arguments).background()
    }

    /// Applies a manifest in YAML or JSON.
    pub fn apply(&self, manifest: &str) -> Result<()> {
        self.kubectl_stdin(&["apply", "--filename=-"], manifest)
            .map(drop)
    }

    /// kubectl with the project's plugin on its `PATH`. Set `KUBECONFIG` on it to be someone else.
    pub fn kubectl_command(&self) -> Result<Command> {
        let path = [self.path("bin"), self.kubernetes()]
            .into_iter()
            .chain(env::split_paths(SYSTEM_PATH));
        let mut command = self.command("kubectl")?;
        command
            .env("PATH", env::join_paths(path)?)
            .env("KUBECONFIG", self.admin_kubeconfig());
        command.env("HOME", self.path("home"));
        Ok(command)
    }

    /// Waits until every host that has power is a Ready Node on which pods can be scheduled, cordons aside.
    pub fn wait_for_nodes(&self) -> Result<()> {
        wait_for("the nodes to be Ready", self.kind().start_timeout(), || {
            let nodes = self.kubectl_json(&["get", "nodes"])?;
            for host in self.hosts()?.iter().filter(|host| host.is_on()) {
                let name = host.name();
                let node = items(&nodes["items"]).find(|node| node["metadata"]["name"] == name);
                let node = node.with_context(|| format!("{name} has not registered"))?;
                ensure!(
                    is_ready(node, &host.boot_id()?),
                    "{name} is not Ready: {}",
                    node["status"]["conditions"]
                );
            }
            Ok(())
        })
    }

    pub(crate) fn wait_for_definitions(&self) -> Result<()> {
        wait_for("the custom resources to be served", START_TIMEOUT, || {
            for definition in
                items(&self.kubectl_json(&["get", "customresourcedefinitions"])?["items"])
            {
                ensure!(
                    holds(definition, "Established"),
                    "{} is not established",
                    definition["metadata"]["name"]
                );
            }
            Ok(())
        })
    }
}

/// A Node stays Ready through a quick reboot, so the status counts only if it is from this boot.
fn is_ready(node: &Value, boot_id: &str) -> bool {
    let blocking = [
        "node.kubernetes.io/not-ready",
        "node.kubernetes.io/unreachable",
    ];
    node["status"]["nodeInfo"]["bootID"] == boot_id
        && holds(node, "Ready")
        && !items(&node["spec"]["taints"])
            .any(|taint| blocking.iter().any(|key| taint["key"] == *key))
}

pub(crate) fn holds(object: &Value, condition: &str) -> bool {
    items(&object["status"]["conditions"])
        .any(|it| it["type"] == condition && it["status"] == "True")
}

pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_is_ready_only_for_its_boot_and_without_the_taint() {
        let status = json!({"nodeInfo": {"bootID": "a"}, "conditions": [{"type": "Ready", "status": "True"}]});
        let tainted = json!({"status": status, "spec": {"taints": [{"key": "node.kubernetes.io/not-ready"}]}});
        assert!(is_ready(&json!({"status": status}), "a"));
        assert!(!is_ready(&json!({"status": status}), "b"));
        assert!(!is_ready(&tainted, "a"));
    }
}
