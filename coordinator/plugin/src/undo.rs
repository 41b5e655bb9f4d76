//! `undo`: back to the last good image. It sets an annotation, and leaves the spec alone.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use rollout_api::report::VERSION_LIMIT;
use rollout_api::text::{self, plain};
use rollout_api::undo::UndoRequest;
use rollout_api::{Digest, NodeView, Phase, Pool, Slot, Target, names};
use rollout_plan::words::NAMES_SHOWN;
use rollout_plan::{Assessment, Plan, assess, evidence};
use serde_json::json;

use crate::cluster::{Cluster, no_pool};
use crate::steer::{Change, patch, target};

/// The coordinator's writes of the status also move a pool's version.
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

pub async fn run(cluster: &Cluster, Options { pool: name, to, dry_run, yes }: Options) -> Result<Change> {
    let mut pool = cluster.pool(&name).await?;
    let others = cluster.list(&cluster.apis.pools, |it| Some(Pool::from(it)).filter(|it| it.name != name)).await?;
    let nodes = cluster.list(&cluster.apis.nodes, |node| Some(NodeView::from(node))).await?;
    let slots = cluster.list(&cluster.apis.leases, |lease| Some(Slot::from_lease(lease))).await?;
    let (pools, nodes, slots) =
        (others.iter().chain([&pool]).collect(), nodes.iter().collect(), slots.iter().collect());
    let assessed = assess(
        &rollout_plan::Cluster { pools, nodes, slots, ..<_>::default() },
        Timestamp::now(),
        &mut Plan::default(),
    );
    let own = assessed
        .iter()
        .find(|it| it.roster.name == name && it.roster.pool.is_some())
        .with_context(|| no_pool(&name))?;
    let (back, reference) = way_back(own, &pool, to.as_deref())?;
    let (reboots, cost) = cost(own, &pool, &back);
    let (reboots, generation) =
        (Some(reboots), (pool.uid.clone(), pool.generation, pool.digest().map(Digest::to_string)));
    let version = pool.status.version_of(&back.digest.to_string()).map(|it| format!(" ({})", plain(it, VERSION_LIMIT)));
    let outcome = format!("{back}{}: {cost}", version.unwrap_or_default());
    let proposal = format!("Pool {name} would go back to {outcome}");
    if dry_run {
        return Ok(Change::none(proposal).rebooting(reboots));
    }
    if !yes && io::stdin().is_terminal() && io::stderr().is_terminal() {
        eprint!("{proposal}\nGo on? [y/N] ");
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "nothing was undone");
    }
    for _ in 0..TRIES {
        let version = pool.version.max(1).to_string();
        let request = UndoRequest::new(back.digest.clone(), &reference, Timestamp::now());
        let edit = json!({"metadata": {"resourceVersion": version, "annotations": {names::UNDO: request.text}}});
        let write = async {
            match patch(&cluster.apis.pools, &name, edit).await {
                Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
                result => result.map(|_| true),
            }
        };
        if cluster.call(write).await? {
            let message = format!("Pool {name} goes back to {outcome}");
            return Ok(Change::of("rolloutpool", &name, message).rebooting(reboots));
        }
        pool = cluster.pool(&name).await?;
        let is_same_target = pool.digest().map(Digest::to_string) == generation.2;
        if (&pool.uid, pool.generation) != (&generation.0, generation.1) || !is_same_target {
            break;
        }
    }
    bail!("pool {name} changed meanwhile, so nothing was undone; look at it again")
}

