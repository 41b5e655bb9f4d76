//! What is worse of an updated node itself.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rollout_api::node::burden_name;
use rollout_api::pod::PodState;
use rollout_api::report::{KUBELET, MESSAGE_LIMIT};
use rollout_api::status::Subject;
use rollout_api::{Digest, NodeView, Report, Settings, text};

use super::{Look, Looks, OnOldNodes, Share, Sighting};
use crate::evidence::is_outdated;
use crate::roster::{Member, Roster};
use crate::verdict::baseline::Baseline;
use crate::verdict::places::{Place, Places};

const LONGEST_SUBJECT: usize = 320;
/// The subject of a doubt that an agent reports without one.
const HEALTH: &str = "the node's health";
const AGENT: &str = "the agent";
/// Kubernetes takes this long to notice that a node has gone silent.
const TIME_TO_NOTICE: Duration = Duration::from_secs(60);

/// What the Node itself shows to be wrong, by the name of such a doubt.
fn marks(node: &NodeView) -> BTreeSet<String> {
    let silent = if node.ready {
        None
    } else {
        Some(KUBELET.into())
    };
    node.burdens().map(burden_name).chain(silent).collect()
}

/// How many of `nodes` have each mark.
pub fn count_marks<'a>(nodes: impl Iterator<Item = &'a NodeView>) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for mark in nodes.flat_map(marks) {
        *counts.entry(mark).or_default() += 1;
    }
    counts
}

/// Adds a look for each trouble of an updated node, and for each mark that is new on the others.
pub fn look(
    roster: &Roster,
    places: &Places,
    baseline: &Baseline,
    target: &Digest,
    settings: &Settings,
    looks: &mut Looks,
) {
    let place_of = |node: &NodeView| places.get(node.name.as_str()).map(|(_, place)| *place);
    let is_old =
        |member: &&Member| member.slot.is_none() && place_of(member.node) == Some(Place::Old);
    let old = Vec::from_iter(
        roster
            .members
            .iter()
            .filter(is_old)
            .map(|member| member.node),
    );
    let on_old = count_marks(old.iter().copied());

    let mut updated = 0;
    let mut found: BTreeMap<String, Sighting> = BTreeMap::new();
    for Member { node, .. } in &roster.members {
        let Some(report) = roster
            .report(node)
            .filter(|_| node.removal().is_none() && !node.deleting)
        else {
            continue;
        };
        let is_updated = place_of(node) == Some(Place::Updated);
        updated += usize::from(is_updated);
        let own = trouble(node, report, target, settings).filter(|_| is_updated);
        let excused = excused_marks(node, report, target).filter(|name| baseline.marked(name) == 0);
        let excused =
            excused.map(|name| (name, "it has stayed there through a rollback".into(), true));
        for (name, what, is_excused) in own
            .map(|(name, what)| (name, what, false))
            .into_iter()
            .chain(excused)
        {
            let sighting = found
                .entry(name)
                .or_insert_with(|| sighting(what, settings));
            sighting.nodes.insert(node.name.clone());
            sighting.is_excused |= is_excused;
        }
    }

    let names = BTreeSet::from_iter(found.keys().chain(on_old.keys()).cloned());
    for name in names {
        let sighting = found.remove(&name);
        let newly_on_old = on_old
            .get(&name)
            .copied()
            .unwrap_or(0)
            .saturating_sub(baseline.marked(&name));
        let ailing = sighting.as_ref().map_or(0, |sighting| sighting.nodes.len());
        let on_old_nodes = OnOldNodes::of(
            Share(newly_on_old, old.len()),
            Share(ailing, updated.max(ailing)),
        );
        looks.insert(
            Subject::of_node(name),
            Look {
                sighting,
                on_old_nodes,
                is_settled: false,
            },
        );
    }
}

/// The name of what is wrong with an updated node, and the words for it.
fn trouble(
    node: &NodeView,
    report: &Report,
    target: &Digest,
    settings: &Settings,
) -> Option<(String, String)> {
    if let Some(doubts) = report.doubts(target)
        && let Some(fault) = &doubts.fault
    {
        let name = doubts.subject.as_deref().unwrap_or(HEALTH);
        return Some((
            text::plain(name, LONGEST_SUBJECT),
            text::plain(&fault.message, MESSAGE_LIMIT),
        ));
    }
    // Verify is for the agent to judge, and the deadline of its slot.
    if report.phase.is_disruptive() {
        return None;
    }
    let watched_for = settings.rules.probation + TIME_TO_NOTICE;
    let watched_until = report
        .verified_at
        .and_then(|at| at.checked_add(watched_for).ok());
    let has_changed_in_probation =
        watched_until.is_none_or(|until| node.ready_changed <= Some(until));
    if !node.ready && has_changed_in_probation {
        Some((
            KUBELET.into(),
            "the Node has not been Ready since its update".into(),
        ))
    } else if is_outdated(node, report) && has_changed_in_probation {
        Some((
            AGENT.into(),
            "the host has restarted, and its agent has not reported since".into(),
        ))
    } else {
        None
    }
}

/// The marks that the node got on the target, and has kept on the image before.
fn excused_marks(
    node: &NodeView,
    report: &Report,
    target: &Digest,
) -> impl Iterator<Item = String> {
    let result = report
        .trial
        .as_ref()
        .filter(|result| result.number.is_none() && result.digest == *target);
    let findings = result.into_iter().flat_map(|result| &result.findings);
    findings
        .map(|finding| finding.subject.name.clone())
        .filter(|name| marks(node).contains(name))
}

fn sighting(what: String, settings: &Settings) -> Sighting {
    Sighting {
        state: PodState::Failing,
        nodes: BTreeSet::new(),
        what,
        patience: settings.health.timeout,
        took: Duration::ZERO,
        starts: Vec::new(),
        well_on_updated: 0,
        is_unscheduled: false,
        awaits_restart: false,
        is_excused: false,
    }
}
