//! The part of a pod that the decisions need.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use rollout_api::Version;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodId {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl fmt::Display for PodId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub id: PodId,
    pub version: Version,
    pub labels: BTreeMap<String, String>,
    pub owner: Owner,
    pub finished: bool,
    /// The grace period of a pod that is being deleted.
    pub terminating: Option<Duration>,
    pub has_empty_dir: bool,
    pub tolerates_cordon: bool,
    pub ready: bool,
    /// When the oldest of its running containers started, by the node's clock.
    pub started: Option<Timestamp>,
    /// The names of its PersistentVolumeClaims.
    pub claims: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Owner {
    #[default]
    Nobody,
    /// The kubelet runs it from a file.
    Static,
    DaemonSet {
        name: String,
    },
    Controller {
        uid: String,
    },
}

impl Pod {
    /// For a pod that belongs to its node: a name that it keeps when it is replaced.
    pub fn resident_name(&self) -> Option<String> {
        match &self.owner {
            Owner::Static => Some(format!("static pod {}", self.id)),
            Owner::DaemonSet { name } => Some(format!("DaemonSet {}/{name}", self.id.namespace)),
            Owner::Nobody | Owner::Controller { .. } => None,
        }
    }
}
