//! BIOS, with `/boot` on a partition of its own.

use anyhow::Result;
use e2e::way_back::{is_disarmed, is_refused};
use e2e::{Rules, mentions, same, until};
use lab::Machine;
use rollout_api::Reason;
use serde_json::json;

use crate::cases::{self, SOUND_OSTREE};

#[test]
fn a_good_image_and_then_a_full_boot_partition() -> Result<()> {
    let scene = cases::scene(Machine::Bios)?;
    let (node, pool) = (scene.node(), &scene.pool);
    cases::a_good_image(&scene, SOUND_OSTREE)?;

    // What is left is enough for ostree to note its failure.
    node.host
        .sh("unshare --mount sh -ec 'mount -o remount,rw /boot
        fallocate --length $(($(stat -f -c \"%f * %S\" /boot) - (8 << 20))) /boot/filler; sync'")?;
    mentions(
        &node.host.sh("bootc-rollout doctor")?,
        &["warn  /boot", "a new kernel or initramfs needs about"],
    )?;
    // The kernel skips zeros after an archive.
    let too_large = scene
        .lab
        .image_with_initramfs("too-large", |bytes| bytes.extend([0; 512]))?;
    is_refused(&scene, &too_large, "MiB in /boot")?;
    pool.edit(json!({"image": {"inspect": false}}))?;
    let fault = node.wait_fault(Reason::TargetNotBooted)?;
    mentions(
        &fault,
        &["ostree-boot-complete.service exited with status 1"],
    )?;
    until("ostree's words", || {
        let explained = scene
            .lab
            .kubectl(&["bootc-rollout", "explain", &node.name])?;
        mentions(
            &explained,
            &[
                "ostree-finalize-staged.service failed on previous boot",
                "No space left on device",
            ],
        )
    })?;
    until("the uncordon", || same(node.is_cordoned()?, false))?;
    node.booted(&["v1", "v2", "v2", "v2"])?;
    is_disarmed(&node)?;

    pool.roll_to(&scene.image("v2")?)?;
    scene.finish_updated(Rules::reboots(3))
}
