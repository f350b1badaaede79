//! Sends a collector's own message for each document that is wrong.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use eclusa_core::message::{Lines, Receipt};
use eclusa_core::{Result, problem};
use eclusa_engine::application::{Host, Job};
use eclusa_engine::{collect, deliver};
use eclusa_store::Span;
use jiff::Timestamp;
use serde_json::{Map, Value};

use super::Verifier;
use super::destination::Destination;
use super::relook::keys;
use super::suspects::Suspect;

/// How long it waits for a run of the collector to end.
const PATIENCE: Duration = Duration::from_secs(600);

/// Fails if the collector's next run would. Whatever stops it, such as a wrong name of its collection,
/// may have its source say that the whole copy is wrong.
pub(super) async fn expect_running(
    host: &Host,
    collector: &Arc<Job>,
    parameters: &Map<String, Value>,
) -> Result<()> {
    let options =
        collect::Options { parameters: parameters.clone(), dry_run: true, ..Default::default() };
    let mut sample = Vec::new();
    let sample = collect::Consumer::Sample(&mut sample);
    let run = Box::pin(collect::run_job(host, collector.clone(), options, sample)).await;
    let job = vec![("job", collector.config.name.to_string())];
    match run.map_or_else(Some, |run| run.stopped) {
        Some(cause) => Err(cause.within("verify_unsupported-stopped", job)),
        None => Ok(()),
    }
}

impl Verifier {
    /// Returns once they are written.
    pub(super) async fn repair(
        &self,
        destination: &Destination,
        wrong: Vec<Suspect>,
    ) -> Result<()> {
        if wrong.is_empty() {
            return Ok(());
        }
        let sent = self.send(destination, &wrong).await?;
        let route = &destination.job.config.name;
        let drained = Box::pin(deliver::drain(&self.host, route, |_, _| {})).await;
        drained.map_err(|stall| {
            stall.followed_by(problem!("delivery_stopped-pending", job = route))
        })?;
        for (spans, counts) in sent {
            let mut receipts = Vec::new();
            for span in spans {
                receipts.extend(self.host.store.outbox.receipts(span).await?);
            }
            receipts
                .into_iter()
                .zip(counts)
                .for_each(|(receipt, count)| self.credit(receipt, count));
        }
        Ok(())
    }

    /// Each message's place in the outbox, and how many of the documents it is for.
    ///
    /// No run commits between the reading and the sending. So whatever is ahead of these messages
    /// in the queue is no newer than they are, and any later change follows them.
    async fn send(
        &self,
        destination: &Destination,
        wrong: &[Suspect],
    ) -> Result<Vec<(Vec<Span>, Vec<u64>)>> {
        let store = &self.host.store;
        let queue = destination.job.queue();
        let lease = store
            .leases
            .acquire(&collect::lease_name(&self.collector, &self.checkpoint_id), PATIENCE)
            .await?;
        let lease =
            lease.ok_or_else(|| problem!("job_busy-running", job = self.checkpoint_id.job))?;
        let mut wanted = HashSet::<_>::from_iter(wrong.iter().map(|suspect| suspect.target.hash));
        let mut source = self.reread(Some(keys(wrong)), Timestamp::now().as_millisecond());
        let mut sent = Vec::new();
        while let Some(batch) = source.next_keyed().await? {
            let mut counts = vec![0; batch.keys.len()];
            for (message, own) in destination.plan(&batch).await?.expected {
                counts[message] += u64::from(wanted.remove(&own.target.hash));
            }
            let mut messages = Lines::default();
            let chosen =
                destination.messages(&batch).iter().zip(&counts).filter(|(_, count)| **count > 0);
            chosen.for_each(|(payload, _)| messages.push(payload));
            counts.retain(|count| *count > 0);
            let quota = self.host.outbox.quota;
            let fence = lease.fence();
            let maker =
                Some((self.checkpoint_id.job.clone(), self.collector.step.caller.plugin.clone()));
            for spans in store
                .outbox
                .enqueue(queue.clone(), maker, vec![(messages, None)], quota, &fence)
                .await?
            {
                sent.push((spans?, std::mem::take(&mut counts)));
            }
        }
        self.host.announce(&queue);
        Ok(sent)
    }

    fn credit(&self, receipt: Option<Receipt>, count: u64) {
        let Some(receipt) = receipt else { return };
        match receipt.rejected.into_iter().next() {
            Some(rejection) => self.warn(rejection.problem.within("messages_dead", Vec::new())),
            None if receipt.skipped > 0 => self.warn(problem!("verify_unmended-newer")),
            None => self.report.lock().repaired += count,
        }
    }
}
