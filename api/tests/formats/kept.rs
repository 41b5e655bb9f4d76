//! Compares a frozen sample with what today's code writes after it has read it. The tests of each format share this.

use serde_json::Value;

/// The paths of the values in `sample` that `written` lacks or has changed. New fields are no loss.
pub fn lost(sample: &Value, written: &Value) -> Vec<String> {
    let below = |step: &str, paths: Vec<String>| {
        Vec::from_iter(paths.iter().map(|path| format!("/{step}{path}")))
    };
    match (sample, written) {
        (Value::Object(fields), Value::Object(_)) => fields
            .iter()
            .flat_map(|(key, value)| below(key, lost(value, &written[key])))
            .collect(),
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => (0..items
            .len())
            .flat_map(|at| below(&at.to_string(), lost(&items[at], &others[at])))
            .collect(),
        _ if sample == written => Vec::new(),
        _ => vec![format!(": {sample} has become {written}")],
    }
}
