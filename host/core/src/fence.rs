//! Fencing: work stops as soon as its lease is lost, or its job is paused or removed.

use std::any::Any;
use std::fmt::Debug;
use std::sync::{Arc, OnceLock, Weak};

use crate::{Problem, Result, problem};

/// The right to write under a lease. Every write that the lease protects carries one.
#[derive(Clone, Debug, Default)]
pub struct Fence {
    /// Only a lease that can expire has a token.
    token: Option<Arc<dyn Token>>,
    lease: Option<Weak<()>>,
    /// Why nothing more may be sent. The clones of a fence share it.
    stopped: Option<Arc<OnceLock<Problem>>>,
}

/// A store's proof that a host holds a lease that can expire.
pub trait Token: Any + Debug + Send + Sync {
    /// Fails with `job_busy` if the lease may have expired, by this host's clock.
    fn check(&self) -> Result<()>;
}

impl Fence {
    /// For work that needs no lease.
    pub const NONE: Self = Self { token: None, lease: None, stopped: None };

    /// The fence is valid until `lease` is dropped or the token expires.
    pub fn new(lease: &Arc<()>, token: Option<Arc<dyn Token>>) -> Self {
        Self { token, lease: Some(Arc::downgrade(lease)), stopped: None }
    }

    /// The same right, for one piece of work that can be [stopped](Self::stop).
    pub fn stoppable(self) -> Self {
        Self { stopped: Some(Arc::default()), ..self }
    }

    /// Makes [`check_may_send`](Self::check_may_send) fail from now on. The lease is still held.
    pub fn stop(&self, why: Problem) {
        if let Some(stopped) = &self.stopped {
            stopped.get_or_init(|| why);
        }
    }

    /// Fails if the lease may be lost, or the work was stopped. Call it before each new request.
    pub fn check_may_send(&self) -> Result<()> {
        self.check()?;
        self.stopped.as_ref().and_then(|stopped| stopped.get().cloned()).map_or(Ok(()), Err)
    }

    /// The token, for the store that issued it.
    pub fn token<T: Token>(&self) -> Option<&T> {
        <dyn Any>::downcast_ref(self.token.as_deref()?)
    }

    /// Fails with `job_busy` if another host may hold the lease now. The check sends no request, so
    /// it can run just before each write to a destination.
    pub fn check(&self) -> Result<()> {
        if self.lease.as_ref().is_some_and(|lease| lease.strong_count() == 0) {
            return Err(problem!("job_busy-lease"));
        }
        self.token.as_ref().map_or(Ok(()), |token| token.check())
    }
}
