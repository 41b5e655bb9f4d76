use rollout_cycle::host::{Backend, Deployment};
use tempfile::TempDir;

use super::*;

const K3S: &Distribution = &DISTRIBUTIONS[0];

/// A tree after `script`, in which `k3s FILE MINOR` writes a program that tells its version.
fn tree(script: &str) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    let k3s = r#"k3s() { mkdir -p "${1%/*}"; printf '#!/bin/sh\necho k3s version v1.%s.1+k3s1\n' $2 >$1; chmod +x $1; }"#;
    let script = format!("{k3s}\nmkdir -p usr/bin\n{script}");
    assert!(
        Command::new("sh")
            .args(["-ec", &script])
            .current_dir(&root)
            .status()
            .unwrap()
            .success()
    );
    root
}

fn unit(state: &str, command: &str) -> Unit {
    let start = format!(
        "{{ path=/unused ; argv[]={command} ; ignore_errors=no ; start_time=[n/a] ; pid=0 }}"
    );
    Unit::parse(&format!("ExecStart={start}\nActiveState={state}\nJob=\n"))
}

fn server() -> Server {
    Server {
        distribution: K3S,
        places: vec!["/usr/bin/k3s".into()],
    }
}

#[test]
fn each_program_s_own_words_give_its_minor() {
    for (output, minor) in [
        (
            "k3s version v1.32.3+k3s1 (079ffa8d)\ngo version go1.23.6\n",
            Some(Minor(1, 32)),
        ),
        (
            "rke2 version v1.34.3+rke2r3 (7598946e)\ngo version go1.24.11 X:boringcrypto\n",
            Some(Minor(1, 34)),
        ),
        ("v1.33.4+k0s.0\n", Some(Minor(1, 33))),
        (
            "MicroShift Version: 4.18.11\nBase OCP Version: 4.18.11\n",
            Some(Minor(4, 18)),
        ),
        ("MicroShift Version: 5.0.0~rc.1\n", Some(Minor(5, 0))),
        ("k3s version dev (HEAD)\ngo version 1.23.6\n", None),
        ("", None),
    ] {
        assert_eq!(minor_of(output), minor, "{output}");
    }
    assert!(Minor(1, 9) < Minor(1, 10) && Minor(4, 22) < Minor(5, 0));
}

#[test]
fn a_server_is_told_by_its_unit_or_its_data_and_counts_only_with_its_program_in_the_image() {
    let (installed, data) = (
        "k3s usr/bin/k3s 33",
        "k3s usr/bin/k3s 33; mkdir -p var/lib/rancher/k3s/server/tls",
    );
    let in_var = "k3s var/usrlocal/bin/k3s 33; ln -s ../var/usrlocal usr/local";
    for (script, unit, expected) in [
        (
            installed,
            unit("active", "/usr/bin/k3s server --node-name agent"),
            true,
        ),
        (installed, unit("failed", "/usr/bin/k3s $ARGUMENTS"), true),
        (
            installed,
            Unit::parse("ActiveState=inactive\nJob=17\n"),
            true,
        ),
        (installed, Unit::parse(""), true),
        (data, unit("inactive", "/usr/bin/k3s server"), true),
        (data, Unit::default(), true),
        ("", unit("active", "/usr/libexec/start-k3s"), true),
        (
            installed,
            unit("active", "/usr/bin/k3s --debug agent"),
            false,
        ),
        (installed, unit("inactive", "/usr/bin/k3s server"), false),
        (installed, Unit::default(), false),
        (in_var, unit("active", "/usr/local/bin/k3s server"), false),
        ("", unit("failed", "/usr/bin/k3s server"), false),
    ] {
        assert_eq!(
            Server::on(tree(script).path(), K3S, &unit).is_some(),
            expected,
            "{script}: {unit:?}"
        );
    }
}

#[test]
fn only_a_tree_s_own_program_answers_for_it() {
    let other = tree("k3s usr/bin/k3s 33");
    let elsewhere = other.path().join("usr/bin").display().to_string();
    for (script, minor) in [
        (
            "k3s usr/lib/k3s/k3s 34; ln -s /usr/lib/k3s/k3s usr/bin".into(),
            Some(Minor(1, 34)),
        ),
        (
            "k3s usr/lib/k3s/k3s 34; ln -s ../lib/k3s/k3s usr/bin".into(),
            Some(Minor(1, 34)),
        ),
        (format!("ln -s {elsewhere}/k3s usr/bin"), None),
        (format!("rmdir usr/bin; ln -s {elsewhere} usr/bin"), None),
        ("ln -s k3s usr/bin/k3s".into(), None),
        ("echo broken >usr/bin/k3s".into(), None),
    ] {
        assert_eq!(server().minor_in(tree(&script).path()), minor, "{script}");
    }
}

#[test]
fn a_program_that_hangs_or_never_stops_printing_gives_no_version() {
    assert_eq!(
        output(
            Command::new("/bin/sleep").arg("1000"),
            Duration::from_millis(10)
        ),
        None
    );
    assert_eq!(
        minor_of(&output(&mut Command::new("/usr/bin/yes"), DEADLINE).unwrap()),
        None
    );
}

#[test]
fn an_image_that_is_out_of_sight_keeps_the_minor_that_it_had_when_it_ran() {
    let image = |digit: &str| Deployment {
        reference: format!("r.example/os:{digit}"),
        digest: format!("sha256:{}", digit.repeat(64)).parse().unwrap(),
    };
    let mut releases = Vec::new();
    for (booted, rollback, minor) in [("1", None, 33), ("2", Some("1"), 34), ("3", Some("2"), 35)] {
        let images = Images {
            rollback: rollback.map(image),
            ..Images::only(image(booted), Backend::Composefs, false)
        };
        let root = tree(&format!("k3s usr/bin/k3s {minor}"));
        releases = server().releases(root.path(), &images, &Trees::default(), &releases);
    }
    let known = ControlPlane {
        program: "k3s",
        releases,
    };
    let minors = ["1", "2", "3", "4"].map(|digit| known.minor_in(&image(digit)));
    assert_eq!(
        minors,
        [
            Some(Minor(1, 33)),
            Some(Minor(1, 34)),
            Some(Minor(1, 35)),
            None
        ]
    );
}
