//! Counts what a call uses, and ends it at a limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use eclusa_config::Limits;
use eclusa_core::budget::Reservation;
use eclusa_core::{Result, problem};
use parking_lot::Mutex;
use wasmtime::ResourceLimiterAsync;

use crate::clock::TICK;
use crate::failure_cause::is_shortage;

/// Core instances, memories and tables, each. A Python guest has some twenty instances.
const PARTS: usize = 100;

/// The budget is asked for this much at a time.
const GRAIN: usize = 256 << 10;

pub(crate) struct Meter {
    limits: Limits,
    /// Bytes in the guest's memories and tables.
    guest_bytes: usize,
    /// Bytes that the host holds on the guest's behalf.
    host_bytes: usize,
    /// Those two in the budget.
    guest: Reservation,
    pub(crate) host: Reservation,
    /// Whether it is waiting for the budget.
    pub(crate) is_starved: bool,
    /// Ticks since the last progress.
    ticks: u32,
    cursors: usize,
    pub(crate) waits: Waits,
    /// The most that `guest_bytes` has been, in this call or another.
    peak: Arc<AtomicUsize>,
}

/// The time that a call has spent waiting for the server, the store or the reader of its output.
#[derive(Clone, Default)]
pub(crate) struct Waits(Arc<Mutex<Duration>>);

/// Counts as a wait until it is dropped, which it also is when the call is cut short.
pub(crate) struct Wait(Waits, Instant);

impl Waits {
    pub(crate) fn begin(&self) -> Wait {
        Wait(self.clone(), Instant::now())
    }

    pub(crate) fn total(&self) -> Duration {
        *self.0.lock()
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        *self.0.0.lock() += self.1.elapsed();
    }
}

impl Meter {
    pub(crate) fn new(limits: Limits, peak: Arc<AtomicUsize>) -> Self {
        Self {
            limits,
            guest_bytes: 0,
            host_bytes: 0,
            guest: Reservation::new(),
            host: Reservation::new(),
            is_starved: false,
            ticks: 0,
            cursors: 0,
            waits: Waits::default(),
            peak,
        }
    }

    pub(crate) fn tick(&mut self) -> Result<()> {
        self.ticks += 1;
        // The first tick may have come at once, so it does not count.
        if TICK * (self.ticks - 1) < self.limits.cpu {
            return Ok(());
        }
        Err(problem!("limit_exceeded-cpu", limit = format!("{:?}", self.limits.cpu)))
    }

    /// The guest has done something useful, so it is not stuck.
    pub(crate) fn progress(&mut self) {
        self.ticks = 0;
    }

    pub(crate) async fn hold(&mut self, bytes: usize) -> Result<()> {
        self.count(bytes)?;
        self.afford().await;
        Ok(())
    }

    /// As [`hold`](Self::hold), but the budget is asked only with the next.
    pub(crate) fn count(&mut self, bytes: usize) -> Result<()> {
        self.host_bytes += bytes;
        if self.host_bytes <= self.limits.memory {
            return Ok(());
        }
        Err(problem!("limit_exceeded-held", limit = ByteSize(self.limits.memory as u64)))
    }

    pub(crate) fn release(&mut self, bytes: usize) {
        self.host_bytes -= bytes;
        self.host.shrink_to(self.host_bytes.next_multiple_of(GRAIN) + GRAIN);
    }

    async fn afford(&mut self) {
        let _waiting = self.waits.begin();
        self.is_starved = true;
        self.guest.grow_to(self.guest_bytes.next_multiple_of(GRAIN)).await;
        self.host.grow_to(self.host_bytes.next_multiple_of(GRAIN)).await;
        self.is_starved = false;
    }

    pub(crate) fn open_cursor(&mut self) -> Result<()> {
        self.cursors += 1;
        if self.cursors <= self.limits.cursors {
            return Ok(());
        }
        Err(problem!("limit_exceeded-cursors", limit = self.limits.cursors))
    }

    pub(crate) fn close_cursor(&mut self) {
        self.cursors -= 1;
    }

    /// Traps, where a refusal would only show as the guest's own abort.
    async fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.guest_bytes = self.guest_bytes.saturating_add(bytes);
        if self.guest_bytes <= self.limits.memory {
            self.peak.fetch_max(self.guest_bytes, Ordering::Relaxed);
            self.afford().await;
            return Ok(true);
        }
        Err(problem!("limit_exceeded-memory", limit = ByteSize(self.limits.memory as u64)).into())
    }
}

#[async_trait::async_trait]
impl ResourceLimiterAsync for Meter {
    async fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(desired - current).await
    }

    /// The guest would abort, and get the blame.
    fn memory_grow_failed(&mut self, error: wasmtime::Error) -> wasmtime::Result<()> {
        if is_shortage(&error) { Err(error) } else { Ok(()) }
    }

    async fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow((desired - current).saturating_mul(size_of::<usize>())).await
    }

    fn instances(&self) -> usize {
        PARTS
    }

    fn tables(&self) -> usize {
        PARTS
    }

    fn memories(&self) -> usize {
        PARTS
    }
}
