//! What the coordinator says about a pool.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use rollout_api::status::{DEGRADED, HALTED, INVALID_SPEC, MESSAGE_LIMIT, PAUSED, UP_TO_DATE};
use rollout_api::{Phase, Pool, PoolStatus, text};

use crate::advice::{self, NAMES_SHOWN};
use crate::health::{Findings, Standing};
use crate::roster::Roster;
use crate::{Plan, Write};

/// Every agent receives each status, so above this size a mere change of counts waits its turn.
const SMALL_POOL: usize = 20;
const SPACING_PER_MEMBER: Duration = Duration::from_millis(50);
const LONGEST_SPACING: Duration = Duration::from_secs(30);
/// How many nodes may say in the message what they wait for.
const WAITS_SHOWN: usize = 3;

struct Verdict {
    holds: bool,
    reason: &'static str,
    sentences: Vec<String>,
}

pub fn plan(roster: &Roster, findings: &Findings, now: Timestamp, plan: &mut Plan) {
    let Some(pool) = roster.pool else { return };
    let old = &pool.status;
    let up_to_date = up_to_date(roster, pool, findings);
    let target = match &pool.settings {
        Ok(_) => pool.revision().map(ToString::to_string),
        Err(_) => old.target_digest.clone(),
    };
    let is_newly_deployed =
        up_to_date.holds && !roster.members.is_empty() && target.is_some() && target != old.deployed_digest;
    let number = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
    let standings = || roster.members.iter().zip(&findings.standings);
    let status = PoolStatus {
        observed_generation: pool.generation,
        deployed_digest: if is_newly_deployed { &target } else { &old.deployed_digest }.clone(),
        previous_digest: if is_newly_deployed { &old.deployed_digest } else { &old.previous_digest }.clone(),
        target_digest: target,
        node_count: number(roster.members.len()),
        updated_count: number(count(findings, Standing::Updated)),
        updating_count: number(standings().filter(|(it, is)| it.slot.is_some() && **is != Standing::Degraded).count()),
        degraded_count: number(count(findings, Standing::Degraded)),
        excluded_count: number(roster.excluded),
        conditions: vec![
            condition(pool, UP_TO_DATE, up_to_date, now),
            condition(pool, DEGRADED, degraded(roster, pool, findings), now),
        ],
    };
    if status != *old {
        let spacing = spacing(old, &status);
        let (pool, version) = (pool.name.clone(), pool.version);
        plan.writes.push(Write::Status { pool, version, status: Box::new(status), spacing });
    }
}

fn count(findings: &Findings, standing: Standing) -> usize {
    findings.standings.iter().filter(|it| **it == standing).count()
}

