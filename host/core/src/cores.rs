//! Keeps work that computes from taking the threads that all other work needs.

use std::sync::Arc;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Semaphore;

use crate::{Result, problem};

/// Less text than this is parsed or written within a millisecond or so.
const BRIEF: usize = 256 << 10;

/// One permit for each guest that an application may have running. Together they can use every core,
/// but they leave a thread free wherever there are two.
pub fn share() -> Arc<Semaphore> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = Handle::current().metrics().num_workers();
    Semaphore::new(cores.min(threads - 1).max(1)).into()
}

/// Does work on this many bytes of borrowed text. If that takes long, the thread's other tasks move on.
pub fn block_if_large<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    let has_threads = |own: Handle| own.runtime_flavor() == RuntimeFlavor::MultiThread;
    match bytes > BRIEF && Handle::try_current().is_ok_and(has_threads) {
        true => tokio::task::block_in_place(work),
        false => work(),
    }
}

/// Runs work that waits for the disk, or computes for long, off the async threads.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|panic| Err(problem!("internal", cause = panic)))
}
