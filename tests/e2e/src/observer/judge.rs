//! The observer's verdict: a pure function of the sightings, in the order of their writes.

use std::collections::{BTreeMap, BTreeSet};

use super::sighting::{NodeState, PodState, Sighting, State};

/// What a test expects of a rollout. No cordon and no mark may be left behind in any.
#[derive(Clone, Debug)]
pub struct Rules {
    max_unavailable: usize,
    reboots: usize,
    reboots_of: BTreeMap<String, usize>,
    budget: Option<(String, usize)>,
    staying: BTreeSet<String>,
    outages: BTreeMap<String, usize>,
}

impl Rules {
    /// Each node is seen to reboot `count` times, and one node is out at a time.
    pub fn reboots(count: usize) -> Self {
        let (reboots_of, staying, outages) = Default::default();
        Self {
            max_unavailable: 1,
            reboots: count,
            reboots_of,
            budget: None,
            staying,
            outages,
        }
    }

    /// No node is even cordoned.
    pub fn untouched() -> Self {
        Self::reboots(0).max_unavailable(0)
    }

    pub fn max_unavailable(self, max_unavailable: usize) -> Self {
        Self {
            max_unavailable,
            ..self
        }
    }

    /// Another count for one node.
    pub fn reboots_of(mut self, node: &str, count: usize) -> Self {
        self.reboots_of.insert(node.into(), count);
        self
    }

    /// At least `min_available` pods with the label `app=NAME` are Ready, from the moment when that many first are.
    pub fn budget(self, name: &str, min_available: usize) -> Self {
        Self {
            budget: Some((name.into(), min_available)),
            ..self
        }
    }

    /// The pool lets the pods with the label `app=NAME` stay through a reboot.
    pub fn staying(mut self, name: &str) -> Self {
        self.staying.insert(name.into());
        self
    }

    /// The test itself has taken `node` down or off the network once. That excuses one more boot, drained or not. And
    /// as Ready then says nothing about the rollout, only cordons and evictions of Ready pods are held against it.
    pub fn outage(mut self, node: &str) -> Self {
        *self.outages.entry(node.into()).or_default() += 1;
        self
    }
}

struct NodeTrack<'a> {
    first: &'a NodeState,
    last: &'a NodeState,
    boots: BTreeSet<&'a String>,
    /// The images that it has run, in the order of their first boots.
    images: Vec<&'a str>,
    excuses: usize,
}

impl NodeTrack<'_> {
    /// Ailing pods stay on a node that goes back, and on one that goes forward again after a trial.
    fn may_keep_ailing_pods(&self, node: &NodeState) -> bool {
        let position = |image: &str| self.images.iter().position(|known| *known == image);
        let is_earlier =
            position(&node.target).is_some_and(|target| Some(target) < position(&node.image));
        is_earlier || node.phase == "RollingBack" || node.has_had_trial
    }
}

struct PodTrack<'a> {
    last: &'a PodState,
    was_ready: bool,
    /// After an outage, the scheduler may not know of a cordon. Such a pod can come after the agent's last check.
    passed_cordon: bool,
}

struct Judge<'a> {
    rules: &'a Rules,
    nodes: BTreeMap<&'a str, NodeTrack<'a>>,
    pods: BTreeMap<&'a str, PodTrack<'a>>,
    budget_was_met: bool,
    /// Pods that an outage made unready, and that were then evicted and not yet replaced. A budget's stale status may
    /// still count them, and while it says that the budget is met, Kubernetes lets them go without a charge.
    uncharged: usize,
    breaches: Vec<String>,
}

/// One sentence for each breach.
pub fn judge(rules: &Rules, sightings: &[Sighting]) -> Vec<String> {
    let (nodes, pods, breaches) = Default::default();
    let mut judge = Judge {
        rules,
        nodes,
        pods,
        budget_was_met: false,
        uncharged: 0,
        breaches,
    };
    for sighting in sightings {
        match &sighting.state {
            State::Node(node) => judge.see_node(node),
            State::Pod(pod) => judge.see_pod(&sighting.uid, pod, sighting.deleted),
        }
    }
    judge.conclude();
    judge.breaches
}

