//! A wait that is normal reads as normal.

use rollout_api::crd::SecretRef;
use rollout_api::{Phase, names};
use sim::model::machine::Trouble;
use sim::{Edit, Fault, Image, POOL, Setup, World, mins, secs};

use crate::script::{Script, with_spec};

fn is_calm(world: &World) -> bool {
    let state = world.up_to_date();
    !state.contains(names::EXCLUDED)
        && !state.contains("NotReporting")
        && !world.degraded().starts_with("NodeDegraded")
}

#[test]
fn a_new_pool_gives_its_agents_a_moment_to_report() {
    let mut world = Setup::new(2, 1, Image::Good).start();
    world.inject(Fault::Trouble(0, Trouble::Partition, mins(10)));
    world.keep(secs(25), is_calm);
    world.pass(secs(10));
    assert!(
        world.up_to_date().contains("AgentNotReporting on n0"),
        "{}",
        world.up_to_date()
    );
}

#[test]
fn the_moment_after_a_fix_shows_no_old_fault_unless_the_agent_stays_away() {
    let mut world = Setup::new(3, 2, Image::NoKubelet).start();
    world.until(|world| world.up_to_date().starts_with("RolloutHalted") && world.cordoned() == 0);
    world.pass(mins(5));
    let failed = world.first_in(Phase::RolledBack);
    let mut deaf = world.clone();

    world.edit(Edit::SetImage(POOL, Image::Fixed));
    world.until(|world| !world.up_to_date().starts_with("RolloutHalted"));
    world.keep(mins(20), |world| {
        is_calm(world) && !world.up_to_date().starts_with("SlotsDegraded")
    });
    world.finish();

    deaf.inject(Fault::KillAgent(failed, mins(60)));
    deaf.edit(Edit::SetImage(POOL, Image::Fixed));
    deaf.pass(mins(1));
    assert!(
        deaf.degraded()
            .contains(&format!("HealthCheckFailed on n{failed}")),
        "{}",
        deaf.degraded()
    );
}

#[test]
fn a_read_of_the_pull_secret_that_fails_is_made_again_quietly() {
    let mut world = with_spec(1, 1, |spec| {
        spec.pull_secret_ref = Some(SecretRef {
            name: "os-pull".into(),
        })
    })
    .start();
    world.inject(Fault::Trouble(0, Trouble::SecretUnanswered, secs(30)));
    world.keep(secs(29), |world| {
        world.fault(0).is_none() && !world.machines[0].is_downloading()
    });
    world.keep(mins(5), |world| world.fault(0).is_none());
    assert!(world.machines[0].runs(Image::Good), "{}", world.trace());
}
