//! Times and durations, as an operator types them.

use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp, civil};

/// An instant, a date and time in UTC, or a span of time before now.
pub fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let text = text.trim();
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<civil::DateTime>().ok()?).ok();
    let ago = || {
        let now = Timestamp::now().to_zoned_datetime(TimeZone::UTC);
        Some(now.checked_sub(text.parse::<Span>().ok()?.abs()).ok()?.timestamp())
    };
    let moment = text.parse().ok().or_else(in_utc).or_else(ago);
    moment
        .ok_or("use a time such as 2026-03-01 or 2026-03-01T08:00:00-03:00, or a span such as 24h")
}

/// A span of time with its unit. A day has 24 hours.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let span = text.parse::<Span>();
    let signed = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let duration = signed.ok().and_then(|signed| signed.try_into().ok());
    duration.ok_or("write a number and its unit, such as 12h or 7d")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_may_have_an_offset_or_be_counted_back_from_now() {
        for text in
            ["2026-03-01", " 2026-03-01 00:00", "2026-02-28T21:00:00-03:00", "2026-03-01T00:00Z"]
        {
            assert_eq!(moment(text).unwrap().to_string(), "2026-03-01T00:00:00Z");
        }
        for text in ["24h", "1d", "1 day ago", "1440m"] {
            let then = moment(text).unwrap();
            assert_eq!(Timestamp::now().duration_since(then).as_hours(), 24);
        }
        assert!(
            ["", "24", "yesterday", "01/03/2026", "99999y"]
                .iter()
                .all(|text| moment(text).is_err())
        );
    }
}
