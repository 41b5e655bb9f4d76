//! `onHalt: Undo`, and the undo that a person asks for.

use rollout_api::Phase;
use rollout_api::crd::{Dependency, FailurePolicy, OnHalt, TagPolicy};
use sim::model::machine::Trouble;
use sim::model::units::operation;
use sim::model::workload::App;
use sim::{Edit, Fault, Image, LABEL, OTHER_POOL, POOL, Setup, World, mins, secs};

use crate::scenes::{harmed_last, is_ready};
use crate::script::{Change, Script, is_stalled, on};

fn undoing(mut setup: Setup) -> Setup {
    setup.spec.rollout.on_halt = Some(OnHalt::Undo);
    setup
}

/// The pool is not stalled until every node is back, and then stays so.
#[track_caller]
fn comes_back(world: &mut World, image: Image) {
    world.until(is_stalled);
    assert_eq!(
        (on(world, image), world.cordoned()),
        (world.machines.len(), 0),
        "{}",
        world.trace()
    );
    world.stand_still(mins(60));
    assert!(
        world.up_to_date().starts_with("RolloutUndone")
            && world.degraded().starts_with("RolloutUndone")
    );
    assert!(is_stalled(world) && world.api.slots.values().all(|slot| !slot.is_held()));
    assert_eq!(
        world.api.pools[POOL].status.target_digest,
        Some(image.digest().to_string())
    );
}

#[test]
fn a_halt_takes_the_pool_back_with_no_registry_and_with_its_spec_untouched() {
    let mut setup = undoing(harmed_last(6, 2));
    setup.spec.rollout.failure_threshold = 1;
    let mut world = setup.start();
    world.until_it_says("RolloutUndone", "Deployment default/Pinned");
    (0..6).for_each(|host| world.inject(Fault::Trouble(host, Trouble::RegistryDown, mins(600))));
    let first = world.first_in(Phase::Draining);
    assert!(first >= 4, "n{first} is well, and goes first");
    comes_back(&mut world, Image::Old);
    assert!(
        world.degraded().contains("Deployment default/Pinned")
            && world.api.pools[POOL].generation == 1
    );

    world.edit(Edit::SetImage(POOL, Image::Old));
    world.finish();
}

#[test]
fn the_way_back_from_a_failed_step_has_no_steps_gates_or_windows() {
    let mut setup = undoing(Setup::new(4, 2, Image::Good));
    let rules = &mut setup.spec.rollout;
    (rules.steps, rules.gates) = (
        vec![Setup::step(2, "1m"), Setup::step(3, "1m")],
        vec![Setup::gate()],
    );
    rules.windows = vec![Setup::window("08:00", "08:07")];
    setup.spec.health.units = vec!["storage.service".into()];
    let mut world = setup.start();
    world.until(|world| world.api.pools[POOL].status.updated_count == 2);
    let third = world.first_in(Phase::Rebooting);
    world.inject(Fault::Trouble(third, Trouble::UnitDown, secs(170)));
    world.edit(Edit::SetGateFiring(true));
    comes_back(&mut world, Image::Old);
    assert!(
        world
            .degraded()
            .contains(&format!("on n{third}, in step 2")),
        "{}",
        world.degraded()
    );
}

#[test]
fn another_ref_a_moved_tag_or_a_retry_ends_an_undo_and_a_new_pool_takes_it_up() {
    for edit in [
        Edit::SetImage(POOL, Image::Fixed),
        Edit::MoveTag(Image::Fixed),
        Edit::RetryPool(POOL),
        Edit::DeletePool(POOL),
    ] {
        let mut setup = undoing(Setup::new(3, 2, Image::NoKubelet));
        setup
            .spec
            .image
            .iter_mut()
            .for_each(|it| (it.reference, it.tag_policy) = (Image::tag(), TagPolicy::Follow));
        let mut world = setup.start();
        comes_back(&mut world, Image::Old);
        world.edit(edit.clone());
        world.edit(Edit::CreatePool {
            name: POOL,
            selects: POOL,
            image: None,
        });
        world.pass(secs(30));
        match edit {
            Edit::RetryPool(_) | Edit::DeletePool(_) => comes_back(&mut world, Image::Old),
            _ => world.finish(),
        }
        let reboots = match edit {
            Edit::RetryPool(_) => 8,
            Edit::DeletePool(_) => 4,
            _ => 7,
        };
        assert_eq!(world.reboots().iter().sum::<u32>(), reboots, "{edit:?}");
    }
}

