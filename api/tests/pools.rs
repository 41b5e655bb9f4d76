//! What a pool's spec means, and who belongs to it.

use std::collections::BTreeMap;
use std::time::Duration;

use bootc_rollout_api::crd::{PodPolicy, RolloutPoolSpec};
use bootc_rollout_api::membership::pool_of;
use bootc_rollout_api::settings::{Amount, any_matches};
use bootc_rollout_api::{NodeView, Pool, Reported, Settings, Slot, halt};
use kube::core::DynamicObject;
use serde_json::{Value, json};

fn pool(name: &str, day: u8, mut spec: Value) -> Pool {
    if spec["nodeSelector"].is_null() {
        spec["nodeSelector"] = json!({});
    }
    let metadata = json!({"name": name, "uid": name, "creationTimestamp": format!("2026-01-0{day}T00:00:00Z")});
    serde_json::from_value::<DynamicObject>(json!({"metadata": metadata, "spec": spec}))
        .expect("an object")
        .into()
}

fn halts(settings: &Settings, failed: usize, turns: usize) -> bool {
    halt::is_halted(settings, false, &[halt::Tally { failed, turns }])
}

fn labels(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs
        .iter()
        .map(|(key, value)| (key.to_string(), value.to_string()))
        .collect()
}

#[test]
fn a_selector_alone_gives_the_documented_defaults() {
    let settings = pool("a", 1, json!({})).settings.unwrap();
    assert_eq!(
        (settings.max_unavailable, settings.failure_threshold),
        (Amount::Nodes(1), 2)
    );
    let spans = [
        settings.drain.timeout,
        settings.health.reboot_timeout,
        settings.health.timeout,
        settings.health.soak,
    ];
    assert_eq!(spans, [1800, 1800, 600, 30].map(Duration::from_secs));
    assert_eq!(
        (settings.rules.probation.as_secs(), settings.may_undo()),
        (600, false)
    );
    assert!(halts(&settings, 2, 5000));
    assert_eq!(
        (
            settings.rules.count_not_ready,
            settings.drain.unmanaged_pods
        ),
        (true, PodPolicy::Block)
    );
}

#[test]
fn a_failure_rate_is_a_second_condition_of_the_halt() {
    let settings = pool("a", 1, json!({"rollout": {"failureRate": "2%"}}))
        .settings
        .unwrap();
    let cases = [(1, 1), (2, 10), (2, 100), (2, 101), (59, 3000), (60, 3000)];
    assert_eq!(
        cases.map(|(failed, turns)| halts(&settings, failed, turns)),
        [false, true, true, false, false, true]
    );
}

