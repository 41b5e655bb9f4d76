//! What a pool may offer now: the values of its [rules](crate::rules), put together.

use jiff::Timestamp;
use rollout_api::slot::Terms;
use rollout_api::{NodeView, names};

use crate::health::Findings;
use crate::kind::{self, Kind, Purpose};
use crate::ledger::Ledger;
use crate::roster::Roster;
use crate::rules::out_of_service::{self, Capacity};
use crate::rules::{
    Closure, Facts, Ruling, control_plane, dependencies, gates, order, spec, steps, verdicts,
    way_back, zones,
};
use crate::verdict::trials::Obstacle;
use crate::wait::{ControlPlane, Wait};
use crate::{Cluster, Plan};

#[derive(Default)]
pub struct Offer<'a> {
    /// Why no reboot may start.
    pub closed: Option<Closure>,
    /// The same for a new node, which needs no window.
    pub closed_to_new_nodes: Option<Closure>,
    /// Some rule lets holders go on, and nobody join them.
    pub is_held_back: bool,
    /// Some rule waits for an answer. What is on offer stays, and nothing is added.
    pub is_undecided: bool,
    pub capacity: Capacity<'a>,
    pub steps: steps::Progress<'a>,
    pub control_plane: control_plane::Turn<'a>,
    pub queue: order::Queue<'a>,
    /// A node that gets the next slot, before any other.
    pub reserved_for: Option<&'a NodeView>,
    /// The nodes that are away leave no room, so the next slot is for one of them. Its turn costs nothing more.
    pub is_for_away_nodes: bool,
    /// What every slot of a worker says. They are those of an open slot; see [`crate::kind`].
    pub terms: Terms,
    /// Why the trial that is ordered cannot take place.
    pub no_trial: Option<Obstacle<'a>>,
    /// Why fewer nodes go than could. The first gives the pool's condition its reason.
    pub waits: Vec<Wait<'a>>,
}

/// One pool's part of a limit that it shares.
pub struct Share<'a> {
    /// How many slots the pool may have, with those that are held.
    pub slots: usize,
    /// The limit is full, so only a node that is away already may go.
    pub is_for_away_nodes: bool,
    /// How many failed holders that are in service may go out again. `None` for any number.
    pub reoffers: Option<usize>,
    pub wait: Option<Wait<'a>>,
}

impl<'a> Offer<'a> {
    pub fn new(
        cluster: &Cluster<'a>,
        roster: &Roster<'a>,
        findings: &Findings<'a>,
        ledger: &Ledger,
        is_halted: bool,
        now: Timestamp,
        plan: &mut Plan,
    ) -> Self {
        let closed = |closure: Closure| Self {
            closed: Some(closure.clone()),
            closed_to_new_nodes: Some(closure),
            ..Self::default()
        };
        let Some(pool) = roster.pool else {
            return closed(Closure::PoolDeleted);
        };
        match &pool.settings {
            Ok(settings) => Self::by_rules(
                Facts {
                    cluster,
                    roster,
                    findings,
                    ledger,
                    pool,
                    settings,
                    now,
                },
                is_halted,
                plan,
            ),
            Err(error) => closed(Closure::Invalid(error.clone())),
        }
    }

    /// The order of the rules is that of their sentences in the pool's status.
    fn by_rules(facts: Facts<'_, 'a>, is_halted: bool, plan: &mut Plan) -> Self {
        let mut offer = Self::default();
        let trial = verdicts::trial(facts, plan);
        match &trial {
            Some(trial) => offer.follow_trial(facts, trial, plan),
            None => offer.follow_rollout(facts, is_halted, plan),
        }
        let is_closed = offer.closed.is_some();
        offer.control_plane = control_plane::turn(facts, is_closed, offer.reserved_for, plan);
        offer.waits.extend(offer.control_plane.wait.take());
        offer.queue = order::queue(facts, &offer.control_plane.health);
        offer.waits.extend(offer.queue.group_wait.clone());
        if !offer.queue.on_doubted_image.is_empty() {
            let nodes = offer.queue.on_doubted_image.clone();
            offer.waits.push(Wait::DoubtedImageFirst(nodes));
        }
        offer.make_room_for_away_node(facts.roster);
        offer.terms = Terms {
            zone: zones::zone(facts, &offer.queue, offer.first_by_right()),
            only_schedulable: only_schedulable(facts.cluster),
            shared_limit: facts
                .settings
                .rules
                .shared_limit
                .as_ref()
                .map(|limit| limit.name.clone()),
            trial: trial.map(|trial| trial.number),
            ..Terms::default()
        };
        offer
    }

