use rollout_api::{Phase, Reason};
use sim::model::machine::Trouble;
use sim::model::units::with_hooks;
use sim::{Edit, Fault, Image, Mishap, POOL, Setup, World, mins};

use crate::script::Script;

fn hooked() -> World {
    let setup = Setup::new(1, 1, Image::Good);
    Setup {
        policy: with_hooks(setup.policy.clone()),
        ..setup
    }
    .start()
}

fn until_started(world: &mut World, point: &str) {
    world.until(|world| {
        world.machines[0]
            .started
            .last()
            .is_some_and(|last| last == point)
    });
}

#[test]
fn each_hook_runs_once_and_in_order() {
    let mut world = hooked();
    world.finish();
    assert_eq!(
        world.machines[0].started,
        ["before_drain", "before_reboot", "health", "after_uncordon"]
    );
}

#[test]
fn a_hook_that_systemd_restarts_has_not_failed() {
    let mut world = hooked();
    world.inject(Fault::Trouble(0, Trouble::HookRestarts, mins(3)));
    world.keep(mins(3), |world| {
        world.fault(0).is_none() && world.api.workload.evicted.is_empty()
    });
    world.finish();
    assert_eq!(world.machines[0].started.len(), 4);
}

#[test]
fn a_hook_that_fails_before_the_reboot_aborts_and_is_followed_by_after_uncordon() {
    for point in ["before_drain", "before_reboot"] {
        let mut world = hooked();
        until_started(&mut world, point);
        world.inject(Fault::Trouble(0, Trouble::HookFails, mins(1)));
        world.until(|world| world.slot_of(0).is_none());
        assert_eq!(
            (world.fault(0), world.reboots()),
            (Some(Reason::HookFailed), vec![0])
        );
        assert_eq!(world.machines[0].started.last().unwrap(), "after_uncordon");
        world.finish();
    }
}

#[test]
fn a_health_hook_that_keeps_failing_fails_the_image() {
    let mut world = hooked();
    until_started(&mut world, "health");
    world.inject(Fault::Trouble(0, Trouble::HookFails, mins(2)));
    world.first_in(Phase::RolledBack);
    assert!(
        world.machines[0].runs(Image::Old) && world.degraded().contains("probe.service"),
        "{}",
        world.degraded()
    );
}

#[test]
fn a_node_keeps_its_slot_until_after_uncordon_passes() {
    let mut world = hooked();
    until_started(&mut world, "after_uncordon");
    world.inject(Fault::Trouble(0, Trouble::HookFails, mins(10)));
    world.keep(mins(9), |world| {
        world.slot_of(0).is_some() && world.cordoned() == 0
    });
    assert_eq!(world.fault(0), Some(Reason::HookFailed));
    world.finish();
}

#[test]
fn after_uncordon_follows_a_cordon_whose_answer_was_lost() {
    let mut world = hooked();
    world.first_in(Phase::Draining);
    world.inject(Fault::Mishap(0, Mishap::ReplyLost));
    world.until(|world| world.cordoned() == 1);
    world.edit(Edit::SetPaused(POOL, true));
    world.until(|world| world.slot_of(0).is_none());
    assert_eq!(world.machines[0].started, ["after_uncordon"]);
}
