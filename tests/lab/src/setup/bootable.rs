//! The virtual hosts' base system: Debian with a kernel, and the real bootc from a folder that a person names.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::debian::{HOST_PACKAGES, bootstrap, install};
use super::{CACHE, cached, lock};
use crate::files::{copy, sha256, write, write_tree};
use crate::process::{Run, tool};
use crate::{Entry, Lab, REPOSITORY, oci};

const FOLDER: &str = "BOOTC_ROLLOUT_LAB_BOOTC";
/// One file of each part that Debian lacks.
const NEEDED: [&str; 7] = [
    "usr/bin/bootc",
    "usr/bin/ostree",
    "usr/lib/ostree/ostree-prepare-root",
    "usr/bin/grub2-mkimage",
    "usr/bin/grub2-editenv",
    "usr/lib/grub/i386-pc/blscfg.mod",
    "usr/lib/bootupd/grub2-static/grub-static-pre.cfg",
];

const TOOLS: [(&str, &str); 3] = [
    ("bwrap", "bubblewrap"),
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("ssh", "openssh-client"),
];
const PACKAGES: &str = "linux-image-cloud-amd64,dracut,udev,e2fsprogs,fdisk,dropbear-bin,skopeo,podman,bubblewrap,\
    ca-certificates,libarchive13t64,libcurl4t64,libglib2.0-0t64,libgpgme11t64";
const RECIPE: &str = include_str!("../../files/virtual/bootable.sh");
/// bootc handles every file of an image at each switch, which is slow under emulation.
const LEFT_OUT: [&str; 6] = [
    "doc",
    "info",
    "locale",
    "man",
    "zoneinfo",
    "bash-completion",
];

/// Fails before anything is fetched or built if the folder is not all there.
pub(super) fn bootc_folder() -> Result<PathBuf> {
    let wanted =
        "a folder laid out like a root, with bootc, ostree, Red Hat's GRUB and bootupd's grub.cfg";
    let folder = crate::variable(FOLDER).with_context(|| {
        format!("virtual hosts run the real bootc: set {FOLDER} to {wanted} (docs/lab.md)")
    })?;
    check(Path::new(&folder)).with_context(|| format!("{FOLDER} must name {wanted} (docs/lab.md)"))
}

fn check(folder: &Path) -> Result<PathBuf> {
    let folder =
        fs::canonicalize(folder).with_context(|| format!("finding {}", folder.display()))?;
    let missing: Vec<_> = NEEDED
        .into_iter()
        .filter(|file| !folder.join(file).is_file())
        .collect();
    ensure!(
        missing.is_empty(),
        "{} lacks {}",
        folder.display(),
        missing.join(", ")
    );
    Ok(folder)
}

/// Makes the base system with this folder's programs unless it is cached, and returns where it is.
pub(super) fn build(folder: &Path) -> Result<PathBuf> {
    ensure!(
        oci::architecture() == "amd64",
        "virtual hosts need an x86-64 machine"
    );
    let _lock = lock()?;
    install(&TOOLS)?;
    let debian = Path::new(CACHE).join("trixie-kernel-1");
    let options = LEFT_OUT.map(|name| format!("--dpkgopt=path-exclude=/usr/share/{name}/*"));
    bootstrap(
        &debian,
        "trixie",
        &format!("{HOST_PACKAGES},{PACKAGES}"),
        &options,
    )?;

    let inputs = tempfile::NamedTempFile::new_in(CACHE).context("making a file in the cache")?;
    oci::archive(folder, inputs.path())?;
    write(
        inputs.path(),
        format!("{} {} {RECIPE}", sha256(inputs.path())?, debian.display()),
    )?;
    let tree = Path::new(CACHE).join(format!("bootable-{:.12}", sha256(inputs.path())?));
    cached(
        &tree,
        &format!("making a bootc image with {}", folder.display()),
        |tree| {
            copy(&debian, tree)?;
            copy(&folder.join("usr"), &tree.join("usr"))?;
            let recipe = [
                "--setenv",
                "LAB_IMAGE_TREE",
                "1",
                "--",
                "sh",
                "-ec",
                RECIPE,
                "sh",
                REPOSITORY,
            ];
            in_tree(&mut tool("bwrap"), tree, true)
                .args(recipe)
                .run()
                .map(drop)
        },
    )?;
    Ok(tree)
}

/// The base system that this lab's virtual hosts were installed from.
pub(crate) fn system_tree(lab: &Lab) -> PathBuf {
    lab.path("bootable")
}

pub(crate) fn set_system_tree(lab: &Lab, tree: &Path) -> Result<()> {
    write_tree(&lab.path(""), &[Entry::symlink("bootable", tree)])
}

/// Has bubblewrap run a program with `tree` as its root, and with none of the machine's disks in sight.
pub(crate) fn in_tree<'a>(bwrap: &'a mut Command, tree: &Path, writable: bool) -> &'a mut Command {
    bwrap
        .arg(if writable { "--bind" } else { "--ro-bind" })
        .arg(tree)
        .args(["/", "--unshare-pid"]);
    bwrap.args([
        "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/run", "--tmpfs", "/tmp", "--tmpfs",
        "/var/tmp",
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_refused_with_the_files_that_it_lacks() {
        let folder = tempfile::tempdir().unwrap();
        write_tree(
            folder.path(),
            &Vec::from_iter(NEEDED[2..].iter().map(|file| Entry::file(file, ""))),
        )
        .unwrap();
        assert!(
            check(folder.path())
                .unwrap_err()
                .to_string()
                .ends_with("lacks usr/bin/bootc, usr/bin/ostree")
        );
        write_tree(
            folder.path(),
            &Vec::from_iter(NEEDED[..2].iter().map(|file| Entry::file(file, ""))),
        )
        .unwrap();
        assert!(check(folder.path()).is_ok());
        assert!(
            format!("{:#}", check(&folder.path().join("typo")).unwrap_err())
                .contains("typo: No such file")
        );
    }
}
