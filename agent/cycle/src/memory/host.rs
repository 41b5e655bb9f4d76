//! What has come of the agent's actions on the host, other than bootc's commands.

use std::time::Duration;

use super::bootc::Ineffective;
use crate::{GuardOp, Uptime};

/// How soon a write on the host that has failed is tried again.
pub const HOST_RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default)]
pub struct HostActions {
    /// When the record was last saved.
    pub saved_at: Uptime,
    /// The error of the last write on the host, and when to try again.
    pub write_error: Option<(String, Uptime)>,
    /// The key of a hook that systemd would not start, and why.
    pub hook_error: Option<(String, String)>,
    /// The last change of the guard. If the same one is needed again, it has not worked.
    pub guard_change: Option<(GuardOp, Ineffective)>,
    /// When the guard's timer was last started anew.
    pub timer_put_off_at: Option<Uptime>,
    pub reboot: Option<RebootCall>,
}

/// The last time that logind was asked for a reboot.
#[derive(Clone, Debug)]
pub struct RebootCall {
    pub at: Uptime,
    pub refusal: Option<String>,
}
