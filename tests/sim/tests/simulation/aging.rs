//! `image.minAge`, `rollout.freezes` and `dependsOn[].soak`.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use rollout_api::crd::{Dependency, FreezeSpec, OnHalt, TagPolicy};
use rollout_api::{PoolStatus, names};
use sim::{Edit, Fault, Image, LABEL, OTHER_POOL, POOL, Setup, Time, World, clock, mins, secs};

use crate::script::{Script, is_stalled, on};

pub fn hours(count: u64) -> Time {
    mins(60 * count)
}

/// Production is the first pool, with the first `production` hosts. Staging has the others. Both follow
/// the tag, which points to what all hosts run.
pub fn following(production: usize, staging: usize) -> Setup {
    let mut setup = Setup::new(production + staging, 1, Image::Old);
    let image = setup.spec.image.as_mut().expect("it names an image");
    (image.reference, image.tag_policy) = (Image::tag(), TagPolicy::Follow);
    let staging = production..production + staging;
    setup.labels = staging.map(|host| (host, LABEL, OTHER_POOL)).collect();
    setup
}

pub fn set_min_age(world: &mut World, age: &str) {
    world.change_spec(POOL, |spec| {
        spec.image.as_mut().expect("it names an image").min_age = Some(age.into())
    });
}

pub fn set_soak(world: &mut World, soak: &str) {
    let dependency = Dependency {
        name: OTHER_POOL.into(),
        same_image: true,
        soak: Some(soak.into()),
    };
    world.change_spec(POOL, |spec| spec.rollout.depends_on = vec![dependency]);
}

pub fn freeze(from: &str, until: &str) -> FreezeSpec {
    FreezeSpec {
        from: from.into(),
        until: until.into(),
        time_zone: "UTC".into(),
    }
}

fn aging(staging: usize, age: &str) -> World {
    let mut world = following(1, staging).start();
    set_min_age(&mut world, age);
    world.finish();
    world
}

fn status(world: &World) -> &PoolStatus {
    &world.api.pools[POOL].status
}

fn production_runs(image: Image) -> impl Fn(&World) -> bool {
    move |world| world.machines[0].runs(image)
}

#[test]
fn a_digest_waits_for_its_age_through_a_restart_and_the_status_says_until_when() {
    let mut world = aging(0, "10h");
    world.edit(Edit::MoveTag(Image::Good));
    world.until_it_says("AllUpdated", "(image.minAge)");
    let next = status(&world).next_image.clone().unwrap();
    let left = next
        .at
        .0
        .duration_since(clock(world.now, Default::default()));
    assert_eq!(next.digest, Image::Good.digest().to_string());
    assert!((35_990..=36_001).contains(&left.as_secs()), "{left}");
    world.stand_still(hours(5));
    world.inject(Fault::StopCoordinator(0, mins(3)));
    world.stand_still(hours(5) - secs(10));
    world.keep(secs(5), |world| world.machines[0].bootc.staged.is_none());
    world.pass(mins(4));
    assert!(production_runs(Image::Good)(&world));
    assert_eq!(status(&world).next_image, None);
}

#[test]
fn a_new_pool_waits_for_the_age_of_an_image_that_its_nodes_do_not_run_and_is_not_stalled() {
    let mut setup = following(1, 0);
    setup.tag = Image::Good;
    setup
        .spec
        .image
        .as_mut()
        .expect("it names an image")
        .min_age = Some("3h".into());
    let mut world = setup.start();
    world.until_it_says("WaitingForMinAge", "is old enough at 2027-01-15T11:01");
    world.keep(mins(175), |world| {
        !is_stalled(world) && world.reboots() == [0]
    });
    world.finish();
}

#[test]
fn pushes_that_come_faster_than_the_age_starve_no_pool_even_behind_staging() {
    let mut world = aging(1, "3h");
    set_soak(&mut world, "20m");
    for number in 0..8 {
        world.edit(Edit::MoveTag(Image::Release(number)));
        world.pass(hours(1));
        let expected = number.checked_sub(3).map_or(Image::Old, Image::Release);
        assert!(
            production_runs(expected)(&world),
            "{number}: {}",
            world.up_to_date()
        );
    }
}

#[test]
fn a_digest_that_the_tag_has_left_for_an_earlier_one_is_skipped_and_ages_anew() {
    let mut world = aging(0, "3h");
    world.edit(Edit::MoveTag(Image::Good));
    world.pass(hours(1));
    world.edit(Edit::MoveTag(Image::NoKubelet));
    world.pass(hours(1));
    world.edit(Edit::MoveTag(Image::Good));
    world.keep(hours(6), |world| {
        world.machines[0].bootc.staged != Some(Image::NoKubelet)
    });
    assert_eq!((world.reboots(), on(&world, Image::Good)), (vec![1], 1));
    world.edit(Edit::MoveTag(Image::NoKubelet));
    world.stand_still(hours(3));
}

