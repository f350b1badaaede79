//! Repeats the connection test for an application.

use std::sync::Arc;
use std::time::{Duration, Instant};

use eclusa_engine::application::Host;

use crate::timer::{FailureLog, Timer};

pub(crate) async fn run(
    host: Arc<Host>,
    name: String,
    every: Duration,
    timer: Timer,
) -> Option<()> {
    let mut failures = FailureLog::default();
    loop {
        let started = Instant::now();
        let check = async {
            let test = host.application(&name).await?.database.test_every(every).await;
            let ms = test.stages.iter().map(|stage| stage.ms).sum();
            host.store.status.record_check(&name, ms, test.version, test.problem.clone()).await?;
            test.problem.map_or(Ok(()), Err)
        };
        failures.note(&name, timer.wait(Box::pin(check)).await?.err().as_ref());
        timer.sleep(every.saturating_sub(started.elapsed())).await?;
    }
}
