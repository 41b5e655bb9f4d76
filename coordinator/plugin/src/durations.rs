//! Durations on the command line.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

const SHORTEST_SPAN: Duration = Duration::from_secs(1);
/// Keeps the sum of a time and a duration far from overflowing.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// For how long a hold or an expedite lasts. Whoever writes `8` does not mean seconds, so a unit is
/// required.
pub fn span(text: &str) -> Result<Duration, String> {
    if text.parse::<u32>().is_ok_and(|number| number > 0) {
        return Err(format!(
            "it needs a unit, such as {text}m, {text}h or {text}d"
        ));
    }
    let span = timeout(text)?;
    if span < SHORTEST_SPAN {
        return Err("it would be over at once; write a duration such as 30m, 8h or 2d".into());
    }
    Ok(span)
}

/// For how long to wait. A bare number is seconds, as in kubectl's `--request-timeout`.
pub fn timeout(text: &str) -> Result<Duration, String> {
    let duration = match text.parse::<u64>() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => with_units(text).ok_or("write a duration such as 90s, 1h30m or 2d")?,
    };
    if duration > LONGEST {
        return Err("it is longer than a hundred years".into());
    }
    Ok(duration)
}

/// `None` also for a negative duration, and for months and years, which have no fixed length.
fn with_units(text: &str) -> Option<Duration> {
    let span: Span = text.parse().ok()?;
    span.to_duration(SpanRelativeTo::days_are_24_hours())
        .ok()?
        .try_into()
        .ok()
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use crate::{Cli, Command};

    const HOLD: &str = "hold node-1 --reason=backup --for=";
    const EXPEDITE: &str = "expedite workers --for=";
    const WATCH: &str = "status --watch --timeout=";

    /// The seconds that a command makes of `value`, or its error.
    fn seconds(command: &str, value: &str) -> Result<u64, String> {
        let line = format!("plugin {command}{value}");
        match Cli::try_parse_from(line.split(' '))
            .map_err(|error| error.to_string())?
            .command
        {
            Command::Hold {
                span: Some(span), ..
            }
            | Command::Expedite { span, .. }
            | Command::Status {
                timeout: Some(span),
                ..
            } => Ok(span.as_secs()),
            _ => panic!("`{line}` has no duration"),
        }
    }

    #[test]
    fn a_hold_or_an_expedite_needs_a_unit() {
        for command in [HOLD, EXPEDITE] {
            assert!(
                seconds(command, "8")
                    .unwrap_err()
                    .contains("needs a unit, such as 8m, 8h or 8d")
            );
        }
    }

    #[test]
    fn a_day_is_24_hours() {
        for command in [HOLD, EXPEDITE, WATCH] {
            let found = ["2d", "1d12h", "1w", "1h30m", "1.5h", "90s"]
                .map(|value| seconds(command, value).unwrap());
            assert_eq!(found, [172_800, 129_600, 604_800, 5400, 5400, 90]);
        }
    }

    #[test]
    fn a_hold_or_an_expedite_that_would_be_over_at_once_is_refused() {
        for command in [HOLD, EXPEDITE] {
            for value in ["0", "0s", "0d", "500ms"] {
                assert!(
                    seconds(command, value)
                        .unwrap_err()
                        .contains("over at once"),
                    "{value}"
                );
            }
        }
    }

    #[test]
    fn a_bare_timeout_is_seconds() {
        assert_eq!(
            [seconds(WATCH, "300"), seconds(WATCH, "0")],
            [Ok(300), Ok(0)]
        );
        assert!(Cli::try_parse_from(["plugin", "status", "--request-timeout=5"]).is_ok());
    }

    #[test]
    fn what_is_no_length_of_time_is_refused() {
        for command in [HOLD, EXPEDITE, WATCH] {
            for value in [
                "",
                "soon",
                "-1h",
                "1.5",
                "1mo",
                "1y",
                "99999d",
                "18446744073709551615",
            ] {
                assert!(seconds(command, value).is_err(), "{value}");
            }
        }
    }
}
