use std::process::Command;

use super::*;

/// Two deployments whose images differ, with the local changes that the update has carried from
/// one to the other. `tick` waits until the file system's clock has moved.
const HOST: &str = "tick() { touch ../a ../b; until [ ../b -nt ../a ]; do touch ../b; done; }
        mkdir -p old/usr/etc/conf.d new/usr/etc/conf.d
        for tree in old new; do echo 0 | tee $tree/usr/etc/shared $tree/usr/etc/edited >/dev/null; done
        echo 1 | tee old/usr/etc/release old/usr/etc/conf.d/dropped >/dev/null
        echo 2 | tee new/usr/etc/release new/usr/etc/conf.d/brought >/dev/null
        for tree in old new; do (
            cd $tree; cp -a usr/etc etc; touch $tree.origin; tick
            echo 3 | tee etc/edited etc/local >/dev/null; ln -s /a etc/link
        ) done
        cd new/etc";

/// What ostree and composefs find after `change` has run in the booted `/etc`.
fn lost_after(change: &str) -> [Vec<String>; 2] {
    let root = tempfile::tempdir().unwrap();
    let script = format!("{HOST}\n{change}");
    assert!(
        Command::new("bash")
            .args(["-ec", &script])
            .current_dir(&root)
            .status()
            .unwrap()
            .success()
    );
    let (new, old) = (root.path().join("new"), root.path().join("old"));
    [
        Comparison::of_ostree(&new, &old).lost(),
        Comparison::of_composefs(&new, &old).unwrap().lost(),
    ]
}

#[test]
fn what_the_images_differ_in_and_what_the_host_writes_by_itself_is_no_loss() {
    for change in [
        "",
        "touch local; cp edited copy; mv copy edited",
        "echo 4 | tee ld.so.cache .updated ../../old/etc/bootc-rollout-guard.timer >/dev/null",
        "mkfifo pipe",
    ] {
        assert_eq!(lost_after(change), [[""; 0]; 2], "{change}");
    }
}

#[test]
fn each_kind_of_local_change_is_a_loss() {
    for (change, paths) in [
        ("touch added", &["/etc/added"][..]),
        ("mkdir keys; touch keys/a", &["/etc/keys", "/etc/keys/a"]),
        ("echo 4 >local", &["/etc/local"]),
        (
            "echo 4 >shared; touch -r ../usr/etc/shared shared",
            &["/etc/shared"],
        ),
        ("echo 4 >release", &["/etc/release"]),
        ("rm local shared", &["/etc/local", "/etc/shared"]),
        ("chmod 400 shared", &["/etc/shared"]),
        ("ln -sf /b link", &["/etc/link"]),
        ("rm local; ln -s / local", &["/etc/local"]),
        ("cp ../usr/etc/edited edited", &["/etc/edited"]),
    ] {
        assert_eq!(lost_after(change), [paths; 2], "{change}");
    }
}

#[test]
fn composefs_takes_a_file_that_is_missing_from_a_changed_directory_for_removed() {
    let [ostree, composefs] = lost_after("touch conf.d/a; rm conf.d/a");
    assert_eq!(
        (ostree.len(), composefs),
        (0, vec!["/etc/conf.d/dropped".into()])
    );
}

#[test]
fn an_etc_that_is_out_of_sight_counts_as_lost() {
    assert_eq!(lost_after("rm -r ../../old/etc"), [["/etc"]; 2]);
}
