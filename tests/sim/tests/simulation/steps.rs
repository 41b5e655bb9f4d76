use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use rollout_api::Phase;
use rollout_api::crd::StepSpec;
use sim::{CONTROL_PLANE, Edit, Fault, Image, POOL, Setup, World, mins, secs};

use crate::script::{Script, on, with_spec};

fn canary(hosts: usize, image: Image) -> Setup {
    let mut setup = Setup::new(hosts, 3, image);
    setup.spec.rollout.steps = vec![Setup::step(1, "10m")];
    setup
}

/// Runs until the first step pauses, and returns its canary.
fn until_paused(world: &mut World) -> usize {
    world.until_it_says("WaitingForStep", "pauses until");
    world
        .reboots()
        .iter()
        .position(|reboots| *reboots > 0)
        .expect("a node has rebooted")
}

#[test]
fn each_step_lets_its_number_of_nodes_go_and_pauses_until_the_time_that_it_names() {
    let half = StepSpec {
        updated_nodes: IntOrString::String("50%".into()),
        ..Setup::step(0, "20m")
    };
    let mut world = with_spec(5, 5, |spec| {
        spec.rollout.steps = vec![Setup::step(1, "10m"), half]
    })
    .start();
    for (step, nodes, pause) in [(1, 1, mins(10)), (2, 3, mins(20))] {
        world.until_it_says("WaitingForStep", &format!("Step {step} of 2 pauses"));
        let end = sim::clock(world.now + pause + secs(1), Default::default());
        assert!(
            world.up_to_date().contains(&format!("until {end:.0}")),
            "{}",
            world.up_to_date()
        );
        assert_eq!(on(&world, Image::Good), nodes);
        // The start of the pause is in the status.
        world.inject(Fault::StopCoordinator(0, mins(2)));
        world.stand_still(pause);
        world.pass(secs(2));
        assert!(world.cordoned() > 0);
    }
    world.finish();
}

#[test]
fn a_bad_image_touches_only_its_canary() {
    for image in [Image::NoKubelet, Image::NeverBoots, Image::Silent] {
        let mut world = canary(4, image).start();
        world.pass(mins(60));
        assert_eq!(
            world
                .reboots()
                .iter()
                .filter(|reboots| **reboots > 0)
                .count(),
            1,
            "{}",
            world.trace()
        );
    }
}

#[test]
fn a_control_plane_node_is_the_canary_of_its_pool() {
    let labels = vec![(1, CONTROL_PLANE, ""), (2, CONTROL_PLANE, "")];
    let mut world = Setup {
        labels,
        ..canary(3, Image::Good)
    }
    .start();
    assert_ne!(until_paused(&mut world), 0);
    world.stand_still(mins(10));
    world.finish();
}

#[test]
fn a_fix_after_a_halt_starts_with_its_canary() {
    let mut setup = canary(4, Image::NoKubelet);
    setup.spec.rollout.steps.clear();
    let mut world = setup.start();
    world.until(|world| {
        (0..4)
            .filter(|host| world.phase(*host) == Some(Phase::RolledBack))
            .count()
            == 3
    });
    world.until_it_says("RolloutHalted", "");
    world.change_spec(POOL, |spec| {
        spec.rollout.steps = vec![Setup::step(1, "10m")]
    });
    world.edit(Edit::SetImage(POOL, Image::Fixed));
    until_paused(&mut world);
    world.stand_still(mins(10));
    assert_eq!(on(&world, Image::Fixed), 1);
    world.finish();
}

#[test]
fn a_canary_that_needs_a_second_slot_gets_it_and_no_other_node_does() {
    let edits: [fn(usize) -> Edit; 2] = [Edit::RequestReboot, |host| {
        Edit::ReplaceMachine(host, secs(1))
    }];
    for edit in edits {
        let mut world = canary(3, Image::Good).start();
        let host = until_paused(&mut world);
        world.edit(edit(host));
        world.until(|world| world.reboots()[host] == 2);
        until_paused(&mut world);
        assert_eq!(world.reboots().iter().sum::<u32>(), 2);
        world.finish();
    }
}

#[test]
fn a_canary_that_is_deleted_stops_the_step_until_a_retry() {
    let mut world = canary(3, Image::Good).start();
    let host = until_paused(&mut world);
    world.edit(Edit::DeleteNode(host, mins(600)));
    world.until_it_says("WaitingForStep", rollout_api::names::RETRY);
    world.stand_still(mins(20));
    world.edit(Edit::RetryPool(POOL));
    world.finish();
}

