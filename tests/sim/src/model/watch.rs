//! Watches: in order within a kind, and in no order between kinds.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use rollout_api::{NodeView, PodView, Pool, Slot, Version};
use rollout_cycle::Scope;
use rollout_cycle::pod::Pod;
use rollout_plan::ledger::Stored;

use crate::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Nodes,
    Pools,
    Slots,
    Pods,
    Ledgers,
}

impl Kind {
    /// Those that an agent watches.
    pub const ALL: [Self; 4] = [Self::Nodes, Self::Pools, Self::Slots, Self::Pods];
}

#[derive(Clone, Debug)]
pub enum Object {
    Node(Rc<NodeView>),
    Pool(Rc<Pool>),
    Slot(Rc<Slot>),
    Pod(Rc<Pod>),
    /// A pod as the coordinator keeps it, by its id. `None` for one that it does not keep.
    PodView(i64, Option<Rc<PodView>>),
    OpenBudget,
    Ledger(Rc<Stored>),
}

impl Object {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Node(_) => Kind::Nodes,
            Self::Pool(_) => Kind::Pools,
            Self::Slot(_) => Kind::Slots,
            Self::Pod(_) | Self::PodView(..) | Self::OpenBudget => Kind::Pods,
            Self::Ledger(_) => Kind::Ledgers,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Notice {
    pub object: Object,
    pub deleted: bool,
}

/// What a watch of the slots selects.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub scope: Scope,
    /// The slots that a label may have selected so far. One that loses the label is reported as deleted.
    pub selected: BTreeSet<String>,
}

impl Selection {
    /// Whether the watch reports this change, and if so whether as a deletion.
    pub fn reports(&mut self, slot: &Slot, deleted: bool) -> Option<bool> {
        match &self.scope {
            Scope::One(name) => (slot.name == *name).then_some(deleted),
            Scope::Next(uid) if slot.next.as_ref() == Some(uid) => {
                self.selected.insert(slot.name.clone());
                Some(deleted)
            }
            Scope::Next(_) => self.selected.remove(&slot.name).then_some(true),
            Scope::All | Scope::Nothing => Some(deleted),
        }
    }

    fn passes(&mut self, notice: &mut Notice) -> bool {
        let Object::Slot(slot) = &notice.object else {
            return true;
        };
        self.reports(slot, notice.deleted)
            .map(|deleted| notice.deleted = deleted)
            .is_some()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Inbox {
    /// `None` for a kind that is not watched.
    queues: [Option<VecDeque<(Time, Notice)>>; 5],
    selection: Selection,
    stalled_until: [Time; 5],
    /// When the watcher finds out that its connections are dead.
    pub lost_at: Option<Time>,
}

impl Inbox {
    /// Watches from the version that has just been listed.
    pub fn open(&mut self, kind: Kind) {
        self.queues[kind as usize] = Some(VecDeque::new());
        if kind == Kind::Slots {
            self.selection = Selection::default();
        }
    }

    /// Until the slots are next listed.
    pub fn narrow<'a>(&mut self, scope: Scope, slots: impl Iterator<Item = &'a Rc<Slot>>) {
        let Some(queue) = self.queues[Kind::Slots as usize]
            .as_mut()
            .filter(|_| self.selection.scope != scope)
        else {
            return;
        };
        let queued = queue.iter().filter_map(|(_, it)| {
            if let Object::Slot(it) = &it.object {
                Some(&it.name)
            } else {
                None
            }
        });
        let labelled =
            slots.filter(|slot| slot.next.clone().map(Scope::Next).as_ref() == Some(&scope));
        let selected = labelled
            .map(|slot| slot.name.clone())
            .chain(queued.cloned())
            .collect();
        self.selection = Selection { scope, selected };
        queue.retain_mut(|(_, notice)| self.selection.passes(notice));
    }

    pub fn close(&mut self, kind: Kind) {
        self.queues[kind as usize] = None;
    }

    pub fn is_open(&self, kind: Kind) -> bool {
        self.queues[kind as usize].is_some()
    }

    pub fn stall(&mut self, kind: Kind, until: Time) {
        self.stalled_until[kind as usize] = until.max(self.stalled_until[kind as usize]);
    }

    pub fn is_stalled(&self, now: Time) -> bool {
        self.stalled_until.iter().any(|until| *until > now)
    }

    pub fn cut(&mut self, noticed_at: Time) {
        if self.queues.iter().any(Option::is_some) {
            (self.queues, self.lost_at) = (Default::default(), Some(noticed_at));
        }
    }

    pub fn push(&mut self, notice: &Notice, due: Time) {
        let (kind, mut notice) = (notice.object.kind() as usize, notice.clone());
        if let Some(queue) = self.queues[kind]
            .as_mut()
            .filter(|_| self.selection.passes(&mut notice))
        {
            queue.push_back((due.max(self.stalled_until[kind]), notice));
        }
    }

    pub fn pop(&mut self, now: Time) -> Option<Notice> {
        self.queues
            .iter_mut()
            .flatten()
            .find_map(|queue| queue.pop_front_if(|(due, _)| *due <= now))
            .map(|it| it.1)
    }

    /// The version of the oldest change that has yet to be delivered.
    pub fn oldest(&self) -> Option<Version> {
        let versions =
            self.queues
                .iter()
                .flatten()
                .filter_map(|queue| match &queue.front()?.1.object {
                    Object::Node(it) => Some(it.version),
                    Object::Pool(it) => Some(it.version),
                    Object::Slot(it) => Some(it.version),
                    Object::Ledger(it) => Some(it.version),
                    Object::Pod(_) | Object::PodView(..) | Object::OpenBudget => None,
                });
        versions.min()
    }

    pub fn next_due(&self) -> Option<Time> {
        self.queues
            .iter()
            .flatten()
            .filter_map(|queue| Some(queue.front()?.0))
            .chain(self.lost_at)
            .min()
    }
}
