//! What a pool remembers of a bad image, and whether its advice is safe to follow.

use rollout_api::crd::FailurePolicy;
use rollout_api::status::{Outcome, READY, RECONCILING, STALLED};
use rollout_api::{Phase, Reason, names};
use sim::model::machine::Trouble;
use sim::{Edit, Fault, Image, OTHER_POOL, POOL, Setup, World, mins, secs};

use crate::scenes::{Scene, last_good};
use crate::script::{Script, condition};

fn outcomes(world: &World) -> Vec<Outcome> {
    world.api.pools[POOL]
        .status
        .history
        .iter()
        .map(|it| it.outcome)
        .collect()
}

/// Whether the pool is Ready, Reconciling and Stalled.
fn kstatus(world: &World) -> [bool; 3] {
    [READY, RECONCILING, STALLED].map(|kind| {
        world.api.pools[POOL]
            .status
            .condition(kind)
            .is_some_and(|it| it.status == "True")
    })
}

fn rolled_back(world: &World) -> Vec<usize> {
    Vec::from_iter(
        (0..world.machines.len()).filter(|host| world.phase(*host) == Some(Phase::RolledBack)),
    )
}

/// Two of its nodes have rolled back.
fn halt(world: &mut World) -> Vec<usize> {
    world.until(|world| rolled_back(world).len() == 2 && world.cordoned() == 0);
    world.until_it_says("RolloutHalted", "");
    rolled_back(world)
}

#[test]
fn with_one_machine_off_the_last_good_image_is_the_one_that_the_others_ran() {
    let mut world = Setup::new(5, 3, Image::Old).start();
    world.finish();
    world.inject(Fault::Die(4));
    world.pass(mins(2));
    world.edit(Edit::SetImage(POOL, Image::Good));
    world.until(|world| world.api.pools[POOL].status.updated_count == 4);
    world.edit(Edit::SetImage(POOL, Image::NoKubelet));
    halt(&mut world);
    assert_eq!(
        outcomes(&world),
        [Outcome::Halted, Outcome::Completed, Outcome::Completed]
    );
    assert_eq!(last_good(&world), Some(Image::Good));
    world.edit(Edit::SetImage(POOL, Image::Good));
    world.stand_still(mins(20));
}

#[test]
fn the_image_of_the_installation_is_good_though_no_pool_named_it() {
    let mut world = Setup::new(3, 2, Image::NoKubelet).start();
    halt(&mut world);
    assert!(
        world
            .explained(POOL)
            .concat()
            .contains(&format!("the last good one is {}", Image::Old.reference()))
    );
}

#[test]
fn a_failed_canary_stalls_the_pool_and_giving_nodes_up_halts_it_at_the_second() {
    let mut setup = Setup::new(5, 2, Image::NoKubelet);
    setup.spec.rollout.steps = vec![Setup::step(1, "1m")];
    let mut world = setup.start();
    world.first_in(Phase::Draining);
    assert_eq!(kstatus(&world), [false, true, false]);
    for reason in ["StepFailed", "RolloutHalted"] {
        let host = world.first_in(Phase::RolledBack);
        world.pass(mins(1));
        assert!(
            condition(&world, POOL, STALLED).starts_with(reason)
                && world.up_to_date().starts_with(reason)
        );
        assert_eq!(kstatus(&world), [false, false, true]);
        assert!(
            !(world.up_to_date() + &world.explained(POOL).concat()).contains(names::EXCLUDED),
            "{}",
            world.degraded()
        );
        world.edit(Edit::SetExcluded(host, true));
        world.until(|world| world.phase(host).is_none());
    }
    world.stand_still(mins(60));
    assert!(world.up_to_date().starts_with("RolloutHalted"));
    world.edit(Edit::SetImage(POOL, Image::Fixed));
    world.finish();
    assert_eq!(kstatus(&world), [false, true, false]);
    world.judge();
    assert_eq!(kstatus(&world), [true, false, false]);
}

#[test]
fn the_default_pool_stalls_on_its_first_failure() {
    let mut world = Setup::new(3, 1, Image::NoKubelet).start();
    world.until_it_says("SlotsDegraded", "");
    assert_eq!(kstatus(&world), [false, false, true]);
}

