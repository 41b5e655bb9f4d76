//! Images that pass Verify, or nearly, and do harm. Each gets no further, and the application has its pods again.

use rollout_api::crd::Dependency;
use rollout_api::status::Stage;
use rollout_api::{Phase, Reason};
use sim::milestone::Milestone;
use sim::model::workload::{App, Budget};
use sim::{Edit, Fault, Image, LABEL, OTHER_POOL, POOL, Setup, World, mins};

use crate::scenes::{
    Scene, busy, delete_pods, eager, is_ready, is_whole, pinned, sorted_reboots, verdict,
};
use crate::script::{Script, condition, is_stalled, on};

fn touched(world: &World) -> usize {
    world
        .reboots()
        .iter()
        .filter(|reboots| **reboots > 0)
        .count()
}

#[test]
fn the_default_pool_stops_an_image_that_crashes_an_application_and_takes_its_node_back() {
    let mut world = busy(6, Image::BadApp).start();
    world.stop_and_mend();
    // Pods come to the first node only when the second is drained.
    assert!(touched(&world) <= 2, "{:?}", world.reboots());
    let said = world.degraded();
    assert!(
        said.contains("FailedInProbation") && said.contains("Deployment default/Web"),
        "{said}"
    );
}

#[test]
fn a_budget_that_the_crashes_use_up_keeps_no_node_from_going_back() {
    let mut world = Setup {
        budget: Budget::OneAtATime,
        ..busy(6, Image::BadApp)
    }
    .start();
    world.stop_and_mend();
    assert_eq!(sorted_reboots(&world), [0, 0, 0, 0, 0, 2]);
    assert!(
        !world.up_to_date().contains("budget"),
        "{}",
        world.up_to_date()
    );
}

#[test]
fn an_undo_does_not_wait_for_a_budget_that_the_broken_pods_have_used_up() {
    let mut world = Setup {
        budget: Budget::OneAtATime,
        ..eager(busy(3, Image::BadApp))
    }
    .start();
    world.stop_and_mend();
    assert!(world.up_to_date().starts_with("RolloutUndone"));
    assert_eq!(on(&world, Image::Old), 3);
}

#[test]
fn a_person_s_undo_leaves_the_broken_pods_on_their_nodes() {
    let mut setup = busy(3, Image::BadApp);
    setup.spec.rollout.probation = Some("0s".into());
    let mut world = setup.start();
    world.finish();
    world.edit(Edit::SetBudget(Budget::OneAtATime));
    world.edit(Edit::Undo(POOL));
    world.until(|world| on(world, Image::Old) == 3 && is_whole(world));
    assert!(world.reached.has(Milestone::AilingPodStays));
}

#[test]
fn an_image_on_which_pods_cannot_be_pulled_admitted_or_made_ready_or_crash_late_is_stopped() {
    for (image, words) in [
        (Image::NoPulls, "ImagePullBackOff"),
        (Image::Rejecting, "UnexpectedAdmissionError"),
        (Image::HungApp, "has not become Ready"),
        (Image::LateCrash, "exited with code 1"),
    ] {
        let mut world = busy(4, image).start();
        world.stop_and_mend();
        assert!(
            world.degraded().contains(words),
            "{image:?}: {}",
            world.degraded()
        );
    }
}

#[test]
fn an_image_on_which_a_pod_fits_nowhere_is_stopped() {
    let mut world = pinned(3, Image::Shrunk).start();
    world.stop_and_mend();
    assert!(
        world.degraded().contains("fits on no node"),
        "{}",
        world.degraded()
    );
    assert_eq!(touched(&world), 1);
}

#[test]
fn a_node_that_comes_back_with_a_new_taint_or_under_pressure_is_the_only_one() {
    for (image, words) in [
        (Image::Tainting, "example.com/broken"),
        (Image::Pressure, "DiskPressure"),
    ] {
        let mut world = Setup {
            pods: vec![App::Web],
            ..Setup::new(3, 1, image)
        }
        .start();
        world.stop_and_mend();
        assert_eq!(sorted_reboots(&world), [0, 0, 2]);
        assert!(world.degraded().contains(words), "{}", world.degraded());
    }
}

fn depend(world: &mut World, pool: &str, name: &str) {
    let dependency = Dependency {
        name: name.into(),
        same_image: true,
        soak: None,
    };
    world.change_spec(pool, |spec| spec.rollout.depends_on = vec![dependency]);
}

#[test]
fn a_canary_that_loses_its_network_after_verify_keeps_the_image_from_production() {
    let mut setup = Setup::new(3, 1, Image::FadingNetwork);
    setup.labels = vec![(1, LABEL, OTHER_POOL), (2, LABEL, OTHER_POOL)];
    setup.spec.health.soak = "0s".into();
    let mut world = setup.start();
    depend(&mut world, OTHER_POOL, POOL);
    world.until(|world| world.up_to_date().starts_with("AllUpdated"));
    world.keep(mins(60), |world| {
        !is_ready(world, POOL) && touched(world) == 1
    });
    assert!(is_stalled(&world), "{}", world.up_to_date());
}

#[test]
fn workloads_that_are_ready_nowhere_hide_no_other() {
    let mut setup = pinned(3, Image::BadApp);
    setup.pods.extend((0..5).map(App::Broken));
    let mut world = setup.start();
    world.stop_and_mend();
    assert_eq!(sorted_reboots(&world), [0, 0, 2]);
    let subjects = Vec::from_iter(
        verdict(&world)
            .doubts
            .into_iter()
            .map(|doubt| doubt.subject.name),
    );
    assert_eq!(subjects, ["Deployment default/Pinned"]);
}

