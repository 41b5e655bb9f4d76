//! A map that knows which of its entries are the oldest.

use serde::{Deserialize, Serialize};

/// Entries in the order in which they were last set. It is stored as a JSON object in that order.
#[serde_with::serde_as]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound(
    serialize = "K: Serialize, V: Serialize",
    deserialize = "K: Deserialize<'de>, V: Deserialize<'de>"
))]
pub struct Recent<K, V>(#[serde_as(as = "serde_with::Map<_, _>")] Vec<(K, V)>);

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: PartialEq, V> Recent<K, V> {
    pub fn get(&self, key: &K) -> Option<&V> {
        self.iter()
            .find(|(known, _)| *known == key)
            .map(|(_, value)| value)
    }

    pub fn contains_key(&self, key: &K) -> bool {
        self.get(key).is_some()
    }

    /// From the oldest to the newest.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.iter().map(|(key, _)| key)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The entry becomes the newest.
    pub fn insert(&mut self, key: K, value: V) {
        self.remove(&key);
        self.0.push((key, value));
    }

    pub(crate) fn remove(&mut self, key: &K) {
        self.retain(|known, _| known != key);
    }

    pub(crate) fn retain(&mut self, keeps: impl Fn(&K, &V) -> bool) {
        self.0.retain(|(key, value)| keeps(key, value));
    }

    /// Drops the oldest entries that are not needed, until `most` are left.
    pub(crate) fn trim(&mut self, most: usize, is_needed: impl Fn(&K) -> bool) {
        drop_oldest(&mut self.0, most, |(key, _)| is_needed(key));
    }
}

/// Drops the first of `items` that are not needed, until `most` are left.
pub(super) fn drop_oldest<T>(items: &mut Vec<T>, most: usize, is_needed: impl Fn(&T) -> bool) {
    while items.len() > most
        && let Some(oldest) = items.iter().position(|item| !is_needed(item))
    {
        items.remove(oldest);
    }
}
