//! What the agent and the coordinator must agree on. Nothing here does I/O.

pub mod action;
pub mod bootstrap;
pub mod crd;
pub mod credentials;
pub mod expedite;
pub mod freeze;
pub mod halt;
pub mod image;
pub mod level;
pub mod membership;
pub mod names;
pub mod node;
pub mod pace;
pub mod pod;
pub mod pool;
pub mod report;
pub mod retry;
pub mod revision;
pub mod rules;
pub mod settings;
pub mod shared_limit;
pub mod slot;
pub mod status;
mod steps;
pub mod text;
pub mod undo;
pub mod window;
pub mod workload;

pub use crd::RolloutPool;
pub use image::{Digest, Target};
pub use node::NodeView;
pub use pod::PodView;
pub use pool::Pool;
pub use report::{Fault, Phase, Reason, Report, Reported};
pub use retry::Retry;
pub use revision::Revision;
pub use settings::Settings;
pub use slot::Slot;
pub use status::PoolStatus;

/// An object's `resourceVersion`. Every API server issues these as rising integers.
pub type Version = u64;

/// Reads a `resourceVersion`. An unreadable one becomes 0, and no write is made on that.
pub fn version(text: Option<&str>) -> Version {
    text.and_then(|text| text.parse().ok()).unwrap_or(0)
}
