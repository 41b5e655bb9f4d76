//! What an image does after its node has passed Verify.

use rollout_api::Reason;
use rollout_api::status::Outcome;
use sim::model::machine::Trouble;
use sim::model::workload::App;
use sim::{Edit, Fault, Image, POOL, Setup, World, mins, secs};

use crate::script::{Script, is_stalled, on};

/// Each node has enough pods that some are left on the old image.
pub fn busy(hosts: usize, image: Image) -> Setup {
    Setup {
        pods: vec![App::Web, App::Web, App::Daemon],
        ..Setup::new(hosts, 1, image)
    }
}

#[test]
fn an_image_on_which_a_deployment_crashes_halts_with_it_named_and_reboots_nobody_back() {
    let mut world = busy(8, Image::BadApp).start();
    world.until_it_says("RolloutHalted", "");
    assert!(
        world
            .degraded()
            .contains("the pods of Deployment default/Web crash again and again"),
        "{}",
        world.degraded()
    );
    world.pass(mins(90));
    assert!(
        on(&world, Image::BadApp) <= 3 && world.reboots().iter().all(|it| *it <= 1),
        "{:?}",
        world.reboots()
    );
    assert!(world.up_to_date().starts_with("RolloutHalted"));
}

#[test]
fn a_deployment_that_never_gets_ready_halts_the_pool_with_it_named() {
    let mut world = busy(8, Image::HungApp).start();
    world.until_it_says("RolloutHalted", "");
    assert!(
        world
            .degraded()
            .contains("Deployment default/Web are not Ready after 2m"),
        "{}",
        world.degraded()
    );
    world.keep(mins(60), |world| on(world, Image::HungApp) < 8);
}

#[test]
fn a_small_pool_halts_though_the_last_working_pods_are_gone_when_its_second_node_fails() {
    let mut world = busy(3, Image::BadApp).start();
    world.until(|world| world.degraded().starts_with("RolloutHalted"));
}

#[test]
fn pods_that_cannot_start_anywhere_are_no_evidence_though_most_of_the_old_ones_work() {
    let (mut world, updated) = one_updated(Setup {
        pods: vec![App::Web; 4],
        ..Setup::new(4, 1, Image::Good)
    });
    (0..4).for_each(|host| world.inject(Fault::Trouble(host, Trouble::NoNewApps, mins(600))));
    // One replacement goes to a node that is not updated, and one to the node that is.
    for is_cordoned in [true, false] {
        world.edit(Edit::SetCordon(updated, is_cordoned));
        let pod = world
            .api
            .workload
            .pods
            .iter()
            .find(|it| it.pod.ready)
            .unwrap()
            .pod
            .id
            .to_string();
        world.edit(Edit::DeletePod(pod));
        world.pass(secs(10));
    }
    world.keep(mins(20), |world| world.degraded().starts_with("Healthy"));
    assert!(
        world
            .node(updated)
            .report
            .get()
            .unwrap()
            .probation
            .as_ref()
            .unwrap()
            .suspects[0]
            .lasting
    );
}

#[test]
fn a_short_loss_of_the_api_server_does_not_make_a_pod_s_trouble_new() {
    let mut setup = busy(3, Image::Good);
    setup.spec.rollout.probation = Some("30s".into());
    let (mut world, host) = one_updated(setup);
    world.inject(Fault::Trouble(host, Trouble::DaemonDown, mins(20)));
    world.pass(secs(40));
    world.inject(Fault::StopApi(secs(5)));
    world.pass(secs(100));
    assert!(
        world.degraded().contains("FailedInProbation"),
        "{}",
        world.degraded()
    );
}

#[test]
fn removing_the_pods_that_failed_ends_no_halt() {
    let mut world = busy(8, Image::BadApp).start();
    world.until_it_says("RolloutHalted", "");
    world.pass(mins(5));
    let failed = Vec::from_iter((0..8).filter(|host| world.machines[*host].runs(Image::BadApp)));
    failed
        .iter()
        .for_each(|host| world.edit(Edit::SetCordon(*host, true)));
    let pods = world
        .api
        .workload
        .pods
        .iter()
        .filter(|it| it.app == App::Web && failed.contains(&it.host));
    Vec::from_iter(pods.map(|it| it.pod.id.to_string()))
        .into_iter()
        .for_each(|it| world.edit(Edit::DeletePod(it)));
    world.keep(mins(60), |world| {
        world.up_to_date().starts_with("RolloutHalted")
    });
}

