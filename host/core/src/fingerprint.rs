//! Detects whether a document has changed since it was read, without keeping a copy of it.
//!
//! A [`Fingerprint`] is computed when a document is read, and is kept in the document's key. Before
//! the post-collect update, the document is read again and must have the same fingerprint.

use std::borrow::Cow;

use bson::spec::ElementType;
use eclusa_bson::raw;
use eclusa_bson::raw::Value;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// The field of a key that holds the fingerprint. No path of a key can start with `$`.
const FIELD: &str = "$read";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FieldSet {
    /// Only these paths; `None` for all.
    pub only: Option<Vec<String>>,
    /// Excluded paths: the query omits them, or another job's post-collect update writes them.
    pub except: Vec<String>,
    /// The paths that this job's update writes. They are hashed separately from the rest.
    #[serde(rename = "own")]
    pub updated: Vec<String>,
}

/// A document's hashes. They ignore the order of top-level fields, which a projection may change.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fingerprint {
    /// The [`FieldSet::id`] of the fields that it covers.
    pub fields: u64,
    pub updated: u64,
    pub rest: u64,
}

/// What remains of a [`FieldSet`]'s paths within one embedded document.
struct NestedPaths<'a> {
    only: Option<Vec<&'a str>>,
    except: Vec<&'a str>,
    /// `None` if the job's update writes this whole embedded document.
    updated: Option<Vec<&'a str>>,
}

impl FieldSet {
    /// Identifies this field set among those of one commit.
    pub fn id(&self) -> u64 {
        xxh3_64(&serde_json::to_vec(self).unwrap_or_default())
    }

    /// The caller caches [`id`](Self::id), which is slower to compute than a small fingerprint.
    pub fn fingerprint(&self, id: u64, document: &[u8]) -> Fingerprint {
        let all = NestedPaths {
            only: self.only.as_deref().map(borrowed),
            except: borrowed(&self.except),
            updated: Some(borrowed(&self.updated)),
        };
        let mut fingerprint = Fingerprint { fields: id, updated: 0, rest: 0 };
        all.add_fields(document, 0, &mut fingerprint);
        fingerprint
    }
}

fn borrowed(paths: &[String]) -> Vec<&str> {
    paths.iter().map(String::as_str).collect()
}

impl<'a> NestedPaths<'a> {
    fn add_fields(&self, document: &[u8], seed: u64, sum: &mut Fingerprint) {
        for (name, value) in raw::fields(document) {
            if let Some(inner) = self.within(name) {
                inner.add(value, xxh3_64_with_seed(name, seed), sum);
            }
        }
    }

    /// A document that is hashed field by field adds nothing itself, so an empty document equals an
    /// absent one. This is needed when another job's update creates the parent of its field.
    fn add(&self, value: Value, seed: u64, sum: &mut Fingerprint) {
        let is_whole = self.only.is_none()
            && self.except.is_empty()
            && self.updated.as_ref().is_none_or(Vec::is_empty);
        match value.kind {
            ElementType::EmbeddedDocument if !is_whole => self.add_fields(value.bytes, seed, sum),
            ElementType::Array if !is_whole => {
                // A projection drops the items that cannot hold its paths.
                let items = raw::fields(value.bytes).map(|(_, item)| item);
                let kept = items.filter(|item| self.only.is_none() || can_hold_paths(*item));
                for (index, item) in (0_u64..).zip(kept) {
                    self.add(item, xxh3_64_with_seed(&index.to_le_bytes(), seed), sum);
                }
            }
            _ if self.only.is_some() => {}
            kind => {
                let part = if self.updated.is_some() { &mut sum.rest } else { &mut sum.updated };
                *part = part.wrapping_add(xxh3_64_with_seed(value.bytes, seed ^ kind as u64));
            }
        }
    }

    /// `None` if nothing of this field is covered.
    fn within(&self, name: &[u8]) -> Option<Self> {
        let only = self.only.as_ref().and_then(|paths| tails(paths, name));
        if only.as_ref().is_some_and(Vec::is_empty) {
            return None;
        }
        let updated = self.updated.as_ref().and_then(|paths| tails(paths, name));
        Some(Self { only, except: tails(&self.except, name)?, updated })
    }
}

fn can_hold_paths(value: Value) -> bool {
    matches!(value.kind, ElementType::EmbeddedDocument | ElementType::Array)
}

