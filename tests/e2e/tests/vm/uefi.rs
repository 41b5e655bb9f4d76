//! UEFI, bootupd's GRUB, and XFS with `/boot` inside the root.

use anyhow::Result;
use e2e::way_back::{self, comes_back, is_disarmed, is_refused};
use e2e::{Rules, Scene, mentions, same, stories};
use lab::{Entry, Machine, Model};

use crate::cases::{self, SOUND_OSTREE, TIMER};
use crate::power_cuts;

#[test]
fn a_good_image_a_broken_kubelet_its_fix_and_a_soft_reboot() -> Result<()> {
    let scene = cases::scene(Machine::Uefi)?;
    let node = scene.node();
    let machine = "test -d /sys/firmware/efi -a -f /boot/bootupd-state.json; stat -f -c %T /boot";
    same(node.host.sh(machine)?.trim(), "xfs")?;
    cases::a_good_image_a_broken_kubelet_and_its_fix(&scene, SOUND_OSTREE)?;
    stories::a_soft_reboot(&scene)?;
    is_disarmed(&node)?;
    scene.finish(Rules::reboots(4))
}

#[test]
fn a_panic_and_an_agent_that_crashes_have_a_way_back() -> Result<()> {
    let scene = cases::scene(Machine::Uefi)?;
    cases::a_panic_and_an_agent_that_crashes(&scene, TIMER)?;
    way_back::finish(scene, 4)
}

#[test]
fn a_guarded_update_works_under_secure_boot() -> Result<()> {
    let scene = Scene::on_a_virtual_host(Machine::Uefi, Model::from_env()?.with_secure_boot())?;
    // GRUB gives the new image its try only if it could write to grubenv.
    cases::a_good_image(&scene, SOUND_OSTREE)?;
    mentions(&scene.node().host.sh("dmesg")?, &["Secure boot enabled"])?;
    scene.finish(Rules::reboots(1))
}

#[test]
fn ten_power_cuts_while_arming_each_leave_a_host_that_boots() -> Result<()> {
    power_cuts::while_arming(cases::scene(Machine::Uefi)?, 10)
}

#[test]
fn a_stray_reboot_and_a_power_cut_after_the_commit() -> Result<()> {
    let mut scene = cases::scene(Machine::Uefi)?;
    let node = scene.node();
    stories::a_stray_reboot_while_staged(&scene)?;
    scene
        .observer
        .confirm(&Rules::reboots(2).outage(&node.name))?;
    scene.observe_from_here()?;
    stories::a_power_cut_after_the_commit(&scene)?;
    is_disarmed(&node)?;
    scene.finish_updated(Rules::reboots(2))
}

#[test]
fn a_missing_root_and_emergency_mode_have_a_way_back() -> Result<()> {
    let scene = cases::scene(Machine::Uefi)?;
    let (node, lab) = (scene.node(), &scene.lab);
    let no_agent = lab.image("no-agent", &[way_back::without_agent()])?;
    is_refused(&scene, &no_agent, "lacks /usr/bin/bootc-rollout")?;
    let not_enabled = lab.image("not-enabled", &[way_back::agent_not_enabled()])?;
    is_refused(&scene, &not_enabled, "does not enable")?;
    scene.observer.confirm(&Rules::untouched())?;

    let argument = Entry::file(
        "usr/lib/bootc/kargs.d/root.toml",
        "kargs = [\"root=LABEL=nowhere\"]\n",
    );
    let no_root = lab.image("no-root", &[argument])?;
    comes_back(&scene, &no_root, TIMER, "no journal")?;
    mentions(&node.host.console(), &["nowhere"])?;

    let emergency = lab.image("emergency", &way_back::emergency_mode())?;
    comes_back(&scene, &emergency, TIMER, "data-disk.service")?;
    node.booted(&["v1", "v1", "v1", "emergency", "v1", "emergency", "v1"])?;
    way_back::finish(scene, 4)
}
