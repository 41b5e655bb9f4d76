//! Other programs that update or reboot the host.

use rollout_api::{Fault, Reason};

use crate::context::Cx;
use crate::host::{GREENBOOT, GREENBOOT_FIX};

pub const KURED: &str = "kured";

/// Whether `name` is that of a pod or a DaemonSet of kured. Helm puts the release's name in front.
pub fn is_kured(name: &str) -> bool {
    name.split('-').any(|word| word == KURED)
}

/// What to tell a person of a program that reboots a host.
pub fn about(rebooter: &str) -> String {
    format!(
        "{rebooter} can reboot the host outside any slot; remove what does, from the cluster or the image"
    )
}

pub(crate) fn warning(cx: &Cx) -> Option<Fault> {
    let mut messages = Vec::new();
    if let Some(rebooter) = &cx.host.rebooter {
        messages.push(about(rebooter));
    }
    if cx.host.has_greenboot {
        messages.push(format!("{GREENBOOT}; {GREENBOOT_FIX}"));
    }
    if messages.is_empty() {
        None
    } else {
        Some(Fault::new(Reason::RivalUpdater, messages.join("; ")))
    }
}
