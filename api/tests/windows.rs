//! When a window is open.

use bootc_rollout_api::crd::{FreezeSpec, WindowSpec};
use bootc_rollout_api::freeze::{self, Freeze};
use bootc_rollout_api::window::{State, Window, state};
use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn window(days: &[&str], start: &str, end: &str, zone: &str) -> Result<Window, String> {
    let days = (!days.is_empty()).then(|| days.iter().map(ToString::to_string).collect());
    Window::new(&WindowSpec {
        days,
        start: start.into(),
        end: end.into(),
        time_zone: zone.into(),
    })
}

fn says(windows: &[Window], now: &str) -> String {
    match state(windows, format!("2027-{now}:00Z").parse().expect("a time")) {
        State::Open(until) => until.map_or("open".into(), |until| {
            until.strftime("until %m-%dT%H:%M").to_string()
        }),
        State::Shut(opens, opening) => {
            format!("{} is {}", opens.strftime("%m-%dT%H:%M"), opening.when)
        }
    }
}

#[test]
fn ordinary_spellings_mean_the_same() {
    let plain = window(&["Saturday"], "09:00", "17:00", "Europe/Berlin").unwrap();
    for day in ["Sat", "sat", "saturday", "SATURDAY"] {
        assert_eq!(
            window(&[day], "9:00", "17:00", "europe/berlin").unwrap(),
            plain,
            "{day}"
        );
    }
}

#[test]
fn other_spellings_are_refused_with_the_right_form() {
    for day in ["S", "Sa", "Mon-Fri", "6", ""] {
        assert!(
            window(&[day], "9:00", "17:00", "UTC")
                .unwrap_err()
                .contains("Saturday or Sat"),
            "{day}"
        );
    }
    for time in [
        "9", "9pm", "9:0", "24:00", "9:60", "+9:00", "09:00:00", ":00", "",
    ] {
        assert!(
            window(&[], time, "17:00", "UTC")
                .unwrap_err()
                .contains("\"22:30\""),
            "{time}"
        );
    }
    for zone in ["CEST", "+02:00", "Etc/Unknown", ""] {
        assert!(
            window(&[], "9:00", "17:00", zone)
                .unwrap_err()
                .contains("Europe/Berlin"),
            "{zone}"
        );
    }
}

#[test]
fn a_night_belongs_to_the_day_on_which_it_opens_and_follows_the_clock_change() {
    let night = [window(&["Sat"], "21:00", "05:00", "Europe/Berlin").unwrap()];
    for (now, expected) in [
        (
            "03-27T03:00",
            "03-27T20:00 is Sat 2027-03-27 21:00 Europe/Berlin",
        ),
        ("03-27T20:00", "until 03-28T03:00"),
        ("03-28T02:59", "until 03-28T03:00"),
        (
            "03-28T03:00",
            "04-03T19:00 is Sat 2027-04-03 21:00 Europe/Berlin",
        ),
        ("10-30T19:00", "until 10-31T04:00"),
    ] {
        assert_eq!(says(&night, now), expected, "{now}");
    }
}

#[test]
fn a_skipped_time_comes_after_the_jump_and_a_repeated_one_is_the_first() {
    let sunday = |end| [window(&["Sun"], "02:30", end, "Europe/Berlin").unwrap()];
    assert_eq!(
        says(&sunday("04:00"), "03-28T00:00"),
        "03-28T01:30 is Sun 2027-03-28 03:30 Europe/Berlin"
    );
    assert_eq!(
        says(&sunday("03:00"), "03-22T00:00"),
        "04-04T00:30 is Sun 2027-04-04 02:30 Europe/Berlin"
    );
    assert_eq!(says(&sunday("03:00"), "10-31T00:30"), "until 10-31T02:00");
}

#[test]
fn the_earliest_of_several_opens_next_and_none_is_always_open() {
    let two = [
        window(&["Mon"], "00:00", "24:00", "UTC").unwrap(),
        window(&[], "9:00", "10:00", "Asia/Tokyo").unwrap(),
    ];
    assert_eq!(
        says(&two, "01-15T08:00"),
        "01-16T00:00 is Sat 2027-01-16 09:00 Asia/Tokyo"
    );
    assert_eq!(says(&two, "01-18T23:59"), "until 01-19T00:00");
    assert_eq!(says(&[], "01-15T08:00"), "open");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_state_lasts_until_the_time_that_it_names_and_a_shut_window_opens_then(
        days in prop::sample::subsequence(&["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"], 0..4),
        (start, length) in (0..1440, 1..1440),
        zone in prop::sample::select(&["UTC", "Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"]),
        second in 1_800_000_000..1_900_000_000i64,
    ) {
        let time = |minute: i32| format!("{}:{:02}", minute / 60 % 24, minute % 60);
        let windows = [window(&days, &time(start), &time(start + length), zone).expect("a window")];
        let now = Timestamp::constant(second, 0);
        let then = state(&windows, now);
        let (State::Open(Some(change)) | State::Shut(change, _)) = then else { panic!("it never shuts") };
        prop_assert!(now < change && change < now + SignedDuration::from_hours(15 * 24));
        prop_assert_eq!(&state(&windows, change - SignedDuration::from_secs(1)), &then);
        prop_assert!(matches!(then, State::Open(_)) || matches!(state(&windows, change), State::Open(_)));
    }
}

fn freeze(from: &str, until: &str, zone: &str) -> Result<Freeze, String> {
    Freeze::new(&FreezeSpec {
        from: from.into(),
        until: until.into(),
        time_zone: zone.into(),
    })
}

#[test]
fn a_freeze_has_both_its_days_in_its_zone_and_the_next_opening_lies_past_all_freezes() {
    let freezes = [
        freeze("2027-03-29", "2027-04-03", "UTC").unwrap(),
        freeze("2027-03-27", "2027-03-28", "Europe/Berlin").unwrap(),
    ];
    let saturdays = [window(&["Sat"], "09:00", "17:00", "UTC").unwrap()];
    let at = |now: &str| format!("2027-{now}:00Z").parse::<Timestamp>().unwrap();
    let opens = |windows: &[Window], now| match freeze::state(&freezes, windows, at(now)) {
        State::Open(until) => Err(until),
        State::Shut(opens, _) => Ok(opens),
    };
    assert_eq!(opens(&[], "03-26T22:59"), Err(Some(at("03-26T23:00"))));
    // Summer time begins on the 28th.
    assert_eq!(opens(&[], "03-26T23:00"), Ok(at("03-28T22:00")));
    assert_eq!(opens(&[], "04-03T23:59"), Ok(at("04-04T00:00")));
    assert_eq!(opens(&[], "04-04T00:00"), Err(None));
    assert_eq!(opens(&saturdays, "03-22T00:00"), Ok(at("04-10T09:00")));
}

#[test]
fn a_wrong_freeze_names_its_field() {
    for (from, until, zone, field) in [
        ("2027-02-30", "2027-03-01", "UTC", "from:"),
        ("2027-12-20", "2027-12-21T10:00", "UTC", "until:"),
        ("2027-12-20", "2027-01-03", "UTC", "until:"),
        ("2027-12-20", "2027-12-20", "Berlin", "timeZone:"),
    ] {
        assert!(freeze(from, until, zone).unwrap_err().starts_with(field));
    }
    let for_ever = [freeze("0001-01-01", "9999-12-31", "Asia/Tokyo").unwrap()];
    let state = freeze::state(&for_ever, &[], Timestamp::UNIX_EPOCH);
    assert!(matches!(state, State::Shut(opens, _) if opens == Timestamp::MAX));
}
