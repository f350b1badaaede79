//! Queries, as raw batches that are fetched one ahead of their reader.

use std::sync::Arc;
use std::time::Duration;

use bson::{Document, doc};
use eclusa_core::budget::{self, Reservation};
use eclusa_core::server::{ErrorClass, Feature};
use eclusa_core::{Code, Problem, Result, problem};
use eclusa_guard::Operation;
use futures_util::TryStreamExt;
use mongodb::options::{AggregateOptions, CollectionOptions, FindOptions, ReadPreference};
use mongodb::raw_batch_cursor::{RawBatch, RawBatchCursor};
use tokio::task::JoinHandle;

use crate::pace::READ;
use crate::{Database, Disposition, Failure};

/// The batches that a query without a limit is taken to have.
const UNLIMITED_BATCHES: u32 = 64;

/// The most that `maxTimeMS` can hold.
const LONGEST: Duration = Duration::from_millis(i32::MAX as u64);

/// The most that a reply takes, with the copy of its documents.
const REPLY_BYTES: usize = 32 << 20;

pub struct Cursor {
    /// The first batch, which came with the cursor.
    first: Option<Vec<u8>>,
    /// For the batch that was given last, or the first.
    held: Reservation,
    ahead: Option<Ahead>,
    failure: Option<Problem>,
}

/// The next batch, on its way.
struct Ahead(Arc<Database>, JoinHandle<Result<Fetched, Failure>>);

/// One reply of a cursor.
pub(crate) struct Batch {
    /// Back to back.
    pub(crate) documents: Vec<u8>,
    pub(crate) reply: RawBatch,
}

/// Documents back to back, and the cursor if it may have more.
type Fetched = (Vec<u8>, Reservation, Option<RawBatchCursor>);

impl Database {
    /// `node` says which node it reads, and with what concern.
    pub(crate) async fn open(
        self: &Arc<Self>,
        collection: &str,
        operation: Operation,
        node: CollectionOptions,
    ) -> Result<Cursor, Failure> {
        let most = limit(&operation).map_or(usize::MAX, |limit| limit as usize);
        let start = |size| self.start(collection, operation.clone(), node.clone(), size);
        let held = Reservation::guess(REPLY_BYTES).await;
        let (cursor, _) = self.open_cursor(most, start).await.map_err(|failure| {
            match failure.is_class(ErrorClass::NoCollection) {
                true => Failure { problem: self.collection_not_found(collection), ..failure },
                false => failure,
            }
        })?;
        let (first, held, rest) = self.fetch(cursor, held).await?;
        // The server treats a missing collection as an empty one, of which a pipeline can still
        // make rows.
        if first.is_empty() || matches!(operation, Operation::Aggregate(_)) {
            self.expect_collection(collection).await?;
        }
        Ok(Cursor {
            first: Some(first),
            held,
            failure: None,
            ahead: rest.map(|rest| self.fetch_ahead(rest)),
        })
    }

    /// Reads a destination from its primary, which has all that was written. One that does not
    /// exist yet is empty.
    pub async fn written(
        self: &Arc<Self>,
        collection: &str,
        filter: Document,
        projection: Option<Document>,
    ) -> Result<Cursor> {
        let primary =
            CollectionOptions::builder().selection_criteria(Some(ReadPreference::Primary.into()));
        // A query with no limit would be given up after a few minutes.
        let find = Operation::Find { filter, projection, sort: None, limit: Some(1 << 40) };
        match self.open(collection, find, primary.build()).await {
            Err(failure) if failure.problem.is(Code::CollectionNotFound) => {
                Ok(Cursor::of(Vec::new()))
            }
            opened => Ok(opened?),
        }
    }

    /// Finds a batch size up to `most` that the server can afford, and gives it with the cursor.
    /// A batch may cost more than is ever allowed at once, and a cursor's size is fixed.
    pub(crate) async fn open_cursor<F: Future<Output = Result<RawBatchCursor, Failure>>>(
        &self,
        most: usize,
        start: impl Fn(usize) -> F,
    ) -> Result<(RawBatchCursor, usize), Failure> {
        let batch_size = &self.batch_sizes.reads;
        let mut patience = self.patience();
        loop {
            let size = batch_size.size().min(most);
            let failure = match start(size).await {
                Ok(cursor) => {
                    batch_size.took(size, Duration::ZERO);
                    return Ok((cursor, size));
                }
                Err(failure) => failure,
            };
            if matches!(failure.disposition, Disposition::Throttled(_)) && size > 1 {
                batch_size.throttled(size);
                patience = self.patience();
            }
            patience.wait_out(failure).await?;
        }
    }

    async fn start(
        &self,
        collection: &str,
        operation: Operation,
        node: CollectionOptions,
        batch_size: usize,
    ) -> Result<RawBatchCursor, Failure> {
        let max_time = self.server_time(&operation);
        let batch_size = batch_size as u32;
        let allow_disk_use = self.has(Feature::DiskUse).then_some(true);
        self.run(|database| {
            let collection = database.collection_with_options::<Document>(collection, node);
            async move {
                match operation {
                    Operation::Find { filter, projection, sort, limit } => {
                        let options = FindOptions::builder().projection(projection).sort(sort);
                        let options = options.limit(limit).batch_size(batch_size);
                        let options = options.max_time(max_time).allow_disk_use(allow_disk_use);
                        collection.find(filter).with_options(options.build()).batch().await
                    }
                    Operation::Aggregate(stages) => {
                        let options = AggregateOptions::builder().batch_size(batch_size);
                        let options = options.max_time(max_time).allow_disk_use(allow_disk_use);
                        collection.aggregate(stages).with_options(options.build()).batch().await
                    }
                }
            }
        })
        .await
    }

