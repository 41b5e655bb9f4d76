//! The versions of what matters most to a node. These need not come from packages.

use std::path::Path;
use std::process::Command;

use rollout_api::report::{Change, Changes};
use rollout_cycle::host::Minor;

use super::packages::Packages;
use crate::host::inspect::version::{DEADLINE, is_same_file, output, program_in};
use crate::host::inspect::{children, distributions};

/// Each program, with the names that its package has.
const RUNTIMES: [(&str, &[&str]); 2] = [
    ("containerd", &["containerd", "containerd.io"]),
    ("crio", &["cri-o"]),
];

/// An image's files and packages.
type Image<'a> = (&'a Path, &'a Packages);

/// `images` are the booted one and the staged one.
pub fn add_to(changes: &mut Changes, root: &Path, images: [Image; 2]) {
    note(changes, "kernel", images.map(|(tree, _)| kernel(tree)));
    let (kubelet, argument) = distributions::kubelet_on(root);
    add_program(changes, (kubelet, argument), &[kubelet], images);
    for (runtime, packages) in RUNTIMES {
        add_program(changes, (runtime, "--version"), packages, images);
    }
    note(changes, "systemd", images.map(systemd));
}

fn note(changes: &mut Changes, name: &str, [from, to]: [Option<String>; 2]) {
    if from != to {
        let name = name.into();
        changes.components.push(Change { name, from, to });
    }
}

/// The staged program runs on the booted image's libraries, which may be too old for it.
fn add_program(
    changes: &mut Changes,
    (name, argument): (&str, &str),
    packages: &[&str],
    images: [Image; 2],
) {
    let programs = images.map(|(tree, _)| program_in(tree, name));
    if let [Some(old), Some(new)] = &programs
        && is_same_file(old, new)
    {
        return;
    }
    let told = programs.each_ref().map(|program| {
        version_in(&output(
            Command::new(program.as_ref()?).arg(argument),
            DEADLINE,
        )?)
    });
    let packaged =
        images.map(|(_, installed)| packages.iter().find_map(|name| installed.version(name)));
    let is_complete = |versions: &[Option<String>; 2]| {
        let mut sides = programs.iter().zip(versions);
        sides.all(|(program, version)| program.is_some() == version.is_some())
    };
    match [told, packaged].into_iter().find(is_complete) {
        Some(versions) => note(changes, name, versions),
        None => changes.unknown.push(format!(
            "{name}: it does not tell its version on the running image"
        )),
    }
}

/// The first version in the first line, as in `containerd github.com/containerd/containerd v1.7.27 05044ec`.
fn version_in(output: &str) -> Option<String> {
    let mut words = output.lines().next()?.split_whitespace();
    let version = words.find(|word| Minor::of(word).is_some())?;
    Some(version.trim_start_matches('v').into())
}

/// bootc allows an image one kernel.
fn kernel(tree: &Path) -> Option<String> {
    let with_kernel = children(&tree.join("usr/lib/modules"))
        .filter(|directory| directory.join("vmlinuz").exists());
    Some(with_kernel.max()?.file_name()?.to_string_lossy().into())
}

/// systemd's own programs need the library of their own image, whose name has the version.
fn systemd((tree, packages): Image) -> Option<String> {
    packages.version("systemd").or_else(|| {
        let of_debian = format!("usr/lib/{}-linux-gnu/systemd", std::env::consts::ARCH);
        let directories = ["usr/lib64/systemd", "usr/lib/systemd", &of_debian];
        let mut files = directories
            .iter()
            .flat_map(|directory| children(&tree.join(directory)));
        files.find_map(|file| {
            let name = file.file_name()?.to_str()?;
            Some(
                name.strip_prefix("libsystemd-shared-")?
                    .strip_suffix(".so")?
                    .into(),
            )
        })
    })
}
