use rollout_api::crd::{DrainPolicy, DrainSpec, PodPolicy};
use rollout_api::{Phase, Reason, names};
use sim::model::machine::Trouble;
use sim::model::workload::{App, Budget};
use sim::{Edit, Fault, Image, POOL, Setup, Time, World, mins, secs};

use crate::script::Script;

fn one_node(pods: &[App], change: impl FnOnce(&mut DrainSpec)) -> World {
    let mut setup = Setup {
        pods: pods.into(),
        ..Setup::new(1, 1, Image::Good)
    };
    change(&mut setup.spec.drain);
    setup.start()
}

fn evicted(world: &World) -> Vec<App> {
    world
        .api
        .workload
        .evicted
        .iter()
        .map(|(app, _)| *app)
        .collect()
}

/// From the cordon to the reboot.
fn drain_time(world: &mut World) -> Time {
    world.until(|world| world.cordoned() == 1);
    let start = world.now;
    world.until(|world| world.reboots() == [1]);
    world.now - start
}

#[test]
fn a_node_that_was_cordoned_before_is_updated_and_stays_cordoned() {
    let mut world = one_node(&[App::Web], |_| {});
    world.edit(Edit::SetCordon(0, true));
    world.keep(mins(10), |world| world.cordoned() == 1);
    assert_eq!((world.unfinished(), world.reboots()), (None, vec![1]));
}

#[test]
fn a_cordon_that_is_lifted_in_mid_drain_is_set_again() {
    let mut world = one_node(&[App::Database], |_| {});
    world.until(|world| !evicted(world).is_empty());
    world.edit(Edit::SetCordon(0, false));
    world.pass(secs(1));
    assert_eq!(world.cordoned(), 1);
    world.finish();
}

#[test]
fn empty_dir_and_kube_system_pods_go_and_residents_and_finished_pods_stay() {
    use App::*;
    let mut world = one_node(&[Cache, Dns, Daemon, Static, Finished], |_| {});
    world.finish();
    assert_eq!(evicted(&world), [Cache, Dns]);
}

#[test]
fn a_bare_pod_is_evicted_only_if_the_pool_says_so() {
    let mut world = one_node(&[App::Bare], |drain| {
        drain.unmanaged_pods = PodPolicy::Evict
    });
    world.finish();
    assert_eq!(evicted(&world), [App::Bare]);
}

#[test]
fn a_critical_pod_goes_once_the_pod_that_serves_its_volume_has_been_refused_for_a_while() {
    let mut world = one_node(&[App::Dns, App::Storage], |_| {});
    let time = drain_time(&mut world);
    assert!(time >= mins(1) && time < mins(2), "{time:?}");
    assert_eq!(evicted(&world), [App::Dns, App::Storage]);
}

#[test]
fn a_pod_that_hangs_in_terminating_costs_no_drain_and_the_status_gives_the_command() {
    let mut world = one_node(&[App::Web, App::Hung], |_| {});
    let hung = world
        .api
        .workload
        .pods
        .iter()
        .find(|it| it.app == App::Hung)
        .unwrap()
        .pod
        .id
        .clone();
    world.stand_still(mins(20));
    let command = format!("kubectl delete pod -n default {} --force", hung.name);
    assert!(
        world.up_to_date().contains(&command),
        "{}",
        world.up_to_date()
    );
    assert_eq!(evicted(&world), []);
    world.edit(Edit::DeletePod(hung.to_string()));
    world.finish();
}

#[test]
fn a_blocking_pod_keeps_its_node_from_taking_a_slot_until_it_is_gone() {
    for (app, field) in [(App::Bare, "unmanagedPods"), (App::Cache, "emptyDirPods")] {
        let mut world = one_node(&[app], |drain| match app {
            App::Bare => {}
            _ => drain.empty_dir_pods = PodPolicy::Block,
        });
        world.keep(mins(20), |world| world.slot_of(0).is_none());
        assert!(
            world
                .up_to_date()
                .contains(&format!("drain.{field} is Block")),
            "{}",
            world.up_to_date()
        );
        world.edit(Edit::DeletePod(
            world.api.workload.pods[0].pod.id.to_string(),
        ));
        world.finish();
    }
}

#[test]
fn the_policy_none_cordons_and_evicts_nothing() {
    let mut world = one_node(&[App::Web, App::Database], |drain| {
        drain.policy = DrainPolicy::None
    });
    assert_eq!(drain_time(&mut world), Time::ZERO);
    assert_eq!(evicted(&world), []);
}

