//! Options and inputs that the recordings do not cover.

use std::fs;
use std::os::unix::fs::symlink;

use fake_bootc::Backend;
use serde_json::json;

use crate::host::Host;
use crate::registry::CREDENTIALS;

#[test]
fn help_lists_the_options_that_a_caller_probes_for() {
    let host = Host::new(Backend::Ostree);
    assert!(host.succeeds("bootc --help").contains("rollback"));
    let help = host.succeeds("bootc upgrade --help");
    assert!(help.contains("--download-only") && help.contains("--from-downloaded"));
    assert!(!help.contains("--progress-fd"));
}

#[test]
fn unknown_and_conflicting_options_are_refused_and_logged() {
    let host = Host::new(Backend::Ostree);
    let calls = [
        ("bootc rollback --quiet", 2),
        ("bootc status --quiet", 2),
        ("bootc switch --from-downloaded localhost/os", 2),
        ("bootc upgrade --download-only --apply", 2),
        ("bootc upgrade --download-only --from-downloaded", 2),
        ("bootc upgrade --check --apply", 2),
        ("ostree admin undeploy --staged", 1),
    ];
    for (line, code) in calls {
        host.fails(line, code, "error: ");
    }
    let log = fs::read_to_string(host.path("sysroot/calls.log")).unwrap();
    assert_eq!(log.lines().collect::<Vec<_>>(), calls.map(|(line, _)| line));
}

#[test]
fn a_progress_descriptor_must_be_open() {
    let host = Host::new(Backend::Ostree);
    host.fails(
        &format!("{} --progress-fd 950", host.switch("v2")),
        1,
        "Bad file descriptor",
    );
}

#[test]
fn apply_unlocks_and_reboots_only_when_something_is_staged() {
    let host = Host::new(Backend::Ostree);
    fs::create_dir_all(host.path("usr/bin")).unwrap();
    symlink("/bin/echo", host.path("usr/bin/systemctl")).unwrap();
    let reboots = || {
        host.succeeds("bootc upgrade --apply --quiet")
            .ends_with("\nreboot\n")
    };
    assert!(!reboots());
    host.succeeds(&host.switch("v2"));
    host.succeeds("ostree admin lock-finalization");
    assert!(reboots());
    assert_eq!(host.status()["staged"]["downloadOnly"], false);
}

#[test]
fn check_reports_a_moved_tag_and_upgrade_stages_it() {
    let host = Host::new(Backend::Ostree);
    host.registry.tag("v1", &host.digests["v2"]);
    assert!(
        host.succeeds("bootc upgrade --check")
            .starts_with("Update available for: ")
    );
    assert_eq!(
        host.status()["booted"]["cachedUpdate"]["imageDigest"],
        host.digests["v2"]
    );
    assert_eq!(host.image("staged"), None);
    host.succeeds("bootc upgrade");
    assert_eq!(host.image("staged"), Some("v2"));
}

#[test]
fn the_auth_file_in_run_hides_the_one_in_etc() {
    let host = Host::new(Backend::Ostree);
    host.registry.set_private(true);
    let scope = format!("{}/os", host.registry.address);
    host.write(
        "etc/ostree/auth.json",
        &json!({ "auths": { scope: { "auth": CREDENTIALS } } }).to_string(),
    );
    host.succeeds(&host.switch("v2"));
    host.write("run/ostree/auth.json", r#"{"auths":{}}"#);
    host.fails(&host.switch("v3"), 1, "authentication required");
}

#[test]
fn an_enforced_policy_shows_in_status() {
    let host = Host::new(Backend::Ostree);
    host.write(
        "etc/containers/policy.json",
        r#"{"default":[{"type":"reject"}]}"#,
    );
    host.succeeds(&format!(
        "{} --enforce-container-sigpolicy",
        host.switch("v2")
    ));
    assert_eq!(
        host.status()["staged"]["image"]["image"]["signature"],
        "containerPolicy"
    );
}

#[test]
fn a_manifest_that_does_not_match_its_digest_is_refused() {
    let host = Host::new(Backend::Ostree);
    host.registry.tag(&host.digests["v2"], &host.digests["v3"]);
    host.fails(&host.switch("v2"), 1, "arrived with digest");
}

#[test]
fn with_nothing_staged_undeploy_0_hits_the_booted_or_the_queued_deployment() {
    let mut host = Host::new(Backend::Ostree);
    host.succeeds(&host.switch("v2"));
    host.reboot();
    host.fails("ostree admin undeploy 0", 1, "currently booted");
    host.fails("ostree admin undeploy 2", 1, "Out of range");
    host.succeeds("bootc rollback");
    host.succeeds("ostree admin undeploy 0");
    assert_eq!(host.image("rollback"), None);
    assert_eq!(host.status()["rollbackQueued"], false);
}

#[test]
fn a_prepared_soft_reboot_outlasts_a_lock_and_not_a_reset() {
    let host = Host::new(Backend::Ostree);
    host.succeeds(&host.switch("v2"));
    for (undo, booted) in [
        ("prepare-soft-reboot --reset", "v1"),
        ("lock-finalization", "v2"),
    ] {
        host.succeeds("bootc upgrade --from-downloaded --soft-reboot=auto");
        host.succeeds(&format!("ostree admin {undo}"));
        host.succeeds("ostree admin note-soft-reboot");
        assert_eq!(host.image("booted"), Some(booted));
    }
    assert_eq!(
        (host.image("staged"), host.image("rollback")),
        (None, Some("v1"))
    );
}

#[test]
fn outside_a_lab_host_it_refuses_to_run() {
    let host = Host::new(Backend::Ostree);
    for root in [None, Some("/"), Some("/usr/..")] {
        let mut command = host.command("bootc status --json");
        let output = command
            .env_remove("FAKE_BOOTC_ROOT")
            .envs(root.map(|it| ("FAKE_BOOTC_ROOT", it)))
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(
            String::from_utf8_lossy(&output.stderr).contains("only on a container host of the lab"),
            "{root:?}"
        );
    }
}
