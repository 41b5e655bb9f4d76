use std::process::Command;

use super::*;

const IMAGE: &str = "mkdir -p usr/bin usr/lib/modules/6 usr/lib/systemd/system usr/etc/systemd/system/a.target.wants
        echo a | tee usr/bin/bootc usr/bin/bootc-rollout usr/lib/modules/6/vmlinuz >/dev/null
        cp \"$1\" usr/lib/systemd/system; ln -s /nowhere usr/etc/systemd/system/a.target.wants/bootc-rollout.service";
const UNENABLE: &str = "rm usr/etc/systemd/system/*.wants/*";

/// The inspection of a good image after the first script, and a copy of it after the second.
fn inspect(booted: &str, staged: &str) -> Inspection {
    inspect_for(MARK, booted, staged)
}

fn inspect_for(mark: &str, booted: &str, staged: &str) -> Inspection {
    let root = tempfile::tempdir().unwrap();
    let script =
        format!("mkdir old; cd old; {IMAGE}\n{booted}\ncp -al . ../new; cd ../new\n{staged}");
    let unit = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../systemd/bootc-rollout.service"
    );
    assert!(
        Command::new("sh")
            .args(["-ec", &script, "sh", unit])
            .current_dir(&root)
            .status()
            .unwrap()
            .success()
    );
    compare(
        &root.path().join("old"),
        &root.path().join("new"),
        Some(3 << 20),
        mark,
    )
}

#[test]
fn each_loss_is_a_flaw() {
    for (change, flaw) in [
        ("rm usr/bin/bootc", Flaw::Lacks(BOOTC)),
        (
            "rm usr/bin/bootc-rollout; touch usr/bin/bootc-rollout",
            Flaw::Lacks(NEEDED[0]),
        ),
        (
            "ln -s /dev/null usr/etc/systemd/system/bootc-rollout.service",
            Flaw::Masked,
        ),
        (
            "touch usr/etc/systemd/system/bootc-rollout.service",
            Flaw::Masked,
        ),
        (UNENABLE, Flaw::NotEnabled),
        (
            "truncate -s 3M usr/lib/modules/6/initramfs.img",
            Flaw::TooLarge { needed: 4, room: 2 },
        ),
        (
            "mkdir -p usr/lib/modules/6/dtb/vendor; cd usr/lib/modules/6/dtb/vendor
            for board in $(seq 800); do echo >$board.dtb; done",
            Flaw::TooLarge { needed: 4, room: 2 },
        ),
    ] {
        assert_eq!(
            inspect("", change),
            Inspection {
                flaws: vec![flaw],
                ..Inspection::default()
            },
            "{change}"
        );
    }
}

#[test]
fn nothing_is_asked_that_the_booted_image_lacks_or_has_already() {
    for (booted, staged) in [
        (UNENABLE, ""),
        ("truncate -s 9M usr/lib/modules/6/initramfs.img", ""),
        ("", "truncate -s 2M usr/lib/modules/6/initramfs.img"),
        (
            "",
            "mv usr/etc/systemd/system/*.wants usr/lib/systemd/system",
        ),
    ] {
        assert_eq!(
            inspect(booted, staged),
            Inspection::default(),
            "{booted} {staged}"
        );
    }
}

#[test]
fn an_image_of_composefs_has_its_own_etc_at_the_top_and_needs_an_agent_that_knows_boot_counting() {
    let inspect = |staged| inspect_for(COUNTING_MARK, "mv usr/etc etc", staged);
    assert_eq!(inspect(""), Inspection::default());
    assert_eq!(
        inspect("rm etc/systemd/system/*.wants/*").flaws,
        [Flaw::NotEnabled]
    );
    let released = "sed -i /^X-DisarmsBootCounting/d usr/lib/systemd/system/*.service";
    assert_eq!(inspect(released).gap, Some(Gap::OldAgent));
}

#[test]
fn an_older_agent_and_a_new_greenboot_rule_the_guard_out() {
    assert_eq!(
        inspect("", "sed -i /^X-/d usr/lib/systemd/system/*.service").gap,
        Some(Gap::OldAgent)
    );
    let enable = format!("ln -s /nowhere usr/etc/systemd/system/a.target.wants/{GREENBOOT}");
    assert_eq!(inspect("", &enable).gap, Some(Gap::Greenboot));
}
