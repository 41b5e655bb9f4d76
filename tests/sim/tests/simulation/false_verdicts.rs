//! Promise 10: what is not the image's doing is not held against it.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use rollout_api::{Phase, Reason};
use sim::model::bootc::Bootc;
use sim::model::machine::Trouble;
use sim::model::workload::App;
use sim::{Edit, Fault, Image, POOL, Setup, World, mins, secs};

use crate::script::{Script, on};

fn everywhere(world: &mut World, trouble: Trouble, minutes: u64) {
    (0..world.machines.len())
        .for_each(|host| world.inject(Fault::Trouble(host, trouble, mins(minutes))));
}

#[test]
fn a_daemon_set_that_fails_on_both_images_gives_no_verdict_and_the_rollout_ends_once_it_is_well() {
    let mut world = Setup::new(4, 2, Image::Good).start();
    world.until(|world| {
        (0..4)
            .filter(|host| world.phase(*host) == Some(Phase::Rebooting))
            .count()
            == 2
    });
    for host in Vec::from_iter((0..4).filter(|host| world.phase(*host) == Some(Phase::Rebooting))) {
        world.inject(Fault::Trouble(host, Trouble::DaemonDown, mins(25)));
    }
    world.until(|world| {
        world.degraded().starts_with("NodeDegraded")
            && world.degraded().matches("NoVerdict").count() == 1
    });
    assert!(
        world
            .degraded()
            .contains("DaemonSet default/Daemon to be Ready; but the image before fails alike")
    );
    world.pass(mins(2));
    world.keep(mins(10), |world| {
        world.reboots().iter().sum::<u32>() == 4 && world.free_slots() == 0
    });
    world.finish();
    assert_eq!(
        (
            world.reboots().iter().sum::<u32>(),
            world.api.pools[POOL].status.history[0].failed.len()
        ),
        (8, 0)
    );
}

#[test]
fn the_try_after_one_without_a_verdict_is_the_last() {
    let mut world = Setup::new(2, 1, Image::BadDaemonSet).start();
    let host = world.first_in(Phase::Rebooting);
    everywhere(&mut world, Trouble::DaemonDown, 15);
    world.until(|world| world.reboots()[host] == 3);
    everywhere(&mut world, Trouble::DaemonDown, 15);
    world.pass(mins(90));
    assert_eq!(
        (world.reboots()[host], world.fault(host)),
        (4, Some(Reason::HealthCheckFailed))
    );
}

#[test]
fn an_api_server_that_is_down_from_the_boot_until_after_the_rollback_gives_no_verdict() {
    for after_rollback in [secs(5), mins(20)] {
        let mut world = Setup::new(2, 2, Image::Good).start();
        world.until(|world| world.machines.iter().all(|machine| !machine.is_up()));
        world.inject(Fault::StopApi(mins(3) + secs(20) + after_rollback));
        world.until(|world| {
            world.reboots() == [2, 2] && world.machines.iter().all(|it| it.boots == 3)
        });
        assert!(world.api.is_down);
        world.finish();
        assert_eq!(world.reboots(), [3, 3]);
    }
}

#[test]
fn a_later_outage_does_not_clear_an_image_that_has_no_network() {
    let mut world = Setup::new(3, 2, Image::NoNetwork).start();
    world.until(|world| {
        (0..3)
            .filter(|host| world.phase(*host) == Some(Phase::RolledBack))
            .count()
            == 2
    });
    world.pass(mins(5));
    world.inject(Fault::StopApi(mins(1)));
    world.stand_still(mins(60));
    assert!(world.degraded().starts_with("RolloutHalted"));
}

#[test]
fn an_outage_in_the_soak_and_the_flicker_after_it_use_up_no_deadline() {
    let mut setup = Setup::new(6, 6, Image::Good);
    (setup.spec.health.timeout, setup.pods) = ("20s".into(), vec![App::Daemon]);
    let mut world = setup.start();
    world.until(|world| world.reboots() == [1; 6] && world.cordoned() == 0);
    world.inject(Fault::StopApi(mins(3)));
    world.until(|world| !world.api.is_down);
    for _ in 0..2 {
        world.keep(secs(8), |world| world.degraded().starts_with("Healthy"));
        (0..6).for_each(|host| world.inject(Fault::Flicker(host)));
    }
    world.keep(mins(5), |world| world.degraded().starts_with("Healthy"));
    assert_eq!((world.unfinished(), world.reboots()), (None, vec![1; 6]));
}

