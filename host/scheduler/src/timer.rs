//! How a repeating task waits. Each wait returns `None` once the task must stop.

use std::time::Duration;

use eclusa_config::calendar::Calendar;
use eclusa_core::backoff::Backoff;
use eclusa_core::{Code, Problem};
use eclusa_engine::metrics::Metrics;
use jiff::{SignedDuration, Timestamp};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(15));

/// A long wait reads the clock again this often, in case the clock was set or the machine slept.
const RECHECK: Duration = Duration::from_secs(30);

/// A clock that is set back by more than this was wrong, so times of day may be repeated.
const CORRECTION: SignedDuration = SignedDuration::from_hours(3);

#[derive(Clone)]
pub(crate) struct Timer {
    stop: CancellationToken,
    revision: watch::Receiver<i64>,
    backoff: Backoff,
}

impl Timer {
    pub(crate) fn new(stop: CancellationToken, revision: watch::Receiver<i64>) -> Self {
        Self { stop, revision, backoff: BACKOFF }
    }

    pub(crate) async fn wait<T>(&self, event: impl Future<Output = T>) -> Option<T> {
        self.stop.run_until_cancelled(event).await
    }

    pub(crate) async fn sleep(&self, duration: Duration) -> Option<()> {
        self.wait(tokio::time::sleep(duration)).await
    }

    /// Waits for a tick of a calendar. If the clock is set back meanwhile, the calendar goes on from
    /// the new time, unless that would only repeat a time of day.
    pub(crate) async fn sleep_until(&self, mut due: Timestamp, calendar: &Calendar) -> Option<()> {
        let mut before = Timestamp::now();
        loop {
            let now = Timestamp::now();
            if calendar.is_hourly() || before.duration_since(now) > CORRECTION {
                due = due.min(calendar.after(now)?);
            }
            let Ok(left) = Duration::try_from(due.duration_since(now)) else {
                return self.wait(async {}).await;
            };
            self.sleep(left.min(RECHECK)).await?;
            before = now;
        }
    }

    /// Waits after a failure: twice as long each time, up to `max`. A change to the configuration
    /// ends the wait, since it may fix the failure.
    pub(crate) async fn back_off(&mut self, max: Duration) -> Option<()> {
        let changed = tokio::time::timeout(self.backoff.pause().min(max), self.revision.changed());
        self.stop.run_until_cancelled(changed).await.map(drop)
    }

    pub(crate) fn reset_backoff(&mut self) {
        self.backoff = BACKOFF;
    }
}

pub(crate) fn until(time: Timestamp) -> Duration {
    time.duration_since(Timestamp::now()).try_into().unwrap_or_default()
}

pub(crate) async fn restart_on_panic<F: Future<Output = Option<()>>>(
    metrics: &Metrics,
    kind: &str,
    mut timer: Timer,
    start: impl Fn(Timer) -> F,
) -> Option<()> {
    let fresh = timer.clone();
    while metrics.catch_panic(kind, start(fresh.clone())).await.is_err() {
        timer.back_off(Duration::MAX).await?;
    }
    Some(())
}

/// Logs a failure when it begins, changes or ends, and not on every attempt.
#[derive(Default)]
pub(crate) struct FailureLog(Option<String>);

impl FailureLog {
    pub(crate) fn note(&mut self, job: &str, problem: Option<&Problem>) {
        let code = problem.map(|problem| problem.code().to_owned());
        match problem {
            _ if code == self.0 => {}
            Some(problem) if is_stop(problem) => tracing::info!(job, "stopped"),
            Some(problem) => tracing::error!(
                job,
                code,
                problem = problem.to_string(),
                hint = problem.hint(Default::default()),
                "failing"
            ),
            None => tracing::info!(job, "working again"),
        }
        self.0 = code;
    }
}

/// Whether the task's job was paused, renamed or removed. Its supervisor will soon end the task.
fn is_stop(problem: &Problem) -> bool {
    problem.is(Code::JobDisabled)
        || problem.is(Code::NotFound) && problem.details().contains_key("kind")
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[tokio::test]
    async fn a_task_that_panics_is_started_again_and_counted() {
        let metrics = Metrics::default();
        let starts = AtomicU32::new(0);
        let (_revisions, revision) = watch::channel(0);
        let task = async |_| {
            assert!(starts.fetch_add(1, Ordering::Relaxed) >= 2);
            Some(())
        };
        let timer = Timer::new(CancellationToken::new(), revision);
        restart_on_panic(&metrics, "timetable", timer, task).await;
        assert_eq!(starts.into_inner(), 3);
        assert!(metrics.encode([]).contains(r#"eclusa_task_panics_total{task="timetable"} 2"#));
    }
}
