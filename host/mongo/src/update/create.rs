//! Fills a collection with inserts, which cost the server far less than upserts.

use std::collections::HashSet;
use std::sync::Arc;

use bson::RawDocumentBuf;
use eclusa_bson::raw;
use eclusa_core::Fence;
use eclusa_core::key::Key;
use eclusa_core::keyed_mutex::KeyedGuard;
use eclusa_core::message::Effect;
use eclusa_core::server::{Feature, Topology};
use eclusa_guard::{Action, Statement};
use futures_util::future::join_all;
use mongodb::error::ErrorKind;

use super::{BULK_LANE, BULK_LANES, worst_failure};
use crate::failure::unconfirmed;
use crate::write::{Pending, check_fence, fenced};
use crate::{Database, Disposition, Failure, Target, batching};

const CREATED: Effect = Effect::Updated { matched: 0, modified: 0, upserted: true };

impl Database {
    /// Tries the statements as inserts, if a successful insert would do exactly the same. A
    /// statement whose insert fails gets no effect, and is later sent unchanged.
    pub(super) async fn create(
        &self,
        target: &Target<'_>,
        writes: &mut [Pending<'_, Statement>],
        lock: &Arc<KeyedGuard>,
        fence: &Fence,
    ) -> Result<(), Failure> {
        if writes.len() < BULK_LANE
            || !writes.iter().all(|(statement, _)| is_upsert_by_id(statement))
        {
            return Ok(());
        }
        // Across shards, and on other products, an insert may succeed with a duplicate `_id`.
        let server = self.server().await?;
        if !server.has(Feature::BulkWrite) || server.topology() == Topology::Sharded {
            return Ok(());
        }
        // Inserts have no order, so no key may come twice.
        let are_distinct =
            self.ordering_constraint(target, writes).await.is_some_and(|collation| {
                let groups = writes
                    .iter()
                    .map(|(statement, _)| Key::of_statement(statement, &collation).group);
                HashSet::<_>::from_iter(groups).len() == writes.len()
            });
        if !are_distinct {
            return Ok(());
        }
        let lanes = writes.chunks_mut(writes.len().div_ceil(BULK_LANES).max(BULK_LANE));
        let lanes = Vec::from_iter(lanes.map(|lane| self.create_each(target, lane, lock, fence)));
        worst_failure(join_all(lanes).await)
    }

    async fn create_each(
        &self,
        target: &Target<'_>,
        lane: &mut [Pending<'_, Statement>],
        lock: &Arc<KeyedGuard>,
        fence: &Fence,
    ) -> Result<(), Failure> {
        let batch_size = &self.batch_sizes.of(target.collection).inserts;
        for part in lane.chunks_mut(batch_size.size()) {
            check_fence(fence)?;
            batching::measure(batch_size, part.len(), self.create_batch(target, part, lock, fence))
                .await?;
        }
        Ok(())
    }

    async fn create_batch(
        &self,
        target: &Target<'_>,
        writes: &mut [Pending<'_, Statement>],
        lock: &Arc<KeyedGuard>,
        fence: &Fence,
    ) -> Result<(), Failure> {
        let documents =
            Vec::from_iter(writes.iter().map(|(statement, _)| statement.body().to_owned()));
        let lock = lock.clone();
        let concern = self.concern_for(target).await?;
        let sent = self.attempt(|database| {
            let collection = target.within(&database, concern).clone_with_type::<RawDocumentBuf>();
            fenced(fence, async move {
                let _lock = lock;
                collection.insert_many(documents).ordered(false).await.map(drop)
            })
        });
        let mut failed = HashSet::new();
        if let Err(error) = sent.await? {
            let ErrorKind::InsertMany(errors) = &*error.kind else {
                return match self.explain(&error) {
                    Failure {
                        disposition: Disposition::Refused | Disposition::Unexplained,
                        ..
                    } => Ok(()),
                    failure => Err(failure),
                };
            };
            if let Some(error) = &errors.write_concern_error {
                return Err(unconfirmed(&error.message));
            }
            failed.extend(errors.write_errors.iter().flatten().map(|error| error.index));
        }
        for (at, (_, effect)) in writes.iter_mut().enumerate() {
            **effect = (!failed.contains(&at)).then_some(CREATED);
        }
        Ok(())
    }
}

/// Whether the statement is an unconditional upsert of a whole document by its `_id`.
fn is_upsert_by_id(statement: &Statement) -> bool {
    let filter = statement.filter().as_bytes();
    let id = raw::field(statement.body().as_bytes(), "_id");
    statement.action() == Action::Replace
        && statement.upsert()
        && statement.newer().is_none()
        && raw::fields(filter).count() == 1
        && id.is_some_and(|id| raw::get(filter, "_id.$eq") == Some(id))
}
