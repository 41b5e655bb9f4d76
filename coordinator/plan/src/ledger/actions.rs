//! Who has asked what of a pool and its nodes.
//!
//! An annotation shows only how a lever stands, so an action is a difference from the last look. The
//! name comes from a signature that has changed with it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rollout_api::action::{Request, Signature};
use rollout_api::status::{Action, Verb, stored_time};
use rollout_api::text::plain;
use rollout_api::workload::fingerprint;
use rollout_api::{NodeView, Pool, PoolStatus, names};
use serde::{Deserialize, Serialize};

use crate::health::Findings;
use crate::roster::Roster;

const KEPT: usize = 100;
/// In the status, which every agent receives.
const SHOWN: usize = 20;
const LONGEST_TEXT: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Actions {
    /// The newest first.
    list: Vec<Action>,
    /// The pool that `levers` is of.
    pool_uid: String,
    /// How its levers stood at the last look, by name. Those that were never touched are left out.
    levers: BTreeMap<String, Position>,
    /// Fingerprints of the signatures that were on Nodes then.
    signed_on_nodes: BTreeSet<i64>,
}

/// Fingerprints of a lever's value and of its signature.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Position {
    value: Option<i64>,
    signature: Option<i64>,
}

impl Position {
    fn of(request: &Request) -> Self {
        Self {
            value: request.value.as_deref().map(fingerprint),
            signature: request
                .signature
                .as_ref()
                .map(|signature| fingerprint(&signature.0)),
        }
    }
}

impl Actions {
    pub(super) fn from_status(status: &PoolStatus) -> Self {
        Self {
            list: status.actions.clone(),
            ..Self::default()
        }
    }

    pub(crate) fn for_status(&self) -> Vec<Action> {
        self.list.iter().take(SHOWN).cloned().collect()
    }

    pub(crate) fn follow(
        &mut self,
        nodes: &[&NodeView],
        roster: &Roster,
        pool: &Pool,
        findings: &Findings,
        now: Timestamp,
    ) {
        let is_first_look = self.pool_uid != pool.uid;
        self.pool_uid.clone_from(&pool.uid);
        let mut found = self.follow_pool(pool, is_first_look, now);
        found.extend(self.follow_nodes(nodes, roster, pool, is_first_look, now));
        found.sort_by_key(|action| (action.at.0, action.node.clone()));
        for action in found {
            // A ledger that starts from the status has these already.
            let is_known = |known: &Action| {
                (&known.at, known.action, &known.node) == (&action.at, action.action, &action.node)
            };
            if is_first_look && self.list.iter().any(is_known) {
                continue;
            }
            let number = self
                .list
                .first()
                .map_or(1, |last| last.number.saturating_add(1));
            self.list.insert(0, Action { number, ..action });
        }
        self.list.truncate(KEPT);
        self.end_reboot(roster, findings, now);
    }

    /// At the first look there is nothing to compare with, and only what was signed in this pool's
    /// lifetime counts. A pool from a backup brings older annotations.
    fn follow_pool(&mut self, pool: &Pool, is_first_look: bool, now: Timestamp) -> Vec<Action> {
        let before = std::mem::take(&mut self.levers);
        let mut found = Vec::new();
        for request in &pool.requests {
            let (name, position) = (request.lever.name, Position::of(request));
            if position != Position::default() {
                self.levers.insert(name.into(), position);
            }
            let old = before.get(name).copied().unwrap_or_default();
            let signature = request.signature.as_ref().filter(|signature| {
                if is_first_look {
                    is_in_lifetime(signature, pool)
                } else {
                    position.signature != old.signature
                }
            });
            if signature.is_some() || (!is_first_look && position.value != old.value) {
                found.extend(action(request, signature, None, pool, now));
            }
        }
        // A retry takes the undo away with it.
        if found.iter().any(|action| action.action == Verb::Retry) {
            found.retain(|action| action.action != Verb::CancelUndo || action.by.is_some());
        }
        found
    }

    /// Programs set holds too, and agents lift them, so on a Node only a signature shows a person. Those on
    /// the Nodes of other pools are noted too, so that they are no news if such a node comes here.
    fn follow_nodes(
        &mut self,
        nodes: &[&NodeView],
        roster: &Roster,
        pool: &Pool,
        is_first_look: bool,
        now: Timestamp,
    ) -> Vec<Action> {
        let before = std::mem::take(&mut self.signed_on_nodes);
        let is_signed = |node: &&NodeView| {
            node.annotations
                .keys()
                .any(|key| key.starts_with(names::BY))
        };
        let mut found = Vec::new();
        for node in nodes.iter().copied().filter(is_signed) {
            for request in Request::all(&node.annotations) {
                let Some(signature) = &request.signature else {
                    continue;
                };
                let id = fingerprint(&format!(
                    "{} {} {}",
                    node.uid, request.lever.name, signature.0
                ));
                self.signed_on_nodes.insert(id);
                let is_new =
                    !before.contains(&id) && (!is_first_look || is_in_lifetime(signature, pool));
                if is_new && roster.node(&node.name).is_some() {
                    found.extend(action(&request, Some(signature), Some(node), pool, now));
                }
            }
        }
        found
    }

    /// Ends the last reboot of the whole pool, unless that was cancelled.
    fn end_reboot(&mut self, roster: &Roster, findings: &Findings, now: Timestamp) {
        let is_about_reboot = |action: &&mut Action| {
            action.node.is_none() && matches!(action.action, Verb::Reboot | Verb::CancelReboot)
        };
        if let Some(last) = self.list.iter_mut().find(is_about_reboot)
            && last.action == Verb::Reboot
            && last.ended_at.is_none()
            && findings.is_complete(roster)
        {
            last.ended_at = Some(stored_time(now));
        }
    }
}

fn is_in_lifetime(signature: &Signature, pool: &Pool) -> bool {
    signature.time().is_none_or(|at| at >= pool.created)
}

/// It has no number yet.
fn action(
    request: &Request,
    signature: Option<&Signature>,
    node: Option<&NodeView>,
    pool: &Pool,
    now: Timestamp,
) -> Option<Action> {
    // The signer can write any time, also one that the ledger could not read back.
    let claimed = signature.and_then(Signature::time).unwrap_or(now);
    Some(Action {
        number: 0,
        at: stored_time(claimed.max(pool.created).min(now)),
        action: request.verb()?,
        by: signature
            .and_then(Signature::user)
            .map(|user| plain(user, LONGEST_TEXT)),
        node: node.map(|node| node.name.clone()),
        value: request
            .value
            .as_ref()
            .map(|value| plain(value, LONGEST_TEXT)),
        ended_at: None,
    })
}
