//! What goes wrong by itself.

use jiff::SignedDuration;
use rollout_api::Reported;

use crate::model::containers::Container;
use crate::model::machine::{Disk, Power, Trouble};
use crate::model::watch::Kind;
use crate::model::workload::App;
use crate::world::{Task, World};
use crate::{Mishap, Time, secs};

/// The first number is a host or a coordinator, and a `Time` is how long the fault lasts.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    KillAgent(usize, Time),
    /// It starts again only with the next boot, or when a person repairs the host.
    StopAgent(usize),
    PowerCut(usize, Time),
    /// An orderly reboot that the agent did not ask for.
    Reboot(usize),
    Die(usize),
    Trouble(usize, Trouble, Time),
    /// Its pods crash, on any node and image.
    BreakApp(App, Time),
    /// One pod of the application stops answering, unless it is started anew.
    WedgePod(usize, Time),
    /// Of the agent's next write.
    Mishap(usize, Mishap),
    StallWatch(usize, Kind, Time),
    /// The watches deliver nothing more, and after this long end in an error.
    BreakWatches(usize, Time),
    /// From the next boot on.
    WrongClock(usize, SignedDuration),
    /// The agent restarts, and finds half of its record.
    TruncateRecord(usize),
    CorruptReport(usize),
    /// The Node is NotReady until its kubelet next posts, as after an outage of the control plane.
    Flicker(usize),
    StopApi(Time),
    BackUp,
    /// Nodes, pools, Leases and ledgers go back to the last backup, while the API server is stopped.
    Restore(Time),
    /// Neither the registry nor Prometheus answers the coordinator.
    SilenceLookups(Time),
    StopCoordinator(usize, Time),
    DoubleCoordinator,
    CoordinatorMishap(usize, Mishap),
    StallCoordinatorWatch(usize, Kind, Time),
    WrongCoordinatorClock(usize, SignedDuration),
}

impl World {
    pub fn inject(&mut self, fault: Fault) {
        self.trace.add(self.now, || format!("FAULT {fault:?}"));
        let now = self.now;
        self.witness_fault(&fault);
        match fault {
            Fault::BreakApp(app, lasts) => {
                self.api.workload.broken.push((app, now + lasts));
                (0..self.machines.len()).for_each(|host| self.rouse_kubelet(host));
            }
            Fault::WedgePod(host, lasts) => {
                let mut pods = self.api.workload.pods.iter_mut();
                if let Some(placed) = pods.find(|placed| {
                    placed.host == host && placed.app.is_fragile() && placed.pod.ready
                }) {
                    placed.container = Container::Wedged { until: now + lasts };
                }
                self.rouse_kubelet(host);
            }
            Fault::KillAgent(host, down_for) => {
                self.stop_agent(host);
                self.schedule(Task::StartAgent(host), down_for);
            }
            Fault::StopAgent(host) => {
                self.stop_agent(host);
                self.machines[host].witness.is_agent_stopped = true;
            }
            Fault::PowerCut(host, down_for) => self.power_off(host, false, down_for),
            Fault::Reboot(host) => self.begin_shutdown(host, true),
            Fault::Die(host) => {
                self.power_off(host, false, Time::ZERO);
                self.machines[host].power = Power::Dead;
            }
            Fault::Trouble(host, trouble, lasts) => {
                let machine = &mut self.machines[host];
                machine.troubles.insert(trouble);
                machine.witness.troubled_until = machine.witness.troubled_until.max(now + lasts);
                if trouble == Trouble::Partition {
                    let noticed_in = self.dice.around(secs(30));
                    self.break_watches(host, noticed_in);
                }
                self.schedule(Task::Recover(host, None), Time::ZERO);
                self.schedule(Task::Recover(host, Some(trouble)), lasts);
            }
            Fault::Mishap(host, mishap) => self.machines[host]
                .driver
                .iter_mut()
                .for_each(|it| it.mishap = Some(mishap)),
            Fault::StallWatch(host, kind, lasts) => {
                self.machines[host]
                    .driver
                    .iter_mut()
                    .for_each(|it| it.inbox.stall(kind, now + lasts));
            }
            Fault::BreakWatches(host, noticed_in) => self.break_watches(host, noticed_in),
            Fault::WrongClock(host, skew) => self.machines[host].skew.1 = skew,
            Fault::TruncateRecord(host) => {
                let machine = &mut self.machines[host];
                if let Disk::Whole(record) = &machine.disk {
                    machine.disk = Disk::Truncated(record.clone());
                    self.witness_lost_record(host);
                    self.inject(Fault::KillAgent(host, secs(1)));
                }
            }
            Fault::CorruptReport(host) => {
                drop(self.change_node(host, |node| node.report = Reported::parse(Some("{"))))
            }
            Fault::Flicker(host) => {
                let at = Some(crate::clock(now, Default::default()));
                self.change_node(host, |node| (node.ready, node.ready_changed) = (false, at));
                self.schedule(Task::Kubelet(host), secs(2));
            }
            Fault::SilenceLookups(lasts) => self.outside.silent_until = now + lasts,
            Fault::StopApi(lasts) => {
                (self.api.is_down, self.history.had_outage) = (true, true);
                (0..self.machines.len()).for_each(|host| self.break_watches(host, Time::ZERO));
                for index in 0..self.coordinators.len() {
                    self.coordinators[index]
                        .iter_mut()
                        .for_each(|it| it.inbox.cut(now));
                    self.arm_coordinator(index);
                }
                self.schedule(Task::StartApi, lasts);
            }
            Fault::BackUp => self.back_up(),
            Fault::Restore(lasts) => {
                self.inject(Fault::StopApi(lasts));
                self.restore();
            }
            Fault::StopCoordinator(index, lasts) => {
                if self.coordinators[index].take().is_some() {
                    self.schedule(Task::StartCoordinator(index), lasts);
                }
            }
            Fault::DoubleCoordinator => self.start_coordinator(1),
            Fault::CoordinatorMishap(index, mishap) => {
                self.coordinators[index]
                    .iter_mut()
                    .for_each(|it| it.mishap = Some(mishap));
            }
            Fault::StallCoordinatorWatch(index, kind, lasts) => {
                self.coordinators[index]
                    .iter_mut()
                    .for_each(|it| it.inbox.stall(kind, now + lasts));
            }
            Fault::WrongCoordinatorClock(index, skew) => {
                self.history.had_wrong_clock = true;
                self.coordinators[index]
                    .iter_mut()
                    .for_each(|it| it.skew = skew);
            }
        }
    }

    pub(crate) fn break_watches(&mut self, host: usize, noticed_in: Time) {
        let at = self.now + noticed_in;
        self.machines[host]
            .driver
            .iter_mut()
            .for_each(|driver| driver.inbox.cut(at));
        self.arm_agent(host);
    }
}
