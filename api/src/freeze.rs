//! The days on which a pool reboots nothing. They shut every window.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::crd::FreezeSpec;
use crate::window::{self, Opening, State, Window};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Freeze {
    begins: Timestamp,
    /// The start of the day after the last.
    ends: Timestamp,
    last_day: Date,
    zone: TimeZone,
}

impl Freeze {
    /// The error starts with the field that is wrong.
    pub fn new(spec: &FreezeSpec) -> Result<Self, String> {
        let (first_day, last_day) = (date("from", &spec.from)?, date("until", &spec.until)?);
        if last_day < first_day {
            return Err(format!("until: {last_day} is before from, {first_day}"));
        }
        let zone = window::zone(&spec.time_zone)?;
        // Only the last days of the year 9999 have no timestamp.
        let start_of = |day: Date| {
            let start = day.to_zoned(zone.clone());
            start.map_or(Timestamp::MAX, |start| start.timestamp())
        };
        Ok(Self {
            begins: start_of(first_day),
            ends: last_day.tomorrow().map_or(Timestamp::MAX, start_of),
            last_day,
            zone,
        })
    }

    pub fn covers(&self, time: Timestamp) -> bool {
        (self.begins..self.ends).contains(&time)
    }
}

/// The state of `windows`, with the days of `freezes` taken out.
pub fn state(freezes: &[Freeze], windows: &[Window], now: Timestamp) -> State {
    let mut state = window::state(windows, now);
    // Each round moves past one freeze.
    loop {
        let open_at = match state {
            State::Open(_) => now,
            State::Shut(opens, _) => opens,
        };
        let Some(freeze) = freezes.iter().find(|freeze| freeze.covers(open_at)) else {
            break;
        };
        let (opens, opening) = match window::state(windows, freeze.ends) {
            State::Open(_) => (freeze.ends, Opening::at(freeze.ends, &freeze.zone)),
            State::Shut(opens, opening) => (opens, opening),
        };
        let opening = Opening {
            frozen_through: Some(freeze.last_day),
            ..opening
        };
        state = State::Shut(opens, opening);
    }
    let State::Open(shuts) = state else {
        return state;
    };
    let starts = freezes.iter().map(|freeze| freeze.begins);
    State::Open(starts.filter(|start| now < *start).chain(shuts).min())
}

fn date(field: &str, text: &str) -> Result<Date, String> {
    let date = text.parse::<Date>().ok();
    // The parser would also take a time of day, and drop it.
    date.filter(|date| date.to_string() == text)
        .ok_or_else(|| format!("{field}: {text:?} is not a date; write it as 2027-12-20"))
}
