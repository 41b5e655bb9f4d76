//! What comes just before any reboot, and just after logind was asked for it.

use std::ops::ControlFlow::Continue;
use std::time::Duration;

use crate::context::Cx;
use crate::flow::{Flow, wait};
use crate::wait::Wait;

/// logind announces a shutdown at once. One that has not begun after this long is not coming.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(120);
/// The node is drained, so asking logind again costs nothing.
const RETRY: Duration = Duration::from_secs(30);

/// Goes on once all has been read afresh: bootc first, as it can be slow, and then the cluster,
/// with the pods listed after the cordon was seen.
pub fn last_check(cx: &Cx) -> Flow {
    cx.ask_bootc()?;
    cx.ask_cluster()?;
    match (cx.view, cx.node) {
        (Some(_), Some(node)) => cx.ask_pods_after_cordon(node),
        _ => Continue(()),
    }
}

/// Waits while a reboot that logind has accepted may still begin. If the caller `will_ask_again`,
/// this also waits for a while after a refusal.
pub fn await_logind(cx: &Cx, will_ask_again: bool) -> Flow {
    let Some(call) = &cx.memory.host.reboot else {
        return Continue(());
    };
    match &call.refusal {
        None if cx.now < call.at + SHUTDOWN_WAIT => {
            wait(Wait::Shutdown, Some(call.at + SHUTDOWN_WAIT))
        }
        Some(why) if will_ask_again && cx.now < call.at + RETRY => {
            wait(Wait::Logind(why.clone()), Some(call.at + RETRY))
        }
        _ => Continue(()),
    }
}
