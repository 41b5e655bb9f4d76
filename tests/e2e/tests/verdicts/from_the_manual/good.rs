use anyhow::{Context, Result};
use e2e::same;
use serde_json::json;

use crate::harness::app::{App, WORKS};
use crate::harness::{Case, Trials};

/// Both want the same port of the host, and the newcomer has the higher priority.
#[test]
fn a_pod_loses_its_room_to_a_newcomer() -> Result<()> {
    let mut case = Case::eager_pool(1)?;
    let port = json!({"ports": [{"containerPort": 8080, "hostPort": 8099}]});
    case.deploy(App::new(1, WORKS).container(port.clone()))?;
    let class = json!({"metadata": {"name": "newcomer"}, "value": 1000});
    case.scene
        .api
        .create("/apis/scheduling.k8s.io/v1/priorityclasses", &class)?;
    case.roll_out(&[])?;
    case.wait_boots(0, 2)?;
    let newcomer = App::new(1, WORKS).container(port);
    newcomer
        .spec(json!({"priorityClassName": "newcomer"}))
        .create(&case.scene, "newcomer")?;
    case.ends_unblamed(Trials::One)
}

#[test]
fn a_person_taints_a_node_in_probation() -> Result<()> {
    let mut case = Case::eager_pool(2)?;
    case.deploy(App::new(1, WORKS))?;
    case.roll_out(&[])?;
    case.wait_verified(0)?;
    case.scene.lab.kubectl(&[
        "taint",
        "node",
        &case.node(0).name,
        "maintenance:NoSchedule",
    ])?;
    case.ends_unblamed(Trials::One)
}

/// The power returns only after the doubt has come due for a trial, which the node cannot have.
/// A node that is away for so long counts toward a halt, so the eager pool would be halted meanwhile.
#[test]
fn the_power_fails_in_probation() -> Result<()> {
    let mut case = Case::default_pool(1)?;
    case.deploy(App::new(1, WORKS))?;
    case.roll_out(&[])?;
    case.wait_verified(0)?;
    case.cut_power()?;
    case.wait("a trial to be due", |case| {
        let verdict = case
            .scene
            .pool
            .status()?
            .verdict
            .context("there is no verdict")?;
        same(verdict.trial.is_some(), true)
    })?;
    case.node(0).host.power_on()?;
    case.ends_unblamed(Trials::None)
}
