//! What narrows a pool's offer. With no rule set, a pool of workers has exactly `maxUnavailable` slots.

pub mod control_plane;
mod dependencies;
mod gates;
mod order;
mod out_of_service;
pub mod shared_limit;
mod steps;
mod verdicts;
mod zones;

use jiff::Timestamp;
use rollout_api::slot::Terms;
use rollout_api::status::{self, StepsStatus};
use rollout_api::window::State;
use rollout_api::{NodeView, Pool, Settings, names};

use crate::health::{Findings, NodeState};
use crate::ledger::Ledger;
use crate::roster::Roster;
use crate::wait::{Away, Wait};
use crate::{Cluster, Plan, lookups};

/// A `maxUnavailable` beyond both this and the number of members would only fill etcd with Leases.
const MOST_SPARE_SLOTS: usize = 100;

#[derive(Default)]
pub struct Offer<'a> {
    /// Why no reboot may start. It becomes the mark on the slots that are held.
    pub closed: Option<&'static str>,
    /// Holders go on, but nobody joins them.
    pub held_back: bool,
    /// That is not only the gates' doing.
    pub awaits_dependency: bool,
    /// An answer is on its way. Until then, what is on offer stays and nothing is added.
    pub undecided: bool,
    /// How many nodes may be out at once.
    pub allowed: usize,
    /// The members that are NotReady, or that someone else has cordoned.
    pub away: Vec<Away<'a>>,
    /// What `allowed` would be with those in service.
    pub allowed_but_for_away: usize,
    /// How many holders that have failed, and are in service again, may go out once more beside those.
    pub second_tries: usize,
    /// Someone has taken the slot that a node which is still out has lost.
    pub is_overfull: bool,
    /// How many more nodes may have a turn.
    pub turns: usize,
    /// How many turns have been given beyond those of the step.
    pub surplus: usize,
    /// A node that has had its turn, and needs another slot to finish it.
    pub again: Option<&'a NodeView>,
    /// The members that are not updated, less the workers of later groups.
    pub due: Vec<(&'a NodeView, NodeState)>,
    /// Those of them that could take a slot now, in their order.
    pub line: Vec<&'a NodeView>,
    /// Each slot is for the node that it names and no other, since the agents could not tell whose turn it is.
    pub is_by_name: bool,
    /// The terms of the workers' slots.
    pub terms: Terms,
    pub control_plane: control_plane::Turn,
    pub steps: Option<StepsStatus>,
    /// A fault of the spec that shows only beside other objects.
    pub invalid: Option<String>,
    pub waits: Vec<Wait<'a>>,
}

/// What a rule may look at.
#[derive(Clone, Copy)]
pub struct Facts<'r, 'a> {
    pub cluster: &'r Cluster<'a>,
    pub roster: &'r Roster<'a>,
    pub findings: &'r Findings<'a>,
    pub ledger: &'r Ledger,
    pub pool: &'a Pool,
    pub settings: &'a Settings,
    pub now: Timestamp,
}

pub fn narrow<'a>(
    cluster: &Cluster<'a>,
    roster: &Roster<'a>,
    findings: &Findings<'a>,
    ledger: &Ledger,
    is_halted: bool,
    now: Timestamp,
    plan: &mut Plan,
) -> Offer<'a> {
    let Some(pool) = roster.pool else { return Offer { closed: Some("PoolDeleted"), ..Offer::default() } };
    let settings = match &pool.settings {
        Ok(settings) => settings,
        Err(error) => {
            return Offer { closed: Some(status::INVALID_SPEC), invalid: Some(error.clone()), ..Offer::default() };
        }
    };
    let facts = Facts { cluster, roster, findings, ledger, pool, settings, now };
    let allowed = roster.allowed().min(roster.members.len().max(MOST_SPARE_SLOTS));
    let mut offer = Offer { allowed, turns: usize::MAX, second_tries: usize::MAX, ..Offer::default() };
    // An agent that knows no undo follows a tag back, but still goes by the steps and gates of the spec.
    offer.terms.single_use =
        pool.undone().is_some() && !(settings.rules.steps.is_empty() && settings.rules.gates.is_empty());
    offer.terms.only_schedulable = only_schedulable(cluster);
    offer.terms.shared_limit = settings.rules.shared_limit.as_ref().map(|limit| limit.name.clone());
    offer.terms.single_use |= offer.terms.shared_limit.is_some();
    pull_secret(facts, &mut offer);
    stop(facts, is_halted, &mut offer);
    window(facts, &mut offer, plan);
    dependencies::narrow(facts, &mut offer);
    offer.awaits_dependency = offer.held_back;
    roster.answers.ledger.iter().for_each(|error| offer.hold_back(Wait::Ledger(error)));
    out_of_service::narrow(facts, &mut offer);
    verdicts::narrow(facts, &mut offer, plan);
    steps::narrow(facts, &mut offer, plan);
    gates::narrow(facts, &mut offer, plan);
    control_plane::narrow(facts, &mut offer, plan);
    order::narrow(facts, &mut offer);
    offer.offer_own_turn(roster);
    zones::narrow(facts, &mut offer);
    offer.terms.single_use |= offer.held_back;
    offer
}

impl<'a> Offer<'a> {
    pub fn is_open(&self) -> bool {
        self.closed.is_none() && !self.held_back
    }

    /// How many slots may be free.
    pub fn room(&self, roster: &Roster) -> usize {
        let turns = self.turns.max(self.again.is_some().into());
        if self.is_open() { self.allowed.saturating_sub(roster.seats.len()).min(turns) } else { 0 }
    }

    fn hold_back(&mut self, wait: Wait<'a>) {
        self.held_back = true;
        self.waits.push(wait);
    }

    fn refuse(&mut self, error: String) {
        self.closed = Some(status::INVALID_SPEC);
        self.invalid.get_or_insert(error);
    }
}

/// What a cycle or an outage does to a Node passes, and so does not count.
fn only_schedulable(cluster: &Cluster) -> Option<String> {
    let mut open = cluster.nodes.iter().filter(|node| {
        let is_tainted = node.taints.iter().any(|key| !key.starts_with("node.kubernetes.io/"));
        cluster.nodes.len() == 1
            || !(is_tainted || (node.unschedulable && !node.annotations.contains_key(names::CORDON)))
    });
    open.next().filter(|_| open.next().is_none()).map(|node| node.name.clone())
}

fn pull_secret(Facts { roster, pool, settings, .. }: Facts, offer: &mut Offer) {
    if settings.image.as_ref().is_some_and(|image| image.secret.is_some()) {
        match lookups::current(pool, &roster.answers.secret) {
            None => offer.undecided = true,
            Some((_, Err(error))) => offer.refuse(format!("spec.pullSecretRef: {error}")),
            Some((_, Ok(()))) => {}
        }
    }
}

fn stop(Facts { pool, settings, .. }: Facts, is_halted: bool, offer: &mut Offer) {
    let unresolved = pool.revision().is_none().then_some(status::RESOLVING_TAG);
    let stopped = is_halted.then_some(status::HALTED).or(settings.paused.then_some(status::PAUSED));
    offer.closed = offer.closed.or(stopped).or(unresolved);
}

fn window(Facts { pool, now, .. }: Facts, offer: &mut Offer, plan: &mut Plan) {
    match pool.window(now) {
        State::Open(until) => until.into_iter().for_each(|until| plan.wake_at(until)),
        State::Shut(opens, when) => {
            plan.wake_at(opens);
            offer.closed.get_or_insert(status::WINDOW_CLOSED);
            offer.waits.push(Wait::Window(when));
        }
    }
}