fn spacing(old: &PoolStatus, new: &PoolStatus) -> Duration {
    let gist = |status: &PoolStatus| {
        let reasons: Vec<String> = status.conditions.iter().map(|condition| condition.reason.clone()).collect();
        (status.observed_generation, status.node_count, reasons)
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

fn degraded(roster: &Roster, pool: &Pool, findings: &Findings) -> Verdict {
    let mut problems: Vec<(&str, String)> = Vec::new();
    problems.extend(findings.halted.then(|| (HALTED, halt(roster, findings))));
    problems.extend(pool.settings.as_ref().err().map(|error| (INVALID_SPEC, format!("The spec is invalid: {error}"))));
    for (other, nodes) in &roster.overlaps {
        let nodes = text::some_of(&Vec::from_iter(nodes), NAMES_SHOWN);
        problems.push(("NodeConflict", format!("NodeConflict: pool {other} also selects {nodes}; change a selector")));
    }
    problems.extend(advice::problems(&pool.name, &findings.problems).into_iter().map(|text| ("NodeDegraded", text)));
    match problems.first() {
        Some((reason, _)) => Verdict { holds: true, reason, sentences: problems.into_iter().map(|it| it.1).collect() },
        None => Verdict { holds: false, reason: "Healthy", sentences: vec!["No node has a fault".into()] },
    }
}

fn halt(roster: &Roster, findings: &Findings) -> String {
    let failed: Vec<&str> = findings.problems.iter().filter(|it| it.counts).map(|it| it.node).collect();
    let target = roster.revision().map_or("the image", |digest| digest.short());
    format!("The rollout is halted, as {target} failed on {}", text::some_of(&failed, NAMES_SHOWN))
}

fn up_to_date(roster: &Roster, pool: &Pool, findings: &Findings) -> Verdict {
    let settings = match &pool.settings {
        Ok(settings) => settings,
        Err(error) => {
            let sentences = vec![format!("Nothing reboots until the spec is valid: {error}")];
            return Verdict { holds: false, reason: INVALID_SPEC, sentences };
        }
    };
    let mut sentences = vec![progress(findings)];
    let behind = roster.members.len() - count(findings, Standing::Updated);
    if behind == 0 && roster.arriving.is_empty() {
        sentences.extend(roster.members.is_empty().then(|| "The pool has no members".into()));
        sentences.extend(settings.target.is_none().then(|| "The pool names no image".into()));
        return Verdict { holds: true, reason: "AllUpdated", sentences };
    }

    let (silent, degraded) = (count(findings, Standing::Silent), count(findings, Standing::Degraded));
    let stuck: Vec<_> = findings.problems.iter().filter(|problem| problem.slot.is_some()).collect();
    let (reason, why) = if findings.halted {
        (HALTED, Some(format!("{}; set another image, or use {}", halt(roster, findings), advice::retry(&pool.name))))
    } else if settings.paused {
        (PAUSED, Some("The pool is paused (spec.rollout.paused)".into()))
    } else if roster.allowed() == 0 && !roster.members.is_empty() {
        ("NoSlots", Some("spec.rollout.maxUnavailable is 0, so no slot is on offer".into()))
    } else if let Some(first) = stuck.first().filter(|_| stuck.len() >= roster.allowed()) {
        let nodes = text::some_of(&Vec::from_iter(stuck.iter().map(|problem| problem.node)), NAMES_SHOWN);
        let way_out = advice::way_out(&pool.name, &[first]);
        ("SlotsDegraded", Some(format!("Degraded nodes hold every slot ({nodes}); {way_out}")))
    } else if silent > 0 && silent + degraded == behind {
        ("AgentNotReporting", None)
    } else if degraded > 0 && degraded == behind {
        ("NodeDegraded", Some("Only degraded nodes are left; see the condition Degraded".into()))
    } else {
        ("RolloutInProgress", None)
    };
    sentences.extend(why);
    sentences.extend(waits(roster, findings, reason == "RolloutInProgress"));
    Verdict { holds: false, reason, sentences }
}

/// "7/10 updated; 2 staged, 1 rebooting".
fn progress(findings: &Findings) -> String {
    let mut counts: BTreeMap<Standing, usize> = BTreeMap::new();
    findings.standings.iter().for_each(|standing| *counts.entry(*standing).or_default() += 1);
    let updated = format!("{}/{} updated", counts.remove(&Standing::Updated).unwrap_or(0), findings.standings.len());
    let rest: Vec<String> = counts.into_iter().map(|(standing, n)| format!("{n} {}", word(standing))).collect();
    if rest.is_empty() { updated } else { format!("{updated}; {}", rest.join(", ")) }
}

fn word(standing: Standing) -> &'static str {
    match standing {
        Standing::Updated | Standing::In(Phase::UpToDate) => "updated",
        Standing::Pending => "pending",
        Standing::In(Phase::Staging) => "staging",
        Standing::In(Phase::Staged) => "staged",
        Standing::In(Phase::Draining) => "draining",
        Standing::In(Phase::Rebooting) => "rebooting",
        Standing::In(Phase::Verifying) => "verifying",
        Standing::In(Phase::RollingBack) => "rolling back",
        Standing::In(Phase::RolledBack) => "rolled back",
        Standing::In(Phase::Unknown) => "in an unknown phase",
        Standing::NotReady => "NotReady",
        Standing::Silent => "not reporting",
        Standing::Degraded => "degraded",
    }
}

/// The nodes that the pool is waiting for, and what they are waiting for in turn.
fn waits(roster: &Roster, findings: &Findings, in_progress: bool) -> Vec<String> {
    let standings = || roster.members.iter().zip(findings.standings.iter().copied());
    let mut sentences = Vec::new();
    let mut name = |nodes: Vec<&str>, what: &str| {
        if let Some(first) = nodes.first() {
            let (nodes, exclude) = (text::some_of(&nodes, NAMES_SHOWN), advice::exclude(first));
            sentences.push(format!("{what} {nodes}; repair the node, or give it up with {exclude}"));
        }
    };
    let silent = standings().filter(|(_, is)| *is == Standing::Silent);
    name(silent.map(|(it, _)| it.node.name.as_str()).collect(), "AgentNotReporting on");
    let is_behind = |is: Standing| matches!(is, Standing::Pending | Standing::In(_) | Standing::NotReady);
    let down = standings().filter(|(it, is)| is_behind(*is) && it.slot.is_none() && !it.node.ready);
    name(down.map(|(it, _)| it.node.name.as_str()).collect(), "NotReady and not yet counted as updated:");
    let earlier = roster.seats.iter().filter(|seat| !roster.owns(seat.slot) && seat.node().is_some());
    name(earlier.map(|seat| seat.holder).collect(), "Slots of an earlier pool of this name are held by");
    if !roster.arriving.is_empty() {
        sentences.push(format!("Still in a cycle of another pool: {}", text::some_of(&roster.arriving, NAMES_SHOWN)));
    }

    // While slots are in use, the others only wait for those.
    let is_busy = standings().any(|(it, is)| it.slot.is_some() && is != Standing::Degraded);
    let moving = standings().filter(|(it, is)| in_progress && is_behind(*is) && (it.slot.is_some() || !is_busy));
    // A fault says what went wrong, which need not be what is in the way now.
    let waiting = moving.chain(standings().filter(|(it, is)| *is == Standing::Degraded && !is_busy && it.node.ready));
    let waits = waiting.filter_map(|(it, is)| {
        let why = match is {
            Standing::Pending => "its agent to take up this revision",
            _ => roster.report(it.node)?.waiting_for.as_ref()?,
        };
        Some(format!("{} waits for {}", it.node.name, text::clip(why, rollout_api::report::MESSAGE_LIMIT)))
    });
    sentences.extend(waits.take(WAITS_SHOWN));
    sentences
}
