//! The evictions that the drain has asked for.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::backoff::{Backoff, Jitter};
use crate::pod::{Pod, PodId};
use crate::{Eviction, Uptime};

/// For refusals that no change of a budget answers.
const REEVICT: Backoff = Backoff {
    first: Duration::from_secs(3),
    most: Duration::from_secs(30),
};

#[derive(Clone, Debug, Default)]
pub struct Evictions {
    by_uid: BTreeMap<String, Asked>,
}

/// What has come of asking for the eviction of one pod.
#[derive(Clone, Debug)]
pub struct Asked {
    namespace: String,
    times: u32,
    /// Why the last request was refused, if it was.
    pub refusal: Option<String>,
    pub first_at: Uptime,
    pub again_at: Uptime,
}

impl Evictions {
    pub fn of(&self, pod: &Pod) -> Option<&Asked> {
        self.by_uid.get(&pod.id.uid)
    }

    pub(super) fn is_any_refused(&self) -> bool {
        self.by_uid.values().any(|asked| asked.refusal.is_some())
    }

    pub(super) fn note_answer(
        &mut self,
        pod: PodId,
        answer: Eviction,
        jitter: Jitter,
        now: Uptime,
    ) {
        let earlier = self.by_uid.get(&pod.uid);
        let times = earlier.map_or(0, |asked| asked.times) + 1;
        let first_at = earlier.map_or(now, |asked| asked.first_at);
        let (refusal, delay) = match answer {
            Eviction::Accepted => (None, REEVICT.most),
            Eviction::Refused(why) => (Some(why), REEVICT.after(times, jitter.of(now))),
        };
        let asked = Asked {
            namespace: pod.namespace,
            times,
            refusal,
            first_at,
            again_at: now + delay,
        };
        self.by_uid.insert(pod.uid, asked);
    }

    /// A disruption budget in `namespace` has room again.
    pub(super) fn retry_refused_in(&mut self, namespace: &str, now: Uptime) {
        for asked in self.by_uid.values_mut() {
            if asked.refusal.is_some() && asked.namespace == namespace {
                asked.again_at = now;
            }
        }
    }

    /// Forgets the pods that are terminating, or are not among `pods`.
    pub(super) fn keep_only(&mut self, pods: &[Pod]) {
        self.by_uid.retain(|uid, _| {
            pods.iter()
                .any(|pod| pod.id.uid == *uid && pod.terminating.is_none())
        });
    }

    pub(super) fn clear(&mut self) {
        self.by_uid.clear();
    }
}
