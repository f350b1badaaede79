//! MongoDB access: the driver's client and pool, reads, change streams, writes and marks.
//!
//! - A plugin's query or update is sent only after the guard has checked it.
//! - Every operation has a timeout, and its failure says whether it may have taken effect.
//! - The fence is checked before each write is sent.
//!
//! This crate builds on `core` and `config`. It may not use the store or run plugins.

mod alter;
mod batching;
mod catalog;
mod changes;
mod client;
mod coalesce;
mod collation;
mod collision;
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
mod original;
mod pool;
mod presence;
mod probe;
mod read;
mod reading;
mod recent;
mod time_series;
mod unreachable;
mod update;
mod write;
mod writer;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub use alter::Step;
use bson::{DateTime, Document};
pub use catalog::{CatalogEntry, CatalogQuery};
pub use changes::{Changes, LISTEN_TIME, SHARD_LAG};
pub use client::{Secret, Secrets};
use eclusa_config::Connection;
use eclusa_core::keyed_mutex::KeyedMutex;
use eclusa_core::secret::Reloading;
use eclusa_core::server::Server;
use eclusa_core::{Problem, problem};
pub use failure::{Disposition, Failure};
pub use inspect::{Index, Privileges};
pub use layout::{Identity, Layout};
pub use lineage::Replacement;
pub use mark::MarkOutcome;
use mongodb::Client;
use mongodb::options::WriteConcern;
pub use newer::Guard;
pub use original::{CopyIndexes, CopySource, Original, of_origin, origin_of, source_id};
use parking_lot::Mutex;
pub use presence::Presence;
pub use probe::{ConnectionTest, Stage};
pub use read::Cursor;
pub use reading::{Needs, ReadSession};
pub use recent::{RecentQuery, RecentWrites};
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout, timeout_at};
pub use write::{Insert, Target, Write, Written};

use self::batching::BatchSizes;
use self::pool::Pool;
use self::presence::Answers;

pub struct Database {
    pub connection: Connection,
    secrets: Secrets,
    client: Reloading<Client>,
    server: Mutex<Server>,
    pub pool: Pool,
    /// One lock for each collection. An update waits for earlier updates, even for those that timed
    /// out. The locks outlive a change to the connection's settings.
    pub updates: Arc<KeyedMutex>,
    batch_sizes: BatchSizes,
    /// By collection, whether it has a collation, and when the server said so.
    collated: Mutex<HashMap<String, (bool, Instant)>>,
    /// The server's clock, and when it was read.
    clock: Mutex<Option<(DateTime, Instant)>>,
    /// The write concern that makes writes durable, chosen on first use.
    concern: OnceCell<Option<WriteConcern>>,
    /// True until the user is refused `config.collections` and gets a shard key in another way.
    can_read_config: AtomicBool,
    /// True until the user is refused the options of collections.
    can_list_options: AtomicBool,
    /// When the server refused the credential, if nothing has worked since.
    refused_at: Mutex<Option<Instant>>,
    /// When a keep-alive last signed in on a new connection.
    signed_in_at: tokio::sync::Mutex<Option<Instant>>,
    answers: Answers,
    /// The shortest time in which the server has answered.
    round_trip: Mutex<Option<Duration>>,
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
            can_read_config: AtomicBool::new(true),
            can_list_options: AtomicBool::new(true),
            refused_at: Mutex::default(),
            signed_in_at: Default::default(),
            answers: Answers::default(),
            round_trip: Mutex::default(),
            client: Reloading::default(),
            updates,
            connection,
            secrets,
        })
    }

    async fn command(&self, command: Document) -> Result<Document, Failure> {
        self.run_read(|database| async move { database.run_command(command).await }).await
    }

    async fn admin_command(&self, command: Document) -> Result<Document, Failure> {
        self.run_read(|database| async move {
            database.client().database("admin").run_command(command).await
        })
        .await
    }

    /// Like [`run`](Self::run), but retries after throttling. For read-only operations.
    async fn run_read<T, F>(
        &self,
        operation: impl FnOnce(mongodb::Database) -> F + Clone,
    ) -> Result<T, Failure>
    where
        T: Send + 'static,
        F: Future<Output = mongodb::error::Result<T>> + Send + 'static,
    {
        let deadline = self.throttle_deadline();
        loop {
            match self.run(operation.clone()).await {
                Err(failure) => deadline.wait_out(failure).await?,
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

    /// Like [`run`](Self::run), but returns the driver's error unchanged.
    async fn attempt<T, F>(
        &self,
        operation: impl FnOnce(mongodb::Database) -> F,
    ) -> Result<mongodb::error::Result<T>, Failure>
    where
        T: Send + 'static,
        F: Future<Output = mongodb::error::Result<T>> + Send + 'static,
    {
        self.attempt_within(self.connection.timeout, operation).await
    }

    async fn attempt_within<T, F>(
        &self,
        time: Duration,
        operation: impl FnOnce(mongodb::Database) -> F,
    ) -> Result<mongodb::error::Result<T>, Failure>
    where
        T: Send + 'static,
        F: Future<Output = mongodb::error::Result<T>> + Send + 'static,
    {
        let client = self.client().await?;
        let deadline = Instant::now() + time;
        let permit = timeout(self.connection.timeout, self.pool.take()).await;
        let permit =
            permit.map_err(|_| self.explain_timeout("timeout-pool", Disposition::Blocked))?;

        // The driver has no timeout and its futures must not be dropped, so a task runs them.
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
            Err(_) => Err(self.explain_timeout("timeout-operation", Disposition::Unknown)),
        }
    }

    fn timed_out(&self, entry: &str) -> Problem {
        problem!(entry, ms = self.connection.timeout.as_millis())
    }

    /// Ends the server's sessions and cursors, unless the server is slow to answer.
    pub async fn close(&self) {
        if let Some(client) = self.client.current() {
            let closing = tokio::spawn(async move { client.shutdown().await });
            timeout(client::CLOSE_TIMEOUT, closing).await.ok();
        }
    }
}
