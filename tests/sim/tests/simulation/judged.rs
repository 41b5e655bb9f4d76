//! Done means judged.

use rollout_api::crd::{Dependency, FailurePolicy, OnHalt};
use rollout_api::status::{READY, Stage};
use sim::model::machine::Trouble;
use sim::model::workload::App;
use sim::{Edit, Fault, Image, LABEL, OTHER_POOL, POOL, Setup, mins, secs};

use crate::scenes::{
    FOR_GOOD, Scene, busy, eager, is_ready, last_good, pinned, sorted_reboots, verdict,
};
use crate::script::{Script, condition, is_stalled, on};

#[test]
fn a_pool_is_up_to_date_at_once_and_ready_after_the_last_probation() {
    let mut world = busy(3, Image::Good).start();
    world.finish();
    assert!(condition(&world, POOL, READY).starts_with("InProbation"));
    world.keep(mins(10) - secs(1), |world| !is_ready(world, POOL));
    world.pass(secs(2));
    assert!(is_ready(&world, POOL));
    let verdict = verdict(&world);
    assert_eq!(
        (verdict.judged, verdict.workloads_seen, verdict.workloads),
        (true, 2, 2)
    );
}

#[test]
fn a_good_image_takes_no_longer_to_reach_every_node_than_without_a_probation() {
    let [with, without] = [None, Some("0s")].map(|probation| {
        let mut setup = Setup {
            traced: false,
            ..busy(12, Image::Good)
        };
        setup.spec.rollout.probation = probation.map(Into::into);
        let mut world = setup.start();
        world.finish();
        assert_eq!(is_ready(&world, POOL), probation.is_some());
        world.now
    });
    assert!(
        with <= without.mul_f64(1.05),
        "{with:?} against {without:?}"
    );
}

#[test]
fn a_doubt_that_is_open_when_the_probation_ends_puts_ready_off() {
    let mut world = busy(2, Image::Good).start();
    world.finish();
    world.pass(mins(9) + secs(30));
    world.inject(Fault::Trouble(0, Trouble::DaemonDown, secs(90)));
    world.keep(secs(89), |world| !is_ready(world, POOL));
    world.pass(secs(5));
    assert!(is_ready(&world, POOL));
}

#[test]
fn a_pool_that_depends_on_another_waits_until_that_one_s_image_is_judged() {
    let mut setup = busy(2, Image::Good);
    setup.labels = vec![(1, LABEL, OTHER_POOL)];
    setup.spec.rollout.depends_on = vec![Dependency {
        name: OTHER_POOL.into(),
        same_image: true,
        soak: None,
    }];
    let mut world = setup.start();
    world.until(|world| world.api.pools[OTHER_POOL].status.updated_count == 1);
    world.stand_still(mins(10) - secs(1));
    world.judge();
}

#[test]
fn the_pause_of_a_step_begins_when_there_is_no_doubt() {
    let mut setup = busy(3, Image::Good);
    setup.spec.rollout.steps = vec![Setup::step(1, "5m")];
    let mut world = setup.start();
    world.until_it_says("WaitingForStep", "pauses until");
    let canary = world
        .reboots()
        .iter()
        .position(|reboots| *reboots == 1)
        .unwrap();
    world.pass(mins(4));
    world.inject(Fault::Trouble(canary, Trouble::DaemonDown, secs(30)));
    world.stand_still(mins(5) + secs(25));
    world.pass(secs(15));
    assert_eq!(world.cordoned(), 1);
}

#[test]
fn an_image_that_the_pool_has_left_in_doubt_is_not_its_last_good_one() {
    for (has_doubt, expected) in [(true, Image::Old), (false, Image::Good)] {
        let mut setup = pinned(2, Image::Good);
        setup.spec.health.failure_policy = FailurePolicy::Hold;
        let mut world = setup.start();
        world.finish();
        if has_doubt {
            world.inject(Fault::BreakApp(App::Pinned, mins(3)));
            world.until_doubt(Stage::Failing);
        }
        world.edit(Edit::SetImage(POOL, Image::Fixed));
        world.judge();
        assert_eq!(last_good(&world), Some(expected), "{}", world.trace());
    }
}

#[test]
fn nothing_undoes_an_image_that_is_judged() {
    let mut world = eager(pinned(3, Image::Good)).start();
    world.judge();
    world.inject(Fault::BreakApp(App::Pinned, FOR_GOOD));
    world.stand_still(mins(20));
    // A new node fails Verify on it, and is better on the image before.
    world.edit(Edit::ReplaceMachine(2, secs(10)));
    world.until(|world| world.reboots()[2] == 2);
    world.inject(Fault::Trouble(2, Trouble::DaemonDown, mins(3)));
    world.until(is_stalled);
    world.keep(mins(30), |world| world.api.pools[POOL].undone().is_none());
    assert_eq!(on(&world, Image::Good), 2);
}

