//! Marks a collector's documents as their messages are delivered, without waiting for its next run.

use std::sync::Arc;
use std::time::Duration;

use eclusa_core::JobName;
use eclusa_engine::application::Host;
use eclusa_engine::collect;

use crate::POLL;
use crate::timer::{FailureLog, Timer};

pub(crate) async fn run(host: Arc<Host>, name: JobName, mut timer: Timer) -> Option<()> {
    let job = name.to_string();
    let mut failures = FailureLog::default();
    loop {
        let marked = collect::mark(&host, &name).await;
        failures.note(&job, marked.as_ref().err());
        let Ok(parked) = marked else {
            timer.back_off(Duration::MAX).await?;
            continue;
        };
        if let Some(parked) = parked {
            tracing::warn!(job, code = parked.code(), problem = parked.to_string(), "warning");
        }
        timer.reset_backoff();
        timer.sleep(POLL).await?;
    }
}
