//! How the coordinator sends one write: its premises first, and then the write itself.

use std::rc::Rc;

use rollout_plan::Write;

use super::Mishap;
use super::coordinator::{RETRY, Sent};
use crate::Time;
use crate::world::{Late, Task, World};

impl World {
    pub(super) fn send(&mut self, index: usize, mut write: Write) {
        let Some(coordinator) = &mut self.coordinators[index] else {
            return;
        };
        let mut replan_in = |delay: Time| {
            coordinator.wake = coordinator.wake.into_iter().chain([self.now + delay]).min()
        };
        if self.api.is_down {
            return replan_in(RETRY);
        }
        if let Write::Offer { premises, .. }
        | Write::Delete { premises, .. }
        | Write::Update { premises, .. }
        | Write::Ledger { premises, .. } = &mut write
            && let Some(premise) = premises.pop()
        {
            let pool = self.api.pools.get(&premise.pool).map(Rc::as_ref);
            let node = premise
                .node
                .as_ref()
                .and_then(|name| self.api.node_named(name));
            if !premise.holds(
                pool,
                node,
                self.api
                    .ledgers
                    .get(&premise.pool)
                    .map(|stored| stored.version),
            ) {
                return self.reached.add(crate::milestone::Milestone::FalsePremise);
            }
            return coordinator.writes.push_front(write);
        }
        let mishap = coordinator.mishap.take().or_else(|| self.dice.mishap());
        if mishap.is_some() {
            replan_in(RETRY);
        }
        let sent = Sent {
            write,
            nodes: coordinator
                .nodes
                .values()
                .map(|node| node.version)
                .collect(),
            heard: coordinator.heard,
        };
        let reply = match mishap {
            None => self.land_plan(index, &sent),
            Some(Mishap::RequestLost) => None,
            Some(Mishap::ReplyLost) => self.land_plan(index, &sent).and(None),
            Some(Mishap::LandsAfter(delay)) => {
                return self.schedule(Task::Land(Late::Coordinator(index, sent.into())), delay);
            }
        };
        if let (Some(notice), Some(coordinator)) = (reply, &mut self.coordinators[index]) {
            coordinator.keep(notice);
            coordinator.wake = Some(self.now);
        }
    }
}
