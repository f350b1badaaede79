//! Deletes the documents of a copy that its source no longer has.

use std::collections::HashSet;

use bson::doc;
use eclusa_bson::raw;
use eclusa_bson::raw::Value;
use eclusa_core::message::Effect;
use eclusa_guard::alteration::Pruning;
use eclusa_guard::{Action, Statement, range};

use super::Alterer;
use crate::{Disposition, Failure, of_origin, source_id};

impl Alterer<'_> {
    /// An `_id` is kept only in the same bytes, since a replacement cannot change 1 into 1.0.
    pub(super) async fn prune(&self, pruning: &Pruning) -> Result<Effect, Failure> {
        let origin = self.original.origin.as_deref();
        let keep = HashSet::<_>::from_iter(
            raw::fields(&pruning.keep).map(|(_, id)| (id.kind as u8, id.bytes)),
        );
        let is_extra = |key: &&[u8]| {
            let id = raw::field(key, "_id").filter(|id| source_id(*id, origin).is_some());
            id.is_some_and(|id| !keep.contains(&(id.kind as u8, id.bytes)))
        };
        let mut filter = range::between(pruning.after.as_ref(), pruning.last.as_ref());
        if origin.is_some() {
            filter = doc! { "$and": [filter, of_origin(origin)] };
        }
        let mut cursor = self.writer.stored_documents(filter, Some(doc! { "_id": 1 })).await?;
        let mut deleted = 0;
        while let batch = cursor.next().await.map_err(Failure::blocked)?
            && !batch.is_empty()
        {
            let keys = eclusa_guard::split(&batch).flatten().map(|key| key.as_bytes());
            deleted += self.delete(keys.filter(is_extra)).await?;
        }
        Ok(Effect::Deleted(deleted))
    }

    /// Deletes these documents by their `_id`s, and counts them.
    pub(super) async fn delete(
        &self,
        documents: impl Iterator<Item = &[u8]>,
    ) -> Result<u64, Failure> {
        let statements = Vec::from_iter(documents.filter_map(deletion));
        let mut effects = vec![None; statements.len()];
        self.writer.update_in_lanes(statements.iter().zip(&mut effects).collect()).await?;
        let count = |effect| match effect {
            Effect::Rejected(problem) => Err(Failure::new(problem, Disposition::Blocked)),
            Effect::Deleted(count) => Ok(count),
            _ => Ok(0),
        };
        effects.into_iter().flatten().map(count).sum()
    }
}

fn deletion(document: &[u8]) -> Option<Statement> {
    let filter = raw::equal_to([(&b"_id"[..], raw::field(document, "_id")?)]);
    Statement::parse_as(
        Action::Delete,
        &raw::document([(&b"filter"[..], Value::document(&filter))]),
    )
    .ok()
}
