//! Documents that stay unmarked, because they were edited before their post-collect update.
//!
//! A job with a checkpoint has moved past such a document, so it must be told to read it again. A
//! job without a checkpoint finds it again, perhaps before all others, so it defers the document.

use std::time::Duration;

use eclusa_core::{JobId, Result};
use serde::{Deserialize, Serialize};

use crate::records::{Record, Tx, Walk};
use crate::{CheckpointId, CheckpointStore, digest, job_prefix, millis, now};
use eclusa_keyspace::{Durability, Order};

/// The longest that edited documents wait behind a backlog that does not end.
const LONGEST_DEFERRAL: Duration = Duration::from_secs(60);

/// The most bytes of deferred keys, since each query must list them all.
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

/// The documents that a job without a checkpoint skips while other documents wait.
#[derive(Serialize, Deserialize)]
struct Deferred {
    /// The keys, concatenated.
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
        self.read(move |tx| {
            let rows = tx.list::<Edited>(&list, Order::Ascending).records();
            rows.take(most).map(|row| Ok(row?.key)).collect()
        })
        .await
    }

    /// The concatenated keys of the documents to skip.
    pub async fn deferred(&self, job: &JobId) -> Result<Vec<u8>> {
        let deferred = self.fetch::<Deferred>(job_prefix(job)).await?;
        Ok(deferred.map(|deferred| deferred.keys).unwrap_or_default())
    }

    /// Defers these documents too if the job `has_backlog`. Otherwise ends all its deferrals.
    pub async fn defer(&self, job: &JobId, keys: Vec<u8>, has_backlog: bool) -> Result<()> {
        let name = job_prefix(job);
        self.write(Durability::Buffered, move |tx| {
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
    let edited = Edited { checkpoint: checkpoint_id.key(), key: key.into(), at: now() };
    tx.put(&name(checkpoint_id, key), &edited)
}

pub(crate) fn remove(tx: &Tx, checkpoint_id: &CheckpointId, key: &[u8]) -> Result<()> {
    tx.remove::<Edited>(&name(checkpoint_id, key))
}

pub(crate) fn copy(tx: &Tx, from: &CheckpointId, to: &CheckpointId) -> Result<()> {
    tx.all::<Edited>(&from.key())?.iter().try_for_each(|edited| insert(tx, to, &edited.key))
}

/// Removes the records of the job, or of the checkpoint, whose keys start with `prefix`.
pub(crate) fn forget(tx: &Tx, prefix: &str) -> Result<()> {
    tx.remove_under::<Deferred>(prefix)?;
    tx.remove_under::<Edited>(prefix)
}

fn name(checkpoint_id: &CheckpointId, key: &[u8]) -> String {
    format!("{} {}", checkpoint_id.key(), digest(&hex::encode(key)))
}
