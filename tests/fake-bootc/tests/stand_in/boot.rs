//! What the lab relies on to build an image and to boot a host.

use std::fs;
use std::path::Path;

use fake_bootc::{Backend, install_into_image};
use tempfile::TempDir;

use crate::host::Host;

#[test]
fn local_changes_to_etc_follow_an_update_and_not_a_rollback() {
    for backend in [Backend::Ostree, Backend::Composefs] {
        let mut host = Host::new(backend);
        let first = host.boot.clone();
        host.succeeds(&host.switch("v2"));
        fs::write(first.etc_upper.join("motd"), "after staging").unwrap();
        host.reboot();
        assert!(host.boot.tree.join("usr/share/demo/v2").exists());
        assert_eq!(
            fs::read_to_string(host.boot.etc_upper.join("motd")).unwrap(),
            "after staging"
        );

        fs::write(host.boot.etc_upper.join("motd"), "on v2").unwrap();
        host.succeeds("bootc rollback");
        host.reboot();
        assert_eq!(host.boot, first);
        assert_eq!(
            fs::read_to_string(first.etc_upper.join("motd")).unwrap(),
            "after staging"
        );
    }
}

#[test]
fn installing_twice_leaves_both_programs_and_only_finalization_enabled() {
    let (root, binary) = (
        TempDir::new().unwrap(),
        tempfile::NamedTempFile::new().unwrap(),
    );
    for version in ["old", "new"] {
        fs::write(&binary, version).unwrap();
        install_into_image(&root, &binary).unwrap();
    }
    assert_eq!(
        fs::read_to_string(root.path().join("usr/bin/ostree")).unwrap(),
        "new"
    );
    assert_eq!(
        fs::read_link(root.path().join("usr/bin/ostree")).unwrap(),
        Path::new("bootc")
    );
    let units = root.path().join("usr/lib/systemd/system");
    assert!(
        units
            .join("basic.target.wants/ostree-finalize-staged.service")
            .exists()
    );
    assert!(units.join("bootc-fetch-apply-updates.timer").exists());
    assert!(!units.join("timers.target.wants").exists());
}
