//! Percentiles, and the memory of a process.

use std::fs;

use anyhow::{Context, Result};

/// By nearest rank, so it is always one of the samples.
pub fn percentile(samples: &[f64], percent: usize) -> Result<f64> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = (sorted.len() * percent).div_ceil(100).max(1);
    sorted.get(rank - 1).copied().context("there is no sample")
}

/// A field of `/proc/PID/status`, such as `VmRSS` or `VmHWM`.
pub fn memory_mib(pid: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))
        .with_context(|| format!("process {pid} is gone"))?;
    let kib = status.lines().find_map(|line| {
        line.strip_prefix(field)?
            .strip_prefix(':')?
            .strip_suffix("kB")
    });
    Ok(kib
        .with_context(|| format!("process {pid} has no {field}"))?
        .trim()
        .parse::<f64>()?
        / 1024.0)
}

/// To three decimal places.
pub fn rounded(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_99th_percentile_of_few_samples_is_their_largest() {
        let samples: Vec<f64> = (1..=30).rev().map(f64::from).collect();
        assert_eq!(
            (
                percentile(&samples, 50).unwrap(),
                percentile(&samples, 99).unwrap()
            ),
            (15.0, 30.0)
        );
        assert!(percentile(&[], 50).is_err());
    }
}
