//! Delivers one job's messages from the outbox, as they come.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use eclusa_core::JobName;
use eclusa_core::message::Lines;
use eclusa_engine::application::Host;
use eclusa_engine::deliver;
use tokio::sync::{Mutex, MutexGuard, watch};

use crate::pace::{Pace, Trouble};

/// When many small senders keep a queue busy with batches of this size, the next
/// gathers for a moment: most of the cost is for each batch, not for each message.
const TRICKLE: Range<usize> = 16..Lines::BATCH / 2;
const LINGER: Duration = Duration::from_millis(10);

/// Tells a courier of new messages.
#[derive(Clone)]
pub(crate) struct Wakeup {
    /// Whether the delivery is in this host's share.
    pub(crate) rings: watch::Receiver<bool>,
    /// Held by the one courier that is at work outside the share.
    pub(crate) favour: Arc<Mutex<()>>,
}

impl Wakeup {
    /// Waits until the courier may take a step, which then covers every ring so far.
    ///
    /// The host that stores a message is the first to know of it, so it delivers even what is dealt
    /// to another. It does one such favour at a time. Otherwise a host that got every post would do
    /// all the work, while this way the others find theirs still waiting.
    async fn turn(&mut self) -> Option<MutexGuard<'_, ()>> {
        let favour = tokio::select! {
            biased;
            _ = self.rings.wait_for(|is_own| *is_own) => None,
            favour = self.favour.lock() => Some(favour),
        };
        self.rings.mark_unchanged();
        favour
    }
}

pub(crate) async fn run(
    host: Arc<Host>,
    name: JobName,
    mut wakeup: Wakeup,
    mut pace: Pace,
) -> Option<()> {
    let job = name.to_string();
    let mut trouble = Trouble::default();
    loop {
        let turn = pace.wait(wakeup.turn()).await?;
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
        let outcome = step.await;
        drop(turn);
        if let Some((first, code)) = first {
            tracing::warn!(job, dead, %first, code, "messages were rejected");
        }
        trouble.note(&job, outcome.as_ref().err());
        match outcome {
            Ok(had_work) => {
                pace.recover();
                if TRICKLE.contains(&count) {
                    pace.sleep(LINGER).await?;
                }
                if !had_work {
                    pace.wait(wakeup.rings.changed()).await?.ok()?;
                }
            }
            Err(_) => pace.back_off(Duration::MAX).await?,
        }
    }
}
