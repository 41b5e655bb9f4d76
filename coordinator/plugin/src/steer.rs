//! The commands that set a pool's pace. They write annotations, which GitOps tools leave alone.

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use rollout_api::expedite::Expedite;
use rollout_api::status::{STALLED, UP_TO_DATE};
use rollout_api::{Digest, Pool, names};
use rollout_plan::versions;

use crate::change::{Change, annotate};
use crate::cluster::Cluster;

pub async fn pause(cluster: &Cluster, name: &str) -> Result<Change> {
    cluster.pool(name).await?;
    annotate(
        cluster,
        &cluster.apis.pools,
        name,
        names::PAUSED,
        Some("true"),
    )
    .await?;
    let message = format!(
        "Pool {name} is paused. A node that has already begun to reboot finishes; no other starts."
    );
    Ok(Change::of("rolloutpool", name, message))
}

pub async fn resume(cluster: &Cluster, name: &str) -> Result<Change> {
    let mut pool = cluster.pool(name).await?;
    let was_paused = pool.paused_by_annotation;
    if was_paused {
        pool = annotate(cluster, &cluster.apis.pools, name, names::PAUSED, None)
            .await?
            .into();
    }
    ensure!(
        !pool.settings.is_ok_and(|settings| settings.paused),
        "pool {name} is still paused by spec.rollout.paused; set that to false wherever the pool's manifest is kept"
    );
    if !was_paused {
        return Ok(Change::none(format!("Pool {name} was not paused.")));
    }
    Ok(Change::of(
        "rolloutpool",
        name,
        format!("Pool {name} is resumed."),
    ))
}

pub async fn expedite(
    cluster: &Cluster,
    name: &str,
    digest: Option<&str>,
    mut until: Timestamp,
) -> Result<Change> {
    let pool = cluster.pool(name).await?;
    ensure!(
        until > Timestamp::now(),
        "{until:.0} has passed; give a time in the future"
    );
    let digest = digest_to_expedite(&pool, digest)?;
    let what = match &pool.settings {
        Ok(settings) if settings.image.is_none() => "Each reboot".into(),
        _ => versions::revision(&pool.status, &digest.clone().into()),
    };
    // The coordinator ignores the very value that ended with the last rollout, so it has to differ.
    if pool.status.ended_expedite
        == Some(
            Expedite {
                digest: digest.clone(),
                until,
            }
            .to_string(),
        )
    {
        until -= SignedDuration::from_secs(1);
    }
    let value = Expedite { digest, until }.to_string();
    annotate(
        cluster,
        &cluster.apis.pools,
        name,
        names::EXPEDITE,
        Some(&value),
    )
    .await?;

    let mut message = format!(
        "{what} skips the windows, freezes, step pauses, dependsOn soaks and minimum age of pool \
         {name} until {until:.0}, or until the pool is done."
    );
    let mut steps = pool
        .settings
        .iter()
        .flat_map(|settings| &settings.rules.steps);
    if steps.any(|step| step.needs_approval) {
        message += &format!(
            " A step with an approval still waits for `kubectl bootc-rollout approve {name}`."
        );
    }
    Ok(Change::of("rolloutpool", name, message))
}

/// The target, or the tag's newest digest if `minAge` holds that back. Where either could be meant,
/// the person has to say which.
fn digest_to_expedite(pool: &Pool, given: Option<&str>) -> Result<Digest> {
    let status = &pool.status;
    let newest = status
        .available_digest
        .as_ref()
        .filter(|_| status.next_image.is_some());
    let newest: Option<Digest> = newest.and_then(|digest| digest.parse().ok());
    let target = pool.expedite_subject();
    if let Some(given) = given {
        let start = format!("sha256:{}", given.trim_start_matches("sha256:"));
        let mut known = target
            .into_iter()
            .chain(newest)
            .filter(|digest| digest.to_string().starts_with(&start));
        return match (known.next(), known.next()) {
            (Some(digest), None) => Ok(digest),
            _ => start.parse().ok().with_context(|| {
                format!("--digest: {given:?} is no whole digest, nor the start of one that `status` shows")
            }),
        };
    }
    let is_true = |kind| {
        status
            .condition(kind)
            .is_some_and(|condition| condition.status == "True")
    };
    match (target, newest) {
        (Some(target), Some(newest)) if !is_true(UP_TO_DATE) && !is_true(STALLED) => bail!(
            "pool {} is not done with {}, and {} waits for image.minAge; name one of them with --digest",
            pool.name,
            target.short(),
            newest.short()
        ),
        (target, newest) => newest.or(target).ok_or_else(|| no_target(pool, "expedite")),
    }
}

pub async fn cancel_expedite(cluster: &Cluster, name: &str) -> Result<Change> {
    cluster.pool(name).await?;
    annotate(cluster, &cluster.apis.pools, name, names::EXPEDITE, None).await?;
    Ok(Change::of(
        "rolloutpool",
        name,
        format!("Pool {name} keeps to its windows and step pauses."),
    ))
}

pub async fn approve(cluster: &Cluster, name: &str) -> Result<Change> {
    let pool = cluster.pool(name).await?;
    let (Some(value), Some(index), Some(revision)) =
        (pool.approval(), pool.step(), pool.revision())
    else {
        bail!(
            "pool {name} is in no step that needs approval; see `kubectl bootc-rollout status {name}`"
        );
    };
    let step = index + 1;
    ensure!(
        pool.steps()
            .is_some_and(|steps| steps.healthy_since.is_some()),
        "the nodes of step {step} of pool {name} are not all updated and healthy yet, so there is nothing to approve"
    );
    annotate(
        cluster,
        &cluster.apis.pools,
        name,
        names::APPROVE,
        Some(&value),
    )
    .await?;
    let revision = versions::revision(&pool.status, revision);
    let message = format!(
        "Step {step} of pool {name} is approved for {revision}. More nodes start now, or once the step's pause is over."
    );
    Ok(Change::of("rolloutpool", name, message))
}

/// The error of the command `verb`, for a pool that has no target image.
pub fn no_target(pool: &Pool, verb: &str) -> anyhow::Error {
    match pool.why_no_revision() {
        Some(why) => anyhow!("cannot {verb} pool {} while it waits for {why}", pool.name),
        None => anyhow!(
            "pool {} names no image, so there is nothing to {verb}",
            pool.name
        ),
    }
}
