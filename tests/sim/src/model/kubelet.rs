//! The kubelet, and the controllers that act when it is silent.

use jiff::SignedDuration;
use rollout_api::{NodeView, names};

use super::machine::Trouble;
use super::workload::App;
use crate::world::{Task, World, clock};
use crate::{Image, Setup, Time, secs};

/// Until then a Node says Ready, whatever has become of its host.
const MONITOR_GRACE: Time = secs(50);
const DETACH: Time = secs(5);

impl World {
    pub(crate) fn sync_node(&mut self, host: usize) {
        let machine = &mut self.machines[host];
        if self.api.is_down {
            return;
        }
        if !machine.has_kubelet() || !machine.has_network() {
            return self.miss_heartbeat(host);
        }
        machine.silent_since = None;
        if self.api.nodes[host].is_none() && !machine.has(Trouble::Unregistered) {
            self.register(host);
        }
        let machine = &self.machines[host];
        let (boot_id, now) = (machine.boot().id, Some(clock(self.now, machine.skew.0)));
        let Some(node) = self.api.node(host) else {
            return;
        };
        if !node.ready || node.boot_id != boot_id || machine.posted_in != machine.boots {
            self.machines[host].posted_in = machine.boots;
            let (image, setup) = (self.machines[host].bootc.booted, self.setup.clone());
            self.machines[host].posted_image = image;
            self.change_node(host, |node| {
                describe(node, image, &setup);
                node.ready_changed = if node.ready { node.ready_changed } else { now };
                (node.ready, node.boot_id, node.heartbeat) = (true, boot_id, now);
            });
            // Until the next sync, the pods still say what they said in the last boot.
            let delay = self.dice.around(secs(3));
            return self.schedule(Task::Kubelet(host), delay);
        }
        self.sync_volumes(host);
        self.sync_pods(host);
    }

    fn register(&mut self, host: usize) {
        let machine = &self.machines[host];
        let (name, labels) = (machine.name.clone(), machine.labels.clone());
        let node = NodeView {
            name,
            uid: self.api.next_uid(),
            labels,
            taints: Vec::from_iter(machine.registers_as_new.then(|| names::NEW.into())),
            created: clock(self.now, SignedDuration::ZERO),
            ..NodeView::default()
        };
        self.store_node(host, node);
        for app in self
            .setup
            .pods
            .clone()
            .into_iter()
            .filter(|app| app.is_resident())
        {
            self.place(app, host);
        }
    }

    fn miss_heartbeat(&mut self, host: usize) {
        if !self.api.node(host).is_some_and(|node| node.ready) {
            return;
        }
        let due = *self.machines[host].silent_since.get_or_insert(self.now) + MONITOR_GRACE;
        if self.now < due {
            return self.schedule(Task::Kubelet(host), due - self.now);
        }
        let now = Some(clock(self.now, SignedDuration::ZERO));
        self.change_node(host, |node| (node.ready, node.ready_changed) = (false, now));
        for index in self.pods_of(host) {
            self.change_pod(index, |pod| {
                pod.ready = false;
                if let Some(runs) = pod.runs.as_mut().filter(|runs| runs.is_ready) {
                    (runs.is_ready, runs.ready_changed) = (false, now);
                }
            });
        }
    }

    fn pods_of(&self, host: usize) -> Vec<usize> {
        let pods = &self.api.workload.pods;
        (0..pods.len())
            .filter(|index| pods[*index].host == host && !pods[*index].pod.finished)
            .collect()
    }

    fn sync_pods(&mut self, host: usize) {
        let now = self.now;
        let has_ended = move |ends_at: Option<Time>| ends_at.is_some_and(|at| at <= now);
        let count = self.api.workload.pods.len();
        self.remove_pods(|placed| {
            placed.host == host && placed.evicted_at.is_some() && has_ended(placed.ends_at)
        });
        if self.api.workload.pods.len() < count {
            self.schedule(Task::Kubelet(host), DETACH);
        }
        if self.machines[host].runs(Image::Tainting) {
            self.remove_pods(|placed| placed.host == host && placed.app == App::Daemon);
        } else if self.setup.pods.contains(&App::Daemon)
            && self.api.workload.on(host).all(|it| it.app != App::Daemon)
        {
            self.place(App::Daemon, host);
        }
        self.replace_failed_pods(host);
        for index in self.pods_of(host) {
            if has_ended(self.api.workload.pods[index].ends_at) {
                self.change_pod(index, |pod| {
                    (pod.finished, pod.ready, pod.runs) = (true, false, None)
                });
            } else {
                self.sync_pod(index);
            }
        }
        let ends = self
            .api
            .workload
            .on(host)
            .filter_map(|placed| placed.ends_at);
        if let Some(at) = ends.filter(|at| *at > now).min() {
            self.schedule(Task::Kubelet(host), at - now);
        }
    }

    /// A volume has the name of its claim.
    fn sync_volumes(&mut self, host: usize) {
        let mut volumes: Vec<String> = self
            .api
            .workload
            .on(host)
            .flat_map(|it| it.pod.claims.clone())
            .collect();
        let Some(node) = self.api.node(host) else {
            return;
        };
        if self.machines[host].has(Trouble::VolumesStick) {
            volumes.extend(node.attached_volumes.clone());
        }
        volumes.sort();
        volumes.dedup();
        if volumes != node.attached_volumes {
            self.change_node(host, |node| node.attached_volumes = volumes);
        }
    }
}

/// What the image makes of its Node.
fn describe(node: &mut NodeView, image: Image, setup: &Setup) {
    let has_gpu = image != Image::NoGpu;
    node.resources = (setup.has_gpus && has_gpu)
        .then(|| ("example.com/gpu".into(), 2))
        .into_iter()
        .collect();
    node.taints.retain(|key| key == names::NEW);
    if image == Image::Tainting {
        node.taints.push("example.com/broken".into());
    }
    let asked = setup
        .spec
        .health
        .conditions
        .iter()
        .map(|it| (it.kind.clone(), if has_gpu { "True" } else { "False" }));
    let network = (image == Image::NoPodNetwork).then(|| ("NetworkUnavailable".into(), "True"));
    let pressure = (image == Image::Pressure).then(|| ("DiskPressure".into(), "True"));
    node.conditions = asked
        .chain(network)
        .chain(pressure)
        .map(|(kind, status)| (kind, status.into()))
        .collect();
}
