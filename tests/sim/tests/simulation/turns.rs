//! Who goes next: groups, the longest wait, approvals, holds, and good manners.

use rollout_api::Phase;
use rollout_api::crd::StepSpec;
use sim::model::machine::Trouble;
use sim::model::workload::{App, Budget};
use sim::{
    CONTROL_PLANE, Edit, Fault, GROUP, Image, LABEL, OTHER_POOL, POOL, Setup, World, ZONE, mins,
    secs,
};

use crate::script::{Script, is_stalled, waves, with_spec};

/// The last host is the canary, and the two before it come next.
fn grouped(image: Image) -> Setup {
    let mut setup = Setup::new(5, 3, image);
    setup.labels = vec![(4, GROUP, "1"), (3, GROUP, "2"), (2, GROUP, "2")];
    setup.spec.rollout.order = ["1", "2"].map(|group| Setup::selector(GROUP, group)).into();
    setup
}

#[test]
fn the_groups_go_one_after_the_other() {
    let mut world = grouped(Image::Good).start();
    for group in [&[4][..], &[2, 3], &[0, 1]] {
        world.until(|world| group.iter().all(|host| world.node(*host).unschedulable));
        assert_eq!(world.cordoned(), group.len());
    }
    world.finish();
}

#[test]
fn a_group_has_its_turn_in_each_zone_before_the_next() {
    let mut setup = grouped(Image::Good);
    setup.labels.extend([
        (0, ZONE, "a"),
        (1, ZONE, "a"),
        (2, ZONE, "c"),
        (3, ZONE, "b"),
        (4, ZONE, "c"),
    ]);
    setup.spec.rollout.topology_key = Some(ZONE.into());
    let waves = waves(&mut setup.start()).concat();
    assert_eq!((waves[0], waves[1] + waves[2]), (4, 5), "{waves:?}");
}

#[test]
fn a_node_that_cannot_go_holds_up_later_groups_and_is_passed_over_in_its_own() {
    let mut world = grouped(Image::Good).start();
    world.inject(Fault::Trouble(2, Trouble::Inhibitor, mins(20)));
    world.pass(mins(15));
    assert_eq!(world.reboots(), [0, 0, 0, 1, 1]);
    world.until_it_says("WaitingForOrder", "group 2 of order: n2");
    world.finish();
}

#[test]
fn a_canary_that_has_failed_stalls_the_pool() {
    let mut world = grouped(Image::NoKubelet).start();
    world.pass(mins(60));
    assert!(
        is_stalled(&world) && world.reboots() == [0, 0, 0, 0, 2],
        "{}",
        world.up_to_date()
    );
}

#[test]
fn nobody_has_a_second_turn_before_each_has_had_one() {
    let mut world = with_spec(3, 1, |spec| spec.rollout.paused = true).start();
    let mut turns = Vec::new();
    for image in [Image::Good, Image::Fixed, Image::Rescue].repeat(2) {
        let (before, runs) = (world.reboots(), |world: &World, it| {
            world.machines.iter().any(|host| host.runs(it))
        });
        let image = if runs(&world, image) {
            Image::Old
        } else {
            image
        };
        world.edit(Edit::SetImage(POOL, image));
        world.pass(mins(5));
        world.edit(Edit::SetPaused(POOL, false));
        world.until(|world| world.reboots() != before);
        world.edit(Edit::SetPaused(POOL, true));
        turns.extend((0..3).filter(|host| world.reboots()[*host] > before[*host]));
        world.pass(mins(5));
    }
    assert_eq!(turns, [0, 1, 2, 0, 1, 2]);
}

#[test]
fn a_step_waits_for_the_approval_of_its_own_image_and_number_even_if_expedited() {
    let approved = |nodes| StepSpec {
        approval: Some(true),
        ..Setup::step(nodes, "1m")
    };
    let mut world = with_spec(3, 1, |spec| {
        spec.rollout.steps = vec![approved(1), approved(2)]
    })
    .start();
    world.edit(Edit::Expedite(POOL, Image::Good, mins(600)));
    world.edit(Edit::Approve(
        POOL,
        format!("{} step 1", Image::Fixed.digest()),
    ));
    for step in [1, 2] {
        let value = format!("{} step {step}", Image::Good.digest());
        world.until_it_says("WaitingForApproval", &value);
        world.stand_still(mins(30));
        assert!(!is_stalled(&world));
        world.edit(Edit::Approve(POOL, value));
    }
    world.finish();
}

