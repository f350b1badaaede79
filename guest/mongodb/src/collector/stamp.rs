//! The value of a watermark's field, in each type that a watermark can follow.

use std::fmt;

use eclusa_bson::{TextDate, raw};
use eclusa_sdk::bson::oid::ObjectId;
use eclusa_sdk::bson::spec::ElementType;
use eclusa_sdk::bson::{Bson, DateTime, Decimal128, RawBsonRef, Timestamp};
use eclusa_sdk::date;
use xxhash_rust::xxh3::xxh3_64;

/// A stamp as an integer: a time in milliseconds since 1970, or a number in billionths.
///
/// Levels never decrease in the server's sort order. Stamps whose order says nothing about when
/// they were made, such as the ObjectIds of one second, share one level.
pub(super) type Level = i128;

/// The level of the number 1.
pub(super) const ONE: Level = 1_000_000_000;

/// An upper bound on the relative rounding error of converting a number to a level and back.
const ROUNDING_MARGIN: f64 = 4.0 * f64::EPSILON;

/// The classes of BSON types. The server compares values only within one class.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Date,
    Text,
    Number,
    ObjectId,
    Timestamp,
}

/// Numbers that are equal on the server are equal here too, because each number uses the first of
/// `Integer`, `Double` and `Decimal` that holds it exactly.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Stamp {
    Date(i64),
    Text(String),
    ObjectId(ObjectId),
    Timestamp(Timestamp),
    Integer(i64),
    /// The bits of the `f64`.
    Double(u64),
    Decimal([u8; 16]),
}

impl Kind {
    /// The kind that a placeholder asks for within this wrapper.
    pub(super) fn of_wrapper(key: &str) -> Option<Self> {
        match key {
            "$date" => Some(Self::Date),
            "$oid" => Some(Self::ObjectId),
            "$timestamp" => Some(Self::Timestamp),
            "$numberInt" | "$numberLong" | "$numberDouble" | "$numberDecimal" => Some(Self::Number),
            _ => None,
        }
    }

    /// Its name in `$type`.
    pub(super) fn alias(self) -> &'static str {
        match self {
            Self::Date => "date",
            Self::Text => "string",
            Self::Number => "number",
            Self::ObjectId => "objectId",
            Self::Timestamp => "timestamp",
        }
    }

    /// Whether one level is a whole second, and so holds all the documents of that second.
    pub(super) fn counts_seconds(self) -> bool {
        matches!(self, Self::Text | Self::ObjectId | Self::Timestamp)
    }
}

/// The text is part of a checkpoint's scope, so it must never change.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Text { "text" } else { self.alias() })
    }
}

impl Stamp {
    /// `None` for any other type, and for text that is not UTF-8.
    pub(super) fn read(value: raw::Value) -> Option<Self> {
        let word = || value.bytes.try_into().ok();
        Some(match value.kind {
            ElementType::DateTime => Self::Date(i64::from_le_bytes(word()?)),
            ElementType::String => Self::Text(value.as_str()?.to_owned()),
            ElementType::ObjectId => {
                Self::ObjectId(ObjectId::from_bytes(value.bytes.try_into().ok()?))
            }
            ElementType::Timestamp => {
                let bits = u64::from_le_bytes(word()?);
                Self::Timestamp(Timestamp { time: (bits >> 32) as u32, increment: bits as u32 })
            }
            ElementType::Int32 => {
                Self::Integer(i32::from_le_bytes(value.bytes.try_into().ok()?).into())
            }
            ElementType::Int64 => Self::Integer(i64::from_le_bytes(word()?)),
            ElementType::Double => Self::number(f64::from_le_bytes(word()?)),
            ElementType::Decimal128 => {
                let bytes = value.bytes.try_into().ok()?;
                Self::from_decimal_bits(u128::from_le_bytes(bytes)).unwrap_or(Self::Decimal(bytes))
            }
            _ => return None,
        })
    }

