//! One node goes back, and what comes of that.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use rollout_api::crd::Dependency;
use rollout_api::status::Stage;
use rollout_api::{Phase, Reason};
use sim::milestone::Milestone;
use sim::model::machine::Trouble;
use sim::model::watch::Kind;
use sim::model::workload::App;
use sim::{CONTROL_PLANE, Edit, Fault, Image, LABEL, OTHER_POOL, POOL, Setup, World, mins, secs};

use crate::scenes::{
    FOR_GOOD, Scene, blames_image, busy, delete_pods, eager, has_doubt, is_whole, one_in_doubt,
    one_updated, pinned, sorted_reboots, verdict,
};
use crate::script::{Script, on};

#[test]
fn a_false_doubt_costs_two_reboots_on_one_node_and_its_pod_stays_both_ways() {
    let (mut world, host) = one_in_doubt(eager(pinned(3, Image::Good)));
    world.resume();
    world.acquit();
    assert_eq!(
        (sorted_reboots(&world), world.reboots()[host]),
        (vec![1, 1, 3], 3)
    );
    assert_eq!(world.api.workload.evicted.len(), 3);
    let doubt = &verdict(&world).doubts[0];
    let finding = format!("n{host}: it was no better on the image before");
    assert_eq!(
        (doubt.stage, &doubt.finding),
        (Stage::Excused, &Some(finding))
    );
}

#[test]
fn a_pod_that_a_reboot_cures_convicts_nothing() {
    let (mut world, host) = one_updated(eager(pinned(3, Image::Good)));
    world.inject(Fault::WedgePod(host, FOR_GOOD));
    world.until_doubt(Stage::Failing);
    world.resume();
    world.until_doubt(Stage::Retesting);
    world.acquit();
    assert_eq!(sorted_reboots(&world), [1, 1, 3]);
}

#[test]
fn one_start_of_one_pod_convicts_when_its_trouble_returns() {
    let mut world = pinned(3, Image::HungApp).start();
    world.until_doubt(Stage::Retesting);
    assert!(!blames_image(&world));
    world.stop_and_mend();
    assert_eq!(sorted_reboots(&world), [0, 0, 4]);
}

#[test]
fn a_retry_or_another_image_in_mid_drain_does_not_take_the_evicted_pod_for_missing_before() {
    for (first, edit) in [
        (Image::HungApp, Edit::RetryPool(POOL)),
        (Image::Good, Edit::SetImage(POOL, Image::HungApp)),
    ] {
        let mut world = pinned(3, first).start();
        world.until(|world| world.reboots().contains(&1));
        world.edit(edit);
        world.until_doubt(Stage::Starting);
        assert_eq!(sorted_reboots(&world)[0], 0);
        assert!(verdict(&world).doubts[0].what.ends_with("now, 3 before"));
    }
}

#[test]
fn a_node_s_own_trouble_convicts_if_the_image_before_is_well_for_longer_than_it_took() {
    let mut setup = Setup::new(1, 1, Image::FadingUnit);
    setup.spec.health.units = vec!["storage.service".into()];
    let mut world = setup.start();
    world.until(|world| world.reboots() == [2] && world.cordoned() == 0);
    world.keep(mins(3), |world| !blames_image(world));
    world.stop_and_mend();
    assert_eq!(
        (world.reboots(), world.fault(0)),
        (vec![2], Some(Reason::FailedInProbation))
    );
}

#[test]
fn a_node_whose_kubelet_dies_in_probation_goes_back_by_itself() {
    let mut world = Setup::new(1, 1, Image::Silent).start();
    world.stop_and_mend();
    assert_eq!((world.reboots(), on(&world, Image::Old)), (vec![2], 1));
}

#[test]
fn a_node_s_own_trouble_that_the_image_before_has_too_is_excused_once_it_is_over() {
    let mut setup = eager(Setup::new(2, 1, Image::Good));
    setup.spec.health.units = vec!["storage.service".into()];
    let (mut world, host) = one_updated(setup);
    world.inject(Fault::Trouble(host, Trouble::UnitDown, mins(20)));
    world.pass(secs(5));
    world.resume();
    world.judge();
    assert!(!blames_image(&world));
    assert_eq!(sorted_reboots(&world), [1, 3]);
}

