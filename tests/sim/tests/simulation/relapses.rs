//! Nodes that are not simply healthy or sick after their reboot.

use rollout_api::{Phase, Reason};
use sim::model::machine::Trouble;
use sim::model::workload::App;
use sim::{Edit, Fault, Image, POOL, Setup, World, mins, secs};

use crate::script::Script;

fn soaking_for_half_an_hour() -> World {
    let mut setup = Setup {
        pods: vec![App::Web, App::Daemon],
        ..Setup::new(1, 1, Image::Good)
    };
    let health = &mut setup.spec.health;
    (health.timeout, health.soak, health.units) =
        ("10m".into(), "30m".into(), vec!["storage.service".into()]);
    let mut world = setup.start();
    world.until(|world| world.phase(0) == Some(Phase::Verifying) && world.cordoned() == 0);
    world.pass(mins(15));
    world
}

#[test]
fn a_short_relapse_late_in_the_soak_only_starts_it_again() {
    let mut world = soaking_for_half_an_hour();
    world.inject(Fault::Trouble(0, Trouble::UnitDown, secs(20)));
    world.keep(mins(29), |world| {
        world.slot_of(0).is_some() && world.degraded().starts_with("Healthy")
    });
    world.finish();
    assert_eq!(world.reboots(), [1]);
}

#[test]
fn a_relapse_that_lasts_fails_the_image() {
    let mut world = soaking_for_half_an_hour();
    world.inject(Fault::Trouble(0, Trouble::UnitDown, mins(11)));
    world.until(|world| world.phase(0) == Some(Phase::RolledBack));
    assert!(
        world.degraded().contains("did not stay healthy"),
        "{}",
        world.degraded()
    );
}

#[test]
fn an_image_that_keeps_crashing_its_host_is_rolled_back() {
    let mut setup = Setup::new(1, 1, Image::NoKubelet);
    setup.spec.health.timeout = "10m".into();
    let mut world = setup.start();
    world.first_in(Phase::Verifying);
    for _ in 0..3 {
        world.inject(Fault::PowerCut(0, secs(10)));
        world.pass(mins(3));
    }
    world.pass(mins(2));
    assert_eq!(
        (world.machines[0].bootc.booted, world.fault(0)),
        (Image::Old, Some(Reason::HealthCheckFailed))
    );
}

#[test]
fn after_a_choice_at_the_console_the_dead_image_does_not_stay_the_next_boot() {
    let mut world = Setup::new(1, 1, Image::NeverBoots).start();
    world.until(|world| world.machines[0].bootc.booted == Image::NeverBoots);
    world.edit(Edit::Repair(0));
    assert!(world.machines[0].bootc.rollback_queued);
    world.until(|world| world.phase(0) == Some(Phase::RolledBack));
    assert!(!world.machines[0].bootc.rollback_queued);
    world.edit(Edit::SetImage(POOL, Image::Fixed));
    world.finish();
}
