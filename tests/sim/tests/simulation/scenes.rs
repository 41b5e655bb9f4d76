//! The clusters and the verbs that the tests of the verdict share.

use rollout_api::crd::OnHalt;
use rollout_api::status::{READY, Stage, VerdictStatus};
use sim::milestone::Milestone;
use sim::model::machine::Trouble;
use sim::model::workload::App;
use sim::{Edit, Fault, Image, POOL, Setup, Time, World, mins};

use crate::script::{Script, expect, is_stalled, on};

/// Longer than any test.
pub const FOR_GOOD: Time = mins(6000);

/// Each node has enough pods that some are left on the old image.
pub fn busy(hosts: usize, image: Image) -> Setup {
    Setup {
        pods: vec![App::Web, App::Web, App::Daemon],
        ..Setup::new(hosts, 1, image)
    }
}

/// Each node has a pod that comes back to it at its uncordon.
pub fn pinned(hosts: usize, image: Image) -> Setup {
    Setup {
        pods: vec![App::Pinned, App::Daemon],
        ..Setup::new(hosts, 1, image)
    }
}

/// The image breaks an application that is only on the nodes of the last wave.
pub fn harmed_last(hosts: usize, slots: u8) -> Setup {
    let last_wave = hosts - usize::from(slots)..hosts;
    let mut setup = Setup::new(hosts, slots.into(), Image::BadApp);
    setup.pods = vec![App::Daemon];
    setup.more_pods = last_wave.map(|host| (host, App::Pinned)).collect();
    setup
}

/// The pool of `docs/start.md`, which goes back at its first failure.
pub fn eager(mut setup: Setup) -> Setup {
    let rules = &mut setup.spec.rollout;
    (rules.steps, rules.failure_threshold) = (vec![Setup::step(1, "1m")], 1);
    rules.on_halt = Some(OnHalt::Undo);
    setup
}

/// One node is updated, and the pool is paused.
#[track_caller]
pub fn one_updated(setup: Setup) -> (World, usize) {
    let mut world = setup.start();
    world.until(|world| world.reboots().contains(&1));
    world.edit(Edit::SetPaused(POOL, true));
    world.until(|world| world.api.pools[POOL].status.updated_count == 1);
    let host = world.reboots().iter().position(|reboots| *reboots == 1);
    (world, host.expect("a node has rebooted"))
}

/// The same, and the application has begun to crash on that node, as it will on any image.
#[track_caller]
pub fn one_in_doubt(setup: Setup) -> (World, usize) {
    let (mut world, host) = one_updated(setup);
    world.inject(Fault::Trouble(host, Trouble::AppDown, FOR_GOOD));
    world.until_doubt(Stage::Failing);
    (world, host)
}

pub fn verdict(world: &World) -> VerdictStatus {
    world.api.pools[POOL]
        .status
        .verdict
        .clone()
        .unwrap_or_default()
}

pub fn has_doubt(world: &World, stage: Stage) -> bool {
    let mut verdicts = world.api.pools[POOL].status.verdict.iter();
    verdicts.any(|verdict| verdict.doubts.iter().any(|doubt| doubt.stage == stage))
}

pub fn is_ready(world: &World, pool: &str) -> bool {
    let ready = world.api.pools[pool].status.condition(READY);
    ready.is_some_and(|ready| ready.status == "True")
}

pub fn last_good(world: &World) -> Option<Image> {
    Image::of(
        &world.api.pools[POOL]
            .status
            .last_good_digest
            .as_ref()?
            .parse()
            .ok()?,
    )
}

pub fn is_whole(world: &World) -> bool {
    world.api.workload.is_whole(App::is_fragile)
}

/// Whether the pool's history holds any failure against an image, or the pool has gone back.
pub fn blames_image(world: &World) -> bool {
    let status = &world.api.pools[POOL].status;
    status.undone.is_some()
        || status
            .history
            .iter()
            .any(|rollout| !rollout.failed.is_empty())
}

/// From few to many, for when it does not matter which node had them.
pub fn sorted_reboots(world: &World) -> Vec<u32> {
    let mut reboots = world.reboots();
    reboots.sort_unstable();
    reboots
}

/// Deletes the pods of the application on `host`.
pub fn delete_pods(world: &mut World, host: usize) {
    let pods = world
        .api
        .workload
        .on(host)
        .filter(|placed| placed.app.is_fragile());
    for name in Vec::from_iter(pods.map(|placed| placed.pod.id.to_string())) {
        world.edit(Edit::DeletePod(name));
    }
}

pub trait Scene {
    fn resume(&mut self);
    fn until_doubt(&mut self, stage: Stage);
    /// Fails unless the pool becomes Ready with no person's help.
    fn judge(&mut self);
    /// The same, and fails as soon as the pool blames its image or is stalled.
    fn acquit(&mut self);
    /// Fails unless the pool stalls, the application becomes whole, and things stay so. The pool is
    /// never Ready on the way.
    fn stop_and_mend(&mut self);
    /// Fails unless the pool stalls with `ImageInDoubt` and these words, and no node moves after that.
    fn stall_in_doubt(&mut self, words: &str);
    /// Fails if any node has had a trial, or `image` is not on every node after one reboot.
    fn assert_cost_nothing(&self, image: Image);
}

impl Scene for World {
    fn resume(&mut self) {
        self.edit(Edit::SetPaused(POOL, false));
    }

    #[track_caller]
    fn until_doubt(&mut self, stage: Stage) {
        self.until(|world| has_doubt(world, stage));
    }

    #[track_caller]
    fn judge(&mut self) {
        let result = self.run_until(mins(180), |world| world.unjudged().is_none());
        expect(self, result, true, &self.unjudged().unwrap_or_default());
    }

    #[track_caller]
    fn acquit(&mut self) {
        let is_wrong = |world: &World| blames_image(world) || is_stalled(world);
        let result = self.run_until(mins(180), |world| {
            is_wrong(world) || world.unjudged().is_none()
        });
        let result = result.map(|is_over| is_over && !is_wrong(self));
        expect(self, result, true, "the good image was not acquitted");
    }

    #[track_caller]
    fn stop_and_mend(&mut self) {
        let is_mended =
            |world: &World| is_stalled(world) && is_whole(world) && world.cordoned() == 0;
        self.keep(mins(90), |world| !is_ready(world, POOL));
        let reboots = self.reboots();
        self.keep(mins(30), |world| {
            is_mended(world) && world.reboots() == reboots
        });
    }

    #[track_caller]
    fn stall_in_doubt(&mut self, words: &str) {
        let stall = |world: &World| crate::script::condition(world, POOL, "Stalled");
        self.until(|world| is_stalled(world) && stall(world).starts_with("ImageInDoubt"));
        self.until(|world| world.up_to_date().contains(words));
        let reboots = self.reboots();
        self.keep(mins(30), |world| {
            is_stalled(world) && world.reboots() == reboots
        });
    }

    #[track_caller]
    fn assert_cost_nothing(&self, image: Image) {
        let hosts = self.machines.len();
        assert!(!self.reached.has(Milestone::Trial), "{}", self.trace());
        assert_eq!((self.reboots(), on(self, image)), (vec![1; hosts], hosts));
    }
}
