//! A virtual host's disk. It is made from directories, so no loop device or block device of the machine is involved.

use std::path::Path;

use anyhow::{Context, Result};

use crate::files::{create_directory, list, remove_directory};
use crate::process::Run;
use crate::setup::{in_tree, system_tree};
use crate::{Host, REPOSITORY};

pub(super) fn install(host: &Host) -> Result<()> {
    let lab = &host.lab;
    let run = |script: &str, work: &Path| {
        let mut bwrap = lab.command("bwrap")?;
        in_tree(&mut bwrap, &system_tree(lab), false)
            .arg("--bind")
            .arg(work)
            .arg("/mnt");
        bwrap.arg("--bind").arg(host.path("")).arg("/media");
        bwrap
            .args(["--", "sh", "-ec", script, "sh", &format!("{REPOSITORY}:v1")])
            .run()
    };
    // One deployment serves every host, since their disks are made in turn.
    let installed = lab.path("installed");
    if !installed.exists() {
        let draft = lab.path("installing");
        remove_directory(&draft)?;
        create_directory(&draft)?;
        run(include_str!("../../files/virtual/deploy.sh"), &draft)
            .context("deploying the image v1")?;
        std::fs::rename(draft, &installed).context("keeping the deployment")?;
    }
    let stateroot = installed.join("root/ostree/deploy/default");
    let deployment = list(&stateroot.join("deploy"))?
        .into_iter()
        .next()
        .context("bootc deployed nothing")?;
    let (etc, var) = (
        stateroot.join("deploy").join(deployment).join("etc"),
        stateroot.join("var"),
    );
    remove_directory(&var.join("lib/kubelet"))?;
    host.write_identity(&etc)?;
    host.configure_kubelet(&etc, &var, "cgroupDriver: systemd\n")?;
    run(include_str!("../../files/virtual/disk.sh"), &installed)
        .context("writing the disk")
        .map(drop)
}
