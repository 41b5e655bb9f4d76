//! Image references and digests.

use std::str::FromStr;
use std::sync::Arc;

use derive_more::Display;
use serde::{Deserialize, Serialize};

/// `sha256:` and 64 hex digits.
#[derive(
    Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display, derive_more::Debug,
)]
#[debug("{}", self.short())]
#[serde(try_from = "String", into = "String")]
pub struct Digest(Arc<str>);

impl Digest {
    /// The digest that `reference` is pinned to, if any.
    pub fn of_reference(reference: &str) -> Option<Self> {
        reference.rsplit_once('@')?.1.parse().ok()
    }

    /// Enough of the digest for a person to recognise it.
    pub fn short(&self) -> &str {
        &self.0[.."sha256:".len() + 12]
    }
}

impl FromStr for Digest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.strip_prefix("sha256:") {
            Some(hex)
                if hex.len() == 64
                    && hex.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f')) =>
            {
                Ok(Self(text.into()))
            }
            _ => Err(format!(
                "{text:?} is not a digest; write sha256: and 64 lower-case hex digits"
            )),
        }
    }
}

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

/// The image that a pool wants its members to run, and how they get it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[display("{repository}@{digest}")]
#[serde(rename_all = "camelCase")]
pub struct Target {
    pub repository: String,
    pub digest: Digest,
    /// The name of the pull secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// Whether the host's policy must verify a signature.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub signed: bool,
}

/// `REPOSITORY[:TAG][@DIGEST]`, with a tag, a digest or both.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub repository: String,
    pub tag: Option<String>,
    pub digest: Option<Digest>,
}

impl FromStr for Reference {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, digest) = text
            .split_once('@')
            .map_or((text, None), |(name, digest)| (name, Some(digest)));
        // What comes before an @ in a URL is a password.
        let shown = if digest.is_some_and(|digest| digest.contains('/')) {
            "it".into()
        } else {
            format!("{text:?}")
        };
        let forms = "registry.example.com/os:TAG or registry.example.com/os@sha256:DIGEST";
        let wrong = |what: &str| format!("{shown} {what}; write it as {forms}");
        let (repository, tag) = match name.rsplit_once(':') {
            Some((repository, tag)) if is_word(tag) => (repository, Some(tag.to_owned())),
            _ => (name, None),
        };
        let (registry, path) = repository
            .split_once('/')
            .ok_or_else(|| wrong("names no registry"))?;
        let (host, port) = registry.split_once(':').unwrap_or((registry, "443"));
        let is_component =
            |part: &str| is_word(part) && !part.bytes().any(|b| b.is_ascii_uppercase());
        if !is_word(host) || port.parse::<u16>().is_err() || !path.split('/').all(is_component) {
            return Err(wrong("is not an image reference"));
        }
        // Each host would complete a short name by its own search list.
        if !registry.contains(['.', ':']) && registry != "localhost" {
            return Err(wrong("names no registry"));
        }
        if tag.is_none() && digest.is_none() {
            return Err(wrong("has neither a tag nor a digest"));
        }
        Ok(Self {
            repository: repository.into(),
            tag,
            digest: digest.map(str::parse).transpose()?,
        })
    }
}

impl FromStr for Target {
    type Err = String;

    /// Reads `REPOSITORY[:TAG]@DIGEST`. The tag is only a note for people, and is dropped.
    fn from_str(text: &str) -> Result<Self, String> {
        let Reference {
            repository, digest, ..
        } = text.parse()?;
        let digest = digest.ok_or_else(|| format!("{text:?} has no digest"))?;
        Ok(Self {
            repository,
            digest,
            secret: None,
            signed: false,
        })
    }
}

/// Whether `repository` is `scope` or lies below it: `r.example/os` covers `r.example/os/edge`, and
/// not `r.example/os-test`.
pub fn covers(scope: &str, repository: &str) -> bool {
    repository
        .strip_prefix(scope)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Never starts with `-`, so bootc cannot mistake a reference for a flag.
pub(crate) fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_keeps_its_repository_and_drops_its_tag() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (name, repository) in [
            ("r.example/os", "r.example/os"),
            ("r.example/a/os:V1.2", "r.example/a/os"),
            ("r:5000/os", "r:5000/os"),
        ] {
            let target: Target = format!("{name}@{digest}").parse().unwrap();
            assert_eq!(target.to_string(), format!("{repository}@{digest}"));
        }
    }

    #[test]
    fn a_bad_reference_is_refused_with_its_cause() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (text, cause) in [
            ("r.example/os:stable".to_owned(), "has no digest"),
            ("r.example/os@sha256:abc".to_owned(), "is not a digest"),
            (format!("os@{digest}"), "names no registry"),
            (format!("--apply/os@{digest}"), "not an image reference"),
            (
                format!("https://r.example/os@{digest}"),
                "not an image reference",
            ),
            (format!("r.example/OS@{digest}"), "not an image reference"),
        ] {
            let error = text.parse::<Target>().unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
