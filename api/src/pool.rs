//! A pool as the decisions see it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::core::{DynamicObject, ObjectMeta, Selector, SelectorExt};

use crate::crd::RolloutPoolSpec;
use crate::{Digest, PoolStatus, Settings, Slot, Target, Version, names, settings};

#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub name: String,
    pub uid: String,
    pub version: Version,
    pub generation: i64,
    pub created: Timestamp,
    /// A pool that is being deleted counts as gone.
    pub deleting: bool,
    pub retry: Option<String>,
    /// `None` if the selector is invalid.
    pub selector: Option<Selector>,
    /// The error names the field that is wrong.
    pub settings: Result<Settings, String>,
    pub status: PoolStatus,
}

impl Pool {
    pub fn new(meta: &ObjectMeta, spec: Result<&RolloutPoolSpec, String>, status: PoolStatus) -> Self {
        Self {
            name: meta.name.clone().unwrap_or_default(),
            uid: meta.uid.clone().unwrap_or_default(),
            version: crate::version(meta.resource_version.as_deref()),
            generation: meta.generation.unwrap_or_default(),
            created: meta.creation_timestamp.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0),
            deleting: meta.deletion_timestamp.is_some(),
            retry: meta.annotations.as_ref().and_then(|annotations| annotations.get(names::RETRY)).cloned(),
            selector: spec.as_ref().ok().and_then(|spec| settings::selector("", &spec.node_selector).ok()),
            settings: spec.and_then(Settings::new),
            status,
        }
    }

    pub fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        !self.deleting && self.selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }

    pub fn target(&self) -> Option<&Target> {
        self.settings.as_ref().ok()?.target.as_ref()
    }

    /// What the pool wants of each member now.
    pub fn revision(&self) -> Option<&Digest> {
        self.target().map(|target| &target.digest)
    }

    /// Whether `slot` was made for this pool, and not for an earlier one of the same name.
    pub fn owns(&self, slot: &Slot) -> bool {
        slot.pool == self.name && slot.pool_uid.as_ref() == Some(&self.uid)
    }
}

/// Pools are fetched untyped, so that one this version cannot read is invalid and does not hide the others.
impl From<DynamicObject> for Pool {
    fn from(object: DynamicObject) -> Self {
        let spec: Result<RolloutPoolSpec, _> = serde_path_to_error::deserialize(&object.data["spec"]);
        let status = serde_json::from_value(object.data["status"].clone()).unwrap_or_default();
        Self::new(&object.metadata, spec.as_ref().map_err(|error| format!("spec.{error}")), status)
    }
}
