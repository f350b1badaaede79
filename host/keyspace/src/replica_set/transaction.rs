//! Transactions, which are retried when they conflict or the primary changes.
//!
//! A document is `{_id: key, value}`. A value that is too large continues in `parts` more
//! documents, each `{_id: {key, part}, of: key, value}`.

use std::ops::Range;
use std::time::{Duration, Instant};

use bson::spec::BinarySubtype;
use bson::{Binary, Document, RawDocumentBuf, doc, rawdoc};
use eclusa_core::backoff::Backoff;
use eclusa_core::{Result, problem};
use mongodb::ClientSession;
use mongodb::error::{Error, ErrorKind, UNKNOWN_TRANSACTION_COMMIT_RESULT};
use tokio::time::timeout;

use super::ticket::FencingToken;
use super::{ReplicaSet, TIMEOUT, failed};
use crate::backend::{Body, Done};
use crate::damaged;
use crate::transaction::{Changes, Keyspace, Order, Pair};

/// Long enough for a silent host's transaction to be ended, or for an election.
const RETRY_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a commit with an unknown outcome is retried. The server ends it within a minute.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(90);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Half of the maximum document size.
const PART: usize = 8 << 20;

/// The most keys in one command, so that the command stays small enough.
const KEYS: usize = 5000;

/// One try at a transaction, on a thread that may block.
struct Attempt<'a> {
    set: &'a ReplicaSet,
    session: &'a mut ClientSession,
    /// Whether the attempt failed for a transient reason.
    may_retry: bool,
    is_long: bool,
    /// The keys of the attempt's last write.
    written: Vec<String>,
}

impl ReplicaSet {
    /// `is_long` says that the work may outlast the server's history, and would do so again.
    pub(super) fn read(&self, is_long: bool, work: Body) -> Result<Done> {
        retry(RETRY_TIMEOUT, || {
            match self.wait(self.records.client().start_session().snapshot(true)) {
                Ok(mut session) => {
                    let mut attempt = Attempt { is_long, ..Attempt::new(self, &mut session) };
                    (work(&mut attempt), attempt.may_retry)
                }
                Err(error) => (Err(failed(error)), false),
            }
        })
    }

    pub(super) fn write(&self, fence: Option<&FencingToken>, work: Body) -> Result<Done> {
        let session = self.sessions.lock().pop();
        let mut session = session.ok_or_else(|| damaged("no session"))?;
        let mut conflicts = vec![];
        let done = retry(RETRY_TIMEOUT, || {
            let mut attempt = Attempt::new(self, &mut session);
            let done = attempt.begin(fence, &conflicts).and_then(|()| work(&mut attempt));
            let done = done.and_then(|done| attempt.commit().map(|()| done));
            if done.is_err() {
                self.wait(attempt.session.abort_transaction()).ok();
            }
            if !attempt.written.is_empty() {
                conflicts = attempt.written;
            }
            (done, attempt.may_retry)
        });
        self.sessions.lock().push(session);
        done
    }

    /// Runs an operation with a timeout, because a primary that has lost power never answers. The
    /// driver closes the connection of an abandoned command.
    fn wait<T>(&self, operation: impl IntoFuture<Output = Result<T, Error>>) -> Result<T, Error> {
        let bounded = async { timeout(TIMEOUT, operation).await.map_err(std::io::Error::from)? };
        self.membership.thread.block_on(bounded)
    }
}

/// Retries until `max_wait`. `attempt` returns its result, and whether a failure may be retried.
fn retry<T>(max_wait: Duration, mut attempt: impl FnMut() -> (Result<T>, bool)) -> Result<T> {
    let started = Instant::now();
    let mut backoff = Backoff::new(Duration::from_millis(2), LONGEST_PAUSE);
    loop {
        match attempt() {
            (Err(_), true) if started.elapsed() < max_wait => {}
            (done, _) => return done,
        }
        std::thread::sleep(backoff.pause().mul_f64(fastrand::f64()));
    }
}

impl<'a> Attempt<'a> {
    fn new(set: &'a ReplicaSet, session: &'a mut ClientSession) -> Self {
        Self { set, session, may_retry: false, is_long: false, written: Vec::new() }
    }

    /// Starts the transaction. The first writer of a document wins a conflict. So this writes to
    /// the lease, which blocks a takeover. It also writes to the keys of the last attempt, or short
    /// transactions could starve a long one.
    fn begin(&mut self, fence: Option<&FencingToken>, conflicts: &[String]) -> Result<()> {
        let set = self.set;
        let touch = doc! { "$inc": { "touched": 1_i64 } };
        let started = set.wait(self.session.start_transaction());
        self.check(started)?;
        if let Some(token) = fence {
            let lease = set.membership.leases.update_one(token.at_front(), touch.clone());
            let touched = set.wait(lease.session(&mut *self.session));
            if self.check(touched)?.matched_count == 0 {
                return Err(FencingToken::lost());
            }
        }
        for keys in conflicts.chunks(KEYS) {
            let records = set.records.update_many(doc! { "_id": { "$in": keys } }, touch.clone());
            let touched = set.wait(records.session(&mut *self.session));
            self.check(touched)?;
        }
        Ok(())
    }

