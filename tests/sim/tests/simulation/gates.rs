//! A gate with `failAfter` can halt a rollout.

use sim::{Edit, Fault, Image, POOL, Setup, World, mins, secs};

use crate::script::{Script, is_stalled};

fn with_failing_gate() -> World {
    let mut setup = Setup::new(4, 1, Image::Good);
    setup.spec.rollout.gates = vec![rollout_api::crd::Gate {
        fail_after: Some("5m".into()),
        ..Setup::gate()
    }];
    setup.start()
}

#[test]
fn a_gate_that_fires_for_its_fail_after_halts_until_a_retry_also_after_the_last_node() {
    for updated in [1, 4] {
        let mut world = with_failing_gate();
        world.until(|world| world.api.pools[POOL].status.updated_count == updated);
        world.edit(Edit::SetGateFiring(true));
        world.keep(mins(2), |world| world.degraded().starts_with("Healthy"));
        world.inject(Fault::StopCoordinator(0, mins(1)));
        world.keep(mins(3), |world| world.degraded().starts_with("Healthy"));
        world.pass(secs(20));
        assert!(
            world.degraded().starts_with("RolloutHalted")
                && world.degraded().contains("has failed the gate ceph")
        );
        world.edit(Edit::SetGateFiring(false));
        world.keep(mins(30), |world| {
            world.degraded().starts_with("RolloutHalted") && is_stalled(world)
        });
        world.edit(Edit::RetryPool(POOL));
        world.finish();
    }
}

#[test]
fn a_gate_that_fired_at_the_start_cannot_be_answered_or_fires_briefly_fails_no_image() {
    for case in 0..3 {
        let mut world = with_failing_gate();
        world.edit(Edit::SetGateFiring(case == 0));
        world.pass(secs(10));
        world.edit(Edit::SetGateFiring(false));
        world.until(|world| world.api.pools[POOL].status.updated_count == 1);
        if case == 1 {
            world.inject(Fault::SilenceLookups(mins(20)));
        }
        for _ in 0..3 {
            world.edit(Edit::SetGateFiring(true));
            world.keep(mins(4), |world| world.degraded().starts_with("Healthy"));
            world.edit(Edit::SetGateFiring(case != 2));
            world.pass(secs(10));
        }
        world.edit(Edit::SetGateFiring(false));
        world.finish();
    }
}
