//! Pods, their controllers, the scheduler and one disruption budget.

use std::rc::Rc;

use rollout_api::workload::fingerprint;
use rollout_api::{NodeView, PodView};
use rollout_cycle::Eviction;
use rollout_cycle::pod::{Pod, PodId};

pub use super::app::{App, NAMESPACE};
use super::containers::Container;
use super::machine::Trouble;
use super::watch::Object;
use crate::world::{World, clock};
use crate::{Image, Time, mins, secs};

pub const GRACE: Time = secs(90);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Budget {
    #[default]
    Absent,
    OneAtATime,
    NeverMet,
}

#[derive(Clone, Debug, Default)]
pub struct Workload {
    pub pods: Vec<Placed>,
    pub pending: Vec<Pending>,
    pub budget: Budget,
    pub evicted: Vec<(App, usize)>,
    /// These crash on any node and image, until that time.
    pub broken: Vec<(App, Time)>,
}

/// A replacement that has no node yet.
#[derive(Clone, Debug)]
pub struct Pending {
    pod: Rc<Pod>,
    pub app: App,
    /// The host of the pod that it replaces.
    origin: usize,
    /// The scheduler has tried it, and found no node.
    is_unschedulable: bool,
}

#[derive(Clone, Debug)]
pub struct Placed {
    pub pod: Rc<Pod>,
    pub app: App,
    pub host: usize,
    pub placed_at: Time,
    /// The boot in which the kubelet last took it up.
    pub boot: Option<u32>,
    pub container: Container,
    /// When it stops or finishes, if the kubelet is there.
    pub ends_at: Option<Time>,
    pub evicted_at: Option<Time>,
    /// It came while a cycle had the node out: it tolerates the cordon, or a person had lifted that.
    pub intruder: bool,
    /// Whether any list of pods by the node's agent has held it.
    pub listed: bool,
    /// It has been unready at some time since the last such list.
    pub was_unready: bool,
}

impl Placed {
    /// Whether its controller still counts on it.
    pub fn is_wanted(&self) -> bool {
        self.evicted_at.is_none() && !self.pod.finished
    }
}

impl Workload {
    pub fn on(&self, host: usize) -> impl Iterator<Item = &Placed> {
        self.pods.iter().filter(move |placed| placed.host == host)
    }

    /// Whether each replica of the apps that `which` picks is Ready.
    pub fn is_whole(&self, which: impl Fn(App) -> bool) -> bool {
        let is_missing =
            |placed: &Placed| which(placed.app) && placed.is_wanted() && !placed.pod.ready;
        !self.pods.iter().any(is_missing) && !self.pending.iter().any(|pending| which(pending.app))
    }

    pub fn allows_disruption(&self) -> bool {
        match self.budget {
            Budget::Absent => true,
            Budget::OneAtATime => self.is_whole(|app| app == App::Web),
            Budget::NeverMet => false,
        }
    }

    /// What a list of the cluster's pods gives the coordinator.
    pub(crate) fn views(&self) -> impl Iterator<Item = PodView> {
        let placed = self
            .pods
            .iter()
            .filter_map(|placed| view(&placed.pod, placed.app, Some(placed.host)));
        let stuck = self
            .pending
            .iter()
            .filter(|pending| pending.is_unschedulable);
        placed.chain(stuck.filter_map(|pending| view(&pending.pod, pending.app, None)))
    }
}

fn view(pod: &Pod, app: App, host: Option<usize>) -> Option<PodView> {
    Some(PodView {
        id: fingerprint(&pod.id.uid),
        runs: pod.runs.clone()?,
        workload: app.workload()?,
        node: host.map(|host| format!("n{host}").into()),
        labels: format!("app={app:?}").into(),
    })
}

impl World {
    /// Makes a pod that names its node.
    pub(crate) fn place(&mut self, app: App, host: usize) {
        let pod = app.pod(host, self.api.next_uid(), self.now);
        self.bind(pod, app, host);
    }

    fn bind(&mut self, mut pod: Pod, app: App, host: usize) {
        pod.version = self.api.next_version();
        if app == App::Hung {
            pod.terminating = Some(GRACE);
            pod.grace_ends = Some(clock(self.now, Default::default()) - mins(10));
        }
        let pod = Rc::new(pod);
        self.api.workload.pods.push(Placed {
            pod: pod.clone(),
            app,
            host,
            placed_at: self.now,
            boot: None,
            container: Container::default(),
            ends_at: (app == App::Job).then_some(self.now + mins(2)),
            evicted_at: None,
            intruder: self.machines[host].witness.out,
            listed: false,
            was_unready: true,
        });
        self.publish_pod(pod, app, Some(host), false);
        self.rouse_kubelet(host);
    }

    fn publish_pod(&mut self, pod: Rc<Pod>, app: App, host: Option<usize>, deleted: bool) {
        if pod.workload.is_some() && self.watches_pods() {
            let seen = view(&pod, app, host).filter(|_| !deleted);
            self.show_coordinators_a_pod(fingerprint(&pod.id.uid), seen);
        }
        if host.is_some() {
            self.publish(Object::Pod(pod), deleted, host);
        }
    }

    pub(super) fn replace_pod(&mut self, app: App, origin: usize) {
        let pod = app.pod(origin, self.api.next_uid(), self.now).into();
        self.api.workload.pending.push(Pending {
            pod,
            app,
            origin,
            is_unschedulable: false,
        });
        self.rouse_scheduler();
    }

