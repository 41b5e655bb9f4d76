//! The agent's adapters: they carry out what `rollout_cycle` decides, on the host and in the cluster.

pub mod cluster;
pub mod config;
pub mod host;
mod journal;
pub mod run;
