//! Faults that do harm only together, which a few thousand seeds would miss.

use rollout_api::{Phase, Reason};
use sim::model::bootc::Bootc;
use sim::model::machine::Trouble;
use sim::model::watch::Kind;
use sim::model::workload::App;
use sim::{CONTROL_PLANE, Edit, Fault, Image, Mishap, POOL, Setup, World, mins, secs};

use crate::scenes::{Scene, pinned};
use crate::script::{Script, each_state, with_spec};

#[test]
fn a_node_that_lost_its_record_proves_its_health_though_its_slot_or_its_pool_is_unreadable() {
    let slot = || format!("{POOL}-slot-0");
    for damage in [
        Edit::DamageLeaseRevision(slot()),
        Edit::DamageLeaseHolder(slot()),
        Edit::SetValid(POOL, false),
    ] {
        let mut setup = Setup::new(1, 1, Image::BadUnit);
        setup.spec.health.units.push("storage.service".into());
        let mut world = setup.start();
        world.until(|world| world.reboots() == [1]);
        world.inject(Fault::TruncateRecord(0));
        world.edit(damage);
        world.keep(mins(10), |world| world.cordoned() == 1);
    }
}

#[test]
fn with_no_soak_a_power_cut_at_any_step_brings_no_uncordon_unverified() {
    for mut world in each_state(with_spec(1, 1, |spec| spec.health.soak = "0s".into()), 4) {
        world.inject(Fault::PowerCut(0, secs(10)));
        world.finish();
    }
}

#[test]
fn a_blocking_pod_outlasts_its_pool_when_the_commit_cannot_be_taken_back() {
    let mut setup = with_spec(1, 1, |spec| {
        spec.rollout
            .blocking_pod_selectors
            .push(Setup::selector("app", "Bare"))
    });
    setup.hosts = vec![Bootc::composefs()];
    let mut world = setup.start();
    world.until(|world| world.machines[0].is_downloading());
    world.edit(Edit::StartPod(App::Bare, 0));
    world.pass(secs(5));
    world.edit(Edit::DeletePool(POOL));
    let runs = |world: &World| {
        world
            .api
            .workload
            .on(0)
            .any(|it| it.app == App::Bare && it.evicted_at.is_none())
    };
    world.keep(mins(10), |world| runs(world) && world.reboots() == [0]);
}

#[test]
fn a_node_whose_slot_is_withdrawn_at_every_take_slows_down() {
    let mut setup = with_spec(1, 1, |spec| spec.rollout.failure_threshold = 1);
    setup.seed = Some(1);
    let mut world = setup.start();
    world.until(|world| world.machines[0].is_downloading());
    world.inject(Fault::KillAgent(0, secs(3)));
    world.inject(Fault::CorruptReport(0));
    world.inject(Fault::StallCoordinatorWatch(0, Kind::Nodes, mins(10)));
    let (end, mut takes) = (world.now + mins(9), 0);
    while world.now < end {
        world.until(|world| world.slot_of(0).is_some() || world.now >= end);
        world.until(|world| world.slot_of(0).is_none());
        takes += 1;
    }
    assert!((5..40).contains(&takes), "{takes} takes\n{}", world.trace());
    world.finish();
}

#[test]
fn a_failed_lock_is_forgotten_with_its_image() {
    let mut world = Setup::new(1, 1, Image::Good).start();
    world.inject(Fault::Trouble(0, Trouble::LockFails, mins(30)));
    world.until(|world| world.fault(0) == Some(Reason::CannotLock));
    world.edit(Edit::SetOperation(POOL, Some("run-1")));
    world.edit(Edit::RemoveImage(POOL));
    world.until(|world| world.phase(0) == Some(Phase::Draining));
    assert_eq!(world.fault(0), None);
}

