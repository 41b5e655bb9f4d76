//! How a pod's containers have run, and what that says of the pod.

use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    Container, ContainerState, ContainerStatus, Pod, PodSpec, PodStatus,
};

use crate::text;

const STEADY: Duration = Duration::from_secs(60);
/// A container that exits after a longer run than this is in no loop. The kubelet thinks the same.
const LONG_RUN: Duration = Duration::from_secs(600);
const LONGEST_WATCH: Duration = Duration::from_secs(1800);
const LONGEST_REASON: usize = 64;
/// What a container waits for in any start.
const USUAL_WAITS: [&str; 2] = ["ContainerCreating", "PodInitializing"];
/// The reasons of a pod that a shutdown has ended or turned away.
const SHUTDOWN: [&str; 3] = ["Terminated", "NodeShutdown", "Shutdown"];
/// The reasons of a container that was found dead after a reboot.
const LOST: [&str; 2] = ["Unknown", "ContainerStatusUnknown"];

/// The time in which a pod usually starts, and for which one that has crashed has to run.
pub fn steady_time(health_timeout: Duration) -> Duration {
    STEADY.min(health_timeout)
}

/// For how long something that `took` so long to fail has to work, to count as better.
pub fn watch_time(took: Duration, steady: Duration) -> Duration {
    (took + steady.max(took / 2)).min(LONGEST_WATCH)
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PodState {
    Well,
    /// It has not been Ready yet, and nothing has gone wrong.
    Starting,
    /// It is Ready, but crashed a short while ago.
    Recovering,
    Failing,
}

/// The times are by the clock of the pod's node, apart from `created`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Runs {
    pub created: Timestamp,
    /// When the kubelet first saw it, which a reboot does not change. It is zero until then.
    pub accepted: Timestamp,
    pub is_ready: bool,
    pub ready_changed: Option<Timestamp>,
    /// When the newest of the running containers began.
    pub started: Option<Timestamp>,
    pub restarts: u32,
    /// The last run that should not have ended.
    pub exit: Option<Exit>,
    /// What keeps it from running, in the kubelet's word, such as `ImagePullBackOff`.
    pub obstacle: Option<Box<str>>,
    /// The kubelet has turned it away or evicted it, so it will never run.
    pub is_rejected: bool,
    /// The time that its probes give it to start.
    pub allowed_start: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    pub began: Timestamp,
    pub ended: Timestamp,
    pub code: i32,
    /// The container runs again.
    pub is_restarted: bool,
    /// An earlier run of the same container had ended too.
    pub is_repeated: bool,
}

impl Runs {
    /// `None` for a pod that is not meant to run any longer.
    pub fn of(pod: &Pod) -> Option<Self> {
        let no_status = PodStatus::default();
        let status = pod.status.as_ref().unwrap_or(&no_status);
        let is_rejected = status.phase.as_deref() == Some("Failed");
        let reason = status.reason.as_deref();
        if pod.metadata.deletion_timestamp.is_some()
            || status.phase.as_deref() == Some("Succeeded")
            || (is_rejected && reason.is_some_and(|reason| SHUTDOWN.contains(&reason)))
        {
            return None;
        }
        let main = || status.container_statuses.iter().flatten();
        let init = || status.init_container_statuses.iter().flatten();
        let states = || main().chain(init()).filter_map(|each| each.state.as_ref());
        let mut waits = states().filter_map(|state| state.waiting.as_ref()?.reason.as_deref());
        let obstacle = match is_rejected {
            true => reason.or(Some("Failed")),
            false => waits.find(|reason| !USUAL_WAITS.contains(reason)),
        };
        let mut conditions = status.conditions.iter().flatten();
        let ready = conditions.find(|condition| condition.type_ == "Ready");
        let failed_init = init().filter_map(exit).filter(|exit| exit.code != 0);
        let restarts = main()
            .chain(init())
            .map(|each| each.restart_count.unsigned_abs());
        Some(Self {
            created: pod
                .metadata
                .creation_timestamp
                .as_ref()
                .map(|time| time.0)
                .unwrap_or_default(),
            accepted: status
                .start_time
                .as_ref()
                .map(|time| time.0)
                .unwrap_or_default(),
            is_ready: !is_rejected && ready.is_some_and(|ready| ready.status == "True"),
            ready_changed: ready.and_then(|ready| Some(ready.last_transition_time.as_ref()?.0)),
            started: states().filter_map(running_since).max(),
            restarts: restarts.fold(0, u32::saturating_add),
            exit: main()
                .filter_map(exit)
                .chain(failed_init)
                .max_by_key(|exit| exit.ended),
            obstacle: obstacle.map(|reason| text::plain(reason, LONGEST_REASON).into()),
            is_rejected,
            allowed_start: pod.spec.as_ref().map(allowed_start).unwrap_or_default(),
        })
    }

