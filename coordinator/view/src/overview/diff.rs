//! What a pool's target changes, as the members that have staged it say.

use std::collections::{BTreeMap, HashMap};

use rollout_api::report::Changes;
use rollout_api::{Digest, NodeView, Phase, Report};
use rollout_plan::roster::Roster;
use rollout_plan::words::NAMES_SHOWN;
use serde::Serialize;

use super::safe_name;

/// The largest groups. The others are only counted.
const MOST_GROUPS: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diff {
    /// With more than one, the nodes differ. The largest comes first.
    pub groups: Vec<Group>,
    pub nodes_in_other_groups: usize,
    pub cannot_tell: Vec<CannotTell>,
    /// How many members run the target, and so have nothing to compare.
    pub updated: usize,
}

/// Members for which the same changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    #[serde(flatten)]
    pub nodes: Names,
    /// That of the image which they run.
    pub image_version: Option<String>,
    pub changes: Changes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CannotTell {
    #[serde(flatten)]
    pub nodes: Names,
    pub why: &'static str,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Names {
    /// The first few.
    pub nodes: Vec<String>,
    pub node_count: usize,
}

impl Names {
    fn add(&mut self, node: &NodeView) {
        self.node_count += 1;
        if self.nodes.len() < NAMES_SHOWN {
            self.nodes.push(safe_name(&node.name));
        }
    }
}

enum Answer<'a> {
    Updated,
    Changes(&'a Changes, &'a Report),
    CannotTell(&'static str),
}

impl Diff {
    pub fn of(roster: &Roster, target: &Digest) -> Self {
        let mut diff = Self::default();
        let mut groups: HashMap<&Changes, Group> = HashMap::new();
        let mut silent: BTreeMap<&'static str, Names> = BTreeMap::new();
        for member in &roster.members {
            match answer(roster.report(member.node), target) {
                Answer::Updated => diff.updated += 1,
                Answer::CannotTell(why) => silent.entry(why).or_default().add(member.node),
                Answer::Changes(changes, report) => {
                    let group = groups.entry(changes).or_insert_with(|| Group {
                        nodes: Names::default(),
                        image_version: report.image_version.as_deref().map(safe_name),
                        changes: changes.for_report(),
                    });
                    group.nodes.add(member.node);
                }
            }
        }
        diff.groups = groups.into_values().collect();
        diff.groups.sort_by(|left, right| {
            let by_size = right.nodes.node_count.cmp(&left.nodes.node_count);
            by_size.then_with(|| left.nodes.nodes.cmp(&right.nodes.nodes))
        });
        let others = diff.groups.split_off(MOST_GROUPS.min(diff.groups.len()));
        diff.nodes_in_other_groups = others.iter().map(|group| group.nodes.node_count).sum();
        diff.cannot_tell = silent
            .into_iter()
            .map(|(why, nodes)| CannotTell { nodes, why })
            .collect();
        diff
    }
}

fn answer<'a>(report: Option<&'a Report>, target: &Digest) -> Answer<'a> {
    let Some(report) = report else {
        return Answer::CannotTell("there is no report from an agent");
    };
    let names_target = |reference: &Option<String>| {
        reference.as_deref().and_then(Digest::of_reference).as_ref() == Some(target)
    };
    let revision = report.revision.as_ref();
    let is_about_target = revision.is_some_and(|revision| revision.digest.as_ref() == Some(target));
    let has_failed = report.failed.contains(target);
    if (names_target(&report.booted) && !has_failed)
        || (is_about_target && report.phase == Phase::UpToDate)
    {
        Answer::Updated
    } else if let (true, Some(changes)) = (is_about_target, &report.changes) {
        Answer::Changes(changes, report)
    } else if has_failed {
        Answer::CannotTell("the image has failed there")
    } else if names_target(&report.staged) {
        Answer::CannotTell("the agent is too old to compare, or cannot see the staged files")
    } else if is_about_target && report.phase == Phase::Staged {
        Answer::CannotTell(
            "the image is not staged before the turn, as bootc has no lock or has it as its rollback entry",
        )
    } else {
        Answer::CannotTell("the image is not staged")
    }
}
