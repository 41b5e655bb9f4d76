//! Inspection, the timer and the one try. `make vm` has the images whose kernel fails.

mod composefs;

use std::time::Duration;

use anyhow::{Context, Result};
use e2e::way_back::{self, comes_back, is_disarmed, is_refused};
use e2e::{Rules, Scene, mentions, same, until};
use lab::{BootDisk, Entry, Run, Systemd};
use rollout_api::Phase;
use rollout_api::report::Layer;
use rollout_cycle::GuardOp;
use rollout_cycle::host::{Flag, Try};
use serde_json::json;

/// The least that the agent gives a boot.
const TIMER: u32 = 30;

fn is_left(scene: Scene, tag: &str, entries: &[Entry], cause: &str) -> Result<()> {
    comes_back(&scene, &scene.lab.image(tag, entries)?, TIMER, cause)?;
    scene.node().booted(&["v1", tag, "v1", tag, "v1"])?;
    way_back::finish(scene, 2)
}

#[test]
fn an_image_that_lacks_masks_or_does_not_enable_the_agent_costs_no_cordon() -> Result<()> {
    let scene = Scene::shared(1)?;
    for (tag, entry, flaw) in [
        (
            "no-agent",
            way_back::without_agent(),
            "lacks /usr/bin/bootc-rollout",
        ),
        (
            "not-enabled",
            way_back::agent_not_enabled(),
            "does not enable",
        ),
        ("masked", Entry::mask("bootc-rollout.service"), "masks"),
        (
            "no-bootc",
            Entry::removed("usr/bin/bootc"),
            "lacks /usr/bin/bootc)",
        ),
    ] {
        is_refused(&scene, &scene.lab.image(tag, &[entry])?, flaw)?;
    }
    scene.observer.confirm(&Rules::untouched())?;
    scene.pool.roll_to(&scene.image("v2")?)?;
    scene.finish_updated(Rules::reboots(1))
}

#[test]
fn an_image_whose_agent_crashes_is_left_also_under_systemd_252() -> Result<()> {
    is_left(
        Scene::under(Systemd::V252)?,
        "crashes",
        &[way_back::agent_that_crashes()],
        "cannot open shared object",
    )
}

#[test]
fn an_image_whose_agent_refuses_its_settings_is_left() -> Result<()> {
    let settings = Entry::file(
        "usr/lib/bootc-rollout/agent.d/typo.toml",
        "node_nmae = \"a\"\n",
    );
    is_left(Scene::shared(1)?, "typo", &[settings], "node_nmae")
}

#[test]
fn an_image_without_d_bus_is_left() -> Result<()> {
    is_left(
        Scene::shared(1)?,
        "no-bus",
        &[Entry::mask("dbus.socket"), Entry::mask("dbus.service")],
        "system bus",
    )
}

#[test]
fn an_image_whose_agent_crashes_after_a_soft_reboot_is_left() -> Result<()> {
    let scene = Scene::under(Systemd::V257)?;
    scene
        .pool
        .edit(json!({"disruption": {"rebootPolicy": "AllowSoftReboot"}}))?;
    is_left(
        scene,
        "soft-crash",
        &[way_back::agent_that_crashes()],
        "cannot open shared object",
    )
}

#[test]
fn an_image_that_stops_in_emergency_mode_is_left() -> Result<()> {
    is_left(
        Scene::shared(1)?,
        "emergency",
        &way_back::emergency_mode(),
        "data-disk.service",
    )
}

