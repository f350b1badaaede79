//! The types of value that the settings of both roles are made of.

#[cfg(test)]
mod schema;

use eclusa_sdk::lenient;
use serde::{Deserialize, Deserializer};

/// A whole number from 1 to `MAX`.
#[derive(Clone, Copy)]
pub(crate) struct Count<const MAX: u64>(pub(crate) u64);

/// JSON text, which may have been written as the structure itself.
pub(crate) struct Json(pub(crate) String);

impl<'a, const MAX: u64> Deserialize<'a> for Count<MAX> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        lenient::deserialize_with(deserializer, |value| lenient::integer(value, 1..=MAX)).map(Self)
    }
}

impl<'a> Deserialize<'a> for Json {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        lenient::deserialize_with(deserializer, |value| Ok(Self(lenient::json(value))))
    }
}
