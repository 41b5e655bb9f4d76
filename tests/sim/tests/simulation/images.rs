use rollout_api::{Phase, Reason};
use sim::model::bootc::Bootc;
use sim::model::machine::Trouble;
use sim::{Edit, Fault, Image, POOL, Setup, World, mins, secs};

use crate::script::Script;

fn one_node(bootc: Bootc, image: Image) -> World {
    Setup {
        hosts: vec![bootc],
        ..Setup::new(1, 1, image)
    }
    .start()
}

#[test]
fn an_index_takes_one_reboot_or_none_if_its_content_is_booted() {
    for bootc in [Bootc::ostree(), Bootc::composefs()] {
        for (image, reboots) in [(Image::IndexOfGood, 1), (Image::IndexOfOld, 0)] {
            let mut world = one_node(bootc.clone(), image);
            world.finish();
            assert_eq!(world.reboots(), [reboots]);
        }
    }
}

#[test]
fn an_index_of_the_booted_content_takes_no_reboot_on_a_host_that_cannot_lock() {
    let mut world = one_node(
        Bootc {
            can_lock: false,
            ..Bootc::ostree()
        },
        Image::IndexOfOld,
    );
    world.finish();
    assert_eq!(world.reboots(), [0]);
}

#[test]
fn composefs_goes_back_to_its_rollback_entry_even_if_the_agent_restarts_in_the_download() {
    for image in [Image::Old, Image::IndexOfOld] {
        let mut world = one_node(Bootc::composefs(), Image::Good);
        world.finish();
        world.edit(Edit::SetImage(POOL, image));
        world.until(|world| world.machines[0].is_downloading() || world.reboots() == [2]);
        world.inject(Fault::KillAgent(0, secs(1)));
        world.keep(mins(10), |world| world.fault(0).is_none());
        assert_eq!((world.unfinished(), world.reboots()), (None, vec![2]));
    }
}

#[test]
fn composefs_with_no_way_back_keeps_asking_for_a_refused_reboot() {
    let mut world = one_node(Bootc::composefs(), Image::Good);
    world.inject(Fault::Trouble(0, Trouble::RebootRefused, mins(3)));
    world.finish();
    assert_eq!(world.reboots(), [1]);
}

#[test]
fn an_image_that_an_abort_could_not_disarm_is_verified_after_anyones_reboot() {
    let mut world = one_node(Bootc::ostree(), Image::NoKubelet);
    world.first_in(Phase::Draining);
    world.inject(Fault::Trouble(0, Trouble::RebootRefused, mins(2)));
    world.inject(Fault::Trouble(0, Trouble::LockFails, mins(2)));
    world.until(|world| world.trace().contains("Reboot -> Access denied"));
    world.until(|world| world.trace().contains("setback"));
    world.inject(Fault::Reboot(0));
    world.first_in(Phase::RolledBack);
    assert!(world.machines[0].runs(Image::Old));
}

#[test]
fn a_target_that_is_staged_unlocked_is_locked_or_reported() {
    for can_lock in [true, false] {
        let mut world = one_node(
            Bootc {
                can_lock,
                ..Bootc::ostree()
            },
            Image::Good,
        );
        world.edit(Edit::SetPaused(POOL, true));
        world.machines[0].bootc.staged = Some(Image::Good);
        world.inject(Fault::KillAgent(0, secs(1)));
        world.pass(secs(5));
        assert_eq!(world.machines[0].bootc.locked, can_lock);
        assert_eq!(world.fault(0), (!can_lock).then_some(Reason::CannotLock));
    }
}

#[test]
fn someone_elses_reboot_applies_no_staged_image() {
    let mut world = one_node(Bootc::ostree(), Image::Good);
    world.edit(Edit::SetPaused(POOL, true));
    world.first_in(Phase::Staged);
    world.inject(Fault::Reboot(0));
    world.pass(mins(5));
    assert!(world.machines[0].runs(Image::Old) && world.phase(0) == Some(Phase::Staged));
}

#[test]
fn a_registry_that_is_unreachable_from_the_cordon_on_does_not_matter() {
    let mut world = one_node(Bootc::ostree(), Image::IndexOfGood);
    world.until(|world| world.cordoned() == 1);
    world.inject(Fault::Trouble(0, Trouble::RegistryDown, mins(600)));
    world.finish();
}

#[test]
fn a_failed_download_is_reported_holds_no_slot_and_is_tried_again() {
    for trouble in [
        Trouble::RegistryDown,
        Trouble::HalfStaging,
        Trouble::LockFails,
    ] {
        let mut world = one_node(Bootc::ostree(), Image::Good);
        world.inject(Fault::Trouble(0, trouble, mins(5)));
        world.keep(mins(5), |world| world.slot_of(0).is_none());
        assert!(matches!(
            world.fault(0),
            Some(Reason::StagingFailed | Reason::CannotLock)
        ));
        world.finish();
    }
}

#[test]
fn downloads_start_within_the_staging_spread() {
    let mut setup = Setup::new(8, 0, Image::Good);
    setup.spec.image.as_mut().unwrap().staging_spread = Some("20m".into());
    let mut world = setup.start();
    let staged = |world: &World| {
        (0..8)
            .filter(|host| world.phase(*host) == Some(Phase::Staged))
            .count()
    };
    world.keep(mins(5), |world| staged(world) < 8);
    world.pass(mins(16));
    assert_eq!(staged(&world), 8);
}

#[test]
fn the_other_nodes_go_on_while_one_cannot_stage() {
    let mut world = Setup::new(3, 1, Image::Good).start();
    world.inject(Fault::Trouble(0, Trouble::RegistryDown, mins(40)));
    world.until(|world| world.up_to_date().starts_with("NodeDegraded: 2/3 updated"));
    assert_eq!(
        (world.fault(0), world.reboots()),
        (Some(Reason::StagingFailed), vec![0, 1, 1])
    );
    world.finish();
}

#[test]
fn a_digest_that_the_registry_lacks_costs_no_slot() {
    let mut world = Setup::new(2, 1, Image::NotInRegistry).start();
    world.keep(mins(30), |world| {
        world.api.slots.values().all(|slot| !slot.is_held()) && world.cordoned() == 0
    });
    assert!(
        world.degraded().contains("StagingFailed on n0, n1")
            && world.degraded().contains("manifest unknown")
    );
    assert_eq!(world.free_slots(), 1);
}

#[test]
fn a_failed_download_is_forgotten_once_the_target_proves_to_be_the_booted_image() {
    let mut world = one_node(Bootc::ostree(), Image::IndexOfOld);
    world.edit(Edit::SetOperation(POOL, Some("run-1")));
    world.inject(Fault::Trouble(0, Trouble::RegistryDown, mins(1)));
    world.until(|world| world.fault(0) == Some(Reason::StagingFailed));
    world.first_in(Phase::Draining);
    assert_eq!(world.fault(0), None);
}
