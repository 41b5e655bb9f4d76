//! A person's permission to skip windows, freezes, pauses, soaks and the minimum age, for one rollout of one digest and until a
//! stated time.

use std::str::FromStr;

use jiff::Timestamp;

use crate::{Digest, names};

#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{digest} until {until:.0}")]
pub struct Expedite {
    pub digest: Digest,
    pub until: Timestamp,
}

impl FromStr for Expedite {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.split_once(" until ").and_then(|(digest, until)| {
            Some(Self {
                digest: digest.trim().parse().ok()?,
                until: until.trim().parse().ok()?,
            })
        });
        let form = "sha256:DIGEST until 2027-01-31T06:00:00Z";
        parsed.ok_or_else(|| {
            format!(
                "The annotation {} is ignored; write it as {form:?}",
                names::EXPEDITE
            )
        })
    }
}
