//! What the plan needs from outside the cluster's caches: tags, secrets, gates and pods.
//!
//! The plan asks, the driver finds out in its own time, and a later plan reads the answer.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use rollout_api::crd::Gate;
use rollout_api::settings::Image;
use rollout_api::status::{
    GATE_CLOSED, LookupErrors, OperationStatus, UP_TO_DATE, UnwellMember, WAITING_FOR_WORKLOADS,
};
use rollout_api::workload::Workload;
use rollout_api::{Digest, Pool, Version};

use crate::Plan;
use crate::quorum::Server;

const SECRET_INTERVAL: Duration = Duration::from_secs(30);
/// After a failure, so that a mended registry or secret is noticed soon.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
/// Longer than the time between two questions and the deadline of one together.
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
    /// Where do the pods of these run, and how? With none: may the coordinator ask that?
    Pods(Vec<Workload>),
    /// Which of these have an etcd or API server pod that is not well?
    ControlPlane(Vec<Server>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClosedGate {
    pub name: String,
    /// Otherwise it could not be answered.
    pub has_series: bool,
    pub why: String,
}

/// The nodes of a workload's pods. One that is only starting or stopping is in neither list.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    pub working: Vec<String>,
    /// With the time at which the pod was made.
    pub failing: Vec<(String, Timestamp)>,
}

pub type Placements = BTreeMap<Workload, Placement>;

/// What was known when a question was asked. Its answer carries this back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub generation: i64,
    /// After a restore of etcd, another spec can have the same generation.
    subject: u64,
    pub at: Timestamp,
    /// The version of the pool's last used slot.
    pub after: Version,
}

impl Stamp {
    pub(crate) fn new(pool: &Pool, at: Timestamp, after: Version) -> Self {
        Self { generation: pool.generation, subject: subject(pool), at, after }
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
        settings.image.as_ref().map(|image| (&image.text, &image.secret)).hash(&mut hasher);
        for Gate { name, prometheus, .. } in &settings.rules.gates {
            let secret = prometheus.secret_ref.as_ref().map(|it| &it.name);
            (name, &prometheus.url, &prometheus.query, secret).hash(&mut hasher);
        }
    }
    hasher.finish()
}

/// The pin of a tag that the pool's status says nothing of.
pub enum Recalled {
    Nothing,
    /// The nodes have yet to say what they run.
    Undecided,
    At(Digest),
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
    pub pods: Option<(Stamp, Result<Placements, String>)>,
    /// The error is the API server's refusal here too.
    pub control_plane: Option<(Stamp, Result<Vec<UnwellMember>, String>)>,
    /// Why the last write of the ledger failed, if it did.
    pub ledger: Option<String>,
    /// The same for a taint.
    pub taints: Option<String>,
}

impl Default for &Answers {
    fn default() -> Self {
        &Answers {
            tag: None,
            tag_pause: Duration::ZERO,
            secret: None,
            gates: None,
            pods: None,
            control_plane: None,
            ledger: None,
            taints: None,
        }
    }
}

impl Answers {
    /// For whoever is not the leading coordinator: the answers as far as the pool's status has them.
    pub fn stored_in(pool: &Pool, now: Timestamp) -> Self {
        let stamp = Stamp { generation: pool.status.observed_generation, ..Stamp::new(pool, now, Version::MAX) };
        let LookupErrors { tag, pull_secret, gates, ledger, workloads, taints, control_plane, control_plane_pods } =
            pool.status.lookup_errors.clone().unwrap_or_default();
        let says = |reason| pool.status.condition(UP_TO_DATE).is_some_and(|it| it.reason == reason);
        // Only a gate that cannot be answered lets a standstill run.
        let has_series = pool.status.standstill.as_ref().is_none_or(|standstill| standstill.since.is_none());
        let gates = Vec::from_iter(gates.into_iter().map(|why| ClosedGate { name: String::new(), has_series, why }));
        Self {
            tag: tag.map(|error| (stamp, Err(error))),
            tag_pause: Duration::ZERO,
            secret: Some((stamp, pull_secret.map_or(Ok(()), Err))),
            gates: (!says(GATE_CLOSED) || !gates.is_empty()).then_some((stamp, gates)),
            // Without the pods, only a status that waits for them shows a suspect to be open.
            pods: (!says(WAITING_FOR_WORKLOADS)).then(|| (stamp, Err(workloads.unwrap_or_default()))),
            control_plane: Some((stamp, control_plane_pods.map_or(Ok(control_plane), Err))),
            ledger,
            taints,
        }
    }

