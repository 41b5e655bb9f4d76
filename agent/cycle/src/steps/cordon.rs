//! What a cycle changes on its Node. The Node itself carries the list, so undoing it needs no
//! record and no slot.

use std::collections::BTreeMap;

use rollout_api::{NodeView, names};
use serde::{Deserialize, Serialize};

use crate::NodeEdit;

/// The value of the cordon annotation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Marks {
    cordon: Cordon,
    /// What each changed annotation and label held before, `None` if it was absent.
    annotations: BTreeMap<String, Option<String>>,
    labels: BTreeMap<String, Option<String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum Cordon {
    Ours,
    /// The cordon was there before the cycle. An unreadable annotation counts as this, so that no
    /// cordon is lifted on a guess.
    #[default]
    Theirs,
    /// Back in service, and still protected from autoscalers and remediation.
    Lifted,
}

fn marks(node: &NodeView) -> Option<Marks> {
    node.annotations
        .get(names::CORDON)
        .map(|text| serde_json::from_str(text).unwrap_or_default())
}

/// Whether the Node has any change of a cycle that is still to be undone.
pub fn is_marked(node: &NodeView) -> bool {
    node.annotations.contains_key(names::CORDON)
}

/// Whether the agent has set the node's cordon.
pub fn is_ours(node: &NodeView) -> bool {
    marks(node).is_some_and(|marks| marks.cordon == Cordon::Ours)
}

/// Whether a cycle has taken the node out of service, and not yet put it back.
pub fn is_out(node: &NodeView) -> bool {
    marks(node).is_some_and(|marks| marks.cordon != Cordon::Lifted)
}

/// The patch that cordons and protects the node, unless that is done.
pub fn set(node: &NodeView, exclude_from_load_balancers: bool) -> Option<NodeEdit> {
    let old = marks(node);
    let mut new = old.clone().unwrap_or_default();
    let mut edit = NodeEdit {
        version: node.version,
        ..NodeEdit::default()
    };
    if !node.unschedulable {
        new.cordon = Cordon::Ours;
        edit.unschedulable = Some(true);
    } else if new.cordon == Cordon::Lifted {
        new.cordon = Cordon::Theirs;
    }
    for key in names::AUTOSCALER_GUARDS {
        let found = node.annotations.get(key);
        if found.is_none_or(|value| value != "true") {
            new.annotations.insert(key.into(), found.cloned());
            edit.annotations.insert(key.into(), Some("true".into()));
        }
    }
    let mut labels = vec![names::NO_REMEDIATION];
    if exclude_from_load_balancers {
        labels.push(names::NO_LOAD_BALANCERS);
    }
    for key in labels {
        if !node.labels.contains_key(key) {
            new.labels.insert(key.into(), None);
            edit.labels.insert(key.into(), Some("true".into()));
        }
    }
    let changes_node =
        edit.unschedulable.is_some() || !edit.annotations.is_empty() || !edit.labels.is_empty();
    if changes_node || old.as_ref() != Some(&new) {
        Some(with_marks(edit, Some(&new)))
    } else {
        None
    }
}

/// The patch that puts the node back in service, unless that is done.
pub fn lift(node: &NodeView) -> Option<NodeEdit> {
    let mut marks = marks(node).filter(|marks| marks.cordon != Cordon::Lifted)?;
    let edit = back_in_service(node, &mut marks);
    Some(with_marks(edit, Some(&marks)))
}

/// The patch that leaves the node as the cycle found it, unless that is done.
pub fn restore(node: &NodeView) -> Option<NodeEdit> {
    let mut marks = marks(node)?;
    let mut edit = back_in_service(node, &mut marks);
    edit.labels
        .extend(marks.labels.remove_entry(names::NO_REMEDIATION));
    edit.annotations = marks.annotations;
    // A value that someone else has changed since stays.
    edit.annotations.retain(|key, _| {
        node.annotations
            .get(key)
            .is_some_and(|value| value == "true")
    });
    Some(with_marks(edit, None))
}

fn back_in_service(node: &NodeView, marks: &mut Marks) -> NodeEdit {
    let mut edit = NodeEdit {
        version: node.version,
        ..NodeEdit::default()
    };
    if marks.cordon == Cordon::Ours {
        edit.unschedulable = Some(false);
    }
    marks.cordon = Cordon::Lifted;
    edit.labels
        .extend(marks.labels.remove_entry(names::NO_LOAD_BALANCERS));
    edit
}

fn with_marks(mut edit: NodeEdit, marks: Option<&Marks>) -> NodeEdit {
    edit.annotations.insert(
        names::CORDON.into(),
        marks.map(|marks| serde_json::json!(marks).to_string()),
    );
    edit
}
