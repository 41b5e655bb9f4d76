//! The cache of one kind of object.

use std::collections::HashMap;
use std::fmt::Debug;

use futures::StreamExt;
use kube::runtime::watcher::Event;
use kube::{Api, Resource, ResourceExt};
use rollout_api::Version;
use serde::de::DeserializeOwned;
use tracing::{info, warn};

use super::watch::{self, Events, WatchError};

/// Hears of each change to an object that is in a cache, with the object before and after.
type Listener<T> = Box<dyn FnMut(&T, &T) + Send>;

/// Watches objects of the type `K`, and keeps a `T` for each.
pub struct Cache<K, T> {
    kind: &'static str,
    events: Events<K>,
    convert: fn(K) -> T,
    entries: HashMap<String, Entry<T>>,
    /// The list that is being read. Until it is whole, `entries` stays as it was.
    listing: HashMap<String, Entry<T>>,
    /// Whether a whole list has been read.
    is_complete: bool,
    /// The newest version that the list or the watch has brought.
    watched: Version,
    error: Option<WatchError>,
    listener: Listener<T>,
}

struct Entry<T> {
    version: Version,
    item: T,
}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static, T: 'static> Cache<K, T> {
    /// `kind` names the objects in messages.
    pub fn watch(kind: &'static str, api: &Api<K>, convert: fn(K) -> T) -> Self {
        Self {
            kind,
            events: watch::events(api.clone()),
            convert,
            entries: HashMap::new(),
            listing: HashMap::new(),
            is_complete: false,
            watched: 0,
            error: None,
            listener: Box::new(|_: &T, _: &T| {}),
        }
    }

    pub fn listen(&mut self, listener: impl FnMut(&T, &T) + Send + 'static) {
        self.listener = Box::new(listener);
    }

    pub fn get(&self, name: &str) -> Option<&T> {
        self.entries.get(name).map(|entry| &entry.item)
    }

    /// `None` until the first list has been read.
    pub fn items(&self) -> Option<Vec<&T>> {
        if !self.is_complete {
            return None;
        }
        Some(self.entries.values().map(|entry| &entry.item).collect())
    }

    pub(super) fn watch_error(&self) -> Option<&WatchError> {
        self.error.as_ref()
    }

    pub(super) fn why_incomplete(&self) -> Option<String> {
        if self.is_complete {
            return None;
        }
        let why = self.error.as_ref().map_or("under way", |error| &error.why);
        Some(format!("listing {}: {why}", self.kind))
    }

    pub(super) async fn changed(&mut self) {
        match self.events.next().await {
            Some(Ok(event)) => self.apply(event),
            Some(Err(error)) => {
                let error = WatchError::new(self.kind, error);
                if self.error.as_ref() != Some(&error) {
                    warn!("Cannot watch {}: {}", self.kind, error.why);
                }
                self.error = Some(error);
            }
            None => std::future::pending().await,
        }
    }

    fn apply(&mut self, event: Event<K>) {
        match event {
            Event::Init => self.listing.clear(),
            Event::InitApply(object) => {
                let name = object.name_any();
                let entry = Entry {
                    version: version(&object),
                    item: (self.convert)(object),
                };
                self.listing.insert(name, entry);
            }
            Event::InitDone => {
                self.finish_listing();
                self.clear_error();
            }
            Event::Apply(object) => {
                self.watched = self.watched.max(version(&object));
                self.store(object);
                self.clear_error();
            }
            Event::Delete(object) => {
                self.watched = self.watched.max(version(&object));
                self.forget(&object.name_any(), version(&object));
                self.clear_error();
            }
        }
    }

    fn finish_listing(&mut self) {
        let listed = std::mem::take(&mut self.listing);
        for (name, old) in &self.entries {
            if let Some(new) = listed.get(name) {
                (self.listener)(&old.item, &new.item);
            }
        }
        self.watched = listed
            .values()
            .map(|entry| entry.version)
            .max()
            .unwrap_or(0);
        self.entries = listed;
        self.is_complete = true;
    }

    fn clear_error(&mut self) {
        if self.error.take().is_some() {
            info!("Watching {} again", self.kind);
        }
    }

    /// Stores the answer to a write, so that the next plan does not make that write again.
    pub fn written(&mut self, object: K) {
        // Once the watch has passed this version, the object may be deleted already.
        if version(&object) > self.watched {
            self.store(object);
        }
    }

    /// Drops an object that was deleted at or after `version`, unless a newer one has its name.
    pub fn forget(&mut self, name: &str, version: Version) {
        if self
            .entries
            .get(name)
            .is_some_and(|known| known.version <= version)
        {
            self.entries.remove(name);
        }
    }

    /// Does nothing if a newer version of the object is known.
    fn store(&mut self, object: K) {
        let name = object.name_any();
        let version = version(&object);
        let known = self.entries.get(&name);
        if known.is_some_and(|known| known.version > version) {
            return;
        }
        let item = (self.convert)(object);
        if let Some(known) = known {
            (self.listener)(&known.item, &item);
        }
        self.entries.insert(name, Entry { version, item });
    }
}

fn version(object: &impl Resource) -> Version {
    rollout_api::version(object.meta().resource_version.as_deref())
}
