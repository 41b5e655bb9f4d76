use jiff::Timestamp;
use rollout_api::crd::WindowSpec;
use rollout_api::{Phase, Reason, names};
use sim::model::workload::{App, Budget};
use sim::{Edit, Fault, Image, POOL, Setup, World, mins, secs};

use crate::script::{Script, with_spec};

/// A run begins on a Friday at 08:00 UTC.
fn windowed(hosts: usize, start: &str, end: &str) -> Setup {
    with_spec(hosts, 1, |spec| {
        spec.rollout.windows = vec![Setup::window(start, end)]
    })
}

fn gated(hosts: usize) -> World {
    with_spec(hosts, 1, |spec| spec.rollout.gates = vec![Setup::gate()]).start()
}

fn blocked_by(app: &str, pods: &[App]) -> Setup {
    let setup = with_spec(1, 1, |spec| {
        spec.rollout.blocking_pod_selectors = vec![Setup::selector("app", app)]
    });
    Setup {
        pods: pods.into(),
        ..setup
    }
}

#[test]
fn a_window_from_21_to_5_opens_and_shuts_across_midnight_and_a_clock_change() {
    let days = Some(vec!["Sat".into()]);
    let night = WindowSpec {
        days,
        time_zone: "Europe/Berlin".into(),
        ..Setup::window("21:00", "05:00")
    };
    let mut world = with_spec(1, 1, |spec| spec.rollout.windows = vec![night]).start();
    // 20:00 in Berlin, before the night that is an hour short.
    let evening: Timestamp = "2027-03-27T19:00:00Z".parse().unwrap();
    let skew = evening.duration_since(sim::clock(world.now, Default::default()));
    world.machines[0].skew = (skew, skew);
    world.inject(Fault::WrongCoordinatorClock(0, skew));
    let opens = world.now + mins(60);

    world.until_it_says(
        "WindowClosed",
        "opens on Sat 2027-03-27 21:00 Europe/Berlin",
    );
    world.stand_still(opens - world.now - secs(1));
    assert_eq!(world.phase(0), Some(Phase::Staged));
    world.pass(secs(2));
    assert_eq!(world.cordoned(), 1);
    world.pass(opens + mins(7 * 60 - 10) - world.now);
    world.edit(Edit::SetImage(POOL, Image::Fixed));
    world.pass(mins(10));
    assert_eq!(world.reboots(), [2]);
    world.edit(Edit::SetImage(POOL, Image::Rescue));
    world.until_it_says(
        "WindowClosed",
        "opens on Sat 2027-04-03 21:00 Europe/Berlin",
    );
    world.stand_still(mins(120));
}

#[test]
fn a_window_that_shuts_ends_a_drain_without_the_coordinator_and_lets_a_rollback_go_on() {
    let mut world = Setup {
        budget: Budget::NeverMet,
        ..windowed(1, "08:00", "08:03")
    }
    .start();
    world.until(|world| world.cordoned() == 1);
    world.inject(Fault::StopCoordinator(0, mins(60)));
    world.pass(secs(181) - world.now);
    assert!(world.cordoned() == 0 && world.slot_of(0).is_none());

    let mut world = windowed(1, "08:00", "08:02").start();
    world.edit(Edit::SetImage(POOL, Image::NoKubelet));
    assert_eq!(
        (world.first_in(Phase::RolledBack), world.reboots()),
        (0, vec![2])
    );
}

#[test]
fn expedite_opens_the_window_for_its_digest_and_until_its_time() {
    let mut world = windowed(3, "22:00", "23:00").start();
    world.edit(Edit::Expedite(POOL, Image::Fixed, mins(60)));
    world.stand_still(mins(10));
    world.edit(Edit::Expedite(POOL, Image::Good, secs(30)));
    world.pass(mins(30));
    assert_eq!(world.reboots().iter().sum::<u32>(), 1);
    world.until_it_says("WindowClosed", "opens on Fri 2027-01-15 22:00 UTC");
}

#[test]
fn expedite_skips_no_gate_pause_or_halt() {
    let mut world = gated(3);
    world.edit(Edit::SetImage(POOL, Image::NoKubelet));
    world.change_spec(POOL, |spec| spec.rollout.failure_threshold = 1);
    world.edit(Edit::Expedite(POOL, Image::NoKubelet, mins(600)));
    for hold in [Edit::SetGateFiring, |paused| Edit::SetPaused(POOL, paused)] {
        world.edit(hold(true));
        world.stand_still(mins(10));
        world.edit(hold(false));
    }
    world.first_in(Phase::RolledBack);
    world.pass(mins(1));
    world.until_it_says("RolloutHalted", "");
    world.stand_still(mins(10));
}

