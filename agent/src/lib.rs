//! The agent's adapters: they carry out what `rollout_cycle` decides, on the host and in the
//! cluster.

pub mod cluster;
pub mod commands;
pub mod config;
pub mod host;
mod journal;
mod news;
pub mod run;
