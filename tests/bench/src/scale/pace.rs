//! How fast a rollout could go, and how soon it is back at its pace after an outage.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// This share of the pace before an outage counts as full speed.
const FULL_SPEED: f64 = 0.9;
/// It has to last for this many reboots, each of which is judged alone.
const LASTING: u32 = 3;

/// `stops` are the counts of nodes that must all be done before another begins, the last of which is all of them.
pub fn rounds(mut stops: Vec<usize>, slots: usize) -> usize {
    stops.push(0);
    stops.sort_unstable();
    stops
        .windows(2)
        .map(|pair| (pair[1] - pair[0]).div_ceil(slots))
        .sum()
}

/// How many hosts are in their reboot during `span`, on average.
fn down(starts: &[Instant], reboot: Duration, span: Range<Instant>) -> f64 {
    let overlap = |start: &Instant| {
        (*start + reboot)
            .min(span.end)
            .saturating_duration_since(span.start.max(*start))
    };
    starts
        .iter()
        .map(overlap)
        .sum::<Duration>()
        .div_duration_f64(span.end - span.start)
}

/// From the end of `outage` to the first whole second at which full speed begins. `starts` are those of the reboots.
pub fn recovery(starts: &[Instant], reboot: Duration, outage: &Range<Instant>) -> Result<Duration> {
    let (first, last) = starts
        .iter()
        .min()
        .zip(starts.iter().max())
        .context("no host rebooted")?;
    ensure!(
        *first + reboot * 2 < outage.start,
        "the outage came before the rollout had a pace"
    );
    let wanted = FULL_SPEED * down(starts, reboot, *first + reboot..outage.start);
    let is_full = |from: Instant| down(starts, reboot, from..from + reboot) >= wanted;
    let mut delays = (0..)
        .map(Duration::from_secs)
        .take_while(|delay| outage.end + *delay < *last);
    let found = delays
        .find(|delay| (0..LASTING).all(|round| is_full(outage.end + *delay + reboot * round)));
    found.context("the rollout never came back to full speed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_or_a_zone_ends_its_round() {
        assert_eq!(rounds(vec![1000], 50), 20);
        assert_eq!(rounds(vec![1000, 1, 100, 334, 668], 50), 1 + 2 + 5 + 7 + 7);
        assert_eq!(rounds(vec![100, 1, 1, 50, 50], 5), 1 + 10 + 10);
    }

    #[test]
    fn a_burst_is_no_recovery() {
        let zero = Instant::now();
        let at = |second| zero + Duration::from_secs(second);
        let after = |seconds: &[u64]| {
            let starts = Vec::from_iter([0, 10, 20, 30].iter().chain(seconds).copied().map(at));
            recovery(&starts, Duration::from_secs(10), &(at(40)..at(100)))
                .map(|it| it.as_secs())
                .ok()
        };
        assert_eq!(after(&[100, 110, 120, 130]), Some(0));
        assert_eq!(after(&[100, 140, 150, 160, 170]), Some(39));
        assert_eq!(after(&[100, 120, 140, 160]), None);
    }
}
