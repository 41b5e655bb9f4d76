use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use rollout_api::status::DEGRADED;
use rollout_api::{Phase, Reported, names};
use sim::model::machine::Trouble;
use sim::model::workload::Budget;
use sim::{Edit, Fault, Image, Mishap, POOL, Setup, World, mins, secs};

use crate::script::{Script, condition};

fn members(world: &World) -> i32 {
    world.api.pools[POOL].status.node_count
}

#[test]
fn counts_follow_labels_and_deletions_and_a_leaver_carries_no_mark() {
    let mut world = Setup::new(3, 1, Image::Old).start();
    world.edit(Edit::SetPoolLabel(0, "none"));
    world.until(|world| members(world) == 2);
    world.edit(Edit::SetPoolLabel(0, POOL));
    world.until(|world| members(world) == 3 && world.phase(0) == Some(Phase::UpToDate));
    world.edit(Edit::SetPoolLabel(0, "none"));
    world.edit(Edit::DeleteNode(1, mins(60)));
    world.until(|world| members(world) == 1 && world.node(0).report == Reported::Nothing);
    assert!(!world.node(0).labels.contains_key(names::PHASE) && world.node(0).degraded.is_none());
    assert!(!world.machines[0].member);
}

#[test]
fn an_overlap_keeps_each_node_in_its_pool_and_shows_in_both_until_it_ends() {
    let mut world = Setup::new(2, 1, Image::Good).start();
    world.pass(secs(1));
    world.edit(Edit::CreatePool {
        name: "others",
        selects: POOL,
        image: Some(Image::Fixed),
    });
    world.until(|world| world.up_to_date().starts_with("AllUpdated"));
    assert!(world.degraded().starts_with("NodeConflict"));
    assert!(condition(&world, "others", DEGRADED).starts_with("NodeConflict"));
    world.edit(Edit::DeletePool("others"));
    world.finish();
    assert!(
        world
            .machines
            .iter()
            .all(|machine| machine.runs(Image::Good))
    );
}

#[test]
fn a_committed_slot_outlasts_its_node_until_a_person_releases_it() {
    let mut world = Setup::new(3, 1, Image::Good).start();
    let host = world.first_in(Phase::Rebooting);
    let slot = world.slot_of(host).unwrap().name.clone();
    world.edit(Edit::ReplaceMachine(host, mins(1)));
    world.keep(mins(30), |world| world.cordoned() == 0);
    assert!(
        world
            .degraded()
            .contains(&format!("NodeDeleted on n{host}")),
        "{}",
        world.degraded()
    );
    world.edit(Edit::ReleaseLease(slot));
    world.finish();
}

#[test]
fn an_uncommitted_slot_is_reclaimed_when_its_node_is_replaced() {
    let mut world = Setup::new(3, 1, Image::Good).start();
    let host = world.first_in(Phase::Draining);
    world.edit(Edit::ReplaceMachine(host, mins(1)));
    world.finish();
    assert_eq!(world.reboots(), [1, 1, 1]);
}

#[test]
fn nobody_takes_the_slot_of_a_silent_holder_however_the_clocks_differ() {
    let mut world = Setup::new(51, 1, Image::Old).start();
    for host in 0..51 {
        world.inject(Fault::WrongClock(
            host,
            SignedDuration::from_hours(host as i64 - 25),
        ));
        world.inject(Fault::Reboot(host));
    }
    world.pass(mins(2));
    world.edit(Edit::SetImage(POOL, Image::Good));
    let host = world.first_in(Phase::Draining);
    world.inject(Fault::Die(host));
    world.inject(Fault::WrongCoordinatorClock(
        0,
        SignedDuration::from_hours(9),
    ));
    world.keep(mins(180), |world| {
        world.slot_of(host).is_some() && world.api.slots.len() == 1
    });
    assert!(
        world.degraded().contains("HolderSilent"),
        "{}",
        world.degraded()
    );
}

#[test]
fn excluding_a_dead_holder_frees_its_slot() {
    let mut world = Setup::new(3, 1, Image::Good).start();
    world.until(|world| world.api.pools[POOL].status.updated_count == 1);
    let host = world.first_in(Phase::Rebooting);
    world.inject(Fault::Die(host));
    world.until(|world| world.up_to_date().starts_with("SlotsDegraded"));
    assert!(world.explained(POOL).concat().contains(&format!(
        "kubectl annotate node n{host} {}",
        names::EXCLUDED
    )));
    world.edit(Edit::SetExcluded(host, true));
    world.finish();
}

