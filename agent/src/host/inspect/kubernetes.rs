//! Whether the image holds this node's control plane, and which version each image has of it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rollout_cycle::host::{ControlPlane, Images, Minor, Release};

use super::below;
use super::distributions::{DISTRIBUTIONS, Distribution};
use super::version::{DEADLINE, PROGRAM_DIRECTORIES, find_in, in_tree, minor_from, output};
use crate::host::status::Trees;
use crate::host::store;

/// What earlier inspections have found. On composefs only the booted image can be asked.
const RELEASES: &str = "releases.json";
const MOST_RELEASES: usize = 50;
const UNIT_DIRECTORIES: [&str; 4] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
];
/// What lies below these stays as it is when the image changes.
const OUTSIDE_THE_IMAGE: [&str; 3] = ["/var", "/etc", "/run"];

/// What systemd says of a server's unit.
#[derive(Debug, Default, PartialEq)]
struct Unit {
    /// True also while the unit starts, and after it has failed.
    is_in_use: bool,
    command: Vec<String>,
}

struct Server {
    distribution: &'static Distribution,
    /// Where an image may have the program, the likeliest first.
    places: Vec<PathBuf>,
}

pub fn control_plane(images: &Images, trees: &Trees) -> Option<ControlPlane> {
    let root = Path::new("/");
    let server = DISTRIBUTIONS
        .iter()
        .find_map(|distribution| Server::on(root, distribution, &unit_of(distribution)))?;
    let file = Path::new(store::DIRECTORY).join(RELEASES);
    let earlier: Vec<Release> = fs::read(&file)
        .ok()
        .and_then(|json| serde_json::from_slice(&json).ok())
        .unwrap_or_default();
    let releases = server.releases(root, images, trees, &earlier);
    if releases != earlier
        && let Ok(json) = serde_json::to_vec(&releases)
        && let Err(error) = store::replace(&file, &json)
    {
        tracing::warn!("{} could not be written: {error}", file.display());
    }
    Some(ControlPlane {
        program: server.distribution.program,
        releases,
    })
}

impl Server {
    /// `None` for a worker, and for a server whose program does not come with the image.
    fn on(root: &Path, distribution: &'static Distribution, unit: &Unit) -> Option<Self> {
        let runs_server = unit.is_in_use && !unit.runs_worker();
        if !runs_server && !below(root, distribution.server_data).exists() {
            return None;
        }
        let named = unit
            .command
            .first()
            .map(PathBuf::from)
            .filter(|path| path.ends_with(distribution.program));
        let usual =
            PROGRAM_DIRECTORIES.map(|directory| Path::new(directory).join(distribution.program));
        let is_wrapped = runs_server && named.is_none();
        let places = Vec::from_iter(named.into_iter().chain(usual));
        let is_in_image = match places
            .iter()
            .find_map(|place| in_tree(root, place).canonicalize().ok())
        {
            Some(program) => !OUTSIDE_THE_IMAGE
                .iter()
                .any(|directory| program.starts_with(below(root, directory))),
            // An image without the program upgrades nothing, but a script can start it from
            // anywhere.
            None => is_wrapped,
        };
        if is_in_image {
            Some(Self {
                distribution,
                places,
            })
        } else {
            None
        }
    }

    /// The releases of the host's deployments, and then the `earlier` ones. No image is asked again
    /// once it has answered.
    fn releases(
        &self,
        root: &Path,
        images: &Images,
        trees: &Trees,
        earlier: &[Release],
    ) -> Vec<Release> {
        let mut releases: Vec<Release> = Vec::new();
        for (image, tree) in [
            (Some(&images.booted), Some(root)),
            (images.rollback.as_ref(), trees.rollback.as_deref()),
            (images.staged.as_ref(), trees.staged.as_deref()),
        ] {
            let Some(image) = image else { continue };
            let same = releases
                .iter()
                .chain(earlier)
                .filter(|release| release.image.digest == image.digest);
            let minor = same
                .filter_map(|release| release.minor)
                .next()
                .or_else(|| self.minor_in(tree?));
            releases.push(Release {
                image: image.clone(),
                minor,
                built: trees.built.get(&image.digest).copied(),
            });
        }
        for release in earlier {
            if releases.len() < MOST_RELEASES
                && releases.iter().all(|other| other.image != release.image)
            {
                releases.push(release.clone());
            }
        }
        releases
    }

    fn minor_in(&self, tree: &Path) -> Option<Minor> {
        let program = self.places.iter().find_map(|place| find_in(tree, place))?;
        minor_from(&program, self.distribution.version_argument)
    }
}

fn unit_of(distribution: &Distribution) -> Unit {
    let name = distribution.server_unit;
    if !UNIT_DIRECTORIES
        .iter()
        .any(|directory| Path::new(directory).join(name).exists())
    {
        return Unit::default();
    }
    let mut systemctl = Command::new("/usr/bin/systemctl");
    systemctl.args(["show", "--property=ActiveState,Job,ExecStart", name]);
    Unit::parse(&output(&mut systemctl, DEADLINE).unwrap_or_default())
}

impl Unit {
    /// Without an answer the unit counts as in use.
    fn parse(properties: &str) -> Self {
        let values = |key: &'static str| {
            properties
                .lines()
                .filter_map(move |line| line.strip_prefix(key))
        };
        let is_idle = values("ActiveState=").any(|state| state == "inactive")
            && values("Job=").all(str::is_empty);
        let command = values("ExecStart=")
            .find_map(|value| value.split_once("argv[]=")?.1.split(" ; ").next());
        Self {
            is_in_use: !is_idle,
            command: command
                .unwrap_or_default()
                .split_whitespace()
                .map(Into::into)
                .collect(),
        }
    }

    /// `k3s.service` can run `k3s agent`.
    fn runs_worker(&self) -> bool {
        let mut words = self.command.iter().map(String::as_str);
        matches!(
            words.find(|word| ["server", "controller", "agent", "worker"].contains(word)),
            Some("agent" | "worker")
        )
    }
}

#[cfg(test)]
mod tests;
