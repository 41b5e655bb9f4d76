//! A slot is open, or a ticket for one node and one turn.

use rollout_api::crd::SharedLimit;
use rollout_api::{Phase, Reason, Slot, level};
use sim::{CONTROL_PLANE, Edit, Fault, GROUP, Image, POOL, Setup, World, mins};

use crate::script::{Change, Script};

const NEED_TICKETS: [Change; 5] = [
    |setup| setup.spec.rollout.steps = vec![Setup::step(3, "1m")],
    |setup| setup.spec.rollout.gates = vec![Setup::gate()],
    |setup| {
        setup.spec.rollout.shared_limit = Some(SharedLimit {
            name: "storage".into(),
            max_unavailable: 1,
        })
    },
    |setup| setup.labels = (0..3).map(|host| (host, CONTROL_PLANE, "")).collect(),
    |setup| {
        setup.spec.rollout.order = vec![Setup::selector(GROUP, "first")];
        setup.labels = vec![(0, GROUP, "first"), (1, GROUP, "first")];
    },
];

fn start(change: Change) -> World {
    let mut setup = Setup::new(3, 1, Image::Good);
    change(&mut setup);
    setup.start()
}

#[test]
fn a_plain_rollout_has_only_open_slots() {
    // The first pod of a workload on the image would hold back the next slot.
    let mut world = start(|setup| setup.pods.clear());
    world.keep(mins(20), |world| {
        world
            .api
            .slots
            .values()
            .all(|slot| !slot.is_ticket() && slot.terms.node.is_none())
    });
    assert_eq!(world.unfinished(), None);
}

#[test]
fn a_ticket_names_its_node_and_without_the_coordinator_ends_with_its_turn() {
    for change in NEED_TICKETS {
        let mut world = start(change);
        let host = world.first_in(Phase::Rebooting);
        let slot = world.slot_of(host).unwrap();
        assert!(
            slot.is_ticket() && slot.terms.node == Some(format!("n{host}")),
            "{slot:?}"
        );
        world.inject(Fault::StopCoordinator(0, mins(20)));
        world.keep(mins(19), |world| world.reboots().iter().sum::<u32>() <= 1);
        world.finish();
    }
}

#[test]
fn releasing_the_ticket_of_another_node_lets_nobody_go_before_that_node_is_through() {
    for (change, phase) in NEED_TICKETS
        .into_iter()
        .flat_map(|change| [(change, Phase::Rebooting), (change, Phase::Verifying)])
    {
        let mut world = start(change);
        let host = world.first_in(phase);
        let name = world.slot_of(host).unwrap().name.clone();
        world.change_lease(&name, |slot| *slot = Slot::released(slot));
        world.keep(mins(20), |world| world.cordoned() <= 1);
        assert_eq!(world.unfinished(), None);
    }
}

#[test]
fn an_agent_below_the_level_that_a_later_coordinator_asks_for_takes_no_slot_and_says_why() {
    let mut world = start(|setup| setup.spec.image = Some(Setup::image(Image::Old)));
    world.finish();
    world.edit(Edit::SetImage(POOL, Image::Good));
    world.until(|world| world.free_slots() == 1);
    world.inject(Fault::StopCoordinator(0, mins(20)));
    world.change_status(POOL, |status| {
        status.required_level = Some(level::OF_THIS_AGENT + 1)
    });
    world.stand_still(mins(19));
    assert_eq!(world.fault(0), Some(Reason::AgentTooOld));
    world.finish();
}
