//! How much a node has to download: the layers of the staged image that the booted one lacks.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::host::OSTREE;
use crate::host::inspect::version::whole_output;

#[derive(Deserialize)]
struct Manifest {
    layers: BTreeSet<Layer>,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Layer {
    digest: String,
    size: u64,
}

/// `commits` are those of the booted image and the staged one.
pub fn bytes(commits: Option<&(String, String)>) -> Result<u64> {
    let (booted, staged) = commits.context("only ostree shows an image's layers")?;
    between(&printed_manifest(booted)?, &printed_manifest(staged)?)
}

/// bootc keeps the manifest in the commit that it makes of an image.
fn printed_manifest(commit: &str) -> Result<String> {
    let mut ostree = Command::new(OSTREE);
    ostree.args([
        "show",
        "--repo=/sysroot/ostree/repo",
        "--print-metadata-key=ostree.manifest",
        commit,
    ]);
    whole_output(&mut ostree).context("`ostree show` gives no manifest")
}

fn between(booted: &str, staged: &str) -> Result<u64> {
    let (old, new) = (parse(booted)?, parse(staged)?);
    let missing = new.layers.difference(&old.layers);
    Ok(missing.fold(0, |sum, layer| layer.size.saturating_add(sum)))
}

/// ostree prints a string as GLib does: in quotes, with a backslash before a backslash or that quote.
fn parse(printed: &str) -> Result<Manifest> {
    let mut characters = printed.trim().trim_matches(['\'', '"']).chars();
    let mut json = String::new();
    while let Some(character) = characters.next() {
        if character != '\\' {
            json.push(character);
            continue;
        }
        match characters.next() {
            Some(quoted @ ('\\' | '\'' | '"')) => json.push(quoted),
            _ => json.push(' '),
        }
    }
    serde_json::from_str(&json).context("a manifest is unreadable")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_layers_that_the_booted_image_lacks_count_and_each_once() {
        let booted = r#"'{"annotations":{"a":"\\"b\\""},"layers":[{"digest":"a","size":1}]}'"#;
        let staged = r#""{\"note\":\"it's\",\n\"layers\":[{\"digest\":\"a\",\"size\":1},
            {\"digest\":\"b\",\"size\":20},{\"digest\":\"b\",\"size\":20},{\"digest\":\"c\",\"size\":300}]}""#;
        assert_eq!(between(booted, staged).unwrap(), 320);
        assert_eq!(between(staged, booted).unwrap(), 0);
        assert!(
            between(booted, "")
                .unwrap_err()
                .to_string()
                .contains("unreadable")
        );
    }
}