#[test]
fn a_digest_that_is_taken_back_in_its_last_minute_is_never_the_target() {
    let mut world = aging(0, "62m");
    world.edit(Edit::MoveTag(Image::Good));
    world.until(|world| status(world).next_image.is_some());
    world.pass(mins(61));
    world.edit(Edit::MoveTag(Image::Old));
    world.keep(hours(2), |world| {
        world.api.pools[POOL].digest() == Some(Image::Old.digest())
    });
}

#[test]
fn a_pool_follows_its_tag_back_at_once() {
    let mut world = aging(0, "1h");
    world.edit(Edit::MoveTag(Image::Good));
    world.pass(hours(2));
    world.edit(Edit::MoveTag(Image::Old));
    world.until(production_runs(Image::Old));
    assert_eq!(world.reboots(), [2]);
}

#[test]
fn after_a_digest_by_hand_the_tag_takes_no_node_back_to_what_it_pointed_to_before() {
    let mut world = aging(0, "2h");
    world.edit(Edit::SetImage(POOL, Image::Fixed));
    world.until(production_runs(Image::Fixed));
    world.finish();
    world.edit(Edit::MoveTag(Image::Good));
    world.edit(Edit::UseTag(POOL));
    world.stand_still(mins(119));
    world.until(production_runs(Image::Good));
}

#[test]
fn a_soak_begins_when_staging_is_ready_and_a_requested_reboot_there_does_not_restart_it() {
    let mut world = following(1, 1).start();
    set_soak(&mut world, "5h");
    world.edit(Edit::MoveTag(Image::Good));
    world.until_it_says("WaitingForDependency", "soaks in pool others until");
    world.keep(hours(3), |world| world.machines[0].reboots == 0);
    world.edit(Edit::AskPoolReboot(OTHER_POOL, Some("1")));
    world.keep(mins(119), |world| {
        world.machines[0].reboots == 0 && !is_stalled(world)
    });
    assert_eq!(world.machines[1].reboots, 2);
    world.until(production_runs(Image::Good));
}

#[test]
fn a_fault_in_staging_starts_the_soak_anew() {
    let mut world = following(1, 1).start();
    set_soak(&mut world, "2h");
    world.edit(Edit::MoveTag(Image::Good));
    world.until_it_says("WaitingForDependency", "soaks");
    world.pass(hours(1));
    world.inject(Fault::KillAgent(1, mins(1)));
    world.inject(Fault::CorruptReport(1));
    world.keep(mins(119), |world| world.machines[0].reboots == 0);
    world.until(production_runs(Image::Good));
}

#[test]
fn a_freeze_holds_with_the_coordinator_down_and_ends_after_its_last_day() {
    let mut world = following(2, 0).start();
    world.change_spec(POOL, |spec| {
        spec.rollout.freezes = vec![freeze("2027-01-16", "2027-01-17")]
    });
    world.finish();
    // The run begins at 08:00 on the 15th.
    world.pass(hours(16) - mins(1) - world.now);
    world.edit(Edit::SetImage(POOL, Image::Good));
    world.pass(secs(5));
    world.inject(Fault::StopCoordinator(0, hours(1)));
    world.pass(mins(10));
    assert_eq!(on(&world, Image::Good), 1);
    world.stand_still(hours(1));
    world.until_it_says(
        "WindowClosed",
        "through 2027-01-17, so no reboot starts until Mon 2027-01-18 00:00 UTC",
    );
    world.stand_still(hours(64) - world.now - secs(1));
    assert!(!is_stalled(&world));
    world.finish();
}

#[test]
fn an_expedite_skips_the_age_the_soak_and_the_freeze_for_its_digest_alone() {
    let mut world = aging(1, "72h");
    set_soak(&mut world, "24h");
    world.change_spec(POOL, |spec| {
        spec.rollout.freezes = vec![freeze("2027-01-01", "2027-01-31")]
    });
    world.edit(Edit::MoveTag(Image::Good));
    world.pass(hours(1));
    world.edit(Edit::MoveTag(Image::Fixed));
    world.edit(Edit::Expedite(POOL, Image::Fixed, hours(4)));
    world.until(production_runs(Image::Fixed));
    assert!(world.machines[1].runs(Image::Fixed));
    world.edit(Edit::MoveTag(Image::Rescue));
    world.keep(hours(100), production_runs(Image::Fixed));
    assert_eq!(world.machines[0].reboots, 1);
}