#[test]
fn trouble_that_ends_on_the_other_updated_nodes_too_convicts_nothing() {
    let mut world = eager(pinned(2, Image::Good)).start();
    world.finish();
    world.inject(Fault::BreakApp(App::Pinned, secs(100)));
    world.until_doubt(Stage::OnTrial);
    world.acquit();
}

#[test]
fn trouble_that_ends_while_an_outage_hides_the_trial_convicts_nothing() {
    let (mut world, host) = one_updated(eager(pinned(3, Image::Good)));
    world.inject(Fault::Trouble(host, Trouble::AppDown, mins(15)));
    world.resume();
    world.until(|world| world.machines[host].runs(Image::Old) && world.cordoned() == 0);
    world.inject(Fault::StopApi(mins(25)));
    world.until(|world| !world.api.is_down);
    world.acquit();
    assert_eq!(sorted_reboots(&world), [1, 1, 3]);
}

#[test]
fn a_moment_without_the_api_server_late_in_a_trial_spares_no_image() {
    let mut setup = pinned(3, Image::BadApp);
    setup.spec.health.soak = "8m".into();
    let mut world = setup.start();
    let host = world.first_in(Phase::RollingBack);
    world.until(|world| world.machines[host].runs(Image::Old));
    world.pass(mins(7));
    assert_eq!(world.phase(host), Some(Phase::RollingBack));
    world.inject(Fault::BreakWatches(host, secs(1)));
    world.until(|world| world.phase(host) != Some(Phase::RollingBack));
    assert_eq!(world.fault(host), Some(Reason::FailedInProbation));
}

#[test]
fn a_node_that_is_back_from_a_long_power_cut_has_no_trial_for_its_own_start() {
    let mut world = pinned(1, Image::Good).start();
    world.finish();
    world.inject(Fault::PowerCut(0, mins(5)));
    world.until(|world| verdict(world).trial.is_some());
    world.until(|world| world.machines[0].is_up());
    world.until(|world| world.unjudged().is_none());
    assert!(!blames_image(&world));
    assert_eq!(world.reboots(), [1]);
}

#[test]
fn an_excused_trouble_that_follows_the_image_to_a_second_node_stalls_the_pool() {
    let mut world = pinned(4, Image::Corrupting).start();
    world.stall_in_doubt("damage that outlasts a rollback");
    assert_eq!(sorted_reboots(&world)[..3], [0, 0, 1]);
    world.edit(Edit::SetImage(POOL, Image::Rescue));
    world.judge();
    assert!(is_whole(&world));
}

#[test]
fn a_trial_whose_pods_have_left_the_node_stalls_the_pool_until_a_retry() {
    let mut world = busy(4, Image::BadApp).start();
    let host = world.first_in(Phase::RollingBack);
    delete_pods(&mut world, host);
    world.stall_in_doubt("the trial has shown nothing");
    assert!(has_doubt(&world, Stage::Inconclusive) && !blames_image(&world));
    world.edit(Edit::RetryPool(POOL));
    world.until(|world| world.reboots().iter().sum::<u32>() > 3);
}

#[test]
fn eight_trials_that_convict_nothing_stall_the_pool_until_a_retry() {
    let pods = Vec::from_iter((0..9).map(App::Tenant));
    let (mut world, _) = one_updated(Setup {
        pods: pods.clone(),
        ..Setup::new(1, 1, Image::Good)
    });
    world.resume();
    for app in pods {
        world.until(|world| world.up_to_date().starts_with("AllUpdated"));
        world.inject(Fault::BreakApp(app, FOR_GOOD));
        world.until_doubt(Stage::AwaitingTrial);
        world.until(|world| verdict(world).trial.is_none());
    }
    world.stall_in_doubt("limit");
    assert_eq!(world.reboots(), [17]);
    world.edit(Edit::RetryPool(POOL));
    world.pass(secs(1));
    world.acquit();
    assert_eq!(world.reboots(), [17]);
}

