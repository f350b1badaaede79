//! Keeps to the pace that the server can take.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{Database, Failure, Fate};
use crate::server::Meaning;
use crate::stride::Stride;

/// Documents in a batch of results: enough to hide the round trip, and few enough that the guest
/// starts early. The server also caps a batch at 16 MiB.
pub(super) const READ: usize = 4096;

/// Documents in one `insert`.
const INSERT: usize = 5000;

/// Statements in one `bulkWrite`. Without an index each is a scan, so the first has only a few.
const UPDATE: usize = 1000;
const FIRST_UPDATE: usize = 8;

/// How many commands should fit in the timeout, which leaves room for the server to slow down.
const HEADROOM: u32 = 4;

pub(super) struct Strides {
    /// Only throttling makes it smaller: a smaller batch does not make a slow query quick.
    pub(super) reads: Stride,
    writes: Mutex<HashMap<String, Arc<WriteStrides>>>,
    aim: Duration,
}

/// Those of one collection.
pub(super) struct WriteStrides {
    pub(super) inserts: Stride,
    pub(super) updates: Stride,
    /// Whether most of its last guarded updates found an older document.
    pub(super) mostly_matches: AtomicBool,
    /// Whether most of its last keyed writes created their document.
    pub(super) mostly_creates: AtomicBool,
}

/// How long throttling is waited out while nothing gets done.
pub(super) struct Patience {
    until: Instant,
}

impl Strides {
    pub(super) fn new(timeout: Duration) -> Self {
        let aim = timeout / HEADROOM;
        Self { reads: Stride::new(READ, READ, aim), writes: Mutex::default(), aim }
    }

    pub(super) fn of(&self, collection: &str) -> Arc<WriteStrides> {
        let first = || WriteStrides {
            inserts: Stride::new(INSERT, INSERT, self.aim),
            updates: Stride::new(FIRST_UPDATE, UPDATE, self.aim),
            mostly_matches: false.into(),
            mostly_creates: false.into(),
        };
        self.writes.lock().entry(collection.to_owned()).or_insert_with(|| first().into()).clone()
    }
}

impl Stride {
    /// Sends a command of `count` writes, and learns from how it ends.
    pub(super) async fn measure(
        &self,
        count: usize,
        command: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        let started = Instant::now();
        let outcome = command.await;
        match outcome.as_ref().map_err(|failure| failure.meaning) {
            Ok(()) => self.took(count, started.elapsed()),
            Err(Some(Meaning::TimedOut)) => self.timed_out(count),
            Err(Some(Meaning::Throttled(_))) => self.throttled(count),
            Err(_) => {}
        }
        outcome
    }
}

impl Database {
    pub(super) fn patience(&self) -> Patience {
        Patience { until: Instant::now() + self.connection.timeout }
    }
}

impl Patience {
    /// Takes the pause that the server asks for. Any other failure is given back.
    pub(super) async fn wait_out(&self, failure: Failure) -> Result<(), Failure> {
        match failure.fate {
            Fate::Throttled(pause) if Instant::now() < self.until => sleep(pause).await,
            _ => return Err(failure),
        }
        Ok(())
    }
}
