//! Other programs that update or reboot the host.

use rollout_api::{Fault, Reason};

use crate::context::Cx;
use crate::host::{GREENBOOT, GREENBOOT_FIX};

pub fn warning(cx: &Cx) -> Option<Fault> {
    cx.host.has_greenboot.then(|| Fault::new(Reason::RivalUpdater, format!("{GREENBOOT}; {GREENBOOT_FIX}")))
}
