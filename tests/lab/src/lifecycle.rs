//! Bringing a lab up, and taking it down.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fake_bootc::Backend;
use nix::errno::Errno;
use nix::mount::{MntFlags, umount2};

use crate::files::{create_directory, mount_tmpfs, read, remove_directory, write};
use crate::network::MAX_HOSTS;
use crate::setup::{ensure_root, set_system_tree, setup_kubeadm, setup_virtual, setup_with};
use crate::{Host, Kind, Kubernetes, Lab, Model, Systemd, binaries, limits};

/// What [`Lab::up`] starts.
#[derive(Clone, Debug)]
pub struct Options {
    nodes: usize,
    kind: Kind,
    /// How many of the hosts kubeadm makes the control plane, if it makes the cluster.
    kubeadm: Option<usize>,
    kubernetes: Option<Kubernetes>,
    backends: BTreeMap<String, Backend>,
    coordinator: bool,
    resumable_watches: bool,
    audit_log: bool,
    heartbeats: bool,
}

impl Options {
    /// The control plane, the coordinator, and `count` container hosts with bootc's ostree backend.
    pub fn nodes(count: usize) -> Self {
        Self {
            nodes: count,
            kind: Kind::Container,
            kubeadm: None,
            kubernetes: None,
            backends: BTreeMap::new(),
            coordinator: true,
            resumable_watches: false,
            audit_log: false,
            heartbeats: true,
        }
    }

    /// Makes every host of the lab one of this kind.
    pub fn kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    /// Has the real kubeadm make the cluster, with etcd and the API server on the first `control_plane` hosts, and
    /// installs the chart. The options of the lab's own control plane then have no effect.
    pub fn kubeadm(self, control_plane: usize) -> Self {
        Self {
            kubeadm: Some(control_plane),
            ..self
        }
    }

    /// Takes this version, whatever `BOOTC_ROLLOUT_LAB_KUBERNETES` says.
    pub fn kubernetes(self, version: Kubernetes) -> Self {
        Self {
            kubernetes: Some(version),
            ..self
        }
    }

    /// Gives the container host `name` another backend.
    pub fn backend(mut self, name: &str, backend: Backend) -> Self {
        self.backends.insert(name.into(), backend);
        self
    }

    /// Leaves it to the caller to start the coordinator.
    pub fn without_coordinator(self) -> Self {
        Self {
            coordinator: false,
            ..self
        }
    }

    /// Lets a watch of Nodes or pods go on across a restart of the API server, with no event lost. They are then served
    /// by etcd itself, since the API server's cache knows nothing from before its start.
    pub fn resumable_watches(self) -> Self {
        Self {
            resumable_watches: true,
            ..self
        }
    }

    /// Has the API server write [`Lab::audit_log`].
    pub fn audit_log(self) -> Self {
        Self {
            audit_log: true,
            ..self
        }
    }

    /// Lets a Node with no kubelet stay Ready. The node lifecycle controller still runs, and taints a cordoned Node.
    pub fn without_heartbeats(self) -> Self {
        Self {
            heartbeats: false,
            ..self
        }
    }
}

impl Lab {
    /// Starts a new cluster in place of any that has this name, and returns when its Nodes are Ready. The health of
    /// the agents and the coordinator is not checked. After a failure the lab stays as it is, for its logs.
    pub fn up(&self, options: &Options) -> Result<()> {
        ensure_root()?;
        limits::admit(self, options.nodes, options.kind)?;
        let hosts: Vec<_> = (1..=options.nodes)
            .map(|number| Host {
                lab: self.clone(),
                number,
            })
            .collect();
        for name in options.backends.keys() {
            ensure!(
                hosts.iter().any(|host| host.name() == *name),
                "{name} has a backend but is not among the hosts"
            );
        }
        let model = Model::from_env()?;
        let version = options.kubernetes.map_or_else(Kubernetes::from_env, Ok)?;
        if let Some(control_plane) = options.kubeadm {
            check_kubeadm(options, control_plane, model, version)?;
            setup_kubeadm(version)?;
        }
        setup_with(version)?;
        let bootable = match options.kind {
            Kind::Container => None,
            Kind::Virtual { machine, .. } => Some(setup_virtual(machine)?),
        };
        let binaries = binaries::build()?;
        self.down()?;

        self.create_state(options, &binaries)?;
        self.set_kubernetes(version)?;
        bootable
            .iter()
            .try_for_each(|tree| set_system_tree(self, tree))?;
        if self.is_kubeadm() {
            self.install_hosts(&hosts, options, model)?;
            hosts.iter().try_for_each(Host::launch)?;
            self.run_kubeadm(version)?;
            self.install_chart()?;
            self.wait_for_static_pods()?;
            return self.wait_for_nodes();
        }

        if options.resumable_watches {
            self.bypass_watch_cache()?;
        }
        if options.audit_log {
            self.audit_nodes()?;
        }
        self.start_etcd()?;
        self.launch_api_server()?;
        // The API server takes seconds to start, which is time enough to install the hosts.
        self.install_hosts(&hosts, options, model)?;
        self.wait_for_api_server()?;

        self.install_manifests()?;
        self.launch_controllers(options.heartbeats)?;
        hosts.iter().try_for_each(Host::launch)?;
        if options.coordinator {
            self.coordinator().start()?;
        }
        hosts.iter().try_for_each(Host::wait_for_systemd)?;
        self.wait_for_controllers()?;
        self.wait_for_nodes()
    }

