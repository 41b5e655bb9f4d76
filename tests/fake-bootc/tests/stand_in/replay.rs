//! Replays the transcripts of the real bootc from top to bottom.
//!
//! No shell reads a recorded script: only its calls of bootc and ostree run, and those as the stand-in.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use fake_bootc::Backend;
use serde_json::{Value, json};

use crate::host::{Host, STATUS};
use crate::images::{FOREIGN, NATIVE};
use crate::registry::CREDENTIALS;
use crate::transcript::{self, Case};

/// A transient unit that sends both of bootc's streams to stderr.
const UNIT: &str =
    r#"systemd-run --quiet --pipe --wait --collect /bin/sh -c 'exec "$0" "$@" 3>&1 1>&2' "#;

#[test]
fn ostree_answers_as_recorded() {
    replay(Backend::Ostree, &recordings());
}

#[test]
fn composefs_answers_as_recorded() {
    replay(Backend::Composefs, &recordings().join("composefs"));
}

fn recordings() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("recordings")
}

fn replay(backend: Backend, directory: &Path) {
    let mut host = Host::new(backend);
    let text = translated(&host, &directory.join("transcripts.md"));
    let mut last_mtimes = None;
    let mut compared = Vec::new();
    for case in transcript::parse(&text) {
        arrange(&mut host, &case);
        act(&mut host, &case);
        let Some(after) = &case.after else { continue };
        let name = case.name;

        compared.push(directory.join(format!("{name}.json")));
        let recorded = translated(&host, &directory.join(format!("{name}.json")));
        let status = host.succeeds(STATUS);
        assert_eq!(masked_status(&status), masked_status(&recorded), "{name}");
        assert_eq!(
            status,
            serde_json::from_str::<Value>(&status).unwrap().to_string(),
            "{name}: not one bare line"
        );

        // The stand-in's soft reboot is a full one, which empties /run.
        if name != "08-after-soft-reboot" {
            let request =
                fs::read_to_string(host.path("run/reboot-required")).unwrap_or("absent".into());
            assert_eq!(request, after.reboot_required, "{name}");
        }
        let mtime = fs::metadata(host.path("sysroot/ostree/bootc"))
            .and_then(|metadata| metadata.modified())
            .ok();
        if let (Backend::Ostree, Some((ours, theirs))) =
            (backend, last_mtimes.replace((mtime, after.mtime)))
        {
            assert_eq!(
                mtime == ours,
                after.mtime == theirs,
                "{name}: whether the mtime stayed"
            );
        }
    }
    for path in fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let is_other = ["composefs", "digests.json", "transcripts.md"]
            .iter()
            .any(|name| path.ends_with(name));
        assert!(
            is_other || compared.contains(&path),
            "no case uses {}",
            path.display()
        );
    }
}

/// Sets up what a case's note describes.
fn arrange(host: &mut Host, case: &Case) {
    if case.note.contains("The registry is stopped") {
        host.registry.stop()
    } else {
        host.registry.start()
    }
    host.registry.set_private(case.name.starts_with("09-auth-"));
    let auth = |auth| {
        json!({ "auths": { host.registry.address.to_string(): { "auth": auth } } }).to_string()
    };
    match case.name {
        "09-auth-wrong-password" => host.write("run/ostree/auth.json", &auth("dXNlcjp3cm9uZw==")),
        "09-auth-ok" => host.write("run/ostree/auth.json", &auth(CREDENTIALS)),
        "09-auth-removed-lock-index" => fs::remove_file(host.path("run/ostree/auth.json")).unwrap(),
        "09-bound-image-missing" => drop(host.succeeds(&host.switch("v2"))),
        "09-disk-full" => host.set_fault("disk-full"),
        "08-stage-tag-soft" => host.clear_fault("disk-full"),
        "04-after-power-cut" => host.cut_power(),
        _ => {}
    }
}

fn act(host: &mut Host, case: &Case) {
    match case.name {
        // These scripts run commands side by side. Only their outcome is replayed; `faults` tests the waiting.
        "02-concurrent" => ["big", "v2"]
            .into_iter()
            .for_each(|image| drop(host.succeeds(&host.switch(image)))),
        "c02-status-during-switch" => drop(host.succeeds(&host.switch("big2"))),
        _ if case.script.starts_with("busctl ") => host.reboot(),
        _ => run_script(host, case),
    }
}

