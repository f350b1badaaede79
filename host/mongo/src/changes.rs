//! Change streams. Each stream ends soon, so that the plugin call that reads it ends too.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bson::{Bson, Document, RawDocument, RawDocumentBuf, doc, rawdoc};
use eclusa_core::server::{ErrorClass, Feature};
use eclusa_core::{Problem, Result, problem};
use eclusa_guard::{Grants, Selection, Violation, Watch};
use mongodb::options::ReadPreference;
use mongodb::raw_batch_cursor::RawBatchCursor;
use serde_json::json;

use crate::failure::cause;
use crate::read::Batch;
use crate::{Database, Failure};

/// How long a stream lasts once it has caught up.
pub const LISTEN_TIME: Duration = Duration::from_millis(600);

/// How long the server holds a request while it has no event.
const MAX_AWAIT: Duration = Duration::from_millis(250);

/// A metered server answers a throttled stream with an empty page, and renews its quota each second.
/// So its stream has caught up only when its pages have been empty for this long.
const QUIET_TIME: Duration = Duration::from_secs(2);

/// After a batch with this many events, or this many bytes, more events are assumed to wait.
const BATCH: usize = 1000;
const BATCH_BYTES: usize = 4 << 20;

/// A router returns an event only after every shard has passed its time, and an idle shard advances
/// only with its heartbeat. So a sharded stream counts as caught up within `SHARD_LAG` of the
/// clock. Waiting for the present would take up to two heartbeats.
const HEARTBEAT: Duration = Duration::from_secs(10);
pub const SHARD_LAG: Duration = Duration::from_secs(15);

pub struct Changes {
    /// The resume token after the events that were returned so far.
    pub token: RawDocumentBuf,
    state: State,
}

enum State {
    Open(Box<(Open, RawBatchCursor)>),
    MockData(Vec<u8>),
    Ended(Result<()>),
}

struct Open {
    database: Arc<Database>,
    collection: String,
    /// Events that came with the cursor.
    first: Option<Batch>,
    batch_size: usize,
    until: Instant,
    /// Whether to wait for events until the deadline, instead of ending when there are none.
    listens: bool,
    /// The collection did not exist when the stream was opened.
    is_absent: bool,
    shards: Option<Shards>,
    /// On a metered server, when the stream was opened or last had an event.
    quiet_since: Option<Instant>,
    /// The fallback for an update with no post-image, such as one made before they were enabled.
    without_images: Option<Watch>,
}

/// The progress of a sharded stream, and the time that it must reach.
struct Shards {
    /// In seconds since 1970, as is `reached`.
    goal: i64,
    reached: i64,
    moved_at: Instant,
}

impl Database {
    /// `has_images` asks for the post-image of each update, in place of the document as it is now.
    pub(crate) async fn watch(
        self: &Arc<Self>,
        watch: Watch,
        listens: bool,
        has_images: bool,
    ) -> Result<Changes> {
        let collection = watch.collection().to_owned();
        let until = Instant::now() + LISTEN_TIME;
        let shards = match self.server().await?.merges_streams() {
            true => Some(Shards::at(self.hello().await?.now()?)),
            false => None,
        };
        let is_whole = collection.is_empty();
        let is_absent = !is_whole && !self.has_collection(&collection).await?;
        let mut pipeline = watch.pipeline();
        // With "whenAvailable", a missing image is a null that a `$match` silently drops.
        if has_images && let Ok(options) = pipeline[0].get_document_mut("$changeStream") {
            options.insert("fullDocument", "required");
        }
        if let Ok(options) = pipeline[0].get_document_mut("$changeStream") {
            options.extend(self.stream_options(&collection));
        }
        let mut command = doc! { "aggregate": namespace(&collection), "pipeline": pipeline };
        // Unlike other queries, a change stream does not inherit the collection's collation.
        if !is_absent
            && !is_whole
            && let Some(collation) = self.collation(&collection).await?
        {
            command.insert("collation", collation);
        }
        let wait = MAX_AWAIT.min(self.connection.timeout / 2);
        let tries_size = self.known().is_metered() && watch.after().is_some();
        let start_with = |size: usize| {
            // With an empty first batch, the reply has the token of the stream's start. If the
            // token is known, a full batch shows instead whether a metered server allows that size.
            let mut command = command.clone();
            command
                .insert("cursor", doc! { "batchSize": if tries_size { size as i32 } else { 0 } });
            self.run(move |database| async move {
                let open = database.run_cursor_command(command).batch_size(size as u32);
                open.max_time(wait).selection_criteria(ReadPreference::Primary.into()).batch().await
            })
        };
        let explain = |failure| self.explain_stream(failure, &collection);
        let (cursor, batch_size) = self.open_cursor(BATCH, start_with).await.map_err(explain)?;
        let (first, cursor) = self.next_batch(cursor).await.map_err(explain)?;
        let token = match watch.after() {
            Some(token) => RawDocumentBuf::try_from(token).map_err(Violation::from)?,
            None => {
                first.as_ref().and_then(start).ok_or_else(|| problem!("watch_unsupported-token"))?
            }
        };
        let open = Open {
            database: self.clone(),
            first: first.filter(|batch| !batch.documents.is_empty()),
            // A router's first reply is empty, even if its shards have events.
            listens: listens || shards.is_some(),
            collection,
            batch_size,
            until,
            is_absent,
            shards,
            quiet_since: self.known().is_metered().then(Instant::now),
            without_images: has_images.then_some(watch),
        };
        Ok(Changes { token, state: State::Open((open, cursor).into()) })
    }

