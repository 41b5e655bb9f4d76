//! Pods, their controllers, the scheduler and one disruption budget.

use std::rc::Rc;

use rollout_cycle::Eviction;
use rollout_cycle::pod::{Owner, Pod, PodId};

use super::machine::Trouble;
use super::watch::Object;
use crate::world::{World, clock};
use crate::{Time, mins, secs};

pub const GRACE: Time = secs(90);
pub const NAMESPACE: &str = "default";

/// A pod's label `app` is the name of its variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum App {
    /// A Deployment under the budget.
    Web,
    /// A Deployment in `kube-system`, of a critical priority.
    Dns,
    /// A StatefulSet with a volume. It is slow to stop, and comes back under its name.
    Database,
    /// A Deployment with an emptyDir.
    Cache,
    /// A Deployment that tolerates the cordon, and comes back to the same node.
    Tolerant,
    /// Its eviction is refused until it is the last of its node's workload.
    LastToGo,
    /// It serves the volume of `Dns`. Its eviction is refused while that is on its node.
    Storage,
    /// It was deleted, and its container does not stop.
    Hung,
    /// A Job that finishes after some minutes.
    Job,
    Finished,
    Bare,
    /// A DaemonSet with a volume.
    Daemon,
    Static,
}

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
    /// Replacements that have no node yet, with the host of the pod that they replace.
    pub pending: Vec<(App, usize)>,
    pub budget: Budget,
    pub evicted: Vec<(App, usize)>,
}

#[derive(Clone, Debug)]
pub struct Placed {
    pub pod: Rc<Pod>,
    pub app: App,
    pub host: usize,
    pub made_at: Time,
    /// The boot in which its containers were started.
    pub boot: Option<u32>,
    /// When it stops or finishes, if the kubelet is there.
    pub ends_at: Option<Time>,
    pub evicted_at: Option<Time>,
    /// It came while a cycle had the node out: it tolerates the cordon, or a person had lifted that.
    pub intruder: bool,
    /// Whether any list of pods by the node's agent has held it.
    pub listed: bool,
    /// How many in a row, and when the kubelet next starts it.
    pub crashes: Option<(u32, Time)>,
}

impl App {
    pub fn is_resident(self) -> bool {
        matches!(self, Self::Daemon | Self::Static)
    }

    fn pod(self, host: usize, uid: String) -> Pod {
        let app = format!("{self:?}");
        let namespace = if self == Self::Dns {
            "kube-system"
        } else {
            NAMESPACE
        };
        let keeps_name = matches!(self, Self::Database | Self::Static);
        let name = if keeps_name {
            format!("{app}-{host}")
        } else {
            format!("{app}-{uid}")
        };
        let workload =
            matches!(self, Self::Web | Self::Daemon).then(|| rollout_api::workload::Workload {
                kind: if self == Self::Web {
                    "Deployment"
                } else {
                    "DaemonSet"
                }
                .into(),
                namespace: namespace.into(),
                name: app.clone(),
                uid: app.clone(),
                selector: format!("app={app}"),
            });
        Pod {
            workload: workload.map(Into::into),
            owner: match self {
                Self::Bare => Owner::Nobody,
                Self::Static => Owner::Static,
                Self::Daemon => Owner::DaemonSet { name: app.clone() },
                _ => Owner::Controller { uid: app.clone() },
            },
            finished: self == Self::Finished,
            is_critical: self == Self::Dns,
            has_empty_dir: self == Self::Cache,
            tolerates_cordon: self == Self::Tolerant || self.is_resident(),
            claims: Vec::from_iter(
                matches!(self, Self::Database | Self::Daemon).then(|| format!("data-{name}")),
            ),
            labels: [("app".into(), app)].into(),
            id: PodId {
                namespace: namespace.into(),
                name,
                uid,
            },
            ..Pod::default()
        }
    }
}

impl Workload {
    pub fn on(&self, host: usize) -> impl Iterator<Item = &Placed> {
        self.pods.iter().filter(move |placed| placed.host == host)
    }

    pub fn allows_disruption(&self) -> bool {
        let is_missing = |placed: &Placed| {
            placed.app == App::Web && placed.evicted_at.is_none() && !placed.pod.ready
        };
        match self.budget {
            Budget::Absent => true,
            Budget::OneAtATime => {
                !self.pods.iter().any(is_missing) && !self.pending.iter().any(|it| it.0 == App::Web)
            }
            Budget::NeverMet => false,
        }
    }
}

