//! One pool: who is in it, how they are, what it remembers, and what it may offer.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rollout_api::halt::{self, Tally};
use rollout_api::status::Standstill;
use rollout_api::{Pool, Version};

use crate::health::{self, Findings, Glance};
use crate::ledger::{Ledger, TagLog};
use crate::offer::Offer;
use crate::roster::Roster;
use crate::wait::Limit;
use crate::{Cluster, Plan, Premise, Write, lookups};

pub struct Assessment<'a> {
    pub roster: Roster<'a>,
    pub findings: Findings<'a>,
    /// With all that the cluster shows now.
    pub ledger: Ledger,
    /// Whether the stored ledger says the same. Until it does, no slot is added, and nothing that the
    /// ledger learns from is cleared away.
    pub is_ledger_stored: bool,
    ledger_version: Option<Version>,
    /// The nodes that halt the rollout, if it is halted.
    pub halt: Option<Vec<String>>,
    pub offer: Offer<'a>,
    pub(crate) progress: Progress,
}

/// For how long the rollout has not moved. See [`crate::standstill`].
#[derive(Default)]
pub(crate) struct Progress {
    /// For the status.
    pub standstill: Option<Standstill>,
    /// The limit that the standstill has passed, if it has.
    pub exceeded: Option<Limit>,
}

pub(crate) fn assess_one<'a>(
    cluster: &Cluster<'a>,
    roster: Roster<'a>,
    now: Timestamp,
    plan: &mut Plan,
) -> Assessment<'a> {
    let mut findings = health::examine(&roster, now, plan);
    let (ledger, is_ledger_stored) = match roster.pool {
        Some(pool) => record(cluster, &roster, pool, &mut findings, now, plan),
        None => (Ledger::default(), true),
    };
    let ledger_version = cluster.ledger_of(roster.name).map(|stored| stored.version);
    let halt = nodes_that_halt(&roster, &findings, &ledger);
    let offer = Offer::new(
        cluster,
        &roster,
        &findings,
        &ledger,
        halt.is_some(),
        now,
        plan,
    );
    let progress = Progress::default();
    Assessment {
        roster,
        findings,
        ledger,
        is_ledger_stored,
        ledger_version,
        halt,
        offer,
        progress,
    }
}

/// Brings the pool's ledger up to date, and says whether the stored one is so already.
fn record(
    cluster: &Cluster,
    roster: &Roster,
    pool: &Pool,
    findings: &mut Findings,
    now: Timestamp,
    plan: &mut Plan,
) -> (Ledger, bool) {
    let stored = cluster.ledger_of(&pool.name);
    let old = stored.and_then(|stored| stored.sound());
    let mut new = old
        .clone()
        .unwrap_or_else(|| Ledger::from_status(roster, pool));
    if cluster.ledgers.is_some() && !new.is_ahead_of(pool) {
        new.actions
            .follow(&cluster.nodes, roster, pool, findings, now);
        let answer = lookups::current(pool, &roster.answers.tag);
        let found = answer.and_then(|(_, found)| found.as_ref().ok());
        new.tag = TagLog::with_answer(new.tag.as_ref(), pool, found, now);
    }
    let premises = new.follow(roster, pool, findings, &cluster.no_shows, now);
    findings.glance = match cluster.ledgers {
        Some(_) => new.follow_verdict(cluster, roster, findings, now, plan),
        None => Glance::from_status(pool),
    };
    new.follow_readiness(pool, findings, now);
    if cluster.ledgers.is_none() || old.as_ref() == Some(&new) {
        let is_ledger_stored = !new.is_ahead_of(pool);
        return (new, is_ledger_stored);
    }
    new.pool_version = pool.version;
    plan.writes.push(Write::Ledger {
        pool: pool.name.clone(),
        ledger: new.clone(),
        over: stored.cloned(),
        premises,
    });
    (new, false)
}

/// A fault that says nothing about the image counts too, for as long as it lasts.
fn nodes_that_halt(roster: &Roster, findings: &Findings, ledger: &Ledger) -> Option<Vec<String>> {
    let (settings, digest) = (roster.settings()?, roster.pool?.digest());
    let counting = Vec::from_iter(findings.problems.iter().filter(|problem| problem.counts));
    let recorded = ledger
        .failures_on(digest)
        .iter()
        .map(|failure| failure.node.as_str());
    let failed: BTreeSet<&str> = counting
        .iter()
        .map(|problem| problem.node)
        .chain(recorded)
        .collect();
    // All may have had a turn at the image long ago, so the failures of an operation get a count of their own.
    let slots = counting.iter().filter_map(|problem| problem.slot);
    let of_revision = slots
        .filter(|slot| slot.revision.as_ref() == roster.revision())
        .count();
    let tallies = match failed.len() {
        0 => Vec::new(),
        failed => vec![
            roster.tally(failed),
            Tally {
                failed: of_revision,
                turns: roster.turns_at_revision(),
            },
        ],
    };
    halt::is_halted(settings, ledger.is_halted(digest), &tallies)
        .then(|| failed.into_iter().map(Into::into).collect())
}

impl Assessment<'_> {
    /// For a write that rests on the count of a step's turns, which the pool and its ledger decide.
    pub(crate) fn premise_of_turns(&self) -> Premise {
        self.roster.premise().and_ledger(self.ledger_version)
    }
}
