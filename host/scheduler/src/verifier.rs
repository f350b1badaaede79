//! Repeats the verification of a collector.

use std::sync::Arc;
use std::time::Duration;

use eclusa_checks::verify::Verifier;
use eclusa_core::{Code, JobName, Result};
use eclusa_engine::application::Host;
use eclusa_store::{CLOCK_TOLERANCE, Verification};
use jiff::Timestamp;
use serde_json::Map;

use crate::pace::{Pace, Trouble, until};

/// One that failed, as when a server was down, is tried again this soon.
const AFTER_FAILURE: Duration = Duration::from_secs(15 * 60);

pub(crate) async fn run(
    host: Arc<Host>,
    name: JobName,
    every: Duration,
    mut pace: Pace,
) -> Option<()> {
    let job = format!("{name} verification");
    let mut trouble = Trouble::default();
    loop {
        match due(&host, &name, every).await {
            Ok(Some(due)) if due <= Timestamp::now() => {}
            // Somebody may verify it meanwhile, so the time is worked out again.
            Ok(Some(due)) => {
                pace.sleep(until(due)).await?;
                continue;
            }
            Ok(None) | Err(_) => {
                pace.back_off(every).await?;
                continue;
            }
        }
        let report = match Verifier::new(host.clone(), &name, &Map::new(), None).await {
            Ok(verifier) => pace.wait(verifier.run(None)).await?,
            Err(problem) => {
                let is_busy = problem.is(Code::JobBusy);
                let failed = Verification::begun().ended(Some(problem));
                if !is_busy {
                    host.store.status.record_verification(&name, failed.clone()).await.ok();
                }
                failed
            }
        };
        trouble.note(&job, report.problem.as_ref());
        if let Verification { state: "differs", missing, different, extra, .. } = report {
            tracing::warn!(job = %name, missing, different, extra, "the destination differs");
        }
        pace.back_off(every).await?;
    }
}

/// `None` until the collector has caught up once: before that, all would be on its way.
async fn due(host: &Host, name: &JobName, every: Duration) -> Result<Option<Timestamp>> {
    Ok(match host.store.status.verifications(name).await? {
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
        [_, None] => host
            .store
            .status
            .last_run(name)
            .await?
            .and_then(|run| run.caught_up_at)
            .map(|at| at.min(Timestamp::now())),
    })
}
