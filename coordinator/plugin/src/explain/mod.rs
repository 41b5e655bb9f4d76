//! `explain`: the evidence about one node, or about a pool's image.

mod node;
mod pods;
mod pool;

use std::process::ExitCode;

use anyhow::{Result, ensure};

use crate::Output;
use crate::cluster::Cluster;
use crate::name::{Name, no_pool_or_node};

/// A bare name that both have means the Node.
pub async fn run(cluster: &Cluster, given: &str, output: Output) -> Result<ExitCode> {
    match Name::parse(given) {
        Name::Node(name) => node::run(cluster, &cluster.node(name).await?, output).await?,
        Name::Pool(name) => pool::run(cluster, name, output).await?,
        Name::Bare(name) => match cluster.find_node(name).await? {
            Some(node) => node::run(cluster, &node, output).await?,
            None => {
                ensure!(
                    cluster.find_pool(name).await?.is_some(),
                    no_pool_or_node(name)
                );
                pool::run(cluster, name, output).await?
            }
        },
    }
    Ok(ExitCode::SUCCESS)
}
