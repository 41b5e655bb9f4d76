//! The doctor's checks of the agent's identity, rights and pool.

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::api::PostParams;
use kube::{Api, Client};
use rollout_api::{membership, names};
use rollout_cycle::pod::Owner;
use rollout_cycle::rivals::is_kured;
use rollout_cycle::view::View;

use super::Findings;
use crate::cluster::call::{self, CallError};
use crate::cluster::identity::Session;
use crate::cluster::read;
use crate::config::Config;

const APPLY: &str =
    "apply the manifests of bootc-rollout: `kubectl apply -k config/cluster`, or the Helm chart";

struct Right {
    verbs: &'static [&'static str],
    group: &'static str,
    /// With its subresource after a slash, if it has one.
    resource: &'static str,
    namespace: Option<&'static str>,
}

/// Listing its own Node and pods is tried for real, as that right depends on the selector.
const AS_NODE: [Right; 4] = [
    Right {
        verbs: &["patch"],
        group: "",
        resource: "nodes",
        namespace: None,
    },
    Right {
        verbs: &["patch"],
        group: "",
        resource: "nodes/status",
        namespace: None,
    },
    Right {
        verbs: &["create"],
        group: "",
        resource: "pods/eviction",
        namespace: Some("default"),
    },
    Right {
        verbs: &["create"],
        group: "",
        resource: "events",
        namespace: Some("default"),
    },
];
const AS_AGENT: [Right; 4] = [
    Right {
        verbs: &["list", "watch"],
        group: "bootc-rollout.dev",
        resource: "rolloutpools",
        namespace: None,
    },
    Right {
        verbs: &["list", "watch", "patch"],
        group: "coordination.k8s.io",
        resource: "leases",
        namespace: Some(names::NAMESPACE),
    },
    Right {
        verbs: &["watch"],
        group: "policy",
        resource: "poddisruptionbudgets",
        namespace: None,
    },
    Right {
        verbs: &["get"],
        group: "",
        resource: "secrets",
        namespace: Some(names::NAMESPACE),
    },
];

pub async fn check(config: &Config, findings: &mut Findings) {
    let session = match Session::open(config).await {
        Ok(session) => session,
        Err(error) => {
            let fix =
                "join the node to a cluster, or set `kubeconfig` in /etc/bootc-rollout/agent.toml";
            return findings.problem("identity", format!("{error:#}"), fix);
        }
    };
    findings.good(
        "identity",
        format!(
            "the Node {}, from {}",
            session.node_name,
            session.kubeconfig.display()
        ),
    );
    if let Some(own) = &session.passed_over {
        findings.warning(
            "API server",
            format!(
                "{} is not ready, so {} stands in for it",
                own.server, session.server
            ),
            "see why this host's API server or balancer is down, as the kubelet depends on it",
        );
    }
    let view = match read::view(
        &session,
        rollout_cycle::Read::All { pods: true },
        &mut Default::default(),
    )
    .await
    {
        Ok(view) => view,
        Err(error) => {
            let fix = "check that the kubelet reaches the API server, and that `node_name` is not set to another node";
            return findings.problem("API server", error.to_string(), fix);
        }
    };
    let fix = "authorize nodes with `--authorization-mode=Node,RBAC`, or grant these to the group system:nodes";
    rights(
        &session.as_node,
        "the node",
        &AS_NODE,
        &session.node_name,
        fix,
        findings,
    )
    .await;
    let agent = config
        .impersonate
        .as_deref()
        .unwrap_or("the node, with impersonation off,");
    rights(
        &session.as_agent,
        agent,
        &AS_AGENT,
        &session.node_name,
        APPLY,
        findings,
    )
    .await;
    pool(&view, findings);
    for pod in view
        .pods
        .iter()
        .filter(|pod| matches!(&pod.owner, Owner::DaemonSet { name } if is_kured(name)))
    {
        let what = format!("kured ({}) can reboot this host outside any slot", pod.id);
        findings.problem(
            "rivals",
            what,
            "remove kured's DaemonSet, or keep it off this node",
        );
    }
}

async fn rights(
    client: &Client,
    who: &str,
    rights: &[Right],
    node: &str,
    fix: &str,
    findings: &mut Findings,
) {
    let mut missing = Vec::new();
    for (verb, right) in rights
        .iter()
        .flat_map(|right| right.verbs.iter().map(move |verb| (verb, right)))
    {
        match may(client, verb, right, node).await {
            Ok(true) => {}
            Ok(false) => missing.push(format!("{verb} {}", right.resource)),
            Err(error) => return findings.problem("rights", error.to_string(), fix),
        }
    }
    if missing.is_empty() {
        findings.good("rights", format!("{who} may do all that the agent needs"));
    } else {
        findings.problem(
            "rights",
            format!("{who} may not {}", missing.join(", ")),
            fix,
        );
    }
}

async fn may(client: &Client, verb: &str, right: &Right, node: &str) -> Result<bool, CallError> {
    let (resource, subresource) = match right.resource.split_once('/') {
        Some((resource, subresource)) => (resource, Some(subresource.into())),
        None => (right.resource, None),
    };
    let attributes = ResourceAttributes {
        verb: Some(verb.into()),
        group: Some(right.group.into()),
        resource: Some(resource.into()),
        subresource,
        namespace: right.namespace.map(Into::into),
        name: if resource == "nodes" {
            Some(node.into())
        } else {
            None
        },
        ..ResourceAttributes::default()
    };
    let spec = SelfSubjectAccessReviewSpec {
        resource_attributes: Some(attributes),
        non_resource_attributes: None,
    };
    let (api, review) = (
        Api::all(client.clone()),
        SelfSubjectAccessReview {
            spec,
            ..Default::default()
        },
    );
    let review = call::by(
        call::deadline(),
        api.create(&PostParams::default(), &review),
    )
    .await?;
    Ok(review.status.is_some_and(|status| status.allowed))
}

fn pool(view: &View, findings: &mut Findings) {
    let Some(node) = &view.node else {
        let what = format!("there is no Node {}", view.node_name);
        return findings.problem("pool", what, "see why the kubelet has not registered it");
    };
    if let Some(refusal) = &view.refused {
        return findings.problem("pool", refusal, APPLY);
    }
    let held = view.slots.iter().find(|slot| slot.is_held_by(&node.name));
    match membership::pool_of(node, held, view.pools.iter()) {
        None => findings.warning(
            "pool",
            "no RolloutPool selects this Node",
            "create one, or label the Node to match one",
        ),
        Some(_) if node.is_excluded() => {
            findings.warning(
                "pool",
                "this Node is excluded",
                format!("`kubectl bootc-rollout include {}`", node.name),
            );
        }
        Some(pool) => match pool.why_no_revision() {
            Some(why) => {
                let fix = format!("see `kubectl bootc-rollout status {}`", pool.name);
                findings.problem("pool", format!("the agent waits for {why}"), fix);
            }
            None => findings.good("pool", format!("a member of {}", pool.name)),
        },
    }
}
