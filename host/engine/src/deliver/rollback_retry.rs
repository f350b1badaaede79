//! Has the former version deliver what a failed one left dead, but never over newer data.

use std::sync::atomic::Ordering;

use eclusa_core::message::MessageState;
use eclusa_core::{Fence, Result};
use eclusa_store::{AuditEvent, Overwrite, SYSTEM, Selection};
use serde_json::json;

use super::precedence::review;
use crate::application::{Host, Job};
use crate::destination::Sink;

/// A second chance comes with a change to the application, so a job looks for one only once.
/// The fence is that of the delivery's lease.
pub(super) async fn look_back(host: &Host, job: &Job<Sink>, fence: &Fence) -> Result<()> {
    if job.has_looked_back.load(Ordering::Relaxed) {
        return Ok(());
    }
    for failed in host.store.outbox.rollback_retries(&job.queue()).await? {
        // The caller's job may be from before the rollback.
        host.edited();
        let job = host.sink(&job.config.name).await?;
        let former = match job.steps().find(|step| step.caller.plugin == failed) {
            None => Some(job.clone()),
            Some(step) if job.has_failed() => host.baseline(&job, &step.name).await,
            // An operator has swapped to it again.
            Some(_) => None,
        };
        if let Some(former) = former {
            Box::pin(give(host, &former, &failed, fence)).await?;
        }
        host.store.outbox.end_rollback_retry(&job.queue(), failed, fence).await?;
    }
    job.has_looked_back.store(true, Ordering::Relaxed);
    Ok(())
}

async fn give(host: &Host, former: &Job<Sink>, failed: &str, fence: &Fence) -> Result<()> {
    let dead = Selection { plugin: Some(failed.into()), ..Selection::in_state(MessageState::Dead) };
    let mut chosen = Vec::new();
    let mut left = 0;
    review(host, former, dead, |message| {
        let is_taken = message.intent.rejected.is_empty();
        let is_safe = message.precedences().all(|own| own.objection().is_none());
        chosen.extend((is_taken && is_safe).then_some(message.id));
        left += u64::from(is_taken && !is_safe);
        is_taken && is_safe
    })
    .await?;
    if chosen.is_empty() && left == 0 {
        return Ok(());
    }
    let audit_event = AuditEvent::new(SYSTEM, "message.retry").within(&former.config.name);
    let audit_event = audit_event.after(json!({ "plugin": failed }));
    host.store.outbox.resend(&chosen, Overwrite::Nothing, &audit_event, fence).await?;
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
