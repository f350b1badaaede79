//! Runs a collector on its timetable.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::pace::{Pace, Trouble, until};
use crate::application::Host;
use crate::calendar::Calendar;
use crate::collect::{self, Destination, Options};
use crate::config::{JobName, Timetable};
use crate::database::LISTEN;
use crate::problem::problem;
use crate::store::{Fence, Tick};

/// When the next run begins.
#[derive(Clone, Copy)]
enum Due<'a> {
    /// By the monotonic clock, so that setting the wall clock changes no interval.
    At(Instant),
    Tick(Timestamp, &'a Calendar),
}

impl<'a> Due<'a> {
    /// After a run that began at `last`.
    fn after(timetable: &'a Timetable, last: Timestamp) -> Option<Self> {
        let tick = timetable.after(last)?;
        Some(match timetable {
            Timetable::Every(every) => Self::At(Instant::now() + until(tick).min(*every)),
            Timetable::Cron(calendar) => Self::Tick(tick, calendar),
        })
    }

    fn left(self) -> Duration {
        match self {
            Self::At(instant) => instant.saturating_duration_since(Instant::now()),
            Self::Tick(tick, _) => until(tick),
        }
    }
}

pub(super) async fn run(
    host: Arc<Host>,
    name: JobName,
    timetable: Timetable,
    mut pace: Pace,
) -> Option<()> {
    let duty = format!("timetable {name}");
    loop {
        // The job's former host, or a task for its former timetable, may still be in a run.
        if let Ok(lease) = pace.wait(host.store.duty(&duty)).await? {
            tracing::debug!(job = %name, "took the job on");
            follow(&host, &name, &timetable, lease.fence(), &mut pace).await?;
        }
        pace.back_off(Duration::MAX).await?;
    }
}

/// Returns once this host may have lost the job to another, or cannot tell when it is due.
async fn follow(
    host: &Host,
    name: &JobName,
    timetable: &Timetable,
    fence: Fence,
    pace: &mut Pace,
) -> Option<()> {
    let job = name.to_string();
    let mut trouble = Trouble::default();
    let mut warned = Vec::new();
    let Ok(last) = host.store.last_tick(name).await else { return Some(()) };
    let mut due = match (last, timetable) {
        (Some(Tick::Done(last)), _) => Due::after(timetable, last.min(Timestamp::now()))?,
        (Some(Tick::Due), _) | (None, Timetable::Every(_)) => Due::At(Instant::now()),
        (None, Timetable::Cron(_)) => Due::after(timetable, Timestamp::now())?,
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
        let next = Due::after(timetable, Timestamp::now())?;
        let options = Options { timetable: Some(fence.clone()), ..Options::default() };
        let outcome = collect::run(host, name, options, Destination::Outbox).await;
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
