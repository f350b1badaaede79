//! What a collector's verifications found, so that any process can show it.

use std::time::Duration;

use eclusa_core::{Fence, JobId, Problem, Result, problem};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::serde_as;

use crate::form::AsProblem;
use crate::records::{Record, Tx};
use crate::{AuditEvent, StatusStore, job_prefix};
use eclusa_keyspace::Durability;

/// A verification that has recorded no progress for this long has died with its process.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(60);

/// A comparison of a collector's source with its deliveries. The counts are summed over those.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Verification {
    /// `running`, `agrees`, `repaired` if every difference was fixed, `differs` or `failed`.
    pub state: &'static str,
    /// When it began.
    #[cfg_attr(feature = "utoipa", schema(value_type = String, format = DateTime))]
    pub started_at: Timestamp,
    /// How long it has taken, in milliseconds.
    pub ms: u64,
    /// About what `checked` will be, if the job covers its whole collection.
    pub total: Option<u64>,
    /// The documents that the source calls for.
    pub checked: u64,
    /// Those of them that a destination lacks.
    pub missing: u64,
    /// Those that it holds with other content.
    pub different: u64,
    /// Documents that a mirror holds, and its source does not.
    pub extra: u64,
    /// Those that could not be judged, since they were changing or had a message on its way.
    pub waiting: u64,
    /// The differences that were repaired.
    pub repaired: u64,
    /// Up to 20 differences of each kind.
    pub examples: Vec<Difference>,
    /// What the operator should know.
    pub warnings: Vec<Problem>,
    /// Why it failed.
    pub problem: Option<Problem>,
}

/// A document that is not in a destination as it should be.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Difference {
    /// `missing`, `different` or `extra`.
    pub kind: String,
    /// `application/job`.
    pub delivery: String,
    /// For a database mirror, its collection. An empty `key` then stands for the collection itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collection: Option<String>,
    /// What names it in the destination, in relaxed Extended JSON; for one that a plugin refuses,
    /// in the source.
    #[cfg_attr(feature = "utoipa", schema(value_type = Object))]
    pub key: Value,
    /// The paths at which it differs, up to 20.
    pub fields: Vec<String>,
    /// Why a plugin refuses it, or why a repair cannot fix it.
    pub problem: Option<Problem>,
}

#[derive(Default, Serialize, Deserialize)]
struct Row {
    running: Option<Found>,
    last: Option<Found>,
    /// If the last completed verification left differences: its start time, and their number.
    #[serde(default, rename = "unmended")]
    unrepaired: Option<(Timestamp, u64)>,
}

#[serde_as]
#[derive(Serialize, Deserialize)]
struct Found {
    started_at: Timestamp,
    ms: u64,
    total: Option<u64>,
    /// Checked, missing, different, extra, waiting and repaired.
    counts: Vec<u64>,
    #[serde_as(as = "Vec<(_, _, _, _, Option<AsProblem>)>")]
    examples: Vec<Example>,
    /// For a database mirror, the collection of each example.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    collections: Vec<String>,
    #[serde_as(as = "Vec<AsProblem>")]
    warnings: Vec<Problem>,
    #[serde_as(as = "Option<AsProblem>")]
    problem: Option<Problem>,
}

/// The fields of a [`Difference`], in their order.
type Example = (String, String, Value, Vec<String>, Option<Problem>);

impl Record for Row {
    const KIND: &str = "verification";
}

impl Difference {
    #[doc(hidden)]
    pub fn new((kind, delivery, key, fields, problem): Example) -> Self {
        Self { kind, delivery, collection: None, key, fields, problem }
    }
}

impl Verification {
    #[doc(hidden)]
    pub fn begun() -> Self {
        Self { state: "running", started_at: Timestamp::now(), ..Self::default() }
    }

    #[doc(hidden)]
    pub fn ended(self, problem: Option<Problem>) -> Self {
        let state = match (&problem, self.differences()) {
            (Some(_), _) => "failed",
            (None, 0) => "agrees",
            (None, wrong) if wrong <= self.repaired => "repaired",
            (None, _) => "differs",
        };
        Self { state, problem, ..self }
    }

    fn differences(&self) -> u64 {
        self.missing + self.different + self.extra
    }

    /// Whether the verification has ended, and the destinations now match the source.
    pub fn agrees(&self) -> bool {
        matches!(self.state, "agrees" | "repaired")
    }
}

