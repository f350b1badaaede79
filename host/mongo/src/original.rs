//! The source of a mirror's copy, which says whether a copied document is still up to date.
//!
//! A document that differs from its source has a later message on its way. So it is always safe to
//! delete such a document from the copy, or to leave such a write out.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use bson::{Bson, Document, doc};
use eclusa_bson::raw;
use eclusa_bson::raw::Value;
use eclusa_core::server::Feature;
use eclusa_core::{Code, Result};
use eclusa_guard::{Operation, key};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use mongodb::options::ReadConcern;

use crate::read::on_primary;
use crate::{Database, Index};

/// Finds the collection that a target copies. It is asked only after a collision.
pub trait CopySource: Sync {
    /// `None` unless the copy is to hold exactly what one collection holds.
    fn original(&self) -> BoxFuture<'_, Result<Option<&Original>>>;

    /// The same for a database mirror, which knows it without asking.
    fn of_database(&self) -> Option<&Original> {
        None
    }
}

pub struct Original {
    pub database: Arc<Database>,
    pub collection: String,
    pub origin: Option<String>,
    pub indexes: CopyIndexes,
}

/// Who keeps the indexes of a copy.
pub enum CopyIndexes {
    /// The user does. These are the source's indexes.
    Manual(Vec<Index>),
    /// The mirror does, and has made the indexes with these names.
    Mirrored(BTreeSet<String>),
}

/// How a document of the copy compares with the source.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Standing {
    Current,
    Outdated,
    /// It is another origin's, or its `_id` cannot be looked up.
    Foreign,
}

impl CopySource for Original {
    fn original(&self) -> BoxFuture<'_, Result<Option<&Original>>> {
        std::future::ready(Ok(Some(self))).boxed()
    }

    fn of_database(&self) -> Option<&Original> {
        Some(self)
    }
}

impl Original {
    /// Whether this unique index of the copy is meant to be one that the source has.
    pub(crate) fn has(&self, index: &Index) -> bool {
        let CopyIndexes::Manual(indexes) = &self.indexes else { return true };
        indexes.iter().any(|other| other.enforces(&self.as_at_source(index)))
    }

    /// An index of the copy, without the part that keeps the origins apart.
    pub(crate) fn as_at_source(&self, index: &Index) -> Index {
        let mut index = index.clone();
        if self.origin.is_some() {
            index.key.remove("_id.origin");
        }
        index
    }

    pub(crate) fn has_made(&self, index: &str) -> bool {
        matches!(&self.indexes, CopyIndexes::Mirrored(names) if names.contains(index))
    }

    /// The standing of each of these documents of the copy.
    pub(crate) async fn compare(&self, copies: &[&[u8]]) -> Result<Vec<Standing>> {
        let mut standings = vec![Standing::Foreign; copies.len()];
        let mut positions = HashMap::<_, Vec<_>>::new();
        let mut ids = Vec::new();
        for (at, copy) in copies.iter().enumerate() {
            let id = raw::field(copy, "_id").and_then(|id| source_id(id, self.origin.as_deref()));
            let Some((id, decoded)) = id.and_then(|id| Some((id, decode(id)?))) else { continue };
            standings[at] = Standing::Outdated;
            positions.entry((id.kind as u8, id.bytes)).or_default().push(at);
            ids.push(decoded);
        }
        // A change that an election may undo would never have a message.
        let has_majority = self.database.server().await?.has(Feature::MajorityReads);
        let node = on_primary(has_majority.then(ReadConcern::majority));
        let filter = doc! { "_id": { "$in": ids } };
        let find = Operation::Find { filter, projection: None, sort: None, limit: None };
        let mut cursor = match self.database.open(&self.collection, find, node).await {
            Err(failure) if failure.problem.is(Code::CollectionNotFound) => return Ok(standings),
            opened => opened?,
        };
        while let batch = cursor.next().await?
            && !batch.is_empty()
        {
            for stored in eclusa_guard::split(&batch).flatten().map(|found| found.as_bytes()) {
                let id = raw::field(stored, "_id").map(|id| (id.kind as u8, id.bytes));
                for &at in id.and_then(|id| positions.get(&id)).into_iter().flatten() {
                    if content(stored).eq(content(copies[at])) {
                        standings[at] = Standing::Current;
                    }
                }
            }
        }
        Ok(standings)
    }
}

/// The origin in a copied document's `_id`, if it has one.
pub fn origin_of(id: Value<'_>) -> Option<&str> {
    let (name, origin) = raw::fields(id.as_document()?).next()?;
    origin.as_str().filter(|_| name == b"origin")
}

/// The `_id` that a copied document has at its source. `None` if it has another origin.
pub fn source_id<'a>(id: Value<'a>, origin: Option<&str>) -> Option<Value<'a>> {
    match origin {
        None => Some(id),
        Some(_) => raw::field(id.as_document()?, "id").filter(|_| origin_of(id) == origin),
    }
}

/// Matches the documents of one origin, or all documents. Under a collation it may match more.
pub fn of_origin(origin: Option<&str>) -> Document {
    origin.map_or_else(Document::new, |origin| {
        let [first, last] =
            [Bson::MinKey, Bson::MaxKey].map(|id| doc! { "origin": origin, "id": id });
        doc! { "_id": { "$gte": first, "$lte": last } }
    })
}

fn decode(id: Value) -> Option<Bson> {
    key::decode(&raw::document([(&b"_id"[..], id)]))?.remove("_id")
}

fn content(document: &[u8]) -> impl Iterator<Item = (&[u8], Value<'_>)> {
    raw::fields(document).filter(|(name, _)| *name != b"_id")
}
