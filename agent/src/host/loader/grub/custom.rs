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
    if String::from_utf8_lossy(&old).contains(LINES) {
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

/// `text` without our lines, of whichever version. A first line whose last line has been edited away
/// begins nothing, as what follows it may be the owner's.
fn without_lines(text: &[u8]) -> Vec<u8> {
    let [begin, end] = [LINES.lines().next(), LINES.lines().last()].map(Option::unwrap_or_default);
    let mut kept: Vec<u8> = Vec::new();
    let mut block_start = None;
    for line in text.split_inclusive(|byte| *byte == b'\n') {
        if line.trim_ascii() == begin.as_bytes() {
            block_start = Some(kept.len());
        }
        kept.extend(line);
        if line.trim_ascii() == end.as_bytes()
            && let Some(start) = block_start.take()
        {
            kept.truncate(start);
        }
    }
    kept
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
    fn a_stray_first_or_last_line_costs_the_owner_nothing() {
        for marker in [LINES.lines().next(), LINES.lines().last()] {
            let theirs = format!("set a=1\n{}\nset b=2\n", marker.unwrap());
            let armed = changed(with_lines, &theirs);
            assert_eq!(changed(without_lines, &armed), theirs);
        }
    }

    #[test]
    fn the_owner_s_whole_lines_come_back_byte_for_byte() {
        for theirs in [&b"\n  set a=1  \n\n"[..], b"# caf\xe9\r\n", b"\n"] {
            assert_eq!(without_lines(&with_lines(theirs)), theirs);
        }
    }
}
