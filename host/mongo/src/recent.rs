//! Which documents were written since a token: the WIT's `recent-writes`.
//!
//! On a replica set, a change stream reports every write. On other servers, and for a user who may
//! not open a stream, the storage order shows only inserts.

mod natural;

use bson::{Bson, Document, Timestamp, doc};
use eclusa_bson::is_path;
use eclusa_core::server::{ErrorClass, Topology};
use eclusa_core::{Result, problem};
use eclusa_guard::Violation;
use mongodb::options::ReadPreference;

use crate::{Failure, ReadSession};

/// The most `_id`s in one answer, so that a query can name them all.
const MAX_IDS: i32 = 10_000;

pub struct RecentQuery {
    after: Option<Document>,
    /// A path, and the greatest value there that is of interest.
    bound: Option<(String, Bson)>,
    limit: i32,
}

#[derive(Default)]
pub struct RecentWrites {
    /// `None` if the collection cannot report recent writes.
    pub token: Option<Document>,
    inserted: Vec<Bson>,
    changed: Vec<Bson>,
    has_more: bool,
    missed: Missed,
    is_lost: bool,
}

/// Whether an answer may have left out some writes.
#[derive(Clone, Copy, Default)]
enum Missed {
    None,
    Unlikely,
    #[default]
    Possible,
}

impl RecentQuery {
    /// A query that only gets a first token.
    pub const START: Self = Self { after: None, bound: None, limit: 1 };

    pub fn parse(query: &[u8]) -> Result<Self> {
        let denied = |name: &str| problem!("plugin_denied-option", name = name);
        let query = bson::RawDocument::from_bytes(query).map_err(Violation::from)?;
        eclusa_guard::data(query)?;
        let mut query = Document::try_from(query).map_err(Violation::from)?;

        let bound = match (query.remove("field"), query.remove("until")) {
            (Some(Bson::String(path)), Some(until)) if is_path(&path) => Some((path, until)),
            (None, None) => None,
            _ => return Err(denied("field")),
        };
        let after = query.get_document("after").ok().cloned();
        let limit = query.get_i32("limit").ok().filter(|limit| *limit > 0);
        Ok(Self { after, bound, limit: limit.ok_or_else(|| denied("limit"))?.min(MAX_IDS) })
    }
}

impl From<RecentWrites> for Document {
    fn from(writes: RecentWrites) -> Self {
        let missed = match writes.missed {
            Missed::None => "none",
            Missed::Unlikely => "unlikely",
            Missed::Possible => "possible",
        };
        let mut answer = doc! {
            "inserted": writes.inserted,
            "changed": writes.changed,
            "more": writes.has_more,
            "missed": missed,
            "lost": writes.is_lost,
        };
        answer.extend(writes.token.map(|token| ("token".into(), token.into())));
        answer
    }
}

impl ReadSession {
    pub async fn recent_writes(
        &self,
        collection: &str,
        query: &RecentQuery,
    ) -> Result<RecentWrites> {
        let server = self.database.server().await?;
        let layout = self.layout(collection).await?;
        if server.service.is_emulated()
            || server.topology() == Topology::Sharded
            || layout.kind.as_deref() != Some("collection")
        {
            return Ok(RecentWrites::default());
        }
        let part = |name| query.after.as_ref().and_then(|token| token.get_document(name).ok());
        let resumed = match (part("stream"), part("natural")) {
            (Some(token), _) => match self.read_stream(collection, Some(token), query).await {
                // After a long stop the oplog may be too long to read in time, so start again.
                Err(failure) if failure.is_class(ErrorClass::TimedOut) => None,
                answer => unless_refused(answer)?,
            },
            (_, Some(token)) => self.read_natural_order(collection, Some(token), query).await?,
            (None, None) => None,
        };
        if let Some(writes) = resumed {
            return Ok(writes);
        }
        let mut started = None;
        if server.topology() == Topology::ReplicaSet {
            started = unless_refused(self.read_stream(collection, None, query).await)?;
        }
        if started.is_none() {
            started = self.read_natural_order(collection, None, query).await?;
        }
        let is_lost = query.after.is_some();
        Ok(RecentWrites { missed: Missed::Possible, is_lost, ..started.unwrap_or_default() })
    }

