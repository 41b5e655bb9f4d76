//! Whether the staged image brings another minor of the kubelet.

use std::path::Path;

use rollout_cycle::host::Kubelet;

use super::distributions;
use super::version::{is_same_file, minor_from, program_in};

/// `root` is the running system, and `booted` its deployment.
pub fn change(root: &Path, booted: &Path, staged: &Path) -> Option<Kubelet> {
    let (name, argument) = distributions::kubelet_on(root);
    let new = program_in(staged, name)?;
    if program_in(booted, name).is_some_and(|old| is_same_file(&old, &new)) {
        return None;
    }
    let kubelet = Kubelet {
        to: minor_from(&new, argument)?,
        from: program_in(root, name).and_then(|old| minor_from(&old, argument)),
        comes_with_server: name != "kubelet",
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