    /// The rules for nodes that go to the target.
    fn follow_rollout(&mut self, facts: Facts<'_, 'a>, is_halted: bool, plan: &mut Plan) {
        self.obey([
            spec::pull_secret(facts),
            spec::may_roll(facts, is_halted),
            spec::window(facts, plan),
            spec::min_age(facts),
        ]);
        self.obey(dependencies::rulings(facts, plan));
        self.obey([spec::writable_ledger(facts), verdicts::doubts(facts)]);
        let is_closed = self.closed.is_some();
        self.obey([verdicts::evidence(facts, self.is_open(), plan)]);

        self.take_capacity(out_of_service::capacity(
            facts,
            facts.pool.undone().is_some(),
        ));
        self.reserved_for = self.capacity.to_mend;
        if !is_closed {
            self.obey([verdicts::unwell_on_both_images(facts)]);
            self.reserved_for = self.reserved_for.or_else(|| way_back::next(facts));
            self.reserved_for = self
                .reserved_for
                .or_else(|| verdicts::back_from_trial(facts));
            if self.reserved_for.is_none() {
                self.obey([way_back::head_start(facts, plan)]);
            }
        }
        self.steps = steps::progress(facts, plan);
        self.waits.extend(self.steps.wait.take());
        self.reserved_for = self.reserved_for.or(self.steps.to_finish);
        self.obey(gates::rulings(facts, is_closed, plan));
    }

    /// A trial is a way back. No halt, window, dependency, step or gate stands against it, and nobody
    /// goes forward meanwhile.
    fn follow_trial(
        &mut self,
        facts: Facts<'_, 'a>,
        trial: &verdicts::TrialTurn<'a>,
        plan: &mut Plan,
    ) {
        self.obey([
            spec::pull_secret(facts),
            spec::may_roll(facts, false),
            spec::writable_ledger(facts),
        ]);
        self.take_capacity(out_of_service::capacity(facts, true));
        self.steps = steps::progress(facts, plan);
        self.waits.extend(self.steps.wait.take());
        self.closed_to_new_nodes = Some(Closure::Doubt);
        self.no_trial = trial.obstacle;
        self.reserved_for = trial.node;
        if trial.node.is_none() {
            self.obey([Ruling::Hold(Wait::Doubts)]);
        }
    }

    fn take_capacity(&mut self, (capacity, waits): (Capacity<'a>, Vec<Wait<'a>>)) {
        self.capacity = capacity;
        self.waits.extend(waits);
    }

    fn obey(&mut self, rulings: impl IntoIterator<Item = Ruling<'a>>) {
        for ruling in rulings {
            match ruling {
                Ruling::Go => {}
                Ruling::Undecided(wait) => {
                    self.is_undecided = true;
                    self.waits.extend(wait);
                }
                Ruling::Hold(wait) => {
                    self.is_held_back = true;
                    self.waits.push(wait);
                }
                Ruling::Close(closure) => self.close(closure),
            }
        }
    }

    /// The first closure stays, but an invalid spec comes before any other.
    fn close(&mut self, closure: Closure) {
        if let Closure::WindowShut(when) = &closure {
            self.waits.push(Wait::Window(when.clone()));
        } else if self.closed_to_new_nodes.is_none() {
            self.closed_to_new_nodes = Some(closure.clone());
        }
        if self.closed.is_none()
            || (matches!(closure, Closure::Invalid(_)) && self.invalid().is_none())
        {
            self.closed = Some(closure);
        }
    }

    /// Where the nodes that are away leave no room, one slot is still on offer, for them alone.
    fn make_room_for_away_node(&mut self, roster: &Roster) {
        let (
            held,
            Capacity {
                slots,
                slots_but_for_away,
                ..
            },
        ) = (roster.held.len(), &self.capacity);
        if *slots <= held && held < *slots_but_for_away && self.has_taker_that_is_away() {
            self.capacity.slots = held + 1;
            self.is_for_away_nodes = true;
        }
    }

