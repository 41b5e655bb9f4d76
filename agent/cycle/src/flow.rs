//! How a step says what is to be done: it breaks with an action, or goes on. So `step(cx)?` ends
//! the decision if the step has something to do.

use std::convert::Infallible;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use rollout_api::NodeView;

use crate::context::Cx;
use crate::record::Record;
use crate::state::{Attempt, Check};
use crate::wait::Wait;
use crate::{Action, Op, Read, Uptime};

/// A step either breaks with the action to take, or has nothing to do and lets the next step
/// decide.
pub type Flow<T = ()> = ControlFlow<Action, T>;
/// A step that always has an action, if only to wait.
pub type Decision = Flow<Infallible>;
/// What an unfinished step waits for, and when to look again.
pub type Pending = (Wait, Option<Uptime>);

/// A read of the cluster that is older than this is no longer a check.
const FRESH_FOR: Duration = Duration::from_secs(10);
/// A command of bootc that has changed nothing is not repeated for this long.
pub const BOOTC_RETRY: Duration = Duration::from_secs(60);

/// A command on the host has just run, and has changed nothing.
pub struct NoEffect<'a> {
    pub error: &'a str,
    pub retry_at: Uptime,
}

pub fn wait<T>(why: Wait, until: Option<Uptime>) -> Flow<T> {
    Break(Action::Wait {
        why: Some(why),
        until,
    })
}

/// Goes on if nothing is pending.
pub fn wait_out(pending: Option<Pending>) -> Flow {
    match pending {
        Some((why, until)) => wait(why, until),
        None => Continue(()),
    }
}

/// If `decision` is to wait, the wait ends by `wake`.
pub fn no_later_than(wake: Option<Uptime>, decision: Decision) -> Decision {
    let Break(Action::Wait { why, until }) = decision else {
        return decision;
    };
    Break(Action::Wait {
        why,
        until: earliest([until, wake]),
    })
}

/// The earliest of those times that are set.
pub fn earliest(times: impl IntoIterator<Item = Option<Uptime>>) -> Option<Uptime> {
    times.into_iter().flatten().min()
}

impl<'a> Cx<'a> {
    /// Reads the whole view anew.
    pub fn refresh<T>(&self) -> Flow<T> {
        Break(Action::Refresh(Read::All {
            pods: self.wants_pods(),
        }))
    }

    /// Goes on only if the cluster has just been asked. The view then holds the answer, or is
    /// missing.
    pub fn ask_cluster(&self) -> Flow {
        if self.is_fresh(self.memory.fresh.cluster_asked_at) {
            Continue(())
        } else {
            self.refresh()
        }
    }

    /// The same for the Node and its pods, which are all the cluster's evidence of health.
    pub fn ask_node(&self) -> Flow {
        if self.is_fresh(self.memory.fresh.node_asked_at) {
            Continue(())
        } else {
            Break(Action::Refresh(Read::NodeAndPods))
        }
    }

    /// Goes on only if the pods have just been listed, and that after `node` was seen cordoned.
    pub fn ask_pods_after_cordon(&self, node: &NodeView) -> Flow {
        if self.memory.fresh.pods_after_cordon {
            Continue(())
        } else if node.unschedulable && node.attached_volumes.is_empty() {
            Break(Action::Refresh(Read::Pods))
        } else {
            self.refresh()
        }
    }

    fn is_fresh(&self, read_at: Option<Uptime>) -> bool {
        read_at.is_some_and(|at| self.now <= at + FRESH_FOR)
    }

    /// Goes on only if bootc has just been asked for its status.
    pub fn ask_bootc(&self) -> Flow {
        if self.memory.fresh.bootc_status {
            Continue(())
        } else {
            Break(Action::Inspect)
        }
    }

    /// Runs `op` on a status that has just been read. Goes on only if `op` has just run, and has
    /// changed nothing.
    pub fn run_bootc(&self, op: Op) -> Flow<NoEffect<'a>> {
        if let Some(last) = self.memory.bootc.ineffective.get(&op)
            && self.now < last.at + BOOTC_RETRY
        {
            return Continue(NoEffect {
                error: &last.error,
                retry_at: last.at + BOOTC_RETRY,
            });
        }
        self.ask_bootc()?;
        Break(Action::Bootc(op))
    }

    /// Saves the record with `change` made to it.
    pub fn save<T>(&self, change: impl FnOnce(&mut Record)) -> Flow<T> {
        let mut record = self.record.clone();
        change(&mut record);
        Break(Action::Save(Box::new(record)))
    }

    /// Saves a change to the attempt's data. Goes on if there is no attempt, or `change` changes
    /// nothing.
    pub fn update_attempt(&self, change: impl FnOnce(&mut Attempt)) -> Flow {
        let Some(old) = self.cycle().attempt() else {
            return Continue(());
        };
        let mut new = old.clone();
        change(&mut new);
        if new == *old {
            return Continue(());
        }
        self.save(|record| {
            if let Some(attempt) = record.attempt_mut() {
                *attempt = new;
            }
        })
    }

    /// Saves a change to the check's data. Goes on if there is no check, or `change` changes
    /// nothing.
    pub fn update_check(&self, change: impl FnOnce(&mut Check)) -> Flow {
        let Some(old) = self.cycle().check() else {
            return Continue(());
        };
        let mut new = old.clone();
        change(&mut new);
        if new == *old {
            return Continue(());
        }
        self.save(|record| {
            if let Some(check) = record.check_mut() {
                *check = new;
            }
        })
    }
}
