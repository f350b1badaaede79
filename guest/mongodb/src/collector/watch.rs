//! A job that follows a change stream, after a copy of the collection if it asks for one.
//!
//! The resume token is taken before the copy begins, so the stream has every change made during the
//! copy. A later copy keeps the token that the job has, so no delete is lost.

mod message;
mod pipeline;
mod progress;

use eclusa_bson::raw;
use eclusa_guard::range::{self, Bound};
use eclusa_sdk::bson::{Bson, DateTime, Document, RawDocument, doc};
use eclusa_sdk::serde_json::Value;
use eclusa_sdk::{ChangeStream, Cursor, Forms, Problem, ServerInfo, problem};
pub(super) use message::EventFormat;
pub(super) use pipeline::{Pipeline, is_plain};
pub(super) use progress::Progress;

use self::progress::{Backfill, CopyRequest};
use super::entry::Id;
use super::output::{self, Output, RowAction, RowKind};
use super::pager::{self, Pager};
use super::session::{METERED_COMMIT, Session};
use super::{position, recall};

/// How many `_id`s are tried to find a valid upper bound for one part of the copy.
const BOUND_CANDIDATES: i64 = 100;

/// How many stored documents a scheduled run copies to a mirror, unless the job has a `limit`. Each
/// run costs several round trips.
const MIRROR_COPY: u64 = 200_000;

struct Watcher<'a> {
    session: &'a Session<'a>,
    server: ServerInfo,
    pipeline: Pipeline,
    pre_images: bool,
    request: CopyRequest,
    output: Output<'a>,
    /// The progress that was last committed.
    progress: Option<Progress>,
    /// How many more messages this run may hand over.
    remaining: u64,
}

pub(super) fn collect(session: Session, copies: bool, pre_images: bool) -> Result<(), Problem> {
    let progress = session
        .checkpoint(["changes".into()])
        .map(|stored| Progress::decode(&stored).ok_or_else(position::unreadable));
    let (query, output) = session.prepare()?;
    let server = session.reader.server_info()?;
    let pipeline = Pipeline::new(&query)?;
    if server.lacks("delete-events") && pipeline.takes_deletes() {
        session.run.warn(problem!("service_lacks-deletes", server = server.name.as_str()));
    }
    if server.lacks("pre-images") && pre_images {
        session.run.warn(problem!("service_lacks-pre_images").at("pre_images"));
    }
    let mut watcher = Watcher {
        session: &session,
        server,
        pipeline,
        pre_images,
        request: CopyRequest { copies, mirrors: session.run.mirrors() },
        output,
        progress: progress.transpose()?,
        remaining: session.collector.limit(),
    };
    if let Some(token) = watcher.token_for_new_copy()? {
        // If the collection does not exist yet, all its documents will arrive as changes.
        let exists = session.describe()?.kind.is_some();
        let copy = if exists { Backfill::InProgress(None) } else { Backfill::Done };
        watcher.commit(token, copy)?;
    }
    watcher.recall()?;
    while watcher.remaining > 0
        && let Some(Progress { token, copy: Backfill::InProgress(after), .. }) =
            watcher.progress.clone()
    {
        watcher.copy(token, after)?;
    }
    if watcher.remaining > 0 {
        watcher.follow()?;
    }
    if watcher.remaining == 0 {
        session.run.more();
    }
    Ok(())
}