#[test]
fn a_failure_that_the_old_image_shares_undoes_nothing() {
    let mut world = undoing(Setup::new(3, 2, Image::Good)).start();
    world.until(|world| world.reboots().iter().sum::<u32>() == 2);
    (0..3).for_each(|host| world.inject(Fault::Trouble(host, Trouble::DaemonDown, mins(20))));
    world.keep(mins(40), |world| {
        world.api.pools[POOL].status.undone.is_none()
    });
    assert_eq!(world.unfinished(), None);
}

#[test]
fn a_halt_on_the_way_back_stays_a_halt() {
    let mut setup = undoing(harmed_last(3, 1));
    setup.spec.rollout.failure_threshold = 1;
    let mut world = setup.start();
    world.until_it_says("RolloutUndone", "");
    let host = world.first_in(Phase::Rebooting);
    world.inject(Fault::Die(host));
    world.until_it_says("RolloutHalted", "as it is on its way back already");
    world.keep(mins(60), is_stalled);
}

#[test]
fn nodes_that_are_down_and_hold_every_slot_are_named() {
    let mut world = undoing(Setup::new(3, 2, Image::NeverBoots)).start();
    world.until(is_stalled);
    assert!(world.up_to_date().starts_with("RolloutHalted"));
    world.pass(mins(1));
    world.edit(Edit::Undo(POOL));
    world.pass(mins(1));
    assert!(is_stalled(&world));
    assert!(
        world.up_to_date().starts_with("RolloutUndone")
            && world.up_to_date().contains("No slot is free")
    );
}

#[test]
fn a_pool_that_cannot_go_back_says_why() {
    let cases: [(Change, &str); 3] = [
        (
            |it| it.spec.health.failure_policy = FailurePolicy::Hold,
            "health.failurePolicy is Hold",
        ),
        (
            |it| it.spec.operation = Some(operation("run-1")),
            "an operation cannot be undone",
        ),
        (
            |it| it.hosts[0].booted = Image::Fixed,
            "no good image is known",
        ),
    ];
    for (change, why) in cases {
        let mut setup = undoing(Setup::new(3, 2, Image::NoKubelet));
        change(&mut setup);
        let mut world = setup.start();
        world.until_it_says("RolloutHalted", why);
        world.keep(mins(60), |world| {
            world.api.pools[POOL].status.undone.is_none() && is_stalled(world)
        });
    }
}

#[test]
fn a_pool_that_has_halted_on_a_node_that_is_gone_is_stalled_though_its_last_member_is_updated() {
    let mut setup = undoing(Setup::new(2, 1, Image::Good));
    setup.spec.rollout.failure_threshold = 1;
    let mut world = setup.start();
    world.until(|world| world.phase(1) == Some(Phase::Rebooting));
    world.edit(Edit::ReplaceMachine(1, mins(600)));
    world.pass(secs(5));
    world.keep(mins(30), |world| {
        is_stalled(world) && !is_ready(world, POOL)
    });
    assert!(world.machines[0].runs(Image::Good));
}

/// All but one node have gone from the old image to a good one, and the pool is paused.
fn nearly_done(mut setup: Setup) -> World {
    setup.spec.image = Some(Setup::image(Image::Old));
    let mut world = setup.start();
    world.finish();
    world.edit(Edit::SetHold(0, true));
    world.edit(Edit::SetImage(POOL, Image::Good));
    world.until(|world| {
        world.api.pools[POOL].status.updated_count == 2 && on(world, Image::Good) == 2
    });
    world
}

#[test]
fn a_persons_undo_waits_for_no_window_gate_step_or_other_pool_and_leaves_the_spec_alone() {
    let mut world = nearly_done(Setup {
        labels: vec![(3, LABEL, OTHER_POOL)],
        ..Setup::new(4, 1, Image::Good)
    });
    world.edit(Edit::SetPaused(OTHER_POOL, true));
    world.edit(Edit::SetImage(OTHER_POOL, Image::Good));
    world.edit(Edit::SetGateFiring(true));
    world.change_spec(POOL, |spec| {
        spec.rollout.windows = vec![Setup::window("20:00", "21:00")];
        spec.rollout.depends_on = vec![Dependency {
            name: OTHER_POOL.into(),
            same_image: false,
            soak: None,
        }];
        (spec.rollout.gates, spec.rollout.steps) =
            (vec![Setup::gate()], vec![Setup::step(1, "5h")]);
    });
    let generation = world.api.pools[POOL].generation;
    world.edit(Edit::Undo(POOL));
    comes_back(&mut world, Image::Old);
    assert_eq!(world.api.pools[POOL].generation, generation);
}

