use bson::{Bson, DateTime, Document, RawDocument};

use crate::bindings::eclusa::connector::{mongodb, runtime};
use crate::{ChangeStream, Problem};

/// Reads the application's database.
#[derive(Debug)]
pub struct Reader<'a>(pub(crate) &'a mongodb::Reader);

impl Reader<'_> {
    /// Runs `find`. `query` may hold `filter`, `projection`, `sort` and `limit`.
    pub fn find(&self, collection: &str, query: &Document) -> Result<Cursor, Problem> {
        Ok(Cursor::new(self.0.find(collection, &query.to_vec()?)?))
    }

    /// Runs `aggregate`. `query` holds `pipeline`.
    pub fn aggregate(&self, collection: &str, query: &Document) -> Result<Cursor, Problem> {
        Ok(Cursor::new(self.0.aggregate(collection, &query.to_vec()?)?))
    }

    /// Follows a collection's changes. `query` may hold `pipeline`, and a token in `after` or a
    /// date in `at`.
    pub fn watch(&self, collection: &str, query: &Document) -> Result<ChangeStream, Problem> {
        Ok(ChangeStream(self.0.watch(collection, &query.to_vec()?)?))
    }

    /// Says which documents were written since an earlier call. `query` holds `limit`, and may hold
    /// that call's token in `after`. With `field` and `until`, documents with a greater value there
    /// may be left out.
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

    /// The server's clock.
    pub fn now(&self) -> Result<DateTime, Problem> {
        Ok(self.server_info()?.now)
    }

    /// What the server is, and what it lacks.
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

    /// What a collection is, and what names one of its documents.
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

/// What a server is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerInfo {
    /// Its clock. For a job with state, a time whose writes the run's queries can all see.
    pub now: DateTime,
    /// The product, for messages.
    pub name: String,
    /// The one that the job's collections are in.
    pub database: String,
    /// `standalone`, `replica-set` or `sharded`.
    pub topology: String,
    /// Whether it charges for each document, so that a run should commit often.
    pub is_metered: bool,
    lacking: Vec<String>,
}

impl ServerInfo {
    /// Whether it is known to lack a stage, an operator or another feature that the WIT package names.
    pub fn lacks(&self, feature: &str) -> bool {
        self.lacking.iter().any(|lacking| lacking == feature)
    }
}

/// The documents that were written since a token.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RecentWrites {
    /// For the next call; `None` if the collection has no way to tell.
    pub token: Option<Document>,
    /// The `_id`s of those that were inserted, or whose `field` was set.
    pub inserted: Vec<Bson>,
    /// The `_id`s of those that were changed in another way.
    pub changed: Vec<Bson>,
    /// Whether the limit has cut the answer short.
    pub has_more: bool,
    /// Whether other writes were made.
    pub missed: Missed,
    /// Whether the token named no position any more, so that the answer starts anew.
    pub is_lost: bool,
}

/// Whether writes were made that [`RecentWrites`] does not name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Missed {
    /// It names them all.
    None,
    /// The server has counted no other, but does not count every kind.
    Unlikely,
    /// There may be any number.
    Possible,
}

/// What a collection is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Description {
    /// `collection`, `view` or `timeseries`; `None` if it does not exist.
    pub kind: Option<String>,
    /// The paths whose values name one document: those of any shard key, and `_id`. `None` for a
    /// view and a time series, where no values do, and where the shard key is not known.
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
    /// Appends this to a list, as part of the last entry where it follows on from it.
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

/// Splits whole documents that lie back to back.
pub(crate) fn split(mut bytes: &[u8]) -> impl Iterator<Item = &RawDocument> {
    std::iter::from_fn(move || {
        let length = u32::from_le_bytes(*bytes.first_chunk()?) as usize;
        let document =
            bytes.split_off(..length).and_then(|bytes| RawDocument::from_bytes(bytes).ok());
        Some(document.expect("the host and the encoder make whole documents"))
    })
}
