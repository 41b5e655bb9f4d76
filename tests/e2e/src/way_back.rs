//! Images that give the agent no chance to roll back, on a scene of one host of either kind.

use anyhow::Result;
use lab::Entry;
use rollout_api::{Phase, Reason};
use serde_json::json;

use crate::{Node, Rules, Scene, mentions, same, until};

const UNITS: &str = "usr/lib/systemd/system";
const NO_JOURNAL: &str = "no journal";

pub fn without_agent() -> Entry {
    Entry::removed("usr/bin/bootc-rollout")
}

pub fn agent_not_enabled() -> Entry {
    Entry::removed("etc/systemd/system/multi-user.target.wants/bootc-rollout.service")
}

pub fn agent_that_crashes() -> Entry {
    Entry::executable(
        "usr/bin/bootc-rollout",
        "#!/bin/sh\necho cannot open shared object file; sleep 5; exit 127\n",
    )
}

pub fn emergency_mode() -> [Entry; 2] {
    // As with a disk that does not appear, the journal is in `/var` by then.
    let fails = "[Unit]\nDefaultDependencies=no\nBefore=local-fs.target\nAfter=systemd-journal-flush.service\n\
        [Service]\nType=oneshot\nExecStart=false\n";
    [
        Entry::file(format!("{UNITS}/data-disk.service"), fails),
        Entry::file(
            format!("{UNITS}/local-fs.target.d/data.conf"),
            "[Unit]\nRequires=data-disk.service\n",
        ),
    ]
}

/// No boot, no slot and no cordon. The pool is left on that image.
pub fn is_refused(scene: &Scene, image: &str, flaw: &str) -> Result<()> {
    let (node, pool) = (scene.node(), &scene.pool);
    let boots = node.host.boots()?;
    pool.roll_to(image)?;
    until("the flaw", || {
        mentions(
            &pool.message("Degraded", "NodeDegraded")?,
            &["ImageUnfit", flaw, "another image"],
        )
    })?;
    until("the stall", || {
        same(
            pool.status()?
                .condition("Stalled")
                .map(|it| it.status.clone()),
            Some("True".into()),
        )
    })?;
    node.wait_blocked_on(&["inspection"])?;
    same(
        (pool.holders()?, node.is_cordoned()?, node.host.boots()?),
        (Vec::new(), false, boots),
    )
}

/// The image has two tries, each of which the timer ends after `seconds`. The pool is left on it, with the slot held.
pub fn comes_back(scene: &Scene, image: &str, seconds: u32, cause: &str) -> Result<()> {
    let (node, pool) = (scene.node(), &scene.pool);
    let old = node.bootc_status()?["booted"]["image"].take();
    // The coordinator's own deadline and the agent's for its commit are the same setting, and may pass meanwhile.
    pool.roll_with(
        image,
        json!({"health": {"rebootTimeout": format!("{seconds}s")}}),
    )?;
    let digest = image.rsplit('@').next().unwrap_or_default();
    node.wait_report("be back", |it| {
        it.phase == Phase::RolledBack && it.failed.iter().any(|it| it.to_string() == digest)
    })?;
    let fault = node.wait_fault(Reason::BootFailed)?;
    mentions(&fault, &["did not come up"])?;
    until("the pool's word", || {
        mentions(
            &pool.message("Degraded", "NodeDegraded")?,
            &["BootFailed", &node.name, "did not come up"],
        )
    })?;
    until("the uncordon", || same(node.is_cordoned()?, false))?;
    node.wait_ready()?;
    // The cause is the agent's own word for a boot that has left no journal, or else a line of that journal.
    if cause == NO_JOURNAL {
        mentions(&fault, &[cause])?;
    } else {
        until("the log", || {
            mentions(
                &scene
                    .lab
                    .kubectl(&["bootc-rollout", "explain", &node.name])?,
                &[cause],
            )
        })?;
        same(
            json!([node.object()?, pool.status()?])
                .to_string()
                .find(cause),
            None,
        )?;
    }
    let status = node.bootc_status()?;
    same(
        (
            &status["booted"]["image"]["imageDigest"],
            &status["rollback"],
        ),
        (&old["imageDigest"], &json!(null)),
    )?;
    is_disarmed(&node)
}

pub fn is_disarmed(node: &Node) -> Result<()> {
    let left =
        "grep -a ^bootc_rollout /boot/grub2/grubenv; grep -s digest /run/bootc-rollout/one-try.json
        find /etc/systemd/system -name 'bootc-rollout-guard*'
        systemctl list-units --plain --no-legend --state=active 'bootc-rollout-guard*'";
    same(node.host.exec(&["sh", "-c", left])?, "")
}

/// Ends a scene whose node has come back from `tries` boots. Whether its Node saw one depends on how far that came.
pub fn finish(scene: Scene, tries: usize) -> Result<()> {
    scene.pool.roll_to(&scene.lab.first_image()?)?;
    let name = scene.node().name;
    scene.finish_updated((0..tries).fold(Rules::reboots(tries), |rules, _| rules.outage(&name)))
}