/// How many nodes will reboot, and the sentences that say so.
fn cost(Assessment { roster, .. }: &Assessment, pool: &Pool, back: &Target) -> (usize, String) {
    let has_to_move = |node: &&NodeView| {
        let report = node.report.get();
        report.is_none_or(|it| it.phase == Phase::Rebooting || evidence::image(it).as_ref() != Some(&back.digest))
    };
    let behind = roster.members.iter().map(|member| member.node).filter(has_to_move);
    let (able, too_old): (Vec<_>, Vec<_>) = behind.partition(|node| roster.can_follow_undo(node));
    let (ready, not_ready): (Vec<_>, Vec<_>) = able.into_iter().partition(|node| node.ready);
    let mut cost = format!("{} of {} nodes will reboot", ready.len(), roster.members.len());
    if !not_ready.is_empty() {
        cost += &format!(", and {} more once Ready, unless a rollback gets there first", not_ready.len());
    }
    cost += ".\nA pod without a controller stays on its node, and outlives the reboot only if it restarts.";
    cost += "\nThe spec stays as it is. Another image.ref, or a retry of the pool, ends the undo.";
    if !too_old.is_empty() {
        let names = text::some_of(&Vec::from_iter(too_old.iter().map(|node| &node.name)), NAMES_SHOWN);
        cost += &format!("\nThe agents of {names} are too old to follow it. For them, set spec.image.ref to {back}");
    }
    if roster.settings().is_some_and(|settings| settings.paused) {
        cost += &format!("\nNo node moves until the pause ends; see `kubectl bootc-rollout resume {}`.", pool.name);
    }
    (ready.len(), cost)
}

/// Where to go, and the `image.ref` that is left.
fn way_back(assessment: &Assessment, pool: &Pool, to: Option<&str>) -> Result<(Target, String)> {
    let name = &pool.name;
    // A tag that cannot be resolved is a rollout to undo as well.
    let Some(image) = pool.settings.as_ref().ok().and_then(|settings| settings.image.as_ref()) else {
        return Err(target(pool, "undo").err().context("the pool has no image")?);
    };
    ensure!(pool.status.observed_generation > 0, "the coordinator has not taken up pool {name} yet; is it running?");
    let back = image.at(destination(assessment, pool, to)?);
    let short = back.digest.short();
    match pool.undone() {
        Some(undone) if undone.from == back.digest.to_string() => {
            bail!("pool {name} has left {short}; to have it again, run `kubectl bootc-rollout retry pool/{name}`")
        }
        Some(_) if pool.digest() == Some(&back.digest) => bail!("pool {name} has been undone to {short} already"),
        _ => ensure!(pool.digest() != Some(&back.digest), "{short} is the target of pool {name} already"),
    }
    // An undo stays within the spec's repository.
    let reports = assessment.roster.members.iter().filter_map(|member| member.node.report.get());
    let deployed = reports.flat_map(|report| [&report.booted, &report.rollback]).flatten();
    let known =
        Vec::from_iter(deployed.filter_map(|it| it.parse::<Target>().ok()).filter(|it| it.digest == back.digest));
    if let Some(elsewhere) = known.first().filter(|_| known.iter().all(|it| it.repository != back.repository)) {
        bail!("{short} is from another repository than the pool's image; set spec.image.ref to {elsewhere}");
    }
    Ok((back, image.text.clone()))
}

fn destination(assessment: &Assessment, pool: &Pool, to: Option<&str>) -> Result<Digest> {
    let (name, ledger) = (&pool.name, &assessment.ledger);
    if let Some(start) = to {
        let is_meant =
            |it: &&Digest| it.to_string().starts_with(&format!("sha256:{}", start.trim_start_matches("sha256:")));
        let seen = Vec::from_iter(ledger.history.iter().filter_map(|it| it.digest.as_ref()?.parse().ok()));
        let known = std::collections::BTreeSet::from_iter(seen.iter().chain(&ledger.good).filter(is_meant));
        let digest = start.parse().ok().or(known.first().filter(|_| known.len() == 1).map(|it| (*it).clone()));
        let digest = digest.with_context(|| {
            format!("{start:?} is neither a digest nor the start of exactly one in the history of pool {name}")
        })?;
        ensure!(!ledger.is_halted(Some(&digest)), "pool {name} has halted on {}, and would again", digest.short());
        return Ok(digest);
    }
    let back = ledger.last_good(pool).with_context(|| match pool.digest() {
        Some(digest) => format!(
            "pool {name} has had no image before {} that all its Ready nodes ran; name one with --to",
            digest.short()
        ),
        None => format!("pool {name} has had no image that all its Ready nodes ran; name one with --to"),
    })?;
    // A person who has set an earlier image by hand must not be turned round, or taken two images back.
    let is_stalled = assessment.stall(&assessment.up_to_date(pool)).is_some();
    if let Some(digest) = pool.digest().filter(|_| ledger.is_going_back(pool, is_stalled)) {
        bail!("pool {name} is still on its way to {}; to go elsewhere, name a digest with --to", digest.short());
    }
    Ok(back.clone())
}
