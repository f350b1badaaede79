//! Keeps CPU-heavy work from blocking the async threads.

use std::sync::Arc;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Semaphore;

use crate::{Result, problem};

/// Less text than this is parsed or written within a millisecond or so.
const LARGE_BYTES: usize = 256 << 10;

/// A semaphore with one permit for each guest that an application may run at once. Guests may use
/// every core, but they leave one Tokio worker free if there are at least two.
pub fn share() -> Arc<Semaphore> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = Handle::current().metrics().num_workers();
    Semaphore::new(cores.min(threads - 1).max(1)).into()
}

/// Runs `work` on `bytes` of borrowed text. For large text, other tasks move to another thread.
pub fn block_if_large<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    let has_threads = |runtime: Handle| runtime.runtime_flavor() == RuntimeFlavor::MultiThread;
    match bytes > LARGE_BYTES && Handle::try_current().is_ok_and(has_threads) {
        true => tokio::task::block_in_place(work),
        false => work(),
    }
}

/// Runs disk I/O or a long computation on a blocking thread.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|panic| Err(problem!("internal", cause = panic)))
}