    /// The options that decide which events a stream has. That of a whole database also has the changes
    /// to its collections and indexes.
    pub(crate) fn stream_options(&self, collection: &str) -> Document {
        match collection.is_empty() && self.has(Feature::SchemaEvents) {
            true => doc! { "showExpandedEvents": true },
            false => Document::new(),
        }
    }

    /// Opens a stream and closes it, which is the only way to learn whether streams are enabled.
    pub async fn try_stream(self: &Arc<Self>, collection: &str) -> Result<()> {
        // Every server accepts these stages, and one service accepts no others.
        let of_documents = doc! { "operationType": { "$in": ["insert", "update", "replace"] } };
        let fields = doc! { "_id": 1, "fullDocument": 1, "ns": 1, "documentKey": 1 };
        let grants = Grants::of_mirror(Selection::new(&["*".into()], &[]));
        let query = doc! { "pipeline": [{ "$match": of_documents }, { "$project": fields }] };
        let query = query.to_vec().map_err(Violation::from)?;
        let watch = Watch::parse(collection, &query, &grants)?;
        self.watch(watch, false, false).await.map(drop)
    }

    /// Turns a server error about change streams into a specific problem.
    fn explain_stream(&self, failure: Failure, collection: &str) -> Problem {
        let collection = if collection.is_empty() { &self.connection.database } else { collection };
        let entry = match failure.class {
            Some(ErrorClass::HistoryLost) => "history_lost",
            Some(ErrorClass::StreamsNeedOplog) => "watch_unsupported-standalone",
            Some(ErrorClass::Unsupported | ErrorClass::UnfitCollection) => {
                "watch_unsupported-other"
            }
            Some(ErrorClass::NoCollection) => return self.collection_not_found(collection),
            Some(ErrorClass::StreamsDisabled) => {
                let enable = json!({
                    "modifyChangeStreams": 1,
                    "database": self.connection.database,
                    "collection": collection,
                    "enable": true,
                });
                let command = format!("db.adminCommand({enable})");
                return problem!(
                    "watch_unsupported-disabled",
                    name = collection,
                    command = command
                );
            }
            _ => return failure.problem,
        };
        problem!(entry, name = collection, cause = cause(&failure.problem))
    }
}

impl Changes {
    pub fn of(events: Vec<u8>) -> Self {
        Self { token: RawDocumentBuf::new(), state: State::MockData(events) }
    }

    /// The next events, concatenated; empty at the end. After a failure, every call fails.
    pub async fn next(&mut self) -> Result<Vec<u8>> {
        loop {
            let events = match std::mem::replace(&mut self.state, State::Ended(Ok(()))) {
                State::Open(open) => self.fetch(*open).await,
                State::MockData(events) => Ok(self.advance_past(events)),
                State::Ended(Ok(())) => return Ok(Vec::new()),
                State::Ended(Err(problem)) => Err(problem),
            };
            let events =
                events.inspect_err(|problem| self.state = State::Ended(Err(problem.clone())))?;
            if !events.is_empty() {
                return Ok(events);
            }
        }
    }

