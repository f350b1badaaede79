//! One run of a collector. The guest decides what to emit, and this module commits it.

mod binding;
mod call;
mod canary;
mod deferral;
mod emitter;
mod forms;
mod marks;
mod mirrors;
mod parameters;
mod routes;
mod runner;
mod set_aside;
mod shadow;
mod shaper;
mod source;
mod start;
mod state;
mod unsaved;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use binding::{Reading, checkpoint_moves, keep, predict_mismatch};
pub use call::Batch;
use eclusa_config::Schedule;
use eclusa_core::message::{Message, Totals};
use eclusa_core::{Code, Fence, JobId, JobName, Problem, Result, Role, problem};
use eclusa_mongo::{Needs, ReadSession};
use eclusa_sandbox::{Capability, FailureCause, Queries};
use eclusa_store::{CheckpointId, CheckpointState, LastRun, Lease, Request, Span, Streak, Tick};
pub use emitter::{Consumer, VISIBILITY};
pub use forms::forms;
use jiff::Timestamp;
pub use mirrors::MirrorProgress;
pub(crate) use mirrors::Readers;
pub use parameters::{checkpoint_id, checkpoint_id_as_given};
pub use routes::forward;
use serde::Serialize;
use serde_json::{Map, Value};
pub use shadow::{RunStart, Shadow};
pub use start::start;
pub(crate) use unsaved::Unsaved;

use self::canary::RunEnd;
use self::deferral::Deferral;
use self::emitter::Emitter;
use self::marks::Marker;
use self::routes::Routes;
use self::runner::Runner;
use self::set_aside::SetAsides;
use self::shaper::Shaper;
use self::source::Source;
use self::state::KeyedState;
use crate::application::{Host, Job};

/// How long a run waits for another of the same collector before it gives up.
const LEASE_TIMEOUT: Duration = Duration::from_secs(3);

/// What a run of a collector did.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Run {
    /// The messages themselves, if they were asked for with `fetch`.
    pub messages: Vec<Message>,
    /// How many messages were handed over.
    pub count: u64,
    /// How many documents could not be handed over, and were set aside.
    pub set_aside: u64,
    /// Whether documents were left waiting, so that the next run may start at once.
    pub more: bool,
    /// What the operator should know.
    pub warnings: Vec<Problem>,
    /// Why the run ended early, after it had committed something. Nothing is lost:
    /// what it committed stands, and the next run goes on from there.
    pub stopped: Option<Problem>,
    /// What the job's `deliver_to` wrote, if the run waited for that.
    #[serde(skip)]
    pub delivered: Option<Totals>,
    /// Whether anything was committed, if only a checkpoint.
    #[serde(skip)]
    #[doc(hidden)]
    pub has_moved: bool,
    /// Whether the run waits on a change stream, so that the next run starts as soon as it ends.
    #[serde(skip)]
    #[doc(hidden)]
    pub is_continuous: bool,
    /// A digest of the keys in the last commit, for a job that advances only by its marks.
    #[serde(skip)]
    #[doc(hidden)]
    pub taken: Option<[u8; 32]>,
    /// Where the messages are in the outbox.
    #[serde(skip)]
    #[doc(hidden)]
    pub spans: Vec<Span>,
}

impl Run {
    fn is_idle(&self) -> bool {
        self.count == 0 && self.set_aside == 0 && !self.more && self.stopped.is_none()
    }
}

pub(crate) type Progress<'a> = Box<dyn FnMut(u64) + Send + 'a>;

#[derive(Default)]
pub struct Options<'a> {
    pub parameters: Map<String, Value>,
    pub dry_run: bool,
    /// In a dry run, warns of a checkpoint for another source and ignores it, instead of failing.
    pub ignores_mismatch: bool,
    /// The fence of the schedule's lease, if this is a scheduled run.
    pub schedule: Option<Fence>,
    /// Whether a scheduled run begins more than its interval after its time.
    pub is_late: bool,
    pub idempotency_key: Option<String>,
    pub progress: Option<Progress<'a>>,
    pub queries: Option<Queries>,
}

pub async fn run(
    host: &Host,
    name: &JobName,
    options: Options<'_>,
    consumer: Consumer<'_>,
) -> Result<Run> {
    let started_at = Timestamp::now();
    let problem = match host.job(Role::Collector, name).await {
        Ok(job) => return run_job(host, job, options, consumer).await,
        Err(problem) => problem,
    };
    // A job that exists but cannot be loaded has failed, and its status must say so.
    if !options.dry_run
        && let Ok(queue) = host.queue(Role::Collector, name).await
    {
        let run = Run { stopped: Some(problem.clone()), ..Run::default() };
        let is_scheduled = options.schedule.is_some();
        record(host, (&queue.id, name), &run, (started_at, Duration::ZERO), is_scheduled, None)
            .await;
    }
    Err(problem)
}

