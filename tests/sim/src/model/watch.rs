//! Watches: in order within a kind, and in no order between kinds.

use std::collections::VecDeque;
use std::rc::Rc;

use rollout_api::{NodeView, Pool, Slot, Version};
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
    OpenBudget,
    Ledger(Rc<Stored>),
}

impl Object {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Node(_) => Kind::Nodes,
            Self::Pool(_) => Kind::Pools,
            Self::Slot(_) => Kind::Slots,
            Self::Pod(_) | Self::OpenBudget => Kind::Pods,
            Self::Ledger(_) => Kind::Ledgers,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Notice {
    pub object: Object,
    pub deleted: bool,
}

impl Notice {
    fn passes(&self, only_slot: Option<&String>) -> bool {
        !matches!((&self.object, only_slot), (Object::Slot(slot), Some(name)) if slot.name != *name)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Inbox {
    /// `None` for a kind that is not watched.
    queues: [Option<VecDeque<(Time, Notice)>>; 5],
    only_slot: Option<String>,
    stalled_until: [Time; 5],
    /// When the watcher finds out that its connections are dead.
    pub lost_at: Option<Time>,
}

impl Inbox {
    /// Watches from the version that has just been listed.
    pub fn open(&mut self, kind: Kind) {
        self.queues[kind as usize] = Some(VecDeque::new());
        self.only_slot.take_if(|_| kind == Kind::Slots);
    }

    /// Until the slots are next listed.
    pub fn narrow(&mut self, only_slot: Option<String>) {
        self.only_slot = only_slot;
        let only_slot = self.only_slot.as_ref();
        self.queues[Kind::Slots as usize].iter_mut().for_each(|queue| queue.retain(|(_, it)| it.passes(only_slot)));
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
        let kind = notice.object.kind() as usize;
        if let Some(queue) = self.queues[kind].as_mut().filter(|_| notice.passes(self.only_slot.as_ref())) {
            queue.push_back((due.max(self.stalled_until[kind]), notice.clone()));
        }
    }

    pub fn pop(&mut self, now: Time) -> Option<Notice> {
        self.queues.iter_mut().flatten().find_map(|queue| queue.pop_front_if(|(due, _)| *due <= now)).map(|it| it.1)
    }

    /// The version of the oldest change that has yet to be delivered.
    pub fn oldest(&self) -> Option<Version> {
        let versions = self.queues.iter().flatten().filter_map(|queue| match &queue.front()?.1.object {
            Object::Node(it) => Some(it.version),
            Object::Pool(it) => Some(it.version),
            Object::Slot(it) => Some(it.version),
            Object::Ledger(it) => Some(it.version),
            Object::Pod(_) | Object::OpenBudget => None,
        });
        versions.min()
    }

    pub fn next_due(&self) -> Option<Time> {
        self.queues.iter().flatten().filter_map(|queue| Some(queue.front()?.0)).chain(self.lost_at).min()
    }
}
