//! The value that a statement compares to decide whether a document is newer.

use std::cmp::Ordering;

use bson::spec::ElementType as Type;
use bson::{RawBson, RawDocument};
use eclusa_bson::raw::Value;
use eclusa_bson::{TextDate, raw};
use eclusa_guard::{Action, Statement};

/// A path, and the value there that says how new a document is.
#[derive(Clone, Copy)]
pub struct Guard<'a> {
    pub path: &'a str,
    pub(crate) value: Value<'a>,
}

impl<'a> Guard<'a> {
    pub fn new(newer: &'a RawDocument) -> Option<Self> {
        let (path, value) = raw::fields(newer.as_bytes()).next()?;
        Some(Self { path: str::from_utf8(path).ok()?, value })
    }

    /// The guard of a statement that also stores the value, which the next statement then sees.
    pub(crate) fn of(statement: &'a Statement) -> Option<Self> {
        let guard = Self::new(statement.newer().filter(|_| statement.exempt_value().is_none())?)?;
        Self::stored_by(statement, guard.path).filter(|stored| stored.value == guard.value)
    }

    /// The value that a statement stores at this path.
    pub fn stored_by(statement: &'a Statement, path: &'a str) -> Option<Self> {
        let body = statement.body().as_bytes();
        let stored = if statement.action() == Action::Replace {
            raw::get(body, path)
        } else {
            let set = raw::field(body, "$set")?.as_document()?;
            let within = |(at, _): (usize, &str)| {
                raw::get(raw::field(set, &path[..at])?.as_document()?, &path[at + 1..])
            };
            raw::field(set, path).or_else(|| path.match_indices('.').find_map(within))
        };
        Some(Self { path, value: stored? })
    }

    pub fn to_raw_bson(self) -> Option<RawBson> {
        let holder = raw::document([(&b""[..], self.value)]);
        Some(RawDocument::from_bytes(&holder).ok()?.get("").ok()??.into())
    }

    /// In milliseconds since 1970, if it is a date or text in ISO 8601.
    pub fn time(self) -> Option<i64> {
        match self.value.kind {
            Type::DateTime => Some(i64::from_le_bytes(*self.value.bytes.first_chunk()?)),
            _ => self.text_date().map(|(_, time)| time),
        }
    }

    /// Parses a text date that starts with its year. Digits alone could be a serial number.
    pub(super) fn text_date(self) -> Option<(TextDate<'a>, i64)> {
        let is_date = |text: &&str| {
            matches!(
                text.as_bytes(),
                [_, _, _, _, b'-' | b'/', ..] | [_, _, _, _, _, _, _, _, b'T', ..]
            )
        };
        let text = self.value.as_str().filter(is_date)?;
        let date = TextDate::parse(text)?;
        let local: jiff::civil::DateTime = date.local().parse().ok()?;
        let since = local.duration_since(jiff::civil::date(1970, 1, 1).into());
        let millis: i64 = format!("{:0<3.3}", date.decimals()).parse().ok()?;
        Some((date, since.as_secs() * 1000 + millis - date.offset()))
    }

    /// Whether the server can compare the two values. If not, each overwrites the other.
    pub(super) fn is_comparable(self, other: Self) -> bool {
        let is_number = |guard: Self| {
            matches!(guard.value.kind, Type::Int32 | Type::Int64 | Type::Double | Type::Decimal128)
        };
        self.path == other.path
            && (self.value.kind == other.value.kind || is_number(self) && is_number(other))
            && self.text_date().is_some() == other.text_date().is_some()
    }

    /// The server's order of the two values. `None` if that order is not certain.
    pub fn compare(self, other: Self) -> Option<Ordering> {
        match (self.text_date(), other.text_date()) {
            (Some((a, a_time)), Some((b, b_time))) if self.path == other.path => {
                Some((a_time, a.decimals()).cmp(&(b_time, b.decimals())))
            }
            _ => compare(self.value, other.value).filter(|_| self.is_comparable(other)),
        }
    }
}

fn compare(a: Value, b: Value) -> Option<Ordering> {
    let eight = |value: Value| value.bytes.first_chunk().copied();
    match (a.kind, b.kind) {
        (Type::DateTime, Type::DateTime) | (Type::Int64, Type::Int64) => {
            Some(i64::from_le_bytes(eight(a)?).cmp(&i64::from_le_bytes(eight(b)?)))
        }
        (Type::Timestamp, Type::Timestamp) => {
            Some(u64::from_le_bytes(eight(a)?).cmp(&u64::from_le_bytes(eight(b)?)))
        }
        (Type::ObjectId, Type::ObjectId) => Some(a.bytes.cmp(b.bytes)),
        // Strings that differ only in digits have the same order under every collation.
        (Type::String, Type::String) => {
            let is_alike = |(a, b): (&u8, &u8)| a == b || a.is_ascii_digit() && b.is_ascii_digit();
            let has_one_form =
                a.bytes.len() == b.bytes.len() && a.bytes.iter().zip(b.bytes).all(is_alike);
            has_one_form.then(|| a.bytes.cmp(b.bytes))
        }
        _ => number(a)?.partial_cmp(&number(b)?),
    }
}

/// `None` unless an `f64` holds the value exactly.
fn number(value: Value) -> Option<f64> {
    match value.kind {
        Type::Int32 => Some(i32::from_le_bytes(*value.bytes.first_chunk()?).into()),
        Type::Double => Some(f64::from_le_bytes(*value.bytes.first_chunk()?)),
        Type::Int64 => {
            let whole = i64::from_le_bytes(*value.bytes.first_chunk()?);
            (whole.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS).then_some(whole as f64)
        }
        _ => None,
    }
}
