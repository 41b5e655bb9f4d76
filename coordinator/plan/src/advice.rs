//! What a person is told about a problem: what happened, and the way out.

use std::collections::BTreeMap;

use rollout_api::{Reason, Slot, names, text};

use crate::health::Problem;

/// How many nodes a message names for one problem, before it counts the rest.
pub const NAMES_SHOWN: usize = 10;
/// A reason that this version does not know is text from a node.
const LONGEST_REASON: usize = 64;

/// What the problems may take of a condition's message. The rest is for a halt and for conflicts.
const ROOM: usize = rollout_api::status::MESSAGE_LIMIT * 3 / 4;

/// One sentence for each reason, so that no problem hides another.
pub fn problems(pool: &str, problems: &[Problem]) -> Vec<String> {
    let mut by_reason: BTreeMap<&Reason, Vec<&Problem>> = BTreeMap::new();
    for problem in problems {
        by_reason.entry(&problem.reason).or_default().push(problem);
    }
    let room = ROOM / by_reason.len().max(1);
    let sentence = |(reason, alike): (&Reason, Vec<&Problem>)| {
        let nodes: Vec<&str> = alike.iter().map(|problem| problem.node).collect();
        let first = alike[0];
        let whose = if alike.len() > 1 && first.detail.is_some() { format!("{}: ", first.node) } else { String::new() };
        let sentence = format!(
            "{} on {} ({whose}{}); {}",
            text::clip(&reason.to_string(), LONGEST_REASON),
            text::some_of(&nodes, NAMES_SHOWN),
            text::clip(first.detail.unwrap_or(meaning(reason)), rollout_api::report::MESSAGE_LIMIT),
            way_out(pool, &alike),
        );
        text::clip(&sentence, room)
    };
    by_reason.into_iter().map(sentence).collect()
}

pub fn meaning(reason: &Reason) -> &'static str {
    match reason {
        Reason::HolderSilent => "holds a slot, and has gone silent",
        Reason::RebootTimeout => "no report from a new boot within health.rebootTimeout",
        Reason::HealthTimeout => "not seen healthy within health.timeout",
        Reason::NodeDeleted => "the Node was deleted after it had committed to a reboot",
        Reason::NotReadyAfterUpdate => "updated in this rollout, then NotReady for health.timeout",
        Reason::SlotUnreadable => "its Lease no longer says which Node holds it, or for what",
        _ => "marked on its Lease",
    }
}

/// What answers `alike`, which are problems of one reason. The commands name the first.
pub fn way_out(pool: &str, alike: &[&Problem]) -> String {
    let Some(first) = alike.first() else { return String::new() };
    let (exclude, retry) = (exclude(first.node), retry(pool));
    let repair = format!("repair the node, or give it up with {exclude}");
    let way = match (&first.reason, first.slot) {
        (Reason::NodeDeleted, Some(slot)) => {
            return format!("set another image, or free its slot with {}", release(slot));
        }
        (Reason::SlotUnreadable, Some(slot)) => {
            return format!("check the node, then free its slot with {}", release(slot));
        }
        (Reason::RecordUnreadable, _) => format!("check the host, then go on with {retry}"),
        (Reason::OperationFailed, _) => {
            format!("mend the unit and run it again with {retry}, or set another operation")
        }
        (Reason::NotAllowed, _) => "change the pool, or the node's agent.toml".into(),
        (Reason::RollbackQueued, _) => "take it back with `bootc rollback` on the host, or reboot into it".into(),
        (Reason::AgentTooOld, _) => "remove the field until the nodes run an image with a newer agent".into(),
        (Reason::DrainTimeout | Reason::StagingFailed | Reason::RebootRefused | Reason::HookFailed, _) => {
            format!("remove the cause, and the node tries again later, or at once after {retry}")
        }
        (Reason::CannotLock, _) => return format!("drain and reboot the host to apply its staged image, {repair}"),
        _ if alike.iter().any(|problem| problem.has_failed) => {
            return format!("set another image, try this one again with {retry}, {repair}");
        }
        (Reason::NotReadyAfterUpdate | Reason::RebootTimeout | Reason::HealthTimeout, _) => {
            return format!("set another image, {repair}");
        }
        _ => return repair,
    };
    // A holder may have gone through a soft reboot and lost its agent, and nothing on its Node would show that.
    if alike.iter().any(|problem| problem.is_down || problem.slot.is_some()) {
        format!("{way}; if it stays NotReady or silent, {repair}")
    } else {
        way
    }
}

fn release(slot: &Slot) -> String {
    format!("`kubectl annotate lease -n {} {} {}=true`", names::NAMESPACE, slot.name, names::RELEASE)
}

pub fn exclude(node: &str) -> String {
    format!("`kubectl annotate node {node} {}=true`", names::EXCLUDED)
}

pub fn retry(pool: &str) -> String {
    format!("`kubectl annotate --overwrite rolloutpool {pool} {}=$(date +%s)`", names::RETRY)
}
