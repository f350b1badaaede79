//! Delivers one job's messages from the outbox, as they come.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::pace::{Pace, Trouble};
use crate::application::Host;
use crate::config::JobName;
use crate::deliver;
use crate::message::Lines;

/// When many small senders keep a queue busy with batches of this size, the next
/// gathers for a moment: most of the cost is for each batch, not for each message.
const TRICKLE: Range<usize> = 16..Lines::BATCH / 2;
const LINGER: Duration = Duration::from_millis(10);

pub(super) async fn run(
    host: Arc<Host>,
    name: JobName,
    bell: Arc<Notify>,
    mut pace: Pace,
) -> Option<()> {
    let job = name.to_string();
    let mut trouble = Trouble::default();
    loop {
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
                pace.wait(async {
                    if !had_work {
                        bell.notified().await
                    }
                })
                .await?;
            }
            Err(_) => pace.back_off(Duration::MAX).await?,
        }
    }
}
