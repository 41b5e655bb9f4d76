//! Which pods belong together.

use kube::core::ObjectMeta;

const TEMPLATE_LABELS: [&str; 2] = ["pod-template-hash", "controller-revision-hash"];

/// Stands for a controller and one of its templates. An edit of the template gives another.
pub type WorkloadId = i64;

/// The pods that one controller has made from one template.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workload {
    pub id: WorkloadId,
    /// As in `Deployment shop/web`.
    pub name: Box<str>,
}

impl Workload {
    /// `None` for a pod without a controller, for a static pod, and for that of a Job, which may
    /// well fail. Also for one that lends the agent, as it leaves each node that is updated.
    pub fn of(pod: &ObjectMeta) -> Option<Self> {
        if pod.namespace.as_deref() == Some(crate::names::BOOTSTRAP_NAMESPACE) {
            return None;
        }
        let mut owners = pod.owner_references.iter().flatten();
        let owner = owners.find(|owner| owner.controller == Some(true))?;
        if ["Job", "Node"].contains(&owner.kind.as_str()) {
            return None;
        }
        let template = TEMPLATE_LABELS
            .iter()
            .find_map(|key| pod.labels.as_ref()?.get(*key))
            .map_or("", String::as_str);
        // A Deployment names its ReplicaSets after itself and the hash of the template.
        let (kind, name) = match owner.name.strip_suffix(&format!("-{template}")) {
            Some(deployment) if owner.kind == "ReplicaSet" => ("Deployment", deployment),
            _ => (owner.kind.as_str(), owner.name.as_str()),
        };
        Some(Self {
            id: fingerprint(&format!("{}/{template}", owner.uid)),
            name: format!("{kind} {}/{name}", pod.namespace.as_ref()?).into(),
        })
    }
}

/// Every version must compute the same number, so this is FNV-1a. It is cut to 48 bits, which any
/// reader of JSON keeps whole.
pub fn fingerprint(text: &str) -> i64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    let hash = text.bytes().fold(0xcbf2_9ce4_8422_2325, step);
    ((hash ^ (hash >> 48)) & 0xffff_ffff_ffff).cast_signed()
}
