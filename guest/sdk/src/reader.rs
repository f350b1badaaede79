use bson::{Bson, DateTime, Document, RawDocument};

use crate::bindings::eclusa::connector::{mongodb, runtime};
use crate::{ChangeStream, Problem};

/// Reads the application's database.
#[derive(Debug)]
pub struct Reader<'a>(pub(crate) &'a mongodb::Reader);

impl Reader<'_> {
    /// Runs `find`. `query` may hold `filter`, `projection`, `sort` and `limit`.
    ///
    /// # Errors
    ///
    /// A failure of the server, or `value_invalid` if `query` cannot be encoded. If the guard
    /// refuses the query, the host ends the call instead.
    pub fn find(&self, collection: &str, query: &Document) -> Result<Cursor, Problem> {
        Ok(Cursor::new(self.0.find(collection, &query.to_vec()?)?))
    }

    /// Runs `aggregate`. `query` holds `pipeline`.
    ///
    /// # Errors
    ///
    /// The same as [`find`](Self::find).
    pub fn aggregate(&self, collection: &str, query: &Document) -> Result<Cursor, Problem> {
        Ok(Cursor::new(self.0.aggregate(collection, &query.to_vec()?)?))
    }

    /// Follows a collection's changes. `query` may hold `pipeline`, and a token in `after` or a
    /// date in `at`.
    ///
    /// # Errors
    ///
    /// The same as [`find`](Self::find). See also [`ChangeStream::next_events`].
    pub fn watch(&self, collection: &str, query: &Document) -> Result<ChangeStream, Problem> {
        Ok(ChangeStream(self.0.watch(collection, &query.to_vec()?)?))
    }

    /// Lists the documents that were written since an earlier call. `query` holds `limit`, and may
    /// hold that call's token in `after`. With `field` and `until`, documents whose `field` is
    /// greater than `until` may be left out.
    ///
    /// # Errors
    ///
    /// The same as [`find`](Self::find).
    pub fn recent_writes(
        &self,
        collection: &str,
        query: &Document,
    ) -> Result<RecentWrites, Problem> {
        let answer =
            Document::from_reader(&self.0.recent_writes(collection, &query.to_vec()?)?[..])?;
        Ok(RecentWrites {
            token: answer.get_document("token").ok().cloned(),
            inserted: answer.get_array("inserted")?.clone(),
            changed: answer.get_array("changed")?.clone(),
            has_more: answer.get_bool("more")?,
            missed: match answer.get_str("missed")? {
                "none" => Missed::None,
                "unlikely" => Missed::Unlikely,
                _ => Missed::Possible,
            },
            is_lost: answer.get_bool("lost")?,
        })
    }

    /// The collections and views of a database mirror, as the WIT package describes them. `query`
    /// may hold `names` and `details`.
    ///
    /// # Errors
    ///
    /// The same as [`find`](Self::find).
    pub fn collections(&self, query: &Document) -> Result<Vec<Document>, Problem> {
        let listed = self.0.collections(&query.to_vec()?)?;
        split(&listed).map(|entry| Ok(entry.try_into()?)).collect()
    }

    /// The server's clock.
    ///
    /// # Errors
    ///
    /// A failure of the server.
    pub fn now(&self) -> Result<DateTime, Problem> {
        Ok(self.server_info()?.now)
    }

    /// The server's product, topology, clock and missing features.
    ///
    /// # Errors
    ///
    /// A failure of the server.
    pub fn server_info(&self) -> Result<ServerInfo, Problem> {
        let info = Document::from_reader(&self.0.server_info()?[..])?;
        Ok(ServerInfo {
            now: *info.get_datetime("now")?,
            name: info.get_str("name")?.into(),
            database: info.get_str("database")?.into(),
            topology: info.get_str("topology")?.into(),
            is_metered: info.get_bool("metered")?,
            lacking: texts(info.get_array("lacks")?),
        })
    }

    /// A collection's kind, and the paths that identify one of its documents.
    ///
    /// # Errors
    ///
    /// A failure of the server. A collection that does not exist is not an error.
    pub fn describe(&self, collection: &str) -> Result<Description, Problem> {
        let described = Document::from_reader(&self.0.describe(collection)?[..])?;
        Ok(Description {
            kind: described.get_str("kind").ok().map(Into::into),
            key: described.get_array("key").ok().map(|paths| texts(paths)),
        })
    }
}

fn texts(values: &[Bson]) -> Vec<String> {
    values.iter().filter_map(Bson::as_str).map(Into::into).collect()
}

