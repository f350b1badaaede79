//! Fills a collection with inserts, which cost the server far less than upserts.

use std::collections::HashSet;

use eclusa_bson::raw;
use eclusa_core::key::Key;
use eclusa_core::message::Effect;
use eclusa_core::server::{Feature, Topology};
use eclusa_guard::{Action, Statement};
use futures_util::future::join_all;

use super::{BULK_LANE, BULK_LANES, exact, worst_failure};
use crate::write::Pending;
use crate::writer::Writer;
use crate::{Failure, batching};

const CREATED: Effect = Effect::Updated { matched: 0, modified: 0, upserted: true };

impl Writer<'_> {
    /// Tries the statements as inserts, if a successful insert would do exactly the same. A
    /// statement whose insert fails gets no effect, and is later sent unchanged.
    pub(super) async fn create(
        &self,
        writes: &mut [Pending<'_, Statement>],
    ) -> Result<(), Failure> {
        if writes.len() < BULK_LANE
            || !writes.iter().all(|(statement, _)| is_upsert_by_id(statement))
        {
            return Ok(());
        }
        // Across shards, and on other products, an insert may succeed with a duplicate `_id`.
        let server = self.database.server().await?;
        if !server.has(Feature::BulkWrite) || server.topology() == Topology::Sharded {
            return Ok(());
        }
        // Inserts have no order, so no key may come twice.
        let Some(collation) = self.ordering_constraint(writes).await else { return Ok(()) };
        let keys = writes.iter().map(|(statement, _)| Key::of_statement(statement, &collation));
        if HashSet::<_>::from_iter(keys.map(|key| key.group)).len() < writes.len() {
            return Ok(());
        }
        let lanes = writes.chunks_mut(writes.len().div_ceil(BULK_LANES).max(BULK_LANE));
        let lanes = Vec::from_iter(lanes.map(|lane| self.create_each(lane)));
        worst_failure(join_all(lanes).await)
    }

    async fn create_each(&self, lane: &mut [Pending<'_, Statement>]) -> Result<(), Failure> {
        let batch_size = &self.batch_sizes().inserts;
        for part in lane.chunks_mut(batch_size.size()) {
            self.check_fence()?;
            batching::measure(batch_size, part.len(), self.create_batch(part)).await?;
        }
        Ok(())
    }

    async fn create_batch(&self, writes: &mut [Pending<'_, Statement>]) -> Result<(), Failure> {
        let fits = |(statement, _): &&mut Pending<Statement>| exact::survives_insert(statement);
        let mut writes = Vec::from_iter(writes.iter_mut().filter(fits));
        if writes.is_empty() {
            return Ok(());
        }
        let documents = writes.iter().map(|(statement, _)| statement.body().to_owned()).collect();
        let failed: HashSet<_> = match self.insert_many(documents).await {
            Err(failure) if failure.may_blame_content() => return Ok(()),
            errors => errors?.iter().map(|error| error.index).collect(),
        };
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
