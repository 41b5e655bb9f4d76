//! Takes the outcome of each action to the part of the memory that it is about.

use rollout_api::{NodeView, Slot};

use super::bootc::Ineffective;
use super::host::RebootCall;
use super::{HOST_RETRY, LinkState, Memory};
use crate::host::{Clues, Images};
use crate::view::{Change, Event, View};
use crate::{Action, GuardOp, NodeEdit, Outcome, Read, Uptime};

impl Memory {
    pub fn note_outcome(&mut self, action: Action, outcome: Outcome, now: Uptime) {
        let error = if let Outcome::Failed(error) = &outcome {
            Some(error.clone())
        } else {
            None
        };
        match (action, outcome) {
            (_, Outcome::NotStarted(error)) => self.disconnect(error, now),
            (_, Outcome::Refused(error)) => {
                self.link.node_refusal = Some(error.clone());
                self.disconnect(error, now);
            }

            // The host
            (Action::Inspect, Outcome::Images(images)) => self.note_status(Ok(images), now),
            (Action::Inspect, _) => self.note_status(Err(error.unwrap_or_default()), now),
            (Action::Diagnose(_), Outcome::Clues(clues)) => self.fresh.clues = Some(clues),
            (Action::Diagnose(_), _) => self.fresh.clues = Some(Clues::default()),
            (Action::Bootc(op), _) => self.bootc.note_command(op, error, now),
            (Action::StartDownload { .. }, _) => self.bootc.download_error = error,
            (Action::EndDownload, Outcome::Done) => self.bootc.status = None,
            (Action::Guard(GuardOp::PutOff), _) => self.host.timer_put_off_at = Some(now),
            (Action::Guard(op), _) => {
                let error = error.unwrap_or_else(|| "nothing changed".into());
                self.host.guard_change = Some((op, Ineffective { at: now, error }));
            }
            (Action::Reboot | Action::SoftReboot, _) => {
                self.host.reboot = Some(RebootCall {
                    at: now,
                    refusal: error,
                })
            }
            (Action::StartHook { key, .. }, _) => {
                self.host.hook_error = error.map(|error| (key, error))
            }
            (Action::EndHook, Outcome::Done) => self.host.hook_error = None,
            (action, _) if action.is_host_write() => {
                self.host.write_error = error.map(|error| (error, now + HOST_RETRY));
            }

            // The cluster
            (Action::Refresh(read), Outcome::View(view)) => self.note_view(read, *view, now),
            (Action::Refresh(read), _) => {
                self.fresh.note_asked(read, now);
                self.disconnect(error.unwrap_or_default(), now);
            }
            (_, Outcome::Slot(slot)) => self.note_slot_write(slot, now),
            (action, Outcome::Node(node)) => self.note_node_write(&action, node, now),
            (_, Outcome::Evictions(answers)) => {
                self.fresh.cluster_asked_at = None;
                for (pod, answer) in answers {
                    self.drain.note_answer(pod, answer, self.jitter, now);
                }
            }
            (action, Outcome::Conflict) if !self.link.has_too_many_conflicts() => {
                self.note_conflict(&action, now)
            }
            _ => self.disconnect(
                error.unwrap_or_else(|| "writes keep meeting conflicts".into()),
                now,
            ),
        }
    }

    fn note_status(&mut self, status: Result<Images, String>, now: Uptime) {
        self.bootc.note_status(status, self.jitter, now);
        self.fresh.bootc_status = true;
    }

    fn note_view(&mut self, read: Read, view: View, now: Uptime) {
        self.fresh.note_asked(read, now);
        let has_node_or_pods = view.versions.node.is_some() || view.versions.pods.is_some();
        if view.versions.slots.is_some() {
            self.fresh.slots = true;
            self.queue.has_lost_race = false;
        }
        if let Some(minor) = view.server_version {
            self.link.server_version = Some((minor, now));
        }
        if let Read::All { .. } = read {
            let state = match view.refused {
                Some(_) => LinkState::Partial {
                    retry_at: self.reconnect_at(now),
                },
                None => LinkState::Up,
            };
            self.link.come_up(state, now);
        }
        self.view.replace(read, view);
        if has_node_or_pods {
            self.fresh.pods_after_cordon = self
                .view
                .node
                .as_ref()
                .is_some_and(|node| node.unschedulable);
        }
    }

    fn note_slot_write(&mut self, slot: Slot, now: Uptime) {
        if !slot.is_held() {
            self.queue
                .note_release(&slot, self.view.slot(&slot.name), self.jitter, now);
        } else if slot.committed.is_none() {
            // The budget has to be checked after the take.
            self.fresh.cluster_asked_at = None;
        }
        self.link.note_write();
        self.view.apply(Event::Slot(Change::to(slot)));
    }

    fn note_node_write(&mut self, action: &Action, node: NodeView, now: Uptime) {
        match action {
            Action::Report { .. } => self.link.reported_at = Some(now),
            // The reply has the Node, and a cordon changes nothing about the pools or the slots.
            Action::EditNode(NodeEdit {
                unschedulable: Some(true),
                ..
            }) => self.fresh.pods_after_cordon = false,
            _ => {
                self.fresh.cluster_asked_at = None;
                self.fresh.pods_after_cordon = false;
            }
        }
        self.link.node_refusal = None;
        self.link.note_write();
        self.view.apply(Event::Node(Change::to(node)));
    }

    fn note_conflict(&mut self, action: &Action, now: Uptime) {
        self.link.note_conflict();
        if let Action::WriteSlot(slot) = action
            && self
                .view
                .slot(&slot.name)
                .is_some_and(|known| !known.is_held())
        {
            self.queue.note_lost_race(self.jitter, now);
            // The winner may be this node's own earlier take, and the budget has to be checked
            // after that.
            self.fresh.cluster_asked_at = None;
        } else {
            self.link.state = LinkState::Stale;
        }
    }
}
