use jiff::SignedDuration;
use rollout_api::crd::{FailurePolicy, HealthSpec};
use rollout_api::{Phase, Reason, names};
use sim::model::machine::{Power, Trouble};
use sim::model::workload::{App, Budget};
use sim::{Edit, Fault, Image, POOL, Setup, World, mins, secs};

use crate::script::{Change, Script};

fn one_node(image: Image, change: impl FnOnce(&mut HealthSpec)) -> World {
    let mut setup = Setup {
        pods: vec![App::Web, App::Daemon, App::Static],
        ..Setup::new(1, 1, image)
    };
    change(&mut setup.spec.health);
    setup.start()
}

/// With no pods that a drain would strand, the node stays cordoned until it is healthy.
fn one_bare_node(image: Image, change: impl FnOnce(&mut HealthSpec)) -> World {
    let mut setup = Setup {
        pods: vec![App::Daemon, App::Static],
        ..Setup::new(1, 1, image)
    };
    change(&mut setup.spec.health);
    setup.start()
}

fn with_unit(health: &mut HealthSpec) {
    health.units = vec!["storage.service".into()];
}

#[test]
fn being_killed_by_the_shutdown_is_no_failure() {
    let mut world = one_node(Image::Good, |_| {});
    world.until(|world| world.machines[0].power == Power::ShuttingDown);
    world.inject(Fault::KillAgent(0, secs(1)));
    world.keep(mins(10), |world| world.fault(0).is_none());
    assert_eq!((world.unfinished(), world.reboots()), (None, vec![1]));
}

#[test]
fn a_ready_condition_from_before_the_reboot_is_not_health() {
    let mut setup = Setup {
        pods: Vec::new(),
        ..Setup::new(1, 1, Image::NoKubelet)
    };
    setup.spec.health.failure_policy = FailurePolicy::Hold;
    let mut world = setup.start();
    world.first_in(Phase::Verifying);
    assert!(world.node(0).ready);
    world.keep(mins(20), |world| world.cordoned() == 1);
}

#[test]
fn a_pod_of_the_failed_boot_is_not_health_after_a_rollback_that_sets_the_clock_back() {
    let mut world = one_bare_node(Image::BadUnit, with_unit);
    world.first_in(Phase::Verifying);
    world.inject(Fault::WrongClock(0, SignedDuration::from_hours(-24)));
    world.until(|world| world.cordoned() == 0);
    assert!(world.api.workload.on(0).all(|pod| pod.boot == Some(3)));
}

#[test]
fn only_a_unit_that_the_pool_names_can_fail_an_image() {
    one_node(Image::BadUnit, |_| {}).finish();
    let mut world = one_node(Image::BadUnit, with_unit);
    world.first_in(Phase::RolledBack);
    world.until(|world| {
        world
            .degraded()
            .contains("storage.service, which is failed")
    });
}

#[test]
fn an_unhealthy_node_fails_at_the_health_timeout() {
    for minutes in [2, 9] {
        let mut world = one_node(Image::BadDaemonSet, |health| {
            health.timeout = format!("{minutes}m").as_str().into()
        });
        world.first_in(Phase::Verifying);
        world.keep(mins(minutes) - secs(1), |world| world.fault(0).is_none());
        world.pass(secs(2));
        assert_eq!(world.fault(0), Some(Reason::HealthCheckFailed));
    }
}

#[test]
fn the_slot_is_released_only_after_the_soak() {
    for seconds in [5, 200] {
        let mut world = one_bare_node(Image::Good, |health| {
            health.soak = format!("{seconds}s").as_str().into()
        });
        world.until(|world| world.reboots() == [1] && world.cordoned() == 0);
        let uncordoned = world.now;
        world.until(|world| world.slot_of(0).is_none());
        assert_eq!(world.now - uncordoned, secs(seconds));
    }
}

#[test]
fn the_policy_hold_stays_on_the_new_image_and_never_uncordons_it() {
    let mut world = one_node(Image::NoKubelet, |health| {
        health.failure_policy = FailurePolicy::Hold
    });
    world.until(|world| world.fault(0) == Some(Reason::HealthCheckFailed));
    world.edit(Edit::DeletePool(POOL));
    world.keep(mins(60), |world| {
        world.machines[0].runs(Image::NoKubelet) && world.cordoned() == 1
    });
}

