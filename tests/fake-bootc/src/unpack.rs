//! Applies image layers to a tree that will be the top lower layer of an overlay.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::bufread::MultiGzDecoder;
use nix::sys::stat::{Mode, SFlag, mknod};
use tar::Archive;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const WHITEOUT_PREFIX: &str = ".wh.";
const OPAQUE_MARKER: &str = ".wh..wh..opq";

/// `tree` must be a canonical path.
pub fn apply_layer(layer: &Path, tree: &Path) -> Result<()> {
    let mut archive = open(layer)?;
    archive.set_preserve_permissions(true);
    archive.set_preserve_ownerships(nix::unistd::geteuid().is_root());
    // Deletions concern earlier layers only, wherever in the archive they stand.
    let mut unpacked = Vec::new();
    for entry in archive.entries()? {
        let mut entry = entry?;
        let Some(path) = locate(tree, &entry.path()?)? else {
            continue;
        };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name == OPAQUE_MARKER {
            clear(path.parent().unwrap_or(tree), &unpacked)?;
        } else if let Some(hidden) = name.strip_prefix(WHITEOUT_PREFIX) {
            ensure!(
                !matches!(hidden, "" | "." | ".."),
                "the whiteout {name} names no file"
            );
            hide(&path.with_file_name(hidden), &unpacked)?;
        } else {
            let merges =
                entry.header().entry_type().is_dir() && path.is_dir() && !path.is_symlink();
            if !merges {
                remove(&path)?;
            }
            entry.unpack_in(tree)?;
            unpacked.push(path);
        }
    }
    Ok(())
}

/// Whether a layer deleted `path`, so that the base system's file does not show through either.
pub fn is_hidden(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|metadata| metadata.file_type().is_char_device())
}

/// Removes whatever is at `path`, if anything.
pub fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

fn open(layer: &Path) -> Result<Archive<Box<dyn Read>>> {
    let mut file = BufReader::new(File::open(layer)?);
    let gzipped = file.fill_buf()?.starts_with(&GZIP_MAGIC);
    Ok(Archive::new(if gzipped {
        Box::new(MultiGzDecoder::new(file))
    } else {
        Box::new(file)
    }))
}

/// Where an entry belongs, with its directory made; `None` for the root. The first deployment is unpacked outside
/// any host, so no `..` or link may lead out of the tree.
fn locate(tree: &Path, entry: &Path) -> Result<Option<PathBuf>> {
    let mut path = tree.to_owned();
    for component in entry
        .components()
        .filter(|part| !matches!(part, Component::RootDir | Component::CurDir))
    {
        if path.symlink_metadata().is_err() {
            fs::create_dir(&path)?;
        }
        path = path
            .canonicalize()
            .with_context(|| format!("finding the directory of {}", entry.display()))?;
        ensure!(
            component != Component::ParentDir && path.starts_with(tree),
            "{} leaves the image",
            entry.display()
        );
        path.push(component);
    }
    Ok((path != tree).then_some(path))
}

fn clear(directory: &Path, keep: &[PathBuf]) -> Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if !keep.iter().any(|kept| kept.starts_with(entry.path())) {
            remove(&entry.path())?;
        } else if entry.file_type()?.is_dir() {
            clear(&entry.path(), keep)?;
        }
    }
    Ok(())
}

fn hide(path: &Path, keep: &[PathBuf]) -> Result<()> {
    if keep.iter().any(|kept| kept.starts_with(path)) {
        return Ok(());
    }
    remove(path)?;
    // Overlayfs reads the character device 0:0 as a deletion.
    mknod(path, SFlag::S_IFCHR, Mode::empty(), 0)
        .with_context(|| format!("making the whiteout {}", path.display()))
}
