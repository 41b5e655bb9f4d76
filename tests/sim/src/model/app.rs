//! The kinds of pod in the cluster.

use rollout_api::pod::Runs;
use rollout_api::workload::{Workload, fingerprint};
use rollout_cycle::pod::{Owner, Pod, PodId};

use crate::{Time, clock, secs};

pub const NAMESPACE: &str = "default";

/// A pod's label `app` is the name of its variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum App {
    /// A Deployment under the budget.
    Web,
    /// A Deployment whose pod can run only on the node that it first had. What breaks `Web` breaks it too.
    Pinned,
    /// A Deployment in `kube-system`, of a critical priority.
    Dns,
    /// A StatefulSet with a volume. It is slow to stop, and comes back under its name.
    Database,
    /// A Deployment with an emptyDir.
    Cache,
    /// A Deployment that tolerates the cordon, and comes back to the same node.
    Tolerant,
    /// Its eviction is refused until it is the last of its node's workload.
    LastToGo,
    /// It serves the volume of `Dns`. Its eviction is refused while that is on its node.
    Storage,
    /// It was deleted, and its container does not stop.
    Hung,
    /// A Job that finishes after some minutes.
    Job,
    Finished,
    Bare,
    /// A DaemonSet with a volume.
    Daemon,
    /// A DaemonSet that is Ready only while some pod of `Dns` is.
    Plugin,
    Static,
    /// Only its oldest replica is Ready, and the others stand by.
    Leader,
    /// It needs 70 s of the 300 s that its probes allow.
    Slow,
    /// It exits after every 80 s.
    Flaky,
    /// Deployments that are Ready nowhere.
    Broken(u8),
    /// Pinned Deployments that no image breaks.
    Tenant(u8),
    /// Another of those, whose pod something replaces if it is not Ready after 40 s.
    Churned,
}

impl App {
    /// Those that have their troubles on any image.
    pub const TROUBLED: [Self; 4] = [Self::Leader, Self::Slow, Self::Flaky, Self::Broken(0)];

    pub fn is_resident(self) -> bool {
        matches!(self, Self::Daemon | Self::Plugin | Self::Static)
    }

    /// Whether it is the application that bad images and `Trouble::AppDown` break.
    pub fn is_fragile(self) -> bool {
        matches!(self, Self::Web | Self::Pinned)
    }

    pub(super) fn is_pinned(self) -> bool {
        matches!(
            self,
            Self::Pinned | Self::Tolerant | Self::Tenant(_) | Self::Churned
        )
    }

    /// Whether its controller makes another pod as soon as one is told to stop.
    pub(super) fn is_replaced_at_once(self) -> bool {
        self.kind() == Some("Deployment")
            && !matches!(self, Self::LastToGo | Self::Storage | Self::Hung)
    }

    fn kind(self) -> Option<&'static str> {
        match self {
            Self::Job | Self::Finished | Self::Bare | Self::Static => None,
            Self::Daemon | Self::Plugin => Some("DaemonSet"),
            Self::Database => Some("StatefulSet"),
            _ => Some("Deployment"),
        }
    }

    fn namespace(self) -> &'static str {
        if self == Self::Dns {
            "kube-system"
        } else {
            NAMESPACE
        }
    }

    pub(super) fn workload(self) -> Option<Workload> {
        let name = format!("{} {}/{self:?}", self.kind()?, self.namespace());
        Some(Workload {
            id: fingerprint(&name),
            name: name.into(),
        })
    }

    /// `origin` is the host after which a pod with a lasting name is named.
    pub(super) fn pod(self, origin: usize, uid: String, now: Time) -> Pod {
        let app = format!("{self:?}");
        let keeps_name = matches!(self, Self::Database | Self::Static);
        let name = if keeps_name {
            format!("{app}-{origin}")
        } else {
            format!("{app}-{uid}")
        };
        let runs = Runs {
            created: clock(whole_seconds(now), Default::default()),
            allowed_start: secs(if self == Self::Slow { 300 } else { 0 }),
            ..Runs::default()
        };
        Pod {
            workload: self.workload().map(|workload| workload.id),
            runs: Some(runs).filter(|_| !matches!(self, Self::Finished | Self::Hung)),
            owner: match self {
                Self::Bare => Owner::Nobody,
                Self::Static => Owner::Static,
                Self::Daemon | Self::Plugin => Owner::DaemonSet { name: app.clone() },
                _ => Owner::Controller { uid: app.clone() },
            },
            finished: self == Self::Finished,
            is_critical: self == Self::Dns,
            has_empty_dir: self == Self::Cache,
            tolerates_cordon: self == Self::Tolerant || self.is_resident(),
            claims: Vec::from_iter(
                matches!(self, Self::Database | Self::Daemon).then(|| format!("data-{name}")),
            ),
            labels: [("app".into(), app)].into(),
            id: PodId {
                namespace: self.namespace().into(),
                name,
                uid,
            },
            ..Pod::default()
        }
    }
}

/// As the API server stores a time.
fn whole_seconds(time: Time) -> Time {
    secs(time.as_secs())
}
