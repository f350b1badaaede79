//! How often a job expects a message, and in which hours.

use std::time::Duration;

use eclusa_core::{Result, problem};
use jiff::{SignedDuration, Timestamp};

use crate::calendar::{self, Calendar};
use crate::{Table, Under};

const MINUTE: i64 = 60;

#[derive(Clone, Debug)]
pub struct Expectation {
    pub every: Duration,
    /// Only the minutes that have a tick count as silence. Without it, all do.
    during: Option<Calendar>,
}

impl Expectation {
    /// Reads the keys in a job's table `host`. `time_zone` is that of a collector's schedule.
    pub(crate) fn read(table: &mut Table, time_zone: Option<&str>) -> Result<Option<Self>> {
        let every = table.duration("expect_every")?;
        let hours = table.text("expect_during")?;
        let own_zone = table.text("time_zone")?;
        let zone = calendar::zone(own_zone.or(time_zone).unwrap_or("UTC")).under("time_zone")?;
        let during = hours.map(|hours| Calendar::cron(hours, zone)).transpose();
        let during = during.under("expect_during")?;
        if during.as_ref().is_some_and(|hours| !hours.has_adjacent_minutes()) {
            return Err(problem!("config_invalid-working_hours").under("expect_during"));
        }
        if during.is_some() {
            table.required("expect_every", every)?;
        }
        Ok(every.map(|every| Self { every, during }))
    }

    /// When a silence that began at `start` became too long, if that was before `now`.
    ///
    /// Outside working hours the count stands still. So the end of a shift is no recovery.
    pub fn missed_at(&self, start: Timestamp, now: Timestamp) -> Option<Timestamp> {
        let earliest = start.checked_add(self.every).ok().filter(|end| *end <= now)?;
        let Some(hours) = &self.during else { return Some(earliest) };
        let minute_of = |time: Timestamp| time.as_second().div_euclid(MINUTE) * MINUTE;
        let mut left = SignedDuration::try_from(self.every).ok()?;
        let mut counted_to = start;
        while counted_to <= now {
            let tick = hours.after(Timestamp::from_second(minute_of(counted_to) - 1).ok()?)?;
            let from = Timestamp::from_second(minute_of(tick)).ok()?.max(counted_to);
            counted_to = Timestamp::from_second(minute_of(from) + MINUTE).ok()?;
            if left <= counted_to.duration_since(from) {
                return from.checked_add(left).ok().filter(|end| *end <= now);
            }
            left -= counted_to.duration_since(from);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::Weekday;
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    const ZONE: &str = "Europe/Berlin";

    fn read(keys: Value) -> Result<Option<Expectation>> {
        Expectation::read(&mut Table::of(&keys)?, None)
    }

    fn in_shifts(minutes: i64) -> Expectation {
        let every = format!("{minutes}m");
        let hours = "* 6-21 * * MON-FRI";
        let keys = json!({ "expect_every": every, "expect_during": hours, "time_zone": ZONE });
        read(keys).unwrap().unwrap()
    }

    #[test]
    fn the_count_stands_still_over_a_weekend() {
        let [friday, sunday, monday, later] = [
            "2026-03-27T21:55:30+01:00",
            "2026-03-29T12:00:00+02:00",
            "2026-03-30T06:05:30+02:00",
            "2026-04-04T12:00:00+02:00",
        ]
        .map(|time| time.parse().unwrap());
        assert_eq!(in_shifts(10).missed_at(friday, sunday), None);
        assert_eq!(in_shifts(10).missed_at(friday, monday), Some(monday));
        assert_eq!(in_shifts(10).missed_at(friday, later), Some(monday));
    }

    #[test]
    fn hours_that_would_not_count_as_meant_are_refused() {
        for (keys, field) in [
            (json!({ "expect_every": "1m", "expect_during": "0 6-21 * * *" }), "expect_during"),
            (json!({ "expect_every": "1m", "expect_during": "*/5 6 * * *" }), "expect_during"),
            (json!({ "expect_every": "1m", "expect_during": "weekdays" }), "expect_during"),
            (json!({ "expect_every": "1m", "time_zone": "Berlin" }), "time_zone"),
            (json!({ "expect_during": "* 6-21 * * *" }), "expect_every"),
        ] {
            assert_eq!(read(keys).unwrap_err().field(), Some(field));
        }
    }

    proptest! {
        #![proptest_config(eclusa_testing::seeded(64))]

        #[test]
        fn the_silence_is_as_long_as_the_working_minutes_in_it(
            start in 0..10_000_i64,
            minutes in 1..1500_i64,
        ) {
            // The week has a change to summer time.
            let at = |minute| Timestamp::from_second(1_774_400_040 + minute * MINUTE).unwrap();
            let zone = calendar::zone(ZONE).unwrap();
            let is_working = |minute: &i64| {
                let local = zone.to_datetime(at(*minute));
                (6..=21).contains(&local.hour())
                    && !matches!(local.weekday(), Weekday::Saturday | Weekday::Sunday)
            };
            let end = at((start..).filter(is_working).nth(minutes as usize - 1).unwrap() + 1);
            let expectation = in_shifts(minutes);
            prop_assert_eq!(expectation.missed_at(at(start), end), Some(end));
            let before = end - SignedDuration::from_secs(1);
            prop_assert_eq!(expectation.missed_at(at(start), before), None);
        }
    }
}
