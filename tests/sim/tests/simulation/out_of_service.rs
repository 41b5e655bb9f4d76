//! Members that are NotReady, or that a person has cordoned, use up slots.

use rollout_api::crd::{NotReadyNodes, SharedLimit};
use sim::{Edit, Fault, Image, LABEL, OTHER_POOL, POOL, Setup, World, mins};

use crate::script::{Script, on, with_spec};

/// On the old image, and with nothing to do.
fn at_rest(mut setup: Setup) -> World {
    setup.spec.image = Some(Setup::image(Image::Old));
    let mut world = setup.start();
    world.finish();
    world
}

fn switch_off(world: &mut World, host: usize, minutes: u64) {
    world.inject(Fault::PowerCut(host, mins(minutes)));
    world.until(|world| !world.node(host).ready);
}

#[test]
fn a_dead_node_uses_up_the_one_slot_and_is_named() {
    let mut world = at_rest(Setup::new(3, 1, Image::Good));
    switch_off(&mut world, 1, 30);
    world.edit(Edit::SetImage(POOL, Image::Good));
    world.until(|world| world.up_to_date().contains("n1 (NotReady)"));
    world.stand_still(mins(25));
    world.finish();
}

#[test]
fn a_node_that_a_person_has_drained_takes_its_own_turn_and_the_others_wait_for_its_uncordon() {
    let mut world = at_rest(Setup::new(3, 1, Image::Good));
    world.edit(Edit::SetCordon(1, true));
    world.edit(Edit::SetImage(POOL, Image::Good));
    world.keep(mins(40), |world| {
        world.cordoned() == 1 && world.node(1).unschedulable
    });
    assert_eq!(world.reboots(), [0, 1, 0]);
    assert!(
        world.up_to_date().contains("n1 (cordoned)"),
        "{}",
        world.up_to_date()
    );
    world.edit(Edit::SetCordon(1, false));
    world.finish();
}

#[test]
fn with_two_slots_one_node_goes_beside_the_dead_one() {
    let mut world = at_rest(Setup::new(4, 2, Image::Good));
    switch_off(&mut world, 0, 600);
    world.edit(Edit::SetImage(POOL, Image::Good));
    world.keep(mins(30), |world| world.cordoned() <= 1);
    assert_eq!(on(&world, Image::Good), 3);
}

#[test]
fn a_node_does_not_count_if_it_is_excluded_or_being_removed_or_the_pool_says_ignore() {
    let ignoring = with_spec(3, 1, |spec| {
        spec.rollout.not_ready_nodes = NotReadyNodes::Ignore
    });
    let plain = || Setup::new(3, 1, Image::Good);
    for (setup, edit) in [
        (plain(), Some(Edit::SetExcluded(1, true))),
        (plain(), Some(Edit::BeginRemoval(1))),
        (ignoring, None),
    ] {
        let mut world = at_rest(setup);
        switch_off(&mut world, 1, 600);
        edit.into_iter().for_each(|edit| world.edit(edit));
        world.edit(Edit::SetImage(POOL, Image::Good));
        world.until(|world| on(world, Image::Good) == 2);
    }
}

#[test]
fn a_node_that_is_down_in_one_pool_uses_up_the_limit_that_another_shares() {
    let limit = SharedLimit {
        name: "storage".into(),
        max_unavailable: 1,
    };
    let setup = with_spec(4, 2, |spec| spec.rollout.shared_limit = Some(limit));
    let mut world = at_rest(Setup {
        labels: vec![(2, LABEL, OTHER_POOL), (3, LABEL, OTHER_POOL)],
        ..setup
    });
    switch_off(&mut world, 3, 30);
    world.edit(Edit::SetImage(POOL, Image::Good));
    world.until_it_says("WaitingForSharedLimit", "n3 (NotReady)");
    world.stand_still(mins(25));
    world.finish();
}

#[test]
fn a_dead_node_holds_up_no_way_back() {
    let mut world = at_rest(Setup::new(3, 1, Image::Good));
    world.edit(Edit::SetImage(POOL, Image::Good));
    world.until(|world| on(world, Image::Good) == 2 && world.cordoned() == 0);
    let last = world
        .machines
        .iter()
        .position(|machine| machine.runs(Image::Old))
        .unwrap();
    world.edit(Edit::SetPaused(POOL, true));
    switch_off(&mut world, last, 600);
    world.edit(Edit::SetPaused(POOL, false));
    world.edit(Edit::Undo(POOL));
    world.until(|world| on(world, Image::Good) == 0);
}