#[test]
fn a_node_on_hold_gives_its_slot_back_and_stays_a_member() {
    let mut world = Setup {
        budget: Budget::NeverMet,
        ..Setup::new(2, 1, Image::Good)
    }
    .start();
    let host = world.first_in(Phase::Draining);
    world.edit(Edit::SetHold(host, true));
    world.pass(secs(5));
    world.edit(Edit::SetBudget(Budget::Absent));
    world.pass(mins(30));
    assert_eq!(
        (
            world.reboots()[host],
            world.reboots()[1 - host],
            world.cordoned()
        ),
        (0, 1, 0)
    );
    assert!(
        world.up_to_date().contains("1/2 updated")
            && world.up_to_date().contains("hold.bootc-rollout.dev/backup")
    );
    world.edit(Edit::SetHold(host, false));
    world.finish();
}

#[test]
fn a_node_that_an_autoscaler_is_removing_takes_no_slot() {
    let mut world = Setup::new(2, 1, Image::Good).start();
    world.edit(Edit::BeginRemoval(0));
    world.keep(mins(30), |world| world.slot_of(0).is_none());
    assert_eq!(world.reboots(), [0, 1]);
}

#[test]
fn control_plane_nodes_download_one_at_a_time_across_pools_and_past_one_that_cannot() {
    let mut setup = with_spec(4, 1, |spec| spec.rollout.paused = true);
    setup.labels = (0..4)
        .map(|host| (host, CONTROL_PLANE, ""))
        .chain([(3, LABEL, OTHER_POOL)])
        .collect();
    let mut world = setup.start();
    world.inject(Fault::Trouble(0, Trouble::RegistryDown, mins(600)));
    world.edit(Edit::CreatePool {
        name: OTHER_POOL,
        selects: OTHER_POOL,
        image: None,
    });
    world.keep(mins(10), |world| {
        world
            .machines
            .iter()
            .filter(|host| host.is_downloading())
            .count()
            <= 1
    });
    assert!((1..4).all(|host| world.phase(host) == Some(Phase::Staged)));
}

#[test]
fn a_critical_pod_is_evicted_once_the_others_have_gone() {
    let mut world = Setup {
        pods: vec![App::Dns, App::Database],
        ..Setup::new(2, 1, Image::Good)
    }
    .start();
    let host = world.first_in(Phase::Draining);
    world.until(|world| world.api.workload.evicted.contains(&(App::Dns, host)));
    assert!(
        world
            .api
            .workload
            .on(host)
            .all(|it| it.app != App::Database)
    );
    world.finish();
}

#[test]
fn steered_pods_move_less_and_no_taint_outlasts_a_pause_or_the_rollout() {
    let shunned = |world: &World| {
        (0..6)
            .filter(|host| world.node(*host).has_pending_taint)
            .count()
    };
    let [plain, steered] = [None, Some(true)].map(|steers| {
        let mut setup = Setup {
            pods: vec![App::Web; 4],
            ..Setup::new(6, 1, Image::Good)
        };
        setup.spec.rollout.steer_pods = steers;
        let mut world = setup.start();
        world.first_in(Phase::Verifying);
        assert_eq!(shunned(&world), if steers.is_some() { 5 } else { 0 });
        world.edit(Edit::SetPaused(POOL, true));
        world.until(|world| shunned(world) == 0);
        world.edit(Edit::SetPaused(POOL, false));
        world.finish();
        assert_eq!(shunned(&world), 0);
        world.api.workload.evicted.len()
    });
    // Those of the first node have no updated node to go to.
    assert!(steered == 24 + 4 && steered <= plain, "{steered} {plain}");
}

#[test]
fn a_step_still_waits_for_its_approval_when_the_step_before_it_is_removed() {
    let approved = StepSpec {
        approval: Some(true),
        ..Setup::step(2, "1m")
    };
    let mut world = with_spec(4, 1, |spec| {
        spec.rollout.steps = vec![Setup::step(1, "1m"), approved]
    })
    .start();
    world.until_it_says("WaitingForApproval", "step 2");
    world.change_spec(POOL, |spec| drop(spec.rollout.steps.remove(0)));
    world.stand_still(mins(30));
    world.until_it_says("WaitingForApproval", "step 2");
    world.edit(Edit::Approve(
        POOL,
        format!("{} step 2", Image::Good.digest()),
    ));
    world.finish();
}

#[test]
fn no_pod_is_steered_while_the_pool_waits_for_a_person() {
    let mut world = with_spec(3, 1, |spec| {
        spec.rollout.steps = vec![StepSpec {
            approval: Some(true),
            ..Setup::step(1, "1m")
        }];
        spec.rollout.steer_pods = Some(true);
    })
    .start();
    let is_steering = |world: &World| (0..3).any(|host| world.node(host).has_pending_taint);
    world.until(is_steering);
    world.until_it_says("WaitingForApproval", "step 1");
    world.pass(mins(1));
    world.keep(mins(30), |world| !is_steering(world));
    world.edit(Edit::Approve(
        POOL,
        format!("{} step 1", Image::Good.digest()),
    ));
    world.until(is_steering);
}
