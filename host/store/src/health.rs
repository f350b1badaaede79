//! The results of the last runs and keep-alive checks, stored so that any process can show them.

use std::mem::discriminant;
use std::time::Duration;

use eclusa_core::{JobId, Problem, Result, Role};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_with::serde_as;

use crate::form::{AsCheck, AsProblem};
use crate::records::{Record, Tx};
use crate::{
    ApplicationRow, IdleRun, IdleRuns, Notices, Queue, StatusStore, job_prefix, notice, rate, time,
};
use eclusa_keyspace::Durability;

/// The most checks in a keep-alive's history.
const HISTORY: usize = 30;

/// An idle run is recorded this often, which bounds what the loss of the [`IdleRuns`] hides.
const MAX_IDLE: SignedDuration = SignedDuration::from_hours(1);

/// A collector's last run.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct LastRun {
    /// When it began.
    #[cfg_attr(feature = "utoipa", schema(value_type = String, format = DateTime))]
    pub started_at: Timestamp,
    /// How long it took, in milliseconds.
    pub ms: u64,
    /// The messages that it committed.
    pub messages: u64,
    /// The start of the last run that succeeded and left nothing waiting.
    #[cfg_attr(feature = "utoipa", schema(value_type = Option<String>, format = DateTime))]
    pub caught_up_at: Option<Timestamp>,
    /// Why it failed.
    pub problem: Option<Problem>,
    /// What it warned of.
    pub warnings: Vec<Problem>,
    /// When the first of the consecutive failed runs began.
    #[serde(skip)]
    #[doc(hidden)]
    pub failing_since: Option<Timestamp>,
    /// The job or its checkpoint was changed after the run, so the problem may be fixed.
    #[serde(skip)]
    #[doc(hidden)]
    pub is_outdated: bool,
}

/// The state of an application's connection, from repeated tests.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct KeepAlive {
    /// `up` or `down`, by the last test.
    pub state: &'static str,
    /// Since when it has been so.
    #[cfg_attr(feature = "utoipa", schema(value_type = String, format = DateTime))]
    pub since: Timestamp,
    /// The version that the server last reported.
    pub version: Option<String>,
    /// The last failure, which stays after the connection is up again.
    pub problem: Option<Problem>,
    /// The last tests, newest first.
    pub history: Vec<Check>,
}

/// One test of a keep-alive.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Check {
    /// When it ended.
    #[cfg_attr(feature = "utoipa", schema(value_type = String, format = DateTime))]
    pub at: Timestamp,
    /// Whether it passed.
    pub ok: bool,
    /// How long it took, in milliseconds.
    pub ms: u64,
    /// The code of its problem.
    pub code: Option<String>,
}

/// The state of a schedule after its last run. This type is stored: do not rename its variants.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tick {
    /// The next run is timed from this start.
    Done(Timestamp),
    /// The run failed, left something waiting, or follows a change stream.
    Due,
}

/// What a collector's plugin has refused in its last runs.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Streak {
    /// The consecutive runs that the plugin ended with its own problem.
    pub refused_runs: usize,
    /// The documents set aside by consecutive runs that each set most of their documents aside.
    pub set_aside: usize,
}

impl Streak {
    /// Adds one run to the streak. A run that found nothing does not reset `set_aside`.
    fn continued(self, run: Self, messages: u64) -> Self {
        let continues = run.set_aside > 0 || messages == 0;
        Self {
            refused_runs: if run.refused_runs > 0 { self.refused_runs + 1 } else { 0 },
            set_aside: if continues { self.set_aside + run.set_aside } else { 0 },
        }
    }
}

#[serde_as]
#[derive(Default, Serialize, Deserialize)]
struct Run {
    started_at: Timestamp,
    ms: u64,
    messages: u64,
    caught_up_at: Option<Timestamp>,
    tick: Option<Tick>,
    #[serde_as(as = "Option<AsProblem>")]
    problem: Option<Problem>,
    #[serde_as(as = "Vec<AsProblem>")]
    warnings: Vec<Problem>,
    #[serde(default)]
    streak: Streak,
    #[serde(default)]
    failing_since: Option<Timestamp>,
    #[serde(default)]
    is_outdated: bool,
}

#[serde_as]
#[derive(Default, Serialize, Deserialize)]
struct Checks {
    since: Timestamp,
    version: Option<String>,
    #[serde_as(as = "Option<AsProblem>")]
    problem: Option<Problem>,
    #[serde_as(as = "Vec<AsCheck>")]
    history: Vec<Check>,
}

