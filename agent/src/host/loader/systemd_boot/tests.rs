use tempfile::TempDir;

use super::*;

const TIMEOUT: Duration = Duration::from_secs(900);
const NEW: &str =
    "title New\nversion 2\nlinux /new\noptions rw panic=0 composefs=b\nsort-key bootc-os-0\n";
const OLD: &str = "title Old\nversion 1\nlinux /old\noptions rw composefs=a\nsort-key bootc-os-1\n";

fn flag(state: Try) -> Flag {
    let digest = format!("sha256:{}", "b".repeat(64)).parse().unwrap();
    Flag { digest, state }
}

/// As `bootc switch` leaves it, for an image of that version.
fn esp_after_staging(version: &str) -> TempDir {
    let esp = tempfile::tempdir().unwrap();
    for (directory, name, text) in [
        (ENTRIES, "bootc_os-1-1.conf".into(), OLD),
        (STAGED_ENTRIES, "bootc_os-1-0.conf".into(), OLD),
        (STAGED_ENTRIES, format!("bootc_os-{version}-1.conf"), NEW),
    ] {
        fs::create_dir_all(esp.path().join(directory)).unwrap();
        fs::write(esp.path().join(directory).join(name), text).unwrap();
    }
    esp
}

fn files(esp: &Path, directory: &str) -> Vec<(String, String)> {
    let entries = Entry::all_in(&esp.join(directory), "").unwrap().into_iter();
    let name = |entry: &Entry| entry.path.file_name().unwrap().to_str().unwrap().to_owned();
    entries.map(|entry| (name(&entry), entry.text)).collect()
}

/// What bootc's shutdown and then the loader do.
fn reboot(esp: &Path) {
    let entries = esp.join(ENTRIES);
    fs::remove_dir_all(&entries).unwrap();
    fs::rename(esp.join(STAGED_ENTRIES), &entries).unwrap();
    fs::rename(
        entries.join("bootc_os-2-1+1.conf"),
        entries.join("bootc_os-2-1+0-1.conf"),
    )
    .unwrap();
}

#[test]
fn arming_changes_only_the_staged_entry_and_clearing_restores_it() {
    for version in ["2", "2+git5", "2.1+5"] {
        let directory = esp_after_staging(version);
        let esp = directory.path();
        let (live, staged) = (files(esp, ENTRIES), files(esp, STAGED_ENTRIES));
        for _ in 0..2 {
            set(esp, &flag(Try::Armed), TIMEOUT).unwrap();
        }
        assert_eq!(flag_in(esp).unwrap(), Some(flag(Try::Armed)));
        let armed = files(esp, STAGED_ENTRIES);
        assert_eq!((files(esp, ENTRIES), &armed[0]), (live, &staged[0]));
        let ours = format!(
            "composefs=b bootc_rollout.try={} panic=10 systemd.crash_reboot rd.shell=0 \
             rd.emergency=reboot rd.timeout=900 {NO_BLESSING}",
            flag(Try::Armed).digest
        );
        let name = format!("bootc_os-{version}-1+1.conf");
        assert_eq!(armed[1], (name, NEW.replace("composefs=b", &ours)));

        clear(esp).unwrap();
        assert_eq!(
            (flag_in(esp).unwrap(), files(esp, STAGED_ENTRIES)),
            (None, staged)
        );
    }
}

#[test]
fn a_spent_try_is_marked_as_failed_or_blessed() {
    let directory = esp_after_staging("2");
    let esp = directory.path();
    let as_bootc_wrote_them = files(esp, STAGED_ENTRIES);
    set(esp, &flag(Try::Armed), TIMEOUT).unwrap();
    reboot(esp);
    assert_eq!(flag_in(esp).unwrap(), Some(flag(Try::Spent)));
    set(esp, &flag(Try::Failed), TIMEOUT).unwrap();
    assert_eq!(flag_in(esp).unwrap(), Some(flag(Try::Failed)));
    assert_eq!(files(esp, ENTRIES)[1].0, "bootc_os-2-1+0-100.conf");
    clear(esp).unwrap();
    assert_eq!(files(esp, ENTRIES), as_bootc_wrote_them);
}

#[test]
fn our_arguments_are_taken_out_of_the_entries_that_bootc_has_copied_them_to() {
    let directory = esp_after_staging("2");
    let esp = directory.path();
    set(esp, &flag(Try::Armed), TIMEOUT).unwrap();
    reboot(esp);
    let copy = files(esp, ENTRIES)[1]
        .1
        .replace("\nsort-key", " added\nsort-key");
    fs::create_dir(esp.join(STAGED_ENTRIES)).unwrap();
    fs::write(esp.join(STAGED_ENTRIES).join("bootc_os-3-1.conf"), copy).unwrap();
    clear(esp).unwrap();
    assert_eq!(
        files(esp, STAGED_ENTRIES)[0].1,
        NEW.replace("composefs=b", "composefs=b added")
    );
}

#[test]
fn nothing_is_armed_without_a_staged_entry() {
    let esp = esp_after_staging("2");
    fs::remove_dir_all(esp.path().join(STAGED_ENTRIES)).unwrap();
    let error = set(esp.path(), &flag(Try::Armed), TIMEOUT).unwrap_err();
    assert!(
        error.to_string().contains("bootc has no entry in"),
        "{error}"
    );
}

#[test]
fn a_default_counts_only_if_it_can_name_an_entry_of_bootc() {
    let esp = esp_after_staging("2");
    for (config, variable, has_default) in [
        ("timeout 5\n#default bootc_*\n", None, false),
        ("default 6a9857a393724b7a981ebb5b8495b9ea-*\n", None, false),
        ("default bootc_*\n", None, true),
        ("default *\n", None, true),
        ("default\t@saved\n", None, true),
        ("", Some("bootc_os-1-1.conf"), true),
    ] {
        let saved = [b"# caf\xe9\n", config.as_bytes()].concat();
        fs::write(esp.path().join("loader/loader.conf"), saved).unwrap();
        let found = settings(esp.path(), variable).unwrap();
        assert_eq!(found.has_default, has_default, "{config}");
        assert_eq!(found.options, ["rw", "composefs=a"]);
    }
}

#[test]
fn a_foreign_entry_in_another_encoding_is_left_alone() {
    let directory = esp_after_staging("2");
    let esp = directory.path();
    let (foreign, latin_1) = (
        esp.join(ENTRIES).join("rescue.conf"),
        b"title R\xe9paration\n",
    );
    fs::write(&foreign, latin_1).unwrap();
    set(esp, &flag(Try::Armed), TIMEOUT).unwrap();
    assert_eq!(flag_in(esp).unwrap(), Some(flag(Try::Armed)));
    clear(esp).unwrap();
    assert_eq!(fs::read(foreign).unwrap(), latin_1);
}
