//! Parses dates. Time zones come from this machine's database, which system updates keep current.

use eclusa_config::calendar::{self, Calendar};
use eclusa_core::{Result, excerpt, problem};
use jiff::Timestamp;
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::tz::TimeZone;

/// Returns milliseconds since 1970. A local time that a clock change repeats means its first
/// occurrence. A skipped local time is read with the offset from before the change.
pub(crate) fn parse(text: &str, pattern: &str, zone: &str) -> Result<i64> {
    let zone = calendar::zone(zone)?;
    // Test a round trip: a pattern that fails it cannot parse anything, or reads PM as AM.
    let sample = Timestamp::constant(1_772_377_200, 0).to_zoned_datetime(TimeZone::UTC);
    let parsed =
        strtime::format(pattern, &sample).and_then(|text| BrokenDownTime::parse(pattern, text));
    let is_valid = |parsed: &BrokenDownTime| {
        parsed.hour().is_none_or(|hour| hour == sample.hour()) && instant(parsed, &zone).is_ok()
    };
    if !parsed.is_ok_and(|parsed| is_valid(&parsed)) {
        return Err(problem!("config_invalid-date_pattern", pattern = excerpt(pattern)));
    }
    let parts = BrokenDownTime::parse(pattern, text.trim());
    // `%Y` would read "25" as the year 25.
    let parts = parts.ok().filter(|parts| parts.year().is_none_or(|year| year >= 100));
    let found = parts.and_then(|parts| instant(&parts, &zone).ok());
    found.map(Timestamp::as_millisecond).ok_or_else(|| {
        problem!("value_invalid-date_pattern", value = excerpt(text), pattern = excerpt(pattern))
    })
}

/// The start and the end of the period that holds an instant, in milliseconds since 1970.
pub(crate) fn period(length: &str, zone: &str, at: i64) -> Result<(i64, i64)> {
    let calendar = Calendar::of_periods(length, calendar::zone(zone)?)?;
    let period = Timestamp::from_millisecond(at).ok().and_then(|at| calendar.period(at));
    let period = period.map(|(start, end)| (start.as_millisecond(), end.as_millisecond()));
    period.ok_or_else(|| problem!("config_invalid-period", found = excerpt(length)))
}

fn instant(parts: &BrokenDownTime, zone: &TimeZone) -> Result<Timestamp, jiff::Error> {
    if parts.offset().is_some() || parts.timestamp().is_some() {
        return parts.to_timestamp();
    }
    zone.to_timestamp(parts.to_datetime()?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_fault_is_the_text_s_only_if_the_pattern_and_the_zone_are_sound() {
        let code = |text, pattern, zone| parse(text, pattern, zone).unwrap_err().code().to_owned();
        assert_eq!(code("31/04/2025", "%d/%m/%Y", "UTC"), "value_invalid");
        assert_eq!(code("30/04/25", "%d/%m/%Y", "UTC"), "value_invalid");
        assert_eq!(code("2025-04-30 12:30", "%F %I:%M", "UTC"), "config_invalid");
        assert_eq!(parse("01/05/25 03:00 AM", "%d/%m/%y %I:%M %p", "UTC"), Ok(1_746_068_400_000));
        assert_eq!(code("30/04", "%d/%m", "UTC"), "config_invalid");
        assert_eq!(code("30/04/2025", "%d/%m/%Y", "Sao Paulo"), "config_invalid");
        assert_eq!(parse("01/05/2025", "%d/%m/%Y", "-03:00"), Ok(1_746_068_400_000));
    }

    proptest! {
        #![proptest_config(eclusa_testing::seeded(256))]

        #[test]
        fn what_a_pattern_writes_it_reads(seconds in 0..4_000_000_000_i64, hours in -11..12_i8) {
            let zone = TimeZone::fixed(jiff::tz::offset(hours));
            let instant = Timestamp::from_second(seconds).unwrap().to_zoned_datetime(zone);
            for (pattern, zone) in [("%d/%m/%Y %H:%M:%S", &*format!("{hours:+03}:00")), ("%s", "UTC"), ("%F %T%z", "UTC")] {
                let text = instant.strftime(pattern).to_string();
                prop_assert_eq!(parse(&text, pattern, zone), Ok(seconds * 1000));
            }
        }

        #[test]
        fn no_pattern_panics(pattern in "(%[-_0-9.:^#]{0,4}[a-zA-Z%]|.){0,4}", text in "[0-9 :/+-]{0,12}") {
            let read = parse(&text, &pattern, "UTC");
            prop_assert!(read.err().is_none_or(|problem| problem.code().ends_with("_invalid")));
        }
    }
}
