//! Checks on where an undo would lead, and on when one happens.

use super::Rule;
use super::asked;
use crate::milestone::Milestone;
use crate::{Image, World};
use rollout_api::crd::{FailurePolicy, OnHalt};
use rollout_api::status::Rollout;
use rollout_api::{Phase, Pool, PoolStatus, names};

impl World {
    pub(super) fn check_last_good(&mut self, pool: &Pool, target: Image) {
        let (name, members) = (&pool.name, self.live_members(pool));
        let is_well = |host: &usize| {
            let (machine, report) = (
                &self.machines[*host],
                self.api.node(*host).and_then(|it| it.report.get()),
            );
            let is_said = report.is_some_and(|it| {
                it.phase == Phase::UpToDate && it.revision.as_ref() == pool.revision()
            });
            machine.runs(target)
                && !machine.witness.out
                && is_said
                && self.is_seen_in_service(*host)
        };
        // An image that the pool leaves in doubt is not its last good one.
        let is_judged = pool.verdict().is_none_or(|verdict| verdict.judged);
        let is_calm =
            is_judged && pool.status.degraded_count == 0 && pool.status.updating_count == 0;
        let is_counted =
            usize::try_from(pool.status.updated_count).is_ok_and(|count| count >= members.len());
        let has_all = !members.is_empty() && members.iter().all(is_well) && is_calm && is_counted;
        let way_back = pool
            .status
            .last_good_digest
            .as_ref()
            .and_then(|it| Image::of(&it.parse().ok()?));
        let halt =
            way_back.and_then(|image| self.history.verdicts.halts.get(&(name.clone(), image)));
        let is_sound = way_back != asked(pool) && halt.is_none();
        self.require(is_sound, Rule::Undo, || {
            format!("undo would take pool {name} to its target, or to a halted image")
        });
        let verdicts = &mut self.history.verdicts;
        verdicts
            .all_ran_well
            .extend(has_all.then(|| ((name.clone(), target), self.api.version)));

        let good = verdicts.all_ran_well.iter().filter(|(key, _)| {
            key.0 == *name && Some(key.1) != asked(pool) && !verdicts.ever_halted.contains(key)
        });
        let Some(((_, newest), at)) = good.max_by_key(|(_, at)| **at) else {
            return;
        };
        let ran_at =
            way_back.and_then(|image| verdicts.all_ran.get(&(name.clone(), image.content())));
        let has_run_since = |host: &usize| {
            let (image, machine) = (way_back.map(Image::content), &self.machines[*host]);
            let left = image.and_then(|image| self.history.nodes[*host].left.get(&image));
            image == Some(machine.bootc.booted.content()) || left.is_some_and(|left| left > at)
        };
        let is_right = way_back.map(Image::content) == Some(newest.content())
            || ran_at.is_some_and(|ran_at| ran_at > at)
            || (!members.is_empty() && members.iter().all(has_run_since));
        let what = format!(
            "undo would take pool {name} to {way_back:?}, though all its live nodes ran {newest:?} later"
        );
        self.reached.add_if(
            members.len() < pool.status.members(),
            Milestone::GoodWithANodeDown,
        );
        self.require(is_right, Rule::Undo, || what);
    }

    /// After each change in the cluster.
    pub(super) fn witness_better_hosts(&mut self) {
        if self.setup.spec.rollout.on_halt != Some(OnHalt::Undo) {
            return;
        }
        for (host, machine) in self.machines.iter().enumerate() {
            if let Some(node) = self.api.node(host).filter(|node| node.ready) {
                let failed = node
                    .report
                    .get()
                    .into_iter()
                    .flat_map(|report| &report.failed);
                let failed = failed.filter_map(Image::of).map(Image::content);
                let tried = self.history.nodes[host]
                    .left
                    .keys()
                    .chain(&machine.witness.ever_failed);
                let left = Vec::from_iter(
                    tried
                        .copied()
                        .chain(failed)
                        .filter(|image| !machine.runs(*image)),
                );
                self.history.left_for_better.extend(left);
            }
        }
    }

    /// Of a status that is about to replace that of `pool`.
    pub(super) fn check_undo(&mut self, pool: &Pool, new: &PoolStatus) {
        let Some(undone) = new
            .undone
            .as_ref()
            .filter(|_| new.undone != pool.status.undone)
        else {
            return;
        };
        let spec = &self.api.specs[&pool.name];
        let is_asked = spec.rollout.on_halt == Some(OnHalt::Undo)
            && spec.health.failure_policy == FailurePolicy::Rollback;
        let is_first = pool
            .undone()
            .is_none_or(|earlier| earlier.to != undone.from);
        let request = self.api.metadata[&pool.name]
            .annotations
            .as_ref()
            .and_then(|all| all.get(names::UNDO));
        let left = undone.from.parse().ok().as_ref().and_then(Image::of);
        let was_better =
            left.is_some_and(|image| self.history.left_for_better.contains(&image.content()));
        let failures = || new.history.iter().flat_map(|rollout| &rollout.failed);
        let has_gate_failed = failures().any(|failed| failed.node.starts_with("gate/"));
        // A person's undo outweighs any verdict, also when the pool is set to that image again.
        let is_left = |rollout: &&Rollout| rollout.digest.as_ref() == Some(&undone.from);
        let mut failures_on_it = new
            .history
            .iter()
            .filter(is_left)
            .flat_map(|rollout| &rollout.failed);
        let was_undone = failures_on_it.any(|failed| failed.reason == "Undone");
        let was_judged = pool
            .verdict()
            .is_some_and(|verdict| verdict.judged && verdict.digest == undone.from)
            // A verdict on an empty pool does not cover a member that has yet to report to it.
            && pool.status.updated_count + pool.status.degraded_count > 0;
        let is_due = is_asked && (was_undone || ((was_better || has_gate_failed) && !was_judged));
        let is_right = match &undone.request {
            Some(_) => request.is_some_and(|text| {
                text.starts_with(&format!("{} from {} ", undone.to, undone.reference))
            }),
            None => is_due && is_first && Some(&undone.to) == new.last_good_digest.as_ref(),
        };
        self.reached.add(if undone.request.is_some() {
            Milestone::UndoneByAPerson
        } else {
            Milestone::Undone
        });
        self.require(is_right, Rule::Undo, || {
            format!("pool {} goes back by itself, and should not", pool.name)
        });
        self.history.undone_to.extend(
            undone
                .to
                .parse()
                .ok()
                .as_ref()
                .and_then(Image::of)
                .map(|it| (pool.name.clone(), it)),
        );
    }
}
