//! The whole simulation, and the agenda that moves it.

use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use rollout_cycle::Action;

use crate::check::{Backup, History};
use crate::drivers::coordinator::{Coordinator, Sent};
use crate::milestone::Reached;
use crate::model::api::Api;
use crate::model::machine::{Machine, Trouble};
use crate::model::outside::Outside;
use crate::setup::Dice;
use crate::trace::Trace;
use crate::{Setup, Time, Violation, secs};

#[derive(Clone)]
pub struct World {
    pub now: Time,
    pub api: Api,
    pub machines: Vec<Machine>,
    pub outside: Outside,
    pub reached: Reached,
    pub(crate) history: History,
    pub(crate) backup: Option<Rc<Backup>>,
    pub(crate) coordinators: [Option<Coordinator>; 2],
    /// Latest first. Tasks of the same moment run in the order in which they were added.
    pub(crate) agenda: Vec<(Time, Task)>,
    pub(crate) setup: Rc<Setup>,
    pub(crate) dice: Dice,
    pub(crate) trace: Trace,
    pub(crate) violation: Option<Violation>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Task {
    Agent(usize),
    Coordinator(usize),
    Land(Late),
    StartAgent(usize),
    StartCoordinator(usize),
    EndSwitch(usize),
    EndHook(usize),
    PowerOff(usize),
    Boot(usize),
    GuardTimer(usize),
    Fade(usize),
    /// The trouble ends, and everything on the host looks again.
    Recover(usize, Option<Trouble>),
    Kubelet(usize),
    Scheduler,
    Collector,
    StartApi,
}

/// A write whose sender has given up on it.
#[derive(Clone, Debug, PartialEq)]
pub enum Late {
    Agent(usize, Rc<Action>),
    Coordinator(usize, Rc<Sent>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Actor {
    Agent(usize),
    Coordinator(usize),
    Kubernetes,
    Person,
}

/// What a clock that is wrong by `skew` shows at `time`.
pub fn clock(time: Time, skew: SignedDuration) -> Timestamp {
    /// A Friday, at 08:00 UTC.
    const START: Timestamp = Timestamp::constant(1_800_000_000, 0);
    START + time + skew
}

impl World {
    /// A task is on the agenda once, at the earliest time that was asked for.
    pub(crate) fn schedule(&mut self, task: Task, delay: Time) {
        let at = self.now + delay;
        if let Some(index) = self.agenda.iter().position(|(_, other)| *other == task) {
            if self.agenda[index].0 <= at {
                return;
            }
            self.agenda.remove(index);
        }
        let index = self.agenda.partition_point(|(other, _)| *other > at);
        self.agenda.insert(index, (at, task));
    }

    pub(crate) fn cancel(&mut self, task: &Task) {
        self.agenda.retain(|(_, other)| other != task);
    }

    pub(crate) fn rouse_kubelet(&mut self, host: usize) {
        let delay = self.dice.around(secs(1));
        self.schedule(Task::Kubelet(host), delay);
    }

    pub(crate) fn rouse_scheduler(&mut self) {
        if !self.api.workload.pending.is_empty() {
            let latency = self.dice.latency();
            self.schedule(Task::Scheduler, latency);
        }
    }

    pub(crate) fn rouse_collector(&mut self) {
        let delay = self.dice.around(secs(2));
        self.schedule(Task::Collector, delay);
    }

    /// Runs the next task, unless it comes after `limit`. Then time moves to `limit`, and the answer is false.
    pub fn step(&mut self, limit: Time) -> Result<bool, Violation> {
        let task = self.agenda.pop_if(|(at, _)| *at <= limit);
        self.now = task.as_ref().map_or(limit, |(at, _)| *at).max(self.now);
        let has_run = task.map(|(_, task)| self.run(task)).is_some();
        self.violation.clone().map_or(Ok(has_run), Err)
    }

    /// Whether `is_met` came true within `patience`.
    pub fn run_until(
        &mut self,
        patience: Time,
        is_met: impl Fn(&Self) -> bool,
    ) -> Result<bool, Violation> {
        let limit = self.now + patience;
        while !is_met(self) {
            if !self.step(limit)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(crate) fn run(&mut self, task: Task) {
        match task {
            Task::Agent(host) => self.step_agent(host),
            Task::Coordinator(index) => self.step_coordinator(index),
            Task::Land(Late::Agent(host, action)) => self.land_unseen(host, &action),
            Task::Land(Late::Coordinator(index, sent)) => drop(self.land_plan(index, &sent)),
            Task::StartAgent(host) => self.start_agent(host),
            Task::StartCoordinator(index) => self.start_coordinator(index),
            Task::EndSwitch(host) => self.end_switch(host, true),
            Task::GuardTimer(host) => self.fire_timer(host),
            Task::Fade(host) => self.fade(host),
            Task::EndHook(host) => self.end_hook(host),
            Task::PowerOff(host) => {
                let down_for = self.dice.around(secs(30));
                self.power_off(host, true, down_for);
            }
            Task::Boot(host) => {
                self.boot(host);
                let machine = &self.machines[host];
                self.trace.add(self.now, || {
                    format!(
                        "n{host} is {:?} with {:?}",
                        machine.power, machine.bootc.booted
                    )
                });
            }
            Task::Recover(host, trouble) => {
                self.machines[host]
                    .troubles
                    .retain(|other| Some(*other) != trouble);
                self.trace
                    .add(self.now, || format!("n{host} is over {trouble:?}"));
                self.rouse_agent(host);
                self.rouse_kubelet(host);
            }
            Task::Kubelet(host) => self.sync_node(host),
            Task::Scheduler => self.schedule_pods(),
            Task::Collector => self.collect_garbage(),
            Task::StartApi => {
                self.api.is_down = false;
                (0..self.machines.len()).for_each(|host| self.rouse_kubelet(host));
            }
        }
    }
}
