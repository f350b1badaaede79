//! What a write leaves in its collection, and how a stored document differs from that.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use bson::spec::ElementType as Type;
use eclusa_bson::raw;
use eclusa_bson::raw::Value;
use eclusa_core::key::{self, Collation, Key};
use eclusa_guard::Action;
use eclusa_mongo::Write;
use indexmap::IndexMap;

/// The time that plugins are told it is. Whatever has this date is a time of writing or of reading,
/// and so no difference. It is an instant in the year 1234, which no data is likely to hold.
pub(super) const NO_TIME: i64 = -23_215_049_510_123;

/// The most fields that are named in one difference.
const FIELDS: usize = 20;

/// The values that name a document in a destination.
#[derive(Clone)]
pub(super) struct Target {
    /// `{path: value, …}`
    pub(super) key: Vec<u8>,
    /// The same for keys that the server takes for equal.
    pub(super) hash: u64,
}

pub(super) struct Expected {
    pub(super) target: Target,
    pub(super) content: Content,
}

#[derive(Hash)]
pub(super) enum Content {
    Absent,
    /// Exactly these fields, in any order. No later message changes them.
    Inserted(Vec<u8>),
    /// Exactly these bytes.
    Replaced(Vec<u8>),
    /// These values, by path, beside any others.
    Merged(Vec<u8>),
}

#[derive(Debug, PartialEq)]
pub(super) enum Fault {
    Missing,
    /// At these paths.
    Different(Vec<String>),
    /// More than one document has the key.
    Repeated,
    Extra,
}

impl Target {
    pub(super) fn new(key: Vec<u8>) -> Self {
        // A null in a shard key is as an absent field.
        let parts =
            raw::fields(&key).filter(|(path, value)| *value != Value::NULL || *path == b"_id");
        Self { hash: Key::new(parts, &Collation::Simple).digest(), key }
    }

    /// A document's values at these paths.
    pub(super) fn of(document: &[u8], paths: &[String]) -> Self {
        let values =
            paths.iter().filter_map(|path| Some((path.as_bytes(), raw::get(document, path)?)));
        Self::new(raw::document(values))
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &[u8]> {
        raw::fields(&self.key).map(|(path, _)| path)
    }
}

impl Expected {
    /// The error is the entry of the problem, where the write alone does not say what it leaves.
    pub(super) fn of(write: Write) -> Result<Self, &'static str> {
        let statement = match write {
            Write::Insert(insert) if insert.is_derived => return Err("verify_unsupported-derived"),
            Write::Insert(insert) => {
                let document = insert.document.into_bytes();
                let target = Target::of(&document, &["_id".into()]);
                return Ok(Self { target, content: Content::Inserted(document) });
            }
            Write::Keyed(statement) => statement,
        };
        let body = statement.body().as_bytes();
        let only_sets =
            || raw::fields(body).all(|(name, _)| matches!(name, b"$set" | b"$setOnInsert"));
        let content = match statement.action() {
            Action::Delete => Content::Absent,
            _ if !statement.upsert() => return Err("verify_unsupported-mode"),
            Action::Replace => Content::Replaced(body.into()),
            Action::Update if only_sets() => {
                let set = raw::field(body, "$set").and_then(Value::as_document);
                Content::Merged(set.unwrap_or_default().into())
            }
            Action::Update => return Err("verify_unsupported-mode"),
        };
        Ok(Self { target: Target::new(raw::document(key::values(&statement))), content })
    }
}

impl Content {
    /// It changes whenever the source's document does, as far as the destination can show.
    pub(super) fn digest(&self) -> u64 {
        hash(self)
    }

    /// What is wrong, given all the documents that have the key.
    pub(super) fn judge(&self, stored: &[Vec<u8>]) -> Option<Fault> {
        let mut paths = Vec::new();
        match (self, stored) {
            (Self::Absent, []) => {}
            (Self::Absent, _) => return Some(Fault::Extra),
            (_, []) => return Some(Fault::Missing),
            (_, [_, _, ..]) => return Some(Fault::Repeated),
            (Self::Inserted(own), [stored]) => compare(own, stored, "", false, &mut paths),
            (Self::Replaced(own), [stored]) => compare(own, stored, "", true, &mut paths),
            (Self::Merged(own), [stored]) => {
                for (path, value) in raw::fields(own) {
                    let path = String::from_utf8_lossy(path);
                    compare_values(Some(value), raw::get(stored, &path), &path, false, &mut paths);
                }
            }
        }
        paths.truncate(FIELDS);
        (!paths.is_empty()).then_some(Fault::Different(paths))
    }
}

