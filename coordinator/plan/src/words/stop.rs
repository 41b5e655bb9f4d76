//! The words for a stop.

use rollout_api::status::{MESSAGE_LIMIT, Undone};
use rollout_api::text::{self, plain};

use super::{Words, capitalised};
use crate::stop::{Event, Fate, Harm, Running, Stop};
use crate::versions;
use crate::wait::Wait;

/// A stop is read in a hurry, so it names fewer nodes and versions than other messages do.
const NAMES_SHOWN: usize = 3;
const VERSIONS_SHOWN: usize = 3;
/// The most characters in what has happened, and in what runs now.
const PART_LIMIT: usize = 300;

/// A stop in words. No part ends with a full stop.
pub struct Told {
    /// Completes "Stopped:".
    pub what: String,
    pub now: String,
    pub next: String,
    /// The details, much of them in a node's own words. Empty if `what` says it all.
    pub cause: String,
    /// The sentences of the waits that this stands for.
    replaced: Vec<String>,
}

impl Told {
    pub fn headline(&self) -> String {
        format!("Stopped: {}", self.what)
    }

    /// As one message. Only the cause is cut, so that the command stays whole.
    pub fn message(&self, room_for_cause: usize) -> String {
        let message = format!("{}. {}. {}", self.headline(), self.now, self.next);
        if self.cause.is_empty() {
            return message;
        }
        let cause = text::clip(&self.cause, room_for_cause);
        format!("{message}. Cause: {cause}")
    }

    /// Whether to tell `wait` as well would say something twice.
    pub fn covers(&self, words: Words, wait: &Wait) -> bool {
        self.replaced.contains(&words.wait(wait))
    }
}

impl<'a> Words<'a> {
    pub fn stop(self, stop: &Stop<'a>) -> Told {
        let mut causes = Vec::from_iter(stop.causes.iter().map(|wait| match wait {
            Wait::Invalid(error) => error.clone(),
            _ => self.wait(wait),
        }));
        causes.dedup();
        if let Event::Undo(Undone {
            cause,
            request: None,
            ..
        }) = stop.event
        {
            causes.push(cause.clone());
        }
        // Each has its share, so that none hides another.
        let share = MESSAGE_LIMIT / 4 / causes.len().max(1);
        let causes = Vec::from_iter(causes.iter().map(|cause| plain(cause, share)));
        let replaced = stop.summaries.iter().chain(&stop.causes);
        Told {
            what: plain(&self.event(&stop.event), PART_LIMIT),
            now: plain(&running(&stop.running), PART_LIMIT),
            next: capitalised(&self.in_short(&stop.safest)),
            cause: causes.join(". "),
            replaced: replaced.map(|wait| self.wait(wait)).collect(),
        }
    }

    /// The sentence for `wait`, if it needs one. A stop names one command, so beside it no wait has
    /// a remedy of its own.
    pub fn beside(self, stop: Option<&Told>, wait: &Wait<'a>) -> Option<String> {
        match stop {
            None => Some(self.sentence(wait)),
            Some(stop) if stop.covers(self, wait) => None,
            Some(_) => Some(self.wait(wait)),
        }
    }

