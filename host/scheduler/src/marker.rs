//! Marks a collector's documents as their messages are delivered, without waiting for its next run.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use eclusa_core::{JobId, JobName};
use eclusa_engine::application::Host;
use eclusa_engine::collect;
use tokio::sync::watch;

use crate::timer::{FailureLog, Timer};

/// The collectors that owe marks. It changes at each of the supervisor's polls while there are any.
pub(crate) type Owing = watch::Receiver<HashSet<JobId>>;

pub(crate) async fn run(
    host: Arc<Host>,
    id: JobId,
    name: JobName,
    mut owing: Owing,
    mut timer: Timer,
) -> Option<()> {
    let job = name.to_string();
    let mut failures = FailureLog::default();
    loop {
        timer.wait(owing.wait_for(|jobs| jobs.contains(&id))).await?.map(drop).ok()?;
        let marked = Box::pin(collect::mark(&host, &name)).await;
        failures.note(&job, marked.as_ref().err());
        let Ok(parked) = marked else {
            timer.back_off(Duration::MAX).await?;
            continue;
        };
        if let Some(parked) = parked {
            tracing::warn!(job, code = parked.code(), problem = parked.to_string(), "warning");
        }
        timer.reset_backoff();
        timer.wait(owing.changed()).await?.ok()?;
    }
}
