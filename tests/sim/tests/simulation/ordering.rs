use rollout_api::crd::{Dependency, NotReadyNodes, TagPolicy};
use rollout_api::{Phase, names};
use sim::model::machine::Trouble;
use sim::{
    CONTROL_PLANE, Edit, Fault, Image, LABEL, Mishap, OTHER_POOL, POOL, Setup, ZONE, mins, secs,
};

use crate::script::{Script, waves, with_spec};

/// The first three hosts are the control plane.
fn cluster(hosts: usize, more: &[(usize, &'static str, &'static str)]) -> Setup {
    let labels = (0..3)
        .map(|host| (host, CONTROL_PLANE, ""))
        .chain(more.iter().copied())
        .collect();
    Setup {
        labels,
        ..Setup::new(hosts, 3, Image::Good)
    }
}

/// The first host is in the pool that the other two depend on.
fn dependent(same_image: bool) -> Setup {
    let setup = with_spec(3, 2, |spec| {
        spec.rollout.depends_on = vec![Dependency {
            name: OTHER_POOL.into(),
            same_image,
            soak: None,
        }]
    });
    Setup {
        labels: vec![(0, LABEL, OTHER_POOL)],
        ..setup
    }
}

#[test]
fn no_control_plane_node_reboots_while_another_is_down_and_the_status_names_it() {
    let mut world = cluster(3, &[(2, LABEL, "none")]).start();
    world.edit(Edit::SetPaused(POOL, true));
    world.inject(Fault::PowerCut(2, mins(20)));
    world.until(|world| !world.node(2).ready);
    world.edit(Edit::SetPaused(POOL, false));
    world.until_it_says(
        "WaitingForControlPlane",
        "too few of the others are healthy: n2 (NotReady)",
    );
    world.stand_still(mins(15));
    world.finish();
}

#[test]
fn a_control_plane_node_in_mid_drain_gives_way_when_another_goes_down() {
    let mut setup = cluster(3, &[]);
    setup.budget = sim::model::workload::Budget::NeverMet;
    let mut world = setup.start();
    let host = world.first_in(Phase::Draining);
    world.inject(Fault::Die((host + 1) % 3));
    world.pass(mins(1));
    world.stand_still(mins(20));
}

#[test]
fn the_selected_control_plane_goes_one_by_one_then_the_workers_and_the_rest_once_selected() {
    let mut world = cluster(5, &[(2, LABEL, "none")]).start();
    let mut order = waves(&mut world);
    order[..2].sort();
    assert_eq!(order[..2], [[0], [1]]);
    assert!(order[2..].contains(&vec![3, 4]), "{order:?}");
    assert_eq!(world.reboots(), [1, 1, 0, 1, 1]);
    world.edit(Edit::SetPoolLabel(2, POOL));
    world.finish();
    assert_eq!(world.reboots(), [1; 5]);
}

#[test]
fn two_pools_share_the_one_turn_of_the_control_plane() {
    let order = waves(&mut cluster(3, &[(0, LABEL, OTHER_POOL)]).start());
    assert!(
        order.len() == 3 && order.iter().all(|wave| wave.len() == 1),
        "{order:?}"
    );
}

#[test]
fn one_zone_is_finished_before_the_next_begins() {
    let setup = with_spec(5, 5, |spec| spec.rollout.topology_key = Some(ZONE.into()));
    let labels = vec![
        (0, ZONE, "a"),
        (1, ZONE, "b"),
        (2, ZONE, "a"),
        (3, ZONE, "b"),
    ];
    let mut world = Setup { labels, ..setup }.start();
    world.until_it_says("RolloutInProgress", "the turn of zone=");
    let order = waves(&mut world);
    let zones = [vec![4], vec![0, 2], vec![1, 3]];
    assert!(zones.iter().all(|zone| order.contains(zone)), "{order:?}");
    assert!(
        order.iter().all(|wave| zones
            .iter()
            .any(|zone| wave.iter().all(|it| zone.contains(it)))),
        "{order:?}"
    );
}

