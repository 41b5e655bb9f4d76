//! Plays a rollout through the coordinator's own [`plan`], with nodes that do at once all that they
//! are allowed.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use rollout_api::report::WaitReason;
use rollout_api::status::UnwellMember;
use rollout_api::text::plain;
use rollout_api::{NodeView, Phase, Pool, Report, Reported, Retry, Slot, Version, names};
use rollout_plan::ledger::{Ledger, Stored};
use rollout_plan::lookups::Answers;
use rollout_plan::roster::Roster;
use rollout_plan::words::Words;
use rollout_plan::{Cluster, Plan, Write, assess, plan};

use super::{Forecast, Group};

/// Each round plans over every node, and nobody reads more groups than this.
const MOST_GROUPS: usize = 100;
/// A round takes two or three plans, and one more for each step that it passes.
const MOST_PLANS: usize = 50;

/// A copy of the pool and its part of the cluster, which the rehearsal changes.
struct Rehearsal {
    pool: Pool,
    nodes: Vec<NodeView>,
    slots: Vec<Slot>,
    ledger: Stored,
    unwell: Vec<UnwellMember>,
}

pub fn run(
    cluster: &Cluster,
    roster: &Roster,
    pool: &Pool,
    unwell: Vec<UnwellMember>,
    now: Timestamp,
    forecast: &mut Forecast,
) {
    let mut rehearsal = Rehearsal {
        unwell,
        ..Rehearsal::new(cluster, roster, pool, forecast)
    };
    let mut waiting: Vec<usize> = forecast
        .changing
        .iter()
        .filter_map(|name| roster.position(name))
        .collect();
    let steps = roster
        .settings()
        .map(|settings| settings.rules.steps.as_slice())
        .unwrap_or_default();
    while !waiting.is_empty() && forecast.groups.len() < MOST_GROUPS {
        rehearsal.settle(now);
        let Some(group) = rehearsal.round(&mut waiting) else {
            let why = rehearsal
                .first_wait(now)
                .unwrap_or("no slot would admit them".into());
            return forecast.waits.push(format!(
                "{} of the nodes would get no slot: {why}",
                waiting.len()
            ));
        };
        if let Some(last) = forecast
            .groups
            .last_mut()
            .filter(|last| last.step != group.step)
        {
            let pause = last
                .step
                .and_then(|step| steps.get(step - 1))
                .map(|step| step.pause.as_secs());
            last.pause =
                pause.filter(|seconds| *seconds > 0 && pool.expedited_until(now).is_none());
        }
        forecast.groups.push(group);
    }
    if !waiting.is_empty() {
        forecast.notes.push(format!(
            "{} more nodes follow after group {MOST_GROUPS}",
            waiting.len()
        ));
    }
}

impl Rehearsal {
    /// The members come first in `nodes`, in the roster's order.
    fn new(cluster: &Cluster, roster: &Roster, pool: &Pool, forecast: &Forecast) -> Self {
        let pool = without_waits(pool);
        let (changing, unchanged): (HashSet<_>, HashSet<_>) = (
            forecast.changing.iter().collect(),
            forecast.unchanged.iter().collect(),
        );
        let members = roster.members.iter().map(|member| match member.node {
            node if changing.contains(&node.name) => NodeView {
                ready: true,
                ..in_phase(&pool, node, Phase::Staged)
            },
            node if unchanged.contains(&node.name) => in_phase(&pool, node, Phase::UpToDate),
            node => node.clone(),
        });
        let other_servers = cluster
            .nodes
            .iter()
            .filter(|node| node.is_control_plane() && roster.position(&node.name).is_none());
        // A blocked holder keeps its slot, and so does one whose Node is gone.
        let stays = |slot: &&Slot| match &slot.holder {
            Some(holder) => !changing.contains(&holder.name) && !unchanged.contains(&holder.name),
            None => slot.spent_by.is_some(),
        };
        let nodes = members
            .chain(other_servers.map(|node| (*node).clone()))
            .collect();
        let ledger = Stored {
            pool: pool.name.clone(),
            version: Version::MAX,
            ledger: Ok(Ledger::from_status(roster, &pool)),
        };
        Self {
            nodes,
            slots: roster.slots().filter(stays).cloned().collect(),
            pool,
            ledger,
            unwell: Vec::new(),
        }
    }

    fn answers(&self, now: Timestamp) -> Answers {
        Answers::of_control_plane(&self.pool, self.unwell.clone(), now)
    }

