//! Kernel arguments: the guard's, an image's, and which of them wins. The last value of a key does.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;

use crate::host::text;

/// Starts the guard's timer.
pub const TRY: &str = "bootc_rollout.try";
/// dracut powers off or waits at a prompt unless it has both `rd.shell` and `rd.emergency`.
const REBOOTS: &str = "panic=10 systemd.crash_reboot rd.shell=0 rd.emergency=reboot";
const INITRAMFS_TIMEOUT: &str = "rd.timeout";

/// A file in an image's `kargs.d`.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct File {
    kargs: Vec<String>,
    match_architectures: Option<Vec<String>>,
}

/// A space between double quotes does not end an argument.
pub fn split(line: &str) -> Vec<String> {
    let mut is_quoted = false;
    let is_separator = |character: char| {
        is_quoted ^= character == '"';
        character.is_whitespace() && !is_quoted
    };
    let words = line.split(is_separator).filter(|word| !word.is_empty());
    words.map(String::from).collect()
}

pub fn of_this_boot() -> Vec<String> {
    split(&text::read("/proc/cmdline").unwrap_or_default())
}

/// What the image at `tree` asks for on this architecture. bootc stages no image with a file that
/// it cannot read.
pub fn of_image(tree: &Path) -> Vec<String> {
    let listed = fs::read_dir(tree.join("usr/lib/bootc/kargs.d"));
    let mut paths = Vec::from_iter(
        listed
            .into_iter()
            .flatten()
            .flatten()
            .map(|file| file.path()),
    );
    paths.retain(|path| path.extension().is_some_and(|end| end == "toml"));
    paths.sort();
    let files = paths
        .iter()
        .filter_map(|path| toml::from_str::<File>(&fs::read_to_string(path).ok()?).ok());
    let is_for_this_host = |file: &File| match &file.match_architectures {
        Some(names) => names.iter().any(|name| name == std::env::consts::ARCH),
        None => true,
    };
    files
        .filter(is_for_this_host)
        .flat_map(|file| split(&file.kargs.join(" ")))
        .collect()
}

/// An entry's `options` once bootc has gone from an image with the `old` arguments to one with the
/// `new`.
pub fn after_update(mut options: Vec<String>, old: &[String], new: &[String]) -> Vec<String> {
    options.retain(|option| !old.contains(option) || new.contains(option));
    for argument in new {
        if !old.contains(argument) && !options.contains(argument) {
            options.push(argument.clone());
        }
    }
    options
}

/// The values of `key`, in order. A key that stands alone has an empty one.
pub fn values<'a>(arguments: &'a [String], key: &str) -> Vec<&'a str> {
    let pairs = arguments
        .iter()
        .map(|argument| argument.split_once('=').unwrap_or((argument, "")));
    pairs
        .filter(|(name, _)| *name == key)
        .map(|(_, value)| value.trim_matches('"'))
        .collect()
}

/// What makes a failed boot end in a reboot. The initramfs gets `timeout`, or more if `theirs` allow
/// more.
pub fn for_the_try(timeout: Duration, theirs: &[String]) -> String {
    let mut seconds = timeout.as_secs();
    for value in values(theirs, INITRAMFS_TIMEOUT) {
        match value.parse() {
            Ok(0) => return REBOOTS.into(),
            Ok(allowed) => seconds = seconds.max(allowed),
            Err(_) => {}
        }
    }
    format!("{REBOOTS} {INITRAMFS_TIMEOUT}={seconds}")
}

/// The key that keeps some failed boots from ending in a reboot. `before` and `after` are the
/// arguments on either side of the guard's.
pub fn overriding(before: &[String], after: &[String]) -> Option<&'static str> {
    let is_off = |value: &str| matches!(value, "0" | "no" | "false" | "off");
    let last = |key| values(after, key).last().copied();
    let all = [before, after].concat();
    let last_of_all = |key| values(&all, key).last().copied();
    if last("panic") == Some("0") {
        Some("panic")
    } else if last("systemd.crash_reboot").is_some_and(is_off) {
        Some("systemd.crash_reboot")
    } else if last("systemd.crash_action").is_some_and(|action| action != "reboot") {
        Some("systemd.crash_action")
    } else if last_of_all("systemd.crash_shell").is_some_and(|value| !is_off(value)) {
        Some("systemd.crash_shell")
    } else if last("rd.shell").is_some_and(|value| !is_off(value)) {
        Some("rd.shell")
    } else if last("rd.emergency").is_some_and(|action| action != "reboot") {
        Some("rd.emergency")
    } else if last_of_all(INITRAMFS_TIMEOUT) == Some("0") {
        Some(INITRAMFS_TIMEOUT)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longer_rd_timeout_of_the_user_s_is_not_shortened() {
        for (theirs, end) in [
            ("quiet", "rd.timeout=900"),
            ("rd.timeout=60", "rd.timeout=900"),
            ("rd.timeout=3600 quiet", "rd.timeout=3600"),
            ("rd.timeout=0", "rd.emergency=reboot"),
        ] {
            let ours = for_the_try(Duration::from_secs(900), &split(theirs));
            assert!(ours.ends_with(end), "{theirs}: {ours}");
        }
    }

    #[test]
    fn only_an_argument_that_wins_and_prevents_a_reboot_overrides_the_guard() {
        for (before, after, key) in [
            ("panic=0 rd.emergency=halt rd.shell", "quiet", None),
            ("", "panic=-1 rd.shell=0 rd.timeout=5", None),
            ("", "panic=0 panic=5", None),
            ("", "note=\"a panic=0\"", None),
            ("", "panic=0", Some("panic")),
            ("", "rd.emergency=halt", Some("rd.emergency")),
            ("", "rd.shell", Some("rd.shell")),
            ("", "systemd.crash_reboot=no", Some("systemd.crash_reboot")),
            (
                "",
                "systemd.crash_action=freeze",
                Some("systemd.crash_action"),
            ),
            ("systemd.crash_shell", "", Some("systemd.crash_shell")),
            ("rd.timeout=0", "", Some("rd.timeout")),
        ] {
            assert_eq!(
                overriding(&split(before), &split(after)),
                key,
                "{before} | {after}"
            );
        }
    }

    #[test]
    fn an_update_appends_what_the_image_adds_for_this_architecture() {
        let tree = tempfile::tempdir().unwrap();
        let directory = tree.path().join("usr/lib/bootc/kargs.d");
        fs::create_dir_all(&directory).unwrap();
        for (name, text) in [
            ("20-b.toml", "kargs = ['panic=0']"),
            ("10-a.toml", "kargs = ['kept a=1']"),
            ("30-c.toml", "kargs = ['c']\nmatch-architectures = ['vax']"),
            ("README", "kargs = ['d']"),
        ] {
            fs::write(directory.join(name), text).unwrap();
        }
        assert_eq!(
            after_update(
                split("rw kept dropped $ours"),
                &split("kept dropped"),
                &of_image(tree.path())
            ),
            split("rw kept $ours a=1 panic=0")
        );
    }
}
