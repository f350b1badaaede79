//! The health of each job and application. It is computed from the current state, so a problem
//! disappears with its cause.

use std::collections::HashMap;
use std::sync::Arc;

use eclusa_checks::key::{KeyFaults, KeyIds};
use eclusa_config::{Job, Schedule};
use eclusa_core::{Code, JobName, Problem, Result, Role, problem};
use eclusa_scheduler::HEARTBEAT_DELAY;
use eclusa_store::{
    Backlog, Definitions, Heartbeat, IdleRuns, KeepAlive, LastRun, Queue, Rate, expect_space,
};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::{CollectorStatus, DeliveryStatus, Runtime};

/// How long work may be overdue while no process serves, such as during a restart. The service's
/// heartbeat may be as old.
const GRACE: SignedDuration = SignedDuration::from_secs(60);

/// Whether something works.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema), schema(as = Verdict))]
#[non_exhaustive]
pub struct Health {
    /// `working`, `wrong`, or `not-checked` if it is paused or has done no work to judge it by.
    pub state: &'static str,
    /// What is wrong.
    pub problem: Option<Problem>,
    /// Since when, if that is known.
    #[cfg_attr(feature = "utoipa", schema(value_type = Option<String>, format = DateTime))]
    pub since: Option<Timestamp>,
}

impl Health {
    pub(crate) const STATES: [&str; 3] = ["working", "not-checked", "wrong"];

    /// Whether its state is `wrong`.
    pub fn is_wrong(&self) -> bool {
        self.problem.is_some()
    }

    pub(crate) fn is_working(&self) -> bool {
        self.state == Self::STATES[0]
    }

    pub(crate) fn healthy(is_checked: bool) -> Self {
        Self { state: Self::STATES[usize::from(!is_checked)], problem: None, since: None }
    }

    /// The first `wrong` health; or else `working` if any is; or else `not-checked`.
    pub(crate) fn of_all<'a>(all: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let wrong = all.clone().find(|health| health.is_wrong());
        let works = || all.into_iter().find(|health| health.is_working());
        wrong.or_else(works).cloned().unwrap_or(Self::healthy(false))
    }

    pub(crate) fn wrong(problem: Problem, since: Option<Timestamp>) -> Self {
        Self { state: Self::STATES[2], problem: Some(problem), since }
    }
}

/// The state that all health checks of one request share.
pub(crate) struct HealthContext {
    pub(crate) stored: Definitions,
    pub(crate) idle_runs: Arc<IdleRuns>,
    backlogs: HashMap<Queue, Backlog>,
    /// The bytes of all backlogs and of callers' checkpoints. `quota` is their limit.
    used_bytes: u64,
    quota: u64,
    is_served: bool,
    store: Option<Health>,
    /// Set if the service is frozen, or has died.
    service: Option<Health>,
    key_faults: KeyFaults,
}

impl Runtime {
    /// The health of what belongs to no application: the store, its disk, the key, the service, and
    /// the messages of deleted applications.
    pub async fn health(&self) -> Result<Health> {
        Ok(self.health_context().await?.of_host())
    }

    pub(crate) async fn health_context(&self) -> Result<HealthContext> {
        let store = &self.host.store;
        let unready = self.expect_usable_store().await.err();
        let since = {
            let mut since = self.unready_since.lock();
            *since = unready.as_ref().map(|_| since.unwrap_or_else(Timestamp::now));
            *since
        };
        let is_served = store.leases.is_served().await?;
        let mut heartbeat = store.status.heartbeat().await?;
        // A service that has just started, or whose clock was just set, is about to write another.
        if is_served && heartbeat.as_ref().is_some_and(is_stale) {
            tokio::time::sleep(2 * HEARTBEAT_DELAY).await;
            heartbeat = store.status.heartbeat().await?;
        }
        let service = heartbeat.take_if(|last| is_stale(last)).map(|Heartbeat { at, .. }| {
            Health::wrong(problem!("service_unresponsive", since = format!("{at:.0}")), Some(at))
        });
        let is_served = is_served && service.is_none();
        let stored = store.definitions.load().await?;
        // The service's key is the one that counts. This process may not have been given it.
        let key_faults = match heartbeat.filter(|_| is_served) {
            Some(heartbeat) => heartbeat.key_faults,
            None => KeyIds::of(&stored).faults(&self.host.key),
        };
        let quota = if is_served { store.outbox.served_quota().await? } else { None };
        let backlogs = HashMap::<_, _>::from_iter(store.outbox.backlogs().await?);
        Ok(HealthContext {
            stored,
            service,
            key_faults,
            used_bytes: backlogs.values().map(|backlog| backlog.bytes).sum::<u64>()
                + store.outbox.checkpoint_bytes().await?,
            idle_runs: store.status.idle_runs().await?,
            backlogs,
            quota: quota.unwrap_or(self.host.outbox.quota),
            is_served,
            store: unready.map(|problem| Health::wrong(problem, since)),
        })
    }

