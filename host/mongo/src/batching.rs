//! Adapts batch sizes to the server's speed, and waits while the server throttles.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use eclusa_core::batch_size::BatchSize;
use eclusa_core::server::ErrorClass;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{Database, Disposition, Failure};

/// Documents in a batch of results: enough to hide the round trip, and few enough that the guest
/// starts early. The server also caps a batch at 16 MiB.
pub(crate) const READ: usize = 4096;

/// A batch of [`READ`] hides a round trip of about this length. A server that is further away is
/// asked for up to `MAX_STRETCH` times as many documents.
const NEAR: Duration = Duration::from_millis(5);
const MAX_STRETCH: usize = 16;

const INSERT: usize = 5000;

/// Statements in one `bulkWrite`. Without an index each is a scan, so the first batch is small.
const UPDATE: usize = 1000;
const FIRST_UPDATE: usize = 8;

/// How many commands should fit in the timeout, which leaves room for the server to slow down.
const HEADROOM: u32 = 4;

pub(crate) struct BatchSizes {
    /// Only throttling reduces this size: a smaller batch does not make a slow query fast.
    pub(crate) reads: BatchSize,
    writes: Mutex<HashMap<String, Arc<WriteBatchSizes>>>,
    target: Duration,
}

pub(crate) struct WriteBatchSizes {
    pub(crate) inserts: BatchSize,
    pub(crate) updates: BatchSize,
    /// Whether most of the last guarded updates found an older document.
    pub(crate) mostly_matches: AtomicBool,
    /// Whether most of the last keyed writes created their document.
    pub(crate) mostly_creates: AtomicBool,
}

/// When to stop retrying a throttled operation that makes no progress.
pub(crate) struct ThrottleDeadline {
    until: Instant,
}

impl BatchSizes {
    pub(crate) fn new(timeout: Duration) -> Self {
        let target = timeout / HEADROOM;
        Self { reads: BatchSize::new(READ, READ, target), writes: Mutex::default(), target }
    }

    pub(crate) fn of(&self, collection: &str) -> Arc<WriteBatchSizes> {
        let first = || WriteBatchSizes {
            inserts: BatchSize::new(INSERT, INSERT, self.target),
            updates: BatchSize::new(FIRST_UPDATE, UPDATE, self.target),
            mostly_matches: false.into(),
            mostly_creates: false.into(),
        };
        self.writes.lock().entry(collection.to_owned()).or_insert_with(|| first().into()).clone()
    }
}

impl Database {
    pub(crate) fn note_round_trip(&self, time: Duration) {
        let shortest = &mut *self.round_trip.lock();
        *shortest = Some(shortest.map_or(time, |known| known.min(time)));
    }

    /// The size of a batch of results, given the size that the server's throttling allows.
    pub(crate) fn stretched(&self, size: usize) -> usize {
        let round_trip =
            self.round_trip.lock().filter(|_| size == READ && !self.known().is_metered());
        size * (round_trip.unwrap_or_default().div_duration_f64(NEAR) as usize)
            .clamp(1, MAX_STRETCH)
    }

    pub(crate) fn throttle_deadline(&self) -> ThrottleDeadline {
        ThrottleDeadline { until: Instant::now() + self.connection.timeout }
    }
}

impl ThrottleDeadline {
    /// Sleeps as a throttling server asks. Returns any other failure, or any after the deadline.
    pub(crate) async fn wait_out(&self, failure: Failure) -> Result<(), Failure> {
        match failure.disposition {
            Disposition::Throttled(pause) if Instant::now() < self.until => sleep(pause).await,
            _ => return Err(failure),
        }
        Ok(())
    }
}

/// Runs a command of `count` writes, and adjusts the batch size by its outcome.
pub(crate) async fn measure(
    batch_size: &BatchSize,
    count: usize,
    command: impl Future<Output = Result<(), Failure>>,
) -> Result<(), Failure> {
    let started = Instant::now();
    let outcome = command.await;
    match outcome.as_ref().map_err(|failure| failure.class) {
        Ok(()) => batch_size.took(count, started.elapsed()),
        Err(Some(ErrorClass::TimedOut)) => batch_size.timed_out(count),
        Err(Some(ErrorClass::Throttled(_))) => batch_size.throttled(count),
        Err(_) => {}
    }
    outcome
}
