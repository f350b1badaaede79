//! What the commands of one write share, and how each is sent under the fence.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use bson::{Document, RawDocumentBuf};
use eclusa_core::Fence;
use eclusa_core::keyed_mutex::KeyedGuard;
use mongodb::Collection;
use mongodb::error::{Error, ErrorKind, IndexedWriteError};
use mongodb::options::{CollectionOptions, InsertManyOptions, WriteConcern};
use tokio::time::timeout;

use crate::batching::WriteBatchSizes;
use crate::failure::unconfirmed;
use crate::{Cursor, Database, Failure, Target};

pub(crate) struct Writer<'a> {
    pub(crate) database: &'a Arc<Database>,
    pub(crate) target: &'a Target<'a>,
    pub(crate) fence: &'a Fence,
    /// The collection's lock, which [`update`](Self::update) takes. Each command holds it until it
    /// really ends. Otherwise a command that timed out could arrive later and overwrite a newer
    /// write.
    pub(crate) lock: Option<Arc<KeyedGuard>>,
}

impl Writer<'_> {
    /// The same writer with the collection's lock.
    pub(crate) async fn locked(&self) -> Result<Self, Failure> {
        let database = self.database;
        let lock =
            timeout(database.connection.timeout, database.updates.take(self.target.collection));
        let lock =
            lock.await.map_err(|_| Failure::blocked(database.timed_out("timeout-earlier")))?;
        Ok(Self { lock: Some(Arc::new(lock)), ..*self })
    }

    /// Notes that the collection is empty, so that the next replacements are tried as inserts.
    pub(crate) fn expect_new_documents(&self) {
        self.batch_sizes().mostly_creates.store(true, Relaxed);
    }

    /// The option `bypassDocumentValidation`, which some services refuse even if it is false.
    pub(crate) fn bypass(&self) -> Option<bool> {
        self.target.bypasses_validation.then_some(true)
    }

    pub(crate) async fn stored_documents(
        &self,
        filter: Document,
        projection: Option<Document>,
    ) -> Result<Cursor, Failure> {
        self.database
            .written(self.target.collection, filter, projection)
            .await
            .map_err(Failure::blocked)
    }

    pub(crate) fn batch_sizes(&self) -> Arc<WriteBatchSizes> {
        self.database.batch_sizes.of(self.target.collection)
    }

    pub(crate) fn collection(
        &self,
        database: &mongodb::Database,
        concern: Option<WriteConcern>,
    ) -> Collection<Document> {
        let options = CollectionOptions::builder().write_concern(concern);
        database.collection_with_options(self.target.collection, options.build())
    }

    /// Called before each command, so that a lost lease or a paused job sends no more.
    pub(crate) fn check_fence(&self) -> Result<(), Failure> {
        self.fence.check_may_send().map_err(Failure::blocked)
    }

    /// Checks the fence each time the write is polled. The driver may wait long for a server or a
    /// connection before it sends or retries a write, and the lease may be lost during that wait.
    pub(crate) fn fenced<T, F>(&self, write: F) -> impl Future<Output = F::Output> + use<T, F>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let (fence, lock) = (self.fence.clone(), self.lock.clone());
        async move {
            let _lock = lock;
            let mut write = pin!(write);
            poll_fn(|context| match fence.check() {
                Ok(()) => write.as_mut().poll(context),
                Err(lost) => Poll::Ready(Err(Error::custom(lost))),
            })
            .await
        }
    }

    /// Sends one unordered insert, and returns the errors of single documents.
    pub(crate) async fn insert_many(
        &self,
        documents: Vec<RawDocumentBuf>,
    ) -> Result<Vec<IndexedWriteError>, Failure> {
        let concern = self.concern().await?;
        let sent = self.database.attempt(|database| {
            let collection =
                self.collection(&database, concern).clone_with_type::<RawDocumentBuf>();
            let options = InsertManyOptions::builder().ordered(false);
            let options = options.bypass_document_validation(self.bypass()).build();
            self.fenced(async move {
                collection.insert_many(documents).with_options(options).await.map(drop)
            })
        });
        let Err(error) = sent.await? else { return Ok(Vec::new()) };
        let ErrorKind::InsertMany(failed) = *error.kind else {
            return Err(self.database.explain(&error));
        };
        match failed.write_concern_error {
            Some(error) => Err(unconfirmed(&error.message)),
            None => Ok(failed.write_errors.unwrap_or_default()),
        }
    }
}