#[test]
fn an_empty_pool_in_the_middle_of_a_chain_does_not_hide_a_halted_canary() {
    let mut setup = pinned(3, Image::BadApp);
    setup.labels = vec![(1, LABEL, OTHER_POOL), (2, LABEL, OTHER_POOL)];
    setup.spec.rollout.failure_threshold = 1;
    let mut world = setup.start();
    world.edit(Edit::CreatePool {
        name: "batch",
        selects: "batch",
        image: None,
    });
    depend(&mut world, "batch", POOL);
    depend(&mut world, OTHER_POOL, "batch");
    world.stop_and_mend();
    assert_eq!(world.reboots(), [2, 0, 0]);

    for pool in [POOL, "batch", OTHER_POOL] {
        world.edit(Edit::SetImage(pool, Image::Fixed));
    }
    world.until(|world| world.reboots()[1..] != [0, 0]);
    assert!(is_ready(&world, POOL));
    world.judge();
}

#[test]
fn the_old_image_is_not_failed_for_lacking_a_unit_that_came_with_the_bad_one() {
    let mut setup = eager(Setup::new(3, 1, Image::FadingUnit));
    setup.spec.health.units = vec!["new.service".into()];
    let mut world = setup.start();
    world.stop_and_mend();
    assert!(world.up_to_date().starts_with("RolloutUndone"));
    assert_eq!(on(&world, Image::Old), 3, "{}", world.trace());
    assert!(world.reboots().iter().all(|reboots| *reboots <= 2));
}

#[test]
fn a_failure_in_probation_outlasts_the_pool_and_its_name() {
    for gap in [mins(0), mins(1)] {
        let mut world = pinned(2, Image::BadApp).start();
        let host = world.first_in(Phase::RolledBack);
        world.edit(Edit::DeletePool(POOL));
        world.pass(gap);
        world.edit(Edit::CreatePool {
            name: OTHER_POOL,
            selects: POOL,
            image: None,
        });
        world.pass(mins(60));
        assert_eq!(sorted_reboots(&world), [0, 2], "{}", world.trace());
        assert_eq!(world.fault(host), Some(Reason::FailedInProbation));
        assert!(condition(&world, OTHER_POOL, "Stalled").starts_with("SlotsDegraded"));
        world.edit(Edit::RetryPool(OTHER_POOL));
        world.until(|world| sorted_reboots(world) != [0, 2]);
    }
}

#[test]
fn removing_the_pods_that_failed_ends_no_halt() {
    let mut setup = pinned(3, Image::BadApp);
    setup.spec.rollout.failure_threshold = 1;
    let mut world = setup.start();
    world.until_doubt(Stage::Proven);
    (0..3).for_each(|host| delete_pods(&mut world, host));
    world.keep(mins(60), |world| {
        world.up_to_date().starts_with("RolloutHalted")
    });
}

/// Two nodes without a pod are updated. The third node's pod goes to one of them, so the other stays.
fn one_stays_on_the_bad_image() -> (World, usize) {
    let mut setup = Setup::new(4, 1, Image::BadApp);
    setup.pods = vec![App::Daemon];
    setup.more_pods = vec![(2, App::Web), (3, App::Web)];
    let mut world = setup.start();
    world.stop_and_mend();
    assert_eq!(on(&world, Image::BadApp), 1, "{}", world.trace());
    let stayed = world
        .machines
        .iter()
        .position(|host| host.runs(Image::BadApp));
    (world, stayed.expect("it was just counted"))
}

#[test]
fn the_fix_goes_first_to_a_node_that_stayed_on_the_bad_image_so_no_pod_is_moved_there() {
    let (mut world, stayed) = one_stays_on_the_bad_image();
    world.edit(Edit::SetImage(POOL, Image::Fixed));
    assert_eq!(world.first_in(Phase::Draining), stayed);
    world.judge();
}

#[test]
fn a_node_that_is_out_of_service_does_not_wait_for_one_that_stayed_on_the_bad_image() {
    let (mut world, _) = one_stays_on_the_bad_image();
    world.edit(Edit::SetCordon(3, true));
    world.edit(Edit::SetImage(POOL, Image::Fixed));
    world.until(|world| world.machines[3].runs(Image::Fixed));
}

#[test]
fn the_fix_waits_for_a_hold_on_the_node_that_stayed_on_the_bad_image_and_says_so() {
    let (mut world, stayed) = one_stays_on_the_bad_image();
    world.edit(Edit::SetHold(stayed, true));
    world.edit(Edit::SetImage(POOL, Image::Fixed));
    world.stand_still(mins(20));
    let says = world.up_to_date();
    assert!(
        says.contains(&format!("so that no pod is moved onto it: n{stayed}")),
        "{says}"
    );
    world.edit(Edit::SetHold(stayed, false));
    world.judge();
}

#[test]
fn crashes_that_the_coordinator_has_missed_spare_the_image_a_retest() {
    let mut world = pinned(1, Image::BadApp).start();
    world.until(|world| world.reboots() == [1]);
    world.inject(Fault::StopCoordinator(0, mins(12)));
    world.stop_and_mend();
    assert_eq!(world.reboots(), [2]);
}
