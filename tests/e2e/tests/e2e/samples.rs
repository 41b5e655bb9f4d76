//! The pools in `config/samples`, and that of `docs/start.md`.

use std::fs;
use std::process::Command;

use anyhow::Result;
use e2e::{POOLS, Pool, Rules, Scene, items, mentions, same, text, until};
use lab::Run;
use rollout_api::names;
use serde_json::json;

const PROMTOOL: &str = "/var/cache/bootc-rollout-lab/prometheus/usr/bin/promtool";

/// A sample may select every Node, so the test needs a cluster of its own.
#[test]
fn each_sample_is_accepted_and_lacks_only_its_registry() -> Result<()> {
    let scene = Scene::alone(0)?;
    let secret = [
        "create",
        "secret",
        "docker-registry",
        "os-pull",
        "--namespace",
        names::NAMESPACE,
    ];
    let login = [
        "--docker-server=registry.example.com",
        "--docker-username=user",
        "--docker-password=password",
    ];
    scene.lab.kubectl(&[&secret[..], &login].concat())?;
    let mut manifests = Vec::new();
    for file in fs::read_dir(lab::checkout()?.join("config/samples"))? {
        manifests.push(fs::read_to_string(file?.path())?);
    }
    let first_page = fs::read_to_string(lab::checkout()?.join("docs/start.md"))?;
    manifests.extend(
        first_page
            .split("```")
            .filter_map(|block| block.strip_prefix("yaml\n"))
            .map(String::from),
    );
    scene.pool.delete()?;
    // GitOps tools need this to tell that no coordinator has seen a pool yet.
    scene.lab.coordinator().stop()?;
    Pool::create(&scene.api, "unseen", json!({}))?;
    let status = scene.api.get(POOLS, "unseen")?["status"].take();
    assert_eq!(status["observedGeneration"], 0, "{status}");
    scene.lab.coordinator().start()?;

    for manifest in manifests {
        scene.lab.kubectl(&["delete", "rolloutpools", "--all"])?;
        // Nothing listens at this address of the lab.
        scene
            .lab
            .apply(&manifest.replace("registry.example.com", lab::SPARE_REGISTRY))?;
        until("the coordinator to take up the sample", || {
            let pools = scene.api.list(POOLS, "")?;
            same(
                items(&pools["items"]).count(),
                manifest.matches("kind: RolloutPool").count(),
            )?;
            for pool in items(&pools["items"]) {
                let reasons: Vec<_> = items(&pool["status"]["conditions"])
                    .map(|it| text(&it["reason"]))
                    .collect();
                same(reasons, ["TagResolutionError"; 5])?;
                mentions(&pool["status"].to_string(), &["refused"])?;
            }
            Ok(())
        })?;
    }
    scene.finish(Rules::untouched())
}

/// promtool starts with no data, as a Prometheus on an `emptyDir` does after its eviction.
#[test]
fn the_sample_gate_is_closed_until_a_new_prometheus_could_have_fired() -> Result<()> {
    let scene = Scene::shared(0)?;
    let sample = fs::read_to_string(lab::checkout()?.join("config/samples/production.yaml"))?;
    let path = "jsonpath={.spec.rollout.gates[0].prometheus.query}";
    let read = [
        "create",
        "--dry-run=client",
        "--filename=-",
        "--output",
        path,
    ];
    let query = scene.lab.kubectl_stdin(&read, &sample)?;

    let rules = json!({"groups": [{"name": "a", "rules": [
        {"alert": "Watchdog", "expr": "vector(1)"},
        {"alert": "Down", "expr": "up == 0", "for": "15m", "labels": {"severity": "critical"}},
    ]}]});
    let case = |up: u8, opens_at: u32| {
        let mut checks = Vec::new();
        for minute in 0..30 {
            let closed = json!({"labels": "{}", "value": 1});
            checks.push(json!({
                "expr": format!("group({query})"),
                "eval_time": format!("{minute}m"),
                "exp_samples": if minute < opens_at { vec![closed] } else { Vec::new() },
            }));
        }
        json!({"interval": "1m", "input_series": [{"series": "up", "values": format!("{up}+0x30")}], "promql_expr_test": checks})
    };
    let (rule_file, test_file) = (scene.lab.path("rules.json"), scene.lab.path("gate.json"));
    let tests = json!({"rule_files": [rule_file], "tests": [case(0, u32::MAX), case(1, 20)]});
    fs::write(&rule_file, rules.to_string())?;
    fs::write(&test_file, tests.to_string())?;
    Command::new(PROMTOOL)
        .args(["test", "rules"])
        .arg(test_file)
        .run()?;
    scene.finish(Rules::untouched())
}
