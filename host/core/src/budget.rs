//! One budget for the memory that grows with the work: guests, bodies, batches and plans.
//!
//! Each run, batch or request has a [`MemoryScope`], and reserves bytes there before using them. If
//! no bytes are free, the work waits. The oldest scope is served first.
//!
//! - Any application may use three quarters of the budget. The last quarter is for applications
//!   that use little memory, so an overloaded application does not delay the others.
//! - Work can need more memory as it runs, which could deadlock. So one scope at a time may exceed
//!   the limit (an overdraft). This also lets a call run that is larger than the whole budget.
//!
//! The scope is task-local, so a function shares its caller's scope and never waits for the
//! caller's bytes. A task that is spawned for the same work must [`inherit`] the scope.

mod machine;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// An application is a light user while it uses at most the budget divided by this number.
const LIGHT_USE_DIVISOR: usize = 16;

tokio::task_local! {
    static CURRENT: Option<MemoryScope>;
}

pub struct Budget {
    pub limit: usize,
    accounts: Mutex<Accounts>,
    /// Notified when bytes are released or a waiter leaves.
    wakeup: Notify,
    /// Numbers the scopes and the waits. A lower number is older.
    serial: AtomicU64,
}

/// No entry is ever zero.
#[derive(Default)]
struct Accounts {
    used: usize,
    by_application: HashMap<Arc<str>, usize>,
    by_scope: BTreeMap<u64, usize>,
    overdrawn: Option<u64>,
    /// The tickets of the waiters: the scope's number, then the wait's number.
    waiting: BTreeSet<(u64, u64)>,
}

/// Groups the memory of one request, to count it against the runtime's memory limit.
///
/// Get one from `Runtime::memory_scope`, and run the request in [`scope`](Self::scope). When memory
/// is short, older scopes are served first. Clones refer to the same scope.
#[derive(Clone)]
pub struct MemoryScope(Arc<ScopeState>);

struct ScopeState {
    budget: Arc<Budget>,
    number: u64,
    application: Arc<str>,
    /// The bytes that stay reserved until the scope ends.
    kept: AtomicUsize,
}

/// Bytes that count against the runtime's memory limit until this value is dropped.
///
/// Reserve bytes before you allocate a large buffer, such as a request's body. This allocates
/// nothing itself. Outside a [`MemoryScope`], a reservation counts nothing and never waits.
#[derive(Default)]
pub struct Reservation {
    scope: Option<MemoryScope>,
    bytes: usize,
}

/// Removes a ticket from the queue of waiters when it is dropped.
struct Waiter<'a>(&'a Budget, (u64, u64));

impl Budget {
    /// The default limit is half of the memory of the machine or the control group.
    pub fn new(limit: Option<u64>) -> Arc<Self> {
        let limit = limit.unwrap_or_else(|| machine::memory() / 2);
        Arc::new(Self {
            limit: limit.try_into().unwrap_or(usize::MAX),
            accounts: Mutex::default(),
            wakeup: Notify::new(),
            serial: AtomicU64::new(0),
        })
    }

    pub fn new_scope(self: &Arc<Self>, application: &str) -> MemoryScope {
        MemoryScope(Arc::new(ScopeState {
            budget: self.clone(),
            number: self.serial.fetch_add(1, Ordering::Relaxed),
            application: application.into(),
            kept: AtomicUsize::new(0),
        }))
    }

    /// Runs `work` in the current scope, or in a new scope if there is none.
    pub fn within<F: Future>(
        self: &Arc<Self>,
        application: &str,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        let scope = MemoryScope::current().unwrap_or_else(|| self.new_scope(application));
        CURRENT.scope(Some(scope), work)
    }

    /// The number of reserved bytes, and the number of waiters.
    pub fn load(&self) -> (usize, usize) {
        let accounts = self.accounts.lock();
        (accounts.used, accounts.waiting.len())
    }

    fn shared_limit(&self) -> usize {
        self.limit - self.limit / 4
    }
}