impl<'a> Judge<'a> {
    fn see_node(&mut self, node: &'a NodeState) {
        let name = &node.name;
        let pods = self
            .pods
            .values()
            .filter(|pod| !pod.passed_cordon)
            .map(|pod| pod.last);
        let left = pods.filter(|pod| {
            pod.node == *name && pod.evictable && !self.rules.staying.contains(&pod.app)
        });
        let excuses = self.rules.outages.get(name).copied().unwrap_or(0);
        let new = || NodeTrack {
            first: node,
            last: node,
            boots: node.boots.iter().collect(),
            images: Vec::new(),
            excuses,
        };
        let track = self.nodes.entry(name).or_insert_with(new);

        let known = track.boots.len();
        track.boots.extend(&node.boots);
        let has_rebooted = track.boots.len() > known;
        // By the time of the new boot, a pod that was cut off may be gone. So the announcement is judged too.
        let announces = node.phase == "Rebooting" && track.last.phase != "Rebooting";
        // The first word of a new boot may already be about what comes after it.
        let leaving = if announces { node } else { track.last };
        let left = left.filter(|pod| !(pod.ailing && track.may_keep_ailing_pods(leaving)));
        let left: Vec<_> = left.map(|pod| &pod.name).collect();
        let flaw = if !left.is_empty() {
            Some(format!("{name} rebooted with {left:?} still on it"))
        } else {
            (!track.last.cordoned).then(|| format!("{name} rebooted without a cordon"))
        };
        track.last = node;
        if !node.image.is_empty() && !track.images.contains(&node.image.as_str()) {
            track.images.push(&node.image);
        }
        match flaw.filter(|_| has_rebooted || announces) {
            Some(_) if !announces && track.excuses > 0 => track.excuses -= 1,
            Some(flaw) => self.object(flaw),
            None => {}
        }

        let is_out = |it: &&NodeTrack| {
            (it.last.cordoned && !it.first.cordoned)
                || (!it.last.ready && self.rules.outages.is_empty())
        };
        let out: Vec<_> = self
            .nodes
            .values()
            .filter(is_out)
            .map(|it| &it.last.name)
            .collect();
        if out.len() > self.rules.max_unavailable {
            self.object(format!(
                "{out:?} were out at once, where {} may be",
                self.rules.max_unavailable
            ));
        }
    }

    fn see_pod(&mut self, uid: &'a str, pod: &'a PodState, deleted: bool) {
        let before = self.pods.remove(uid);
        let was_ready = before.as_ref().is_some_and(|it| it.was_ready);
        let has_outage = !self.rules.outages.is_empty();
        let is_cordoned = self
            .nodes
            .get(pod.node.as_str())
            .is_some_and(|node| node.last.cordoned);
        let passed_cordon = before
            .as_ref()
            .map_or(has_outage && is_cordoned, |it| it.passed_cordon);
        if !deleted {
            self.pods.insert(
                uid,
                PodTrack {
                    last: pod,
                    was_ready: was_ready || pod.ready,
                    passed_cordon,
                },
            );
        }
        let Some((app, least)) = self
            .rules
            .budget
            .as_ref()
            .filter(|(app, _)| *app == pod.app)
        else {
            return;
        };
        let is_evicted =
            (pod.terminating || deleted) && before.is_some_and(|it| !it.last.terminating);
        if has_outage && is_evicted && was_ready && !pod.ready {
            self.uncharged += 1;
        } else if pod.ready && !was_ready && !pod.terminating {
            self.uncharged = self.uncharged.saturating_sub(1);
        }
        let is_ready = |it: &PodTrack| {
            if has_outage {
                it.was_ready
            } else {
                it.last.ready
            }
        };
        let available = self
            .pods
            .values()
            .filter(|it| it.last.app == *app && !it.last.terminating && is_ready(it));
        match available.count() + self.uncharged {
            count if count >= *least => self.budget_was_met = true,
            count if self.budget_was_met => {
                self.object(format!("{app} fell to {count} pods, and needs {least}"))
            }
            _ => {}
        }
    }

    fn conclude(&mut self) {
        if let Some((app, least)) = self.rules.budget.as_ref().filter(|_| !self.budget_was_met) {
            self.object(format!("{app} never had {least} pods"));
        }
        for (
            name,
            NodeTrack {
                first, last, boots, ..
            },
        ) in std::mem::take(&mut self.nodes)
        {
            let (seen, least) = (
                boots.len().saturating_sub(1),
                *self
                    .rules
                    .reboots_of
                    .get(name)
                    .unwrap_or(&self.rules.reboots),
            );
            if !(least..=least + self.rules.outages.get(name).unwrap_or(&0)).contains(&seen) {
                self.object(format!("{name} rebooted {seen} times, and not {least}"));
            }
            match (first.cordoned, last.cordoned) {
                (false, true) => self.object(format!("{name} was left cordoned")),
                (true, false) => self.object(format!("{name} lost the cordon that it had before")),
                _ => {}
            }
            if last.marks != first.marks {
                self.object(format!(
                    "{name} was left with {:?}, and had {:?}",
                    last.marks, first.marks
                ));
            }
        }
    }

    fn object(&mut self, breach: String) {
        if !self.breaches.contains(&breach) {
            self.breaches.push(breach);
        }
    }
}
