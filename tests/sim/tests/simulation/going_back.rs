//! Going back loses nothing in `/etc`, and takes no server onto a datastore that a newer minor has upgraded.

use rollout_api::crd::OnHalt;
use rollout_api::report::Layer;
use rollout_api::{Phase, Reason, Report};
use rollout_cycle::host::{Flag, Guard, Try};
use sim::model::bootc::{Bootc, Server};
use sim::model::machine::Trouble;
use sim::{Edit, Fault, Image, POOL, Setup, World, mins, secs};

use crate::script::Script;

const FILE: &str = "/etc/added";

fn report(world: &World) -> &Report {
    world.node(0).report.get().expect("a report")
}

#[track_caller]
fn stays(world: &mut World, reason: Reason, words: &str) {
    world.until(|world| world.fault(0).as_ref() == Some(&reason));
    let message = &report(world).fault.as_ref().expect("a fault").message;
    assert!(message.contains(words), "{message}");
    let boots = world.machines[0].boots;
    world.keep(mins(60), |world| world.machines[0].boots == boots);
}

#[track_caller]
fn stays_in_service(world: &mut World, reason: Reason, words: &str) {
    stays(world, reason, words);
    world.keep(mins(60), |world| {
        !world.node(0).unschedulable && report(world).slot.is_none()
    });
}

/// The first host has been updated, and the second is about to fail and so to undo the rollout.
fn before_an_undo(first: Bootc) -> World {
    let mut setup = Setup {
        hosts: vec![first, Bootc::guarded()],
        ..Setup::new(2, 1, Image::Good)
    };
    (
        setup.spec.rollout.on_halt,
        setup.spec.rollout.failure_threshold,
    ) = (Some(OnHalt::Undo), 1);
    setup.spec.health.units = vec!["storage.service".into()];
    let mut world = setup.start();
    world.edit(Edit::SetHold(1, true));
    world.until(|world| {
        world.machines[0].runs(Image::Good) && world.phase(0) == Some(Phase::UpToDate)
    });
    world.edit(Edit::SetHold(1, false));
    world.until(|world| world.phase(1) == Some(Phase::Rebooting));
    world.inject(Fault::Trouble(1, Trouble::UnitDown, secs(170)));
    world
}

/// The host is in its soak, has a new file, and is about to fail.
fn before_a_relapse(host: Bootc) -> World {
    let mut setup = Setup {
        hosts: vec![host],
        ..Setup::new(1, 1, Image::Silent)
    };
    setup.spec.health.soak = "10m".into();
    let mut world = setup.start();
    world.until(|world| world.machines[0].runs(Image::Silent) && world.cordoned() == 0);
    world.machines[0].bootc.etc.insert(FILE);
    world
}

#[track_caller]
fn comes_back_with_the_file(world: &mut World) {
    world.until(|world| world.machines[0].runs(Image::Old) && world.cordoned() == 0);
    assert!(
        world.machines[0].bootc.etc.contains(FILE),
        "{}",
        world.trace()
    );
}

#[test]
fn an_undo_stages_the_old_image_if_etc_has_changed_before_the_take_or_during_the_drain() {
    for bootc in [
        Bootc::guarded(),
        Bootc {
            can_lock: false,
            ..Bootc::ostree()
        },
    ] {
        for is_late in [false, true] {
            let mut world = before_an_undo(bootc.clone());
            if is_late {
                world.until(|world| world.node(0).unschedulable);
            }
            world.machines[0].bootc.etc.insert(FILE);
            comes_back_with_the_file(&mut world);
        }
    }
}

#[test]
fn an_undo_that_can_neither_keep_etc_nor_stage_waits_for_the_registry() {
    let mut world = before_an_undo(Bootc::guarded());
    world.machines[0].bootc.etc.insert(FILE);
    world.inject(Fault::Trouble(0, Trouble::RegistryDown, mins(135)));
    stays_in_service(&mut world, Reason::EtcWouldBeLost, FILE);
    comes_back_with_the_file(&mut world);
}

#[test]
fn composefs_stays_in_an_undo_or_when_the_old_image_is_set_until_the_rollback_entry_has_the_file() {
    let mut by_hand = Setup {
        hosts: vec![Bootc::composefs()],
        ..Setup::new(1, 1, Image::Good)
    }
    .start();
    by_hand.finish();
    by_hand.edit(Edit::SetImage(POOL, Image::Old));
    for mut world in [before_an_undo(Bootc::composefs()), by_hand] {
        world.machines[0].bootc.etc.insert(FILE);
        stays_in_service(&mut world, Reason::EtcWouldBeLost, FILE);
        world.machines[0].bootc.rollback_etc.insert(FILE);
        comes_back_with_the_file(&mut world);
    }
}

#[test]
fn a_failure_in_the_soak_keeps_etc_wherever_the_agent_or_the_host_restarts() {
    let mut world = before_a_relapse(Bootc::guarded());
    world.until(|world| world.phase(0) == Some(Phase::RollingBack));
    while world.machines[0].runs(Image::Silent) {
        let mut killed = world.clone();
        killed.inject(Fault::KillAgent(0, secs(1)));
        comes_back_with_the_file(&mut killed);

        // A power cut drops the staged image, and a rollback is tried only once.
        let mut cut = world.clone();
        cut.inject(Fault::PowerCut(0, secs(30)));
        cut.keep(mins(30), |world| world.machines[0].bootc.etc.contains(FILE));
        assert_eq!(world.step(world.now + mins(30)), Ok(true));
    }
    comes_back_with_the_file(&mut world);
}

