//! Queries. Results come as raw batches, and the next batch is prefetched.

use std::sync::Arc;
use std::time::Duration;

use bson::{Document, doc};
use eclusa_core::budget::{self, Reservation};
use eclusa_core::server::{ErrorClass, Feature};
use eclusa_core::{Code, Problem, Result, problem};
use eclusa_guard::Operation;
use futures_util::TryStreamExt;
use mongodb::options::{
    AggregateOptions, CollectionOptions, FindOptions, ReadConcern, ReadPreference,
};
use mongodb::raw_batch_cursor::{RawBatch, RawBatchCursor};
use tokio::task::JoinHandle;

use crate::batching::READ;
use crate::{Database, Failure};

/// The number of batches that is assumed for a query without a limit.
const UNLIMITED_BATCHES: u32 = 64;

/// The most that `maxTimeMS` can hold.
const MAX_TIME: Duration = Duration::from_millis(i32::MAX as u64);

/// The most memory that a reply needs, including the copy of its documents.
const REPLY_BYTES: usize = 32 << 20;

pub struct Cursor {
    /// The first batch, which came with the cursor.
    first: Option<Vec<u8>>,
    /// The memory of the batch that was returned last, or of the first batch.
    memory: Reservation,
    prefetch: Option<Prefetch>,
    failure: Option<Problem>,
}

struct Prefetch(Arc<Database>, JoinHandle<Result<Fetched, Failure>>);

pub(crate) struct Batch {
    /// Concatenated BSON documents.
    pub(crate) documents: Vec<u8>,
    pub(crate) reply: RawBatch,
}

/// Concatenated documents, their memory, and the cursor if it may have more.
type Fetched = (Vec<u8>, Reservation, Option<RawBatchCursor>);

impl Database {
    /// `node` has the read preference and the read concern.
    pub(crate) async fn open(
        self: &Arc<Self>,
        collection: &str,
        operation: Operation,
        node: CollectionOptions,
    ) -> Result<Cursor, Failure> {
        let max = limit(&operation).map_or(usize::MAX, |limit| limit as usize);
        let start = |size| self.start(collection, operation.clone(), node.clone(), size);
        let memory = Reservation::estimate(REPLY_BYTES).await;
        let (cursor, _) = self.open_cursor(max, start).await.map_err(|failure| {
            match failure.is_class(ErrorClass::NoCollection) {
                true => Failure { problem: self.collection_not_found(collection), ..failure },
                false => failure,
            }
        })?;
        let (first, memory, rest) = self.fetch(cursor, memory).await?;
        // The server treats a missing collection as an empty one, of which a pipeline can still
        // make rows.
        let may_be_missing = first.is_empty() || matches!(operation, Operation::Aggregate(_));
        if may_be_missing && !self.has_collection(collection).await? {
            return Err(Failure::blocked(self.collection_not_found(collection)));
        }
        let prefetch = rest.map(|rest| self.start_prefetch(rest));
        Ok(Cursor { first: Some(first), memory, prefetch, failure: None })
    }

    /// Reads a destination collection from the primary, which has every write. A collection that
    /// does not exist yet reads as empty.
    pub async fn written(
        self: &Arc<Self>,
        collection: &str,
        filter: Document,
        projection: Option<Document>,
    ) -> Result<Cursor> {
        // A query with no limit would time out after a few minutes.
        let find = Operation::Find { filter, projection, sort: None, limit: Some(1 << 40) };
        match self.open(collection, find, on_primary(None)).await {
            Err(failure) if failure.problem.is(Code::CollectionNotFound) => {
                Ok(Cursor::of(Vec::new()))
            }
            opened => Ok(opened?),
        }
    }

