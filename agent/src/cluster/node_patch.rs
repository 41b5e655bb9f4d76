//! An edit of the Node as a conditional patch.

use std::collections::BTreeMap;

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation, RemoveOperation, TestOperation};
use kube::api::Patch;
use kube::core::Status;
use rollout_cycle::{NodeEdit, Premise};
use serde_json::{Value, json};

const UNSCHEDULABLE: [&str; 2] = ["spec", "unschedulable"];

pub fn of(edit: &NodeEdit) -> Patch<Value> {
    match &edit.premise {
        None => Patch::Merge(at_version(edit)),
        Some(premise) => Patch::Json(json_patch::Patch(tests(premise).chain(changes(edit)).collect())),
    }
}

/// The API server tests a string against the bytes of its own JSON, which escapes more than ours.
pub fn escape_as_go_does(json: &[u8]) -> Vec<u8> {
    let escape = |json: String, it: char| json.replace(it, &format!("\\u{:04x}", u32::from(it)));
    ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(String::from_utf8_lossy(json).into(), escape).into()
}

/// The API server does not say which test of a JSON patch has failed. Validation and admission give their reasons.
pub fn is_failed_test(status: &Status) -> bool {
    status.code == 422 && status.message.starts_with("the server rejected our request")
}

fn at_version(edit: &NodeEdit) -> Value {
    // The API server takes a resourceVersion of "0" for "unconditional".
    let version = edit.version.max(1).to_string();
    let mut patch =
        json!({"metadata": {"resourceVersion": version, "labels": edit.labels, "annotations": edit.annotations}});
    if let Some(unschedulable) = edit.unschedulable {
        patch["spec"] = json!({"unschedulable": unschedulable});
    }
    patch
}

/// Unlike RFC 6902, the API server takes an absent field for null. It leaves out an `unschedulable` that is false.
fn tests(premise: &Premise) -> impl Iterator<Item = PatchOperation> {
    let fields = [
        (PointerBuf::from_tokens(["metadata", "uid"]), json!(premise.uid)),
        (PointerBuf::from_tokens(UNSCHEDULABLE), json!(premise.unschedulable.then_some(true))),
    ];
    let all = fields.into_iter().chain(metadata(&premise.labels, &premise.annotations));
    all.map(|(path, value)| PatchOperation::Test(TestOperation { path, value }))
}

fn changes(edit: &NodeEdit) -> impl Iterator<Item = PatchOperation> {
    let cordon = edit.unschedulable.map(|it| (PointerBuf::from_tokens(UNSCHEDULABLE), json!(it)));
    cordon.into_iter().chain(metadata(&edit.labels, &edit.annotations)).flat_map(|(path, value)| {
        // Removing an absent key is an error, so it is always added first.
        let removal = value.is_null().then(|| PatchOperation::Remove(RemoveOperation { path: path.clone() }));
        [PatchOperation::Add(AddOperation { path, value })].into_iter().chain(removal)
    })
}

fn metadata<'a, K: AsRef<str>>(
    labels: &'a BTreeMap<K, Option<String>>,
    annotations: &'a BTreeMap<K, Option<String>>,
) -> impl Iterator<Item = (PointerBuf, Value)> {
    [("labels", labels), ("annotations", annotations)].into_iter().flat_map(|(field, map)| {
        map.iter().map(move |(key, value)| (PointerBuf::from_tokens(["metadata", field, key.as_ref()]), json!(value)))
    })
}
