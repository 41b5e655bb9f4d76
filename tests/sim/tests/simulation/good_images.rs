//! Good images in troubled clusters, under a pool that would go back at its first failure. Each ends on
//! every node with no person's help.

use jiff::SignedDuration;
use rollout_api::Phase;
use rollout_api::crd::DrainPolicy;
use rollout_api::status::Stage;
use sim::model::machine::Trouble;
use sim::model::workload::App;
use sim::{Edit, Fault, Image, LABEL, POOL, Setup, World, mins, secs};

use crate::scenes::{
    FOR_GOOD, Scene, blames_image, busy, eager, one_updated, pinned, sorted_reboots,
};
use crate::script::{Script, is_stalled, on};

fn with_pods(pods: Vec<App>) -> Setup {
    eager(Setup {
        pods,
        ..Setup::new(3, 1, Image::Good)
    })
}

fn everywhere(world: &mut World, trouble: Trouble, lasts: sim::Time) {
    for host in 0..world.machines.len() {
        world.inject(Fault::Trouble(host, trouble, lasts));
    }
}

#[test]
fn a_replica_that_only_stands_by_is_no_doubt() {
    for hosts in [[0, 1], [1, 2], [2, 0]] {
        let more_pods = hosts.map(|host| (host, App::Leader)).into();
        let mut world = Setup {
            more_pods,
            ..with_pods(Vec::new())
        }
        .start();
        world.acquit();
        world.assert_cost_nothing(Image::Good);
    }
}

#[test]
fn a_pod_has_the_time_that_its_probes_allow_beyond_the_health_timeout() {
    let mut setup = with_pods(vec![App::Slow]);
    setup.spec.health.timeout = "40s".into();
    let mut world = setup.start();
    world.acquit();
    assert!(world.reached.has_stage(Stage::Starting));
    world.assert_cost_nothing(Image::Good);
}

#[test]
fn an_application_that_keeps_exiting_on_either_image_costs_one_trial_at_most() {
    for more_pods in [
        vec![(0, App::Flaky)],
        (0..3).map(|host| (host, App::Flaky)).collect(),
    ] {
        let mut world = Setup {
            more_pods,
            ..with_pods(Vec::new())
        }
        .start();
        world.acquit();
        assert!(
            world.reboots().iter().sum::<u32>() <= 5,
            "{}",
            world.trace()
        );
    }
}

#[test]
fn a_new_node_that_vanishes_in_its_reboot_undoes_no_judged_image() {
    let mut world = with_pods(vec![App::Web]).start();
    world.acquit();
    world.edit(Edit::ReplaceMachine(2, secs(10)));
    world.until(|world| world.phase(2) == Some(Phase::Rebooting));
    world.inject(Fault::Die(2));
    world.edit(Edit::DeleteNode(2, FOR_GOOD));
    world.keep(mins(30), |world| world.api.pools[POOL].undone().is_none());
    assert!(
        !is_stalled(&world) && !blames_image(&world),
        "{}",
        world.trace()
    );
    assert_eq!(
        (world.unjudged(), &world.reboots()[..2]),
        (None, &[1, 1][..])
    );
}

#[test]
fn a_unit_that_a_person_adds_in_probation_is_not_asked_of_the_nodes_that_are_through() {
    let mut world = with_pods(vec![App::Web]).start();
    world.finish();
    world.change_spec(POOL, |spec| spec.health.units.push("ghost.service".into()));
    world.acquit();
    world.assert_cost_nothing(Image::Good);
}

#[test]
fn a_daemon_set_that_is_unready_on_all_nodes_and_recovers_after_the_rollback_is_no_verdict() {
    let mut world = with_pods(vec![App::Web, App::Daemon]).start();
    let host = world.first_in(Phase::Rebooting);
    everywhere(&mut world, Trouble::DaemonDown, secs(215));
    world.until(|world| world.reboots()[host] == 2);
    world.judge();
    assert!(!blames_image(&world), "{}", world.trace());
    assert_eq!(sorted_reboots(&world), [1, 1, 3]);
}

#[test]
fn the_only_node_is_opened_to_the_deployment_that_its_daemon_set_needs() {
    let mut setup = eager(Setup::new(1, 1, Image::Good));
    (setup.pods, setup.ends_pods_at_shutdown) = (vec![App::Dns, App::Plugin], true);
    setup.spec.drain.policy = DrainPolicy::None;
    let mut world = setup.start();
    world.acquit();
    world.assert_cost_nothing(Image::Good);
}

