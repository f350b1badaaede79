//! Repeats the connection test for an application.

use std::sync::Arc;
use std::time::{Duration, Instant};

use eclusa_engine::application::Host;

use crate::pace::{Pace, Trouble};

pub(crate) async fn run(host: Arc<Host>, name: String, every: Duration, pace: Pace) -> Option<()> {
    let mut trouble = Trouble::default();
    loop {
        let started = Instant::now();
        let check = async {
            let test = host.application(&name).await?.database.test().await;
            let ms = test.stages.iter().map(|stage| stage.ms).sum();
            host.store.status.record_check(&name, ms, test.version, test.problem.clone()).await?;
            test.problem.map_or(Ok(()), Err)
        };
        trouble.note(&name, pace.wait(check).await?.err().as_ref());
        pace.sleep(every.saturating_sub(started.elapsed())).await?;
    }
}
