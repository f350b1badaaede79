//! Who gets a connection of the pool next.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use eclusa_core::budget::MemoryScope;
use eclusa_core::keyed_mutex::{KeyedGuard, KeyedMutex};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Where applications share it, a quarter of the pool is kept so that each can have one operation
/// in flight, however many another has.
pub struct Pool {
    all: Arc<Semaphore>,
    common: Arc<Semaphore>,
    /// By application.
    own: KeyedMutex,
    is_shared: AtomicBool,
}

/// An operation that has timed out keeps it until it really ends, so that they cannot pile up on a
/// server that hangs.
pub(crate) struct Permit {
    _connection: Option<OwnedSemaphorePermit>,
    _common: Option<OwnedSemaphorePermit>,
    _own: Option<KeyedGuard>,
}

impl Pool {
    pub(crate) fn new(size: usize) -> Self {
        Self {
            all: Semaphore::new(size).into(),
            common: Semaphore::new(size - size.div_ceil(4)).into(),
            own: KeyedMutex::default(),
            is_shared: false.into(),
        }
    }

    pub fn set_shared(&self, is_shared: bool) {
        self.is_shared.store(is_shared, Ordering::Relaxed);
    }

    /// For the application of the current room. Work outside one, such as a connection test, counts
    /// as one more application.
    pub(crate) async fn take(&self) -> Permit {
        let mut _common = None;
        let mut _own = None;
        if self.is_shared.load(Ordering::Relaxed) {
            let room = MemoryScope::current();
            tokio::select! {
                biased;
                turn = self.own.take(room.as_ref().map_or("", MemoryScope::application)) => _own = Some(turn),
                permit = self.common.clone().acquire_owned() => _common = permit.ok(),
            }
        }
        Permit { _connection: self.all.clone().acquire_owned().await.ok(), _common, _own }
    }
}
