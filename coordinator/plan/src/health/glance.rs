//! What one plan has seen of the pods, and that changes too fast for the ledger.

use rollout_api::Pool;

#[derive(Clone, Debug, Default)]
pub struct Glance {
    /// How many workloads have been seen working on the target, and of how many. `None` if the pods
    /// are not known.
    pub workloads: Option<(i32, i32)>,
    /// The workloads that have not, and whose first pods there have only just been made.
    pub starting: Vec<String>,
    /// What Verify may find, and that fails on nodes that are not updated too.
    pub fails_elsewhere: Vec<String>,
    /// The pods bear on the next slot.
    pub needs_pods: bool,
    /// They do, and are not known.
    pub lacks_pods: bool,
    /// No member has said yet whether it needs the image, so the pods have not been looked at.
    pub awaits_reports: bool,
    /// Why workloads are not judged.
    pub refusal: Option<String>,
}

impl Glance {
    /// For a reader that has only the status.
    pub(crate) fn from_status(pool: &Pool) -> Self {
        let errors = pool.status.lookup_errors.as_ref();
        Self {
            starting: pool
                .verdict()
                .map(|verdict| verdict.starting.clone())
                .unwrap_or_default(),
            refusal: errors.and_then(|errors| errors.workloads.clone()),
            ..Self::default()
        }
    }
}
