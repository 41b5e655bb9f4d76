//! What `cleanup` takes back, so that the next boot is of the image that runs. What others have
//! staged or queued stays.

use crate::Op;
use crate::host::{Deployment, Flag, Images};
use crate::record::Record;

pub struct Cleanup<'a> {
    record: &'a Record,
    /// If a rollback is queued, the agent has queued it.
    may_have_queued: bool,
}

impl<'a> Cleanup<'a> {
    pub fn new(record: &'a Record) -> Self {
        Self {
            record,
            may_have_queued: record.armed,
        }
    }

    /// The pool of the cycle that is cut short, if there is one.
    pub fn pool(&self) -> Option<&'a str> {
        self.record.cycle().job().map(|job| job.pool.as_str())
    }

    /// The next change, or `None` once the guard's flag can go.
    pub fn next(
        &mut self,
        images: &Images,
        flag: Option<&Flag>,
        has_next_root: bool,
    ) -> Option<Op> {
        let record = self.record;
        let is_flagged =
            |deployment: &Deployment| flag.is_some_and(|flag| flag.digest == deployment.digest);
        let is_staged_by_us = |staged: &Deployment| {
            is_flagged(staged)
                || record
                    .staging
                    .as_ref()
                    .is_some_and(|staging| record.is_image(staged, &staging.digest))
        };
        let has_our_image = images.staged.as_ref().is_some_and(is_staged_by_us)
            && !images.has_booted_staged_again();
        if has_next_root && (record.armed || has_our_image) {
            return Some(Op::DropNextRoot);
        }
        if has_our_image && !images.can_undeploy() {
            // Then only a queued rollback drops a staged image, and the next change takes that back.
            self.may_have_queued = true;
            return Some(Op::ToggleRollback);
        }
        if has_our_image {
            return Some(Op::Undeploy);
        }
        // Without a record nothing says whose the image is. A lock keeps it from booting, and
        // destroys nothing.
        if record.lost.is_some()
            && images.staged.is_some()
            && !images.staged_locked
            && images.can_lock
        {
            return Some(Op::Lock);
        }
        let queued = images
            .rollback
            .as_ref()
            .filter(|_| images.rollback_queued)?;
        if is_flagged(queued) {
            // The guard has passed this image over, and without the flag it would boot. With the
            // try spent, `bootc rollback` would make it boot too.
            return Some(Op::Undeploy);
        }
        let target = record.cycle().check().and_then(|check| check.job.digest());
        if self.may_have_queued || target.is_some_and(|target| record.is_image(queued, target)) {
            return Some(Op::ToggleRollback);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::{Backend, Try};
    use crate::record::{Staging, StagingState};

    fn image(digit: &str) -> Deployment {
        Deployment {
            reference: "os:tag".into(),
            digest: format!("sha256:{}", digit.repeat(64)).parse().unwrap(),
        }
    }

    fn host(backend: Backend) -> Images {
        Images {
            rollback: Some(image("0")),
            ..Images::only(image("1"), backend, backend == Backend::Ostree)
        }
    }

    fn staging(digit: &str) -> Record {
        let staging = Staging {
            digest: image(digit).digest,
            state: StagingState::Complete,
            in_slot: false,
            signed: false,
        };
        let mut record = Record::default();
        record.staging = Some(staging);
        record
    }

    #[test]
    fn our_staged_image_goes_after_its_next_root_and_someone_else_s_stays() {
        let images = Images {
            staged: Some(image("2")),
            ..host(Backend::Ostree)
        };
        assert_eq!(
            Cleanup::new(&staging("2")).next(&images, None, true),
            Some(Op::DropNextRoot)
        );
        assert_eq!(
            Cleanup::new(&staging("2")).next(&images, None, false),
            Some(Op::Undeploy)
        );
        assert_eq!(Cleanup::new(&staging("3")).next(&images, None, true), None);
    }

    #[test]
    fn an_image_that_the_guard_has_passed_over_goes_even_without_a_record() {
        let images = Images {
            rollback_queued: true,
            ..host(Backend::Ostree)
        };
        let flag = Flag {
            digest: image("0").digest,
            state: Try::Spent,
        };
        assert_eq!(
            Cleanup::new(&Record::default()).next(&images, Some(&flag), false),
            Some(Op::Undeploy)
        );
    }

    #[test]
    fn an_image_that_may_be_a_lost_record_s_is_locked() {
        let lost = Record::after_loss("EOF".into());
        let images = Images {
            staged: Some(image("2")),
            ..host(Backend::Ostree)
        };
        assert_eq!(
            Cleanup::new(&lost).next(&images, None, false),
            Some(Op::Lock)
        );
        assert_eq!(
            Cleanup::new(&lost).next(
                &Images {
                    staged_locked: true,
                    ..images
                },
                None,
                false
            ),
            None
        );
    }

    #[test]
    fn only_our_own_rollback_is_taken_off_the_queue() {
        let images = Images {
            rollback_queued: true,
            ..host(Backend::Ostree)
        };
        let mut armed = Record::default();
        armed.armed = true;
        assert_eq!(
            Cleanup::new(&armed).next(&images, None, false),
            Some(Op::ToggleRollback)
        );
        assert_eq!(
            Cleanup::new(&Record::default()).next(&images, None, false),
            None
        );
    }

    #[test]
    fn on_composefs_the_rollback_that_drops_the_image_is_taken_back() {
        let (record, idle) = (staging("2"), host(Backend::Composefs));
        let mut cleanup = Cleanup::new(&record);
        let staged = Images {
            staged: Some(image("2")),
            ..idle.clone()
        };
        let queued = Images {
            rollback_queued: true,
            ..idle.clone()
        };
        let changes = [staged, queued, idle].map(|images| cleanup.next(&images, None, false));
        assert_eq!(
            changes,
            [Some(Op::ToggleRollback), Some(Op::ToggleRollback), None]
        );
    }
}