#[test]
fn a_node_whose_take_goes_unanswered_finds_its_slot_and_holds_no_other() {
    for mishap in [
        Mishap::ReplyLost,
        Mishap::LandsAfter(secs(11)),
        Mishap::LandsAfter(secs(50)),
    ] {
        let mut world = Setup::new(1, 3, Image::Good).start();
        world.first_in(Phase::Staged);
        world.inject(Fault::Mishap(0, mishap));
        world.keep(mins(5), |world| {
            world
                .api
                .slots
                .values()
                .filter(|slot| slot.is_held())
                .count()
                <= 1
        });
        assert!(
            world
                .trace()
                .contains("UNSEEN by its sender: n0 writes workers-slot")
        );
        world.finish();
    }
}

#[test]
fn changing_the_limit_drops_no_holder_and_lets_nobody_in_above_it() {
    let mut world = Setup::new(6, 1, Image::Good).start();
    world.until(|world| world.cordoned() == 1);
    world.edit(Edit::SetMaxUnavailable(POOL, IntOrString::Int(3)));
    world.until(|world| world.cordoned() == 3);
    world.edit(Edit::SetMaxUnavailable(POOL, IntOrString::Int(1)));
    let holders: Vec<usize> = (0..6)
        .filter(|host| world.slot_of(*host).is_some())
        .collect();
    world.until(|world| holders.iter().all(|host| world.slot_of(*host).is_none()));
    assert!(
        holders
            .iter()
            .all(|host| world.machines[*host].runs(Image::Good))
    );
    world.keep(mins(20), |world| world.cordoned() <= 1);
    world.finish();
}

#[test]
fn the_limit_holds_with_the_coordinator_stopped_and_too_many_slots_on_offer() {
    let mut world = Setup::new(4, 3, Image::Good).start();
    world.until(|world| world.free_slots() == 3);
    world.inject(Fault::StopCoordinator(0, mins(20)));
    world.edit(Edit::SetMaxUnavailable(POOL, IntOrString::Int(1)));
    world.keep(mins(19), |world| world.cordoned() <= 1);
    assert_eq!(world.reboots(), [1; 4]);
}

#[test]
fn deleting_the_pool_or_leaving_it_in_mid_drain_uncordons_without_a_reboot() {
    for edit in [Edit::DeletePool(POOL), Edit::SetPoolLabel(0, "none")] {
        let mut world = Setup {
            budget: Budget::NeverMet,
            ..Setup::new(1, 1, Image::Good)
        }
        .start();
        world.until(|world| world.cordoned() == 1);
        world.edit(edit);
        world.pass(secs(10));
        assert_eq!((world.unfinished(), world.reboots()), (None, vec![0]));
    }
}

#[test]
fn the_phase_label_is_repaired_and_never_read() {
    let mut world = Setup::new(1, 1, Image::Old).start();
    world.finish();
    for remove_report in [false, true] {
        world.edit(Edit::SetLabel(0, names::PHASE, "Rebooting"));
        if remove_report {
            world.edit(Edit::RemoveReport(0));
        }
        world.keep(secs(5), |world| world.cordoned() == 0);
        assert_eq!(
            (world.node(0).labels[names::PHASE].as_str(), world.phase(0)),
            ("UpToDate", Some(Phase::UpToDate))
        );
    }
}

#[test]
fn a_member_without_an_agent_keeps_the_pool_from_being_up_to_date() {
    let mut world = Setup::new(2, 1, Image::Old).start();
    world.inject(Fault::Trouble(0, Trouble::Partition, mins(10)));
    world.keep(mins(9), |world| {
        !world.up_to_date().starts_with("AllUpdated")
    });
    assert!(
        world.up_to_date().contains("AgentNotReporting on n0"),
        "{}",
        world.up_to_date()
    );
}

#[test]
fn a_contested_node_passes_to_the_second_pool_when_the_first_lets_go() {
    let mut world = Setup::new(1, 1, Image::Good).start();
    world.finish();
    world.edit(Edit::CreatePool {
        name: "others",
        selects: POOL,
        image: Some(Image::Fixed),
    });
    world.until(|world| condition(world, "others", DEGRADED).starts_with("NodeConflict"));
    world.stand_still(mins(10));
    world.edit(Edit::DeletePool(POOL));
    world.until(|world| {
        world
            .node(0)
            .report
            .get()
            .is_some_and(|report| report.pool == "others")
    });
    world.finish();
    assert!(world.machines[0].runs(Image::Fixed));
}

#[test]
fn a_pool_recovers_from_an_invalid_spec() {
    let mut world = Setup::new(2, 1, Image::Good).start();
    world.edit(Edit::SetValid(POOL, false));
    world.until(|world| {
        world.up_to_date().starts_with("InvalidSpec") && world.degraded().starts_with("InvalidSpec")
    });
    world.stand_still(mins(10));
    world.edit(Edit::SetValid(POOL, true));
    world.finish();
    assert_eq!(world.reboots(), [1, 1]);
}
