//! Marks: post-collect updates that the server has yet to do. One is *owed* from its run's commit,
//! or the end of its [wait](super::waiting), until it is done, or *parked* if the server refuses it
//! for good.

use eclusa_guard::shared::raw;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::serde_as;

use super::form::{AsMarks, AsProblem};
use super::keyspace::Survives;
use super::records::{Record, Tx, Walk};
use super::{Deed, Fence, Slot, Store, edited, health, waiting};
use crate::config::JobName;
use crate::extended_json::show_key;
use crate::fingerprint::{FieldSet, Fingerprint};
use crate::problem::{Problem, Result};

/// The parked documents that a status shows.
const SHOWN: usize = 20;

/// One command's worth of a post-collect update.
#[derive(Clone, Debug)]
pub(crate) struct Marks {
    /// Of the server and the database.
    pub(crate) address: String,
    pub(crate) collection: String,
    /// The UUID that the collection had, if the server told it.
    pub(crate) collection_id: Option<String>,
    /// As BSON.
    pub(crate) update: Vec<u8>,
    /// Each document's key, with its version or its fingerprint, back to back.
    pub(crate) keys: Vec<u8>,
    /// The path of that version.
    pub(crate) version_field: Option<String>,
    /// What those fingerprints cover.
    pub(crate) field_sets: Vec<FieldSet>,
    /// Those of the run, if it has a checkpoint and so must be told of an edited document.
    pub(crate) parameters: Option<String>,
}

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
pub(crate) struct Outstanding {
    /// Owed or refused.
    pub(crate) due: Vec<Marks>,
    pub(crate) waiting: Vec<Marks>,
}

/// A job's documents that were handed over and are not yet marked.
pub(crate) struct Unmarked {
    pub(crate) waiting: u64,
    pub(crate) owed: u64,
    /// By the server's refusal, or behind a dead message.
    pub(crate) parked: u64,
    pub(crate) first_parked: Vec<Parked>,
}

impl Parked {
    pub(super) fn new(key: &[u8], problem: Problem) -> Self {
        let key = show_key(&Fingerprint::strip(key));
        Self { id: key["_id"].clone(), key, problem }
    }
}

impl Marks {
    pub(crate) fn keys(&self) -> impl Iterator<Item = &[u8]> {
        eclusa_guard::split(&self.keys).flatten().map(|key| key.as_bytes())
    }

    /// The same update, for other documents.
    pub(crate) fn with_keys(&self, keys: Vec<u8>) -> Self {
        Self {
            address: self.address.clone(),
            collection: self.collection.clone(),
            collection_id: self.collection_id.clone(),
            update: self.update.clone(),
            keys,
            version_field: self.version_field.clone(),
            field_sets: self.field_sets.clone(),
            parameters: self.parameters.clone(),
        }
    }

    /// One of its keys, as it names the document whatever that holds now.
    pub(crate) fn identity(&self, key: &[u8]) -> Vec<u8> {
        let key = Fingerprint::strip(key);
        let is_version =
            |path: &[u8]| self.version_field.as_ref().is_some_and(|own| own.as_bytes() == path);
        raw::document(raw::fields(&key).filter(|(path, _)| !is_version(path)))
    }

    /// Has the job read one of these documents again.
    pub(super) fn recollect(&self, tx: &Tx, job: &JobName, key: &[u8]) -> Result<()> {
        let Some(parameters) = self.parameters.clone() else { return Ok(()) };
        edited::insert(tx, &Slot { job: job.clone(), parameters }, &self.identity(key))
    }
}

/// Its key is `job owed number`. With the server's refusal of its one document, it is
/// `job parked number`.
#[serde_as]
#[derive(Serialize, Deserialize)]
struct Row {
    #[serde(rename = "debt")]
    #[serde_as(as = "AsMarks")]
    marks: Marks,
    #[serde_as(as = "Option<AsProblem>")]
    refusal: Option<Problem>,
}

/// A job's sums, in documents, and the number of its last row.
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
}

impl Row {
    fn parked(self) -> Option<Parked> {
        Some(Parked::new(self.marks.keys().next()?, self.refusal?))
    }

    /// Adds its documents to the job's sums or, for a `sign` of -1, takes them out.
    fn adjust_sums(&self, tx: &Tx, job: &JobName, sign: i64) -> Result<Sums> {
        let mut sums: Sums = tx.get(&job.to_string())?.unwrap_or_default();
        let sum = if self.refusal.is_some() { &mut sums.parked } else { &mut sums.owed };
        *sum = sum.saturating_add_signed(sign * self.marks.keys().count() as i64);
        sums.last += 1;
        tx.put(&job.to_string(), &sums).map(|()| sums)
    }
}

