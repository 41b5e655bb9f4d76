//! What the agent tells a person on its own host. It needs no cluster.

use rollout_api::{Fault, Phase, Revision};
use serde::{Deserialize, Serialize};

use crate::context::Cx;
use crate::{Action, Wait, report};

/// The output of `bootc-rollout status --json`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Summary {
    /// The status line.
    pub status: String,
    pub node: Option<String>,
    /// Why the cluster cannot be read, if it cannot. The pool is then the last one known.
    pub cluster_error: Option<String>,
    pub pool: Option<String>,
    pub revision: Option<Revision>,
    pub phase: Option<Phase>,
    pub waiting_for: Option<String>,
    pub download: Option<String>,
    pub slot: Option<String>,
    pub booted: Option<String>,
    pub staged: Option<String>,
    pub staged_locked: bool,
    pub rollback: Option<String>,
    pub reboot_requested: bool,
    pub fault: Option<Fault>,
    pub warning: Option<Fault>,
}

pub fn of(cx: &Cx, action: &Action) -> Summary {
    let view = &cx.memory.view;
    let last = view.node.as_ref().and_then(|node| node.report.get());
    let report = report::report(cx, last, None).or_else(|| last.filter(|_| cx.view.is_none()).cloned());
    let images = cx.images.map(|it| [Some(&it.booted), it.staged.as_ref(), it.rollback.as_ref()]);
    let [booted, staged, rollback] = match (images, &report) {
        (Some(deployments), _) => deployments.map(|it| it.map(|it| it.reference.clone())),
        (None, Some(it)) => [it.booted.clone(), None, it.rollback.clone()],
        (None, None) => Default::default(),
    };
    Summary {
        status: report::status_line(cx, action),
        node: Some(view.node_name.clone()).filter(|name| !name.is_empty()),
        cluster_error: if let Wait::Cluster(error) = cx.missing_view() { Some(error) } else { None },
        pool: report.as_ref().map(|it| it.pool.clone()),
        revision: report.as_ref().and_then(|it| it.revision.clone()),
        phase: report.as_ref().map(|it| it.phase),
        waiting_for: if let Action::Wait { why, .. } = action { why.as_ref().map(ToString::to_string) } else { None },
        download: None,
        slot: report.and_then(|it| it.slot),
        booted,
        staged,
        staged_locked: cx.images.is_some_and(|images| images.staged_locked),
        rollback,
        reboot_requested: cx.host.reboot_requested,
        fault: report::fault(cx),
        warning: report::warning(cx),
    }
}