    /// If the outcome is unknown, only the commit is retried: the work must not be done twice.
    fn commit(&mut self) -> Result<()> {
        // The driver puts no label on our own timeout, which is an I/O error.
        let is_unknown = |error: &Error| {
            error.contains_label(UNKNOWN_TRANSACTION_COMMIT_RESULT)
                || matches!(*error.kind, ErrorKind::Io(_))
        };
        retry(COMMIT_TIMEOUT, || match self.set.wait(self.session.commit_transaction()) {
            Err(error) if is_unknown(&error) => {
                (Err(failed(error).reworded("store_failed-unconfirmed")), true)
            }
            Err(error) => {
                self.may_retry = error.contains_label(mongodb::error::TRANSIENT_TRANSACTION_ERROR);
                (Err(failed(error)), false)
            }
            Ok(()) => (Ok(()), false),
        })
    }

    fn find(&mut self, filter: Document, direction: i32, most: u32) -> Result<Vec<RawDocumentBuf>> {
        let set = self.set;
        let session = &mut *self.session;
        let found = set.wait(async {
            let find = set.records.find(filter).sort(doc! { "_id": direction });
            let find = find.limit(most.into()).batch_size(most.saturating_add(1));
            let mut cursor = find.session(&mut *session).await?;
            let mut documents = Vec::new();
            while cursor.advance(session).await? {
                documents.push(cursor.current().to_owned());
            }
            Ok(documents)
        });
        self.check(found)
    }

    fn pairs(&mut self, filter: Document, direction: i32, most: u32) -> Result<Vec<Pair>> {
        let value = |document: &RawDocumentBuf| {
            document.get_binary("value").map(|value| value.bytes.to_vec()).map_err(damaged)
        };
        let mut pairs = Vec::new();
        for document in self.find(filter, direction, most)? {
            let key = document.get_str("_id").map_err(damaged)?;
            let mut whole = value(&document)?;
            for part in 1..=document.get_i32("parts").unwrap_or(0) {
                let found = self.find(doc! { "_id": { "key": key, "part": part } }, 1, 1)?;
                whole.extend(value(found.first().ok_or_else(|| damaged(key))?)?);
            }
            pairs.push((key.to_owned(), whole));
        }
        Ok(pairs)
    }

    fn check<T>(&mut self, result: Result<T, Error>) -> Result<T> {
        const UNAUTHORIZED: i32 = 13;
        const SNAPSHOT_TOO_OLD: i32 = 239;
        result.map_err(|error| {
            self.may_retry = match &*error.kind {
                ErrorKind::Command(error) if self.is_long && error.code == SNAPSHOT_TOO_OLD => {
                    return problem!("store_failed-snapshot");
                }
                ErrorKind::Command(error) => error.code != UNAUTHORIZED,
                ErrorKind::Authentication { .. } | ErrorKind::ServerSelection { .. } => false,
                _ => true,
            };
            failed(error)
        })
    }
}

impl Keyspace for Attempt<'_> {
    fn get(&mut self, keys: &[&str]) -> Result<Vec<Pair>> {
        self.pairs(doc! { "_id": { "$in": keys } }, 1, keys.len() as u32)
    }

    fn scan(&mut self, keys: &Range<String>, order: Order, most: u32) -> Result<Vec<Pair>> {
        let direction = match order {
            Order::Ascending => 1,
            Order::Descending => -1,
        };
        self.pairs(doc! { "_id": { "$gte": &keys.start, "$lt": &keys.end } }, direction, most)
    }

    fn write(&mut self, changes: Changes) -> Result<()> {
        let set = self.set;
        self.written = changes.keys().cloned().collect();
        for keys in self.written.clone().chunks(KEYS) {
            let whole = doc! { "$or": [{ "_id": { "$in": keys } }, { "of": { "$in": keys } }] };
            let deleted = set.wait(set.records.delete_many(whole).session(&mut *self.session));
            self.check(deleted)?;
        }
        let written = changes.into_iter().filter_map(|(key, value)| Some(documents(&key, &value?)));
        let documents: Vec<_> = written.flatten().collect();
        if documents.is_empty() {
            return Ok(());
        }
        let inserted = set.wait(set.records.insert_many(documents).session(&mut *self.session));
        self.check(inserted).map(drop)
    }
}

fn documents(key: &str, value: &[u8]) -> Vec<RawDocumentBuf> {
    let binary = |bytes: &[u8]| Binary { subtype: BinarySubtype::Generic, bytes: bytes.into() };
    let (first, rest) = value.split_at(value.len().min(PART));
    let parts = rest.len().div_ceil(PART) as i32;
    let others = (1..).zip(rest.chunks(PART)).map(|(part, bytes): (i32, _)| {
        rawdoc! { "_id": { "key": key, "part": part }, "of": key, "value": binary(bytes) }
    });
    others.chain([rawdoc! { "_id": key, "value": binary(first), "parts": parts }]).collect()
}
