//! Other programs that change what the host boots.

use rollout_api::{Fault, Reason};

/// The agent goes on beside greenboot, which some distributions need, and only warns.
pub const GREENBOOT: &str = "greenboot is enabled, and runs `bootc rollback` by itself: after a reboot with a locked image, or to undo the agent's";
/// Its second unit is required by ostree's finalization, so a mask would keep every image from booting.
pub const GREENBOOT_FIX: &str =
    "run `systemctl disable greenboot-healthcheck.service`, in the image too; do not mask it";

pub(crate) fn greenboot() -> Fault {
    Fault::new(Reason::RivalUpdater, format!("{GREENBOOT}; {GREENBOOT_FIX}"))
}

pub(crate) fn queued_rollback(has_greenboot: bool) -> Fault {
    let (who, more) = if has_greenboot {
        ("greenboot or a person", format!("; then {GREENBOOT_FIX}"))
    } else {
        ("someone", String::new())
    };
    let what = "has queued a rollback, so the next reboot would start the previous image";
    Fault::new(Reason::RollbackQueued, format!("{who} {what}; take it back with `bootc rollback`{more}"))
}
