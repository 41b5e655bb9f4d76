//! Our lines in `custom.cfg`. The rest of that file is its owner's, in whatever encoding.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::host::loader::freeze;

const CUSTOM: &str = "/boot/grub2/custom.cfg";
const LINES: &str = include_str!("custom.cfg");

pub fn add_lines() -> Result<()> {
    let old = read()?;
    if old.contains(LINES) {
        return Ok(());
    }
    write(&with_lines(&old))
}

pub fn remove_lines() -> Result<()> {
    let old = read()?;
    let theirs = without_lines(&old);
    if theirs == old {
        Ok(())
    } else if theirs.trim_ascii().is_empty() && !Path::new(CUSTOM).is_symlink() {
        freeze::remove(CUSTOM.as_ref())
    } else {
        write(&theirs)
    }
}

/// One character for each byte, so that `write` gives the same bytes back.
fn read() -> Result<String> {
    match fs::read(CUSTOM) {
        Ok(bytes) => Ok(bytes.into_iter().map(char::from).collect()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        Err(error) => Err(error).with_context(|| format!("reading {CUSTOM}")),
    }
}

fn write(text: &str) -> Result<()> {
    let bytes: Result<Vec<u8>, _> = text.chars().map(u8::try_from).collect();
    freeze::replace(&linked_file().unwrap_or(CUSTOM.into()), bytes?)
}

/// Where `custom.cfg` leads, if GRUB can follow it there.
fn linked_file() -> Option<PathBuf> {
    let boot = fs::canonicalize("/boot").ok()?;
    let file = fs::canonicalize(CUSTOM).ok()?;
    Some(file).filter(|file| file.starts_with(boot))
}

/// `text` with our lines at its end, in place of those of another version.
fn with_lines(text: &str) -> String {
    match without_lines(text).trim_ascii() {
        "" => LINES.into(),
        theirs => format!("{theirs}\n{LINES}"),
    }
}

/// `text` without our lines, of whichever version.
fn without_lines(text: &str) -> String {
    let [begin, end] = [LINES.lines().next(), LINES.lines().last()].map(Option::unwrap_or_default);
    if let Some((before, rest)) = text.split_once(begin)
        && let Some((_, after)) = rest.split_once(end)
    {
        return format!("{before}{}", after.strip_prefix('\n').unwrap_or(after));
    }
    text.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_lines_are_replaced() {
        let earlier = LINES.replace("fallback", "other");
        assert_eq!(with_lines(""), LINES);
        assert_eq!(with_lines("set a=1"), format!("set a=1\n{LINES}"));
        assert_eq!(
            with_lines(&format!("set a=1\n{earlier}set b=2\n")),
            format!("set a=1\nset b=2\n{LINES}")
        );
    }

    #[test]
    fn only_our_own_lines_are_removed() {
        assert_eq!(without_lines(LINES), "");
        assert_eq!(
            without_lines(&format!("set a=1\n\n{LINES}set b=2\n")),
            "set a=1\n\nset b=2\n"
        );
        assert_eq!(without_lines("set a=1"), "set a=1");
    }
}
