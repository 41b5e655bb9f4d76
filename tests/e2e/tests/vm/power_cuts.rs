//! Power cuts at random moments between the commit and the unlock, while the agent arms the guard.
//!
//! Only a host's first arming rewrites its booted entry. So the host arms once, and each cut is a copy of its disk as it
//! was at one moment, from which the host then boots.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use e2e::way_back::is_disarmed;
use e2e::{Node, Scene, patience, same, until};
use lab::{CutDisk, Run};
use rollout_api::Phase;
use serde_json::json;

/// Small files that reach the disk, and so take the blocks that `/boot` has just given up. XFS spreads directories over
/// its allocation groups.
const BUSY: &str = r#"cd /var/tmp; mkdir -p {0..7}
    for ((round = 0; ; round++)); do
        for file in {0..7}/$round.{0..7}; do printf '%2000s' >"$file"; done
        sync {0..7}/$round.*
    done"#;
const UNTIL_UNLOCKED: &str = "echo waiting; while [ -e /run/ostree/staged-deployment-locked ]; do sleep 0.2; done; echo unlocked";
/// How far the arming had come.
const PROGRESS: &str = r#"grep -qs bootc_rollout /boot/loader/entries/* && echo entry
    grep -qs bootc_rollout /boot/grub2/custom.cfg && echo custom.cfg
    grep -q bootc_rollout.try /proc/cmdline && echo flag
    true"#;

pub fn while_arming(scene: Scene, cuts: usize) -> Result<()> {
    let (node, pool) = (scene.node(), scene.pool.clone());
    let old = node.bootc_status()?["booted"].take();
    // The boots below take longer than a node may be away by default.
    let spec = json!({"rollout": {"paused": true}, "health": {"rebootTimeout": "2h"}});
    pool.roll_with(&scene.image("v2")?, spec)?;
    node.wait_phase(Phase::Staged)?;

    let disks = cut_while_arming(&scene, cuts)?;
    // Away from the cluster, the agent does not go on with the update in each of these boots.
    node.host.cut_network()?;
    for disk in disks {
        node.host.power_off_with(disk)?;
        node.host.power_on()?;
        same(&node.bootc_status()?["booted"]["image"], &old["image"])?;
        let progress = node.host.sh(PROGRESS)?;
        println!("booted with {:?}", Vec::from_iter(progress.lines()));
    }

    node.host.heal_network()?;
    pool.wait_updated(1)?;
    same(node.host.booted_tag()?, "v2")?;
    is_disarmed(&node)?;
    // The host has gone back in time with each disk.
    scene.finish_unobserved()
}

/// Lets the staged node go on, and returns `cuts` disks. The host is left without power.
fn cut_while_arming(scene: &Scene, cuts: usize) -> Result<Vec<CutDisk>> {
    let (node, pool) = (scene.node(), &scene.pool);
    let unlock = node
        .host
        .command()?
        .args(["sh", "-c", UNTIL_UNLOCKED])
        .background()?;
    until("the watch of the lock", || {
        same(unlock.lines(), ["waiting"])
    })?;
    keep_the_disk_busy(&node)?;
    pool.pause(false)?;
    until("the commit", || {
        let slots = pool.slots()?;
        same(slots.iter().any(|slot| slot.committed.is_some()), true)
    })?;

    // Nobody knows how long the arming will take, so this is reservoir sampling: every moment has the same chance.
    let deadline = Instant::now() + patience();
    let (mut disks, mut moments) = (Vec::new(), 0);
    while unlock.lines().len() < 2 {
        ensure!(Instant::now() < deadline, "the image stays locked");
        moments += 1;
        if disks.len() < cuts {
            disks.push(node.host.disk_after_a_cut()?);
        } else if let Some(disk) = disks.get_mut(fastrand::usize(..moments)) {
            *disk = node.host.disk_after_a_cut()?;
        }
        thread::sleep(Duration::from_millis(fastrand::u64(..400)));
    }
    node.host.power_off()?;
    println!("kept {} of {moments} moments", disks.len());
    same(disks.len(), cuts)?;
    Ok(disks)
}

fn keep_the_disk_busy(node: &Node) -> Result<()> {
    node.host.write("/run/busy", BUSY)?;
    node.host.sh("systemd-run --unit=busy bash -e /run/busy")?;
    until("the writer's second round", || {
        node.host.sh("test -e /var/tmp/7/1.7")
    })
    .map(drop)
}
