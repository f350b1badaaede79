//! Extended JSON wrappers, such as `{"$date": "2026-03-01"}`.
//!
//! An object is a wrapper only if it has the wrapper's key and no other. With
//! more keys it is data, and is stored as it is. The exceptions are `$code` with `$scope`, and
//! `$binary` with `$type`, as older tools write it.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bson::oid::ObjectId;
use jiter::{Jiter, JiterError};
use serde_json::Value;

use super::encode::{EncodeError, Encoder};
use super::select::skip;
use super::{excerpt, tag, too_deep};
use crate::bytes::plain_length;
use crate::{date, decimal, problem};

pub(super) struct Wrapper {
    key: &'static str,
    /// A valid operand, for the message that refuses an invalid one.
    example: &'static str,
    convert: Convert,
}

/// Writes the value and returns its type tag, or `None` for an invalid operand.
enum Convert {
    /// From the text of a string or a number.
    Scalar(Text),
    /// From a small structure. These types are rare enough for a tree.
    Structure(fn(&Value, &mut Encoder) -> Option<u8>),
}

type Text = fn(&str, &mut Encoder) -> Option<u8>;

use Convert::{Scalar, Structure};

#[rustfmt::skip]
const WRAPPERS: &[Wrapper] = &[
    Wrapper { key: "$date", example: r#""2026-03-01T08:00:00Z""#, convert: Scalar(iso_date) },
    Wrapper { key: "$oid", example: r#""65e18b00a1b2c3d4e5f60718""#, convert: Scalar(object_id) },
    Wrapper { key: "$numberInt", example: r#""42""#, convert: Scalar(int32) },
    Wrapper { key: "$numberLong", example: r#""9007199254740993""#, convert: Scalar(int64) },
    Wrapper { key: "$numberDouble", example: r#""7.1""#, convert: Scalar(double) },
    Wrapper { key: "$numberDecimal", example: r#""7.10""#, convert: Scalar(decimal) },
    Wrapper { key: "$uuid", example: r#""3b241101-e2bb-4255-8caf-4136c566a962""#, convert: Scalar(uuid) },
    Wrapper { key: "$binary", example: r#"{"base64": "AQI=", "subType": "00"}"#, convert: Structure(binary) },
    Wrapper { key: "$timestamp", example: r#"{"t": 1772352000, "i": 1}"#, convert: Structure(timestamp) },
    Wrapper { key: "$regularExpression", example: r#"{"pattern": "^TT", "options": "i"}"#, convert: Structure(regex) },
    Wrapper { key: "$dbPointer", example: r#"{"$ref": "db.c", "$id": {"$oid": "…"}}"#, convert: Structure(pointer) },
    Wrapper { key: "$code", example: r#""text""#, convert: Structure(|v, out| text(tag::CODE, v, out)) },
    Wrapper { key: "$symbol", example: r#""text""#, convert: Structure(|v, out| text(tag::SYMBOL, v, out)) },
    Wrapper { key: "$minKey", example: "1", convert: Structure(|v, _| (*v == 1).then_some(tag::MIN_KEY)) },
    Wrapper { key: "$maxKey", example: "1", convert: Structure(|v, _| (*v == 1).then_some(tag::MAX_KEY)) },
    Wrapper { key: "$undefined", example: "true", convert: Structure(|v, _| (*v == true).then_some(tag::UNDEFINED)) },
];

/// Whether an object with only this key stands for a BSON type.
pub fn is_wrapper(key: &str) -> bool {
    find(key.as_bytes()).is_some()
}

pub(super) fn find(key: &[u8]) -> Option<&'static Wrapper> {
    key.starts_with(b"$").then(|| WRAPPERS.iter().find(|wrapper| wrapper.key.as_bytes() == key))?
}

/// The fast path for the most common wrappers, when `text` starts with one that has no space and no
/// escape. Returns its type tag and the text after it. For other text, this writes nothing.
#[inline(always)]
pub(super) fn write_compact<'j>(text: &'j str, out: &mut Encoder) -> Option<(u8, &'j str)> {
    let text = text.strip_prefix("{\"$")?;
    // One letter tells the numbers apart.
    match text.as_bytes() {
        [b'n', _, _, _, _, _, b'I', ..] => compact(text, [r#"numberInt":""#, r#""}"#], int32, out),
        [b'n', _, _, _, _, _, b'L', ..] => compact(text, [r#"numberLong":""#, r#""}"#], int64, out),
        [b'n', ..] => compact(text, [r#"numberDouble":""#, r#""}"#], double, out)
            .or_else(|| compact(text, [r#"numberDecimal":""#, r#""}"#], decimal, out)),
        [b'o', ..] => compact(text, [r#"oid":""#, r#""}"#], object_id, out),
        _ => compact(text, [r#"date":""#, r#""}"#], iso_date, out)
            .or_else(|| compact(text, [r#"date":{"$numberLong":""#, r#""}}"#], millis, out)),
    }
}

#[inline(always)]
fn compact<'j>(
    text: &'j str,
    [before, after]: [&str; 2],
    convert: Text,
    out: &mut Encoder,
) -> Option<(u8, &'j str)> {
    let operand = text.strip_prefix(before)?;
    let (operand, rest) = operand.split_at(plain_length(operand.as_bytes()));
    let rest = rest.strip_prefix(after)?;
    Some((convert(operand, out)?, rest))
}

/// Writes the rest of `{"$binary": "AQID", "$type": "00"}`, whose keys may be in either order, if
/// that is what follows the key `first`. Otherwise it reads and writes nothing.
#[cold]
pub(super) fn write_legacy_binary(
    first: &str,
    json: &mut Jiter,
    out: &mut Encoder,
    start: usize,
) -> Option<u8> {
    let mut ahead = json.clone();
    let one = ahead.next_str().ok()?.to_owned();
    let is_reversed = match (first, ahead.next_key().ok()??) {
        ("$binary", "$type") => false,
        ("$type", "$binary") => true,
        _ => return None,
    };
    let other = ahead.next_str().ok()?.to_owned();
    let (content, subtype) = if is_reversed { (other, one) } else { (one, other) };
    let (subtype, content) = decode_binary(&content, &subtype)?;
    if ahead.next_key().ok()?.is_some() {
        return None;
    }
    *json = ahead;
    out.out.truncate(start);
    Some(bytes(subtype, &content, out))
}

/// The JSON text of a wrapper's value, and of the `$scope` that may follow `$code`.
pub(super) struct Operands<'j> {
    value: &'j [u8],
    scope: Option<&'j [u8]>,
}

impl Wrapper {
    /// Reads from the wrapper's key to the end of its object; or reads nothing,
    /// if the object has other keys.
    pub(super) fn operands<'j>(
        &self,
        json: &mut Jiter<'j>,
    ) -> Result<Option<Operands<'j>>, JiterError> {
        let mut ahead = json.clone();
        let value = skip(&mut ahead)?;
        let scope = match ahead.next_key()? {
            None => None,
            Some("$scope") if self.key == "$code" => Some(skip(&mut ahead)?),
            Some(_) => return Ok(None),
        };
        if scope.is_some() && ahead.next_key()?.is_some() {
            return Ok(None);
        }
        *json = ahead;
        Ok(Some(Operands { value, scope }))
    }

    pub(super) fn write(
        &self,
        operands: &Operands,
        out: &mut Encoder,
        depth: usize,
    ) -> Result<u8, EncodeError> {
        let invalid = |operand: &[u8]| {
            let value = excerpt(&String::from_utf8_lossy(operand));
            problem!(
                "value_invalid-wrapper",
                wrapper = self.key,
                value = value,
                example = self.example
            )
        };
        let Some(scope) = operands.scope else {
            return Ok(self.convert(operands.value, out).ok_or_else(|| invalid(operands.value))?);
        };
        let start = out.open();
        self.convert(operands.value, out).ok_or_else(|| invalid(operands.value))?;
        let depth = depth.checked_sub(1).ok_or_else(too_deep)?;
        if out.value(&mut &*String::from_utf8_lossy(scope), depth)? != tag::DOCUMENT {
            return Err(invalid(scope).into());
        }
        out.set_length(start);
        Ok(tag::SCOPED_CODE)
    }

    fn convert(&self, operand: &[u8], out: &mut Encoder) -> Option<u8> {
        let convert = match self.convert {
            Scalar(convert) => convert,
            Structure(convert) => return convert(&serde_json::from_slice(operand).ok()?, out),
        };
        // A date can be milliseconds as a number, bare or wrapped, but not as a string.
        let is_date = self.key == "$date";
        match operand.first()? {
            b'"' => convert(&unquote(operand)?, out),
            b'{' => {
                // Canonical dates nest, and a template may wrap what is wrapped already.
                let mut json = Jiter::new(operand);
                let inner = find(json.next_object().ok()??.as_bytes())?;
                let value = inner.operands(&mut json).ok()??.value;
                match inner.key {
                    "$numberLong" if is_date => millis(&unquote(value)?, out),
                    key if is_date && key.starts_with("$number") => {
                        any_millis(&unquote(value)?, out)
                    }
                    key if key == self.key => self.convert(value, out),
                    key if key.starts_with("$number") && self.key.starts_with("$number") => {
                        self.convert(value, out)
                    }
                    _ => None,
                }
            }
            _ if is_date => any_millis(&unquote(operand)?, out),
            _ => convert(&unquote(operand)?, out),
        }
    }
}

/// The content of a JSON string, or the text of any other value.
fn unquote(value: &[u8]) -> Option<Cow<'_, str>> {
    match value {
        [b'"', ..] if value.contains(&b'\\') => serde_json::from_slice(value).ok().map(Cow::Owned),
        [b'"', text @ .., b'"'] | text => str::from_utf8(text).ok().map(Cow::Borrowed),
    }
}

fn iso_date(text: &str, out: &mut Encoder) -> Option<u8> {
    Some(out.fixed(tag::DATE, date::parse(text)?.to_le_bytes()))
}

fn millis(text: &str, out: &mut Encoder) -> Option<u8> {
    int64(text, out).map(|_| tag::DATE)
}

/// Accepts a fraction or an exponent, which languages with only doubles write. Rounds down to a
/// millisecond.
fn any_millis(text: &str, out: &mut Encoder) -> Option<u8> {
    let is_exact = |number: &f64| number.abs() < (1_u64 << f64::MANTISSA_DIGITS) as f64;
    let rounded = || text.parse().ok().filter(is_exact).map(|number: f64| number.floor() as i64);
    Some(out.fixed(tag::DATE, text.parse().ok().or_else(rounded)?.to_le_bytes()))
}

fn object_id(text: &str, out: &mut Encoder) -> Option<u8> {
    Some(out.fixed(tag::OBJECT_ID, ObjectId::parse_str(text).ok()?.bytes()))
}

#[inline(always)]
fn int32(text: &str, out: &mut Encoder) -> Option<u8> {
    Some(out.fixed(tag::INT32, text.parse::<i32>().ok()?.to_le_bytes()))
}

fn int64(text: &str, out: &mut Encoder) -> Option<u8> {
    Some(out.fixed(tag::INT64, text.parse::<i64>().ok()?.to_le_bytes()))
}

fn double(text: &str, out: &mut Encoder) -> Option<u8> {
    let value: f64 = text.parse().ok()?;
    let overflowed = value.is_infinite() && text.contains(|c: char| c.is_ascii_digit());
    (!overflowed).then(|| out.fixed(tag::DOUBLE, value.to_le_bytes()))
}

fn decimal(text: &str, out: &mut Encoder) -> Option<u8> {
    Some(out.fixed(tag::DECIMAL, decimal::parse(text)?))
}

fn uuid(text: &str, out: &mut Encoder) -> Option<u8> {
    Some(bytes(tag::UUID, &bson::Uuid::parse_str(text).ok()?.bytes(), out))
}

fn binary(value: &Value, out: &mut Encoder) -> Option<u8> {
    let [content, subtype] = fields(value, ["base64", "subType"])?;
    let (subtype, content) = decode_binary(content.as_str()?, subtype.as_str()?)?;
    Some(bytes(subtype, &content, out))
}

fn decode_binary(base64: &str, subtype: &str) -> Option<(u8, Vec<u8>)> {
    let subtype = u8::from_str_radix(subtype, 16).ok()?;
    let mut content = BASE64_STANDARD.decode(base64).ok()?;
    if subtype == tag::OLD_BINARY {
        content.splice(..0, (content.len() as u32).to_le_bytes());
    }
    Some((subtype, content))
}

fn bytes(subtype: u8, content: &[u8], out: &mut Encoder) -> u8 {
    out.out.extend_from_slice(&(content.len() as u32).to_le_bytes());
    out.out.push(subtype);
    out.out.extend_from_slice(content);
    tag::BINARY
}

fn timestamp(value: &Value, out: &mut Encoder) -> Option<u8> {
    for part in fields(value, ["i", "t"])? {
        out.fixed(tag::TIMESTAMP, u32::try_from(part.as_u64()?).ok()?.to_le_bytes());
    }
    Some(tag::TIMESTAMP)
}

fn regex(value: &Value, out: &mut Encoder) -> Option<u8> {
    let [pattern, options] = fields(value, ["pattern", "options"])?;
    let mut options: Vec<char> = options.as_str()?.chars().collect();
    options.sort_unstable();
    for part in [pattern.as_str()?, &String::from_iter(options)] {
        if part.contains('\0') {
            return None;
        }
        out.out.extend(part.bytes().chain([0]));
    }
    Some(tag::REGEX)
}

fn pointer(value: &Value, out: &mut Encoder) -> Option<u8> {
    let [collection, id] = fields(value, ["$ref", "$id"])?;
    out.string(collection.as_str()?);
    object_id(id["$oid"].as_str()?, out).map(|_| tag::POINTER)
}

fn text(kind: u8, value: &Value, out: &mut Encoder) -> Option<u8> {
    out.string(value.as_str()?);
    Some(kind)
}

/// The values of an object that has exactly these keys.
fn fields<'a, const N: usize>(value: &'a Value, keys: [&str; N]) -> Option<[&'a Value; N]> {
    let object = value.as_object().filter(|object| object.len() == N)?;
    keys.iter().all(|key| object.contains_key(*key)).then(|| keys.map(|key| &object[key]))
}