#[test]
fn pods_that_fail_everywhere_or_failed_before_the_cordon_are_no_evidence() {
    for is_everywhere in [true, false] {
        let mut world = busy(4, Image::Good).start();
        let struck = if is_everywhere { 0..4 } else { 0..1 };
        world.edit(Edit::SetPaused(POOL, true));
        struck.for_each(|host| world.inject(Fault::Trouble(host, Trouble::AppDown, mins(600))));
        world.pass(mins(5));
        world.edit(Edit::SetPaused(POOL, false));
        world.keep(mins(40), |world| world.degraded().starts_with("Healthy"));
        assert_eq!(world.unfinished(), None);
    }
}

#[test]
fn pods_that_begin_to_fail_everywhere_in_mid_rollout_are_no_evidence() {
    let mut world = busy(4, Image::Good).start();
    world.until(|world| world.api.pools[POOL].status.updated_count == 2);
    (0..4).for_each(|host| world.inject(Fault::Trouble(host, Trouble::AppDown, mins(600))));
    world.keep(mins(40), |world| world.degraded().starts_with("Healthy"));
    assert_eq!(world.unfinished(), None);
}

/// One node is updated, and the pool is paused.
fn one_updated(setup: Setup) -> (World, usize) {
    let mut world = setup.start();
    world.until(|world| world.reboots().contains(&1));
    world.edit(Edit::SetPaused(POOL, true));
    world.until(|world| world.api.pools[POOL].status.updated_count == 1);
    let host = world
        .reboots()
        .iter()
        .position(|it| *it == 1)
        .expect("a node has rebooted");
    (world, host)
}

#[test]
fn no_slot_is_offered_while_a_suspect_is_open_and_one_that_recovers_costs_nothing_more() {
    let (mut world, host) = one_updated(busy(3, Image::Good));
    world.inject(Fault::Trouble(host, Trouble::DaemonDown, secs(110)));
    world.pass(secs(70));
    world.edit(Edit::SetPaused(POOL, false));
    world.until_it_says("WaitingForWorkloads", "DaemonSet default/Daemon");
    world.stand_still(secs(35));
    world.keep(mins(20), |world| world.degraded().starts_with("Healthy"));
    assert_eq!(world.unfinished(), None);
}

#[test]
fn crashes_fail_an_image_only_once_they_have_gone_on_for_a_minute() {
    for (lasts, fails) in [(15, false), (65, false), (90, true)] {
        let mut setup = busy(4, Image::Good);
        setup.spec.rollout.failure_threshold = 1;
        let (mut world, host) = one_updated(setup);
        while world.api.workload.on(host).all(|it| it.app != App::Web) {
            let pod = world
                .api
                .workload
                .pods
                .iter()
                .find(|it| it.app == App::Web)
                .unwrap()
                .pod
                .id
                .to_string();
            world.edit(Edit::DeletePod(pod));
            world.pass(secs(30));
        }
        world.inject(Fault::Trouble(host, Trouble::AppDown, secs(lasts)));
        world.keep(secs(65), |world| world.degraded().starts_with("Healthy"));
        world.pass(secs(20));
        assert_eq!(
            world.degraded().contains("crash again and again"),
            fails,
            "{}",
            world.trace()
        );
    }
}

#[test]
fn a_slot_that_is_held_when_a_suspect_opens_is_not_handed_on() {
    let mut world = Setup {
        seed: Some(1),
        ..busy(4, Image::Good)
    }
    .start();
    world.until(|world| world.api.pools[POOL].status.updated_count == 1);
    let host = world.reboots().iter().position(|it| *it == 1).unwrap();
    world.until(|world| world.reboots().iter().sum::<u32>() == 2);
    world.inject(Fault::Trouble(host, Trouble::AppDown, mins(20)));
    world.until_it_says("RolloutInProgress", "whether the image breaks a workload");
    world.pass(secs(1));
    assert_eq!(world.cordoned(), 1, "{}", world.trace());
    world.inject(Fault::StopCoordinator(0, mins(20)));
    world.keep(mins(10), |world| world.reboots().iter().sum::<u32>() == 2);
}

