//! What raises a doubt, what that stops, and how many there can be.

use rollout_api::Phase;
use rollout_api::status::Stage;
use sim::model::machine::Trouble;
use sim::model::watch::Kind;
use sim::model::workload::App;
use sim::{Edit, Fault, Image, POOL, Setup, mins, secs};

use crate::scenes::{
    FOR_GOOD, Scene, busy, has_doubt, is_ready, one_in_doubt, one_updated, pinned, sorted_reboots,
    verdict,
};
use crate::script::{Script, is_stalled};

#[test]
fn no_slot_is_offered_during_a_doubt_and_one_that_passes_costs_nothing_more() {
    let (mut world, host) = one_updated(busy(3, Image::Good));
    world.inject(Fault::Trouble(host, Trouble::DaemonDown, secs(110)));
    world.pass(secs(70));
    world.resume();
    world.until_it_says("WaitingForWorkloads", "DaemonSet default/Daemon");
    world.stand_still(secs(35));
    world.acquit();
    world.assert_cost_nothing(Image::Good);
}

#[test]
fn a_failing_pod_ends_the_drain_of_a_holder_that_has_not_committed() {
    let mut setup = pinned(3, Image::Good);
    setup.pods.push(App::Database);
    let (mut world, host) = one_updated(setup);
    world.resume();
    world.until(|world| world.cordoned() == 1);
    world.inject(Fault::Trouble(host, Trouble::AppDown, secs(20)));
    world.pass(secs(5));
    assert_eq!(
        (world.cordoned(), sorted_reboots(&world)),
        (0, vec![0, 0, 1])
    );
    world.acquit();
    world.assert_cost_nothing(Image::Good);
}

#[test]
fn a_slot_that_is_committed_when_a_doubt_opens_is_not_handed_on_even_without_the_coordinator() {
    let (mut world, host) = one_updated(pinned(4, Image::Good));
    world.resume();
    world.first_in(Phase::Rebooting);
    world.inject(Fault::Trouble(host, Trouble::AppDown, mins(20)));
    world.until_doubt(Stage::Failing);
    world.pass(secs(1));
    world.inject(Fault::StopCoordinator(0, mins(20)));
    world.keep(mins(15), |world| world.reboots().iter().sum::<u32>() <= 2);
}

#[test]
fn the_first_pod_of_a_workload_on_the_image_holds_back_the_next_slot_until_it_is_ready() {
    let mut setup = Setup {
        pods: vec![App::Slow],
        ..Setup::new(4, 1, Image::Good)
    };
    setup.spec.health.soak = "0s".into();
    let mut world = setup.start();
    world.until(|world| verdict(world).starting == ["Deployment default/Slow"]);
    assert_eq!(
        (verdict(&world).workloads_seen, verdict(&world).workloads),
        (0, 1)
    );
    // The drain that has sent the pod there goes on.
    world.until(|world| verdict(world).workloads_seen == 1);
    assert_eq!(sorted_reboots(&world), [0, 0, 1, 1], "{}", world.trace());
    world.acquit();
    world.assert_cost_nothing(Image::Good);
}

#[test]
fn a_check_that_stops_being_true_is_a_doubt_only_if_that_began_in_probation() {
    for (probation, after, is_doubt) in [
        (None, 9, true),
        (None, 11, false),
        (Some("0s"), 1, false),
        (Some("1h"), 50, true),
    ] {
        let mut setup = Setup::new(2, 1, Image::Good);
        setup.spec.health.units = vec!["storage.service".into()];
        setup.spec.rollout.probation = probation.map(Into::into);
        let (mut world, host) = one_updated(setup);
        world.pass(mins(after));
        world.inject(Fault::Trouble(host, Trouble::UnitDown, mins(1)));
        world.pass(secs(30));
        assert_eq!(
            has_doubt(&world, Stage::Failing),
            is_doubt,
            "{}",
            world.trace()
        );
        world.resume();
        world.acquit();
        world.assert_cost_nothing(Image::Good);
    }
}

#[test]
fn a_short_loss_of_the_api_server_does_not_make_a_pod_s_trouble_new() {
    let (mut world, host) = one_updated(busy(3, Image::Good));
    world.inject(Fault::Trouble(host, Trouble::DaemonDown, mins(20)));
    world.pass(secs(40));
    world.inject(Fault::StopApi(secs(5)));
    world.keep(secs(75), |world| verdict(world).trial.is_none());
    world.pass(secs(15));
    assert!(verdict(&world).trial.is_some(), "{}", world.trace());
}

#[test]
fn crashes_lead_to_a_trial_only_once_they_have_gone_on_for_a_minute() {
    for (lasts, is_tried) in [(5, false), (25, false), (90, true)] {
        let (mut world, host) = one_updated(pinned(3, Image::Good));
        world.inject(Fault::Trouble(host, Trouble::AppDown, secs(lasts)));
        world.keep(secs(55), |world| verdict(world).trial.is_none());
        world.pass(secs(15));
        assert_eq!(
            verdict(&world).trial.is_some(),
            is_tried,
            "{lasts}\n{}",
            world.trace()
        );
    }
}

#[test]
fn pods_that_the_pool_ignores_raise_no_doubt_and_fail_no_verify() {
    for (image, app) in [(Image::BadApp, "Pinned"), (Image::BadDaemonSet, "Daemon")] {
        let mut setup = pinned(3, image);
        setup.spec.health.ignore_pod_selectors = vec![Setup::selector("app", app)];
        let mut world = setup.start();
        world.acquit();
        world.assert_cost_nothing(image);
    }
}

