//! Times that repeat in a time zone: the ticks of `cron`, and the bounds of periods.

use std::time::Duration;

use croner::Cron;
use croner::errors::CronError;
use croner::parser::{CronParser, FixedTimeRule};
use eclusa_core::{Result, excerpt, problem, time};
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

const HOUR: i64 = 3_600_000;
const DAY: i64 = 24 * HOUR;
const WEEK: i64 = 7 * DAY;

/// The first Monday after 1970 began, from which weeks are counted.
const MONDAY: i64 = 4 * DAY;

/// Longer than any gap between two cron ticks, even for a tick on 29 February.
const LONGEST_PERIOD: SignedDuration = SignedDuration::from_hours(9 * 366 * 24);

/// When daylight saving time repeats a time of day, only the first occurrence is a tick. A skipped
/// time of day ticks at the clock change. A calendar with a tick in every hour follows elapsed time
/// instead, so it ticks in both passes of a repeated hour.
#[derive(Clone, Debug, PartialEq)]
pub struct Calendar {
    rule: Rule,
    zone: TimeZone,
}

#[derive(Clone, Debug, PartialEq)]
enum Rule {
    Cron(Box<Cron>),
    /// In milliseconds, counted from a midnight.
    Every(i64),
}

/// Reads an IANA name, or an offset such as `-03:00`.
pub fn zone(name: &str) -> Result<TimeZone> {
    let found = DateTimeParser::new().parse_time_zone(name.trim());
    found.map_err(|_| problem!("config_invalid-zone", name = excerpt(name)))
}

/// Reads `30s`, `1.5h` or `1d 12h`, from a millisecond up to ten years.
pub(crate) fn duration(text: &str) -> Option<Duration> {
    let duration = time::duration(&text.trim().to_lowercase()).ok()?;
    (1..=315_360_000_000).contains(&duration.as_millis()).then_some(duration)
}

impl Calendar {
    pub(crate) fn cron(expression: &str, zone: TimeZone) -> Result<Self> {
        let invalid = |cause: CronError| problem!("config_invalid-cron", cause = cause);
        let parse = |rule| CronParser::builder().fixed_time_rule(rule).build().parse(expression);
        let mut cron = parse(FixedTimeRule::SingleValue).map_err(invalid)?;
        if !has_every_hour(&cron) {
            cron = parse(FixedTimeRule::All).map_err(invalid)?;
        }
        cron.find_next_occurrence(&Timestamp::now().to_zoned_datetime(zone.clone()), false)
            .map_err(invalid)?;
        Ok(Self { rule: Rule::Cron(cron.into()), zone })
    }

    /// Reads the length of a period: a duration, or a cron expression.
    pub fn of_periods(length: &str, zone: TimeZone) -> Result<Self> {
        match duration(length) {
            Some(length) => Ok(Self { rule: Rule::Every(length.as_millis() as i64), zone }),
            None => Self::cron(length, zone)
                .map_err(|_| problem!("config_invalid-period", found = excerpt(length))),
        }
    }

    /// Whether every hour has a tick. Such a calendar follows elapsed time, not the time of day.
    pub fn is_hourly(&self) -> bool {
        match &self.rule {
            Rule::Cron(cron) => has_every_hour(cron),
            Rule::Every(length) => *length <= HOUR,
        }
    }

    /// Whether a cron expression names a span of time, and not only single minutes.
    pub(crate) fn has_adjacent_minutes(&self) -> bool {
        let Rule::Cron(cron) = &self.rule else { return false };
        let has = |minute| cron.pattern.minute_match(minute).is_ok_and(|matches| matches);
        (1..60).any(|minute| has(minute - 1) && has(minute))
    }

    pub fn after(&self, instant: Timestamp) -> Option<Timestamp> {
        let length = match &self.rule {
            Rule::Every(length) => *length,
            Rule::Cron(cron) => {
                let zoned = instant.to_zoned_datetime(self.zone.clone());
                return cron.find_next_occurrence(&zoned, false).ok().map(|next| next.timestamp());
            }
        };
        let origin = if length % WEEK == 0 { MONDAY } else { 0 };
        // Use UTC for a short length that does not divide the hour, or clock changes shift ticks.
        let zone = if length < HOUR && HOUR % length != 0 { &TimeZone::UTC } else { &self.zone };
        let offset = i64::from(zone.to_offset(instant).seconds()) * 1000;
        let local = instant.as_millisecond() + offset;
        let next = local - (local - origin).rem_euclid(length) + length;
        if self.is_hourly() {
            return Timestamp::from_millisecond(next - offset).ok();
        }
        (0..).map_while(|n| self.first_at(next + n * length)).find(|tick| *tick > instant)
    }

