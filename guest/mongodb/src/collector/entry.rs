//! How a watermark identifies a row: by its stamp, its `_id`, and a tag that separates twins.
//!
//! *Twins* share a stamp and an `_id`. A sharded collection can have them under different shard
//! keys; a view or a time series can have any number, even equal ones.

use std::collections::HashMap;
use std::hash::Hash;

use eclusa_bson::{Trace, raw};
use eclusa_guard::key;
use eclusa_sdk::bson::spec::ElementType;
use eclusa_sdk::bson::{Bson, Document, doc};
use eclusa_sdk::{Problem, problem};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::stamp::Stamp;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Entry {
    pub(super) stamp: Stamp,
    pub(super) id: Id,
    pub(super) tag: Tag,
}

/// A digest that distinguishes a row from its twins. `None` where rows cannot have twins.
pub(super) type Tag = Option<u64>;

/// The document `{_id: …}`, whose bytes can be hashed whatever the type. Ids are compared only for
/// equality. The server decides their order, and the plugin learns it from the order of a scan.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Id(pub(super) Vec<u8>);

/// How twins are distinguished in one collection.
#[derive(Clone, PartialEq)]
pub(super) enum Identity {
    /// `_id` is unique, so the collection has no twins.
    Id,
    /// By the paths of the shard key, other than `_id`.
    ShardKey(Vec<String>),
    /// Only by their whole content.
    Content,
}

impl Id {
    /// A row without an `_id` gets null, because null in a query also matches an absent field.
    pub(super) fn new(value: Option<raw::Value>) -> Result<Self, Problem> {
        let value = value.unwrap_or(raw::Value::NULL);
        let id = Self(raw::document([(&b"_id"[..], value)]));
        let is_valid = match value.kind {
            ElementType::String => value.as_str().is_some(),
            ElementType::EmbeddedDocument | ElementType::Array => key::decode(&id.0).is_some(),
            _ => true,
        };
        if is_valid { Ok(id) } else { Err(problem!("document_invalid-id")) }
    }

    /// The `_id` of a stored document or of a key.
    pub(super) fn of(document: &[u8]) -> Result<Self, Problem> {
        Self::new(raw::field(document, "_id"))
    }

    /// A filter for the documents with any of these ids.
    pub(super) fn filter<'i>(ids: impl IntoIterator<Item = &'i Self>) -> Result<Document, Problem> {
        let values: Vec<_> = ids.into_iter().map(Self::value).collect::<Result<_, _>>()?;
        Ok(doc! { "_id": { "$in": values } })
    }

    pub(super) fn value(&self) -> Result<Bson, Problem> {
        Ok(Document::from_reader(&self.0[..])?.remove("_id").unwrap_or(Bson::Null))
    }

    /// The approximate number of bytes that the id adds to an `$in` list.
    pub(super) fn size(&self) -> usize {
        self.0.len()
    }
}

impl Entry {
    /// The stamp and the `_id`, which the row shares with its twins.
    pub(super) fn group(&self) -> (&Stamp, &Id) {
        (&self.stamp, &self.id)
    }

    /// A digest of the [`group`](Self::group). It is stored, so the algorithm must never change.
    pub(super) fn digest(&self) -> u64 {
        xxh3_64_with_seed(&self.id.0, self.stamp.digest())
    }
}

impl Identity {
    /// `key` holds the paths that identify a document, if the collection has such paths.
    pub(super) fn new(key: Option<&[String]>) -> Self {
        match key.map(|key| Vec::from_iter(key.iter().filter(|path| *path != "_id").cloned())) {
            Some(paths) if paths.is_empty() => Self::Id,
            Some(paths) => Self::ShardKey(paths),
            None => Self::Content,
        }
    }

    /// A name that is stored with the tags. Tags that were made under another name are not valid.
    pub(super) fn name(&self) -> String {
        match self {
            Self::Id => String::new(),
            Self::ShardKey(paths) => paths.join(", "),
            Self::Content => "$$ROOT".into(),
        }
    }

    pub(super) fn entry(&self, row: &[u8], trace: &Trace, field: &str) -> Result<Entry, Problem> {
        let stamp = match trace.get(row, field) {
            Some(text) if text.kind == ElementType::String && text.as_str().is_none() => {
                return Err(problem!("document_invalid-stamp", name = field));
            }
            value => value.and_then(Stamp::read),
        };
        let stamp = stamp.ok_or_else(|| problem!("watermark_not_date-array", name = field))?;
        let tag = match self {
            Self::Id => None,
            Self::ShardKey(paths) => Some(xxh3_64(&trace.key(row, paths))),
            Self::Content => trace.get(row, Trace::WHOLE).map(|whole| digest(whole.bytes)),
        };
        Ok(Entry { stamp, id: Id::new(trace.get(row, "_id"))?, tag })
    }

    /// Says which rows of a complete group of twins are new, given the tags that were handed over.
    ///
    /// A tag that matches no row may belong to a row that has changed, as in a view, or may date
    /// from before rows had tags. If there are enough such tags for all the unknown rows, no row is
    /// new. Otherwise all unknown rows are new, because a duplicate is better than a loss.
    pub(super) fn find_new(
        &self,
        handed_over: &[Tag],
        rows: impl Iterator<Item = Tag>,
    ) -> Vec<bool> {
        let mut unmatched = count_each(handed_over.iter().copied());
        let mut are_new = Vec::from_iter(rows.map(|tag| !take_one(&mut unmatched, &tag)));
        unmatched.retain(|tag, _| tag.is_none() || *self == Self::Content);
        if are_new.iter().filter(|is_new| **is_new).count() <= unmatched.values().sum() {
            are_new.fill(false);
        }
        are_new
    }
}

pub(super) fn count_each<T: Eq + Hash>(items: impl IntoIterator<Item = T>) -> HashMap<T, usize> {
    let mut counts = HashMap::new();
    items.into_iter().for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

/// Decrements the item's count. Returns false if the count was already zero.
pub(super) fn take_one<T: Eq + Hash>(counts: &mut HashMap<T, usize>, item: &T) -> bool {
    counts.get_mut(item).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
}

/// The digest ignores the order of the fields, since a time series does not keep that order.
fn digest(document: &[u8]) -> u64 {
    let field = |(name, value): (&[u8], raw::Value)| {
        xxh3_64_with_seed(value.bytes, xxh3_64_with_seed(name, value.kind as u64))
    };
    raw::fields(document).map(field).fold(0, u64::wrapping_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_twin_is_new_unless_an_unmatched_tag_can_stand_for_it() {
        let sharded = Identity::ShardKey(vec!["site".into()]);
        let a = Some(1);
        let b = Some(2);
        let c = Some(3);
        let find_new = |identity: &Identity, seen: &[Tag], rows: [Tag; 2]| {
            identity.find_new(seen, rows.into_iter())
        };
        assert_eq!(find_new(&sharded, &[a, b], [c, a]), [true, false]);
        assert_eq!(find_new(&sharded, &[None, None], [c, a]), [false, false]);
        assert_eq!(find_new(&sharded, &[None], [c, a]), [true, true]);
        assert_eq!(find_new(&Identity::Content, &[a, b], [c, a]), [false, false]);
        assert_eq!(find_new(&Identity::Content, &[a], [a, a]), [false, true]);
    }
}
