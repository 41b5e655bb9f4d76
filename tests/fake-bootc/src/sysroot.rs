//! A host's persistent directory: its state, layers and deployments.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::blobs::{Blobs, sha256};
use crate::loader::Choice;
use crate::reference::Reference;
use crate::registry::Registry;
use crate::state::{Backend, Deployment, Image, Origin, State};
use crate::unpack::{apply_layer, is_hidden, remove};

/// Where ostree has each deployment's files. Here, each has links to its `usr` and to its local changes in `etc`.
const CHECKOUTS: &str = "ostree/deploy/default/deploy";
/// Where composefs has each deployment's `etc`, under its verity digest.
const STATES: &str = "state/deploy";

/// The directory that a host sees as `/sysroot`.
#[derive(Clone, Debug)]
pub struct Sysroot {
    path: PathBuf,
}

/// The directories from which to assemble a host's root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Boot {
    /// The image's unpacked layers. It always has an `etc`.
    pub tree: PathBuf,
    /// The local changes to `/etc`: the upper directory of its overlay.
    pub etc_upper: PathBuf,
    /// The work directory of that overlay.
    pub etc_work: PathBuf,
    /// What the boot loader adds to the kernel's arguments for this boot.
    pub arguments: String,
}

impl Sysroot {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into() }
    }

    /// Pulls `image_ref` and makes it the first deployment.
    pub fn install(&self, image_ref: &str, backend: Backend) -> Result<()> {
        self.first_deployment(image_ref, backend)
            .with_context(|| format!("installing {image_ref} into {}", self.path.display()))
    }

    /// Picks the deployment that boots, and forgets a staged one. Call it before every start, with the host down.
    pub fn boot(&self) -> Result<Boot> {
        let mut state = self.load()?;
        state.staged = None;
        let Choice {
            takes_second,
            arguments,
        } = match state.backend {
            Backend::Ostree => self.run_loader()?,
            Backend::Composefs => self.run_systemd_boot()?,
        };
        if let Some(other) = state
            .rollback
            .as_mut()
            .filter(|_| state.rollback_queued != takes_second)
        {
            std::mem::swap(&mut state.booted, other);
        }
        // The first entry stays the default.
        state.rollback_queued = takes_second && state.rollback.is_some();
        self.save(&state)?;
        Ok(Boot {
            arguments,
            ..self.directories(&state.booted.id())
        })
    }

    fn first_deployment(&self, image_ref: &str, backend: Backend) -> Result<()> {
        ensure!(
            !self.join("state.json").exists(),
            "it already holds an installation"
        );
        for directory in ["blobs", "deploy", "faults", CHECKOUTS] {
            fs::create_dir_all(self.join(directory))?;
        }
        if backend == Backend::Composefs {
            fs::create_dir_all(self.join("composefs/bootc"))?;
            remove(&self.join("ostree/bootc"))?;
            symlink("../composefs/bootc", self.join("ostree/bootc"))?;
        }
        let reference = Reference::parse(image_ref)?;
        let registry = Registry::new(&reference, None);
        let image = registry.resolve()?;
        for layer in &image.layers {
            self.blobs().download(&registry, layer)?;
        }
        let origin = Origin {
            reference: image_ref.into(),
            enforce_policy: false,
        };
        let booted = self.deploy(&origin, &image)?;
        match backend {
            Backend::Ostree => self.install_loader()?,
            Backend::Composefs => self.install_systemd_boot(&booted)?,
        }
        self.save(&State {
            backend,
            booted,
            rollback: None,
            rollback_queued: false,
            staged: None,
            pulled: BTreeMap::from([(reference.canonical(), image)]),
            updates: BTreeMap::new(),
        })
    }

    pub(crate) fn join(&self, path: &str) -> PathBuf {
        self.path.join(path)
    }

    pub(crate) fn blobs(&self) -> Blobs {
        Blobs(self.join("blobs"))
    }

    /// Waits without limit for other commands to end. Closing the file unlocks.
    pub(crate) fn lock(&self) -> Result<File> {
        // A directory, so that status can take the lock where the sysroot is mounted read-only.
        let path = self.join("deploy");
        let file = File::open(&path).with_context(|| format!("opening {}", path.display()))?;
        file.lock()?;
        Ok(file)
    }

    pub(crate) fn load(&self) -> Result<State> {
        let path = self.join("state.json");
        let bytes = fs::read(&path).with_context(|| format!("reading {}", path.display()))?;
        serde_json::from_slice(&bytes).with_context(|| format!("parsing {}", path.display()))
    }

    /// One rename, so that a power cut leaves the old state or the new.
    pub(crate) fn save(&self, state: &State) -> Result<()> {
        let new = self.join("state.json.new");
        fs::write(&new, serde_json::to_vec_pretty(state)?)
            .with_context(|| format!("writing {}", new.display()))?;
        Ok(fs::rename(new, self.join("state.json"))?)
    }

    /// Unpacks a pulled image into a new deployment, which no state refers to yet.
    pub(crate) fn deploy(&self, origin: &Origin, image: &Image) -> Result<Deployment> {
        let checksum = sha256(&image.digest);
        let serials = self.ids_on_disk()?.into_iter().filter_map(|id| {
            let (other, serial) = id.split_once('.')?;
            serial.parse::<u32>().ok().filter(|_| other == checksum)
        });
        let serial = serials.max().map_or(0, |highest| highest + 1);

        let id = format!("{checksum}.{serial}");
        let Boot {
            tree,
            etc_upper,
            etc_work,
            ..
        } = self.directories(&id);
        for directory in [
            &tree,
            &tree.join("etc"),
            &tree.join("usr"),
            &etc_upper,
            &etc_work,
        ] {
            fs::create_dir_all(directory)?;
            // These modes become those of `/` and `/etc`, which must not depend on the caller's umask.
            fs::set_permissions(directory, Permissions::from_mode(0o755))?;
        }
        let tree = tree.canonicalize()?;
        for layer in &image.layers {
            apply_layer(&self.blobs().path(layer), &tree)
                .with_context(|| format!("Unpacking {}", layer.digest))?;
        }
        ensure!(
            !is_hidden(&tree.join("usr/lib/modules")),
            "Initializing deployment: Failed to find kernel in /usr/lib/modules, /usr/lib/ostree-boot or /boot"
        );
        ensure!(!tree.join("usr").is_symlink(), "/usr is a link");
        let (checkout, state) = (
            self.join(CHECKOUTS).join(&id),
            self.join(STATES).join(checksum.repeat(2)),
        );
        fs::create_dir_all(&checkout)?;
        fs::create_dir_all(&state)?;
        for (target, link) in [
            ("../etc".into(), tree.join("usr/etc")),
            (
                format!("../../../../../deploy/{id}/tree/usr"),
                checkout.join("usr"),
            ),
            (
                format!("../../../../../deploy/{id}/etc"),
                checkout.join("etc"),
            ),
            (format!("../../../deploy/{id}/etc"), state.join("etc")),
        ] {
            remove(&link)?;
            symlink(target, link)?;
        }
        let origin_file = state.join(format!("{}.origin", checksum.repeat(2)));
        fs::write(
            origin_file,
            format!(
                "[origin]\ncontainer-image-reference = {}\n",
                origin.reference
            ),
        )?;
        let kernel_arguments = digest_of_files(&tree.join("usr/lib/bootc/kargs.d"))?;
        Ok(Deployment {
            origin: origin.clone(),
            image: image.clone(),
            checksum,
            serial,
            kernel_arguments,
        })
    }

    /// Gives `to` the local changes that `from` has in `/etc`.
    pub(crate) fn carry_over_etc(&self, from: &Deployment, to: &Deployment) -> Result<()> {
        let target = self.directories(&to.id()).etc_upper;
        // The entries and not the directory itself, whose attributes tie it to the overlay that is mounted now.
        let entries = list(&self.directories(&from.id()).etc_upper)?;
        if !entries.is_empty() {
            // cp keeps the device nodes and extended attributes in which an overlay records deletions.
            let status = Command::new("cp")
                .arg("-a")
                .args(entries)
                .arg(target)
                .status()
                .context("running cp")?;
            ensure!(status.success(), "copying /etc: cp ended with {status}");
        }
        Ok(())
    }

    /// Saves `state`, then deletes the deployments that it no longer has.
    pub(crate) fn save_and_clean(&self, state: &State) -> Result<()> {
        self.save(state)?;
        for id in self.ids_on_disk()? {
            if !state
                .deployments()
                .iter()
                .any(|deployment| deployment.id() == id)
            {
                remove(&self.join(CHECKOUTS).join(&id))?;
                remove(&self.join("deploy").join(&id))
                    .with_context(|| format!("deleting deployment {id}"))?;
            }
        }
        Ok(())
    }

    fn ids_on_disk(&self) -> Result<Vec<String>> {
        let paths = list(&self.join("deploy"))?;
        Ok(paths
            .iter()
            .filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()))
            .collect())
    }

    pub(crate) fn directories(&self, id: &str) -> Boot {
        let directory = self.join("deploy").join(id);
        let [tree, etc_upper, etc_work] = ["tree", "etc", "work"].map(|name| directory.join(name));
        Boot {
            tree,
            etc_upper,
            etc_work,
            arguments: String::new(),
        }
    }
}

fn list(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries =
        fs::read_dir(directory).with_context(|| format!("listing {}", directory.display()))?;
    let mut paths = entries
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn digest_of_files(directory: &Path) -> Result<String> {
    let mut content = Vec::new();
    if directory.is_dir() {
        for path in list(directory)?.iter().filter(|path| path.is_file()) {
            content.extend(fs::read(path)?);
        }
    }
    Ok(sha256(content))
}