impl From<Verification> for Found {
    fn from(all: Verification) -> Self {
        let counts =
            vec![all.checked, all.missing, all.different, all.extra, all.waiting, all.repaired];
        let Verification { started_at, ms, total, examples, warnings, problem, .. } = all;
        let collections = examples.iter().filter_map(|one| one.collection.clone()).collect();
        let example = |one: Difference| (one.kind, one.delivery, one.key, one.fields, one.problem);
        let examples = examples.into_iter().map(example).collect();
        Self { started_at, ms, total, counts, examples, collections, warnings, problem }
    }
}

impl From<Found> for Verification {
    fn from(found: Found) -> Self {
        let Found { started_at, ms, total, counts, examples, collections, warnings, problem } =
            found;
        let [checked, missing, different, extra, waiting, repaired] =
            std::array::from_fn(|index| counts.get(index).copied().unwrap_or(0));
        let mut collections = collections.into_iter();
        let example = |one| Difference { collection: collections.next(), ..Difference::new(one) };
        let examples = examples.into_iter().map(example).collect();
        let state = "running";
        Self {
            state,
            started_at,
            ms,
            total,
            checked,
            missing,
            different,
            extra,
            waiting,
            repaired,
            examples,
            warnings,
            problem,
        }
    }
}

impl StatusStore {
    /// Records the start of a verification that will also repair.
    pub async fn begin_repair(
        &self,
        job: &JobId,
        report: Verification,
        audit_event: AuditEvent,
    ) -> Result<()> {
        let key = job_prefix(job);
        self.write_audited(audit_event, &Fence::NONE, move |tx| {
            let verified = tx.get_or_default::<Row>(&key)?;
            tx.put(&key, &Row { running: Some(report.clone().into()), ..verified })
        })
        .await
    }

    pub async fn record_verification(&self, job: &JobId, report: Verification) -> Result<()> {
        let key = job_prefix(job);
        self.write(Durability::Buffered, move |tx| {
            let mut verified = tx.get_or_default::<Row>(&key)?;
            let found = report.clone().into();
            let last_start = verified.last.as_ref().map(|last| last.started_at);
            match report.state {
                // A progress report can arrive after the final report.
                "running" if last_start == Some(report.started_at) => {}
                "running" => verified.running = Some(found),
                state => {
                    let unrepaired = match state {
                        "failed" => verified.unrepaired,
                        "differs" => {
                            Some((report.started_at, report.differences() - report.repaired))
                        }
                        _ => None,
                    };
                    verified = Row { running: None, last: Some(found), unrepaired };
                }
            }
            tx.put(&key, &verified)
        })
        .await
    }

    /// The running verification, and the last one that has ended.
    pub async fn verifications(&self, job: &JobId) -> Result<[Option<Verification>; 2]> {
        let Row { running, last, .. } = self.fetch(job_prefix(job)).await?.unwrap_or_default();
        let running = running.map(Verification::from).map(|running| {
            let reported_at = running.started_at + Duration::from_millis(running.ms);
            match reported_at + PROGRESS_TIMEOUT < Timestamp::now() {
                true => running.ended(Some(problem!("verify_interrupted"))),
                false => running,
            }
        });
        Ok([running, last.map(Verification::from).map(ended)])
    }
}

/// The last verification that has ended, and what is still unrepaired.
pub(crate) fn last(tx: &Tx, job: &JobId) -> Result<(Option<Verification>, Option<Unrepaired>)> {
    let Row { last, unrepaired, .. } = tx.get_or_default(&job_prefix(job))?;
    Ok((last.map(Verification::from).map(ended), unrepaired))
}

/// Since when documents are known to differ, and how many.
type Unrepaired = (Timestamp, u64);

fn ended(mut stored: Verification) -> Verification {
    let problem = stored.problem.take();
    stored.ended(problem)
}

/// Forgets the unrepaired differences of a collector that was changed.
pub(crate) fn invalidate(tx: &Tx, job: &JobId) -> Result<()> {
    let key = job_prefix(job);
    let Some(verified) = tx.get::<Row>(&key)? else { return Ok(()) };
    tx.put(&key, &Row { unrepaired: None, ..verified })
}

pub(crate) fn forget(tx: &Tx, job: &JobId) -> Result<()> {
    tx.remove::<Row>(&job_prefix(job))
}