pub async fn run_job(
    host: &Host,
    job: Arc<Job>,
    options: Options<'_>,
    consumer: Consumer<'_>,
) -> Result<Run> {
    let run = Box::pin(run_in_memory_scope(host, job.clone(), options, consumer));
    host.budget.within(&job.application.name, run).await
}

async fn run_in_memory_scope(
    host: &Host,
    job: Arc<Job>,
    mut options: Options<'_>,
    consumer: Consumer<'_>,
) -> Result<Run> {
    let checkpoint_id = checkpoint_id(host, &job, &options.parameters).await?;
    let lease = if options.dry_run {
        None
    } else {
        take_lease(host, &job, &checkpoint_id, options.idempotency_key.as_deref()).await?
    };
    let fence = lease.as_ref().map(Lease::fence).or(options.schedule.clone()).unwrap_or_default();
    let fence = fence.stoppable();
    let is_one_off = matches!(consumer, Consumer::Stream(_));
    let routes = Routes::of(host, &job).await?;
    let mirrors = routes.mirrors.clone();
    let mut emitter = Emitter::new(host, &job, consumer, &options, routes, fence.clone());

    let request = options.idempotency_key.take().filter(|_| emitter.is_stored());
    let request = request.map(|key| Request::new(&job.queue(), &key, &checkpoint_id.parameters));
    if let Some(request) = &request
        && let Some((spans, more)) = host.store.outbox.find_request(request.clone()).await?
    {
        return repeat(host, spans, more).await;
    }

    let started_at = Timestamp::now();
    let clock = Instant::now();
    let is_continuous = options.schedule.is_some()
        && job.step.has(Capability::Continuous)
        && matches!(job.config.routing.schedule, Some(Schedule::Every(_)));
    let reading = Arc::new(reading(&job));
    let mut runner = Runner {
        host,
        job: &job,
        state: KeyedState::new(&host.store, &checkpoint_id),
        shaper: Shaper::new(&checkpoint_id.parameters, None),
        refused: Vec::new(),
        checkpoint_id,
        is_one_off,
        mirrors,
        source: Source::default(),
        deferral: Deferral::default(),
        options,
        request,
        marker: Marker { host, job: &job, reading: &reading, fence: fence.clone() },
        reading: &reading,
        started_at,
        stored: CheckpointState::default(),
        scope: String::new(),
        set_aside: SetAsides::default(),
        run: Run { is_continuous, ..Run::default() },
    };
    let outcome = match runner.options.dry_run {
        true => runner.drive(&mut emitter).await,
        false => job.while_active(host, &fence, runner.drive(&mut emitter)).await,
    };
    let Runner { checkpoint_id, options, request, stored, state, set_aside, mut run, .. } = runner;
    let first_set_aside = set_aside.first_problem();
    run.set_aside = set_aside.committed;
    run.warnings.extend(set_aside.warning(&job.config.name));
    emitter.close().await;
    if options.dry_run {
        return Ok(outcome.map(|()| run)?);
    }

    let failure_cause = outcome.as_ref().err().map(|failed| failed.failure_cause);
    run.stopped = outcome.err().map(Into::into);
    if let Some(request) = request.filter(|_| run.stopped.is_none()) {
        // A failure is harmless: the commits have already recorded the same messages.
        host.store.outbox.save_request(request, emitter.first_spans(), run.more).await.ok();
        if !keeps_state(&job) {
            // The messages were stored only for a repeated request. Nobody will acknowledge them.
            let ids: Vec<_> = run.messages.iter().map(|message| message.id).collect();
            host.store.outbox.acknowledge(&job.queue(), &ids).await?;
        }
    }
    // Such a run has not failed.
    if let Some(stopped) = run.stopped.clone().filter(|problem| problem.is(Code::JobDisabled)) {
        host.metrics.ran(&job.config.name, run.count, true);
        return if run.has_moved { Ok(run) } else { Err(stopped) };
    }
    let is_scheduled = options.schedule.is_some();
    if is_scheduled {
        run.warnings.extend(options.is_late.then(|| problem!("job_late", job = job.config.name)));
        job.unsaved.set_at_rest(run.is_idle());
    }
    let timing = (started_at, clock.elapsed());
    let streak =
        record(host, (&job.id, &job.config.name), &run, timing, is_scheduled, failure_cause).await;
    let ended = RunEnd {
        checkpoint_id: &checkpoint_id,
        run_start: RunStart::new(stored, state),
        run: &run,
        failure_cause,
        streak,
        first_set_aside,
    };
    ended.judge(host, &job).await;
    match run.stopped {
        Some(problem) if !run.has_moved => Err(problem),
        // A change stream has only saved its start position, which is not progress.
        Some(problem) if run.count == 0 && problem.is(Code::CollectionNotFound) => Err(problem),
        _ => Ok(run),
    }
}

/// Lets other processes see the times of the idle runs since the last call.
pub async fn save_idle_runs(host: &Host) -> Result<()> {
    let runs = std::mem::take(&mut *host.idle_runs.lock());
    if runs.is_empty() { Ok(()) } else { host.store.status.save_idle_runs(runs).await }
}

