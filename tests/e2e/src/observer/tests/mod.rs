//! Made-up streams of events, each one step away from a good rollout.

mod ailing;

use serde_json::{Value, json};

use super::judge::{Rules, judge};
use super::sighting::Sighting;
use crate::api::merged;

fn node(name: &str, boot: &str, changes: Value) -> Sighting {
    let status =
        json!({"nodeInfo": {"bootID": boot}, "conditions": [{"type": "Ready", "status": "True"}]});
    Sighting::node(
        &merged(
            json!({"metadata": {"name": name, "uid": name}, "status": status}),
            &changes,
        ),
        false,
    )
}

fn up(name: &str, boot: &str) -> Sighting {
    node(name, boot, json!({}))
}

fn cordoned(name: &str, boot: &str) -> Sighting {
    node(name, boot, json!({"spec": {"unschedulable": true}}))
}

fn pod(name: &str, node: &str, changes: Value) -> Sighting {
    let metadata = json!({"namespace": "n", "name": name, "uid": name, "labels": {"app": "web"}});
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    Sighting::pod(
        &merged(
            json!({"metadata": metadata, "spec": {"nodeName": node}, "status": status}),
            &changes,
        ),
        false,
    )
}

fn running(name: &str, node: &str) -> Sighting {
    pod(name, node, json!({}))
}

fn stopping(name: &str, node: &str) -> Sighting {
    pod(
        name,
        node,
        json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}),
    )
}

fn gone(name: &str, node: &str) -> Sighting {
    Sighting {
        deleted: true,
        ..stopping(name, node)
    }
}

fn not_ready() -> Value {
    json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})
}

/// A cycle of the node `a`, with `before` happening on the cordoned node before its reboot.
fn cycle(before: &[Sighting]) -> Vec<Sighting> {
    [
        &[up("a", "1"), cordoned("a", "1")],
        before,
        &[cordoned("a", "2"), up("a", "2")],
    ]
    .concat()
}

const CONTENT: [&str; 0] = [];

#[test]
fn a_good_rollout_passes() {
    let start = [
        up("a", "1"),
        up("b", "1"),
        running("p", "a"),
        running("q", "b"),
    ];
    let first = [
        cordoned("a", "1"),
        stopping("p", "a"),
        gone("p", "a"),
        cordoned("a", "2"),
        up("a", "2"),
    ];
    let second = [
        running("r", "a"),
        cordoned("b", "1"),
        gone("q", "b"),
        cordoned("b", "2"),
        up("b", "2"),
    ];
    assert_eq!(
        judge(
            &Rules::reboots(1).budget("web", 1),
            &[&start[..], &first, &second].concat()
        ),
        CONTENT
    );
}

