//! How a slot is written in a Lease.

use k8s_openapi::api::coordination::v1::Lease;
use kube::Resource;
use serde_json::{Value, json};

use super::{Clock, DegradedMark, Holder, Slot, Terms};
use crate::{RolloutPool, names};

const REVISION: &str = "bootc-rollout.dev/revision";
const SINGLE_USE: &str = "bootc-rollout.dev/single-use";
const ZONE: &str = "bootc-rollout.dev/only-zone";
const NODE: &str = "bootc-rollout.dev/only-node";
const ONLY_SCHEDULABLE: &str = "bootc-rollout.dev/only-schedulable";
const SHARED_LIMIT: &str = "bootc-rollout.dev/shared-limit";
const INTERRUPTED: &str = "bootc-rollout.dev/interrupted";
const FAILS_ELSEWHERE: &str = "bootc-rollout.dev/fails-elsewhere";
const TRIAL: &str = "bootc-rollout.dev/trial";
const NEW_NODE: &str = "bootc-rollout.dev/for-new-node";
const SPENT_BY: &str = "bootc-rollout.dev/spent-by";
const HOLDER_UID: &str = "bootc-rollout.dev/holder-uid";
const COMMITTED: &str = "bootc-rollout.dev/committed";
const DEGRADED: &str = "bootc-rollout.dev/degraded";
const DEGRADED_AFTER: &str = "bootc-rollout.dev/degraded-after-retry";
const WITHDRAWN: &str = "bootc-rollout.dev/withdrawn";
const REOFFERED: &str = "bootc-rollout.dev/reoffered";
const CLOCK: &str = "bootc-rollout.dev/clock";
const REFUSAL: &str = "bootc-rollout.dev/refusal";
const FENCE: &str = "bootc-rollout.dev/fence";

impl Slot {
    /// Reads whatever the Lease holds. A mark counts by its presence, so damage never opens a slot.
    /// `pool` is empty for a Lease that is no slot.
    pub fn from_lease(lease: Lease) -> Self {
        let meta = lease.metadata;
        let name = meta.name.unwrap_or_default();
        let annotations = meta.annotations.unwrap_or_default();
        let mut labels = meta.labels.unwrap_or_default();
        let get = |key: &str| annotations.get(key).cloned();
        let owner = meta
            .owner_references
            .into_iter()
            .flatten()
            .find(|owner| owner.kind == RolloutPool::kind(&()));
        let pool = (owner.as_ref().map(|owner| owner.name.clone()))
            .or_else(|| labels.remove(names::POOL))
            .or_else(|| Some(name.rsplit_once("-slot-")?.0.to_owned()));
        let holder = lease
            .spec
            .and_then(|spec| spec.holder_identity)
            .filter(|holder| !holder.is_empty());
        let (ours, other_finalizers): (Vec<_>, _) = meta
            .finalizers
            .into_iter()
            .flatten()
            .partition(|finalizer| finalizer == names::HELD);
        Self {
            name,
            version: crate::version(meta.resource_version.as_deref()),
            pool: pool.unwrap_or_default(),
            pool_uid: owner.map(|owner| owner.uid),
            revision: get(REVISION).and_then(|text| text.parse().ok()),
            terms: Terms {
                single_use: annotations.contains_key(SINGLE_USE),
                zone: get(ZONE).and_then(|text| {
                    text.split_once('=')
                        .map(|(key, value)| (key.into(), value.into()))
                }),
                node: get(NODE),
                only_schedulable: get(ONLY_SCHEDULABLE),
                shared_limit: get(SHARED_LIMIT),
                trial: get(TRIAL).map(|text| text.parse().unwrap_or(0)),
                for_new_node: get(NEW_NODE).is_some_and(|text| text == "true"),
            },
            next: labels.remove(names::NEXT),
            spent_by: get(SPENT_BY),
            holder: holder.map(|name| Holder {
                name,
                uid: get(HOLDER_UID),
            }),
            committed: get(COMMITTED),
            degraded: get(DEGRADED).map(|reason| DegradedMark {
                reason: reason.as_str().into(),
                retry: get(DEGRADED_AFTER)
                    .and_then(|text| serde_json::from_str(&text).ok())
                    .unwrap_or_default(),
            }),
            withdrawn: get(WITHDRAWN),
            reoffered: annotations.contains_key(REOFFERED),
            clock: get(CLOCK).and_then(|text| Clock::parse(&text)),
            interrupted: annotations.contains_key(INTERRUPTED),
            fails_elsewhere: get(FAILS_ELSEWHERE)
                .map(|text| text.split(',').map(String::from).collect())
                .unwrap_or_default(),
            refusal: get(REFUSAL),
            fence: get(FENCE).and_then(|text| text.parse().ok()),
            terminating: meta.deletion_timestamp.is_some(),
            release_asked: annotations
                .get(names::RELEASE)
                .is_some_and(|value| !names::is_off(value)),
            other_finalizers,
            protected: !ours.is_empty(),
        }
    }

