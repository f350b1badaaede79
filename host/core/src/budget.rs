//! One budget for the memory that grows with the work: guests, bodies, batches and plans.
//!
//! Each piece of work, such as a run, a batch or a request, has a [`MemoryScope`], and takes bytes through
//! it before it uses them. One that finds none waits, and the oldest room is served first.
//!
//! - Three quarters of the budget are for anybody. The last is kept for the applications that hold
//!   little, so one that is overloaded delays no other.
//! - Work can need more as it goes, so all could come to wait for each other. One room at a time may
//!   therefore overdraw. That is also how a call runs that is larger than the whole budget.
//!
//! A room is its task's own, so that all which a piece of work calls shares it, and never waits for
//! what the caller holds. A task that is spawned for that work must [`inherit`] it.

mod machine;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// An application holds little while it has at most this part of the budget.
const LITTLE: usize = 16;

tokio::task_local! {
    static CURRENT: Option<MemoryScope>;
}

pub struct Budget {
    pub limit: usize,
    accounts: Mutex<Accounts>,
    /// Rings when bytes are given back, or a waiter leaves.
    wakeup: Notify,
    /// Numbers the rooms and the waits, so that the lower is the older.
    serial: AtomicU64,
}

/// No entry is ever zero.
#[derive(Default)]
struct Accounts {
    used: usize,
    by_application: HashMap<Arc<str>, usize>,
    by_room: BTreeMap<u64, usize>,
    overdrawn: Option<u64>,
    /// By room, then by wait.
    waiting: BTreeSet<(u64, u64)>,
}

/// One piece of work's way to the budget.
#[derive(Clone)]
pub struct MemoryScope(Arc<Tenant>);

struct Tenant {
    budget: Arc<Budget>,
    number: u64,
    application: Arc<str>,
    /// What it holds until it ends.
    kept: AtomicUsize,
}

/// Bytes of the budget, which are given back when it is dropped. Outside a room it counts nothing.
#[derive(Default)]
pub struct Reservation {
    room: Option<MemoryScope>,
    bytes: usize,
}

/// A place among the waiters.
struct Waiter<'a>(&'a Budget, (u64, u64));

impl Budget {
    /// By default half of what the machine or the control group has.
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
        MemoryScope(Arc::new(Tenant {
            budget: self.clone(),
            number: self.serial.fetch_add(1, Ordering::Relaxed),
            application: application.into(),
            kept: AtomicUsize::new(0),
        }))
    }

    /// Does some work in its caller's room or, if there is none, in a new one.
    pub fn within<F: Future>(
        self: &Arc<Self>,
        application: &str,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(
            Some(MemoryScope::current().unwrap_or_else(|| self.new_scope(application))),
            work,
        )
    }

    /// The bytes that are held, and the waits for more.
    pub fn load(&self) -> (usize, usize) {
        let accounts = self.accounts.lock();
        (accounts.used, accounts.waiting.len())
    }

    fn common(&self) -> usize {
        self.limit - self.limit / 4
    }
}

impl Accounts {
    /// Takes the bytes if the room may have them now. `place` is its own among the waiters.
    fn try_take(&mut self, tenant: &Tenant, place: (u64, u64), bytes: usize) -> bool {
        let budget = &tenant.budget;
        let little = tenant.budget.limit / LITTLE;
        let own = self.by_application.get(&tenant.application).copied().unwrap_or(0);
        let overdraft = self.overdrawn.and_then(|room| self.by_room.get(&room)).unwrap_or(&0);
        let is_spared = own + bytes <= little && self.used - overdraft + bytes <= budget.limit;
        let is_next = self.waiting.first().is_none_or(|first| place <= *first);
        let fits = is_next && self.used + bytes <= budget.common();
        if !(is_spared || fits || self.overdrawn == Some(tenant.number)) {
            // Work that has not begun can wait for older work to end, and so needs no overdraft.
            let older = || self.by_room.range(..tenant.number).map(|(_, held)| held).sum::<usize>();
            let is_stuck = self.by_room.contains_key(&tenant.number) || older() <= little;
            if !(is_next && self.overdrawn.is_none() && is_stuck) {
                return false;
            }
            self.overdrawn = Some(tenant.number);
        }
        self.add(tenant, bytes);
        true
    }

    fn add(&mut self, tenant: &Tenant, bytes: usize) {
        self.used += bytes;
        *self.by_application.entry(tenant.application.clone()).or_default() += bytes;
        *self.by_room.entry(tenant.number).or_default() += bytes;
    }

