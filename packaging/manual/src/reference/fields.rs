//! The fields of a `RolloutPool`, from the schema of its CRD.

use anyhow::{Context, Result};
use kube::CustomResourceExt;
use rollout_api::RolloutPool;
use serde_json::Value;

use super::{code_list, table};

const INTRODUCTION: &str = "\
# Fields of a pool

This page lists every field of a `RolloutPool`, as `kubectl explain rolloutpool` does. [How a pool behaves](pools.md) has the rules behind
them. A duration is written as `90s`, `10m` or `1h30m`. A label selector has Kubernetes' own `matchLabels` and `matchExpressions`.
`[]` stands for each item of a list.";

const HEAD: [&str; 4] = ["Field", "Type", "Default", "Meaning"];
type Row = [String; 4];

pub fn page() -> Result<Vec<String>> {
    let crd = serde_json::to_value(RolloutPool::crd())?;
    let pool = crd
        .pointer("/spec/versions/0/schema/openAPIV3Schema/properties")
        .context("the CRD has no schema")?;
    let spec = &pool["spec"];

    let mut blocks = vec![INTRODUCTION.into(), "## spec".into()];
    let parts = fields(spec).map(|(name, _)| row(spec, "", name));
    blocks.push(table(HEAD, &Vec::from_iter(parts)));
    for (name, part) in fields(spec) {
        let rows = rows_below(part, "");
        if !rows.is_empty() {
            blocks.push(format!("## spec.{name}"));
            blocks.push(table(HEAD, &rows));
        }
    }

    // Nobody writes a status, so its defaults say nothing.
    let status = rows_below(&pool["status"], "").into_iter();
    let status = Vec::from_iter(status.map(|[name, kind, _, meaning]| [name, kind, meaning]));
    blocks.push("## status".into());
    blocks.push(table(["Field", "Type", "Meaning"], &status));
    Ok(blocks)
}

fn fields(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

/// Kubernetes' own types, whose fields its own documentation explains.
fn kubernetes_type(schema: &Value) -> Option<&'static str> {
    let has = |field| schema["properties"].get(field).is_some();
    if has("matchLabels") {
        Some("label selector")
    } else if has("lastTransitionTime") {
        Some("condition")
    } else {
        None
    }
}

fn rows_below(schema: &Value, prefix: &str) -> Vec<Row> {
    if kubernetes_type(schema).is_some() {
        return Vec::new();
    }
    let mut rows = Vec::new();
    for (name, field) in fields(schema) {
        rows.push(row(schema, prefix, name));
        rows.extend(match field.get("items") {
            Some(item) => rows_below(item, &format!("{prefix}{name}[].")),
            None => rows_below(field, &format!("{prefix}{name}.")),
        });
    }
    rows
}

fn row(parent: &Value, prefix: &str, name: &str) -> Row {
    let field = &parent["properties"][name];
    let mut required = parent["required"].as_array().into_iter().flatten();
    let default = match &field["default"] {
        _ if required.any(|required| required == name) => "Required".into(),
        Value::String(text) => format!("`{text}`"),
        plain @ (Value::Bool(_) | Value::Number(_)) => format!("`{plain}`"),
        Value::Null | Value::Array(_) | Value::Object(_) => String::new(),
    };
    [
        format!("`{prefix}{name}`"),
        type_of(field),
        default,
        field["description"].as_str().unwrap_or_default().into(),
    ]
}

fn type_of(schema: &Value) -> String {
    let rule = schema["x-kubernetes-validations"][0]["message"].as_str();
    if let Some(name) = kubernetes_type(schema) {
        name.into()
    } else if let Some(item) = schema.get("items") {
        format!("list ({})", type_of(item))
    } else if let Some(values) = schema["enum"].as_array() {
        code_list(values.iter().filter_map(Value::as_str))
    } else if schema["x-kubernetes-int-or-string"] == true {
        "number or percentage".into()
    } else if rule.is_some_and(|rule| rule.starts_with("must be a duration")) {
        "duration".into()
    } else if schema["format"] == "date-time" {
        "time".into()
    } else {
        schema["type"].as_str().unwrap_or_default().into()
    }
}