#[test]
fn a_trial_waits_for_no_window_step_gate_other_pool_or_control_plane() {
    let mut setup = eager(pinned(4, Image::Good));
    setup.labels = vec![(3, LABEL, OTHER_POOL)];
    setup.spec.rollout.gates = vec![Setup::gate()];
    setup.spec.rollout.windows = vec![Setup::window("08:00", "08:30")];
    setup.spec.rollout.depends_on = vec![Dependency {
        name: OTHER_POOL.into(),
        same_image: true,
        soak: None,
    }];
    let mut world = setup.start();
    world.until_it_says("WaitingForStep", "pauses until");
    let host = (0..3)
        .find(|host| world.machines[*host].runs(Image::Good))
        .unwrap();
    world.edit(Edit::SetGateFiring(true));
    world.edit(Edit::SetImage(OTHER_POOL, Image::NotInRegistry));
    world.edit(Edit::SetControlPlane((host + 1) % 3, true));
    world.pass(mins(30));
    world.inject(Fault::Trouble(host, Trouble::AppDown, FOR_GOOD));
    world.until_doubt(Stage::Excused);
    // The way forward waits for them again.
    world.stand_still(mins(30));
    assert_eq!(world.reboots()[host], 2);
}

#[test]
fn a_trial_waits_for_a_pause_and_for_the_slot_of_a_holder() {
    let (mut world, host) = one_updated(pinned(3, Image::Good));
    world.resume();
    let holder = world.first_in(Phase::Rebooting);
    world.inject(Fault::PowerCut(holder, mins(4)));
    world.inject(Fault::Trouble(host, Trouble::AppDown, FOR_GOOD));
    world.until_doubt(Stage::AwaitingTrial);
    world.keep(mins(2), |world| !world.node(host).unschedulable);
    world.edit(Edit::SetPaused(POOL, true));
    world.keep(mins(30), |world| !world.node(host).unschedulable);
    world.resume();
    world.acquit();
    assert_eq!(world.reboots()[host], 3);
}

/// All nodes have the image before the coordinator hears of the application's trouble.
fn harmed_late(mut setup: Setup, harmed: &[usize]) -> World {
    setup.pods = vec![App::Daemon];
    setup.more_pods = harmed.iter().map(|host| (*host, App::Pinned)).collect();
    let mut world = setup.start();
    world.inject(Fault::StallCoordinatorWatch(0, Kind::Pods, mins(9)));
    world.until(|world| on(world, Image::BadApp) == world.machines.len());
    world
}

#[test]
fn under_stay_a_failed_node_lends_its_slot_to_those_with_its_trouble_and_the_others_stay() {
    for threshold in [1, 2, 5] {
        let mut setup = Setup::new(5, 1, Image::BadApp);
        setup.spec.rollout.failure_threshold = threshold;
        let mut world = harmed_late(setup, &[0, 2, 3]);
        world.keep(mins(30), |world| world.cordoned() <= 1);
        world.stop_and_mend();
        assert_eq!(world.reboots(), [2, 1, 2, 2, 1], "{}", world.trace());
        assert!(world.reached.has(Milestone::Lent));

        world.edit(Edit::SetImage(POOL, Image::Fixed));
        world.judge();
    }
}

#[test]
fn control_plane_nodes_go_back_one_at_a_time_whatever_the_budget() {
    let mut setup = Setup::new(3, 3, Image::BadApp);
    setup.labels = (0..3).map(|host| (host, CONTROL_PLANE, "")).collect();
    let mut world = harmed_late(setup, &[0, 1, 2]);
    world.stop_and_mend();
    assert_eq!(world.reboots(), [2, 2, 2]);
}

#[test]
fn a_slot_that_was_lent_takes_no_node_forward() {
    let mut setup = pinned(4, Image::BadApp);
    setup.spec.rollout.failure_threshold = 4;
    setup.spec.rollout.max_unavailable = IntOrString::Int(2);
    let mut world = setup.start();
    world.stop_and_mend();
    assert_eq!(sorted_reboots(&world), [0, 0, 2, 2]);
}

#[test]
fn a_coordinator_that_restarts_in_any_stage_comes_to_the_same_end() {
    let stages =
        |world: &World| Vec::from_iter(verdict(world).doubts.iter().map(|doubt| doubt.stage));
    let false_doubt = one_in_doubt(pinned(2, Image::Good)).0;
    let (bad, hung) = (
        pinned(2, Image::BadApp).start(),
        pinned(2, Image::HungApp).start(),
    );
    for (mut world, reboots) in [(false_doubt, [1, 3]), (bad, [0, 2]), (hung, [0, 4])] {
        world.resume();
        let (limit, mut restarts) = (world.now + mins(30), 0);
        while world.now < limit {
            let before = stages(&world);
            let has_changed = world.run_until(limit - world.now, |world| stages(world) != before);
            assert!(has_changed.is_ok(), "{}", world.trace());
            for away in [secs(1), mins(15)] {
                let mut restarted = world.clone();
                restarted.inject(Fault::StopCoordinator(0, away));
                restarted.pass(mins(70));
                assert_eq!(sorted_reboots(&restarted), reboots, "{}", restarted.trace());
                assert_eq!(blames_image(&restarted), reboots[0] == 0);
            }
            restarts += 1;
        }
        assert!(restarts >= 4, "only {restarts} stages");
    }
}

