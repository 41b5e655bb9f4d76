//! What a pool would do, before it does anything.

mod rehearsal;

use std::collections::BTreeMap;

use jiff::Timestamp;
use rollout_api::crd::FailurePolicy;
use rollout_api::report::MESSAGE_LIMIT;
use rollout_api::text::{self, plain};
use rollout_api::window::State;
use rollout_api::{Digest, NodeView, Phase, Pool, PoolStatus, Report, Reported, Settings, membership};
use rollout_cycle::host::Gap;
use rollout_cycle::protection;
use rollout_plan::health::NodeState;
use rollout_plan::lookups::{self, Answers, Recalled};
use rollout_plan::quorum::{self, Server, ServerPod};
use rollout_plan::{Assessment, Cluster, Plan, assess, news, words};
use rollout_view::overview::fault;
use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    pub pool: String,
    pub image: Option<String>,
    pub operation: Option<String>,
    pub members: usize,
    /// Members that need no reboot.
    pub unchanged: Vec<String>,
    /// Members that would take a slot, if nothing blocked them.
    pub changing: Vec<String>,
    /// Some of those may turn out to need none: the tag is not resolved yet, or they do not report yet.
    pub is_upper_bound: bool,
    /// The first rounds, in the order in which the nodes go if all are staged.
    pub groups: Vec<Group>,
    /// What the pool as a whole would wait for.
    pub waits: Vec<String>,
    /// What the forecast has to assume.
    pub notes: Vec<String>,
    pub blockers: Vec<Blocker>,
    /// The nodes that would change without every layer of protection, by the reason.
    pub unprotected: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    pub nodes: Vec<String>,
    pub control_plane: bool,
    pub zone: Option<String>,
    /// Counted from 1.
    pub step: Option<usize>,
    /// The pause that follows, in seconds.
    pub pause: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Blocker {
    pub node: String,
    pub reason: String,
    pub message: String,
}

impl Blocker {
    pub fn new(node: &str, reason: &str, message: &str) -> Self {
        Self { node: node.into(), reason: reason.into(), message: plain(message, MESSAGE_LIMIT) }
    }
}

