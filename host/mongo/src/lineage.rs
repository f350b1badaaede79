//! Whether a collection still holds the data that a checkpoint was committed for.

use bson::{Bson, Document, Timestamp, doc};
use eclusa_core::Result;
use eclusa_core::lineage::Lineage;

use crate::recent::unless_refused;
use crate::{Failure, ReadSession};

#[derive(Clone, Copy, PartialEq)]
pub enum Replacement {
    /// Another collection with the same name.
    Collection,
    /// An older copy of the replica set.
    Restored,
}

impl ReadSession {
    /// The lineage of the current data, and what has replaced the `former` data, if anything.
    pub async fn lineage(
        &self,
        collection: &str,
        former: &Lineage,
    ) -> Result<(Lineage, Option<Replacement>)> {
        let hello = self.hello().await?;
        let mut lineage = Lineage {
            collection: self.layout(collection).await?.id,
            // An increment of 0 lies between two entries of the oplog.
            written_at: hello.majority_time().filter(|at| at.increment > 0).map(|at| at.time),
            primary: hello.primary,
            last_event: former.last_event,
        };
        let differ = |a: &Option<String>, b: &Option<String>| a.is_some() && b.is_some() && a != b;
        // A restore needs a restart, so the oplog is read only after a restart or an election.
        let replacement = if differ(&former.primary, &lineage.primary)
            && self.has_lost(collection, former).await?
        {
            Some(Replacement::Restored)
        } else {
            differ(&former.collection, &lineage.collection).then_some(Replacement::Collection)
        };
        lineage.last_event.take_if(|_| replacement.is_some());
        lineage.collection = lineage.collection.or_else(|| former.collection.clone());
        Ok((lineage, replacement))
    }

    /// Whether the collection of this lineage has been replaced by another.
    pub async fn is_superseded(&self, collection: &str, lineage: &Lineage) -> Result<bool> {
        let Some(former) = &lineage.collection else { return Ok(false) };
        Ok(self.database.collection_id(collection).await?.is_some_and(|id| id != *former))
    }

    /// Whether the oplog lacks a write that it once had, although it reaches back that far.
    async fn has_lost(&self, collection: &str, former: &Lineage) -> Result<bool> {
        if let Some(second) = former.written_at
            && unless_refused(self.lacks_second(second).await)? == Some(true)
        {
            return Ok(true);
        }
        // Few users may read the oplog, but a user who may watch can read the last event again.
        let Some((time, increment)) = former.last_event else { return Ok(false) };
        let at = Timestamp { time, increment };
        let mut options = self.database.stream_options(collection);
        options.insert("startAtOperationTime", at);
        let stages =
            vec![doc! { "$changeStream": options }, doc! { "$project": { "clusterTime": 1 } }];
        let events = unless_refused(self.first_events(collection, stages, 1).await)?;
        let is_other = |event: &Document| event.get("clusterTime") != Some(&at.into());
        Ok(events.is_some_and(|(events, _)| events.first().is_none_or(is_other)))
    }

    /// Whether the oplog has no entry in this second. `None` if it does not reach back that far.
    async fn lacks_second(&self, time: u32) -> Result<Option<bool>, Failure> {
        let first_entry = async |filter: Document| {
            let projection = doc! { "ts": 1, "op": 1, "o.msg": 1 };
            let find = doc! { "find": "oplog.rs", "filter": filter, "projection": projection, "limit": 1, "singleBatch": true };
            let reply = self.database.run(|database| async move {
                database.client().database("local").run_command(find).await
            });
            Ok::<_, Failure>(crate::layout::first_result(&reply.await?).cloned())
        };
        let second = |entry: &Document| entry.get_timestamp("ts").map_or(0, |at| at.time);
        let next = first_entry(doc! { "ts": { "$gte": Timestamp { time, increment: 0 } } }).await?;
        if next.is_some_and(|entry| second(&entry) == time) {
            return Ok(Some(false));
        }
        let starts_set = |entry: &Document| {
            entry
                .get_document("o")
                .is_ok_and(|note| note.get("msg") == Some(&Bson::from("initiating set")))
        };
        let oldest = first_entry(Document::new()).await?;
        Ok(oldest.filter(|entry| second(entry) < time || starts_set(entry)).map(|_| true))
    }
}
