//! `make demo`, which is also the test of a whole rollout with a budget, and of an image that breaks a workload.

use std::process::{self, Command, Stdio};

use anyhow::{Context, Result, ensure};
use e2e::{Scene, mentions, until};
use lab::Lab;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

fn demo(suffix: &str) -> Result<(Command, Lab)> {
    let lab = Lab::named(&format!("e2e-{}-{suffix}", process::id()))?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_demo"));
    command
        .env("BOOTC_ROLLOUT_LAB", lab.name())
        .stdin(Stdio::null());
    Ok((command, lab))
}

fn is_gone(lab: &Lab) -> Result<()> {
    ensure!(
        !lab.path("").exists() && !lab.coordinator().is_running(),
        "the lab {} is still there",
        lab.name()
    );
    Ok(())
}

/// Returns the lab and the exit code of a demo that got `signal` while its lab was coming up.
fn signalled(signal: Signal) -> Result<(Lab, Option<i32>)> {
    let (mut command, lab) = demo(signal.as_str())?;
    Scene::with_room_for(4, || {
        let mut child = command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let started = until("the lab to start", || lab.first_image());
        // The child has not been collected, so the number is still its own.
        kill(Pid::from_raw(child.id().cast_signed()), signal)?;
        let code = child.wait()?.code();
        started.map(|_| (lab, code))
    })
}

#[test]
fn the_demo_shows_a_doubt_a_trial_the_application_whole_again_and_the_fix() -> Result<()> {
    let (mut command, lab) = demo("demo")?;
    let output = Scene::with_room_for(4, || command.output().context("starting the demo"))?;
    let said = format!(
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    ensure!(
        output.status.success(),
        "the demo ended with {}:\n{said}",
        output.status
    );
    mentions(
        &said,
        &[
            "node-4",
            "Verifying",
            "WaitingForWorkloads",
            "a doubt about Deployment demo/web",
            "a trial on node-",
            "FailedInProbation",
            "Go back to v1",
            "all 6 pods are Ready again",
            "AllUpdated, 4/4 updated",
        ],
    )?;
    mentions(
        &said,
        &[
            "status workers --watch",
            "The cluster view is at http://127.0.0.1:",
        ],
    )?;
    is_gone(&lab)
}

#[test]
fn an_interrupted_demo_fails_and_leaves_no_lab() -> Result<()> {
    let (lab, code) = signalled(Signal::SIGINT)?;
    assert_eq!(code, Some(130));
    until("the lab to go", || is_gone(&lab))
}

#[test]
fn a_killed_demo_leaves_no_lab() -> Result<()> {
    let (lab, _) = signalled(Signal::SIGKILL)?;
    until("the lab to go", || is_gone(&lab))
}
