//! A record that cannot be saved or read, and one that remembers the wrong thing.

use rollout_api::{Phase, Reason};
use sim::model::bootc::Bootc;
use sim::model::machine::{Power, Trouble};
use sim::model::workload::{App, Budget};
use sim::{Edit, Fault, Image, POOL, Setup, World, mins, secs};

use crate::script::{Script, each_state};

fn until_it_reboots(setup: Setup) -> World {
    let mut world = setup.start();
    world.until(|world| world.machines[0].power == Power::Off);
    world
}

#[test]
fn a_bad_image_that_boots_with_a_full_disk_is_rolled_back_and_the_pool_names_the_disk() {
    for image in [Image::NoKubelet, Image::NoNetwork, Image::Good] {
        let mut world = until_it_reboots(Setup::new(1, 1, image));
        world.inject(Fault::Trouble(0, Trouble::DiskFull, mins(25)));
        world.until(|world| world.reboots() == [2] && world.machines[0].runs(Image::Old));
        world.pass(mins(5));
        assert!(
            world.degraded().contains("no space left on device"),
            "{}",
            world.trace()
        );
        world.until(|world| world.phase(0) == Some(Phase::RolledBack) && world.cordoned() == 0);
        assert_eq!(
            (world.reboots(), world.fault(0)),
            (vec![2], Some(Reason::HealthCheckFailed))
        );
    }
}

#[test]
fn a_rollback_that_no_record_remembers_is_not_repeated() {
    let mut world = until_it_reboots(Setup::new(1, 1, Image::NoKubelet));
    world.inject(Fault::Trouble(0, Trouble::DiskFull, mins(60)));
    world.inject(Fault::Trouble(0, Trouble::RollbackIgnored, mins(60)));
    world.pass(mins(50));
    assert_eq!(world.reboots(), [2], "{}", world.trace());
}

#[test]
fn a_disk_that_fills_in_mid_drain_ends_the_cycle_with_its_cause() {
    let mut world = Setup {
        budget: Budget::NeverMet,
        ..Setup::new(1, 1, Image::Good)
    }
    .start();
    world.until(|world| world.cordoned() == 1);
    world.inject(Fault::Trouble(0, Trouble::DiskFull, mins(20)));
    world.pass(mins(5));
    assert_eq!(
        (world.cordoned(), world.free_slots()),
        (0, 1),
        "{}",
        world.trace()
    );
    assert!(
        world.degraded().contains("no space left on device"),
        "{}",
        world.degraded()
    );
    world.edit(Edit::SetBudget(Budget::Absent));
    world.stand_still(mins(14));
    world.finish();
}

#[test]
fn a_node_that_leaves_its_pool_with_a_full_disk_is_still_uncordoned() {
    let mut world = Setup {
        budget: Budget::NeverMet,
        ..Setup::new(1, 1, Image::Good)
    }
    .start();
    world.until(|world| world.cordoned() == 1);
    world.inject(Fault::Trouble(0, Trouble::DiskFull, mins(20)));
    world.edit(Edit::SetPoolLabel(0, "none"));
    world.pass(mins(2));
    assert_eq!(
        (world.cordoned(), world.free_slots()),
        (0, 1),
        "{}",
        world.trace()
    );
}

#[test]
fn a_disk_that_fills_at_any_step_breaks_no_promise_across_a_power_cut() {
    for mut world in each_state(Setup::new(1, 1, Image::Good), 5) {
        world.inject(Fault::Trouble(0, Trouble::DiskFull, mins(30)));
        world.pass(mins(10));
        world.inject(Fault::PowerCut(0, secs(30)));
        world.inject(Fault::Trouble(0, Trouble::Partition, mins(10)));
        assert_eq!(world.see_through(&[POOL]), Ok(()), "{}", world.trace());
    }
}

#[test]
fn a_record_that_is_lost_on_a_bad_image_still_leads_back() {
    for has_reported in [false, true] {
        let mut world = until_it_reboots(Setup::new(1, 1, Image::NoKubelet));
        world.until(|world| !has_reported || world.phase(0) == Some(Phase::Verifying));
        world.inject(Fault::TruncateRecord(0));
        world.until(|world| world.machines[0].runs(Image::Old) && world.cordoned() == 0);
        assert_eq!(world.reboots(), [2]);
    }
}

