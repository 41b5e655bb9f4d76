//! What a staged image changes on a node.

use serde::{Deserialize, Serialize};

use crate::text::plain;

/// On the host: the [`Changes`] with every package, as JSON. The kubelet serves `/var/log`.
pub const CHANGES_FILE: &str = "/var/log/bootc-rollout/changes.json";
/// The most bytes that are read of that file.
pub const CHANGES_FILE_LIMIT: usize = 8 << 20;
/// How many entries each list has in a report.
const MOST_IN_REPORT: usize = 10;
const MOST_IN_FILE: usize = 20_000;
const LONGEST_WORD: usize = 80;
const LONGEST_REASON: usize = 160;

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Changes {
    /// The short digests of the two images' content for this platform.
    pub from: String,
    pub to: String,
    /// The size of the layers that the booted image lacks.
    pub download_bytes: Option<u64>,
    /// Of the kernel, the kubelet, the container runtime and systemd, those that change.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub components: Vec<Change>,
    /// Each kernel argument that comes, after a `+`, or goes, after a `-`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<String>,
    /// `None` if the packages could not be compared.
    pub package_counts: Option<PackageCounts>,
    /// By name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<Change>,
    /// What could not be compared, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unknown: Vec<String>,
    /// Some list has been cut short.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub abridged: bool,
}

/// A side with no version lacks the thing.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Change {
    pub name: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct PackageCounts {
    pub changed: usize,
    pub added: usize,
    pub removed: usize,
}

impl Changes {
    /// Small however much changes, and safe to show.
    pub fn for_report(&self) -> Self {
        self.bounded(MOST_IN_REPORT)
    }

    /// Whole for any real image, and safe to show.
    pub fn for_file(&self) -> Self {
        self.bounded(MOST_IN_FILE)
    }

    fn bounded(&self, most: usize) -> Self {
        let word = |text: &String| plain(text, LONGEST_WORD);
        let changes = |changes: &[Change]| {
            let change = |change: &Change| Change {
                name: word(&change.name),
                from: change.from.as_ref().map(word),
                to: change.to.as_ref().map(word),
            };
            changes.iter().take(most).map(change).collect()
        };
        let reasons = self.unknown.iter().take(MOST_IN_REPORT);
        Self {
            from: word(&self.from),
            to: word(&self.to),
            download_bytes: self.download_bytes,
            components: changes(&self.components),
            arguments: self.arguments.iter().take(most).map(word).collect(),
            package_counts: self.package_counts,
            packages: changes(&self.packages),
            unknown: reasons.map(|why| plain(why, LONGEST_REASON)).collect(),
            abridged: self.abridged || self.arguments.len().max(self.packages.len()) > most,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_is_small_however_many_packages_change() {
        let change = |number| Change {
            name: format!("package-{number}\u{1b}"),
            from: Some("1:2.40.4-7.fc42".into()),
            to: Some("1:2.41.1-1.fc43".into()),
        };
        let all = Changes {
            packages: (0..5000).map(change).collect(),
            ..Changes::default()
        };
        let (report, file) = (all.for_report(), all.for_file());
        assert!(report.abridged && serde_json::to_vec(&report).unwrap().len() < 1000);
        assert_eq!(
            (file.abridged, file.packages[4999].name.as_str()),
            (false, "package-4999")
        );
        assert_eq!(file.for_report(), report);
    }
}
