//! `sharedLimit`.

use rollout_api::Phase;
use rollout_api::crd::{FailurePolicy, SharedLimit};
use sim::{Edit, Fault, Image, LABEL, OTHER_POOL, POOL, Setup, World, mins};

use crate::script::{Script, condition, waves};

/// The odd hosts are in the other pool.
fn two_pools(most: u16) -> World {
    let mut setup = Setup::new(6, 3, Image::Good);
    setup.labels = [1, 3, 5].map(|host| (host, LABEL, OTHER_POOL)).into();
    setup.spec.rollout.shared_limit = Some(SharedLimit {
        name: "storage".into(),
        max_unavailable: most,
    });
    let mut world = setup.start();
    world.edit(Edit::CreatePool {
        name: OTHER_POOL,
        selects: OTHER_POOL,
        image: None,
    });
    world
}

#[test]
fn two_pools_have_one_node_out_in_all_and_take_turns() {
    let pools = Vec::from_iter(
        waves(&mut two_pools(1))
            .into_iter()
            .map(|wave| (wave.len(), wave[0] % 2)),
    );
    assert!(
        pools.len() == 6
            && pools
                .windows(2)
                .all(|it| it[0].0 == 1 && it[0].1 != it[1].1),
        "{pools:?}"
    );
}

#[test]
fn the_smallest_value_counts_also_without_the_coordinator() {
    let mut world = two_pools(3);
    world.until(|world| world.free_slots() > 0);
    world.inject(Fault::StopCoordinator(0, mins(20)));
    world.change_spec(OTHER_POOL, |spec| {
        spec.rollout
            .shared_limit
            .iter_mut()
            .for_each(|it| it.max_unavailable = 1)
    });
    world.keep(mins(60), |world| world.cordoned() <= 1);
    assert_eq!(world.reboots(), [1; 6]);
}

#[test]
fn a_pool_that_cannot_move_leaves_the_room_to_the_other_and_one_that_waits_names_the_holder() {
    let mut world = two_pools(1);
    world.edit(Edit::SetPaused(OTHER_POOL, true));
    world.until(|world| world.up_to_date().starts_with("AllUpdated"));
    world.edit(Edit::SetPaused(OTHER_POOL, false));
    let host = world.first_in(Phase::Rebooting);
    world.inject(Fault::Die(host));
    world.edit(Edit::SetImage(POOL, Image::Fixed));
    world.until(|world| condition(world, POOL, "UpToDate").starts_with("WaitingForSharedLimit"));
    assert!(
        world
            .up_to_date()
            .contains(&format!("storage of 1 is used by n{host}")),
        "{}",
        world.up_to_date()
    );
}

#[test]
fn a_limit_that_is_added_in_mid_rollout_lets_no_held_slot_come_free() {
    let mut world = Setup::new(3, 1, Image::Good).start();
    let host = world.first_in(Phase::Rebooting);
    let limit = SharedLimit {
        name: "storage".into(),
        max_unavailable: 1,
    };
    world.change_spec(POOL, |spec| spec.rollout.shared_limit = Some(limit));
    world.until(|world| {
        world
            .slot_of(host)
            .is_some_and(|slot| slot.terms.single_use)
    });
    world.finish();
}

#[test]
fn the_room_of_a_node_that_has_lost_its_slot_goes_to_no_other_pool() {
    let mut world = two_pools(1);
    world.edit(Edit::SetPaused(OTHER_POOL, true));
    world.change_spec(POOL, |spec| {
        spec.health.failure_policy = FailurePolicy::Hold
    });
    world.edit(Edit::SetImage(POOL, Image::NoKubelet));
    let host = world.first_in(Phase::Verifying);
    world.pass(mins(5));
    let slot = world.slot_of(host).unwrap().name.clone();
    world.edit(Edit::ForceDeleteLease(slot));
    world.edit(Edit::SetPaused(OTHER_POOL, false));
    world.pass(mins(1));
    world.edit(Edit::SetImage(POOL, Image::Fixed));
    world.keep(mins(60), |world| world.cordoned() <= 1);
    assert!(!world.reboots().contains(&0), "{:?}", world.reboots());
}
