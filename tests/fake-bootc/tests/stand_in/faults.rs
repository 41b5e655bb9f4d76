//! The fault files, and the waiting that a slow pull makes visible.

use std::time::{Duration, Instant};

use fake_bootc::Backend;

use crate::host::{Host, STATUS, wait_for_lock};

#[test]
fn a_fault_counts_in_the_sysroot_and_in_the_booted_image() {
    for file in [
        "sysroot/faults/status-fails",
        "usr/lib/fake-bootc/faults/status-fails",
    ] {
        let host = Host::new(Backend::Ostree);
        host.write(file, "");
        host.fails(STATUS, 1, "error: Status: ");
    }
}

#[test]
fn an_image_with_less_history_than_layers_is_refused() {
    let host = Host::new(Backend::Ostree);
    host.fails(&host.switch("nohistory"), 1, "Truncated history");
}

#[test]
fn a_hanging_status_answers_once_the_fault_is_gone() {
    let host = Host::new(Backend::Ostree);
    host.set_fault("status-hangs");
    let mut status = host.spawn(STATUS);
    host.succeeds(&host.switch("v2"));
    assert_eq!(status.try_wait().unwrap(), None);
    host.clear_fault("status-hangs");
    assert!(
        String::from_utf8(status.wait_with_output().unwrap().stdout)
            .unwrap()
            .contains(&host.digests["v2"])
    );
}

#[test]
fn on_ostree_status_and_a_second_switch_wait_for_a_switch() {
    let host = Host::new(Backend::Ostree);
    host.set_fault("slow-pull");
    let mut first = host.spawn(&host.switch("v2"));
    wait_for_lock(&mut first, false);
    let mut waiting = [host.spawn(STATUS), host.spawn(&host.switch("v3"))];
    waiting
        .iter_mut()
        .for_each(|child| wait_for_lock(child, true));
    host.clear_fault("slow-pull");
    for mut child in waiting.into_iter().chain([first]) {
        assert!(child.wait().unwrap().success());
    }
    assert_eq!(host.image("staged"), Some("v3"));
}

#[test]
fn on_composefs_status_answers_during_a_switch() {
    let host = Host::new(Backend::Composefs);
    host.set_fault("slow-pull");
    let mut switch = host.spawn(&host.switch("v2"));
    wait_for_lock(&mut switch, false);
    assert_eq!(host.image("staged"), None);
    host.clear_fault("slow-pull");
    assert!(switch.wait().unwrap().success());
    assert_eq!(host.image("staged"), Some("v2"));
}

#[test]
fn a_killed_switch_leaves_the_earlier_image_staged() {
    let host = Host::new(Backend::Ostree);
    host.succeeds(&host.switch("v2"));
    host.set_fault("slow-pull");
    let mut switch = host.spawn(&host.switch("v3"));
    wait_for_lock(&mut switch, false);
    switch.kill().unwrap();
    switch.wait().unwrap();
    assert_eq!(host.image("staged"), Some("v2"));
}

#[test]
fn a_slow_pull_takes_the_seconds_that_its_file_says() {
    let host = Host::new(Backend::Ostree);
    host.write("sysroot/faults/slow-pull", "0.3\n");
    let start = Instant::now();
    host.succeeds(&host.switch("v2"));
    assert!(start.elapsed() >= Duration::from_millis(300));
}

#[test]
fn the_old_image_boots_when_finalization_fails() {
    let mut host = Host::new(Backend::Ostree);
    host.succeeds(&host.switch("v2"));
    host.set_fault("finalize-fails");
    host.fails("ostree admin finalize-staged", 1, "finalize-fails");
    host.fails(
        "ostree admin boot-complete",
        1,
        "failed on previous boot: Finalizing the staged deployment",
    );
    host.succeeds("ostree admin boot-complete");
    host.cut_power();
    assert_eq!(
        ["booted", "staged", "rollback"].map(|role| host.image(role)),
        [Some("v1"), None, None]
    );
}

#[test]
fn a_failed_lock_leaves_the_image_staged_and_unlocked() {
    let host = Host::new(Backend::Ostree);
    host.set_fault("lock-fails");
    host.succeeds(&host.switch("v2"));
    for line in [
        "bootc upgrade --download-only",
        "ostree admin lock-finalization",
        "bootc upgrade --download-only --tag v3",
    ] {
        host.fails(line, 1, "lock-fails");
        assert_eq!(host.image("staged"), Some("v2"));
        assert_eq!(host.status()["staged"]["downloadOnly"], false);
    }
}

#[test]
fn a_missing_bound_image_fails_a_switch_that_has_staged() {
    let host = Host::new(Backend::Ostree);
    host.set_fault("bound-image-missing");
    host.fails(&host.switch("v2"), 1, "Pulling bound images");
    assert_eq!(host.image("staged"), Some("v2"));
}

#[test]
fn switch_lists_and_takes_download_only_with_the_fault_alone() {
    for backend in [Backend::Ostree, Backend::Composefs] {
        let host = Host::new(backend);
        assert!(
            !host
                .succeeds("bootc switch --help")
                .contains("--download-only")
        );
        host.set_fault("switch-has-download-only");
        assert!(
            host.succeeds("bootc switch --help")
                .contains("--download-only")
        );
        host.succeeds(&format!("{} --download-only", host.switch("v2")));
        assert_eq!(host.status()["staged"]["downloadOnly"], true);
    }
}
