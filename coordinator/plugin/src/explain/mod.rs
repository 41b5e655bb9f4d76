//! `explain`: the evidence about one node, or about a pool's image.

mod node;
mod pods;
mod pool;

use std::process::ExitCode;

use anyhow::{Result, ensure};

use crate::Output;
use crate::cluster::Cluster;

/// `given` is a name, perhaps after `node/` or `pool/`. A bare name that both have means the Node.
pub async fn run(cluster: &Cluster, given: &str, output: Output) -> Result<ExitCode> {
    match given.split_once('/') {
        Some(("node" | "nodes", name)) => {
            node::run(cluster, &cluster.node(name).await?, output).await?
        }
        Some(("pool" | "rolloutpool" | "rolloutpools", name)) => {
            pool::run(cluster, name, output).await?
        }
        _ => match cluster.find_node(given).await? {
            Some(node) => node::run(cluster, &node, output).await?,
            None => {
                ensure!(
                    cluster.find_pool(given).await?.is_some(),
                    "there is no pool or Node {given:?}; see `kubectl bootc-rollout status`"
                );
                pool::run(cluster, given, output).await?
            }
        },
    }
    Ok(ExitCode::SUCCESS)
}