    pub(super) fn from_bson(value: Bson) -> Option<Self> {
        let holder = eclusa_sdk::bson::doc! { "value": value }.to_vec().ok()?;
        Self::read(raw::field(&holder, "value")?)
    }

    pub(super) fn number(number: f64) -> Self {
        let is_integer = number.fract() == 0.0 && number.abs() < i64::MAX as f64;
        if is_integer { Self::Integer(number as i64) } else { Self::Double(number.to_bits()) }
    }

    /// The integer or the double that equals the decimal with these bits, if one does.
    fn from_decimal_bits(bits: u128) -> Option<Self> {
        let exponent = (bits >> 113 & 0x3fff) as i32 - 6176;
        let digits = (bits & ((1 << 113) - 1)) as i128 * if bits >> 127 == 0 { 1 } else { -1 };
        let fives = 5_i128.checked_pow(exponent.unsigned_abs())?;
        // A power of ten is a power of five times a power of two.
        let scaled = match exponent {
            0.. => digits.checked_mul(fives)?,
            _ => (digits % fives == 0).then_some(digits / fives)?,
        };
        let whole = match exponent {
            0.. => scaled.checked_mul(1 << exponent),
            _ => (scaled % (1 << -exponent) == 0).then_some(scaled >> -exponent),
        };
        let double = || {
            (scaled as f64 as i128 == scaled)
                .then(|| Self::number(scaled as f64 * 2_f64.powi(exponent)))
        };
        whole.and_then(|whole| whole.try_into().ok()).map(Self::Integer).or_else(double)
    }

    /// A lower bound on the numbers at this level or above.
    pub(super) fn number_below(level: Level) -> Self {
        let number =
            if level == Level::MIN { f64::NEG_INFINITY } else { (level - 1) as f64 / ONE as f64 };
        Self::number(number - number.abs() * ROUNDING_MARGIN)
    }

    /// An upper bound on the numbers at this level or below.
    pub(super) fn number_above(level: Level) -> Self {
        let number =
            if level == Level::MAX { f64::INFINITY } else { (level + 1) as f64 / ONE as f64 };
        Self::number(number + number.abs() * ROUNDING_MARGIN)
    }

    /// The digest is stored, so the algorithm must never change.
    pub(super) fn digest(&self) -> u64 {
        match self {
            Self::Date(number) | Self::Integer(number) => *number as u64,
            Self::Double(bits) => *bits,
            Self::Timestamp(timestamp) => {
                u64::from(timestamp.time) << 32 | u64::from(timestamp.increment)
            }
            Self::Text(text) => xxh3_64(text.as_bytes()),
            Self::ObjectId(id) => xxh3_64(&id.bytes()),
            Self::Decimal(bytes) => xxh3_64(bytes),
        }
    }

    /// The smallest ObjectId of the second that holds this instant.
    pub(super) fn object_id_at(millis: i64) -> Self {
        Self::ObjectId(ObjectId::from_parts(seconds(millis), [0; 5], [0; 3]))
    }

    /// The smallest timestamp of the second that holds this instant.
    pub(super) fn timestamp_at(millis: i64) -> Self {
        Self::Timestamp(Timestamp { time: seconds(millis), increment: 0 })
    }

    pub(super) fn kind(&self) -> Kind {
        match self {
            Self::Date(_) => Kind::Date,
            Self::Text(_) => Kind::Text,
            Self::ObjectId(_) => Kind::ObjectId,
            Self::Timestamp(_) => Kind::Timestamp,
            Self::Integer(_) | Self::Double(_) | Self::Decimal(_) => Kind::Number,
        }
    }

