//! The collections and views of a whole database, with their options and indexes.

use bson::{Bson, Document, doc};
use eclusa_core::server::ErrorClass;
use eclusa_core::{Problem, Result, problem};
use eclusa_guard::{Selection, Violation};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;

use crate::layout::id_of;
use crate::{Database, Failure, Identity};

/// The collections whose details are asked for at once, so that a distant server costs few waits.
const CONCURRENCY: usize = 12;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CatalogQuery {
    pub names: Option<Vec<String>>,
    pub details: bool,
}

pub struct CatalogEntry {
    pub name: String,
    /// `collection`, `view` or `timeseries`.
    pub kind: String,
    /// The UUID, which only a collection has.
    pub id: Option<String>,
    pub options: Document,
    pub details: Option<Details>,
}

pub struct Details {
    indexes: Vec<Document>,
    /// An estimate.
    pub count: u64,
    identity: Identity,
}

impl CatalogQuery {
    pub fn parse(query: &[u8]) -> Result<Self> {
        eclusa_guard::data(bson::RawDocument::from_bytes(query).map_err(Violation::from)?)?;
        bson::deserialize_from_slice(query)
            .map_err(|error| problem!("plugin_denied-option", name = error))
    }
}

impl Database {
    /// The selected entries, in order of name. Those that the server has made for one operation, as
    /// for `$out`, are left out.
    pub async fn catalog(
        &self,
        selection: &Selection,
        query: &CatalogQuery,
    ) -> Result<Vec<CatalogEntry>> {
        let filter =
            query.names.as_ref().map_or(doc! {}, |names| doc! { "name": { "$in": names } });
        let mut entries = self.entries(filter).await?;
        entries.retain(|entry| selection.contains(&entry.name) && !entry.is_temporary());
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        if !query.details {
            return Ok(entries);
        }
        let described = stream::iter(entries).map(|entry| self.with_details(entry));
        let described: Vec<_> = described.buffered(CONCURRENCY).try_collect().await?;
        Ok(described.into_iter().flatten().collect())
    }

    pub(crate) async fn entries(&self, filter: Document) -> Result<Vec<CatalogEntry>, Failure> {
        let listed = self.list(doc! { "listCollections": 1, "filter": filter }).await?;
        Ok(listed.iter().map(CatalogEntry::read).collect())
    }

    /// The indexes as the server describes them.
    pub(crate) async fn index_specifications(&self, name: &str) -> Result<Vec<Document>, Failure> {
        self.list(doc! { "listIndexes": name }).await
    }

    /// `None` if the collection has just been dropped.
    async fn with_details(&self, mut entry: CatalogEntry) -> Result<Option<CatalogEntry>> {
        if entry.kind != "collection" {
            return Ok(Some(entry));
        }
        let name = entry.name.as_str();
        let count = self.run_read(|database| {
            let collection = database.collection::<Document>(name);
            async move { collection.estimated_document_count().await }
        });
        let identity = self.identity(name, Some(&entry.kind), &[]);
        let (indexes, count, identity) =
            tokio::join!(self.index_specifications(name), count, identity);
        if indexes.as_ref().is_err_and(|failure| failure.is_class(ErrorClass::NoCollection)) {
            return Ok(None);
        }
        let indexes = indexes.map_err(Problem::from)?;
        entry.details = Some(Details { indexes, count: count?, identity: identity? });
        Ok(Some(entry))
    }

    async fn list(&self, command: Document) -> Result<Vec<Document>, Failure> {
        self.run_read(|database| async move {
            database.run_cursor_command(command).await?.try_collect().await
        })
        .await
    }
}

impl CatalogEntry {
    fn read(listing: &Document) -> Self {
        Self {
            name: listing.get_str("name").unwrap_or_default().into(),
            kind: listing.get_str("type").unwrap_or("collection").into(),
            id: id_of(listing),
            options: listing.get_document("options").cloned().unwrap_or_default(),
            details: None,
        }
    }

    /// A text that changes when the name is given to another collection.
    pub fn identity(&self) -> &str {
        self.id.as_ref().unwrap_or(&self.kind)
    }

    fn is_temporary(&self) -> bool {
        self.options.get("temp") == Some(&Bson::Boolean(true))
            || self.name.starts_with("tmp.agg_out.")
    }
}

/// The form that the WIT package describes.
impl From<CatalogEntry> for Document {
    fn from(CatalogEntry { name, kind, id, options, details }: CatalogEntry) -> Self {
        let mut entry = doc! { "name": name, "kind": kind, "options": options };
        entry.extend(id.map(|id| ("id".into(), id.into())));
        if let Some(Details { indexes, count, identity }) = details {
            entry.extend(doc! { "indexes": indexes, "count": count as i64 });
            if let Identity::Key(paths) = identity {
                entry.insert("key", paths);
            }
        }
        entry
    }
}
