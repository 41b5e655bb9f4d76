//! The times at which a pool may reboot its nodes.

use jiff::Timestamp;
use jiff::civil::{Date, Time, Weekday};
use jiff::tz::{TimeZone, TimeZoneDatabase};

use crate::crd::WindowSpec;

const DAYS: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];
/// A weekly window that a clock change swallows opens a week later.
const DAYS_AHEAD: usize = 15;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    /// The days on which it opens.
    days: Vec<Weekday>,
    start: Time,
    end: Time,
    zone: TimeZone,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// Until then at least. `None` if the pool has no windows.
    Open(Option<Timestamp>),
    /// With the next opening.
    Shut(Timestamp, Opening),
}

/// The next opening, for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Opening {
    /// As the zone of the window or the freeze spells it.
    pub when: String,
    /// The last day of the freeze that puts it off, if one does.
    pub frozen_through: Option<Date>,
}

impl Opening {
    pub(crate) fn at(time: Timestamp, zone: &TimeZone) -> Self {
        let local = time.to_zoned(zone.clone());
        Self {
            when: local.strftime("%a %Y-%m-%d %H:%M %Q").to_string(),
            frozen_through: None,
        }
    }

    pub fn sentence(&self) -> String {
        let when = &self.when;
        match self.frozen_through {
            Some(day) => format!("A freeze lasts through {day}, so no reboot starts until {when}"),
            None => format!("The next window opens on {when}"),
        }
    }

    /// Completes "waiting for".
    pub fn awaited(&self) -> String {
        let when = &self.when;
        match self.frozen_through {
            Some(_) => format!("a freeze to pass, until {when}"),
            None => format!("the window that opens on {when}"),
        }
    }
}

impl Window {
    /// The error starts with the field that is wrong.
    pub fn new(spec: &WindowSpec) -> Result<Self, String> {
        let days = match &spec.days {
            None => Weekday::Monday.cycle_forward().take(7).collect(),
            Some(days) if days.is_empty() => {
                return Err("days: is empty; leave it out to mean every day".into());
            }
            Some(days) => days
                .iter()
                .enumerate()
                .map(|(index, text)| day(index, text))
                .collect::<Result<_, _>>()?,
        };
        let start = time(&spec.start).ok_or_else(|| not_a_time("start", &spec.start))?;
        let is_day_end = spec.end == "24:00";
        let end = if is_day_end {
            Time::MIN
        } else {
            time(&spec.end).ok_or_else(|| not_a_time("end", &spec.end))?
        };
        if start == end && !is_day_end {
            return Err(
                "end: equals start, so the window is empty; a whole day is 00:00 to 24:00".into(),
            );
        }
        Ok(Self {
            days,
            start,
            end,
            zone: zone(&spec.time_zone)?,
        })
    }

    /// Each time that it is open, from the day before `now` on.
    fn spans(&self, now: Timestamp) -> impl Iterator<Item = (Timestamp, Timestamp)> {
        let today = self.zone.to_datetime(now).date();
        let dates = std::iter::successors(today.yesterday().ok(), |date| date.tomorrow().ok())
            .take(DAYS_AHEAD + 2);
        // A time that a clock change skips counts as the time after the jump, and one that it
        // repeats as the first.
        let at = |date: Date, time: Time| self.zone.to_timestamp(date.to_datetime(time)).ok();
        dates
            .filter(|date| self.days.contains(&date.weekday()))
            .filter_map(move |date| {
                let last = if self.end <= self.start {
                    date.tomorrow().ok()?
                } else {
                    date
                };
                Some((at(date, self.start)?, at(last, self.end)?)).filter(|(from, to)| from < to)
            })
    }
}

pub fn state(windows: &[Window], now: Timestamp) -> State {
    if windows.is_empty() {
        return State::Open(None);
    }
    let next = windows.iter().filter_map(|window| {
        window
            .spans(now)
            .find(|(_, to)| now < *to)
            .map(|(from, to)| (from, to, window))
    });
    match next.min_by_key(|(from, ..)| *from) {
        Some((from, to, _)) if from <= now => State::Open(Some(to)),
        Some((from, _, window)) => State::Shut(from, Opening::at(from, &window.zone)),
        None => State::Shut(Timestamp::MAX, Opening::at(Timestamp::MAX, &TimeZone::UTC)),
    }
}

/// The rules are compiled in, so that a host without tzdata agrees with the coordinator.
pub(crate) fn zone(name: &str) -> Result<TimeZone, String> {
    let zone = TimeZoneDatabase::bundled().get(name).ok();
    zone.filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        format!("timeZone: {name:?} is unknown; write a name such as Europe/Berlin or UTC")
    })
}

fn day(index: usize, text: &str) -> Result<Weekday, String> {
    let lower = text.to_lowercase();
    let found = DAYS
        .iter()
        .zip(Weekday::Monday.cycle_forward())
        .find(|(name, _)| name.starts_with(&lower));
    let found = found.filter(|_| lower.len() >= 3).map(|(_, day)| day);
    found.ok_or_else(|| {
        format!("days[{index}]: {text:?} is not a day; write each one out, as Saturday or Sat")
    })
}

fn time(text: &str) -> Option<Time> {
    let (hours, minutes) = text
        .split_once(':')
        .filter(|(hours, minutes)| hours.len() <= 2 && minutes.len() == 2)?;
    let number = |digits: &str| {
        digits
            .parse()
            .ok()
            .filter(|_| digits.bytes().all(|byte| byte.is_ascii_digit()))
    };
    Time::new(number(hours)?, number(minutes)?, 0, 0).ok()
}

fn not_a_time(field: &str, text: &str) -> String {
    format!(
        "{field}: {text:?} is not a time of day; write it on the 24-hour clock, as \"9:00\" or \"22:30\""
    )
}
