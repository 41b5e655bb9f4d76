//! Watches that renew themselves, and say so when they may have missed something.
//!
//! They never list. A broken one ends in `Event::Lost`, and the decisions then ask for a whole new
//! view.

use std::fmt::Debug;
use std::ops::Range;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use http::Uri;
use kube::api::{WatchEvent, WatchParams};
use kube::{Api, Resource};
use rollout_api::{Slot, Version, names};
use rollout_cycle::view::{Change, Event};
use rollout_cycle::{Scope, Watches};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::call::{self, CallError};
use super::identity::Session;
use super::pods;

/// The server is asked to end each watch after this many seconds. A renewal costs it a TLS
/// handshake.
const LIFETIME: Range<u32> = 1800..3600;
/// A server sends a bookmark every minute, unless it has no watch cache. Then this silence only
/// leads to a renewal.
const SILENCE: Range<u64> = 240..290;
/// A busy server can end a watch at any age. Two in a row that end sooner are an error, or a broken
/// proxy would cause a busy loop.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);

pub type Events = BoxStream<'static, Event>;

#[derive(Default)]
pub struct Running {
    node: Option<Events>,
    pools: Option<Events>,
    slots: Option<Events>,
    scope: Scope,
    pods: Option<Events>,
    budgets: Option<Events>,
    /// Where the watches were last started.
    server: Option<Uri>,
}

impl Running {
    /// Ends the watches that are not wanted and, given a `session`, starts those that are missing.
    ///
    /// A watch outlasts a new list of its kind. The view drops the events that the list has
    /// overtaken.
    pub fn follow(
        &mut self,
        session: Option<&Session>,
        Watches {
            from,
            slots,
            budgets,
        }: Watches,
    ) {
        if slots != self.scope {
            self.slots = None;
            self.scope = slots;
        }
        if let Some(session) = session {
            self.server = Some(session.server.clone());
        }
        let every = WatchParams::default;
        let set =
            |running: &mut Option<Events>,
             from: Option<Version>,
             start: &dyn Fn(&Session, Version) -> Events| match (from, session) {
                (None, _) => *running = None,
                (Some(from), Some(session)) if running.is_none() => {
                    *running = Some(start(session, from))
                }
                (Some(_), _) => {}
            };
        set(&mut self.node, from.node, &|session, from| {
            changes(
                session.nodes(),
                every().fields(&session.own_node()),
                from,
                |change| Event::Node(map(change, Into::into)),
            )
        });
        set(&mut self.pools, from.pools, &|session, from| {
            changes(session.pools(), every(), from, |change| {
                Event::Pool(Box::new(map(change, Into::into)))
            })
        });
        set(&mut self.slots, from.slots, &|session, from| {
            let selection = match &self.scope {
                Scope::One(name) => every().fields(&format!("metadata.name={name}")),
                Scope::Next(uid) => every().labels(&format!("{}={uid}", names::NEXT)),
                Scope::All | Scope::Nothing => every(),
            };
            changes(session.leases(), selection, from, |change| {
                Event::Slot(map(change, Slot::from_lease))
            })
        });
        set(&mut self.pods, from.pods, &|session, from| {
            changes(
                session.pods(),
                every().fields(&session.own_pods()),
                from,
                |change| Event::Pod(map(change, pods::summarise)),
            )
        });
        if !budgets {
            self.budgets = None;
        } else if let (None, Some(session)) = (&self.budgets, session) {
            self.budgets = Some(super::budgets::openings(session.as_agent.clone()));
        }
    }

    pub fn are_on_another_server_than(&mut self, session: &Session) -> bool {
        self.streams().next().is_some() && self.server.as_ref() != Some(&session.server)
    }

    pub fn streams(&mut self) -> impl Iterator<Item = &mut Events> {
        [
            &mut self.node,
            &mut self.pools,
            &mut self.slots,
            &mut self.pods,
            &mut self.budgets,
        ]
        .into_iter()
        .flatten()
    }
}

fn map<A, B>(change: Change<A>, convert: impl FnOnce(A) -> B) -> Change<B> {
    Change {
        object: convert(change.object),
        deleted: change.deleted,
    }
}

fn changes<K>(
    api: Api<K>,
    selection: WatchParams,
    from: Version,
    event: fn(Change<K>) -> Event,
) -> Events
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let silence = Duration::from_secs(fastrand::u64(SILENCE));
    let watch = Watch {
        api,
        selection,
        silence,
        version: from,
        open: None,
        was_short: false,
    };
    let changes = stream::try_unfold(watch, |mut watch| async {
        Ok(Some((watch.next().await?, watch)))
    });
    let events = changes.map(move |result: Result<Change<K>, CallError>| match result {
        Ok(change) => event(change),
        Err(error) => Event::Lost(error.to_string()),
    });
    events.fuse().boxed()
}

struct Watch<K> {
    api: Api<K>,
    selection: WatchParams,
    silence: Duration,
    version: Version,
    open: Option<Open<K>>,
    was_short: bool,
}

struct Open<K> {
    events: BoxStream<'static, kube::Result<WatchEvent<K>>>,
    since: Instant,
    has_bookmarks: bool,
}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static> Watch<K> {
    async fn next(&mut self) -> Result<Change<K>, CallError> {
        loop {
            let mut open = match self.open.take() {
                Some(open) => open,
                None => self.start().await?,
            };
            let deadline = Instant::now() + self.silence;
            let event = match call::by(deadline, open.events.try_next()).await {
                Err(_) if !open.has_bookmarks && Instant::now() >= deadline => continue,
                event => event?,
            };
            let Some(event) = event else {
                let is_short = open.since.elapsed() < SHORTEST_LIFE;
                if is_short && self.was_short {
                    return Err(CallError::Other(
                        "the API server ended a watch at once".into(),
                    ));
                }
                self.was_short = is_short;
                continue;
            };
            open.has_bookmarks |= matches!(event, WatchEvent::Bookmark(_));
            self.open = Some(open);
            let change = match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => Change::to(object),
                WatchEvent::Deleted(object) => Change {
                    object,
                    deleted: true,
                },
                WatchEvent::Bookmark(mark) => {
                    self.advance(Some(&mark.metadata.resource_version));
                    continue;
                }
                WatchEvent::Error(status) => return Err(CallError::Refused(status)),
            };
            self.advance(change.object.meta().resource_version.as_deref());
            return Ok(change);
        }
    }

    async fn start(&mut self) -> Result<Open<K>, CallError> {
        let since = Instant::now();
        let selection = self.selection.clone().timeout(fastrand::u32(LIFETIME));
        let version = self.version.to_string();
        let events = call::by(call::deadline(), self.api.watch(&selection, &version))
            .await?
            .boxed();
        Ok(Open {
            events,
            since,
            has_bookmarks: false,
        })
    }

    fn advance(&mut self, version: Option<&str>) {
        self.version = self.version.max(rollout_api::version(version));
    }
}

#[cfg(test)]
mod tests;