    fn cluster<'a>(&'a self, answers: &'a Answers) -> Cluster<'a> {
        let (nodes, slots) = (self.nodes.iter().collect(), self.slots.iter().collect());
        let answers = [(self.pool.uid.as_str(), answers)].into();
        Cluster {
            pools: vec![&self.pool],
            nodes,
            slots,
            answers,
            ledgers: Some(vec![&self.ledger]),
            ..Cluster::default()
        }
    }

    /// The first thing that the pool waits for.
    fn first_wait(&self, now: Timestamp) -> Option<String> {
        let answers = self.answers(now);
        let assessment = assess(&self.cluster(&answers), now, &mut Plan::default()).pop()?;
        let words = Words {
            assessment: &assessment,
            pool: &self.pool,
            has_plugin: true,
        };
        Some(plain(
            &words.sentence(assessment.up_to_date(&self.pool).why.first()?),
            rollout_api::report::MESSAGE_LIMIT,
        ))
    }

    /// Makes the coordinator's writes until it has no more.
    fn settle(&mut self, now: Timestamp) {
        for _ in 0..MOST_PLANS {
            let writes = plan(&self.cluster(&self.answers(now)), now).writes;
            if writes.is_empty() {
                return;
            }
            for write in writes {
                match write {
                    Write::Offer { slot, .. } => self.slots.push(slot),
                    Write::Delete { name, .. } => self.slots.retain(|slot| slot.name != name),
                    Write::Update { slot, .. } => {
                        self.slots.retain(|old| old.name != slot.name);
                        self.slots.push(*slot);
                    }
                    Write::Ledger { ledger, .. } => self.ledger.ledger = Ok(ledger),
                    Write::Taint { .. } | Write::Admit { .. } => {}
                    Write::Status { status, .. } => {
                        self.pool = self.pool.clone().with_status(*status)
                    }
                }
            }
        }
    }

    /// Takes one waiting node through its cycle in each free slot.
    fn round(&mut self, waiting: &mut Vec<usize>) -> Option<Group> {
        let (pool, mut group) = (&self.pool, None);
        for slot in self
            .slots
            .iter_mut()
            .filter(|slot| !slot.is_held() && slot.is_usable_for(pool))
        {
            let Some(place) = waiting
                .iter()
                .position(|index| slot.next.as_ref() == Some(&self.nodes[*index].uid))
            else {
                continue;
            };
            let node = &mut self.nodes[waiting.remove(place)];
            let group = group.get_or_insert_with(|| Group {
                nodes: Vec::new(),
                control_plane: slot.is_control_plane(),
                zone: slot.terms.zone.as_ref().map(|(_, value)| value.clone()),
                step: pool.step().map(|index| index + 1),
                pause: None,
            });
            group.nodes.push(node.name.clone());
            *slot = slot
                .taken(&node.name, &node.uid)
                .committed_in(&node.boot_id)
                .released();
            *node = in_phase(pool, node, Phase::UpToDate);
            self.unwell.retain(|member| member.node != node.name);
        }
        group
    }
}

/// The pool without the settings that only make it wait, or that need an answer from outside.
fn without_waits(pool: &Pool) -> Pool {
    let is_undone = pool.undone().is_some();
    let mut pool = pool.clone();
    if let Ok(settings) = &mut pool.settings {
        settings.paused = false;
        if let Some(image) = &mut settings.image {
            image.secret = None;
        }
        let rules = &mut settings.rules;
        rules.steers_pods = false;
        // Its pods are taken to be well on the image.
        rules.probation = Duration::ZERO;
        rules.windows.clear();
        rules.freezes.clear();
        rules.gates.clear();
        rules.depends_on.clear();
        if !is_undone {
            rules.undoes = false;
        }
        for step in &mut rules.steps {
            step.pause = Duration::ZERO;
            step.needs_approval = false;
        }
    }
    pool
}

/// The node as it would be with an agent that reports `phase` for the pool's revision.
fn in_phase(pool: &Pool, node: &NodeView, phase: Phase) -> NodeView {
    let mut report = Report::new(&pool.name, pool.revision().cloned(), phase, &node.boot_id);
    if phase == Phase::Staged {
        report.wait_reason = Some(WaitReason::FreeSlot);
    }
    report.reboots = Retry::of_reboots(pool, node);
    // A node that holds a slot now goes before all others.
    report.verified_at = match node.report.get() {
        Some(real) if real.slot.is_some() => None,
        real => Some(
            real.and_then(|real| real.verified_at)
                .unwrap_or(Timestamp::MIN),
        ),
    };
    let unschedulable = node.is_cordoned_by_others();
    let mut node = NodeView {
        report: Reported::Report(report.into()),
        has_pending_taint: false,
        unschedulable,
        ..node.clone()
    };
    node.annotations.remove(names::CORDON);
    node.taints.retain(|key| key != names::NEW);
    node
}