#[test]
fn pods_that_never_get_ready_are_evidence_at_the_health_timeout() {
    let (mut world, host) = one_updated(busy(3, Image::Good));
    world.inject(Fault::Trouble(host, Trouble::DaemonDown, mins(20)));
    world.keep(mins(2), |world| world.degraded().starts_with("Healthy"));
    world.pass(secs(5));
    assert!(
        world
            .degraded()
            .contains("DaemonSet default/Daemon are not Ready after 2m"),
        "{}",
        world.degraded()
    );
    world.edit(Edit::SetPaused(POOL, false));
    world.finish();
}

#[test]
fn a_check_that_stops_being_true_counts_only_if_that_began_in_probation() {
    for (probation, after, fails) in [
        (None, 9, true),
        (None, 11, false),
        (Some("0s"), 1, false),
        (Some("1h"), 50, true),
    ] {
        let mut setup = Setup::new(1, 1, Image::Good);
        (
            setup.spec.health.units,
            setup.spec.rollout.failure_threshold,
        ) = (vec!["storage.service".into()], 1);
        setup.spec.rollout.probation = probation.map(Into::into);
        let mut world = setup.start();
        world.finish();
        assert!(world.now < mins(4), "probation has cost time");
        world.pass(mins(after));
        world.inject(Fault::Trouble(0, Trouble::UnitDown, mins(30)));
        world.stand_still(mins(20));
        assert_eq!(world.fault(0), fails.then_some(Reason::FailedInProbation));
        assert_eq!(
            world.api.pools[POOL].status.history[0].outcome == Outcome::Halted,
            fails
        );
        world.finish();
        assert_eq!(world.reboots(), [1]);
    }
}

#[test]
fn without_the_right_to_list_pods_the_pool_says_that_workloads_are_not_judged() {
    let mut world = Setup {
        may_list_pods: false,
        ..busy(4, Image::BadApp)
    }
    .start();
    world.until_it_says("RolloutInProgress", "Workloads are not judged");
    world.finish();
}

fn with_failing_gate() -> World {
    let mut setup = Setup::new(4, 1, Image::Good);
    setup.spec.rollout.gates = vec![rollout_api::crd::Gate {
        fail_after: Some("5m".into()),
        ..Setup::gate()
    }];
    setup.start()
}

#[test]
fn a_gate_that_fires_for_its_fail_after_halts_until_a_retry_also_after_the_last_node() {
    for updated in [1, 4] {
        let mut world = with_failing_gate();
        world.until(|world| world.api.pools[POOL].status.updated_count == updated);
        world.edit(Edit::SetGateFiring(true));
        world.keep(mins(2), |world| world.degraded().starts_with("Healthy"));
        world.inject(Fault::StopCoordinator(0, mins(1)));
        world.keep(mins(3), |world| world.degraded().starts_with("Healthy"));
        world.pass(secs(20));
        assert!(
            world.degraded().starts_with("RolloutHalted") && world.degraded().contains("gate/ceph")
        );
        world.edit(Edit::SetGateFiring(false));
        world.keep(mins(30), |world| {
            world.degraded().starts_with("RolloutHalted") && is_stalled(world)
        });
        world.edit(Edit::RetryPool(POOL));
        world.finish();
    }
}

#[test]
fn a_gate_that_fired_at_the_start_cannot_be_answered_or_fires_briefly_fails_no_image() {
    for case in 0..3 {
        let mut world = with_failing_gate();
        world.edit(Edit::SetGateFiring(case == 0));
        world.pass(secs(10));
        world.edit(Edit::SetGateFiring(false));
        world.until(|world| world.api.pools[POOL].status.updated_count == 1);
        if case == 1 {
            world.inject(Fault::SilenceLookups(mins(20)));
        }
        for _ in 0..3 {
            world.edit(Edit::SetGateFiring(true));
            world.keep(mins(4), |world| world.degraded().starts_with("Healthy"));
            world.edit(Edit::SetGateFiring(case != 2));
            world.pass(secs(10));
        }
        world.edit(Edit::SetGateFiring(false));
        world.finish();
    }
}
