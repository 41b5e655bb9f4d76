//! Against databases that the real dpkg and rpm have written, and their own lists of them.

use tempfile::TempDir;

use super::*;
use crate::host::inspect::version::tests::tree;

/// `install NAME VERSION [ARCHITECTURE]` adds a package, and `list` leaves the tool's own list in a file.
const DPKG: &str = r#"
    exec >/dev/null; PATH=$PATH:/usr/sbin:/sbin
    dpkg() { command dpkg --root="$PWD" --log=/dev/null --force-not-root --force-architecture "$@"; }
    mkdir -p var/lib/dpkg; touch var/lib/dpkg/status
    install() {
        rm -rf build; mkdir -p -m 755 build/DEBIAN build/etc; echo >build/etc/$1-$3; echo /etc/$1-$3 >build/DEBIAN/conffiles
        printf 'Package: %s\nVersion: %s\nArchitecture: %s\nMaintainer: a\nDescription: a\n Version: 0\n' \
            $1 $2 ${3:-all} >build/DEBIAN/control
        if [ -n "$3" ]; then echo Multi-Arch: same >>build/DEBIAN/control; fi
        dpkg-deb --root-owner-group --build build a.deb; dpkg --install a.deb
    }
    list() {
        dpkg-query --admindir=var/lib/dpkg --show --showformat='${db:Status-Status} ${Package} ${Version}\n' |
            sed -n 's/^installed //p' >list
    }"#;
const RPM_TOOLS: &str = r#"
    exec >/dev/null; database=$PWD/usr/share/rpm
    install() {
        version=${2#*:}; epoch=; case $2 in *:*) epoch="Epoch: ${2%:*}" ;; esac
        printf 'Name: %s\n%s\nVersion: %s\nRelease: %s\nSummary: a\nLicense: MIT\n%%description\n%%files\n' \
            $1 "$epoch" ${version%-*} ${version#*-} >a.spec
        rm -rf build; rpmbuild --quiet -bb --dbpath "$PWD/build/db" --define "_topdir $PWD/build" --target ${3:-noarch} a.spec
        rpm --dbpath "$database" --install --justdb --nodeps --ignorearch --force build/RPMS/*/*.rpm 2>/dev/null
    }
    list() {
        rpm --dbpath "$database" -qa --qf '%{NAME} %|EPOCH?{%{EPOCH}:}|%{VERSION}-%{RELEASE}\n' >list
        mkdir -p usr/lib/sysimage; ln -s /usr/share/rpm usr/lib/sysimage/rpm
    }"#;

fn image(tools: &str, script: &str) -> (TempDir, Packages) {
    let tree = tree(&format!("{tools}\n{script}\nlist"));
    let packages = of(tree.path()).unwrap();
    let mut ours = Vec::new();
    for (name, architectures) in &packages.0 {
        ours.extend(
            architectures
                .values()
                .flatten()
                .map(|version| format!("{name} {version}")),
        );
    }
    let list = fs::read_to_string(tree.path().join("list")).unwrap();
    let mut theirs = Vec::from_iter(list.lines());
    ours.sort();
    theirs.sort();
    assert_eq!(ours, theirs);
    (tree, packages)
}

fn shown(changes: &[Change]) -> Vec<String> {
    let side = |version: &Option<String>| version.clone().unwrap_or("none".into());
    let line = |change: &Change| {
        format!(
            "{} {} > {}",
            change.name,
            side(&change.from),
            side(&change.to)
        )
    };
    changes.iter().map(line).collect()
}

#[test]
fn the_changes_agree_with_dpkg() {
    let both = "install same 1-1; install lib 1-1 amd64; install gone 3-1";
    let (_, old) = image(DPKG, &format!("{both}; install newer 1.0~rc1-1"));
    let (_, new) = image(
        DPKG,
        &format!(
            "{both}; install newer 2:1.0-1; install added 5-1; install lib 1-1 i386; dpkg --remove gone"
        ),
    );
    let changes = changes(&old, &new);
    assert_eq!(
        shown(&changes),
        [
            "added none > 5-1",
            "gone 3-1 > none",
            "lib:i386 none > 1-1",
            "newer 1.0~rc1-1 > 2:1.0-1"
        ]
    );
    let counts = count(&changes);
    assert_eq!((counts.changed, counts.added, counts.removed), (1, 2, 1));
}

#[test]
fn the_changes_agree_with_rpm() {
    let both = "install same 1-1; install lib 1-1 x86_64; install kernel 6.1-1";
    let (_, old) = image(
        RPM_TOOLS,
        &format!("{both}; install newer 1.0~rc1-1; install gone 3-1"),
    );
    let (_, new) = image(
        RPM_TOOLS,
        &format!("{both}; install newer 2:1.0-1; install lib 1-1 i686; install kernel 6.2-1"),
    );
    assert_eq!(
        shown(&changes(&old, &new)),
        [
            "gone 3-1 > none",
            "kernel 6.1-1 > 6.1-1, 6.2-1",
            "lib:i686 none > 1-1",
            "newer 1.0~rc1-1 > 2:1.0-1"
        ]
    );
}

#[test]
fn a_database_that_is_damaged_or_outside_the_image_is_an_error_and_not_an_empty_list() {
    let other = tree("mkdir -p rpm; touch rpm/rpmdb.sqlite");
    let outside = format!("mkdir var; ln -s {} var/lib", other.path().display());
    for (script, cause) in [
        (
            "mkdir -p usr/share/rpm; seq 999 >usr/share/rpm/rpmdb.sqlite",
            "an image's database",
        ),
        (
            "mkdir -p var/lib/dpkg; seq 999 >var/lib/dpkg/status",
            "no database",
        ),
        (&outside, "no database"),
    ] {
        let error = of(tree(script).path()).unwrap_err().to_string();
        assert!(error.contains(cause), "{script}: {error}");
    }
}
