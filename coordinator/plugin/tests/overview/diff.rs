//! What the members say that the target changes.

use rollout_api::report::Changes;
use rollout_api::{Digest, NodeView, Phase, Report, Reported};
use rollout_view::overview::{self, Diff};

use super::{NOW, cluster, image, node, pool, seen};

/// A node that runs image `a`, on its way to `b`.
fn member(number: usize, change: impl FnOnce(&mut Report)) -> NodeView {
    let mut member = node(number, "b", None);
    let mut report = member.report.get().cloned().expect("a report");
    (report.phase, report.booted, report.staged) =
        (Phase::Staged, Some(image("a")), Some(image("b")));
    change(&mut report);
    member.report = Reported::Report(report.into());
    member
}

fn comparing(number: usize, from: &str) -> NodeView {
    let changes = Changes {
        from: from.into(),
        ..Changes::default()
    };
    member(number, |report| report.changes = Some(changes.into()))
}

fn diff(nodes: &[NodeView]) -> Diff {
    let pool = seen(pool(&image("b"), 1), nodes);
    overview::of(&cluster(&[&pool], nodes), NOW)
        .remove(0)
        .diff
        .expect("a diff")
}

#[test]
fn nodes_that_differ_are_grouped_and_each_that_cannot_tell_has_its_reason() {
    let diff = diff(&[
        comparing(0, "odd\u{1b}"),
        comparing(1, "usual"),
        comparing(2, "usual"),
        node(3, "b", None),
        member(4, |_| ()),
        member(5, |report| report.staged = None),
        member(6, |report| {
            (report.phase, report.staged) = (Phase::Staging, None)
        }),
        member(7, |report| {
            report.revision = format!("sha256:{}", "c".repeat(64)).parse().ok();
            (report.staged, report.changes) = (Some(image("c")), Some(Box::default()));
        }),
        member(8, |report| {
            (report.phase, report.staged) = (Phase::RolledBack, None);
            report.failed = Vec::from_iter(Digest::of_reference(&image("b")));
        }),
        member(9, |report| {
            (report.phase, report.booted) = (Phase::Verifying, Some(image("b")));
            report.failed = Vec::from_iter(Digest::of_reference(&image("b")));
        }),
    ]);
    let groups = diff
        .groups
        .iter()
        .map(|group| (group.changes.from.as_str(), group.nodes.nodes.join(" ")));
    assert_eq!(
        Vec::from_iter(groups),
        [("usual", "n0001 n0002".into()), ("odd", "n0000".into())]
    );
    assert_eq!(diff.updated, 1);
    for (why, nodes) in [
        ("too old", "n0004"),
        ("no lock", "n0005"),
        ("not staged", "n0006 n0007"),
        ("has failed", "n0008 n0009"),
    ] {
        let mut silent = diff.cannot_tell.iter();
        assert!(
            silent.any(|silent| silent.why.contains(why) && silent.nodes.nodes.join(" ") == nodes),
            "{diff:?}"
        );
    }
}

#[test]
fn a_thousand_nodes_that_all_differ_make_ten_groups() {
    let diff = diff(&Vec::from_iter(
        (0..1000).map(|number| comparing(number, &number.to_string())),
    ));
    assert_eq!((diff.groups.len(), diff.nodes_in_other_groups), (10, 990));
}
