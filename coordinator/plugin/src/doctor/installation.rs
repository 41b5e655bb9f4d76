//! The cluster's version, and the parts that the manifests make.

use anyhow::Result;
use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use rollout_api::NodeView;
use rollout_api::names::{NEW, SYSTEM_NAMESPACE};

use super::Finding;
use crate::cluster::Cluster;

pub const GROUP: &str = "bootc-rollout.dev";
pub const APPLY_AGAIN: &str = "install the chart or apply the manifests again";
/// The first with admission policies.
const OLDEST_VERSION: (u32, u32) = (1, 30);
/// Each policy, whose binding has the same name, and what it rules out.
const POLICIES: [(&str, &str); 3] = [
    ("bootc-rollout-agent", "a node can write anything to a slot"),
    (
        "bootc-rollout-operator",
        "an operator can change a pool's spec, and so is root on its nodes",
    ),
    (
        "bootc-rollout-signatures",
        "an action can be recorded in someone else's name",
    ),
];
const TAINT_POLICY: (&str, &str) = (
    "bootc-rollout-steer-pods",
    "the coordinator can change anything of a Node",
);

pub async fn version(cluster: &Cluster) -> Result<Finding> {
    let server = cluster.call(cluster.client.apiserver_version()).await?;
    Ok(judge_version(&server.git_version))
}

fn judge_version(version: &str) -> Finding {
    let (major, minor) = OLDEST_VERSION;
    let mut numbers = version.trim_start_matches('v').split('.').map(str::parse);
    let message = format!("Kubernetes {version}");
    let fix = format!("bootc-rollout needs {major}.{minor} or later");
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) if (major, minor) >= OLDEST_VERSION => {
            Finding::ok("version", message)
        }
        (Some(Ok(_)), Some(Ok(_))) => Finding::problem("version", message + " is too old", fix),
        _ => Finding::warning("version", message + " is no version that is known", fix),
    }
}

pub async fn policy(cluster: &Cluster) -> Result<Vec<Finding>> {
    let policies: Api<ValidatingAdmissionPolicy> = Api::all(cluster.client.clone());
    let bindings: Api<ValidatingAdmissionPolicyBinding> = Api::all(cluster.client.clone());
    let mut needed = POLICIES.to_vec();
    if super::rights::may_coordinator_taint(cluster).await? {
        needed.push(TAINT_POLICY);
    }
    let mut findings = Vec::new();
    for (name, danger) in needed {
        let has_policy = cluster.call(policies.get_opt(name)).await?.is_some();
        let binding = cluster.call(bindings.get_opt(name)).await?;
        if !has_policy || !binding.is_some_and(|binding| enforces(binding, name)) {
            let message = format!(
                "the admission policy {name} is missing, or its binding does not deny, so {danger}"
            );
            findings.push(Finding::problem("policy", message, APPLY_AGAIN));
        }
    }
    if findings.is_empty() {
        findings.push(Finding::ok(
            "policy",
            "each admission policy is there, with its binding",
        ));
    }
    Ok(findings)
}

fn enforces(binding: ValidatingAdmissionPolicyBinding, policy: &str) -> bool {
    let spec = binding.spec.unwrap_or_default();
    let mut actions = spec.validation_actions.into_iter().flatten();
    spec.policy_name.as_deref() == Some(policy) && actions.any(|action| action == "Deny")
}

/// For a cluster without the CRD, in which no coordinator can work.
pub fn stranded_new_nodes(nodes: &[NodeView]) -> Option<Finding> {
    let tainted = nodes.iter().filter(|node| node.is_new());
    let names = Vec::from_iter(tainted.map(|node| node.name.clone()));
    if names.is_empty() {
        return None;
    }
    let message = format!("without the CRD nothing lifts the taint {NEW}, so no pod comes");
    let fix = format!("install the chart, or run `kubectl taint node NODE {NEW}-`");
    Some(Finding::problem("new nodes", message, fix).on(names))
}

pub async fn coordinator(cluster: &Cluster) -> Result<Vec<Finding>> {
    // The warning is also absent for someone who may not read the Lease.
    let leases: Api<Lease> = Api::namespaced(cluster.client.clone(), SYSTEM_NAMESPACE);
    cluster.call(leases.get_opt(rollout_view::ELECTION)).await?;
    Ok(vec![match cluster.coordinator_warning().await {
        None => Finding::ok("coordinator", "a replica leads"),
        Some(_) => Finding::problem(
            "coordinator",
            "no replica leads",
            format!(
                "if you have just installed it, give it a minute; else see `kubectl describe pods -n {SYSTEM_NAMESPACE}`"
            ),
        ),
    }])
}

#[cfg(test)]
mod tests {
    use super::super::Severity;

    #[test]
    fn a_version_is_read_past_the_suffix_of_its_distribution() {
        for (version, expected) in [
            ("v1.30.0", Severity::Ok),
            ("v1.100.2+k3s1", Severity::Ok),
            ("v1.29.15-eks-1552ad0", Severity::Problem),
            ("v1.4.0", Severity::Problem),
            ("master", Severity::Warning),
        ] {
            assert_eq!(
                super::judge_version(version).severity,
                expected,
                "{version}"
            );
        }
    }
}
