//! What the other tests rely on when they run a command on a host, and what keeps a host from harming its machine.

use std::fs;
use std::path::Path;

use anyhow::Result;
use e2e::{Rules, Scene, mentions, same, until};
use lab::{Lab, Options, Run};

#[test]
fn a_command_runs_inside_the_host_and_ends_even_if_a_shutdown_stops_it_first() -> Result<()> {
    let scene = Scene::shared(1)?;
    let host = &scene.node().host;
    assert_eq!(host.sh("uname -n")?.trim(), host.name());
    assert_eq!(
        host.sh("readlink /proc/$$/ns/pid")?,
        host.sh("readlink /proc/1/ns/pid")?
    );

    // A shutdown stops every process before it ends them.
    let script = r#"(until grep -q "T (stopped)" /proc/$$/status; do sleep 0.1; done; sleep 1; kill -CONT $$) &
        kill -STOP $$; exit 3"#;
    let mut command = host.command()?.args(["sh", "-c", script]).background()?;
    until("the command to end", || {
        same(command.status()?.and_then(|status| status.code()), Some(3))
    })?;
    scene.finish(Rules::untouched())
}

#[test]
fn a_host_has_few_capabilities_a_system_call_filter_and_limits() -> Result<()> {
    let scene = Scene::shared(1)?;
    let host = &scene.node().host;
    // Neither has those for modules, raw I/O, the clock or the kernel's log, and a command cannot call reboot(2).
    mentions(
        &host.sh("cat /proc/1/status")?,
        &["CapBnd:\t00000000a86c35ff", "Seccomp:\t2"],
    )?;
    mentions(
        &host.sh("cat /proc/self/status")?,
        &["CapBnd:\t00000000a82c35ff"],
    )?;
    assert_eq!(
        host.sh("cat /proc/$(systemctl show --value -p MainPID kubelet)/oom_score_adj")?
            .trim(),
        "500"
    );
    mentions(
        &format!(
            "{:#}",
            host.sh("fallocate --length 100M /large").unwrap_err()
        ),
        &["No space left"],
    )?;

    let cgroups = fs::read_to_string(format!(
        "/proc/{}/cgroup",
        scene.lab.coordinator().pid().unwrap()
    ))?;
    let own = format!("bootc-rollout-lab/{}.lab", scene.lab.name());
    let limit = |file: String| -> Result<u64> { Ok(fs::read_to_string(file)?.trim().parse()?) };
    let (memory, tasks) = if Path::new("/sys/fs/cgroup/devices").exists() {
        mentions(
            &cgroups,
            &[&format!("memory:/{own}"), &format!("pids:/{own}")],
        )?;
        // The minor number is one that no driver has, so only the list of devices gives this answer.
        let opened = host
            .sh("mknod /dev/unlisted c 1 250; cat /dev/unlisted")
            .unwrap_err();
        mentions(
            &format!("{opened:#}"),
            &["cat: /dev/unlisted: Operation not permitted"],
        )?;
        (
            format!("memory/{own}/memory.limit_in_bytes"),
            format!("pids/{own}/pids.max"),
        )
    } else {
        mentions(&cgroups, &[&own])?;
        (format!("{own}/memory.max"), format!("{own}/pids.max"))
    };
    let machine: u64 = fs::read_to_string("/proc/meminfo")?
        .split_whitespace()
        .nth(1)
        .unwrap()
        .parse()?;
    let state: u64 = host
        .sh("findmnt --noheadings --bytes --output SIZE /var")?
        .trim()
        .parse()?;
    assert!(
        limit(format!("/sys/fs/cgroup/{memory}"))? <= machine * 1024 / 2
            && state < machine * 1024 / 3
    );
    assert!(
        limit(format!("/sys/fs/cgroup/{tasks}"))? <= limit("/proc/sys/kernel/pid_max".into())? / 2
    );
    scene.finish(Rules::untouched())
}

#[test]
fn a_lab_of_more_hosts_than_the_machine_can_carry_is_refused_before_it_starts() -> Result<()> {
    let lab = Lab::named(&format!("too-large-{}", std::process::id()))?;
    let error = lab.up(&Options::nodes(13)).unwrap_err();
    mentions(
        &error.to_string(),
        &["this machine has room for", "would have 13"],
    )?;
    assert!(!lab.path("").exists());
    Ok(())
}
