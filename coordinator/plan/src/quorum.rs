//! Whether the control plane can do without one of its nodes.

use k8s_openapi::api::core::v1::Pod;
use rollout_api::status::UnwellMember;
use rollout_api::{NodeView, names};

pub const NAMESPACE: &str = "kube-system";
/// The values of the label `component` on the static pods of kubeadm and RKE2.
pub const ETCD: &str = "etcd";
pub const API_SERVER: &str = "kube-apiserver";
/// k3s and RKE2 set this Node condition.
const VOTER: &str = "EtcdIsVoter";

/// A control-plane node, and what it is meant to run.
#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub name: String,
    pub has_etcd: bool,
    pub has_api_server: bool,
}

/// A pod of etcd or of the API server.
#[derive(Clone, Debug)]
pub struct ServerPod {
    pub node: String,
    pub component: String,
    pub ready: bool,
}

impl ServerPod {
    pub fn of(pod: &Pod) -> Option<Self> {
        let component = pod.metadata.labels.as_ref()?.get("component")?;
        if pod.metadata.namespace.as_deref() != Some(NAMESPACE)
            || ![ETCD, API_SERVER].contains(&component.as_str())
        {
            return None;
        }
        let mut conditions = pod
            .status
            .iter()
            .flat_map(|status| &status.conditions)
            .flatten();
        let ready =
            conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True");
        Some(Self {
            node: pod.spec.as_ref()?.node_name.clone()?,
            component: component.clone(),
            ready,
        })
    }
}

/// The control-plane nodes, sorted by name. Excluded ones are among them, as etcd counts those all
/// the same.
pub fn servers<'a>(nodes: impl Iterator<Item = &'a NodeView>) -> Vec<Server> {
    let nodes: Vec<&NodeView> = nodes.filter(|node| node.is_control_plane()).collect();
    let is_etcd_labelled = nodes
        .iter()
        .any(|node| node.labels.contains_key(names::ETCD_LABEL));
    let server = |node: &&NodeView| {
        let mut api_labels = names::CONTROL_PLANE_LABELS
            .iter()
            .filter(|label| **label != names::ETCD_LABEL);
        Server {
            name: node.name.clone(),
            has_etcd: !is_etcd_labelled || node.labels.contains_key(names::ETCD_LABEL),
            has_api_server: api_labels.any(|label| node.labels.contains_key(*label)),
        }
    };
    let mut servers: Vec<Server> = nodes.iter().map(server).collect();
    servers.sort_by(|a, b| a.name.cmp(&b.name));
    servers
}

/// The servers whose pods are not well. A component of which no server has a pod runs elsewhere, or
/// in k3s itself.
pub fn with_unwell_pods(servers: &[Server], pods: &[ServerPod]) -> Vec<UnwellMember> {
    let is_on_a_server = |pod: &&ServerPod| servers.iter().any(|server| server.name == pod.node);
    let trouble = |server: &Server, component: &str| {
        let all: Vec<&ServerPod> = pods
            .iter()
            .filter(is_on_a_server)
            .filter(|pod| pod.component == component)
            .collect();
        let own: Vec<&&ServerPod> = all.iter().filter(|pod| pod.node == server.name).collect();
        if own.iter().any(|pod| !pod.ready) {
            Some(format!("its {component} pod is not Ready"))
        } else if own.is_empty() && !all.is_empty() {
            Some(format!("it has no {component} pod"))
        } else {
            None
        }
    };
    let unwell = |server: &Server| {
        let components = [(ETCD, server.has_etcd), (API_SERVER, server.has_api_server)];
        let why = components
            .iter()
            .filter(|(_, should_run)| *should_run)
            .find_map(|(component, _)| trouble(server, component))?;
        Some(UnwellMember {
            node: server.name.clone(),
            why,
        })
    };
    servers.iter().filter_map(unwell).collect()
}

/// Why a server is not healthy, as far as its Node shows that.
pub(crate) fn trouble_of(node: &NodeView) -> Option<UnwellMember> {
    let why = match node.condition(VOTER) {
        _ if !node.ready => "NotReady".into(),
        Some(status) if status != "True" => {
            format!("{VOTER} is {}", rollout_api::text::plain(status, 16))
        }
        _ => return None,
    };
    Some(UnwellMember {
        node: node.name.clone(),
        why,
    })
}