    /// The last tick up to an instant, and the first after it.
    pub fn period(&self, instant: Timestamp) -> Option<(Timestamp, Timestamp)> {
        // Searching only forwards makes each period end exactly where the next begins.
        let distances = std::iter::successors(Some(SignedDuration::from_secs(1)), |distance| {
            Some(*distance * 2).filter(|_| *distance < LONGEST_PERIOD * 2)
        });
        let mut ticks = distances.map_while(|back| self.after(instant.checked_sub(back).ok()?));
        let mut start = ticks.find(|tick| *tick <= instant)?;
        loop {
            match self.after(start)? {
                end if end > instant => return Some((start, end)),
                end => start = end,
            }
        }
    }

    /// The first instant at which the zone's local time reaches or passes `local`.
    fn first_at(&self, local: i64) -> Option<Timestamp> {
        let time = Offset::UTC.to_datetime(Timestamp::from_millisecond(local).ok()?);
        let ambiguous = self.zone.to_ambiguous_timestamp(time);
        let is_skipped = matches!(ambiguous.offset(), AmbiguousOffset::Gap { .. });
        let earlier = ambiguous.earlier().ok()?;
        Some(if is_skipped { self.zone.following(earlier).next()?.timestamp() } else { earlier })
    }
}

fn has_every_hour(cron: &Cron) -> bool {
    (0..24).all(|hour| cron.pattern.hour_match(hour).is_ok_and(|matches| matches))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn in_berlin(length: &str) -> Calendar {
        Calendar::of_periods(length, zone("Europe/Berlin").unwrap()).unwrap()
    }

    fn ticks(length: &str, from: &str, count: usize) -> Vec<String> {
        let calendar = in_berlin(length);
        let all = std::iter::successors(from.parse().ok(), |last| calendar.after(*last));
        all.skip(1).take(count).map(|tick| tick.strftime("%H:%M").to_string()).collect()
    }

    #[test]
    fn a_time_of_day_comes_once_when_the_clocks_change() {
        let (spring, autumn) = ("2026-03-28T23:30:00Z", "2026-10-24T23:30:00Z");
        assert_eq!(ticks("0 2,10,18 * * *", spring, 3), ["01:00", "08:00", "16:00"]);
        assert_eq!(ticks("0 2,10,18 * * *", autumn, 3), ["00:00", "09:00", "17:00"]);
        for length in ["0 */2 * * *", "2h"] {
            assert_eq!(ticks(length, spring, 3), ["01:00", "02:00", "04:00"]);
            assert_eq!(ticks(length, autumn, 3), ["00:00", "03:00", "05:00"]);
        }
        for length in ["0 * * * *", "1h"] {
            assert_eq!(ticks(length, autumn, 3), ["00:00", "01:00", "02:00"]);
        }
        assert_eq!(ticks("1d", spring, 2), ["22:00", "22:00"]);
    }

    #[test]
    fn a_week_begins_on_monday() {
        let (start, _) = in_berlin("7d").period("2026-03-01T12:00:00Z".parse().unwrap()).unwrap();
        assert_eq!(start.to_string(), "2026-02-22T23:00:00Z");
    }

    proptest! {
        #![proptest_config(eclusa_testing::seeded(256))]

        #[test]
        fn each_instant_is_in_one_period(
            change in prop_oneof![Just(1_774_746_000_000_i64), Just(1_792_890_000_000)],
            distance in -3 * HOUR..3 * HOUR,
            length in "(15m|7m|1h|90m|8h|1d|7d|0 6,14,22 \\* \\* \\*|30 2 \\* \\* \\*|\\*/20 \\* \\* \\* \\*|0 0 1 \\* \\*)",
        ) {
            let calendar = in_berlin(&length);
            let instant = Timestamp::from_millisecond(change + distance).unwrap();
            let (start, end) = calendar.period(instant).unwrap();
            prop_assert!(start <= instant && instant < end);
            for within in [start, end - SignedDuration::from_millis(1)] {
                prop_assert_eq!(calendar.period(within), Some((start, end)));
            }
            prop_assert_eq!(calendar.period(end).map(|(next, _)| next), Some(end));
        }
    }
}
