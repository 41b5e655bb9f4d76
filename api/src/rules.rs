//! The fields of `spec.rollout` that narrow the offer, checked and turned into values.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::crd::{Gate, NotReadyNodes, OnHalt, RolloutSpec, SharedLimit};
use crate::freeze::Freeze;
use crate::settings::{Amount, amount, any_matches, duration, is_object_name, selectors};
use crate::window::Window;

const PROBATION: Duration = Duration::from_secs(600);
const MILLION: u64 = 1_000_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    pub count_not_ready: bool,
    pub order: Vec<LabelSelector>,
    pub shared_limit: Option<SharedLimit>,
    pub steers_pods: bool,
    pub steps: Vec<Step>,
    pub topology_key: Option<String>,
    pub depends_on: Vec<Dependency>,
    pub windows: Vec<Window>,
    pub freezes: Vec<Freeze>,
    pub gates: Vec<Gate>,
    /// By the name of the gate.
    pub fail_after: BTreeMap<String, Duration>,
    pub blocking_pods: Vec<LabelSelector>,
    /// In millionths.
    pub failure_rate: Option<u64>,
    pub probation: Duration,
    pub undoes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// Counted from the start of the rollout.
    pub updated_nodes: Amount,
    pub pause: Duration,
    pub needs_approval: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dependency {
    pub name: String,
    pub same_image: bool,
    pub soak: Duration,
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
                needs_approval: step.approval == Some(true),
            })
        });
        let windows = spec.windows.iter().enumerate().map(|(index, window)| {
            Window::new(window).map_err(|error| format!("spec.rollout.windows[{index}].{error}"))
        });
        let freezes = spec.freezes.iter().enumerate().map(|(index, freeze)| {
            Freeze::new(freeze).map_err(|error| format!("spec.rollout.freezes[{index}].{error}"))
        });
        let dependencies = spec.depends_on.iter().enumerate().map(|(index, other)| {
            let field = format!("rollout.dependsOn[{index}].soak");
            let soak = other.soak.as_ref().map(|soak| duration(&field, soak));
            Ok(Dependency {
                name: other.name.clone(),
                same_image: other.same_image,
                soak: soak.transpose()?.unwrap_or_default(),
            })
        });
        if let Some(key) = spec.topology_key.as_ref().filter(|key| !is_label_key(key)) {
            return Err(format!(
                "spec.rollout.topologyKey: {key:?} is not a label's key, such as topology.kubernetes.io/zone"
            ));
        }
        if spec
            .shared_limit
            .as_ref()
            .is_some_and(|limit| !is_object_name(&limit.name))
        {
            return Err(
                "spec.rollout.sharedLimit.name: must be a name in lower case, such as storage"
                    .into(),
            );
        }
        let mut fail_after = BTreeMap::new();
        for (index, gate) in spec.gates.iter().enumerate() {
            check_gate(gate)
                .map_err(|error| format!("spec.rollout.gates[{index}].prometheus.{error}"))?;
            let Some(span) = &gate.fail_after else {
                continue;
            };
            if spec
                .gates
                .iter()
                .filter(|other| other.name == gate.name)
                .count()
                > 1
            {
                return Err(format!(
                    "spec.rollout.gates[{index}].name: a gate with failAfter needs a name of its own"
                ));
            }
            fail_after.insert(
                gate.name.clone(),
                duration(&format!("rollout.gates[{index}].failAfter"), span)?,
            );
        }
        Ok(Self {
            count_not_ready: spec.not_ready_nodes == NotReadyNodes::Count,
            order: selectors("rollout.order", &spec.order)?,
            shared_limit: spec.shared_limit.clone(),
            steers_pods: spec.steer_pods == Some(true),
            steps: steps.collect::<Result<_, String>>()?,
            topology_key: spec.topology_key.clone(),
            depends_on: dependencies.collect::<Result<_, String>>()?,
            freezes: freezes.collect::<Result<_, _>>()?,
            windows: windows.collect::<Result<_, _>>()?,
            gates: spec.gates.clone(),
            blocking_pods: selectors("rollout.blockingPodSelectors", &spec.blocking_pod_selectors)?,
            fail_after,
            failure_rate: spec.failure_rate.as_deref().map(rate).transpose()?,
            probation: spec
                .probation
                .as_ref()
                .map_or(Ok(PROBATION), |span| duration("rollout.probation", span))?,
            undoes: spec.on_halt == Some(OnHalt::Undo),
        })
    }

    /// The index of the first group of `order` that selects these labels. The rest come after the
    /// last.
    pub fn group_of(&self, labels: &BTreeMap<String, String>) -> usize {
        self.order
            .iter()
            .take_while(|group| !any_matches(std::slice::from_ref(group), labels))
            .count()
    }

    /// Whether `failed` of `turns` nodes are below the `failureRate`. Without one, no failure is.
    pub fn tolerates(&self, failed: usize, turns: usize) -> bool {
        self.failure_rate
            .is_some_and(|rate| failed as u64 * MILLION < rate * turns as u64)
    }
}

fn rate(text: &str) -> Result<u64, &'static str> {
    let percent = text
        .strip_suffix('%')
        .and_then(|number| number.parse::<f64>().ok())
        .filter(|percent| (0.0..=100.0).contains(percent));
    let percent = percent
        .ok_or("spec.rollout.failureRate: must be a percentage up to 100%, such as 2% or 0.5%")?;
    Ok((percent * (MILLION / 100) as f64).round() as u64)
}

/// The URL is not quoted, as it may hold a password.
fn check_gate(Gate { prometheus, .. }: &Gate) -> Result<(), &'static str> {
    let rest = ["http://", "https://"]
        .iter()
        .find_map(|scheme| prometheus.url.strip_prefix(scheme));
    match rest.map(|rest| rest.split('/').next().unwrap_or_default()) {
        None | Some("") => {
            Err("url: must start with http:// or https://, as in http://prometheus.monitoring:9090")
        }
        Some(host) if host.contains('@') => {
            Err("url: must hold no credentials; put a token in the secret of secretRef")
        }
        _ if prometheus.query.trim().is_empty() => {
            Err("query: is empty; write one such as `ceph_health_status > 0`")
        }
        _ if prometheus
            .secret_ref
            .as_ref()
            .is_some_and(|secret| !is_object_name(&secret.name)) =>
        {
            Err("secretRef.name: is not the name of a Secret")
        }
        _ => Ok(()),
    }
}

fn is_label_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').unwrap_or(("a", key));
    is_object_name(prefix) && name.len() <= 63 && crate::image::is_word(name)
}