/// The groups that need a majority and have `name` in them: all servers, those with etcd, and those
/// with an API server.
pub fn groups_of<'s>(servers: &'s [Server], name: &str) -> Vec<Vec<&'s Server>> {
    let roles: [fn(&Server) -> bool; 3] = [
        |_| true,
        |server| server.has_etcd,
        |server| server.has_api_server,
    ];
    let groups = roles
        .into_iter()
        .map(|has_role| Vec::from_iter(servers.iter().filter(|server| has_role(server))));
    groups
        .filter(|group| group.iter().any(|server| server.name == name))
        .collect()
}

/// Whether no API server can answer without `name`: it is the only server of its group, or one of two
/// members of etcd.
pub fn takes_api_away(servers: &[Server], name: &str) -> bool {
    groups_of(servers, name).iter().any(|group| {
        group.len() == 1 || (group.len() == 2 && group.iter().all(|server| server.has_etcd))
    })
}

/// Whether a majority stays healthy without `name`. A group of one or two has no such majority, and
/// goes on if all its other members are healthy.
pub(crate) fn can_spare(servers: &[Server], unwell: &[UnwellMember], name: &str) -> bool {
    let stays_healthy = |server: &&&Server| {
        server.name != name && unwell.iter().all(|member| member.node != server.name)
    };
    groups_of(servers, name).iter().all(|group| {
        let majority = group.len() / 2 + 1;
        group.iter().filter(stays_healthy).count() >= majority.min(group.len() - 1)
    })
}

#[cfg(test)]
mod tests {
    use k8s_openapi::serde_json;

    use super::*;

    fn node(name: &str, labels: &[&str]) -> NodeView {
        let labels = labels
            .iter()
            .map(|label| (format!("node-role.kubernetes.io/{label}"), String::new()))
            .collect();
        NodeView {
            name: name.into(),
            labels,
            ready: true,
            ..NodeView::default()
        }
    }

    fn down(names: &[&str]) -> Vec<UnwellMember> {
        names
            .iter()
            .map(|name| UnwellMember {
                node: (*name).into(),
                why: String::new(),
            })
            .collect()
    }

    #[test]
    fn a_majority_stays_healthy_and_one_or_two_members_go_on() {
        for (members, dead, goes) in [
            (1, 0, true),
            (2, 0, true),
            (2, 1, false),
            (3, 0, true),
            (3, 1, false),
        ]
        .into_iter()
        .chain([(4, 1, false), (5, 1, true), (5, 2, false)])
        {
            let names = &["a", "b", "c", "d", "e"][..members];
            let nodes = Vec::from_iter(names.iter().map(|name| node(name, &["control-plane"])));
            assert_eq!(
                can_spare(&servers(nodes.iter()), &down(&names[1..=dead]), "a"),
                goes,
                "{dead} of {members}"
            );
        }
    }

    #[test]
    fn healthy_api_servers_do_not_make_up_for_a_dead_member_of_etcd() {
        let etcd = ["a", "b", "c"].map(|name| node(name, &["etcd"]));
        let api = ["d", "e", "f", "g"].map(|name| node(name, &["control-plane"]));
        let servers = servers(etcd.iter().chain(&api));
        assert_eq!(
            ["a", "c", "d"].map(|name| can_spare(&servers, &down(&["c"]), name)),
            [false, true, true]
        );
    }

    #[test]
    fn a_member_that_is_no_voter_is_not_healthy() {
        let why = |status: &str| {
            let conditions = serde_json::json!([{"type": "Ready", "status": "True"}, {"type": VOTER, "status": status}]);
            let node = serde_json::json!({"metadata": {"name": "a"}, "status": {"conditions": conditions}});
            let node: k8s_openapi::api::core::v1::Node = serde_json::from_value(node).unwrap();
            trouble_of(&node.into()).map(|member| member.why)
        };
        assert_eq!(
            [why("True"), why("False")],
            [None, Some("EtcdIsVoter is False".into())]
        );
    }

    #[test]
    fn a_missing_pod_counts_only_if_other_servers_have_one() {
        let nodes = ["a", "b"].map(|name| node(name, &["control-plane"]));
        let pod = ServerPod {
            node: "a".into(),
            component: API_SERVER.into(),
            ready: true,
        };
        let unwell = |pods: &[ServerPod]| with_unwell_pods(&servers(nodes.iter()), pods);
        assert_eq!(unwell(&[]), []);
        assert_eq!(
            unwell(&[pod]),
            [UnwellMember {
                node: "b".into(),
                why: "it has no kube-apiserver pod".into()
            }]
        );
    }
}