    async fn fetch(&mut self, (mut open, cursor): (Open, RawBatchCursor)) -> Result<Vec<u8>> {
        let database = open.database.clone();
        let asked_at = Instant::now();
        let fetched = match open.first.take() {
            Some(first) => Ok((Some(first), cursor)),
            None => database.next_batch(cursor).await,
        };
        if fetched.as_ref().is_err_and(|failure| failure.is_class(ErrorClass::NoImage))
            && let Some(watch) = open.without_images
        {
            let token = Document::try_from(&*self.token).map_err(Violation::from)?;
            *self = database.watch(watch.resumed(token), open.listens, false).await?;
            return Ok(Vec::new());
        }
        let (batch, cursor) =
            fetched.map_err(|failure| database.explain_stream(failure, &open.collection))?;
        // The new collection may have a collation, so the next call opens the stream again.
        if open.is_absent && database.has_collection(&open.collection).await? {
            return Ok(Vec::new());
        }
        let (events, reply) = batch.map(|batch| (batch.documents, batch.reply)).unzip();
        let events = self.advance_past(events.unwrap_or_default());
        let position = reply.as_ref().and_then(|reply| position(reply.as_raw_document()));
        // The last reply's token is past the end of the stream, so using it would skip ahead.
        let Some(position) = position.filter(|position| !is_last(position)) else {
            // A database's stream has given its last event, after which a new stream can start.
            if !open.collection.is_empty() {
                self.state = State::Ended(Err(problem!("watch_ended", name = open.collection)));
            }
            return Ok(events);
        };
        if open.quiet_since.is_some() && events.is_empty() {
            // The page may be a throttled one, so its token is not trusted. Asking again at once
            // would spend more of the quota.
            tokio::time::sleep(MAX_AWAIT.saturating_sub(asked_at.elapsed())).await;
        } else if let Ok(token) = position.get_document("postBatchResumeToken") {
            self.token = token.to_owned();
        }
        if open.is_absent && events.is_empty() {
            return Err(database.collection_not_found(&open.collection));
        }
        self.state = match open.should_continue(&events, &self.token) {
            Ok(true) => State::Open((open, cursor).into()),
            ended => State::Ended(ended.map(drop)),
        };
        Ok(events)
    }

    fn advance_past(&mut self, events: Vec<u8>) -> Vec<u8> {
        let last = eclusa_guard::split(&events).flatten().last();
        if let Some(token) = last.and_then(|event| event.get_document("_id").ok()) {
            self.token = token.to_owned();
        }
        events
    }
}

impl Open {
    /// Whether to fetch more, after a reply with these events and this token.
    fn should_continue(&mut self, events: &[u8], token: &RawDocument) -> Result<bool> {
        match &mut self.quiet_since {
            Some(since) if events.is_empty() => return Ok(since.elapsed() < QUIET_TIME),
            Some(since) => *since = Instant::now(),
            None => {}
        }
        let timeout = self.database.connection.timeout + HEARTBEAT;
        let is_behind = events.len() >= BATCH_BYTES
            || eclusa_guard::split(events).count() >= self.batch_size
            || self.shards.as_mut().map_or(Ok(false), |shards| shards.lags(token, timeout))?;
        Ok(is_behind || Instant::now() < self.until && (self.listens || !events.is_empty()))
    }
}

impl Shards {
    fn at(now: bson::DateTime) -> Self {
        let goal = now.timestamp_millis() / 1000 - SHARD_LAG.as_secs() as i64 + 1;
        Self { goal, reached: 0, moved_at: Instant::now() }
    }

    /// Whether the stream is behind its goal. Fails if it has not advanced within `timeout`.
    fn lags(&mut self, token: &RawDocument, timeout: Duration) -> Result<bool> {
        let Some(reached) = seconds(token).filter(|reached| *reached < self.goal) else {
            return Ok(false);
        };
        if reached > self.reached {
            self.reached = reached;
            self.moved_at = Instant::now();
        }
        if self.moved_at.elapsed() > timeout {
            let since = jiff::Timestamp::from_second(reached).unwrap_or_default();
            return Err(problem!("timeout-shards", since = since));
        }
        Ok(true)
    }
}

/// What `aggregate` takes for a collection, or for the whole database if the name is empty.
pub(crate) fn namespace(collection: &str) -> Bson {
    if collection.is_empty() { 1.into() } else { collection.into() }
}

/// The time in a MongoDB resume token. Its `_data` is an index key in hexadecimal, which starts
/// with 0x82 (the timestamp type) and then the seconds.
fn seconds(token: &RawDocument) -> Option<i64> {
    let digits = token.get_str("_data").ok()?.strip_prefix("82")?.get(..8)?;
    i64::from_str_radix(digits, 16).ok()
}

/// The token of a stream's start, or the operation time if the server gives no token yet.
fn start(first: &Batch) -> Option<RawDocumentBuf> {
    let reply = first.reply.as_raw_document();
    let token = position(reply)?.get_document("postBatchResumeToken").map(RawDocument::to_owned);
    token.ok().or_else(|| Some(rawdoc! { "at": reply.get_timestamp("operationTime").ok()? }))
}

fn position(reply: &RawDocument) -> Option<&RawDocument> {
    reply.get_document("cursor").ok()
}

fn is_last(position: &RawDocument) -> bool {
    position.get_i64("id").is_ok_and(|id| id == 0)
}