/// Staging has soaked `Good`, which is to be old enough for production in about four hours.
fn soaked_in_staging() -> World {
    let mut setup = following(1, 1);
    setup.spec.rollout.on_halt = Some(OnHalt::Undo);
    let mut world = setup.start();
    set_min_age(&mut world, "6h");
    set_soak(&mut world, "1h");
    world.finish();
    world.edit(Edit::MoveTag(Image::Good));
    world.pass(hours(2));
    world
}

#[test]
fn a_bad_release_in_staging_does_not_void_the_good_one_before_it() {
    let mut world = soaked_in_staging();
    world.edit(Edit::MoveTag(Image::NoKubelet));
    world.pass(hours(5));
    assert!(world.api.pools[OTHER_POOL].undone().is_some());
    assert!(
        production_runs(Image::Good)(&world),
        "{}",
        world.up_to_date()
    );
}

#[test]
fn production_does_not_take_an_image_that_staging_has_gone_back_behind() {
    let mut world = soaked_in_staging();
    world.edit(Edit::MoveTag(Image::Fixed));
    world.pass(hours(1));
    let undo = format!("{} from {} at once", Image::Old.digest(), Image::tag());
    world.set_annotations(OTHER_POOL, &[(names::UNDO, Some(&undo))]);
    world.keep(hours(10), production_runs(Image::Old));
    assert!(world.machines[1].runs(Image::Old));
}

#[test]
fn a_staging_pool_without_nodes_still_has_its_soak() {
    let mut world = following(1, 0).start();
    world.edit(Edit::CreatePool {
        name: OTHER_POOL,
        selects: OTHER_POOL,
        image: None,
    });
    set_soak(&mut world, "2h");
    world.pass(hours(5));
    world.edit(Edit::MoveTag(Image::Good));
    world.stand_still(hours(2));
    world.until(production_runs(Image::Good));
}

#[test]
fn a_pool_that_is_made_anew_still_knows_which_digest_the_tag_has_taken_back() {
    let mut world = aging(0, "4h");
    for image in [Image::Good, Image::NoKubelet] {
        world.edit(Edit::MoveTag(image));
        world.pass(hours(1));
    }
    world.edit(Edit::DeletePool(POOL));
    world.edit(Edit::CreatePool {
        name: POOL,
        selects: POOL,
        image: None,
    });
    set_min_age(&mut world, "4h");
    world.pass(mins(10));
    world.edit(Edit::MoveTag(Image::Good));
    world.keep(hours(5), |world| {
        world.machines[0].bootc.staged != Some(Image::NoKubelet)
    });
    assert!(production_runs(Image::Good)(&world));
}

#[test]
fn once_an_expedite_has_ended_the_nodes_that_are_left_wait_for_the_age() {
    let mut world = following(2, 0).start();
    set_min_age(&mut world, "5h");
    world.finish();
    world.edit(Edit::SetHold(1, true));
    world.edit(Edit::MoveTag(Image::Good));
    world.edit(Edit::Expedite(POOL, Image::Good, mins(30)));
    world.pass(mins(31));
    world.edit(Edit::SetHold(1, false));
    world.until_it_says("WaitingForMinAge", "1/2 updated");
    world.edit(Edit::SetMaxUnavailable(POOL, IntOrString::Int(2)));
    world.keep(hours(4), |world| {
        world.reboots() == [1, 0] && !is_stalled(world)
    });
    world.finish();
}

#[test]
fn a_target_that_never_booted_ages_anew_when_it_returns() {
    let mut world = aging(0, "1h");
    world.edit(Edit::SetPaused(POOL, true));
    for image in [Image::Good, Image::Old] {
        world.edit(Edit::MoveTag(image));
        world.pass(hours(2));
    }
    world.edit(Edit::SetPaused(POOL, false));
    world.edit(Edit::MoveTag(Image::Good));
    world.stand_still(hours(1));
}

#[test]
fn a_requested_reboot_waits_neither_for_a_soak_nor_for_staging_to_come_back_to_its_image() {
    let mut world = aging(1, "72h");
    set_soak(&mut world, "24h");
    world.edit(Edit::AskPoolReboot(POOL, Some("1")));
    world.until(|world| world.machines[0].reboots == 1);
    world.edit(Edit::MoveTag(Image::Good));
    world.pass(hours(1));
    world.edit(Edit::AskPoolReboot(POOL, Some("2")));
    world.until(|world| world.machines[0].reboots == 2);
    assert!(production_runs(Image::Old)(&world));
}