/// What `proposed` would do once it and the other pools of `applied` had taken the place of those of their names.
/// The error says why it is invalid.
pub fn of(
    stored: &Cluster,
    server_pods: &[ServerPod],
    applied: &[Pool],
    proposed: &Pool,
    now: Timestamp,
) -> Result<Forecast, String> {
    let settings = proposed.settings.as_ref().map_err(Clone::clone)?;
    let mut forecast = Forecast {
        pool: proposed.name.clone(),
        image: settings.image.as_ref().map(|image| image.text.clone()),
        operation: settings.operation.as_ref().map(|operation| operation.id.clone()),
        ..Forecast::default()
    };
    let pool = &with_revision(proposed, settings, now, &mut forecast.notes);
    let kept = stored.pools.iter().copied().filter(|old| applied.iter().all(|new| new.name != old.name));
    let others = kept.chain(applied).filter(|other| other.name != pool.name);
    let cluster = Cluster { pools: others.chain([pool]).collect(), ..stored.clone() };
    let assessed = assess(&cluster, now, &mut Plan::default());
    let away = away_under_shared_limit(&assessed, pool);
    let own = assessed.into_iter().find(|it| it.roster.name == pool.name && it.roster.pool.is_some());
    let Assessment { roster, findings, offer, .. } = own.ok_or("the pool is being deleted")?;
    if let Some(error) = offer.invalid {
        return Err(error);
    }

    let mut unheard = 0;
    for (member, state) in findings.of(&roster) {
        let (node, name) = (member.node, &member.node.name);
        let was_in_a_pool = membership::pool_of(node, None, stored.pools.iter().copied()).is_some();
        let problem = findings.problems.iter().find(|problem| problem.node == name);
        let mut block = |reason: &str, why: &str| forecast.blockers.push(Blocker::new(name, reason, why));
        if (state == NodeState::NotReporting || node.report == Reported::Nothing) && was_in_a_pool {
            block("AgentNotReporting", "no agent reports from it; run `bootc-rollout doctor` on the host");
        } else if state == NodeState::UpToDate || (has_it(pool, node) && !owes_reboot(pool, node)) {
            forecast.unchanged.push(name.clone());
        } else if problem.is_some_and(|problem| problem.has_failed) {
            block("ImageFailed", &format!("this image failed on it; see `kubectl bootc-rollout retry node/{name}`"));
        } else if let Some((key, why)) = node.hold() {
            block("Held", &format!("it has the annotation {key} ({why})"));
        } else if let Some(taint) = node.removal() {
            block("BeingRemoved", &format!("it has the taint {taint}"));
        } else if !node.ready && (member.slot.is_none() || problem.is_some()) {
            let otherwise = match node.is_control_plane() {
                true => format!("remove its member from etcd and then run `kubectl delete node {name}`"),
                false => format!("give it up with `kubectl bootc-rollout exclude {name}`"),
            };
            block("NodeNotReady", &format!("repair it, or {otherwise}"));
        } else {
            // A new image answers the faults that a slot is held for.
            let lasting = problem.filter(|problem| problem.slot.is_none() || problem.counts);
            lasting.map(fault).into_iter().for_each(|it| block(&it.reason.to_string(), &it.message));
            unheard += usize::from(node.report == Reported::Nothing);
            forecast.changing.push(name.clone());
            let gap = node.report.get().filter(|_| settings.image.is_some()).and_then(|it| gap(it, settings));
            gap.into_iter().for_each(|why| forecast.unprotected.entry(why).or_default().push(name.clone()));
        }
    }
    forecast.members = roster.members.len();
    let is_unresolved = settings.image.is_some() && settings.target.is_none();
    forecast.is_upper_bound = !forecast.changing.is_empty() && (is_unresolved || unheard > 0);
    if unheard > 0 {
        forecast.notes.push(format!(
            "{unheard} of the nodes are in no pool yet and so do not report; each is taken to have an agent and another image"
        ));
    }
    let selected = cluster.nodes.iter().filter(|node| pool.selects(&node.labels)).count();
    forecast.notes.extend(news::odd_selector(pool, selected).map(|news| news.message));
    for (other, nodes) in &roster.overlaps {
        forecast.notes.push(format!("Pool {other} also selects {} of the nodes; each stays in one pool", nodes.len()));
    }
    if !forecast.changing.is_empty() {
        forecast.waits = waits(pool, settings, now);
        forecast.waits.extend(away);
        if !offer.away.is_empty() && pool.undone().is_none() {
            let nodes = text::some_of(&words::named(&offer.away), words::NAMES_SHOWN);
            forecast.notes.push(format!("These nodes are out of service, and each uses up a slot: {nodes}"));
        }
        let servers = quorum::servers(cluster.nodes.iter().copied());
        forecast.notes.extend(api_outage(&servers, &forecast.changing));
        let unwell = quorum::with_unwell_pods(&servers, server_pods);
        rehearsal::run(&cluster, &roster, pool, unwell, now, &mut forecast);
    }
    Ok(forecast)
}

/// The rehearsal plays no other pool.
fn away_under_shared_limit(assessed: &[Assessment], pool: &Pool) -> Option<String> {
    let limit_of = |pool: &Pool| Some(pool.settings.as_ref().ok()?.rules.shared_limit.as_ref()?.name.clone());
    let limit = limit_of(pool).filter(|_| pool.undone().is_none())?;
    let shares = |other: &&Assessment| {
        other.roster.name != pool.name && other.roster.pool.and_then(limit_of).is_some_and(|name| name == limit)
    };
    let away = Vec::from_iter(assessed.iter().filter(shares).flat_map(|other| words::named(&other.offer.away)));
    let nodes = text::some_of(&away, words::NAMES_SHOWN);
    (!away.is_empty()).then(|| format!("These nodes of other pools count against the shared limit {limit}: {nodes}"))
}

