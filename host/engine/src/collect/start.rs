//! Parses the position at which an operator restarts a collector.

use bson::oid::ObjectId;
use bson::{Bson, DateTime};
use eclusa_config::parse_object;
use eclusa_core::{Result, excerpt, problem};
use jiff::{Timestamp, civil, tz};

use crate::application::Job;

/// Parses a value of the watermark's type, or a date, which every job accepts.
pub fn start(job: &Job, text: &str) -> Result<Bson> {
    let kind = job.step.validation.needs.types.values().next().map_or("date", String::as_str);
    parse(kind, text.trim())
        .ok_or_else(|| problem!("usage_invalid-start", found = excerpt(text), kind = kind))
}

fn parse(kind: &str, text: &str) -> Option<Bson> {
    let typed = match kind {
        "number" => number(text),
        "objectId" => ObjectId::parse_str(text).ok().map(Into::into),
        "timestamp" => timestamp(text),
        _ => None,
    };
    typed.or_else(|| Some(DateTime::from_millis(instant(text)?.as_millisecond()).into()))
}

fn number(text: &str) -> Option<Bson> {
    let float = || text.parse::<f64>().ok().filter(|number| number.is_finite());
    text.parse::<i64>().ok().map(Bson::from).or_else(|| float().map(Bson::from))
}

/// `SECONDS`, `SECONDS:INCREMENT`, or `{"t": SECONDS, "i": INCREMENT}` as a payload has it.
fn timestamp(text: &str) -> Option<Bson> {
    let (time, increment) = match parse_object(text) {
        Ok(parts) => (parts.get("t")?.to_string(), parts.get("i")?.to_string()),
        Err(_) => {
            let (time, increment) = text.split_once(':').unwrap_or((text, "0"));
            (time.into(), increment.into())
        }
    };
    Some(bson::Timestamp { time: time.parse().ok()?, increment: increment.parse().ok()? }.into())
}

/// Parses a time, which is in UTC unless it has an offset.
pub(super) fn instant(text: &str) -> Option<Timestamp> {
    let in_utc = |_| tz::Offset::UTC.to_timestamp(text.parse::<civil::DateTime>()?);
    text.parse().or_else(in_utc).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn digits_are_a_date_only_where_they_cannot_be_the_watermark() {
        let date = DateTime::parse_rfc3339_str("2026-03-01T00:00:00Z").unwrap();
        assert_eq!(parse("date", "20260301"), Some(date.into()));
        assert_eq!(parse("number", "20260301"), Some(20_260_301_i64.into()));
        assert_eq!(parse("number", "2026-03-01"), Some(date.into()));
        assert_eq!(
            [parse("date", "5"), parse("number", "NaN"), parse("objectId", "5")],
            [None, None, None]
        );
    }

    proptest! {
        #![proptest_config(eclusa_testing::seeded(256))]

        #[test]
        fn a_value_is_read_as_a_payload_shows_it(n: i64, id: [u8; 12], time: u32, increment: u32) {
            prop_assert_eq!(parse("number", &n.to_string()), Some(n.into()));
            let id = ObjectId::from_bytes(id);
            prop_assert_eq!(parse("objectId", &id.to_hex()), Some(id.into()));
            for text in [format!("{time}:{increment}"), format!(r#"{{"t":{time},"i":{increment}}}"#)] {
                let expected = bson::Timestamp { time, increment };
                prop_assert_eq!(parse("timestamp", &text), Some(expected.into()));
            }
        }
    }
}
