//! The connection test: three stages, each of which fails for a different reason.

use std::time::Duration;

use bson::doc;
use eclusa_config::SignIn;
use eclusa_core::{Problem, Result, problem};
use serde::Serialize;
use tokio::time::{Instant, timeout};

use crate::{Database, Disposition};

/// What a connection test found.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ConnectionTest {
    /// Whether every stage passed.
    pub ok: bool,
    /// The version that the server reports.
    pub version: Option<String>,
    /// Whether `version` is that of a protocol which another product emulates.
    pub emulated: bool,
    /// The stages that ran, in order. The test ends at the first that fails.
    pub stages: Vec<Stage>,
    /// The estimated number of documents in the test collection, unless it is a view.
    pub documents: Option<u64>,
    /// Why the last stage failed.
    pub problem: Option<Problem>,
}

/// One stage of a [`ConnectionTest`].
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Stage {
    /// `ping`, `list-collections` or `read`.
    pub name: &'static str,
    /// Whether it passed.
    pub ok: bool,
    /// How long it took, in milliseconds.
    pub ms: u64,
}

impl ConnectionTest {
    async fn stage<T>(
        &mut self,
        name: &'static str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let started = Instant::now();
        let outcome = work.await;
        let ms = started.elapsed().as_millis() as u64;
        self.stages.push(Stage { name, ok: outcome.is_ok(), ms });
        outcome
    }
}

impl Database {
    pub async fn test(&self) -> ConnectionTest {
        self.test_every(Duration::ZERO).await
    }

    /// One of a series of tests. The applications that share a connection also share its sign-ins.
    pub async fn test_every(&self, interval: Duration) -> ConnectionTest {
        let emulated = self.connection.service.is_emulated();
        let mut test = ConnectionTest { emulated, ..Default::default() };
        let stages = async {
            test.version = test.stage("ping", self.ping(interval / 2)).await?;
            test.stage("list-collections", self.expect_database()).await?;
            if let Some(collection) = &self.connection.test_collection {
                test.documents = test.stage("read", self.count(collection)).await?;
            }
            Ok(())
        };
        let problem = stages.await.err();
        ConnectionTest { ok: problem.is_none(), problem, ..test }
    }

    async fn ping(&self, max_age: Duration) -> Result<Option<String>> {
        self.admin_command(doc! { "ping": 1 }).await?;
        self.sign_in_again(max_age).await?;
        // Some servers report their version only after sign-in; the next stage reports that error.
        Ok(self.version().await.ok().flatten())
    }

    /// The server checks a password or a certificate only on a new connection. So the pool goes on
    /// working after either has become invalid, until the next restart.
    async fn sign_in_again(&self, max_age: Duration) -> Result<()> {
        if self.connection.sign_in == SignIn::Never && self.connection.tls.is_none() {
            return Ok(());
        }
        let sign_in = async {
            let mut signed_in_at = self.signed_in_at.lock().await;
            if signed_in_at.is_some_and(|at| at.elapsed() < max_age) {
                return Ok(());
            }
            let client = self.connect().await?;
            // The driver's futures must not be dropped, so a task runs them.
            let ping = tokio::spawn(async move {
                let reply = client.database("admin").run_command(doc! { "ping": 1 }).await;
                tokio::spawn(async move { client.shutdown().await });
                reply
            });
            let reply = ping.await.map_err(|panic| problem!("internal", cause = panic))?;
            *signed_in_at = reply.is_ok().then(Instant::now);
            reply.map(drop).map_err(|error| self.explain(&error).problem)
        };
        let timed_out = |_| self.explain_timeout("timeout-operation", Disposition::Blocked).problem;
        timeout(self.connection.timeout, sign_in).await.map_err(timed_out)?
    }

    async fn expect_database(&self) -> Result<()> {
        let missing = || problem!("database_not_found", database = self.connection.database);
        self.first_listed(doc! {}).await?.map(drop).ok_or_else(missing)
    }

    /// The estimated document count. `None` for a view or a time series, which need a scan.
    pub async fn count(&self, collection: &str) -> Result<Option<u64>> {
        let kind = self.kind(collection).await?;
        let is_view = kind.as_deref().is_some_and(|kind| kind != "collection");
        let read = self.run_read(|database| {
            let collection = database.collection::<bson::RawDocumentBuf>(collection);
            async move {
                match is_view {
                    true => collection.find_one(doc! {}).await.map(|_| None),
                    false => collection.estimated_document_count().await.map(Some),
                }
            }
        });
        // The list hides a forbidden collection, so only the read shows that it is not missing.
        let count = read.await?;
        kind.map(|_| count).ok_or_else(|| self.collection_not_found(collection))
    }

    pub fn collection_not_found(&self, name: &str) -> Problem {
        problem!("collection_not_found", name = name, database = self.connection.database)
    }
}
