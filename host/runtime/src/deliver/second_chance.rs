//! Has the former version deliver what a failed one left dead, but never over newer data.

use std::sync::atomic::Ordering;

use serde_json::json;

use super::footprint::{Footprints, Precedence, is_exposed};
use super::survey::survey;
use crate::application::{Host, Job, Sink};
use crate::database::Write;
use crate::message::{MessageState, Receipt, Totals};
use crate::problem::Result;
use crate::store::{Deed, Fence, ITSELF, Page, Resending, Selection};

/// A second chance comes with a change to the application, so a job looks for one only once.
/// The fence is that of the delivery's lease.
pub(super) async fn look_back(host: &Host, job: &Job<Sink>, fence: &Fence) -> Result<()> {
    if job.has_looked_back.load(Ordering::Relaxed) {
        return Ok(());
    }
    for failed in host.store.second_chances(&job.queue()).await? {
        // The caller's job may be from before the rollback.
        host.edited();
        let job = host.sink(&job.config.name).await?;
        let former = match job.steps().find(|step| step.caller.plugin == failed) {
            None => Some(job.clone()),
            Some(step) if job.has_failed() => host.rival(&job, &step.name).await,
            // An operator has swapped to it again.
            Some(_) => None,
        };
        if let Some(former) = former {
            give(host, &former, &failed, fence).await?;
        }
        host.store.end_second_chance(&job.queue(), failed, fence).await?;
    }
    job.has_looked_back.store(true, Ordering::Relaxed);
    Ok(())
}

async fn give(host: &Host, former: &Job<Sink>, failed: &str, fence: &Fence) -> Result<()> {
    let dead = Selection { plugin: Some(failed.into()), ..Selection::in_state(MessageState::Dead) };
    let Some(mut pass) = host.store.since_selected(former.queue(), dead).await? else {
        return Ok(());
    };
    let mut later = Footprints::default();
    let mut chosen = Vec::new();
    let mut left = 0;
    let mut totals = Totals::default();
    while let Some(Page { batch, standings, .. }) = host.store.next_page(&mut pass).await? {
        let intents = survey(former, &batch, 0..batch.ids.len()).await?;
        for ((id, standing), intent) in batch.ids.into_iter().zip(standings).zip(intents).rev() {
            if standing.is_selected && intent.rejected.is_empty() {
                // A late insert finds its `_id` taken, and overwrites nothing.
                let overwrites =
                    |write: &Write| matches!(write, Write::Keyed(_)) && is_exposed(write);
                let is_seen = standing.is_traced && !later.may_miss(&intent.writes);
                let is_safe = is_seen || !intent.writes.iter().any(overwrites);
                match later.precedence(&intent.writes) {
                    Precedence::Free if is_safe => {
                        chosen.push((id, Resending::Pending));
                        continue;
                    }
                    Precedence::Superseded => {
                        let receipt =
                            Receipt { skipped: intent.writes.len() as u64, ..Receipt::default() };
                        totals.add(Some(&receipt));
                        chosen.push((id, Resending::Settled(receipt, former.label())));
                    }
                    _ => left += 1,
                }
            }
            if standing.has_written {
                later.add(&intent);
            }
        }
    }
    let deed = Deed::new(ITSELF, "message.retry").within(&former.config.name);
    host.store.resend(&chosen, &deed.after(json!({ "plugin": failed })), fence).await?;
    host.metrics.delivered(&former.config.name, totals);
    let job = former.config.name.to_string();
    tracing::warn!(
        job,
        failed,
        retried = chosen.len(),
        left,
        "dead messages went to the former version"
    );
    Ok(())
}
