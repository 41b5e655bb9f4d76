//! `/run/reboot-required`, which bootc writes when it stages or rolls back. A reboot does not apply
//! a locked image, so a program that obeys the file, such as kured, would reboot the node again and
//! again.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

const FILE: &str = "/run/reboot-required";
/// Says that `FILE` was absent when the agent's command began.
const MARKER: &str = "/run/bootc-rollout/reboot-required.claim";
/// The marker serves once, as the unit runs this again when it is stopped. Other words than bootc's
/// are someone else's.
const REMOVE: &str =
    r#"[ -e "$2" ] || exit 0; if grep -qs '^bootc: ' "$1"; then rm -f "$1"; fi; rm -f "$2""#;

/// What the unit of a bootc command runs right after it, even if the agent has died. Nothing if the
/// file is there already.
pub fn removal() -> Result<Option<Vec<&'static str>>> {
    if Path::new(FILE).exists() {
        return Ok(None);
    }
    fs::write(MARKER, "").with_context(|| format!("writing {MARKER}"))?;
    Ok(Some(vec!["/bin/sh", "-c", REMOVE, "sh", FILE, MARKER]))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn only_a_file_in_bootc_s_words_is_removed_and_only_once() {
        let directory = tempfile::tempdir().unwrap();
        let (file, marker) = (
            directory.path().join("file"),
            directory.path().join("marker"),
        );
        let stays = |text: &str| {
            fs::write(&file, text).unwrap();
            assert!(
                Command::new("sh")
                    .args(["-c", REMOVE, "sh"])
                    .args([&file, &marker])
                    .status()
                    .unwrap()
                    .success()
            );
            file.exists()
        };
        fs::write(&marker, "").unwrap();
        assert!(stays("*** System restart required ***\n"));
        fs::write(&marker, "").unwrap();
        assert!(!stays("bootc: Reboot required for image: sha256:1"));
        assert!(stays("bootc: Reboot required for image: sha256:2"));
    }
}
