//! The values of `format` that are checked.

use std::net::{Ipv4Addr, Ipv6Addr};

use eclusa_sdk::bson::Uuid;
use eclusa_sdk::date;

pub(crate) struct Format {
    pub(crate) name: &'static str,
    pub(crate) allows: fn(&str) -> bool,
}

static FORMATS: [Format; 6] = [
    Format { name: "date-time", allows: is_date_time },
    Format { name: "date", allows: is_date },
    Format { name: "time", allows: is_time },
    Format { name: "uuid", allows: |text| text.len() == 36 && Uuid::parse_str(text).is_ok() },
    Format { name: "ipv4", allows: |text| text.parse::<Ipv4Addr>().is_ok() },
    Format { name: "ipv6", allows: |text| text.parse::<Ipv6Addr>().is_ok() },
];

impl Format {
    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        FORMATS.iter().find(|format| format.name == name)
    }
}

fn is_date_time(text: &str) -> bool {
    text.split_once(['T', 't']).is_some_and(|(date, time)| is_date(date) && is_time(time))
}

fn is_date(text: &str) -> bool {
    has_shape(text, "0000-00-00") && date::parse(text).is_some()
}

/// As in RFC 3339, with seconds and an offset. A leap second is refused, as a `$date` refuses it.
fn is_time(text: &str) -> bool {
    let Some((clock, rest)) = text.split_at_checked("00:00:00".len()) else { return false };
    let fraction = rest.strip_prefix('.');
    let offset =
        fraction.map_or(rest, |rest| rest.trim_start_matches(|c: char| c.is_ascii_digit()));
    has_shape(clock, "00:00:00")
        && ["Z", "z", "+00:00", "-00:00"].iter().any(|shape| has_shape(offset, shape))
        && date::parse(&format!("2000-01-01T{text}")).is_some()
}

/// In a shape, `0` stands for any digit.
fn has_shape(text: &str, shape: &str) -> bool {
    text.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte }).eq(shape.bytes())
}