impl Watcher<'_> {
    /// If a copy must begin now, the token from which the stream will follow it.
    fn token_for_new_copy(&self) -> Result<Option<Document>, Problem> {
        Ok(match &self.progress {
            _ if !self.request.copies => None,
            None if self.session.start_time()?.is_some() => None,
            None => Some(self.open()?.token()?),
            Some(Progress { token, request, .. }) => {
                request.as_ref().filter(|met| !met.covers(&self.request)).map(|_| token.clone())
            }
        })
    }

    /// Copies the next documents by `_id`. The limit counts scanned documents, so a run ends soon
    /// even if the pipeline accepts few of them.
    fn copy(&mut self, token: Document, after: Option<Bson>) -> Result<(), Problem> {
        let is_unlimited = self.session.collector.limit.is_none()
            && !self.request.mirrors.is_empty()
            && !self.session.run.is_one_off();
        let size = match self.server.is_metered {
            true => self.remaining.min(METERED_COMMIT),
            false if is_unlimited => MIRROR_COPY,
            false => self.remaining,
        };
        // An earlier version could stop at an `_id` that is no bound. The copy then starts again.
        let after = after.and_then(Bound::new);
        let mut candidates = Vec::from(scan(&after, &None));
        candidates.extend([
            doc! { "$skip": size as i64 - 1 },
            doc! { "$limit": BOUND_CANDIDATES },
            doc! { "$project": { "_id": 1 } },
        ]);
        let mut last = None;
        output::visit(&self.session.aggregate(candidates)?, |row| {
            last = Id::of(row.as_bytes()).ok().as_ref().and_then(pager::bound);
            Ok(if last.is_some() { RowAction::Stop } else { RowAction::Skip })
        })?;

        let cursor = self.read_as_copies(scan(&after, &last))?;
        let mut pager = Pager::default();
        let mut buffer = self.output.buffer(self.rows(Some("copy")));
        let mut count = 0;
        while let Some(batch) = cursor.next_batch()? {
            for (row, _) in batch.documents() {
                if let Some(end) = pager.before(row.as_bytes()) {
                    count += buffer.finish()?;
                    self.commit(token.clone(), Backfill::InProgress(Some(end.id().clone())))?;
                    buffer = self.output.buffer(self.rows(Some("copy")));
                }
                buffer.push(row, None)?;
            }
        }
        count += buffer.finish()?;
        self.remaining = match last {
            Some(_) if self.server.is_metered => 0,
            Some(_) => self.remaining.saturating_sub(size),
            None => self.remaining.saturating_sub(count),
        };
        let rest = last.map(|last| Backfill::InProgress(Some(last.id().clone())));
        self.commit(token, rest.unwrap_or(Backfill::Done))
    }

    /// Hands over the recalled documents as they are now. The stream reports any later change.
    fn recall(&self) -> Result<(), Problem> {
        let recalled = self.session.run.recalled()?;
        if recalled.is_empty() {
            return Ok(());
        }
        let stages = recall::filter(&recalled).map(|filter| [doc! { "$match": filter }]);
        let cursor = stages.map(|stages| self.read_as_copies(stages)).transpose()?;
        recall::emit(&self.output, &recalled, cursor, self.rows(Some("copy")), |_| {
            Ok(RowAction::Take)
        })?;
        self.output.commit(None)
    }

    fn emit_copies(&self, scan: impl IntoIterator<Item = Document>) -> Result<u64, Problem> {
        Ok(self.output.emit_all(&self.read_as_copies(scan)?, self.rows(Some("copy")))?)
    }

    fn read_as_copies(&self, scan: impl IntoIterator<Item = Document>) -> Result<Cursor, Problem> {
        let ServerInfo { database, now, .. } = &self.server;
        self.session.aggregate(as_copies(self.session, &self.pipeline, scan, database, *now)?)
    }

    fn rows(&self, operation: Option<&'static str>) -> RowKind<'static> {
        RowKind::Events(EventFormat { operation, pre_images: self.pre_images })
    }

    fn asks_for_pre_images(&self) -> bool {
        self.pre_images && !self.server.lacks("pre-images")
    }

    fn follow(&mut self) -> Result<(), Problem> {
        let stream = self.open()?;
        // Such a server does not distinguish an insert from an update.
        let rows = self.rows(self.server.lacks("event-pipelines").then_some("upsert"));
        let feeds_mirror = !self.request.mirrors.is_empty()
            || matches!(self.output.forms, Forms::Bson | Forms::PlainAndBson);
        if self.progress.is_none() {
            self.commit(stream.token()?, Backfill::Done)?;
        }
        loop {
            let events = match stream.next_events() {
                Ok(Some(events)) => events,
                Ok(None) => return self.commit(stream.token()?, Backfill::Done),
                // Commit the token, so that it keeps up with the oplog until the collection exists.
                Err(absent) if absent.code() == "collection_not_found" => {
                    return self.commit(stream.token()?, Backfill::Done).and(Err(absent));
                }
                Err(problem) => return Err(problem),
            };
            let mut buffer = self.output.buffer(rows);
            let mut last = None::<&RawDocument>;
            let mut moved = Vec::new();
            for event in events.documents() {
                // Events of one reply may share a token that points past all of them, so never stop
                // between them.
                let has_new_token = |last: &RawDocument| token(last) != token(event);
                if self.remaining == 0 && last.is_some_and(has_new_token) {
                    break;
                }
                buffer.push(event, None)?;
                if is_too_large(event) {
                    let key = Document::try_from(event.get_document("documentKey")?)?.to_string();
                    let warning = problem!("pre_images_missing-large", key = key);
                    self.session.run.warn(warning.at("pre_images"));
                }
                moved.extend(moved_id(event, feeds_mirror));
                last = Some(event);
                self.remaining = self.remaining.saturating_sub(1);
            }
            buffer.finish()?;
            if !moved.is_empty() {
                self.emit_copies([doc! { "$match": { "_id": { "$in": moved } } }])?;
            }
            if self.asks_for_pre_images() && events.documents().any(lacks_pre_image) {
                let name = Value::from(self.session.collection()).to_string();
                self.session.run.warn(problem!("pre_images_missing", name = name).at("pre_images"));
            }
            if let Some(last) = last.filter(|_| self.remaining == 0) {
                return self.commit(last.get_document("_id")?.try_into()?, Backfill::Done);
            }
            self.commit(stream.token()?, Backfill::Done)?;
        }
    }

    fn open(&self) -> Result<ChangeStream, Problem> {
        let token = self.progress.as_ref().map(|progress| &progress.token);
        let stages = match self.server.lacks("event-pipelines") {
            false => self.pipeline.for_stream(token, self.asks_for_pre_images()),
            true => self.pipeline.for_fixed_stream().ok_or_else(|| {
                let server = self.server.name.as_str();
                problem!("service_lacks-event_pipelines", server = server).at("pipeline")
            })?,
        };
        let mut query = doc! { "pipeline": stages };
        if self.asks_for_pre_images() {
            query.insert("pre_images", true);
        }
        if let Some(token) = token {
            query.insert("after", token);
        } else if let Some(start) = self.session.start_time()? {
            query.insert("at", DateTime::from_millis(start));
        }
        self.session.reader.watch(self.session.collection(), &query)
    }

    fn commit(&mut self, token: Document, copy: Backfill) -> Result<(), Problem> {
        let progress = Progress { token, copy, request: Some(self.request.clone()) };
        if self.progress.as_ref() == Some(&progress) {
            return Ok(());
        }
        self.session.run.commit(Some(&self.progress.insert(progress).encode()?), None)
    }
}