    /// Opens a cursor with a batch size, up to `max`, that the server allows, and returns both. A
    /// large batch may cost more than a metered server ever allows, and a cursor's size is fixed.
    pub(crate) async fn open_cursor<F: Future<Output = Result<RawBatchCursor, Failure>>>(
        &self,
        max: usize,
        start: impl Fn(usize) -> F,
    ) -> Result<(RawBatchCursor, usize), Failure> {
        let batch_size = &self.batch_sizes.reads;
        let mut deadline = self.throttle_deadline();
        loop {
            let size = self.stretched(batch_size.size()).min(max);
            let failure = match start(size).await {
                Ok(cursor) => {
                    batch_size.took(size.min(READ), Duration::ZERO);
                    return Ok((cursor, size));
                }
                Err(failure) => failure,
            };
            if failure.is_throttled() && size > 1 {
                batch_size.throttled(size.min(READ));
                deadline = self.throttle_deadline();
            }
            deadline.wait_out(failure).await?;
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

    /// The `maxTimeMS` that stops a query which the host has abandoned. It covers the whole cursor,
    /// so each batch adds one timeout. `None` if the server's maximum is below one timeout.
    fn server_time(&self, operation: &Operation) -> Option<Duration> {
        let batches = limit(operation).map_or(UNLIMITED_BATCHES, |limit| {
            u32::try_from(limit).unwrap_or(u32::MAX).div_ceil(READ as u32)
        });
        let longest = match operation {
            Operation::Find { .. } => MAX_TIME,
            Operation::Aggregate(_) => MAX_TIME.min(self.known().longest_aggregate()),
        };
        let timeout = self.connection.timeout;
        (timeout <= longest).then(|| timeout.saturating_mul(batches.max(1)).min(longest))
    }

    fn start_prefetch(self: &Arc<Self>, cursor: RawBatchCursor) -> Prefetch {
        let database = self.clone();
        let fetch =
            async move { database.fetch(cursor, Reservation::estimate(REPLY_BYTES).await).await };
        Prefetch(self.clone(), tokio::spawn(budget::inherit(fetch)))
    }

    /// The next batch that is not empty.
    async fn fetch(
        &self,
        mut cursor: RawBatchCursor,
        mut memory: Reservation,
    ) -> Result<Fetched, Failure> {
        loop {
            match self.next_batch(cursor).await? {
                (None, _) => return Ok((Vec::new(), Reservation::new(), None)),
                (Some(batch), rest) if batch.documents.is_empty() => cursor = rest,
                (Some(Batch { documents, reply }), rest) => {
                    drop(reply);
                    memory.resize(documents.len()).await;
                    return Ok((documents, memory, Some(rest)));
                }
            }
        }
    }

    /// A throttled request does not move the cursor, so it is safe to retry.
    pub(crate) async fn next_batch(
        &self,
        mut cursor: RawBatchCursor,
    ) -> Result<(Option<Batch>, RawBatchCursor), Failure> {
        let deadline = self.throttle_deadline();
        loop {
            let fetched = self.run(|_| async move {
                let batch = cursor.try_next().await;
                Ok((batch.and_then(|batch| batch.map(Batch::new).transpose()), cursor))
            });
            match fetched.await? {
                (Ok(batch), rest) => return Ok((batch, rest)),
                (Err(error), rest) => {
                    deadline.wait_out(self.explain(&error)).await?;
                    cursor = rest;
                }
            }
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
    /// A cursor that returns only these documents.
    pub fn of(documents: Vec<u8>) -> Self {
        Self { first: Some(documents), memory: Reservation::new(), prefetch: None, failure: None }
    }

    /// Makes every later call of `next` fail with this problem.
    pub fn fail(&mut self, problem: &Problem) {
        *self = Self { first: None, failure: Some(problem.clone()), ..Self::of(Vec::new()) };
    }

    /// The next documents, concatenated; empty at the end. After a failure, every call fails.
    pub async fn next(&mut self) -> Result<Vec<u8>> {
        if let Some(first) = self.first.take() {
            return Ok(first);
        }
        self.memory.shrink_to(0);
        let Some(Prefetch(database, fetching)) = self.prefetch.take() else {
            return self.failure.clone().map_or(Ok(Vec::new()), Err);
        };
        let fetched = fetching.await.map_err(|panic| problem!("internal", cause = panic));
        let fetched = fetched.and_then(|fetched| Ok(fetched?));
        let (documents, memory, rest) =
            fetched.inspect_err(|problem| self.failure = Some(problem.clone()))?;
        self.memory = memory;
        self.prefetch = rest.map(|rest| database.start_prefetch(rest));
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

pub(crate) fn on_primary(concern: Option<ReadConcern>) -> CollectionOptions {
    let primary = Some(ReadPreference::Primary.into());
    CollectionOptions::builder().selection_criteria(primary).read_concern(concern).build()
}

fn limit(operation: &Operation) -> Option<i64> {
    match operation {
        Operation::Find { limit, .. } => *limit,
        Operation::Aggregate(stages) => stages.last()?.get_i64("$limit").ok(),
    }
    .filter(|limit| *limit > 0)
}
