//! Writing file trees, with errors that name the path.

use std::fs::{self, DirBuilder, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::mount::{MsFlags, mount};

use crate::process::{Run, tool};

/// One file of an image. Its path is as the host sees it, with or without the leading `/`.
#[derive(Clone, Debug)]
pub struct Entry {
    path: PathBuf,
    content: Content,
}

#[derive(Clone, Debug)]
enum Content {
    File { bytes: Vec<u8>, mode: u32 },
    Symlink(PathBuf),
}

impl Entry {
    pub fn file(path: impl Into<PathBuf>, bytes: impl Into<Vec<u8>>) -> Self {
        Self {
            path: path.into(),
            content: Content::File {
                bytes: bytes.into(),
                mode: 0o644,
            },
        }
    }

    pub fn executable(path: impl Into<PathBuf>, bytes: impl Into<Vec<u8>>) -> Self {
        Self {
            path: path.into(),
            content: Content::File {
                bytes: bytes.into(),
                mode: 0o755,
            },
        }
    }

    pub fn symlink(path: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            content: Content::Symlink(target.into()),
        }
    }

    /// Keeps a systemd unit from starting.
    pub fn mask(unit: &str) -> Self {
        Self::symlink(format!("etc/systemd/system/{unit}"), "/dev/null")
    }

    /// Deletes a file or directory that `v1` has.
    pub fn removed(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self::file(
            path.with_file_name(format!(
                ".wh.{}",
                path.file_name().unwrap_or_default().display()
            )),
            "",
        )
    }

    fn write_below(&self, root: &Path) -> Result<()> {
        let mut path = root.to_owned();
        for part in self
            .path
            .components()
            .filter(|part| *part != Component::RootDir)
        {
            ensure!(
                part != Component::ParentDir && !path.is_symlink(),
                "the path has `..` or a link in it"
            );
            path.push(part);
        }
        ensure!(path != root, "the path is empty");
        create_directory(path.parent().unwrap_or(root))?;
        if path.is_symlink() || path.is_file() {
            fs::remove_file(&path)?;
        }
        match &self.content {
            Content::Symlink(target) => symlink(target, &path)?,
            Content::File { bytes, mode } => {
                fs::write(&path, bytes)?;
                fs::set_permissions(&path, Permissions::from_mode(*mode))?;
            }
        }
        Ok(())
    }
}

pub(crate) fn write_tree(root: &Path, entries: &[Entry]) -> Result<()> {
    entries.iter().try_for_each(|entry| {
        entry
            .write_below(root)
            .with_context(|| format!("writing {} in {}", entry.path.display(), root.display()))
    })
}

pub(crate) fn create_directory(path: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(path)
        .with_context(|| format!("creating {}", path.display()))
}

pub(crate) fn remove_directory(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("removing {}", path.display())),
    }
}

pub(crate) fn mount_tmpfs(target: &Path, size: u64) -> Result<()> {
    create_directory(target)?;
    mount(
        Some("lab"),
        target,
        Some("tmpfs"),
        MsFlags::empty(),
        Some(format!("mode=0700,size={size}").as_str()),
    )
    .with_context(|| format!("mounting a tmpfs on {}", target.display()))
}

pub(crate) fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("reading {}", path.display()))
}

pub(crate) fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    path.parent().map(create_directory).transpose()?;
    fs::write(path, content).with_context(|| format!("writing {}", path.display()))
}

/// Copies a file, or a directory's content, with modes and links.
///
/// Another process does the writing. Were a program open for writing here while some thread forks, running it
/// could fail with "Text file busy".
pub(crate) fn copy(from: &Path, to: &Path) -> Result<()> {
    to.parent().map(create_directory).transpose()?;
    tool("cp")
        .args(["--archive", "-H", "--no-target-directory", "--"])
        .arg(from)
        .arg(to)
        .run()
        .map(drop)
}

/// The names in a directory, sorted.
pub(crate) fn list(directory: &Path) -> Result<Vec<String>> {
    let entries =
        fs::read_dir(directory).with_context(|| format!("listing {}", directory.display()))?;
    let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

pub(crate) fn sha256(path: &Path) -> Result<String> {
    let output = tool("sha256sum").arg(path).run()?;
    Ok(output.split(' ').next().unwrap_or_default().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_land_below_the_root() {
        let root = tempfile::tempdir().unwrap();
        let entries = [
            Entry::file("/a/b", "text"),
            Entry::mask("x.service"),
            Entry::removed("/a/c"),
        ];
        write_tree(root.path(), &entries).unwrap();
        assert_eq!(list(&root.path().join("a")).unwrap(), [".wh.c", "b"]);
        assert_eq!(
            fs::read_link(root.path().join("etc/systemd/system/x.service")).unwrap(),
            Path::new("/dev/null")
        );
    }

    #[test]
    fn no_entry_leaves_the_root() {
        let outside = tempfile::tempdir().unwrap();
        let root = outside.path().join("root");
        assert!(write_tree(&root, &[Entry::file("../escaped", "")]).is_err());
        assert!(
            write_tree(
                &root,
                &[
                    Entry::symlink("link", outside.path()),
                    Entry::file("link/escaped", "")
                ]
            )
            .is_err()
        );
        assert_eq!(list(outside.path()).unwrap(), ["root"]);
    }
}