/// A description of a server.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerInfo {
    /// The server's clock. For a job with state, it is held back so that the run's queries can see
    /// every write up to this time.
    pub now: DateTime,
    /// The product, for messages.
    pub name: String,
    /// The database that holds the job's collections.
    pub database: String,
    /// `standalone`, `replica-set` or `sharded`.
    pub topology: String,
    /// Whether the server charges for each document, so that a run should commit often.
    pub is_metered: bool,
    lacking: Vec<String>,
}

impl ServerInfo {
    /// Whether the server is known to lack a stage, an operator or another feature that the WIT
    /// package names.
    pub fn lacks(&self, feature: &str) -> bool {
        self.lacking.iter().any(|lacking| lacking == feature)
    }
}

/// The documents that were written since a token.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RecentWrites {
    /// The token for the next call. `None` if the collection cannot report its writes.
    pub token: Option<Document>,
    /// The `_id`s of the documents that were inserted, or whose `field` was set.
    pub inserted: Vec<Bson>,
    /// The `_id`s of the documents that were changed in another way.
    pub changed: Vec<Bson>,
    /// Whether the limit has cut the answer short.
    pub has_more: bool,
    /// Whether there were writes that are not listed here.
    pub missed: Missed,
    /// Whether the token had expired, so that the server started from a new position.
    pub is_lost: bool,
}

/// Whether writes were made that [`RecentWrites`] does not name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Missed {
    /// Every write is listed.
    None,
    /// The server's counters show no other write, but they do not cover every kind of write.
    Unlikely,
    /// Any number of writes may be missing.
    Possible,
}

/// A description of a collection.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Description {
    /// `collection`, `view` or `timeseries`; `None` if it does not exist.
    pub kind: Option<String>,
    /// The paths that identify one document: those of any shard key, and `_id`. `None` for a view
    /// or a time series, which have no unique key, and if the shard key is not known.
    pub key: Option<Vec<String>>,
}

/// The results of a query, a batch at a time.
#[derive(Debug)]
pub struct Cursor {
    handle: mongodb::Cursor,
    position: std::cell::Cell<u64>,
}

impl Cursor {
    fn new(handle: mongodb::Cursor) -> Self {
        Self { handle, position: 0.into() }
    }

    /// The next batch, which is never empty.
    ///
    /// # Errors
    ///
    /// `collection_not_found` if the collection does not exist, or a failure of the server.
    pub fn next_batch(&self) -> Result<Option<Batch<'_>>, Problem> {
        let bytes = self.handle.next()?;
        let count = split(&bytes).count() as u64;
        let first = self.position.replace(self.position.get() + count);
        Ok((count > 0).then_some(Batch { cursor: self, first, bytes }))
    }
}

/// Consecutive results of a [`Cursor`].
#[derive(Debug)]
pub struct Batch<'c> {
    cursor: &'c Cursor,
    first: u64,
    bytes: Vec<u8>,
}

impl<'c> Batch<'c> {
    /// Each document, with the [`Source`] that names it to the host.
    pub fn documents(&self) -> impl Iterator<Item = (&RawDocument, Source<'c>)> {
        let cursor = self.cursor;
        split(&self.bytes).zip((self.first..).map(move |first| Source { cursor, first, count: 1 }))
    }
}

/// One or more consecutive documents of a cursor, which a message was made from.
#[derive(Clone, Copy, Debug)]
pub struct Source<'c> {
    cursor: &'c Cursor,
    first: u64,
    count: u64,
}

impl<'c> Source<'c> {
    /// Appends this source to a list. If it directly follows the last entry, the two are merged.
    pub fn add_to(self, sources: &mut Vec<Self>) {
        match sources.last_mut() {
            Some(last)
                if std::ptr::eq(last.cursor, self.cursor)
                    && last.first + last.count == self.first =>
            {
                last.count += self.count;
            }
            _ => sources.push(self),
        }
    }

    pub(crate) fn lower(&self) -> runtime::Source<'c> {
        runtime::Source { cursor: &self.cursor.handle, first: self.first, count: self.count }
    }
}

/// Splits concatenated BSON documents.
pub(crate) fn split(mut bytes: &[u8]) -> impl Iterator<Item = &RawDocument> {
    std::iter::from_fn(move || {
        let length = u32::from_le_bytes(*bytes.first_chunk()?) as usize;
        let document =
            bytes.split_off(..length).and_then(|bytes| RawDocument::from_bytes(bytes).ok());
        Some(document.expect("the host and the encoder make whole documents"))
    })
}
