use super::*;

const BOOT: &str = "word panic=10";

fn block(variables: &[u8]) -> Vec<u8> {
    let mut block = [b"# GRUB Environment Block\n", variables].concat();
    block.resize(1024, b'#');
    block
}

#[test]
fn a_flag_is_read_back_and_leaves_the_block_as_it_was() {
    let old = block(b"saved_entry=R\xe9paration\nnote=ends in #\n");
    for state in [Try::Armed, Try::Spent, Try::Failed] {
        let flag = Flag {
            digest: format!("sha256:{}", "a".repeat(64)).parse().unwrap(),
            state,
        };
        let new = with_flag(&old, Some(&flag), BOOT).unwrap();
        let text = String::from_utf8_lossy(&new);
        assert_eq!(
            (new.len(), text.contains("word panic=10")),
            (1024, state == Try::Armed)
        );
        assert_eq!(flag_in(&text), Some(flag.clone()));
        assert_eq!(with_flag(&new, None, BOOT).unwrap(), old);
        let full = with_flag(
            &block(format!("a={}\n", "b".repeat(950)).as_bytes()),
            Some(&flag),
            BOOT,
        );
        assert!(full.unwrap_err().to_string().contains("no room"));
    }
    assert!(
        with_flag(b"", None, BOOT)
            .unwrap_err()
            .to_string()
            .contains("damaged")
    );
}

#[test]
fn raid_lvm_and_btrfs_count_only_under_boot_and_multipath_does_not() {
    let block = tempfile::tempdir().unwrap();
    for (device, name, uuid) in [
        ("dm-0", "a-b", "LVM-mpath-x"),
        ("dm-1", "mpatha3", "part3-mpath-3600a"),
        ("dm-2", "mpathb", "mpath-3600b"),
    ] {
        let directory = block.path().join(device).join("dm");
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join("name"), format!("{name}\n")).unwrap();
        fs::write(directory.join("uuid"), format!("{uuid}\n")).unwrap();
    }
    for (mounts, expected) in [
        ("/dev/md127 /boot ext4 ro", true),
        ("/dev/mapper/a-b /boot xfs ro", true),
        ("/dev/mapper/unknown /boot xfs ro", true),
        ("/dev/sda2 /boot btrfs ro", true),
        ("/dev/mapper/mpatha3 /boot btrfs ro", true),
        ("/dev/mapper/mpatha3 /boot xfs ro", false),
        ("/dev/dm-2 /boot xfs ro", false),
        (
            "/dev/mapper/a-b /sysroot xfs ro\n/dev/nvme0n1p3 /boot ext4 ro",
            false,
        ),
    ] {
        assert_eq!(is_unwritable(mounts, block.path()), expected, "{mounts}");
    }
}

#[test]
fn what_an_old_bootupd_has_written_is_named_and_mended_once() {
    let directory = tempfile::tempdir().unwrap();
    let (root, grub2) = (directory.path(), directory.path().join("boot/grub2"));
    fs::create_dir_all(&grub2).unwrap();
    fs::create_dir_all(root.join("boot/loader/entries")).unwrap();
    fs::write(root.join("boot/loader/entries/ostree-1.conf"), "").unwrap();
    assert_eq!(config_gap(root), Some(Gap::OtherLoader));

    let config = b"# caf\xe9\nload_env\nblscfg";
    fs::write(grub2.join("grub.cfg"), config).unwrap();
    assert_eq!(config_gap(root), Some(Gap::OldGrubConfig));
    assert_eq!(mend_in(root).unwrap().len(), 2);
    assert_eq!(
        (config_gap(root), mend_in(root).unwrap()),
        (None, Vec::new())
    );
    let read = |name| fs::read(grub2.join(name)).unwrap();
    assert_eq!(
        read("grub.cfg"),
        [&config[..], b"\n", READ_CUSTOM.as_bytes()].concat()
    );
    assert_eq!(read("grubenv"), block(b""));
}

#[test]
fn the_entries_are_ostree_s_own_and_their_paths_do_not_follow_a_swap() {
    let boot = tempfile::tempdir().unwrap();
    let boot = boot.path().canonicalize().unwrap();
    let directory = boot.join("loader.0/entries");
    fs::create_dir_all(&directory).unwrap();
    std::os::unix::fs::symlink("loader.0", boot.join("loader")).unwrap();
    for name in ["ostree-1.conf", "ostree-1.conf.bootc-rollout"] {
        fs::write(directory.join(name), "").unwrap();
    }
    fs::write(directory.join("rescue.conf"), b"title R\xe9paration\n").unwrap();
    let entries = entries_in(&boot.join("loader/entries")).unwrap();
    let paths = Vec::from_iter(entries.into_iter().map(|entry| entry.path));
    assert_eq!(paths, [directory.join("ostree-1.conf")]);
}
