//! Shares the connection pool fairly between applications.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use eclusa_core::budget::MemoryScope;
use eclusa_core::keyed_mutex::{KeyedGuard, KeyedMutex};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// If applications share the pool, a quarter is reserved, so that each application can have one
/// operation in flight however many another has.
pub struct Pool {
    all: Arc<Semaphore>,
    common: Arc<Semaphore>,
    /// Each application's lock on one reserved connection.
    reserved: KeyedMutex,
    is_shared: AtomicBool,
}

/// An operation that has timed out keeps its permit until it really ends, so that operations cannot
/// pile up on a server that hangs.
pub(crate) struct Permit {
    _connection: Option<OwnedSemaphorePermit>,
    _common: Option<OwnedSemaphorePermit>,
    _reserved: Option<KeyedGuard>,
}

impl Pool {
    pub(crate) fn new(size: usize) -> Self {
        Self {
            all: Semaphore::new(size).into(),
            common: Semaphore::new(size - size.div_ceil(4)).into(),
            reserved: KeyedMutex::default(),
            is_shared: false.into(),
        }
    }

    pub fn set_shared(&self, is_shared: bool) {
        self.is_shared.store(is_shared, Ordering::Relaxed);
    }

    /// Takes a permit for the application of the current memory scope. Work outside any scope, such
    /// as a connection test, counts as one more application.
    pub(crate) async fn take(&self) -> Permit {
        let mut _common = None;
        let mut _reserved = None;
        if self.is_shared.load(Ordering::Relaxed) {
            let scope = MemoryScope::current();
            tokio::select! {
                biased;
                guard = self.reserved.take(scope.as_ref().map_or("", MemoryScope::application)) => _reserved = Some(guard),
                permit = self.common.clone().acquire_owned() => _common = permit.ok(),
            }
        }
        Permit { _connection: self.all.clone().acquire_owned().await.ok(), _common, _reserved }
    }
}
