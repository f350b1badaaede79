//! Marks: post-collect updates that the server has not done yet. A mark is *owed* from its run's
//! commit, or from the end of its [wait](crate::waiting), until it is done. It is *parked* if the
//! server refuses it permanently.

use std::collections::HashSet;

use eclusa_core::extended_json::show_key;
use eclusa_core::fingerprint::Fingerprint;
use eclusa_core::marks::Marks;
use eclusa_core::{Fence, JobId, Problem, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::serde_as;

use crate::form::{AsMarks, AsProblem};
use crate::records::{Record, Tx, Walk};
use crate::{AuditEvent, CheckpointId, CheckpointStore, edited, health, job_prefix, waiting};
use eclusa_keyspace::{Durability, Order};

/// The most parked documents that a status shows.
const SHOWN: usize = 20;

/// The list of the jobs that owe marks.
const OWING: &str = "owing";

/// A document that was handed over but could not be marked. It is not read again.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Parked {
    /// Its `_id`, in Extended JSON.
    #[cfg_attr(feature = "utoipa", schema(value_type = Value))]
    pub id: Value,
    /// Its `_id` with any shard key and version, by path.
    #[cfg_attr(feature = "utoipa", schema(value_type = Object))]
    pub key: Value,
    /// Why the server refused the update, or the dead message that it waits for.
    pub problem: Problem,
}

/// All of a job's marks that are not done.
pub struct Outstanding {
    /// The marks that are owed, or that the server refused.
    pub due: Vec<Marks>,
    pub waiting: Vec<Marks>,
}

/// A job's documents that were handed over and are not yet marked.
pub struct Unmarked {
    pub waiting: u64,
    pub owed: u64,
    /// Refused by the server, or waiting for a dead message.
    pub parked: u64,
    pub first_parked: Vec<Parked>,
}

impl Parked {
    pub(crate) fn new(key: &[u8], problem: Problem) -> Self {
        let key = show_key(&Fingerprint::strip(key));
        Self { id: key["_id"].clone(), key, problem }
    }
}

/// Stored marks. The key is `job owed number`, or `job parked number` for a single document that
/// the server refused.
#[serde_as]
#[derive(Serialize, Deserialize)]
struct Row {
    #[serde(rename = "debt")]
    #[serde_as(as = "AsMarks")]
    marks: Marks,
    #[serde_as(as = "Option<AsProblem>")]
    refusal: Option<Problem>,
}

/// A job's counts of documents, and the number of its last row.
#[derive(Default, Serialize, Deserialize)]
struct Sums {
    owed: u64,
    parked: u64,
    last: u64,
}

impl Record for Row {
    const KIND: &str = "debt";
}

impl Record for Sums {
    const KIND: &str = "debts";

    fn lists(&self) -> Vec<(String, i64)> {
        Vec::from_iter((self.owed > 0).then(|| (OWING.into(), 0)))
    }
}

impl Row {
    fn parked(self) -> Option<Parked> {
        Some(Parked::new(self.marks.keys().next()?, self.refusal?))
    }

    /// Adds the row's documents to the job's sums, or subtracts them if `sign` is -1.
    fn adjust_sums(&self, tx: &Tx, job: &JobId, sign: i64) -> Result<Sums> {
        let mut sums: Sums = tx.get_or_default(&job.to_string())?;
        let sum = if self.refusal.is_some() { &mut sums.parked } else { &mut sums.owed };
        *sum = sum.saturating_add_signed(sign * self.marks.keys().count() as i64);
        sums.last += 1;
        tx.put(&job.to_string(), &sums).map(|()| sums)
    }
}

impl CheckpointStore {
    /// The collectors that owe marks.
    pub async fn owing(&self) -> Result<HashSet<JobId>> {
        self.read(|tx| {
            tx.list::<Sums>(OWING, Order::Ascending).map(|found| Ok(found?.0.into())).collect()
        })
        .await
    }

    /// The oldest marks that are owed, and the name of their row.
    pub async fn next_marks(&self, job: &JobId) -> Result<Option<(String, Marks)>> {
        let owed = format!("{job} owed");
        let found = self.read(move |tx| tx.under::<Row>(&owed).next().transpose()).await?;
        Ok(found.map(|(name, row)| (name, row.marks)))
    }

    /// Removes a row of owed marks, parks the `refused` marks, and records that the `edited`
    /// documents must be read again.
    pub async fn finish_marks(
        &self,
        job: &JobId,
        name: String,
        refused: Vec<(Marks, Problem)>,
        edited: Marks,
        fence: &Fence,
    ) -> Result<()> {
        let job = job.clone();
        self.write_under(fence, Durability::Synced, move |tx| {
            take(tx, &job, &name)?;
            edited.keys().try_for_each(|key| recollect(&edited, tx, &job, key))?;
            refused.iter().try_for_each(|(marks, problem)| insert(tx, &job, marks, Some(problem)))
        })
        .await
    }

