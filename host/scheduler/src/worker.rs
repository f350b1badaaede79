//! Delivers one job's messages from the outbox, as they come.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use eclusa_core::JobName;
use eclusa_core::message::Lines;
use eclusa_engine::application::Host;
use eclusa_engine::deliver;
use tokio::sync::{Mutex, MutexGuard, watch};

use crate::timer::{FailureLog, Timer};

/// After a batch of this size, the worker lingers so that the next batch can grow. With many small
/// senders, most of the cost is per batch and not per message.
const LINGER_BATCH_SIZES: Range<usize> = 16..Lines::BATCH / 2;
const LINGER: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub(crate) struct Wakeup {
    /// Whether the delivery is in this host's share.
    pub(crate) receiver: watch::Receiver<bool>,
    /// Held by the one worker that is stealing work from another host's share.
    pub(crate) steal_lock: Arc<Mutex<()>>,
}

impl Wakeup {
    /// Waits until the worker may take a step. That step handles every wakeup so far.
    ///
    /// The host that stores a message knows of it first, so it also delivers for other hosts'
    /// queues. A host steals work from at most one queue at a time. Otherwise a host that received
    /// every post would do all the work.
    async fn acquire(&mut self) -> Option<MutexGuard<'_, ()>> {
        let guard = tokio::select! {
            biased;
            _ = self.receiver.wait_for(|is_assigned| *is_assigned) => None,
            guard = self.steal_lock.lock() => Some(guard),
        };
        self.receiver.mark_unchanged();
        guard
    }
}

pub(crate) async fn run(
    host: Arc<Host>,
    name: JobName,
    mut wakeup: Wakeup,
    mut timer: Timer,
) -> Option<()> {
    let job = name.to_string();
    let mut failures = FailureLog::default();
    loop {
        let guard = timer.wait(wakeup.acquire()).await?;
        let mut count = 0;
        let mut dead = 0;
        let mut first = None;
        let step = deliver::step(&host, &name, |id, receipt| {
            count += 1;
            if let Some(rejection) = receipt.rejected.first() {
                dead += 1;
                first.get_or_insert((id, rejection.problem.code().to_owned()));
            }
        });
        let outcome = Box::pin(step).await;
        drop(guard);
        if let Some((first, code)) = first {
            tracing::warn!(job, dead, %first, code, "messages were rejected");
        }
        failures.note(&job, outcome.as_ref().err());
        match outcome {
            Ok(had_work) => {
                timer.reset_backoff();
                if LINGER_BATCH_SIZES.contains(&count) {
                    timer.sleep(LINGER).await?;
                }
                if !had_work {
                    timer.wait(wakeup.receiver.changed()).await?.ok()?;
                }
            }
            Err(_) => timer.back_off(Duration::MAX).await?,
        }
    }
}
