//! What comes from Debian's packages: tools, three daemons and the hosts' base system.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{CACHE, cached, find};
use crate::Systemd;
use crate::files::list;
use crate::process::{Run, SYSTEM_PATH, tool};

/// Files and their packages.
const TOOLS: [(&str, &str); 13] = [
    (KEYRING, "debian-archive-keyring"),
    ("curl", "curl"),
    ("grub-fstest", "grub-common"),
    ("ip", "iproute2"),
    ("jq", "jq"),
    ("mkfs.xfs", "xfsprogs"),
    ("mmdebstrap", "mmdebstrap"),
    ("nft", "nftables"),
    ("openssl", "openssl"),
    ("skopeo", "skopeo"),
    ("strip", "binutils"),
    ("systemd-nspawn", "systemd-container"),
    ("umoci", "umoci"),
];

/// These packages are only unpacked into the cache. Installing them would enable their services on the machine.
const DAEMONS: [(&str, &str); 3] = [
    ("etcd", "etcd-server"),
    ("docker-registry", "docker-registry"),
    ("prometheus", "prometheus"),
];

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub(super) const HOST_PACKAGES: &str = "systemd,systemd-sysv,dbus,containerd,runc,containernetworking-plugins,iptables,iproute2,busybox-static,procps";

/// The container hosts' base system. Raise the number whenever its recipe changes.
pub(crate) fn host_tree(systemd: Systemd) -> PathBuf {
    Path::new(CACHE).join(format!("{}-1", release(systemd)))
}

/// That of a kubeadm lab's hosts.
pub(crate) fn kubeadm_tree() -> PathBuf {
    Path::new(CACHE).join("trixie-kubeadm-1")
}

fn release(systemd: Systemd) -> &'static str {
    match systemd {
        Systemd::V252 => "bookworm",
        Systemd::V257 => "trixie",
    }
}

/// The path of one of [`DAEMONS`].
pub(crate) fn daemon(program: &str) -> PathBuf {
    Path::new(CACHE).join(program).join("usr/bin").join(program)
}

pub(super) fn install_packages() -> Result<()> {
    install(&TOOLS)?;
    if DAEMONS.iter().any(|(program, _)| !daemon(program).exists()) {
        update()?;
    }
    for (program, package) in DAEMONS {
        cached(
            &Path::new(CACHE).join(program),
            &format!("unpacking {package}"),
            |directory| {
                apt_get()
                    .args(["download", package])
                    .current_dir(directory)
                    .run()?;
                let archive = list(directory)?
                    .pop()
                    .context("apt-get downloaded nothing")?;
                tool("dpkg-deb")
                    .args(["--extract", &archive, "."])
                    .current_dir(directory)
                    .run()
                    .map(drop)
            },
        )?;
    }
    Ok(())
}

/// Installs the package of each file that is missing. A relative one is a program.
pub(super) fn install(files: &[(&str, &str)]) -> Result<()> {
    let is_installed =
        |file: &str| env::split_paths(SYSTEM_PATH).any(|directory| directory.join(file).exists());
    let packages: Vec<_> = files
        .iter()
        .filter(|(file, _)| !is_installed(file))
        .map(|(_, package)| *package)
        .collect();
    if !packages.is_empty() {
        update()?;
        eprintln!("lab: installing {}", packages.join(", "));
        apt_get()
            .args(["install", "--no-install-recommends"])
            .args(packages)
            .run()?;
    }
    Ok(())
}

fn update() -> Result<()> {
    ensure!(
        find("apt-get").is_some(),
        "the lab sets itself up with apt-get, so it needs Debian or a derivative"
    );
    if let Err(error) = apt_get().arg("update").run() {
        // One broken source fails the update, though the others may have all that the lab needs.
        eprintln!("lab: warning: {error:#}");
    }
    Ok(())
}

pub(super) fn build_host_trees() -> Result<()> {
    let build = |systemd| bootstrap(&host_tree(systemd), release(systemd), HOST_PACKAGES, &[]);
    [Systemd::V257, Systemd::V252]
        .into_iter()
        .try_for_each(build)
}

pub(super) fn build_kubeadm_tree() -> Result<()> {
    let packages = format!("{HOST_PACKAGES},keepalived,curl,etcd-server,etcd-client");
    bootstrap(&kubeadm_tree(), release(Systemd::V257), &packages, &[])
}

pub(super) fn bootstrap(
    tree: &Path,
    release: &str,
    packages: &str,
    options: &[String],
) -> Result<()> {
    cached(
        tree,
        &format!("building a base system from Debian {release}, which takes about a minute"),
        |directory| {
            // In a mount namespace of its own, an interrupted run leaves no /dev or /proc mounted in the tree.
            tool("unshare")
                .args(["--mount", "mmdebstrap", "--mode=root", "--variant=apt"])
                .args([
                    format!("--keyring={KEYRING}"),
                    format!("--include={packages}"),
                ])
                .args(options)
                .arg(release)
                .arg(directory)
                .arg(format!("deb http://deb.debian.org/debian {release} main"))
                // A kernel's package would make an initramfs for this machine.
                .env("INITRD", "No")
                .run()
                .map(drop)
        },
    )
}

fn apt_get() -> Command {
    let mut command = tool("apt-get");
    command.args(["--yes", "--quiet", "--option", "DPkg::Lock::Timeout=300"]);
    // With SYSTEMD_OFFLINE, the packages' scripts start and restart no service.
    command
        .env("DEBIAN_FRONTEND", "noninteractive")
        .env("SYSTEMD_OFFLINE", "1")
        .env("NEEDRESTART_SUSPEND", "1");
    command
}
