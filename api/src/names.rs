//! The names that appear in a cluster. They are a public contract.

/// Holds the slots.
pub const NAMESPACE: &str = "bootc-rollout";
/// Holds the coordinator and its election Lease.
pub const SYSTEM_NAMESPACE: &str = "bootc-rollout-system";
/// Holds the pods that lend the agent, while the chart has `bootstrap: true`.
pub const BOOTSTRAP_NAMESPACE: &str = "bootc-rollout-bootstrap";

/// Node label, set by such a pod: a [`crate::bootstrap::Agent`].
pub const AGENT: &str = "bootc-rollout.dev/agent";
/// Node annotation: the agent's report, as JSON.
pub const REPORT: &str = "bootc-rollout.dev/report";
/// Node label: a mirror of the report's phase.
pub const PHASE: &str = "bootc-rollout.dev/phase";
/// Node condition: a mirror of the report's fault.
pub const DEGRADED_CONDITION: &str = "BootcRolloutDegraded";
/// Node annotation: what the agent changed on the Node, and what it found there before.
pub const CORDON: &str = "bootc-rollout.dev/cordon";
/// Node annotation, set by a person: leave this node alone.
pub const EXCLUDED: &str = "bootc-rollout.dev/excluded";
/// Node annotations that start with this, set by anyone: take no slot for now. The value may say
/// why.
pub const HOLD: &str = "hold.bootc-rollout.dev/";
/// The hold that the plugin sets. The agent lifts it at the time with which its value ends, as
/// `REASON until TIME`.
pub const MANUAL_HOLD: &str = "hold.bootc-rollout.dev/manual";
/// Node or pool annotation, set by a person: each new value asks for one reboot.
pub const REBOOT: &str = "bootc-rollout.dev/reboot";
/// Node taint, of the effect `PreferNoSchedule`: the node is still to reboot.
pub const PENDING: &str = "bootc-rollout.dev/pending";
/// Node taint, with which a kubelet registers: the node is to take no pod until it is updated.
pub const NEW: &str = "bootc-rollout.dev/new";
/// Node or pool annotation, set by a person: each new value asks for one more try.
pub const RETRY: &str = "bootc-rollout.dev/retry";

/// Pool annotation, set by a person: the same as `spec.rollout.paused`.
pub const PAUSED: &str = "bootc-rollout.dev/paused";
/// Pool annotation, set by a person: `DIGEST until TIME`, to skip each wait by time.
pub const EXPEDITE: &str = "bootc-rollout.dev/expedite";
/// Pool annotation, set by a person: `REVISION step NUMBER`, to go on after that step.
pub const APPROVE: &str = "bootc-rollout.dev/approve";

/// Pool annotation, set by a person: `DIGEST from REF at TIME`, to go back to that digest.
pub const UNDO: &str = "bootc-rollout.dev/undo";

/// Annotations that start with this say who last changed the one that they are named for.
pub const BY: &str = "by.bootc-rollout.dev/";

/// Whether a person's annotation says no, and so counts as absent.
pub fn is_off(value: &str) -> bool {
    value.trim().eq_ignore_ascii_case("false")
}

/// Writes the annotations that people set. Flux removes those of every manager whose name starts
/// with `kubectl`.
pub const PERSON: &str = "bootc-rollout-plugin";

/// The one slot of all control-plane nodes in the cluster.
pub const CONTROL_PLANE_SLOT: &str = "control-plane";
/// Node label of a member of etcd. k3s and RKE2 can run etcd on nodes of its own; kubeadm sets no
/// such label.
pub const ETCD_LABEL: &str = "node-role.kubernetes.io/etcd";
/// Node labels that mark a control-plane node.
pub const CONTROL_PLANE_LABELS: [&str; 3] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    ETCD_LABEL,
];

/// Lease label: the pool that the slot belongs to.
pub const POOL: &str = "bootc-rollout.dev/pool";
/// Lease label: the UID of the Node that should take the slot next.
pub const NEXT: &str = "bootc-rollout.dev/next";
/// Lease finalizer, present while the slot is held.
pub const HELD: &str = "bootc-rollout.dev/held";
/// Lease annotation, set by a person: reclaim this slot, whose Node is gone or which is unreadable.
pub const RELEASE: &str = "bootc-rollout.dev/release";

/// Node annotations that keep Cluster Autoscaler and Karpenter from removing a node.
pub const AUTOSCALER_GUARDS: [&str; 2] = [
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
];
/// Node taints with which they begin to remove one.
pub const AUTOSCALER_TAINTS: [&str; 3] = [
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
];
/// Node label that takes a node out of external load balancers.
pub const NO_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// Node label that keeps medik8s from remediating a node.
pub const NO_REMEDIATION: &str = "remediation.medik8s.io/exclude-from-remediation";