    /// Starts the registry, pushes `v1`, and installs that.
    fn install_hosts(&self, hosts: &[Host], options: &Options, model: Model) -> Result<()> {
        self.start_registry()?;
        self.create_system_layer()?;
        self.push_first_image()?;
        for host in hosts {
            let backend = options
                .backends
                .get(&host.name())
                .copied()
                .unwrap_or(model.backend);
            self.install_next_host(Model { backend, ..model })?;
        }
        Ok(())
    }

    /// Starts a new host on `v1` in the running lab, and does not wait for it.
    pub fn add_host(&self, model: Model) -> Result<Host> {
        self.ensure_up()?;
        ensure!(!self.is_kubeadm(), "no host can be added to a kubeadm lab");
        let host = self.install_next_host(model)?;
        host.launch()?;
        Ok(host)
    }

    /// Cuts the host's power and erases its disk. Its Node stays.
    pub fn remove_host(&self, host: &Host) -> Result<()> {
        host.power_off()?;
        remove_directory(&host.path(""))
    }

    /// Numbers go round, so that a new host does not meet what the cluster remembers of one just removed.
    fn install_next_host(&self, model: Model) -> Result<Host> {
        let last = self.path("last-host");
        let lock = File::options()
            .create(true)
            .append(true)
            .open(&last)
            .context("opening the hosts' lock")?;
        lock.lock()
            .context("waiting for another host's installation")?;
        let previous = read(&last)?.parse().unwrap_or(0);
        let hosts = (previous..previous + MAX_HOSTS).map(|it| Host {
            lab: self.clone(),
            number: it % MAX_HOSTS + 1,
        });
        let host = hosts
            .into_iter()
            .find(|host| !host.path("").exists())
            .context("the lab is full")?;
        let admission = limits::admit(self, self.hosts()?.len() + 1, self.kind())?;
        create_directory(&host.path(""))?;
        drop(admission);
        host.install(model)
            .with_context(|| format!("installing {}", host.name()))?;
        write(&last, host.number.to_string())?;
        Ok(host)
    }

    /// Removes every process, mount, cgroup, namespace and file of the lab, in whatever state it is.
    pub fn down(&self) -> Result<()> {
        ensure_root()?;
        self.cgroup().destroy_and_await_reaping()?;
        // This takes the network namespace's mount with it. All other mounts were private to the processes.
        match umount2(
            &self.directory,
            MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW,
        ) {
            Ok(()) | Err(Errno::ENOENT | Errno::EINVAL) => remove_directory(&self.directory),
            Err(error) => {
                Err(error).with_context(|| format!("unmounting {}", self.directory.display()))
            }
        }
    }

    /// The state is in memory: syncs cost nothing, and none of it is left when the machine has gone down.
    fn create_state(&self, options: &Options, binaries: &Path) -> Result<()> {
        mount_tmpfs(&self.directory, limits::state_size()?)?;
        self.set_kind(options.kind)?;
        if let Some(count) = options.kubeadm {
            self.set_control_plane_hosts(count)?;
        }
        self.create_cgroup()?;
        for name in ["home", "hosts", "logs"] {
            create_directory(&self.path(name))?;
        }
        self.copy_binaries(binaries)?;
        self.create_network()?;
        self.create_pki()
    }
}

fn check_kubeadm(
    options: &Options,
    control_plane: usize,
    model: Model,
    version: Kubernetes,
) -> Result<()> {
    ensure!(
        (1..=options.nodes).contains(&control_plane),
        "the control plane needs from 1 to all {} hosts, and not {control_plane}",
        options.nodes
    );
    ensure!(
        options.kind == Kind::Container && model.systemd == Systemd::V257,
        "kubeadm runs only on container hosts with systemd 257"
    );
    let (previous, newest) = (Kubernetes::PREVIOUS, Kubernetes::NEWEST);
    ensure!(
        [previous, newest].contains(&version),
        "a kubeadm lab has Kubernetes {previous} or {newest}, and not {version}"
    );
    Ok(())
}
