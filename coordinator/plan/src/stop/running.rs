//! What the members of a stopped pool run.

use std::collections::{BTreeMap, BTreeSet};

use rollout_api::{Digest, NodeView, Phase, Pool};

use super::{Event, Harm};
use crate::health::NodeState;
use crate::{Assessment, evidence, versions};

#[derive(Default)]
pub struct Running<'a> {
    /// What has become of the nodes that the stop is about.
    pub fates: BTreeMap<Fate, Vec<&'a str>>,
    /// How many Ready members run each version.
    pub versions: BTreeMap<String, usize>,
    /// The Ready members that do not say what they run.
    pub unknown: usize,
    pub not_ready: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    /// In service again, with the version that it runs if that is known.
    Back(Option<String>),
    GoingBack,
    /// It is to go back, and has not left yet.
    YetToGoBack,
    /// With the version that it has not left.
    Stays(String),
    NotReady,
    Gone,
}

impl<'a> Assessment<'a> {
    pub(super) fn running(&'a self, pool: &'a Pool, event: &Event<'a>) -> Running<'a> {
        let mut running = Running::default();
        for member in &self.roster.members {
            match version_of(pool, member.node) {
                _ if !member.node.ready => running.not_ready += 1,
                Some(version) => *running.versions.entry(version).or_default() += 1,
                None => running.unknown += 1,
            }
        }
        let mut add = |fate: Fate, node| running.fates.entry(fate).or_default().push(node);
        match event {
            Event::Harm {
                harm: Harm::Unfit | Harm::Operation | Harm::Fault,
                ..
            } => {}
            Event::Harm { nodes, .. } => {
                for name in nodes {
                    if let Some(fate) = self.fate_after_failure(pool, name) {
                        add(fate, *name);
                    }
                }
                let others = self.harmed_nodes(pool).into_iter();
                for name in others.filter(|name| !nodes.contains(name)) {
                    match self.fate_after_failure(pool, name) {
                        Some(Fate::Stays(_)) | None => add(Fate::YetToGoBack, name),
                        Some(fate) => add(fate, name),
                    }
                }
            }
            Event::Undo(_) => {
                for (member, state) in self.findings.of(&self.roster) {
                    if state != NodeState::UpToDate {
                        add(Fate::YetToGoBack, &member.node.name);
                    }
                }
            }
            _ => {}
        }
        running
    }

    /// The nodes on which something still shows that is held against the image. Each goes back in
    /// a slot that a failed node lends.
    fn harmed_nodes(&'a self, pool: &'a Pool) -> BTreeSet<&'a str> {
        let mut nodes = BTreeSet::new();
        for doubt in self
            .ledger
            .verdict(pool)
            .into_iter()
            .flat_map(|verdict| verdict.open_doubts())
        {
            if self.is_proven(&doubt.subject) {
                nodes.extend(doubt.nodes.iter().map(String::as_str));
            }
        }
        nodes
    }

    /// `None` if the node does not say where it stands.
    fn fate_after_failure(&self, pool: &Pool, name: &str) -> Option<Fate> {
        let Some(node) = self.roster.node(name) else {
            return Some(Fate::Gone);
        };
        let report = node.report.get();
        if report.is_some_and(|report| report.phase == Phase::RollingBack) {
            return Some(Fate::GoingBack);
        }
        if !node.ready {
            return Some(Fate::NotReady);
        }
        let version = version_of(pool, node);
        let booted = booted(node);
        let has_left_target = booted.is_some() && booted.as_ref() != pool.digest();
        if report?.phase == Phase::RolledBack || (has_left_target && evidence::is_in_service(node))
        {
            return Some(Fate::Back(version));
        }
        version.map(Fate::Stays)
    }
}

fn booted(node: &NodeView) -> Option<Digest> {
    let report = node.report.get()?;
    let named = report.booted.as_deref().and_then(Digest::of_reference);
    named.or_else(|| report.booted_digest.clone())
}

/// In the words that the stop has for the pool's own images.
fn version_of(pool: &Pool, node: &NodeView) -> Option<String> {
    let report = node.report.get()?;
    match booted(node) {
        Some(digest) if report.image_version.is_none() => {
            Some(versions::in_sentence(&pool.status, &digest))
        }
        _ => versions::of_node(node),
    }
}
