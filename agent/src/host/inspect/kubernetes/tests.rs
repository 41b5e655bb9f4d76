use rollout_cycle::host::{Backend, Deployment};

use super::super::version::tests::tree;
use super::*;

const K3S: &Distribution = &DISTRIBUTIONS[0];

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
fn a_server_is_told_by_its_unit_or_its_data_and_counts_only_with_its_program_in_the_image() {
    let (installed, data) = (
        "program usr/bin/k3s 33",
        "program usr/bin/k3s 33; mkdir -p var/lib/rancher/k3s/server/tls",
    );
    let in_var = "program var/usrlocal/bin/k3s 33; ln -s ../var/usrlocal usr/local";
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
    let other = tree("program usr/bin/k3s 33");
    let elsewhere = other.path().join("usr/bin").display().to_string();
    for (script, minor) in [
        (
            "program usr/lib/k3s/k3s 34; ln -s /usr/lib/k3s/k3s usr/bin".into(),
            Some(Minor(1, 34)),
        ),
        (
            "program usr/lib/k3s/k3s 34; ln -s ../lib/k3s/k3s usr/bin".into(),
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
        let root = tree(&format!("program usr/bin/k3s {minor}"));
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
