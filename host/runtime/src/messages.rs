//! The outbox, as its readers and its operators use it.

use std::time::Duration;

use eclusa_core::budget::Reservation;
use eclusa_core::message::{Message, MessageId, MessageRecord, MessageState, Receipt};
use eclusa_core::{JobName, Result, Role, excerpt, problem};
use eclusa_engine::collect::VISIBILITY;
use eclusa_store::{Cause, Discarded, Found, MessageFilter, Queue, Remedy, Span};
use tokio::sync::broadcast::Receiver;
use tokio::time::{Instant, timeout_at};

use crate::Runtime;

/// How often a waiting caller asks the store, for what another process has done.
const POLL: Duration = Duration::from_millis(250);

/// What a page of messages can take of the budget, with its copy in a reply.
const PAGE_BYTES: usize = 32 << 20;

/// How long one page of a search may take.
const SEARCH: Duration = Duration::from_secs(10);

/// A removal of messages for good, about to start.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Discard<'a> {
    runtime: &'a Runtime,
    marks: bool,
}

impl Discard<'_> {
    /// Has the documents marked as if the messages had been delivered, and not collected again.
    pub fn mark(self, marks: bool) -> Self {
        Self { marks, ..self }
    }

    /// Removes a message, whatever its state.
    pub async fn one(self, id: MessageId) -> Result<Discarded> {
        self.runtime
            .host
            .store
            .outbox
            .discard(id, self.marks, self.runtime.audit_event("message.discard"))
            .await
    }

    /// Removes the messages that pass a filter, whatever its `limit`. Without a `state` it takes only
    /// dead ones.
    pub async fn matching(self, filter: MessageFilter) -> Result<Discarded> {
        // It is what an unset variable of a script gives.
        if filter.text.as_deref() == Some("") {
            return Err(problem!("request_invalid-empty_text"));
        }
        let Self { runtime, marks } = self;
        runtime.expect_jobs(&filter).await?;
        let audit_event = runtime.audit_event("message.discard");
        runtime
            .host
            .store
            .outbox
            .remedy(filter.or_dead(), Remedy::Discard { marks }, audit_event)
            .await
    }
}

impl Runtime {
    /// Takes up to `most` of a collector's pending messages, oldest first, waiting up to
    /// `wait` for the first. Unless they are acknowledged, they come again after
    /// `visibility`, which by default is 30 seconds.
    pub async fn receive(
        &self,
        collector: &str,
        most: usize,
        wait: Duration,
        visibility: Option<Duration>,
    ) -> Result<Vec<Message>> {
        let queue = self.collector_queue(collector).await?;
        let mut watch = self.watch(wait);
        loop {
            let page = Reservation::guess(PAGE_BYTES).await;
            let messages = self
                .host
                .store
                .outbox
                .offer(&queue, most.max(1), visibility.unwrap_or(VISIBILITY))
                .await?;
            if !messages.is_empty() {
                page.keep();
                return Ok(messages);
            }
            drop(page);
            if !watch.changed(&queue).await {
                return Ok(messages);
            }
        }
    }

    /// Says that a collector's messages are safe with their reader. Counts those that were pending.
    pub async fn acknowledge(&self, collector: &str, ids: &[MessageId]) -> Result<u64> {
        self.host.store.outbox.acknowledge(&self.collector_queue(collector).await?, ids).await
    }

    /// Has a collector's messages come again `after` this long, whatever visibility they were taken
    /// with. Counts those that were pending.
    pub async fn give_back(
        &self,
        collector: &str,
        ids: &[MessageId],
        after: Duration,
    ) -> Result<u64> {
        let queue = self.collector_queue(collector).await?;
        let count = self.host.store.outbox.give_back(&queue, ids, after).await?;
        self.host.announce(&queue);
        Ok(count)
    }

    /// Makes a collector's messages dead, with the start of their reader's `reason`. They stay until
    /// they are retried or discarded. Counts those that were pending.
    pub async fn refuse(&self, collector: &str, ids: &[MessageId], reason: &str) -> Result<u64> {
        let queue = self.collector_queue(collector).await?;
        if reason.trim().is_empty() {
            return Err(problem!("request_invalid-no_reason").under("reason"));
        }
        let problem = problem!("message_failed-refused", cause = excerpt(reason.trim()));
        self.host.store.outbox.refuse(&queue, ids, problem).await
    }

    /// A message of the outbox.
    pub async fn message(&self, id: MessageId) -> Result<MessageRecord> {
        self.host.store.outbox.message(id).await
    }