/// Why a delivery's keys match no document, and since when.
#[serde_as]
#[derive(Serialize, Deserialize)]
struct KeyMismatch {
    #[serde_as(as = "AsProblem")]
    problem: Problem,
    since: Timestamp,
}

impl Record for KeyMismatch {
    const KIND: &str = "key-mismatch";
}

impl Record for Run {
    const KIND: &str = "run";
}

impl Record for Checks {
    const KIND: &str = "keep-alive";
}

impl Run {
    /// The same run, at the time of the last idle run that has repeated it.
    fn repeated(self, job: &JobId, idle: &IdleRuns) -> Self {
        let Some(IdleRun(_, started_at, ms)) = idle.after(job, self.started_at) else {
            return self;
        };
        let started_at = time(started_at);
        let tick = self
            .tick
            .map(|tick| if let Tick::Done(_) = tick { Tick::Done(started_at) } else { tick });
        Self { started_at, ms, caught_up_at: Some(started_at), tick, ..self }
    }
}

pub(crate) fn last_run(tx: &Tx, job: &JobId, idle: &IdleRuns) -> Result<Option<LastRun>> {
    let run = tx.get::<Run>(&job_prefix(job))?.map(|run| run.repeated(job, idle));
    Ok(run.map(|run| LastRun {
        started_at: run.started_at,
        ms: run.ms,
        messages: run.messages,
        caught_up_at: run.caught_up_at,
        problem: run.problem,
        warnings: run.warnings,
        failing_since: run.failing_since,
        is_outdated: run.is_outdated,
    }))
}

pub(crate) fn key_mismatch(tx: &Tx, job: &JobId) -> Result<Option<(Problem, Timestamp)>> {
    Ok(tx.get(&job_prefix(job))?.map(|KeyMismatch { problem, since }| (problem, since)))
}

impl StatusStore {
    /// Records a run, and returns the whole streak. `run_streak` is this run's part of the streak.
    /// `tick` is set if the run was scheduled.
    pub async fn record_run(
        &self,
        job: &JobId,
        run: LastRun,
        tick: Option<Tick>,
        run_streak: Streak,
    ) -> Result<Streak> {
        let key = job_prefix(job);
        let queue = Queue::collector(job);
        // Only such a run keeps a time from the runs before it.
        let looks_back = run.caught_up_at.is_none() || tick.is_none();
        let idle = if looks_back { self.idle_runs().await? } else { Default::default() };
        self.write(Durability::Buffered, move |tx| {
            let LastRun { started_at, ms, messages, caught_up_at, problem, warnings, .. } =
                run.clone();
            if messages > 0 {
                rate::add_new(tx, &queue, messages)?;
            }
            let former = tx.get_or_default::<Run>(&key)?.repeated(&queue.id, &idle);
            let failing_since = former.failing_since.unwrap_or(started_at);
            let run_row = Run {
                started_at,
                ms,
                messages,
                caught_up_at: caught_up_at.or(former.caught_up_at),
                tick: tick.or(former.tick),
                failing_since: problem.is_some().then_some(failing_since),
                is_outdated: false,
                problem,
                warnings,
                streak: former.streak.continued(run_streak, messages),
            };
            tx.put(&key, &run_row).map(|()| run_row.streak)
        })
        .await
    }

    /// For a scheduled run that found nothing, what to keep in place of a record. `None` if it must
    /// be recorded, because it differs from the recorded run in more than its time.
    pub async fn as_idle(&self, job: &JobId, run: &LastRun, tick: Tick) -> Result<Option<IdleRun>> {
        let is_repeated = |former: &Run| {
            let age = run.started_at.duration_since(former.started_at);
            (former.messages, former.caught_up_at) == (0, Some(former.started_at))
                && former.warnings == run.warnings
                && former.tick.as_ref().map(discriminant) == Some(discriminant(&tick))
                && (SignedDuration::ZERO..MAX_IDLE).contains(&age)
        };
        let former = self.fetch(job_prefix(job)).await?.filter(is_repeated);
        Ok(former.map(|former| {
            IdleRun(former.started_at.as_millisecond(), run.started_at.as_millisecond(), run.ms)
        }))
    }

    pub async fn last_run(&self, job: &JobId) -> Result<Option<LastRun>> {
        let (job, idle) = (job.clone(), self.idle_runs().await?);
        self.read(move |tx| last_run(tx, &job, &idle)).await
    }

