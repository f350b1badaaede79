//! Reads settings as people write them, and as forms send them.
//!
//! Each function here converts one value, or says what it [`Expected`]. [`deserialize`] applies
//! them to the fields of a struct. The host and the SDK each put a [`Mistake`] into their own words.

mod de;

use std::ops::RangeInclusive;

pub use de::{deserialize, deserialize_with};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A key whose value does not have the right form.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Mistake {
    /// The key at fault.
    pub key: String,
    /// Its value. It may be a secret.
    pub found: Box<Value>,
    /// What the value should have been.
    pub expected: Expected,
}

/// The form that a value should have had.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[non_exhaustive]
pub enum Expected {
    /// See [`text`].
    Text,
    /// See [`flag`].
    Flag,
    /// A whole number from the first to the second.
    Integer(u64, u64),
    /// A number of bytes from the first to the second.
    Size(u64, u64),
    /// One of these names, which have commas between them.
    Choice(String),
    /// See [`names`].
    Names,
    /// A number with a unit of time.
    Duration,
    /// What a type with its own rules gave as its reason.
    Other(String),
}

/// Whether a value counts as absent. Forms send null or spaces for a field that was left blank.
pub fn is_blank(value: &Value) -> bool {
    value.is_null() || text(value).is_ok_and(str::is_empty)
}

/// Converts a key's value, if it has one.
pub fn read<'a, T>(
    key: &str,
    value: Option<&'a Value>,
    convert: impl FnOnce(&'a Value) -> Result<T, Expected>,
) -> Result<Option<T>, Mistake> {
    let Some(value) = value else { return Ok(None) };
    let mistake = |expected| Mistake { key: key.into(), found: value.clone().into(), expected };
    convert(value).map(Some).map_err(mistake)
}

/// Text, without the spaces around it.
pub fn text(value: &Value) -> Result<&str, Expected> {
    value.as_str().map(str::trim).ok_or(Expected::Text)
}

/// True or false, written as such or as text in any letter case.
pub fn flag(value: &Value) -> Result<bool, Expected> {
    value.as_bool().or_else(|| text(value).ok()?.to_lowercase().parse().ok()).ok_or(Expected::Flag)
}

/// A whole number within `range`, written as a number or as text.
pub fn integer(value: &Value, range: RangeInclusive<u64>) -> Result<u64, Expected> {
    let number = value.as_u64().or_else(|| text(value).ok()?.parse().ok());
    let expected = Expected::Integer(*range.start(), *range.end());
    number.filter(|number| range.contains(number)).ok_or(expected)
}

/// One of `choices`, in any letter case and with `_` for `-`.
pub fn choice<T: Copy>(value: &Value, choices: &[(&str, T)]) -> Result<T, Expected> {
    let written = text(value).map(|text| text.to_lowercase().replace('_', "-"));
    let chosen = choices.iter().find(|(name, _)| written.as_deref() == Ok(*name));
    let names = || Vec::from_iter(choices.iter().map(|(name, _)| *name)).join(", ");
    chosen.map(|(_, choice)| *choice).ok_or_else(|| Expected::Choice(names()))
}

/// Names, written as a list or as text with commas between them. Blank ones are left out.
pub fn names(value: &Value) -> Result<Vec<&str>, Expected> {
    let names: Option<Vec<_>> = match value {
        Value::String(text) => Some(text.split(',').collect()),
        other => other.as_array().and_then(|items| items.iter().map(Value::as_str).collect()),
    };
    let names = names.ok_or(Expected::Names)?.into_iter().map(str::trim);
    Ok(names.filter(|name| !name.is_empty()).collect())
}

/// JSON text, whether the value is that text or the structure itself.
pub fn json(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Milliseconds, written like `30s`, `1.5s`, `1w` or `1h 30m`. Only the number 0 needs no unit.
pub fn duration(value: &Value) -> Result<i64, Expected> {
    let millis = match value {
        Value::String(text) => milliseconds(&text.to_lowercase()),
        other => other.as_i64().filter(|number| *number == 0),
    };
    millis.ok_or(Expected::Duration)
}

fn milliseconds(text: &str) -> Option<i64> {
    let mut rest = text.trim();
    let mut total = 0_i64;
    while !rest.is_empty() {
        let (number, tail) =
            rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && !".,".contains(c))?);
        let (unit, tail) =
            tail.split_at(tail.find(|c: char| c.is_ascii_digit()).unwrap_or(tail.len()));
        let unit = match unit.trim().trim_end_matches(',') {
            "ms" | "msec" | "msecs" | "milli" | "millis" | "millisecond" | "milliseconds" => 1,
            "s" | "sec" | "secs" | "second" | "seconds" => 1_000,
            "m" | "min" | "mins" | "minute" | "minutes" => 60_000,
            "h" | "hr" | "hrs" | "hour" | "hours" => 3_600_000,
            "d" | "day" | "days" => 86_400_000,
            "w" | "wk" | "wks" | "week" | "weeks" => 604_800_000,
            _ => return None,
        };
        let (whole, fraction) = number.split_once(['.', ',']).unwrap_or((number, "0"));
        let part = (format!("0.{fraction}").parse::<f64>().ok()? * unit as f64).round() as i64;
        total =
            total.checked_add(whole.parse::<i64>().ok()?.checked_mul(unit)?)?.checked_add(part)?;
        rest = tail;
    }
    Some(total)
}
