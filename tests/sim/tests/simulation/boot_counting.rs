//! Hosts with composefs and systemd-boot. They have no lock, and start with no rollback entry.

use rollout_api::{Phase, Reason};
use sim::model::bootc::Bootc;
use sim::{Edit, Fault, Image, POOL, Setup, World, mins, secs};

use crate::script::{Script, each_state};

fn counting(image: Image) -> Setup {
    Setup {
        hosts: vec![Bootc {
            has_grub: true,
            ..Bootc::composefs()
        }],
        ..Setup::new(1, 1, image)
    }
}

#[test]
fn an_unfit_image_costs_a_drain_and_no_reboot_and_is_not_fetched_again_soon() {
    let mut world = counting(Image::NoAgent).start();
    world.until(|world| world.fault(0) == Some(Reason::ImageUnfit) && world.cordoned() == 0);
    world.keep(mins(25), |world| {
        world.cordoned() == 0 && world.machines[0].bootc.staged.is_none()
    });
    assert_eq!(world.reboots(), [0]);
    world.edit(Edit::SetImage(POOL, Image::Good));
    world.finish();
}

#[test]
fn a_bad_image_is_left_and_removed() {
    for (image, reason) in [
        (Image::NeverBoots, Reason::BootFailed),
        (Image::NoStatus, Reason::BootcUnavailable),
        (Image::NoKubelet, Reason::HealthCheckFailed),
    ] {
        let mut world = counting(image).start();
        world.until(|world| world.phase(0) == Some(Phase::RolledBack) && world.cordoned() == 0);
        assert_eq!(world.fault(0), Some(reason));
        let bootc = &world.machines[0].bootc;
        assert_eq!(
            (bootc.booted, bootc.rollback, bootc.armed()),
            (Image::Old, None, None)
        );
        world.stand_still(mins(60));
    }
}

#[test]
fn a_good_image_outlasts_a_power_cut_or_a_reboot_at_any_moment() {
    let is_arming = |world: &World| world.machines[0].bootc.guard != Default::default();
    let states = Vec::from_iter(
        each_state(counting(Image::Good), 5)
            .into_iter()
            .filter(is_arming),
    );
    assert!(states.len() > 10);
    for state in states {
        for fault in [Fault::PowerCut(0, secs(20)), Fault::Reboot(0)] {
            let mut world = state.clone();
            world.inject(fault);
            world.finish();
        }
    }
}

#[test]
fn with_a_lock_an_unfit_image_costs_no_drain_and_the_rollback_entry_is_still_reached() {
    let mut setup = counting(Image::NoAgent);
    setup.hosts[0].can_lock = true;
    let mut world = setup.start();
    world.keep(mins(30), |world| world.cordoned() == 0);
    assert_eq!(world.fault(0), Some(Reason::ImageUnfit));
    for image in [Image::Good, Image::Old] {
        world.edit(Edit::SetImage(POOL, image));
        world.finish();
        assert_eq!(world.machines[0].bootc.booted, image);
    }
}