#[test]
fn a_rollback_that_is_queued_already_gives_way_if_etc_changes_before_the_reboot() {
    let mut world = before_a_relapse(Bootc::guarded());
    world.machines[0].bootc.etc.clear();
    world.inject(Fault::Trouble(0, Trouble::Inhibitor, mins(15)));
    world.until(|world| world.machines[0].bootc.rollback_queued);
    world.machines[0].bootc.etc.insert(FILE);
    comes_back_with_the_file(&mut world);
}

#[test]
fn a_failure_in_the_soak_with_no_way_to_keep_etc_is_not_rolled_back() {
    stays(
        &mut before_a_relapse(Bootc::composefs()),
        Reason::EtcWouldBeLost,
        FILE,
    );
    let mut world = before_a_relapse(Bootc::guarded());
    world.inject(Fault::Trouble(0, Trouble::RegistryDown, mins(600)));
    stays(&mut world, Reason::EtcWouldBeLost, "connection refused");
}

#[test]
fn before_the_uncordon_a_rollback_needs_no_registry_whatever_the_new_image_has_written() {
    let mut world = Setup {
        hosts: vec![Bootc::guarded()],
        ..Setup::new(1, 1, Image::NoNetwork)
    }
    .start();
    world.until(|world| world.machines[0].runs(Image::NoNetwork));
    world.machines[0].bootc.etc.insert(FILE);
    world.until(|world| world.phase(0) == Some(Phase::RolledBack));
}

fn server(newer: Image, bootc: Bootc) -> Bootc {
    Bootc {
        server: Some(Server {
            newer,
            readable: Image::ALL.into(),
        }),
        ..bootc
    }
}

/// A host that is to take an image without a kubelet.
fn doomed(host: Bootc) -> Setup {
    Setup {
        hosts: vec![host],
        ..Setup::new(1, 1, Image::NoKubelet)
    }
}

#[test]
fn a_server_on_a_newer_minor_stays_in_an_undo_and_when_any_older_image_is_set() {
    for bootc in [Bootc::guarded(), Bootc::composefs()] {
        let mut world = before_an_undo(server(Image::Good, bootc));
        stays_in_service(&mut world, Reason::DatastoreUpgraded, "k3s 1.34");
        assert!(world.machines[1].runs(Image::Old));
    }
    for older in [Image::Old, Image::Fixed] {
        let mut world = Setup {
            hosts: vec![server(Image::Good, Bootc::guarded())],
            ..Setup::new(1, 1, Image::Good)
        }
        .start();
        world.finish();
        world.edit(Edit::SetImage(POOL, older));
        stays_in_service(&mut world, Reason::DatastoreUpgraded, "has k3s 1.33");
        world.edit(Edit::SetImage(POOL, Image::Good));
        world.finish();
    }
}

#[test]
fn a_server_says_beforehand_that_it_has_no_guard_and_is_not_rolled_back_even_without_inspection() {
    let mut setup = doomed(server(Image::NoKubelet, Bootc::guarded()));
    setup.spec.image.as_mut().expect("an image").inspect = Some(false);
    let mut world = setup.start();
    world.until(|world| world.phase(0) == Some(Phase::Draining));
    assert!(!report(&world).layers.contains(&Layer::OneTry));
    assert!(
        report(&world)
            .unprotected
            .as_ref()
            .is_some_and(|why| why.contains("k3s from 1.33 to 1.34"))
    );
    stays(&mut world, Reason::RollbackFailed, "upgraded the datastore");
    world.edit(Edit::SetImage(POOL, Image::Old));
    stays(&mut world, Reason::DatastoreUpgraded, "waited 2m");
}

#[test]
fn a_guard_that_an_older_agent_has_armed_is_disarmed_on_the_newer_minor_also_with_the_record_lost()
{
    for is_lost in [false, true] {
        let mut world = doomed(server(Image::NoKubelet, Bootc::guarded())).start();
        world.until(|world| world.machines[0].runs(Image::NoKubelet));
        let flag = Flag {
            digest: Image::NoKubelet.digest().clone(),
            state: Try::Spent,
        };
        let bootc = &mut world.machines[0].bootc;
        (bootc.guard, bootc.is_tried) = (
            Guard {
                timer: Some(mins(5)),
                flag: Some(flag),
            },
            true,
        );
        if is_lost {
            world.inject(Fault::TruncateRecord(0));
        }
        let boots = world.machines[0].boots;
        world.until(|world| world.machines[0].boots > boots);
        world.pass(secs(20));
        assert_eq!(
            world.machines[0].bootc.guard,
            Guard::default(),
            "{}",
            world.trace()
        );
        stays(&mut world, Reason::RollbackFailed, "upgraded the datastore");
    }
}

#[test]
fn a_server_whose_version_cannot_be_read_is_updated_but_not_taken_back() {
    for readable in [Image::Old, Image::NoKubelet] {
        let server = Some(Server {
            newer: Image::Rescue,
            readable: vec![readable],
        });
        let mut world = doomed(Bootc {
            server,
            ..Bootc::guarded()
        })
        .start();
        stays(&mut world, Reason::RollbackFailed, "cannot be read");
        world.edit(Edit::SetImage(POOL, Image::Good));
        world.finish();
    }
}

#[test]
fn a_server_on_a_patch_update_goes_back_as_any_node_does() {
    let mut world = doomed(server(Image::Rescue, Bootc::guarded())).start();
    world.until(|world| world.machines[0].bootc.guard.flag.is_some());
    world.until(|world| world.phase(0) == Some(Phase::RolledBack));
    let mut world = before_an_undo(server(Image::Rescue, Bootc::guarded()));
    world.until(|world| world.machines[0].runs(Image::Old));
}
