//! What makes a fresh installation one particular node: its name, its addresses and its certificate.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use serde_json::json;

use crate::files::{create_directory, read, write, write_tree};
use crate::pki::YEAR;
use crate::{Entry, Host};

const CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";

impl Host {
    pub(super) fn write_identity(&self, etc: &Path) -> Result<()> {
        let name = self.name();
        let mut addresses = json!({"type": "host-local", "dataDir": "/run/cni", "subnet": format!("10.78.{}.0/24", self.number)});
        if self.lab.is_kubeadm() {
            addresses["routes"] = json!([{"dst": "0.0.0.0/0"}]);
        }
        let pods = json!({"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "ptp", "ipam": addresses}]});
        let entries = [
            Entry::file("hostname", format!("{name}\n")),
            Entry::file(
                "hosts",
                format!("127.0.0.1 localhost\n{} {name}\n", self.address()),
            ),
            Entry::file(
                "machine-id",
                read(Path::new("/proc/sys/kernel/random/uuid"))?.replace('-', ""),
            ),
            Entry::file("lab/host.env", format!("ADDRESS={}\n", self.address())),
            Entry::file("cni/net.d/10-lab.conflist", pods.to_string()),
        ];
        write_tree(etc, &entries)
    }

    /// Does what `kubeadm join` would. `kubelet` holds the kubelet's settings for this kind of host.
    pub(super) fn configure_kubelet(&self, etc: &Path, var: &Path, kubelet: &str) -> Result<()> {
        let user = json!({"client-certificate": CERTIFICATE, "client-key": CERTIFICATE});
        let entries = [
            Entry::file("kubernetes/kubelet.conf", self.lab.kubeconfig_text(&user)?),
            Entry::file("kubernetes/pki/ca.crt", read(&self.lab.path("pki/ca.crt"))?),
        ];
        write_tree(etc, &entries)?;
        create_directory(&etc.join("kubernetes/manifests"))?;
        write(
            &var.join("lib/kubelet/config.yaml"),
            [include_str!("../../files/kubelet.yaml"), kubelet].concat(),
        )?;
        self.write_certificate(var, YEAR)
    }

    /// A new file, and the link swapped in one step, as a rotation does.
    pub(super) fn write_certificate(&self, var: &Path, lifetime: Duration) -> Result<()> {
        let directory = var.join("lib/kubelet/pki");
        let name = format!(
            "kubelet-client-{}.pem",
            SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis()
        );
        let certificate = self.lab.node_certificate(&self.name(), lifetime)?;
        write_tree(
            &directory,
            &[
                Entry::file(&name, certificate),
                Entry::symlink("next", &name),
            ],
        )?;
        fs::rename(
            directory.join("next"),
            directory.join("kubelet-client-current.pem"),
        )
        .with_context(|| format!("replacing the certificate of {}", self.name()))
    }
}
