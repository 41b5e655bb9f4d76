//! `undo`: back to the last good image. It is the one command that writes a pool's spec.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use rollout_api::{Digest, NodeView, Pool, Slot, Target};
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
    let back = way_back(own, &pool, to.as_deref())?;

    let behind = own.roster.members.iter().map(|member| member.node);
    let behind = behind.filter(|node| {
        node.report.get().is_none_or(|report| {
            report.phase == rollout_api::Phase::Rebooting || evidence::image(report).as_ref() != Some(&back.digest)
        })
    });
    let (now, later): (Vec<_>, Vec<_>) = behind.partition(|node| node.ready);
    let mut cost = format!("{} of {} nodes will reboot", now.len(), own.roster.members.len());
    if !later.is_empty() {
        cost += &format!(", and {} more once Ready, unless a rollback gets there first", later.len());
    }
    let git = match pool.is_from_git {
        true => format!("\nGit keeps this pool, and will revert this: pause it, and commit spec.image.ref: {back}"),
        false => "\nIf a GitOps tool keeps this pool, set spec.image.ref there too.".into(),
    };
    let (reboots, generation) =
        (Some(now.len()), (pool.uid.clone(), pool.generation, pool.digest().map(Digest::to_string)));
    let version = pool.status.version_of(&back.digest.to_string()).map(|it| format!(" ({it})")).unwrap_or_default();
    let outcome = format!("{back}{version}: {cost}.{git}");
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
        let edit = json!({"metadata": {"resourceVersion": version}, "spec": {"image": {"ref": back.to_string()}}});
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

fn way_back(assessment: &Assessment, pool: &Pool, to: Option<&str>) -> Result<Target> {
    let (name, ledger) = (&pool.name, &assessment.ledger);
    // A tag that cannot be resolved is a rollout to undo as well.
    let Some(image) = pool.settings.as_ref().ok().and_then(|settings| settings.image.as_ref()) else {
        return Err(target(pool, "undo").err().context("the pool has no image")?);
    };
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
        return Ok(image.at(digest));
    }
    let back = ledger.last_good(pool).with_context(|| match pool.digest() {
        Some(digest) => format!(
            "pool {name} has had no image before {} that all its Ready nodes ran; name one with --to",
            digest.short()
        ),
        None => format!("pool {name} has had no image that all its Ready nodes ran; name one with --to"),
    })?;
    // A second undo must not turn the first one round, or go two images back.
    let is_stalled = assessment.stall(&assessment.up_to_date(pool)).is_some();
    if let Some(digest) = pool.digest().filter(|_| ledger.is_going_back(pool, is_stalled)) {
        bail!("pool {name} is still on its way to {}; to go elsewhere, name a digest with --to", digest.short());
    }
    Ok(image.at(back.clone()))
}
