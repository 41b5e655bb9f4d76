//! The pools in `config/samples`, and that of `docs/start.md`.

use std::fs;

use anyhow::Result;
use e2e::{POOLS, Rules, Scene, items, mentions, same, text, until};
use rollout_api::names;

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
    // Nothing listens at this address of the lab.
    let manifests = manifests
        .join("---\n")
        .replace("registry.example.com", lab::SPARE_REGISTRY);
    scene.lab.apply(&manifests)?;
    scene.pool.delete()?;

    until("the coordinator to take up every sample", || {
        let pools = scene.api.list(POOLS, "")?;
        same(
            items(&pools["items"]).count(),
            manifests.matches("kind: RolloutPool").count(),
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
    scene.finish(Rules::untouched())
}