#[test]
fn a_halt_outlasts_the_pool_its_failed_nodes_another_target_and_a_higher_threshold_but_not_a_retry()
{
    let mut world = Setup::new(4, 2, Image::Good).start();
    world.finish();
    world.edit(Edit::SetImage(POOL, Image::NoKubelet));
    halt(&mut world)
        .into_iter()
        .for_each(|host| world.edit(Edit::SetExcluded(host, true)));
    world.edit(Edit::SetImage(POOL, Image::Good));
    world.finish();
    world.edit(Edit::DeletePool(POOL));
    world.pass(mins(5));
    world.edit(Edit::CreatePool {
        name: POOL,
        selects: POOL,
        image: Some(Image::NoKubelet),
    });
    world.change_spec(POOL, |spec| spec.rollout.failure_threshold = 9);
    world.stand_still(mins(30));
    assert_eq!(
        outcomes(&world),
        [
            Outcome::Halted,
            Outcome::Completed,
            Outcome::Halted,
            Outcome::Completed
        ]
    );
    assert_eq!(last_good(&world), Some(Image::Good));
    world.edit(Edit::RetryPool(POOL));
    world.first_in(Phase::Rebooting);
}

#[test]
fn giving_up_a_node_that_never_came_back_drops_its_failure_and_is_advised_only_if_the_image_runs_elsewhere()
 {
    for (image, is_advised) in [(Image::NeverBoots, false), (Image::Good, true)] {
        let mut setup = Setup::new(3, 1, image);
        setup.spec.rollout.failure_threshold = 1;
        let mut world = setup.start();
        world.until(|world| !is_advised || world.api.pools[POOL].status.updated_count == 1);
        let host = world.first_in(Phase::Rebooting);
        world.inject(Fault::Die(host));
        world.until_it_says("RolloutHalted", "");
        assert_eq!(
            world.explained(POOL).concat().contains(names::EXCLUDED),
            is_advised,
            "{}",
            world.degraded()
        );
        world.edit(Edit::SetExcluded(host, true));
        world.until(|world| {
            (0..3).any(|other| other != host && world.phase(other) == Some(Phase::Rebooting))
        });
    }
}

#[test]
fn a_fix_under_a_pinned_tag_is_advised_in_place_of_a_retry() {
    let mut setup = Setup::new(3, 2, Image::NoKubelet);
    setup
        .spec
        .image
        .iter_mut()
        .for_each(|image| image.reference = Image::tag());
    let mut world = setup.start();
    halt(&mut world);
    assert!(
        world
            .explained(POOL)
            .concat()
            .contains("try this one again")
    );
    world.edit(Edit::MoveTag(Image::Fixed));
    world.until_it_says(
        "RolloutHalted",
        &format!(
            "the tag has moved, and {}@{}",
            Image::tag(),
            Image::Fixed.digest()
        ),
    );
    assert!(
        !world
            .explained(POOL)
            .concat()
            .contains("try this one again")
    );
}

#[test]
fn a_node_that_loses_its_slot_on_a_bad_image_rolls_back_and_counts_against_the_budget() {
    for is_restore in [false, true] {
        let mut world = Setup::new(2, 1, Image::NoKubelet).start();
        world.inject(Fault::BackUp);
        let host = world.first_in(Phase::Verifying);
        world.pass(secs(55));
        match is_restore {
            true => world.inject(Fault::Restore(secs(1))),
            false => world.edit(Edit::ForceDeleteLease(
                world.slot_of(host).unwrap().name.clone(),
            )),
        }
        world.until(|world| {
            assert_eq!(world.reboots()[1 - host], 0, "{}", world.trace());
            world.phase(host) == Some(Phase::RolledBack)
        });
        assert_eq!(
            (world.reboots()[host], world.fault(host)),
            (2, Some(Reason::HealthCheckFailed))
        );
    }
}

