//! The reference is current: its generated pages, and the lists that are written by hand.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// The code in which the reasons of conditions, Events and blockers are strings.
const SOURCES_OF_REASONS: [&str; 7] = [
    "agent/src/news.rs",
    "api/src/status/mod.rs",
    "coordinator/plan/src",
    "coordinator/plugin/src/blockers.rs",
    "coordinator/plugin/src/forecast",
    "coordinator/src/announce/mod.rs",
    "coordinator/view/src/overview",
];

/// Strings there that only look like reasons.
const NO_REASONS: [&str; 2] = ["AlwaysAllow", "StoredEntry"];

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(path)
}

/// The text of a file, or of all files below a directory.
fn text(path: &Path) -> String {
    if path.is_dir() {
        let entries = fs::read_dir(path).expect("a readable directory");
        entries
            .map(|entry| text(&entry.expect("an entry").path()))
            .collect()
    } else {
        fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }
}

fn is_camel_case(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_uppercase())
        && word.chars().all(|letter| letter.is_ascii_alphabetic())
        && word.chars().any(|letter| letter.is_ascii_lowercase())
}

fn assert_listed<'a>(names: impl IntoIterator<Item = &'a str>, pages: &[&str]) {
    let names = BTreeSet::from_iter(names);
    assert!(!names.is_empty(), "the code has moved");
    let read = |page| text(&in_checkout("docs/reference").join(page));
    let listed = String::from_iter(pages.iter().map(read));
    let is_missing = |name: &&str| !listed.contains(&format!("`{name}`"));
    let missing = Vec::from_iter(names.into_iter().filter(is_missing));
    assert!(missing.is_empty(), "add {missing:?} to one of {pages:?}");
}

#[test]
fn the_committed_pages_are_those_that_the_code_gives() {
    for (name, made) in super::files().unwrap() {
        let committed = fs::read(in_checkout("docs/reference").join(&name)).unwrap();
        assert!(committed == made, "run `make generate`, to mend {name:?}");
    }
}

#[test]
fn every_fault_is_explained() {
    let source = text(&in_checkout("api/src/report/fault.rs"));
    let lines = source.lines().map(str::trim);
    let variants = lines.filter_map(|line| line.strip_suffix(','));
    assert_listed(variants.filter(|name| is_camel_case(name)), &["reasons.md"]);
}

#[test]
fn every_reason_of_a_condition_an_event_or_a_blocker_is_explained() {
    let sources = String::from_iter(SOURCES_OF_REASONS.map(|path| text(&in_checkout(path))));
    let strings = sources.split('"').filter(|piece| is_camel_case(piece));
    assert_listed(
        strings.filter(|name| !NO_REASONS.contains(name)),
        &[
            "reasons.md",
            "events.md",
            "plugin.md",
            "pools.md",
            "cluster-view.md",
        ],
    );
}

#[test]
fn every_message_id_of_the_journal_is_listed() {
    let source = text(&in_checkout("agent/src/news.rs"));
    let is_id = |piece: &&str| piece.len() == 32 && u128::from_str_radix(piece, 16).is_ok();
    assert_listed(source.split('"').filter(is_id), &["events.md"]);
}

#[test]
fn every_alert_is_explained() {
    let rules = text(&in_checkout("config/monitoring/alerts.yaml"));
    let lines = rules.lines().map(str::trim);
    let alerts = lines.filter_map(|line| line.strip_prefix("- alert: "));
    assert_listed(alerts, &["alerts.md"]);
}
