//! The record of who has asked for what.

use rollout_api::names;
use rollout_api::status::{Action, Verb};
use sim::{Edit, Fault, LABEL, OTHER_POOL, POOL, World, clock, mins, secs};

use crate::script::{Script, with_spec};

fn actions(world: &World) -> &[Action] {
    &world.api.pools[POOL].status.actions
}

fn sentences(world: &World) -> Vec<String> {
    actions(world).iter().rev().map(Action::sentence).collect()
}

fn pull(world: &mut World, name: &str, value: Option<&str>, user: &str) {
    let signature = format!("{user} at {}", clock(world.now, Default::default()));
    world.set_annotations(
        POOL,
        &[
            (&format!("bootc-rollout.dev/{name}"), value),
            (&format!("{}{name}", names::BY), Some(&signature)),
        ],
    );
    world.pass(secs(5));
}

#[test]
fn a_change_by_hand_is_not_put_down_to_whoever_signed_last() {
    let mut world = with_spec(1, 1, |_| ()).start();
    world.finish();
    pull(&mut world, "paused", Some("true"), "on call at night");
    world.edit(Edit::SetPausedAnnotation(POOL, false));
    world.pass(secs(5));
    assert_eq!(
        sentences(&world),
        [
            "on call at night paused the pool",
            "Someone who gave no name resumed the pool"
        ]
    );
}

#[test]
fn an_action_is_recorded_once_whatever_becomes_of_the_coordinator_the_spec_and_the_pool() {
    let mut world = with_spec(1, 1, |_| ()).start();
    world.finish();
    world.edit(Edit::SetValid(POOL, false));
    world.inject(Fault::StopCoordinator(0, mins(5)));
    let asked_at = clock(world.now, Default::default());
    pull(&mut world, "retry", Some("1"), "first");
    pull(&mut world, "paused", Some("true"), "second");
    world.pass(mins(6));
    let told = [
        "first asked for a retry of the pool",
        "second paused the pool",
    ];
    assert_eq!(sentences(&world), told);
    assert_eq!(actions(&world)[1].at.0.as_second(), asked_at.as_second());
    world.edit(Edit::DeletePool(POOL));
    world.edit(Edit::CreatePool {
        name: POOL,
        selects: POOL,
        image: None,
    });
    world.finish();
    assert_eq!(sentences(&world), told);
}

#[test]
fn a_reboot_of_the_pool_ends_when_its_last_node_is_back() {
    let mut world = with_spec(2, 1, |_| ()).start();
    world.finish();
    pull(&mut world, "reboot", Some("1"), "first");
    assert_eq!(actions(&world)[0].action, Verb::Reboot);
    world.until(|world| actions(world)[0].ended_at.is_some());
    assert_eq!((world.reboots(), world.cordoned()), (vec![2, 2], 0));
}

#[test]
fn no_time_in_a_signature_damages_the_ledger_or_hides_its_action() {
    let mut world = with_spec(1, 1, |_| ()).start();
    world.finish();
    for time in ["-000001-01-01T00:00:00Z", "9999-12-30T00:00:00Z", "never"] {
        let signature = format!("first at {time}");
        world.set_annotations(
            POOL,
            &[
                (names::RETRY, Some(time)),
                ("by.bootc-rollout.dev/retry", Some(&signature)),
            ],
        );
        world.pass(secs(5));
        let at = actions(&world)[0].at.0;
        assert!(
            (world.api.pools[POOL].created..=clock(world.now, Default::default())).contains(&at)
        );
    }
    assert_eq!(
        sentences(&world),
        ["first asked for a retry of the pool"; 3]
    );
}

#[test]
fn what_was_asked_of_a_node_stays_with_the_pool_that_it_was_in() {
    let mut setup = with_spec(2, 1, |_| ());
    setup.labels = vec![(1, LABEL, OTHER_POOL)];
    let mut world = setup.start();
    world.finish();
    world.edit(Edit::SetAnnotation(1, names::RETRY, "1"));
    world.edit(Edit::SetAnnotation(
        1,
        "by.bootc-rollout.dev/retry",
        "first at once",
    ));
    world.pass(mins(1));
    world.edit(Edit::SetPoolLabel(1, POOL));
    world.pass(mins(1));
    let earlier = &world.api.pools[OTHER_POOL].status.actions;
    assert_eq!(earlier[0].sentence(), "first asked for a retry of n1");
    assert_eq!(sentences(&world), [""; 0]);
}
