//! What the end-to-end tests, the demo and the benchmarks share. `docs/contributing/lab.md` says how to write a test.

mod api;
mod fake;
pub mod first_install;
mod guide;
mod node;
pub mod observer;
mod pool;
mod scene;
mod seats;
pub mod secrets;
pub mod stories;
pub mod stub;
pub mod timeline;
mod wait;
mod watch;
pub mod way_back;
pub mod workload;

pub use api::{Api, LEASES, NODES, POOLS, holds, items, merged, text};
pub use fake::FakeNode;
pub use guide::{COORDINATOR, Guide};
pub use node::Node;
pub use observer::Rules;
pub use pool::Pool;
pub use scene::Scene;
pub use wait::{mentions, patience, same, stays, until};
pub use watch::{Change, Watch};
