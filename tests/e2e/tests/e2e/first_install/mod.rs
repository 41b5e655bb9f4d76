//! From hosts whose image has no agent to a first rollout, with no login to any of them.

mod loan;
mod readme;
