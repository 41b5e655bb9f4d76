//! A file for each variant of `Cycle`, and for what several of them share:
//!
//! - before the reboot, `attempt` is the way to the commit, and `abort` the way back;
//! - after it, `observing` follows the host and the pool, `check` is the way back into service,
//!   `guarding` keeps the boot guard, and `control` compares the old image with the new;
//! - `restaging` is a part of `rolling_back`.

pub mod abort;
pub mod attempt;
pub mod check;
pub mod committed;
pub mod control;
pub mod disarming;
pub mod draining;
pub mod failed;
pub mod guarding;
pub mod idle;
pub mod observing;
pub mod on_trial;
pub mod restaging;
pub mod rolling_back;
pub mod verifying;
