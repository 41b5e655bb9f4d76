//! An agent that has stopped on a Ready node holds up no other node, and is named.

use rollout_api::Phase;
use rollout_api::crd::{OnHalt, SharedLimit};
use sim::{Edit, Fault, Image, LABEL, OTHER_POOL, POOL, Setup, World, ZONE, mins};

use crate::scenes::harmed_last;
use crate::script::{Script, is_stalled, on, with_spec};

/// Each host is in a zone of its own, and those of `stopped` lose their agents.
fn zones(stopped: &[usize], has_staged: bool) -> World {
    let mut setup = with_spec(3, 1, |spec| spec.rollout.topology_key = Some(ZONE.into()));
    setup.labels = vec![(0, ZONE, "a"), (1, ZONE, "b"), (2, ZONE, "c")];
    setup.spec.image = Some(Setup::image(Image::Old));
    let mut world = setup.start();
    world.finish();
    world.edit(Edit::SetPaused(POOL, true));
    if has_staged {
        world.edit(Edit::SetImage(POOL, Image::Good));
        world.until(|world| (0..3).all(|host| world.phase(host) == Some(Phase::Staged)));
    }
    stopped
        .iter()
        .for_each(|host| world.inject(Fault::StopAgent(*host)));
    world.edit(Edit::SetImage(POOL, Image::Good));
    world.edit(Edit::SetPaused(POOL, false));
    world
}

#[test]
fn its_zone_is_passed_over_and_the_pool_is_stalled_within_three_minutes_once_only_it_is_left() {
    for has_staged in [false, true] {
        let mut world = zones(&[0], has_staged);
        world.keep(mins(1), |world| !is_stalled(world));
        world.until(|world| world.api.pools[POOL].status.updated_count == 2);
        world.keep(mins(1), |world| !is_stalled(world));
        world.pass(mins(2));
        assert!(
            is_stalled(&world) && world.up_to_date().contains("n0"),
            "{}",
            world.trace()
        );
        world.edit(Edit::StartAgent(0));
        world.finish();
    }
}

#[test]
fn of_two_zones_with_stopped_agents_either_gets_its_turn_when_its_agent_is_back() {
    for host in [0, 1] {
        let mut world = zones(&[0, 1], true);
        world.until(is_stalled);
        world.edit(Edit::StartAgent(host));
        world.until(|world| world.machines[host].runs(Image::Good));
    }
}

#[test]
fn the_ticket_of_the_node_that_is_to_go_back_first_moves_on() {
    let mut setup = harmed_last(6, 2);
    setup.spec.rollout.failure_threshold = 1;
    setup.spec.rollout.on_halt = Some(OnHalt::Undo);
    let mut world = setup.start();
    world.until_it_says("RolloutUndone", "");
    let named = |world: &World| {
        let ticket = world.api.slots.values().find(|slot| slot.is_on_offer())?;
        world
            .machines
            .iter()
            .position(|machine| Some(&machine.name) == ticket.terms.node.as_ref())
    };
    world.until(|world| named(world).is_some());
    let first = named(&world).unwrap();
    world.inject(Fault::StopAgent(first));
    world.until(|world| on(world, Image::Old) == 5 && world.cordoned() == 0);
    assert!(world.machines[first].runs(Image::BadApp));
}

#[test]
fn it_leaves_its_part_of_a_shared_limit_to_the_other_pool() {
    let limit = SharedLimit {
        name: "storage".into(),
        max_unavailable: 1,
    };
    let setup = with_spec(3, 1, |spec| {
        (spec.rollout.shared_limit, spec.rollout.paused) = (Some(limit), true)
    });
    let mut world = Setup {
        labels: vec![(1, LABEL, OTHER_POOL), (2, LABEL, OTHER_POOL)],
        ..setup
    }
    .start();
    world.until(|world| (0..3).all(|host| world.phase(host) == Some(Phase::Staged)));
    world.inject(Fault::StopAgent(0));
    world.edit(Edit::SetPaused(POOL, false));
    world.until(|world| world.free_slots() == 1);
    world.edit(Edit::SetPaused(OTHER_POOL, false));
    world.until(|world| on(world, Image::Good) == 2);
}

#[test]
fn one_that_stops_in_its_download_is_named_when_the_pool_is_stalled() {
    let mut world = Setup::new(2, 1, Image::Good).start();
    let host = world.first_in(Phase::Staging);
    world.inject(Fault::StopAgent(host));
    world.pass(mins(65));
    let said = world.up_to_date();
    assert!(
        is_stalled(&world) && said.contains(&format!("Still to finish: n{host}")),
        "{said}"
    );
}

#[test]
fn an_agent_that_stops_on_its_way_out_of_a_failure_is_named() {
    let mut world = Setup::new(2, 1, Image::BadDaemonSet).start();
    let host = world.first_in(Phase::RollingBack);
    world.edit(Edit::SetPaused(POOL, true));
    world.edit(Edit::RemoveImage(POOL));
    world.first_in(Phase::RolledBack);
    world.inject(Fault::StopAgent(host));
    world.edit(Edit::SetPaused(POOL, false));
    world.until_it_says("RolloutInProgress", &format!("n{host} waits for its agent"));
}
