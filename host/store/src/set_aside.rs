//! The documents that a collector could not hand over, and skipped.

use eclusa_core::extended_json::show_key;
use eclusa_core::{JobId, JobName, Problem, Result, problem};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::serde_as;

use crate::form::AsProblem;
use crate::records::{Record, Tx, Walk};
use crate::{
    AuditEvent, CheckpointId, CheckpointStore, JobRevision, digest, job_prefix, now, time,
};
use eclusa_keyspace::Order;

/// The limit for one job. So many documents mean that the job is wrong, not the documents. Also, a
/// job that marks must list each of them in every query.
pub const MAX_SET_ASIDE: usize = 20_000;

/// A document that a collector could not hand over.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct SetAside {
    /// Its `_id` and any shard key, by path, in Extended JSON.
    #[cfg_attr(feature = "utoipa", schema(value_type = Object))]
    pub key: Value,
    /// The parameters of the run that set it aside.
    #[cfg_attr(feature = "utoipa", schema(value_type = Object))]
    pub parameters: Value,
    /// What is wrong with it.
    pub problem: Problem,
    /// When it was last set aside.
    #[cfg_attr(feature = "utoipa", schema(value_type = String, format = DateTime))]
    pub at: Timestamp,
    /// Whether the next run with those parameters will try it again.
    pub recalled: bool,
}

#[serde_as]
#[derive(Clone, Serialize, Deserialize)]
pub struct SetAsideRow {
    job: String,
    parameters: String,
    pub collection: String,
    #[serde(with = "hex")]
    pub key: Vec<u8>,
    /// Data that only the plugin reads.
    #[serde(with = "hex")]
    pub note: Vec<u8>,
    #[serde_as(as = "AsProblem")]
    pub problem: Problem,
    at: i64,
    pub recalled: bool,
}

/// How many rows a job has.
#[derive(Default, Serialize, Deserialize)]
struct Count(usize);

/// What a commit does to a job's rows.
#[derive(Default)]
pub struct SetAsideChange {
    pub removed: Vec<SetAsideRow>,
    pub added: Vec<SetAsideRow>,
}

impl Record for SetAsideRow {
    const KIND: &str = "set-aside";

    fn lists(&self) -> Vec<(String, i64)> {
        Vec::from_iter(self.recalled.then(|| (recalled_list(&self.job, &self.parameters), self.at)))
    }
}

impl Record for Count {
    const KIND: &str = "set-aside-count";
}

impl SetAsideRow {
    pub fn new(
        checkpoint_id: &CheckpointId,
        collection: &str,
        key: Vec<u8>,
        note: Vec<u8>,
        problem: Problem,
    ) -> Self {
        Self {
            job: checkpoint_id.job.to_string(),
            parameters: checkpoint_id.parameters.clone(),
            collection: collection.to_owned(),
            key,
            note,
            problem,
            at: now(),
            recalled: false,
        }
    }

    pub fn is_of(&self, checkpoint_id: &CheckpointId) -> bool {
        self.parameters == checkpoint_id.parameters
    }

    /// The row's key. A document that is set aside again gets the same key.
    pub fn name(&self) -> String {
        let key = hex::encode(&self.key);
        let note = hex::encode(&self.note);
        let identity = format!("{key} {note} {} {}", digest(&self.parameters), self.collection);
        format!("{} {}", self.job, digest(&identity))
    }

    pub fn show(self) -> SetAside {
        SetAside {
            key: show_key(&self.key),
            parameters: serde_json::from_str(&self.parameters).unwrap_or_default(),
            problem: self.problem,
            at: time(self.at),
            recalled: self.recalled,
        }
    }
}

