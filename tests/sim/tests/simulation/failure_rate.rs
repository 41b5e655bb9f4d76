//! Pools so large that some reboots always fail. `sim --odds 200` runs more of them.

use rollout_api::Phase;
use sim::model::machine::Trouble;
use sim::odds::Odds;
use sim::{Edit, Fault, Image, POOL, Setup, mins};

use crate::script::Script;

const LARGE: Odds = Odds {
    nodes: 1000,
    max_unavailable: "5%",
    failure_rate: Some("2%"),
    steps: &[],
    one_in: 200,
};

fn stops(odds: Odds) -> Vec<(usize, String)> {
    (0..10)
        .map(|seed| odds.roll_out(seed))
        .filter_map(|it| Some((it.turns, it.stopped_by?)))
        .collect()
}

#[test]
fn rare_failures_halt_a_large_pool_only_without_a_failure_rate() {
    let (with, without) = (
        stops(LARGE),
        stops(Odds {
            failure_rate: None,
            ..LARGE
        }),
    );
    assert!(
        with.len() <= 2 && without.len() >= 8,
        "{with:?} and {without:?}"
    );
}

#[test]
fn an_image_that_fails_on_every_tenth_node_gets_past_no_second_step() {
    let stopped = stops(Odds {
        nodes: 5000,
        steps: &["1%", "5%"],
        one_in: 10,
        ..LARGE
    });
    assert!(
        stopped.len() == 10 && stopped.iter().all(|(turns, _)| *turns <= 250),
        "{stopped:?}"
    );
}

#[test]
fn agents_and_steps_tolerate_failures_below_the_rate_and_halt_at_it() {
    let mut setup = Setup::new(24, 4, Image::Good);
    (setup.spec.rollout.failure_rate, setup.spec.rollout.steps) =
        (Some("20%".into()), vec![Setup::step(16, "1m")]);
    let mut early = setup.clone().start();
    let mut late = setup.start();
    late.until(|world| world.api.pools[POOL].status.updated_count == 12);
    for world in [&mut early, &mut late] {
        for _ in 0..2 {
            let is_going = |world: &sim::World, host: usize| {
                world.phase(host) == Some(Phase::Rebooting) && world.machines[host].is_up()
            };
            world.until(|world| (0..24).any(|host| is_going(world, host)));
            world.inject(Fault::Die(
                (0..24).find(|host| is_going(world, *host)).unwrap(),
            ));
        }
    }
    early.change_spec(POOL, |spec| spec.rollout.failure_rate = Some("10%".into()));
    early.until_it_says("RolloutHalted", "");
    late.keep(mins(30), |world| {
        !world.degraded().starts_with("RolloutHalted")
    });
    assert_eq!(
        late.api.pools[POOL].status.updated_count,
        22,
        "{}",
        late.up_to_date()
    );
}

#[test]
fn an_operation_counts_its_own_turns_and_not_those_at_its_image() {
    let mut setup = Setup::new(6, 2, Image::Good);
    setup.spec.rollout.failure_rate = Some("50%".into());
    let mut world = setup.start();
    world.finish();
    (0..6).for_each(|host| world.inject(Fault::Trouble(host, Trouble::OperationFails, mins(600))));
    world.edit(Edit::SetOperation(POOL, Some("run-1")));
    world.until_it_says("RolloutHalted", "");
}
