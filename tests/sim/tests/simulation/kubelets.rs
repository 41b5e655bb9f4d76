//! A kubelet that keeps failing needs less patience than one that is slow.

use rollout_api::{Phase, Reason};
use sim::model::machine::Trouble;
use sim::{Fault, Image, Setup, Time, World, mins, secs};

use crate::script::Script;

/// The pool has the default `health.timeout`.
fn patient(image: Image) -> Setup {
    let mut setup = Setup::new(2, 1, image);
    setup.spec.health.timeout = "10m".into();
    setup
}

#[test]
fn a_kubelet_that_keeps_failing_is_back_on_the_old_image_before_a_remediator_acts() {
    let mut world = patient(Image::NoKubelet).start();
    let host = world.first_in(Phase::Rebooting);
    let left_at = world.now;
    world.until(|world| world.phase(host) == Some(Phase::RolledBack) && world.node(host).ready);
    assert!(world.now < left_at + mins(5), "{}", world.trace());
    assert!(
        world
            .degraded()
            .contains("waited 2m for the kubelet's unit kubelet.service, which is failed")
    );
}

#[test]
fn a_kubelet_that_fails_as_long_on_the_old_image_gives_no_verdict() {
    let mut world = patient(Image::Good).start();
    let host = world.first_in(Phase::Rebooting);
    world.inject(Fault::Trouble(host, Trouble::KubeletDown, mins(6)));
    world.finish();
    assert_eq!(world.reboots()[host], 3);
}

#[test]
fn a_kubelet_that_is_only_slow_to_start_has_all_of_the_timeout() {
    let mut world = patient(Image::Good).start();
    let host = world.first_in(Phase::Verifying);
    world.until(|world| !world.machines[host].has(Trouble::KubeletStarts));
    world.inject(Fault::Trouble(host, Trouble::KubeletStarts, mins(8)));
    world.inject(Fault::Trouble(host, Trouble::DaemonDown, mins(8)));
    world.keep(mins(7), |world| world.phase(host) == Some(Phase::Verifying));
    world.finish();
    assert_eq!(world.reboots(), [1, 1]);
}

/// The unit ends every 10 s, and never gets as far as the Node's status.
fn restart_loop(world: &mut World, host: usize, length: Time) {
    let end = world.now + length;
    world.inject(Fault::Trouble(host, Trouble::KubeletDown, length));
    while world.now < end {
        if !world.machines[host].has(Trouble::KubeletStarts) {
            world.inject(Fault::Trouble(
                host,
                Trouble::KubeletStarts,
                end - world.now,
            ));
        }
        world.inject(Fault::Trouble(host, Trouble::KubeletRestarts, secs(5)));
        world.pass(secs(10));
    }
}

#[test]
fn a_restart_loop_fails_after_two_minutes_and_is_no_verdict_if_the_old_image_has_it_too() {
    for is_api_away in [false, true] {
        let mut setup = patient(Image::Good);
        setup.spec.health.units = vec!["kubelet.service".into()];
        let mut world = setup.start();
        let host = world.first_in(Phase::Verifying);
        world.inject(Fault::StopCoordinator(0, mins(10)));
        if is_api_away {
            world.inject(Fault::StopApi(mins(7)));
        }
        restart_loop(&mut world, host, mins(3));
        assert_eq!(world.reboots()[host], 2, "{}", world.trace());
        restart_loop(&mut world, host, mins(3));
        world.finish();
        assert_eq!(world.reboots()[host], 3);
    }
}

#[test]
fn one_late_restart_fails_no_node_that_waits_for_something_else() {
    let mut world = patient(Image::Good).start();
    let host = world.first_in(Phase::Verifying);
    world.inject(Fault::Trouble(host, Trouble::DaemonDown, mins(8)));
    world.pass(mins(5));
    world.inject(Fault::Trouble(host, Trouble::KubeletRestarts, secs(5)));
    world.keep(mins(10), |world| {
        world.fault(host) != Some(Reason::HealthCheckFailed)
    });
    world.finish();
    assert_eq!(world.reboots(), [1, 1]);
}

#[test]
fn a_slow_loop_fails_at_a_restart_and_a_slow_start_after_a_loop_does_not() {
    for restarts in [2, 4] {
        let mut world = patient(Image::Good).start();
        let host = world.first_in(Phase::Verifying);
        world.inject(Fault::Trouble(host, Trouble::KubeletDown, mins(5)));
        world.until(|world| !world.machines[host].has(Trouble::KubeletStarts));
        world.inject(Fault::Trouble(host, Trouble::KubeletStarts, mins(5)));
        for _ in 0..restarts {
            world.inject(Fault::Trouble(host, Trouble::KubeletRestarts, secs(10)));
            world.pass(secs(50));
        }
        world.pass(secs(200 - 50 * restarts));
        assert_eq!(
            world.reboots()[host] == 2,
            restarts == 4,
            "{}",
            world.trace()
        );
    }
}