    pub(crate) fn change_pod(&mut self, index: usize, change: impl FnOnce(&mut Pod)) {
        let (version, was_open) = (
            self.api.next_version(),
            self.api.workload.allows_disruption(),
        );
        let placed = &mut self.api.workload.pods[index];
        let pod = Rc::make_mut(&mut placed.pod);
        change(pod);
        pod.version = version;
        placed.was_unready |= !pod.ready;
        let (pod, app, host) = (placed.pod.clone(), placed.app, placed.host);
        self.publish_pod(pod, app, Some(host), false);
        if !was_open && self.api.workload.allows_disruption() {
            self.publish(Object::OpenBudget, false, None);
        }
        // Other pods are Ready, or not, on account of these.
        if app == App::Leader || (app == App::Dns && self.setup.pods.contains(&App::Plugin)) {
            (0..self.machines.len()).for_each(|host| self.rouse_kubelet(host));
        }
    }

    pub(crate) fn remove_pods(&mut self, which: impl Fn(&Placed) -> bool) {
        let pods = &mut self.api.workload.pods;
        for placed in Vec::from_iter(pods.extract_if(.., |placed| which(placed))) {
            let (app, host) = (placed.app, placed.host);
            // A pod that was turned away is replaced a moment later, and has an end until then.
            let is_owed = placed.is_wanted() || (placed.pod.finished && placed.ends_at.is_some());
            // Whoever deletes a pod for its emptyDir has scaled its Deployment down.
            if app == App::Database || (app.is_replaced_at_once() && is_owed && app != App::Cache) {
                self.replace_pod(app, host);
            }
            let pod = Pod {
                version: self.api.next_version(),
                ..Rc::unwrap_or_clone(placed.pod)
            };
            self.publish_pod(pod.into(), app, Some(host), true);
        }
    }

    pub(crate) fn evict(&mut self, host: usize, id: &PodId) -> Eviction {
        if self.machines[host].has(Trouble::EvictionsForbidden) {
            return Eviction::Refused("forbidden: cannot create resource pods/eviction".into());
        }
        let mut pods = self.api.workload.pods.iter();
        let Some(index) = pods.position(|placed| placed.pod.id == *id && placed.is_wanted()) else {
            return Eviction::Accepted;
        };
        self.check_eviction(host, index);
        let workload = &self.api.workload;
        let (app, is_ready) = (workload.pods[index].app, workload.pods[index].pod.ready);
        let is_guarded = match app {
            // By default, a budget lets an unready pod go only while the application is whole enough.
            App::Web if !is_ready && workload.budget == Budget::OneAtATime => {
                let is_unready =
                    |placed: &&Placed| placed.app == app && placed.is_wanted() && !placed.pod.ready;
                workload.pods.iter().filter(is_unready).count() > 1
            }
            App::Web => !workload.allows_disruption(),
            App::LastToGo => workload
                .on(host)
                .any(|placed| matches!(placed.app, App::Web | App::Database)),
            App::Storage => workload.on(host).any(|placed| placed.app == App::Dns),
            _ => false,
        };
        if is_guarded {
            return Eviction::Refused(format!("the disruption budget {app:?} allows none"));
        }
        let stops_in = self.dice.around(if app == App::Database {
            secs(40)
        } else {
            secs(3)
        });
        let workload = &mut self.api.workload;
        workload.evicted.push((app, host));
        workload.pods[index].evicted_at = Some(self.now);
        workload.pods[index].ends_at = Some(self.now + stops_in);
        if app.is_replaced_at_once() {
            self.replace_pod(app, host);
        }
        let grace_ends = clock(self.now + GRACE, Default::default());
        self.change_pod(index, |pod| {
            (pod.terminating, pod.grace_ends, pod.runs) = (Some(GRACE), Some(grace_ends), None);
        });
        self.rouse_kubelet(host);
        Eviction::Accepted
    }

    pub(crate) fn schedule_pods(&mut self) {
        for mut pending in std::mem::take(&mut self.api.workload.pending) {
            let Some(host) = self.best_host(&pending) else {
                if !std::mem::replace(&mut pending.is_unschedulable, true) {
                    self.publish_pod(pending.pod.clone(), pending.app, None, false);
                }
                self.api.workload.pending.push(pending);
                continue;
            };
            self.bind(Rc::unwrap_or_clone(pending.pod), pending.app, host);
        }
    }

    /// Of those that the pod fits on, the one with the fewest pods.
    fn best_host(&self, &Pending { app, origin, .. }: &Pending) -> Option<usize> {
        let fits = |(host, node): &(usize, &NodeView)| {
            let is_open = app == App::Tolerant
                || (!node.unschedulable && !node.is_new() && node.burdens().next().is_none());
            let has_room =
                !(app.is_fragile() && self.machines[*host].posted_image == Image::Shrunk);
            node.ready && is_open && has_room && (!app.is_pinned() || *host == origin)
        };
        let load = |(host, node): &(usize, &NodeView)| {
            let running = self
                .api
                .workload
                .on(*host)
                .filter(|placed| !placed.pod.finished);
            (node.has_pending_taint, running.count())
        };
        let nodes = (0..self.machines.len()).filter_map(|host| Some((host, self.api.node(host)?)));
        nodes.filter(fits).min_by_key(load).map(|(host, _)| host)
    }
}