#[test]
fn a_failed_canary_does_not_wait_for_a_control_plane_that_has_no_turn() {
    let mut setup = Setup::new(2, 2, Image::NoKubelet);
    setup.spec.rollout.steps.push(Setup::step(1, "0s"));
    let mut world = setup.start();
    let canary = world.first_in(Phase::RolledBack);
    world.edit(Edit::SetControlPlane(1 - canary, true));
    world.edit(Edit::RetryPool(POOL));
    world.until(|world| world.reboots()[canary] == 3);
}

#[test]
fn an_exclusion_that_only_a_stale_cache_shows_gives_no_turn_away() {
    let mut world = with_spec(3, 1, |spec| spec.rollout.steps.push(Setup::step(1, "1h"))).start();
    let canary = world.first_in(Phase::Verifying);
    world.until_it_says("WaitingForStep", "pauses until");
    world.edit(Edit::SetExcluded(canary, true));
    world.inject(Fault::StallCoordinatorWatch(0, Kind::Nodes, mins(10)));
    world.edit(Edit::SetExcluded(canary, false));
    world.stand_still(mins(20));
}

#[test]
fn a_target_that_cannot_be_locked_is_removed_though_the_record_of_its_download_is_lost() {
    let mut world = Setup::new(1, 1, Image::Good).start();
    world.inject(Fault::Trouble(0, Trouble::LockFails, mins(10)));
    world.until(|world| world.machines[0].bootc.armed().is_some());
    world.inject(Fault::TruncateRecord(0));
    world.pass(mins(1));
    assert_eq!(world.machines[0].bootc.armed(), None);
}

#[test]
fn an_offer_to_the_control_plane_that_lands_late_is_no_further_turn() {
    let mut setup = with_spec(2, 1, |spec| spec.rollout.steps.push(Setup::step(1, "1h")));
    setup.labels = vec![(0, CONTROL_PLANE, ""), (1, CONTROL_PLANE, "")];
    let mut world = setup.start();
    // Up to the step in which the coordinator would create the Lease.
    loop {
        let mut next = world.clone();
        assert_eq!(next.step(mins(30)), Ok(true));
        if next.api.slots.contains_key("control-plane") {
            break;
        }
        world = next;
    }
    world.inject(Fault::CoordinatorMishap(0, Mishap::LandsAfter(mins(10))));
    world.until_it_says("WaitingForStep", "pauses until");
    world.inject(Fault::StopCoordinator(0, mins(30)));
    world.until(|world| world.api.slots.contains_key("control-plane"));
    world.stand_still(mins(10));
}

#[test]
fn on_a_node_that_others_keep_writing_a_cordon_that_timed_out_does_not_land_after_the_abort() {
    let mut world = Setup {
        seed: Some(2),
        ..Setup::new(1, 1, Image::Good)
    }
    .start();
    world.machines[0].is_outrun = true;
    let (start, mut states) = (world.clone(), 0);
    while world.cordoned() == 0 {
        assert!(
            world.step(start.now + mins(30)).expect("no promise breaks"),
            "the node is never cordoned"
        );
        if world.phase(0) == Some(Phase::Draining) && world.cordoned() == 0 {
            let mut late = world.clone();
            late.inject(Fault::Mishap(0, Mishap::LandsAfter(secs(50))));
            late.edit(Edit::SetPaused(POOL, true));
            late.until(|world| world.slot_of(0).is_none());
            late.stand_still(mins(2));
            states += 1;
        }
    }
    assert!(states >= 3, "the pause came at only {states} moments");
    world.finish();
}

#[test]
fn a_report_from_before_the_reboot_that_lands_after_it_does_not_clear_the_image() {
    let mut world = pinned(1, Image::NoPulls).start();
    let (start, mut states) = (world.now, 0);
    while world.phase(0) != Some(Phase::Rebooting) {
        assert!(world.step(start + mins(30)).expect("no promise breaks"));
        if world.phase(0) == Some(Phase::Draining) {
            let mut late = world.clone();
            late.inject(Fault::Mishap(0, Mishap::LandsAfter(secs(59))));
            late.stop_and_mend();
            states += 1;
        }
    }
    assert!(states >= 3, "the write was late at only {states} moments");
}
