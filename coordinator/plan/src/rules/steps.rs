//! `steps`: only so many nodes have a turn, until they have stayed healthy for a while.
//!
//! The turns are counted on the Leases, which stay once they are spent. A count of reports could lag behind the slots.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use rollout_api::status::StepsStatus;

use super::{Facts, Offer};
use crate::Plan;
use crate::health::NodeState;
use crate::wait::{Step, Wait};

pub fn narrow<'a>(facts: Facts<'_, 'a>, offer: &mut Offer<'a>, plan: &mut Plan) {
    let Facts { roster, findings, pool, settings, now, .. } = facts;
    let Some(progress) = pool.steps() else { return };
    let finished = progress.finished || (findings.is_all_updated() && !roster.members.is_empty());
    let resting = StepsStatus { finished, healthy_since: None, ..progress.clone() };
    offer.steps = Some(resting.clone());
    let Some((index, limit)) = pool.step().zip(pool.step_limit(roster.members.len())) else { return };

    let steps = &settings.rules.steps;
    let ledger = roster.slots().filter_map(|slot| roster.turn_spent_in(slot));
    let working = roster.seats.iter().filter(|seat| seat.slot.is_open_for(pool)).map(|seat| seat.holder);
    let turns: BTreeSet<&str> = ledger.chain(working).collect();
    (offer.terms.single_use, offer.turns) = (true, limit.saturating_sub(turns.len()));
    offer.surplus = turns.len().saturating_sub(limit);
    if offer.turns > 0 || finished || turns.is_empty() {
        return;
    }

    // Its cycle was called off after its operation, it was replaced, or a reboot was asked for on it.
    let mut members = turns.iter().filter_map(|name| roster.position(name)).map(|index| &roster.members[index]);
    let again = members.find(|it| it.slot.is_none() && it.node.ready && roster.is_staged(it.node));
    offer.again = offer.again.or(again.map(|it| it.node));
    offer.terms.node = offer.again.map(|node| node.name.clone());

    let recovered = match healthy_since(facts, &turns) {
        Ok(recovered) => recovered,
        Err(why) => return offer.waits.push(Wait::Step(index, why)),
    };
    // Rounded up, as the status keeps whole seconds.
    let next_second = Timestamp::from_second(now.as_second() + 1).unwrap_or(now);
    let stored = progress.healthy_since.map(|time| time.0).filter(|since| *since <= next_second);
    let since = stored.unwrap_or(next_second).max(recovered);
    let pause = if pool.expedited_until(now).is_some() { Duration::ZERO } else { steps[index].pause };
    let wait = match pool.approval() {
        _ if !pause.is_zero() && now < since + pause => {
            plan.wake_at(since + pause);
            Step::Pause(since + pause)
        }
        Some(approval) if pool.approved.as_ref() != Some(&approval) => Step::Approval(approval),
        _ => return offer.steps = Some(resting.after(steps, index)),
    };
    offer.steps = Some(StepsStatus { healthy_since: Some(Time(since)), ..resting });
    offer.waits.push(Wait::Step(index, wait));
}

/// When the last of these nodes became Ready, or what is wrong with them.
fn healthy_since<'a>(facts: Facts<'_, 'a>, nodes: &BTreeSet<&'a str>) -> Result<Timestamp, Step<'a>> {
    let Facts { roster, findings, settings, now, .. } = facts;
    let (mut gone, mut unwell, mut recovered) = (Vec::new(), Vec::new(), Timestamp::UNIX_EPOCH);
    let is_doubted = |name| findings.open.iter().any(|it| it.node == name);
    for name in nodes.iter().copied() {
        match roster.position(name).map(|index| (roster.members[index].node, findings.states[index])) {
            None => gone.push(name),
            // A slot that is still held in this name belongs to an earlier Node, which never finished its turn.
            Some((node, NodeState::UpToDate))
                if node.ready && !is_doubted(name) && roster.seats.iter().all(|seat| seat.holder != name) =>
            {
                recovered = recovered.max(node.ready_changed.filter(|at| *at <= now).unwrap_or_default());
            }
            Some(_) => unwell.push(name),
        }
    }
    let failed = findings.problems.iter().filter(|it| it.counts && unwell.contains(&it.node)).map(|it| it.node);
    let failed: Vec<&str> = failed.collect();
    if !failed.is_empty() && !settings.rules.tolerates(failed.len(), nodes.len()) {
        return Err(Step::Failed(failed));
    }
    unwell.retain(|name| !failed.contains(name));
    if !unwell.is_empty() {
        let is_working = |name| roster.seats.iter().any(|it| it.holder == name && it.slot.degraded.is_none());
        return Err(if unwell.iter().all(|name| is_working(*name) || is_doubted(name)) {
            Step::Working(unwell)
        } else {
            Step::Unwell(unwell)
        });
    }
    // An autoscaler removes a node now and then. But a canary that remediation removed is no sign of health.
    if gone.len() * 2 >= nodes.len() {
        let spent = roster.free.iter().filter(|slot| roster.turn_spent_in(slot).is_some_and(|it| gone.contains(&it)));
        let leases = spent.map(|slot| slot.name.as_str()).collect();
        return Err(Step::Gone(gone, leases));
    }
    Ok(recovered)
}