    /// The first batch of a change stream does not wait for events, so one request is enough.
    /// `None` if the stream has ended, as it does when the collection is dropped.
    async fn read_stream(
        &self,
        collection: &str,
        token: Option<&Document>,
        RecentQuery { bound, limit, .. }: &RecentQuery,
    ) -> Result<Option<RecentWrites>, Failure> {
        let start = match (token, self.hello().await?.majority_time()) {
            (Some(token), _) => doc! { "resumeAfter": token },
            // A later read sees all writes up to this time, and the stream reports the rest.
            (None, Some(Timestamp { time, increment })) => {
                doc! { "startAtOperationTime": Timestamp { time, increment: increment + 1 } }
            }
            (None, None) => return Ok(None),
        };
        let mut inserts = doc! { "operationType": "insert" };
        let mut is_new = vec![doc! { "$eq": ["$operationType", "insert"] }];
        if let Some((path, until)) = bound {
            inserts.insert(format!("fullDocument.{path}"), doc! { "$lte": until });
            // In an event, a dotted path is a single field name.
            let set =
                doc! { "$objectToArray": { "$ifNull": ["$updateDescription.updatedFields", {}] } };
            let names = doc! { "$map": { "input": set, "in": "$$this.k" } };
            is_new.push(doc! { "$in": [path, names] });
        }
        let stages = [
            doc! { "$changeStream": start },
            doc! { "$match": { "$or": [inserts, { "operationType": { "$in": ["update", "replace"] } }] } },
            doc! { "$project": { "id": "$documentKey._id", "is_new": { "$or": is_new } } },
        ];
        let size = if token.is_some() { *limit } else { 0 };
        let Some((events, token)) = self.first_events(collection, stages.into(), size).await?
        else {
            return Ok(None);
        };
        let mut writes = RecentWrites {
            token: Some(doc! { "stream": token }),
            has_more: events.len() >= *limit as usize,
            missed: Missed::None,
            ..RecentWrites::default()
        };
        for mut event in events {
            let is_new = event.get_bool("is_new").is_ok_and(|is_new| is_new);
            let ids = if is_new { &mut writes.inserted } else { &mut writes.changed };
            ids.extend(event.remove("id"));
        }
        Ok(Some(writes))
    }

    /// Up to `size` events of a change stream, and the token after them. `None` if it has ended.
    pub(crate) async fn first_events(
        &self,
        collection: &str,
        stages: Vec<Document>,
        size: i32,
    ) -> Result<Option<(Vec<Document>, Document)>, Failure> {
        let database = &self.database;
        let max_wait = database.majority_timeout().min(database.known().longest_aggregate());
        let command = doc! {
            "aggregate": crate::changes::namespace(collection),
            "pipeline": stages,
            "cursor": { "batchSize": size },
            "maxTimeMS": max_wait.as_millis().min(i32::MAX as u128) as i32,
        };
        let open = database.run(|database| async move {
            let open = database.run_cursor_command(command);
            open.selection_criteria(ReadPreference::Primary.into()).batch().await
        });
        let (first, _) = database.next_batch(open.await?).await?;
        let read = || {
            let first = first?;
            let cursor = first.reply.as_raw_document().get_document("cursor").ok()?;
            let token = cursor.get_document("postBatchResumeToken").ok()?.try_into().ok()?;
            let events = eclusa_guard::split(&first.documents).flatten();
            let events = events.filter_map(|event| event.try_into().ok()).collect();
            (cursor.get_i64("id").ok()? != 0).then_some((events, token))
        };
        Ok(read())
    }
}

/// `None` if a retry would not help: the user lacks a privilege, or the server cannot answer.
pub(crate) fn unless_refused<T>(answer: Result<Option<T>, Failure>) -> Result<Option<T>> {
    let Err(failure) = answer else { return Ok(answer?) };
    match failure.class {
        Some(ErrorClass::TimedOut | ErrorClass::Interrupted | ErrorClass::Credential) | None => {
            Err(failure.problem)
        }
        _ if failure.is_throttled() => Err(failure.problem),
        _ => Ok(None),
    }
}
