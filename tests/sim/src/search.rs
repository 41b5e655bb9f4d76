//! An exhaustive search of a small cluster.
//!
//! Calls take no time here, so many fall due at once. The search follows every order of the agents' reads and writes,
//! and puts each of its moves before every action of an agent, as long as it has moves
//! left. Every path has to keep the promises and to finish.

use std::collections::HashSet;
use std::fmt::{self, Write};

use rollout_api::Version;
use rollout_cycle::Action;

use crate::drivers::agent::Stage;
use crate::model::api::FIRST_VERSION;
use crate::world::Task;
use crate::{Edit, Fault, POOL, Time, Violation, World};

#[derive(Clone, Debug)]
pub enum Move {
    Fault(Fault),
    Edit(Edit),
}

pub struct Search {
    /// What may go wrong just before a step of this host's agent.
    pub moves: fn(usize) -> Vec<Move>,
    /// How many of them one path may make.
    pub most_moves: u32,
    /// From this time on, a path takes one order and makes no more moves.
    pub horizon: Time,
}

#[derive(Debug, Default)]
pub struct Extent {
    pub states: usize,
    /// The distinct states in which a path had no choice left, and from which the rollout was run to its end.
    pub ends: usize,
}

impl Search {
    /// The error holds the world in which the promise broke, for its trace.
    pub fn run(&self, start: World) -> Result<Extent, Box<(World, Violation)>> {
        let (mut seen, mut extent) = (HashSet::new(), Extent::default());
        let mut open = vec![(start, self.most_moves)];
        while let Some((mut world, moves_left)) = open.pop() {
            self.run_to_choice(&mut world, moves_left);
            if let Some(violation) = world.violation.clone() {
                return Err((world, violation).into());
            }
            if !seen.insert((fingerprint(&world), moves_left)) {
                continue;
            }
            extent.states += 1;
            let Some(due) = world
                .agenda
                .last()
                .map(|(at, _)| *at)
                .filter(|at| *at < self.horizon)
            else {
                extent.ends += 1;
                match world.see_through(&[POOL]) {
                    Ok(()) => continue,
                    Err(violation) => return Err((world, violation).into()),
                }
            };
            world.now = due;
            for (index, task) in due_at(&world, due) {
                if let (Task::Agent(host), Some(Stage::Performing(_)), 1..) =
                    (task, stage(&world, task), moves_left)
                {
                    for step in (self.moves)(*host) {
                        let mut next = world.clone();
                        match step {
                            Move::Fault(fault) => next.inject(fault),
                            Move::Edit(edit) => next.edit(edit),
                        }
                        open.push((next, moves_left - 1));
                    }
                }
                let mut next = world.clone();
                next.run_at(index);
                open.push((next, moves_left));
            }
        }
        Ok(extent)
    }

    /// Steps without a choice need no state of their own.
    fn run_to_choice(&self, world: &mut World, moves_left: u32) {
        while let Some(due) = world
            .agenda
            .last()
            .map(|(at, _)| *at)
            .filter(|at| *at < self.horizon)
        {
            let tasks = || due_at(world, due);
            let is_alone = tasks().count() == 1;
            let has_no_choice = |task: &Task| match stage(world, task) {
                Some(Stage::Performing(_)) if moves_left > 0 => false,
                Some(Stage::Performing(action)) => is_alone || is_private(action),
                Some(Stage::Reading { .. }) => is_alone,
                // An agent decides as early as it can, so on the oldest view that it could have.
                Some(_) => true,
                None => is_alone || !matches!(task, Task::Land(_)),
            };
            let next = tasks()
                .find(|(_, task)| has_no_choice(task))
                .map(|(index, _)| index);
            match next {
                Some(index) if world.violation.is_none() => world.run_at(index),
                _ => return,
            }
        }
    }
}

/// The tasks that may run next. The coordinator lags as far as it can within one moment.
fn due_at(world: &World, due: Time) -> impl Iterator<Item = (usize, &Task)> {
    let tasks = move || {
        world
            .agenda
            .iter()
            .enumerate()
            .filter(move |(_, (at, _))| *at == due)
            .map(|(at, it)| (at, &it.1))
    };
    let is_round = |task: &Task| matches!(task, Task::Coordinator(_));
    let has_others = tasks().any(|(_, task)| !is_round(task));
    tasks().filter(move |(_, task)| !(has_others && is_round(task)))
}

fn stage<'a>(world: &'a World, task: &Task) -> Option<&'a Stage> {
    let Task::Agent(host) = task else { return None };
    world.machines[*host]
        .driver
        .as_ref()
        .map(|driver| &driver.stage)
}

/// An action that no other agent can see gives them the same result in any order.
fn is_private(action: &Action) -> bool {
    !matches!(
        action,
        Action::Refresh(_)
            | Action::WriteSlot(_)
            | Action::EditNode(_)
            | Action::Evict(_)
            | Action::Reboot
    )
}

impl World {
    fn run_at(&mut self, index: usize) {
        let (at, task) = self.agenda.remove(index);
        self.now = at;
        self.run(task.clone());
        // A round of the coordinator is one step.
        while let Task::Coordinator(_) = task
            && self.agenda.contains(&(at, task.clone()))
            && self.violation.is_none()
        {
            self.cancel(&task);
            self.run(task.clone());
        }
    }
}

/// The shipped types cannot be hashed, but they can all be printed. Each round of the coordinator begins by catching
/// up, so its caches are no part of a state.
fn fingerprint(world: &World) -> u64 {
    let mut agenda: Vec<String> = world
        .agenda
        .iter()
        .map(|entry| format!("{entry:?}"))
        .collect();
    agenda.sort();
    let api = &world.api;
    let nodes = api.nodes.iter().flatten().map(|node| node.version);
    let versions = nodes
        .chain(api.pools.values().map(|it| it.version))
        .chain(api.slots.values().map(|it| it.version));
    let mut print = Fingerprint {
        text: String::new(),
        current: versions.collect(),
    };
    let _ = write!(
        print,
        "{:?}{:?}{:?}{:?}{:?}{agenda:?}",
        api.nodes, api.pools, api.slots, api.workload, world.machines
    );
    // The standard hasher would take most of the search's time in a debug build.
    let mix = |hash: u64, word: u64| {
        (hash ^ word)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .rotate_left(29)
    };
    print.text.push_str("padding");
    print
        .text
        .as_bytes()
        .as_chunks()
        .0
        .iter()
        .fold(0, |hash, word| mix(hash, u64::from_le_bytes(*word)))
}

/// Of a version, keeps only which object is at it now, as that decides whether a write lands.
struct Fingerprint {
    text: String,
    current: Vec<Version>,
}

impl Write for Fingerprint {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        const DIGITS: usize = FIRST_VERSION.ilog10() as usize + 1;
        if text.len() == DIGITS
            && let Ok(version) = text.parse::<Version>()
        {
            return write!(
                self.text,
                "{:?}",
                self.current.iter().position(|other| *other == version)
            );
        }
        self.text.push_str(text);
        Ok(())
    }
}
