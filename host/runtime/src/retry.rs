//! Makes dead messages pending again, in their original order.

use eclusa_core::message::{MessageId, MessageRecord, MessageState};
use eclusa_core::{Problem, Result, Role, problem};
use eclusa_engine::deliver::RetryPreview;
use eclusa_sandbox::Capability;
use eclusa_store::{Backlog, BulkAction, MessageFilter, Overwrite, Queue};
use serde::Serialize;

use crate::Runtime;

/// What a retry did, or would do.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Retried {
    /// The messages that are pending again.
    pub count: u64,
    /// How many of them were overwritten. These write only what no later message wrote.
    pub superseded: u64,
    /// The messages that are not retried, since they could undo a later write. A warning says why.
    pub refused: u64,
    /// What the operator should know.
    pub warnings: Vec<Problem>,
}

/// A builder for retrying dead messages, or messages that a restore has left in doubt.
///
/// Each message writes only what no later message wrote. If that is unknown, it is not retried.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Retry<'a> {
    runtime: &'a Runtime,
    overwrite: Overwrite,
    dry_run: bool,
    to: Option<&'a str>,
}

impl Runtime {
    /// Prepares a retry with more options and a fuller result than [`retry`](Self::retry).
    pub fn retrying(&self) -> Retry<'_> {
        Retry { runtime: self, overwrite: Overwrite::Nothing, dry_run: false, to: None }
    }

    /// Makes a dead message pending again, or releases a message that a restore has left in doubt.
    ///
    /// Fails with `retry_overwrites` if the message could undo a later write, or with
    /// `message_not_dead` if it is in another state.
    pub async fn retry(&self, id: MessageId) -> Result<MessageRecord> {
        self.retrying().one(id).await?;
        self.message(id).await
    }
}

impl<'a> Retry<'a> {
    /// Gives the messages to the delivery or webhook `application/job`. Only the messages of a
    /// removed job can move, and its pending ones move too. They write over none of that job's
    /// later messages.
    pub fn to(self, job: impl Into<Option<&'a str>>) -> Self {
        Self { to: job.into(), ..self }
    }

    /// Writes each message in full, even over later writes. A `newer_field` still applies.
    pub fn overwrite(self, overwrites: bool) -> Self {
        let overwrite = if overwrites { Overwrite::Anything } else { Overwrite::Nothing };
        Self { overwrite, ..self }
    }

    /// Reports what would happen, and changes nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Retries one message.
    ///
    /// Fails as [`Runtime::retry`] does, except that a dry run counts a refusal in its result.
    pub async fn one(self, id: MessageId) -> Result<Retried> {
        let Self { runtime, overwrite, dry_run, to } = self;
        let record = runtime.message(id).await?;
        let mut filter = MessageFilter::default();
        filter.id = Some(id);
        filter.job = Some(record.job.clone());
        if dry_run {
            return self.matching(filter).await;
        }
        if to.is_some() {
            let mut moved = self.matching(filter).await?;
            let refusal = moved.warnings.pop().unwrap_or(problem!("message_not_dead-stranded"));
            return if moved.count > 0 { Ok(moved) } else { Err(refusal) };
        }
        let filter = self.retriable(filter).await?;
        let RetryPreview { superseded, refused, mut warnings } = self.forecast(&filter).await?;
        if let Some(refusal) = warnings.pop_if(|_| !refused.is_empty()) {
            return Err(refusal.with("id", id.to_string()));
        }
        let audit_event = runtime.audit_event("message.retry");
        runtime.host.store.outbox.retry(id, overwrite, audit_event).await?;
        runtime.host.announce(&runtime.host.store.outbox.queue_of(id).await?);
        Ok(Retried { count: 1, superseded, refused: 0, warnings })
    }

    /// Retries the dead messages that match a filter, ignoring its `limit`. If the filter's code is
    /// `message_in_doubt`, it instead releases the messages that a restore has left in doubt.
    ///
    /// Fails with `message_not_dead` if the filter asks for any other state.
    pub async fn matching(self, filter: MessageFilter) -> Result<Retried> {
        let Self { runtime, overwrite, dry_run, to } = self;
        if let Some(to) = to {
            return self.move_stranded(filter, to).await;
        }
        let filter = self.retriable(filter).await?;
        let RetryPreview { superseded, refused: except, warnings } = self.forecast(&filter).await?;
        let refused = except.len() as u64;
        let outbox = &runtime.host.store.outbox;
        let count = if dry_run {
            outbox.count(filter).await?.saturating_sub(refused)
        } else {
            let action = BulkAction::Retry { overwrite, except: except.into() };
            outbox.apply_bulk(filter, action, runtime.audit_event("message.retry")).await?.count
        };
        Ok(Retried { count, superseded, refused, warnings })
    }