#[test]
fn a_slow_verify_puts_the_timer_off_and_a_power_cut_in_it_costs_one_more_try() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, pool) = (scene.node(), scene.pool.clone());
    node.wait_report("have every layer", |it| {
        it.layers == [Layer::Inspection, Layer::Timer, Layer::OneTry]
    })?;
    mentions(
        &node.host.sh("bootc-rollout doctor")?,
        &["ok    way back: this host has Inspection, Timer, OneTry"],
    )?;
    let slow = Entry::file(
        "etc/systemd/system/slow.service",
        "[Service]\nExecStart=sleep infinity\n",
    );
    let health = json!({"health": {"rebootTimeout": "60s", "units": ["slow.service"]}});
    pool.roll_with(&scene.lab.image("slow", &[slow])?, health)?;
    node.wait_blocked_on(&["slow.service"])?;
    node.host.power_off()?;
    node.host.power_on()?;

    let boots = ["v1", "slow", "v1", "slow"];
    until("the second try", || node.booted(&boots))?;
    let uptime = || {
        anyhow::Ok(
            node.host
                .sh("cut -d. -f1 /proc/uptime")?
                .trim()
                .parse::<u32>()?,
        )
    };
    until("the timer's first end", || same(uptime()? > 75, true))?;
    node.booted(&boots)?;
    let timer = || {
        node.host
            .sh("systemctl show --value --property=ActiveState bootc-rollout-guard.timer")
    };
    same(timer()?, "active\n")?;
    node.host.sh("systemctl start slow")?;
    pool.wait_updated(1)?;
    is_disarmed(&node)?;
    let rules = Rules::reboots(2).outage(&node.name);
    scene.observer.confirm(&rules)?;

    // Neither deployment starts the timer again, though the old one still has its files and no agent to remove them.
    pool.pause(true)?;
    node.host.reboot()?;
    node.host.sh("bootc rollback; for etc in /sysroot/deploy/*/etc; do
        if [ -e $etc/systemd/system/bootc-rollout-guard.timer ]; then ln -s /dev/null $etc/systemd/system/bootc-rollout.service; fi
    done")?;
    node.host.reboot()?;
    node.host
        .sh("test -e /etc/systemd/system/bootc-rollout-guard.timer")?;
    node.booted(&["v1", "slow", "v1", "slow", "slow", "v1"])?;
    same(timer()?, "inactive\n")?;
    node.agent("unmask")?;
    node.agent("start")?;
    until("the files to go", || is_disarmed(&node))?;
    node.wait_ready()?;
    let boot = node.host.boot_id()?;
    node.wait_report("be from this boot", |report| report.boot.starts_with(&boot))?;
    // One more outage for each reboot by hand.
    scene.finish(rules.outage(&node.name).outage(&node.name))
}

#[test]
fn with_the_guard_off_nothing_is_written_and_bootc_rolls_back() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, pool) = (scene.node(), &scene.pool);
    node.host
        .write("/etc/bootc-rollout/agent.toml", "boot_guard = false\n")?;
    node.agent("restart")?;
    let report = node.wait_report("have one layer", |report| {
        report.layers == [Layer::Inspection]
    })?;
    mentions(&report.unprotected.unwrap_or_default(), &["boot_guard"])?;
    mentions(
        &node.host.sh("bootc-rollout doctor")?,
        &["warn  way back: this host has Inspection, as boot_guard"],
    )?;

    pool.roll_with(
        &scene.lab.image("bad", &[Entry::mask("kubelet.service")])?,
        json!({"rollout": {"paused": true}}),
    )?;
    node.wait_phase(Phase::Staged)?;
    mentions(
        &scene.lab.kubectl(&["bootc-rollout", "plan", &pool.name])?,
        &["Exposed", &node.name, "boot_guard"],
    )?;
    pool.pause(false)?;
    node.wait_phase(Phase::Verifying)?;
    is_disarmed(&node)?;
    pool.lose_patience()?;
    node.wait_phase(Phase::RolledBack)?;
    same(
        (
            node.bootc_calls("bootc rollback")?,
            node.host.sh("ls /boot/grub2")?,
        ),
        (1, "grub.cfg\ngrubenv\n".into()),
    )?;
    pool.roll_to(&scene.lab.first_image()?)?;
    scene.finish_updated(Rules::reboots(2))
}

