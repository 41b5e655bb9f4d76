//! What a pod needs to be a client of the cluster: its image from the registry, and the Service `kubernetes`.

use anyhow::Result;
use serde_json::{Value, json};

use crate::Host;
use crate::network::CONTROL_ADDRESS;
use crate::process::Run;
use crate::registry::REGISTRY;

/// The first address of the API server's Service range.
pub(crate) const SERVICE_ADDRESS: &str = "10.96.0.1";

const CNI: &str = "/etc/cni/net.d/10-lab.conflist";

impl Host {
    /// Lets this host pull from the lab's registry, and its new pods reach the API server, also after a reboot.
    pub fn connect_pods(&self) -> Result<()> {
        // There is no kube-proxy, so the control plane's namespace serves the one Service.
        self.lab.command("nft")?.args(["--file", "-"]).run_with(&format!(
            "add table ip services
             add chain ip services input {{ type nat hook prerouting priority dstnat; }}
             flush chain ip services input
             add rule ip services input ip daddr {SERVICE_ADDRESS} tcp dport 443 dnat to {CONTROL_ADDRESS}:6443\n"
        ))?;
        let mut cni: Value = serde_json::from_str(&self.exec(&["cat", CNI])?)?;
        let addresses = &mut cni["plugins"][0]["ipam"];
        let pods = addresses["subnet"].as_str().unwrap_or_default();
        self.lab
            .command("ip")?
            .args(["route", "replace", pods, "via", &self.address()])
            .run()?;
        addresses["routes"] = json!([{"dst": format!("{SERVICE_ADDRESS}/32")}, {"dst": format!("{CONTROL_ADDRESS}/32")}]);
        self.write(CNI, &cni.to_string())?;

        let route = format!("ip route replace {SERVICE_ADDRESS} via {CONTROL_ADDRESS}");
        self.write(
            "/etc/systemd/system/lab-network.service.d/pods.conf",
            &format!("[Service]\nExecStart={route}\n"),
        )?;
        self.sh(&route)?;

        let (hosts_file, over_http) = plain_registry();
        self.write(&hosts_file, &over_http)
    }
}

/// The path and the text of the file that lets containerd pull from the lab's registry.
pub(crate) fn plain_registry() -> (String, String) {
    (
        format!("/etc/containerd/certs.d/{REGISTRY}/hosts.toml"),
        format!("[host.'http://{REGISTRY}']\n"),
    )
}
