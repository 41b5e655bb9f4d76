//! Reboots that people ask for with an annotation.

use rollout_api::names;
use sim::{Edit, Fault, Image, POOL, Setup, World, mins, secs};

use crate::script::Script;

fn updated() -> World {
    let mut world = Setup::new(2, 1, Image::Good).start();
    world.finish();
    world
}

#[test]
fn a_request_that_a_restore_brings_back_asks_for_nothing() {
    let mut world = updated();
    for (value, reboots) in [("first", 2), ("second", 3)] {
        world.inject(Fault::BackUp);
        world.edit(Edit::AskPoolReboot(POOL, Some(value)));
        world.pass(mins(20));
        assert_eq!(world.reboots(), [reboots; 2]);
    }
    world.inject(Fault::Restore(secs(30)));
    world.stand_still(mins(20));
    assert_eq!(world.api.pools[POOL].reboot.as_deref(), Some("first"));
    assert!(
        world.up_to_date().starts_with("AllUpdated"),
        "{}",
        world.up_to_date()
    );
}

#[test]
fn taking_back_the_request_of_a_pool_leaves_that_of_a_node() {
    let mut world = updated();
    world.edit(Edit::SetPaused(POOL, true));
    world.edit(Edit::SetAnnotation(0, names::REBOOT, "now"));
    world.edit(Edit::AskPoolReboot(POOL, Some("now")));
    world.stand_still(mins(1));
    world.edit(Edit::AskPoolReboot(POOL, None));
    world.edit(Edit::SetPaused(POOL, false));
    world.pass(mins(20));
    assert_eq!(world.reboots(), [2, 1]);
}