#[test]
fn an_invalid_spec_names_its_field() {
    let rule = |operator: &str| json!({"matchExpressions": [{"key": "a", "operator": operator}]});
    let image = format!("r.example/os@sha256:{}", "a".repeat(64));
    let window = |key: &str, value: Value| {
        let mut window = json!({"start": "9:00", "end": "17:00"});
        window[key] = value;
        json!({"rollout": {"windows": [window]}})
    };
    let gate = |url: &str, query: &str| json!({"rollout": {"gates": [{"name": "g", "prometheus": {"url": url, "query": query}}]}});
    let failing = |span: &str| json!({"name": "g", "failAfter": span, "prometheus": {"url": "http://p", "query": "up"}});
    for (spec, field) in [
        (
            json!({"nodeSelector": rule("In")}),
            "nodeSelector.matchExpressions[0]",
        ),
        (json!({"image": {"ref": "r.example/os"}}), "image.ref"),
        (
            json!({"image": {"ref": image, "stagingSpread": "soon"}}),
            "image.stagingSpread",
        ),
        (
            json!({"rollout": {"maxUnavailable": -1}}),
            "rollout.maxUnavailable",
        ),
        (
            json!({"rollout": {"maxUnavailable": "101%"}}),
            "rollout.maxUnavailable",
        ),
        (
            json!({"rollout": {"failureThreshold": 0}}),
            "rollout.failureThreshold",
        ),
        (json!({"rollout": {"paused": "yes"}}), "rollout.paused"),
        (json!({"drain": {"policy": "Delete"}}), "drain.policy"),
        (json!({"drain": {"timeout": "0s"}}), "drain.timeout"),
        (
            json!({"drain": {"skipPodSelectors": [{}, rule("Like")]}}),
            "drain.skipPodSelectors[1].matchExpressions[0]",
        ),
        (
            json!({"drain": {"waitForPodSelectors": [rule("NotIn")]}}),
            "drain.waitForPodSelectors[0].matchExpressions[0]",
        ),
        (
            json!({"health": {"rebootTimeout": "-5m"}}),
            "health.rebootTimeout",
        ),
        (
            json!({"health": {"timeout": "99999999h"}}),
            "health.timeout",
        ),
        (json!({"health": {"soak": ""}}), "health.soak"),
        (
            json!({"health": {"units": ["a.service", "kubelet"]}}),
            "health.units[1]",
        ),
        (
            json!({"health": {"conditions": [{"type": "A", "status": "true"}]}}),
            "health.conditions[0]",
        ),
        (
            json!({"health": {"conditions": [{"type": "A", "status": true}]}}),
            "health.conditions[0].status",
        ),
        (
            json!({"rollout": {"failureRate": "2"}}),
            "rollout.failureRate",
        ),
        (
            json!({"rollout": {"failureRate": "NaN%"}}),
            "rollout.failureRate",
        ),
        (
            json!({"rollout": {"probation": "-1m"}}),
            "rollout.probation",
        ),
        (
            json!({"rollout": {"order": [{}, rule("In")]}}),
            "rollout.order[1].matchExpressions[0]",
        ),
        (
            json!({"rollout": {"sharedLimit": {"name": "A B", "maxUnavailable": 1}}}),
            "rollout.sharedLimit.name",
        ),
        (
            json!({"rollout": {"sharedLimit": {"name": "a", "maxUnavailable": -1}}}),
            "rollout.sharedLimit.maxUnavailable",
        ),
        (json!({"rollout": {"onHalt": "Revert"}}), "rollout.onHalt"),
        (
            json!({"rollout": {"gates": [failing("soon")]}}),
            "rollout.gates[0].failAfter",
        ),
        (
            json!({"rollout": {"gates": [failing("1m"), failing("2m")]}}),
            "rollout.gates[0].name",
        ),
        (json!({"image": {"ref": "os:stable"}}), "image.ref"),
        (
            json!({"image": {"ref": image, "tagPolicy": "Latest"}}),
            "image.tagPolicy",
        ),
        (
            json!({"image": {"ref": image, "pollInterval": "0s"}}),
            "image.pollInterval",
        ),
        (
            json!({"image": {"ref": image, "signaturePolicy": "None"}}),
            "image.signaturePolicy",
        ),
        (
            json!({"pullSecretRef": {"name": "../os"}}),
            "pullSecretRef.name",
        ),
        (
            json!({"rollout": {"notReadyNodes": "Skip"}}),
            "rollout.notReadyNodes",
        ),
        (
            json!({"rollout": {"steps": [{"updatedNodes": 0}]}}),
            "rollout.steps[0].updatedNodes",
        ),
        (
            json!({"rollout": {"steps": [{"updatedNodes": "0%"}]}}),
            "rollout.steps[0].updatedNodes",
        ),
        (
            json!({"rollout": {"steps": [{"updatedNodes": 1, "pause": "1 day"}]}}),
            "rollout.steps[0].pause",
        ),
        (
            json!({"rollout": {"topologyKey": "a zone"}}),
            "rollout.topologyKey",
        ),
        (
            window("timeZone", json!("Europe/Atlantis")),
            "rollout.windows[0].timeZone",
        ),
        (window("end", json!("09:00")), "rollout.windows[0].end"),
        (window("start", json!("9pm")), "rollout.windows[0].start"),
        (window("days", json!([])), "rollout.windows[0].days"),
        (
            window("days", json!(["Sat", "weekend"])),
            "rollout.windows[0].days[1]",
        ),
        (
            gate("prometheus:9090", "up"),
            "rollout.gates[0].prometheus.url",
        ),
        (
            gate("https://admin:hunter2@prometheus", "up"),
            "rollout.gates[0].prometheus.url",
        ),
        (
            gate("http://prometheus", " "),
            "rollout.gates[0].prometheus.query",
        ),
        (
            json!({"rollout": {"blockingPodSelectors": [rule("In")]}}),
            "rollout.blockingPodSelectors[0].matchExpressions[0]",
        ),
        (
            json!({"disruption": {"rebootPolicy": "Kexec"}}),
            "disruption.rebootPolicy",
        ),
        (
            json!({"operation": {"id": "a+b", "reboot": true}}),
            "operation.id",
        ),
        (
            json!({"operation": {"id": "a", "unit": "rotate"}}),
            "operation.unit",
        ),
        (json!({"operation": {"id": "a"}}), "operation"),
        (
            json!({"image": {"ref": "https://admin:hunter2@r.example/os:v1"}}),
            "image.ref",
        ),
    ] {
        let error = pool("a", 1, spec).settings.unwrap_err();
        assert!(
            error.starts_with(&format!("spec.{field}: ")) && !error.contains("hunter2"),
            "{field}: {error}"
        );
    }
}

