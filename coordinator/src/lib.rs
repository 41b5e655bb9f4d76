//! The coordinator's adapters: they feed `rollout_plan` from watches, and make the writes that it
//! returns.

mod announce;
mod apply;
mod coordinator;
mod election;
mod history;
mod ledgers;
mod lookups;
mod outage;
mod pods;
pub mod run;
mod taints;
mod web;

pub use lookups::ask_registry;
