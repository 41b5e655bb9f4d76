//! The world outside the shipped code. This is the ground truth.

pub mod api;
mod app;
pub mod bootc;
pub mod containers;
mod guard;
pub mod image;
mod kubelet;
pub mod machine;
pub mod outside;
mod trouble;
pub mod units;
pub mod watch;
pub mod workload;
