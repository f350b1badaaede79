//! The forms of value that only the host takes, and the functions that name them in
//! `#[serde(deserialize_with)]`.

use std::time::Duration;

use bytesize::ByteSize;
use eclusa_lenient::{self as lenient, Expected, deserialize_with};
use indexmap::IndexSet;
use serde::Deserializer;
use serde_json::Value;

/// From a millisecond to ten years, written as on the command line.
pub(crate) fn to_duration(value: &Value) -> Result<Duration, Expected> {
    value.as_str().and_then(crate::calendar::duration).ok_or(Expected::Duration)
}

/// A name that is repeated counts once.
pub(crate) fn to_names(value: &Value) -> Result<Vec<String>, Expected> {
    let names: IndexSet<_> = lenient::names(value)?.into_iter().collect();
    Ok(names.into_iter().map(Into::into).collect())
}

pub(crate) fn duration<'a, D: Deserializer<'a>, T: From<Duration>>(from: D) -> Result<T, D::Error> {
    deserialize_with(from, to_duration).map(T::from)
}

pub(crate) fn names<'a, D: Deserializer<'a>>(from: D) -> Result<Vec<String>, D::Error> {
    deserialize_with(from, to_names)
}

pub(crate) fn count<'a, D: Deserializer<'a>, const MAX: u64>(from: D) -> Result<usize, D::Error> {
    deserialize_with(from, |value| lenient::integer(value, 1..=MAX)).map(|count| count as usize)
}

/// Bytes, as a number or with a unit.
pub(crate) fn size<'a, D: Deserializer<'a>, const MIN: u64, const MAX: u64>(
    from: D,
) -> Result<usize, D::Error> {
    deserialize_with(from, |value| {
        let with_unit = || Some(lenient::text(value).ok()?.parse::<ByteSize>().ok()?.0);
        let bytes = value.as_u64().or_else(with_unit).filter(|bytes| (MIN..=MAX).contains(bytes));
        bytes.and_then(|bytes| bytes.try_into().ok()).ok_or(Expected::Size(MIN, MAX))
    })
}
