//! The digest at which a tag is held. The ledger keeps it for a pool that is made anew, without its status.

use jiff::Timestamp;
use rollout_api::{Digest, Pool, Reported};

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
        let digest = status.undone.as_ref().map(|it| &it.from).or(status.target_digest.as_ref())?.parse().ok()?;
        Some(Self { reference: status.resolved_ref.clone().filter(|_| !image.follow)?, digest })
    }
}

/// An earlier pool's pin counts only while a node still runs it. Otherwise it could take them all back to an old image.
pub(crate) fn recall(cluster: &Cluster, pool: &Pool, now: Timestamp, plan: &mut Plan) -> Recalled {
    let image = pool.settings.as_ref().ok().filter(|it| it.target.is_none()).and_then(|it| it.image.as_ref());
    let stored = cluster.ledger_of(&pool.name);
    let Some((image, ledger)) = image.zip(stored.and_then(|it| it.ledger.as_ref().ok())) else {
        return Recalled::Nothing;
    };
    let Some(Pin { digest, .. }) = ledger.pin.as_ref().filter(|pin| pin.reference == image.text && !image.follow)
    else {
        return Recalled::Nothing;
    };
    let nodes = Vec::from_iter(cluster.nodes.iter().filter(|node| pool.selects(&node.labels) && !node.is_excluded()));
    let is_run = nodes.iter().any(|node| node.report.get().and_then(evidence::image).as_ref() == Some(digest));
    let is_unheard = |report: &Reported| report.get().is_none_or(|report| report.booted.is_none());
    if is_run || ledger.pool_uid == pool.uid {
        Recalled::At(digest.clone())
    } else if nodes.iter().any(|node| is_unheard(&node.report))
        && grace::is_recent(nodes.len(), pool.created, now, plan)
    {
        Recalled::Undecided
    } else {
        Recalled::Nothing
    }
}
