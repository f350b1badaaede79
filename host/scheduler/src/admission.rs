//! Bounds how many scheduled runs begin at once.
//!
//! When the schedules ask for more than the machine can do, runs wait here in order and are late. They
//! do not all begin, and then make each other and every request wait for the store and the pools.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

const RUNS: usize = 32;

/// A longer run is moving data or waiting for its server, and must not hold the others up.
const MAX_HOLD: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) struct Admission(Arc<Semaphore>);

pub(crate) struct Permit(Option<OwnedSemaphorePermit>);

impl Admission {
    pub(crate) fn new() -> Self {
        Self(Semaphore::new(RUNS).into())
    }

    pub(crate) async fn enter(&self) -> Permit {
        Permit(self.0.clone().acquire_owned().await.ok())
    }
}

impl Permit {
    pub(crate) const NONE: Self = Self(None);

    pub(crate) async fn run<T>(self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        match timeout(MAX_HOLD, &mut work).await {
            Ok(done) => done,
            Err(_) => {
                drop(self.0);
                work.await
            }
        }
    }
}
