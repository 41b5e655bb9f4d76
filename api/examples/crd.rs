//! Prints the CustomResourceDefinition that `config/cluster/crd.yaml` holds.

use kube::CustomResourceExt;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("# Generated from api/src/crd by `make generate`.");
    print!(
        "{}",
        serde_saphyr::to_string(&bootc_rollout_api::RolloutPool::crd())?
    );
    Ok(())
}
