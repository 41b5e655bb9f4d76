//! The runs that no person helps. For promise 10, they have a good image, some noise, and two real faults
//! that end. Others have only the noise, and an image that breaks the application.

use rollout_api::crd::{FailurePolicy, Gate, OnHalt, RebootPolicy};

use super::menu::Menu;
use crate::model::bootc::Bootc;
use crate::model::machine::Trouble;
use crate::model::units::with_hooks;
use crate::model::watch::Kind;
use crate::model::workload::{App, Budget};
use crate::{Edit, Fault, Image, POOL, Setup, Time, Violation, World, mins, secs};

impl Menu {
    pub(super) fn gentle_setup(&mut self, has_grub: bool) -> Setup {
        let mut setup = Setup::new(self.rng.usize(1..=4), self.pick([1, 2, 3]), Image::Good);
        let usual = Bootc {
            has_grub,
            ..Bootc::ostree()
        };
        setup.hosts.fill_with(|| {
            if self.one_in(5) {
                Bootc::composefs()
            } else {
                usual.clone()
            }
        });
        (setup.seed, setup.has_gpus) = (Some(self.rng.u64(..)), self.rng.bool());
        setup.budget = if setup.hosts.len() > 1 && self.one_in(3) {
            Budget::OneAtATime
        } else {
            Budget::Absent
        };
        if self.one_in(3) {
            setup.policy = with_hooks(setup.policy.clone());
        }
        for app in App::TROUBLED
            .into_iter()
            .chain([App::Leader, App::Pinned, App::Churned])
        {
            if self.one_in(4) {
                setup
                    .more_pods
                    .push((self.rng.usize(..setup.hosts.len()), app));
            }
        }
        let spec = &mut setup.spec;
        spec.rollout.failure_threshold = self.pick([1, 2]);
        spec.rollout
            .steps
            .extend(self.one_in(3).then(|| Setup::step(1, "1m")));
        spec.rollout.failure_rate = self.one_in(6).then(|| "60%".into());
        spec.rollout.on_halt = self.one_in(3).then_some(OnHalt::Undo);
        spec.rollout.gates.extend(self.one_in(5).then(|| Gate {
            fail_after: Some("1m".into()),
            ..Setup::gate()
        }));
        (spec.health.soak, spec.health.units) = (
            self.pick(["0s", "30s", "4m"]).into(),
            vec!["storage.service".into()],
        );
        spec.health
            .conditions
            .extend(self.one_in(4).then(Setup::condition));
        spec.health.failure_policy = if self.one_in(6) {
            FailurePolicy::Hold
        } else {
            FailurePolicy::Rollback
        };
        spec.disruption.reboot_policy = if self.one_in(5) {
            RebootPolicy::AllowSoftReboot
        } else {
            Default::default()
        };
        setup
    }

    /// Such a cluster, whose image breaks the application.
    pub(super) fn harmful_setup(&mut self, has_grub: bool) -> Setup {
        use Image::*;
        let mut setup = self.gentle_setup(has_grub);
        setup.tag = self.pick([BadApp, BadApp, HungApp, LateCrash, NoPulls, Rejecting]);
        setup.spec.image = Some(Setup::image(setup.tag));
        setup.spec.health.failure_policy = FailurePolicy::Rollback;
        setup.spec.rollout.failure_rate = None;
        setup
    }

    /// Noise, and among it so many real faults. One often comes while another lasts.
    pub(super) fn trouble(
        &mut self,
        world: &mut World,
        mut faults: usize,
    ) -> Result<(), Violation> {
        let first = self.rng.usize(..4);
        world.dice.mishap_rate = self.pick([0.0, 0.02]);
        for turn in 0..6 {
            let most = self.pick([70_000, 70_000, 240_000]);
            let next = world.now + Time::from_millis(self.rng.u64(..most));
            while world.step(next)? {}
            let host = self.rng.usize(..world.machines.len());
            match self.rng.u8(..6) {
                _ if turn >= first && faults > 0 => {
                    faults -= 1;
                    self.real_fault(world, host);
                }
                0 => world.inject(Fault::KillAgent(host, secs(1))),
                1 => world.inject(Fault::StallWatch(host, self.pick(Kind::ALL), secs(10))),
                2 => world.inject(Fault::StallCoordinatorWatch(
                    0,
                    self.pick(Kind::ALL),
                    secs(10),
                )),
                3 => world.inject(Fault::StopCoordinator(0, secs(1))),
                _ => world.edit(Edit::SetPaused(POOL, self.one_in(3))),
            }
        }
        let next = world.now + self.lasting();
        while world.step(next)? {}
        world.dice.mishap_rate = 0.0;
        world.edit(Edit::SetPaused(POOL, false));
        Ok(())
    }

    fn real_fault(&mut self, world: &mut World, host: usize) {
        use Trouble::*;
        let lasts = if self.rng.bool() {
            self.lasting()
        } else {
            mins(self.rng.u64(2..40))
        };
        match self.rng.u8(..12) {
            0..=1 => world.inject(Fault::StopApi(lasts)),
            2 => world.inject(Fault::PowerCut(host, lasts)),
            3 => world.inject(self.pick([Fault::Reboot(host), Fault::StopCoordinator(0, lasts)])),
            4 => world.inject(Fault::WedgePod(host, lasts)),
            5 => {
                let app = self.pick([App::Web, App::Pinned, App::Churned]);
                world.inject(Fault::BreakApp(app, lasts));
            }
            _ => {
                let trouble = self.pick([
                    Partition,
                    KubeletDown,
                    UnitDown,
                    DaemonDown,
                    AppDown,
                    HookFails,
                ]);
                let is_everywhere = self.rng.bool();
                for struck in
                    (0..world.machines.len()).filter(|other| is_everywhere || *other == host)
                {
                    world.inject(Fault::Trouble(struck, trouble, lasts));
                }
            }
        }
    }
}
