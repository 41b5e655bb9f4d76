//! What the watch of all pods knows. Each change says whether a plan would see a difference.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::Event;
use rollout_api::PodView;
use rollout_api::workload::fingerprint;

/// An API server that has just started honours no role for a moment. Taking that for a refusal would
/// let nodes go on with no workload judged.
const LASTING_REFUSAL: Duration = Duration::from_secs(30);

/// Why a try to watch has ended.
#[derive(PartialEq)]
pub enum Break {
    Forbidden,
    Other(String),
}

#[derive(Default)]
pub struct Known {
    state: State,
    /// By [`PodView::id`], so that every plan sees them in the same order. The tree's nodes are
    /// often half empty, which costs little if they hold only boxes.
    pods: BTreeMap<i64, Box<PodView>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    /// No list has been read to its end since the last break.
    #[default]
    Unlisted,
    /// Every try since then has been forbidden.
    ForbiddenSince(Instant),
    Refused,
    Listed,
}

impl Known {
    /// `None` unless they are whole and kept up to date.
    pub fn pods(&self) -> Option<Vec<&PodView>> {
        if self.state != State::Listed {
            return None;
        }
        Some(self.pods.values().map(AsRef::as_ref).collect())
    }

    pub fn is_refused(&self) -> bool {
        self.state == State::Refused
    }

    pub fn apply(&mut self, event: Event<Pod>) -> bool {
        match event {
            // This comes before the first request, so it does not end a refusal.
            Event::Init if self.state != State::Listed => false,
            Event::Init => {
                self.pods.clear();
                self.enter(State::Unlisted)
            }
            Event::InitApply(pod) => {
                self.store(&pod);
                self.enter(State::Unlisted)
            }
            Event::InitDone => self.enter(State::Listed),
            Event::Apply(pod) => self.store(&pod),
            Event::Delete(pod) => self.forget(&pod),
        }
    }

    /// The pods go at once, so that there are never two lists in memory.
    pub fn break_off(&mut self, cause: &Break, now: Instant) -> bool {
        self.pods.clear();
        self.enter(match (cause, self.state) {
            (Break::Other(_), _) => State::Unlisted,
            (Break::Forbidden, State::Unlisted | State::Listed) => State::ForbiddenSince(now),
            (Break::Forbidden, State::ForbiddenSince(since)) if now < since + LASTING_REFUSAL => {
                State::ForbiddenSince(since)
            }
            (Break::Forbidden, State::ForbiddenSince(_) | State::Refused) => State::Refused,
        })
    }

    fn enter(&mut self, new: State) -> bool {
        let old = std::mem::replace(&mut self.state, new);
        let is_told_to_plans = |state| matches!(state, State::Listed | State::Refused);
        old != new && (is_told_to_plans(old) || is_told_to_plans(new))
    }

    fn store(&mut self, pod: &Pod) -> bool {
        let Some(view) = PodView::of(pod) else {
            return self.forget(pod);
        };
        if self.pods.get(&view.id).is_some_and(|old| **old == view) {
            return false;
        }
        self.pods.insert(view.id, Box::new(view));
        true
    }

    fn forget(&mut self, pod: &Pod) -> bool {
        let uid = pod.metadata.uid.as_deref().unwrap_or_default();
        self.pods.remove(&fingerprint(uid)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(uid: &str, ready: &str) -> Pod {
        let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "s", "controller": true});
        serde_json::from_value(json!({
            "metadata": {"name": "db-0", "namespace": "shop", "uid": uid, "ownerReferences": [owner]},
            "spec": {"nodeName": "n1", "containers": []},
            "status": {"conditions": [{"type": "Ready", "status": ready}]},
        }))
        .unwrap()
    }

    fn listed() -> Known {
        let mut known = Known::default();
        for event in [
            Event::Init,
            Event::InitApply(pod("a", "True")),
            Event::InitDone,
        ] {
            known.apply(event);
        }
        known
    }

    fn count(known: &Known) -> Option<usize> {
        known.pods().map(|pods| pods.len())
    }

    #[test]
    fn a_list_wakes_the_plan_and_is_shown_only_once_it_is_whole() {
        let mut known = Known::default();
        assert!(!known.apply(Event::Init));
        assert!(!known.apply(Event::InitApply(pod("a", "True"))));
        assert_eq!(count(&known), None);
        assert!(known.apply(Event::InitDone));
        assert_eq!(count(&known), Some(1));
    }

    #[test]
    fn only_a_change_of_a_view_wakes_the_plan() {
        let mut known = listed();
        let mut annotated = pod("a", "True");
        annotated.metadata.annotations = Some([("a".into(), "b".into())].into());
        assert!(!known.apply(Event::Apply(annotated)));
        let mut bare = pod("b", "True");
        bare.metadata.owner_references = None;
        assert!(!known.apply(Event::Apply(bare.clone())));
        assert!(!known.apply(Event::Delete(bare)));
        assert!(known.apply(Event::Apply(pod("a", "False"))));
    }

    #[test]
    fn a_pod_is_forgotten_when_its_deletion_begins_and_its_successor_stays() {
        let mut known = listed();
        let mut leaving = pod("a", "True");
        leaving.metadata.deletion_timestamp =
            serde_json::from_value(json!("2027-01-01T00:00:00Z")).unwrap();
        assert!(known.apply(Event::Apply(leaving.clone())));
        assert_eq!(count(&known), Some(0));
        assert!(known.apply(Event::Apply(pod("b", "False"))));
        assert!(!known.apply(Event::Delete(leaving)));
        assert_eq!(count(&known), Some(1));
    }

    #[test]
    fn after_a_break_nothing_is_known_until_the_next_list() {
        let mut known = listed();
        assert!(known.break_off(&Break::Other("reset".into()), Instant::now()));
        assert_eq!((count(&known), known.is_refused()), (None, false));
        known.apply(Event::Init);
        known.apply(Event::InitDone);
        assert_eq!(count(&known), Some(0));
    }

    #[test]
    fn only_an_unbroken_run_of_forbidden_tries_is_a_refusal_and_the_first_pod_ends_it() {
        let (mut known, start) = (listed(), Instant::now());
        let mut is_refused_after = |cause: Break, seconds| {
            known.apply(Event::Init);
            known.break_off(&cause, start + Duration::from_secs(seconds));
            known.is_refused()
        };
        assert!(!is_refused_after(Break::Forbidden, 0));
        assert!(!is_refused_after(Break::Other("away".into()), 2));
        assert!(!is_refused_after(Break::Forbidden, 100));
        assert!(!is_refused_after(Break::Forbidden, 129));
        assert!(is_refused_after(Break::Forbidden, 130));
        assert!(is_refused_after(Break::Forbidden, 140));

        assert!(!known.apply(Event::Init));
        assert!(known.apply(Event::InitApply(pod("a", "True"))));
        assert_eq!((count(&known), known.is_refused()), (None, false));
    }
}
