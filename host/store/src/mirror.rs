//! What a database mirror has made in its copy, and the collections that it must copy again.
//! Both belong to the id of its delivery.

use std::collections::{BTreeMap, BTreeSet};

use eclusa_core::{Fence, JobId, Result};
use eclusa_keyspace::Durability;
use serde::{Deserialize, Serialize};

use crate::records::{Record, Tx};
use crate::{AuditEvent, CheckpointStore, job_prefix};

/// A collection or a view that the mirror has defined.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CopiedCollection {
    pub name: String,
    /// The destination and the origin that the rest is true for.
    pub place: String,
    /// What last had the name there. `None` after the mirror has dropped it, or has seen its loss.
    pub identity: Option<String>,
    pub is_capped: bool,
    /// The options that only a new collection can get, in BSON. It is empty if there are none.
    #[serde(with = "hex")]
    pub fixed_options: Vec<u8>,
    /// The indexes that the mirror has made, and so may drop.
    pub indexes: BTreeSet<String>,
}

/// By collection, the numbers of its last loss and its last reset. They come from one sequence.
#[derive(Default, Serialize, Deserialize)]
pub struct CopyRequests(pub BTreeMap<String, CopyRequest>);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct CopyRequest {
    pub lost: i64,
    pub reset: i64,
}

impl Record for CopiedCollection {
    const KIND: &str = "copied";
}

impl Record for CopyRequests {
    const KIND: &str = "copy-requests";
}

impl CheckpointStore {
    pub async fn copied_collection(
        &self,
        job: &JobId,
        name: &str,
    ) -> Result<Option<CopiedCollection>> {
        self.fetch(job_prefix(job) + name).await
    }

    pub async fn copied_collections(&self, job: &JobId) -> Result<Vec<CopiedCollection>> {
        let prefix = job_prefix(job);
        self.read(move |tx| tx.all(&prefix)).await
    }

    pub async fn copy_requests(&self, job: &JobId) -> Result<CopyRequests> {
        Ok(self.fetch(job_prefix(job)).await?.unwrap_or_default())
    }

    /// Records a loss too, if another collection has taken the name.
    pub async fn save_copied_collection(
        &self,
        job: &JobId,
        copied: CopiedCollection,
    ) -> Result<()> {
        let job = job.clone();
        self.write(Durability::Buffered, move |tx| {
            let key = job_prefix(&job) + &copied.name;
            let former = tx.get::<CopiedCollection>(&key)?.filter(|it| it.place == copied.place);
            let identities = former.and_then(|it| it.identity).zip(copied.identity.clone());
            if identities.is_some_and(|(was, is)| was != is) {
                request(tx, &job, &copied.name, |request| &mut request.lost)?;
            }
            tx.put(&key, &copied)
        })
        .await
    }

    /// Records that a collection is gone from the copy, unless the mirror has changed it since `seen`.
    pub async fn record_loss(&self, job: &JobId, seen: CopiedCollection) -> Result<()> {
        let job = job.clone();
        self.write(Durability::Buffered, move |tx| {
            let key = job_prefix(&job) + &seen.name;
            if tx.get(&key)?.as_ref() != Some(&seen) {
                return Ok(());
            }
            request(tx, &job, &seen.name, |request| &mut request.lost)?;
            tx.put(&key, &CopiedCollection { identity: None, ..seen.clone() })
        })
        .await
    }

    pub async fn request_reset(
        &self,
        job: &JobId,
        name: &str,
        audit_event: AuditEvent,
    ) -> Result<()> {
        let (job, name) = (job.clone(), name.to_owned());
        self.write_audited(audit_event, &Fence::NONE, move |tx| {
            request(tx, &job, &name, |it| &mut it.reset)
        })
        .await
    }
}

fn request(tx: &Tx, job: &JobId, name: &str, kind: fn(&mut CopyRequest) -> &mut i64) -> Result<()> {
    let key = job_prefix(job);
    let mut requests = tx.get_or_default::<CopyRequests>(&key)?;
    let last = requests.0.values().map(|request| request.lost.max(request.reset)).max();
    *kind(requests.0.entry(name.into()).or_default()) = last.unwrap_or(0) + 1;
    tx.put(&key, &requests)
}

pub(crate) fn forget(tx: &Tx, job: &JobId) -> Result<()> {
    tx.remove::<CopyRequests>(&job_prefix(job))?;
    tx.remove_under::<CopiedCollection>(&job_prefix(job))
}
