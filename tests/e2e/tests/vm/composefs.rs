//! bootc's composefs backend, with systemd-boot.

use anyhow::Result;
use e2e::{Rules, same, way_back};
use lab::Machine;
use serde_json::json;

use crate::cases;

#[test]
fn a_good_image_a_broken_kubelet_and_its_fix() -> Result<()> {
    let scene = cases::scene(Machine::Composefs)?;
    let status = scene.node().bootc_status()?;
    same(
        &status["booted"]["composefs"]["bootloader"],
        &json!("systemd"),
    )?;
    cases::a_good_image_a_broken_kubelet_and_its_fix(&scene, "composefs")?;
    scene.finish(Rules::reboots(4))
}

#[test]
fn a_panic_and_an_agent_that_crashes_have_a_way_back() -> Result<()> {
    let scene = cases::scene(Machine::Composefs)?;
    cases::a_panic_and_an_agent_that_crashes(&scene)?;
    way_back::finish(scene, 4)
}
