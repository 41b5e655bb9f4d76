//! The reasons and messages of a pool's two conditions.

use std::collections::BTreeMap;

use rollout_api::report::FREE_SLOT;
use rollout_api::status::{HALTED, INVALID_SPEC, PAUSED, RESOLVING_TAG, TAG_ERROR, WINDOW_CLOSED};
use rollout_api::{Phase, Pool, Report, Retry, Slot, names, text};

use crate::advice::{self, NAMES_SHOWN};
use crate::health::{Findings, Standing};
use crate::lookups;
use crate::roster::Roster;
use crate::rules::Offer;

/// How many nodes may say in the message what they wait for.
const WAITS_SHOWN: usize = 3;

pub struct Verdict {
    pub holds: bool,
    pub reason: &'static str,
    pub sentences: Vec<String>,
}

pub fn degraded(roster: &Roster, pool: &Pool, findings: &Findings, offer: &Offer) -> Verdict {
    let mut problems: Vec<(&str, String)> = Vec::new();
    problems.extend(findings.halted.then(|| (HALTED, halt(roster, findings))));
    problems.extend(offer.invalid.as_ref().map(|error| (INVALID_SPEC, format!("The spec is invalid: {error}"))));
    problems.extend(tag_error(roster, pool).map(|error| (TAG_ERROR, error)));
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

fn tag_error(roster: &Roster, pool: &Pool) -> Option<String> {
    let image = roster.settings()?.image.as_ref()?;
    let error = lookups::current(pool, &roster.answers.tag)?.1.as_ref().err()?;
    let meanwhile = if pool.revision().is_some() { "the last target stays" } else { "nothing reboots" };
    Some(format!("spec.image.ref: {} cannot be resolved, so {meanwhile}: {error}", image.text))
}

fn halt(roster: &Roster, findings: &Findings) -> String {
    let failed: Vec<&str> = findings.problems.iter().filter(|it| it.counts).map(|it| it.node).collect();
    let target = roster.revision().map(|revision| revision.short()).unwrap_or_default();
    format!("The rollout is halted, as {target} failed on {}", text::some_of(&failed, NAMES_SHOWN))
}

pub fn up_to_date(roster: &Roster, pool: &Pool, findings: &Findings, offer: &Offer) -> Verdict {
    let unmet = |reason, why| Verdict { holds: false, reason, sentences: vec![why] };
    let settings = match (&pool.settings, &offer.invalid) {
        (Err(error), _) | (_, Some(error)) => {
            return unmet(INVALID_SPEC, format!("Nothing reboots until the spec is valid: {error}"));
        }
        (Ok(settings), None) => settings,
    };
    if let Some(image) = settings.image.as_ref().filter(|_| pool.revision().is_none()) {
        let resolving = || unmet(RESOLVING_TAG, format!("Asking the registry for {}", image.text));
        return tag_error(roster, pool).map_or_else(resolving, |error| unmet(TAG_ERROR, error));
    }
    let mut sentences = vec![progress(findings)];
    let behind = roster.members.len() - findings.count(Standing::Updated);
    if behind == 0 && roster.arriving.is_empty() {
        sentences.extend(roster.members.is_empty().then(|| "The pool has no members".into()));
        sentences.extend(settings.target.is_none().then(|| "The pool names no image".into()));
        return Verdict { holds: true, reason: "AllUpdated", sentences };
    }

    let (silent, degraded) = (findings.count(Standing::Silent), findings.count(Standing::Degraded));
    let is_busy = findings
        .of(roster)
        .any(|(it, is)| it.slot.is_some() && matches!(is, Standing::In(phase) if phase.is_disruptive()));
    let stuck: Vec<_> = findings.problems.iter().filter(|problem| problem.slot.is_some()).collect();
    let (reason, why) = if findings.halted {
        (HALTED, Some(format!("{}; set another image, or use {}", halt(roster, findings), advice::retry(&pool.name))))
    } else if settings.paused {
        let by = if pool.paused_by_annotation {
            format!("the annotation {}", names::PAUSED)
        } else {
            "spec.rollout.paused".into()
        };
        (PAUSED, Some(format!("The pool is paused by {by}")))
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
        let wait = offer.waits.first().map(|(reason, _)| *reason);
        (wait.filter(|reason| !is_busy || *reason == WINDOW_CLOSED).unwrap_or("RolloutInProgress"), None)
    };
    sentences.extend(why);
    sentences.extend(offer.waits.iter().map(|(_, why)| why.clone()));
    sentences.extend(offer.terms.zone.as_ref().map(|(key, value)| format!("It is the turn of {key}={value:?}")));
    sentences.extend(pool.expedite.clone().and_then(Result::err));
    let has_turn = roster.seats.iter().any(|seat| seat.slot.is_standing_by() && !seat.slot.is_withdrawn());
    let is_moving =
        offer.is_open() && offer.allowed > 0 && (offer.turns > 0 || offer.again.is_some() || is_busy || has_turn);
    sentences.extend(waits(roster, findings, is_moving));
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
    let standings = || findings.of(roster);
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
    let orphans = roster.members.iter().filter(|it| it.slot.is_some_and(|slot| slot.pool != roster.name));
    name(orphans.map(|it| it.node.name.as_str()).collect(), "Slots of a deleted pool are held by");
    if !roster.arriving.is_empty() {
        sentences.push(format!("Still in a cycle of another pool: {}", text::some_of(&roster.arriving, NAMES_SHOWN)));
    }

    // While slots are in use, the others only wait for those.
    let is_in_use = |slot: &Slot| !(slot.is_standing_by() && slot.is_withdrawn());
    let is_busy = standings().any(|(it, is)| it.slot.is_some_and(is_in_use) && is != Standing::Degraded);
    let moving = standings().filter(|(it, is)| in_progress && is_behind(*is) && (it.slot.is_some() || !is_busy));
    // A fault says what went wrong, which need not be what is in the way now.
    let waiting = moving.chain(standings().filter(|(it, is)| *is == Standing::Degraded && !is_busy && it.node.ready));
    let mut waiting: Vec<_> = waiting.collect();
    waiting
        .sort_by_key(|(it, _)| roster.report(it.node).is_some_and(|it| it.waiting_for.as_deref() == Some(FREE_SLOT)));
    let waits = waiting.into_iter().filter_map(|(it, is)| {
        // No deadline runs for a slot that is offered again, and a soft reboot can lose the agent without a trace.
        let missed_news = |(pool, report): (&Pool, &Report)| {
            let is_stale = report.phase == Phase::Draining && report.revision.as_ref() != pool.revision();
            is_stale || Retry::of(pool, it.node).asked_since(&report.retry)
        };
        let is_unheard = is == Standing::Pending || roster.pool.zip(roster.report(it.node)).is_some_and(missed_news);
        if is_unheard && it.slot.is_some_and(Slot::is_standing_by) {
            let (node, exclude) = (&it.node.name, advice::exclude(&it.node.name));
            let way_out = format!("if it stays silent, repair the node, or give it up with {exclude}");
            return Some(format!("{node} waits for its agent to take up its slot again; {way_out}"));
        }
        let why = match is {
            Standing::Pending => "its agent to take up this revision",
            _ => roster.report(it.node)?.waiting_for.as_ref()?,
        };
        Some(format!("{} waits for {}", it.node.name, text::clip(why, rollout_api::report::MESSAGE_LIMIT)))
    });
    sentences.extend(waits.take(WAITS_SHOWN));
    sentences
}