    /// Reports a job that has had no message for as long as its `host.expect_every`.
    pub(crate) async fn silence(
        &self,
        job: &Job,
        queue: &Queue,
        rate: &Rate,
    ) -> Result<Option<Health>> {
        let Some(expectation) = &job.host.expectation else { return Ok(None) };
        let expects_since = self.host.store.definitions.expects_since(queue).await?;
        Ok(expects_since.and_then(|since| {
            let start = since.max(rate.last_message_at.unwrap_or(since));
            let missed_at = expectation.missed_at(start, Timestamp::now())?;
            let every = format!("{:#}", SignedDuration::try_from(expectation.every).ok()?);
            let since = format!("{start:.0}");
            let problem = problem!("job_silent", job = job.name, since = since, every = every);
            Some(Health::wrong(problem, Some(missed_at)))
        }))
    }
}

impl HealthContext {
    pub(crate) fn backlog(&self, queue: &Queue) -> Backlog {
        self.backlogs.get(queue).cloned().unwrap_or_default()
    }

    pub(crate) fn of_host(&self) -> Health {
        let is_gone = |job: &JobName| !self.stored.applications.contains_key(&job.application);
        let key = || KeyIds::of(&self.stored).expect_usable(&self.key_faults).err();
        let wrong = (self.store.clone())
            .or_else(|| Some(Health::wrong(key()?, None)))
            .or_else(|| self.service.clone())
            .or_else(|| self.stranded(is_gone));
        wrong.unwrap_or(Health::healthy(true))
    }

    /// Reports the first problem of the store, the service, the connection, the jobs, plugins or
    /// removed jobs.
    pub(crate) fn of_application(
        &self,
        name: &str,
        keep_alive: Option<&KeepAlive>,
        warnings: &[Problem],
        jobs: Health,
    ) -> Health {
        let failed = warnings.iter().find(|warning| warning.is(Code::ProbationFailed));
        let wrong = (self.store.clone())
            .or_else(|| self.service.clone())
            .or_else(|| down(keep_alive))
            .or_else(|| jobs.is_wrong().then(|| jobs.clone()))
            .or_else(|| Some(Health::wrong(failed?.clone(), None)))
            .or_else(|| self.stranded(|job| job.application == name));
        wrong.unwrap_or(if keep_alive.is_some() { Health::healthy(true) } else { jobs })
    }

    pub(crate) fn of_collector(
        &self,
        job: &Job,
        status: &CollectorStatus,
        unrepaired: Option<(Timestamp, u64)>,
        silence: Option<Health>,
        keep_alive: Option<&KeepAlive>,
    ) -> Health {
        let CollectorStatus { last_run, state, .. } = status;
        let stopped = || {
            let mut routes = job.routing.deliver_to.iter();
            (self.store.clone())
                .or_else(|| routes.find_map(|route| self.full(Role::Delivery, route)))
                .or_else(|| self.full(job.role, &job.name))
                .or_else(|| self.undecryptable(job))
                .or_else(|| failure(job, last_run.as_ref()?, keep_alive))
                .or_else(|| down(keep_alive))
                .or_else(|| self.overdue(job, self.due(job, last_run.as_ref())?))
                .or(silence)
        };
        let incomplete = || {
            let oldest = state.set_aside_documents.iter().map(|document| document.at).min();
            let first_parked = state.parked_documents.first();
            let is_behind_dead =
                first_parked.is_some_and(|parked| parked.problem.is(Code::PostCollectParked));
            let are_too_late =
                state.set_aside_documents.iter().all(|row| row.problem.is(Code::DocumentTooLate));
            let (entry, count, since) = match unrepaired {
                _ if is_behind_dead => ("job_incomplete-undelivered", state.parked, None),
                _ if state.parked > 0 => ("job_incomplete-parked", state.parked, None),
                _ if state.set_aside > 0 && are_too_late => {
                    ("job_incomplete-too_late", state.set_aside, oldest)
                }
                _ if state.set_aside > 0 => ("job_incomplete-set_aside", state.set_aside, oldest),
                Some((since, count)) => ("job_incomplete-differs", count, Some(since)),
                None => return None,
            };
            Some(Health::wrong(problem!(entry, job = job.name, count = count), since))
        };
        let has_worked = last_run.as_ref().is_some_and(|run| run.problem.is_none());
        let wrong = (job.enabled.then(stopped).flatten())
            .or_else(|| dead(job, &status.backlog))
            .or_else(incomplete);
        wrong.unwrap_or(Health::healthy(job.enabled && has_worked))
    }

