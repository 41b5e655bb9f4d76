//! The journal's lines on a failure. They can hold secrets, so they stay on the host, in a file
//! that only root reads.
//!
//! The lines are read before the verdict, and wait in `/run` until the record has a failure that
//! they explain.

use std::fs;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rollout_api::Reason;
use rollout_api::report::{LOG_FILE, LOG_FILE_LIMIT, LastFailure};

use super::store;

pub(super) const LONGEST_LINE: usize = 500;

pub fn one_line(line: &str) -> String {
    rollout_api::text::clip(line, LONGEST_LINE)
}

/// What the lines are about.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    FailedUnits,
    FailedBoot,
    Finalization,
}

pub struct Logs {
    is_on: bool,
    file: PathBuf,
    drafts: PathBuf,
    /// The time of the failure that the record has.
    recorded: Option<Timestamp>,
}

impl Logs {
    pub fn new(is_on: bool) -> Self {
        Self::at(is_on, LOG_FILE.as_ref(), store::RUNTIME.as_ref())
    }

    fn at(is_on: bool, file: &Path, drafts: &Path) -> Self {
        Self {
            is_on,
            file: file.into(),
            drafts: drafts.into(),
            recorded: None,
        }
    }

    pub fn is_on(&self) -> bool {
        self.is_on
    }

    /// Keeps `lines` in `/run`, until it is known whether they explain a failure.
    pub fn draft(&self, source: Source, lines: &[String]) {
        if self.is_on {
            write(&self.draft_path(source), &lines.join("\n"));
        }
    }

    /// Takes up the record that the agent starts with. `lines` are those that an earlier agent kept
    /// in it.
    pub fn resume(&mut self, failure: Option<&LastFailure>, lines: &[String]) {
        self.recorded = failure.map(|failure| failure.at);
        if !self.is_on {
            let _ = fs::remove_file(&self.file);
        } else if let Some(failure) = failure
            && !lines.is_empty()
        {
            self.keep(failure, &lines.join("\n"));
        }
    }

    /// Follows a record that is about to be saved. The file lasts as long as its failure.
    pub fn follow(&mut self, failure: Option<&LastFailure>) {
        let at = failure.map(|failure| failure.at);
        if at == self.recorded {
            return;
        }
        self.recorded = at;
        match failure {
            Some(failure) if self.is_on => {
                let source = match failure.fault.reason {
                    Reason::BootFailed => Source::FailedBoot,
                    Reason::TargetNotBooted => Source::Finalization,
                    _ => Source::FailedUnits,
                };
                self.keep(
                    failure,
                    &fs::read_to_string(self.draft_path(source)).unwrap_or_default(),
                );
            }
            _ => {
                let _ = fs::remove_file(&self.file);
            }
        }
    }

    fn keep(&self, failure: &LastFailure, lines: &str) {
        let mut text = failure.log_heading() + "\n";
        for line in lines.lines() {
            if text.len() + line.len() >= LOG_FILE_LIMIT {
                break;
            }
            text += line;
            text += "\n";
        }
        write(&self.file, &text);
    }

    fn draft_path(&self, source: Source) -> PathBuf {
        self.drafts.join(format!("{source:?}.log"))
    }
}

/// A full disk must not hold up a rollback. The unit's `UMask=` keeps the file for root.
fn write(path: &Path, text: &str) {
    if let Err(error) = store::replace(path, text.as_bytes()) {
        tracing::warn!("{} could not be written: {error}", path.display());
    }
}

#[cfg(test)]
mod tests {
    use rollout_api::{Fault, Revision};

    use super::*;

    fn failure(second: i64, reason: Reason) -> LastFailure {
        LastFailure {
            revision: Revision::default(),
            image_version: None,
            at: Timestamp::from_second(second).unwrap(),
            fault: Fault::new(reason, "why"),
            units: Vec::new(),
            log: Vec::new(),
        }
    }

    #[test]
    fn the_file_has_the_lines_of_the_recorded_failure_within_its_limit_and_goes_with_it() {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("last");
        let mut logs = Logs::at(true, &file, directory.path());
        let (first, second) = (
            failure(1, Reason::HealthCheckFailed),
            failure(2, Reason::BootFailed),
        );
        logs.draft(Source::FailedUnits, &["unit".into()]);
        logs.draft(Source::FailedBoot, &vec!["boot".into(); LOG_FILE_LIMIT]);
        logs.follow(Some(&first));
        logs.draft(Source::FailedUnits, &["no verdict came of this".into()]);
        logs.follow(Some(&first));
        assert_eq!(
            fs::read_to_string(&file).unwrap(),
            first.log_heading() + "\nunit\n"
        );

        logs.follow(Some(&second));
        let text = fs::read_to_string(&file).unwrap();
        assert!(
            text.starts_with(&(second.log_heading() + "\nboot\n")) && text.len() <= LOG_FILE_LIMIT
        );
        logs.follow(None);
        assert!(!file.exists());
    }

    #[test]
    fn lines_from_a_record_move_to_the_file_unless_logs_are_off() {
        let directory = tempfile::tempdir().unwrap();
        let (file, old) = (
            directory.path().join("last"),
            failure(1, Reason::HealthCheckFailed),
        );
        Logs::at(true, &file, directory.path()).resume(Some(&old), &["line".into()]);
        assert_eq!(
            fs::read_to_string(&file).unwrap(),
            old.log_heading() + "\nline\n"
        );

        let mut logs = Logs::at(false, &file, directory.path());
        logs.resume(Some(&old), &["line".into()]);
        logs.draft(Source::FailedUnits, &["line".into()]);
        logs.follow(Some(&failure(2, Reason::HealthCheckFailed)));
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
    }
}