    fn remove(&mut self, tenant: &Tenant, bytes: usize) {
        let is_emptied = |held: &mut usize| {
            *held -= bytes;
            *held == 0
        };
        if self.by_application.get_mut(&tenant.application).is_some_and(is_emptied) {
            self.by_application.remove(&tenant.application);
        }
        if self.by_room.get_mut(&tenant.number).is_some_and(is_emptied) {
            self.by_room.remove(&tenant.number);
        }
        self.used -= bytes;
        let is_repaid = self.used <= tenant.budget.common();
        self.overdrawn.take_if(|room| is_repaid || !self.by_room.contains_key(room));
    }
}

impl MemoryScope {
    #[doc(hidden)]
    pub fn current() -> Option<Self> {
        CURRENT.try_with(Clone::clone).ok().flatten()
    }

    /// Does some work in it.
    pub fn scope<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(Some(self.clone()), work)
    }

    #[doc(hidden)]
    pub fn application(&self) -> &str {
        &self.0.application
    }

    /// Counts bytes that are in use already, until the room ends.
    pub fn cover(&self, bytes: usize) {
        let lacking = bytes.saturating_sub(self.0.kept.fetch_max(bytes, Ordering::Relaxed));
        if lacking > 0 {
            self.0.budget.accounts.lock().add(&self.0, lacking);
        }
    }
}

impl Tenant {
    async fn take(&self, bytes: usize) {
        let budget = &*self.budget;
        let place = (self.number, budget.serial.fetch_add(1, Ordering::Relaxed));
        let mut waiter = None;
        loop {
            let rung = pin!(budget.wakeup.notified());
            {
                let mut accounts = budget.accounts.lock();
                if accounts.try_take(self, place, bytes) {
                    return;
                }
                accounts.waiting.insert(place);
            }
            waiter.get_or_insert_with(|| Waiter(budget, place));
            rung.await;
        }
    }

    fn give_back(&self, bytes: usize) {
        if bytes > 0 {
            self.budget.accounts.lock().remove(self, bytes);
            self.budget.wakeup.notify_waiters();
        }
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        self.give_back(self.kept.load(Ordering::Relaxed));
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.accounts.lock().waiting.remove(&self.1);
        self.0.wakeup.notify_waiters();
    }
}

impl Reservation {
    /// Nothing so far, in the current room.
    pub fn new() -> Self {
        Self { room: MemoryScope::current(), bytes: 0 }
    }

    #[doc(hidden)]
    pub async fn of(bytes: usize) -> Self {
        let mut held = Self::new();
        held.grow_to(bytes).await;
        held
    }

    /// For something of unknown size, up to `most`. It asks for so little that an application with
    /// nothing else to do never has to wait.
    #[doc(hidden)]
    pub async fn guess(most: usize) -> Self {
        let limit = MemoryScope::current().map_or(0, |room| room.0.budget.limit);
        Self::of(most.min(limit / LITTLE / 2)).await
    }

    /// Waits until it holds at least this many bytes.
    pub async fn grow_to(&mut self, bytes: usize) {
        if let Some(room) = self.room.as_ref().filter(|_| bytes > self.bytes) {
            // No machine has this much, and it leaves the sums far from overflowing.
            let bytes = bytes.min(usize::MAX >> 16).max(self.bytes + 1);
            room.0.take(bytes - self.bytes).await;
            self.bytes = bytes;
        }
    }

    /// As [`grow_to`](Self::grow_to), and gives any more back.
    #[doc(hidden)]
    pub async fn resize(&mut self, bytes: usize) {
        self.shrink_to(bytes);
        self.grow_to(bytes).await;
    }

    #[doc(hidden)]
    pub fn shrink_to(&mut self, bytes: usize) {
        if let Some(room) = self.room.as_ref().filter(|_| bytes < self.bytes) {
            room.0.give_back(self.bytes - bytes);
            self.bytes = bytes;
        }
    }

    /// Takes over what another of the same room holds.
    #[doc(hidden)]
    pub fn absorb(&mut self, mut other: Self) {
        self.room = self.room.take().or(other.room.take());
        self.bytes += std::mem::take(&mut other.bytes);
    }

    /// Leaves the bytes with the room, until that ends.
    pub fn keep(mut self) {
        if let Some(room) = self.room.take() {
            room.0.kept.fetch_add(self.bytes, Ordering::Relaxed);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

/// Has work that is about to be spawned go on in the current room.
pub fn inherit<F: Future>(work: F) -> impl Future<Output = F::Output> {
    CURRENT.scope(MemoryScope::current(), work)
}

/// Does work that the budget does not count.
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
        let little = take("quiet", 100).now_or_never().unwrap();
        assert_eq!(budget.load(), (5100, 0));
        drop((hog, little));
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
