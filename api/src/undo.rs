//! A person's request to take a pool back to an earlier image.

use std::str::FromStr;

use jiff::Timestamp;

use crate::{Digest, names};

/// Each new value of the annotation is one request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UndoRequest {
    pub to: Digest,
    /// `spec.image.ref` when the request was made. The request does not apply to any other
    /// reference.
    pub reference: String,
    /// As written.
    pub text: String,
}

impl UndoRequest {
    pub fn new(to: Digest, reference: &str, now: Timestamp) -> Self {
        Self {
            text: format!("{to} from {reference} at {now}"),
            to,
            reference: reference.into(),
        }
    }
}

impl FromStr for UndoRequest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words: Vec<&str> = text.split_whitespace().collect();
        if let [to, "from", reference, ..] = words[..]
            && let Ok(to) = to.parse()
        {
            return Ok(Self {
                to,
                reference: reference.into(),
                text: text.into(),
            });
        }
        let form = "sha256:DIGEST from REF at 2027-01-31T06:00:00Z";
        Err(format!(
            "The annotation {} is ignored; write it as {form:?}, with the pool's image.ref",
            names::UNDO
        ))
    }
}
