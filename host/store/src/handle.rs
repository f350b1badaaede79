//! Runs transactions on typed records, on either backend.

use std::marker::PhantomData;
use std::sync::Arc;

use eclusa_core::{Fence, Result, problem};
use eclusa_keyspace::{Access, Backend, Done, Durability, Keyspace};

use crate::header::Header;
use crate::records::{Record, Tx};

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