    /// The receipt of each message, once all have one or `wait` has passed.
    pub async fn receipts(
        &self,
        delivery: &str,
        ids: &[MessageId],
        wait: Duration,
    ) -> Result<Vec<Option<Receipt>>> {
        let queue = Queue { role: Role::Delivery, job: delivery.parse()? };
        let mut watch = self.watch(wait);
        let mut receipts = Vec::new();
        for span in Span::over(ids) {
            let mut found = self.host.store.outbox.receipts(span).await?;
            while found.contains(&None) && watch.changed(&queue).await {
                found = self.host.store.outbox.receipts(span).await?;
            }
            receipts.extend(found);
        }
        Ok(receipts)
    }

    /// A page of the outbox, newest first.
    pub async fn messages(&self, filter: MessageFilter) -> Result<Vec<MessageRecord>> {
        self.expect_jobs(&filter).await?;
        Reservation::guess(PAGE_BYTES).await.keep();
        self.host.store.outbox.messages(filter).await
    }

    /// As [`messages`](Self::messages), for a filter that few pass. It looks for up to 10 seconds,
    /// and says where to go on.
    pub async fn search(&self, mut filter: MessageFilter) -> Result<Found> {
        self.expect_jobs(&filter).await?;
        Reservation::guess(PAGE_BYTES).await.keep();
        filter.limit = filter.limit.map(|limit| limit.max(1));
        self.host.store.outbox.search(filter, Some(std::time::Instant::now() + SEARCH)).await
    }

    /// How many messages pass a filter, whatever its `limit`.
    pub async fn count(&self, filter: MessageFilter) -> Result<u64> {
        self.expect_jobs(&filter).await?;
        self.host.store.outbox.count(filter).await
    }

    /// The dead messages that pass a filter, counted by job and problem code; the commonest first.
    pub async fn causes(&self, filter: MessageFilter) -> Result<Vec<Cause>> {
        self.expect_jobs(&filter).await?;
        self.host.store.outbox.causes(filter).await
    }

    /// Makes a delivery's pending message dead, so that those behind it can go on. It keeps its
    /// payload, and can be retried.
    pub async fn fail(&self, id: MessageId) -> Result<MessageRecord> {
        let record = self.host.store.outbox.message(id).await?;
        if (record.role, record.state) != (Role::Delivery, MessageState::Pending) {
            return Err(problem!("message_not_pending", id = id));
        }
        eclusa_engine::deliver::fail(
            &self.host,
            &record.job.parse()?,
            id,
            self.audit_event("message.fail"),
        )
        .await?;
        self.host.store.outbox.message(id).await
    }

    /// Prepares to remove messages for good. By default, a document whose post-collect update waits
    /// for one of them is collected again.
    pub fn discarding(&self) -> Discard<'_> {
        Discard { runtime: self, marks: false }
    }

    /// Writes the messages that are now pending for a delivery, without [`serve`](Self::serve).
    pub async fn flush(&self, delivery: &str) -> Result<()> {
        eclusa_engine::deliver::drain(&self.host, &delivery.parse()?, |_, _| {}).await
    }

    /// A misspelt name must not pass for a job with no messages. One that was removed may still
    /// have some.
    pub(crate) async fn expect_jobs(&self, filter: &MessageFilter) -> Result<()> {
        filter.source.iter().try_for_each(|source| source.parse::<JobName>().map(drop))?;
        let Some(job) = &filter.job else { return Ok(()) };
        let name: JobName = job.parse()?;
        let mut any = MessageFilter::default();
        any.job = Some(job.to_owned());
        any.limit = Some(1);
        let saved = self.host.application(&name.application).await.and_then(|application| {
            application
                .job(Role::Collector, &name)
                .or_else(|_| application.job(Role::Delivery, &name))
                .map(drop)
        });
        if saved.is_ok() || self.host.store.outbox.messages(any).await?.is_empty() {
            saved
        } else {
            Ok(())
        }
    }

    async fn collector_queue(&self, collector: &str) -> Result<Queue> {
        let job: JobName = collector.parse()?;
        self.host.application(&job.application).await?.job(Role::Collector, &job)?;
        Ok(Queue { role: Role::Collector, job })
    }

    fn watch(&self, wait: Duration) -> Watch {
        Watch { changes: self.host.changes.subscribe(), deadline: Instant::now().checked_add(wait) }
    }
}

struct Watch {
    changes: Receiver<Queue>,
    deadline: Option<Instant>,
}

impl Watch {
    /// Waits until the queue may have changed; false once the time is up.
    async fn changed(&mut self, queue: &Queue) -> bool {
        let now = Instant::now();
        let poll = Instant::now() + POLL;
        let change =
            async { while self.changes.recv().await.is_ok_and(|changed| changed != *queue) {} };
        if self.deadline.is_some_and(|deadline| deadline <= now) {
            return false;
        }
        timeout_at(self.deadline.map_or(poll, |deadline| deadline.min(poll)), change).await.ok();
        // The look that follows sees all that was announced so far.
        self.changes = self.changes.resubscribe();
        true
    }
}
