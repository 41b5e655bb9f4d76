//! The digest at which a tag is held. The ledger keeps it for a pool that is made anew, without its
//! status.

use jiff::Timestamp;
use rollout_api::{Digest, Pool, Reported, Settings};

use crate::lookups::Recalled;
use crate::{Cluster, Plan, evidence, grace};

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Pin {
    reference: String,
    digest: Digest,
}

impl Pin {
    pub(crate) fn of(pool: &Pool) -> Option<Self> {
        let (image, status) = (pool.settings.as_ref().ok()?.image.as_ref()?, &pool.status);
        let digest = status
            .undone
            .as_ref()
            .map(|undone| &undone.from)
            .or(status.target_digest.as_ref())?
            .parse()
            .ok()?;
        Some(Self {
            reference: status.resolved_ref.clone().filter(|_| !image.follow)?,
            digest,
        })
    }
}

/// The pin that the ledger has for a pool whose status has none. An earlier pool's pin counts only
/// while a node still runs its digest. Otherwise it could take all nodes back to an old image.
pub(crate) fn recall(cluster: &Cluster, pool: &Pool, now: Timestamp, plan: &mut Plan) -> Recalled {
    let Ok(Settings {
        image: Some(image),
        target: None,
        ..
    }) = &pool.settings
    else {
        return Recalled::Nothing;
    };
    let Some(ledger) = cluster
        .ledger_of(&pool.name)
        .and_then(|stored| stored.ledger.as_ref().ok())
    else {
        return Recalled::Nothing;
    };
    let Some(Pin { reference, digest }) = &ledger.pin else {
        return Recalled::Nothing;
    };
    if *reference != image.text || image.follow {
        return Recalled::Nothing;
    }
    let nodes = Vec::from_iter(
        cluster
            .nodes
            .iter()
            .filter(|node| pool.selects(&node.labels) && !node.is_excluded()),
    );
    let is_run_by_a_node = nodes
        .iter()
        .any(|node| node.report.get().and_then(evidence::image).as_ref() == Some(digest));
    let names_no_image =
        |report: &Reported| report.get().is_none_or(|report| report.booted.is_none());
    if is_run_by_a_node || ledger.pool_uid == pool.uid {
        Recalled::At(digest.clone())
    } else if nodes.iter().any(|node| names_no_image(&node.report))
        && grace::is_recent(nodes.len(), pool.created, now, plan)
    {
        Recalled::Undecided
    } else {
        Recalled::Nothing
    }
}
