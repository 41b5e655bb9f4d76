//! Hears when a disruption budget allows an eviction.

use futures::StreamExt;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event::*, watcher};
use kube::{Api, Client, ResourceExt};
use rollout_cycle::view::Event;

use super::call::CallError;

/// Refused evictions are also retried by the clock, so an error here is no reason to doubt the view.
pub fn openings(client: Client) -> super::watch::Events {
    let is_open = |budget: &PodDisruptionBudget| {
        budget
            .status
            .as_ref()
            .is_some_and(|status| status.disruptions_allowed > 0)
    };
    let events = watcher(Api::all(client), watcher::Config::default()).default_backoff();
    let opened = events.filter_map(move |event| async move {
        let warn = |error| {
            let error = describe(error);
            tracing::warn!(
                "Cannot watch disruption budgets, so evictions are retried later: {error}"
            )
        };
        match event.map_err(warn).ok()? {
            InitApply(budget) | Apply(budget) if is_open(&budget) => budget.namespace(),
            Delete(budget) => budget.namespace(),
            _ => None,
        }
    });
    opened.map(Event::BudgetOpen).fuse().boxed()
}

/// The library's own words for a client's failure can hold what a credential plugin has printed.
fn describe(error: watcher::Error) -> String {
    match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => CallError::from(error).to_string(),
        other => other.to_string(),
    }
}