    pub async fn marks(&self, job: &JobId) -> Result<Outstanding> {
        let job = job.clone();
        self.read(move |tx| {
            let due = tx.all::<Row>(&job_prefix(&job))?.into_iter().map(|row| row.marks).collect();
            Ok(Outstanding { due, waiting: waiting::all(tx, &job)? })
        })
        .await
    }

    pub async fn unmarked(&self, job: &JobId) -> Result<Unmarked> {
        let job = job.clone();
        self.read(move |tx| unmarked(tx, &job)).await
    }

    /// Makes the parked marks owed again, and counts them.
    pub async fn retry_parked(&self, job: &JobId, audit_event: AuditEvent) -> Result<u64> {
        let job = job.clone();
        self.write_counted(audit_event, move |tx| {
            let parked = take(tx, &job, &format!("{job} parked"))?;
            parked.iter().try_for_each(|marks| insert(tx, &job, marks, None))?;
            Ok(parked.len() as u64)
        })
        .await
    }

    /// Forgets the owed and the parked marks, and counts them.
    pub async fn discard_marks(&self, job: &JobId, audit_event: AuditEvent) -> Result<u64> {
        let job = job.clone();
        self.write_counted(audit_event, move |tx| {
            health::invalidate(tx, &job)?;
            Ok(take(tx, &job, &job_prefix(&job))?.iter().flat_map(Marks::keys).count() as u64)
        })
        .await
    }
}

pub(crate) fn insert(tx: &Tx, job: &JobId, marks: &Marks, refusal: Option<&Problem>) -> Result<()> {
    let row = Row { marks: marks.clone(), refusal: refusal.cloned() };
    let number = row.adjust_sums(tx, job, 1)?.last;
    let state = refusal.map_or("owed", |_| "parked");
    tx.insert(&format!("{job} {state} {number:019}"), &row)
}

/// Removes the rows whose names start with `prefix`.
fn take(tx: &Tx, job: &JobId, prefix: &str) -> Result<Vec<Marks>> {
    let remove = |found: Result<(String, Row)>| {
        let (name, row) = found?;
        row.adjust_sums(tx, job, -1)?;
        tx.remove::<Row>(&name).map(|()| row.marks)
    };
    tx.under(prefix).map(remove).collect()
}

/// Makes the marks that were committed with one checkpoint belong to another.
pub(crate) fn follow_checkpoint(tx: &Tx, from: &CheckpointId, to: &CheckpointId) -> Result<()> {
    let follow = |marks: &mut Marks| {
        if marks.parameters.as_ref() == Some(&from.parameters) {
            marks.parameters = Some(to.parameters.clone());
        }
    };
    for found in tx.under::<Row>(&job_prefix(&from.job)) {
        let (key, mut row) = found?;
        follow(&mut row.marks);
        tx.put(&key, &row)?;
    }
    waiting::change_marks(tx, &from.job, follow)
}

/// Lists the jobs that owe marks, in a store of an older format.
pub(crate) fn list_owing(tx: &Tx) -> Result<()> {
    tx.under::<Sums>("").try_for_each(|found| {
        let (job, sums) = found?;
        tx.remove::<Sums>(&job)?;
        tx.put(&job, &sums)
    })
}

pub(crate) fn forget(tx: &Tx, job: &JobId) -> Result<()> {
    tx.remove_under::<Row>(&job_prefix(job))?;
    tx.remove::<Sums>(&job.to_string())?;
    waiting::forget(tx, job)
}

/// Records that the job must read the document with this key again.
pub(crate) fn recollect(marks: &Marks, tx: &Tx, job: &JobId, key: &[u8]) -> Result<()> {
    let Some(parameters) = marks.parameters.clone() else { return Ok(()) };
    edited::insert(tx, &CheckpointId { job: job.clone(), parameters }, &marks.identity(key))
}

pub(crate) fn unmarked(tx: &Tx, job: &JobId) -> Result<Unmarked> {
    let job = job.to_string();
    let Sums { owed, parked, .. } = tx.get_or_default(&job)?;
    let waits: waiting::Sums = tx.get_or_default(&job)?;
    let refused = tx.under::<Row>(&format!("{job} parked")).records();
    let refused: Vec<_> = refused.take(SHOWN.min(parked as usize)).collect::<Result<_>>()?;
    let mut first_parked = Vec::from_iter(refused.into_iter().filter_map(Row::parked));
    let wanted = (SHOWN - first_parked.len()).min(waits.parked as usize);
    first_parked.extend(waiting::parked(tx, &job, wanted)?);
    let parked = parked + waits.parked;
    Ok(Unmarked { waiting: waits.waiting, owed, parked, first_parked })
}
