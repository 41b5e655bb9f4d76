//! A file for each variant of `Cycle`. `attempt` has what those before the reboot share, and `check`, `control` and
//! `guarding` what those after it do. `restaging` is a part of `rolling_back`.

pub mod attempt;
pub mod check;
pub mod committed;
pub mod control;
pub mod disarming;
pub mod draining;
pub mod failed;
pub mod guarding;
pub mod idle;
pub mod restaging;
pub mod rolling_back;
pub mod verifying;
