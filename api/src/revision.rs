//! What a pool wants of each member now.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Digest, Reason};

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, derive_more::Debug)]
#[debug("{}", self.short())]
#[serde(try_from = "String", into = "String")]
pub struct Revision {
    /// `None` in a pool without an image.
    pub digest: Option<Digest>,
    /// The id of the operation.
    pub operation: Option<String>,
}

impl Revision {
    /// Whether a failure for `reason` under `earlier` stands against this revision too.
    /// A new operation does not excuse a failed digest.
    pub fn inherits(&self, earlier: &Self, reason: &Reason) -> bool {
        self == earlier
            || (self.digest.is_some()
                && self.digest == earlier.digest
                && *reason != Reason::OperationFailed)
    }

    /// Eight hex digits for the names of Leases. Every version must compute the same ones, so this
    /// is FNV-1a.
    pub fn fingerprint(&self) -> String {
        let step = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        format!("{:08x}", self.to_string().bytes().fold(0x811c_9dc5, step))
    }

    /// For a person.
    pub fn short(&self) -> String {
        match (&self.digest, &self.operation) {
            (Some(digest), Some(id)) => format!("{} with operation {id}", digest.short()),
            (Some(digest), None) => digest.short().into(),
            (None, Some(id)) => format!("operation {id}"),
            (None, None) => "no image".into(),
        }
    }
}

impl From<Digest> for Revision {
    fn from(digest: Digest) -> Self {
        Self {
            digest: Some(digest),
            operation: None,
        }
    }
}

/// The digest or `none`, and then `+` and the operation if there is one.
impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.digest {
            Some(digest) => write!(f, "{digest}")?,
            None => f.write_str("none")?,
        }
        if let Some(id) = &self.operation {
            write!(f, "+{id}")?;
        }
        Ok(())
    }
}

impl FromStr for Revision {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (digest, operation) = text
            .split_once('+')
            .map_or((text, None), |(digest, id)| (digest, Some(id.into())));
        let digest = if digest == "none" {
            None
        } else {
            Some(digest.parse()?)
        };
        Ok(Self { digest, operation })
    }
}

impl TryFrom<String> for Revision {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Revision> for String {
    fn from(revision: Revision) -> Self {
        revision.to_string()
    }
}
