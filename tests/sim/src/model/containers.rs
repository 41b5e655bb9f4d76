//! How a pod's container runs on its host, and what the kubelet says of that.

use jiff::Timestamp;
use rollout_api::pod::{Exit, Runs};

use super::machine::Trouble;
use super::workload::{App, Placed};
use crate::world::{Task, World, clock};
use crate::{Image, Time, mins, secs};

/// The kubelet's pause before a restart doubles from the first to the longest.
const FIRST_BACKOFF: Time = secs(10);
pub const LONGEST_BACKOFF: Time = mins(5);
/// Until the controller replaces a pod that the kubelet has turned away.
const REPLACED_AFTER: Time = secs(30);
const CHURNED_AFTER: Time = secs(40);

#[derive(Clone, Copy, Debug)]
pub enum Container {
    Waiting {
        until: Time,
        backoff: Time,
    },
    Running {
        since: Time,
        backoff: Time,
    },
    /// It runs and answers no probe, until that time or its next start.
    Wedged {
        until: Time,
    },
}

impl Default for Container {
    fn default() -> Self {
        Self::Waiting {
            until: Time::ZERO,
            backoff: Time::ZERO,
        }
    }
}

/// What a container does on its host as that is now.
#[derive(Clone, Copy, PartialEq)]
enum Course {
    ReadyAfter(Time),
    NeverReady,
    /// Until then it is Ready, if it has no probe.
    ExitsAfter {
        time: Time,
        has_probe: bool,
    },
    CannotPull,
    TurnedAway,
}

impl World {
    fn course(&self, placed: &Placed) -> Course {
        let (machine, workload, app) =
            (&self.machines[placed.host], &self.api.workload, placed.app);
        let exits = |time| Course::ExitsAfter {
            time,
            has_probe: false,
        };
        let crashes = Course::ExitsAfter {
            time: secs(2),
            has_probe: self.setup.seed.is_none_or(|seed| seed % 3 > 0),
        };
        let ready_if = |holds: bool| {
            if holds {
                Course::ReadyAfter(Time::ZERO)
            } else {
                Course::NeverReady
            }
        };
        let serves = |other: &&Placed| {
            other.is_wanted() && self.api.node(other.host).is_some_and(|node| node.ready)
        };
        let first_of = |app: App| {
            workload
                .pods
                .iter()
                .filter(serves)
                .find(|other| other.app == app)
        };
        if workload
            .broken
            .iter()
            .any(|(broken, until)| *broken == app && self.now < *until)
        {
            return crashes;
        }
        match app {
            App::Web | App::Pinned => match machine.bootc.booted {
                _ if machine.is_corrupt || machine.has(Trouble::AppDown) => crashes,
                _ if machine.has(Trouble::NoNewApps) && !placed.pod.ready => Course::NeverReady,
                Image::BadApp => crashes,
                Image::LateCrash => exits(mins(3)),
                Image::HungApp => Course::NeverReady,
                Image::NoPulls => Course::CannotPull,
                Image::Rejecting => Course::TurnedAway,
                _ => ready_if(true),
            },
            App::Daemon => {
                ready_if(!machine.runs(Image::BadDaemonSet) && !machine.has(Trouble::DaemonDown))
            }
            App::Plugin => ready_if(first_of(App::Dns).is_some_and(|dns| dns.pod.ready)),
            App::Leader => {
                ready_if(first_of(app).is_some_and(|first| first.pod.id == placed.pod.id))
            }
            App::Slow => Course::ReadyAfter(secs(70)),
            App::Flaky => exits(secs(80)),
            App::Broken(_) => Course::ExitsAfter {
                time: secs(2),
                has_probe: true,
            },
            _ => ready_if(true),
        }
    }

