//! What a watermark knows a row by: its stamp, its `_id`, and what tells it from its twins.
//!
//! *Twins* share a stamp and an `_id`. A sharded collection can have them under different shard
//! keys; a view or a time series can have any number, even equal ones.

use std::collections::HashMap;
use std::hash::Hash;

use eclusa_guard::shared::{Trace, key, raw};
use eclusa_sdk::bson::spec::ElementType;
use eclusa_sdk::bson::{Bson, Document};
use eclusa_sdk::{Problem, problem};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::stamp::Stamp;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Entry {
    pub(super) stamp: Stamp,
    pub(super) id: Id,
    pub(super) tag: Tag,
}

/// A digest of what tells a row from its twins, where it can have any.
pub(super) type Tag = Option<u64>;

/// The document `{_id: …}`, whose bytes can be hashed whatever the type. It is only ever compared
/// for equality: the order of `_id`s is the server's, learnt from the order of a scan.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Id(pub(super) Vec<u8>);

/// What tells twins apart in one collection.
#[derive(Clone, PartialEq)]
pub(super) enum Identity {
    /// It has none.
    Id,
    /// These paths, beside `_id`.
    ShardKey(Vec<String>),
    /// Nothing but all that they hold.
    Content,
}

impl Id {
    /// A row without one has null, which in a query also matches its absence.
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

    pub(super) fn value(&self) -> Result<Bson, Problem> {
        Ok(Document::from_reader(&self.0[..])?.remove("_id").unwrap_or(Bson::Null))
    }

    /// About what it adds to an `$in` list, in bytes.
    pub(super) fn size(&self) -> usize {
        self.0.len()
    }
}

impl Entry {
    /// What its twins share with it.
    pub(super) fn group(&self) -> (&Stamp, &Id) {
        (&self.stamp, &self.id)
    }

    /// Of that. It is stored, so it must never change.
    pub(super) fn digest(&self) -> u64 {
        xxh3_64_with_seed(&self.id.0, self.stamp.digest())
    }
}

impl Identity {
    /// From the paths that name a document, if any do.
    pub(super) fn new(key: Option<&[String]>) -> Self {
        match key.map(|key| Vec::from_iter(key.iter().filter(|path| *path != "_id").cloned())) {
            Some(paths) if paths.is_empty() => Self::Id,
            Some(paths) => Self::ShardKey(paths),
            None => Self::Content,
        }
    }

    /// Tags that were made under another name mean nothing.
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

    /// Which of a whole group of twins are new, given the tags of those that were handed over.
    ///
    /// A tag that no row has may stand for a row that has changed, as those of a view can, or be
    /// from before tags. If there are enough such tags for all the unknown rows, none is new.
    /// Otherwise all are: a repeat is better than a loss.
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

/// False if none is left.
pub(super) fn take_one<T: Eq + Hash>(counts: &mut HashMap<T, usize>, item: &T) -> bool {
    counts.get_mut(item).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
}

/// The order of the fields does not count, since a time series does not keep it.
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