    pub(crate) fn of_delivery(
        &self,
        job: &Job,
        status: &DeliveryStatus,
        mismatch: Option<(Problem, Timestamp)>,
        silence: Option<Health>,
        keep_alive: Option<&KeepAlive>,
    ) -> Health {
        let DeliveryStatus { backlog, rate, .. } = status;
        let stall = backlog.problem.clone().filter(|stall| !stall.is(Code::JobDisabled));
        // No operator has chosen such a pause.
        let is_gone = stall.as_ref().is_some_and(|stall| stall.is(Code::WebhookGone));
        let stopped = || {
            (stall.map(|stall| Health::wrong(stall, backlog.stalled_since)))
                .or_else(|| self.undecryptable(job))
                .or_else(|| down(keep_alive.filter(|_| job.uses_database())))
                .or_else(|| self.overdue(job, backlog.oldest?))
                .or(silence)
        };
        // Even a paused delivery refuses new messages once its queue is full.
        let wrong = (self.store.clone())
            .or_else(|| self.full(job.role, &job.name))
            .or_else(|| (job.enabled || is_gone).then(stopped).flatten())
            .or_else(|| mismatch.map(|(problem, since)| Health::wrong(problem, Some(since))))
            .or_else(|| dead(job, backlog));
        wrong.unwrap_or(Health::healthy(job.enabled && rate.is_known))
    }

    fn full(&self, role: Role, job: &JobName) -> Option<Health> {
        let backlog = self.backlogs.get(&self.stored.queue(role, job)?)?;
        let full = expect_space(backlog, self.used_bytes, self.quota).err()?;
        Some(Health::wrong(full, backlog.newest))
    }

    /// Reports a secret of the job, or of its connection, that the key does not decrypt.
    fn undecryptable(&self, job: &Job) -> Option<Health> {
        if self.key_faults.is_empty() {
            return None;
        }
        let row = self.stored.applications.get(&job.name.application)?;
        let prefix = format!("{} ", row.queue(job.role, &job.name).id);
        let own = row.secrets.iter().filter(|(account, _)| account.starts_with(&prefix));
        let own = own.filter(|_| job.webhook().is_some()).map(|(_, sealed)| sealed);
        let connection = self.stored.connections.get(row.connection_of(job.role));
        let connection = connection.filter(|_| job.uses_database() || !job.host.lookup.is_empty());
        let shared = connection.into_iter().flat_map(|it| it.password.iter().chain(&it.client_key));
        let fault = own.chain(shared).find_map(|sealed| self.key_faults.get(&sealed.key_id))?;
        Some(Health::wrong(fault.clone(), None))
    }

    /// When the job's schedule next runs it.
    fn due(&self, job: &Job, last_run: Option<&LastRun>) -> Option<Timestamp> {
        let saved_at = || self.stored.applications.get(&job.name.application)?.saved_at;
        match (job.routing.schedule.as_ref()?, last_run) {
            (schedule, Some(run)) => schedule.after(run.started_at),
            (Schedule::Every(_), None) => saved_at(),
            (schedule, None) => schedule.after(saved_at()?),
        }
    }

    fn overdue(&self, job: &Job, due: Timestamp) -> Option<Health> {
        let is_overdue = !self.is_served && Timestamp::now().duration_since(due) > GRACE;
        is_overdue.then(|| Health::wrong(problem!("job_overdue", job = job.name), Some(due)))
    }

    /// Reports the messages that a removed job has left, among the jobs that pass `is_wanted`.
    fn stranded(&self, is_wanted: impl Fn(&JobName) -> bool) -> Option<Health> {
        let all = self.backlogs.iter().filter(|(queue, backlog)| {
            is_wanted(&backlog.job) && self.stored.is_removed(queue, &backlog.job)
        });
        let (_, backlog) = all.min_by_key(|(_, backlog)| &backlog.job)?;
        Some(Health::wrong(backlog.stranded(), backlog.oldest.or(backlog.dead_since)))
    }
}

fn is_stale(heartbeat: &Heartbeat) -> bool {
    Timestamp::now().duration_since(heartbeat.at) > GRACE
}

fn dead(job: &Job, backlog: &Backlog) -> Option<Health> {
    let problem = || problem!("job_incomplete-dead", job = job.name, count = backlog.dead);
    (backlog.dead > 0).then(|| Health::wrong(problem(), backlog.dead_since))
}

fn down(keep_alive: Option<&KeepAlive>) -> Option<Health> {
    let keep_alive = keep_alive.filter(|test| test.state == "down")?;
    Some(Health::wrong(keep_alive.problem.clone()?, Some(keep_alive.since)))
}

/// The last run's failure, unless the caller caused it or its cause is known to be gone.
fn failure(job: &Job, run: &LastRun, keep_alive: Option<&KeepAlive>) -> Option<Health> {
    let problem = run.problem.as_ref().filter(|_| !run.is_outdated)?;
    let is_caller_error = job.routing.schedule.is_none()
        && matches!(problem.kind(), Code::ParameterInvalid | Code::IoFailed | Code::JobBusy);
    let has_recovered = keep_alive.is_some_and(|test| {
        let is_same_code = test.problem.as_ref().is_some_and(|last| last.code() == problem.code());
        test.state == "up" && test.since > run.started_at && is_same_code
    });
    let is_over = is_caller_error || has_recovered || problem.is(Code::OutboxFull);
    (!is_over).then(|| Health::wrong(problem.clone(), run.failing_since.or(Some(run.started_at))))
}