/// One or two members keep no majority through a reboot.
fn api_outage(servers: &[Server], changing: &[String]) -> Option<String> {
    let loses_majority = |name: &&String| {
        let mut groups = quorum::groups_of(servers, name).into_iter();
        groups.any(|group| group.len() == 1 || (group.len() == 2 && group.iter().all(|server| server.has_etcd)))
    };
    let nodes = Vec::from_iter(changing.iter().filter(loses_majority));
    let names = text::some_of(&nodes, words::NAMES_SHOWN);
    (!nodes.is_empty()).then(|| {
        format!("The API server will be away during the reboot of {names}, as the control plane has too few members")
    })
}

/// The report speaks of the stored pool, and `settings` may take more away.
fn gap(report: &Report, settings: &Settings) -> Option<String> {
    let reported = report.unprotected.as_deref();
    let proposed = [
        (!settings.inspect).then_some(Gap::InspectionOff),
        (settings.health.failure_policy == FailurePolicy::Hold).then_some(Gap::Hold),
    ];
    reported.map(|why| plain(why, MESSAGE_LIMIT)).or(protection::why(&Vec::from_iter(proposed.into_iter().flatten())))
}

/// The pool as it would be once the coordinator had taken it up.
fn with_revision(pool: &Pool, settings: &Settings, now: Timestamp, notes: &mut Vec<String>) -> Pool {
    let mut status = pool.status.clone();
    if let Some(image) = settings.image.as_ref().filter(|_| settings.target.is_none()) {
        notes.push(format!(
            "{} is not resolved yet; a node that already runs what it points to will not reboot",
            image.text
        ));
        let unknown = format!("sha256:{}", "0".repeat(64));
        status = PoolStatus { resolved_ref: Some(image.text.clone()), target_digest: Some(unknown), ..status };
    }
    lookups::complete(
        &pool.clone().with_status(status),
        Recalled::Nothing,
        &Answers::default(),
        now,
        &mut Plan::default(),
    )
    .into_owned()
}

/// Whether the node already runs what the pool asks, whatever revision its report is about.
fn has_it(pool: &Pool, node: &NodeView) -> bool {
    let report = node.report.get();
    let booted = report.and_then(|report| Digest::of_reference(report.booted.as_ref()?));
    let done = report.and_then(|report| report.verified.as_ref()?.operation.as_ref());
    pool.digest().is_none_or(|target| booted.as_ref() == Some(target))
        && pool.operation_for(node).is_none_or(|operation| done == Some(&operation.id))
}

fn owes_reboot(pool: &Pool, node: &NodeView) -> bool {
    node.report.get().is_some_and(|it| it.phase == Phase::Staged && it.revision.as_ref() == pool.revision())
}

/// The rules that go by time or by the world outside the pool. The rehearsal takes them as met.
fn waits(pool: &Pool, settings: &Settings, now: Timestamp) -> Vec<String> {
    let mut waits = Vec::from_iter(settings.paused.then(|| "The pool is paused".to_owned()));
    if let State::Shut(_, when) = pool.window(now) {
        waits.push(format!("The next window opens on {when}"));
    }
    let approvals = settings.rules.steps.iter().enumerate().filter(|(_, step)| step.needs_approval);
    waits.extend(approvals.map(|(index, _)| format!("Step {} needs approval", index + 1)));
    waits.extend(settings.rules.shared_limit.iter().map(|it| format!("The shared limit {} must have room", it.name)));
    waits.extend(settings.rules.depends_on.iter().map(|it| format!("Pool {} must be up to date first", it.name)));
    waits.extend(
        settings.rules.gates.iter().map(|it| format!("Gate {} must be open for each node", plain(&it.name, 63))),
    );
    waits
}
