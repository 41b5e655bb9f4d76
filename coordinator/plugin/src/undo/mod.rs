//! `undo`: back to the last good image. It sets an annotation, and leaves the spec alone.

mod destination;

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use rollout_api::report::VERSION_LIMIT;
use rollout_api::text::{self, plain};
use rollout_api::undo::UndoRequest;
use rollout_api::{NodeView, Phase, Pool, Slot, Target, names};
use rollout_plan::words::NAMES_SHOWN;
use rollout_plan::{Assessment, Plan, assess, evidence};
use serde_json::json;

use crate::change::{Change, patch, signed};
use crate::cluster::{Cluster, no_pool};
use crate::steer::no_target;

/// How often the annotation is written. A write conflicts with each of the coordinator's writes of
/// the pool's status.
const TRIES: usize = 5;

#[derive(clap::Args)]
pub struct Options {
    /// The pool
    pool: String,
    /// Go to this digest; the start of one that `history` shows will do
    #[arg(long, value_name = "DIGEST")]
    to: Option<String>,
    /// Only say what would happen
    #[arg(long)]
    dry_run: bool,
    /// Do not ask on a terminal
    #[arg(short, long)]
    yes: bool,
}

/// What an undo would do.
struct Proposal {
    back: Target,
    /// The `image.ref` of the pool's spec, which the undo leaves.
    from_reference: String,
    reboots: usize,
    /// Completes "Pool NAME goes back to".
    description: String,
}

pub async fn run(
    cluster: &Cluster,
    Options {
        pool: name,
        to,
        dry_run,
        yes,
    }: Options,
) -> Result<Change> {
    let pool = cluster.pool(&name).await?;
    let proposal = propose(cluster, &pool, to.as_deref()).await?;
    let preview = format!("Pool {name} would go back to {}", proposal.description);
    if dry_run {
        return Ok(Change::none(preview).with_reboots(proposal.reboots));
    }
    if !yes && io::stdin().is_terminal() && io::stderr().is_terminal() {
        eprint!("{preview}\nGo on? [y/N] ");
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        ensure!(
            ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()),
            "nothing was undone"
        );
    }
    write_request(cluster, &pool, &proposal).await?;
    let message = format!("Pool {name} goes back to {}", proposal.description);
    Ok(Change::of("rolloutpool", &name, message).with_reboots(proposal.reboots))
}

async fn propose(cluster: &Cluster, pool: &Pool, to: Option<&str>) -> Result<Proposal> {
    let name = &pool.name;
    let pools = cluster
        .list(&cluster.apis.pools, |listed| Some(Pool::from(listed)))
        .await?;
    let nodes = cluster
        .list(&cluster.apis.nodes, |node| Some(NodeView::from(node)))
        .await?;
    let slots = cluster
        .list(&cluster.apis.leases, |lease| Some(Slot::from_lease(lease)))
        .await?;
    let listed = rollout_plan::Cluster {
        pools: pools
            .iter()
            .filter(|other| other.name != *name)
            .chain([pool])
            .collect(),
        nodes: nodes.iter().collect(),
        slots: slots.iter().collect(),
        ..Default::default()
    };
    let assessments = assess(&listed, Timestamp::now(), &mut Plan::default());
    let assessment = assessments
        .iter()
        .find(|assessment| assessment.roster.name == name && assessment.roster.pool.is_some())
        .with_context(|| no_pool(name))?;

    // The spec's image counts, and not the target: a tag that cannot be resolved can be undone too.
    let image = pool
        .settings
        .as_ref()
        .ok()
        .and_then(|settings| settings.image.as_ref());
    let image = image.ok_or_else(|| no_target(pool, "undo"))?;
    ensure!(
        pool.status.observed_generation > 0,
        "the coordinator has not taken up pool {name} yet; is it running?"
    );
    let back = destination::choose(assessment, pool, image, to)?;

    let version = match pool.status.version_of(&back.digest.to_string()) {
        Some(version) => format!(" ({})", plain(version, VERSION_LIMIT)),
        None => String::new(),
    };
    let (reboots, consequences) = consequences(assessment, pool, &back);
    let description = format!("{back}{version}: {consequences}");
    Ok(Proposal {
        back,
        from_reference: image.text.clone(),
        reboots,
        description,
    })
}

/// Sets the annotation, unless the pool has another spec or target by now than the one that was
/// `shown`.
async fn write_request(cluster: &Cluster, shown: &Pool, proposal: &Proposal) -> Result<()> {
    let name = &shown.name;
    let mut version = shown.version;
    for _ in 0..TRIES {
        let request = UndoRequest::new(
            proposal.back.digest.clone(),
            &proposal.from_reference,
            Timestamp::now(),
        );
        let annotations = signed(cluster, names::UNDO, Some(&request.text)).await;
        let metadata =
            json!({"resourceVersion": version.max(1).to_string(), "annotations": annotations});
        let write = async {
            match patch(&cluster.apis.pools, name, json!({"metadata": metadata})).await {
                Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
                result => result.map(|_| true),
            }
        };
        let is_written = cluster.call(write).await?;
        if is_written {
            return Ok(());
        }
        let current = cluster.pool(name).await?;
        if current.uid != shown.uid
            || current.generation != shown.generation
            || current.digest() != shown.digest()
        {
            break;
        }
        version = current.version;
    }
    bail!("pool {name} changed meanwhile, so nothing was undone; look at it again")
}

/// How many nodes will reboot, and the sentences that tell a person what will happen.
fn consequences(
    Assessment { roster, .. }: &Assessment,
    pool: &Pool,
    back: &Target,
) -> (usize, String) {
    let mut ready = 0;
    let mut not_ready = 0;
    let mut too_old = Vec::new();
    for node in roster.members.iter().map(|member| member.node) {
        if stays_on(node, back) {
            continue;
        }
        if !roster.can_follow_undo(node) {
            too_old.push(&node.name);
        } else if node.ready {
            ready += 1;
        } else {
            not_ready += 1;
        }
    }

    let mut message = format!("{ready} of {} nodes will reboot", roster.members.len());
    if not_ready > 0 {
        message +=
            &format!(", and {not_ready} more once Ready, unless a rollback gets there first");
    }
    message += ".";
    if ready + not_ready > 0 {
        message += "\nIf you have pods without a controller, they are not evicted. They run again after the reboot only if their restartPolicy says so.";
    }
    message +=
        "\nThe spec stays as it is. Another image.ref, or a retry of the pool, ends the undo.";
    if !too_old.is_empty() {
        let names = text::some_of(&too_old, NAMES_SHOWN);
        message += &format!(
            "\nThe agents of {names} are too old to follow it. For them, set spec.image.ref to {back}"
        );
    }
    if roster.settings().is_some_and(|settings| settings.paused) {
        message += &format!(
            "\nNo node moves until the pause ends; see `kubectl bootc-rollout resume {}`.",
            pool.name
        );
    }
    (ready, message)
}

/// Whether the node runs `image`, and is not rebooting out of it.
fn stays_on(node: &NodeView, image: &Target) -> bool {
    let Some(report) = node.report.get() else {
        return false;
    };
    report.phase != Phase::Rebooting && evidence::image(report).as_ref() == Some(&image.digest)
}
