//! What a coordinator's write does when it reaches the API server.

use super::coordinator::Sent;
use crate::model::watch::{Notice, Object};
use crate::world::{Actor, World};
use rollout_api::{Slot, names};
use rollout_plan::Write;
use rollout_plan::ledger::Stored;
use std::collections::BTreeMap;
use std::rc::Rc;

impl World {
    pub(crate) fn land_plan(&mut self, index: usize, sent: &Sent) -> Option<Notice> {
        let by = Actor::Coordinator(index);
        let slot_notice = |slot: Rc<Slot>| Notice {
            deleted: slot.terminating && !slot.protected,
            object: Object::Slot(slot),
        };
        let opens = opened_by(&sent.write, &self.api.slots).map(|slot| slot.name.clone());
        let new_terms = match &sent.write {
            Write::Update { slot, .. } => self
                .api
                .slots
                .get(&slot.name)
                .filter(|old| old.terms != slot.terms)
                .cloned(),
            _ => None,
        };
        let reply = match &sent.write {
            Write::Offer { slot, .. } => self.create_slot(slot, by).map(slot_notice),
            Write::Update { slot, .. } => self.patch_slot(slot, by).map(slot_notice),
            Write::Delete { name, version, .. } => {
                let slot = self
                    .api
                    .slots
                    .get(name)
                    .filter(|slot| slot.version == *version)
                    .cloned();
                slot.map(|slot| {
                    self.change_slot(name, by, |slot| slot.terminating = true);
                    Notice {
                        object: Object::Slot(slot),
                        deleted: true,
                    }
                })
            }
            Write::Taint { node, pool } => {
                let host = self
                    .machines
                    .iter()
                    .position(|machine| machine.name == *node);
                let node = host.and_then(|host| {
                    self.change_node(host, |node| node.has_pending_taint = pool.is_some())
                });
                node.map(|node| Notice {
                    object: Object::Node(node),
                    deleted: false,
                })
            }
            Write::Admit { uid, news, .. } => {
                let is_meant = |host: &usize| {
                    let node = self.api.node(*host);
                    node.is_some_and(|node| node.uid == *uid && node.is_new())
                };
                let host = (0..self.machines.len()).find(is_meant);
                let node = host.and_then(|host| {
                    self.machines[host].admitted = Some(news.message.clone());
                    self.change_node(host, |node| node.taints.retain(|key| key != names::NEW))
                });
                node.map(|node| Notice {
                    object: Object::Node(node),
                    deleted: false,
                })
            }
            Write::Ledger {
                pool, ledger, over, ..
            } => {
                let is_current = self.api.ledgers.get(pool).map(|it| it.version)
                    == over.as_ref().map(|it| it.version);
                is_current.then(|| {
                    self.witness_ledger(pool, ledger);
                    let (version, ledger) = (self.api.next_version(), Ok(ledger.clone()));
                    let stored = Rc::new(Stored {
                        pool: pool.clone(),
                        version,
                        ledger,
                    });
                    self.api.ledgers.insert(pool.clone(), stored.clone());
                    self.publish(Object::Ledger(stored.clone()), false, None);
                    Notice {
                        object: Object::Ledger(stored),
                        deleted: false,
                    }
                })
            }
            Write::Status {
                pool,
                version,
                status,
                ..
            } => {
                let pool = self
                    .api
                    .pools
                    .get(pool)
                    .filter(|pool| pool.version == *version)
                    .cloned();
                pool.map(|pool| {
                    self.check_progress(&pool, status, sent.heard);
                    let pool =
                        self.store_pool(Rc::unwrap_or_clone(pool).with_status((**status).clone()));
                    self.check_status(&pool, &sent.nodes, sent.heard);
                    Notice {
                        object: Object::Pool(pool),
                        deleted: false,
                    }
                })
            }
        };
        self.history.opened.extend(
            opens
                .filter(|_| reply.is_some())
                .map(|name| (name, sent.heard)),
        );
        // An offer rests on what the coordinator that set its terms had heard, too.
        if let Some(heard) = new_terms
            .filter(|_| reply.is_some())
            .and_then(|it| self.history.opened.get_mut(&it.name))
        {
            *heard = sent.heard.min(*heard);
        }
        self.note_write(by, &sent.write, reply.is_some());
        reply
    }
}

/// The slot that `write` puts on offer: a new one, one for another revision, or one that its holder may use again.
pub(super) fn opened_by<'a>(
    write: &'a Write,
    slots: &BTreeMap<String, Rc<Slot>>,
) -> Option<&'a Slot> {
    let is_news = |new: &Slot, old: &Slot| {
        old.withdrawn.is_some()
            || old.revision != new.revision
            || (old.degraded.is_some() && new.degraded.is_none())
    };
    let slot = match write {
        Write::Offer { slot, .. } => slot,
        Write::Update { slot, .. }
            if slots.get(&slot.name).is_some_and(|old| is_news(slot, old)) =>
        {
            slot
        }
        _ => return None,
    };
    slot.withdrawn.is_none().then_some(slot)
}
