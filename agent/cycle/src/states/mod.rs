//! A file for each variant of `Cycle`. `attempt` has what those before the reboot share, and `check` those after it.

pub mod attempt;
pub mod check;
pub mod committed;
pub mod disarming;
pub mod draining;
pub mod failed;
pub mod idle;
pub mod rolling_back;
pub mod verifying;
