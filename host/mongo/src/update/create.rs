//! Fills a collection by inserts, which cost the server far less than replacements that create.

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

use super::{BULK_LANE, BULK_LANES, gravest};
use crate::failure::unconfirmed;
use crate::write::{Open, fenced, pass};
use crate::{Database, Disposition, Failure, Target, pace};

const CREATED: Effect = Effect::Updated { matched: 0, modified: 0, upserted: true };

impl Database {
    /// Tries the statements as inserts, if one that succeeds has then done just what the statement
    /// would have. Any other is left without an effect, to be sent as what it is.
    pub(super) async fn create(
        &self,
        target: &Target<'_>,
        open: &mut [Open<'_, Statement>],
        turn: &Arc<KeyedGuard>,
        fence: &Fence,
    ) -> Result<(), Failure> {
        if open.len() < BULK_LANE || !open.iter().all(|(statement, _)| puts_by_id(statement)) {
            return Ok(());
        }
        // Across shards, and on other products, an insert may succeed beside a document with its `_id`.
        let server = self.server().await?;
        if !server.has(Feature::BulkWrite) || server.topology() == Topology::Sharded {
            return Ok(());
        }
        // Inserts have no order, so no key may come twice.
        let are_apart = self.ordering_constraint(target, open).await.is_some_and(|collation| {
            let groups = open.iter().map(|(own, _)| Key::of_statement(own, &collation).group);
            HashSet::<_>::from_iter(groups).len() == open.len()
        });
        if !are_apart {
            return Ok(());
        }
        let lanes = open.chunks_mut(open.len().div_ceil(BULK_LANES).max(BULK_LANE));
        let lanes = Vec::from_iter(lanes.map(|lane| self.create_each(target, lane, turn, fence)));
        gravest(join_all(lanes).await)
    }

    async fn create_each(
        &self,
        target: &Target<'_>,
        lane: &mut [Open<'_, Statement>],
        turn: &Arc<KeyedGuard>,
        fence: &Fence,
    ) -> Result<(), Failure> {
        let batch_size = &self.batch_sizes.of(target.collection).inserts;
        for part in lane.chunks_mut(batch_size.size()) {
            pass(fence)?;
            pace::measure(batch_size, part.len(), self.create_at_once(target, part, turn, fence))
                .await?;
        }
        Ok(())
    }

    async fn create_at_once(
        &self,
        target: &Target<'_>,
        open: &mut [Open<'_, Statement>],
        turn: &Arc<KeyedGuard>,
        fence: &Fence,
    ) -> Result<(), Failure> {
        let documents = Vec::from_iter(open.iter().map(|(own, _)| own.body().to_owned()));
        let turn = turn.clone();
        let concern = self.concern_for(target).await?;
        let sent = self.attempt(|database| {
            let collection = target.within(&database, concern).clone_with_type::<RawDocumentBuf>();
            fenced(fence, async move {
                let _turn = turn;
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
        for (at, (_, effect)) in open.iter_mut().enumerate() {
            **effect = (!failed.contains(&at)).then_some(CREATED);
        }
        Ok(())
    }
}

/// Whether it stores a whole document, whatever is there, under the `_id` that the document has.
fn puts_by_id(statement: &Statement) -> bool {
    let filter = statement.filter().as_bytes();
    let id = raw::field(statement.body().as_bytes(), "_id");
    statement.action() == Action::Replace
        && statement.upsert()
        && statement.newer().is_none()
        && raw::fields(filter).count() == 1
        && id.is_some_and(|id| raw::get(filter, "_id.$eq") == Some(id))
}
