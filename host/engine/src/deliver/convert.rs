//! Runs a delivery's guest on a batch, on several cores if they would otherwise be idle.

use std::ops::Range;

use eclusa_core::message::{Encoded, Items};
use eclusa_core::{budget, problem};
use eclusa_sandbox::{CallError, Writer, Writes};
use eclusa_store::Claim;
use tokio_util::task::AbortOnDropHandle;

use crate::application::{Job, Step};
use crate::destination::Sink;

/// The fewest payloads that justify a separate guest instance.
const MIN_CHUNK: usize = 500;

/// `items` has an entry for each payload in `range`.
pub(super) async fn convert(
    job: &Job<Sink>,
    step: &Step,
    batch: &Claim,
    payloads: &Encoded,
    range: Range<usize>,
    items: &[Items],
) -> Result<Writes, CallError> {
    let call = |chunk: Range<usize>| {
        let part = range.start + chunk.start..range.start + chunk.end;
        let mut writer = Writer::new(items[chunk].to_vec(), job.config.host.allow_delete);
        writer.grants = job.application.grants();
        writer.origin = job.step.origin().map(Into::into);
        let text = if payloads.encoding().is_json() {
            payloads.json(part).map(String::from)
        } else {
            writer.bson_messages = payloads.slice(part).to_vec();
            Ok(String::new())
        };
        let lookups = job.lookups(&batch.answers);
        let plugin = step.plugin.clone();
        let caller = step.caller.clone();
        let late = batch.metadata.late.as_ref().map(|order| step.description_for_late(order));
        let description = late.unwrap_or_else(|| step.description.clone());
        let now = batch.now;
        async move { plugin.guest.deliver(&caller, &description, text?, now, writer, &lookups).await }
    };
    // Do not split if other batches are in flight, or if one lookup query serves the whole batch.
    let may_split = job.batching().concurrency == 1 && job.config.host.lookup.is_empty();
    let cores = if may_split { step.caller.cores.available_permits() } else { 1 };
    let size = items.len().div_ceil(cores.min(items.len() / MIN_CHUNK).max(1));

    let spawn = |first: usize| {
        let chunk = call(first..items.len().min(first + size));
        (first, AbortOnDropHandle::new(tokio::spawn(budget::inherit(chunk))))
    };
    let later = Vec::from_iter((size..items.len()).step_by(size.max(1)).map(spawn));
    if later.is_empty() {
        return call(0..size).await;
    }
    let mut writes = Writes::default();
    for (first, chunk) in [spawn(0)].into_iter().chain(later) {
        writes.append(first, chunk.await.map_err(|panic| problem!("internal", cause = panic))??);
    }
    Ok(writes)
}
