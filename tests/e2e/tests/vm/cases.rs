//! What several machines go through in the same way.

use anyhow::Result;
use e2e::way_back::{self, comes_back, is_disarmed};
use e2e::{Scene, mentions, patience, same, stories};
use lab::{Kind, Machine, Model};
use serde_json::json;

/// In seconds: enough under emulation to arm the guard, and for a broken boot to show its cause.
pub const TIMER: u32 = 75;
/// What `doctor` says of a sound host with the ostree backend.
pub const SOUND_OSTREE: &[&str] = &["with the ostree backend", "Problems: 0. Warnings: 0."];
/// This waits on the host, as a new connection for each look would take the CPU from bootc.
const UNTIL_STAGING: &str = "until systemctl show --property=StatusText bootc-rollout |
    grep -q 'waiting for the download.*(staging)'; do sleep 1; done";

pub fn scene(machine: Machine) -> Result<Scene> {
    Scene::on_a_virtual_host(machine, Model::from_env()?)
}

/// One boot of a new host, into `v2` and under the guard. `doctor` must first give that `diagnosis`.
pub fn a_good_image(scene: &Scene, diagnosis: &[&str]) -> Result<()> {
    let (node, pool) = (scene.node(), &scene.pool);
    mentions(&node.host.sh("bootc-rollout doctor")?, diagnosis)?;
    scene
        .workloads
        .controller("DaemonSet", "resident", 1, json!({}))?;
    pool.roll_to(&scene.image("v2")?)?;
    // composefs reports no step but the pull, and under SELinux the agent asks for none.
    if matches!(
        scene.lab.kind(),
        Kind::Virtual {
            machine: Machine::Uefi,
            ..
        }
    ) {
        let seconds = patience().as_secs().to_string();
        node.host
            .exec(&["timeout", &seconds, "sh", "-c", UNTIL_STAGING])?;
    }
    pool.wait_updated(1)?;
    node.booted(&["v1", "v2"])?;
    mentions(&node.host.sh("cat /proc/cmdline")?, &["panic=10"])?;
    is_disarmed(&node)
}

/// Four boots.
pub fn a_good_image_a_broken_kubelet_and_its_fix(scene: &Scene, diagnosis: &[&str]) -> Result<()> {
    let node = scene.node();
    a_good_image(scene, diagnosis)?;
    stories::a_broken_kubelet_and_its_fix(scene)?;
    is_disarmed(&node)?;
    let journal = node.agent_journal()?;
    same(
        journal.lines().find(|line| line.contains("StagingFailed")),
        None,
    )
}

/// Four tries on a new host, which ends on `v1`.
pub fn a_panic_and_an_agent_that_crashes(scene: &Scene, timer: u32) -> Result<()> {
    let (node, lab) = (scene.node(), &scene.lab);
    let panics = lab.image_with_initramfs("panics", |bytes| bytes.truncate(512))?;
    comes_back(scene, &panics, timer, "no journal")?;
    let console = node.host.console();
    same(console.matches("Kernel panic - not syncing").count(), 2)?;

    let crashes = lab.image("crashes", &[way_back::agent_that_crashes()])?;
    comes_back(scene, &crashes, timer, "cannot open shared object")?;
    node.booted(&["v1", "v1", "v1", "crashes", "v1", "crashes", "v1"])
}