fn run_script(host: &Host, case: &Case) {
    let (mut stdout, mut stderr) = (String::new(), String::new());
    // The exit code of the last step, unless that step belongs to another program.
    let mut exit = None;
    let mut whole = true;
    for step in case
        .script
        .trim_start_matches(UNIT)
        .split("; ")
        .flat_map(|step| step.split(" && "))
    {
        assert_eq!(
            exit.take().unwrap_or(0),
            0,
            "{}: a step failed: {stderr}",
            case.name
        );
        let step = step.replace(" --progress-fd 3", "");
        let step = step
            .trim_end_matches(" >(cat > /run/p.jsonl)")
            .trim_end_matches(" 3>")
            .trim_end_matches(" >");
        let line = step.trim_start_matches("env container=oci ");
        if line.starts_with("bootc ") || line.starts_with("ostree ") {
            let output = host
                .command(line)
                .envs((line != step).then_some(("container", "oci")))
                .output()
                .unwrap();
            stdout += str::from_utf8(&output.stdout).unwrap();
            stderr += str::from_utf8(&output.stderr).unwrap();
            exit = Some(output.status.code().unwrap());
        } else {
            whole = false;
        }
        if line == "ls /usr/share/demo" {
            let files = ["v1", "v2", "v3"];
            let ours = files.map(|file| host.boot.tree.join("usr/share/demo").join(file).exists());
            assert_eq!(
                ours,
                files.map(|file| case.stdout.lines().any(|line| line == file)),
                "{}",
                case.name
            );
        }
    }
    assert_eq!(
        exit.unwrap_or(case.exit),
        case.exit,
        "{}: {stderr}",
        case.name
    );

    if case.script.starts_with(UNIT) {
        let [mut ours, mut theirs] = [masked_lines(&(stdout + &stderr)), masked_lines(case.stderr)];
        ours.sort();
        theirs.sort();
        return assert_eq!(ours, theirs, "{}", case.name);
    }
    for (ours, theirs) in [(stdout, case.stdout), (stderr, case.stderr)] {
        let (ours, mut theirs) = (masked_lines(&ours), masked_lines(theirs));
        // The recording also has the output of the other programs.
        theirs.retain(|line| whole || ours.contains(line));
        assert_eq!(ours, theirs, "{}", case.name);
    }
}

/// A recording, with this host's registry, digests and architecture in place of the recorded ones.
fn translated(host: &Host, path: &Path) -> String {
    let digests = fs::read(recordings().join("digests.json")).unwrap();
    let digests: BTreeMap<String, String> = serde_json::from_slice(&digests).unwrap();
    let address = host.registry.address.to_string();
    let text = fs::read_to_string(path)
        .unwrap()
        .replace("arm64", FOREIGN)
        .replace("amd64", NATIVE);
    let text = text
        .replace("registry.example.com", &address)
        .replace("192.0.2.1:443", &address);
    digests.iter().fold(text, |text, (name, digest)| {
        text.replace(digest, &host.digests[name.as_str()])
    })
}

/// Lines without their sizes, durations and checksums, and without the reports of pruning.
fn masked_lines(text: &str) -> Vec<String> {
    let mask = |line: &str| {
        if let Some(end) = ["...done (", "Size: ", "required: "]
            .iter()
            .find_map(|mark| line.find(mark))
        {
            return line[..end].to_owned();
        }
        if line.starts_with("layers already present") {
            return line.split(" (").next().unwrap().to_owned();
        }
        let is_id = |word: &str| {
            word.split_once('.')
                .is_some_and(|(checksum, _)| checksum.len() == 64)
        };
        line.split(' ')
            .map(|word| if is_id(word) { "ID" } else { word })
            .collect::<Vec<_>>()
            .join(" ")
    };
    text.lines()
        .filter(|line| !line.starts_with("Pruned images"))
        .map(mask)
        .collect()
}

/// A status with only the form of the values that the stand-in makes up.
fn masked_status(text: &str) -> Value {
    let mut document: Value = serde_json::from_str(text).unwrap();
    for role in ["staged", "booted", "rollback"] {
        for field in [
            "ostree/checksum",
            "ostree/deploySerial",
            "composefs/verity",
            "composefs/bootDigest",
        ] {
            if let Some(value) = document.pointer_mut(&format!("/status/{role}/{field}")) {
                *value = json!([value.is_u64(), value.as_str().map(str::len)]);
            }
        }
    }
    document
}
