//! Runs a collector on its schedule.

use std::sync::Arc;
use std::time::{Duration, Instant};

use eclusa_config::Schedule;
use eclusa_config::calendar::Calendar;
use eclusa_core::{Fence, JobId, JobName, problem};
use eclusa_engine::application::Host;
use eclusa_engine::collect::{self, Consumer, Options};
use eclusa_mongo::LISTEN_TIME;
use eclusa_store::Tick;
use jiff::Timestamp;

use crate::admission::{Admission, Permit};
use crate::timer::{FailureLog, Timer, until};

/// A run is late if it has waited for longer than its interval, and than this.
const LEAST_LATENESS: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Due<'a> {
    /// By the monotonic clock, so that setting the wall clock changes no interval.
    At(Instant),
    Tick(Timestamp, &'a Calendar),
}

impl<'a> Due<'a> {
    /// The next run after a run that began at `last`.
    fn after(schedule: &'a Schedule, last: Timestamp) -> Option<Self> {
        let tick = schedule.after(last)?;
        Some(match schedule {
            Schedule::Every(every) => Self::At(Instant::now() + until(tick).min(*every)),
            Schedule::Cron(calendar) => Self::Tick(tick, calendar),
        })
    }

    fn left(self) -> Duration {
        match self {
            Self::At(instant) => instant.saturating_duration_since(Instant::now()),
            Self::Tick(tick, _) => until(tick),
        }
    }
}

pub(crate) async fn run(
    host: Arc<Host>,
    id: JobId,
    name: JobName,
    schedule: Schedule,
    admission: Admission,
    mut timer: Timer,
) -> Option<()> {
    let task = format!("timetable {id}");
    loop {
        // The job's previous host, or the task of its previous schedule, may still be running it.
        if let Ok(lease) = timer.wait(host.store.leases.acquire_assigned(&task)).await? {
            tracing::debug!(job = %name, "took the job on");
            run_schedule(&host, &id, &name, &schedule, &admission, lease.fence(), &mut timer)
                .await?;
        }
        timer.back_off(Duration::MAX).await?;
    }
}

/// Runs the schedule until this host may have lost the lease, or cannot read the last tick.
async fn run_schedule(
    host: &Host,
    id: &JobId,
    name: &JobName,
    schedule: &Schedule,
    admission: &Admission,
    fence: Fence,
    timer: &mut Timer,
) -> Option<()> {
    let job = name.to_string();
    let mut failures = FailureLog::default();
    let mut warned = Vec::new();
    let status = &host.store.status;
    let last_tick = async { status.last_tick(id, &*status.idle_runs().await?).await };
    let Ok(last) = timer.wait(admission.enter()).await?.run(last_tick).await else {
        return Some(());
    };
    let mut due = match (last, schedule) {
        (Some(Tick::Done(last)), _) => Due::after(schedule, last.min(Timestamp::now()))?,
        (Some(Tick::Due), _) | (None, Schedule::Every(_)) => Due::At(Instant::now()),
        (None, Schedule::Cron(_)) => Due::after(schedule, Timestamp::now())?,
    };
    let mut taken = None;
    let mut is_continuous = false;
    loop {
        match due {
            Due::At(_) => timer.sleep(due.left()).await?,
            Due::Tick(tick, calendar) => timer.sleep_until(tick, calendar).await?,
        }
        // A change stream spends its time waiting for events.
        let due_at = Instant::now();
        let permit =
            if is_continuous { Permit::NONE } else { timer.wait(admission.enter()).await? };
        if fence.check().is_err() {
            return Some(());
        }
        let started = Instant::now();
        let next = Due::after(schedule, Timestamp::now())?;
        let is_late = started - due_at > next.left().max(LEAST_LATENESS);
        let options = Options { schedule: Some(fence.clone()), is_late, ..Options::default() };
        let outcome =
            permit.run(Box::pin(collect::run(host, name, options, Consumer::Outbox))).await;
        failures.note(&job, outcome.as_ref().map_or_else(Some, |run| run.stopped.as_ref()));
        let Some(mut run) = outcome.ok().filter(|run| run.stopped.is_none()) else {
            // The tick is still due.
            timer.back_off(next.left()).await?;
            due = Due::At(Instant::now());
            continue;
        };
        timer.reset_backoff();
        // The same documents came again, so the update does not exclude them from the query.
        if run.taken.is_some() && run.taken == std::mem::replace(&mut taken, run.taken) {
            run.more = false;
            run.warnings.push(problem!("post_collect_endless-seen"));
        }
        tracing::debug!(job, messages = run.count, more = run.more, "ran");
        for warning in run.warnings.iter().filter(|warning| !warned.contains(*warning)) {
            tracing::warn!(job, code = warning.code(), problem = warning.to_string(), "warning");
        }
        due = match run.more && run.has_moved {
            true => Due::At(started),
            false if run.is_continuous => Due::At(started + LISTEN_TIME),
            false => next,
        };
        (warned, is_continuous) = (run.warnings, run.is_continuous);
    }
}