    /// For whoever has looked at the pods of the control plane, and at nothing else.
    pub fn of_control_plane(pool: &Pool, unwell: Vec<UnwellMember>, now: Timestamp) -> Self {
        Self { control_plane: Some((Stamp::new(pool, now, 0), Ok(unwell))), ..Self::default() }
    }
}

/// The answer, unless it is about another spec.
pub(crate) fn current<'a, T>(pool: &Pool, answer: &'a Option<(Stamp, T)>) -> Option<&'a (Stamp, T)> {
    answer.as_ref().filter(|(stamp, _)| stamp.is_about_same(&Stamp::new(pool, stamp.at, stamp.after)))
}

/// The same, unless it is too old to act on.
pub(crate) fn recent<'a, T>(pool: &Pool, answer: &'a Option<(Stamp, T)>, now: Timestamp) -> Option<&'a (Stamp, T)> {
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
            None => self.asks.push(Ask { pool_uid: pool.uid.clone(), stamp, question }),
        }
    }
}

/// The pool as it will be once its status says where its tag points and when its operation began.
pub fn complete<'a>(
    pool: &'a Pool,
    pin: Recalled,
    answers: &Answers,
    now: Timestamp,
    plan: &mut Plan,
) -> Cow<'a, Pool> {
    let Ok(settings) = &pool.settings else { return Cow::Borrowed(pool) };
    let stamp = Stamp::new(pool, now, 0);
    if let Some(name) = settings.image.as_ref().and_then(|image| image.secret.as_ref()) {
        let last = current(pool, &answers.secret);
        let interval = if matches!(last, Some((_, Ok(())))) { SECRET_INTERVAL } else { RETRY_INTERVAL };
        plan.ask(pool, stamp, last.map(|it| &it.0), interval, Question::Secret(name.clone()));
    }

    let mut status = pool.status.clone();
    // A tag is followed from the digest that it stood for.
    let undone = status.undone.take();
    status.target_digest = undone.as_ref().map(|it| it.from.clone()).or(status.target_digest);
    match settings.image.as_ref().filter(|image| image.reference.digest.is_none()) {
        None => (status.resolved_ref, status.available_digest) = (None, None),
        Some(image) => {
            let last = current(pool, &answers.tag);
            let found = last.and_then(|(_, result)| result.as_ref().ok()).map(ToString::to_string);
            let interval = if found.is_some() { image.poll_interval } else { image.poll_interval.min(RETRY_INTERVAL) };
            plan.ask(pool, stamp, last.map(|it| &it.0), interval.max(answers.tag_pause), Question::Tag(image.clone()));
            if let Recalled::At(digest) = &pin {
                (status.resolved_ref, status.target_digest) = (Some(image.text.clone()), Some(digest.to_string()));
            }
            let is_pinned = !image.follow && (settings.target.is_some() || matches!(pin, Recalled::At(_)));
            match found.filter(|_| !matches!(pin, Recalled::Undecided)) {
                Some(digest) if is_pinned => {
                    status.available_digest = Some(digest).filter(|it| Some(it) != status.target_digest.as_ref());
                }
                Some(digest) => {
                    (status.target_digest, status.available_digest) = (Some(digest), None);
                    status.resolved_ref = Some(image.text.clone());
                }
                None if settings.target.is_none() => status.available_digest = None,
                None => {}
            }
        }
    }
    status.undone = undone.filter(|it| pool.undone().is_some() && status.target_digest.as_ref() == Some(&it.from));
    status.target_digest = status.undone.as_ref().map(|it| it.to.clone()).or(status.target_digest);
    if status.target_digest != pool.status.target_digest {
        // A pool that depends on this one must not take them for a word on the new digest.
        status.conditions.iter_mut().for_each(|condition| condition.observed_generation = None);
    }
    status.operation = settings.operation.as_ref().map(|operation| {
        let known = status.operation.take().filter(|known| known.id == operation.id);
        known.unwrap_or_else(|| OperationStatus { id: operation.id.clone(), since: Time(now), finished: false })
    });
    if status == pool.status { Cow::Borrowed(pool) } else { Cow::Owned(pool.clone().with_status(status)) }
}
