//! What each of the agent's actions does to its host or to the cluster.

use std::rc::Rc;

use rollout_cycle::host::{Backend, Download};
use rollout_cycle::{Action, Op, Outcome};

use super::Mishap;
use crate::model::machine::{Disk, Switch, Trouble};
use crate::world::{Actor, Late, Task, World};
use crate::{Image, Rule, secs};

impl World {
    /// `None` is a call that gets no answer.
    pub(super) fn perform(&mut self, host: usize, action: &Rc<Action>) -> Option<Outcome> {
        let machine = &mut self.machines[host];
        let failed = |error: &str| Some(Outcome::Failed(error.into()));
        match &**action {
            // In a quarter of the runs, `/run` is full too.
            Action::Save(_)
                if machine.has(Trouble::DiskFull)
                    && self.setup.seed.is_some_and(|seed| seed % 4 == 1) =>
            {
                return failed("no space left on device");
            }
            Action::Save(record) => {
                let durable = machine
                    .durable
                    .take()
                    .unwrap_or_else(|| machine.disk.clone());
                machine.durable = machine.has(Trouble::DiskFull).then_some(durable);
                let old =
                    std::mem::replace(&mut machine.disk, Disk::Whole(Rc::new((**record).clone())));
                self.witness_save(host, &old, record);
            }
            Action::SetMember(_) if machine.has(Trouble::DiskFull) => {
                return failed("read-only file system");
            }
            Action::SetMember(member) => machine.member = *member,
            Action::Inspect
                if machine.is_downloading() && machine.bootc.backend == Backend::Ostree =>
            {
                return None;
            }
            Action::Inspect if !machine.has_status() => {
                return failed("error: the sysroot is damaged");
            }
            Action::Inspect => return Some(Outcome::Images(machine.bootc.status())),
            Action::Bootc(op) => {
                let (before, result) = (machine.bootc.armed(), machine.run(*op));
                self.check_arming(host, before, false);
                if let Err(error) = result {
                    return failed(error);
                }
                if matches!(op, Op::Unlock | Op::UnlockSoft) {
                    self.witness_unlock(host);
                }
                self.check_resets(host);
            }
            Action::Guard(op) => {
                if let Err(error) = self.change_guard(host, op) {
                    return failed(error);
                }
            }
            Action::StartDownload { .. } if machine.switch.is_some() => {
                return failed("the unit exists already");
            }
            Action::StartDownload { target, .. }
                if target.secret.is_some() && machine.has(Trouble::SecretUnanswered) =>
            {
                return Some(Outcome::NotStarted("the API server did not answer".into()));
            }
            Action::StartDownload { target, lock } => {
                let is_allowed = machine
                    .policy
                    .allowed_repositories
                    .as_ref()
                    .is_none_or(|it| it.contains(&target.repository));
                self.require(is_allowed, Rule::OnlyTheTarget, || {
                    format!("n{host} pulls from a forbidden repository")
                });
                let machine = &mut self.machines[host];
                let image = Image::of(&target.digest).unwrap_or(Image::NotInRegistry);
                machine.switch = Some(Switch {
                    image,
                    lock: *lock,
                    signed: target.signed,
                    state: Download::Running,
                });
                let delay = self.dice.around(secs(20));
                self.schedule(Task::EndSwitch(host), delay);
            }
            Action::EndDownload => {
                self.end_switch(host, false);
                self.machines[host].switch = None;
            }
            Action::StartHook { .. } if machine.hook.is_some() => {
                return failed("the unit exists already");
            }
            Action::StartHook { key, .. } => self.start_hook(host, key),
            Action::EndHook => {
                machine.hook = None;
                self.cancel(&Task::EndHook(host));
            }
            Action::DropRequest => machine.request = false,
            Action::Reboot | Action::SoftReboot
                if machine.has(Trouble::RebootRefused) || machine.has(Trouble::Inhibitor) =>
            {
                return failed("Access denied");
            }
            Action::Reboot | Action::SoftReboot => {
                self.check_reboot(host);
                self.begin_shutdown(host, **action == Action::SoftReboot);
            }
            Action::WriteSlot(_) if machine.has(Trouble::ImpersonationForbidden) => {
                return failed("forbidden");
            }
            Action::WriteSlot(_)
            | Action::EditNode(_)
            | Action::Report { .. }
            | Action::Evict(_) => {
                return self.call(host, action);
            }
            Action::Diagnose(_) | Action::Refresh(_) | Action::Wait { .. } => {}
        }
        Some(Outcome::Done)
    }

    fn call(&mut self, host: usize, action: &Rc<Action>) -> Option<Outcome> {
        if !self.reaches_api(host) {
            return None;
        }
        match self.machines[host]
            .driver
            .as_mut()?
            .mishap
            .take()
            .or_else(|| self.dice.mishap())
        {
            None => return Some(self.land(host, action)),
            Some(Mishap::RequestLost) => {}
            Some(Mishap::ReplyLost) => self.land_unseen(host, action),
            Some(Mishap::LandsAfter(delay)) => {
                self.schedule(Task::Land(Late::Agent(host, action.clone())), delay)
            }
        }
        None
    }

    pub(crate) fn land_unseen(&mut self, host: usize, action: &Action) {
        let outcome = self.land(host, action);
        self.note_unseen(Actor::Agent(host), action, &outcome);
    }

    fn land(&mut self, host: usize, action: &Action) -> Outcome {
        let node = |node| Outcome::Node(Rc::unwrap_or_clone(node));
        let outcome = match action {
            Action::WriteSlot(slot) => self
                .patch_slot(slot, Actor::Agent(host))
                .map(|slot| Outcome::Slot(Rc::unwrap_or_clone(slot))),
            Action::EditNode(edit) => self.edit_node(host, edit).map(node),
            Action::Report { uid, report, .. } => {
                self.write_report(host, uid, report.as_deref()).map(node)
            }
            Action::Evict(pods) => Some(Outcome::Evictions(
                pods.iter()
                    .map(|pod| (pod.clone(), self.evict(host, pod)))
                    .collect(),
            )),
            _ => None,
        };
        outcome.unwrap_or(Outcome::Conflict)
    }
}
