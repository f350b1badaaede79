//! Runs a collector on its timetable.

use std::sync::Arc;
use std::time::{Duration, Instant};

use eclusa_config::Schedule;
use eclusa_config::calendar::Calendar;
use eclusa_core::{Fence, JobName, problem};
use eclusa_engine::application::Host;
use eclusa_engine::collect::{self, Consumer, Options};
use eclusa_mongo::LISTEN;
use eclusa_store::Tick;
use jiff::Timestamp;

use crate::pace::{Pace, Trouble, until};

/// When the next run begins.
#[derive(Clone, Copy)]
enum Due<'a> {
    /// By the monotonic clock, so that setting the wall clock changes no interval.
    At(Instant),
    Tick(Timestamp, &'a Calendar),
}

impl<'a> Due<'a> {
    /// After a run that began at `last`.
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
    name: JobName,
    schedule: Schedule,
    mut pace: Pace,
) -> Option<()> {
    let task = format!("timetable {name}");
    loop {
        // The job's former host, or a task for its former timetable, may still be in a run.
        if let Ok(lease) = pace.wait(host.store.leases.acquire_assigned(&task)).await? {
            tracing::debug!(job = %name, "took the job on");
            follow(&host, &name, &schedule, lease.fence(), &mut pace).await?;
        }
        pace.back_off(Duration::MAX).await?;
    }
}

/// Returns once this host may have lost the job to another, or cannot tell when it is due.
async fn follow(
    host: &Host,
    name: &JobName,
    schedule: &Schedule,
    fence: Fence,
    pace: &mut Pace,
) -> Option<()> {
    let job = name.to_string();
    let mut trouble = Trouble::default();
    let mut warned = Vec::new();
    let Ok(last) = host.store.status.last_tick(name).await else { return Some(()) };
    let mut due = match (last, schedule) {
        (Some(Tick::Done(last)), _) => Due::after(schedule, last.min(Timestamp::now()))?,
        (Some(Tick::Due), _) | (None, Schedule::Every(_)) => Due::At(Instant::now()),
        (None, Schedule::Cron(_)) => Due::after(schedule, Timestamp::now())?,
    };
    let mut taken = None;
    loop {
        match due {
            Due::At(_) => pace.sleep(due.left()).await?,
            Due::Tick(tick, calendar) => pace.sleep_until(tick, calendar).await?,
        }
        if fence.check().is_err() {
            return Some(());
        }
        let started = Instant::now();
        let next = Due::after(schedule, Timestamp::now())?;
        let options = Options { schedule: Some(fence.clone()), ..Options::default() };
        let outcome = collect::run(host, name, options, Consumer::Outbox).await;
        trouble.note(&job, outcome.as_ref().map_or_else(Some, |run| run.stopped.as_ref()));
        let Some(mut run) = outcome.ok().filter(|run| run.stopped.is_none()) else {
            // The tick is still due.
            pace.back_off(next.left()).await?;
            due = Due::At(Instant::now());
            continue;
        };
        pace.recover();
        // The same documents again: the update does not take them out of the query's reach.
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
            false if run.is_continuous => Due::At(started + LISTEN),
            false => next,
        };
        warned = run.warnings;
    }
}
