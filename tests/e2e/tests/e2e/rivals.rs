//! Other programs that change what a host boots.

use anyhow::Result;
use e2e::{Rules, Scene, mentions, same, stays};
use rollout_api::Reason;

use crate::on_the_host::doctor_finds;

/// Only the name and the way in which it is enabled are greenboot's.
const GREENBOOT: &str =
    "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=true\n[Install]\nWantedBy=multi-user.target\n";
const FIX: &str = "systemctl disable greenboot-healthcheck.service";

#[test]
fn greenboot_is_named_and_stops_nothing_until_it_queues_a_rollback() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, pool) = (scene.node(), &scene.pool);
    node.host.write("/etc/systemd/system/greenboot-healthcheck.service", GREENBOOT)?;
    node.host.sh("systemctl enable --now greenboot-healthcheck.service")?;
    doctor_finds(&node, &[("FAIL  rivals", "greenboot is enabled")])?;
    pool.roll_to(&scene.image("v2")?)?;
    pool.wait_updated(1)?;
    pool.wait_health("Healthy")?;
    let warning = node.report()?.warning.unwrap();
    assert_eq!(warning.reason, Reason::RivalUpdater);
    mentions(&warning.message, &["greenboot", FIX])?;
    mentions(&node.host.sh("bootc-rollout status")?, &["Warning: RivalUpdater", FIX])?;
    mentions(&scene.lab.kubectl(&["describe", "node", &node.name])?, &["no fault, but greenboot"])?;

    node.host.sh("bootc rollback")?;
    pool.roll_to(&scene.image("v3")?)?;
    mentions(&node.wait_fault(Reason::RollbackQueued)?, &["greenboot", "`bootc rollback`", FIX])?;
    mentions(&pool.wait_health("NodeDegraded")?, &["RollbackQueued", &node.name])?;
    stays("it takes no slot", || same(pool.holders()?.len(), 0))?;

    // The restart spares the test the five minutes after which the agent looks again.
    node.host.sh(&format!("bootc rollback; {FIX}; systemctl restart bootc-rollout"))?;
    pool.wait_updated(1)?;
    assert_eq!(node.report()?.warning, None);
    node.booted(&["v1", "v2", "v3"])?;
    scene.finish(Rules::reboots(2))
}
