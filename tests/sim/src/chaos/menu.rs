//! The clusters, faults and edits from which a seed chooses.

use fastrand::Rng;
use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use rollout_api::crd::{DrainPolicy, FailurePolicy, PodPolicy};
use rollout_api::names;

use crate::model::bootc::Bootc;
use crate::model::machine::Trouble;
use crate::model::watch::Kind;
use crate::model::workload::{App, Budget};
use crate::setup::any_mishap;
use crate::{Edit, Fault, Image, OTHER_POOL, POOL, Setup, Time, World, secs};

pub const POOLS: [&str; 2] = [POOL, OTHER_POOL];

const TROUBLES: [Trouble; 20] = {
    use Trouble::*;
    [
        Partition,
        KubeletDown,
        UnitDown,
        DiskFull,
        RegistryDown,
        HalfStaging,
        LockFails,
        StatusFails,
        FinalizationFails,
        RollbackIgnored,
        RebootRefused,
        Inhibitor,
        EvictionsForbidden,
        ImpersonationForbidden,
        VolumesStick,
        HookFails,
        HookRestarts,
        OperationFails,
        DaemonDown,
        AppDown,
    ]
};

pub struct Menu {
    pub rng: Rng,
    /// Each run has its own few favourites, so that rare things meet each other. They are seeds for a choice.
    favourites: Vec<u64>,
}

impl Menu {
    pub fn new(mut rng: Rng) -> Self {
        let favourites = (0..rng.usize(2..12)).map(|_| rng.u64(..)).collect();
        Self { rng, favourites }
    }

    pub(super) fn pick<T: Clone, const N: usize>(&mut self, items: [T; N]) -> T {
        items[self.rng.usize(..N)].clone()
    }

    pub(super) fn one_in(&mut self, n: u32) -> bool {
        self.rng.u32(..n) == 0
    }

    pub(super) fn image(&mut self) -> Image {
        if self.one_in(3) {
            self.pick([Image::Good, Image::Fixed, Image::Old])
        } else {
            self.pick(Image::ALL)
        }
    }

    pub(super) fn lasting(&mut self) -> Time {
        let most = self.pick([2, 20, 200, 600]);
        Time::from_millis(self.rng.u64(100..most * 1000))
    }

    pub fn setup(&mut self, has_grub: bool) -> Setup {
        let (hosts, slots, mut image) =
            (self.rng.usize(2..=4), self.pick([1, 2, 2, 3]), self.image());
        if has_grub && self.one_in(3) {
            image = self.pick([
                Image::NeverBoots,
                Image::NoAgent,
                Image::NoAgent,
                Image::NoStatus,
                Image::Good,
            ]);
        }
        let mut setup = Setup::new(hosts, slots, image);
        setup.seed = Some(self.rng.u64(..));
        let usual = Bootc {
            has_grub,
            ..Bootc::ostree()
        };
        let kinds = [
            usual.clone(),
            usual,
            Bootc::composefs(),
            Bootc {
                can_lock: false,
                ..Bootc::ostree()
            },
        ];
        setup.hosts.fill_with(|| self.pick(kinds.clone()));
        let apps = {
            use App::*;
            [
                Dns, Database, Cache, Tolerant, LastToGo, Job, Finished, Bare, Static, Pinned,
            ]
        };
        setup
            .pods
            .extend(apps.into_iter().filter(|_| self.one_in(6)));
        for app in App::TROUBLED {
            if self.one_in(12) {
                setup.more_pods.push((self.rng.usize(..hosts), app));
            }
        }
        setup.budget = self.pick([Budget::Absent, Budget::Absent, Budget::OneAtATime]);
        let spec = &mut setup.spec;
        spec.rollout.failure_threshold = self.pick([1, 2, 2]);
        spec.image
            .iter_mut()
            .for_each(|image| image.staging_spread = self.pick([None, Some("20s".into())]));
        spec.image
            .iter_mut()
            .for_each(|image| image.inspect = setup.seed.map(|seed| seed % 5 < 2));
        spec.drain.policy = if self.one_in(20) {
            DrainPolicy::None
        } else {
            DrainPolicy::Evict
        };
        spec.drain.unmanaged_pods = if self.one_in(3) {
            PodPolicy::Evict
        } else {
            PodPolicy::Block
        };
        spec.drain.empty_dir_pods = if self.one_in(6) {
            PodPolicy::Block
        } else {
            PodPolicy::Evict
        };
        spec.drain
            .skip_pod_selectors
            .extend(self.one_in(3).then(|| Setup::selector("app", "Dns")));
        spec.drain
            .wait_for_pod_selectors
            .extend(self.one_in(2).then(|| Setup::selector("app", "Job")));
        spec.drain.exclude_from_load_balancers = self.one_in(3);
        spec.health.soak = self.pick(["0s", "30s", "30s", "4m"]).into();
        spec.health
            .units
            .extend((!self.one_in(4)).then(|| "storage.service".into()));
        spec.health.failure_policy = if self.one_in(5) {
            FailurePolicy::Hold
        } else {
            FailurePolicy::Rollback
        };
        setup.crowd = self.pick([setup.crowd, setup.crowd, setup.crowd, 5, 1, 0]);
        self.add_features(&mut setup);
        setup
    }

