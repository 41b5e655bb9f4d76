//! What the cluster is told of a failure: the names of units, and how they ended. Their journal
//! stays on the host.

use rollout_api::report::LastFailure;
use rollout_api::text;
use serde_json::Value;

use crate::record::Record;

const UNITS_SHOWN: usize = 5;
/// Ends a message about a failure whose journal has lines.
pub const SEE_LOG: &str = "see `kubectl bootc-rollout explain` for this node";
/// In a stored message, the lines of a failed boot follow this.
const BEFORE_LINES: &str = "its journal has: ";

/// What systemd has on a boot that has failed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Clues {
    pub units: Vec<FailedUnit>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FailedUnit {
    pub name: String,
    /// Such as "exit code 1", if its process has ended badly.
    pub ending: Option<String>,
}

impl Clues {
    pub(crate) fn names(&self) -> Vec<String> {
        self.units.iter().map(|unit| unit.name.clone()).collect()
    }

    /// The end of a fault's message.
    pub(crate) fn suffix(&self) -> String {
        if self.units.is_empty() {
            return String::new();
        }
        let describe = |unit: &FailedUnit| match &unit.ending {
            Some(ending) => format!("{} ({ending})", unit.name),
            None => unit.name.clone(),
        };
        format!(
            "; failed units: {}",
            text::some_of(
                &Vec::from_iter(self.units.iter().map(describe)),
                UNITS_SHOWN
            )
        )
    }
}

pub(crate) fn failed_boot(report_logs: bool) -> String {
    if report_logs {
        format!("its journal has errors; {SEE_LOG}")
    } else {
        "see `journalctl --boot=-1` there".into()
    }
}

/// The last failure, as the report has it.
pub(crate) fn for_report(mut failure: Box<LastFailure>) -> Box<LastFailure> {
    failure.log.clear();
    failure
}

/// Takes the journal's lines out of a record that an earlier agent wrote, and returns those of its
/// last failure.
pub fn take_lines(record: &mut Record) -> Result<Vec<String>, String> {
    let mut lines = Vec::new();
    if let Some(failure) = &mut record.history.last_failure {
        lines = std::mem::take(&mut failure.log);
        if let Some((_, quoted)) = failure.fault.message.split_once(BEFORE_LINES) {
            lines.extend(quoted.split(" | ").map(String::from));
        }
    }
    // A fault is copied to many places of the record, and each is a string of its stored form.
    let stored = record
        .to_json()
        .and_then(|json| serde_json::from_slice(&json));
    let mut stored: Value = stored.map_err(|error| error.to_string())?;
    if cut_quotations(&mut stored) {
        *record = Record::from_json(stored.to_string().as_bytes())?;
    }
    Ok(lines)
}

/// Replaces the journal's lines in every string of `value`. Returns whether it has found any.
fn cut_quotations(value: &mut Value) -> bool {
    let children: Vec<&mut Value> = match value {
        Value::String(text) => {
            let Some((before, _)) = text.split_once(BEFORE_LINES) else {
                return false;
            };
            *text = format!("{before}{}", failed_boot(true));
            return true;
        }
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Null | Value::Bool(_) | Value::Number(_) => Vec::new(),
    };
    let mut found = false;
    for child in children {
        found |= cut_quotations(child);
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_record_with_lines_of_the_journal_opens_whole_and_is_written_back_without_them() {
        let stored = |cause: &str, log: Value| {
            let mut stored: Value =
                serde_json::from_str(include_str!("../tests/state-1.json")).unwrap();
            let fault = json!({"reason": "BootFailed", "message": format!("the boot loader went back; {cause}")});
            stored["trial"]["failedBoot"] = cause.into();
            stored["trial"]["failure"] = fault.clone();
            stored["failed"] = json!({format!("sha256:{}", "a".repeat(64)): fault});
            stored["lastFailure"] = json!({
                "revision": "none", "at": "2026-01-01T00:00:00Z", "fault": fault, "units": ["a.service"], "log": log,
            });
            Record::from_json(stored.to_string().as_bytes()).unwrap()
        };
        let mut record = stored("its journal has: token 2 | token 3", json!(["token 1"]));
        assert_eq!(
            take_lines(&mut record).unwrap(),
            ["token 1", "token 2", "token 3"]
        );
        assert_eq!(record, stored(&failed_boot(true), json!([])));
        assert!(
            !String::from_utf8(record.to_json().unwrap())
                .unwrap()
                .contains("token")
        );
    }

    #[test]
    fn a_new_record_has_no_lines_to_take() {
        assert_eq!(take_lines(&mut Record::default()), Ok(Vec::new()));
    }
}
