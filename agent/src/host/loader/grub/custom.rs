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
    if split_once(&old, LINES).is_some() {
        return Ok(());
    }
    freeze::replace(&file_to_write(), with_lines(&old))
}

pub fn remove_lines() -> Result<()> {
    freeze::remove_draft(&file_to_write())?;
    let old = read()?;
    let theirs = without_lines(&old);
    if theirs == old {
        Ok(())
    } else if theirs.is_empty() && !Path::new(CUSTOM).is_symlink() {
        freeze::remove(CUSTOM.as_ref())
    } else {
        freeze::replace(&file_to_write(), theirs)
    }
}

fn read() -> Result<Vec<u8>> {
    match fs::read(CUSTOM) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        read => read.with_context(|| format!("reading {CUSTOM}")),
    }
}

/// Where `custom.cfg` leads, if it is a link that GRUB can follow. Otherwise `custom.cfg` itself.
fn file_to_write() -> PathBuf {
    match (fs::canonicalize(CUSTOM), fs::canonicalize("/boot")) {
        (Ok(file), Ok(boot)) if file.starts_with(&boot) => file,
        _ => CUSTOM.into(),
    }
}

/// `text` with our lines at its end, in place of those of another version.
fn with_lines(text: &[u8]) -> Vec<u8> {
    let mut new = without_lines(text);
    if !new.is_empty() && !new.ends_with(b"\n") {
        new.push(b'\n');
    }
    new.extend(LINES.as_bytes());
    new
}

/// `text` without our lines, of whichever version.
fn without_lines(text: &[u8]) -> Vec<u8> {
    let [begin, end] = [LINES.lines().next(), LINES.lines().last()].map(Option::unwrap_or_default);
    if let Some((before, rest)) = split_once(text, begin)
        && let Some((_, after)) = split_once(rest, end)
    {
        return [before, after.strip_prefix(b"\n").unwrap_or(after)].concat();
    }
    text.into()
}

fn split_once<'a>(text: &'a [u8], part: &str) -> Option<(&'a [u8], &'a [u8])> {
    let mut windows = text.windows(part.len());
    let start = windows.position(|window| window == part.as_bytes())?;
    Some((&text[..start], &text[start + part.len()..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed(change: fn(&[u8]) -> Vec<u8>, text: &str) -> String {
        String::from_utf8(change(text.as_bytes())).unwrap()
    }

    #[test]
    fn only_our_own_lines_are_replaced() {
        let earlier = LINES.replace("fallback", "other");
        assert_eq!(changed(with_lines, ""), LINES);
        assert_eq!(changed(with_lines, "set a=1"), format!("set a=1\n{LINES}"));
        assert_eq!(
            changed(with_lines, &format!("set a=1\n{earlier}set b=2\n")),
            format!("set a=1\nset b=2\n{LINES}")
        );
    }

    #[test]
    fn only_our_own_lines_are_removed() {
        assert_eq!(changed(without_lines, LINES), "");
        assert_eq!(
            changed(without_lines, &format!("set a=1\n\n{LINES}set b=2\n")),
            "set a=1\n\nset b=2\n"
        );
        assert_eq!(changed(without_lines, "set a=1"), "set a=1");
    }

    #[test]
    fn the_owner_s_whole_lines_come_back_byte_for_byte() {
        for theirs in [&b"\n  set a=1  \n\n"[..], b"# caf\xe9\r\n", b"\n"] {
            assert_eq!(without_lines(&with_lines(theirs)), theirs);
        }
    }
}