#[test]
fn a_blocked_node_lets_the_other_zones_go_and_its_pod_is_named() {
    let setup = with_spec(2, 1, |spec| {
        spec.rollout.topology_key = Some(ZONE.into());
        spec.rollout.blocking_pod_selectors = vec![Setup::selector("app", "Bare")];
    });
    let mut world = Setup {
        labels: vec![(0, ZONE, "a"), (1, ZONE, "b")],
        ..setup
    }
    .start();
    world.edit(Edit::StartPod(sim::model::workload::App::Bare, 0));
    world.until(|world| world.machines[1].reboots == 1);
    world.until_it_says("RolloutInProgress", "n0 waits for pod default/Bare");
}

#[test]
fn a_pool_waits_for_the_one_that_it_depends_on() {
    let mut world = dependent(false).start();
    world.until_it_says("WaitingForDependency", "pool others to be up to date");
    assert_eq!(waves(&mut world)[0], [0]);
}

#[test]
fn only_with_same_image_must_the_other_pool_run_this_digest() {
    for same_image in [false, true] {
        let mut world = dependent(same_image).start();
        world.edit(Edit::SetImage(OTHER_POOL, Image::Fixed));
        if same_image {
            world.until_it_says("WaitingForDependency", "the same digest");
            world.stand_still(mins(20));
            world.edit(Edit::SetImage(OTHER_POOL, Image::Good));
        }
        world.finish();
    }
}

#[test]
fn a_pool_whose_tag_has_just_moved_is_not_done_with_the_new_digest() {
    let mut setup = dependent(true);
    let image = setup.spec.image.as_mut().unwrap();
    (image.reference, image.tag_policy) = (Image::tag(), TagPolicy::Follow);
    let mut world = setup.start();
    world.finish();
    world.edit(Edit::SetImage(POOL, Image::Fixed));
    world.pass(secs(40));
    world.edit(Edit::MoveTag(Image::Fixed));
    // The other pool's new status is lost, and its old one still says AllUpdated.
    world.inject(Fault::CoordinatorMishap(0, Mishap::RequestLost));
    world.keep(mins(5), |world| {
        world.machines[0].runs(Image::Fixed) || (1..3).all(|it| world.slot_of(it).is_none())
    });
    world.finish();
}

#[test]
fn a_missing_pool_or_a_cycle_of_pools_names_the_field_and_starts_nothing() {
    let mut world = dependent(false).start();
    let back = Dependency {
        name: POOL.into(),
        same_image: false,
        soak: None,
    };
    world.change_spec(OTHER_POOL, |spec| spec.rollout.depends_on = vec![back]);
    world.until_it_says(
        "InvalidSpec",
        "dependsOn[0].name: the pools wait for each other: workers -> others -> workers",
    );
    world.stand_still(mins(10));
    world.edit(Edit::DeletePool(OTHER_POOL));
    world.until_it_says(
        "InvalidSpec",
        "spec.rollout.dependsOn[0].name: there is no pool \"others\"",
    );
    world.stand_still(mins(10));
}

#[test]
fn a_not_ready_member_uses_up_a_slot_only_if_it_is_counted() {
    for policy in [NotReadyNodes::Ignore, NotReadyNodes::Count] {
        let mut world = with_spec(2, 1, |spec| spec.rollout.not_ready_nodes = policy).start();
        world.edit(Edit::SetPaused(POOL, true));
        world.inject(Fault::Trouble(1, Trouble::Partition, mins(25)));
        world.until(|world| !world.node(1).ready);
        world.edit(Edit::SetPaused(POOL, false));
        world.pass(mins(15));
        assert_eq!(
            world.reboots(),
            [u32::from(policy == NotReadyNodes::Ignore), 0]
        );
        if policy == NotReadyNodes::Count {
            world.until_it_says("NotReadyNodes", &format!("n1 {}", names::EXCLUDED));
        }
        world.finish();
    }
}

#[test]
fn a_rolled_back_node_leaves_the_control_planes_slot_to_the_pool_that_its_fix_waits_for() {
    let mut setup = dependent(false);
    setup
        .labels
        .extend([(0, CONTROL_PLANE, ""), (1, CONTROL_PLANE, "")]);
    let mut world = setup.start();
    world.edit(Edit::SetImage(POOL, Image::NoKubelet));
    world.first_in(Phase::RolledBack);
    [OTHER_POOL, POOL]
        .into_iter()
        .for_each(|pool| world.edit(Edit::SetImage(pool, Image::Fixed)));
    world.finish();
}