impl Store {
    /// The oldest marks that are owed, and the name of their row.
    pub(crate) async fn next_marks(&self, job: &JobName) -> Result<Option<(String, Marks)>> {
        let owed = format!("{job} owed");
        let found = self.read(move |tx: &Tx| tx.under::<Row>(&owed).next().transpose()).await?;
        Ok(found.map(|(name, row)| (name, row.marks)))
    }

    /// Removes a row of owed marks. It parks those that the server refused, and has the `edited`
    /// documents read again.
    pub(crate) async fn finish_marks(
        &self,
        job: &JobName,
        name: String,
        refused: Vec<(Marks, Problem)>,
        edited: Marks,
        fence: &Fence,
    ) -> Result<()> {
        let job = job.clone();
        self.write_under(fence, Survives::PowerLoss, move |tx: &Tx| {
            take(tx, &job, &name)?;
            edited.keys().try_for_each(|key| edited.recollect(tx, &job, key))?;
            refused.iter().try_for_each(|(marks, problem)| insert(tx, &job, marks, Some(problem)))
        })
        .await
    }

    pub(crate) async fn marks(&self, job: &JobName) -> Result<Outstanding> {
        let job = job.clone();
        self.read(move |tx: &Tx| {
            let due = tx.under::<Row>(&format!("{job} ")).records().map(|row| Ok(row?.marks));
            Ok(Outstanding { due: due.collect::<Result<_>>()?, waiting: waiting::all(tx, &job)? })
        })
        .await
    }

    pub(crate) async fn unmarked(&self, job: &JobName) -> Result<Unmarked> {
        let job = job.to_string();
        self.read(move |tx: &Tx| {
            let Sums { owed, parked, .. } = tx.get(&job)?.unwrap_or_default();
            let waits = waiting::Sums::of(tx, &job)?;
            let refused = tx.under::<Row>(&format!("{job} parked")).records();
            let refused: Vec<_> =
                refused.take(SHOWN.min(parked as usize)).collect::<Result<_>>()?;
            let mut first_parked = Vec::from_iter(refused.into_iter().filter_map(Row::parked));
            let room = (SHOWN - first_parked.len()).min(waits.parked as usize);
            first_parked.extend(waiting::parked(tx, &job, room)?);
            Ok(Unmarked {
                waiting: waits.waiting,
                owed,
                parked: parked + waits.parked,
                first_parked,
            })
        })
        .await
    }

    /// Makes the parked marks owed again, and counts them.
    pub(crate) async fn retry_parked(&self, job: &JobName, deed: Deed) -> Result<u64> {
        let job = job.clone();
        self.enact_counting(deed, move |tx: &Tx| {
            let parked = take(tx, &job, &format!("{job} parked"))?;
            parked.iter().try_for_each(|marks| insert(tx, &job, marks, None))?;
            Ok(parked.len() as u64)
        })
        .await
    }

    /// Forgets the owed and the parked marks, and counts them.
    pub(crate) async fn discard_marks(&self, job: &JobName, deed: Deed) -> Result<u64> {
        let job = job.clone();
        self.enact_counting(deed, move |tx: &Tx| {
            health::outdate(tx, &format!("{job} "))?;
            Ok(take(tx, &job, &format!("{job} "))?.iter().flat_map(Marks::keys).count() as u64)
        })
        .await
    }
}

pub(super) fn insert(
    tx: &Tx,
    job: &JobName,
    marks: &Marks,
    refusal: Option<&Problem>,
) -> Result<()> {
    let row = Row { marks: marks.clone(), refusal: refusal.cloned() };
    let number = row.adjust_sums(tx, job, 1)?.last;
    let state = refusal.map_or("owed", |_| "parked");
    tx.insert(&format!("{job} {state} {number:019}"), &row)
}

/// Removes the rows whose names start with `prefix`.
fn take(tx: &Tx, job: &JobName, prefix: &str) -> Result<Vec<Marks>> {
    let remove = |found: Result<(String, Row)>| {
        let (name, row) = found?;
        row.adjust_sums(tx, job, -1)?;
        tx.remove::<Row>(&name).map(|()| row.marks)
    };
    tx.under(prefix).map(remove).collect()
}
