//! Reads documents again, to find those that were edited after they were collected.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use bson::Document;
use eclusa_bson::raw;
use eclusa_core::Result;
use eclusa_core::fingerprint::{FieldSet, Fingerprint};
use eclusa_core::marks::Marks;
use eclusa_guard::{Update, is_marked, key};

use crate::{Cursor, Database};

/// A larger document is not used as its update's condition: a command could not hold both.
pub(super) const MAX_CONTENT_BYTES: usize = 4 << 20;

/// A document that is yet to be marked.
pub(super) struct Pending<'a> {
    /// The key as it is stored in the marks.
    pub(super) raw_key: &'a [u8],
    /// The key without its fingerprint.
    pub(super) key: Document,
    /// The fingerprint of the updated fields before the last attempt, which may have missed.
    before: Option<Fingerprint>,
}

pub(super) enum Finding {
    /// Has the content that the update must still find, if a filter can express it.
    Unchanged(Option<Content>),
    Edited,
    /// An earlier attempt has updated the document.
    Marked,
}

/// A stored document, or only its collected fields if not all were collected.
pub(super) struct Content {
    pub(super) fields: Document,
    /// The names of the collected fields, including any that the document lacks.
    pub(super) names: Option<Vec<String>>,
    pub(super) bytes: usize,
}

pub(super) struct Checker<'m> {
    database: &'m Arc<Database>,
    marks: &'m Marks,
    update: &'m Update,
    field_sets: HashMap<u64, &'m FieldSet>,
}

/// The findings of one query, a batch at a time. A deleted document has no finding.
pub(super) struct CheckCursor<'c, 'a> {
    checker: &'c Checker<'c>,
    cursor: Cursor,
    /// By the bytes of the document's `_id`.
    pending: HashMap<&'a [u8], Vec<Pending<'a>>>,
}

impl<'a> Pending<'a> {
    /// `None` for a key that cannot be used in a query.
    pub(super) fn new(raw_key: &'a [u8]) -> Option<Self> {
        Some(Self { raw_key, key: key::decode(&Fingerprint::strip(raw_key))?, before: None })
    }
}

impl<'m> Checker<'m> {
    pub(super) fn new(database: &'m Arc<Database>, marks: &'m Marks, update: &'m Update) -> Self {
        let field_sets = marks.field_sets.iter().map(|fields| (fields.id(), fields)).collect();
        Self { database, marks, update, field_sets }
    }

    /// Whether a version or a fingerprint shows what the document held.
    pub(super) fn can_check(&self, pending: &Pending) -> bool {
        self.marks.version_field.is_some() || Fingerprint::of(pending.raw_key).is_some()
    }

    pub(super) async fn check<'a>(&self, all: Vec<Pending<'a>>) -> Result<CheckCursor<'_, 'a>> {
        let identities =
            all.iter().filter_map(|pending| key::decode(&self.marks.identity(pending.raw_key)));
        let cursor = match &Vec::from_iter(identities)[..] {
            [] => Cursor::of(Vec::new()),
            keys => self.database.written(&self.marks.collection, key::any_of(keys), None).await?,
        };
        let mut pending = HashMap::<_, Vec<_>>::new();
        all.into_iter().for_each(|item| pending.entry(id(item.raw_key)).or_default().push(item));
        Ok(CheckCursor { checker: self, cursor, pending })
    }

    fn judge(&self, pending: &mut Pending, stored: &[u8]) -> Finding {
        let looks_marked = || is_marked(self.update, &|path| raw::get(stored, path));
        let read = Fingerprint::of(pending.raw_key);
        let Some((read, fields)) =
            read.and_then(|read| Some((read, self.field_sets.get(&read.fields)?)))
        else {
            // An update by version has been sent, and may itself have changed the version.
            let version = self.marks.version_field.as_deref().unwrap_or_default();
            let updates_version = self.update.changes().any(|(_, path, _)| path == version);
            return match holds(stored, pending.raw_key, version) {
                true => Finding::Marked,
                false if updates_version && looks_marked() => Finding::Marked,
                false => Finding::Edited,
            };
        };
        let now = fields.fingerprint(read.fields, stored);
        if now.rest != read.rest {
            return Finding::Edited;
        }
        let updated = FieldSet { only: Some(fields.updated.clone()), ..FieldSet::default() }
            .fingerprint(0, stored);
        let has_moved = pending.before.replace(updated).is_some_and(|before| before != updated);
        match now.updated != read.updated {
            is_changed if (is_changed || has_moved) && looks_marked() => Finding::Marked,
            true => Finding::Edited,
            false => Finding::Unchanged(Content::of(stored, fields)),
        }
    }
}

impl<'a> CheckCursor<'_, 'a> {
    pub(super) async fn next(&mut self) -> Result<Option<Vec<(Pending<'a>, Finding)>>> {
        let batch = self.cursor.next().await?;
        let mut findings = Vec::new();
        for stored in eclusa_guard::split(&batch) {
            let stored = stored?.as_bytes();
            let matches_key = |pending: &mut Pending| {
                let key = self.checker.marks.identity(pending.raw_key);
                raw::fields(&key)
                    .all(|(path, _)| holds(stored, &key, &String::from_utf8_lossy(path)))
            };
            let Some(same_id) = self.pending.get_mut(id(stored)) else { continue };
            for mut pending in same_id.extract_if(.., matches_key) {
                let finding = self.checker.judge(&mut pending, stored);
                findings.push((pending, finding));
            }
        }
        Ok((!batch.is_empty()).then_some(findings))
    }
}

impl Content {
    /// `None` for a document that cannot be put in a filter unchanged.
    fn of(stored: &[u8], covered: &FieldSet) -> Option<Self> {
        let names = covered.only.as_ref().map(|paths| {
            let roots = paths.iter().filter_map(|path| path.split('.').next()).chain(["_id"]);
            Vec::from_iter(BTreeSet::from_iter(roots).into_iter().map(String::from))
        });
        let part = names.as_ref().map(|names| {
            raw::document(
                names.iter().filter_map(|name| Some((name.as_bytes(), raw::field(stored, name)?))),
            )
        });
        let bytes = part.as_deref().unwrap_or(stored);
        let fields =
            Document::from_reader(bytes).ok().filter(|_| bytes.len() <= MAX_CONTENT_BYTES)?;
        // A `Document` drops repeated field names, so check the round trip.
        (fields.to_vec().ok()? == bytes).then_some(Self { fields, names, bytes: bytes.len() })
    }
}

fn id(document: &[u8]) -> &[u8] {
    raw::field(document, "_id").map_or(&[], |id| id.bytes)
}

/// Whether the document has the key's value at `path`. An absent field counts as null.
fn holds(stored: &[u8], key: &[u8], path: &str) -> bool {
    raw::get(stored, path).unwrap_or(raw::Value::NULL)
        == raw::field(key, path).unwrap_or(raw::Value::NULL)
}
