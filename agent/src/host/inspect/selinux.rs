//! Whether the staged image has an SELinux policy to load. systemd loads it before it reads
//! `systemd.crash_reboot`, so without one an enforcing host hangs until a reset.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::{children, own_etc};
use crate::host::text;

const CONFIG: &str = "selinux/config";
/// How each compiled policy begins: the magic number, and a name with its length.
const HEADER: &[u8; 16] = b"\x8c\xff\x7c\xf9\x08\0\0\0SE Linux";

/// `local_etc` is the running system's.
pub fn loses_policy(local_etc: &Path, booted: &Path, staged: &Path) -> bool {
    let (old_etc, new_etc) = (own_etc(booted), own_etc(staged));
    let [local, old, new] =
        [local_etc, &old_etc, &new_etc].map(|etc| text::read(etc.join(CONFIG)).ok());
    // An update keeps a file that was changed on the host.
    let next = if local == old { new } else { local.clone() };
    let (local, next) = (local.unwrap_or_default(), next.unwrap_or_default());
    setting(&next, "SELINUX") == Some("enforcing")
        && has_policy(&old_etc, &local)
        && !has_policy(&new_etc, &next)
}

/// False also if a kernel argument has turned SELinux off.
pub fn is_enabled() -> bool {
    Path::new("/sys/fs/selinux/enforce").exists()
}

fn setting<'a>(config: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = config.lines().filter_map(|line| line.split_once('='));
    let (_, value) = pairs.find(|(name, _)| name.trim() == key)?;
    Some(value.trim())
}

/// libselinux loads the file with the highest version.
fn has_policy(etc: &Path, config: &str) -> bool {
    let name = setting(config, "SELINUXTYPE").unwrap_or("targeted");
    let versions = children(&etc.join("selinux").join(name).join("policy")).filter_map(|file| {
        let version = file.file_name()?.to_str()?.strip_prefix("policy.")?;
        Some((version.parse::<u32>().ok()?, file))
    });
    versions.max().is_some_and(|(_, file)| {
        let mut header = [0; HEADER.len()];
        let read = File::open(file).and_then(|mut file| file.read_exact(&mut header));
        read.is_ok() && header == *HEADER
    })
}

#[cfg(test)]
mod tests {
    use super::super::version::tests::tree;
    use super::*;

    const IMAGE: &str = r"mkdir -p etc/selinux/targeted/policy; cd etc/selinux
        printf '# SELINUX=disabled\nSELINUX=enforcing\nSELINUXTYPE=targeted\n' >config
        printf '\214\377\174\371\010\000\000\000SE Linux!' >targeted/policy/policy.33";
    const REMOVE: &str = "rm targeted/policy/*";
    const PERMISSIVE: &str = "sed -i s/enforcing/permissive/ config";

    #[test]
    fn an_image_that_would_enforce_a_policy_needs_a_sound_one() {
        for (local, booted, staged, is_lost) in [
            ("", "", "", false),
            ("", "", REMOVE, true),
            ("", "", ": >targeted/policy/policy.33", true),
            (
                "",
                "",
                "echo not a policy at all >targeted/policy/policy.34",
                true,
            ),
            ("", "", "sed -i s/targeted/mls/ config", true),
            ("echo >>config", "", "sed -i s/targeted/mls/ config", false),
            ("", "", &format!("{REMOVE}; {PERMISSIVE}"), false),
            (PERMISSIVE, "", REMOVE, false),
            (r"printf '# caf\351\n' >>config", "", REMOVE, true),
            ("", REMOVE, REMOVE, false),
        ] {
            let [host, old, new] =
                [local, booted, staged].map(|change| tree(&format!("{IMAGE}\n{change}")));
            assert_eq!(
                loses_policy(&host.path().join("etc"), old.path(), new.path()),
                is_lost,
                "{local}; {booted}; {staged}"
            );
        }
    }
}
