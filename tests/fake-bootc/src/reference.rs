//! Image references: `REGISTRY/REPOSITORY[:TAG][@DIGEST]`.

use anyhow::{Result, ensure};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub registry: String,
    pub repository: String,
    pub tag: Option<String>,
    pub digest: Option<String>,
}

impl Reference {
    /// Short names are refused: the lab has no default registry.
    pub fn parse(text: &str) -> Result<Self> {
        let (name, digest) = split(text, '@');
        let (registry, path) = name.split_once('/').unwrap_or_default();
        let (repository, tag) = split(path, ':');
        ensure!(
            (registry.contains(['.', ':']) || registry == "localhost")
                && made_of(registry, ".:-[]")
                && repository
                    .split('/')
                    .all(|part| made_of(part, "._-") && !part.starts_with('.'))
                && !repository.contains(char::is_uppercase)
                && tag.is_none_or(|tag| made_of(tag, "._-"))
                && digest.is_none_or(is_digest),
            "invalid reference format"
        );
        Ok(Self {
            registry: registry.into(),
            repository: repository.into(),
            tag: tag.map(Into::into),
            digest: digest.map(Into::into),
        })
    }

    /// The reference without its tag and digest.
    pub fn name(&self) -> String {
        format!("{}/{}", self.registry, self.repository)
    }

    /// What to ask the registry for. A digest wins over a tag.
    pub fn version(&self) -> &str {
        self.digest
            .as_deref()
            .or(self.tag.as_deref())
            .unwrap_or("latest")
    }

    /// The same for every spelling of this reference.
    pub fn canonical(&self) -> String {
        format!(
            "{}{}{}",
            self.name(),
            if self.digest.is_some() { '@' } else { ':' },
            self.version()
        )
    }
}

pub fn is_digest(text: &str) -> bool {
    text.strip_prefix("sha256:").is_some_and(|hex| {
        hex.len() == 64
            && hex
                .bytes()
                .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    })
}

fn split(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator)
        .map_or((text, None), |(before, after)| (before, Some(after)))
}

fn made_of(text: &str, punctuation: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_wins_over_a_tag_and_no_tag_means_latest() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (text, canonical) in [
            (
                "localhost:5000/a/os".into(),
                "localhost:5000/a/os:latest".into(),
            ),
            ("localhost/os:v1".into(), "localhost/os:v1".into()),
            (
                format!("localhost/os:v1@{digest}"),
                format!("localhost/os@{digest}"),
            ),
        ] {
            assert_eq!(Reference::parse(&text).unwrap().canonical(), canonical);
        }
    }

    #[test]
    fn malformed_references_are_refused() {
        for text in [
            "",
            "os",
            "library/os",
            "localhost/",
            "localhost/OS",
            "localhost/os:",
            "localhost/os@sha256:abc",
        ] {
            assert!(Reference::parse(text).is_err(), "{text}");
        }
    }
}