#[test]
fn the_failure_rate_tolerates_a_doubt_on_few_nodes_but_not_on_more() {
    let mut setup = pinned(12, Image::Good);
    setup.spec.rollout.failure_rate = Some("15%".into());
    let mut world = setup.start();
    world.until(|world| world.api.pools[POOL].status.updated_count == 9);
    let updated =
        Vec::from_iter((0..12).filter(|host| world.phase(*host) == Some(Phase::UpToDate)));
    world.inject(Fault::Trouble(updated[0], Trouble::AppDown, FOR_GOOD));
    world.until_doubt(Stage::Tolerated);
    let mut worse = world.clone();
    world.acquit();
    world.assert_cost_nothing(Image::Good);

    worse.inject(Fault::Trouble(updated[1], Trouble::AppDown, FOR_GOOD));
    worse.until_doubt(Stage::OnTrial);
}

#[test]
fn the_failure_rate_does_not_tolerate_a_workload_that_has_never_worked_on_the_image() {
    let mut setup = Setup::new(8, 1, Image::BadApp);
    (setup.pods, setup.more_pods) = (Vec::new(), vec![(7, App::Pinned)]);
    setup.spec.rollout.failure_rate = Some("60%".into());
    let mut world = setup.start();
    world.stop_and_mend();
}

#[test]
fn more_doubts_than_there_is_room_for_stall_the_pool_until_a_retry() {
    let pods = Vec::from_iter((0..65).map(App::Tenant));
    let mut world = Setup {
        pods: pods.clone(),
        traced: false,
        ..Setup::new(1, 1, Image::Good)
    }
    .start();
    world.finish();
    world.pass(mins(1));
    for app in pods {
        world.inject(Fault::BreakApp(app, FOR_GOOD));
    }
    let is_at_limit = world.run_until(mins(120), |world| {
        is_stalled(world) && verdict(world).at_limit
    });
    assert_eq!(is_at_limit, Ok(true), "{}", world.up_to_date());
    world.edit(Edit::RetryPool(POOL));
    world.judge();
}

#[test]
fn the_pods_are_watched_only_while_an_image_rolls_out() {
    let mut world = busy(2, Image::Old).start();
    world.keep(mins(20), |world| !world.watches_pods());
    world.edit(Edit::SetPaused(POOL, true));
    world.edit(Edit::SetImage(POOL, Image::Good));
    world.keep(mins(20), |world| !world.watches_pods());
    world.resume();
    world.first_in(Phase::Draining);
    assert!(world.watches_pods());
    world.judge();
    world.pass(secs(1));
    world.edit(Edit::SetOperation(POOL, Some("boot-1")));
    world.keep(mins(20), |world| !world.watches_pods());
    assert_eq!(world.reboots(), [2, 2]);
}

#[test]
fn a_watch_of_the_pods_that_lags_only_delays_the_verdict() {
    let mut world = pinned(3, Image::BadApp).start();
    world.first_in(Phase::Rebooting);
    world.inject(Fault::StallCoordinatorWatch(0, Kind::Pods, mins(2)));
    world.stop_and_mend();
}

#[test]
fn without_the_right_to_list_pods_the_pool_says_that_workloads_are_not_judged() {
    let mut world = Setup {
        may_list_pods: false,
        ..busy(4, Image::BadApp)
    }
    .start();
    world.until_it_says("RolloutInProgress", "Workloads are not judged");
    world.judge();
}

#[test]
fn losing_the_right_to_list_pods_ends_no_doubt() {
    let (mut world, _) = one_in_doubt(pinned(3, Image::Good));
    world.outside.may_list_pods = false;
    world.inject(Fault::StopCoordinator(0, secs(1)));
    world.pass(secs(5));
    world.resume();
    world.stand_still(mins(30));
    assert!(!is_ready(&world, POOL));
    world.edit(Edit::RetryPool(POOL));
    world.judge();
}

#[test]
fn one_more_replica_that_fits_nowhere_raises_no_doubt_while_its_sibling_moves() {
    let mut setup = Setup::new(3, 1, Image::Good);
    (setup.pods, setup.more_pods) = (vec![App::Daemon], vec![(1, App::Pinned)]);
    let mut world = setup.start();
    assert_eq!(world.first_in(Phase::Rebooting), 0);
    world.edit(Edit::StartPod(App::Pinned, 2));
    world.edit(Edit::ReplaceMachine(2, mins(100_000)));
    world.edit(Edit::SetHold(1, true));
    world.pass(mins(2));
    world.edit(Edit::SetHold(1, false));
    world.until(|world| world.phase(1) == Some(Phase::Rebooting));
    world.keep(secs(20), |world| verdict(world).doubts.is_empty());
    world.acquit();
    assert_eq!(world.reboots()[0], 1);
}

#[test]
fn the_advice_on_a_failed_download_is_no_retry_that_would_accept_a_doubt() {
    let mut world = pinned(2, Image::Good).start();
    world.inject(Fault::Trouble(1, Trouble::RegistryDown, FOR_GOOD));
    world.until(|world| world.api.pools[POOL].status.updated_count == 1);
    assert!(world.degraded().contains("rolloutpool workers"));
    world.inject(Fault::Trouble(0, Trouble::AppDown, FOR_GOOD));
    world.until_doubt(Stage::Failing);
    world.pass(secs(5));
    let advice = world.degraded();
    assert!(advice.contains("--overwrite node n1"), "{advice}");
}
