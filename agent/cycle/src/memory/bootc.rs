//! What bootc has last said, and what has come of its commands.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::backoff::{Backoff, Jitter, Streak};
use crate::host::Images;
use crate::record::{Record, StagingState};
use crate::{Op, Uptime};

const REINSPECT: Backoff = Backoff {
    first: Duration::from_secs(2),
    most: Duration::from_secs(60),
};

#[derive(Clone, Debug, Default)]
pub struct Bootc {
    /// `None` if the status has not been read since the deployments last changed.
    pub status: Option<Result<Images, String>>,
    /// When `status` was read or, if it is an error, when to read it again.
    pub status_at: Uptime,
    /// The commands that have not been seen to change anything.
    pub ineffective: BTreeMap<Op, Ineffective>,
    /// What someone else has staged in the place of the image that was staged before.
    pub displaced_by: Option<String>,
    /// Why the download that the record announces could not be started.
    pub download_error: Option<String>,
    status_failures: Streak,
    /// The next status is compared with this one, to see whether the last command has worked.
    before_command: Option<Images>,
}

/// A command that has run, and what to say if it turns out not to have worked.
#[derive(Clone, Debug)]
pub struct Ineffective {
    pub at: Uptime,
    pub error: String,
}

impl Bootc {
    pub(super) fn note_command(&mut self, op: Op, error: Option<String>, now: Uptime) {
        self.before_command = self.status.take().and_then(Result::ok);
        let error = error.unwrap_or_else(|| "bootc reported success".into());
        self.ineffective.insert(op, Ineffective { at: now, error });
    }

    pub(super) fn note_status(
        &mut self,
        status: Result<Images, String>,
        jitter: Jitter,
        now: Uptime,
    ) {
        if let (Some(before), Ok(after)) = (self.before_command.take(), &status)
            && before != *after
        {
            self.ineffective.clear();
        }
        // The agent's own commands clear `self.status`, so a change that shows here is someone
        // else's.
        if let (
            Some(Ok(Images {
                staged: Some(old), ..
            })),
            Ok(new),
        ) = (&self.status, &status)
            && new.staged.as_ref() != Some(old)
        {
            self.displaced_by = Some(
                new.staged
                    .as_ref()
                    .map_or("nothing", |staged| &staged.reference)
                    .into(),
            );
        }
        self.status_at = match status {
            Ok(_) => now,
            Err(_) => {
                now + REINSPECT.after(self.status_failures.add(now, &REINSPECT), jitter.of(now))
            }
        };
        self.status = Some(status);
    }

    pub(super) fn follow_record(&mut self, record: &Record) {
        let state = record.staging.as_ref().map(|staging| staging.state);
        if state != Some(StagingState::Started) {
            self.download_error = None;
        }
        if state != Some(StagingState::Complete) {
            self.displaced_by = None;
        }
    }
}
