//! Counts the pods of each workload by how they are, and where.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use rollout_api::pod::{PodState, steady_time};
use rollout_api::workload::WorkloadId;
use rollout_api::{NodeView, PodView, Settings};

use super::places::{Place, Places};
use crate::roster::Roster;

/// A workload that appears during the rollout is compared once it has worked for this long.
const SETTLED: Duration = Duration::from_secs(600);

pub type Census<'a> = BTreeMap<WorkloadId, Count<'a>>;

#[derive(Default)]
pub struct Count<'a> {
    pub name: &'a str,
    pub well: usize,
    /// The pods that are not well, and those of them that have only just been made.
    pub unwell: usize,
    pub young: usize,
    /// The pods that count as neither, since their node is down or in its reboot.
    pub out_of_sight: usize,
    /// The node of each pod that is well on an updated one.
    pub works_on: Vec<&'a str>,
    pub well_on_old: usize,
    /// On old nodes: the pods that fail or have just crashed, and those that are slow to start.
    pub failing_on_old: usize,
    pub slow_on_old: usize,
    /// The pods that are not well on updated nodes.
    pub ailing: Vec<Ailing<'a>>,
    pub unscheduled: Vec<&'a PodView>,
    pub is_on_member: bool,
    /// When a pod last became Ready on a node that is neither updated nor old, as is one on trial.
    pub last_ready_on_neither: Option<Timestamp>,
    /// When the newest of the pods that are well was made.
    newest_well: Option<Timestamp>,
    /// Some pod has been Ready on an old node for [`SETTLED`].
    pub is_settled: bool,
}

#[derive(Clone, Copy)]
pub struct Ailing<'a> {
    pub pod: &'a PodView,
    pub node: &'a NodeView,
    pub state: PodState,
    /// When that node last started.
    pub boot: Option<Timestamp>,
    /// Until when a pod that is starting has only just been made.
    pub young_until: Option<Timestamp>,
}

/// For how long a start is nothing unusual.
pub fn usual_start(settings: &Settings) -> Duration {
    steady_time(settings.health.timeout / 2)
}

pub fn take<'a>(
    pods: &[&'a PodView],
    roster: &Roster<'a>,
    places: &Places<'a>,
    settings: &Settings,
    now: Timestamp,
) -> Census<'a> {
    let (mut census, mut on_down_nodes) = (Census::new(), Vec::new());
    for &pod in pods {
        let on_node = match pod.node.as_deref().map(|name| places.get(name)) {
            Some(Some((node, place))) if node.ready => Some((*node, *place)),
            // What a node that is down or gone last said of its pods means nothing.
            Some(_) => {
                on_down_nodes.push(pod.workload.id);
                continue;
            }
            None => None,
        };
        let boot = on_node.and_then(|(node, _)| node.report.get()?.boot_started);
        let state = pod
            .runs
            .state(boot, steady_time(settings.health.timeout), now);
        let is_left_out = match census.contains_key(&pod.workload.id) && state == PodState::Well {
            true => false,
            false => pod.matches(&settings.health.ignored_pods),
        };
        if is_left_out {
            continue;
        }
        let count = census.entry(pod.workload.id).or_default();
        count.name = &pod.workload.name;
        let since = pod.runs.starting_since(boot);
        let young_until = since
            .checked_add(usual_start(settings))
            .ok()
            .filter(|until| {
                state == PodState::Starting && now < *until && since <= now + usual_start(settings)
            });
        match on_node {
            Some((node, place)) => {
                count.is_on_member = count.is_on_member || roster.position(&node.name).is_some();
                count.add(
                    Ailing {
                        pod,
                        node,
                        state,
                        boot,
                        young_until,
                    },
                    place,
                    now,
                );
            }
            None => {
                count.add_unwell(young_until.is_some());
                count.unscheduled.push(pod);
            }
        }
    }
    for id in on_down_nodes {
        census.entry(id).and_modify(|count| count.out_of_sight += 1);
    }
    for count in census.values_mut() {
        count.drop_replaced();
    }
    census
}

impl<'a> Count<'a> {
    fn add(&mut self, found: Ailing<'a>, place: Place, now: Timestamp) {
        let runs = &found.pod.runs;
        // The node on trial counts from this moment, also for a pod that has crashed there at first.
        if place == Place::Neither && runs.is_ready {
            self.last_ready_on_neither = self.last_ready_on_neither.max(runs.ready_changed);
        }
        if found.state == PodState::Well {
            self.well += 1;
            self.newest_well = self.newest_well.max(Some(runs.created));
            if place == Place::Updated {
                self.works_on.push(&found.node.name);
            }
            self.well_on_old += usize::from(place == Place::Old);
            let is_settled = runs
                .ready_changed
                .is_some_and(|since| since <= now - SETTLED);
            self.is_settled |= place == Place::Old && is_settled;
            return;
        }
        // A pod that the kubelet has turned away lies around for days, and has been replaced.
        let is_leftover =
            runs.is_rejected && (place != Place::Updated || Some(runs.created) < found.boot);
        if place == Place::Neither || is_leftover {
            self.out_of_sight += usize::from(!is_leftover);
            return;
        }
        self.add_unwell(found.young_until.is_some());
        match (place, found.state) {
            (Place::Updated, _) => self.ailing.push(found),
            (_, PodState::Starting) => self.slow_on_old += usize::from(found.young_until.is_none()),
            _ => self.failing_on_old += 1,
        }
    }

    /// A pod that the kubelet has turned away is not missed once a later one is well.
    fn drop_replaced(&mut self) {
        let (before, newest_well) = (self.ailing.len(), self.newest_well);
        self.ailing.retain(|Ailing { pod, .. }| {
            !pod.runs.is_rejected || newest_well < Some(pod.runs.created)
        });
        self.unwell -= before - self.ailing.len();
    }

    fn add_unwell(&mut self, is_young: bool) {
        self.unwell += 1;
        self.young += usize::from(is_young);
    }
}