    /// When the server should give up a query that the host has abandoned. It counts its time over
    /// the whole cursor, so each batch adds one timeout. `None` if it takes no time as long as one.
    fn server_time(&self, operation: &Operation) -> Option<Duration> {
        let batches = limit(operation).map_or(UNLIMITED_BATCHES, |limit| {
            u32::try_from(limit).unwrap_or(u32::MAX).div_ceil(READ as u32)
        });
        let longest = match operation {
            Operation::Find { .. } => LONGEST,
            Operation::Aggregate(_) => LONGEST.min(self.known().longest_aggregate()),
        };
        let timeout = self.connection.timeout;
        (timeout <= longest).then(|| timeout.saturating_mul(batches.max(1)).min(longest))
    }

    fn fetch_ahead(self: &Arc<Self>, cursor: RawBatchCursor) -> Ahead {
        let database = self.clone();
        let fetch =
            async move { database.fetch(cursor, Reservation::guess(REPLY_BYTES).await).await };
        Ahead(self.clone(), tokio::spawn(budget::inherit(fetch)))
    }

    /// The next batch that is not empty.
    async fn fetch(
        &self,
        mut cursor: RawBatchCursor,
        mut held: Reservation,
    ) -> Result<Fetched, Failure> {
        loop {
            match self.next_batch(cursor).await? {
                (None, _) => return Ok((Vec::new(), Reservation::new(), None)),
                (Some(batch), rest) if batch.documents.is_empty() => cursor = rest,
                (Some(Batch { documents, reply }), rest) => {
                    drop(reply);
                    held.resize(documents.len()).await;
                    return Ok((documents, held, Some(rest)));
                }
            }
        }
    }

    /// A throttled request leaves its cursor where it was, so it is made again.
    pub(crate) async fn next_batch(
        &self,
        mut cursor: RawBatchCursor,
    ) -> Result<(Option<Batch>, RawBatchCursor), Failure> {
        let patience = self.patience();
        loop {
            let fetched = self.run(|_| async move {
                let batch = cursor.try_next().await;
                Ok((batch.and_then(|batch| batch.map(Batch::new).transpose()), cursor))
            });
            match fetched.await? {
                (Ok(batch), rest) => return Ok((batch, rest)),
                (Err(error), rest) => {
                    patience.wait_out(self.explain(&error)).await?;
                    cursor = rest;
                }
            }
        }
    }

    async fn expect_collection(&self, name: &str) -> Result<(), Failure> {
        match self.has_collection(name).await? {
            true => Ok(()),
            false => Err(Failure::new(self.collection_not_found(name), Disposition::Blocked)),
        }
    }

    pub(crate) async fn has_collection(&self, name: &str) -> Result<bool, Failure> {
        match self.first_listed(doc! { "name": name }).await {
            // Reading does not need the right to list.
            Err(failure) if failure.problem.is(Code::PermissionDenied) => Ok(true),
            listed => Ok(listed?.is_some()),
        }
    }
}

impl Cursor {
    /// One that has only these documents.
    pub fn of(documents: Vec<u8>) -> Self {
        Self { first: Some(documents), held: Reservation::new(), ahead: None, failure: None }
    }

    /// Has it give nothing more but this problem.
    pub fn fail(&mut self, problem: &Problem) {
        *self = Self {
            first: None,
            held: Reservation::new(),
            ahead: None,
            failure: Some(problem.clone()),
        };
    }

    /// The next documents, back to back; none at the end. After a failure it only fails.
    pub async fn next(&mut self) -> Result<Vec<u8>> {
        if let Some(first) = self.first.take() {
            return Ok(first);
        }
        self.held.shrink_to(0);
        let Some(Ahead(database, fetching)) = self.ahead.take() else {
            return self.failure.clone().map_or(Ok(Vec::new()), Err);
        };
        let fetched = fetching
            .await
            .map_err(|panic| problem!("internal", cause = panic))
            .and_then(|fetched| Ok(fetched?));
        let (documents, held, rest) =
            fetched.inspect_err(|problem| self.failure = Some(problem.clone()))?;
        self.held = held;
        self.ahead = rest.map(|rest| database.fetch_ahead(rest));
        Ok(documents)
    }
}

impl Batch {
    fn new(reply: RawBatch) -> mongodb::error::Result<Self> {
        let listed = reply.doc_slices()?;
        let mut documents = Vec::with_capacity(listed.as_bytes().len());
        for document in listed {
            let document = document?.as_document();
            documents.extend_from_slice(document.map_or(&[], |document| document.as_bytes()));
        }
        Ok(Self { documents, reply })
    }
}

fn limit(operation: &Operation) -> Option<i64> {
    match operation {
        Operation::Find { limit, .. } => *limit,
        Operation::Aggregate(stages) => stages.last()?.get_i64("$limit").ok(),
    }
    .filter(|limit| *limit > 0)
}
