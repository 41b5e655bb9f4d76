//! A pool's stop, as the overview shows it.

use rollout_api::status::MESSAGE_LIMIT;
use rollout_api::text::plain;
use rollout_plan::stop;
use rollout_plan::wait::Wait;
use rollout_plan::words::{Told, Words};
use serde::Serialize;

use super::safe_message;

/// The most remedies that are listed beside the safest.
const MOST_WAYS: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stop {
    /// That of the condition `Stalled`, once that holds.
    pub reason: &'static str,
    /// What has happened, to which version and on which nodes.
    pub what: String,
    /// What the nodes run now.
    pub now: String,
    /// The one safest thing to do.
    pub next: String,
    /// The details, much of them in a node's own words.
    pub cause: Option<String>,
    pub other_ways: Vec<String>,
}

impl Stop {
    /// `waits` are all that the pool's conditions have.
    pub(super) fn of<'a>(
        words: Words<'a>,
        stop: &stop::Stop<'a>,
        told: &Told,
        waits: &[Wait<'a>],
    ) -> Self {
        let other_ways = words.other_ways_out(stop, waits);
        let other_ways = other_ways.iter().take(MOST_WAYS);
        Self {
            reason: stop.reason,
            what: told.what.clone(),
            now: told.now.clone(),
            next: plain(&told.next, MESSAGE_LIMIT),
            cause: Some(told.cause.clone()).filter(|cause| !cause.is_empty()),
            other_ways: other_ways.map(|way| safe_message(way)).collect(),
        }
    }
}
