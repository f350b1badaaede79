//! Bounds the connections, so that they leave files for the jobs and no crowd keeps a caller out.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use eclusa_core::problem;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::reply::Refusal;

/// The files that are left for the store, the pools and the timetables' leases.
const JOBS_FILES: u64 = 256;

/// A connection takes one, and the run that it asks for up to two.
const FILES_EACH: u64 = 3;

/// However many files there are, since each connection also takes memory.
const MOST: u64 = 4096;
const LEAST: u64 = 16;

/// How long a new connection waits for one that was told to close, before it tells another.
const PARTING: Duration = Duration::from_millis(50);

pub(crate) struct Crowd {
    places: Arc<Semaphore>,
    /// Fewer than the places, so that there is always an idle connection to close.
    requests: Semaphore,
    most_requests: usize,
    idle: Mutex<Idle>,
}

#[derive(Default)]
struct Idle {
    /// By connection: whether it has made a request, since when it is idle, and what closes it.
    all: HashMap<u64, (bool, Instant, CancellationToken)>,
    last: u64,
}

/// One connection's.
pub(crate) struct Place {
    crowd: Arc<Crowd>,
    number: u64,
    pub(crate) evicted: CancellationToken,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Crowd {
    /// First raises that limit as far as it may.
    pub(crate) fn within_file_limit() -> Arc<Self> {
        let most = (raise_file_limit().saturating_sub(JOBS_FILES) / FILES_EACH).clamp(LEAST, MOST);
        let most_requests = (most - most / 8) as usize;
        Arc::new(Self {
            places: Semaphore::new(most as usize).into(),
            requests: Semaphore::new(most_requests),
            most_requests,
            idle: Mutex::default(),
        })
    }

    /// If every place is taken, the connection that has been idle longest gives its up. One that has
    /// never made a request goes first, once it has had a moment to.
    pub(crate) async fn enter(self: &Arc<Self>) -> Place {
        let mut permit = self.places.clone().try_acquire_owned().ok();
        while permit.is_none() {
            self.evict();
            permit = timeout(PARTING, self.places.clone().acquire_owned())
                .await
                .ok()
                .and_then(Result::ok);
        }
        let mut idle = self.idle();
        let evicted = CancellationToken::new();
        idle.last += 1;
        let number = idle.last;
        idle.all.insert(number, (false, Instant::now(), evicted.clone()));
        Place { crowd: self.clone(), number, evicted, _permit: permit }
    }

    fn evict(&self) {
        let mut idle = self.idle();
        let rank = |(is_used, since, _): &(bool, Instant, _)| {
            (*is_used || since.elapsed() < PARTING, *since)
        };
        let victim = idle.all.iter().min_by_key(|(_, own)| rank(own)).map(|(number, _)| *number);
        if let Some((.., evicted)) = victim.and_then(|number| idle.all.remove(&number)) {
            evicted.cancel();
        }
    }

    fn idle(&self) -> MutexGuard<'_, Idle> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Place {
    /// The connection is not idle while it does this.
    pub(crate) async fn busy<T>(&self, work: impl Future<Output = T>) -> T {
        self.crowd.idle().all.remove(&self.number);
        let done = work.await;
        self.crowd.idle().all.insert(self.number, (true, Instant::now(), self.evicted.clone()));
        done
    }

    pub(crate) fn is_unused(&self) -> bool {
        self.crowd.idle().all.get(&self.number).is_some_and(|(is_used, ..)| !is_used)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.crowd.idle().all.remove(&self.number);
    }
}

pub(crate) async fn limit_requests(
    State(crowd): State<Arc<Crowd>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let busy = |_| problem!("host_starved-requests", count = crowd.most_requests);
    let _permit = crowd.requests.try_acquire().map_err(busy)?;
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
