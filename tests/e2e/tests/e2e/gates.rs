//! Prometheus queries that hold a rollout.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use anyhow::Result;
use e2e::stub::{Response, Stub};
use e2e::{FakeNode, Pool, Rules, Scene, mentions, same, stays, until};
use lab::PROMETHEUS;
use rollout_api::status::UP_TO_DATE;
use rollout_api::{Phase, names};
use serde_json::{Value, json};

const QUERY: &str = "ceph_health_status > 0 or absent(ceph_health_status)";

fn gate(url: &str, query: &str, secret: Option<&str>) -> Value {
    let prometheus =
        json!({"url": url, "query": query, "secretRef": secret.map(|name| json!({"name": name}))});
    json!({"rollout": {"gates": [{"name": "ceph", "prometheus": prometheus}]}})
}

fn wait_closed(pool: &Pool, parts: &[&str]) -> Result<()> {
    until("the gate to close", || {
        mentions(&pool.message(UP_TO_DATE, "GateClosed")?, parts)
    })?;
    pool.wait_free_slots(0)
}

#[test]
fn a_firing_gate_holds_the_next_node_and_so_does_one_without_an_answer() -> Result<()> {
    let scene = Scene::shared(2)?;
    let (pool, secret) = (&scene.pool, Some(scene.pool.name.as_str()));
    let health = Arc::new(AtomicU8::new(0));
    let exported = health.clone();
    let exporter = Stub::start(&scene.lab, move |_| {
        Response::text(
            200,
            format!("ceph_health_status {}\n", exported.load(Ordering::Relaxed)),
        )
    })?;
    scene.lab.start_prometheus(&exporter.address.to_string())?;

    pool.edit(gate(PROMETHEUS, QUERY, None))?;
    pool.roll_with(&scene.image("v2")?, json!({"health": {"soak": "1h"}}))?;
    wait_closed(pool, &["spec.rollout.gates[0]", "certificate", "ca.crt"])?;
    scene.put_secret(
        names::SYSTEM_NAMESPACE,
        json!({"ca.crt": scene.lab.authority()?}),
    )?;
    for (query, cause) in [
        ("ceph_health_status >", "parse error"),
        ("1 + 1", "a single value"),
    ] {
        pool.edit(gate(PROMETHEUS, query, secret))?;
        wait_closed(pool, &[cause])?;
    }
    scene.observer.confirm(&Rules::untouched())?;

    let boots = || {
        scene
            .nodes
            .iter()
            .map(|node| node.host.boots())
            .sum::<Result<usize>>()
    };
    until("the first scrape", || {
        mentions(
            &scene.lab.query_prometheus("ceph_health_status")?,
            &["instance"],
        )
    })?;
    pool.edit(gate(PROMETHEUS, QUERY, secret))?;
    until("one node to reboot", || same(boots()?, 3))?;
    health.store(1, Ordering::Relaxed);
    until("the gate to fire", || {
        mentions(&scene.lab.query_prometheus(QUERY)?, &["instance"])
    })?;
    pool.edit(json!({"health": {"soak": "1s"}}))?;
    wait_closed(
        pool,
        &["1/2 updated", "Gate ceph is closed", "ceph_health_status"],
    )?;
    stays("the other node waits", || {
        same((pool.holders()?.len(), boots()?), (0, 3))
    })?;

    health.store(0, Ordering::Relaxed);
    scene.finish_updated(Rules::reboots(1))
}