    /// What is so before the first node begins.
    pub fn prepare(&mut self, world: &mut World) {
        world.dice.mishap_rate = self.pick([0.0, 0.0, 0.02, 0.15]);
        for host in 0..world.machines.len() {
            if self.one_in(10) {
                world.edit(Edit::SetCordon(host, true));
            }
            if self.one_in(10) {
                world.edit(Edit::SetAnnotation(
                    host,
                    self.pick(names::AUTOSCALER_GUARDS),
                    self.pick(["true", "false"]),
                ));
            }
        }
        if world.setup.spec.rollout.shared_limit.is_some() {
            world.edit(Edit::CreatePool {
                name: OTHER_POOL,
                selects: OTHER_POOL,
                image: None,
            });
        }
        world.inject(Fault::BackUp);
        if self.one_in(5) {
            world.inject(Fault::DoubleCoordinator);
        }
        if !world.setup.spec.rollout.windows.is_empty() && self.one_in(4) {
            world.edit(Edit::Expedite(
                POOL,
                world.setup.tag,
                secs(self.rng.u64(30..400)),
            ));
        }
        // These matter only if they are there at one moment of a cycle.
        if self.one_in(6) {
            let trouble = self.pick([
                Trouble::RollbackIgnored,
                Trouble::FinalizationFails,
                Trouble::RebootRefused,
                Trouble::LockFails,
                Trouble::HookFails,
                Trouble::OperationFails,
            ]);
            world.inject(Fault::Trouble(0, trouble, secs(self.rng.u64(60..600))));
        }
        // Too few runs would see a rollback fail otherwise.
        if world.setup.tag == Image::NoKubelet && self.one_in(3) {
            world.inject(Fault::Trouble(1, Trouble::RollbackIgnored, secs(600)));
        }
    }

    /// One fault or edit, on `host` if it is of a kind that hits one.
    pub fn strike(&mut self, world: &mut World, host: usize) {
        let favourite = self.favourites[self.rng.usize(..self.favourites.len())];
        let choice = if self.one_in(3) {
            self.rng.u64(..)
        } else {
            favourite
        };
        match (choice % 6, choice / 6) {
            (0..=2, choice) => world.inject(match self.fault(choice, host) {
                Fault::Trouble(_, Trouble::RollbackIgnored, lasts)
                    if world.machines[host].bootc.guard.timer.is_some() =>
                {
                    Fault::Trouble(host, Trouble::BootUnwritable, lasts)
                }
                fault => fault,
            }),
            (3, choice) => self.strike_features(choice, host, world),
            (_, choice) => world.edit(self.edit(choice, host, world)),
        }
    }

