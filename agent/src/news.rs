//! The steps that a person cares about. Each becomes a journal entry with a stable ID, and an Event
//! on the Node.

use rollout_api::{Phase, Report};

#[derive(Debug, PartialEq, Eq)]
pub struct News {
    /// A public contract; `docs/reference/events.md` lists them.
    pub id: &'static str,
    pub reason: String,
    pub message: String,
    pub is_warning: bool,
}

/// What has happened between two reports.
pub fn between(old: Option<&Report>, new: &Report) -> Vec<News> {
    use Phase::*;
    let normal = |id, reason: &str, message| {
        Some(News {
            id,
            reason: reason.into(),
            message,
            is_warning: false,
        })
    };
    let warning = |id, reason: &str, message| {
        Some(News {
            id,
            reason: reason.into(),
            message,
            is_warning: true,
        })
    };
    let what = format!(
        "{} of pool {}",
        new.revision
            .as_ref()
            .map(|revision| revision.short())
            .unwrap_or_default(),
        new.pool
    );
    let (slot, booted) = (
        new.slot.as_deref().unwrap_or_default(),
        new.booted.as_deref().unwrap_or("its image"),
    );
    let phase = &new.phase.to_string();
    let step = match (old.map(|old| old.phase), new.phase) {
        (Some(was), is) if was == is && old.is_some_and(|old| old.revision == new.revision) => None,
        (Some(Verifying), UpToDate | Staging | Staged) if new.fault.is_none() => normal(
            "c84b1d9e7a054f36b2d8e6a0c1f7493b",
            "Updated",
            format!("Healthy on {booted}"),
        ),
        (Some(Draining | Rebooting), UpToDate | Staging | Staged) => normal(
            "0f6e8c2d4b7a41e3a95c3d1b7e8f2064",
            "Aborted",
            "Ending its cycle without a reboot".into(),
        ),
        (_, Staging) => normal(
            "7c1e0b5a9d3f4e2b8a6c41d0f5e39b71",
            phase,
            format!("Staging {what}"),
        ),
        (_, Staged) => normal(
            "e2a94f6c0b8d47a1b3c5d7e9f1024a63",
            phase,
            format!("Ready for {what}"),
        ),
        (_, Draining) => normal(
            "3b8d2f71c6a04e59a7d1e0c4b9f2685d",
            phase,
            format!("Took the slot {slot}, and drains for {what}"),
        ),
        (_, Rebooting) => normal(
            "91f4c7a2e5b34d08b6e3a1c8d7052f4e",
            phase,
            format!("Drained, and committed to {what}"),
        ),
        (_, Verifying) => normal(
            "5d0a6e3b8f2c4971a4b7c9e1d3f6082a",
            phase,
            format!("Checking its health on {booted}"),
        ),
        (_, RollingBack) => warning(
            "a7d35e90c1b84f62b0e4f8a2d6c9137e",
            phase,
            format!("Rolling back from {what}"),
        ),
        (_, RolledBack) => warning(
            "48c2f0b6d9e74a15b8a3e7d1c5f0926c",
            phase,
            format!("In service again on {booted}"),
        ),
        (_, UpToDate | Unknown) => None,
    };
    let fault = match (old.and_then(|old| old.fault.as_ref()), &new.fault) {
        (was, Some(is)) if was.is_none_or(|was| was.reason != is.reason) => warning(
            "d1b79a4e3c6f4580a2e9b5c7f3d8046f",
            &is.reason.to_string(),
            is.message.clone(),
        ),
        (Some(was), None) => normal(
            "6e5f3a8c2d1b4c97b1f0a4e6d8b3275a",
            "Recovered",
            format!("The fault {} has cleared", was.reason),
        ),
        _ => None,
    };
    fault.into_iter().chain(step).collect()
}

#[cfg(test)]
mod tests {
    use rollout_api::{Fault, Reason};

    use super::*;

    fn report(phase: Phase, fault: Option<Reason>) -> Report {
        let stored =
            serde_json::from_str(include_str!("../../api/tests/formats/report-1.json")).unwrap();
        Report {
            phase,
            fault: fault.map(|reason| Fault::new(reason, "why")),
            ..stored
        }
    }

    /// The reasons, with a mark on each warning.
    fn told(reports: &[Report]) -> Vec<String> {
        let news = reports
            .windows(2)
            .flat_map(|pair| between(Some(&pair[0]), &pair[1]));
        news.map(|news| {
            if news.is_warning {
                news.reason + "!"
            } else {
                news.reason
            }
        })
        .collect()
    }

    #[test]
    fn a_good_cycle_tells_each_step_once() {
        use Phase::*;
        let phases = [
            UpToDate, Staging, Staged, Staged, Draining, Rebooting, Verifying, Verifying, UpToDate,
            UpToDate,
        ];
        let expected = [
            "Staging",
            "Staged",
            "Draining",
            "Rebooting",
            "Verifying",
            "Updated",
        ];
        assert_eq!(told(&phases.map(|phase| report(phase, None))), expected);
        assert_eq!(between(None, &report(UpToDate, None)), []);
    }

    #[test]
    fn a_fault_is_told_when_it_comes_and_when_it_clears() {
        let (unhealthy, stuck) = (Some(Reason::HealthCheckFailed), Some(Reason::DrainTimeout));
        let bad = [Phase::Verifying, Phase::RollingBack, Phase::RolledBack]
            .map(|phase| report(phase, unhealthy.clone()));
        let reports = [&[report(Phase::Verifying, None)][..], &bad].concat();
        assert_eq!(
            told(&reports),
            ["HealthCheckFailed!", "RollingBack!", "RolledBack!"]
        );
        let reports = [
            report(Phase::Draining, None),
            report(Phase::Staged, stuck),
            report(Phase::Staged, None),
        ];
        assert_eq!(told(&reports), ["DrainTimeout!", "Aborted", "Recovered"]);
    }
}
