//! What comes from Debian's packages: tools, three daemons and the hosts' base system.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{CACHE, cached, find};
use crate::files::list;
use crate::process::{Run, SYSTEM_PATH, tool};

/// Programs and their packages.
const TOOLS: [(&str, &str); 8] = [
    ("curl", "curl"),
    ("ip", "iproute2"),
    ("mmdebstrap", "mmdebstrap"),
    ("nft", "nftables"),
    ("openssl", "openssl"),
    ("skopeo", "skopeo"),
    ("strip", "binutils"),
    ("systemd-nspawn", "systemd-container"),
];

/// These packages are only unpacked into the cache. Installing them would enable their services on the machine.
const DAEMONS: [(&str, &str); 3] =
    [("etcd", "etcd-server"), ("docker-registry", "docker-registry"), ("prometheus", "prometheus")];

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

const HOST_PACKAGES: &str =
    "systemd,systemd-sysv,dbus,containerd,runc,containernetworking-plugins,iptables,iproute2,busybox-static,procps";

/// The hosts' base system. Raise the number whenever its recipe changes.
pub(crate) fn host_tree() -> PathBuf {
    Path::new(CACHE).join("trixie-1")
}

/// The path of one of [`DAEMONS`].
pub(crate) fn daemon(program: &str) -> PathBuf {
    Path::new(CACHE).join(program).join("usr/bin").join(program)
}

pub(super) fn install_packages() -> Result<()> {
    let is_installed = |program: &str| env::split_paths(SYSTEM_PATH).any(|directory| directory.join(program).exists());
    let missing = TOOLS.into_iter().filter(|(program, _)| !is_installed(program));
    let mut packages: Vec<_> = missing.map(|(_, package)| package).collect();
    if !Path::new(KEYRING).exists() {
        packages.push("debian-archive-keyring");
    }
    if packages.is_empty() && DAEMONS.iter().all(|(program, _)| daemon(program).exists()) {
        return Ok(());
    }

    ensure!(find("apt-get").is_some(), "the lab sets itself up with apt-get, so it needs Debian or a derivative");
    if let Err(error) = apt_get().arg("update").run() {
        // One broken source fails the update, though the others may have all that the lab needs.
        eprintln!("lab: warning: {error:#}");
    }
    if !packages.is_empty() {
        eprintln!("lab: installing {}", packages.join(", "));
        apt_get().args(["install", "--no-install-recommends"]).args(packages).run()?;
    }
    for (program, package) in DAEMONS {
        cached(&Path::new(CACHE).join(program), &format!("unpacking {package}"), |directory| {
            apt_get().args(["download", package]).current_dir(directory).run()?;
            let archive = list(directory)?.pop().context("apt-get downloaded nothing")?;
            tool("dpkg-deb").args(["--extract", &archive, "."]).current_dir(directory).run().map(drop)
        })?;
    }
    Ok(())
}

pub(super) fn build_host_tree() -> Result<()> {
    cached(&host_tree(), "building the hosts' base system, which takes about a minute", |directory| {
        // In a mount namespace of its own, an interrupted run leaves no /dev or /proc mounted in the tree.
        tool("unshare")
            .args(["--mount", "mmdebstrap", "--mode=root", "--variant=apt"])
            .args([format!("--keyring={KEYRING}"), format!("--include={HOST_PACKAGES}")])
            .arg("trixie")
            .arg(directory)
            .arg("deb http://deb.debian.org/debian trixie main")
            .run()
            .map(drop)
    })
}

fn apt_get() -> Command {
    let mut command = tool("apt-get");
    command.args(["--yes", "--quiet", "--option", "DPkg::Lock::Timeout=300"]);
    // With SYSTEMD_OFFLINE, the packages' scripts start and restart no service.
    command.env("DEBIAN_FRONTEND", "noninteractive").env("SYSTEMD_OFFLINE", "1").env("NEEDRESTART_SUSPEND", "1");
    command
}