#[test]
fn a_node_that_never_came_back_halts_the_pool_and_starts_no_undo() {
    let mut world = eager(pinned(3, Image::NoAgent)).start();
    world.until(is_stalled);
    world.keep(mins(60), |world| world.api.pools[POOL].undone().is_none());
    assert_eq!(sorted_reboots(&world), [0, 0, 1]);
}

#[test]
fn failed_nodes_in_every_slot_start_an_undo_short_of_the_threshold() {
    let mut setup = busy(4, Image::BadApp);
    (
        setup.spec.rollout.on_halt,
        setup.spec.rollout.failure_threshold,
    ) = (Some(OnHalt::Undo), 3);
    let mut world = setup.start();
    world.stop_and_mend();
    assert!(world.up_to_date().starts_with("RolloutUndone"));
    assert_eq!(on(&world, Image::Old), 4);
}

#[test]
fn a_pool_that_loses_its_only_member_is_ready_unless_that_had_failed() {
    for (image, has_failed) in [(Image::Good, false), (Image::BadApp, true)] {
        let mut world = pinned(1, image).start();
        world.pass(mins(8));
        world.edit(Edit::SetExcluded(0, true));
        world.pass(mins(15));
        let said = world.up_to_date();
        assert_eq!(
            (is_ready(&world, POOL), is_stalled(&world)),
            (!has_failed, has_failed),
            "{said}"
        );
        assert_eq!(said.contains("no member is left"), has_failed, "{said}");
        world.edit(Edit::RetryPool(POOL));
        world.judge();
    }
}

#[test]
fn a_probation_goes_on_when_the_pool_comes_back_to_its_image() {
    let mut world = busy(2, Image::Good).start();
    world.finish();
    world.edit(Edit::SetImage(POOL, Image::NotInRegistry));
    world.pass(mins(1));
    world.edit(Edit::SetImage(POOL, Image::Good));
    world.keep(mins(9), |world| !is_ready(world, POOL));
    world.judge();
}

#[test]
fn an_image_that_no_node_has_begun_has_no_probation() {
    let mut setup = busy(2, Image::Good);
    (setup.hosts[0].booted, setup.spec.rollout.paused) = (Image::Good, true);
    let mut world = setup.start();
    world.pass(mins(1));
    world.edit(Edit::SetExcluded(1, true));
    world.pass(secs(5));
    assert!(is_ready(&world, POOL), "{}", world.up_to_date());
}

#[test]
fn a_verdict_on_one_node_does_not_cover_the_many_that_join_it() {
    let mut setup = Setup::new(4, 1, Image::BadApp);
    (setup.pods, setup.more_pods) = (Vec::new(), (1..4).map(|host| (host, App::Pinned)).collect());
    setup.labels = (1..4).map(|host| (host, LABEL, "none")).collect();
    let mut world = setup.start();
    world.judge();
    (1..4).for_each(|host| world.edit(Edit::SetPoolLabel(host, POOL)));
    world.pass(secs(5));
    world.stop_and_mend();
    assert_eq!(sorted_reboots(&world), [0, 0, 1, 2]);
}

#[test]
fn an_image_that_one_node_has_convicted_is_not_the_last_good_one_though_all_have_run_it() {
    let mut setup = Setup::new(2, 1, Image::LateCrash);
    (setup.pods, setup.more_pods) = (Vec::new(), vec![(1, App::Pinned)]);
    let mut world = setup.start();
    world.finish();
    world.until_doubt(Stage::Proven);
    assert!(!world.up_to_date().starts_with("RolloutHalted"));
    world.edit(Edit::SetImage(POOL, Image::Fixed));
    world.judge();
    assert_eq!(last_good(&world), Some(Image::Old));
}

#[test]
fn an_empty_pool_does_not_wait_for_the_holder_of_an_earlier_pool() {
    let mut world = busy(1, Image::Good).start();
    world.until(|world| world.reboots() == [1]);
    world.inject(Fault::Die(0));
    world.edit(Edit::SetPoolLabel(0, "none"));
    world.edit(Edit::DeletePool(POOL));
    world.edit(Edit::CreatePool {
        name: POOL,
        selects: POOL,
        image: None,
    });
    world.until(|world| is_ready(world, POOL));
    assert!(world.slot_of(0).is_some());
}

#[test]
fn a_node_that_is_updated_while_the_coordinator_is_away_still_has_its_probation() {
    let mut world = Setup::new(2, 2, Image::Good).start();
    world.inject(Fault::PowerCut(0, mins(8)));
    world.until(|world| verdict(world).probation_ends.is_some());
    world.inject(Fault::StopCoordinator(0, mins(11)));
    world.pass(mins(11));
    assert_eq!(world.reboots(), [1, 1]);
    world.keep(mins(2), |world| !is_ready(world, POOL));
    world.judge();
}