/// Adds the paths at which two documents differ. An `_id` at the top cannot change, and is left out.
fn compare(own: &[u8], stored: &[u8], parent: &str, is_ordered: bool, paths: &mut Vec<String>) {
    if own == stored {
        return;
    }
    let fields = |document| {
        IndexMap::<_, _>::from_iter(
            raw::fields(document).filter(|(name, _)| !parent.is_empty() || *name != b"_id"),
        )
    };
    let own = fields(own);
    let stored = fields(stored);
    let before = paths.len();
    let path = |name: &[u8]| match parent {
        "" => String::from_utf8_lossy(name).into_owned(),
        _ => format!("{parent}.{}", String::from_utf8_lossy(name)),
    };
    for name in own.keys().chain(stored.keys().filter(|name| !own.contains_key(*name))) {
        let own = own.get(name).copied();
        let stored = stored.get(name).copied();
        if own != stored {
            compare_values(own, stored, &path(name), is_ordered, paths);
        }
    }
    if is_ordered && paths.len() == before {
        let is_timeless = |name: &&&[u8]| !is_time(own.get(*name).copied());
        let pairs = own.keys().filter(is_timeless).zip(stored.keys().filter(is_timeless));
        paths.extend(pairs.filter(|(own, stored)| own != stored).map(|(own, _)| path(own)));
    }
}

fn compare_values(
    own: Option<Value>,
    stored: Option<Value>,
    path: &str,
    is_ordered: bool,
    paths: &mut Vec<String>,
) {
    match (own.and_then(Value::as_document), stored.and_then(Value::as_document)) {
        _ if own == stored || is_time(own) => {}
        (Some(own), Some(stored)) => compare(own, stored, path, is_ordered, paths),
        _ => paths.push(path.to_owned()),
    }
}

fn is_time(value: Option<Value>) -> bool {
    value == Some(Value { kind: Type::DateTime, bytes: &NO_TIME.to_le_bytes() })
}

pub(super) fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

#[cfg(test)]
mod tests {
    use bson::{Bson, DateTime, Document, doc};
    use proptest::prelude::*;

    use super::*;

    fn fields(content: fn(Vec<u8>) -> Content, own: Document, stored: Document) -> Vec<String> {
        match content(own.to_vec().unwrap()).judge(&[stored.to_vec().unwrap()]) {
            Some(Fault::Different(fields)) => fields,
            other => Vec::from_iter(other.map(|fault| format!("{fault:?}"))),
        }
    }

    #[test]
    fn each_way_of_writing_is_held_to_what_it_promises() {
        let own = || doc! { "a": 1, "b": { "c": 2 }, "at": DateTime::from_millis(NO_TIME) };
        let reordered = || doc! { "_id": 7, "b": { "c": 2 }, "at": DateTime::now(), "a": 1 };
        assert_eq!(fields(Content::Replaced, own(), reordered()), ["a", "b"]);
        assert_eq!(fields(Content::Inserted, own(), reordered()), [""; 0]);
        let changed = || doc! { "a": 1.0, "b": { "c": 2, "d": 3 }, "e": 4 };
        assert_eq!(fields(Content::Inserted, own(), changed()), ["a", "b.d", "e"]);
        assert_eq!(fields(Content::Merged, own(), changed()), ["a", "b.d"]);
        assert_eq!(fields(Content::Merged, doc! { "b.c": 2 }, changed()), [""; 0]);
    }

    #[test]
    fn keys_that_the_server_takes_for_equal_have_one_hash() {
        let hash = |key: Document| Target::new(key.to_vec().unwrap()).hash;
        assert_eq!(hash(doc! { "site": null, "_id": 1.0 }), hash(doc! { "_id": 1_i64 }));
        assert_ne!(hash(doc! { "a": 1, "b": 2 }), hash(doc! { "a": 2, "b": 1 }));
    }

    fn document() -> impl Strategy<Value = Document> {
        let of =
            |value| prop::collection::vec(("[a-c]", value), 0..3).prop_map(Document::from_iter);
        let leaf =
            prop_oneof![(0..2).prop_map(Bson::Int32), Just(Bson::Double(1.0)), Just(Bson::Null)];
        of(leaf.prop_recursive(2, 6, 3, move |inner| of(inner).prop_map(Bson::from)).boxed())
    }

    proptest! {
        #![proptest_config(eclusa_testing::seeded(2000))]

        #[test]
        fn a_replacement_agrees_only_with_its_own_bytes(own in document(), stored in document()) {
            let is_same = own.to_vec().unwrap() == stored.to_vec().unwrap();
            prop_assert_eq!(fields(Content::Replaced, own, stored).is_empty(), is_same);
        }
    }
}
