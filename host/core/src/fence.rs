//! Fencing: work that is done under a lease stops as soon as the lease is lost.

use std::any::Any;
use std::fmt::Debug;
use std::sync::{Arc, Weak};

use crate::{Result, problem};

/// The right to write under a lease. Every write that the lease protects carries one.
#[derive(Clone, Debug, Default)]
pub struct Fence {
    /// Only a lease that can expire has a token.
    token: Option<Arc<dyn Token>>,
    lease: Option<Weak<()>>,
}

/// A store's proof that a host holds a lease that can expire.
pub trait Token: Any + Debug + Send + Sync {
    /// Fails with `job_busy` if the lease may have expired, by this host's clock.
    fn check(&self) -> Result<()>;
}

impl Fence {
    /// For work that needs no lease.
    pub const NONE: Self = Self { token: None, lease: None };

    /// The fence is valid until `lease` is dropped or the token expires.
    pub fn new(lease: &Arc<()>, token: Option<Arc<dyn Token>>) -> Self {
        Self { token, lease: Some(Arc::downgrade(lease)) }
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
