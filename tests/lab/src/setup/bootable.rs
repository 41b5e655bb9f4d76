//! The virtual hosts' base system: Debian with a kernel, and the real bootc from a folder that a person names.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::debian::{HOST_PACKAGES, bootstrap, install};
use super::{CACHE, cached, lock_named};
use crate::files::{copy, read, sha256, write, write_tree};
use crate::process::{Run, tool};
use crate::{Entry, Lab, Machine, REPOSITORY, oci};

const FOLDER: &str = "BOOTC_ROLLOUT_LAB_BOOTC";
/// One file of each part that Debian lacks, and that every machine needs.
const NEEDED: [&str; 9] = [
    "usr/bin/bootc",
    "usr/bin/ostree",
    "usr/lib/bootc/initramfs-setup",
    "usr/lib/ostree/ostree-prepare-root",
    "usr/bin/grub2-mkimage",
    "usr/bin/grub2-editenv",
    "usr/lib/grub/x86_64-efi/blscfg.mod",
    "usr/bin/bootupctl",
    "usr/lib/bootupd/grub2-static/grub-static-pre.cfg",
];
const POLICY: &str = "etc/selinux/targeted";
/// Fedora's policy knows neither Debian's directory of libraries, nor where ostree keeps an image's `/etc`.
const ALIASES: &str = "/usr/lib/x86_64-linux-gnu /usr/lib\n/usr/etc /etc\n";

const TOOLS: [(&str, &str); 6] = [
    ("bwrap", "bubblewrap"),
    ("mke2fs", "e2fsprogs"),
    ("qemu-img", "qemu-utils"),
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("rpmbuild", "rpm"),
    ("ssh", "openssh-client"),
];
const PACKAGES: &str = "linux-image-cloud-amd64,dracut,udev,e2fsprogs,xfsprogs,dosfstools,fdisk,dropbear-bin,skopeo,podman,\
    bubblewrap,ca-certificates,libarchive13t64,libcurl4t64,libglib2.0-0t64,libgpgme11t64,libavahi-client3,libavahi-glib1,\
    libfuse3-4,systemd-boot,systemd-boot-efi,shim-unsigned,sbsigntool,ovmf,policycoreutils,xz-utils";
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
pub(super) fn bootc_folder(machine: Machine) -> Result<PathBuf> {
    let wanted = "a folder laid out like a root, with bootc, ostree, Red Hat's GRUB and bootupd";
    let folder = crate::variable(FOLDER).with_context(|| {
        format!(
            "virtual hosts run the real bootc: set {FOLDER} to {wanted} (docs/contributing/lab.md)"
        )
    })?;
    check(Path::new(&folder), machine)
        .with_context(|| format!("{FOLDER} must name {wanted} (docs/contributing/lab.md)"))
}

fn check(folder: &Path, machine: Machine) -> Result<PathBuf> {
    let folder =
        fs::canonicalize(folder).with_context(|| format!("finding {}", folder.display()))?;
    let own = match machine {
        Machine::Uefi | Machine::Composefs => None,
        Machine::Selinux => Some("etc/selinux/targeted/contexts/files/file_contexts"),
        Machine::Bios => Some("usr/lib/grub/i386-pc/blscfg.mod"),
    };
    let missing: Vec<_> = NEEDED
        .into_iter()
        .chain(own)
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
    let _lock = lock_named("lock-bootable")?;
    install(&TOOLS)?;
    let debian = debian_tree();
    let options = LEFT_OUT.map(|name| format!("--dpkgopt=path-exclude=/usr/share/{name}/*"));
    bootstrap(
        &debian,
        "trixie",
        &format!("{HOST_PACKAGES},{PACKAGES}"),
        &options,
    )?;

    let inputs = tempfile::NamedTempFile::new_in(CACHE).context("making a file in the cache")?;
    oci::archive(&folder.join("usr"), inputs.path())?;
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

/// Raise the number whenever its recipe changes.
fn debian_tree() -> PathBuf {
    Path::new(CACHE).join("trixie-kernel-2")
}

/// One of OVMF's files.
pub(crate) fn firmware(name: &str) -> PathBuf {
    debian_tree().join("usr/share/OVMF").join(name)
}

/// Puts the folder's SELinux policy into an image's tree, and has the image enforce it.
pub(crate) fn add_policy(root: &Path) -> Result<()> {
    let folder = bootc_folder(Machine::Selinux)?;
    copy(&folder.join(POLICY), &root.join(POLICY))?;
    let aliases = Path::new(POLICY).join("contexts/files/file_contexts.subs_dist");
    let audit = "systemd-journald-audit.socket";
    let entries = [
        Entry::file(&aliases, read(&root.join(&aliases))? + ALIASES),
        Entry::file(
            "etc/selinux/config",
            "SELINUX=enforcing\nSELINUXTYPE=targeted\n",
        ),
        // The kernel's own log would drop denials that come in a burst.
        Entry::symlink(
            format!("etc/systemd/system/sockets.target.wants/{audit}"),
            format!("/usr/lib/systemd/system/{audit}"),
        ),
    ];
    write_tree(root, &entries)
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
            check(folder.path(), Machine::Uefi)
                .unwrap_err()
                .to_string()
                .ends_with("lacks usr/bin/bootc, usr/bin/ostree")
        );
        write_tree(
            folder.path(),
            &Vec::from_iter(NEEDED[..2].iter().map(|file| Entry::file(file, ""))),
        )
        .unwrap();
        assert!(check(folder.path(), Machine::Uefi).is_ok());
        assert!(
            check(folder.path(), Machine::Selinux)
                .unwrap_err()
                .to_string()
                .ends_with("lacks etc/selinux/targeted/contexts/files/file_contexts")
        );
        assert!(
            format!(
                "{:#}",
                check(&folder.path().join("typo"), Machine::Uefi).unwrap_err()
            )
            .contains("typo: No such file")
        );
    }
}
