//! Documents that were edited between their read and their post-collect update, and so stay unmarked.
//!
//! A job with a checkpoint has moved past such a document, so it must be told to read it again. A
//! job without one finds it by itself, perhaps before all others, so it leaves it out for a while.

use std::time::Duration;

use eclusa_core::{JobName, Result};
use serde::{Deserialize, Serialize};

use crate::keyspace::{Durability, Order};
use crate::records::{ANY_RANK, Record, Tx, Walk};
use crate::{CheckpointId, CheckpointStore, digest, millis, now};

/// The longest that edited documents wait behind a backlog that does not end.
const LONGEST_DEFERRAL: Duration = Duration::from_secs(60);

/// The most bytes of their keys. Each query must name them all.
const MOST_DEFERRED: usize = 1 << 20;

/// A document that the next run of a job with a checkpoint reads again.
#[derive(Serialize, Deserialize)]
struct Edited {
    /// The key of that checkpoint.
    checkpoint: String,
    #[serde(with = "hex")]
    key: Vec<u8>,
    at: i64,
}

/// The documents that a job without one leaves out while others wait.
#[derive(Serialize, Deserialize)]
struct Deferred {
    /// Back to back.
    #[serde(with = "hex")]
    keys: Vec<u8>,
    since: i64,
}

impl Record for Edited {
    const KIND: &str = "edited";

    fn lists(&self) -> Vec<(String, i64)> {
        vec![(self.checkpoint.clone(), self.at)]
    }
}

impl Record for Deferred {
    const KIND: &str = "deferred";
}

impl CheckpointStore {
    /// The keys of up to `most` documents to read again, those that have waited longest first.
    pub async fn edited(&self, checkpoint_id: &CheckpointId, most: usize) -> Result<Vec<Vec<u8>>> {
        let list = checkpoint_id.key();
        self.db
            .read(move |tx: &Tx| {
                let rows = tx.listed::<Edited>(&list, ANY_RANK, Order::Ascending).records();
                rows.take(most).map(|row| Ok(row?.key)).collect()
            })
            .await
    }

    /// The keys of the documents to leave out, back to back.
    pub async fn deferred(&self, job: &JobName) -> Result<Vec<u8>> {
        let name = format!("{job} ");
        let deferred = self.db.read(move |tx: &Tx| tx.get::<Deferred>(&name)).await?;
        Ok(deferred.map(|deferred| deferred.keys).unwrap_or_default())
    }

    /// Adds to those documents while the job `has_backlog`, and otherwise lets them all be read again.
    pub async fn defer(&self, job: &JobName, keys: Vec<u8>, has_backlog: bool) -> Result<()> {
        let name = format!("{job} ");
        self.db
            .write(Durability::Buffered, move |tx: &Tx| {
                let mut deferred =
                    tx.get(&name)?.unwrap_or(Deferred { keys: Vec::new(), since: now() });
                deferred.keys.extend(&keys);
                let is_recent = (now() - deferred.since).abs() < millis(LONGEST_DEFERRAL);
                match has_backlog && is_recent && deferred.keys.len() <= MOST_DEFERRED {
                    true => tx.put(&name, &deferred),
                    false => tx.remove::<Deferred>(&name),
                }
            })
            .await
    }
}

pub(crate) fn insert(tx: &Tx, checkpoint_id: &CheckpointId, key: &[u8]) -> Result<()> {
    tx.put(
        &name(checkpoint_id, key),
        &Edited { checkpoint: checkpoint_id.key(), key: key.into(), at: now() },
    )
}

pub(crate) fn remove(tx: &Tx, checkpoint_id: &CheckpointId, key: &[u8]) -> Result<()> {
    tx.remove::<Edited>(&name(checkpoint_id, key))
}

/// Removes the records of the jobs, or of the checkpoint, whose keys start with `prefix`.
pub(crate) fn forget(tx: &Tx, prefix: &str) -> Result<()> {
    tx.under::<Deferred>(prefix).try_for_each(|found| tx.remove::<Deferred>(&found?.0))?;
    tx.under::<Edited>(prefix).try_for_each(|found| tx.remove::<Edited>(&found?.0))
}

fn name(checkpoint_id: &CheckpointId, key: &[u8]) -> String {
    format!("{} {}", checkpoint_id.key(), digest(&hex::encode(key)))
}