#[test]
fn a_skipped_pod_stays_through_the_reboot() {
    let mut world = one_node(&[App::Web, App::Dns], |it| {
        it.skip_pod_selectors = vec![Setup::selector("app", "Dns")]
    });
    world.finish();
    assert_eq!(evicted(&world), [App::Web]);
}

#[test]
fn a_pod_that_is_waited_for_finishes_by_itself() {
    let mut world = one_node(&[App::Job], |it| {
        it.wait_for_pod_selectors = vec![Setup::selector("app", "Job")]
    });
    assert!(drain_time(&mut world) > mins(1));
    assert_eq!(evicted(&world), []);
}

#[test]
fn the_node_leaves_load_balancers_only_if_asked_and_only_while_cordoned() {
    for is_asked in [false, true] {
        let mut world = one_node(&[], |drain| drain.exclude_from_load_balancers = is_asked);
        world.keep(mins(10), |world| {
            world.node(0).labels.contains_key(names::NO_LOAD_BALANCERS)
                == (is_asked && world.cordoned() == 1)
        });
        assert_eq!(world.reboots(), [1]);
    }
}

#[test]
fn autoscalers_are_held_off_from_cordon_to_release_and_get_their_values_back() {
    let [autoscaler, karpenter] = names::AUTOSCALER_GUARDS;
    let mut world = one_node(&[], |_| {});
    world.edit(Edit::SetAnnotation(0, autoscaler, "false"));
    world.until(|world| world.cordoned() == 1);
    let is_guarded = |world: &World| {
        [autoscaler, karpenter]
            .iter()
            .all(|key| world.node(0).annotations[*key] == "true")
    };
    world.until(|world| !is_guarded(world) || (world.reboots() == [1] && world.cordoned() == 0));
    world.keep(secs(29), is_guarded);
    world.finish();
    assert_eq!(
        Vec::from_iter(world.node(0).annotations.clone()),
        [(autoscaler.into(), "false".into())]
    );
}

#[test]
fn a_budget_that_is_never_met_is_named_at_once_and_ends_the_drain_at_its_timeout() {
    for minutes in [4, 11] {
        let mut world = one_node(&[App::Web], |drain| {
            drain.timeout = format!("{minutes}m").as_str().into()
        });
        world.edit(Edit::SetBudget(Budget::NeverMet));
        world.until(|world| world.cordoned() == 1);
        world.pass(secs(3));
        assert!(
            world.up_to_date().contains("pod default/Web-")
                && world.up_to_date().contains("budget Web")
        );
        world.keep(mins(minutes) - secs(4), |world| world.cordoned() == 1);
        world.pass(secs(2));
        assert_eq!(world.fault(0), Some(Reason::DrainTimeout));
        world.keep(mins(3), |world| {
            world.cordoned() == 0 && world.slot_of(0).is_none()
        });
        world.edit(Edit::SetBudget(Budget::Absent));
        world.finish();
    }
}

#[test]
fn a_refused_eviction_is_asked_again_as_soon_as_its_budget_opens() {
    let mut world = one_node(&[App::Web], |_| {});
    world.edit(Edit::SetBudget(Budget::NeverMet));
    world.pass(mins(3));
    world.edit(Edit::SetBudget(Budget::Absent));
    world.pass(Time::ZERO);
    assert_eq!(evicted(&world), [App::Web]);
}

#[test]
fn forbidden_evictions_start_no_reboot_and_the_missing_right_is_named() {
    let mut world = one_node(&[App::Web], |_| {});
    world.inject(Fault::Trouble(0, Trouble::EvictionsForbidden, mins(60)));
    world.until(|world| {
        world
            .degraded()
            .contains("cannot create resource pods/eviction")
    });
    world.keep(mins(50), |world| world.reboots() == [0]);
}

#[test]
fn a_drain_outlasts_a_brief_loss_of_rights_and_a_lasting_one_uncordons() {
    let mut world = one_node(&[App::Web], |_| {});
    world.edit(Edit::SetBudget(Budget::NeverMet));
    world.until(|world| world.cordoned() == 1);
    for (refused, cordoned) in [(secs(5), 1), (mins(10), 0)] {
        world.inject(Fault::Trouble(0, Trouble::ImpersonationForbidden, refused));
        world.inject(Fault::KillAgent(0, secs(1)));
        world.keep(secs(30), |world| world.cordoned() == 1);
        world.pass(secs(3));
        assert_eq!(world.cordoned(), cordoned);
    }
    world.edit(Edit::SetBudget(Budget::Absent));
    world.finish();
    assert_eq!(world.reboots(), [1]);
}

