//! Repairs each wrong document by sending the collector's message for it again.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use eclusa_core::message::{Encoded, Receipt};
use eclusa_core::{Result, problem};
use eclusa_engine::application::{Host, Job};
use eclusa_engine::{collect, deliver};
use eclusa_store::{Lease, Span};
use jiff::Timestamp;
use serde_json::{Map, Value};

use super::Comparison;
use super::destination::Destination;
use super::recheck::keys;
use super::suspects::Suspect;

const LEASE_TIMEOUT: Duration = Duration::from_secs(600);

/// Fails if the collector's next run would fail. The same cause, such as a wrong collection name,
/// could make the whole destination seem wrong.
pub(super) async fn expect_running(
    host: &Host,
    collector: &Arc<Job>,
    parameters: &Map<String, Value>,
) -> Result<()> {
    let options =
        collect::Options { parameters: parameters.clone(), dry_run: true, ..Default::default() };
    let mut sample = Vec::new();
    let sample = collect::Consumer::Sample(&mut sample);
    let run = collect::run_job(host, collector.clone(), options, sample).await;
    let job = vec![("job", collector.config.name.to_string())];
    match run.map_or_else(Some, |run| run.stopped) {
        Some(cause) => Err(cause.within("verify_unsupported-stopped", job)),
        None => Ok(()),
    }
}

impl Comparison {
    /// Returns when the repairs have been written.
    pub(super) async fn repair(&self, destination: &Destination, wrong: &[Suspect]) -> Result<()> {
        if wrong.is_empty() {
            return Ok(());
        }
        let sent = self.send(destination, wrong).await?;
        Box::pin(deliver::drain_resent(&self.host, &destination.job.config.name)).await?;
        for (spans, counts) in sent {
            let mut receipts = Vec::new();
            for span in spans {
                receipts.extend(self.host.store.outbox.receipts(span).await?);
            }
            for (receipt, count) in receipts.into_iter().zip(counts) {
                self.count_receipt(receipt, count);
            }
        }
        Ok(())
    }

    /// Enqueues the repairs. Returns each message's place in the outbox, and its document count.
    ///
    /// The lease keeps any run from committing between the read and the enqueue. So earlier
    /// messages in the queue are no newer than these, and any later change follows them.
    async fn send(
        &self,
        destination: &Destination,
        wrong: &[Suspect],
    ) -> Result<Vec<(Vec<Span>, Vec<u64>)>> {
        let lease = self.lock_collector().await?;
        let mut wanted = HashSet::<_>::from_iter(wrong.iter().map(|suspect| suspect.target.hash));
        let mut source = self.reread(Some(keys(wrong)), Timestamp::now().as_millisecond());
        let mut sent = Vec::new();
        while let Some(batch) = source.next_keyed().await? {
            let mut counts = vec![0; batch.keys.len()];
            for (message, expected) in destination.plan(&batch).await?.expected {
                counts[message] += u64::from(wanted.remove(&expected.target.hash));
            }
            let chosen = (0..counts.len()).filter(|message| counts[*message] > 0);
            let messages = destination.messages(&batch).select(chosen);
            counts.retain(|count| *count > 0);
            sent.push((self.enqueue(destination, messages, &lease).await?, counts));
        }
        Ok(sent)
    }

    pub(super) async fn lock_collector(&self) -> Result<Lease> {
        let name = collect::lease_name(&self.collector, &self.checkpoint_id);
        self.host.lock_job(&self.collector.config.name, &name, LEASE_TIMEOUT).await
    }

    pub(super) async fn enqueue(
        &self,
        destination: &Destination,
        messages: Encoded,
        lease: &Lease,
    ) -> Result<Vec<Span>> {
        let Host { store, outbox, .. } = &*self.host;
        let (queue, fence) = (destination.job.queue(), lease.fence());
        let producer = Some((self.collector.id.clone(), self.collector.step.caller.plugin.clone()));
        let sent = store.outbox.enqueue(
            vec![queue.clone()],
            producer,
            vec![(messages, None)],
            outbox.quota,
            &fence,
        );
        let spans = sent.await?.pop().transpose()?;
        self.host.announce(&queue);
        Ok(spans.unwrap_or_default())
    }

    fn count_receipt(&self, receipt: Option<Receipt>, count: u64) {
        let Some(receipt) = receipt else { return };
        match receipt.rejected.into_iter().next() {
            Some(rejection) => self.warn(rejection.problem.within("messages_dead", Vec::new())),
            None if receipt.skipped > 0 => self.warn(problem!("verify_unmended-newer")),
            None => self.report.lock().repaired += count,
        }
    }
}