    /// `boot` is when the pod's node last started, if that is known.
    pub fn state(&self, boot: Option<Timestamp>, steady: Duration, now: Timestamp) -> PodState {
        if self.is_ready {
            // A time that is far ahead comes from a wrong clock, and is no reason to wait.
            let is_ahead = |at: Timestamp| now < at && at < now + LONGEST_WATCH;
            return match self.steady_at(boot, steady) {
                Some(at) if is_ahead(at) => PodState::Recovering,
                _ => PodState::Well,
            };
        }
        if self.obstacle.is_some() || self.crash(boot).is_some() || self.lapse(boot).is_some() {
            PodState::Failing
        } else {
            PodState::Starting
        }
    }

    /// The last exit. A reboot ends the containers of a pod that stays, and that is no crash.
    pub fn crash(&self, boot: Option<Timestamp>) -> Option<Exit> {
        self.exit.filter(|exit| Some(exit.began) >= boot)
    }

    /// When a pod that has crashed counts as well again, if it keeps running.
    pub fn steady_at(&self, boot: Option<Timestamp>, steady: Duration) -> Option<Timestamp> {
        let crash = self.crash(boot)?;
        let took = crash.ended.duration_since(crash.began).unsigned_abs();
        let wait = if took > LONG_RUN {
            steady
        } else {
            watch_time(took, steady)
        };
        self.started.unwrap_or(crash.ended).checked_add(wait).ok()
    }

    /// For how long the pod ran until it stopped being Ready, if it has done so without a crash.
    pub fn lapse(&self, boot: Option<Timestamp>) -> Option<Duration> {
        let (started, changed) = (self.started?, self.ready_changed?);
        let ran = Duration::try_from(changed.duration_since(started)).ok()?;
        // The kubelet's first word of a pod can come a moment after its start.
        if !self.is_ready && Some(started) >= boot && ran > Duration::from_secs(2) {
            Some(ran)
        } else {
            None
        }
    }

    /// For how long the pod worked before it failed.
    pub fn took_to_fail(&self, boot: Option<Timestamp>) -> Duration {
        let to_crash = self
            .crash(boot)
            .map(|crash| crash.ended.duration_since(crash.began));
        to_crash
            .map(|span| span.unsigned_abs())
            .or(self.lapse(boot))
            .unwrap_or_default()
    }

    /// When a pod that is starting began to.
    pub fn starting_since(&self, boot: Option<Timestamp>) -> Timestamp {
        self.created.max(boot.unwrap_or_default())
    }

    /// The numbers of the last starts that have gone wrong in this boot.
    pub fn failed_starts(&self, boot: Option<Timestamp>) -> RangeInclusive<u32> {
        let (last, previous) = (self.restarts, self.restarts.saturating_sub(1));
        match self.crash(boot) {
            Some(crash) if crash.is_restarted => previous..=previous,
            // No reboot can account for the restarts of a pod that came to the node after it.
            Some(crash) if crash.is_repeated && Some(self.accepted) >= boot => previous..=last,
            _ => last..=last,
        }
    }
}

fn running_since(state: &ContainerState) -> Option<Timestamp> {
    Some(state.running.as_ref()?.started_at.as_ref()?.0)
}

/// The container's last run that has ended. One that could not be started has only an end.
fn exit(container: &ContainerStatus) -> Option<Exit> {
    let states = [&container.state, &container.last_state];
    let end = states
        .into_iter()
        .find_map(|state| state.as_ref()?.terminated.as_ref())?;
    if end
        .reason
        .as_deref()
        .is_some_and(|reason| LOST.contains(&reason))
    {
        return None;
    }
    let times = [&end.started_at, &end.finished_at].into_iter().flatten();
    let mut times = times.map(|time| time.0).filter(|time| time.as_second() > 0);
    let began = times.next()?;
    let is_restarted = container.state.as_ref().and_then(running_since).is_some();
    Some(Exit {
        began,
        ended: times.next().unwrap_or(began),
        code: end.exit_code,
        is_restarted,
        is_repeated: container.restart_count > i32::from(is_restarted),
    })
}

/// Sidecars start one after the other, and the other containers together.
fn allowed_start(spec: &PodSpec) -> Duration {
    let of_sidecars: Duration = spec.init_containers.iter().flatten().map(by_probes).sum();
    of_sidecars
        + spec
            .containers
            .iter()
            .map(by_probes)
            .max()
            .unwrap_or_default()
}

fn by_probes(container: &Container) -> Duration {
    let number =
        |field: Option<i32>, default: u64| field.map_or(default, |set| set.unsigned_abs().into());
    let startup = container.startup_probe.as_ref().map_or(0, |probe| {
        let tries = number(probe.failure_threshold, 3);
        number(probe.initial_delay_seconds, 0) + tries * number(probe.period_seconds, 10)
    });
    let readiness = container.readiness_probe.as_ref().map_or(0, |probe| {
        let tries = number(probe.success_threshold, 1);
        number(probe.initial_delay_seconds, 0) + tries * number(probe.period_seconds, 10)
    });
    // A day is as good as for ever, and no sum of days overflows.
    Duration::from_secs(startup.saturating_add(readiness).min(86_400))
}