impl World {
    /// `origin` is the host after which a pod with a lasting name is named.
    pub(crate) fn place(&mut self, app: App, host: usize, origin: usize) {
        let mut pod = Pod {
            version: self.api.next_version(),
            ..app.pod(origin, self.api.next_uid())
        };
        if app == App::Hung {
            (pod.terminating, pod.grace_ends) = (
                Some(GRACE),
                Some(clock(self.now, Default::default()) - mins(10)),
            );
        }
        let pod = Rc::new(pod);
        self.api.workload.pods.push(Placed {
            pod: pod.clone(),
            app,
            host,
            made_at: self.now,
            boot: None,
            ends_at: (app == App::Job).then_some(self.now + mins(2)),
            evicted_at: None,
            intruder: self.machines[host].witness.out,
            listed: false,
            crashes: None,
        });
        self.publish(Object::Pod(pod), false, Some(host));
        self.rouse_kubelet(host);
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
        let (pod, host) = (placed.pod.clone(), placed.host);
        self.publish(Object::Pod(pod), false, Some(host));
        if !was_open && self.api.workload.allows_disruption() {
            self.publish(Object::OpenBudget, false, None);
        }
    }

    pub(crate) fn remove_pods(&mut self, which: impl Fn(&Placed) -> bool) {
        let gone: Vec<Placed> = self
            .api
            .workload
            .pods
            .extract_if(.., |placed| which(placed))
            .collect();
        for Placed {
            pod,
            app,
            host,
            evicted_at,
            ..
        } in gone
        {
            if app == App::Database || (app == App::Web && evicted_at.is_none()) {
                self.api.workload.pending.push((app, host));
                self.rouse_scheduler();
            }
            let pod = Pod {
                version: self.api.next_version(),
                ..Rc::unwrap_or_clone(pod)
            };
            self.publish(Object::Pod(pod.into()), true, Some(host));
        }
    }

    pub(crate) fn evict(&mut self, host: usize, id: &PodId) -> Eviction {
        let workload = &self.api.workload;
        if self.machines[host].has(Trouble::EvictionsForbidden) {
            return Eviction::Refused("forbidden: cannot create resource pods/eviction".into());
        }
        let found = workload
            .pods
            .iter()
            .position(|placed| placed.pod.id == *id && placed.evicted_at.is_none());
        let Some(index) = found else {
            return Eviction::Accepted;
        };
        self.check_eviction(host, index);
        let workload = &self.api.workload;
        let (app, is_ready) = (workload.pods[index].app, workload.pods[index].pod.ready);
        let is_guarded = match app {
            App::Web => {
                !workload.allows_disruption() && (is_ready || workload.budget == Budget::NeverMet)
            }
            App::LastToGo => workload
                .on(host)
                .any(|it| matches!(it.app, App::Web | App::Database)),
            App::Storage => workload.on(host).any(|it| it.app == App::Dns),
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
        (
            workload.pods[index].evicted_at,
            workload.pods[index].ends_at,
        ) = (Some(self.now), Some(self.now + stops_in));
        if matches!(app, App::Web | App::Dns | App::Cache | App::Tolerant) {
            workload.pending.push((app, host));
        }
        let grace_ends = clock(self.now + GRACE, Default::default());
        self.change_pod(index, |pod| {
            (pod.terminating, pod.grace_ends) = (Some(GRACE), Some(grace_ends))
        });
        self.rouse_kubelet(host);
        self.rouse_scheduler();
        Eviction::Accepted
    }

    pub(crate) fn schedule_pods(&mut self) {
        for (app, origin) in std::mem::take(&mut self.api.workload.pending) {
            let fits = |host: &usize| {
                let node = self.api.node(*host).filter(|node| node.ready);
                node.is_some_and(|node| {
                    if app == App::Tolerant {
                        *host == origin
                    } else {
                        !node.unschedulable
                    }
                })
            };
            match (0..self.machines.len()).filter(fits).min_by_key(|host| {
                (
                    self.api.node(*host).is_some_and(|it| it.has_pending_taint),
                    self.api.workload.on(*host).count(),
                )
            }) {
                Some(host) => self.place(app, host, origin),
                None => self.api.workload.pending.push((app, origin)),
            }
        }
    }
}
