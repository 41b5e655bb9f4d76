//! What a doubt stops, when an image counts as judged, and that a bad one gets no further.

use rollout_api::status::{Effect, READY, STALLED};
use rollout_api::{Phase, Pool, PoolStatus, Slot, Version};

use super::Rule;
use crate::milestone::Milestone;
use crate::model::workload::{App, Placed};
use crate::{POOL, Violation, World, mins};

impl World {
    /// Of a coordinator that has seen everything, and has nothing left to write.
    pub(crate) fn check_doubts(&mut self, wants_pods: bool) {
        let mut is_rolling_out = false;
        for pool in Vec::from_iter(self.api.pools.values().cloned()) {
            let ledger = self
                .api
                .ledgers
                .get(&pool.name)
                .and_then(|stored| stored.ledger.as_ref().ok());
            let verdict = ledger.and_then(|ledger| ledger.verdict(&pool));
            is_rolling_out |= verdict.is_some_and(|verdict| verdict.is_pending());

            let slots = || {
                self.api
                    .slots
                    .values()
                    .filter(|slot| slot.pool == pool.name)
            };
            let leads_forward =
                |slot: &Slot| slot.is_usable_for(&pool) && slot.terms.trial.is_none();
            let is_failing = verdict.is_some_and(|verdict| verdict.effect() == Effect::Withdraws);
            let must_stop = is_failing || self.shows_harm(&pool);
            let is_stopped = !slots().any(|slot| leads_forward(slot) && slot.committed.is_none());

            // A slot that is lent serves only for the way back.
            let lenders = verdict.into_iter().flat_map(|verdict| &verdict.lenders);
            let is_member = |name: &&String| {
                let host = self
                    .machines
                    .iter()
                    .position(|machine| machine.name == **name);
                host.is_some_and(|host| self.history.nodes[host].is_in(&pool))
            };
            let lent = lenders
                .filter(is_member)
                .filter(|name| !slots().any(|slot| slot.is_held_by(name)))
                .count();
            let free = slots()
                .filter(|slot| leads_forward(slot) && !slot.is_held() && !slot.is_outside_budget())
                .count();
            let held = slots()
                .filter(|slot| slot.is_held() && !slot.is_outside_budget())
                .count();
            let is_within = free <= super::witness::allowed(&pool).saturating_sub(held + lent);

            let name = &pool.name;
            self.require(is_stopped || !must_stop, Rule::Doubts, || {
                format!("pool {name} lets a node go on, though something fails on its image")
            });
            self.require(is_within, Rule::Budget, || {
                format!("pool {name} hands on a slot that was lent")
            });
        }
        self.require(is_rolling_out || !wants_pods, Rule::Doubts, || {
            "the coordinator watches all pods while nothing rolls out".into()
        });
    }

    /// By the model alone: the image keeps a pod from running on a node that is through with its update.
    fn shows_harm(&self, pool: &Pool) -> bool {
        let is_harmed = |placed: &Placed| {
            let report = self
                .api
                .node(placed.host)
                .and_then(|node| node.report.get());
            let is_stuck = placed
                .pod
                .runs
                .as_ref()
                .is_some_and(|runs| runs.obstacle.is_some());
            let machine = &self.machines[placed.host];
            placed.app.is_fragile()
                && placed.is_wanted()
                && is_stuck
                && machine.runs(self.setup.tag)
                && report.is_some_and(|report| report.phase == Phase::UpToDate)
        };
        self.history.is_image_at_fault
            && pool.undone().is_none()
            && self.api.workload.pods.iter().any(is_harmed)
    }

    /// Of a status that is about to replace that of `pool`, from a plan that had seen the changes up to `heard`.
    pub(super) fn check_judged(&mut self, pool: &Pool, new: &PoolStatus, heard: Version) {
        let target = pool.digest().filter(|_| new.undone.is_none());
        let is_of_target =
            |digest: &String| target.is_some_and(|target| *digest == target.to_string());
        let Some(verdict) = new
            .verdict
            .as_ref()
            .filter(|verdict| is_of_target(&verdict.digest))
        else {
            return;
        };
        let name = &pool.name;
        let is_ready = new
            .condition(READY)
            .is_some_and(|ready| ready.status == "True");
        let has_doubt = verdict.doubts.iter().any(|doubt| doubt.stage.is_open());
        self.require(
            !is_ready || (verdict.judged && !has_doubt),
            Rule::Judged,
            || format!("pool {name} is Ready before its image is judged"),
        );
        if !verdict.judged || pool.verdict().is_some_and(|old| old.judged) {
            return;
        }
        self.reached.add(Milestone::Judged);
        // Excuse: the probation is timed by the coordinator's clock.
        let (Ok(settings), false) = (&pool.settings, self.history.had_wrong_clock) else {
            return;
        };
        for host in self.live_members(pool) {
            // Excuse: of a probation from before the pool came back to the image, only the node's clock tells.
            if pool.verdict().is_none() && self.machines[host].skew.0.is_negative() {
                continue;
            }
            let is_in_probation =
                self.machines[host]
                    .witness
                    .verified
                    .is_some_and(|(image, at, version)| {
                        let is_of_this_pool =
                            self.history.nodes[host].moved < version && version < heard;
                        // The probation began a moment before its record was saved.
                        let ends = at + settings.rules.probation - crate::secs(1);
                        Some(image.digest()) == target && is_of_this_pool && self.now < ends
                    });
            self.require_of(
                host,
                !is_in_probation,
                Rule::Judged,
                "is in probation, and its image is judged",
            );
        }
    }

    /// The image breaks the application, and nothing else goes wrong for long. With no person's help,
    /// the pool has to stop and the application to be whole again.
    pub(crate) fn check_stops_by_itself(&mut self) -> Result<(), Violation> {
        let holds = |world: &Self, kind: &str| {
            let condition = world.api.pools[POOL].status.condition(kind);
            condition.is_some_and(|condition| condition.status == "True")
        };
        let is_mended = |world: &Self| {
            let is_harmed = |placed: &Placed| {
                placed.app.is_fragile()
                    && placed.is_wanted()
                    && world.machines[placed.host].runs(world.setup.tag)
            };
            let workload = &world.api.workload;
            workload.is_whole(App::is_fragile)
                && !workload.pods.iter().any(is_harmed)
                && world.machines.iter().all(|machine| !machine.witness.out)
        };
        let is_over =
            |world: &Self| holds(world, READY) || (holds(world, STALLED) && is_mended(world));
        let is_over = self.run_until(mins(180), is_over)?;
        self.require(!holds(self, READY), Rule::Judged, || {
            "a bad image is judged to be good".into()
        });
        self.require(is_over, Rule::Doubts, || {
            "a bad image has not been stopped and taken back".into()
        });
        self.reached.add(Milestone::BadImageStopped);
        self.history.is_image_at_fault = false;
        self.see_through(&[POOL])
    }
}