impl SetAsideChange {
    pub fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.added.is_empty()
    }

    pub(crate) fn apply(
        &self,
        tx: &Tx,
        JobRevision { queue, name, .. }: &JobRevision,
    ) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let job = &queue.id;
        let Count(mut count) = tx.get_or_default(&job_prefix(job))?;
        let is_stored =
            |name: &str| tx.get::<SetAsideRow>(name).map(|row| usize::from(row.is_some()));
        for name in self.removed.iter().map(SetAsideRow::name) {
            count = count.saturating_sub(is_stored(&name)?);
            tx.remove::<SetAsideRow>(&name)?;
        }
        for row in &self.added {
            count += 1 - is_stored(&row.name())?;
            tx.put(&row.name(), row)?;
        }
        if count > MAX_SET_ASIDE {
            return Err(too_many(name));
        }
        tx.put(&job_prefix(job), &Count(count))
    }
}

impl CheckpointStore {
    /// How many documents a job has set aside, and up to `most` of them.
    pub async fn set_aside(&self, job: &JobId, most: usize) -> Result<(usize, Vec<SetAsideRow>)> {
        let job = job.clone();
        self.read(move |tx| first(tx, &job, most)).await
    }

    /// Up to `most` set-aside documents of this collection that the operator has recalled.
    pub async fn recalled(
        &self,
        checkpoint_id: &CheckpointId,
        collection: &str,
        most: usize,
    ) -> Result<Vec<SetAsideRow>> {
        let list = recalled_list(&checkpoint_id.job.to_string(), &checkpoint_id.parameters);
        let collection = collection.to_owned();
        self.read(move |tx| {
            let rows = tx.list::<SetAsideRow>(&list, Order::Ascending).records();
            let matching =
                rows.filter(|row| !row.as_ref().is_ok_and(|row| row.collection != collection));
            matching.take(most).collect()
        })
        .await
    }

    /// Makes the next runs try all set-aside documents again, and returns their number.
    pub async fn recall_set_aside(&self, job: &JobId, audit_event: AuditEvent) -> Result<u64> {
        let job = job.clone();
        self.write_counted(audit_event, move |tx| recall(tx, &job)).await
    }

    /// Forgets all set-aside documents, and returns their number.
    pub async fn discard_set_aside(&self, job: &JobId, audit_event: AuditEvent) -> Result<u64> {
        let prefix = job_prefix(job);
        self.write_counted(audit_event, move |tx| forget(tx, &prefix)).await
    }
}

pub fn too_many(job: &JobName) -> Problem {
    problem!("document_set_aside-many", job = job, count = MAX_SET_ASIDE)
}

pub(crate) fn recall(tx: &Tx, job: &JobId) -> Result<u64> {
    let recall = |found: Result<(String, SetAsideRow)>| {
        let (name, row) = found?;
        tx.put(&name, &SetAsideRow { recalled: true, ..row }).map(|()| 1)
    };
    tx.under(&job_prefix(job)).map(recall).sum()
}

/// Makes the rows of one checkpoint belong to another.
pub(crate) fn follow_checkpoint(tx: &Tx, from: &CheckpointId, to: &CheckpointId) -> Result<()> {
    let rows = tx.all::<SetAsideRow>(&job_prefix(&from.job))?;
    for row in rows.into_iter().filter(|row| row.is_of(from)) {
        tx.remove::<SetAsideRow>(&row.name())?;
        let row = SetAsideRow { parameters: to.parameters.clone(), ..row };
        tx.put(&row.name(), &row)?;
    }
    Ok(())
}

/// Removes the rows of the job with this prefix, and counts them.
pub(crate) fn forget(tx: &Tx, prefix: &str) -> Result<u64> {
    tx.remove_under::<Count>(prefix)?;
    Ok(tx.remove_each(tx.under::<SetAsideRow>(prefix))? as u64)
}

fn recalled_list(job: &str, parameters: &str) -> String {
    format!("recalled {job} {}", digest(parameters))
}

/// How many documents a job has set aside, and up to `most` of them.
pub(crate) fn first(tx: &Tx, job: &JobId, most: usize) -> Result<(usize, Vec<SetAsideRow>)> {
    let prefix = job_prefix(job);
    let Count(count) = tx.get_or_default(&prefix)?;
    let rows = tx.under(&prefix).records().take(most.min(count));
    Ok((count, rows.collect::<Result<_>>()?))
}