#[test]
fn durations_have_their_ordinary_spellings() {
    for (text, seconds) in [
        ("90s", 90),
        ("10m", 600),
        ("1h30m", 5400),
        ("1.5h", 5400),
        ("0s", 0),
    ] {
        let soak = pool("a", 1, json!({"health": {"soak": text}}))
            .settings
            .unwrap()
            .health
            .soak;
        assert_eq!(soak, Duration::from_secs(seconds), "{text}");
    }
}

#[test]
fn only_what_is_unknown_in_an_agents_sections_is_too_new_and_the_pool_keeps_its_members() {
    for (spec, fields) in [
        (
            json!({"drain": {"order": 1}, "health": {"probes": []}}),
            &["drain.order", "health.probes"][..],
        ),
        (
            json!({"disruption": {"kexec": true}}),
            &["disruption.kexec"],
        ),
        (
            json!({"disruption": {"rebootPolicy": "Kexec"}}),
            &["disruption.rebootPolicy"],
        ),
        (
            json!({"rollout": {"surge": 1}, "notify": {"url": "a"}}),
            &[],
        ),
        (json!(RolloutPoolSpec::default()), &[]),
    ] {
        let pool = pool("a", 1, spec);
        assert_eq!(pool.too_new, fields);
        assert!(pool.selects(&labels(&[])));
    }
}

#[test]
fn a_percentage_is_rounded_up() {
    assert_eq!(
        [0, 1, 4, 5].map(|members| Amount::Percent(25).of(members)),
        [0, 1, 1, 2]
    );
}

#[test]
fn nodes_and_pods_are_selected_as_kubernetes_does() {
    let rule = |operator: &str, values: &[&str]| json!({"matchExpressions": [{"key": "a", "operator": operator, "values": values}]});
    for (selector, expected) in [
        (json!({}), [true, true, true]),
        (json!({"matchLabels": {"a": "1"}}), [false, true, false]),
        (rule("In", &["1", "2"]), [false, true, true]),
        (rule("NotIn", &["1"]), [true, false, true]),
        (rule("Exists", &[]), [false, true, true]),
        (rule("DoesNotExist", &[]), [true, false, false]),
        (rule("Like", &["1"]), [false, false, false]),
    ] {
        let sets = [labels(&[]), labels(&[("a", "1")]), labels(&[("a", "2")])];
        let (pool, selectors) = (
            pool("a", 1, json!({"nodeSelector": selector})),
            [serde_json::from_value(selector).unwrap()],
        );
        assert_eq!(
            sets.each_ref().map(|set| pool.selects(set)),
            expected,
            "{selectors:?}"
        );
        assert_eq!(
            sets.each_ref().map(|set| any_matches(&selectors, set)),
            expected,
            "{selectors:?}"
        );
    }
}

#[test]
fn a_node_belongs_to_the_pool_of_its_slot_then_of_its_report_then_the_oldest() {
    let elsewhere = json!({"nodeSelector": {"matchLabels": {"a": "1"}}});
    let pools = [
        pool("new", 3, json!({})),
        pool("old", 2, json!({})),
        pool("left", 1, elsewhere),
    ];
    let of = |reported: &str, slot: Option<Slot>| {
        let report = json!({"version": 1, "pool": reported, "phase": "Staged", "boot": "b/0", "agentVersion": "1"});
        let node = NodeView {
            report: Reported::parse(Some(&report.to_string())),
            ..NodeView::default()
        };
        pool_of(&node, slot.as_ref(), pools.iter()).map(|pool| pool.name.as_str())
    };
    let slot = Slot::offer(&pools[2], 0);
    assert_eq!(of("new", Some(slot.clone())), Some("left"));
    assert_eq!(
        of(
            "new",
            Some(Slot {
                pool_uid: Some("an earlier pool".into()),
                ..slot
            })
        ),
        Some("new")
    );
    assert_eq!(of("left", None), Some("old"));
}
