//! The key, the value and the time of a reading, taken from its payload.

use std::borrow::Cow;
use std::fmt;

use eclusa_sdk::serde_json::Value;
use eclusa_sdk::{Problem, date, json, problem};
use xxhash_rust::xxh3::xxh3_128;

use crate::decimal::Decimal;

/// The most bytes that the host allows in a key of the state.
const MAX_KEY: usize = 256;

/// How much of a longer key is kept before its digest. Escapes can double that.
const KEY_PREFIX: usize = 100;

/// A value, apart from how it was written.
#[derive(PartialEq)]
pub(crate) enum Datum {
    Number(Decimal),
    Other(Value),
}

/// The values that say what a reading measures.
pub(crate) struct Key(Vec<Datum>);

impl Datum {
    pub(crate) fn of(payload: &str, path: &str) -> Result<Self, Problem> {
        Self::parse(field(payload, path)?)
    }

    pub(crate) fn parse(text: &str) -> Result<Self, Problem> {
        if let Some(number) = Decimal::parse(text) {
            return Ok(Self::Number(number));
        }
        let value = json::parse(text)?;
        let number = unwrap(&value, "$number").and_then(Value::as_str).and_then(Decimal::parse);
        Ok(number.map_or(Self::Other(value), Self::Number))
    }

    /// Whether the two are equal, or are numbers that differ by at most `width`.
    pub(crate) fn is_near(&self, other: &Self, width: Option<&Decimal>) -> bool {
        match (self, other, width) {
            (Self::Number(this), Self::Number(other), Some(width)) => this.is_within(width, other),
            _ => self == other,
        }
    }
}

/// The value as JSON.
impl fmt::Display for Datum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Other(value) => value.fmt(f),
        }
    }
}

impl Key {
    pub(crate) fn of(payload: &str, paths: &[String]) -> Result<Self, Problem> {
        let part = |path: &String| match json::select(payload, path.split('.'))? {
            None | Some("null") => Err(problem!("key_missing-deadband", name = path.as_str())),
            Some(text) => Datum::parse(text),
        };
        paths.iter().map(part).collect::<Result<_, _>>().map(Self)
    }

    /// Each value, as a table of `by` names it.
    pub(crate) fn names(&self) -> Vec<Cow<'_, str>> {
        let names = self.0.iter().map(|part| match part {
            Datum::Other(Value::String(text)) => text.into(),
            other => other.to_string().into(),
        });
        names.collect()
    }

    /// The key in the state: its one value, or else an array. A long one becomes a string that ends
    /// in a digest.
    pub(crate) fn to_json(&self) -> String {
        let whole = match &self.0[..] {
            [part] => part.to_string(),
            parts => format!("[{}]", Vec::from_iter(parts.iter().map(Datum::to_string)).join(",")),
        };
        if whole.len() <= MAX_KEY {
            return whole;
        }
        let prefix = whole[..whole.floor_char_boundary(KEY_PREFIX)].trim_start_matches('"');
        Value::from(format!("{prefix}…{:032x}", xxh3_128(whole.as_bytes()))).to_string()
    }
}

/// Reads what a template's `$date` reads, with or without that wrapper, as milliseconds since 1970.
pub(crate) fn time(payload: &str, path: &str) -> Result<i64, Problem> {
    let text = field(payload, path)?;
    let value = json::parse(text)?;
    let operand = unwrap(&value, "$date").unwrap_or(&value).to_string();
    let millis = match Datum::parse(&operand)? {
        Datum::Number(number) if date::check_epoch(&operand).is_ok() => {
            date::convert(&number.to_string(), "milliseconds", None).ok()
        }
        Datum::Number(_) => None,
        Datum::Other(other) => other.as_str().and_then(date::parse),
    };
    let value = json::excerpt(text);
    millis.ok_or_else(|| problem!("value_invalid-deadband_time", name = path, value = value))
}

fn field<'a>(payload: &'a str, path: &str) -> Result<&'a str, Problem> {
    let found = json::select(payload, path.split('.'))?;
    found.ok_or_else(|| problem!("payload_invalid-deadband_field", name = path))
}

/// The operand of a wrapper of Extended JSON whose key starts with `prefix`.
fn unwrap<'a>(value: &'a Value, prefix: &str) -> Option<&'a Value> {
    let (key, operand) = value.as_object().filter(|object| object.len() == 1)?.iter().next()?;
    (key.starts_with(prefix) && json::is_wrapper(key)).then_some(operand)
}
