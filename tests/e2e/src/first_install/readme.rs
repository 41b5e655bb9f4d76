//! `make release`, and then the README's three commands word for word, on hosts of either kind.

use std::process::Command;

use anyhow::Result;
use lab::{REPOSITORY, Run, checkout};
use rollout_api::bootstrap::Agent;
use serde_json::{Value, json};

use super::{BASE, remove_agents, wait_agent};
use crate::{Guide, Scene, items, same, text, until};

/// The lab's registry behind TLS, as helm and cosign want it.
const REGISTRY: &str = "10.77.0.1:5443/infra";

/// Leaves hosts whose image has no agent, in a cluster that has nothing of bootc-rollout, beside a registry with the
/// release. The scene must have its lab to itself.
pub fn bare_cluster(mut scene: Scene) -> Result<(Scene, Guide)> {
    scene.pool.delete()?;
    until("the slots to go", || same(scene.pool.slots()?.len(), 0))?;
    scene.lab.coordinator().stop()?;
    scene
        .lab
        .kubectl_command()?
        .args(["delete", "--wait=false", "--kustomize"])
        .arg(checkout()?.join("config/cluster"))
        .run()?;
    remove_agents(&mut scene)?;
    scene.pool.name = "all".into();
    for node in &scene.nodes {
        let mirror = "[host.'http://10.77.0.1:5000']\n";
        node.host
            .write("/etc/containerd/certs.d/10.77.0.1:5443/hosts.toml", mirror)?;
    }
    let mut guide = Guide::open(&scene.lab)?;
    guide.set("REGISTRY", REGISTRY);
    guide.set("BASE_IMAGE", &format!("{REPOSITORY}:{BASE}"));
    release(&scene, &guide)?;
    until("the namespaces to go", || {
        same(
            scene
                .lab
                .kubectl(&["get", "namespaces,crds", "--output=name"])?
                .find("bootc"),
            None,
        )
    })?;
    Ok((scene, guide))
}

/// Of the lab's programs, with a new key, and from the lab's network, which has no way out.
fn release(scene: &Scene, guide: &Guide) -> Result<()> {
    let (lab, home) = (&scene.lab, guide.directory());
    lab.start_tls_registry()?;
    guide.type_in("COSIGN_PASSWORD= cosign generate-key-pair")?;
    let mut make = Command::new("make");
    make.current_dir(checkout()?)
        .args(["release", &format!("REGISTRY={REGISTRY}")])
        .arg(format!("BUILT={}", lab.path("bin").display()))
        .arg(format!("DIST={}", home.join("dist").display()))
        .env("COSIGN_KEY", home.join("cosign.key"))
        .env("SSL_CERT_FILE", lab.path("pki/ca.crt"))
        .envs([
            ("COSIGN_PASSWORD", ""),
            ("QUICK", "1"),
            ("RPM_SIGNING_KEY", ""),
            ("MAKEFLAGS", ""),
        ]);
    lab.with_network(|| make.run()).map(drop)
}

/// The last two commands. The pool then loses the waits that only a real cluster needs.
pub fn install_and_roll_to(scene: &Scene, guide: &mut Guide, image: &str) -> Result<()> {
    guide.run_step(2)?;
    // The lab's OS images are in a registry without TLS.
    guide.type_in(&format!(
        r#"helm upgrade bootc-rollout "oci://$REGISTRY/charts/bootc-rollout" --version {version} --namespace kube-system \
            --reuse-values --set 'insecureRegistries={{{registry}}}'
        kubectl rollout status --namespace bootc-rollout-system deployment/bootc-rollout-coordinator"#,
        version = env!("CARGO_PKG_VERSION"),
        registry = REPOSITORY.split('/').next().unwrap_or_default(),
    ))?;
    guide.set("OS_IMAGE", image);
    guide.run_step(3)?;
    scene
        .pool
        .edit(json!({"image": {"stagingSpread": "0s"}, "health": {"soak": "1s"}}))
}

/// After [`bare_cluster`]. One boot of each node, and no privileged pod is left.
pub fn three_commands_update_each_node(scene: &Scene, guide: &mut Guide) -> Result<()> {
    let image = format!("{REPOSITORY}:first");
    guide.set("OS_IMAGE", &image);
    guide.run_step(1)?;
    let digest = guide.type_in(r#"skopeo inspect --format '{{.Digest}}' "docker://$OS_IMAGE""#)?;
    install_and_roll_to(scene, guide, &image)?;
    scene.pool.wait_updated(scene.nodes.len())?;
    for node in &scene.nodes {
        wait_agent(scene, node, Agent::Own)?;
        // The tag in an image's files is that of its base.
        node.booted(&["v1", BASE, BASE])?;
        same(
            text(&node.bootc_status()?["booted"]["image"]["imageDigest"]),
            digest.trim(),
        )?;
    }
    same(privileged_pods(scene)?.len(), 0)
}

fn privileged_pods(scene: &Scene) -> Result<Vec<Value>> {
    let pods = scene.api.list("/api/v1/pods", "")?;
    let is_privileged = |container: &Value| container["securityContext"]["privileged"] == true;
    let pods =
        items(&pods["items"]).filter(|pod| items(&pod["spec"]["containers"]).any(is_privileged));
    Ok(pods.map(|pod| pod["metadata"]["name"].clone()).collect())
}