/// Applies the marks that have become owed since the job last ran, and returns a warning if any are
/// parked. If a run is in progress, the marks are left for later.
pub async fn mark(host: &Host, name: &JobName) -> Result<Option<Problem>> {
    let queue = host.queue(Role::Collector, name).await?;
    if host.store.checkpoints.next_marks(&queue.id).await?.is_none() {
        return Ok(None);
    }
    let job = host.job(Role::Collector, name).await?;
    job.check_enabled()?;
    let checkpoint_id = CheckpointId { job: job.id.clone(), parameters: String::new() };
    let lease = host.store.leases.acquire(&lease_name(&job, &checkpoint_id), LEASE_TIMEOUT).await?;
    let Some(lease) = &lease else { return Ok(None) };
    let fence = lease.fence().stoppable();
    let marker = Marker { host, job: &job, reading: &reading(&job), fence: fence.clone() };
    let settle = job.while_active(host, &fence, marker.settle());
    Ok(host.budget.within(&name.application, settle).await?.parked)
}

/// Whether a run can change state that the next run depends on.
fn keeps_state(job: &Job) -> bool {
    !job.step.has(Capability::Stateless) || job.has_post_collect() || job.has_stateful_step()
}

fn expect_readable(job: &Job, format: u32) -> Result<()> {
    if job.step.plugin.manifest.checkpoint_formats.contains(&format) {
        return Ok(());
    }
    let plugin = &job.step.caller.plugin;
    let job = &job.config.name;
    Err(problem!("plugin_incompatible-checkpoint", plugin = plugin, job = job, format = format))
}

pub fn reading(job: &Job) -> ReadSession {
    ReadSession::new(&job.database, &job.config, needs(job))
}

/// A session for rereading. Its results may overwrite a copy, so they must not be older.
pub(crate) fn rereading(job: &Job) -> ReadSession {
    ReadSession::new(&job.database, &job.config, needs(job).max(Needs::Order))
}

fn needs(job: &Job) -> Needs {
    if job.step.has(Capability::Continuous) || job.has_post_collect() {
        Needs::AllWrites
    } else if keeps_state(job) {
        Needs::Order
    } else {
        Needs::Nothing
    }
}

async fn take_lease(
    host: &Host,
    job: &Job,
    checkpoint_id: &CheckpointId,
    key: Option<&str>,
) -> Result<Option<Lease>> {
    job.check_enabled()?;
    let name = match key {
        _ if keeps_state(job) => lease_name(job, checkpoint_id),
        // A repeated request waits for the original request.
        Some(key) => format!("request {} {key}", checkpoint_id.job),
        None => return Ok(None),
    };
    host.lock_job(&job.config.name, &name, LEASE_TIMEOUT).await.map(Some)
}

/// A job that marks has one lease for all parameter values, or a run could read unmarked rows.
pub fn lease_name(job: &Job, checkpoint_id: &CheckpointId) -> String {
    let parameters = if job.has_post_collect() { "" } else { &checkpoint_id.parameters };
    format!("collector {} {parameters}", checkpoint_id.job)
}

async fn repeat(host: &Host, spans: Vec<Span>, more: bool) -> Result<Run> {
    let mut messages = Vec::new();
    for span in spans {
        messages.extend(host.store.outbox.payloads(span).await?);
    }
    Ok(Run { count: messages.len() as u64, messages, more, ..Run::default() })
}

async fn record(
    host: &Host,
    (id, job): (&JobId, &JobName),
    run: &Run,
    (started_at, took): (Timestamp, Duration),
    is_scheduled: bool,
    failure_cause: Option<FailureCause>,
) -> Streak {
    host.metrics.ran(job, run.count, run.stopped.is_none());
    let mut last = LastRun::new(started_at, took, run.count);
    last.caught_up_at = (run.stopped.is_none() && !run.more).then_some(started_at);
    last.problem.clone_from(&run.stopped);
    last.warnings.clone_from(&run.warnings);
    // A change stream is due again at once, even after a restart.
    let is_done = last.caught_up_at.is_some() && !run.is_continuous;
    let tick = is_scheduled.then_some(if is_done { Tick::Done(started_at) } else { Tick::Due });
    if let Some(tick) = tick.filter(|_| run.is_idle())
        && let Ok(Some(idle)) = host.store.status.as_idle(id, &last, tick).await
    {
        host.idle_runs.lock().insert(id, idle);
        return Streak::default();
    }
    let streak = Streak {
        refused_runs: usize::from(failure_cause == Some(FailureCause::Answered)),
        set_aside: if run.set_aside > run.count { run.set_aside as usize } else { 0 },
    };
    let recorded = host.store.status.record_run(id, last, tick, streak).await;
    recorded
        .inspect_err(|problem| tracing::debug!(%job, %problem, "the run could not be recorded"))
        .unwrap_or_default()
}