impl Accounts {
    /// Reserves the bytes if the scope may have them now. `ticket` is its place in the queue.
    fn try_take(&mut self, scope: &ScopeState, ticket: (u64, u64), bytes: usize) -> bool {
        let budget = &scope.budget;
        let light_use = scope.budget.limit / LIGHT_USE_DIVISOR;
        let used_by_app = self.by_application.get(&scope.application).copied().unwrap_or(0);
        let overdraft = self.overdrawn.and_then(|scope| self.by_scope.get(&scope)).unwrap_or(&0);
        let is_light =
            used_by_app + bytes <= light_use && self.used - overdraft + bytes <= budget.limit;
        let is_next = self.waiting.first().is_none_or(|first| ticket <= *first);
        let fits = is_next && self.used + bytes <= budget.shared_limit();
        if !(is_light || fits || self.overdrawn == Some(scope.number)) {
            // A scope with no bytes yet can wait for older work to end, so it needs no overdraft.
            let older =
                || self.by_scope.range(..scope.number).map(|(_, reserved)| reserved).sum::<usize>();
            let is_stuck = self.by_scope.contains_key(&scope.number) || older() <= light_use;
            if !(is_next && self.overdrawn.is_none() && is_stuck) {
                return false;
            }
            self.overdrawn = Some(scope.number);
        }
        self.add(scope, bytes);
        true
    }

    fn add(&mut self, scope: &ScopeState, bytes: usize) {
        self.used += bytes;
        *self.by_application.entry(scope.application.clone()).or_default() += bytes;
        *self.by_scope.entry(scope.number).or_default() += bytes;
    }

    fn remove(&mut self, scope: &ScopeState, bytes: usize) {
        let is_emptied = |reserved: &mut usize| {
            *reserved -= bytes;
            *reserved == 0
        };
        if self.by_application.get_mut(&scope.application).is_some_and(is_emptied) {
            self.by_application.remove(&scope.application);
        }
        if self.by_scope.get_mut(&scope.number).is_some_and(is_emptied) {
            self.by_scope.remove(&scope.number);
        }
        self.used -= bytes;
        let is_repaid = self.used <= scope.budget.shared_limit();
        self.overdrawn.take_if(|scope| is_repaid || !self.by_scope.contains_key(scope));
    }
}

impl MemoryScope {
    #[doc(hidden)]
    pub fn current() -> Option<Self> {
        CURRENT.try_with(Clone::clone).ok().flatten()
    }

    /// Runs `work` in this scope. Tasks that `work` spawns do not inherit the scope.
    pub fn scope<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(Some(self.clone()), work)
    }

    #[doc(hidden)]
    pub fn application(&self) -> &str {
        &self.0.application
    }

    /// Keeps at least `bytes` counted until the scope ends, for memory that is already allocated.
    /// It never waits, even if this exceeds the limit.
    pub fn count_at_least(&self, bytes: usize) {
        let missing = bytes.saturating_sub(self.0.kept.fetch_max(bytes, Ordering::Relaxed));
        if missing > 0 {
            self.0.budget.accounts.lock().add(&self.0, missing);
        }
    }
}

impl ScopeState {
    async fn take(&self, bytes: usize) {
        let budget = &*self.budget;
        let ticket = (self.number, budget.serial.fetch_add(1, Ordering::Relaxed));
        let mut waiter = None;
        loop {
            let notified = pin!(budget.wakeup.notified());
            {
                let mut accounts = budget.accounts.lock();
                if accounts.try_take(self, ticket, bytes) {
                    return;
                }
                accounts.waiting.insert(ticket);
            }
            waiter.get_or_insert_with(|| Waiter(budget, ticket));
            notified.await;
        }
    }

    fn release(&self, bytes: usize) {
        if bytes > 0 {
            self.budget.accounts.lock().remove(self, bytes);
            self.budget.wakeup.notify_waiters();
        }
    }
}

impl Drop for ScopeState {
    fn drop(&mut self) {
        self.release(self.kept.load(Ordering::Relaxed));
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.accounts.lock().waiting.remove(&self.1);
        self.0.wakeup.notify_waiters();
    }
}

impl Reservation {
    /// An empty reservation in the current task's [`MemoryScope`].
    pub fn new() -> Self {
        Self { scope: MemoryScope::current(), bytes: 0 }
    }

    #[doc(hidden)]
    pub async fn of(bytes: usize) -> Self {
        let mut reserved = Self::new();
        reserved.grow_to(bytes).await;
        reserved
    }

