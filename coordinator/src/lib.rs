//! The coordinator's adapters: they feed `rollout_plan` from watches, and make the writes that it returns.

mod apply;
mod cache;
mod election;
mod lookups;
pub mod run;
mod web;
