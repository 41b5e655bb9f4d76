//! The coordinator's cache of all pods, which it keeps only while its plans ask for that.

use std::collections::BTreeMap;
use std::rc::Rc;

use rollout_api::PodView;

use crate::model::watch::{Kind, Notice, Object};
use crate::{Time, World, secs};

/// A list of all pods takes longer than any other call.
const LIST: Time = secs(2);

#[derive(Clone, Debug, Default)]
pub enum PodCache {
    #[default]
    Closed,
    /// Until that time.
    Listing(Time),
    Refused,
    Listed(BTreeMap<i64, Rc<PodView>>),
}

impl PodCache {
    pub(super) fn keep(&mut self, id: i64, pod: Option<Rc<PodView>>) {
        let Self::Listed(pods) = self else { return };
        match pod {
            Some(pod) => pods.insert(id, pod),
            None => pods.remove(&id),
        };
    }

    pub(super) fn due(&self) -> Option<Time> {
        match self {
            Self::Listing(at) => Some(*at),
            _ => None,
        }
    }
}

impl World {
    /// Whether some coordinator lists or watches all pods.
    pub fn watches_pods(&self) -> bool {
        let mut caches = self
            .coordinators
            .iter()
            .flatten()
            .map(|coordinator| &coordinator.pods);
        caches.any(|cache| matches!(cache, PodCache::Listing(_) | PodCache::Listed(_)))
    }

    pub(crate) fn show_coordinators_a_pod(&mut self, id: i64, pod: Option<PodView>) {
        let object = Object::PodView(id, pod.map(Rc::new));
        self.notify_coordinators(&Notice {
            object,
            deleted: false,
        });
    }

    /// Before a plan: a list that is due arrives, and a watch that has broken begins with a new one.
    pub(super) fn update_pod_cache(&mut self, index: usize) {
        let Some(coordinator) = &mut self.coordinators[index] else {
            return;
        };
        match coordinator.pods {
            PodCache::Listed(_) if !coordinator.inbox.is_open(Kind::Pods) => {
                coordinator.pods = PodCache::Closed
            }
            PodCache::Refused if self.outside.may_list_pods => coordinator.pods = PodCache::Closed,
            PodCache::Listing(at) if at <= self.now && !self.outside.may_list_pods => {
                coordinator.pods = PodCache::Refused
            }
            PodCache::Listing(at) if at <= self.now => {
                let pods = self.api.workload.views().map(|pod| (pod.id, Rc::new(pod)));
                coordinator.pods = PodCache::Listed(pods.collect());
                coordinator.inbox.open(Kind::Pods);
            }
            _ => {}
        }
    }

    /// After a plan.
    pub(super) fn want_pods(&mut self, index: usize, is_wanted: bool) {
        let Some(coordinator) = &mut self.coordinators[index] else {
            return;
        };
        if !is_wanted {
            coordinator.pods = PodCache::Closed;
            coordinator.inbox.close(Kind::Pods);
        } else if let PodCache::Closed = coordinator.pods {
            // Without a seed, calls take no time.
            let takes = if self.setup.seed.is_some() {
                self.dice.around(LIST)
            } else {
                Time::ZERO
            };
            coordinator.pods = PodCache::Listing(self.now + takes);
        }
    }
}
