//! BSON to JSON and back in one pass each, with no tree in between.

mod decode;
mod encode;
mod lines;
mod select;
mod wrapper;

pub use decode::Format;
pub use encode::Encoder;
pub use lines::Lines;
pub use select::{items, select};
pub use wrapper::is_wrapper;

use jiter::{JiterError, JiterErrorType, JsonErrorType, LinePosition};
use serde_json::Value;

use crate::{Problem, problem};

/// How deeply MongoDB lets a document nest.
const MAX_DEPTH: usize = 100;

/// The type tags of the BSON specification.
mod tag {
    pub(super) const DOUBLE: u8 = 0x01;
    pub(super) const STRING: u8 = 0x02;
    pub(super) const DOCUMENT: u8 = 0x03;
    pub(super) const ARRAY: u8 = 0x04;
    pub(super) const BINARY: u8 = 0x05;
    pub(super) const UNDEFINED: u8 = 0x06;
    pub(super) const OBJECT_ID: u8 = 0x07;
    pub(super) const BOOLEAN: u8 = 0x08;
    pub(super) const DATE: u8 = 0x09;
    pub(super) const NULL: u8 = 0x0A;
    pub(super) const REGEX: u8 = 0x0B;
    pub(super) const POINTER: u8 = 0x0C;
    pub(super) const CODE: u8 = 0x0D;
    pub(super) const SYMBOL: u8 = 0x0E;
    pub(super) const SCOPED_CODE: u8 = 0x0F;
    pub(super) const INT32: u8 = 0x10;
    pub(super) const TIMESTAMP: u8 = 0x11;
    pub(super) const INT64: u8 = 0x12;
    pub(super) const DECIMAL: u8 = 0x13;
    pub(super) const MAX_KEY: u8 = 0x7F;
    pub(super) const MIN_KEY: u8 = 0xFF;

    /// Binary subtypes. `OLD_BINARY` repeats its length before its bytes.
    pub(super) const OLD_BINARY: u8 = 0x02;
    pub(super) const UUID: u8 = 0x04;
}

/// The payloads in JSON Lines, each of which ends in a line feed.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', text.as_bytes())
        .map(move |end| &text[std::mem::replace(&mut start, end + 1)..end])
}

/// A payload as a tree.
///
/// # Errors
///
/// `payload_invalid` for a syntax error.
pub fn parse(json: &str) -> Result<Value, Problem> {
    serde_json::from_str(json).map_err(|error| {
        let (line, column, cause) = (error.line(), error.column(), error.to_string());
        problem!("payload_invalid-syntax", line = line, column = column, cause = cause)
    })
}

/// Converts Extended JSON to the [simple](Format::Simple) format. `None` if the value cannot contain
/// a wrapper, or is invalid.
pub fn without_wrappers(json: &str) -> Option<String> {
    let holder = (json.starts_with(['{', '[']) && json.contains("\"$"))
        .then(|| format!(r#"{{"":{json}}}"#))?;
    let mut plain = Lines::new(Format::Simple);
    plain.document(Encoder::default().document(&holder).ok()?, None).ok()?;
    Some(plain.as_str().ok()?.strip_prefix(r#"{"":"#)?.strip_suffix('}')?.to_owned())
}

/// Describes a syntax error in `text`, with its line and column.
fn syntax_problem(text: &str, error: &JiterError) -> Problem {
    let LinePosition { line, column } = LinePosition::find(text.as_bytes(), error.index);
    let cause = match &error.error_type {
        JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => return too_deep(),
        other => other.to_string(),
    };
    problem!("payload_invalid-syntax", line = line, column = column, cause = cause)
}

fn too_deep() -> Problem {
    problem!("limit_exceeded-nesting", levels = MAX_DEPTH)
}

/// The start of a value, short enough for a message.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
