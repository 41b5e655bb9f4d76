//! Brings the facts up to date before a decision. Nothing here changes the cycle, the host's images
//! or the cluster.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use crate::context::Cx;
use crate::flow::Flow;
use crate::memory::{HOST_RETRY, LinkState};
use crate::steps::download;
use crate::{Action, Uptime, recover, slot_watch};

/// Nothing announces that someone has unlocked or removed the staged image, so it is looked at this
/// often.
const RECHECK_STAGED: Duration = Duration::from_secs(300);

/// Goes on once the record is saved, a download that is over has been noted, and bootc's status is
/// current.
pub fn with_host(cx: &Cx) -> Flow {
    if is_due(cx, save_again_at(cx)) {
        return cx.save(|_| ());
    }
    download::follow(cx)?;
    if is_due(cx, inspect_at(cx)) {
        return Break(Action::Inspect);
    }
    Continue(())
}

/// Goes on once the view is current or cannot be had, and the record knows which Node it is for.
pub fn with_cluster(cx: &Cx) -> Flow {
    if is_due(cx, refresh_at(cx)) {
        return cx.refresh();
    }
    if slot_watch::misses_slots(cx) {
        return Break(Action::Refresh(slot_watch::list(cx)));
    }
    // This compares the Node with the one on record, so it comes before a new Node is recorded.
    drop_stale_reboot_request(cx)?;
    recover::recognise_node(cx)
}

/// The times at which a fact has to be brought up to date, though nothing announces a change.
pub fn due_times(cx: &Cx) -> [Option<Uptime>; 3] {
    [save_again_at(cx), inspect_at(cx), refresh_at(cx)]
}

fn is_due(cx: &Cx, time: Option<Uptime>) -> bool {
    time.is_some_and(|time| time <= cx.now)
}

fn save_again_at(cx: &Cx) -> Option<Uptime> {
    if cx.host.unsaved.is_some() {
        Some(cx.memory.host.saved_at + HOST_RETRY)
    } else {
        None
    }
}

fn inspect_at(cx: &Cx) -> Option<Uptime> {
    // On ostree, `bootc status` would block until the download ends.
    if cx.host.download.is_some() {
        return None;
    }
    let bootc = &cx.memory.bootc;
    match &bootc.status {
        None => Some(cx.now),
        Some(Err(_)) => Some(bootc.status_at),
        Some(Ok(images)) if images.staged.is_some() || images.rollback_queued => {
            Some(bootc.status_at + RECHECK_STAGED)
        }
        Some(Ok(_)) => None,
    }
}

fn refresh_at(cx: &Cx) -> Option<Uptime> {
    if cx.node.is_some() && cx.pods().is_none() && cx.wants_pods() {
        return Some(cx.now);
    }
    match cx.memory.link.state {
        LinkState::Stale => Some(cx.now),
        LinkState::Up => None,
        LinkState::Partial { retry_at } | LinkState::Down { retry_at, .. } => Some(retry_at),
    }
}

/// `bootc-rollout reboot` asks for a reboot of the Node, and in the pool, that the agent knew at
/// the time.
fn drop_stale_reboot_request(cx: &Cx) -> Flow {
    let (Some(_), Some(node)) = (cx.view, cx.node) else {
        return Continue(());
    };
    let is_same_node = cx.record.node_uid.as_ref() == Some(&node.uid);
    let known_pool = cx.record.requests.retry_pool.as_ref();
    let is_same_pool = cx.is_selected && cx.pool.is_some_and(|pool| known_pool == Some(&pool.uid));
    if cx.host.reboot_requested && !(is_same_node && is_same_pool) {
        return Break(Action::DropRequest);
    }
    Continue(())
}
