use anyhow::Result;
use lab::Entry;
use serde_json::json;

use crate::harness::app::{App, WORKS, broken, probe};
use crate::harness::{Case, service};

/// awslabs/amazon-eks-ami#1551
#[test]
fn a_lower_limit_of_open_files() -> Result<()> {
    let mut case = Case::default_pool(2)?;
    let app = App::new(
        1,
        "test $(ulimit -H -n) -gt 4096 || exit 1; touch /www/ready",
    );
    case.deploy(app.pinned())?;
    case.roll_out(&[Entry::file(
        "/usr/lib/systemd/system/containerd.service.d/limit.conf",
        "[Service]\nLimitNOFILE=1024:4096\n",
    )])?;
    case.ends_stopped("/app")
}

/// awslabs/amazon-eks-ami#1866, where JVMs ran out of memory. The pod has no probe, so it is Ready between the kills.
#[test]
fn a_pod_that_is_killed_after_each_good_start() -> Result<()> {
    let mut case = Case::eager_pool(1)?;
    let app = App::new(1, "test -e /image/broken && sleep 15 && exit 137");
    case.deploy(app.container(json!({"readinessProbe": null})))?;
    case.roll_out(&[broken()])?;
    case.ends_stopped("code 137")
}

/// siderolabs/talos#9190. The pod stays in `ContainerCreating`, and never restarts.
#[test]
fn a_volume_that_no_longer_mounts() -> Result<()> {
    let mut case = Case::default_pool(2)?;
    let file = json!({"hostPath": {"path": "/usr/share/volume", "type": "FileOrCreate"}});
    case.deploy(
        App::new(1, WORKS)
            .kind("StatefulSet")
            .volume("volume", file)
            .pinned(),
    )?;
    case.roll_out(&[Entry::file("/usr/share/volume/now-a-directory", "")])?;
    case.ends_stopped("/app")
}

/// flatcar/Flatcar#597. The kubelet kills each start after 15 s.
#[test]
fn a_start_that_outgrows_its_probe() -> Result<()> {
    let mut case = Case::eager_pool(1)?;
    let app = App::new(
        1,
        "test -e /image/broken && sleep 37; sleep 3; touch /www/ready",
    );
    case.deploy(app.container(json!({"startupProbe": probe(1, 15)})))?;
    case.roll_out(&[broken()])?;
    case.ends_stopped("/app")
}

/// flatcar/Flatcar#620. The Node stays Ready, but the kubelet's probes no longer arrive.
#[test]
fn a_lost_route_to_the_pods() -> Result<()> {
    let mut case = Case::eager_pool(1)?;
    case.deploy(App::new(1, WORKS).kind("DaemonSet"))?;
    case.roll_out(&service(
        "rules.service",
        "sleep 20; ip rule add to 10.78.0.0/16 prohibit",
    ))?;
    case.ends_stopped("/app")
}
