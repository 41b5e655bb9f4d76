//! The fields of `spec.rollout` that narrow the offer, checked and turned into values.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::crd::{Dependency, Gate, NotReadyNodes, RolloutSpec};
use crate::settings::{Amount, amount, duration, is_object_name, selectors};
use crate::window::Window;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    pub count_not_ready: bool,
    pub steps: Vec<Step>,
    pub topology_key: Option<String>,
    pub depends_on: Vec<Dependency>,
    pub windows: Vec<Window>,
    pub gates: Vec<Gate>,
    pub blocking_pods: Vec<LabelSelector>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// Counted from the start of the rollout.
    pub updated_nodes: Amount,
    pub pause: Duration,
}

impl Rules {
    pub(crate) fn new(spec: &RolloutSpec) -> Result<Self, String> {
        let steps = spec.steps.iter().enumerate().map(|(index, step)| {
            let field = format!("rollout.steps[{index}]");
            let updated_nodes = amount(&step.updated_nodes).filter(|amount| amount.of(1) > 0);
            let wrong =
                || format!("spec.{field}.updatedNodes: must be a number from 1, or a percentage from 1% to 100%");
            Ok(Step {
                updated_nodes: updated_nodes.ok_or_else(wrong)?,
                pause: duration(&format!("{field}.pause"), &step.pause)?,
            })
        });
        let windows = spec.windows.iter().enumerate().map(|(index, window)| {
            Window::new(window).map_err(|error| format!("spec.rollout.windows[{index}].{error}"))
        });
        if let Some(key) = spec.topology_key.as_ref().filter(|key| !is_label_key(key)) {
            return Err(format!(
                "spec.rollout.topologyKey: {key:?} is not a label's key, such as topology.kubernetes.io/zone"
            ));
        }
        for (index, gate) in spec.gates.iter().enumerate() {
            check_gate(gate).map_err(|error| format!("spec.rollout.gates[{index}].prometheus.{error}"))?;
        }
        Ok(Self {
            count_not_ready: spec.not_ready_nodes == NotReadyNodes::Count,
            steps: steps.collect::<Result<_, String>>()?,
            topology_key: spec.topology_key.clone(),
            depends_on: spec.depends_on.clone(),
            windows: windows.collect::<Result<_, _>>()?,
            gates: spec.gates.clone(),
            blocking_pods: selectors("rollout.blockingPodSelectors", &spec.blocking_pod_selectors)?,
        })
    }
}

/// The URL is not quoted, as it may hold a password.
fn check_gate(Gate { prometheus, .. }: &Gate) -> Result<(), &'static str> {
    let rest = ["http://", "https://"].iter().find_map(|scheme| prometheus.url.strip_prefix(scheme));
    match rest.map(|rest| rest.split('/').next().unwrap_or_default()) {
        None | Some("") => Err("url: must start with http:// or https://, as in http://prometheus.monitoring:9090"),
        Some(host) if host.contains('@') => {
            Err("url: must hold no credentials; put a token in the secret of secretRef")
        }
        _ if prometheus.query.trim().is_empty() => Err("query: is empty; write one such as `ceph_health_status > 0`"),
        _ if prometheus.secret_ref.as_ref().is_some_and(|it| !is_object_name(&it.name)) => {
            Err("secretRef.name: is not the name of a Secret")
        }
        _ => Ok(()),
    }
}

fn is_label_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').unwrap_or(("a", key));
    is_object_name(prefix) && name.len() <= 63 && crate::image::is_word(name)
}
