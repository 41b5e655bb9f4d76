//! `steps`: only so many nodes have a turn, until they have stayed healthy for a while.
//!
//! The turns are counted in the ledger and on the slots that are held. A count of reports could lag
//! behind the slots.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use rollout_api::NodeView;
use rollout_api::status::{Effect, StepsStatus};

use super::Facts;
use crate::Plan;
use crate::health::NodeState;
use crate::wait::{Step, Wait};

/// In the status, which every agent receives.
const MOST_GONE_SHOWN: usize = 100;

#[derive(Default)]
pub struct Progress<'a> {
    /// For the pool's status. `None` if the pool has no steps.
    pub status: Option<StepsStatus>,
    /// How many more nodes may have a turn. `None` outside the steps, where any number may.
    pub turns_left: Option<usize>,
    /// How many turns have been given beyond those of the step.
    pub surplus: usize,
    /// A node that has had its turn and needs another slot to finish it: its cycle was called off after
    /// its operation, it was replaced, or a reboot was asked for on it.
    pub to_finish: Option<&'a NodeView>,
    pub wait: Option<Wait<'a>>,
}

pub fn progress<'a>(facts: Facts<'_, 'a>, plan: &mut Plan) -> Progress<'a> {
    let Facts {
        roster,
        findings,
        pool,
        ..
    } = facts;
    let Some(stored) = pool.steps() else {
        return Progress::default();
    };
    let nodes = nodes_with_a_turn(facts);
    let gone = nodes
        .iter()
        .filter(|name| roster.node(name).is_none())
        .take(MOST_GONE_SHOWN);
    let stored = StepsStatus {
        gone: gone.map(ToString::to_string).collect(),
        ..stored
    };
    let finished = stored.finished || (findings.is_all_updated() && !roster.members.is_empty());
    let unhealthy = StepsStatus {
        finished,
        healthy_since: None,
        ..stored.clone()
    };
    let Some((index, limit)) = pool.step().zip(pool.step_limit(roster.members.len())) else {
        return Progress {
            status: Some(unhealthy),
            ..Progress::default()
        };
    };
    let (turns_left, surplus) = (
        Some(limit.saturating_sub(nodes.len())),
        nodes.len().saturating_sub(limit),
    );
    if nodes.len() < limit || nodes.is_empty() || finished {
        return Progress {
            status: Some(unhealthy),
            turns_left,
            surplus,
            ..Progress::default()
        };
    }

    let members = nodes
        .iter()
        .filter_map(|name| roster.position(name))
        .map(|index| &roster.members[index]);
    let mut waiting = members
        .filter(|member| roster.wants_slot(member))
        .map(|member| member.node);
    let to_finish = waiting.find(|node| node.ready && roster.is_staged(node));
    let (status, wait) = match healthy_since(facts, &nodes) {
        Ok(recovered) => pause_or_pass(facts, index, stored, recovered, plan),
        Err(wait) => (unhealthy, Some(wait)),
    };
    Progress {
        status: Some(status),
        turns_left,
        surplus,
        to_finish,
        wait: wait.map(|wait| Wait::Step(index, wait)),
    }
}

/// Those that have had one, and those that are having one.
fn nodes_with_a_turn<'r>(
    Facts {
        roster,
        ledger,
        pool,
        ..
    }: Facts<'r, '_>,
) -> BTreeSet<&'r str> {
    let recorded = ledger.turns(pool).iter().map(|turn| turn.node.as_str());
    let on_tickets = roster.slots().filter_map(|slot| roster.turn_spent_in(slot));
    let working = roster
        .held
        .iter()
        .filter(|held| held.slot.is_usable_for(pool))
        .map(|held| held.holder);
    recorded.chain(on_tickets).chain(working).collect()
}

/// For a step whose nodes are all healthy, the last of them since `recovered`.
fn pause_or_pass<'a>(
    Facts {
        pool,
        settings,
        now,
        ..
    }: Facts,
    index: usize,
    stored: StepsStatus,
    recovered: Timestamp,
    plan: &mut Plan,
) -> (StepsStatus, Option<Step<'a>>) {
    let steps = &settings.rules.steps;
    // Rounded up, as the status keeps whole seconds.
    let next_second = Timestamp::from_second(now.as_second() + 1).unwrap_or(now);
    let began = stored
        .healthy_since
        .as_ref()
        .map(|time| time.0)
        .filter(|since| *since <= next_second);
    let since = began.unwrap_or(next_second).max(recovered);
    let pause = if pool.expedited_until(now).is_some() {
        Duration::ZERO
    } else {
        steps[index].pause
    };
    let wait = if !pause.is_zero() && now < since + pause {
        plan.wake_at(since + pause);
        Step::Pause(since + pause)
    } else if let Some(approval) = pool
        .approval()
        .filter(|approval| pool.approved.as_ref() != Some(approval))
    {
        Step::Approval(approval)
    } else {
        return (
            StepsStatus {
                healthy_since: None,
                ..stored
            }
            .after(steps, index),
            None,
        );
    };
    (
        StepsStatus {
            healthy_since: Some(Time(since)),
            ..stored
        },
        Some(wait),
    )
}

/// When the last of these nodes became Ready, or what is wrong with them.
fn healthy_since<'a>(facts: Facts<'_, 'a>, names: &BTreeSet<&str>) -> Result<Timestamp, Step<'a>> {
    let Facts {
        roster,
        findings,
        settings,
        ledger,
        pool,
        now,
        ..
    } = facts;
    let (mut gone, mut unwell, mut recovered) = (Vec::new(), Vec::new(), Timestamp::UNIX_EPOCH);
    // Only the nodes of the steps are updated, so any doubt is about them.
    let has_doubt = ledger
        .verdict(pool)
        .is_some_and(|verdict| verdict.effect() != Effect::None)
        || !findings.glance.starting.is_empty();
    for name in names {
        let Some(index) = roster.position(name) else {
            // The turn of an excluded node is about to go to another.
            match roster.excluded_node(name) {
                Some(node) => unwell.push(node.name.as_str()),
                None => gone.push((*name).to_owned()),
            }
            continue;
        };
        let node = roster.members[index].node;
        // A slot that is still held in this name belongs to an earlier Node, which never finished its turn.
        let is_through =
            findings.states[index] == NodeState::UpToDate && roster.held_by(name).is_none();
        if is_through && node.ready && !has_doubt {
            recovered = recovered.max(
                node.ready_changed
                    .filter(|at| *at <= now)
                    .unwrap_or_default(),
            );
        } else {
            unwell.push(node.name.as_str());
        }
    }
    let failed = findings
        .problems
        .iter()
        .filter(|problem| problem.counts && unwell.contains(&problem.node));
    let failed = Vec::from_iter(failed.map(|problem| problem.node));
    if !failed.is_empty() && !settings.rules.tolerates(failed.len(), names.len()) {
        return Err(Step::Failed(failed));
    }
    unwell.retain(|name| !failed.contains(name));
    if !unwell.is_empty() {
        let is_working = |name: &str| {
            roster
                .held_by(name)
                .is_some_and(|held| held.slot.degraded.is_none())
        };
        let will_end = unwell
            .iter()
            .all(|name| is_working(name) || has_doubt || roster.excluded_node(name).is_some());
        return Err(if will_end {
            Step::Working(unwell)
        } else {
            Step::Unwell(unwell)
        });
    }
    // An autoscaler removes a node now and then. But a canary that remediation removed is no sign of health.
    if gone.len() * 2 >= names.len() {
        return Err(Step::Gone(gone));
    }
    Ok(recovered)
}