#[test]
fn expedite_skips_the_pause_of_a_step_but_not_its_canary() {
    for (image, rebooted) in [(Image::Good, 3), (Image::NoKubelet, 1)] {
        let mut world = canary(3, image).start();
        world.edit(Edit::Expedite(POOL, image, mins(60)));
        world.pass(mins(8));
        assert_eq!(
            world
                .reboots()
                .iter()
                .filter(|reboots| **reboots > 0)
                .count(),
            rebooted
        );
    }
}

#[test]
fn a_coordinator_that_has_not_heard_of_a_control_plane_turn_gives_no_worker_another() {
    let mut world = Setup {
        labels: vec![(0, CONTROL_PLANE, "")],
        ..canary(2, Image::Good)
    }
    .start();
    world.inject(Fault::StallCoordinatorWatch(
        0,
        sim::model::watch::Kind::Slots,
        mins(8),
    ));
    world.keep(mins(11), |world| world.slot_of(1).is_none());
    assert_eq!(world.reboots(), [1, 0]);
    world.finish();
}

#[test]
fn two_failed_holders_that_are_both_offered_the_canarys_turn_do_not_both_take_it() {
    let mut world = Setup::new(2, 2, Image::NoKubelet).start();
    world.until(|world| (0..2).all(|host| world.phase(host) == Some(Phase::RolledBack)));
    world.change_spec(POOL, |spec| {
        spec.rollout.steps = vec![Setup::step(1, "10m")]
    });
    world.edit(Edit::SetImage(POOL, Image::Fixed));
    world.until(|world| world.api.slots.values().all(|slot| slot.is_standing_by()));
    world.inject(Fault::StopCoordinator(0, mins(5)));
    // What a second coordinator writes, if it has not heard of the first one's choice.
    let waiting = world
        .api
        .slots
        .values()
        .find(|slot| slot.is_withdrawn())
        .expect("one holder waits")
        .name
        .clone();
    world.change_lease(&waiting, |slot| slot.withdrawn = None);
    world.keep(mins(14), |world| on(world, Image::Fixed) < 2);
    assert_eq!(on(&world, Image::Fixed), 1);
    world.finish();
}

#[test]
fn no_lease_is_left_while_a_step_pauses_and_the_count_outlasts_a_damaged_ledger() {
    let mut world = with_spec(4, 3, |spec| {
        spec.rollout.steps = vec![Setup::step(2, "20m")]
    })
    .start();
    until_paused(&mut world);
    world.pass(secs(5));
    assert_eq!(world.api.slots.len(), 0);
    world.inject(Fault::StopCoordinator(0, secs(5)));
    world.api.ledgers.clear();
    world.stand_still(mins(19));
    world.finish();
}

#[test]
fn a_step_whose_turns_are_still_on_spent_leases_keeps_its_count() {
    let mut world = with_spec(4, 3, |spec| {
        spec.rollout.steps = vec![Setup::step(2, "20m")]
    })
    .start();
    // The released coordinator leaves the Leases as they are after this, and has no turns in its ledger.
    world.until(|world| {
        world
            .api
            .slots
            .values()
            .filter(|slot| slot.committed.is_some())
            .count()
            == 2
    });
    world.inject(Fault::StopCoordinator(0, mins(5)));
    world.pass(mins(4));
    assert_eq!(
        world
            .api
            .slots
            .values()
            .filter(|slot| slot.spent_by.is_some() && !slot.is_held())
            .count(),
        2
    );
    world.stand_still(mins(20));
    assert_eq!((on(&world, Image::Good), world.api.slots.len()), (2, 0));
    world.finish();
}

#[test]
fn a_new_operation_or_tag_in_mid_step_begins_the_steps_anew() {
    for edit in [
        Edit::SetOperation(POOL, Some("run-boot-1")),
        Edit::UseTag(POOL),
    ] {
        let mut world = Setup {
            tag: Image::Fixed,
            ..canary(3, Image::Good)
        }
        .start();
        until_paused(&mut world);
        world.edit(edit);
        world.until(|world| world.reboots().iter().sum::<u32>() == 2);
        until_paused(&mut world);
        world.stand_still(mins(9));
        world.finish();
    }
}
