//! One driver client and its pool. It sends only what the guard has checked.

#![allow(
    missing_docs,
    reason = "the crate is private to the host, and documents what is not plain"
)]

mod changes;
mod client;
mod coalesce;
mod collation;
mod durability;
mod failure;
mod hello;
mod insert;
mod inspect;
mod layout;
mod lineage;
mod majority;
mod mark;
mod newer;
mod pace;
mod pool;
mod probe;
mod read;
mod reading;
mod recent;
mod time_series;
mod unreachable;
mod update;
mod write;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bson::{DateTime, Document};
pub use changes::{Changes, LISTEN, SHARD_LAG};
pub use client::{Secret, Secrets};
use eclusa_config::Connection;
use eclusa_core::keyed_mutex::KeyedMutex;
use eclusa_core::problem;
use eclusa_core::server::Server;
pub use failure::Disposition;
pub(crate) use failure::Failure;
pub use inspect::{Index, Privileges};
pub use layout::{Identity, Layout};
pub use lineage::Replacement;
pub use mark::Marked;
use mongodb::Client;
use mongodb::options::WriteConcern;
pub use newer::Guard;
use parking_lot::Mutex;
pub use probe::{ConnectionTest, Stage};
pub use read::Cursor;
pub use reading::{Needs, ReadSession};
pub use recent::{RecentQuery, RecentWrites};
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout, timeout_at};
pub use write::{Insert, Target, Write};

use self::pace::BatchSizes;
use self::pool::Pool;

pub struct Database {
    pub connection: Connection,
    secrets: Secrets,
    client: OnceCell<Client>,
    /// As far as it is known.
    server: Mutex<Server>,
    pub pool: Pool,
    /// By collection: updates wait here for earlier ones, even for those that timed out.
    /// It outlives a change to the connection.
    pub updates: Arc<KeyedMutex>,
    batch_sizes: BatchSizes,
    /// By collection, whether it has a collation, and when the server said so.
    collated: Mutex<HashMap<String, (bool, Instant)>>,
    /// The server's clock, and when it was read.
    clock: Mutex<Option<(DateTime, Instant)>>,
    /// What a write asks for beyond the URI.
    concern: OnceCell<Option<WriteConcern>>,
    /// Until the user is refused `config.collections`, and is told a shard key in another way.
    reads_config: AtomicBool,
    /// Until the user is refused the options of collections.
    lists_whole: AtomicBool,
    /// When the server refused the credential, if nothing has worked since.
    refused_at: Mutex<Option<Instant>>,
}

impl Database {
    /// Connects only when it is first used.
    pub fn new(connection: Connection, secrets: Secrets, updates: Arc<KeyedMutex>) -> Arc<Self> {
        Arc::new(Self {
            server: Mutex::new(Server::assumed(connection.service)),
            pool: Pool::new(connection.pool_size as usize),
            batch_sizes: BatchSizes::new(connection.timeout),
            collated: Mutex::default(),
            clock: Mutex::default(),
            concern: OnceCell::new(),
            reads_config: AtomicBool::new(true),
            lists_whole: AtomicBool::new(true),
            refused_at: Mutex::default(),
            client: OnceCell::new(),
            updates,
            connection,
            secrets,
        })
    }

    async fn command(&self, command: Document) -> Result<Document, Failure> {
        self.ask(|database| {
            let command = command.clone();
            async move { database.run_command(command).await }
        })
        .await
    }

    async fn administer(&self, command: Document) -> Result<Document, Failure> {
        self.ask(|database| {
            let command = command.clone();
            async move { database.client().database("admin").run_command(command).await }
        })
        .await
    }

    /// As [`run`](Self::run), for an operation that only reads, and so can wait out throttling.
    async fn ask<T, F>(&self, operation: impl Fn(mongodb::Database) -> F) -> Result<T, Failure>
    where
        T: Send + 'static,
        F: Future<Output = mongodb::error::Result<T>> + Send + 'static,
    {
        let patience = self.patience();
        loop {
            match self.run(&operation).await {
                Err(failure) => patience.wait_out(failure).await?,
                done => return done,
            }
        }
    }

    /// Runs one operation within the connection's timeout.
    async fn run<T, F>(&self, operation: impl FnOnce(mongodb::Database) -> F) -> Result<T, Failure>
    where
        T: Send + 'static,
        F: Future<Output = mongodb::error::Result<T>> + Send + 'static,
    {
        self.attempt(operation).await?.map_err(|error| self.explain(&error))
    }

    /// As [`run`](Self::run), but leaves the driver's own error to the caller.
    async fn attempt<T, F>(
        &self,
        operation: impl FnOnce(mongodb::Database) -> F,
    ) -> Result<mongodb::error::Result<T>, Failure>
    where
        T: Send + 'static,
        F: Future<Output = mongodb::error::Result<T>> + Send + 'static,
    {
        let client = self.client.get_or_try_init(|| self.connect()).await?;
        let deadline = Instant::now() + self.connection.timeout;
        let permit = timeout_at(deadline, self.pool.take()).await;
        let permit =
            permit.map_err(|_| self.explain_silence("timeout-pool", Disposition::Blocked))?;

        // The driver has no timeout of its own and forbids dropping its futures.
        let operation = operation(client.database(&self.connection.database));
        let task = tokio::spawn(async move {
            let _permit = permit;
            operation.await
        });
        match timeout_at(deadline, task).await {
            Ok(Ok(output)) => Ok(output.inspect(|_| *self.refused_at.lock() = None)),
            Ok(Err(panic)) => {
                Err(Failure::new(problem!("internal", cause = panic), Disposition::Unknown))
            }
            Err(_) => Err(self.explain_silence("timeout-operation", Disposition::Unknown)),
        }
    }

    fn timed_out(&self, entry: &str, disposition: Disposition) -> Failure {
        Failure::new(problem!(entry, ms = self.connection.timeout.as_millis()), disposition)
    }

    /// Ends the server's sessions and cursors, unless the server is slow to answer.
    pub async fn close(&self) {
        if let Some(client) = self.client.get().cloned() {
            let closing = tokio::spawn(async move { client.shutdown().await });
            timeout(client::FAREWELL, closing).await.ok();
        }
    }
}