    pub async fn last_tick(&self, job: &JobId, idle: &IdleRuns) -> Result<Option<Tick>> {
        Ok(self.fetch::<Run>(job_prefix(job)).await?.and_then(|row| row.repeated(job, idle).tick))
    }

    /// Records why a delivery's keys match no document, or that they match again.
    pub async fn set_key_mismatch(&self, job: &JobId, problem: Option<Problem>) -> Result<()> {
        let id = job.clone();
        let former = self.read(move |tx| key_mismatch(tx, &id)).await?;
        if former.as_ref().map(|(problem, _)| problem) == problem.as_ref() {
            return Ok(());
        }
        let key = job_prefix(job);
        let since = former.map_or_else(Timestamp::now, |(_, since)| since);
        self.write(Durability::Buffered, move |tx| match problem.clone() {
            Some(problem) => tx.put(&key, &KeyMismatch { problem, since }),
            None => tx.remove::<KeyMismatch>(&key),
        })
        .await
    }

    /// Records a test that took `ms`, with the version that the server reported.
    pub async fn record_check(
        &self,
        application: &str,
        ms: u64,
        version: Option<String>,
        problem: Option<Problem>,
    ) -> Result<()> {
        let application = application.to_owned();
        let at = Timestamp::now();
        self.write(Durability::Buffered, move |tx| {
            if tx.get::<ApplicationRow>(&application)?.is_none() {
                return Ok(());
            }
            let mut checks: Checks = tx.get_or_default(&application)?;
            let ok = problem.is_none();
            let code = problem.as_ref().map(|problem| problem.code().into());
            if checks.history.first().is_none_or(|last| last.ok != ok) {
                checks.since = at;
            }
            checks.version = version.clone().or(checks.version);
            checks.problem = problem.clone().or(checks.problem);
            checks.history.insert(0, Check { at, ok, ms, code });
            checks.history.truncate(HISTORY);
            tx.put(&application, &checks)
        })
        .await
    }

    pub async fn keep_alive(&self, application: &str) -> Result<Option<KeepAlive>> {
        let checks = self.fetch(application.to_owned()).await?;
        Ok(checks.map(|Checks { since, version, problem, history }| KeepAlive {
            state: if history.first().is_some_and(|last| last.ok) { "up" } else { "down" },
            since,
            version,
            problem,
            history,
        }))
    }
}

/// Records that the scheduled run which began at `at` has committed `messages`.
pub(crate) fn tick(tx: &Tx, job: &JobId, at: Timestamp, messages: u64) -> Result<()> {
    let key = job_prefix(job);
    let Run { caught_up_at, .. } = tx.get_or_default(&key)?;
    let ms = Timestamp::now().duration_since(at).as_millis().try_into().unwrap_or_default();
    let tick = Some(Tick::Done(at));
    tx.put(&key, &Run { started_at: at, ms, messages, caught_up_at, tick, ..Run::default() })
}

/// Records that a job's failure may be fixed.
pub(crate) fn invalidate(tx: &Tx, job: &JobId) -> Result<()> {
    let key = job_prefix(job);
    if let Some(failed) = tx.get::<Run>(&key)?.filter(|run| run.problem.is_some()) {
        tx.put(&key, &Run { is_outdated: true, ..failed })?;
    }
    tx.remove_under::<KeyMismatch>(&key)
}

/// The collectors that have run.
pub(crate) fn jobs(tx: &Tx) -> Result<Vec<JobId>> {
    tx.under::<Run>("").map(|found| Ok(found?.0.trim_end().to_owned().into())).collect()
}

pub(crate) fn forget(tx: &Tx, Queue { role, id }: &Queue) -> Result<()> {
    match role {
        Role::Collector => tx.remove::<Run>(&job_prefix(id)),
        _ => tx.remove::<KeyMismatch>(&job_prefix(id)),
    }
}

pub(crate) fn rename_checks(tx: &Tx, from: &str, to: &str) -> Result<()> {
    tx.rename::<Notices>(from, to)?;
    tx.rename::<Checks>(from, to)
}

pub(crate) fn forget_checks(tx: &Tx, application: &str) -> Result<()> {
    notice::forget(tx, application)?;
    tx.remove::<Checks>(application)
}

impl LastRun {
    /// A run with no problem and no warning, which has not caught up.
    #[doc(hidden)]
    pub fn new(started_at: Timestamp, took: Duration, messages: u64) -> Self {
        Self {
            started_at,
            ms: took.as_millis() as u64,
            messages,
            caught_up_at: None,
            problem: None,
            warnings: Vec::new(),
            failing_since: None,
            is_outdated: false,
        }
    }
}
