use anyhow::Result;
use serde_json::json;

use crate::harness::app::{APP, App, WORKS};
use crate::harness::{Case, Trials};

/// The application has never run on the pool's nodes.
#[test]
fn a_person_drains_a_node_outside_the_pool_and_its_pod_fits_nowhere() -> Result<()> {
    let mut case = Case::eager_pool(2)?;
    let outsider = case.set_aside()?;
    let pin = json!({"nodeSelector": {"kubernetes.io/hostname": outsider.name}});
    case.deploy(App::new(1, WORKS).spec(pin))?;
    case.roll_out(&[])?;
    let selector = format!("--pod-selector=app={APP}");
    case.scene
        .lab
        .kubectl(&["drain", &outsider.name, &selector])?;
    case.ends_unblamed(Trials::None)
}