#[test]
fn a_node_that_fails_in_its_soak_is_drained_again_before_its_rollback() {
    let mut world = one_node(Image::Good, with_unit);
    world.until(|world| world.reboots() == [1] && world.cordoned() == 0);
    world.pass(secs(5));
    world.edit(Edit::SetBudget(Budget::NeverMet));
    world.inject(Fault::Trouble(0, Trouble::UnitDown, mins(60)));
    world.first_in(Phase::RollingBack);
    world.inject(Fault::Trouble(0, Trouble::Partition, mins(10)));
    world.keep(mins(20), |world| world.reboots() == [1]);
    world.edit(Edit::SetBudget(Budget::Absent));
    world.until(|world| world.machines[0].runs(Image::Old));
    assert_eq!(world.api.workload.evicted.len(), 2);
}

#[test]
fn a_boot_that_outlasts_its_deadline_clears_its_fault_once_healthy() {
    let mut world = one_node(Image::Good, |_| {});
    world.until(|world| world.machines[0].boots == 2);
    world.inject(Fault::PowerCut(0, mins(15)));
    world.until(|world| world.degraded().contains("RebootTimeout"));
    world.finish();
    assert_eq!(world.reboots(), [1]);
}

#[test]
fn a_finalization_that_always_fails_is_tried_twice_and_not_rolled_back() {
    let mut world = one_node(Image::Good, |_| {});
    world.inject(Fault::Trouble(0, Trouble::FinalizationFails, mins(600)));
    world.pass(mins(300));
    assert_eq!(
        (world.reboots(), world.fault(0)),
        (vec![2], Some(Reason::TargetNotBooted))
    );
    assert!(world.machines[0].runs(Image::Old) && world.slot_of(0).is_some());
}

#[test]
fn a_brief_loss_of_rights_does_not_cost_the_second_try() {
    let mut world = one_node(Image::Good, |_| {});
    world.inject(Fault::Trouble(0, Trouble::FinalizationFails, mins(600)));
    world.until(|world| world.machines[0].boots == 2 && world.phase(0) == Some(Phase::Verifying));
    world.first_in(Phase::Draining);
    world.inject(Fault::Trouble(0, Trouble::ImpersonationForbidden, secs(5)));
    world.inject(Fault::KillAgent(0, secs(1)));
    world.until(|world| world.fault(0) == Some(Reason::TargetNotBooted));
    assert_eq!(world.reboots(), [2]);
}

#[test]
fn a_loss_of_rights_does_not_clear_the_fault_of_a_node_that_has_rolled_back() {
    let mut world = one_node(Image::BadUnit, with_unit);
    world.first_in(Phase::RolledBack);
    world.pass(mins(1));
    world.inject(Fault::Trouble(0, Trouble::ImpersonationForbidden, mins(2)));
    world.inject(Fault::KillAgent(0, secs(1)));
    world.keep(mins(3), |world| {
        world.fault(0) == Some(Reason::HealthCheckFailed)
    });
}

#[test]
fn a_refused_reboot_locks_uncordons_reports_and_backs_off() {
    let mut world = one_node(Image::Good, |_| {});
    world.inject(Fault::Trouble(0, Trouble::RebootRefused, mins(600)));
    world
        .until(|world| world.fault(0) == Some(Reason::RebootRefused) && world.slot_of(0).is_none());
    assert!(world.machines[0].bootc.locked && world.cordoned() == 0);
    world.pass(mins(60));
    assert!(
        world.api.workload.evicted.len() <= 4,
        "{:?}",
        world.api.workload.evicted
    );
}

#[test]
fn a_check_that_fails_on_both_images_rolls_back_once() {
    let mut world = one_node(Image::Good, with_unit);
    world.inject(Fault::Trouble(0, Trouble::UnitDown, mins(600)));
    world.pass(mins(300));
    assert_eq!((world.reboots(), world.cordoned()), (vec![2], 1));
}