#[test]
fn an_agent_that_is_killed_or_a_host_that_loses_power_at_any_step_of_a_trial_still_convicts() {
    let mut world = pinned(1, Image::BadApp).start();
    world.until_doubt(Stage::AwaitingTrial);
    while !blames_image(&world) {
        assert_eq!(world.step(mins(60)), Ok(true));
        for fault in [Fault::KillAgent(0, secs(1)), Fault::PowerCut(0, secs(10))] {
            let mut struck = world.clone();
            struck.inject(fault);
            struck.until(|world| blames_image(world) && is_whole(world));
        }
    }
}

#[test]
fn a_cured_node_that_misses_its_call_is_still_the_only_one_to_go_forward() {
    let (mut world, host) = one_updated(pinned(3, Image::Good));
    world.inject(Fault::WedgePod(host, FOR_GOOD));
    world.until_doubt(Stage::Failing);
    world.resume();
    world.until_doubt(Stage::Retesting);
    world.edit(Edit::SetPaused(POOL, true));
    world.pass(mins(1));
    world.resume();
    world.until(|world| world.free_slots() == 1);
    world.inject(Fault::KillAgent(host, secs(90)));
    world.stand_still(secs(89));
    world.acquit();
    assert_eq!(sorted_reboots(&world), [1, 1, 3]);
}

#[test]
fn a_failed_node_that_a_person_has_cordoned_lends_its_slot() {
    let mut world = harmed_late(Setup::new(2, 1, Image::BadApp), &[0, 1]);
    world.until(|world| world.cordoned() == 0);
    world.edit(Edit::SetCordon(0, true));
    world.until(|world| on(world, Image::Old) == 2);
    assert!(world.node(0).unschedulable);
}

#[test]
fn an_added_replica_that_waits_for_a_node_does_not_end_the_drain_of_a_trial() {
    let mut setup = pinned(2, Image::Good);
    setup.pods.push(App::Cache);
    let (mut world, host) = one_in_doubt(setup);
    world.edit(Edit::SetCordon(1 - host, true));
    world.edit(Edit::StartPod(App::Pinned, 1 - host));
    world.resume();
    world.until(|world| world.cordoned() == 2);
    world.until(|world| world.cordoned() == 1 || world.reboots()[host] == 2);
    assert_eq!(world.reboots()[host], 2);
}

#[test]
fn a_pod_that_comes_too_late_to_be_watched_excuses_no_image() {
    let mut start = busy(4, Image::BadApp).start();
    let host = start.first_in(Phase::RollingBack);
    delete_pods(&mut start, host);
    start.until(|world| world.cordoned() == 0);
    let delays = (0..240).step_by(20);
    for (delay, time_to_start) in delays.flat_map(|delay| [(delay, 0), (delay, 30)]) {
        let mut world = start.clone();
        world.pass(secs(delay));
        world.inject(Fault::Trouble(
            host,
            Trouble::NoNewApps,
            secs(time_to_start),
        ));
        world.edit(Edit::StartPod(App::Web, host));
        world.keep(mins(20), |world| !has_doubt(world, Stage::Excused));
    }
}

#[test]
fn a_pod_that_is_well_and_is_replaced_late_in_its_watch_excuses_no_image() {
    let mut start = busy(4, Image::BadApp).start();
    let host = start.first_in(Phase::RollingBack);
    start.until(|world| world.cordoned() == 0);
    start.pass(secs(10));
    start.edit(Edit::SetCordon(host, true));
    delete_pods(&mut start, host);
    start.pass(secs(10));
    start.edit(Edit::SetCordon(host, false));
    for delay in (0..240).step_by(20) {
        let mut world = start.clone();
        world.pass(secs(delay));
        world.edit(Edit::StartPod(App::Web, host));
        world.keep(mins(20), |world| !has_doubt(world, Stage::Excused));
    }
}