    /// Reserves up to `most` bytes for data of unknown size. The amount is so small that an
    /// otherwise idle application never waits.
    #[doc(hidden)]
    pub async fn estimate(most: usize) -> Self {
        let limit = MemoryScope::current().map_or(0, |scope| scope.0.budget.limit);
        Self::of(most.min(limit / LIGHT_USE_DIVISOR / 2)).await
    }

    /// Grows the reservation to at least `bytes` in total, waiting until the memory is free.
    pub async fn grow_to(&mut self, bytes: usize) {
        if let Some(scope) = self.scope.as_ref().filter(|_| bytes > self.bytes) {
            // No machine has this much memory, and the cap keeps the sums from overflowing.
            let bytes = bytes.min(usize::MAX >> 16).max(self.bytes + 1);
            scope.0.take(bytes - self.bytes).await;
            self.bytes = bytes;
        }
    }

    /// Like [`grow_to`](Self::grow_to), but also releases any excess.
    #[doc(hidden)]
    pub async fn resize(&mut self, bytes: usize) {
        self.shrink_to(bytes);
        self.grow_to(bytes).await;
    }

    #[doc(hidden)]
    pub fn shrink_to(&mut self, bytes: usize) {
        if let Some(scope) = self.scope.as_ref().filter(|_| bytes < self.bytes) {
            scope.0.release(self.bytes - bytes);
            self.bytes = bytes;
        }
    }

    /// Takes over the bytes of another reservation in the same scope.
    #[doc(hidden)]
    pub fn absorb(&mut self, mut other: Self) {
        self.scope = self.scope.take().or(other.scope.take());
        self.bytes += std::mem::take(&mut other.bytes);
    }

    /// Keeps the bytes reserved until the scope and all its clones and reservations are dropped.
    pub fn keep(mut self) {
        if let Some(scope) = self.scope.take() {
            scope.0.kept.fetch_add(self.bytes, Ordering::Relaxed);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

/// Makes `work`, which is about to be spawned, run in the current scope.
pub fn inherit<F: Future>(work: F) -> impl Future<Output = F::Output> {
    CURRENT.scope(MemoryScope::current(), work)
}

/// Runs `work` without counting its memory against the budget.
pub fn outside<F: Future>(work: F) -> impl Future<Output = F::Output> {
    CURRENT.scope(None, work)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::join_all;
    use proptest::prelude::*;

    use super::*;

    #[tokio::test]
    async fn an_overloaded_application_delays_no_other_and_a_wait_can_be_given_up() {
        let budget = Budget::new(Some(1600));
        let take = |application, bytes| budget.new_scope(application).scope(Reservation::of(bytes));
        let hog = take("busy", 5000).await;
        assert!(take("busy", 1).now_or_never().is_none());
        assert!(take("quiet", 101).now_or_never().is_none());
        let light_use = take("quiet", 100).now_or_never().unwrap();
        assert_eq!(budget.load(), (5100, 0));
        drop((hog, light_use));
        assert_eq!(budget.load(), (0, 0));
    }

    proptest! {
        #![proptest_config(eclusa_testing::seeded(300))]

        #[test]
        fn all_work_ends_and_only_one_piece_at_a_time_passes_the_limit(
            pieces in prop::collection::vec((0..3_u8, prop::collection::vec(1..700_usize, 1..5)), 1..30),
        ) {
            let budget = Budget::new(Some(1000));
            let largest = pieces.iter().map(|(_, steps)| steps.iter().sum()).max().unwrap_or(0);
            let work = |(application, steps): &(u8, Vec<usize>)| {
                let budget = budget.clone();
                let steps = steps.clone();
                budget.new_scope(&application.to_string()).scope(async move {
                    let mut peak = 0;
                    for bytes in steps {
                        Reservation::of(bytes).await.keep();
                        peak = budget.load().0.max(peak);
                        tokio::task::yield_now().await;
                    }
                    peak
                })
            };
            let tasks = async { join_all(pieces.iter().map(work).map(tokio::spawn)).await };
            let peaks = tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(tasks);
            prop_assert!(peaks.into_iter().all(|peak| peak.unwrap() <= 1000 + largest));
            prop_assert_eq!(budget.load(), (0, 0));
        }
    }
}
