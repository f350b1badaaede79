//! Compares document keys. The result agrees with the server's, or says that it is unknown.

mod number;

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use bson::spec::ElementType as Type;
use eclusa_bson::raw;
use eclusa_bson::raw::Value;
use eclusa_guard::Statement;
use xxhash_rust::xxh3::xxh3_64;

use self::number::Number;

/// How a collection compares text.
#[derive(Debug, Default)]
pub enum Collation {
    #[default]
    Simple,
    /// The server has compared all the relevant strings. The map leads from each string to the
    /// first string that is equal to it.
    Known(HashMap<String, String>),
    /// Any two strings may be equal: a collation can ignore case, accents, punctuation and so on.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Equality {
    Different,
    Possible,
    Equal,
}

/// Paths and their values. Two keys are `==` only if the server treats them as equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    bytes: Vec<u8>,
    /// The hash of the identifying paths: `_id` if the key has it, and otherwise all paths.
    pub paths: u64,
    /// Keys that have the same `paths` and may be equal are in the same group.
    pub group: u64,
}

impl Key {
    pub fn new<'a>(
        fields: impl IntoIterator<Item = (&'a [u8], Value<'a>)>,
        collation: &Collation,
    ) -> Self {
        let mut fields = Vec::from_iter(fields);
        fields.sort_unstable_by_key(|(path, _)| *path);
        let bytes = match collation {
            Collation::Unknown => encode(&fields, &Collation::Simple),
            known => encode(&fields, known),
        };
        let id = fields.iter().position(|(path, _)| *path == b"_id");
        let identifying = id.map_or(&fields[..], |at| &fields[at..=at]);
        let group =
            match identifying.len() == fields.len() && !matches!(collation, Collation::Unknown) {
                true => xxh3_64(&bytes),
                false => xxh3_64(&encode(identifying, collation)),
            };
        let paths = identifying.iter().map(|(path, _)| xxh3_64(path)).fold(0, u64::wrapping_add);
        Self { bytes, paths, group }
    }

    pub fn of_value(value: Value, collation: &Collation) -> Self {
        Self::new([(&b""[..], value)], collation)
    }

    pub fn of_statement(statement: &Statement, collation: &Collation) -> Self {
        Self::new(values(statement), collation).within(statement.collection())
    }

    /// The same key in one of several collections.
    #[must_use]
    pub fn within(mut self, collection: Option<&str>) -> Self {
        if let Some(name) = collection {
            self.bytes.extend([b"\0", name.as_bytes()].concat());
            self.group ^= xxh3_64(name.as_bytes());
        }
        self
    }

    /// Keys with different paths may always name the same document. So may two keys with the same
    /// `_id`, unless the collection is sharded by the values in which they differ.
    pub fn compare(&self, other: &Self) -> Equality {
        if self == other {
            Equality::Equal
        } else if self.paths != other.paths || self.group == other.group {
            Equality::Possible
        } else {
            Equality::Different
        }
    }

    /// A compact substitute for the key. It is the same in every process of one build.
    pub fn digest(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one(&self.bytes)
    }
}

/// Each path of a statement's filter, with the value that it must have.
pub fn values(statement: &Statement) -> impl Iterator<Item = (&[u8], Value<'_>)> {
    raw::fields(statement.filter().as_bytes())
        .filter(|(path, _)| !path.starts_with(b"$"))
        .map(|(path, test)| (path, raw::field(test.bytes, "$eq").unwrap_or(test)))
}

/// The texts in a value, at any depth.
pub fn texts(value: Value<'_>) -> Vec<&str> {
    match value.kind {
        Type::EmbeddedDocument | Type::Array => {
            raw::fields(value.bytes).flat_map(|(_, inner)| texts(inner)).collect()
        }
        _ => Vec::from_iter(text(value)),
    }
}

/// The server compares a symbol as a string.
fn text(value: Value<'_>) -> Option<&str> {
    let is_text = matches!(value.kind, Type::String | Type::Symbol);
    Value { kind: Type::String, ..value }.as_str().filter(|_| is_text)
}

fn encode(fields: &[(&[u8], Value)], collation: &Collation) -> Vec<u8> {
    let mut out = Vec::with_capacity(48);
    fields.iter().for_each(|(name, value)| append(&mut out, name, *value, collation));
    out
}

