//! Limits connections to leave file descriptors for jobs, and evicts idle ones to admit new ones.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use eclusa_core::problem;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::reply::ApiError;

/// File descriptors kept for the store, the connection pools and the schedules' leases.
const RESERVED_FILES: u64 = 256;

/// A connection uses one file descriptor, and a run that it starts uses up to two more.
const FILES_PER_CONNECTION: u64 = 3;

/// Applies even with a high file limit, since each connection also uses memory.
const MAX_CONNECTIONS: u64 = 4096;
const MIN_CONNECTIONS: u64 = 16;

/// How long a new connection waits for an evicted one to close, before it evicts another.
const EVICTION_WAIT: Duration = Duration::from_millis(50);

pub(crate) struct Limiter {
    connections: Arc<Semaphore>,
    /// Has fewer permits than `connections`, so there is always an idle connection to evict.
    requests: Semaphore,
    max_requests: usize,
    idle: Mutex<Idle>,
}

#[derive(Default)]
struct Idle {
    /// By connection id: whether it has made a request, when it became idle, and how to evict it.
    all: HashMap<u64, (bool, Instant, CancellationToken)>,
    last_id: u64,
}

/// The right of one connection to stay open.
pub(crate) struct Permit {
    limiter: Arc<Limiter>,
    id: u64,
    pub(crate) evicted: CancellationToken,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Limiter {
    /// First raises the process's limit on open files as far as allowed.
    pub(crate) fn within_file_limit() -> Arc<Self> {
        let limit = (raise_file_limit().saturating_sub(RESERVED_FILES) / FILES_PER_CONNECTION)
            .clamp(MIN_CONNECTIONS, MAX_CONNECTIONS);
        let max_requests = (limit - limit / 8) as usize;
        Arc::new(Self {
            connections: Semaphore::new(limit as usize).into(),
            requests: Semaphore::new(max_requests),
            max_requests,
            idle: Mutex::default(),
        })
    }

    /// At the limit, evicts the connection that has been idle longest. A connection that has made
    /// no request within `EVICTION_WAIT` is evicted before the others.
    pub(crate) async fn acquire(self: &Arc<Self>) -> Permit {
        let mut permit = self.connections.clone().try_acquire_owned().ok();
        while permit.is_none() {
            self.evict();
            let freed = timeout(EVICTION_WAIT, self.connections.clone().acquire_owned()).await;
            permit = freed.ok().and_then(Result::ok);
        }
        let mut idle = self.idle.lock();
        let evicted = CancellationToken::new();
        idle.last_id += 1;
        let id = idle.last_id;
        idle.all.insert(id, (false, Instant::now(), evicted.clone()));
        Permit { limiter: self.clone(), id, evicted, _permit: permit }
    }

    fn evict(&self) {
        let mut idle = self.idle.lock();
        let rank = |(is_used, since, _): &(bool, Instant, _)| {
            (*is_used || since.elapsed() < EVICTION_WAIT, *since)
        };
        let victim = idle.all.iter().min_by_key(|(_, entry)| rank(entry)).map(|(id, _)| *id);
        if let Some((.., evicted)) = victim.and_then(|id| idle.all.remove(&id)) {
            evicted.cancel();
        }
    }
}

impl Permit {
    /// Runs `work`, during which the connection cannot be evicted.
    pub(crate) async fn busy<T>(&self, work: impl Future<Output = T>) -> T {
        self.limiter.idle.lock().all.remove(&self.id);
        let done = work.await;
        self.limiter.idle.lock().all.insert(self.id, (true, Instant::now(), self.evicted.clone()));
        done
    }

    pub(crate) fn is_unused(&self) -> bool {
        self.limiter.idle.lock().all.get(&self.id).is_some_and(|(is_used, ..)| !is_used)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.limiter.idle.lock().all.remove(&self.id);
    }
}

pub(crate) async fn limit_requests(
    State(limiter): State<Arc<Limiter>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let busy = |_| problem!("host_starved-requests", count = limiter.max_requests);
    let _permit = limiter.requests.try_acquire().map_err(busy)?;
    Ok(next.run(request).await)
}

#[cfg(unix)]
fn raise_file_limit() -> u64 {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

#[cfg(not(unix))]
fn raise_file_limit() -> u64 {
    u64::MAX
}