#[test]
fn a_persons_undo_outlasts_other_edits_and_ends_with_a_new_ref_or_a_retry() {
    for (edit, image) in [
        (Edit::SetImage(POOL, Image::Fixed), Image::Fixed),
        (Edit::RetryPool(POOL), Image::Good),
    ] {
        let mut world = nearly_done(Setup::new(3, 1, Image::Good));
        world.edit(Edit::Undo(POOL));
        comes_back(&mut world, Image::Old);
        world.edit(Edit::SetHold(0, false));
        world.edit(Edit::SetMaxUnavailable(
            POOL,
            k8s_openapi::apimachinery::pkg::util::intstr::IntOrString::Int(2),
        ));
        world.stand_still(mins(20));
        world.edit(edit);
        world.until(|world| on(world, image) == 3);
        world.finish();
    }
}

#[test]
fn an_undo_keeps_its_time_between_the_ledger_and_the_status() {
    let on_record = |world: &World| world.api.ledgers[POOL].ledger.as_ref().ok()?.undone.clone();
    let mut world = nearly_done(Setup::new(3, 1, Image::Good));
    world.edit(Edit::Undo(POOL));
    world.until(|world| on_record(world).is_some());
    let first = on_record(&world);
    world.inject(Fault::StopCoordinator(0, secs(20)));
    assert_eq!(world.api.pools[POOL].undone(), None);
    world.until(|world| world.api.pools[POOL].undone().is_some());
    assert_eq!(world.api.pools[POOL].undone(), first.as_ref());
}

#[test]
fn a_bare_pod_or_one_that_hangs_stays_on_the_way_back() {
    let mut world = nearly_done(Setup::new(3, 1, Image::Good));
    world.edit(Edit::StartPod(App::Bare, 1));
    world.edit(Edit::StartPod(App::Hung, 2));
    world.edit(Edit::Undo(POOL));
    comes_back(&mut world, Image::Old);
    assert!(
        world
            .api
            .workload
            .on(1)
            .any(|it| it.app == App::Bare && it.evicted_at.is_none())
    );
}

#[test]
fn a_clock_that_is_ahead_takes_no_stopping_pod_for_one_that_hangs() {
    let mut world = Setup {
        pods: vec![App::Cache],
        ..Setup::new(1, 1, Image::Old)
    }
    .start();
    world.finish();
    world.inject(Fault::WrongClock(0, jiff::SignedDuration::from_hours(2)));
    world.edit(Edit::SetImage(POOL, Image::Good));
    world.finish();
    world.edit(Edit::Undo(POOL));
    world.until(|world| world.api.workload.evicted.len() == 2);
    world.until(|world| world.reboots() == [2]);
    assert!(
        world
            .api
            .workload
            .on(0)
            .all(|placed| placed.evicted_at.is_none())
    );
}

#[test]
fn an_image_that_a_person_has_undone_comes_back_only_with_a_retry_and_is_no_way_back() {
    let detours: [&[Edit]; 2] = [
        &[
            Edit::DeletePool(POOL),
            Edit::CreatePool {
                name: POOL,
                selects: POOL,
                image: None,
            },
        ],
        &[
            Edit::SetImage(POOL, Image::Old),
            Edit::SetImage(POOL, Image::Good),
        ],
    ];
    for detour in detours {
        let mut world = Setup::new(2, 1, Image::Good).start();
        world.finish();
        world.edit(Edit::Undo(POOL));
        comes_back(&mut world, Image::Old);
        for edit in detour {
            world.edit(edit.clone());
            world.stand_still(mins(5));
            let last_good = world
                .api
                .pools
                .get(POOL)
                .and_then(|pool| pool.status.last_good_digest.clone());
            assert_ne!(last_good, Some(Image::Good.digest().to_string()));
        }
        world.until_it_says("RolloutHalted", "a person has undone");
        world.edit(Edit::RetryPool(POOL));
        world.finish();
        assert_eq!(on(&world, Image::Good), 2);
    }
}

#[test]
fn an_undo_to_the_revision_of_the_last_steps_is_taken_up_once_the_spec_is_valid() {
    let mut setup = Setup::new(3, 1, Image::Good);
    setup.spec.operation = Some(operation("run-1"));
    setup.spec.rollout.steps = vec![Setup::step(1, "600m")];
    setup.spec.rollout.paused = true;
    let mut world = setup.start();
    world.pass(mins(2));
    world.edit(Edit::SetImage(POOL, Image::Old));
    world.edit(Edit::SetPaused(POOL, false));
    world.until(|world| world.api.pools[POOL].status.updated_count == 1);
    world.pass(mins(1));
    for edit in [
        Edit::SetValid(POOL, false),
        Edit::SetImage(POOL, Image::Fixed),
        Edit::Undo(POOL),
        Edit::SetValid(POOL, true),
    ] {
        world.edit(edit);
        world.pass(mins(1));
    }
    assert!(
        world.api.pools[POOL].status.undone.is_some(),
        "{}",
        world.trace()
    );
}