fn append(out: &mut Vec<u8>, name: &[u8], value: Value, collation: &Collation) {
    let mut add = |kind: Type, bytes: &[u8]| {
        out.push(kind as u8);
        out.extend_from_slice(name);
        out.push(0);
        out.extend((bytes.len() as u32).to_le_bytes());
        out.extend_from_slice(bytes);
    };
    if let Some(text) = text(value) {
        let text = match collation {
            Collation::Simple => text,
            Collation::Known(firsts) => firsts.get(text).map_or(text, String::as_str),
            Collation::Unknown => "",
        };
        return add(Type::String, text.as_bytes());
    }
    match Number::of(value) {
        Some(Number::Whole(number)) => add(Type::Int64, &number.to_le_bytes()),
        Some(Number::Double(number)) => add(Type::Double, &number.to_le_bytes()),
        Some(Number::Decimal(text)) => add(Type::Decimal128, text.as_bytes()),
        None if matches!(value.kind, Type::EmbeddedDocument | Type::Array) => {
            add(value.kind, &[]);
            raw::fields(value.bytes).for_each(|(name, inner)| append(out, name, inner, collation));
            out.push(0);
        }
        None => add(value.kind, value.bytes),
    }
}

/// Whether the server takes two documents for equal, whatever the types of their numbers.
pub fn are_equal(a: &bson::Document, b: &bson::Document) -> bool {
    let key = |document: &bson::Document| {
        Key::new(raw::fields(&document.to_vec().unwrap_or_default()), &Collation::Simple)
    };
    key(a) == key(b)
}

#[cfg(test)]
mod tests {
    use bson::{Decimal128, Document, doc};

    use super::Equality::{Different, Equal, Possible};
    use super::*;

    fn compare(a: Document, b: Document, collation: &Collation) -> Equality {
        let key = |fields: Document| Key::new(raw::fields(&fields.to_vec().unwrap()), collation);
        key(a).compare(&key(b))
    }

    #[test]
    fn numbers_are_compared_exactly_at_any_depth() {
        let decimal = |text: &str| text.parse::<Decimal128>().unwrap();
        let cases = [
            (doc! { "k": { "a": [1] } }, doc! { "k": { "a": [decimal("1.00")] } }, Equal),
            (doc! { "k": 0.5 }, doc! { "k": decimal("5E-1") }, Equal),
            (doc! { "k": 0.1 }, doc! { "k": decimal("0.1") }, Different),
            (doc! { "k": -0.0 }, doc! { "k": decimal("0E+9") }, Equal),
            (doc! { "k": (1_i64 << 53) + 1 }, doc! { "k": (1_i64 << 53) as f64 }, Different),
            (doc! { "k": { "a": 1, "b": 2 } }, doc! { "k": { "b": 2, "a": 1 } }, Different),
            (doc! { "a": 1, "b": 2 }, doc! { "b": 2, "a": 1 }, Equal),
        ];
        for (a, b, expected) in cases {
            assert_eq!(compare(a.clone(), b.clone(), &Collation::Simple), expected, "{a} {b}");
        }
    }

    #[test]
    fn what_cannot_be_decided_is_possibly_equal() {
        let text = |n: i32, text: &str| doc! { "n": n, "k": text };
        let known = Collation::Known([("tt".into(), "TT".into())].into());
        assert_eq!(compare(text(1, "TT"), text(1, "tt"), &Collation::Simple), Different);
        assert_eq!(compare(text(1, "TT"), text(1, "tt"), &known), Equal);
        assert_eq!(compare(text(1, "TT"), text(1, "tt"), &Collation::Unknown), Possible);
        assert_eq!(compare(text(1, "TT"), text(2, "TT"), &Collation::Unknown), Different);
        assert_eq!(compare(doc! { "a": 1 }, doc! { "b": 2 }, &known), Possible);
        assert_eq!(compare(doc! { "_id": 1, "site": 1 }, doc! { "_id": 1 }, &known), Possible);
        assert_eq!(compare(doc! { "_id": 1, "site": 1 }, doc! { "_id": 2 }, &known), Different);
    }
}