#[test]
fn a_fallback_by_greenboot_is_neither_undone_nor_tried_again() {
    let mut world = one_node(Image::FallsBack, |_| {});
    world.pass(mins(60));
    assert_eq!(
        (world.reboots(), world.phase(0)),
        (vec![1], Some(Phase::RolledBack))
    );
    world.edit(Edit::RetryNode(0));
    world.pass(mins(60));
    assert_eq!(world.reboots(), [2]);
}

#[test]
fn a_rollback_that_boots_the_same_image_again_is_named_and_not_repeated() {
    let mut world = one_node(Image::NoKubelet, |_| {});
    world.inject(Fault::Trouble(0, Trouble::RollbackIgnored, mins(600)));
    world.pass(mins(60));
    assert_eq!(
        (world.reboots(), world.fault(0)),
        (vec![2], Some(Reason::RollbackFailed))
    );
}

#[test]
fn a_bootc_that_fails_after_the_reboot_is_reported_and_nothing_more_reboots() {
    let mut world = one_node(Image::NoStatus, |_| {});
    world.pass(mins(60));
    assert!(
        world.degraded().contains("the sysroot is damaged"),
        "{}",
        world.degraded()
    );
    assert_eq!((world.reboots(), world.cordoned()), (vec![1], 1));
}

#[test]
fn an_image_that_takes_something_from_its_node_is_rolled_back_with_that_named() {
    let gpus = |setup: &mut Setup| setup.has_gpus = true;
    let condition = |setup: &mut Setup| setup.spec.health.conditions = vec![Setup::condition()];
    let cases: [(Image, Change, &str); 4] = [
        (
            Image::NoGpu,
            gpus,
            "example.com/gpu, of which 0 are allocatable and 2 were",
        ),
        (Image::NoGpu, condition, "condition GpuHealthy to be True"),
        (Image::NoPodNetwork, |_| {}, "NetworkUnavailable"),
        (
            Image::Tainting,
            |_| {},
            "DaemonSet default/Daemon, which the new taint example.com/broken",
        ),
    ];
    for (image, change, named) in cases {
        let mut setup = Setup::new(2, 1, image);
        change(&mut setup);
        let mut world = setup.start();
        let host = world.first_in(Phase::RolledBack);
        world.pass(mins(30));
        assert!(world.degraded().contains(named), "{}", world.degraded());
        assert_eq!(
            (
                world.reboots()[host],
                world.reboots()[1 - host],
                world.cordoned()
            ),
            (2, 0, 0)
        );
    }
}

#[test]
fn a_retry_under_hold_accepts_an_image_that_has_fewer_devices_on_purpose() {
    let mut setup = Setup {
        has_gpus: true,
        ..Setup::new(1, 1, Image::NoGpu)
    };
    setup.spec.health.failure_policy = FailurePolicy::Hold;
    let mut world = setup.start();
    world.until(|world| world.fault(0) == Some(Reason::HealthCheckFailed));
    world.edit(Edit::RetryPool(POOL));
    world.finish();
    assert_eq!(world.reboots(), [1]);
}

#[test]
fn a_kubelet_that_dies_in_the_soak_is_noticed_before_its_node_is_not_ready() {
    let mut world = one_node(Image::Good, |_| {});
    world.until(|world| world.reboots() == [1] && world.cordoned() == 0);
    world.pass(secs(10));
    world.inject(Fault::Trouble(0, Trouble::KubeletDown, mins(4)));
    world.keep(secs(45), |world| {
        world.node(0).ready && world.slot_of(0).is_some()
    });
    world.first_in(Phase::RollingBack);
}

#[test]
fn a_node_is_kept_from_remediation_from_its_cordon_to_its_release() {
    let mut world = Setup::new(2, 1, Image::NoKubelet).start();
    let host = world.first_in(Phase::Rebooting);
    let is_kept = |world: &World| {
        world
            .node(host)
            .labels
            .get(names::NO_REMEDIATION)
            .is_some_and(|it| it == "true")
    };
    world.keep(mins(20), is_kept);
    assert_eq!(world.phase(host), Some(Phase::RolledBack));
    world.edit(Edit::SetImage(POOL, Image::Old));
    world.finish();
    assert!(!is_kept(&world));
}
