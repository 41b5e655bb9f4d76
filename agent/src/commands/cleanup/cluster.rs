//! What `cleanup` does in the cluster, in the order of a cycle's end: the Node, the hooks that
//! follow, then the slot.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rollout_api::{Reported, names};
use rollout_cycle::cleanup::Cleanup;
use rollout_cycle::host::HookState;
use rollout_cycle::record::Record;
use rollout_cycle::view::View;
use rollout_cycle::{Outcome, Read, restore_node};
use tokio::time::timeout;

use super::Steps;
use crate::cluster::identity::Session;
use crate::cluster::{read, write};
use crate::config::Config;
use crate::host::bus::Bus;
use crate::host::{hooks, systemd};

/// Each write is conditional, and so can meet a conflict.
const MOST_WRITES: usize = 10;
const HOOK_DEADLINE: Duration = Duration::from_secs(300);

pub async fn clean(config: &Config, record: &Record, steps: &mut Steps) {
    let owed = if record.hooks.owes_after_uncordon {
        config.policy.hooks.after_uncordon.as_slice()
    } else {
        &[]
    };
    let session = match clean_node(config).await {
        Ok(session) => session,
        Err(error) => {
            steps.note(
                "Node and slot",
                Err(error.context("any cordon, mark and slot of this node stay")),
            );
            if !owed.is_empty() {
                steps.note(
                    "hooks",
                    Err(anyhow!(
                        "after the uncordon, start {} yourself",
                        owed.join(", ")
                    )),
                );
            }
            return;
        }
    };
    steps.note(
        "Node",
        Ok(format!("{} has no mark of the agent", session.node_name)),
    );
    for unit in owed {
        let result = run_hook(unit, &session.node_name, record).await;
        steps.note(
            "hooks",
            result.with_context(|| format!("start the after_uncordon hook {unit} yourself")),
        );
    }
    steps.note("slot", release_slots(&session, record).await);
}

async fn view(session: &Session, what: Read) -> Result<View> {
    Ok(read::view(session, what, &mut Default::default()).await?)
}

fn unless_refused(outcome: Outcome) -> Result<()> {
    match outcome {
        Outcome::Refused(why) => bail!("{why}"),
        _ => Ok(()),
    }
}

/// Acts as the node alone, so it needs none of the manifests.
async fn clean_node(config: &Config) -> Result<Session> {
    let session = Session::open(config).await?;
    for _ in 0..MOST_WRITES {
        let Some(node) = view(&session, Read::NodeAndPods).await?.node else {
            return Ok(session);
        };
        let has_report = node.report != Reported::Nothing
            || node.degraded.is_some()
            || node.labels.contains_key(names::PHASE);
        // The report goes first. That changes the Node's version, so no cordon that is still on its
        // way can land.
        if has_report {
            unless_refused(write::report(&session, &node.uid, None, false).await?)?;
        } else if let Some(edit) = restore_node(&node) {
            unless_refused(write::node(&session, &edit).await?)?;
        } else {
            return Ok(session);
        }
    }
    bail!("something else keeps changing the Node")
}

async fn run_hook(unit: &str, node: &str, record: &Record) -> Result<String> {
    let mut bus = Bus::connect().await?;
    bus.listen_to(&[unit.into(), hooks::UNIT.into()]).await?;
    let environment = [
        ("BOOTC_ROLLOUT_HOOK", "after_uncordon".into()),
        ("BOOTC_ROLLOUT_NODE", node.into()),
        (
            "BOOTC_ROLLOUT_POOL",
            Cleanup::new(record).pool().unwrap_or_default().into(),
        ),
    ];
    hooks::start(&bus, "cleanup", unit, &environment, systemd::uptime()).await?;
    let ending = async {
        loop {
            match hooks::observe(&bus).await?.map(|hook| hook.state) {
                Some(HookState::Running) => bus.signalled().await,
                Some(HookState::Succeeded) => return Ok(format!("{unit} has run")),
                Some(HookState::Failed(how)) => bail!("it {how}"),
                None => bail!("it was stopped"),
            }
        }
    };
    let result = timeout(HOOK_DEADLINE, ending)
        .await
        .unwrap_or_else(|_| Err(anyhow!("it did not end")));
    hooks::end(&bus).await?;
    result
}

async fn release_slots(session: &Session, record: &Record) -> Result<String> {
    for _ in 0..MOST_WRITES {
        let view = view(session, Read::All { pods: false }).await?;
        if view.refused.is_some() {
            let Some(claim) = &record.claim else {
                return Ok("the manifests are gone, and no slot is on record".into());
            };
            bail!(
                "the manifests are gone, so only an administrator can free it: `kubectl -n {} patch lease {} \
                --type=merge -p '{{\"metadata\": {{\"finalizers\": null}}}}'`",
                names::NAMESPACE,
                claim.slot
            );
        }
        let Some(slot) = view
            .slots
            .iter()
            .find(|slot| slot.is_held_by(&session.node_name))
        else {
            return Ok("this node holds none".into());
        };
        write::slot(session, &slot.released()).await?;
    }
    bail!("something else keeps changing it")
}
