//! What a pool would do, before it does anything.

mod members;
mod notes;
mod rehearsal;

use std::collections::BTreeMap;

use jiff::Timestamp;
use rollout_api::report::MESSAGE_LIMIT;
use rollout_api::text::plain;
use rollout_api::{Pool, PoolStatus, Settings};
use rollout_plan::lookups::{self, Recalled};
use rollout_plan::quorum::{self, ServerPod};
use rollout_plan::words::Words;
use rollout_plan::{Cluster, Plan, assess};
use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    pub pool: String,
    pub image: Option<String>,
    pub operation: Option<String>,
    pub members: usize,
    /// Members that need no reboot.
    pub unchanged: Vec<String>,
    /// Members that would take a slot, if nothing blocked them.
    pub changing: Vec<String>,
    /// Whether some of `changing` may turn out to need no reboot: the tag is not resolved yet, or
    /// they do not report yet.
    pub is_upper_bound: bool,
    /// The first rounds, in the order in which the nodes go if all are staged.
    pub groups: Vec<Group>,
    /// What the pool as a whole would wait for.
    pub waits: Vec<String>,
    /// What the forecast has to assume.
    pub notes: Vec<String>,
    pub blockers: Vec<Blocker>,
    /// The nodes that would change without every layer of protection, by the reason.
    pub unprotected: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    pub nodes: Vec<String>,
    pub control_plane: bool,
    pub zone: Option<String>,
    /// Counted from 1.
    pub step: Option<usize>,
    /// The pause that follows, in seconds.
    pub pause: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Blocker {
    pub node: String,
    pub reason: String,
    pub message: String,
}

impl Blocker {
    pub fn new(node: &str, reason: &str, message: &str) -> Self {
        Self {
            node: node.into(),
            reason: reason.into(),
            message: plain(message, MESSAGE_LIMIT),
        }
    }
}

/// What `proposed` would do, once it and the pools of `applied` had replaced the `stored` pools of
/// the same names. The error says why `proposed` is invalid.
pub fn of(
    stored: &Cluster,
    server_pods: &[ServerPod],
    applied: &[Pool],
    proposed: &Pool,
    now: Timestamp,
) -> Result<Forecast, String> {
    let settings = proposed.settings.as_ref().map_err(Clone::clone)?;
    let mut forecast = Forecast {
        pool: proposed.name.clone(),
        image: settings.image.as_ref().map(|image| image.text.clone()),
        operation: settings
            .operation
            .as_ref()
            .map(|operation| operation.id.clone()),
        ..Forecast::default()
    };
    let pool = &with_revision(proposed, settings, now, &mut forecast.notes);
    let kept = stored
        .pools
        .iter()
        .copied()
        .filter(|old| applied.iter().all(|new| new.name != old.name));
    let others = kept.chain(applied).filter(|other| other.name != pool.name);
    let cluster = Cluster {
        pools: others.chain([pool]).collect(),
        ..stored.clone()
    };
    let assessments = assess(&cluster, now, &mut Plan::default());
    let assessment = assessments
        .iter()
        .find(|assessment| assessment.roster.name == pool.name && assessment.roster.pool.is_some())
        .ok_or("the pool is being deleted")?;
    if let Some(error) = assessment.offer.invalid() {
        return Err(error.clone());
    }

    members::add_to(&mut forecast, stored, assessment, pool, settings);
    forecast
        .notes
        .extend(notes::about_selector(&cluster, &assessment.roster, pool));
    if let Some(undone) = pool.undone() {
        forecast.notes.push(format!(
            "The pool has gone back from {}, so this plan is for its last good image",
            plain(&undone.reference, MESSAGE_LIMIT)
        ));
    }
    if forecast.changing.is_empty() {
        return Ok(forecast);
    }

    let words = Words {
        assessment,
        pool,
        has_plugin: true,
    };
    forecast.waits = notes::waits(words, settings, now);
    forecast.waits.extend(notes::age(stored, proposed));
    forecast
        .waits
        .extend(notes::shared_limit_in_use(&assessments, pool));
    forecast
        .notes
        .extend(notes::out_of_service(assessment, pool));
    let servers = quorum::servers(cluster.nodes.iter().copied());
    forecast
        .notes
        .extend(notes::api_outage(&servers, &forecast.changing));
    forecast
        .notes
        .extend(notes::remediation(&cluster, &forecast.changing));
    let unwell = quorum::with_unwell_pods(&servers, server_pods);
    rehearsal::run(
        &cluster,
        &assessment.roster,
        pool,
        unwell,
        now,
        &mut forecast,
    );
    forecast.notes.extend(notes::last_probation(pool, settings));
    Ok(forecast)
}

/// The pool once its new tag is resolved. That ends the undo of the image before.
pub(crate) fn with_tag_at(pool: Pool, tag: &str, digest: String) -> Pool {
    let status = PoolStatus {
        resolved_ref: Some(tag.into()),
        target_digest: Some(digest),
        undone: None,
        ..pool.status.clone()
    };
    pool.with_status(status)
}

/// The pool as it would be once the coordinator had taken it up. A tag that is not resolved yet
/// gets a digest that no node runs.
fn with_revision(
    pool: &Pool,
    settings: &Settings,
    now: Timestamp,
    notes: &mut Vec<String>,
) -> Pool {
    let mut pool = pool.clone();
    if let Some(image) = &settings.image
        && settings.target.is_none()
    {
        if pool.status.next_image.is_none() {
            notes.push(format!(
                "{} is not resolved yet; a node that already runs what it points to will not reboot",
                image.text
            ));
        }
        let unknown = format!("sha256:{}", "0".repeat(64));
        pool = with_tag_at(pool, &image.text, unknown);
    }
    lookups::complete(
        &Cluster::default(),
        &pool,
        Recalled::Nothing,
        now,
        &mut Plan::default(),
    )
    .into_owned()
}
