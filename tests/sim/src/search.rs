//! An exhaustive search of a small cluster.
//!
//! Calls take no time here, so many tasks fall due at once. The search follows every order of those, and puts each of
//! its moves before every step, as long as it has moves left. Every path has to keep the promises and to finish.

use std::collections::{HashMap, HashSet};
use std::fmt::{self, Write};
use std::hash::{DefaultHasher, Hasher};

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
            let Some(due) = world.agenda.last().map(|(at, _)| *at).filter(|at| *at < self.horizon) else {
                extent.ends += 1;
                match world.see_through(&[POOL]) {
                    Ok(()) => continue,
                    Err(violation) => return Err((world, violation).into()),
                }
            };
            world.now = due;
            for index in (0..world.agenda.len()).filter(|index| world.agenda[*index].0 == due) {
                if let (Task::Agent(host), 1..) = (&world.agenda[index].1, moves_left) {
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
        while let Some(due) = world.agenda.last().map(|(at, _)| *at).filter(|at| *at < self.horizon) {
            let tasks = || world.agenda.iter().enumerate().filter(|(_, (at, _))| *at == due);
            let is_open = |task: &Task| moves_left > 0 && matches!(task, Task::Agent(_));
            let next =
                tasks().find(|(_, (_, task))| !is_open(task) && (tasks().count() == 1 || is_private(world, task)));
            match next.map(|(index, _)| index) {
                Some(index) if world.violation.is_none() => world.run_at(index),
                _ => return,
            }
        }
    }
}

/// A step that touches nothing outside its host gives the same result in any order.
fn is_private(world: &World, task: &Task) -> bool {
    let Task::Agent(host) = task else { return false };
    match world.machines[*host].driver.as_ref().map(|driver| &driver.stage) {
        Some(Stage::Performing(action)) => {
            matches!(**action, Action::Save(_) | Action::SetMember(_) | Action::Inspect | Action::Bootc(_))
        }
        _ => false,
    }
}

impl World {
    fn run_at(&mut self, index: usize) {
        let (at, task) = self.agenda.remove(index);
        self.now = at;
        self.run(task);
    }
}

/// The shipped types cannot be hashed, but they can all be printed.
fn fingerprint(world: &World) -> u64 {
    let mut agenda: Vec<String> = world.agenda.iter().map(|entry| format!("{entry:?}")).collect();
    agenda.sort();
    let mut print = Fingerprint::default();
    let _ = write!(print, "{:?}{:?}{:?}{agenda:?}", world.api, world.machines, world.coordinators);
    print.hasher.finish()
}

/// Numbers versions in the order in which they appear. Only which of them are equal tells two states apart.
#[derive(Default)]
struct Fingerprint {
    hasher: DefaultHasher,
    versions: HashMap<Version, usize>,
}

impl Write for Fingerprint {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        const DIGITS: usize = FIRST_VERSION.ilog10() as usize + 1;
        match (text.len() == DIGITS).then(|| text.parse::<Version>().ok()).flatten() {
            Some(version) => {
                let next = self.versions.len();
                self.hasher.write_usize(*self.versions.entry(version).or_insert(next));
            }
            None => self.hasher.write(text.as_bytes()),
        }
        Ok(())
    }
}
