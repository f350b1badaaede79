//! Where a run's messages go: to a stream, to the caller, to the outbox, or to two of these.

use std::time::Duration;

use eclusa_config::Mark;
use eclusa_core::budget::Reservation;
use eclusa_core::message::{Encoded, Message, MessageId, Metadata};
use eclusa_core::{Fence, Problem, Result, Role, problem};
use eclusa_sandbox::{Capability, Forms};
use eclusa_store::{Entry, Queue, Span, Spool};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::forms::{Form, Payloads, wanted_by};
use super::routes::Routes;
use super::{Options, Run};
use crate::application::{Host, Job};

/// The default visibility timeout: how long a fetched message is hidden before it comes again.
pub const VISIBILITY: Duration = Duration::from_secs(30);

/// Messages wait in memory up to this many bytes, so a small run is one transaction.
const SPOOL_THRESHOLD: usize = 4 << 20;

const SAMPLE: usize = 10;

/// The memory of a message for the caller, in addition to two copies of its payload.
const MESSAGE_COST: usize = 128;

/// How many copies of a batch exist while it is being stored.
const STORING_COPIES: usize = 3;

/// Who receives a run's messages. `deliver_to` replaces a stream, but is added to the caller.
pub enum Consumer<'a> {
    Stream(&'a mut (dyn AsyncWrite + Unpin + Send)),
    Caller,
    Outbox,
    /// The first few payloads, after which a dry run ends.
    Sample(&'a mut Vec<String>),
}

pub(super) struct Emitter<'h, 'a> {
    host: &'h Host,
    job: &'h Job,
    consumer: Consumer<'a>,
    /// Each queue gets every message, under separate ids.
    pub(super) queues: Vec<Queue>,
    /// For each queue, and then for the caller, the form that it gets.
    forms: Vec<Form>,
    spool: Spool,
    /// The batch being filled, and the full ones that are not yet spooled.
    batch: Payloads,
    is_late: bool,
    entries: Vec<Entry>,
    /// Each batch's span in each queue, for the whole run.
    spans: Vec<Span>,
    /// The messages for the caller, and their size over the whole run.
    answer: Vec<Message>,
    answer_bytes: usize,
    /// The memory reserved for messages that are not yet stored, and for the answer.
    reservations: [Reservation; 2],
    answer_cost: usize,
    uncommitted: Uncommitted,
}

#[derive(Default)]
struct Uncommitted {
    messages: u64,
    late: u64,
    spans: usize,
    bytes: u64,
}

/// What a commit must publish.
pub(super) struct PendingCommit {
    pub(super) spool: Spool,
    pub(super) entries: Vec<Entry>,
    pub(super) messages: u64,
    pub(super) late: u64,
}

impl<'h, 'a> Emitter<'h, 'a> {
    pub(super) fn new(
        host: &'h Host,
        job: &'h Job,
        consumer: Consumer<'a>,
        options: &Options<'_>,
        Routes { queues: routes, mut forms, .. }: Routes,
        fence: Fence,
    ) -> Self {
        let queues = match consumer {
            _ if options.dry_run => Vec::new(),
            _ if !routes.is_empty() => routes,
            Consumer::Outbox => vec![job.queue()],
            // Store the messages: the state advances even if the caller never gets the answer.
            Consumer::Caller if super::keeps_state(job) => vec![job.queue()],
            // A repeat of the request must get the same messages.
            Consumer::Caller if options.idempotency_key.is_some() => vec![job.queue()],
            Consumer::Caller | Consumer::Stream(_) | Consumer::Sample(_) => Vec::new(),
        };
        let lifetime = job.application.limits.wall_time + Duration::from_secs(60);
        forms.resize(forms.len().max(queues.len()), Form::Plain);
        if matches!(consumer, Consumer::Caller) {
            // A repeat of the request is answered from the first queue.
            let repeated = forms.first().filter(|_| options.idempotency_key.is_some());
            forms.push(repeated.copied().unwrap_or(Form::Plain));
        }
        Self {
            host,
            job,
            consumer,
            queues,
            forms,
            spool: Spool { run: MessageId::series().to_string(), lifetime, fence, count: 0 },
            batch: Payloads::default(),
            is_late: false,
            entries: Vec::new(),
            spans: Vec::new(),
            answer: Vec::new(),
            answer_bytes: 0,
            reservations: [Reservation::new(), Reservation::new()],
            answer_cost: 0,
            uncommitted: Uncommitted::default(),
        }
    }

    pub(super) fn forms(&self) -> Forms {
        wanted_by(&self.forms)
    }

    pub(super) fn is_stored(&self) -> bool {
        !self.queues.is_empty()
    }

    /// Whether the marks wait for delivery. Messages written to a stream count as delivered.
    pub(super) fn is_awaited(&self) -> bool {
        self.is_stored() && self.job.config.host.mark == Mark::Delivered
    }

    /// For each batch since the last commit, its span in every queue.
    pub(super) fn uncommitted_batches(&self) -> Vec<&[Span]> {
        let spans = &self.spans[self.spans.len() - self.uncommitted.spans..];
        spans.chunks(self.queues.len().max(1)).collect()
    }

    pub(super) fn has_enough(&self) -> bool {
        matches!(&self.consumer, Consumer::Sample(sample) if sample.len() == SAMPLE)
    }

    /// Drops any spool under the lease's name, left by a run that died, and checks the quota.
    pub(super) async fn open(&mut self, lease: Option<String>) -> Result<()> {
        if !self.is_stored() {
            return Ok(());
        }
        if let Some(lease) = lease {
            self.spool.run = lease;
            self.host.store.outbox.unspool(&self.spool).await?;
        }
        self.host.store.outbox.check_capacity(self.queues.clone(), 0, self.host.outbox.quota).await
    }

    pub(super) async fn emit(&mut self, payloads: Payloads) -> Result<()> {
        let primary = &payloads.primary;
        self.uncommitted.messages += primary.len() as u64;
        self.uncommitted.late += if self.is_late { primary.len() as u64 } else { 0 };
        if let (Consumer::Stream(out), true) = (&mut self.consumer, self.queues.is_empty()) {
            return out.write_all(&primary.shown_lines()).await.map_err(closed);
        }
        if let Consumer::Sample(sample) = &mut self.consumer {
            sample.extend(primary.shown().take(SAMPLE - sample.len()).map(Into::into));
            return Ok(());
        }
        self.reserve_memory(payloads.for_consumer(true)).await;
        for at in 0..primary.len() {
            self.batch.push(&payloads, at);
            if self.batch.for_consumer(true).is_full() {
                self.seal()?;
            }
        }
        if Entry::bytes(&self.entries) >= SPOOL_THRESHOLD {
            let entries = std::mem::take(&mut self.entries);
            self.host.store.outbox.spool(&mut self.spool, entries).await?;
        }
        Ok(())
    }

    /// A batch holds only late messages, or none.
    pub(super) fn set_late(&mut self, is_late: bool) -> Result<()> {
        if is_late != self.is_late {
            self.seal()?;
        }
        self.is_late = is_late;
        Ok(())
    }

    async fn reserve_memory(&mut self, payloads: &Encoded) {
        let unsealed = (self.batch.for_consumer(true).size() + payloads.size()) * self.queues.len();
        let [storing, answering] = &mut self.reservations;
        storing.resize(STORING_COPIES * (Entry::bytes(&self.entries) + unsealed)).await;
        if matches!(self.consumer, Consumer::Caller) {
            self.answer_cost += 2 * payloads.size() + MESSAGE_COST * payloads.len();
            answering.grow_to(self.answer_cost).await;
        }
    }

    pub(super) async fn flush(&mut self) -> Result<PendingCommit> {
        if let Consumer::Stream(out) = &mut self.consumer {
            out.flush().await.map_err(closed)?;
        }
        self.seal()?;
        Ok(PendingCommit {
            spool: self.spool.clone(),
            entries: std::mem::take(&mut self.entries),
            messages: self.uncommitted.messages,
            late: self.uncommitted.late,
        })
    }

    pub(super) fn committed(&mut self, run: &mut Run) {
        let done = std::mem::take(&mut self.uncommitted);
        self.spool.count = 0;
        run.count += done.messages;
        run.messages.append(&mut self.answer);
        run.spans.extend(&self.spans[self.spans.len() - done.spans..]);
        if done.spans > 0 {
            for queue in &self.queues {
                self.host.announce(queue);
            }
        }
    }

    /// The run's messages in its first queue, whose ids the caller is given.
    pub(super) fn first_spans(&self) -> Vec<Span> {
        self.spans.iter().step_by(self.queues.len().max(1)).copied().collect()
    }

    /// Drops what was spooled but not committed. If that fails, the spool expires later.
    pub(super) async fn close(&mut self) {
        let [_, answering] = std::mem::take(&mut self.reservations);
        answering.keep();
        if self.spool.count > 0 {
            self.host.store.outbox.unspool(&self.spool).await.ok();
        }
    }

    fn seal(&mut self) -> Result<()> {
        let batch = std::mem::take(&mut self.batch);
        let first = self.entries.len();
        if batch.primary.is_empty() {
            return Ok(());
        }
        let is_for_caller = matches!(self.consumer, Consumer::Caller);
        let validation = &self.job.step.validation;
        // If the collector reads the newest first, every message follows a newer one and is late.
        let is_late = self.is_late || validation.has(Capability::NewestFirst);
        let late = validation.needs.order.clone().filter(|_| is_late);
        for (queue, form) in self.queues.iter().zip(&self.forms) {
            let payloads = batch.for_consumer(*form != Form::Plain);
            let offered_for =
                (is_for_caller && queue.role == Role::Collector).then_some(VISIBILITY);
            let entry = Entry {
                source: Some((self.job.id.clone(), self.job.step.caller.plugin.clone())),
                payloads: payloads.clone(),
                offered_for,
                is_awaited: self.is_awaited(),
                metadata: Metadata { late: late.clone(), ..Metadata::default() },
                ..Entry::new(queue)
            };
            self.uncommitted.bytes += payloads.size() as u64;
            self.uncommitted.spans += 1;
            self.spans.push(entry.span());
            self.entries.push(entry);
        }
        // A quota smaller than one batch does not fail the run. It only pauses the next run.
        let quota = self.host.outbox.quota;
        if self.uncommitted.bytes > quota.max(SPOOL_THRESHOLD as u64) {
            return Err(problem!("limit_exceeded-run", limit = bytesize::ByteSize(quota)));
        }
        if is_for_caller {
            let payloads = batch.for_consumer(self.forms.last() != Some(&Form::Plain));
            self.answer_bytes += payloads.iter().map(<[u8]>::len).sum::<usize>();
            let limit = self.job.application.limits.message;
            if self.answer_bytes > limit {
                return Err(problem!("limit_exceeded-answer", bytes = limit));
            }
            let id = self.entries.get(first).map_or_else(MessageId::series, |entry| entry.id);
            for (at, payload) in payloads.shown().enumerate() {
                self.answer.push(Message::new(id.nth(at), &payload)?);
            }
        }
        Ok(())
    }
}

fn closed(error: std::io::Error) -> Problem {
    problem!("io_failed-output", cause = error)
}
