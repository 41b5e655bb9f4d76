//! How a person asks for another try.

use serde::{Deserialize, Serialize};

/// The values of the retry annotation, or of the reboot annotation, on a pool and on one of its
/// Nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Retry {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
}

impl Retry {
    pub fn of(pool: &crate::Pool, node: &crate::NodeView) -> Self {
        Self {
            pool: pool.retry.clone(),
            node: node.annotations.get(crate::names::RETRY).cloned(),
        }
    }

    pub fn of_reboots(pool: &crate::Pool, node: &crate::NodeView) -> Self {
        Self {
            pool: pool.reboot.clone(),
            node: node.annotations.get(crate::names::REBOOT).cloned(),
        }
    }

    /// Whether a person has asked since `seen`. Removing an annotation asks for nothing.
    pub fn asked_since(&self, seen: &Self) -> bool {
        (self.pool.is_some() && self.pool != seen.pool)
            || (self.node.is_some() && self.node != seen.node)
    }

    pub fn is_empty(&self) -> bool {
        self.pool.is_none() && self.node.is_none()
    }
}
