//! The packages that an image has, by its database of rpm or dpkg.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use rollout_api::report::{Change, PackageCounts};

use crate::host::inspect::children;
use crate::host::inspect::version::{find_in, whole_output};
use crate::host::text;

const RPM: &str = "/usr/bin/rpm";
const RPM_DIRECTORIES: [&str; 3] = ["/usr/lib/sysimage/rpm", "/usr/share/rpm", "/var/lib/rpm"];
/// One for each of rpm's backends.
const RPM_FILES: [&str; 3] = ["rpmdb.sqlite", "Packages.db", "Packages"];
const DPKG_FILES: [&str; 3] = [
    "/usr/lib/sysimage/dpkg/status",
    "/usr/share/dpkg/status",
    "/var/lib/dpkg/status",
];

/// By name, and then by architecture. rpm can have several versions of one package.
#[derive(Debug, Default)]
pub struct Packages(BTreeMap<String, BTreeMap<String, BTreeSet<String>>>);

impl Packages {
    fn add(&mut self, name: &str, architecture: &str, version: &str) {
        let architectures = self.0.entry(name.into()).or_default();
        architectures
            .entry(architecture.into())
            .or_default()
            .insert(version.into());
    }

    pub fn version(&self, name: &str) -> Option<String> {
        self.0.get(name)?.values().next().map(joined)
    }

    fn version_for(&self, name: &str, architecture: &str) -> Option<String> {
        self.0.get(name)?.get(architecture).map(joined)
    }

    fn architectures(&self, name: &str) -> BTreeSet<&String> {
        self.0
            .get(name)
            .into_iter()
            .flat_map(BTreeMap::keys)
            .collect()
    }
}

fn joined(versions: &BTreeSet<String>) -> String {
    Vec::from_iter(versions.iter().map(String::as_str)).join(", ")
}

/// dpkg's comes first, as Debian's rpm makes an empty database of its own.
pub fn of(tree: &Path) -> Result<Packages> {
    if let Some(status) = DPKG_FILES
        .iter()
        .find_map(|file| find_in(tree, file.as_ref()))
    {
        let packages = of_dpkg(&text::read(status).context("reading dpkg's status")?);
        if !packages.0.is_empty() {
            return Ok(packages);
        }
    }
    let mut directories = RPM_DIRECTORIES
        .iter()
        .filter_map(|directory| find_in(tree, directory.as_ref()));
    match directories.find(|directory| RPM_FILES.iter().any(|file| directory.join(file).is_file()))
    {
        Some(database) => of_rpm(&database),
        None => bail!("it has no database of rpm or dpkg"),
    }
}

fn of_dpkg(status: &str) -> Packages {
    let mut packages = Packages::default();
    for paragraph in status.split("\n\n") {
        let field = |key: &str| {
            let mut lines = paragraph.lines();
            lines.find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
        };
        let is_there = field("Status").is_some_and(|status| {
            !status.ends_with("not-installed") && !status.ends_with("config-files")
        });
        if let (true, Some(name), Some(version)) = (is_there, field("Package"), field("Version")) {
            packages.add(name, field("Architecture").unwrap_or_default(), version);
        }
    }
    packages
}

/// rpm reads a copy, since SQLite wants to write beside its file even to read it.
fn of_rpm(database: &Path) -> Result<Packages> {
    let copy = Copy::of(database).context("copying rpm's database")?;
    let mut rpm = Command::new(RPM);
    rpm.args(["--query", "--all", "--nodigest", "--nosignature"]);
    rpm.args(["--queryformat", "%{NAME} %{ARCH} %{EVR}\\n", "--dbpath"])
        .arg(&copy.0);
    let listed = whole_output(&mut rpm).context("rpm cannot read an image's database")?;
    let mut packages = Packages::default();
    for line in listed.lines() {
        if let [name, architecture, version] = Vec::from_iter(line.split(' '))[..] {
            packages.add(name, architecture, version);
        }
    }
    ensure!(
        !packages.0.is_empty(),
        "rpm finds no package in an image's database"
    );
    Ok(packages)
}

/// In the agent's own `/tmp`.
struct Copy(PathBuf);

impl Copy {
    fn of(directory: &Path) -> std::io::Result<Self> {
        let path = std::env::temp_dir().join(format!("bootc-rollout-rpm-{}", fastrand::u64(..)));
        fs::create_dir(&path)?;
        let copy = Self(path);
        for file in children(directory).filter(|file| file.is_file()) {
            // Not `fs::copy`, which would set the mode too, and that can be read-only.
            let mut target = fs::File::create(copy.0.join(file.file_name().unwrap_or_default()))?;
            std::io::copy(&mut fs::File::open(&file)?, &mut target)?;
        }
        Ok(copy)
    }
}

impl Drop for Copy {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// A name has its architecture only if an image has that package for more than one.
pub fn changes(old: &Packages, new: &Packages) -> Vec<Change> {
    let mut changes = Vec::new();
    for name in BTreeSet::from_iter(old.0.keys().chain(new.0.keys())) {
        let (before, after) = (old.architectures(name), new.architectures(name));
        if before.len() <= 1 && after.len() <= 1 {
            changes.push(Change {
                name: name.clone(),
                from: old.version(name),
                to: new.version(name),
            });
            continue;
        }
        changes.extend(before.union(&after).map(|architecture| Change {
            name: format!("{name}:{architecture}"),
            from: old.version_for(name, architecture),
            to: new.version_for(name, architecture),
        }));
    }
    changes.retain(|change| change.from != change.to);
    changes
}

pub fn count(changes: &[Change]) -> PackageCounts {
    let mut counts = PackageCounts::default();
    for change in changes {
        match (&change.from, &change.to) {
            (None, _) => counts.added += 1,
            (_, None) => counts.removed += 1,
            _ => counts.changed += 1,
        }
    }
    counts
}

#[cfg(test)]
mod tests;
