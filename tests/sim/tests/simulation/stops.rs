//! Each kind of stop says what has happened, what runs now, and one thing to do.

use rollout_api::crd::OnHalt;
use rollout_api::status::{DEGRADED, READY, STALLED, UP_TO_DATE};
use rollout_api::{Phase, names};
use sim::{Edit, Fault, Image, POOL, Setup, World, mins};

use crate::script::{Script, condition};

fn name(world: &World, image: Image) -> String {
    rollout_plan::versions::in_sentence(&world.api.pools[POOL].status, image.digest())
}

/// Waits until the pool is stalled for `reason` and says all of `parts`, and checks what holds of
/// every stop.
#[track_caller]
fn stop(world: &mut World, reason: &str, parts: &[&str]) -> String {
    let start = format!("{reason}: Stopped: ");
    let is_told = |world: &World| {
        let said = condition(world, POOL, STALLED);
        said.starts_with(&start) && parts.iter().all(|part| said.contains(part))
    };
    let is_met = world.run_until(mins(120), is_told);
    let said = condition(world, POOL, STALLED);
    assert_eq!(is_met, Ok(true), "{said}");

    let headline = condition(world, POOL, READY);
    assert!(said.starts_with(&headline), "{said}\n{headline}");
    assert!(world.up_to_date().contains(&headline[reason.len()..]));
    for kind in [UP_TO_DATE, DEGRADED, STALLED] {
        let message = condition(world, POOL, kind);
        let mut words = message.split(|letter: char| !letter.is_ascii_hexdigit());
        assert!(words.all(|word| word.len() < 64), "{message}");
        assert!(message.matches("`kubectl").count() <= 1, "{message}");
    }
    said
}

fn undo(world: &World) -> String {
    let old = name(world, Image::Old);
    format!("Go back to {old} with `kubectl bootc-rollout undo {POOL}`")
}

#[test]
fn the_default_pool_names_what_failed_where_the_node_is_now_and_undo() {
    let mut world = Setup::new(3, 1, Image::NoKubelet).start();
    let host = world.first_in(Phase::RolledBack);
    let (bad, old) = (name(&world, Image::NoKubelet), name(&world, Image::Old));
    let expected = format!(
        "Stopped: {bad} failed its health check on n{host}. n{host} is back on {old}. All 3 nodes run {old}. {}. Cause: HealthCheckFailed on n{host}",
        undo(&world)
    );
    stop(&mut world, "SlotsDegraded", &[&expected]);
    assert!(world.explained(POOL).concat().contains(names::RETRY));
}

#[test]
fn a_halt_names_every_node_that_failed() {
    let mut world = Setup::new(2, 2, Image::NoKubelet).start();
    world.first_in(Phase::Draining);
    let parts = [
        "failed its health check on n0, n1",
        "n0, n1 are back on",
        &undo(&world),
    ];
    stop(&mut world, "RolloutHalted", &parts);
}

#[test]
fn a_failed_step_is_named() {
    let mut setup = Setup::new(3, 2, Image::NoKubelet);
    setup.spec.rollout.steps = vec![Setup::step(1, "1m")];
    let mut world = setup.start();
    let host = world.first_in(Phase::RollingBack);
    let going_back = format!("on n{host}, in step 1. n{host} is on the way back");
    stop(&mut world, "StepFailed", &[&going_back]);
    let undo = undo(&world);
    stop(&mut world, "StepFailed", &["is back on", &undo]);
}

#[test]
fn a_node_that_never_returns_is_not_said_to_run_anything() {
    let mut world = Setup::new(3, 1, Image::Good).start();
    let host = world.first_in(Phase::Rebooting);
    world.inject(Fault::Die(host));
    let lost = format!("n{host} did not come back from the reboot");
    let now = format!(
        "Of 3 nodes, 2 run {} and 1 is NotReady",
        name(&world, Image::Old)
    );
    stop(&mut world, "SlotsDegraded", &[&lost, &now]);
}

#[test]
fn an_undo_says_which_image_is_left_and_which_is_the_target_and_advises_no_second_one() {
    let mut setup = Setup::new(3, 1, Image::NoKubelet);
    setup.spec.rollout.on_halt = Some(OnHalt::Undo);
    let mut world = setup.start();
    world.until_it_says("SlotsDegraded", "Wait, as the pool goes back by itself");
    world.until_it_says("RolloutUndone", "");
    let (bad, old) = (name(&world, Image::NoKubelet), name(&world, Image::Old));
    let expected = format!(
        "{bad} has failed and is undone, so the target is {old}. All 3 nodes run {old}. Set another image in spec.image.ref. Cause: {bad} failed its health check"
    );
    stop(&mut world, "RolloutUndone", &[&expected]);
}

#[test]
fn a_standstill_names_the_node_in_the_way_before_and_after_it_is_a_stop() {
    let mut world = Setup::new(3, 1, Image::Old).start();
    world.finish();
    world.inject(Fault::Die(1));
    world.pass(mins(2));
    world.edit(Edit::SetImage(POOL, Image::Good));
    world.until(|world| condition(world, POOL, READY).contains("n1 (NotReady)"));
    let parts = [
        "no node has been updated to",
        "1 is NotReady",
        "give it up with",
        "n1 (NotReady)",
    ];
    stop(&mut world, "NoProgress", &parts);
}

#[test]
fn an_invalid_spec_says_that_nothing_reboots() {
    let mut world = Setup::new(2, 1, Image::Old).start();
    world.finish();
    world.edit(Edit::SetValid(POOL, false));
    let edit = format!("`kubectl edit rolloutpool {POOL}`");
    let parts = ["so nothing reboots. All 2 nodes run", &edit, "Cause: spec."];
    stop(&mut world, "InvalidSpec", &parts);
}
