//! What comes just before any reboot, and just after logind was asked for it.

use std::ops::ControlFlow::Continue;
use std::time::Duration;

use crate::context::{Cx, Flow, wait};
use crate::wait::Wait;

/// logind announces a shutdown at once. One that has not begun after this long is not coming.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(120);
/// The node is drained, so asking logind again costs nothing.
const RETRY: Duration = Duration::from_secs(30);

/// bootc first, as it can be slow. Then the cluster, with the pods listed after the cordon was seen.
pub fn last_check(cx: &Cx) -> Flow {
    cx.ask_bootc()?;
    cx.ask_cluster()?;
    if cx.view.is_some() && cx.node.is_some() && !cx.memory.fresh.cordoned { cx.refresh() } else { Continue(()) }
}

/// Goes on unless logind has accepted a reboot that may still begin or, if the reboot `is_needed`, has just refused it.
pub fn await_logind(cx: &Cx, is_needed: bool) -> Flow {
    match &cx.memory.reboot {
        Some((at, None)) if cx.now < *at + SHUTDOWN_WAIT => wait(Wait::Shutdown, Some(*at + SHUTDOWN_WAIT)),
        Some((at, Some(why))) if is_needed && cx.now < *at + RETRY => {
            wait(Wait::Logind(why.clone()), Some(*at + RETRY))
        }
        _ => Continue(()),
    }
}
