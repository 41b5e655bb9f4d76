//! Weighs what is worse now against the doubts on record.

use std::collections::BTreeSet;

use rollout_api::pod::{PodState, steady_time};
use rollout_api::status::{Stage, Subject};

use super::census::{self, Census};
use super::doubt::{Evidence, Moment, Record};
use super::places::{self, Place, Places};
use super::sightings::workloads::Comparison;
use super::sightings::{Look, Looks, OnOldNodes, nodes};
use super::{Facts, Pods, Progress, Verdict, trials};
use crate::health::Glance;
use crate::{Plan, evidence};

const MOST_DOUBTS: usize = 64;
/// These go on a Lease.
const MOST_FAILING_ELSEWHERE: usize = 8;

impl Verdict {
    pub(super) fn weigh(&mut self, facts: Facts, plan: &mut Plan) -> Glance {
        let Facts {
            roster,
            settings,
            now,
            ..
        } = facts;
        let has_begun = self.progress == Progress::Begun;
        let ordered_back = self
            .trial
            .as_ref()
            .filter(|trial| !trials::has_result(roster, trial));
        let ordered_back = ordered_back.map(|trial| trial.node.as_str());
        let places = places::of_all(
            roster,
            facts.nodes,
            &self.digest,
            facts.left_in_doubt,
            ordered_back,
        );
        let mut glance = Glance::default();
        let census = match facts.pods {
            Pods::Listed(pods) => Some(census::take(pods, roster, &places, settings, now)),
            Pods::Refused(why) => {
                glance.refusal = Some(why.into());
                // What was compared a moment ago has not become well by being out of sight.
                Some(Census::new()).filter(|_| !self.has_seen_pods)
            }
            Pods::Unknown => None,
        };
        glance.needs_pods = true;
        glance.lacks_pods = census.is_none();
        plan.wants_pods |= has_begun;
        if let (Some(census), None) = (&census, &glance.refusal) {
            self.has_seen_pods = true;
            let has_offered = !roster.held.is_empty()
                || roster
                    .free
                    .iter()
                    .chain(&roster.free_for_new_nodes)
                    .any(|slot| slot.revision.as_ref() == roster.revision());
            self.baseline.follow(census, has_offered, has_begun, now);
        }
        if !has_begun {
            self.baseline.note_marks(nodes::count_marks(
                roster.members.iter().map(|member| member.node),
            ));
            return glance;
        }

        self.take_results(roster, census.as_ref(), now);
        let mut looks = Looks::new();
        nodes::look(
            roster,
            &places,
            &self.baseline,
            &self.digest,
            settings,
            &mut looks,
        );
        if let Some(census) = &census {
            self.look_at_workloads(census, &places, facts, &mut looks, &mut glance, plan);
        }
        // Verify knows a node's own troubles, and DaemonSets.
        let elsewhere = looks.iter().filter(|(subject, look)| {
            look.on_old_nodes == OnOldNodes::FailsAlike
                && (subject.workload.is_none() || subject.name.starts_with("DaemonSet "))
        });
        glance.fails_elsewhere = elsewhere
            .map(|(subject, _)| subject.name.clone())
            .take(MOST_FAILING_ELSEWHERE)
            .collect();

        let has_no_room =
            self.follow_doubts(&looks, census.as_ref(), &places, facts, &mut glance, plan);
        self.tolerate(facts);
        self.doubts.sort_by(|one, other| {
            (one.doubt.stage, &one.doubt.subject).cmp(&(other.doubt.stage, &other.doubt.subject))
        });
        let is_out_of_trials = self.follow_trial(facts, plan);
        self.is_at_limit = is_out_of_trials || (has_no_room && self.open_doubts().next().is_none());
        self.follow_lenders(facts, plan);
        glance
    }

    fn look_at_workloads(
        &self,
        census: &Census,
        places: &Places,
        facts: Facts,
        looks: &mut Looks,
        glance: &mut Glance,
        plan: &mut Plan,
    ) {
        let in_service = places.values().filter(|(node, place)| {
            *place == Place::Updated && node.ready && !node.is_cordoned_by_others()
        });
        let verified = in_service.filter_map(|(node, _)| {
            let report = node
                .report
                .get()
                .filter(|report| evidence::has_verified(report, &self.digest))?;
            Some((report.verified_at?, *node))
        });
        let mut returned = Vec::from_iter(verified);
        returned.sort_by_key(|(at, node)| (*at, &node.name));
        let mut reports = facts
            .roster
            .members
            .iter()
            .filter_map(|member| member.node.report.get());
        let is_any_in_cycle = reports.any(|report| report.phase.is_disruptive());
        let (mut seen, mut all) = (0, 0);
        for (id, count) in census {
            let Some(before) = self.baseline.of(*id) else {
                continue;
            };
            all += i32::from(count.is_on_member);
            seen += i32::from(!count.works_on.is_empty());
            let record = self
                .doubts
                .iter()
                .find(|record| record.doubt.subject.workload == Some(*id));
            if count.unwell == 0 && record.is_none() {
                continue;
            }
            let comparison = Comparison {
                count,
                before,
                settings: facts.settings,
                returned: &returned,
                is_any_in_cycle,
                is_in_doubt: record.is_some_and(|record| record.is_showing),
                now: facts.now,
            };
            let look = comparison.look(
                |pod| record.is_some_and(|record| record.keeps_crashing(pod.id)),
                plan,
            );
            let is_excused = record.is_some_and(|record| {
                matches!(record.doubt.stage, Stage::Excused | Stage::FailsElsewhere)
            });
            if comparison.is_starting() && !is_excused {
                glance.starting.push(count.name.into());
            }
            looks.insert(
                Subject {
                    name: count.name.into(),
                    workload: Some(*id),
                },
                look,
            );
        }
        glance.starting.sort_unstable();
        glance.workloads = Some((seen, all)).filter(|_| glance.refusal.is_none());
    }