#[test]
fn with_its_record_and_its_report_lost_a_node_says_why_it_does_not_roll_back() {
    let mut world = until_it_reboots(Setup::new(1, 1, Image::NoKubelet));
    world.inject(Fault::TruncateRecord(0));
    world.edit(Edit::RemoveReport(0));
    world.until(|world| world.fault(0) == Some(Reason::RollbackFailed));
    world.keep(mins(10), |world| world.reboots() == [1]);
    assert!(
        world.degraded().contains("which image ran before")
            && world.degraded().contains("state.json")
    );
}

#[test]
fn a_target_that_comes_back_at_any_step_of_its_removal_is_staged_again_without_a_fault() {
    let mut world = Setup::new(1, 0, Image::Good).start();
    world.first_in(Phase::Staged);
    world.edit(Edit::SetImage(POOL, Image::Fixed));
    while !world.machines[0].is_downloading() {
        assert_eq!(world.step(world.now + mins(1)), Ok(true));
        let mut back = world.clone();
        back.edit(Edit::SetImage(POOL, Image::Good));
        back.keep(mins(2), |world| world.fault(0).is_none());
        assert_eq!(
            (back.machines[0].bootc.staged, back.phase(0)),
            (Some(Image::Good), Some(Phase::Staged))
        );
    }
}

#[test]
fn a_retry_does_not_excuse_a_static_pod_on_a_node_that_has_not_failed() {
    let mut world = until_it_reboots(Setup {
        pods: vec![App::Static],
        ..Setup::new(1, 1, Image::Good)
    });
    let awaits_it = |world: &World| {
        let why = world
            .node(0)
            .report
            .get()
            .and_then(|report| report.waiting_for.clone());
        why.is_some_and(|why| why.starts_with("static pod"))
    };
    world.api.workload.pods.clear();
    world.until(awaits_it);
    world.edit(Edit::RetryPool(POOL));
    world.keep(mins(1), awaits_it);
}

#[test]
fn the_timeout_of_the_drain_ends_at_the_commit() {
    let setup = Setup {
        budget: Budget::NeverMet,
        ..Setup::new(1, 1, Image::Good)
    };
    let mut world = setup.start();
    world.first_in(Phase::Draining);
    world.pass(secs(210));
    world.edit(Edit::SetBudget(Budget::Absent));
    world.first_in(Phase::Rebooting);
    world.inject(Fault::StopApi(mins(1)));
    world.inject(Fault::KillAgent(0, secs(1)));
    world.keep(mins(10), |world| world.fault(0).is_none());
    assert_eq!((world.unfinished(), world.reboots()), (None, vec![1]));
}

#[test]
fn a_record_and_a_lease_that_are_both_damaged_at_any_step_leave_no_image_armed() {
    for mut world in each_state(Setup::new(1, 1, Image::Good), 5) {
        let Some(slot) = world.slot_of(0).map(|slot| slot.name.clone()) else {
            continue;
        };
        world.edit(Edit::DamageLeaseRevision(slot));
        world.inject(Fault::TruncateRecord(0));
        assert_eq!(world.see_through(&[POOL]), Ok(()), "{}", world.trace());
    }
}

#[test]
fn an_image_that_cannot_be_locked_is_dropped_though_the_record_is_lost_and_the_slot_is_for_another_by_then()
 {
    let hosts = vec![Bootc {
        can_lock: false,
        ..Bootc::ostree()
    }];
    let mut world = Setup {
        hosts,
        ..Setup::new(1, 1, Image::Good)
    }
    .start();
    world.until(|world| world.machines[0].bootc.armed().is_some());
    world.inject(Fault::Trouble(0, Trouble::Partition, mins(10)));
    world.inject(Fault::Trouble(0, Trouble::StatusFails, mins(15)));
    world.inject(Fault::TruncateRecord(0));
    world.inject(Fault::KillAgent(0, secs(1)));
    world.edit(Edit::RemoveImage(POOL));
    world.until(|world| world.slot_of(0).is_some_and(|slot| slot.reoffered));
    world.until(|world| world.slot_of(0).is_none());
    assert_eq!(
        (world.machines[0].bootc.armed(), world.reboots()),
        (None, vec![0]),
        "{}",
        world.trace()
    );
}