    /// The node whose zone has the next turn, because no other node may take the slot.
    fn first_by_right(&self) -> Option<&'a NodeView> {
        self.takers()
            .next()
            .filter(|_| self.reserved_for.is_some() || self.is_for_away_nodes)
    }

    pub fn keep_to(&mut self, share: Share<'a>) {
        self.capacity.slots = self.capacity.slots.min(share.slots);
        self.capacity.reoffers = self
            .capacity
            .reoffers
            .into_iter()
            .chain(share.reoffers)
            .min();
        self.is_for_away_nodes |= share.is_for_away_nodes;
        self.waits.extend(share.wait);
    }

    pub fn leave_control_plane_to(&mut self, other_pool: &'a str, roster: &Roster) {
        if self.wants_control_plane_slot(roster) {
            self.control_plane.is_vacant = false;
            self.waits
                .push(Wait::ControlPlane(ControlPlane::OfferedIn(other_pool)));
        }
    }
}

impl<'a> Offer<'a> {
    pub fn is_open(&self) -> bool {
        self.closed.is_none() && !self.is_held_back
    }

    /// What is wrong with the spec, by itself or beside other objects.
    pub fn invalid(&self) -> Option<&String> {
        let Some(Closure::Invalid(error)) = &self.closed else {
            return None;
        };
        Some(error)
    }

    pub fn awaits_dependency(&self) -> bool {
        self.waits.iter().any(|wait| {
            matches!(
                wait,
                Wait::Dependency(_) | Wait::SameImage(_) | Wait::Soak(..)
            )
        })
    }

    /// What the free slots are for.
    pub(crate) fn purpose(&self) -> Purpose<'static> {
        if self.control_plane.goes_first {
            Purpose::ControlPlane
        } else {
            Purpose::Workers
        }
    }

    /// How many slots may be free, with `turns_left` in the current step.
    pub fn room(&self, roster: &Roster, turns_left: Option<usize>) -> usize {
        if !self.is_open() {
            return 0;
        }
        let finishing = match kind::of(roster, self, self.purpose()) {
            Kind::Ticket => self.capacity.finishing.len(),
            Kind::Open => 0,
        };
        let for_role = if self.control_plane.goes_first {
            self.control_plane.is_vacant.into()
        } else {
            usize::MAX
        };
        // A reserved slot is no new turn.
        let for_step = if self.reserved_for.is_some() {
            1
        } else {
            turns_left.unwrap_or(usize::MAX)
        };
        self.capacity
            .slots
            .saturating_sub(roster.held.len() + finishing)
            .min(for_role)
            .min(for_step)
    }

    /// The nodes that a free slot may name, the first in front.
    pub fn takers(&self) -> impl Iterator<Item = &'a NodeView> {
        let line = if self.reserved_for.is_some() {
            &[]
        } else {
            self.queue.line.as_slice()
        };
        let is_in_zone = |node: &NodeView| {
            self.terms
                .zone
                .as_ref()
                .is_none_or(|(key, zone)| node.zone(key) == zone)
        };
        let may_go = move |node: &&NodeView| {
            let fits_slot = match node.is_control_plane() {
                true => {
                    self.control_plane.goes_first && self.control_plane.health.can_spare(&node.name)
                }
                false => !self.control_plane.goes_first && is_in_zone(node),
            };
            fits_slot && (!self.is_for_away_nodes || self.is_away(node))
        };
        self.reserved_for
            .into_iter()
            .chain(line.iter().copied())
            .filter(may_go)
    }

    pub fn is_away(&self, node: &NodeView) -> bool {
        let is_reserved_and_out =
            self.reserved_for.is_some() && (!node.ready || node.unschedulable);
        is_reserved_and_out
            || self
                .capacity
                .away
                .iter()
                .any(|away| away.node.name == node.name)
    }

    pub fn has_taker_that_is_away(&self) -> bool {
        self.takers().any(|node| self.is_away(node))
    }

    /// A pool with nobody ready for the control plane's slot must leave it to the others.
    pub fn wants_control_plane_slot(&self, roster: &Roster) -> bool {
        self.control_plane.goes_first
            && self.room(roster, self.steps.turns_left) > 0
            && self.takers().next().is_some()
    }
}

/// What a cycle or an outage does to a Node passes, and so does not count.
fn only_schedulable(cluster: &Cluster) -> Option<String> {
    let is_schedulable = |node: &&&NodeView| {
        let has_own_taint = node
            .taints
            .iter()
            .any(|key| !key.starts_with("node.kubernetes.io/"));
        let has_own_cordon = node.unschedulable && !node.annotations.contains_key(names::CORDON);
        cluster.nodes.len() == 1 || !(has_own_taint || has_own_cordon)
    };
    match Vec::from_iter(cluster.nodes.iter().filter(is_schedulable).take(2))[..] {
        [node] => Some(node.name.clone()),
        _ => None,
    }
}
