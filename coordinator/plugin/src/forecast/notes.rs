//! What a forecast says about the pool as a whole, which playing the rollout through does not show.

use jiff::Timestamp;
use rollout_api::status::MESSAGE_LIMIT;
use rollout_api::text::{self, plain};
use rollout_api::window::State;
use rollout_api::{Pool, Settings};
use rollout_plan::quorum::{self, Server};
use rollout_plan::roster::Roster;
use rollout_plan::words::{self, NAMES_SHOWN, Words};
use rollout_plan::{Assessment, Cluster, news};

/// The rules that go by time or by the world outside the pool. The forecast's groups take them as
/// met.
pub fn waits(words: Words, settings: &Settings, now: Timestamp) -> Vec<String> {
    let pool = words.pool;
    let mut waits = Vec::new();
    if settings.paused {
        waits.push("The pool is paused".to_owned());
    }
    let doubts = pool
        .verdict()
        .into_iter()
        .flat_map(|verdict| &verdict.doubts);
    for doubt in doubts.filter(|doubt| doubt.stage.is_open()) {
        waits.push(plain(&words.doubt(doubt), MESSAGE_LIMIT));
    }
    if let State::Shut(_, opening) = pool.window(now) {
        waits.push(opening.sentence());
    }
    for (index, step) in settings.rules.steps.iter().enumerate() {
        if step.needs_approval {
            waits.push(format!("Step {} needs approval", index + 1));
        }
    }
    if let Some(limit) = &settings.rules.shared_limit {
        waits.push(format!("The shared limit {} must have room", limit.name));
    }
    for dependency in &settings.rules.depends_on {
        let name = &dependency.name;
        waits.push(match dependency.soak {
            soak if soak.is_zero() => format!("Pool {name} must be up to date and judged first"),
            soak => format!(
                "Pool {name} must have been Ready for {}",
                rollout_api::text::span(soak)
            ),
        });
    }
    for gate in &settings.rules.gates {
        waits.push(format!(
            "Gate {} must be open for each node",
            plain(&gate.name, 63)
        ));
    }
    waits
}

/// A way back has no probation, and nor has a reboot into an image that is judged already.
pub fn last_probation(pool: &Pool, settings: &Settings) -> Option<String> {
    let digest = pool.digest().filter(|_| pool.undone().is_none())?;
    let is_judged = match pool.verdict() {
        Some(verdict) => verdict.judged,
        None => pool.status.deployed_digest == Some(digest.to_string()),
    };
    if is_judged || settings.rules.probation.is_zero() {
        return None;
    }
    Some(format!(
        "After the last node, the pool is Ready once a probation of {} has ended with no doubt",
        text::span(settings.rules.probation)
    ))
}

/// Says if the pool's selector looks like a mistake, or selects nodes that another pool selects
/// too.
pub fn about_selector(cluster: &Cluster, roster: &Roster, pool: &Pool) -> Vec<String> {
    let mut notes = Vec::new();
    let selected = cluster
        .nodes
        .iter()
        .filter(|node| pool.selects(&node.labels))
        .count();
    if let Some(news) = news::odd_selector(pool, selected) {
        notes.push(news.message);
    }
    for (other, nodes) in &roster.overlaps {
        notes.push(format!(
            "Pool {other} also selects {} of the nodes; each stays in one pool",
            nodes.len()
        ));
    }
    notes
}

/// Names the members that are out of service. They do not hold an undo up.
pub fn out_of_service(assessment: &Assessment, pool: &Pool) -> Option<String> {
    if assessment.offer.capacity.away.is_empty() || pool.undone().is_some() {
        return None;
    }
    let nodes = text::some_of(&words::named(&assessment.offer.capacity.away), NAMES_SHOWN);
    Some(format!(
        "These nodes are out of service, and each uses up a slot: {nodes}"
    ))
}

/// Names the nodes that are out of service in the other pools with the same shared limit. They do
/// not hold an undo up.
pub fn shared_limit_in_use(assessments: &[Assessment], pool: &Pool) -> Option<String> {
    if pool.undone().is_some() {
        return None;
    }
    let limit = shared_limit_of(pool)?;
    let mut nodes = Vec::new();
    for other in assessments {
        if other.roster.name != pool.name
            && other.roster.pool.and_then(shared_limit_of) == Some(limit)
        {
            nodes.extend(words::named(&other.offer.capacity.away));
        }
    }
    if nodes.is_empty() {
        return None;
    }
    let nodes = text::some_of(&nodes, NAMES_SHOWN);
    Some(format!(
        "These nodes of other pools count against the shared limit {limit}: {nodes}"
    ))
}

fn shared_limit_of(pool: &Pool) -> Option<&str> {
    Some(
        &pool
            .settings
            .as_ref()
            .ok()?
            .rules
            .shared_limit
            .as_ref()?
            .name,
    )
}

/// Names the nodes of `changing` without which the API server cannot answer.
pub fn api_outage(servers: &[Server], changing: &[String]) -> Option<String> {
    let is_needed = |name: &&String| quorum::takes_api_away(servers, name);
    let nodes: Vec<&String> = changing.iter().filter(is_needed).collect();
    if nodes.is_empty() {
        return None;
    }
    let names = text::some_of(&nodes, NAMES_SHOWN);
    Some(format!(
        "The API server will be away during the reboot of {names}, as the control plane has too few members"
    ))
}

/// Names the nodes of `changing` that are Machines of Cluster API. Its switch against remediation is on
/// the Machine, which no agent can write.
pub fn remediation(cluster: &Cluster, changing: &[String]) -> Option<String> {
    let machines = cluster.nodes.iter().filter(|node| node.is_machine);
    let names = machines.map(|node| &node.name);
    let names = Vec::from_iter(names.filter(|name| changing.contains(name)));
    if names.is_empty() {
        return None;
    }
    Some(format!(
        "Cluster API may replace {} during a slow reboot or a rollback; pause its MachineHealthCheck, or give that longer timeouts",
        text::some_of(&names, NAMES_SHOWN)
    ))
}

/// What `image.minAge` makes a pool wait for that has no target from its tag yet.
pub fn age(stored: &Cluster, proposed: &Pool) -> Option<String> {
    let image = proposed.settings.as_ref().ok()?.image.as_ref()?;
    if image.min_age.is_zero() || image.reference.digest.is_some() {
        return None;
    }
    let has_same_tag = |pool: &&&Pool| {
        let settings = pool.settings.as_ref().ok();
        let old = settings.and_then(|settings| settings.image.as_ref());
        pool.name == proposed.name && old.is_some_and(|old| old.text == image.text)
    };
    match stored.pools.iter().find(has_same_tag) {
        Some(pool) if pool.digest().is_some() => None,
        Some(pool) if pool.status.next_image.is_some() => Some(format!(
            "The pool waits for {} (image.minAge)",
            pool.why_no_revision()?
        )),
        _ => Some(format!(
            "The tag's image has to be {} old first (image.minAge)",
            text::span(image.min_age)
        )),
    }
}
