//! What a write leaves in its collection, and how a stored document differs from that.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use bson::spec::ElementType as Type;
use eclusa_bson::raw;
use eclusa_bson::raw::Value;
use eclusa_core::key::{self, Collation, Key};
use eclusa_guard::Action;
use eclusa_mongo::Write;
use indexmap::IndexMap;

/// The fake clock time that plugins are given. A field with this date is a time of writing or of
/// reading, so it is not compared. It is in the year 1234, which real data is unlikely to hold.
pub(super) const FAKE_NOW: i64 = -23_215_049_510_123;

const MAX_FIELDS: usize = 20;

/// The values that identify a document in a destination.
#[derive(Clone)]
pub(super) struct Target {
    /// `{path: value, …}`
    pub(super) key: Vec<u8>,
    /// The same for keys that the server treats as equal.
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
    /// These values, by path. The document may have other fields too.
    Merged(Vec<u8>),
}

#[derive(Debug, PartialEq)]
pub(super) enum Fault {
    Missing,
    /// The document differs at these paths.
    Different(Vec<String>),
    /// More than one document has the key.
    Repeated,
    Extra,
}

impl Target {
    pub(super) fn new(key: Vec<u8>) -> Self {
        // In a shard key, null is the same as an absent field.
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
    /// Fails with a problem's entry if the write alone does not determine the stored result.
    pub(super) fn of(write: Write) -> Result<Self, &'static str> {
        let statement = match write {
            Write::Insert(insert) if insert.is_derived => return Err("verify_unsupported-derived"),
            Write::Insert(insert) => {
                let document = insert.document.into_bytes();
                let target = Target::of(&document, &["_id".into()]);
                return Ok(Self { target, content: Content::Inserted(document) });
            }
            Write::Keyed(statement) => statement,
            Write::Alter(_) => return Err("verify_unsupported-mode"),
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
    /// Changes with every change to the source document that the destination can show.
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
            (Self::Inserted(wanted), [stored]) => compare(wanted, stored, "", false, &mut paths),
            (Self::Replaced(wanted), [stored]) => compare(wanted, stored, "", true, &mut paths),
            (Self::Merged(wanted), [stored]) => {
                for (path, value) in raw::fields(wanted) {
                    let path = String::from_utf8_lossy(path);
                    compare_values(Some(value), raw::get(stored, &path), &path, false, &mut paths);
                }
            }
        }
        paths.truncate(MAX_FIELDS);
        (!paths.is_empty()).then_some(Fault::Different(paths))
    }
}

/// Adds the paths at which two documents differ. The top-level `_id` is immutable, and skipped.
fn compare(wanted: &[u8], stored: &[u8], parent: &str, is_ordered: bool, paths: &mut Vec<String>) {
    if wanted == stored {
        return;
    }
    let fields = |document| {
        IndexMap::<_, _>::from_iter(
            raw::fields(document).filter(|(name, _)| !parent.is_empty() || *name != b"_id"),
        )
    };
    let wanted = fields(wanted);
    let stored = fields(stored);
    let before = paths.len();
    let path = |name: &[u8]| match parent {
        "" => String::from_utf8_lossy(name).into_owned(),
        _ => format!("{parent}.{}", String::from_utf8_lossy(name)),
    };
    for name in wanted.keys().chain(stored.keys().filter(|name| !wanted.contains_key(*name))) {
        let wanted = wanted.get(name).copied();
        let stored = stored.get(name).copied();
        if wanted != stored {
            compare_values(wanted, stored, &path(name), is_ordered, paths);
        }
    }
    if is_ordered && paths.len() == before {
        let is_timeless = |name: &&&[u8]| !is_time(wanted.get(*name).copied());
        let pairs = wanted.keys().filter(is_timeless).zip(stored.keys().filter(is_timeless));
        paths.extend(pairs.filter(|(a, b)| a != b).map(|(wanted, _)| path(wanted)));
    }
}

fn compare_values(
    wanted: Option<Value>,
    stored: Option<Value>,
    path: &str,
    is_ordered: bool,
    paths: &mut Vec<String>,
) {
    match (wanted.and_then(Value::as_document), stored.and_then(Value::as_document)) {
        _ if wanted == stored || is_time(wanted) => {}
        (Some(wanted), Some(stored)) => compare(wanted, stored, path, is_ordered, paths),
        _ => paths.push(path.to_owned()),
    }
}

fn is_time(value: Option<Value>) -> bool {
    value == Some(Value { kind: Type::DateTime, bytes: &FAKE_NOW.to_le_bytes() })
}

pub(super) fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

#[cfg(test)]
mod tests {
    use bson::{Bson, DateTime, Document, doc};
    use proptest::prelude::*;

    use super::*;

    fn fields(content: fn(Vec<u8>) -> Content, wanted: Document, stored: Document) -> Vec<String> {
        match content(wanted.to_vec().unwrap()).judge(&[stored.to_vec().unwrap()]) {
            Some(Fault::Different(fields)) => fields,
            other => Vec::from_iter(other.map(|fault| format!("{fault:?}"))),
        }
    }

    #[test]
    fn each_way_of_writing_is_held_to_what_it_promises() {
        let wanted = || doc! { "a": 1, "b": { "c": 2 }, "at": DateTime::from_millis(FAKE_NOW) };
        let reordered = || doc! { "_id": 7, "b": { "c": 2 }, "at": DateTime::now(), "a": 1 };
        assert_eq!(fields(Content::Replaced, wanted(), reordered()), ["a", "b"]);
        assert_eq!(fields(Content::Inserted, wanted(), reordered()), [""; 0]);
        let changed = || doc! { "a": 1.0, "b": { "c": 2, "d": 3 }, "e": 4 };
        assert_eq!(fields(Content::Inserted, wanted(), changed()), ["a", "b.d", "e"]);
        assert_eq!(fields(Content::Merged, wanted(), changed()), ["a", "b.d"]);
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
        fn a_replacement_agrees_only_with_its_own_bytes(wanted in document(), stored in document()) {
            let is_same = wanted.to_vec().unwrap() == stored.to_vec().unwrap();
            prop_assert_eq!(fields(Content::Replaced, wanted, stored).is_empty(), is_same);
        }
    }
}