    async fn move_stranded(self, filter: MessageFilter, to: &str) -> Result<Retried> {
        let Self { runtime, overwrite, dry_run, .. } = self;
        let store = &runtime.host.store;
        runtime.check_job_names(&filter).await?;
        let job = runtime.host.sink(&to.parse()?).await?;
        let keeps_order = job.config.uses_database()
            && !job.step.has(Capability::Unordered)
            && overwrite == Overwrite::Nothing;
        let to = job.queue();
        let stored = store.definitions.load().await?;
        let mut stranded = store.outbox.backlogs().await?;
        stranded.retain(|(queue, backlog)| {
            let name = backlog.job.to_string();
            stored.is_removed(queue, &backlog.job)
                && filter.job.as_ref().is_none_or(|job| *job == name)
                && filter.scope.covers(&name)
        });
        if stranded.is_empty() {
            return Err(problem!("message_not_dead-stranded"));
        }
        if filter.job.is_none() && stranded.len() > 1 {
            let jobs = Vec::from_iter(stranded.iter().map(|(_, backlog)| backlog.job.to_string()));
            return Err(problem!("usage_invalid-stranded", jobs = jobs.join(", ")));
        }
        let mut retried = Retried::default();
        for (from, backlog) in stranded {
            let mut filter = filter.clone();
            filter.job = Some(backlog.job.to_string());
            let chosen =
                self.count_undelivered(filter.clone()).await?.min(backlog.pending + backlog.dead);
            let action = BulkAction::Move { from, to: to.clone(), overwrite, keeps_order, dry_run };
            let audit_event = runtime.audit_event("message.retry");
            let moved = store.outbox.apply_bulk(filter, action, audit_event).await?.count;
            retried.count += moved;
            if let count @ 1.. = chosen.saturating_sub(moved) {
                retried.refused += count;
                retried.warnings.push(problem!(
                    "retry_overwrites-moved",
                    job = backlog.job,
                    count = count
                ));
            }
        }
        runtime.host.announce(&to);
        Ok(retried)
    }

    async fn count_undelivered(self, mut filter: MessageFilter) -> Result<u64> {
        let (wanted, mut count) = (filter.state, 0);
        for state in [MessageState::Pending, MessageState::Dead] {
            if wanted.is_none_or(|wanted| wanted == state) {
                filter.state = Some(state);
                count += self.runtime.host.store.outbox.count(filter.clone()).await?;
            }
        }
        Ok(count)
    }

    /// Restricts the filter to the message state that can be retried.
    async fn retriable(self, mut filter: MessageFilter) -> Result<MessageFilter> {
        self.runtime.check_job_names(&filter).await?;
        // A message given by id may be dead or restored. Its problem code tells which.
        if let Some(id) = filter.id.filter(|_| filter.code.is_none())
            && let Ok(record) = self.runtime.message(id).await
        {
            filter.code = record.problem.map(|problem| problem.code().into());
        }
        filter.retriable()
    }

    async fn forecast(self, filter: &MessageFilter) -> Result<RetryPreview> {
        let host = &self.runtime.host;
        let overwrites = self.overwrite == Overwrite::Anything;
        let mut forecast = RetryPreview::default();
        if overwrites && !self.dry_run {
            return Ok(forecast);
        }
        for (Queue { role, id }, Backlog { job: name, .. }) in host.store.outbox.backlogs().await? {
            let text = name.to_string();
            let is_selected = filter.job.as_ref().is_none_or(|job| *job == text);
            if role != Role::Delivery || !is_selected || !filter.scope.covers(&text) {
                continue;
            }
            // If the job is gone or fails to load, its messages are checked only when written.
            let Some(job) = host.sink(&name).await.ok().filter(|job| job.id == id) else {
                continue;
            };
            let review = forecast.add(host, &job, filter.clone(), overwrites);
            if let Err(problem) = host.budget.within(&name.application, review).await {
                tracing::debug!(job = %name, %problem, "a retry could not be reviewed beforehand");
            }
        }
        Ok(forecast)
    }
}
