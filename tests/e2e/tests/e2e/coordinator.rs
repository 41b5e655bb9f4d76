//! Two replicas of the coordinator.

use anyhow::Result;
use e2e::{FakeNode, Rules, Scene, mentions, same, stays, until};
use serde_json::json;

const ELECTION: &str = "/apis/coordination.k8s.io/v1/namespaces/bootc-rollout-system/leases";

#[test]
fn one_of_two_ready_replicas_writes_and_the_other_takes_over() -> Result<()> {
    let scene = Scene::alone(0)?;
    let (first, second, pool) = (
        scene.lab.coordinator(),
        scene.lab.second_coordinator(),
        &scene.pool,
    );
    let leader =
        || anyhow::Ok(scene.api.get(ELECTION, "coordinator")?["spec"]["holderIdentity"].take());
    pool.wait_updated(0)?;
    second.start()?;
    second.wait_ready()?;
    for replica in [&first, &second] {
        assert_eq!(
            (replica.get("/healthz")?, replica.get("/readyz")?),
            ("ok\n".into(), "ok\n".into())
        );
    }
    pool.roll_to(&FakeNode::image('a'))?;
    pool.wait_free_slots(1)?;
    stays("the second replica writes nothing", || {
        same(second.log().find("Slot"), None)
    })?;

    let killed = leader()?;
    first.stop()?;
    pool.edit(json!({"rollout": {"maxUnavailable": 2}}))?;
    pool.wait_free_slots(2)?;
    until("the second replica's log", || {
        mentions(&second.log(), &["This replica leads", "is on offer"])
    })?;
    let successor = leader()?;
    assert_ne!(successor, killed);

    // A replica that is asked to stop does not make the next one wait for its Lease to run out.
    second.ask_to_stop()?;
    until("the replica to end", || same(second.is_running(), false))?;
    assert_ne!(leader()?, successor);
    scene.finish(Rules::untouched())
}
