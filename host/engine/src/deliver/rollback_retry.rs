//! After a rollback, retries the failed version's dead messages, but never over newer data.

use std::sync::atomic::Ordering;

use eclusa_core::message::MessageState;
use eclusa_core::{Fence, Result};
use eclusa_store::{AuditEvent, Overwrite, SYSTEM, Selection};
use serde_json::json;

use super::precedence::review;
use crate::application::{Host, Job};
use crate::destination::Sink;

/// Makes the retries that are due. A rollback changes the application and so reloads the job, which
/// therefore checks only once. `fence` comes from the delivery's lease.
pub(super) async fn retry_if_due(host: &Host, job: &Job<Sink>, fence: &Fence) -> Result<()> {
    if job.has_checked_rollback_retries.load(Ordering::Relaxed) {
        return Ok(());
    }
    for failed in host.store.outbox.rollback_retries(&job.queue()).await? {
        // The caller's job may be from before the rollback.
        host.invalidate_snapshots();
        let job = host.sink(&job.config.name).await?;
        let former = match job.steps().find(|step| step.caller.plugin == failed) {
            None => Some(job.clone()),
            Some(step) if job.has_failed() => host.baseline(&job, &step.name).await,
            // An operator has swapped to the failed version again.
            Some(_) => None,
        };
        if let Some(former) = former {
            Box::pin(retry_dead(host, &former, &failed, fence)).await?;
        }
        host.store.outbox.end_rollback_retry(&job.queue(), failed, fence).await?;
    }
    job.has_checked_rollback_retries.store(true, Ordering::Relaxed);
    Ok(())
}

async fn retry_dead(host: &Host, former: &Job<Sink>, failed: &str, fence: &Fence) -> Result<()> {
    let dead = Selection { plugin: Some(failed.into()), ..Selection::in_state(MessageState::Dead) };
    let mut chosen = Vec::new();
    let mut left = 0;
    review(host, former, dead, |message| {
        let is_accepted = message.planned.rejected.is_empty();
        let is_safe = message.precedences().all(|precedence| precedence.refusal_entry().is_none());
        chosen.extend((is_accepted && is_safe).then_some(message.id));
        left += u64::from(is_accepted && !is_safe);
        is_accepted && is_safe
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