#[test]
fn a_second_try_that_a_pause_calls_off_is_still_to_come() {
    for (image, ends_on) in [(Image::Good, Image::Good), (Image::NeverBoots, Image::Old)] {
        let mut world = Setup {
            hosts: vec![Bootc::guarded()],
            ..Setup::new(1, 1, image)
        }
        .start();
        world.until(|world| !world.machines[0].is_up());
        world.until(|world| world.machines[0].is_up());
        world.inject(Fault::PowerCut(0, secs(10)));
        world.first_in(Phase::Draining);
        world.edit(Edit::SetPaused(POOL, true));
        world.keep(mins(60), |world| {
            world.reboots() == [1] && world.node(0).report.get().unwrap().failed.is_empty()
        });
        assert_eq!((world.cordoned(), world.fault(0)), (0, None));
        world.edit(Edit::SetPaused(POOL, false));
        world.pass(mins(60));
        assert_eq!((world.reboots(), on(&world, ends_on)), (vec![2], 1));
        assert_eq!(
            world.fault(0),
            (image != ends_on).then_some(Reason::BootFailed)
        );
    }
}

#[test]
fn the_only_node_is_uncordoned_first_and_is_drained_again_for_a_bad_image() {
    let mut world = Setup::new(1, 1, Image::BadDaemonSet).start();
    world.until(|world| {
        world.reboots() == [1] && world.cordoned() == 0 && world.api.workload.on(0).count() == 2
    });
    assert_eq!(
        (world.phase(0), on(&world, Image::BadDaemonSet)),
        (Some(Phase::Verifying), 1)
    );
    world.first_in(Phase::RolledBack);
    assert_eq!(
        (world.reboots(), world.api.workload.evicted.len()),
        (vec![2], 2)
    );
}

#[test]
fn nodes_that_fail_on_both_images_hold_the_others_as_a_halt_would() {
    let mut setup = Setup::new(4, 1, Image::Good);
    setup.spec.rollout.failure_threshold = 1;
    let mut world = setup.start();
    let host = world.first_in(Phase::Rebooting);
    world.inject(Fault::Trouble(host, Trouble::DaemonDown, mins(40)));
    world.until(|world| world.fault(host) == Some(Reason::NoVerdict));
    world.edit(Edit::SetMaxUnavailable(POOL, IntOrString::Int(3)));
    world.until_it_says("NodeDegraded", "fail on both images");
    world.keep(mins(20), |world| {
        world.cordoned() == 1 && world.free_slots() == 0
    });
    world.finish();
}

#[test]
fn a_trouble_that_ends_while_an_outage_hides_the_image_before_gives_no_verdict() {
    let mut world = Setup::new(1, 1, Image::Good).start();
    world.first_in(Phase::Rebooting);
    world.inject(Fault::Trouble(0, Trouble::DaemonDown, mins(15)));
    world.until(|world| world.reboots() == [2]);
    world.inject(Fault::Trouble(0, Trouble::Partition, mins(20)));
    world.until(|world| {
        world
            .degraded()
            .contains("an outage kept the node from comparing")
    });
    world.finish();
    assert_eq!(world.reboots(), [3]);
}

#[test]
fn an_outage_does_not_hide_that_the_image_before_runs_the_kubelet() {
    let mut world = Setup::new(1, 1, Image::NoKubelet).start();
    world.until(|world| world.reboots() == [2]);
    world.inject(Fault::Trouble(0, Trouble::Partition, mins(20)));
    world.until(|world| world.phase(0) == Some(Phase::RolledBack) && world.cordoned() == 0);
    world.stand_still(mins(60));
    assert_eq!(world.fault(0), Some(Reason::HealthCheckFailed));
}