#[test]
fn the_annotation_pauses_the_pool_and_is_named() {
    let mut world = Setup::new(1, 1, Image::Good).start();
    world.edit(Edit::SetPausedAnnotation(POOL, true));
    world.until_it_says("Paused", names::PAUSED);
    world.stand_still(mins(10));
    world.edit(Edit::SetPausedAnnotation(POOL, false));
    world.finish();
}

#[test]
fn a_gate_that_fires_just_before_a_release_holds_the_next_node() {
    let mut world = gated(2);
    let host = world.first_in(Phase::Verifying);
    world.until(|world| world.phase(host) == Some(Phase::UpToDate));
    world.edit(Edit::SetGateFiring(true));
    world.until_it_says("GateClosed", "The gate ceph returns a series");
    world.stand_still(mins(10));
    assert_eq!(world.reboots()[1 - host], 0);
    world.edit(Edit::SetGateFiring(false));
    world.finish();
}

#[test]
fn a_closed_gate_does_not_keep_the_fix_from_the_node_that_is_down() {
    let mut setup = Setup::new(2, 1, Image::NoKubelet);
    setup.spec.rollout.gates = vec![Setup::gate()];
    setup.spec.health.failure_policy = rollout_api::crd::FailurePolicy::Hold;
    let mut world = setup.start();
    let down = world.first_in(rollout_api::Phase::Verifying);
    world.until(|world| world.fault(down).is_some());
    world.edit(Edit::SetGateFiring(true));
    world.edit(Edit::SetImage(POOL, Image::Fixed));
    world.until(|world| world.machines[down].bootc.booted == Image::Fixed);
    world.keep(mins(20), |world| world.machines[1 - down].reboots == 0);
}

#[test]
fn a_gate_that_does_not_answer_is_closed() {
    let mut world = gated(1);
    world.inject(Fault::SilenceLookups(mins(10)));
    world.until_it_says("GateClosed", "the gates to answer");
    world.until_it_says("GateClosed", "cannot be answered");
    world.stand_still(mins(9));
    world.finish();
}

#[test]
fn a_pod_blocks_its_node_until_it_finishes_and_a_finished_one_does_not() {
    let mut world = blocked_by("Job", &[App::Job]).start();
    world.until_it_says(
        "RolloutInProgress",
        "to finish (rollout.blockingPodSelectors)",
    );
    world.stand_still(secs(60));
    world.finish();
    assert_eq!(world.api.workload.evicted, []);
    blocked_by("Finished", &[App::Finished]).start().finish();
}

#[test]
fn a_blocking_pod_that_slips_past_the_cordon_ends_the_attempt_and_is_not_evicted() {
    let mut world = blocked_by("Job", &[App::Database]).start();
    world.until(|world| world.cordoned() == 1);
    world.edit(Edit::StartPod(App::Job, 0));
    world.pass(secs(5));
    world.stand_still(secs(100));
    world.finish();
    assert!(!world.api.workload.evicted.contains(&(App::Job, 0)));
}

#[test]
fn an_agent_that_meets_a_newer_field_names_it_and_takes_no_slot() {
    let mut world = Setup::new(1, 1, Image::Good).start();
    world.edit(Edit::SetNewerField(POOL, true));
    world.keep(mins(10), |world| world.slot_of(0).is_none());
    assert_eq!(world.fault(0), Some(Reason::AgentTooOld));
    assert!(
        world.degraded().contains("spec.drain.novelty"),
        "{}",
        world.degraded()
    );
    world.edit(Edit::SetNewerField(POOL, false));
    world.finish();
}

#[test]
fn an_expedite_ends_with_its_rollout_so_a_later_reboot_waits_for_the_window() {
    let mut world = with_spec(2, 1, |spec| {
        spec.rollout.windows = vec![Setup::window("20:00", "21:00")]
    })
    .start();
    world.edit(Edit::Expedite(POOL, Image::Good, mins(600)));
    world.finish();
    world.edit(Edit::AskPoolReboot(POOL, Some("1")));
    world.stand_still(mins(120));
    assert!(
        world.up_to_date().contains("The next window opens"),
        "{}",
        world.up_to_date()
    );
}
