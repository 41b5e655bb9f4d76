//! The annotations with which people steer, and the signatures that say who has set them.
//!
//! A signature is an annotation of its own, `by.bootc-rollout.dev/NAME: USER at TIME`. The policy in
//! `roles-policy.yaml` lets only that user write it.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::names;
use crate::status::Verb;

/// An annotation that a person sets in order to steer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lever {
    pub key: &'static str,
    /// The name of its signature.
    pub name: &'static str,
    when_set: Verb,
    when_removed: Option<Verb>,
}

const fn lever(
    key: &'static str,
    name: &'static str,
    when_set: Verb,
    when_removed: Option<Verb>,
) -> Lever {
    Lever {
        key,
        name,
        when_set,
        when_removed,
    }
}

const LEVERS: [Lever; 8] = [
    lever(names::PAUSED, "paused", Verb::Pause, Some(Verb::Resume)),
    lever(
        names::APPROVE,
        "approve",
        Verb::Approve,
        Some(Verb::CancelApproval),
    ),
    lever(
        names::EXPEDITE,
        "expedite",
        Verb::Expedite,
        Some(Verb::CancelExpedite),
    ),
    lever(names::UNDO, "undo", Verb::Undo, Some(Verb::CancelUndo)),
    lever(names::RETRY, "retry", Verb::Retry, None),
    lever(
        names::REBOOT,
        "reboot",
        Verb::Reboot,
        Some(Verb::CancelReboot),
    ),
    lever(names::MANUAL_HOLD, "hold", Verb::Hold, Some(Verb::Unhold)),
    lever(
        names::EXCLUDED,
        "excluded",
        Verb::Exclude,
        Some(Verb::Include),
    ),
];

/// The key of the annotation that signs the annotation `key`.
pub fn signature_key(key: &str) -> Option<String> {
    let lever = LEVERS.iter().find(|lever| lever.key == key)?;
    Some(format!("{}{}", names::BY, lever.name))
}

/// As written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature(pub String);

impl Signature {
    pub fn new(user: &str, at: Timestamp) -> Self {
        Self(format!("{user} at {at}"))
    }

    /// A user's name may hold any text, and a time holds no space.
    pub fn user(&self) -> Option<&str> {
        Some(self.0.rsplit_once(" at ")?.0)
    }

    /// By the signer's own clock, which nothing checks.
    pub fn time(&self) -> Option<Timestamp> {
        self.0.rsplit_once(" at ")?.1.parse().ok()
    }
}

/// How one lever of a pool or a Node stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub lever: Lever,
    pub value: Option<String>,
    /// It stays when the value is removed, or is changed by hand.
    pub signature: Option<Signature>,
}

impl Request {
    /// One for each lever, whether it is set or not.
    pub fn all(annotations: &BTreeMap<String, String>) -> impl Iterator<Item = Self> {
        LEVERS.into_iter().map(|lever| {
            let value = annotations.get(lever.key);
            let mut signatures = annotations.iter();
            let signature =
                signatures.find(|(key, _)| key.strip_prefix(names::BY) == Some(lever.name));
            Self {
                lever,
                value: value.filter(|value| !names::is_off(value)).cloned(),
                signature: signature.map(|(_, text)| Signature(text.clone())),
            }
        })
    }

    /// What a person has done who left the lever so.
    pub fn verb(&self) -> Option<Verb> {
        match self.value {
            Some(_) => Some(self.lever.when_set),
            None => self.lever.when_removed,
        }
    }
}
