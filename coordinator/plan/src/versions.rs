//! What people call an image: its version, or else the start of its digest. A version is text from
//! a node.

use rollout_api::report::VERSION_LIMIT;
use rollout_api::text::plain;
use rollout_api::{Digest, NodeView, PoolStatus, Revision};

const LONGEST_REFERENCE: usize = 32;

/// The name of an image in the pool's history.
pub fn of_digest(status: &PoolStatus, digest: &str) -> String {
    let known = status
        .version_of(digest)
        .map(|version| plain(version, VERSION_LIMIT));
    known.unwrap_or_else(|| of_reference(&format!("@{digest}")))
}

/// The start of the reference's digest, or else the last part of its path.
pub fn of_reference(reference: &str) -> String {
    match Digest::of_reference(reference) {
        Some(digest) => digest.short().trim_start_matches("sha256:").into(),
        None => plain(
            reference.rsplit('/').next().unwrap_or_default(),
            LONGEST_REFERENCE,
        ),
    }
}

/// The name of the image that the node runs. Without a report, as when it is excluded, the
/// kubelet's name for the system has to do.
pub fn of_node(node: &NodeView) -> Option<String> {
    let version = match node.report.get() {
        Some(report) => report
            .image_version
            .clone()
            .or_else(|| report.booted.as_deref().map(of_reference))?,
        None => node.os_image.clone(),
    };
    Some(plain(&version, VERSION_LIMIT)).filter(|version| !version.is_empty())
}

/// The name of a revision for a sentence. It has the digest beside the version, as commands take a
/// digest.
pub fn revision(status: &PoolStatus, revision: &Revision) -> String {
    match revision
        .digest
        .as_ref()
        .and_then(|digest| status.version_of(&digest.to_string()))
    {
        Some(version) => format!("{} ({})", plain(version, VERSION_LIMIT), revision.short()),
        None => revision.short(),
    }
}

/// The name of an image where it stands alone in a sentence: its version, or else its short digest.
pub fn in_sentence(status: &PoolStatus, digest: &Digest) -> String {
    match status.version_of(&digest.to_string()) {
        Some(version) => without_backticks(&plain(version, VERSION_LIMIT)),
        None => digest.short().into(),
    }
}

/// The page takes what stands between backticks for a command.
pub(crate) fn without_backticks(version: &str) -> String {
    version.replace('`', "'")
}