#[test]
fn rights_that_return_while_the_agent_backs_off_keep_its_drain() {
    for outage in (60..160).map(secs) {
        let mut world = one_node(&[App::Web], |_| {});
        world.edit(Edit::SetBudget(Budget::NeverMet));
        world.until(|world| world.cordoned() == 1);
        world.inject(Fault::StopApi(outage));
        world.inject(Fault::Trouble(
            0,
            Trouble::ImpersonationForbidden,
            outage + secs(28),
        ));
        world.keep(outage + mins(1), |world| world.cordoned() == 1);
    }
}

#[test]
fn the_reboot_waits_for_a_slow_pod_and_leaves_its_namesake_elsewhere_alone() {
    let mut world = Setup {
        pods: vec![App::Database],
        ..Setup::new(2, 1, Image::Good)
    }
    .start();
    let host = world.first_in(Phase::Draining);
    world.keep(secs(39), |world| world.reboots() == [0, 0]);
    world.until(|world| world.machines[host].reboots == 1);
    assert_eq!(world.api.workload.evicted, [(App::Database, host)]);
    assert_eq!(
        world
            .api
            .workload
            .on(1 - host)
            .filter(|it| it.pod.terminating.is_none())
            .count(),
        2
    );
}

#[test]
fn a_pod_that_can_only_go_last_does_not_hold_up_the_others() {
    let mut world = one_node(&[App::LastToGo, App::Web], |_| {});
    world.finish();
    assert_eq!(evicted(&world), [App::Web, App::LastToGo]);
}

#[test]
fn a_late_arrival_is_drained_but_not_a_replacement_that_tolerates_the_cordon() {
    let mut world = one_node(&[App::Tolerant, App::Database], |_| {});
    world.until(|world| evicted(world).len() == 2);
    world.edit(Edit::StartPod(App::Cache, 0));
    world.finish();
    assert_eq!(evicted(&world), [App::Tolerant, App::Database, App::Cache]);
}

#[test]
fn attached_volumes_are_awaited_for_a_while_but_not_those_of_pods_that_stay() {
    assert_eq!(
        drain_time(&mut one_node(&[App::Daemon], |_| {})),
        Time::ZERO
    );
    assert_eq!(
        drain_time(&mut one_node(&[App::Daemon, App::Database], |_| {})),
        secs(40 + 5)
    );
    let mut world = one_node(&[App::Database], |_| {});
    world.inject(Fault::Trouble(0, Trouble::VolumesStick, mins(60)));
    assert_eq!(drain_time(&mut world), secs(40 + 120));
}

#[test]
fn on_a_not_ready_node_the_grace_period_ends_the_drain() {
    let mut world = one_node(&[App::Web], |_| {});
    world.inject(Fault::Trouble(0, Trouble::KubeletDown, mins(60)));
    assert_eq!(drain_time(&mut world), sim::model::workload::GRACE);
}

#[test]
fn two_holders_that_block_each_other_time_out_and_try_again_at_different_times() {
    let mut world = Setup {
        budget: Budget::NeverMet,
        ..Setup::new(2, 2, Image::Good)
    }
    .start();
    world.until(|world| {
        (0..2).all(|host| world.fault(host) == Some(Reason::DrainTimeout)) && world.cordoned() == 0
    });
    assert!(
        world.degraded().starts_with("NodeDegraded"),
        "a drain that times out is not the image's fault"
    );
    world.until(|world| world.cordoned() == 1);
    world.keep(secs(5), |world| world.cordoned() == 1);
}

#[test]
fn a_pod_that_came_after_an_aborted_second_try_is_drained_though_it_tolerates_the_cordon() {
    let mut world = one_node(&[App::Tolerant], |_| {});
    world.first_in(Phase::Rebooting);
    world.inject(Fault::PowerCut(0, secs(30)));
    world.edit(Edit::SetPaused(POOL, true));
    world.until(|world| world.cordoned() == 0);
    world.edit(Edit::SetPaused(POOL, false));
    world.until(|world| evicted(world).len() == 2);
    world.edit(Edit::SetPaused(POOL, true));
    world.pass(mins(1));
    world.edit(Edit::StartPod(App::Tolerant, 0));
    world.edit(Edit::SetPaused(POOL, false));
    world.finish();
    assert_eq!(evicted(&world), [App::Tolerant; 4]);
}
