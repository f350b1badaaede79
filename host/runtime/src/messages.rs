//! The outbox API, for consumers and operators.

use std::time::Duration;

use eclusa_core::budget::Reservation;
use eclusa_core::message::{Message, MessageId, MessageRecord, MessageState, Receipt};
use eclusa_core::{JobName, Result, Role, excerpt, problem};
use eclusa_engine::collect::VISIBILITY;
use eclusa_engine::deliver;
use eclusa_store::{BulkAction, Cause, Discarded, Found, MessageFilter, Queue, Span};
use tokio::sync::broadcast::Receiver;
use tokio::time::{Instant, timeout_at};

use crate::Runtime;

/// How often a waiting caller polls the store, to see changes by other processes.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The memory to reserve for a page of messages, including its copy in a response.
const PAGE_BYTES: usize = 32 << 20;

/// How long one page of a search may take.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(10);

/// A builder for the permanent removal of messages. See [`Runtime::discarding`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Discard<'a> {
    runtime: &'a Runtime,
    marks: bool,
}

impl Discard<'_> {
    /// Marks the documents as if the messages were delivered, so that they are not collected again.
    pub fn mark(self, marks: bool) -> Self {
        Self { marks, ..self }
    }

    /// Removes a message, whatever its state.
    pub async fn one(self, id: MessageId) -> Result<Discarded> {
        let audit_event = self.runtime.audit_event("message.discard");
        self.runtime.host.store.outbox.discard(id, self.marks, audit_event).await
    }

    /// Removes the messages that match a filter, ignoring its `limit`. The default `state` is dead.
    ///
    /// Fails with `request_invalid` if the filter's `text` is empty.
    pub async fn matching(self, filter: MessageFilter) -> Result<Discarded> {
        // An empty text probably comes from an unset variable in a script.
        if filter.text.as_deref() == Some("") {
            return Err(problem!("request_invalid-empty_text"));
        }
        let Self { runtime, marks } = self;
        runtime.check_job_names(&filter).await?;
        let audit_event = runtime.audit_event("message.discard");
        let action = BulkAction::Discard { marks };
        runtime.host.store.outbox.apply_bulk(filter.or_dead(), action, audit_event).await
    }
}

impl Runtime {
    /// Returns up to `most` of a collector's pending messages, oldest first, and waits up to `wait`
    /// for the first. A message that is not acknowledged is offered again after `visibility`, which
    /// by default is 30 seconds.
    pub async fn receive(
        &self,
        collector: &str,
        most: usize,
        wait: Duration,
        visibility: Option<Duration>,
    ) -> Result<Vec<Message>> {
        let queue = self.find_collector(collector).await?;
        let visibility = visibility.unwrap_or(VISIBILITY);
        let mut watch = self.watch(wait);
        loop {
            let page = Reservation::estimate(PAGE_BYTES).await;
            let messages = self.host.store.outbox.offer(&queue, most.max(1), visibility).await?;
            if !messages.is_empty() {
                page.keep();
                return Ok(messages);
            }
            drop(page);
            if !watch.changed(Some(&queue)).await {
                return Ok(messages);
            }
        }
    }

    /// Confirms that the consumer has a collector's messages. Returns how many were pending.
    pub async fn acknowledge(&self, collector: &str, ids: &[MessageId]) -> Result<u64> {
        self.host.store.outbox.acknowledge(&self.find_collector(collector).await?, ids).await
    }

    /// Offers a collector's messages again `after` this delay, whatever `visibility` they were
    /// received with. Returns how many were pending.
    pub async fn give_back(
        &self,
        collector: &str,
        ids: &[MessageId],
        after: Duration,
    ) -> Result<u64> {
        let queue = self.find_collector(collector).await?;
        let count = self.host.store.outbox.give_back(&queue, ids, after).await?;
        self.host.announce(&queue);
        Ok(count)
    }

    /// Makes a collector's messages dead, and records the start of `reason`. They stay until they
    /// are retried or discarded. Returns how many were pending.
    ///
    /// Fails with `request_invalid` if `reason` is blank.
    pub async fn refuse(&self, collector: &str, ids: &[MessageId], reason: &str) -> Result<u64> {
        let queue = self.find_collector(collector).await?;
        if reason.trim().is_empty() {
            return Err(problem!("request_invalid-no_reason").under("reason"));
        }
        let problem = problem!("message_failed-refused", cause = excerpt(reason.trim()));
        self.host.store.outbox.refuse(&queue, ids, problem).await
    }

    /// Returns one message of the outbox.
    pub async fn message(&self, id: MessageId) -> Result<MessageRecord> {
        self.host.store.outbox.message(id).await
    }

