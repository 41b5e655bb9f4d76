//! What people ask of one node through annotations, and what they do to its host by hand.

use std::ops::ControlFlow::{Break, Continue};

use rollout_api::{Fault, Reason, Retry, names};

use crate::context::{Cx, Flow};
use crate::record::{Reboots, Stay};
use crate::state::Cycle;
use crate::{Action, NodeEdit};

const REMEMBERED: usize = 20;

pub fn follow(cx: &Cx) -> Flow {
    take_reboot(cx)?;
    notice_rollback(cx)?;
    lift_hold(cx)
}

/// Values that were there before this node met the pool ask for nothing, and removing one takes the request back.
fn take_reboot(cx: &Cx) -> Flow {
    let (Some(pool), Some(node)) = (cx.pool, cx.node) else { return Continue(()) };
    let seen = Retry::of_reboots(pool, node);
    let old = cx.record.reboots.as_ref().filter(|old| old.pool_uid == pool.uid);
    if old.is_some_and(|old| old.seen == seen) {
        return Continue(());
    }
    let earlier = Vec::from_iter(old.into_iter().flat_map(|it| [&it.seen].into_iter().chain(&it.earlier)).cloned());
    let owed = |of: fn(&Retry) -> &Option<String>| {
        let is_new = earlier.iter().all(|it| of(it) != of(&seen));
        old.and_then(|old| of(&seen).clone().filter(|_| is_new || of(&old.owed) == of(&seen)))
    };
    let owed = Retry { pool: owed(|it| &it.pool), node: owed(|it| &it.node) };
    let earlier = earlier.into_iter().take(REMEMBERED).collect();
    cx.save(|record| record.reboots = Some(Reboots { pool_uid: pool.uid.clone(), seen, owed, earlier }))
}

/// The agent leaves an image only in a cycle, whose commit forgets the stay.
fn notice_rollback(cx: &Cx) -> Flow {
    let (Some(goal), Some(_), Cycle::Idle) = (cx.goal(), cx.images, &cx.record.cycle) else { return Continue(()) };
    let old = &cx.record.by_hand.target;
    let new = goal.revision.digest.clone().and_then(|digest| match old {
        _ if cx.is_booted(&digest) => Some(Stay::On(digest)),
        Some(Stay::On(it) | Stay::Left(it)) if *it == digest => Some(Stay::Left(digest)),
        _ => None,
    });
    if new == *old { Continue(()) } else { cx.save(|record| record.by_hand.target = new) }
}

pub fn rollback(cx: &Cx) -> Option<Fault> {
    let (digest, booted) = (cx.left_by_hand()?.short(), &cx.images?.booted.reference);
    let message = format!("someone has taken the host off {digest}, and it stays on {booted}");
    Some(Fault::new(Reason::RolledBackByHand, message))
}

pub fn staging(cx: &Cx) -> Option<Fault> {
    let other = cx.record.by_hand.staged.as_ref()?;
    Some(Fault::new(Reason::StagedByHand, format!("someone staged {other} over the target, which is staged anew")))
}

/// The coordinator may not write a Node, so the node ends its own hold.
fn lift_hold(cx: &Cx) -> Flow {
    let is_over = |node: &&rollout_api::NodeView| node.hold_ends().is_some_and(|end| end <= cx.host.time_of_day);
    let Some(node) = cx.node.filter(is_over) else { return Continue(()) };
    let annotations = [(names::MANUAL_HOLD.into(), None)].into();
    Break(Action::EditNode(NodeEdit { version: node.version, annotations, ..NodeEdit::default() }))
}
