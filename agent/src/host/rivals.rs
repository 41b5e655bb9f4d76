//! Other programs that reboot the host.

use std::fs;
use std::path::Path;

use anyhow::Result;
use rollout_cycle::rivals::{KURED, is_kured};

use super::bus::Bus;
use super::systemd;

/// Each of these updates or reboots the host outside any slot.
pub const UNITS: [&str; 3] = [
    "zincati.service",
    "kured.service",
    "rpm-ostreed-automatic.timer",
];
/// The kubelet has a directory `NAMESPACE_NAME_UID` here for each pod, until about a minute after
/// its deletion. Unlike the agent's view of the pods, it is there between cycles and through an
/// outage, so the warning does not come and go.
const POD_LOGS: &str = "/var/log/pods";

/// The names of the rivals that this host runs.
pub async fn find(bus: &Bus) -> Result<Option<String>> {
    let mut found = Vec::new();
    for unit in UNITS {
        // A unit that is being restarted counts.
        if systemd::loaded(bus, unit)
            .await?
            .is_some_and(|unit| !matches!(unit.state.as_str(), "inactive" | "failed"))
        {
            found.push(unit);
        }
    }
    if has_kured_pod(POD_LOGS.as_ref()) {
        found.push(KURED);
    }
    Ok(if found.is_empty() {
        None
    } else {
        Some(found.join(" and "))
    })
}

fn has_kured_pod(pod_logs: &Path) -> bool {
    let mut pods = fs::read_dir(pod_logs).into_iter().flatten().flatten();
    pods.any(|pod| {
        pod.file_name()
            .to_string_lossy()
            .split('_')
            .nth(1)
            .is_some_and(is_kured)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kured_is_known_by_a_word_of_its_pod_s_name() {
        for (pod, expected) in [
            ("kube-system_kured-x7k2p_1", true),
            ("ops_my-kured-x7k2p_1", true),
            ("kured_obskured-1_1", false),
        ] {
            let directory = tempfile::tempdir().unwrap();
            fs::create_dir(directory.path().join(pod)).unwrap();
            assert_eq!(has_kured_pod(directory.path()), expected, "{pod}");
        }
    }
}