#[test]
fn a_gate_sends_its_token_never_shows_it_and_closes_when_the_server_is_gone() -> Result<()> {
    let scene = Scene::shared(0)?;
    let pool = &scene.pool;
    // Prometheus itself checks no token; a proxy in front of it does.
    let proxy = Stub::start(&scene.lab, |request| match request.authorization.as_str() {
        "Bearer right-token" => Response::text(
            200,
            json!({"status": "success", "data": {"resultType": "vector", "result": []}}),
        ),
        other => Response::text(
            401,
            json!({"status": "error", "error": format!("{other} is unknown")}),
        ),
    })?;
    // Each edit of the pool has the gate asked at once.
    let ask = |query: &str| {
        pool.edit(gate(
            &format!("http://{}/", proxy.address),
            query,
            Some(&pool.name),
        ))
    };
    pool.roll_to(&FakeNode::image('a'))?;
    let node = FakeNode::join_ready(&scene.api, pool, "a")?;
    node.report(Phase::Staged, None)?;
    ask("first")?;
    wait_closed(
        pool,
        &["spec.rollout.gates[0]", "secretRef", "there is no Secret"],
    )?;

    scene.put_secret(names::SYSTEM_NAMESPACE, json!({"token": "wrong-token"}))?;
    ask("second")?;
    wait_closed(pool, &["Bearer [redacted] is unknown"])?;
    scene.put_secret(names::SYSTEM_NAMESPACE, json!({"token": "right-token\n"}))?;
    ask("third")?;
    pool.wait_free_slots(1)?;

    drop(proxy);
    wait_closed(pool, &["cannot be answered", "refused"])?;
    scene.kept_secret(&["wrong-token", "right-token"])?;
    scene.finish(Rules::untouched())
}

#[test]
fn a_gate_that_keeps_firing_once_a_node_is_updated_fails_the_image() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (pool, host) = (&scene.pool, scene.node().host);
    let prometheus = Stub::start(&scene.lab, move |_| {
        let is_bad = host.booted_tag().is_ok_and(|tag| tag == "slow");
        let series =
            Vec::from_iter(is_bad.then(|| json!({"metric": {"job": "shop"}, "value": [0, "1"]})));
        Response::text(
            200,
            json!({"status": "success", "data": {"resultType": "vector", "result": series}}),
        )
    })?;
    let mut spec = gate(&format!("http://{}/", prometheus.address), QUERY, None);
    (
        spec["rollout"]["gates"][0]["failAfter"],
        spec["rollout"]["onHalt"],
    ) = ("1s".into(), "Undo".into());
    pool.roll_with(&scene.image("slow")?, spec)?;
    mentions(&pool.wait_state("RolloutUndone")?, &["ceph"])?;
    until("the way back", || {
        scene.node().booted(&["v1", "slow", "v1"])
    })?;
    scene.finish(Rules::reboots(2))
}

#[test]
fn a_pool_with_too_many_gates_is_refused_and_one_that_is_stored_already_works_and_delays_no_other()
-> Result<()> {
    let scene = Scene::alone(0)?;
    let gates = |count| json!({"rollout": {"gates": vec![&gate("http://127.0.0.1:1", QUERY, None)["rollout"]["gates"][0]; count]}});
    mentions(
        &format!("{:#}", scene.pool.edit(gates(129)).unwrap_err()),
        &["spec.rollout.gates", "at most 128"],
    )?;
    let limit = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/rollout/properties/gates/maxItems";
    let set_limit = |most: u32| {
        let patch = json!([{"op": "replace", "path": limit, "value": most}]).to_string();
        scene.lab.kubectl(&[
            "patch",
            "crd",
            "rolloutpools.bootc-rollout.dev",
            "--type=json",
            "--patch",
            &patch,
        ])
    };
    set_limit(1000)?;
    until("a thousand gates", || scene.pool.edit(gates(1000)))?;
    set_limit(128)?;
    scene.pool.roll_to(&FakeNode::image('a'))?;
    let node = FakeNode::join_ready(&scene.api, &scene.pool, "n0")?;
    node.report(Phase::Staged, None)?;
    wait_closed(&scene.pool, &["Gate ceph is closed"])?;

    let other = Pool::create(
        &scene.api,
        "other",
        json!({"image": {"ref": FakeNode::image('a')}}),
    )?;
    other.wait_free_slots(1)?;
    scene.finish(Rules::untouched())
}
