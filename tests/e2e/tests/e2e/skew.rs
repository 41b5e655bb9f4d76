//! An image whose kubelet does not fit the API server.

use anyhow::Result;
use e2e::Scene;
use e2e::way_back::is_refused;
use lab::Entry;

#[test]
fn a_kubelet_that_is_too_new_or_too_old_is_refused_before_any_cordon() -> Result<()> {
    let scene = Scene::shared(1)?;
    for (version, flaw) in [
        (
            "1.99",
            "has kubelet 1.99, which is newer than the API server's 1.",
        ),
        (
            "1.20",
            "has kubelet 1.20, which is too old for the API server's 1.",
        ),
    ] {
        let script = format!("#!/bin/sh\necho Kubernetes v{version}.0\n");
        let kubelet = Entry::executable("usr/bin/kubelet", script);
        let image = scene.lab.image(&format!("kubelet-{version}"), &[kubelet])?;
        is_refused(&scene, &image, flaw)?;
    }
    Ok(())
}
