//! The devices of dynamic resource allocation, which are in ResourceSlices and not on the Node.

use std::collections::{BTreeMap, BTreeSet};

use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use serde::Deserialize;
use tokio::time::Instant;

use super::call::{self, CallError};
use super::identity::Session;

#[derive(Deserialize)]
struct Slice {
    driver: String,
    pool: Pool,
    #[serde(default)]
    devices: Vec<Device>,
}

#[derive(Deserialize)]
struct Pool {
    name: String,
    generation: i64,
}

#[derive(Deserialize)]
struct Device {
    name: String,
}

/// By driver. A cluster before 1.34 has no such API, and so no such devices.
pub async fn count(
    session: &Session,
    deadline: Instant,
) -> Result<BTreeMap<String, u64>, CallError> {
    let kind = GroupVersionKind::gvk("resource.k8s.io", "v1", "ResourceSlice");
    let api =
        Api::<DynamicObject>::all_with(session.as_node.clone(), &ApiResource::from_gvk(&kind));
    let own = ListParams::default().fields(&format!("spec.nodeName={}", session.node_name));
    let list = match call::by(deadline, api.list(&own)).await {
        Err(error) if matches!(error.code(), Some(403 | 404)) => return Ok(BTreeMap::new()),
        list => list?,
    };
    let slices = list
        .iter()
        .filter_map(|slice| Slice::deserialize(&slice.data["spec"]).ok());
    Ok(by_driver(&Vec::from_iter(slices)))
}

/// Only the newest generation of a pool counts.
fn by_driver(slices: &[Slice]) -> BTreeMap<String, u64> {
    let is_outdated = |slice: &Slice| {
        slices.iter().any(|other| {
            (&other.driver, &other.pool.name) == (&slice.driver, &slice.pool.name)
                && other.pool.generation > slice.pool.generation
        })
    };
    let mut devices = BTreeSet::new();
    for slice in slices.iter().filter(|slice| !is_outdated(slice)) {
        let names = slice.devices.iter().map(|device| &device.name);
        devices.extend(names.map(|name| (&slice.driver, &slice.pool.name, name)));
    }
    let mut counts = BTreeMap::new();
    for (driver, ..) in devices {
        *counts.entry(driver.clone()).or_default() += 1;
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slices_of_a_pool_add_up_and_an_earlier_generation_does_not_count() {
        let slice = |driver: &str, generation, devices: &[&str]| Slice {
            driver: driver.into(),
            pool: Pool {
                name: "node".into(),
                generation,
            },
            devices: devices
                .iter()
                .map(|name| Device {
                    name: (*name).into(),
                })
                .collect(),
        };
        let slices = [
            slice("gpu", 1, &["a", "b", "c", "d"]),
            slice("gpu", 2, &["a", "b"]),
            slice("gpu", 2, &["c"]),
            slice("nic", 1, &["a"]),
            slice("none", 1, &[]),
        ];
        assert_eq!(
            by_driver(&slices),
            [("gpu".into(), 3), ("nic".into(), 1)].into()
        );
    }
}
