//! The verbs of a directed test.

use rollout_api::crd::RolloutPoolSpec;
use rollout_api::status::{DEGRADED, STALLED, UP_TO_DATE};
use rollout_api::{NodeView, Phase, Reason};
use sim::{Image, POOL, Setup, Time, Violation, World, mins};

pub type Change = fn(&mut Setup);

pub trait Script {
    /// Fails unless `is_met` comes true within half an hour.
    fn until(&mut self, is_met: impl Fn(&World) -> bool);
    /// Lets time pass, and fails as soon as `holds` does not.
    fn keep(&mut self, time: Time, holds: impl Fn(&World) -> bool);
    fn pass(&mut self, time: Time);
    /// Fails unless the rollout finishes clean with no person's help.
    fn finish(&mut self);
    /// Fails unless `UpToDate` comes to have this reason, and these words in its message.
    fn until_it_says(&mut self, reason: &str, words: &str);
    /// Fails if any node is cordoned or rebooted within this time.
    fn stand_still(&mut self, time: Time);
    /// Runs until some node is in `phase`, and returns its host.
    fn first_in(&mut self, phase: Phase) -> usize;
    fn node(&self, host: usize) -> &NodeView;
    fn phase(&self, host: usize) -> Option<Phase>;
    fn fault(&self, host: usize) -> Option<Reason>;
    /// "Reason: message", of the first pool.
    fn up_to_date(&self) -> String;
    fn degraded(&self) -> String;
    fn reboots(&self) -> Vec<u32>;
    fn cordoned(&self) -> usize;
    fn free_slots(&self) -> usize;
}

#[track_caller]
pub fn expect(world: &World, result: Result<bool, Violation>, wanted: bool, otherwise: &str) {
    match result {
        Ok(is_met) => assert!(is_met == wanted, "{}{otherwise}", world.trace()),
        Err(violation) => panic!("{}{violation}", world.trace()),
    }
}

/// A cluster whose pool asks for a good image, and is otherwise as `change` leaves it.
pub fn with_spec(hosts: usize, slots: i32, change: impl FnOnce(&mut RolloutPoolSpec)) -> Setup {
    let mut setup = Setup::new(hosts, slots, Image::Good);
    change(&mut setup.spec);
    setup
}

/// Each state that an undisturbed run goes through in its first `minutes`.
pub fn each_state(setup: Setup, minutes: u64) -> Vec<World> {
    let mut world = setup.start();
    let limit = world.now + mins(minutes);
    std::iter::from_fn(|| {
        world
            .step(limit)
            .expect("no promise breaks")
            .then(|| world.clone())
    })
    .collect()
}

/// Finishes the rollout, and returns the hosts that were cordoned together, as that changed.
#[track_caller]
pub fn waves(world: &mut World) -> Vec<Vec<usize>> {
    let out = |world: &World| {
        Vec::from_iter((0..world.machines.len()).filter(|host| world.node(*host).unschedulable))
    };
    let mut waves = Vec::new();
    while world.unfinished().is_some() {
        let wave = out(world);
        world.until(|world| out(world) != wave || world.unfinished().is_none());
        waves.extend(Some(wave).filter(|wave| !wave.is_empty()));
    }
    waves
}

pub fn on(world: &World, image: Image) -> usize {
    world
        .machines
        .iter()
        .filter(|machine| machine.runs(image))
        .count()
}

pub fn is_stalled(world: &World) -> bool {
    world.api.pools[POOL]
        .status
        .condition(STALLED)
        .is_some_and(|it| it.status == "True")
}

pub fn condition(world: &World, pool: &str, kind: &str) -> String {
    let condition = world
        .api
        .pools
        .get(pool)
        .and_then(|pool| pool.status.condition(kind));
    condition
        .map(|it| format!("{}: {}", it.reason, it.message))
        .unwrap_or_default()
}

impl Script for World {
    #[track_caller]
    fn until(&mut self, is_met: impl Fn(&World) -> bool) {
        let result = self.run_until(mins(30), is_met);
        expect(self, result, true, "the awaited state never came");
    }

    #[track_caller]
    fn keep(&mut self, time: Time, holds: impl Fn(&World) -> bool) {
        let result = self.run_until(time, |world| !holds(world));
        expect(self, result, false, "what had to stay true did not");
    }

    #[track_caller]
    fn pass(&mut self, time: Time) {
        self.keep(time, |_| true);
    }

    #[track_caller]
    fn finish(&mut self) {
        let result = self.run_until(mins(120), |world| world.unfinished().is_none());
        expect(self, result, true, &self.unfinished().unwrap_or_default());
    }

    #[track_caller]
    fn until_it_says(&mut self, reason: &str, words: &str) {
        self.until(|world| {
            world
                .up_to_date()
                .strip_prefix(reason)
                .is_some_and(|message| message.contains(words))
        });
    }

    #[track_caller]
    fn stand_still(&mut self, time: Time) {
        let reboots = self.reboots();
        self.keep(time, |world| {
            world.cordoned() == 0 && world.reboots() == reboots
        });
    }

    #[track_caller]
    fn first_in(&mut self, phase: Phase) -> usize {
        let find = |world: &World| {
            (0..world.machines.len()).find(|host| world.phase(*host) == Some(phase))
        };
        self.until(|world| find(world).is_some());
        find(self).expect("it was just seen")
    }

    fn node(&self, host: usize) -> &NodeView {
        self.api.node(host).expect("the Node exists")
    }

    fn phase(&self, host: usize) -> Option<Phase> {
        Some(self.api.node(host)?.report.get()?.phase)
    }

    fn fault(&self, host: usize) -> Option<Reason> {
        Some(
            self.api
                .node(host)?
                .report
                .get()?
                .fault
                .as_ref()?
                .reason
                .clone(),
        )
    }

    fn up_to_date(&self) -> String {
        condition(self, POOL, UP_TO_DATE)
    }

    fn degraded(&self) -> String {
        condition(self, POOL, DEGRADED)
    }

    fn reboots(&self) -> Vec<u32> {
        self.machines
            .iter()
            .map(|machine| machine.reboots)
            .collect()
    }

    fn cordoned(&self) -> usize {
        self.api
            .nodes
            .iter()
            .flatten()
            .filter(|node| node.unschedulable)
            .count()
    }

    fn free_slots(&self) -> usize {
        self.api
            .slots
            .values()
            .filter(|slot| !slot.is_held())
            .count()
    }
}
