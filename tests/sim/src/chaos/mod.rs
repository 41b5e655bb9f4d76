//! Seeded runs: a random cluster, a stormy stretch, and then calm, in which the rollout has to finish.

mod features;
mod gentle;
mod menu;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;

use crate::drivers::agent::Stage;
use crate::milestone::Milestone;
use crate::model::machine::Power;
use crate::world::Task;
use crate::{Edit, Image, POOL, Setup, Time, Violation, World, mins};
use menu::{Menu, POOLS};

/// In one run of this many, others keep writing every Node to the end.
const OUTRUN_EVERY: u64 = 8;
/// In one run of this many, the hosts that can lock an image can also inspect it and arm their guard.
const GUARDED_EVERY: u64 = 3;
/// In one run of this many, the image is good and no person helps. In another, it is bad.
const GENTLE_EVERY: u64 = 10;

/// With `traced`, the world that is returned tells the story of the run. The run is the same either way.
pub fn run(seed: u64, traced: bool) -> (World, Result<(), Violation>) {
    let mut menu = Menu::new(Rng::with_seed(seed));
    if seed % GENTLE_EVERY == GENTLE_EVERY - 1 {
        let mut world = Setup {
            traced,
            ..menu.gentle_setup(seed.is_multiple_of(GUARDED_EVERY))
        }
        .start();
        let result = menu
            .trouble(&mut world, 2)
            .and_then(|()| world.check_ends_by_itself());
        return (world, result);
    }
    if seed % GENTLE_EVERY == GENTLE_EVERY / 2 {
        let mut world = Setup {
            traced,
            ..menu.harmful_setup(seed.is_multiple_of(GUARDED_EVERY))
        }
        .start();
        world.history.is_image_at_fault = true;
        let result = menu
            .trouble(&mut world, 0)
            .and_then(|()| world.check_stops_by_itself());
        return (world, result);
    }
    let mut world = Setup {
        traced,
        ..menu.setup(seed.is_multiple_of(GUARDED_EVERY))
    }
    .start();
    world
        .machines
        .iter_mut()
        .for_each(|machine| machine.is_outrun = seed.is_multiple_of(OUTRUN_EVERY));
    let result = storm(&mut world, &mut menu)
        .and_then(|()| meddle(&mut world, &mut menu))
        .and_then(|()| {
            calm(&mut world);
            world.see_through(&POOLS)
        });
    (world, result)
}

/// Faults at random times would seldom fall between two writes of a cycle, so half of them are aimed there.
fn storm(world: &mut World, menu: &mut Menu) -> Result<(), Violation> {
    menu.prepare(world);
    let (start, length) = (world.now, mins(menu.rng.u64(2..25)));
    let timed = menu.rng.usize(0..8);
    let mut times: Vec<Time> = (0..timed)
        .map(|_| start + length.mul_f64(menu.rng.f64().powi(2)))
        .collect();
    times.sort();
    let (mut aimed, rate) = (
        menu.rng.usize(0..12),
        [0.004, 0.01, 0.03][menu.rng.usize(..3)],
    );
    let mut heat = 1.0;
    for time in times.into_iter().chain([start + length]) {
        while world.step(time)? {
            let Some(host) = acting(world).filter(|_| aimed > 0) else {
                continue;
            };
            // Faults come in bursts, as the worst cases need two in the same window.
            heat = 1.0 + (heat - 1.0) * 0.8;
            if menu.rng.f64() < rate * heat {
                (aimed, heat) = (aimed - 1, 10.0);
                menu.strike(world, host);
            }
        }
        let host = menu.rng.usize(..world.machines.len());
        menu.strike(world, host);
    }
    Ok(())
}

/// In a third of the runs, an operator who knows nothing takes any advice but a retry, and makes the pool anew.
fn meddle(world: &mut World, menu: &mut Menu) -> Result<(), Violation> {
    for _ in 0..menu.pick([0, 0, 5]) {
        let next = world.now + menu.lasting();
        while world.step(next)? {}
        let advice = world.advice(POOL);
        let target = world
            .api
            .pools
            .get(POOL)
            .and_then(|pool| Image::of(pool.digest()?));
        match menu.rng.usize(..advice.len() + 2) {
            0 if target.is_some() => {
                world.edit(Edit::DeletePool(POOL));
                let later = world.now + menu.lasting() / 10;
                while world.step(later)? {}
                world.edit(Edit::CreatePool {
                    name: POOL,
                    selects: POOL,
                    image: target,
                });
            }
            // Git puts the first image back.
            0 | 1 => world.edit(Edit::SetImage(POOL, world.setup.tag)),
            choice => {
                world.reached.add(Milestone::AdviceFollowed);
                world.edit(advice[choice - 2].clone());
            }
        }
    }
    Ok(())
}

/// The host whose agent takes the next step, if it is busy and has a slot or is about to try for one.
fn acting(world: &World) -> Option<usize> {
    let (_, Task::Agent(host)) = *world.agenda.last()? else {
        return None;
    };
    let driver = world.machines[host].driver.as_ref()?;
    let record = driver.agent.record();
    let is_busy = !matches!(driver.stage, Stage::Waiting { .. } | Stage::TimingOut(_));
    (is_busy && (record.claim.is_some() || record.staging.is_some())).then_some(host)
}

/// No new faults; those under way run out. People put back the pool and the living nodes that they took out of sight.
fn calm(world: &mut World) {
    world.trace.add(world.now, || "CALM".into());
    world.dice.mishap_rate = 0.0;
    world
        .coordinators
        .iter_mut()
        .flatten()
        .for_each(|coordinator| coordinator.skew = Default::default());
    if !world.api.pools.contains_key(POOL) {
        world.edit(Edit::CreatePool {
            name: POOL,
            selects: POOL,
            image: Some(Image::Fixed),
        });
    }
    for host in 0..world.machines.len() {
        if world.machines[host].power != Power::Dead
            && world.api.node(host).is_some_and(|node| node.is_excluded())
        {
            world.edit(Edit::SetExcluded(host, false));
        }
    }
}

#[derive(Default)]
pub struct Summary {
    /// In the order of their seeds.
    pub failures: Vec<(u64, Violation)>,
    /// How many runs reached each milestone.
    pub reached: BTreeMap<String, u64>,
}

pub fn run_all(seeds: Range<u64>, step: u64, jobs: usize) -> Summary {
    let next = AtomicU64::new(seeds.start);
    let work = || {
        let mut summary = Summary::default();
        for seed in std::iter::repeat_with(|| next.fetch_add(step, Ordering::Relaxed))
            .take_while(|it| *it < seeds.end)
        {
            let (world, result) = run(seed, false);
            world.reached.count_into(&mut summary.reached);
            summary
                .failures
                .extend(result.err().map(|violation| (seed, violation)));
        }
        summary
    };
    let mut total = Summary::default();
    std::thread::scope(|scope| {
        for worker in Vec::from_iter((0..jobs.max(1)).map(|_| scope.spawn(work))) {
            let summary = worker
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            total.failures.extend(summary.failures);
            summary
                .reached
                .into_iter()
                .for_each(|(name, runs)| *total.reached.entry(name).or_default() += runs);
        }
    });
    total.failures.sort_by_key(|(seed, _)| *seed);
    total
}