/// The stages that turn each document of `scan` into a copy event with the time `time`.
pub(super) fn as_copies(
    session: &Session,
    pipeline: &Pipeline,
    scan: impl IntoIterator<Item = Document>,
    database: &str,
    time: DateTime,
) -> Result<Vec<Document>, Problem> {
    let collection = session.collection();
    let key = session.describe()?.key.unwrap_or_else(|| {
        session.run.warn(problem!("shard_key_needed-copy", name = collection));
        vec!["_id".into()]
    });
    Ok(pipeline.for_copy(scan, &key, doc! { "db": database, "coll": collection }, time))
}

/// The server looks an updated document up by its old key, so a document whose shard key changed
/// within its shard seems to be deleted. One that moves to another shard gives a delete and an
/// insert in either order, so a mirror could end with the delete. Returns the `_id` to look up.
pub(super) fn moved_id(event: &RawDocument, feeds_mirror: bool) -> Option<Bson> {
    let field = |name| raw::field(event.as_bytes(), name);
    let is_gone = field("fullDocument").is_none_or(|document| document == raw::Value::NULL);
    let key = field("documentKey").filter(|_| is_gone)?.as_document()?;
    let operation = field("operationType")?.as_str()?;
    let may_be_move = operation == "update" || feeds_mirror && operation == "delete";
    if !may_be_move || raw::fields(key).count() == 1 {
        return None;
    }
    Id::of(key).and_then(|id| id.value()).ok()
}

/// The field is null if the server has no pre-image, and absent for an insert.
fn lacks_pre_image(event: &RawDocument) -> bool {
    raw::field(event.as_bytes(), "fullDocumentBeforeChange") == Some(raw::Value::NULL)
        && !is_too_large(event)
}

fn is_too_large(event: &RawDocument) -> bool {
    raw::field(event.as_bytes(), pipeline::TOO_LARGE) == Some(raw::Value::TRUE)
}

fn token(event: &RawDocument) -> Option<raw::Value<'_>> {
    raw::field(event.as_bytes(), "_id")
}

/// The stages that select the documents after one `_id` and up to another, in order.
fn scan(after: &Option<Bound>, last: &Option<Bound>) -> [Document; 2] {
    [
        doc! { "$match": range::between(after.as_ref(), last.as_ref()) },
        doc! { "$sort": { "_id": 1 } },
    ]
}
