//! What the plan needs from outside the cluster's caches: tags, secrets, gates and the control plane's pods.
//!
//! The plan asks, the driver finds out in its own time, and a later plan reads the answer.

mod age;
mod complete;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use jiff::Timestamp;
use rollout_api::crd::Gate;
use rollout_api::settings::Image;
use rollout_api::status::{GATE_CLOSED, LookupErrors, UP_TO_DATE, UnwellMember};
use rollout_api::{Digest, Pool, Version};

pub use self::complete::{Recalled, complete};
use crate::Plan;
use crate::quorum::Server;

/// For how long an answer may be acted on. It is longer than the time between two questions and the
/// deadline of one together.
pub(crate) const VALID_FOR: Duration = Duration::from_secs(30);

/// A driver repeats no question of a kind for a pool while it is under way.
#[derive(Clone, Debug, PartialEq)]
pub struct Ask {
    pub pool_uid: String,
    pub stamp: Stamp,
    pub question: Question,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Question {
    /// Where does the image's tag point?
    Tag(Image),
    /// Is the pull secret of this name usable?
    Secret(String),
    /// Which of these gates are closed?
    Gates(Vec<Gate>),
    /// Which of these servers have an etcd or API server pod that is not well?
    ControlPlane(Vec<Server>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClosedGate {
    pub name: String,
    /// Its query has returned a series. If not, the gate is closed because the query could not be
    /// answered.
    pub has_series: bool,
    pub why: String,
}

/// What was known when a question was asked. Its answer carries this back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub generation: i64,
    /// A hash of what was asked about, as after a restore of etcd another spec can have the same
    /// generation.
    subject: u64,
    pub at: Timestamp,
    /// The version of the pool's last used slot.
    pub after: Version,
}

impl Stamp {
    pub(crate) fn new(pool: &Pool, at: Timestamp, after: Version) -> Self {
        Self {
            generation: pool.generation,
            subject: subject(pool),
            at,
            after,
        }
    }

    /// Whether both questions were about the same spec.
    pub fn is_about_same(&self, other: &Self) -> bool {
        (self.generation, self.subject) == (other.generation, other.subject)
    }
}

/// Stands for the parts of the spec that the questions are about.
fn subject(pool: &Pool) -> u64 {
    let mut hasher = DefaultHasher::new();
    if let Ok(settings) = &pool.settings {
        settings
            .image
            .as_ref()
            .map(|image| (&image.text, &image.secret))
            .hash(&mut hasher);
        for Gate {
            name, prometheus, ..
        } in &settings.rules.gates
        {
            let secret = prometheus.secret_ref.as_ref().map(|secret| &secret.name);
            (name, &prometheus.url, &prometheus.query, secret).hash(&mut hasher);
        }
    }
    hasher.finish()
}

/// The last answers for one pool. The texts go into its status.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answers {
    pub tag: Option<(Stamp, Result<Digest, String>)>,
    /// For how long a registry that is busy is left alone.
    pub tag_pause: Duration,
    pub secret: Option<(Stamp, Result<(), String>)>,
    pub gates: Option<(Stamp, Vec<ClosedGate>)>,
    /// The error is the API server's refusal.
    pub control_plane: Option<(Stamp, Result<Vec<UnwellMember>, String>)>,
    /// Why the last write of the ledger failed, if it did.
    pub ledger: Option<String>,
    /// Why the last write of a taint failed, if it did.
    pub taints: Option<String>,
}

impl Default for &Answers {
    fn default() -> Self {
        &Answers {
            tag: None,
            tag_pause: Duration::ZERO,
            secret: None,
            gates: None,
            control_plane: None,
            ledger: None,
            taints: None,
        }
    }
}

impl Answers {
    /// For whoever is not the leading coordinator: the answers as far as the pool's status has
    /// them.
    pub fn stored_in(pool: &Pool, now: Timestamp) -> Self {
        let stamp = Stamp {
            generation: pool.status.observed_generation,
            ..Stamp::new(pool, now, Version::MAX)
        };
        let LookupErrors {
            tag,
            pull_secret,
            gates,
            ledger,
            workloads: _,
            taints,
            control_plane,
            control_plane_pods,
        } = pool.status.lookup_errors.clone().unwrap_or_default();
        let has_reason = |reason| {
            pool.status
                .condition(UP_TO_DATE)
                .is_some_and(|condition| condition.reason == reason)
        };
        // Only a gate that cannot be answered lets a standstill run.
        let has_series = pool
            .status
            .standstill
            .as_ref()
            .is_none_or(|standstill| standstill.since.is_none());
        let gates = Vec::from_iter(gates.into_iter().map(|why| ClosedGate {
            name: String::new(),
            has_series,
            why,
        }));
        Self {
            tag: tag.map(|error| (stamp, Err(error))),
            tag_pause: Duration::ZERO,
            secret: Some((stamp, pull_secret.map_or(Ok(()), Err))),
            gates: if has_reason(GATE_CLOSED) && gates.is_empty() {
                None
            } else {
                Some((stamp, gates))
            },
            control_plane: Some((stamp, control_plane_pods.map_or(Ok(control_plane), Err))),
            ledger,
            taints,
        }
    }

    /// For whoever has looked at the pods of the control plane, and at nothing else.
    pub fn of_control_plane(pool: &Pool, unwell: Vec<UnwellMember>, now: Timestamp) -> Self {
        Self {
            control_plane: Some((Stamp::new(pool, now, 0), Ok(unwell))),
            ..Self::default()
        }
    }
}

/// The answer, unless it is about another spec.
pub(crate) fn current<'a, T>(
    pool: &Pool,
    answer: &'a Option<(Stamp, T)>,
) -> Option<&'a (Stamp, T)> {
    answer
        .as_ref()
        .filter(|(stamp, _)| stamp.is_about_same(&Stamp::new(pool, stamp.at, stamp.after)))
}

/// The answer, unless it is about another spec or is too old to act on.
pub(crate) fn recent<'a, T>(
    pool: &Pool,
    answer: &'a Option<(Stamp, T)>,
    now: Timestamp,
) -> Option<&'a (Stamp, T)> {
    current(pool, answer).filter(|(stamp, _)| stamp.at <= now && now < stamp.at + VALID_FOR)
}

impl Plan {
    /// Asks, unless `last` was asked less than `interval` ago.
    pub(crate) fn ask(
        &mut self,
        pool: &Pool,
        stamp: Stamp,
        last: Option<&Stamp>,
        interval: Duration,
        question: Question,
    ) {
        match last.filter(|last| last.at <= stamp.at && stamp.at < last.at + interval) {
            Some(last) => self.wake_at(last.at + interval),
            None => self.asks.push(Ask {
                pool_uid: pool.uid.clone(),
                stamp,
                question,
            }),
        }
    }
}
