//! Reading files that belong to the host or its image, in which a comment or a name can have any
//! encoding.

use std::path::Path;
use std::{fs, io};

/// Bytes that are not UTF-8 become U+FFFD, so the result is only to search, and never to write back.
pub fn read(path: impl AsRef<Path>) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
}