    /// The remedies for the stop and for all `waits`, but for the safest.
    pub fn other_ways_out(self, stop: &Stop<'a>, waits: &[Wait<'a>]) -> Vec<String> {
        let mut said = vec![self.in_short(&stop.safest)];
        for wait in stop.summaries.iter().chain(&stop.causes).chain(waits) {
            for remedy in self.assessment.remedies(self.pool, wait) {
                let sentence = self.remedy(&remedy);
                if !said.contains(&sentence) {
                    said.push(sentence);
                }
            }
        }
        said.split_off(1)
    }

    /// The pool's target, as the subject or object of a sentence.
    fn target(self) -> String {
        match (self.pool.digest(), &self.pool.status.operation) {
            (Some(digest), _) => versions::in_sentence(&self.pool.status, digest),
            (None, Some(operation)) => format!("operation {}", operation.id),
            (None, None) => "the rollout".into(),
        }
    }

    fn event(self, event: &Event) -> String {
        let target = self.target();
        match event {
            Event::Harm { harm, nodes, step } => {
                let step = step.map(|index| format!(", in step {}", index + 1));
                self.harm(*harm, nodes) + &step.unwrap_or_default()
            }
            Event::Gate(name) => format!("{target} has failed the gate {name}"),
            Event::Doubt(Some(doubt)) => format!(
                "{} is worse on {} since {target}, and it is not known whether the image is the cause",
                doubt.subject.name,
                text::some_of(&doubt.nodes, NAMES_SHOWN)
            ),
            Event::Doubt(None) => format!("{target} is in doubt, and no trial can settle that"),
            Event::Undo(undone) => {
                let left = match undone.from.parse() {
                    Ok(digest) => versions::in_sentence(&self.pool.status, &digest),
                    Err(_) => versions::of_reference(&undone.reference),
                };
                match undone.request {
                    Some(_) => format!("a person has undone {left}, so the target is {target}"),
                    None => format!("{left} has failed and is undone, so the target is {target}"),
                }
            }
            Event::UndoneBefore => format!("the pool asks for {target}, which a person has undone"),
            Event::Standstill(limit) => {
                let limit = super::waits::limit(*limit);
                match self.pool.digest() {
                    Some(_) => format!("no node has been updated to {target} {limit}"),
                    None => format!("no node has been updated {limit}"),
                }
            }
            Event::InvalidSpec => "the spec is invalid, so nothing reboots".into(),
            Event::Other(wait) => self.wait(wait),
        }
    }

    fn harm(self, harm: Harm, nodes: &[&str]) -> String {
        let (target, names) = (self.target(), text::some_of(nodes, NAMES_SHOWN));
        match harm {
            Harm::Broke(what) => format!("{target} broke {what} on {names}"),
            Harm::Unhealthy => format!("{target} failed its health check on {names}"),
            Harm::NoBoot => format!("{target} did not boot on {names}"),
            Harm::NeverReturned => {
                format!("{names} did not come back from the reboot for {target}")
            }
            Harm::WentDown => format!("{names} went NotReady after the update to {target}"),
            Harm::Deleted => {
                let was = if nodes.len() == 1 { "was" } else { "were" };
                format!("{names} {was} deleted during the reboot for {target}")
            }
            Harm::Unfit => format!("{target} is not fit to boot on {names}"),
            Harm::RolledBackByHand => format!("someone has rolled {names} back from {target}"),
            Harm::Operation => match &self.pool.status.operation {
                Some(operation) => format!("operation {} failed on {names}", operation.id),
                None => format!("an operation failed on {names}"),
            },
            Harm::Failed => format!("{target} failed on {names}"),
            Harm::Fault => format!("a fault on {names} holds up {target}"),
        }
    }
}

fn running(running: &Running) -> String {
    let fates = running.fates.iter();
    let fates = Vec::from_iter(fates.map(|(what, nodes)| fate(what, nodes)));
    let tally = tally(running);
    if fates.is_empty() {
        tally
    } else {
        format!("{}. {tally}", fates.join("; "))
    }
}

fn fate(fate: &Fate, nodes: &[&str]) -> String {
    let verb = |one: &'static str, several| if nodes.len() == 1 { one } else { several };
    let is = verb("is", "are");
    let rest = match fate {
        Fate::Back(Some(version)) => format!("{is} back on {version}"),
        Fate::Back(None) => format!("{is} back on the image before"),
        Fate::GoingBack => format!("{is} on the way back"),
        Fate::YetToGoBack => format!("{} yet to go back", verb("has", "have")),
        Fate::Stays(version) => format!("still {} {version}", verb("runs", "run")),
        Fate::NotReady => format!("{is} NotReady"),
        Fate::Gone => format!("{is} no longer in the pool"),
    };
    format!("{} {rest}", text::some_of(nodes, NAMES_SHOWN))
}

/// "All 4 nodes run v2", or "Of 4 nodes, 3 run v2 and 1 is NotReady".
fn tally(running: &Running) -> String {
    let mut versions = Vec::from_iter(&running.versions);
    versions.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    let rarer = versions.split_off(versions.len().min(VERSIONS_SHOWN));

    // Each with its count, and its words for one node and for several.
    let mut groups = Vec::new();
    for (version, count) in versions {
        groups.push((*count, format!("runs {version}"), format!("run {version}")));
    }
    let others = rarer.iter().map(|(_, count)| **count).sum();
    for (count, one, several) in [
        (others, "runs another image", "run other images"),
        (
            running.unknown,
            "runs an unknown image",
            "run unknown images",
        ),
        (running.not_ready, "is NotReady", "are NotReady"),
    ] {
        if count > 0 {
            groups.push((count, one.into(), several.into()));
        }
    }

    let total: usize = groups.iter().map(|(count, ..)| count).sum();
    let counted = |(count, one, several): &(usize, String, String)| {
        format!("{count} {}", if *count == 1 { one } else { several })
    };
    match groups.as_slice() {
        [] => "The pool has no members".into(),
        [(1, one, _)] => format!("The pool's one node {one}"),
        [(_, _, several)] => format!("All {total} nodes {several}"),
        [first @ .., last] => {
            let first = Vec::from_iter(first.iter().map(counted)).join(", ");
            format!("Of {total} nodes, {first} and {}", counted(last))
        }
    }
}
