//! JSON text to jaq's values, and back. jaq's own reader and writer allow more than JSON does.

mod read;
mod write;

use std::borrow::Cow;

use jaq_json::Val;
pub(crate) use read::read;
pub(crate) use write::{write, write_string};

/// The content of a string, or else the value as jaq prints it.
pub(crate) fn text(value: &Val) -> Cow<'_, str> {
    match value {
        Val::TStr(bytes) => String::from_utf8_lossy(bytes),
        other => other.to_string().into(),
    }
}