#[test]
fn pods_that_are_replaced_before_they_are_a_minute_old_hold_the_rollout_for_one_trial() {
    let more_pods = vec![(0, App::Churned)];
    let mut setup = Setup {
        more_pods,
        ..with_pods(Vec::new())
    };
    setup.spec.rollout.order = vec![Setup::selector(sim::GROUP, "1")];
    setup.labels = vec![(0, sim::GROUP, "1")];
    let (mut world, _) = one_updated(setup);
    world.inject(Fault::BreakApp(App::Churned, FOR_GOOD));
    world.resume();
    world.acquit();
    assert_eq!(world.reboots(), [3, 1, 1]);
}

#[test]
fn pods_that_cannot_start_anywhere_are_no_evidence_though_the_old_ones_work() {
    let mut world = eager(busy(4, Image::Good)).start();
    world.pass(secs(5));
    everywhere(&mut world, Trouble::NoNewApps, FOR_GOOD);
    world.acquit();
}

#[test]
fn pods_that_fail_everywhere_before_the_rollout_or_in_its_middle_cost_no_trial() {
    for updated in [0, 2] {
        let mut world = eager(pinned(4, Image::Good)).start();
        world.pass(secs(1));
        world.until(|world| world.api.pools[POOL].status.updated_count == updated);
        everywhere(&mut world, Trouble::AppDown, FOR_GOOD);
        world.acquit();
        world.assert_cost_nothing(Image::Good);
    }
}

#[test]
fn a_pod_of_another_pool_that_fits_nowhere_is_no_doubt() {
    let mut setup = with_pods(vec![App::Web]);
    (setup.labels, setup.more_pods) = (vec![(2, LABEL, "none")], vec![(2, App::Pinned)]);
    let mut world = setup.start();
    world.first_in(Phase::Draining);
    world.edit(Edit::SetCordon(2, true));
    crate::scenes::delete_pods(&mut world, 2);
    world.acquit();
    assert_eq!(
        (world.reboots(), on(&world, Image::Good)),
        (vec![1, 1, 0], 2)
    );
}

#[test]
fn a_trouble_that_lasts_through_a_trial_s_patience_is_excused_though_it_ends_in_a_long_soak() {
    let mut setup = pinned(1, Image::Good);
    setup.spec.health.soak = "15m".into();
    setup.spec.rollout.probation = Some("30m".into());
    let mut world = setup.start();
    world.until(|world| world.reboots() == [1] && world.cordoned() == 0);
    world.pass(mins(15));
    world.inject(Fault::BreakApp(App::Pinned, mins(7)));
    world.acquit();
    assert_eq!(world.reboots(), [3]);
}

#[test]
fn a_pod_that_hangs_is_no_repeated_failure_because_another_has_crashed_meanwhile() {
    let mut world = pinned(2, Image::Good).start();
    world.finish();
    world.edit(Edit::SetPaused(POOL, true));
    world.inject(Fault::WedgePod(0, FOR_GOOD));
    world.pass(secs(20));
    world.inject(Fault::Trouble(1, Trouble::AppDown, secs(5)));
    world.pass(mins(15));
    world.resume();
    world.acquit();
    assert_eq!(world.reboots(), [3, 1]);
}

#[test]
fn a_drain_raises_no_doubt_about_an_added_replica_that_fails() {
    let mut setup = Setup::new(2, 1, Image::Good);
    (setup.pods, setup.more_pods) = (Vec::new(), vec![(1, App::Pinned)]);
    let (mut world, host) = one_updated(setup);
    assert_eq!(host, 0);
    world.inject(Fault::Trouble(0, Trouble::AppDown, FOR_GOOD));
    world.edit(Edit::StartPod(App::Pinned, 0));
    world.pass(mins(5));
    world.resume();
    world.finish();
    assert_eq!(
        (world.reboots(), world.api.workload.evicted.len()),
        (vec![1, 1], 1)
    );
}

#[test]
fn a_doubt_does_not_wait_for_a_time_that_a_wrong_clock_has_noted() {
    let (mut world, host) = one_updated(pinned(2, Image::Good));
    world.inject(Fault::WrongCoordinatorClock(
        0,
        SignedDuration::from_hours(24),
    ));
    world.inject(Fault::Trouble(host, Trouble::AppDown, FOR_GOOD));
    world.until_doubt(Stage::Failing);
    world.inject(Fault::WrongCoordinatorClock(0, SignedDuration::ZERO));
    world.resume();
    world.acquit();
}

#[test]
fn a_kubelet_that_dies_while_its_node_is_cut_off_gets_one_trial() {
    let mut world = pinned(1, Image::Good).start();
    world.finish();
    world.inject(Fault::Trouble(0, Trouble::Partition, mins(15)));
    world.inject(Fault::Trouble(0, Trouble::KubeletDown, mins(40)));
    world.inject(Fault::KillAgent(0, secs(1)));
    world.pass(mins(18));
    assert_eq!(world.reboots(), [2]);
    world.judge();
    assert_eq!((on(&world, Image::Good), blames_image(&world)), (1, false));
}
