//! Clusters that reboot their own control plane. `docs/reference/control-plane.md` describes them, and `make cluster` runs them.
//!
//! The cases of a module follow each other on one cluster, in the order of their names, so run them on one thread.

mod bad_images;
mod cluster;
mod single;
mod three;
mod upgrade;
mod watcher;
