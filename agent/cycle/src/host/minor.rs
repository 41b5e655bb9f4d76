//! Versions of Kubernetes, as far as they decide what may run together.

use serde::{Deserialize, Serialize};

/// The first two numbers of a version.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display,
)]
#[display("{_0}.{_1}")]
pub struct Minor(pub u32, pub u32);

impl Minor {
    /// That of a version such as `v1.32.3+k3s1`.
    pub fn of(version: &str) -> Option<Self> {
        let mut numbers = version.trim_start_matches('v').split('.');
        Some(Self(
            numbers.next()?.parse().ok()?,
            numbers.next()?.parse().ok()?,
        ))
    }

    /// `None` if `earlier` is later, or has another major.
    pub fn minors_after(self, earlier: Self) -> Option<u32> {
        self.1
            .checked_sub(earlier.1)
            .filter(|_| self.0 == earlier.0)
    }
}

/// The staged image brings another minor of the kubelet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kubelet {
    pub from: Option<Minor>,
    pub to: Minor,
    /// The same program is the API server on other nodes, as with k3s.
    pub comes_with_server: bool,
}
