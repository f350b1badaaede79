//! Delivers what waits in the outbox.

use std::sync::Arc;
use std::time::{Duration, Instant};

use eclusa_core::budget::Reservation;
use eclusa_core::message::{Lines, MessageId, Receipt};
use eclusa_core::{Code, Fence, JobName, Result, Role, problem};
use eclusa_store::{
    AuditEvent, Claim, ClaimRequest, Claimed, JobRevision, Lease, Queue, Settlement,
};
use jiff::Timestamp;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::batch::deliver_after;
use super::rollback_retry::retry_if_due;
use super::{Mode, Outcome};
use crate::application::{Host, Job};
use crate::destination::Sink;

/// How long a delivery waits for another process's batch.
const LEASE_TIMEOUT: Duration = Duration::from_secs(60);

/// The batches in one step of a delivery that has several in flight: enough to keep its writes busy.
const STEP_BATCHES: usize = 48;

/// How long a step in order goes on claiming. Between steps, others get the delivery's lease.
const ORDERED_STEP: Duration = Duration::from_secs(2);

/// Enough bytes for any batch of messages that are not unusually large.
const CLAIM_BYTES: usize = 2 * Lines::BATCH_BYTES;

pub(super) async fn take_lease(host: &Host, name: &JobName, queue: &Queue) -> Result<Lease> {
    host.lock_job(name, &queue.to_string(), LEASE_TIMEOUT).await
}

/// Loads a delivery as it is now. Fails if another job has taken its name.
pub(super) async fn reload(host: &Host, name: &JobName, queue: &Queue) -> Result<Arc<Job<Sink>>> {
    let job = host.sink(name).await?;
    if job.id == queue.id { Ok(job) } else { Err(problem!("job_disabled-meanwhile", job = name)) }
}

/// Delivers everything that is pending now, and calls `on_receipt` with each receipt.
pub async fn drain(
    host: &Arc<Host>,
    name: &JobName,
    mut on_receipt: impl FnMut(MessageId, &Receipt) + Send,
) -> Result<()> {
    let queue = host.queue(Role::Delivery, name).await?;
    if !host.store.outbox.rollback_retries(&queue).await?.is_empty() {
        step(host, name, &mut on_receipt).await?;
    }
    let Some((_, last)) = host.store.outbox.pending_range(&queue).await? else { return Ok(()) };
    while step(host, name, &mut on_receipt).await?
        && host.store.outbox.pending_range(&queue).await?.is_some_and(|(first, _)| first <= last)
    {
    }
    Ok(())
}

/// Drains a queue to which messages were just sent again. A failure says that they stay pending.
pub async fn drain_resent(host: &Arc<Host>, name: &JobName) -> Result<()> {
    let drained = drain(host, name, |_, _| {}).await;
    drained.map_err(|stall| stall.followed_by(problem!("delivery_stopped-pending", job = name)))
}

/// Delivers the oldest pending messages, and returns whether there were any.
/// A failure leaves the rest pending, and is recorded as the reason.
pub async fn step(
    host: &Arc<Host>,
    name: &JobName,
    on_receipt: impl FnMut(MessageId, &Receipt) + Send,
) -> Result<bool> {
    let queue = host.queue(Role::Delivery, name).await?;
    let lease = take_lease(host, name, &queue).await?;
    let fence = lease.fence().stoppable();
    let ready = async {
        let job = reload(host, name, &queue).await?;
        job.check_enabled()?;
        host.budget.within(&name.application, retry_if_due(host, &job, &fence)).await.map(|()| job)
    };
    let job = match ready.await {
        Ok(job) => job,
        // The job has been renamed or removed, which says nothing about its queue.
        Err(problem) if host.queue(Role::Delivery, name).await.as_ref() != Ok(&queue) => {
            return Err(problem);
        }
        Err(problem) => {
            let stalled = Settlement { stall: Some(problem.clone()), ..Settlement::default() };
            return host.store.outbox.settle(&queue, stalled, &fence).await.and(Err(problem));
        }
    };
    job.while_active(host, &fence, deliver_oldest(host, &job, &fence, on_receipt)).await
}

