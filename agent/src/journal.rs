//! What the agent writes to the journal: each thing that it changes, and each new thing that it
//! waits for.

use std::collections::HashMap;

use rollout_api::{Report, text};
use rollout_cycle::{Action, Eviction, GuardOp, NodeEdit, Op, Outcome};
use tracing::{info, warn};

use crate::news::{self, News};

const PODS_SHOWN: usize = 10;

/// Remembers the last lines, so that a retry does not repeat them.
#[derive(Default)]
pub struct Journal {
    waiting: String,
    /// The last error of each kind of action, by its `verb`.
    failures: HashMap<&'static str, String>,
    /// The last report that the journal has told of. It is ahead of the Node's while the cluster is
    /// out of reach.
    announced: Option<Report>,
}

impl Journal {
    pub fn waiting(&mut self, line: &str) {
        if self.waiting != line {
            info!("{line}");
            self.waiting = line.into();
        }
    }

    pub fn announce(&mut self, on_node: Option<&Report>, report: &Report) {
        let (pool, revision) = (
            &report.pool,
            report.revision.as_ref().map(ToString::to_string),
        );
        for News {
            id,
            reason,
            message,
            is_warning,
        } in news::between(self.announced.as_ref().or(on_node), report)
        {
            if is_warning {
                warn!(
                    message_id = id,
                    pool, revision, reason, "{reason}: {message}"
                );
            } else {
                info!(message_id = id, pool, revision, reason, "{message}");
            }
        }
        self.announced = Some(report.clone());
    }

    /// Tells of an action beforehand, if the agent may not live to see its end.
    pub fn starting(&mut self, action: &Action) {
        match action {
            Action::StartDownload { target, .. } => info!("Downloading {target}"),
            Action::Bootc(Op::Lock) => info!("Locking the staged image"),
            Action::Bootc(Op::DropNextRoot) => info!("Calling off the soft reboot"),
            Action::Bootc(Op::Unlock | Op::UnlockSoft) => info!("Unlocking the staged image"),
            Action::Bootc(Op::Undeploy) => info!("Removing the staged or failed image"),
            Action::Bootc(Op::DropRollback) => info!("Removing the image before the one that runs"),
            Action::Guard(GuardOp::Set(flag)) => info!(
                "The one try of {} is now {}",
                flag.digest.short(),
                flag.state
            ),
            Action::Guard(GuardOp::Clear) => info!("Disarming the boot guard"),
            Action::Bootc(Op::ToggleRollback) => info!("Running `bootc rollback`"),
            Action::StartHook { unit, .. } => info!("Running {unit}"),
            Action::DropRequest => {
                warn!(
                    "Dropping the request for a reboot, as this node is no longer in the same pool"
                )
            }
            Action::Reboot => info!("Rebooting"),
            Action::SoftReboot => info!("Rebooting userspace"),
            _ => {}
        }
    }

    fn new_failure<'a>(&mut self, action: &Action, outcome: &'a Outcome) -> Option<&'a String> {
        let last = self.failures.remove(verb(action));
        let (Outcome::Failed(error) | Outcome::Refused(error) | Outcome::NotStarted(error)) =
            outcome
        else {
            return None;
        };
        self.failures.insert(verb(action), error.clone());
        Some(error).filter(|error| Some(*error) != last.as_ref())
    }

    pub fn finished(&mut self, action: &Action, outcome: &Outcome) {
        if let Some(error) = self.new_failure(action, outcome) {
            warn!("Could not {}: {error}", verb(action));
        }
        match (action, outcome) {
            (_, Outcome::Slot(slot)) => match (&slot.holder, &slot.degraded, &slot.committed) {
                (None, ..) => info!("Holding no slot; {} is released", slot.name),
                (_, Some(mark), _) => {
                    warn!("Holding the slot {}, degraded: {}", slot.name, mark.reason)
                }
                (_, None, Some(_)) => info!("Committed the slot {}", slot.name),
                (_, None, None) => info!("Holding the slot {}", slot.name),
            },
            (
                Action::EditNode(NodeEdit {
                    unschedulable: Some(cordon),
                    ..
                }),
                Outcome::Node(node),
            ) => {
                info!(
                    "{} {}",
                    if *cordon { "Cordoned" } else { "Uncordoned" },
                    node.name
                );
            }
            (_, Outcome::Evictions(results)) => {
                let accepted = results
                    .iter()
                    .filter(|(_, result)| *result == Eviction::Accepted);
                let pods: Vec<String> = accepted.map(|(pod, _)| pod.to_string()).collect();
                if !pods.is_empty() {
                    info!("Evicted {}", text::some_of(&pods, PODS_SHOWN));
                }
            }
            _ => {}
        }
    }
}

fn verb(action: &Action) -> &'static str {
    match action {
        Action::Save(_) | Action::SetMember(_) | Action::DropRequest => "save its record",
        Action::Inspect => "read bootc's status",
        Action::Diagnose(_) => "read the failed units",
        Action::Bootc(_) => "change the host's deployments",
        Action::Guard(_) => "change the boot guard",
        Action::StartDownload { .. } => "start the download",
        Action::EndDownload => "end the download",
        Action::StartHook { .. } => "start a unit",
        Action::EndHook => "stop a unit",
        Action::Reboot | Action::SoftReboot => "reboot",
        Action::Refresh(_) => "read from the cluster",
        Action::WriteSlot(_) => "write its slot",
        Action::EditNode(_) => "change its Node",
        Action::Report { .. } => "report",
        Action::Evict(_) => "evict",
        Action::Wait { .. } => "wait",
    }
}

#[test]
fn an_error_that_comes_back_after_a_recovery_is_logged_again() {
    let (mut journal, failed) = (Journal::default(), Outcome::Failed("no".into()));
    let logged = [&failed, &failed, &Outcome::Done, &failed]
        .map(|outcome| journal.new_failure(&Action::Inspect, outcome).is_some());
    assert_eq!(logged, [true, false, false, true]);
}
