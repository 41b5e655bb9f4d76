//! A restore of the store, and what it excuses.

use std::collections::BTreeMap;
use std::rc::Rc;

use rollout_api::names;

use super::Rule;
use super::witness::TheirCordon;
use crate::World;
use crate::milestone::Milestone;
use crate::model::api::Api;
use crate::world::Task;

pub struct Backup {
    api: Api,
    /// What people had set on each Node.
    marks: Vec<(TheirCordon, BTreeMap<String, String>)>,
}

impl World {
    pub(crate) fn back_up(&mut self) {
        let marks = self.machines.iter().map(|it| {
            (
                it.witness.their_cordon,
                it.witness.their_annotations.clone(),
            )
        });
        self.backup = Some(Rc::new(Backup {
            api: self.api.clone(),
            marks: marks.collect(),
        }));
    }

    /// The API server is down meanwhile, so no write is on its way.
    pub(crate) fn restore(&mut self) {
        let Some(backup) = self.backup.clone() else {
            return;
        };
        self.agenda
            .retain(|(_, task)| !matches!(task, Task::Land(_)));
        self.api.restore(&backup.api);
        for (host, (cordon, annotations)) in backup.marks.iter().enumerate() {
            let marks = self
                .api
                .node(host)
                .and_then(|node| node.annotations.get(names::CORDON));
            let machine = &mut self.machines[host];
            let witness = &mut machine.witness;
            (witness.their_cordon, witness.their_annotations) = (*cordon, annotations.clone());
            // Excuse: a cordon that comes back does not make the agent run `after_uncordon` again.
            let is_out = marks.is_some_and(|marks| !marks.contains("Lifted"));
            witness.owes_hook &= witness.out || !is_out;
            witness.out = is_out;
            // Excuses: slots come and go as by a person's hand, and an earlier retry annotation looks like a new one.
            (witness.overridden, witness.retries) = (true, witness.retries + 1);
            // The kubelet posts its status afresh.
            machine.posted_in = machine.posted_in.wrapping_sub(1);
        }
        (self.history.verdicts, self.history.was_restored) = (Default::default(), true);
        self.reached.add(Milestone::Restore);
        self.witness_cluster();
        self.rouse_collector();
    }

    /// These rest on what the store says of the past: whose turn it was, and what people asked for.
    pub(super) fn is_excused_by_restore(&self, rule: Rule) -> bool {
        use Rule::*;
        self.history.was_restored
            && matches!(
                rule,
                ControlPlane | Order | Steps | Zones | Dependencies | Gates | Tags
            )
    }
}
