//! Waits for a majority of the nodes to have the primary's writes.
//!
//! A read with the concern `majority` never returns a write that an election may undo, but it may
//! miss a write that was just confirmed. Waiting first closes that gap.

use std::time::Duration;

use bson::{DateTime, Timestamp, doc};
use eclusa_core::backoff::Backoff;
use eclusa_core::server::{ErrorClass, Topology};
use eclusa_core::{Problem, Result, problem};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use crate::Database;
use crate::hello::Hello;

/// A majority that has not moved for this long has stalled. Nodes confirm within milliseconds.
const STALL: Duration = Duration::from_secs(5);

/// How long a run that does not need all writes waits for a majority that is lagging.
const LAG: Duration = Duration::from_secs(1);

const FIRST_POLL: Duration = Duration::from_millis(2);
const LONGEST_POLL: Duration = Duration::from_millis(100);

/// A replica set's replication progress, from its `hello` reply.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Progress {
    op_time: OpTime,
    pub(crate) majority_op_time: OpTime,
    /// In whole seconds.
    majority_write_date: DateTime,
}

#[derive(Clone, Copy, Deserialize)]
pub(crate) struct OpTime {
    pub(crate) ts: Timestamp,
}

pub(crate) enum Majority {
    /// The majority has everything that was written before the wait.
    Current,
    /// The majority has only what was written before `since`.
    Behind { since: DateTime, has_stalled: bool },
}

impl Database {
    /// Waits until a majority has the writes up to `hello`. Unless the caller `needs_all`, the wait
    /// ends early if the majority advances but lags.
    pub(crate) async fn await_majority(
        &self,
        hello: &Hello,
        collection: &str,
        needs_all: bool,
    ) -> Result<Majority> {
        let first = match (hello.server.topology(), hello.progress) {
            (Topology::Sharded, _) if collection.is_empty() => return Ok(Majority::Current),
            (Topology::Sharded, _) => return self.await_shards(collection).await,
            (_, Some(progress)) => progress,
            (_, None) => return Ok(Majority::Current),
        };
        let started = Instant::now();
        let mut backoff = Backoff::new(FIRST_POLL, LONGEST_POLL);
        let mut latest = first;
        while latest.majority_op_time.ts < first.op_time.ts {
            let has_moved = latest.majority_op_time.ts > first.majority_op_time.ts;
            let max_wait = match (has_moved, needs_all) {
                (false, _) => STALL,
                (true, false) => LAG,
                (true, true) => self.connection.timeout,
            };
            if started.elapsed() >= max_wait.min(self.connection.timeout) {
                let since = latest.majority_write_date;
                return Ok(Majority::Behind { since, has_stalled: !has_moved });
            }
            sleep(backoff.pause()).await;
            latest = self.hello().await?.progress.unwrap_or(latest);
        }
        Ok(Majority::Current)
    }

    /// A router does not report the progress of its shards. A first read gets the time of the last
    /// write, and each shard then delays a second read until its majority reaches that time.
    pub(crate) async fn await_shards(&self, collection: &str) -> Result<Majority> {
        let read = |concern| {
            doc! {
                "find": collection,
                "projection": { "_id": 1 },
                "limit": 1,
                "singleBatch": true,
                "readConcern": concern,
            }
        };
        let reply = self.command(read(doc! { "level": "local" })).await?;
        let Some(time) = reply.get("operationTime") else { return Ok(Majority::Current) };
        let mut wait = read(doc! { "level": "majority", "afterClusterTime": time });
        wait.insert("maxTimeMS", self.majority_timeout().as_millis() as i64);
        match self.command(wait).await {
            Err(failure) if failure.is_class(ErrorClass::TimedOut) => Err(stalled()),
            reply => Ok(reply.map(|_| Majority::Current)?),
        }
    }

    /// Shorter than the host's timeout, so that the server's error says what it was waiting for.
    pub(crate) fn majority_timeout(&self) -> Duration {
        self.connection.timeout.mul_f64(0.8).max(Duration::from_millis(1))
    }
}

pub(crate) fn stalled() -> Problem {
    problem!("majority_stalled")
}
