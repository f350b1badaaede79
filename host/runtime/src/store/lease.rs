//! Leases keep a job from running twice at once, in this process or any other.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::timeout;

use super::replica_set::{FencingToken, Ticket};
use super::sqlite::Lock;
use super::{Backend, Store, digest};
use crate::problem::{Result, problem};
use crate::turns::Turn;

/// Those who serve hold this lease, or wait for it.
pub(super) const SERVING: &str = "serving";

/// Held until it is dropped or, in a replica set, until its host has been silent for too long.
#[derive(Default)]
pub(crate) struct Lease {
    ticket: Option<Ticket>,
    _lock: Option<Lock>,
    _turn: Option<Turn>,
    life: Arc<()>,
}

/// Goes with all that is done under a lease, and stops it once the lease is lost or let go.
#[derive(Clone, Debug, Default)]
pub(crate) struct Fence {
    pub(super) token: Option<FencingToken>,
    life: Option<Weak<()>>,
}

/// A host's part of the work that is done only once: the `index`th of `count`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Share {
    index: usize,
    count: usize,
}

impl Store {
    /// `None` if somebody else still holds it after `patience`.
    pub(crate) async fn lease(&self, name: &str, patience: Duration) -> Result<Option<Lease>> {
        timeout(patience, self.wait_for(name)).await.ok().transpose()
    }

    /// Waits for a lease on something in this host's [`share`](Self::share), which its former
    /// host may not have let go of. It takes no file, since a host may have thousands.
    pub(crate) async fn duty(&self, name: &str) -> Result<Lease> {
        if self.is_shared() {
            return self.wait_for(name).await;
        }
        Ok(Lease { _turn: Some(self.turns.take(name).await), ..Lease::default() })
    }

    /// Enlists the caller among those who serve, for as long as it keeps `post`, and tells its
    /// share. Of the processes on one data folder, one has it all.
    pub(crate) async fn share(&self, post: &mut Option<Lease>) -> Result<Option<Share>> {
        let Backend::ReplicaSet(set) = &self.backend else {
            if post.is_none() {
                *post = self.lease(SERVING, Duration::ZERO).await?;
            }
            return Ok(post.as_ref().map(|_| Share { index: 0, count: 1 }));
        };
        let Some(Lease { ticket: Some(ticket), .. }) = post else {
            let (ticket, _) = Ticket::take(&set.membership, SERVING).await?;
            *post = Some(Lease { ticket: Some(ticket), ..Lease::default() });
            return Ok(None);
        };
        let standing = ticket.standing().await?;
        post.take_if(|_| standing.is_none());
        Ok(standing.map(|(index, count)| Share { index, count }))
    }

    /// Whether any process serves.
    pub(crate) async fn is_served(&self) -> Result<bool> {
        match &self.backend {
            Backend::Sqlite(_) => Ok(self.lease(SERVING, Duration::ZERO).await?.is_none()),
            Backend::ReplicaSet(set) => Ticket::is_any_in(&set.membership, SERVING).await,
        }
    }

    async fn wait_for(&self, name: &str) -> Result<Lease> {
        let mut lease = Lease { _turn: Some(self.turns.take(name).await), ..Lease::default() };
        match &self.backend {
            Backend::Sqlite(sqlite) => lease._lock = Some(sqlite.lock(&digest(name)).await?),
            Backend::ReplicaSet(set) => {
                lease.ticket = Some(Ticket::wait(&set.membership, &digest(name)).await?);
            }
        }
        Ok(lease)
    }
}

impl Lease {
    pub(crate) fn fence(&self) -> Fence {
        let token = self.ticket.as_ref().map(|ticket| ticket.token.clone());
        Fence { token, life: Some(Arc::downgrade(&self.life)) }
    }
}

impl Fence {
    pub(crate) const NONE: Self = Self { token: None, life: None };

    /// Fails if the lease may have gone to another host. It asks only this host's clock, so it
    /// can stand right before a write that the store has no part in.
    pub(crate) fn check(&self) -> Result<()> {
        if self.life.as_ref().is_some_and(|life| life.strong_count() == 0) {
            return Err(problem!("job_busy-lease"));
        }
        self.token.as_ref().map_or(Ok(()), FencingToken::check)
    }
}

impl Share {
    /// Whether it has the `number`th of some things that are dealt out in turn.
    pub(crate) fn has(self, number: usize) -> bool {
        number % self.count == self.index
    }
}