/// The rest of each path that leads into a field. `None` if a path names the whole field.
fn tails<'a>(paths: &[&'a str], name: &[u8]) -> Option<Vec<&'a str>> {
    let parts =
        paths.iter().map(|path| path.split_once('.').map_or((*path, None), |(a, b)| (a, Some(b))));
    parts.filter(|(head, _)| head.as_bytes() == name).map(|(_, tail)| tail).collect()
}

impl Fingerprint {
    /// Returns `key` with this fingerprint added.
    pub fn attach(self, key: &[u8]) -> Vec<u8> {
        let words = [self.fields, self.updated, self.rest].map(u64::to_le_bytes);
        let length = (size_of_val(&words) as u32).to_le_bytes();
        let bytes = [&length[..], &[0], words.as_flattened()].concat();
        let field = (FIELD.as_bytes(), Value { kind: ElementType::Binary, bytes: &bytes });
        raw::document(raw::fields(key).chain([field]))
    }

    pub fn of(key: &[u8]) -> Option<Self> {
        let (words, _) = raw::field(key, FIELD)?.bytes.get(5..)?.as_chunks();
        let [fields, updated, rest] = <[_; 3]>::try_from(words).ok()?.map(u64::from_le_bytes);
        Some(Self { fields, updated, rest })
    }

    pub fn strip(key: &[u8]) -> Cow<'_, [u8]> {
        if raw::field(key, FIELD).is_some() { raw::without(key, FIELD).into() } else { key.into() }
    }
}

#[cfg(test)]
mod tests {
    use bson::{Document, doc};
    use proptest::prelude::*;

    use super::*;

    fn set(only: Option<&[&str]>, except: &[&str], updated: &[&str]) -> FieldSet {
        let owned = |paths: &[&str]| paths.iter().map(|path| path.to_string()).collect();
        FieldSet { only: only.map(owned), except: owned(except), updated: owned(updated) }
    }

    fn of(fields: &FieldSet, document: Document) -> Fingerprint {
        fields.fingerprint(fields.id(), &document.to_vec().unwrap())
    }

    #[test]
    fn a_projected_result_has_the_fingerprint_of_its_stored_document() {
        let stored = doc! { "a": [1, { "b": 2, "c": 3 }, { "c": 4 }], "d": 5, "e": { "f": 6 } };
        let included = set(Some(&["a.b", "d"]), &[], &[]);
        let result = doc! { "d": 5, "a": [{ "b": 2 }, {}] };
        assert_eq!(of(&included, result), of(&included, stored.clone()));
        assert_ne!(
            of(&included, doc! { "d": 5, "a": [{}, { "b": 2 }] }),
            of(&included, stored.clone())
        );
        let excluded = set(None, &["a.c", "e"], &[]);
        assert_eq!(of(&excluded, doc! { "a": [1, { "b": 2 }, {}], "d": 5 }), of(&excluded, stored));
    }

    #[test]
    fn marks_are_distinguished_from_edits() {
        let fields = set(None, &["sent.erp"], &["sent.mes"]);
        let read = of(&fields, doc! { "n": 1 });
        assert_eq!(of(&fields, doc! { "n": 1, "sent": { "erp": true } }), read);
        let marked = of(&fields, doc! { "n": 1, "sent": { "mes": true } });
        assert!(marked.rest == read.rest && marked.updated != read.updated);
        assert_ne!(of(&fields, doc! { "n": 1, "sent": { "by": "me" } }).rest, read.rest);
    }

    proptest! {
        #![proptest_config(eclusa_testing::seeded(256))]

        #[test]
        fn any_change_of_a_value_shows_and_survives_the_key(a: f64, b: f64, id: i64) {
            let fields = set(None, &["m.x"], &["done"]);
            let with = |a: f64, b: f64| of(&fields, doc! { "a": a, "m": { "b": [b] } });
            prop_assert_ne!(with(a, b), with(a.next_up(), b));
            prop_assert_eq!(with(a, b) == with(b, a), a.to_bits() == b.to_bits());
            let key = doc! { "_id": id }.to_vec().unwrap();
            let attached = with(a, b).attach(&key);
            prop_assert_eq!(Fingerprint::of(&attached), Some(with(a, b)));
            prop_assert_eq!(Fingerprint::strip(&attached), key);
        }
    }
}