    /// `None` for text that is not a date.
    pub(super) fn level(&self) -> Option<Level> {
        Some(match self {
            Self::Date(millis) => (*millis).into(),
            Self::Text(text) => {
                let written = TextDate::parse(text)?;
                (date::parse(&written.local())? - written.offset()).into()
            }
            Self::ObjectId(id) => id.timestamp().timestamp_millis().into(),
            Self::Timestamp(timestamp) => Level::from(timestamp.time) * 1000,
            Self::Integer(number) => Level::from(*number) * ONE,
            Self::Double(bits) => level_of(f64::from_bits(*bits)),
            Self::Decimal(bytes) => {
                // A double would round a long whole number.
                let text = Decimal128::from_bytes(*bytes).to_string();
                let whole = text.parse::<Level>().map(|whole| whole.saturating_mul(ONE));
                whole.ok().or_else(|| text.parse().ok().map(level_of))?
            }
        })
    }

    pub(super) fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub(super) fn raw(&self) -> RawBsonRef<'_> {
        match self {
            Self::Date(millis) => DateTime::from_millis(*millis).into(),
            Self::Text(text) => text.as_str().into(),
            Self::ObjectId(id) => (*id).into(),
            Self::Timestamp(timestamp) => (*timestamp).into(),
            Self::Integer(number) => (*number).into(),
            Self::Double(bits) => f64::from_bits(*bits).into(),
            Self::Decimal(bytes) => Decimal128::from_bytes(*bytes).into(),
        }
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Date(millis) => f.write_str(&date::format(*millis)),
            other => Bson::from(other).fmt(f),
        }
    }
}

impl From<&Stamp> for Bson {
    fn from(stamp: &Stamp) -> Self {
        stamp.raw().try_into().expect("only a document or an array can be malformed")
    }
}

/// A whole number gets exactly the level of the integer that equals it.
pub(super) fn level_of(number: f64) -> Level {
    (number.trunc() as Level)
        .saturating_mul(ONE)
        .saturating_add((number.fract() * ONE as f64) as Level)
}

fn seconds(millis: i64) -> u32 {
    (millis / 1000).clamp(0, u32::MAX.into()) as u32
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn a_decimal_stays_one_unless_another_type_holds_it_exactly() {
        let read = |text: &str| Stamp::from_bson(text.parse::<Decimal128>().unwrap().into());
        assert_eq!(read("1.7E+12"), Some(Stamp::Integer(1_700_000_000_000)));
        assert_eq!(read("9007199254740993.00"), Some(Stamp::Integer((1 << 53) + 1)));
        for text in ["0.1", "9007199254740993.5", "1E+40", "1E+6000", "NaN", "-Infinity"] {
            assert!(matches!(read(text), Some(Stamp::Decimal(_))), "{text}");
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_number_is_one_stamp_in_every_type(eighths in -(1_i64 << 53)..1 << 53, zeros in 3..12_usize) {
            let number = eighths as f64 / 8.0;
            let decimal: Decimal128 = format!("{number:.zeros$}").parse().unwrap();
            let expected = match eighths % 8 {
                0 => Stamp::Integer(eighths / 8),
                _ => Stamp::Double(number.to_bits()),
            };
            prop_assert_eq!(expected.level(), Some(Level::from(eighths) * ONE / 8));
            for value in [Bson::from(&expected), number.into(), decimal.into()] {
                prop_assert_eq!(Stamp::from_bson(value), Some(expected.clone()));
            }
        }

        #[test]
        fn a_number_lies_within_the_bounds_of_its_level(number in prop_oneof![any::<f64>(), -9.0..9.0, 1e9..2e18]) {
            let value = |stamp: Stamp| match stamp {
                Stamp::Integer(whole) => whole as f64,
                other => f64::from_bits(other.digest()),
            };
            let level = level_of(number);
            prop_assert!((value(Stamp::number_below(level))..=value(Stamp::number_above(level))).contains(&number));
        }

        #[test]
        fn levels_never_fall_as_numbers_rise(a: f64, b: f64) {
            prop_assert!(level_of(a.min(b)) <= level_of(a.max(b)));
        }
    }
}