#[test]
fn a_custom_cfg_keeps_its_mode_its_link_and_its_encoding() -> Result<()> {
    let scene = Scene::shared(1)?;
    let node = scene.node();
    node.agent("stop")?;
    node.host.sh(
        r"cd /boot/grub2; printf '# caf\351 voil\303\240\n' >mine.cfg; chmod 600 mine.cfg
        cp mine.cfg /run/mine.cfg; ln -s mine.cfg custom.cfg",
    )?;
    let kept = "cd /boot/grub2; readlink custom.cfg; stat -c %a mine.cfg";
    let install = json!(GuardOp::Install(Duration::from_secs(900))).to_string();
    node.host.exec(&["bootc-rollout", "guard", &install])?;
    node.host.sh("grep -q bootc_rollout /boot/grub2/mine.cfg")?;
    same(node.host.sh(kept)?, "mine.cfg\n600\n")?;
    node.host.exec(&["bootc-rollout", "cleanup"])?;
    node.host.sh("cmp /run/mine.cfg /boot/grub2/mine.cfg")?;
    same(node.host.sh(kept)?, "mine.cfg\n600\n")?;
    scene.finish(Rules::untouched())
}

#[test]
fn the_guard_spares_a_person_s_draft_in_boot_and_cleanup_removes_its_own() -> Result<()> {
    let scene = Scene::shared(1)?;
    let node = scene.node();
    node.agent("stop")?;
    node.host.write("/boot/grub2/custom.cfg.new", "theirs\n")?;
    // As a crash during the first arming leaves them.
    node.host.sh(
        "cd /boot; touch grub2/custom.cfg.bootc-rollout loader/entries/ostree-1.conf.bootc-rollout",
    )?;
    node.host.exec(&["bootc-rollout", "cleanup"])?;
    same(node.host.sh("find /boot/ -name '*bootc-rollout*'")?, "")?;

    let install = json!(GuardOp::Install(Duration::from_secs(900))).to_string();
    node.host.exec(&["bootc-rollout", "guard", &install])?;
    node.host
        .sh("grep -q bootc_rollout /boot/grub2/custom.cfg")?;
    same(node.host.sh("cat /boot/grub2/custom.cfg.new")?, "theirs\n")?;
    scene.finish(Rules::untouched())
}

fn boot_on_xfs_with_the_agent_stopped() -> Result<(Scene, BootDisk)> {
    let mut scene = Scene::shared(1)?;
    let node = scene.node();
    let disk = node.host.move_boot_to_xfs()?;
    let boot = node.host.boot_id()?;
    node.wait_report("be from this boot", |report| report.boot.starts_with(&boot))?;
    node.wait_ready()?;
    scene.observe_from_here()?;
    node.agent("stop")?;
    Ok((scene, disk))
}

