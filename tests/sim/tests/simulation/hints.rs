//! A crowd of waiters, each of which watches only for its own name.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use rollout_api::Phase;
use rollout_cycle::Scope;
use sim::milestone::Milestone;
use sim::model::workload::App;
use sim::{Edit, Fault, Image, POOL, Setup, World, mins, secs};

use crate::script::Script;

fn crowd_of(hosts: usize, slots: i32, image: Image, crowd: usize) -> World {
    let mut world = Setup {
        crowd,
        pods: vec![App::Web],
        seed: Some(1),
        ..Setup::new(hosts, slots, image)
    }
    .start();
    world.until(|world| world.reached.has(Milestone::AwaitsHint));
    world
}

/// How many agents without a slot hear of every slot.
fn watching_all(world: &World) -> usize {
    let watches = (0..world.machines.len())
        .filter(|host| world.slot_of(*host).is_none())
        .filter_map(|it| world.watches_of(it));
    watches
        .filter(|watches| watches.from.slots.is_some() && watches.slots == Scope::All)
        .count()
}

#[test]
fn the_cost_for_each_node_does_not_grow_with_the_pool() {
    let [small, large] = [100, 600].map(|nodes| sim::scale::run(nodes, 0).unwrap());
    for figures in [&small, &large] {
        assert!(
            figures.requests_per_node <= 30.0 && figures.conflicts_per_take <= 1.0,
            "{figures:?}"
        );
        assert!(
            figures.ratio_to_limit <= 1.1 && figures.peak_unavailable == figures.max_unavailable,
            "{figures:?}"
        );
    }
    assert!(large.requests_per_node <= 25.0, "{large:?}");
    assert!(
        large.requests_per_node <= 1.25 * small.requests_per_node,
        "{small:?} {large:?}"
    );
    assert!(
        large.watch_events_per_node <= small.watch_events_per_node,
        "{small:?} {large:?}"
    );
}

#[test]
fn no_waiter_watches_every_slot() {
    let mut world = crowd_of(12, 3, Image::Good, 4);
    world.pass(secs(10));
    world.keep(mins(20), |world| watching_all(world) == 0);
    assert_eq!((world.unfinished(), world.reboots()), (None, vec![1; 12]));
}

#[test]
fn the_hint_moves_on_from_a_node_that_does_not_come() {
    let mut world = Setup::new(3, 1, Image::Good).start();
    world.first_in(Phase::Verifying);
    world.inject(Fault::KillAgent(1, mins(10)));
    world.until(|world| world.slot_of(0).is_none());
    world.pass(secs(6));
    assert!(world.slot_of(2).is_some(), "{}", world.trace());
    world.finish();
}

#[test]
fn a_crowd_finishes_beside_a_dead_holder_without_the_coordinator() {
    let mut world = crowd_of(10, 2, Image::Good, 1);
    world.until(|world| world.cordoned() == 2);
    world.inject(Fault::StopCoordinator(0, mins(600)));
    let dead = (0..10).find(|host| world.slot_of(*host).is_some()).unwrap();
    world.inject(Fault::Die(dead));
    world.pass(mins(90));
    assert!(
        (0..10).all(|host| host == dead || world.phase(host) == Some(Phase::UpToDate)),
        "{}",
        world.trace()
    );
}

#[test]
fn a_lowered_limit_holds_in_a_crowd_without_the_coordinator() {
    let mut world = crowd_of(10, 3, Image::Good, 1);
    world.until(|world| world.cordoned() == 3);
    world.inject(Fault::StopCoordinator(0, mins(600)));
    world.edit(Edit::SetMaxUnavailable(POOL, IntOrString::Int(1)));
    world.until(|world| world.cordoned() <= 1);
    world.keep(mins(90), |world| world.cordoned() <= 1);
    assert_eq!(world.reboots(), [1; 10]);
}
