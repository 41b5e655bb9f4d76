use super::*;

const BOOT: (&str, Duration) = ("word", Duration::from_secs(900));

fn block(variables: &str) -> String {
    format!(
        "{:#<1024}",
        format!("# GRUB Environment Block\n{variables}")
    )
}

#[test]
fn a_flag_is_read_back_and_leaves_the_block_as_it_was() {
    let old = block("boot_success=1\nnote=ends in #\n");
    for state in [Try::Armed, Try::Spent, Try::Failed] {
        let flag = Flag {
            digest: format!("sha256:{}", "a".repeat(64)).parse().unwrap(),
            state,
        };
        let new = with_flag(&old, Some(&flag), BOOT).unwrap();
        assert_eq!(
            (new.len(), new.contains("word panic=10")),
            (1024, state == Try::Armed)
        );
        assert_eq!(flag_in(&new), Some(flag.clone()));
        assert_eq!(with_flag(&new, None, BOOT).unwrap(), old);
        let full = with_flag(
            &block(&format!("a={}\n", "b".repeat(950))),
            Some(&flag),
            BOOT,
        );
        assert!(full.unwrap_err().to_string().contains("no room"));
    }
    assert!(
        with_flag("", None, BOOT)
            .unwrap_err()
            .to_string()
            .contains("damaged")
    );
}

#[test]
fn only_our_own_lines_are_replaced() {
    let earlier = LINES.replace("fallback", "other");
    assert_eq!(with_lines(""), LINES);
    assert_eq!(with_lines("set a=1"), format!("set a=1\n{LINES}"));
    assert_eq!(
        with_lines(&format!("set a=1\n{earlier}set b=2\n")),
        format!("set a=1\nset b=2\n{LINES}")
    );
}

#[test]
fn only_our_own_lines_are_removed() {
    assert_eq!(without_lines(LINES), "");
    assert_eq!(
        without_lines(&format!("set a=1\n\n{LINES}set b=2\n")),
        "set a=1\n\nset b=2\n"
    );
    assert_eq!(without_lines("set a=1"), "set a=1");
}

#[test]
fn raid_lvm_and_btrfs_count_only_under_boot() {
    let mounts = [
        "/dev/md127 /boot ext4 ro",
        "/dev/mapper/a-b /boot xfs ro",
        "/dev/sda2 /boot btrfs ro",
    ];
    assert_eq!(mounts.map(is_unwritable), [true; 3]);
    assert!(!is_unwritable(
        "/dev/mapper/root /sysroot xfs ro\n/dev/nvme0n1p3 /boot ext4 ro"
    ));
}
