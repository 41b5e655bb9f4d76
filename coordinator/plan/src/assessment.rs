//! One pool: who is in it, how they are, what it remembers, and what it may offer.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rollout_api::Pool;

use crate::health::{self, Findings, Problem};
use crate::ledger::Ledger;
use crate::roster::Roster;
use crate::rules::{self, Offer};
use crate::{Cluster, Plan, Write, standstill};

pub struct Assessment<'a> {
    pub roster: Roster<'a>,
    pub findings: Findings<'a>,
    pub ledger: Ledger,
    /// Whether the stored ledger says the same. Until it does, nothing that it rests on may be cleared away.
    pub is_recorded: bool,
    /// The nodes that halt the rollout, if it is halted.
    pub halt: Option<Vec<String>>,
    pub offer: Offer<'a>,
    pub(crate) progress: standstill::Watch,
}

/// One for each name that a pool or a slot goes by.
pub fn assess<'a>(cluster: &Cluster<'a>, now: Timestamp, plan: &mut Plan) -> Vec<Assessment<'a>> {
    let assess = |roster: Roster<'a>| {
        let findings = health::examine(&roster, now, plan);
        let recorded = roster.pool.map(|pool| record(cluster, &roster, pool, &findings, now, plan));
        let (ledger, is_recorded) = recorded.unwrap_or((Ledger::default(), true));
        let halt = halt(&roster, &findings, &ledger);
        let offer = rules::narrow(cluster, &roster, &findings, &ledger, halt.is_some(), now, plan);
        Assessment { roster, findings, ledger, is_recorded, halt, offer, progress: standstill::Watch::default() }
    };
    let mut pools: Vec<_> = Roster::of(cluster).map(assess).collect();
    rules::shared_limit::award(cluster, &mut pools);
    rules::control_plane::award(pools.iter_mut().map(|it| (&it.roster, &mut it.offer)).collect());
    for pool in &mut pools {
        pool.progress = standstill::watch(cluster, pool, now, plan);
    }
    pools
}

fn record(
    cluster: &Cluster,
    roster: &Roster,
    pool: &Pool,
    findings: &Findings,
    now: Timestamp,
    plan: &mut Plan,
) -> (Ledger, bool) {
    let stored = cluster.ledgers.iter().flatten().find(|it| it.pool == pool.name);
    let old = stored.and_then(|it| it.sound());
    let mut new = old.clone().unwrap_or_else(|| Ledger::from_status(roster, pool));
    new.follow(roster, pool, findings, now);
    if cluster.ledgers.is_none() || old.as_ref() == Some(&new) {
        let is_recorded = !new.is_ahead_of(pool);
        return (new, is_recorded);
    }
    new.pool_version = pool.version;
    plan.writes.push(Write::Ledger {
        pool: pool.name.clone(),
        ledger: new.clone(),
        over: stored.map(|it| (*it).clone()),
    });
    (new, false)
}

/// A fault that says nothing about the image counts too, for as long as it lasts.
fn halt(roster: &Roster, findings: &Findings, ledger: &Ledger) -> Option<Vec<String>> {
    let digest = roster.pool.filter(|pool| pool.settings.is_ok())?.digest();
    let recorded = ledger.suspect(digest).into_iter().flat_map(|it| &it.failures).map(|it| it.node.as_str());
    let failed: BTreeSet<&str> =
        findings.problems.iter().filter(|it| it.counts).map(|it| it.node).chain(recorded).collect();
    let is_current =
        |it: &&Problem| it.counts && it.slot.is_some_and(|slot| slot.revision.as_ref() == roster.revision());
    let in_slots = findings.problems.iter().filter(is_current).count();
    let is_halted = roster.halts(failed.len()) || roster.halts_operation(in_slots) || ledger.is_halted(digest);
    is_halted.then(|| failed.into_iter().map(Into::into).collect())
}
