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
use crate::failure_cause::is_out_of_resources;

/// The limit on each of core instances, memories and tables. Python needs about 20 instances.
const MAX_INSTANCES: usize = 100;

/// Memory is reserved from the budget in multiples of this size.
const RESERVE_STEP: usize = 256 << 10;

#[derive(Default)]
pub(crate) struct Meter {
    limits: Limits,
    /// Bytes in the guest's memories and tables.
    guest_bytes: usize,
    /// Bytes that the host holds on the guest's behalf.
    host_bytes: usize,
    /// The reservations for `guest_bytes` and `host_bytes`.
    guest: Reservation,
    pub(crate) host: Reservation,
    pub(crate) is_starved: bool,
    /// Ticks since the last progress.
    ticks: u32,
    cursors: usize,
    pub(crate) waits: Waits,
    /// The peak of `guest_bytes`, in this call or another.
    peak: Arc<AtomicUsize>,
}

/// The time that a call has spent waiting for the server, the store or the consumer of its output.
#[derive(Clone, Default)]
pub(crate) struct Waits(Arc<Mutex<Duration>>);

/// Measures a wait until it is dropped, which also happens when the call is aborted.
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
        // Unlike the default, a new reservation belongs to the current memory scope.
        let (guest, host) = (Reservation::new(), Reservation::new());
        Self { limits, guest, host, peak, ..Self::default() }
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
        self.reserve().await;
        Ok(())
    }

    /// Like [`hold`](Self::hold), but the bytes are only reserved by the next `hold`.
    pub(crate) fn count(&mut self, bytes: usize) -> Result<()> {
        self.host_bytes += bytes;
        if self.host_bytes <= self.limits.memory {
            return Ok(());
        }
        Err(problem!("limit_exceeded-held", limit = ByteSize(self.limits.memory as u64)))
    }

    pub(crate) fn release(&mut self, bytes: usize) {
        self.host_bytes -= bytes;
        self.host.shrink_to(self.host_bytes.next_multiple_of(RESERVE_STEP) + RESERVE_STEP);
    }

    async fn reserve(&mut self) {
        let _waiting = self.waits.begin();
        self.is_starved = true;
        self.guest.grow_to(self.guest_bytes.next_multiple_of(RESERVE_STEP)).await;
        self.host.grow_to(self.host_bytes.next_multiple_of(RESERVE_STEP)).await;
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

    /// Traps at the limit. Refusing to grow would only show up as an unexplained guest abort.
    async fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.guest_bytes = self.guest_bytes.saturating_add(bytes);
        if self.guest_bytes <= self.limits.memory {
            self.peak.fetch_max(self.guest_bytes, Ordering::Relaxed);
            self.reserve().await;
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

    /// Traps if the host is out of memory. Otherwise the guest would abort and be blamed.
    fn memory_grow_failed(&mut self, error: wasmtime::Error) -> wasmtime::Result<()> {
        if is_out_of_resources(&error) { Err(error) } else { Ok(()) }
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
        MAX_INSTANCES
    }

    fn tables(&self) -> usize {
        MAX_INSTANCES
    }

    fn memories(&self) -> usize {
        MAX_INSTANCES
    }
}