#[test]
fn one_node_too_many_is_seen_whether_cordoned_or_not_ready() {
    for out in [cordoned("b", "1"), node("b", "1", not_ready())] {
        let stream = [
            up("a", "1"),
            up("b", "1"),
            cordoned("a", "1"),
            out,
            up("b", "1"),
            up("a", "1"),
        ];
        assert_eq!(
            judge(&Rules::reboots(0), &stream),
            [r#"["a", "b"] were out at once, where 1 may be"#]
        );
        assert_eq!(
            judge(&Rules::reboots(0).max_unavailable(2), &stream),
            CONTENT
        );
    }
}

#[test]
fn a_broken_budget_is_seen_even_if_it_heals() {
    for loss in [
        stopping("p", "a"),
        gone("p", "a"),
        pod("p", "a", not_ready()),
    ] {
        let stream = [
            running("p", "a"),
            running("q", "a"),
            loss,
            running("r", "a"),
        ];
        assert_eq!(
            judge(&Rules::untouched().budget("web", 2), &stream),
            ["web fell to 1 pods, and needs 2"]
        );
    }
}

#[test]
fn a_budget_whose_pods_were_never_seen_proves_nothing() {
    assert_eq!(
        judge(&Rules::untouched().budget("db", 1), &[running("p", "a")]),
        ["db never had 1 pods"]
    );
}

#[test]
fn reboots_are_counted_exactly() {
    assert_eq!(
        judge(&Rules::reboots(1), &[up("a", "1")]),
        ["a rebooted 0 times, and not 1"]
    );
    let twice = cycle(&[cordoned("a", "between")]);
    assert_eq!(
        judge(&Rules::reboots(1), &twice),
        ["a rebooted 2 times, and not 1"]
    );
    assert_eq!(
        judge(&Rules::reboots(1).reboots_of("a", 2), &twice),
        CONTENT
    );
}

#[test]
fn a_boot_without_a_kubelet_is_counted_by_the_report() {
    let annotations = json!({"bootc-rollout.dev/report": r#"{"boot": "between/0"}"#});
    let reported = node(
        "a",
        "1",
        json!({"metadata": {"annotations": annotations}, "spec": {"unschedulable": true}}),
    );
    assert_eq!(
        judge(&Rules::reboots(1), &cycle(&[reported])),
        ["a rebooted 2 times, and not 1"]
    );
}

#[test]
fn a_reboot_with_a_running_or_stopping_pod_is_seen() {
    for left in [running("p", "a"), stopping("p", "a")] {
        assert_eq!(
            judge(&Rules::reboots(1), &cycle(&[left])),
            [r#"a rebooted with ["n/p"] still on it"#]
        );
    }
}

#[test]
fn a_pod_that_goes_only_after_the_reboot_is_announced_is_seen() {
    let labels = json!({"bootc-rollout.dev/phase": "Rebooting"});
    let announced = node(
        "a",
        "1",
        json!({"metadata": {"labels": labels}, "spec": {"unschedulable": true}}),
    );
    let drain = cycle(&[stopping("p", "a"), announced, gone("p", "a")]);
    let stream = [&[running("p", "a")], &drain[..]].concat();
    assert_eq!(
        judge(&Rules::reboots(1).outage("a"), &stream),
        [r#"a rebooted with ["n/p"] still on it"#]
    );
}

#[test]
fn only_an_outage_excuses_a_pod_that_got_past_the_cordon() {
    let labels = json!({"bootc-rollout.dev/phase": "Rebooting"});
    let announced = node(
        "a",
        "1",
        json!({"metadata": {"labels": labels}, "spec": {"unschedulable": true}}),
    );
    let stream = cycle(&[running("p", "a"), announced]);
    assert_eq!(
        judge(&Rules::reboots(1), &stream),
        [r#"a rebooted with ["n/p"] still on it"#]
    );
    assert_eq!(judge(&Rules::reboots(1).outage("a"), &stream), CONTENT);
}

#[test]
fn pods_that_no_drain_removes_may_stay() {
    let owned = |kind| {
        pod(
            kind,
            "a",
            json!({"metadata": {"ownerReferences": [{"kind": kind}]}}),
        )
    };
    let finished = pod("job", "a", json!({"status": {"phase": "Succeeded"}}));
    let stream = cycle(&[
        owned("DaemonSet"),
        owned("Node"),
        finished,
        running("elsewhere", "b"),
    ]);
    assert_eq!(judge(&Rules::reboots(1), &stream), CONTENT);
    assert_eq!(
        judge(
            &Rules::reboots(1).staying("web"),
            &cycle(&[running("p", "a")])
        ),
        CONTENT
    );
}

#[test]
fn a_reboot_without_a_cordon_is_seen() {
    assert_eq!(
        judge(&Rules::reboots(1), &[up("a", "1"), up("a", "2")]),
        ["a rebooted without a cordon"]
    );
}

#[test]
fn a_cordon_left_or_lifted_is_seen() {
    assert_eq!(
        judge(&Rules::reboots(0), &[up("a", "1"), cordoned("a", "1")]),
        ["a was left cordoned"]
    );
    assert_eq!(
        judge(&Rules::reboots(0), &[cordoned("a", "1"), up("a", "1")]),
        ["a lost the cordon that it had before"]
    );
}

#[test]
fn a_mark_left_behind_is_seen() {
    for (field, key) in [
        ("annotations", "bootc-rollout.dev/cordon"),
        (
            "annotations",
            "cluster-autoscaler.kubernetes.io/scale-down-disabled",
        ),
        ("annotations", "karpenter.sh/do-not-disrupt"),
        (
            "labels",
            "node.kubernetes.io/exclude-from-external-load-balancers",
        ),
    ] {
        let stream = [
            up("a", "1"),
            node("a", "1", json!({"metadata": {field: {key: "true"}}})),
        ];
        assert_eq!(
            judge(&Rules::untouched(), &stream),
            [format!(
                r#"a was left with {{"{key}": "true"}}, and had {{}}"#
            )]
        );
    }
}

#[test]
fn an_outage_excuses_one_boot_and_no_eviction_of_a_ready_pod() {
    let rules = Rules::untouched().outage("a");
    let cut = [
        up("a", "1"),
        running("p", "a"),
        node("a", "1", not_ready()),
        pod("p", "a", not_ready()),
        up("a", "2"),
    ];
    assert_eq!(judge(&rules.clone().budget("web", 1), &cut), CONTENT);
    let evicted = [&cut[..], &[running("p", "a"), gone("p", "a")]].concat();
    assert_eq!(
        judge(&rules.clone().budget("web", 1), &evicted),
        ["web fell to 0 pods, and needs 1"]
    );
    let twice = [up("a", "1"), up("a", "2"), up("a", "3")];
    assert_eq!(
        judge(&rules, &twice),
        [
            "a rebooted without a cordon",
            "a rebooted 2 times, and not 0"
        ]
    );
}

#[test]
fn a_pod_that_an_outage_made_unready_counts_until_it_is_replaced() {
    let rules = Rules::untouched().outage("a").budget("web", 2);
    let evicted = merged(
        not_ready(),
        &json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}),
    );
    let start = [
        running("p", "a"),
        running("q", "a"),
        pod("p", "a", not_ready()),
        pod("p", "a", evicted.clone()),
    ];
    let start = [
        &start[..],
        &[Sighting {
            deleted: true,
            ..pod("p", "a", evicted)
        }],
    ]
    .concat();
    assert_eq!(judge(&rules, &start), CONTENT);
    assert_eq!(
        judge(&Rules::untouched().budget("web", 2), &start),
        ["web fell to 1 pods, and needs 2"]
    );
    for then in [
        vec![stopping("q", "a")],
        vec![running("r", "a"), stopping("q", "a")],
    ] {
        assert_eq!(
            judge(&rules, &[&start[..], &then].concat()),
            ["web fell to 1 pods, and needs 2"]
        );
    }
}