/// Claims, delivers and settles batches, as many at once as the destination takes.
async fn deliver_oldest(
    host: &Arc<Host>,
    job: &Arc<Job<Sink>>,
    fence: &Fence,
    mut on_receipt: impl FnMut(MessageId, &Receipt) + Send,
) -> Result<bool> {
    let revision = job.revision();
    let queue = &revision.queue;
    let batching = job.batching();
    let mut in_flight = JoinSet::new();
    let mut after = 0;
    let mut stall = None;
    let mut last_now = 0;
    let width = if batching.plans_ahead { 2 } else { batching.concurrency };
    let mut left = if width > 1 { STEP_BATCHES } else { 1 };
    let started = Instant::now();
    // Batches that wait for each other share their memory, so that neither waits for the other's.
    let shared_memory = batching.plans_ahead.then(|| host.budget.new_scope(&job.application.name));
    let mut next_turn = None;
    loop {
        while left > 0 && stall.is_none() && in_flight.len() < width {
            let wanted = ClaimRequest {
                after,
                later_than: last_now,
                min_messages: batching.min_messages,
                batches: batching.batches,
                bytes: CLAIM_BYTES,
                keeps_time: batching.writes_time,
            };
            let memory = shared_memory
                .clone()
                .unwrap_or_else(|| host.budget.new_scope(&job.application.name));
            let claimed = memory.scope(claim(host, &revision, wanted, fence)).await;
            if after == 0 && claimed.as_ref().is_err_and(|problem| problem.is(Code::JobDisabled)) {
                // The job has changed since it was loaded. The next step sees how.
                host.invalidate_snapshots();
                return Ok(true);
            }
            // After a failure, the batches in flight still get their receipts.
            stall = claimed.as_ref().err().cloned();
            let Ok(Some((claim, sequence, reservation))) = claimed else { break };
            // A batch that is not full was the last one, or is followed by a batch in doubt.
            left = if claim.payloads.is_full() { left - 1 } else { 0 };
            after = sequence;
            last_now = claim.now.max(last_now);
            let (sender, turn) =
                (batching.plans_ahead && !in_flight.is_empty()).then(oneshot::channel).unzip();
            next_turn = sender;
            in_flight.spawn(memory.scope(attempt(
                host.clone(),
                job.clone(),
                claim,
                turn,
                reservation,
            )));
        }
        let Some(finished) = in_flight.join_next().await else {
            return stall.map_or(Ok(after > 0), Err);
        };
        let mut settlement = finished.map_err(|panic| problem!("internal", cause = panic))?;
        if batching.plans_ahead {
            let is_whole = settlement.receipts.iter().flatten().count() == settlement.ids.len();
            let is_clear = is_whole && settlement.stall.is_none();
            if let Some(turn) = next_turn.take().filter(|_| is_clear) {
                turn.send(()).ok();
            }
            if !is_clear || started.elapsed() > ORDERED_STEP {
                left = 0;
            }
        }
        for (id, settled) in settlement.ids.iter().zip(&settlement.receipts) {
            if let Some((receipt, _)) = settled {
                on_receipt(*id, receipt);
            }
        }
        stall = stall.or(settlement.stall);
        settlement.stall = stall.clone();
        let replied_to = settlement.replies.queues.clone();
        host.store.outbox.settle(queue, settlement, fence).await?;
        replied_to.iter().chain([queue]).for_each(|queue| host.announce(queue));
    }
}

/// Claims the next batch once the memory budget allows it, and returns its sequence number.
async fn claim(
    host: &Host,
    job: &JobRevision,
    mut wanted: ClaimRequest,
    fence: &Fence,
) -> Result<Option<(Claim, i64, Reservation)>> {
    loop {
        fence.check_may_send()?;
        // Two copies: the record that is read from the store, and the batch made from it.
        let mut reservation = Reservation::of(2 * wanted.bytes).await;
        match host.store.outbox.claim(job, wanted, fence).await? {
            Claimed::Nothing => return Ok(None),
            Claimed::Needs { bytes } => wanted.bytes = bytes,
            Claimed::Batch(claim, sequence) => {
                reservation.shrink_to(claim.payloads.size());
                return Ok(Some((*claim, sequence, reservation)));
            }
        }
    }
}

async fn attempt(
    host: Arc<Host>,
    job: Arc<Job<Sink>>,
    claim: Claim,
    turn: Option<oneshot::Receiver<()>>,
    _reservation: Reservation,
) -> Settlement {
    wait_for_in_doubt_writes(&job, &claim).await;
    let Outcome {
        receipts,
        numberings,
        stamps,
        recordings,
        step_changes,
        replies,
        in_doubt,
        mut stall,
        resume_at,
        has_suspect,
        ..
    } = deliver_after(&host, job, &claim, Mode::Outbox, turn).await;
    let first_open = receipts.iter().take_while(|receipt| receipt.is_some()).count();
    if let Some(id) = claim.ids.get(first_open).filter(|_| has_suspect) {
        stall = stall.map(|cause| cause.within("message_held", vec![("id", id.to_string())]));
    }
    let Claim { ids, now, .. } = claim;
    Settlement {
        ids,
        receipts,
        numberings,
        stamps,
        recordings,
        step_changes,
        replies,
        now,
        in_doubt,
        stall,
        resume_at,
    }
}

/// Marks a pending message as dead. First waits for the batch in flight, which may write it.
pub async fn fail(
    host: &Host,
    name: &JobName,
    id: MessageId,
    audit_event: AuditEvent,
) -> Result<()> {
    let queue = host.store.outbox.queue_of(id).await?;
    let lease = take_lease(host, name, &queue).await?;
    let receipt = host.store.outbox.fail(id, audit_event, &lease.fence()).await?;
    host.metrics.delivered(name, [&receipt]);
    host.announce(&queue);
    Ok(())
}

/// Empties the state of a delivery's transformers. First waits for the batch in flight, which would
/// save its own changes afterwards.
pub async fn clear_step_state(
    host: &Host,
    name: &JobName,
    queue: &Queue,
    audit_event: AuditEvent,
) -> Result<()> {
    let lease = take_lease(host, name, queue).await?;
    host.store.checkpoints.clear_step_states(queue, audit_event, &lease.fence()).await
}

/// A write of an earlier attempt may still be in transit. If order matters, waits one timeout for
/// that write to arrive before anything newer is sent.
async fn wait_for_in_doubt_writes(job: &Job<Sink>, claim: &Claim) {
    let max_delay = job.batching().max_delay;
    if let Some(attempted_at) = claim.in_doubt_at.filter(|_| !max_delay.is_zero()) {
        let millis = (Timestamp::now().as_millisecond() - attempted_at).max(0).unsigned_abs();
        tokio::time::sleep(max_delay.saturating_sub(Duration::from_millis(millis))).await;
    }
}
