//! What the host knows of a failure, and how much of that the cluster is told.

use rollout_api::report::LastFailure;

/// What systemd and the journal have on a boot that has failed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Clues {
    pub units: Vec<String>,
    pub log: Vec<String>,
}

/// What the journal has of a boot that the guard has ended.
pub type FailedBoot = String;

/// The last failure, as the report has it.
pub(crate) fn for_report(mut failure: Box<LastFailure>, report_logs: bool) -> Box<LastFailure> {
    failure.log.retain(|_| report_logs);
    failure
}