    fn fault(&mut self, choice: u64, host: usize) -> Fault {
        let (lasts, coordinator) = (self.lasting(), self.pick([0, 0, 1]));
        let skew = SignedDuration::from_secs(self.pick([-86_400, -7200, -100, 100, 7200, 86_400]));
        match choice % 42 {
            0 if self.one_in(2) => Fault::StopAgent(host),
            0..=3 => Fault::KillAgent(host, self.pick([secs(1), secs(1), lasts])),
            4..=6 => Fault::PowerCut(host, lasts),
            7..=8 => Fault::Reboot(host),
            9 => Fault::Die(host),
            10..=12 => Fault::Trouble(host, Trouble::Partition, lasts),
            13..=23 => Fault::Trouble(
                host,
                TROUBLES[(choice / 42) as usize % TROUBLES.len()],
                lasts,
            ),
            24..=26 => Fault::Mishap(host, any_mishap(&mut self.rng)),
            27..=28 => Fault::StallWatch(host, self.pick(Kind::ALL), lasts),
            29 => Fault::BreakWatches(host, lasts),
            30 => Fault::WrongClock(host, skew),
            31 => Fault::TruncateRecord(host),
            32 => Fault::CorruptReport(host),
            33 => self.pick([
                Fault::StopApi(lasts),
                Fault::StopApi(lasts),
                Fault::BackUp,
                Fault::Restore(lasts),
            ]),
            34..=35 => Fault::StopCoordinator(coordinator, lasts),
            36 => Fault::CoordinatorMishap(coordinator, any_mishap(&mut self.rng)),
            37..=38 => Fault::StallCoordinatorWatch(
                coordinator,
                self.pick([
                    Kind::Nodes,
                    Kind::Pools,
                    Kind::Slots,
                    Kind::Ledgers,
                    Kind::Pods,
                ]),
                lasts,
            ),
            39 => Fault::WedgePod(host, lasts),
            40 => Fault::BreakApp(self.pick([App::Web, App::Pinned]), lasts),
            _ => Fault::WrongCoordinatorClock(coordinator, skew),
        }
    }

    fn edit(&mut self, choice: u64, host: usize, world: &World) -> Edit {
        let (pool, lasts) = (
            self.pick([POOL, POOL, POOL, POOL, POOL, POOLS[1]]),
            self.lasting(),
        );
        let lease = world
            .slot_of(host)
            .map(|slot| &slot.name)
            .or(world.api.slots.keys().next());
        let lease = lease.cloned().unwrap_or_default();
        let Some(spec) = world
            .api
            .specs
            .get(pool)
            .filter(|_| world.api.pools.contains_key(pool))
        else {
            return Edit::CreatePool {
                name: pool,
                selects: self.pick([pool, POOL]),
                image: Some(self.image()),
            };
        };
        let node = world.api.node(host);
        let amounts = [0, 1, 1, 2, 3].map(IntOrString::Int);
        match choice % 37 {
            0..=6 => Edit::SetImage(pool, self.image()),
            7..=8 => Edit::SetMaxUnavailable(pool, self.pick(amounts)),
            9 => Edit::SetMaxUnavailable(pool, IntOrString::String("50%".into())),
            10..=12 => Edit::SetPaused(pool, !spec.rollout.paused),
            13 => Edit::SetValid(pool, world.api.pools[pool].settings.is_err()),
            14..=15 => Edit::RetryPool(pool),
            16 => Edit::RetryNode(host),
            17..=18 => Edit::SetPoolLabel(host, self.pick([POOL, POOLS[1], "none"])),
            19..=21 => Edit::SetCordon(host, !node.is_some_and(|node| node.unschedulable)),
            22 => Edit::SetExcluded(host, !node.is_some_and(|node| node.is_excluded())),
            23 => self.pick([
                Edit::RemoveReport(host),
                Edit::SetLabel(host, names::PHASE, "Rebooting"),
            ]),
            24..=25 => Edit::DeleteNode(host, lasts),
            26 => Edit::ReplaceMachine(host, lasts),
            27..=28 => Edit::DeletePool(pool),
            29 => Edit::DeleteLease(lease),
            30 => Edit::ForceDeleteLease(lease),
            31 => self.pick([
                Edit::DamageLeaseRevision(lease.clone()),
                Edit::DamageLeaseHolder(lease),
            ]),
            32 => Edit::ReleaseLease(lease),
            33 => Edit::SetBudget(Budget::NeverMet),
            34 => {
                let mut pods = world
                    .api
                    .workload
                    .on(host)
                    .filter(|placed| placed.app.is_fragile());
                Edit::DeletePod(
                    pods.next()
                        .map(|placed| placed.pod.id.to_string())
                        .unwrap_or_default(),
                )
            }
            _ => Edit::StartPod(
                self.pick([App::Bare, App::Tolerant, App::Cache, App::Job]),
                host,
            ),
        }
    }
}
