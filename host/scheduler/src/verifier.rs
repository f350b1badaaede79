//! Repeats the verification of a collector.

use std::sync::Arc;
use std::time::Duration;

use eclusa_checks::verify::Verifier;
use eclusa_core::{Code, JobId, JobName, Result};
use eclusa_engine::application::Host;
use eclusa_store::{CLOCK_TOLERANCE, Verification};
use jiff::Timestamp;
use serde_json::Map;

use crate::timer::{FailureLog, Timer, until};

/// A verification that failed, for example because a server was down, is retried this soon.
const AFTER_FAILURE: Duration = Duration::from_secs(15 * 60);

pub(crate) async fn run(
    host: Arc<Host>,
    id: JobId,
    name: JobName,
    every: Duration,
    mut timer: Timer,
) -> Option<()> {
    let job = format!("{name} verification");
    let mut failures = FailureLog::default();
    loop {
        match due(&host, &id, every).await {
            Ok(Some(due)) if due <= Timestamp::now() => {}
            // Somebody may verify the job meanwhile, so the due time is computed again.
            Ok(Some(due)) => {
                timer.sleep(until(due)).await?;
                continue;
            }
            Ok(None) | Err(_) => {
                timer.back_off(every).await?;
                continue;
            }
        }
        let report = match Verifier::new(host.clone(), &name, &Map::new(), None).await {
            Ok(verifier) => timer.wait(verifier.run(None)).await?,
            Err(problem) => {
                let is_busy = problem.is(Code::JobBusy);
                let failed = Verification::begun().ended(Some(problem));
                if !is_busy {
                    host.store.status.record_verification(&id, failed.clone()).await.ok();
                }
                failed
            }
        };
        failures.note(&job, report.problem.as_ref());
        if let Verification { state: "differs", missing, different, extra, .. } = report {
            tracing::warn!(job = %name, missing, different, extra, "the destination differs");
        }
        timer.back_off(every).await?;
    }
}

/// `None` until the collector has caught up once. Before that, the data is still in transit.
async fn due(host: &Host, id: &JobId, every: Duration) -> Result<Option<Timestamp>> {
    let status = &host.store.status;
    Ok(match status.verifications(id).await? {
        [_, Some(last)] => {
            let pause = if last.problem.is_some() { every.min(AFTER_FAILURE) } else { every };
            // A start in the future shows that the clock was set back.
            let now = Timestamp::now();
            if last.started_at > now + CLOCK_TOLERANCE {
                Some(now)
            } else {
                last.started_at.checked_add(pause).ok()
            }
        }
        [_, None] => {
            let caught_up_at = status.last_run(id).await?.and_then(|run| run.caught_up_at);
            caught_up_at.map(|at| at.min(Timestamp::now()))
        }
    })
}
