//! Asks the API server who may do what. A review stores nothing.

use anyhow::Result;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec, SubjectAccessReview,
    SubjectAccessReviewSpec,
};
use kube::Api;
use kube::api::PostParams;
use rollout_api::NodeView;
use rollout_api::names::{NAMESPACE, NEW, SYSTEM_NAMESPACE};

use super::Finding;
use super::installation::APPLY_AGAIN;
use crate::cluster::Cluster;

/// Verbs; a resource as `NAME.GROUP/SUBRESOURCE`; and its namespace, or none for all.
type Right = (&'static str, &'static str, &'static str);

const TO_INSTALL: [Right; 9] = [
    (
        "create",
        "customresourcedefinitions.apiextensions.k8s.io",
        "",
    ),
    ("create", "namespaces", ""),
    (
        "create bind escalate",
        "clusterroles.rbac.authorization.k8s.io",
        "",
    ),
    (
        "create",
        "clusterrolebindings.rbac.authorization.k8s.io",
        "",
    ),
    (
        "create bind escalate",
        "roles.rbac.authorization.k8s.io",
        "",
    ),
    (
        "create",
        "validatingadmissionpolicies.admissionregistration.k8s.io",
        "",
    ),
    ("create", "flowschemas.flowcontrol.apiserver.k8s.io", ""),
    ("create", "deployments.apps", SYSTEM_NAMESPACE),
    ("create", "serviceaccounts", NAMESPACE),
];
const OF_AGENTS: [Right; 4] = [
    ("list watch", "rolloutpools.bootc-rollout.dev", ""),
    ("list watch", "poddisruptionbudgets.policy", ""),
    ("list watch patch", "leases.coordination.k8s.io", NAMESPACE),
    ("get", "secrets", NAMESPACE),
];
const OF_COORDINATOR: [Right; 7] = [
    ("list watch", "nodes", ""),
    ("create", "events", "default"),
    ("list watch", "rolloutpools.bootc-rollout.dev", ""),
    ("patch", "rolloutpools.bootc-rollout.dev/status", ""),
    (
        "list watch create patch delete",
        "leases.coordination.k8s.io",
        NAMESPACE,
    ),
    ("list watch create update", "configmaps", SYSTEM_NAMESPACE),
    ("list", "pods", "kube-system"),
];

/// One request for each verb, with its words.
fn requests(rights: &[Right]) -> Vec<(String, ResourceAttributes)> {
    let mut requests = Vec::new();
    for (verbs, full_name, namespace) in rights {
        let (name, subresource) = full_name.split_once('/').unwrap_or((full_name, ""));
        let (resource, group) = name.split_once('.').unwrap_or((name, ""));
        for verb in verbs.split(' ') {
            let attributes = ResourceAttributes {
                verb: Some(verb.into()),
                group: Some(group.into()),
                resource: Some(resource.into()),
                subresource: Some(subresource.into()),
                namespace: Some((*namespace).into()),
                ..ResourceAttributes::default()
            };
            let words = format!("{verb} {resource}/{subresource}");
            requests.push((words.trim_end_matches('/').into(), attributes));
        }
    }
    requests
}

pub async fn to_install(cluster: &Cluster) -> Result<Vec<Finding>> {
    let reviews: Api<SelfSubjectAccessReview> = Api::all(cluster.client.clone());
    let (mut missing, parameters) = (Vec::new(), PostParams::default());
    for (words, attributes) in requests(&TO_INSTALL) {
        let review = SelfSubjectAccessReview {
            spec: SelfSubjectAccessReviewSpec {
                resource_attributes: Some(attributes),
                ..Default::default()
            },
            ..Default::default()
        };
        let answer = cluster.call(reviews.create(&parameters, &review)).await?;
        if !answer.status.is_some_and(|status| status.allowed) {
            missing.push(words);
        }
    }
    Ok(vec![if missing.is_empty() {
        Finding::ok("rights", "you may install it")
    } else {
        let message = format!("you may not {}", missing.join(", "));
        Finding::problem(
            "rights",
            message,
            "install it as the cluster's administrator",
        )
    }])
}

pub async fn of_programs(cluster: &Cluster) -> Result<Vec<Finding>> {
    let mut impersonation = requests(&[("impersonate", "serviceaccounts", NAMESPACE)]);
    for (_, attributes) in &mut impersonation {
        attributes.name = Some("agent".into());
    }
    let kubelets = SubjectAccessReviewSpec {
        groups: Some(vec!["system:nodes".into()]),
        ..Default::default()
    };
    let subjects = [
        ("the kubelets", kubelets, impersonation),
        (
            "the agents",
            account(NAMESPACE, "agent"),
            requests(&OF_AGENTS),
        ),
        (
            "the coordinator",
            account(SYSTEM_NAMESPACE, "coordinator"),
            requests(&OF_COORDINATOR),
        ),
    ];
    let mut findings = Vec::new();
    for (who, subject, requests) in subjects {
        let missing = refused(cluster, &subject, requests).await?;
        if !missing.is_empty() {
            let message = format!("{who} may not {}", missing.join(", "));
            findings.push(Finding::problem("rights", message, APPLY_AGAIN));
        }
    }
    if findings.is_empty() {
        findings.push(Finding::ok(
            "rights",
            "the agents and the coordinator have the permissions that they need",
        ));
    }
    Ok(findings)
}

fn account(namespace: &str, name: &str) -> SubjectAccessReviewSpec {
    SubjectAccessReviewSpec {
        user: Some(format!("system:serviceaccount:{namespace}:{name}")),
        ..Default::default()
    }
}

pub async fn may_coordinator_taint(cluster: &Cluster) -> Result<bool> {
    let coordinator = account(SYSTEM_NAMESPACE, "coordinator");
    let missing = refused(cluster, &coordinator, requests(&[("patch", "nodes", "")])).await?;
    Ok(missing.is_empty())
}

/// Finds the nodes that wait for the coordinator to lift their taint, if it may not.
pub async fn for_new_nodes(cluster: &Cluster, nodes: &[NodeView]) -> Result<Vec<Finding>> {
    let tainted = nodes.iter().filter(|node| node.is_new());
    let names = Vec::from_iter(tainted.map(|node| node.name.clone()));
    if names.is_empty() || may_coordinator_taint(cluster).await? {
        return Ok(Vec::new());
    }
    let message = format!("the coordinator may not lift the taint {NEW}, so no pod comes");
    let fix = "set the chart's steerPods, or apply config/cluster/steer-pods.yaml";
    Ok(vec![Finding::problem("new nodes", message, fix).on(names)])
}

async fn refused(
    cluster: &Cluster,
    subject: &SubjectAccessReviewSpec,
    requests: Vec<(String, ResourceAttributes)>,
) -> Result<Vec<String>> {
    let reviews: Api<SubjectAccessReview> = Api::all(cluster.client.clone());
    let (mut missing, parameters) = (Vec::new(), PostParams::default());
    for (words, attributes) in requests {
        let review = SubjectAccessReview {
            spec: SubjectAccessReviewSpec {
                resource_attributes: Some(attributes),
                ..subject.clone()
            },
            ..Default::default()
        };
        let answer = cluster.call(reviews.create(&parameters, &review)).await?;
        if !answer.status.is_some_and(|status| status.allowed) {
            missing.push(words);
        }
    }
    Ok(missing)
}