#[test]
fn a_node_that_has_lost_its_slot_and_stays_on_a_bad_image_is_the_first_to_get_the_fix() {
    let mut setup = Setup::new(3, 1, Image::NoKubelet);
    setup.spec.health.failure_policy = FailurePolicy::Hold;
    let mut world = setup.start();
    let host = world.first_in(Phase::Verifying);
    world.pass(mins(5));
    world.edit(Edit::ForceDeleteLease(
        world.slot_of(host).unwrap().name.clone(),
    ));
    world.keep(mins(10), |world| world.reboots().iter().sum::<u32>() == 1);
    world.edit(Edit::SetImage(POOL, Image::Fixed));
    world.until(|world| world.reboots().iter().sum::<u32>() == 2);
    assert_eq!(world.reboots()[host], 2);
    world.finish();
}

#[test]
fn an_excluded_node_does_not_roll_back() {
    let mut world = Setup::new(1, 1, Image::NoKubelet).start();
    world.first_in(Phase::Verifying);
    world.edit(Edit::SetExcluded(0, true));
    world.keep(mins(30), |world| world.reboots() == [1]);
}

#[test]
fn a_slot_that_comes_back_from_an_earlier_rollout_is_released_and_is_no_evidence() {
    let mut world = Setup::new(2, 2, Image::Good).start();
    world.until(|world| (0..2).all(|host| world.phase(host) == Some(Phase::Rebooting)));
    world.inject(Fault::BackUp);
    world.finish();
    world.edit(Edit::SetImage(POOL, Image::Fixed));
    world.finish();
    world.pass(mins(30));
    world.inject(Fault::Restore(secs(5)));
    world.finish();
    assert!(
        world
            .machines
            .iter()
            .all(|machine| machine.runs(Image::Good))
    );
    assert_eq!(
        (
            world.reboots(),
            &world.api.pools[POOL].status.history[0].failed
        ),
        (vec![3, 3], &Vec::new())
    );
}

#[test]
fn a_node_that_registers_again_healthy_on_the_target_frees_its_slot() {
    let mut world = Setup::new(2, 1, Image::Good).start();
    let host = world.first_in(Phase::Rebooting);
    world.until(|world| !world.machines[host].is_up());
    world.edit(Edit::DeleteNode(host, secs(20)));
    world.finish();
    assert_eq!(
        (world.reboots(), outcomes(&world)),
        (vec![1, 1], vec![Outcome::Completed])
    );
}

#[test]
fn what_was_found_out_about_a_spec_that_a_restore_took_back_says_nothing_of_the_next() {
    let mut world = Setup::new(2, 1, Image::Good).start();
    world.finish();
    world.inject(Fault::BackUp);
    world.inject(Fault::SilenceLookups(mins(60)));
    world.edit(Edit::UseTag(POOL));
    world.until(|world| world.degraded().starts_with("TagResolutionError"));
    world.inject(Fault::Restore(secs(1)));
    world.pass(mins(2));
    world.edit(Edit::SetImage(POOL, Image::Fixed));
    world.finish();
}

#[test]
fn a_failed_node_that_dies_with_a_full_disk_leaves_a_way_out() {
    let mut world = Setup::new(2, 1, Image::Good).start();
    let host = world.first_in(Phase::Rebooting);
    world.until(|world| !world.machines[host].is_up());
    world.inject(Fault::Trouble(host, Trouble::DiskFull, mins(60)));
    world.until(|world| world.fault(host) == Some(Reason::RecordUnwritable));
    world.inject(Fault::Die(host));
    assert_eq!(world.see_through(&[POOL]), Ok(()), "{}", world.trace());
}

#[test]
fn an_image_that_all_run_again_after_another_pools_is_the_last_good_one() {
    let mut world = Setup::new(2, 1, Image::Good).start();
    world.finish();
    for (old, new, image) in [
        (POOL, OTHER_POOL, Image::Fixed),
        (OTHER_POOL, POOL, Image::Good),
    ] {
        world.edit(Edit::DeletePool(old));
        world.edit(Edit::CreatePool {
            name: new,
            selects: POOL,
            image: Some(image),
        });
        world.until(|world| world.machines.iter().all(|machine| machine.runs(image)));
        world.finish();
    }
    world.edit(Edit::SetImage(POOL, Image::NoKubelet));
    world.until_it_says("SlotsDegraded", "");
    assert_eq!(last_good(&world), Some(Image::Good));
}
