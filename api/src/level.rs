//! What an agent can do, and what a pool needs of it. An agent below a pool's level gets no slot.
//!
//! | Level | The agent obeys |
//! |---|---|
//! | 1 | Every field of the spec, hints, tickets, holds and requests to reboot |
//! | 2 | The annotation that asks for an undo, trials, tickets for new nodes, `rollout.freezes` and `health.ignorePodSelectors` |

use crate::crd::{ImageSpec, Operation, RolloutPoolSpec, RolloutSpec};

/// The level of this version's agent.
pub const OF_THIS_AGENT: u32 = 2;
/// The level of the last release. No pool needs less, and one that sets only defaults needs no
/// more, or no fleet could be brought to this version.
pub const LOWEST: u32 = 1;
pub(crate) const OF_UNDO_REQUEST: u32 = 2;
pub const OF_TRIALS: u32 = 2;
pub const OF_NEW_NODES: u32 = 2;
const OF_FREEZES: u32 = 2;
const OF_IGNORED_PODS: u32 = 2;

/// An agent ignores a field of `image`, `rollout` or `operation` that it does not know. So this
/// names every field, and a new one does not compile until it is listed. If agents have to obey it,
/// return the next level when it is set to anything but its default.
///
/// An agent finds an unknown field of `drain`, `health` or `disruption` by itself.
pub(crate) fn of_spec(spec: &RolloutPoolSpec) -> u32 {
    let RolloutPoolSpec {
        node_selector: _,
        pull_secret_ref: _,
        drain: _,
        health,
        disruption: _,
        image,
        rollout,
        operation,
    } = spec;
    let (None
    | Some(Operation {
        id: _,
        unit: _,
        reboot: _,
    })) = operation;
    let (None
    | Some(ImageSpec {
        reference: _,
        tag_policy: _,
        min_age: _,
        poll_interval: _,
        signature_policy: _,
        staging_spread: _,
        inspect: _,
    })) = image;
    let RolloutSpec {
        max_unavailable: _,
        paused: _,
        failure_threshold: _,
        failure_rate: _,
        probation: _,
        on_halt: _,
        not_ready_nodes: _,
        order: _,
        shared_limit: _,
        steer_pods: _,
        steps: _,
        topology_key: _,
        depends_on: _,
        windows: _,
        freezes,
        gates: _,
        blocking_pod_selectors: _,
    } = rollout;
    if !freezes.is_empty() {
        OF_FREEZES
    } else if !health.ignore_pod_selectors.is_empty() {
        OF_IGNORED_PODS
    } else {
        LOWEST
    }
}
