//! Nothing waits for ever in silence, and a wait that somebody asked for is no trouble.

use rollout_api::crd::StepSpec;
use sim::model::machine::Trouble;
use sim::model::workload::{App, Budget};
use sim::{Edit, Fault, Image, POOL, Setup, World, mins};

use crate::script::{Change, Script, condition, is_stalled};

#[track_caller]
fn stalls_after(world: &mut World, minutes: u64, words: &str) {
    world.keep(mins(minutes - 2), |world| !is_stalled(world));
    world.pass(mins(6));
    let stalled = condition(world, POOL, "Stalled");
    assert!(
        is_stalled(world) && stalled.starts_with("NoProgress") && stalled.contains(words),
        "{stalled}"
    );
}

#[test]
fn a_bare_pod_is_kept_and_stalls_the_pool_after_an_hour_with_its_name() {
    let mut world = Setup {
        pods: vec![App::Bare],
        ..Setup::new(1, 1, Image::Good)
    }
    .start();
    stalls_after(&mut world, 60, "default/Bare-");
    assert_eq!(
        (world.reboots(), world.api.workload.evicted.len()),
        (vec![0], 0)
    );
    world.edit(Edit::DeletePod(
        world.api.workload.pods[0].pod.id.to_string(),
    ));
    world.finish();
    assert!(!is_stalled(&world));
}

#[test]
fn a_dead_node_that_uses_up_the_slot_stalls_the_pool_also_across_a_new_coordinator() {
    let mut world = Setup::new(2, 1, Image::Old).start();
    world.inject(Fault::Die(1));
    world.until(|world| !world.node(1).ready);
    world.edit(Edit::SetImage(POOL, Image::Good));
    world.pass(mins(30));
    world.inject(Fault::StopCoordinator(0, mins(1)));
    stalls_after(&mut world, 30, "n1 (NotReady)");
}

#[test]
fn an_agent_that_is_silent_or_cannot_download_stalls_the_pool() {
    for fault in [
        Fault::KillAgent(0, mins(600)),
        Fault::Trouble(0, Trouble::RegistryDown, mins(600)),
    ] {
        let mut world = Setup::new(1, 1, Image::Old).start();
        world.finish();
        world.inject(fault);
        world.edit(Edit::SetImage(POOL, Image::Good));
        world.pass(mins(63));
        assert!(
            is_stalled(&world) && condition(&world, POOL, "Stalled").contains("n0"),
            "{}",
            world.up_to_date()
        );
    }
}

#[test]
fn two_drain_timeouts_stall_the_pool_and_the_next_updated_node_ends_that() {
    let mut world = Setup {
        budget: Budget::NeverMet,
        ..Setup::new(2, 1, Image::Good)
    }
    .start();
    world.keep(mins(8), |world| !is_stalled(world));
    world.until(is_stalled);
    let stalled = condition(&world, POOL, "Stalled");
    assert!(
        world.now < mins(20)
            && stalled.contains("two drain timeouts")
            && stalled.contains("budget Web"),
        "{stalled}"
    );
    world.edit(Edit::SetBudget(Budget::Absent));
    world.until(|world| world.api.pools[POOL].status.updated_count == 1);
    assert!(!is_stalled(&world));
}

#[test]
fn a_drain_that_is_stuck_on_the_way_back_stalls_the_pool() {
    let mut world = Setup::new(2, 1, Image::Old).start();
    world.finish();
    world.edit(Edit::SetImage(POOL, Image::Good));
    world.until(|world| world.api.pools[POOL].status.updated_count == 1 && world.cordoned() == 1);
    let updated = world
        .machines
        .iter()
        .position(|machine| machine.runs(Image::Good))
        .unwrap();
    world.edit(Edit::StartPod(App::Web, updated));
    world.edit(Edit::SetBudget(Budget::NeverMet));
    // A pod that is not Ready would stay.
    world.until(|world| {
        world
            .api
            .workload
            .on(updated)
            .all(|placed| placed.pod.ready)
    });
    world.edit(Edit::Undo(POOL));
    world.pass(mins(63));
    assert!(
        is_stalled(&world) && condition(&world, POOL, "Stalled").contains("budget Web"),
        "{}",
        world.trace()
    );
}

#[test]
fn no_wait_that_the_spec_or_a_person_asked_for_stalls_the_pool() {
    let nothing: Change = |_| {};
    let cases: [(Change, Option<Edit>); 7] = [
        (
            |setup| setup.spec.rollout.windows = vec![Setup::window("20:00", "21:00")],
            None,
        ),
        (
            |setup| setup.spec.rollout.steps = vec![Setup::step(1, "5h")],
            None,
        ),
        (
            |setup| {
                setup.spec.rollout.steps = vec![StepSpec {
                    approval: Some(true),
                    ..Setup::step(1, "1m")
                }]
            },
            None,
        ),
        (
            |setup| setup.spec.rollout.gates = vec![Setup::gate()],
            Some(Edit::SetGateFiring(true)),
        ),
        (nothing, Some(Edit::SetPaused(POOL, true))),
        (nothing, Some(Edit::SetPausedAnnotation(POOL, true))),
        (nothing, Some(Edit::SetHold(1, true))),
    ];
    for (change, edit) in cases {
        let mut setup = Setup::new(2, 1, Image::Good);
        change(&mut setup);
        let mut world = setup.start();
        edit.into_iter().for_each(|edit| world.edit(edit));
        world.keep(mins(200), |world| !is_stalled(world));
        assert!(world.unfinished().is_some(), "{}", world.up_to_date());
    }
}

#[test]
fn a_window_that_is_shorter_than_an_hour_does_not_hide_a_standstill() {
    let mut setup = Setup {
        pods: vec![App::Bare],
        ..Setup::new(1, 1, Image::Good)
    };
    setup.spec.rollout.windows = vec![
        Setup::window("08:00", "08:40"),
        Setup::window("09:00", "09:40"),
    ];
    let mut world = setup.start();
    stalls_after(&mut world, 80, "default/Bare-");
}
