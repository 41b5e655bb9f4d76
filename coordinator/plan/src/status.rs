//! What the coordinator says about a pool.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use rollout_api::status::{CROWD, DEGRADED, MESSAGE_LIMIT, OperationStatus, UP_TO_DATE};
use rollout_api::{Pool, PoolStatus, text};

use crate::conditions::{self, Verdict};
use crate::health::{Findings, Standing};
use crate::roster::Roster;
use crate::rules::Offer;
use crate::{Plan, Write};

/// Every agent receives each status, so above this size a mere change of counts waits its turn.
const SMALL_POOL: usize = 20;
const SPACING_PER_MEMBER: Duration = Duration::from_millis(50);
const LONGEST_SPACING: Duration = Duration::from_secs(30);

pub fn plan(roster: &Roster, findings: &Findings, offer: &Offer, stored: &PoolStatus, now: Timestamp, plan: &mut Plan) {
    let Some(pool) = roster.pool else { return };
    let old = &pool.status;
    let up_to_date = conditions::up_to_date(roster, pool, findings, offer);
    let is_done = up_to_date.holds && !roster.members.is_empty();
    let target = pool.revision().map_or(old.target_digest.clone(), |_| pool.digest().map(ToString::to_string));
    let is_newly_deployed = is_done && target.is_some() && target != old.deployed_digest;
    let number = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
    let updating = findings.of(roster).filter(|(it, is)| it.slot.is_some() && *is != Standing::Degraded);
    let status = PoolStatus {
        observed_generation: pool.generation,
        deployed_digest: if is_newly_deployed { &target } else { &old.deployed_digest }.clone(),
        previous_digest: if is_newly_deployed { &old.deployed_digest } else { &old.previous_digest }.clone(),
        target_digest: target,
        available_digest: old.available_digest.clone(),
        resolved_ref: old.resolved_ref.clone(),
        operation: old.operation.clone().map(|it| OperationStatus { finished: it.finished || is_done, ..it }),
        steps: if pool.revision().is_some() { &offer.steps } else { &old.steps }.clone(),
        node_count: number(roster.members.len()),
        updated_count: number(findings.count(Standing::Updated)),
        updating_count: number(updating.count()),
        degraded_count: number(findings.count(Standing::Degraded)),
        excluded_count: number(roster.excluded.len()),
        conditions: vec![
            condition(pool, UP_TO_DATE, up_to_date, now),
            condition(pool, DEGRADED, conditions::degraded(roster, pool, findings, offer), now),
        ],
    };
    if status != *stored {
        let spacing = spacing(stored, &status);
        let (pool, version) = (pool.name.clone(), pool.version);
        plan.writes.push(Write::Status { pool, version, status: Box::new(status), spacing });
    }
}

fn spacing(old: &PoolStatus, new: &PoolStatus) -> Duration {
    let gist = |status: &PoolStatus| {
        let reasons: Vec<String> = status.conditions.iter().map(|condition| condition.reason.clone()).collect();
        let rest = PoolStatus {
            updated_count: 0,
            updating_count: 0,
            degraded_count: 0,
            conditions: Vec::new(),
            ..status.clone()
        };
        // Waiters go by their own number, so they hear at once when the crowd ends, and when they fall to a quarter.
        let size = (status.waiting().saturating_sub(1) / (CROWD / 4)).checked_ilog(4);
        (reasons, size, rest)
    };
    match u32::try_from(new.members()) {
        Ok(members) if new.members() > SMALL_POOL && gist(old) == gist(new) => {
            (SPACING_PER_MEMBER * members).min(LONGEST_SPACING)
        }
        _ => Duration::ZERO,
    }
}

fn condition(pool: &Pool, kind: &str, verdict: Verdict, now: Timestamp) -> Condition {
    let status = if verdict.holds { "True" } else { "False" };
    let unchanged = pool.status.condition(kind).filter(|old| old.status == status);
    Condition {
        type_: kind.into(),
        status: status.into(),
        reason: verdict.reason.into(),
        message: text::clip(&verdict.sentences.join(". "), MESSAGE_LIMIT),
        observed_generation: Some(pool.generation),
        last_transition_time: unchanged.map_or(Time(now), |old| old.last_transition_time.clone()),
    }
}