    /// Returns whether something that fails has found no room on record. What is only slow to start,
    /// and finds none, counts as starting.
    fn follow_doubts(
        &mut self,
        looks: &Looks,
        census: Option<&Census>,
        places: &Places,
        facts: Facts,
        glance: &mut Glance,
        plan: &mut Plan,
    ) -> bool {
        let Facts {
            roster,
            settings,
            now,
            ..
        } = facts;
        let mut has_no_room = false;
        for (subject, look) in looks {
            let Some(sighting) = look
                .sighting
                .as_ref()
                .filter(|_| look.on_old_nodes != OnOldNodes::FailsAlike)
            else {
                continue;
            };
            if self.doubts().any(|doubt| doubt.subject == *subject) {
                continue;
            }
            let is_failing = sighting.state > PodState::Starting;
            if self.make_room(is_failing) {
                self.doubts.push(Record::new(subject.clone(), now));
            } else if is_failing {
                has_no_room = true;
            } else {
                glance.starting.push(subject.name.clone());
            }
        }

        let is_updated = |name: &str| {
            roster
                .position(name)
                .and(places.get(name))
                .map(|(_, place)| *place == Place::Updated)
        };
        let away = self
            .trial
            .as_ref()
            .filter(|trial| trials::has_left(roster, trial));

        for record in &mut self.doubts {
            let subject = &record.doubt.subject;
            let on_trial = away
                .filter(|trial| trial.question(subject).is_some())
                .map(|trial| trial.node.as_str());
            let is_gone = subject
                .workload
                .zip(census)
                .is_some_and(|(id, census)| !census.contains_key(&id));
            let nothing = Look {
                is_settled: is_gone,
                ..Look::default()
            };
            // A conviction stands for as long as a failure does.
            if record.evidence == Evidence::Proven && facts.failed.is_empty() {
                record.evidence = Evidence::None;
            }
            if subject.workload.is_none() || census.is_some() {
                let moment = Moment {
                    now,
                    steady: steady_time(settings.health.timeout),
                    on_trial,
                    is_updated: &is_updated,
                };
                record.follow(looks.get(subject).unwrap_or(&nothing), moment, plan);
            }
        }
        self.doubts.retain(|record| {
            !record.is_stale(settings.rules.probation.max(settings.health.timeout), now)
        });
        has_no_room
    }

    /// So that no workload hides another, a doubt that has passed gives way to any, and one that is only
    /// starting to one that fails.
    fn make_room(&mut self, is_failing: bool) -> bool {
        if self.doubts.len() < MOST_DOUBTS {
            return true;
        }
        let gives_way = |record: &Record| {
            let is_slight = matches!(
                record.doubt.stage,
                Stage::Starting | Stage::FailsElsewhere | Stage::Tolerated
            );
            (record.is_expendable() && !record.doubt.nodes.is_empty())
                || (is_failing && is_slight && record.evidence == Evidence::None)
        };
        self.doubts
            .iter()
            .rposition(gives_way)
            .map(|index| self.doubts.remove(index))
            .is_some()
    }

    /// Among thousands of nodes, something is always wrong on some. A workload that has never worked
    /// on the target is not put down to that.
    fn tolerate(
        &mut self,
        Facts {
            roster,
            settings,
            failed,
            ..
        }: Facts,
    ) {
        let is_tolerable = |record: &Record| {
            let is_untried = matches!(
                record.doubt.stage,
                Stage::Starting | Stage::Recovering | Stage::Failing | Stage::AwaitingTrial
            );
            is_untried
                && record.evidence == Evidence::None
                && (record.doubt.subject.workload.is_none() || record.well_on_updated > 0)
        };
        let tolerable = self.doubts.iter().filter(|record| is_tolerable(record));
        let nodes = BTreeSet::from_iter(
            tolerable
                .flat_map(Record::nodes_now)
                .chain(failed.iter().copied()),
        );
        if nodes.len() > failed.len() && settings.rules.tolerates(nodes.len(), roster.turns()) {
            for record in self.doubts.iter_mut().filter(|record| is_tolerable(record)) {
                record.doubt.stage = Stage::Tolerated;
            }
        }
    }
}
