//! Which workloads have fewer pods that are well than before, and for want of an updated node.

use std::time::Duration;

use jiff::Timestamp;
use rollout_api::pod::{PodState, steady_time};
use rollout_api::{NodeView, PodView, Settings};

use super::{Look, OnOldNodes, Share, Sighting};
use crate::Plan;
use crate::verdict::baseline::Before;
use crate::verdict::census::{Ailing, Count, usual_start};

pub struct Comparison<'r, 'a> {
    pub count: &'r Count<'a>,
    pub before: Before,
    pub settings: &'r Settings,
    /// The updated nodes that are Ready and may be scheduled, each after the time at which it passed
    /// Verify, the earliest first.
    pub returned: &'r [(Timestamp, &'a NodeView)],
    /// Some member is between its drain and the end of its Verify.
    pub is_any_in_cycle: bool,
    /// The last look at this workload raised a doubt, or kept one up.
    pub is_in_doubt: bool,
    pub now: Timestamp,
}

impl<'a> Comparison<'_, 'a> {
    /// Each half rules something out: a replica that only stands by, or has been added, leaves as
    /// many pods well as before, and a workload that was scaled down has no more that are not.
    fn is_short(&self) -> bool {
        self.count.well < self.before.well && self.count.unwell > self.before.unwell
    }

    /// The pods that are not well, without those that a drain has only just moved. Otherwise each
    /// drain would raise a doubt about a pod that was not well before either.
    fn lastingly_unwell(&self) -> usize {
        let count = self.count;
        let on_updated = count
            .ailing
            .iter()
            .filter(|ailing| ailing.young_until.is_none());
        let on_none = count.unscheduled.iter().filter(|pod| self.is_overdue(pod));
        on_updated.count() + on_none.count() + count.failing_on_old + count.slow_on_old
    }

    fn is_overdue(&self, pod: &PodView) -> bool {
        self.unusual_from(pod).is_some_and(|from| from <= self.now)
    }

    fn is_seen(&self) -> bool {
        !self.count.works_on.is_empty()
    }

    /// Whether its first pods on the target have only just been made.
    pub fn is_starting(&self) -> bool {
        let is_young = |ailing: &Ailing| ailing.young_until.is_some();
        self.is_short() && !self.is_seen() && self.count.ailing.iter().any(is_young)
    }

    /// `keeps_crashing` says whether a pod is on record for more than one crash.
    pub fn look(&self, keeps_crashing: impl Fn(&PodView) -> bool, plan: &mut Plan) -> Look {
        // Once a workload works on the target, one crash is over when its pod is Ready again.
        let counts = |ailing: &&Ailing| {
            let has_recovered = ailing.state == PodState::Recovering
                && self.is_seen()
                && !keeps_crashing(ailing.pod);
            ailing.young_until.is_none() && !has_recovered
        };
        let mut sighting = None;
        if self.is_short() {
            self.wake_for_changes(plan);
            let ailing = Vec::from_iter(self.count.ailing.iter().filter(counts));
            if self.lastingly_unwell() > self.before.unwell && !self.is_only_drained() {
                sighting = self.of_ailing(&ailing).or_else(|| self.of_unscheduled());
            }
        }
        let is_only_slow = sighting
            .as_ref()
            .is_some_and(|sighting| sighting.state == PodState::Starting);
        Look {
            sighting,
            on_old_nodes: self.on_old_nodes(is_only_slow),
            is_settled: !self.is_short() && self.is_seen(),
        }
    }

    /// A slow start on an old node excuses only a slow start.
    fn on_old_nodes(&self, is_only_slow: bool) -> OnOldNodes {
        let count = self.count;
        let failing = count.failing_on_old + if is_only_slow { count.slow_on_old } else { 0 };
        let newly_failing = failing.saturating_sub(self.before.unwell);
        OnOldNodes::of(
            Share(newly_failing, newly_failing + count.well_on_old),
            Share(
                count.ailing.len(),
                count.ailing.len() + count.works_on.len(),
            ),
        )
    }

    fn wake_for_changes(&self, plan: &mut Plan) {
        let steady = steady_time(self.settings.health.timeout);
        let of_ailing = self
            .count
            .ailing
            .iter()
            .filter_map(|ailing| match ailing.state {
                PodState::Recovering => ailing.pod.runs.steady_at(ailing.boot, steady),
                _ => ailing.young_until,
            });
        let of_unscheduled = self
            .count
            .unscheduled
            .iter()
            .filter_map(|pod| self.unusual_from(pod));
        for at in of_ailing.chain(of_unscheduled).filter(|at| *at > self.now) {
            plan.wake_at(at);
        }
    }

    fn of_ailing(&self, ailing: &[&Ailing]) -> Option<Sighting> {
        let worst = ailing.iter().max_by_key(|each| (each.state, each.pod.id))?;
        let starting = ailing
            .iter()
            .filter(|each| each.state == PodState::Starting);
        let allowed = starting
            .map(|each| each.pod.runs.allowed_start)
            .max()
            .filter(|_| worst.state == PodState::Starting);
        let took = ailing
            .iter()
            .map(|each| each.pod.runs.took_to_fail(each.boot));
        let mut starts = Vec::from_iter(ailing.iter().flat_map(|each| {
            let failed = each.pod.runs.failed_starts(each.boot);
            failed.map(|start| (each.pod.id, start))
        }));
        starts.sort_unstable();
        Some(Sighting {
            state: worst.state,
            nodes: ailing.iter().map(|each| each.node.name.clone()).collect(),
            what: self.what(&how(worst)),
            patience: self
                .settings
                .health
                .timeout
                .max(allowed.unwrap_or_default()),
            took: took.max().unwrap_or_default(),
            starts,
            well_on_updated: self.count.works_on.len(),
            is_unscheduled: false,
            awaits_restart: ailing.iter().all(|each| {
                let crash = each.pod.runs.crash(each.boot);
                crash.is_some_and(|crash| Some(crash.ended) < self.count.last_ready_on_neither)
            }),
            is_excused: false,
        })
    }

    /// A pod waits for a node in many a drain. It is in doubt if it still does when the node that it
    /// was waiting for is back.
    fn of_unscheduled(&self) -> Option<Sighting> {
        if !self.before.was_on_member {
            return None;
        }
        let is_overdue = |pod: &&&PodView| self.is_overdue(pod);
        let mut overdue = Vec::from_iter(self.count.unscheduled.iter().filter(is_overdue));
        overdue.sort_by_key(|pod| pod.id);
        let nodes = overdue.iter().filter_map(|pod| self.awaited_node(pod));
        let sighting = Sighting {
            state: PodState::Starting,
            nodes: nodes.map(|(_, node)| node.name.clone()).collect(),
            what: self.what("a pod fits on no node"),
            patience: self.settings.health.timeout,
            took: Duration::ZERO,
            starts: overdue.iter().map(|pod| (pod.id, 0)).collect(),
            well_on_updated: self.count.works_on.len(),
            is_unscheduled: true,
            awaits_restart: false,
            is_excused: false,
        };
        Some(sighting).filter(|_| !overdue.is_empty())
    }

    /// Whether only pods are missing that wait for a node to come back. A pod that fails is then one
    /// more than the workload had. So a drain raises no doubt, and it ends none either.
    fn is_only_drained(&self) -> bool {
        if !self.is_any_in_cycle || self.is_in_doubt {
            return false;
        }
        let last_return = self.returned.last().map(|(at, _)| *at);
        let is_later = |pod: &&&PodView| Some(pod.runs.created) > last_return;
        let in_mid_move = self.count.unscheduled.iter().filter(is_later).count();
        self.count.well + in_mid_move >= self.before.well
    }

    /// The first node to come back after the pod was made. If the workload runs there, the pod waits
    /// for something else, and a trial would take the return of an evicted sibling for a cure.
    fn awaited_node(&self, pod: &PodView) -> Option<&(Timestamp, &'a NodeView)> {
        let first = self
            .returned
            .partition_point(|(at, _)| *at < pod.runs.created);
        self.returned
            .get(first)
            .filter(|(_, node)| !self.count.works_on.contains(&node.name.as_str()))
    }

    fn unusual_from(&self, pod: &PodView) -> Option<Timestamp> {
        let (back_at, _) = self.awaited_node(pod)?;
        let wait = if self.is_seen() {
            usual_start(self.settings)
        } else {
            Duration::ZERO
        };
        // A time that is ahead comes from a wrong clock, and is no reason to wait.
        let from = if *back_at <= self.now {
            *back_at
        } else {
            pod.runs.created
        };
        from.checked_add(wait).ok()
    }

    fn what(&self, how: &str) -> String {
        format!(
            "{how}; healthy pods: {} now, {} before",
            self.count.well, self.before.well
        )
    }
}

fn how(
    Ailing {
        pod, state, boot, ..
    }: &Ailing,
) -> String {
    match (pod.runs.crash(*boot), &pod.runs.obstacle) {
        (_, Some(reason)) if pod.runs.is_rejected => {
            format!("the kubelet has turned a pod away with {reason}")
        }
        (Some(crash), _) => format!("a pod has exited with code {}", crash.code),
        (None, Some(reason)) => format!("a pod waits in {reason}"),
        (None, None) if *state == PodState::Starting => "a pod has not become Ready".into(),
        (None, None) => "a pod has stopped being Ready".into(),
    }
}