/// This fsfreeze comes first on the PATH. Before each freeze it has small files take the blocks
/// that `/boot` has given up, and then waits for the test.
const BUSY_BEFORE_FREEZE: &str = r#"#!/bin/bash
if [ $1 = --freeze ]; then
    for round in {1..12}; do
        for file in /boot/busy/{0..7}/$$.$round.{0..3}; do printf '%2000s' >$file; done
        sync /boot/busy/*/$$.$round.*
    done
    touch /run/about-to-freeze
    while [ -e /run/about-to-freeze ]; do sleep 0.1; done
fi
exec /usr/sbin/fsfreeze "$@"
"#;

#[test]
fn a_crash_before_any_freeze_of_a_busy_xfs_leaves_grub_whole_files() -> Result<()> {
    let (scene, disk) = boot_on_xfs_with_the_agent_stopped()?;
    let node = scene.node();
    let host = &node.host;
    host.write("/boot/grub2/custom.cfg", "set theirs=1\n")?;
    host.sh("for n in 0 1 2 3 4 5 6 7; do mkdir -p /boot/busy/$n; done")?;
    host.sh("fsfreeze --freeze /boot; fsfreeze --unfreeze /boot")?;
    host.write("/usr/local/sbin/fsfreeze", BUSY_BEFORE_FREEZE)?;
    host.sh("chmod +x /usr/local/sbin/fsfreeze")?;

    let install = json!(GuardOp::Install(Duration::from_secs(900))).to_string();
    for arguments in [&["guard", &install][..], &["cleanup"]] {
        let mut command = host.command()?;
        let mut change = command.arg("bootc-rollout").args(arguments).background()?;
        let mut crashes = Vec::new();
        let ended = until("the change to end", || {
            if host.sh("test -e /run/about-to-freeze").is_ok() {
                let files = ["loader/entries/ostree-1.conf", "grub2/custom.cfg"];
                crashes.push(files.map(|file| disk.read_as_grub(file).unwrap_or_default()));
                host.sh("rm /run/about-to-freeze")?;
            }
            change.status()?.context("it is running")
        })?;
        assert!(ended.success() && !crashes.is_empty(), "{ended}");
        for [entry, custom] in crashes {
            assert!(entry.starts_with("options"), "{entry:?}");
            assert!(custom.starts_with("set theirs=1\n"), "{custom:?}");
        }
    }
    drop(disk);
    scene.finish(Rules::untouched())
}

#[test]
fn grub_reads_each_write_to_a_boot_on_xfs_at_once_and_a_kill_leaves_nothing_frozen() -> Result<()> {
    let (scene, disk) = boot_on_xfs_with_the_agent_stopped()?;
    let node = scene.node();
    let guard = |op: GuardOp| {
        node.host
            .exec(&["bootc-rollout", "guard", &json!(op).to_string()])
    };
    let grub_reads = |path: &str, part: &str| {
        let read = disk.read_as_grub(path)?;
        same(&read, &node.host.exec(&["cat", &format!("/boot/{path}")])?)?;
        anyhow::Ok(read.contains(part))
    };
    let entry = "loader/entries/ostree-1.conf";
    node.host
        .write("/boot/grub2/custom.cfg", "set theirs=1\n")?;

    guard(GuardOp::Install(Duration::from_secs(900)))?;
    assert!(
        grub_reads(entry, "$bootc_rollout_arguments")?
            && grub_reads("grub2/custom.cfg", "bootc_rollout_try")?
    );
    guard(GuardOp::Set(Flag {
        digest: format!("sha256:{}", "a".repeat(64)).parse().unwrap(),
        state: Try::Armed,
    }))?;
    assert!(grub_reads("grub2/grubenv", "bootc_rollout_try=armed")?);

    // This fsfreeze comes first on the PATH, and kills every process of its unit once /boot is frozen.
    let killer = "#!/bin/sh\n/usr/sbin/fsfreeze \"$@\" || exit\nif [ $1 = --freeze ]; then kill -KILL $PPID $$; fi\n";
    node.host.write("/usr/local/sbin/fsfreeze", killer)?;
    node.host.sh("chmod +x /usr/local/sbin/fsfreeze")?;
    mentions(
        &format!("{:#}", guard(GuardOp::Clear).unwrap_err()),
        &["could not be frozen and thawed"],
    )?;
    // A second freeze is refused while the first lasts.
    node.host
        .sh("rm /usr/local/sbin/fsfreeze; fsfreeze --freeze /boot; fsfreeze --unfreeze /boot")?;

    // ostree mounts it so.
    node.host
        .sh("mount --options=remount,bind,ro /boot; bootc-rollout cleanup; ! touch /boot/file")?;
    assert!(!grub_reads(entry, "bootc_rollout")? && !grub_reads("grub2/grubenv", "bootc_rollout")?);
    same(disk.read_as_grub("grub2/custom.cfg")?, "set theirs=1\n")?;
    drop(disk);
    scene.finish(Rules::untouched())
}
