//! What the store needs from SQLite or a replica set, and how it runs transactions on them.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use async_trait::async_trait;
use eclusa_core::{Fence, Problem, Result, problem};

use crate::header::Header;
use crate::keyspace::{Access, Durability, Keyspace};
use crate::lease::{Lease, Share};
use crate::records::{Record, Tx};

/// A place that holds the store: transactions on an ordered keyspace, and locks between processes.
#[async_trait]
pub(crate) trait Backend: Send + Sync {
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
pub(crate) type Done = Box<dyn Any + Send>;
pub(crate) type Body = Box<dyn Fn(&mut dyn Keyspace) -> Result<Done> + Send>;

/// The body of a transaction on typed records. It may run more than once.
pub(crate) trait Work<T>: Fn(&Tx) -> Result<T> + Send + 'static {}

impl<T, F: Fn(&Tx) -> Result<T> + Send + 'static> Work<T> for F {}

/// Runs transactions on typed records. `Area` decides which operations the handle offers.
pub struct Handle<Area> {
    pub(crate) backend: Arc<dyn Backend>,
    area: PhantomData<Area>,
}

impl<Area> Clone for Handle<Area> {
    fn clone(&self) -> Self {
        Self::new(&self.backend)
    }
}

impl<Area> Handle<Area> {
    pub(crate) fn new(backend: &Arc<dyn Backend>) -> Self {
        Self { backend: backend.clone(), area: PhantomData }
    }

    /// Reads one record, in a transaction of its own.
    pub(crate) async fn fetch<R: Record + Send + 'static>(&self, key: String) -> Result<Option<R>> {
        self.transact(Access::Read, move |tx| tx.get(&key)).await
    }

    pub(crate) async fn read<T: Send + 'static>(&self, work: impl Work<T>) -> Result<T> {
        self.transact(Access::Read, work).await
    }

    pub(crate) async fn write<T: Send + 'static>(
        &self,
        durability: Durability,
        work: impl Work<T>,
    ) -> Result<T> {
        self.write_under(&Fence::NONE, durability, work).await
    }

    /// Fails, and changes nothing, if the fence's lease has been lost.
    pub(crate) async fn write_under<T: Send + 'static>(
        &self,
        fence: &Fence,
        durability: Durability,
        work: impl Work<T>,
    ) -> Result<T> {
        self.transact(Access::Write(durability, fence.clone()), move |tx| {
            Header::expect_writable(tx)?;
            work(tx)
        })
        .await
    }

    pub(crate) async fn transact<T: Send + 'static>(
        &self,
        access: Access,
        work: impl Work<T>,
    ) -> Result<T> {
        let work = move |keyspace: &mut dyn Keyspace| -> Result<Done> {
            Ok(Box::new(Tx::run(keyspace, &work)?))
        };
        let done = self.backend.clone().transact(access, Box::new(work)).await?;
        let mistyped = |_| problem!("internal", cause = "a result of another type");
        Ok(*done.downcast().map_err(mistyped)?)
    }
}