    /// Returns the receipt of each message, once all have a receipt or `wait` has passed.
    pub async fn receipts(
        &self,
        delivery: &str,
        ids: &[MessageId],
        wait: Duration,
    ) -> Result<Vec<Option<Receipt>>> {
        // The job may have been renamed since. Polling then finds the receipts.
        let queue = self.host.queue(Role::Delivery, &delivery.parse()?).await.ok();
        let mut watch = self.watch(wait);
        let mut receipts = Vec::new();
        for span in Span::over(ids) {
            let mut found = self.host.store.outbox.receipts(span).await?;
            while found.contains(&None) && watch.changed(queue.as_ref()).await {
                found = self.host.store.outbox.receipts(span).await?;
            }
            receipts.extend(found);
        }
        Ok(receipts)
    }

    /// Returns a page of the messages that match a filter, newest first.
    pub async fn messages(&self, filter: MessageFilter) -> Result<Vec<MessageRecord>> {
        self.check_job_names(&filter).await?;
        Reservation::estimate(PAGE_BYTES).await.keep();
        self.host.store.outbox.messages(filter).await
    }

    /// Like [`messages`](Self::messages), for a filter that few messages match. It searches for up
    /// to 10 seconds, and the result says where to continue.
    pub async fn search(&self, mut filter: MessageFilter) -> Result<Found> {
        self.check_job_names(&filter).await?;
        Reservation::estimate(PAGE_BYTES).await.keep();
        filter.limit = filter.limit.map(|limit| limit.max(1));
        let deadline = std::time::Instant::now() + SEARCH_TIMEOUT;
        self.host.store.outbox.search(filter, Some(deadline)).await
    }

    /// Counts the messages that match a filter, ignoring its `limit`.
    pub async fn count(&self, filter: MessageFilter) -> Result<u64> {
        self.check_job_names(&filter).await?;
        self.host.store.outbox.count(filter).await
    }

    /// Counts the dead messages that match a filter, by job and problem code; most frequent first.
    pub async fn causes(&self, filter: MessageFilter) -> Result<Vec<Cause>> {
        self.check_job_names(&filter).await?;
        self.host.store.outbox.causes(filter).await
    }

    /// Makes a delivery's pending message dead, so that the messages behind it can be delivered.
    /// The message keeps its payload, and can be retried.
    ///
    /// Fails with `message_not_pending` if it is not a pending message of a delivery, or with
    /// `job_busy` if the delivery does not finish its current batch in time.
    pub async fn fail(&self, id: MessageId) -> Result<MessageRecord> {
        let record = self.host.store.outbox.message(id).await?;
        if (record.role, record.state) != (Role::Delivery, MessageState::Pending) {
            return Err(problem!("message_not_pending", id = id));
        }
        deliver::fail(&self.host, &record.job.parse()?, id, self.audit_event("message.fail"))
            .await?;
        self.host.store.outbox.message(id).await
    }

    /// Prepares to remove messages permanently. By default, a document whose post-collect update
    /// waits for a removed message is collected again.
    pub fn discarding(&self) -> Discard<'_> {
        Discard { runtime: self, marks: false }
    }

    /// Writes the messages that are now pending for a delivery, without [`serve`](Self::serve).
    ///
    /// Fails with `job_disabled` if the delivery is paused, `job_busy` if it stays busy elsewhere,
    /// or the problem that stalls it, such as `server_unreachable`.
    pub async fn flush(&self, delivery: &str) -> Result<()> {
        deliver::drain(&self.host, &delivery.parse()?, |_, _| {}).await
    }

    /// Fails if the filter names an unknown job, so that a typo does not look like an empty queue.
    /// A removed job is accepted while it still has messages.
    pub(crate) async fn check_job_names(&self, filter: &MessageFilter) -> Result<()> {
        filter.source.iter().try_for_each(|source| source.parse::<JobName>().map(drop))?;
        let Some(job) = &filter.job else { return Ok(()) };
        let name: JobName = job.parse()?;
        let mut any = MessageFilter::default();
        any.job = Some(job.to_owned());
        any.limit = Some(1);
        let saved = self.host.application(&name.application).await.and_then(|application| {
            let find = |role| application.job(role, &name).map(drop);
            find(Role::Collector).or_else(|_| find(Role::Delivery))
        });
        let is_removed = saved.is_err() && !self.host.store.outbox.messages(any).await?.is_empty();
        if is_removed { Ok(()) } else { saved }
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
    /// Waits until the queue may have changed. Returns `false` once the deadline has passed.
    async fn changed(&mut self, queue: Option<&Queue>) -> bool {
        let now = Instant::now();
        let poll = Instant::now() + POLL_INTERVAL;
        let change = async {
            while self.changes.recv().await.is_ok_and(|changed| Some(&changed) != queue) {}
        };
        if self.deadline.is_some_and(|deadline| deadline <= now) {
            return false;
        }
        timeout_at(self.deadline.map_or(poll, |deadline| deadline.min(poll)), change).await.ok();
        // The caller's next read sees every change so far, so drop the queued notifications.
        self.changes = self.changes.resubscribe();
        true
    }
}
