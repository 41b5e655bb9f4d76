//! The images that kubeadm asks for, made from the programs and pushed to the lab's registry.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::json;

use crate::files::copy;
use crate::oci::{Layout, architecture};
use crate::process::{Run, tool};
use crate::registry::REGISTRY;
use crate::setup::{kubeadm_tree, setup_kubeadm};
use crate::{Kubernetes, Lab};

const FOLDER: &str = "kubernetes";

/// kubeadm's `imageRepository`.
pub(super) fn repository() -> String {
    format!("{REGISTRY}/{FOLDER}")
}

/// kubeadm chooses etcd's options by this.
pub(super) fn etcd_tag() -> Result<String> {
    let answer = in_tree().args(["etcd", "--version"]).run()?;
    let version = answer
        .lines()
        .find_map(|line| line.strip_prefix("etcd Version: "))
        .with_context(|| format!("etcd names no version in {answer:?}"))?;
    Ok(format!("{version}-0"))
}

impl Lab {
    /// Pushes all that an upgrade to `version` needs: the control plane's images, and as `tag` an OS image with that
    /// kubelet. Returns the reference of the latter.
    pub fn image_with_kubernetes(&self, tag: &str, version: Kubernetes) -> Result<String> {
        setup_kubeadm(version)?;
        self.push_control_plane(version)?;
        self.push_on_first_image(tag, |tree| {
            copy(
                &version.directory().join("kubelet"),
                &tree.join("usr/bin/kubelet"),
            )
        })
    }

    pub(super) fn push_control_plane(&self, version: Kubernetes) -> Result<()> {
        let (programs, debian) = (version.directory(), kubeadm_tree().join("usr/bin"));
        let wanted = Command::new(programs.join("kubeadm"))
            .args(["config", "images", "list", "--kubernetes-version"])
            .arg(version.installed_release()?)
            .run()?;
        for image in wanted.lines() {
            let name_and_tag = image.rsplit('/').next().unwrap_or(image);
            let (name, tag) = name_and_tag
                .split_once(':')
                .with_context(|| format!("kubeadm wants {image}, which has no tag"))?;
            match name {
                "kube-apiserver" | "kube-controller-manager" | "kube-scheduler" => {
                    self.push_program(&programs.join(name), name, tag)?;
                }
                "etcd" => self.push_program(&debian.join(name), name, &etcd_tag()?)?,
                // Sandboxes have the pods' image. This one is for the Job with which an upgrade checks the cluster.
                "pause" => self.push_program(&debian.join("true"), name, tag)?,
                // The add-ons are turned off.
                _ => {}
            }
        }
        Ok(())
    }

    /// An image of one program and the C library.
    fn push_program(&self, program: &Path, name: &str, tag: &str) -> Result<()> {
        let layout = Layout::new(&self.directory)?;
        let tree = layout.path().join("tree");
        copy(program, &tree.join("usr/bin").join(name))?;
        copy_c_library(&tree)?;
        let layers = [layout.layer(&tree)?];
        let runtime = json!({"Env": ["PATH=/usr/bin"], "Entrypoint": [name]});
        let config = layout.config(architecture(), &runtime, &layers)?;
        let repository = format!("{FOLDER}/{name}");
        for blob in [&layers[0], &config] {
            self.push_blob_to(&repository, &layout, blob)?;
        }
        let manifest = layout.manifest(&config, &layers)?;
        self.push_manifest_to(&repository, &layout, &manifest, tag)
    }
}

fn copy_c_library(tree: &Path) -> Result<()> {
    let listing = in_tree().args(["ldd", "/usr/bin/etcd"]).run()?;
    let libraries = listing
        .split_whitespace()
        .filter_map(|word| word.strip_prefix('/'));
    for library in libraries {
        // A link may be absolute, so it is followed within the base system.
        let file = in_tree().args(["realpath", library]).run()?;
        let file = kubeadm_tree().join(file.trim().trim_start_matches('/'));
        copy(&file, &tree.join(library))?;
    }
    Ok(())
}

/// A command whose arguments are a program to run in the hosts' base system.
fn in_tree() -> Command {
    let mut chroot = tool("chroot");
    chroot.arg(kubeadm_tree());
    chroot
}
