//! Runs a delivery's guest on a batch: on several cores at once, where nothing else would use them.

use std::ops::Range;

use eclusa_core::message::{Items, Lines};
use eclusa_core::{budget, problem};
use eclusa_sandbox::{CallError, Writer, Writes};
use eclusa_store::Claim;
use tokio_util::task::AbortOnDropHandle;

use crate::application::{Job, Step};
use crate::destination::Sink;

/// Fewer payloads than this are not worth an instance of their own.
const SHARE: usize = 500;

/// `items` has an entry for each payload in `range`.
pub(super) async fn convert(
    job: &Job<Sink>,
    step: &Step,
    batch: &Claim,
    payloads: &Lines,
    range: Range<usize>,
    items: &[Items],
) -> Result<Writes, CallError> {
    let call = |share: Range<usize>| {
        let text = payloads.slice(range.start + share.start..range.start + share.end).to_owned();
        let writer = Writer::new(items[share].to_vec(), job.config.host.allow_delete);
        let lookups = job.lookups(&batch.answers);
        let plugin = step.plugin.clone();
        let caller = step.caller.clone();
        let late = batch.late.as_ref().map(|order| step.description_for_late(order));
        let description = late.unwrap_or_else(|| step.description.clone());
        let now = batch.now;
        async move { plugin.guest.deliver(&caller, &description, text, now, writer, &lookups).await }
    };
    // An unordered job has other batches in flight, and one with lookups makes one query for them all.
    let may_part = job.step.batching().concurrency == 1 && job.config.host.lookup.is_empty();
    let cores = if may_part { step.caller.cores.available_permits() } else { 1 };
    let size = items.len().div_ceil(cores.min(items.len() / SHARE).max(1));

    let spawn = |first: usize| {
        let share = call(first..items.len().min(first + size));
        (first, AbortOnDropHandle::new(tokio::spawn(budget::inherit(share))))
    };
    let later = Vec::from_iter((size..items.len()).step_by(size.max(1)).map(spawn));
    if later.is_empty() {
        return call(0..size).await;
    }
    let mut writes = Writes::default();
    for (first, share) in [spawn(0)].into_iter().chain(later) {
        writes.append(first, share.await.map_err(|panic| problem!("internal", cause = panic))??);
    }
    Ok(writes)
}
