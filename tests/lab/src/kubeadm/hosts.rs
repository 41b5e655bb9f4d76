//! What a host of a kubeadm lab has that others have not.

use std::path::Path;

use anyhow::Result;

use super::{COMPONENTS, PATCHES, SHARED_ADDRESS};
use crate::files::{copy, list, read, write_tree};
use crate::pod_network::{SERVICE_ADDRESS, plain_registry};
use crate::{Entry, Host, Lab};

impl Lab {
    pub(crate) fn add_kubeadm_to_system_layer(&self, root: &Path) -> Result<()> {
        let network = format!(
            include_str!("../../files/kubeadm/network.conf"),
            service_address = SERVICE_ADDRESS,
            shared_address = SHARED_ADDRESS,
        );
        let (hosts_file, over_http) = plain_registry();
        let units = Path::new("usr/lib/systemd/system");
        let entries = [
            Entry::file(
                units.join("kubelet.service.d/10-kubeadm.conf"),
                include_str!("../../files/kubeadm/kubelet.conf"),
            ),
            Entry::file(units.join("lab-network.service.d/pods.conf"), network),
            Entry::file(hosts_file, over_http),
            // The base system has Debian's etcd only so that an image can be made of it.
            Entry::mask("etcd.service"),
        ];
        write_tree(root, &entries)?;
        let patches = COMPONENTS.map(|component| {
            let patch = format!(
                include_str!("../../files/kubeadm/patch.yaml"),
                component = component
            );
            Entry::file(format!("{PATCHES}/{component}.yaml"), patch)
        });
        write_tree(root, &patches)?;
        copy(
            &self.kubernetes().join("kubeadm"),
            &root.join("usr/bin/kubeadm"),
        )
    }
}

impl Host {
    /// Debian starts keepalived on each host that has this file.
    pub(crate) fn configure_keepalived(&self, etc: &Path) -> Result<()> {
        let text = format!(
            "$ADDRESS={}\n$SHARED_ADDRESS={SHARED_ADDRESS}\n\n{}",
            self.address(),
            include_str!("../../files/kubeadm/keepalived.conf")
        );
        write_tree(etc, &[Entry::file("keepalived/keepalived.conf", text)])
    }

    /// The name of each pod on a container host, and the output of its containers. This needs no API server.
    pub fn pod_logs(&self) -> Vec<(String, String)> {
        let pods = self.var().join("log/pods");
        let mut logs = Vec::new();
        for pod in list(&pods).unwrap_or_default() {
            let mut text = String::new();
            for container in list(&pods.join(&pod)).unwrap_or_default() {
                let directory = pods.join(&pod).join(container);
                let mut runs = list(&directory).unwrap_or_default();
                // 10.log comes after 9.log.
                runs.sort_by_key(String::len);
                text.extend(runs.iter().flat_map(|run| read(&directory.join(run))));
            }
            // The directory is NAMESPACE_NAME_UID.
            logs.push((pod.split('_').nth(1).unwrap_or(&pod).to_owned(), text));
        }
        logs
    }
}
