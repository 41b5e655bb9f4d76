//! What people do.

use std::rc::Rc;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use rollout_api::crd::SignaturePolicy;
use rollout_api::{Reported, Slot, names};

use crate::edit_pool::set_image;
use crate::model::api::set;
use crate::model::bootc::Bootc;
use crate::model::machine::{Disk, Power, Trouble};
use crate::model::units::operation;
use crate::model::watch::Object;
use crate::model::workload::{App, Budget};
use crate::setup::{CONTROL_PLANE, LABEL, ZONE};
use crate::world::{Actor, Task, World, clock};
use crate::{Fault, Image, Setup, Time, secs};

/// A `&str` is the name of a pool, a `String` that of a Lease, and a number is a host.
#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    /// Without an image, it is that of the setup.
    CreatePool {
        name: &'static str,
        selects: &'static str,
        image: Option<Image>,
    },
    DeletePool(&'static str),
    SetImage(&'static str, Image),
    /// Names the image by the registry's tag.
    UseTag(&'static str),
    MoveTag(Image),
    RemoveImage(&'static str),
    /// By its id; see [`operation`].
    SetOperation(&'static str, Option<&'static str>),
    SetSignatureRequired(&'static str, bool),
    /// Of a field of `drain` that only a newer agent knows.
    SetNewerField(&'static str, bool),
    RemoveDependencies(&'static str),
    SetPausedAnnotation(&'static str, bool),
    /// For this long.
    Expedite(&'static str, Image, Time),
    /// With the value of the annotation.
    Approve(&'static str, String),
    /// To the last good image, if the status names one.
    Undo(&'static str),
    SetHold(usize, bool),
    /// An autoscaler sets its taint.
    BeginRemoval(usize),
    SetPullSecret(bool),
    SetGateFiring(bool),
    RequestReboot(usize),
    /// With the value of the annotation.
    AskPoolReboot(&'static str, Option<&'static str>),
    SetZone(usize, &'static str),
    SetControlPlane(usize, bool),
    SetMaxUnavailable(&'static str, IntOrString),
    SetPaused(&'static str, bool),
    SetValid(&'static str, bool),
    RetryPool(&'static str),
    RetryNode(usize),
    SetPoolLabel(usize, &'static str),
    SetLabel(usize, &'static str, &'static str),
    SetAnnotation(usize, &'static str, &'static str),
    SetCordon(usize, bool),
    SetExcluded(usize, bool),
    RemoveReport(usize),
    /// The kubelet registers it again after this long.
    DeleteNode(usize, Time),
    /// A fresh machine takes the name after this long.
    ReplaceMachine(usize, Time),
    /// The same, and it registers with the taint of a new node.
    JoinAsNew(usize, Time),
    /// Sets that taint on a Node that keeps its pods.
    TaintAsNew(usize),
    /// At the console, boots a host on a bad image into a good one, or reboots one that is stuck with an armed image.
    Repair(usize),
    StartAgent(usize),
    DeleteLease(String),
    /// Removes the finalizer too.
    ForceDeleteLease(String),
    DamageLeaseRevision(String),
    DamageLeaseHolder(String),
    ReleaseLease(String),
    SetBudget(Budget),
    StartPod(App, usize),
    DeletePod(String),
}

impl World {
    pub fn edit(&mut self, edit: Edit) {
        self.trace.add(self.now, || format!("EDIT {edit:?}"));
        self.witness_edit(&edit);
        match edit {
            Edit::CreatePool {
                name,
                selects,
                image,
            } => self.create_pool(name, selects, image),
            Edit::DeletePool(name) => {
                let Some(pool) = self.api.pools.remove(name) else {
                    return;
                };
                let mut pool = Rc::unwrap_or_clone(pool);
                pool.version = self.api.next_version();
                self.publish(Object::Pool(pool.into()), true, None);
                self.rouse_collector();
            }
            Edit::SetImage(name, image) => self.change_spec(name, |spec| set_image(spec, image)),
            Edit::UseTag(name) => self.change_spec(name, |spec| {
                spec.image
                    .get_or_insert_with(|| Setup::image(Image::Old))
                    .reference = Image::tag();
            }),
            Edit::MoveTag(image) => self.outside.tag = image,
            Edit::RemoveImage(name) => self.change_spec(name, |spec| spec.image = None),
            Edit::SetOperation(name, id) => {
                self.change_spec(name, |spec| spec.operation = id.map(operation))
            }
            Edit::SetSignatureRequired(name, is_required) => self.change_spec(name, |spec| {
                let policy = if is_required {
                    SignaturePolicy::Required
                } else {
                    SignaturePolicy::HostDefault
                };
                spec.image
                    .iter_mut()
                    .for_each(|image| image.signature_policy = policy);
            }),
            Edit::SetNewerField(name, is_set) => {
                if is_set {
                    self.api.too_new.insert(name.into())
                } else {
                    self.api.too_new.remove(name)
                };
                self.change_metadata(name, |meta| {
                    meta.generation = meta.generation.map(|it| it + 1)
                });
            }
            Edit::RemoveDependencies(name) => {
                self.change_spec(name, |spec| spec.rollout.depends_on.clear())
            }
            Edit::SetPausedAnnotation(name, paused) => {
                self.annotate_pool(name, names::PAUSED, paused.then_some("true"))
            }
            Edit::Expedite(name, image, lasts) => {
                let until = clock(self.now + lasts, Default::default());
                self.annotate_pool(
                    name,
                    names::EXPEDITE,
                    Some(&format!("{} until {until:.0}", image.digest())),
                );
            }
            Edit::Approve(name, value) => self.annotate_pool(name, names::APPROVE, Some(&value)),
            Edit::Undo(name) => self.undo(name),
            Edit::SetHold(host, held) => self.annotate(
                host,
                &format!("{}backup", names::HOLD),
                held.then_some("runs"),
            ),
            Edit::BeginRemoval(host) => drop(self.change_node(host, |it| {
                it.taints.push(names::AUTOSCALER_TAINTS[0].into())
            })),
            Edit::SetPullSecret(exists) => self.outside.has_secret = exists,
            Edit::SetGateFiring(is_firing) => self.outside.is_gate_firing = is_firing,
            Edit::RequestReboot(host) => {
                self.machines[host].request |= self.machines[host].power == Power::On;
                self.rouse_agent(host);
            }
            Edit::AskPoolReboot(name, value) => self.annotate_pool(name, names::REBOOT, value),
            Edit::SetZone(host, zone) => self.relabel(host, ZONE, Some(zone)),
            Edit::SetControlPlane(host, is_one) => {
                self.relabel(host, CONTROL_PLANE, is_one.then_some(""))
            }
            Edit::SetMaxUnavailable(name, most) => {
                self.change_spec(name, |spec| spec.rollout.max_unavailable = most)
            }
            Edit::SetPaused(name, paused) => {
                self.change_spec(name, |spec| spec.rollout.paused = paused)
            }
            Edit::SetValid(name, is_valid) => {
                let timeout = if is_valid {
                    self.setup.spec.drain.timeout.clone()
                } else {
                    "0s".into()
                };
                self.change_spec(name, |spec| spec.drain.timeout = timeout);
            }
            Edit::RetryPool(name) => {
                let value = self.api.next_uid();
                self.annotate_pool(name, names::RETRY, Some(&value));
            }
            Edit::RetryNode(host) => {
                let value = self.api.next_uid();
                self.annotate(host, names::RETRY, Some(&value));
            }
            Edit::SetPoolLabel(host, value) => self.relabel(host, LABEL, Some(value)),
            Edit::SetLabel(host, key, value) => {
                drop(self.change_node(host, |it| set(&mut it.labels, key, Some(value))))
            }
            Edit::SetAnnotation(host, key, value) => self.annotate(host, key, Some(value)),
            Edit::SetCordon(host, cordoned) => {
                drop(self.change_node(host, |node| node.unschedulable = cordoned))
            }
            Edit::SetExcluded(host, excluded) => {
                self.annotate(host, names::EXCLUDED, excluded.then_some("true"))
            }
            Edit::RemoveReport(host) => {
                drop(self.change_node(host, |node| node.report = Reported::Nothing))
            }
            Edit::DeleteNode(host, gone_for) => {
                self.delete_node(host);
                self.inject(Fault::Trouble(host, Trouble::Unregistered, gone_for));
            }
            Edit::ReplaceMachine(host, gone_for) => {
                self.power_off(host, false, gone_for);
                self.delete_node(host);
                let machine = &mut self.machines[host];
                machine.bootc = Bootc::clone(&self.setup.hosts[host]);
                (machine.power, machine.disk, machine.witness) =
                    (Power::Off, Disk::Missing, Default::default());
                (machine.is_soft, machine.is_corrupt) = (false, false);
                self.schedule(Task::Boot(host), gone_for);
            }
            Edit::JoinAsNew(host, gone_for) => {
                let machine = &mut self.machines[host];
                (machine.registers_as_new, machine.admitted) = (true, None);
                self.edit(Edit::ReplaceMachine(host, gone_for));
            }
            Edit::TaintAsNew(host) => {
                self.change_node(host, |node| node.taints.push(names::NEW.into()));
            }
            Edit::StartAgent(host) => self.start_agent(host),
            Edit::Repair(host) => self.repair(host),
            Edit::DeleteLease(name) => self.change_lease(&name, |slot| slot.terminating = true),
            Edit::ForceDeleteLease(name) => {
                self.change_lease(&name, |it| (it.terminating, it.protected) = (true, false))
            }
            Edit::DamageLeaseRevision(name) => {
                self.change_lease(&name, |slot| slot.revision = None)
            }
            Edit::DamageLeaseHolder(name) => {
                self.change_lease(&name, |slot| {
                    slot.holder.iter_mut().for_each(|holder| holder.uid = None)
                });
            }
            Edit::ReleaseLease(name) => self.change_lease(&name, |slot| slot.release_asked = true),
            Edit::SetBudget(budget) => {
                self.api.workload.budget = budget;
                self.publish(Object::OpenBudget, false, None);
            }
            Edit::StartPod(app, host) if self.api.node(host).is_some() => self.place(app, host),
            Edit::StartPod(..) => {}
            Edit::DeletePod(name) => self.remove_pods(|placed| placed.pod.id.to_string() == name),
        }
    }

    fn relabel(&mut self, host: usize, key: &str, value: Option<&str>) {
        set(&mut self.machines[host].labels, key, value);
        self.change_node(host, |node| set(&mut node.labels, key, value));
    }

    fn annotate(&mut self, host: usize, key: &str, value: Option<&str>) {
        self.change_node(host, |node| set(&mut node.annotations, key, value));
    }

    pub fn change_lease(&mut self, name: &str, change: impl FnOnce(&mut Slot)) {
        self.change_slot(name, Actor::Person, change);
    }

    fn repair(&mut self, host: usize) {
        let bootc = &self.machines[host].bootc;
        // The guard needs no help.
        if bootc.guard.flag.is_some() {
            return;
        }
        if bootc.booted.is_good() {
            if bootc.armed().is_some() {
                self.begin_shutdown(host, true);
            }
            return;
        }
        self.power_off(host, false, secs(30));
        let is_verifying = matches!(&self.machines[host].disk, crate::model::machine::Disk::Whole(it) if it.cycle().attempt().is_some());
        let bootc = &mut self.machines[host].bootc;
        if !bootc.booted.is_good() {
            bootc.rollback = bootc
                .rollback
                .filter(|image| image.is_good())
                .or(Some(Image::Old));
            bootc.fall_back();
            // A choice in the boot menu holds for one boot. The person makes it last only where no agent will.
            bootc.rollback_queued = bootc.rollback == Some(Image::NeverBoots) && is_verifying;
        }
        self.machines[host].witness.changed_unasked = true;
        self.schedule(Task::Boot(host), secs(30));
    }
}
