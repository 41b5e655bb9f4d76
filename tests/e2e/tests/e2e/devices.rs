//! Dynamic resource allocation, which needs Kubernetes 1.34. The test plays the driver.

use anyhow::Result;
use e2e::workload::pod_spec_seeing;
use e2e::{Rules, Scene};
use serde_json::json;

const SLICES: &str = "/apis/resource.k8s.io/v1/resourceslices";
const DRIVER: &str = "gpu.example.com";

#[test]
fn a_node_stays_cordoned_until_each_device_of_its_resource_slices_is_back() -> Result<()> {
    let scene = Scene::shared(1)?;
    let node = scene.node();
    let plugin = pod_spec_seeing("/var/lib/kubelet/plugins_registry", json!({}));
    scene
        .workloads
        .controller("DaemonSet", "driver", 1, plugin)?;
    let publish = |device: &str| {
        let pool = json!({"name": node.name, "generation": 1, "resourceSliceCount": 2});
        let spec = json!({"driver": DRIVER, "nodeName": node.name, "pool": pool, "devices": [{"name": device}]});
        let name = format!("{}-{device}", node.name);
        scene
            .api
            .create(SLICES, &json!({"metadata": {"name": name}, "spec": spec}))
    };
    publish("first")?;
    publish("second")?;

    // The kubelet deletes its node's slices when it starts.
    scene.pool.roll_to(&scene.image("v2")?)?;
    node.wait_blocked_on(&[DRIVER, "have 0 and had 2"])?;
    publish("first")?;
    node.wait_blocked_on(&[DRIVER, "have 1 and had 2"])?;
    assert!(node.is_cordoned()?);
    publish("second")?;
    scene.finish_updated(Rules::reboots(1))
}
