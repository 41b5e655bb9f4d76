//! An operator who does what the pools' conditions and `explain` say, and knows nothing else but which images are good.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use rollout_api::names;
use rollout_api::status::UP_TO_DATE;
use rollout_plan::lookups::Answers;
use rollout_plan::words::Words;
use rollout_plan::{Cluster, Plan, assess};

use crate::check::asked;
use crate::milestone::Milestone;
use crate::model::machine::Power;
use crate::model::workload::Budget;
use crate::{Edit, Image, OTHER_POOL, Rule, Time, Violation, World, mins};

/// Longer than the deadlines of a simulated pool, so that each visit finds a status that has settled.
const BETWEEN_VISITS: Time = mins(12);
const VISITS: usize = 15;

impl World {
    /// Waits for the rollout to finish clean. Meanwhile the person takes the ways out that the status names.
    pub fn see_through(&mut self, pools: &[&'static str]) -> Result<(), Violation> {
        for visit in 0..VISITS {
            let next_visit = self.now + BETWEEN_VISITS;
            while self.step(next_visit)? {}
            if self.unjudged().is_none() {
                return Ok(());
            }
            for edit in
                Vec::from_iter((0..self.machines.len()).filter_map(|host| self.unasked(host)))
            {
                self.edit(edit);
            }
            for edit in Vec::from_iter(pools.iter().flat_map(|pool| self.ways_out(pool))) {
                // Leaving some out at first shows that the others work by themselves.
                if visit >= VISITS / 3 || !self.dice.chance(0.3) {
                    self.reached.add(Milestone::WayOut);
                    self.edit(edit);
                }
            }
        }
        for sentence in Vec::from_iter(pools.iter().flat_map(|pool| self.explained(pool))) {
            self.trace.add(self.now, || format!("EXPLAIN {sentence}"));
        }
        let unfinished = self.unjudged();
        self.require(unfinished.is_none(), Rule::Finishes, || {
            unfinished.unwrap_or_default()
        });
        self.violation.clone().map_or(Ok(()), Err)
    }

    /// Excuse: no status names a stopped agent, or a host that does not boot, from which no pool wants anything.
    fn unasked(&self, host: usize) -> Option<Edit> {
        let machine = &self.machines[host];
        let edit = if machine.witness.is_agent_stopped {
            Edit::StartAgent(host)
        } else if machine.power == Power::Off && machine.runs(Image::NeverBoots) {
            Edit::Repair(host)
        } else {
            return None;
        };
        let is_done = |pool: &rollout_api::Pool| {
            pool.status
                .condition(UP_TO_DATE)
                .is_some_and(|it| it.status == "True")
        };
        let mut own = self
            .api
            .pools
            .values()
            .filter(|pool| self.history.nodes[host].is_in(pool));
        own.all(|pool| is_done(pool)).then_some(edit)
    }

    /// Every wait of the pool with all its remedies, worked out as the plugin does it.
    pub fn explained(&self, name: &str) -> Vec<String> {
        let now = crate::clock(self.now, Default::default());
        let pools = self.api.pools.values();
        let answers =
            Vec::from_iter(pools.map(|pool| (pool.uid.as_str(), Answers::stored_in(pool, now))));
        let cluster = Cluster {
            pools: self.api.pools.values().map(AsRef::as_ref).collect(),
            nodes: self.api.nodes.iter().flatten().map(AsRef::as_ref).collect(),
            slots: self.api.slots.values().map(AsRef::as_ref).collect(),
            answers: answers
                .iter()
                .map(|(uid, answers)| (*uid, answers))
                .collect(),
            ..Cluster::default()
        };
        let assessments = assess(&cluster, now, &mut Plan::default());
        let mut sentences = Vec::new();
        for assessment in &assessments {
            if let Some(pool) = assessment.roster.pool.filter(|pool| pool.name == name) {
                let words = Words {
                    assessment,
                    pool,
                    has_plugin: false,
                };
                let waits = [
                    assessment.up_to_date(pool).why,
                    assessment.degraded(pool).why,
                ]
                .concat();
                sentences.extend(waits.iter().map(|wait| words.sentence(wait)));
            }
        }
        sentences
    }

    /// The messages of `UpToDate` and `Degraded`. A stop names one way out, and leaves the rest to `explain`.
    fn reading(&self, name: &str) -> Vec<String> {
        let pool = self.api.pools.get(name).into_iter();
        let conditions = pool.flat_map(|pool| &pool.status.conditions).take(2);
        let mut messages = Vec::from_iter(conditions.map(|condition| condition.message.clone()));
        if messages
            .first()
            .is_some_and(|message| message.starts_with("Stopped"))
        {
            messages.extend(self.explained(name));
        }
        messages
    }

    /// All that the status advises but a retry, for someone who does not know which images and hosts are good.
    pub fn advice(&self, name: &'static str) -> Vec<Edit> {
        let mut edits = self.ways_out(name);
        edits.retain(|edit| !matches!(edit, Edit::RetryPool(_) | Edit::SetImage(..)));
        for message in self.reading(name) {
            let gives_up = |host: &usize| {
                message.contains(&format!("annotate node n{host} {}", names::EXCLUDED))
            };
            edits.extend(
                (0..self.machines.len())
                    .filter(gives_up)
                    .map(|host| Edit::SetExcluded(host, true)),
            );
            let is_named = |image: &Image| message.contains(&format!("@{}", image.digest()));
            edits.extend(
                Image::ALL
                    .into_iter()
                    .filter(is_named)
                    .map(|image| Edit::SetImage(name, image)),
            );
        }
        edits
    }

    fn ways_out(&self, name: &'static str) -> Vec<Edit> {
        let Some(pool) = self.api.pools.get(name) else {
            return Vec::new();
        };
        let is_image_good = asked(pool).is_some_and(Image::is_good);
        let mut edits = Vec::new();
        let messages = self.reading(name);
        for sentence in messages.iter().flat_map(|message| message.split(". ")) {
            let says = |words: &str| sentence.contains(words);
            let words = || sentence.split([' ', ',', ';', '(', ')', ':']);
            let after = |marker: &str| {
                words()
                    .skip_while(|word| *word != marker)
                    .nth(1)
                    .map(str::to_owned)
            };
            // The namespace is also the plugin's name, which an earlier command may have.
            let lease = sentence
                .split_once(&format!("lease -n {} ", names::NAMESPACE))
                .and_then(|(_, rest)| rest.split(' ').next().map(str::to_owned));
            let mut take = |is_named: bool, edit: Option<Edit>| {
                edits.extend(edit.filter(|edit| is_named && !edits.contains(edit)));
            };
            let blames_image =
                says("set another image") || (says("remove the cause") && says("manifest unknown"));
            take(
                blames_image && !is_image_good,
                Some(Edit::SetImage(name, Image::Rescue)),
            );
            // A good image that has halted, or whose one failed node is dead, is not advised to go on.
            let is_stuck =
                says("set another image") && !says(names::RETRY) && !says(names::EXCLUDED);
            let other = if asked(pool) == Some(Image::Rescue) {
                Image::Fixed
            } else {
                Image::Rescue
            };
            take(is_stuck && is_image_good, Some(Edit::SetImage(name, other)));
            let only_node = sentence
                .split_once("at once after `kubectl annotate --overwrite node n")
                .and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
            take(
                says(names::RETRY),
                Some(only_node.map_or(Edit::RetryPool(name), Edit::RetryNode)),
            );
            take(says(names::RELEASE), lease.map(Edit::ReleaseLease));
            take(
                says("spec.rollout.paused"),
                Some(Edit::SetPaused(name, false)),
            );
            take(
                says("spec.rollout.maxUnavailable is 0"),
                Some(Edit::SetMaxUnavailable(name, IntOrString::Int(1))),
            );
            take(says("spec is invalid"), Some(Edit::SetValid(name, true)));
            take(says("spec.pullSecretRef"), Some(Edit::SetPullSecret(true)));
            take(
                says("there is no pool"),
                Some(Edit::RemoveDependencies(name)),
            );
            take(
                says("cannot be resolved") && says("manifest unknown"),
                Some(Edit::MoveTag(Image::Rescue)),
            );
            take(
                says(names::PAUSED),
                Some(Edit::SetPausedAnnotation(name, false)),
            );
            take(
                says(names::APPROVE),
                sentence
                    .split('\'')
                    .nth(1)
                    .map(|value| Edit::Approve(name, value.into())),
            );
            take(says("returns a series"), Some(Edit::SetGateFiring(false)));
            take(
                says("remove the field"),
                Some(Edit::SetNewerField(name, false)),
            );
            take(
                says("allowed_operations"),
                Some(Edit::SetOperation(name, None)),
            );
            take(
                says("signaturePolicy on composefs"),
                Some(Edit::SetSignatureRequired(name, false)),
            );
            take(says("allowed_repositories"), Some(Edit::RemoveImage(name)));
            for pool in [name, OTHER_POOL] {
                let may_pull = self.setup.policy.allowed_repositories.is_none();
                let same = if may_pull {
                    Edit::SetImage(pool, Image::Rescue)
                } else {
                    Edit::RemoveImage(pool)
                };
                take(says("dependsOn.sameImage"), Some(same));
            }
            take(
                says("change a selector") && name != crate::POOL,
                Some(Edit::DeletePool(name)),
            );
            take(
                (says("remove the cause") || says("waits for")) && says("disruption budget"),
                Some(Edit::SetBudget(Budget::Absent)),
            );
            take(
                says("is Block") || says("blockingPodSelectors"),
                after("pod").map(Edit::DeletePod),
            );
            for host in words().filter_map(|word| word.strip_prefix('n')?.parse::<usize>().ok()) {
                // Giving up any node would always finish the rollout, so it is kept for those that cannot be repaired.
                let is_dead = self.machines[host].power == Power::Dead;
                take(
                    says(names::EXCLUDED) && is_dead,
                    Some(Edit::SetExcluded(host, true)),
                );
                let is_named = |command: &str| says(&format!("kubectl {command} n{host}`"));
                take(
                    is_named("delete node") && is_dead,
                    Some(Edit::DeleteNode(host, Time::ZERO)),
                );
                take(is_named("uncordon"), Some(Edit::SetCordon(host, false)));
                take(
                    self.machines[host].witness.is_agent_stopped,
                    Some(Edit::StartAgent(host)),
                );
                take(says("On hold"), Some(Edit::SetHold(host, false)));
                let repairs =
                    (says("repair the node") || says("repair it") || says("reboot into it"))
                        && !is_dead;
                take(repairs, Some(Edit::Repair(host)));
                take(
                    repairs,
                    self.finished_on_bad_image(host)
                        .map(|pool| Edit::SetImage(pool, Image::Rescue)),
                );
            }
        }
        // This person would rather go on than go back.
        let undo = format!("`kubectl bootc-rollout undo {name}`");
        if edits.is_empty() && messages.iter().any(|message| message.contains(&undo)) {
            edits.push(Edit::Undo(name));
        }
        edits
    }

    /// The host's pool, if that is done with a bad image. It blames the image no more, and would undo a mere repair.
    fn finished_on_bad_image(&self, host: usize) -> Option<&'static str> {
        [crate::POOL, OTHER_POOL].into_iter().find(|name| {
            self.api.pools.get(*name).is_some_and(|pool| {
                let is_done = pool
                    .status
                    .condition(UP_TO_DATE)
                    .is_some_and(|it| it.status == "True");
                let is_bad = pool
                    .digest()
                    .and_then(Image::of)
                    .is_some_and(|image| !image.is_good());
                is_done && is_bad && self.history.nodes[host].is_in(pool)
            })
        })
    }
}
