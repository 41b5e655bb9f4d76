//! The cluster's version, and the parts that the manifests make.

use anyhow::Result;
use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use rollout_api::names::SYSTEM_NAMESPACE;

use super::Finding;
use crate::cluster::Cluster;

pub const GROUP: &str = "bootc-rollout.dev";
pub const APPLY_AGAIN: &str = "install the chart or apply the manifests again";
/// The first with admission policies.
const OLDEST_VERSION: (u32, u32) = (1, 30);
const POLICY: &str = "bootc-rollout-agent";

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
    let is_there = cluster.call(policies.get_opt(POLICY)).await?.is_some()
        && cluster.call(bindings.get_opt(POLICY)).await?.is_some();
    Ok(vec![if is_there {
        Finding::ok(
            "policy",
            format!("{POLICY} limits what a node writes to a slot"),
        )
    } else {
        let message = format!("the admission policy {POLICY}, or its binding, is missing");
        Finding::problem("policy", message, APPLY_AGAIN)
    }])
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
            format!("see `kubectl describe pods -n {SYSTEM_NAMESPACE}`"),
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
