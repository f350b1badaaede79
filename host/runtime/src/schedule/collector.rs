//! Runs a collector on its timetable.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::pace::{Pace, Trouble};
use crate::application::Host;
use crate::collect::{self, Destination, Options};
use crate::config::{JobName, Timetable};
use crate::database::LISTEN;
use crate::problem::problem;
use crate::store::{Fence, Tick};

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
        (Some(Tick::Done(last)), _) => timetable.after(last.min(Timestamp::now()))?,
        (Some(Tick::Due), _) | (None, Timetable::Every(_)) => Timestamp::now(),
        (None, Timetable::Cron(..)) => timetable.after(Timestamp::now())?,
    };
    let mut taken = None;
    loop {
        pace.sleep_until(due).await?;
        if fence.check().is_err() {
            return Some(());
        }
        let started = Timestamp::now();
        let next = timetable.after(started)?;
        let options = Options { timetable: Some(fence.clone()), ..Options::default() };
        let outcome = collect::run(host, name, options, Destination::Outbox).await;
        trouble.note(&job, outcome.as_ref().map_or_else(Some, |run| run.stopped.as_ref()));
        let Some(mut run) = outcome.ok().filter(|run| run.stopped.is_none()) else {
            // The tick is still due.
            pace.back_off(next.duration_since(Timestamp::now()).try_into().unwrap_or_default())
                .await?;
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
        if !(run.more && run.has_moved) {
            due = if run.is_continuous { started + LISTEN } else { next };
        }
        warned = run.warnings;
    }
}
