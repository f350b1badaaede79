//! Reads documents again, to tell which of them were edited since they were handed over.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use bson::Document;
use eclusa_bson::raw;
use eclusa_core::Result;
use eclusa_core::fingerprint::{FieldSet, Fingerprint};
use eclusa_core::marks::Marks;
use eclusa_guard::{Update, is_marked, key};

use crate::{Cursor, Database};

/// A larger document is no condition of its update, since a command could not hold both.
pub(super) const LARGEST_CONTENT: usize = 4 << 20;

/// A document that is yet to be marked.
pub(super) struct Pending<'a> {
    /// Its key as the marks have it.
    pub(super) written: &'a [u8],
    /// The same without a fingerprint.
    pub(super) key: Document,
    /// What the fields of the update held before the last attempt, which may have missed it.
    before: Option<Fingerprint>,
}

pub(super) enum Finding {
    /// With what it must still hold when it is updated, if a filter can say that.
    Unchanged(Option<Content>),
    Edited,
    /// An earlier attempt has updated it.
    Marked,
}

/// A stored document or, if only some of its fields were handed over, those.
pub(super) struct Content {
    pub(super) fields: Document,
    /// The names of those fields, whether it has them or not.
    pub(super) names: Option<Vec<String>>,
    pub(super) bytes: usize,
}

pub(super) struct Checker<'m> {
    database: &'m Arc<Database>,
    marks: &'m Marks,
    update: &'m Update,
    /// By their ids.
    field_sets: HashMap<u64, &'m FieldSet>,
}

/// The findings of one query, a batch at a time. A document that is gone has none.
pub(super) struct Checking<'c, 'a> {
    checker: &'c Checker<'c>,
    cursor: Cursor,
    /// By the bytes of their `_id`s.
    pending: HashMap<&'a [u8], Vec<Pending<'a>>>,
}

impl<'a> Pending<'a> {
    /// `None` for a key that no query can hold.
    pub(super) fn new(written: &'a [u8]) -> Option<Self> {
        Some(Self { written, key: key::decode(&Fingerprint::strip(written))?, before: None })
    }
}

impl<'m> Checker<'m> {
    pub(super) fn new(database: &'m Arc<Database>, marks: &'m Marks, update: &'m Update) -> Self {
        let field_sets = marks.field_sets.iter().map(|fields| (fields.id(), fields)).collect();
        Self { database, marks, update, field_sets }
    }

    /// Whether anything is known of what the document held.
    pub(super) fn can_tell(&self, pending: &Pending) -> bool {
        self.marks.version_field.is_some() || Fingerprint::of(pending.written).is_some()
    }

    pub(super) async fn check<'a>(&self, all: Vec<Pending<'a>>) -> Result<Checking<'_, 'a>> {
        let identities =
            all.iter().filter_map(|own| key::decode(&self.marks.identity(own.written)));
        let cursor = match &Vec::from_iter(identities)[..] {
            [] => Cursor::of(Vec::new()),
            keys => self.database.written(&self.marks.collection, key::any_of(keys), None).await?,
        };
        let mut pending = HashMap::<_, Vec<_>>::new();
        all.into_iter().for_each(|own| pending.entry(id(own.written)).or_default().push(own));
        Ok(Checking { checker: self, cursor, pending })
    }

    fn judge(&self, pending: &mut Pending, stored: &[u8]) -> Finding {
        let looks_marked = || is_marked(self.update, &|path| raw::get(stored, path));
        let read = Fingerprint::of(pending.written);
        let Some((read, fields)) =
            read.and_then(|read| Some((read, self.field_sets.get(&read.fields)?)))
        else {
            // An update by the version has been sent, and may itself have changed that.
            let version = self.marks.version_field.as_deref().unwrap_or_default();
            let is_own = self.update.changes().any(|(_, path, _)| path == version);
            return match holds(stored, pending.written, version) {
                true => Finding::Marked,
                false if is_own && looks_marked() => Finding::Marked,
                false => Finding::Edited,
            };
        };
        let now = fields.fingerprint(read.fields, stored);
        if now.rest != read.rest {
            return Finding::Edited;
        }
        let own = FieldSet { only: Some(fields.own.clone()), ..FieldSet::default() }
            .fingerprint(0, stored);
        let has_moved = pending.before.replace(own).is_some_and(|before| before != own);
        match now.own != read.own {
            is_changed if (is_changed || has_moved) && looks_marked() => Finding::Marked,
            true => Finding::Edited,
            false => Finding::Unchanged(Content::of(stored, fields)),
        }
    }
}

impl<'a> Checking<'_, 'a> {
    pub(super) async fn next(&mut self) -> Result<Option<Vec<(Pending<'a>, Finding)>>> {
        let batch = self.cursor.next().await?;
        let mut findings = Vec::new();
        for stored in eclusa_guard::split(&batch) {
            let stored = stored?.as_bytes();
            let names_it = |own: &mut Pending| {
                let key = self.checker.marks.identity(own.written);
                raw::fields(&key)
                    .all(|(path, _)| holds(stored, &key, &String::from_utf8_lossy(path)))
            };
            let Some(namesakes) = self.pending.get_mut(id(stored)) else { continue };
            for mut own in namesakes.extract_if(.., names_it) {
                let finding = self.checker.judge(&mut own, stored);
                findings.push((own, finding));
            }
        }
        Ok((!batch.is_empty()).then_some(findings))
    }
}

impl Content {
    /// `None` for a document that no filter can hold as it is.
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
            Document::from_reader(bytes).ok().filter(|_| bytes.len() <= LARGEST_CONTENT)?;
        // A tree cannot hold a name twice.
        (fields.to_vec().ok()? == bytes).then_some(Self { fields, names, bytes: bytes.len() })
    }
}

fn id(document: &[u8]) -> &[u8] {
    raw::field(document, "_id").map_or(&[], |id| id.bytes)
}

/// Whether a document has a key's value at one of its paths. Null stands for an absent field too.
fn holds(stored: &[u8], key: &[u8], path: &str) -> bool {
    raw::get(stored, path).unwrap_or(raw::Value::NULL)
        == raw::field(key, path).unwrap_or(raw::Value::NULL)
}
