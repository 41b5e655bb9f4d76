//! The runs for promise 10: a good image, a pool that needs no person, some noise, and one real fault that ends.

use rollout_api::crd::{FailurePolicy, Gate, OnHalt, RebootPolicy};

use super::menu::Menu;
use crate::model::bootc::Bootc;
use crate::model::machine::Trouble;
use crate::model::units::with_hooks;
use crate::model::watch::Kind;
use crate::model::workload::Budget;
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

    /// Returns the length of the fault if it is on the hosts, and otherwise zero.
    pub(super) fn one_fault(&mut self, world: &mut World) -> Result<Time, Violation> {
        let (real, mut trouble) = (self.rng.usize(..4), Time::ZERO);
        world.dice.mishap_rate = self.pick([0.0, 0.02]);
        for turn in 0..4 {
            let next = world.now + Time::from_millis(self.rng.u64(..70_000));
            while world.step(next)? {}
            let host = self.rng.usize(..world.machines.len());
            match self.rng.u8(..4) {
                _ if turn == real => trouble = self.real_fault(world, host),
                0 => world.inject(Fault::KillAgent(host, secs(1))),
                1 => world.inject(Fault::StallWatch(host, self.pick(Kind::ALL), secs(10))),
                _ => world.edit(Edit::SetPaused(POOL, self.one_in(3))),
            }
        }
        let next = world.now + self.lasting();
        while world.step(next)? {}
        world.dice.mishap_rate = 0.0;
        world.edit(Edit::SetPaused(POOL, false));
        Ok(trouble)
    }

    fn real_fault(&mut self, world: &mut World, host: usize) -> Time {
        use Trouble::*;
        let lasts = if self.rng.bool() {
            self.lasting()
        } else {
            mins(self.rng.u64(2..40))
        };
        match self.rng.u8(..10) {
            0..=1 => world.inject(Fault::StopApi(lasts)),
            2 => {
                world.inject(Fault::PowerCut(host, lasts));
                return lasts;
            }
            3 => world.inject(self.pick([Fault::Reboot(host), Fault::StopCoordinator(0, lasts)])),
            _ => {
                let (trouble, is_everywhere) = (
                    self.pick([
                        Partition,
                        KubeletDown,
                        UnitDown,
                        DaemonDown,
                        AppDown,
                        HookFails,
                    ]),
                    self.rng.bool(),
                );
                let struck =
                    (0..world.machines.len()).filter(|other| is_everywhere || *other == host);
                struck.for_each(|host| world.inject(Fault::Trouble(host, trouble, lasts)));
                return lasts;
            }
        }
        Time::ZERO
    }
}
