//! Whether the staged image brings another minor of the kubelet.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rollout_cycle::host::Kubelet;

use super::below;
use super::version::{PROGRAM_DIRECTORIES, find_program, minor_from};

/// The programs that have a kubelet inside: the name, the argument for the version, and what a node that
/// runs it has on its disk.
const DISTRIBUTIONS: [(&str, &str, &str); 3] = [
    ("k3s", "--version", "/var/lib/rancher/k3s/agent"),
    ("rke2", "--version", "/var/lib/rancher/rke2/agent"),
    ("k0s", "version", "/var/lib/k0s/kubelet.conf"),
];

/// `root` is the running system, and `booted` its deployment.
pub fn change(root: &Path, booted: &Path, staged: &Path) -> Option<Kubelet> {
    let distribution = DISTRIBUTIONS
        .into_iter()
        .find(|(_, _, data)| below(root, data).exists());
    let (name, argument, _) = distribution.unwrap_or(("kubelet", "--version", ""));
    let program_in = |tree: &Path| {
        let mut places = PROGRAM_DIRECTORIES.iter().map(Path::new);
        places.find_map(|directory| find_program(tree, &directory.join(name)))
    };
    let inode = |program: &PathBuf| program.metadata().ok().map(|file| (file.dev(), file.ino()));

    let new = program_in(staged)?;
    // Deployments share a file that they both have.
    if program_in(booted).is_some_and(|old| inode(&old) == inode(&new)) {
        return None;
    }
    let kubelet = Kubelet {
        to: minor_from(&new, argument)?,
        from: program_in(root).and_then(|old| minor_from(&old, argument)),
        comes_with_server: distribution.is_some(),
    };
    Some(kubelet).filter(|kubelet| kubelet.from != Some(kubelet.to))
}

#[cfg(test)]
mod tests {
    use rollout_cycle::host::Minor;

    use super::super::version::tests::tree;
    use super::*;

    #[test]
    fn the_version_is_that_of_the_program_which_this_node_runs() {
        let worker = "program usr/bin/k3s 32; mkdir -p var/lib/rancher/k3s/agent";
        let both = "program usr/bin/kubelet 34; program usr/bin/k3s 33";
        for (booted, staged, expected) in [
            (
                "program usr/bin/kubelet 33",
                both,
                Some((Some(33), 34, false)),
            ),
            (worker, both, Some((Some(32), 33, true))),
            ("", both, Some((None, 34, false))),
            ("program usr/local/bin/kubelet 34", both, None),
            ("program usr/bin/kubelet 33", "", None),
            (
                "program usr/bin/kubelet 33",
                "echo broken >usr/bin/kubelet",
                None,
            ),
        ] {
            let (old, new) = (tree(booted), tree(staged));
            let expected =
                expected.map(
                    |(from, to, comes_with_server): (Option<u32>, _, _)| Kubelet {
                        from: from.map(|from| Minor(1, from)),
                        to: Minor(1, to),
                        comes_with_server,
                    },
                );
            assert_eq!(
                change(old.path(), old.path(), new.path()),
                expected,
                "{booted}; {staged}"
            );
        }
    }
}
