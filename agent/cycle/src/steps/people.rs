//! What people ask of one node through annotations, and what they do to its host by hand.

use std::ops::ControlFlow::{Break, Continue};

use rollout_api::{Fault, NodeView, Pool, Reason, Retry, names};

use super::health;
use crate::context::Cx;
use crate::flow::Flow;
use crate::record::{Reboots, Record, TargetOnHost};
use crate::state::Cycle;
use crate::{Action, NodeEdit};

/// How many earlier values of the reboot annotation are kept.
const MOST_EARLIER_REBOOTS: usize = 20;

pub fn follow(cx: &Cx) -> Flow {
    if let (Some(pool), Some(node)) = (cx.pool, cx.node) {
        note_retry(cx, pool, node)?;
        note_reboots(cx, pool, node)?;
    }
    note_rollback_by_hand(cx)?;
    lift_expired_hold(cx)
}

/// Values that were there before this node met the pool are only noted, as they answer no failure.
fn note_retry(cx: &Cx, pool: &Pool, node: &NodeView) -> Flow {
    let (retry, answered) = (Retry::of(pool, node), &cx.record.requests.retry);
    let is_new_pool = cx.record.requests.retry_pool.as_ref() != Some(&pool.uid);
    let is_asked = !is_new_pool && pool.revision().is_some() && retry.asked_since(answered);
    if !is_new_pool && !is_asked {
        return Continue(());
    }
    cx.save(|record| {
        record.requests.retry = Retry {
            pool: retry.pool.or(answered.pool.clone()),
            node: retry.node.or(answered.node.clone()),
        };
        record.requests.retry_pool = Some(pool.uid.clone());
        if is_asked {
            forget_failures(cx, record, pool, node);
        }
    })
}

/// Forgets all that keeps the node from trying the pool's revision again.
fn forget_failures(cx: &Cx, record: &mut Record, pool: &Pool, node: &NodeView) {
    record.lost = None;
    record.history.failed_job = None;
    record.setbacks.end_backoffs(cx.now);
    if let Some(TargetOnHost::Left(_)) = record.by_hand.target {
        record.by_hand.target = None;
    }
    if let Some(digest) = pool.digest() {
        record.history.forget_tries(digest);
        if let Some(probation) = &mut record.probation
            && probation.doubts.digest == *digest
            && probation.doubts.fault.is_some()
        {
            **probation = probation.ended();
        }
    }
    if let (Some(check), Some(_)) = (record.check_mut(), cx.cycle().failure()) {
        health::forget_what_is_gone(cx, node, &mut check.before);
    }
    // A holder still needs `verified` to say that it has had its turn.
    if !node.ready && record.claim.is_none() {
        record.history.verified = None;
    }
}

/// Values that were there before this node met the pool ask for nothing, and removing a value takes
/// its request back.
fn note_reboots(cx: &Cx, pool: &Pool, node: &NodeView) -> Flow {
    let seen = Retry::of_reboots(pool, node);
    let mut new = Reboots {
        pool_uid: pool.uid.clone(),
        seen,
        owed: Retry::default(),
        earlier: Vec::new(),
    };
    if let Some(old) = cx
        .record
        .requests
        .reboots
        .as_ref()
        .filter(|old| old.pool_uid == pool.uid)
    {
        if old.seen == new.seen {
            return Continue(());
        }
        new.earlier = [&old.seen]
            .into_iter()
            .chain(&old.earlier)
            .cloned()
            .collect();
        new.owed.pool = owed_value(old, &new, |values| &values.pool);
        new.owed.node = owed_value(old, &new, |values| &values.node);
        new.earlier.truncate(MOST_EARLIER_REBOOTS);
    }
    cx.save(|record| record.requests.reboots = Some(new))
}

/// The annotation's value, if it asks for a reboot: it has not been seen before, or is still
/// unanswered. `value_in` picks the pool's annotation or the Node's.
fn owed_value(
    old: &Reboots,
    new: &Reboots,
    value_in: fn(&Retry) -> &Option<String>,
) -> Option<String> {
    let value = value_in(&new.seen);
    let is_new = new.earlier.iter().all(|earlier| value_in(earlier) != value);
    if is_new || value_in(&old.owed) == value {
        value.clone()
    } else {
        None
    }
}

/// The agent leaves a target only in a cycle, whose commit clears this note. So any other change is
/// someone else's.
fn note_rollback_by_hand(cx: &Cx) -> Flow {
    let (Some(goal), Some(_), Cycle::Idle) = (cx.goal(), cx.images, cx.cycle()) else {
        return Continue(());
    };
    let old = &cx.record.by_hand.target;
    let new = match (goal.revision.digest.clone(), old) {
        (Some(target), _) if cx.is_booted(&target) => Some(TargetOnHost::Booted(target)),
        (Some(target), Some(TargetOnHost::Booted(noted) | TargetOnHost::Left(noted)))
            if *noted == target =>
        {
            Some(TargetOnHost::Left(target))
        }
        _ => None,
    };
    if new == *old {
        Continue(())
    } else {
        cx.save(|record| record.by_hand.target = new)
    }
}

/// The coordinator may not write a Node, so the node ends its own hold.
fn lift_expired_hold(cx: &Cx) -> Flow {
    let Some(node) = cx.node else {
        return Continue(());
    };
    if node.hold_ends().is_none_or(|end| cx.host.time_of_day < end) {
        return Continue(());
    }
    let annotations = [(names::MANUAL_HOLD.into(), None)].into();
    Break(Action::EditNode(NodeEdit {
        version: node.version,
        annotations,
        ..NodeEdit::default()
    }))
}

pub fn rolled_back_by_hand(cx: &Cx) -> Option<Fault> {
    let (digest, booted) = (cx.left_by_hand()?.short(), &cx.images?.booted.reference);
    let message = format!("someone has taken the host off {digest}, and it stays on {booted}");
    Some(Fault::new(Reason::RolledBackByHand, message))
}

pub fn staged_by_hand(cx: &Cx) -> Option<Fault> {
    let other = cx.record.by_hand.staged.as_ref()?;
    Some(Fault::new(
        Reason::StagedByHand,
        format!("someone staged {other} over the target, which is staged anew"),
    ))
}