    /// One look of the kubelet at a pod that has not finished.
    pub(super) fn sync_pod(&mut self, index: usize) {
        let placed = &self.api.workload.pods[index];
        let Some(mut runs) = placed.pod.runs.clone() else {
            return;
        };
        let (host, course) = (placed.host, self.course(placed));
        let machine = &self.machines[host];
        let stamp = clock(self.now, machine.skew.0);
        let placed = &mut self.api.workload.pods[index];
        if placed.boot.is_none() {
            runs.accepted = stamp;
        }
        if placed.boot.replace(machine.boots) != Some(machine.boots) {
            // The container is found dead, with no cause that would count as an exit.
            runs.restarts += u32::from(runs.started.is_some());
            (placed.container, runs.started, runs.exit) = (Container::default(), None, None);
            runs.ready_changed = Some(stamp);
        }
        let (is_ready, look_again_at) =
            advance(&mut placed.container, &mut runs, course, self.now, stamp);
        if is_ready != runs.is_ready {
            (runs.is_ready, runs.ready_changed) = (is_ready, Some(stamp));
        }
        if runs.is_rejected {
            placed.ends_at = Some(self.now + REPLACED_AFTER);
        }
        let churns_at =
            (placed.app == App::Churned && !is_ready).then_some(placed.placed_at + CHURNED_AFTER);
        let due = [look_again_at, churns_at].into_iter().flatten().min();
        if placed.pod.runs.as_ref() != Some(&runs) {
            let pod = &placed.pod;
            if !is_ready || runs.restarts > 0 {
                let line = || format!("pod {} on n{host}: {}", pod.id, describe(&runs));
                self.trace.add(self.now, line);
            }
            self.change_pod(index, |pod| {
                (pod.ready, pod.started, pod.finished) = (is_ready, runs.started, runs.is_rejected);
                pod.runs = Some(runs);
            });
        }
        if let Some(at) = due {
            self.schedule(Task::Kubelet(host), at.saturating_sub(self.now));
        }
    }

    /// The controllers replace the pods of `host` that were turned away, or that are churned.
    pub(super) fn replace_failed_pods(&mut self, host: usize) {
        let now = self.now;
        self.remove_pods(|placed| {
            let is_due = placed.app == App::Churned && placed.placed_at + CHURNED_AFTER <= now;
            placed.host == host && is_due && placed.is_wanted() && !placed.pod.ready
        });
        let is_rejected =
            |placed: &Placed| placed.host == host && placed.app.is_fragile() && placed.pod.finished;
        let is_due =
            |placed: &Placed| is_rejected(placed) && placed.ends_at.is_some_and(|at| at <= now);
        if self.api.workload.pods.iter().any(is_due) {
            // Those of the round before are collected, so that they do not pile up.
            self.remove_pods(|placed| is_rejected(placed) && placed.ends_at.is_none());
        }
        while let Some(placed) = self
            .api
            .workload
            .pods
            .iter_mut()
            .find(|placed| is_due(placed))
        {
            placed.ends_at = None;
            let app = placed.app;
            self.replace_pod(app, host);
        }
    }
}

/// Moves the container on to `now`, which the host's clock shows as `stamp`. Returns whether it is
/// Ready, and when it next changes by itself.
fn advance(
    container: &mut Container,
    runs: &mut Runs,
    course: Course,
    now: Time,
    stamp: Timestamp,
) -> (bool, Option<Time>) {
    match (*container, course) {
        (Container::Waiting { until, .. }, _) if now < until => (false, Some(until)),
        (Container::Waiting { .. }, Course::CannotPull) => {
            runs.obstacle = Some("ImagePullBackOff".into());
            (false, None)
        }
        (Container::Waiting { .. }, Course::TurnedAway) => {
            (runs.obstacle, runs.is_rejected) = (Some("UnexpectedAdmissionError".into()), true);
            (false, None)
        }
        (Container::Waiting { backoff, .. }, _) => {
            if let Some(exit) = &mut runs.exit {
                exit.is_restarted = true;
                runs.restarts += 1;
            }
            (runs.started, runs.obstacle) = (Some(stamp), None);
            *container = Container::Running {
                since: now,
                backoff,
            };
            advance(container, runs, course, now, stamp)
        }
        (Container::Running { since, backoff }, Course::ExitsAfter { time, has_probe }) => {
            if now < since + time {
                return (!has_probe, Some(since + time));
            }
            let began = runs.started.take().unwrap_or(stamp);
            runs.exit = Some(Exit {
                began,
                ended: stamp,
                code: 1,
                is_restarted: false,
                is_repeated: runs.restarts > 0,
            });
            runs.obstacle = Some("CrashLoopBackOff".into());
            let backoff = (backoff * 2).clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
            *container = Container::Waiting {
                until: now + backoff,
                backoff,
            };
            (false, Some(now + backoff))
        }
        (Container::Running { since, .. }, Course::ReadyAfter(time)) if now < since + time => {
            (false, Some(since + time))
        }
        (Container::Wedged { until }, _) if now < until => (false, Some(until)),
        (Container::Wedged { .. }, _) => {
            *container = Container::Running {
                since: now,
                backoff: Time::ZERO,
            };
            advance(container, runs, course, now, stamp)
        }
        (Container::Running { .. }, Course::NeverReady) => (false, None),
        (Container::Running { .. }, _) => (true, None),
    }
}

fn describe(runs: &Runs) -> String {
    let state = if runs.is_ready { "Ready" } else { "not Ready" };
    format!(
        "{}, {} restarts",
        runs.obstacle.as_deref().unwrap_or(state),
        runs.restarts
    )
}
