//! What the store needs from SQLite or a replica set.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use eclusa_core::{Problem, Result};

use crate::{Access, Keyspace, Lease, Scratch, Share};

/// A place that holds the store: transactions on an ordered keyspace, and locks between processes.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Runs `body` in one transaction, and again if that conflicts with another host's.
    async fn transact(self: Arc<Self>, access: Access, body: Body) -> Result<Done>;

    /// Waits until no other process holds the lease with this name, and takes it.
    async fn lock(&self, name: &str) -> Result<Lease>;

    /// See [`LeaseStore::share`](crate::LeaseStore::share).
    async fn share(&self, membership: &mut Option<Lease>) -> Result<Option<Share>>;

    async fn is_served(&self) -> Result<bool>;

    /// Gets exclusive access. Returns `None` if another process is using the store.
    async fn exclusive(&self) -> Result<Option<Lease>>;

    /// Whether a process of another build has the store open.
    async fn has_other_builds(&self) -> Result<bool>;

    /// Whether hosts with other data folders can use the store too.
    fn is_shared(&self) -> bool;

    /// A place for what may be lost, if a transaction would wear this host's own disk.
    fn scratch(&self) -> Option<&Scratch> {
        None
    }

    /// Why the store is not safe in this place.
    fn warning(&self) -> Option<&Problem> {
        None
    }

    /// Erases overwritten and removed data, if the store's files are on this host.
    async fn erase_free_pages(&self) -> Result<()> {
        Ok(())
    }

    /// Releases this host's leases at once, so that no other host waits for them to expire.
    async fn close(&self) {}
}

/// A transaction's result and body, with their types erased. So a backend is compiled once, not
/// once for each of several hundred transactions.
pub type Done = Box<dyn Any + Send>;
pub type Body = Box<dyn Fn(&mut dyn Keyspace) -> Result<Done> + Send>;