    /// The Lease to create for a new slot.
    pub fn to_lease(&self) -> Lease {
        let mut lease = Lease::default();
        let meta = &mut lease.metadata;
        meta.name = Some(self.name.clone());
        let next = self.next.clone().map(|uid| (names::NEXT.to_owned(), uid));
        meta.labels = Some(
            [(names::POOL.to_owned(), self.pool.clone())]
                .into_iter()
                .chain(next)
                .collect(),
        );
        let annotations = self.annotations();
        let present = annotations.as_object().into_iter().flatten();
        meta.annotations = Some(
            present
                .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into())))
                .collect(),
        );
        let mut pool = RolloutPool::new(&self.pool, Default::default());
        pool.metadata.uid.clone_from(&self.pool_uid);
        meta.owner_references = pool.controller_owner_ref(&()).map(|owner| vec![owner]);
        lease
    }

    /// The merge patch that makes the Lease say what this slot says, if it is still at `version`.
    pub fn to_patch(&self) -> Value {
        let mut finalizers: Vec<&str> = self.other_finalizers.iter().map(String::as_str).collect();
        if self.protected {
            finalizers.push(names::HELD);
        }
        // The API server takes a resourceVersion of "0" for "unconditional".
        let version = self.version.max(1).to_string();
        let mut metadata = json!({"resourceVersion": version, "annotations": self.annotations(), "finalizers": finalizers});
        metadata["labels"] = json!({names::NEXT: self.next});
        // This clears the managed fields. They would be half of every list of slots, and much of
        // the API server's work on a write.
        metadata["managedFields"] = json!([{}]);
        json!({"metadata": metadata, "spec": {"holderIdentity": self.holder.as_ref().map(|holder| &holder.name)}})
    }

    /// The slot's annotations, with null for each that is absent.
    fn annotations(&self) -> Value {
        let retry = self
            .degraded
            .as_ref()
            .map(|mark| &mark.retry)
            .filter(|retry| !retry.is_empty());
        let mut annotations = json!({
            REVISION: self.revision,
            SINGLE_USE: flag(self.terms.single_use),
            ZONE: self.terms.zone.as_ref().map(|(key, value)| format!("{key}={value}")),
            NODE: self.terms.node,
            ONLY_SCHEDULABLE: self.terms.only_schedulable,
            SHARED_LIMIT: self.terms.shared_limit,
            INTERRUPTED: flag(self.interrupted),
            FAILS_ELSEWHERE: Some(self.fails_elsewhere.join(",")).filter(|text| !text.is_empty()),
            TRIAL: self.terms.trial.map(|number| number.to_string()),
            NEW_NODE: flag(self.terms.for_new_node),
            SPENT_BY: self.spent_by,
            HOLDER_UID: self.holder.as_ref().and_then(|holder| holder.uid.as_ref()),
            COMMITTED: self.committed,
            DEGRADED: self.degraded.as_ref().map(|mark| &mark.reason),
            DEGRADED_AFTER: retry.map(|retry| json!(retry).to_string()),
            WITHDRAWN: self.withdrawn,
            REOFFERED: flag(self.reoffered),
            CLOCK: self.clock.map(|clock| format!("{:?} {}", clock.deadline, clock.since)),
            REFUSAL: self.refusal,
            FENCE: self.fence.map(|fence| fence.to_string()),
        });
        if !self.release_asked {
            annotations[names::RELEASE] = Value::Null;
        }
        annotations
    }
}

/// The value of an annotation that counts by its presence.
fn flag(is_set: bool) -> Option<&'static str> {
    if is_set { Some("true") } else { None }
}

impl Clock {
    fn parse(text: &str) -> Option<Self> {
        let (deadline, since) = text.split_once(' ')?;
        Some(Self {
            deadline: deadline.parse().ok()?,
            since: since.parse().ok()?,
        })
    }
}
