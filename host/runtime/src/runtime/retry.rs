//! Makes dead messages pending again, in their place among the later ones.

use super::Runtime;
use crate::config::Role;
use crate::deliver::{Forecast, Retried};
use crate::message::{MessageId, MessageRecord};
use crate::problem::{Problem, Result};
use crate::store::{MessageFilter, Overwrite, Queue, Remedy};

/// A retry of dead messages, or of those that a restore has held, about to start.
///
/// Each writes only what no later message has written. One for which that cannot be known stays as
/// it is.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Retry<'a> {
    runtime: &'a Runtime,
    overwrite: Overwrite,
    dry_run: bool,
}

impl Runtime {
    /// Prepares a retry that can overwrite, and that tells what it did.
    pub fn retrying(&self) -> Retry<'_> {
        Retry { runtime: self, overwrite: Overwrite::Nothing, dry_run: false }
    }

    /// Makes a dead message pending again, or lets one go that a restore has left in doubt. It fails
    /// with `retry_overwrites` if the message could undo a later write.
    pub async fn retry(&self, id: MessageId) -> Result<MessageRecord> {
        self.retrying().one(id).await?;
        self.message(id).await
    }

    /// As [`retry_matching`](Self::retry_matching), for all of a job's dead messages.
    pub async fn retry_all(&self, delivery: &str) -> Result<u64> {
        let job = Some(delivery.into());
        self.retry_matching(MessageFilter { job, ..MessageFilter::default() }).await
    }

    /// As [`Retry::matching`], and counts the messages that are pending again.
    pub async fn retry_matching(&self, filter: MessageFilter) -> Result<u64> {
        Ok(self.retrying().matching(filter).await?.count)
    }

    /// Says why [`retry_matching`](Self::retry_matching) would leave some messages, and changes nothing.
    pub async fn check_retry(&self, filter: MessageFilter) -> Result<Vec<Problem>> {
        self.expect_jobs(&filter).await?;
        Ok(self.retrying().forecast(&filter.remedied()).await?.warnings)
    }
}

impl Retry<'_> {
    /// Has each message written whole, over anything that later ones have written. A `newer_field`
    /// still holds.
    pub fn overwrite(self, overwrites: bool) -> Self {
        Self {
            overwrite: if overwrites { Overwrite::Anything } else { Overwrite::Nothing },
            ..self
        }
    }

    /// Says what it would do, and changes nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Retries one message. Unless this is a dry run, a refusal is an error.
    pub async fn one(self, id: MessageId) -> Result<Retried> {
        let Self { runtime, overwrite, dry_run } = self;
        let record = runtime.message(id).await?;
        let job = Some(record.job.clone());
        let filter =
            self.retriable(MessageFilter { id: Some(id), job, ..Default::default() }).await?;
        if dry_run {
            return self.matching(filter).await;
        }
        let Forecast { superseded, refused, mut warnings } = self.forecast(&filter).await?;
        if let Some(refusal) = warnings.pop_if(|_| !refused.is_empty()) {
            return Err(refusal.with("id", id.to_string()));
        }
        runtime.host.store.retry(id, overwrite, runtime.deed("message.retry")).await?;
        runtime.host.announce(&Queue { role: record.role, job: record.job.parse()? });
        Ok(Retried { count: 1, superseded, refused: 0, warnings })
    }

    /// Retries the dead messages that pass a filter, whatever its `limit`. With the code
    /// `message_in_doubt` it lets those go instead that a restore has held.
    pub async fn matching(self, filter: MessageFilter) -> Result<Retried> {
        let Self { runtime, overwrite, dry_run } = self;
        let filter = self.retriable(filter).await?;
        let Forecast { superseded, refused: except, warnings } = self.forecast(&filter).await?;
        let refused = except.len() as u64;
        let store = &runtime.host.store;
        let count = if dry_run {
            store.count(filter).await?.saturating_sub(refused)
        } else {
            let remedy = Remedy::Retry { overwrite, except: except.into() };
            store.remedy(filter, remedy, runtime.deed("message.retry")).await?.count
        };
        Ok(Retried { count, superseded, refused, warnings })
    }

    /// With the state that a retry takes.
    async fn retriable(self, mut filter: MessageFilter) -> Result<MessageFilter> {
        self.runtime.expect_jobs(&filter).await?;
        // One that is named goes if it is dead or restored, and its code tells which.
        if let Some(id) = filter.id.filter(|_| filter.code.is_none())
            && let Ok(record) = self.runtime.message(id).await
        {
            filter.code = record.problem.map(|problem| problem.code().into());
        }
        filter.retriable()
    }

    async fn forecast(self, filter: &MessageFilter) -> Result<Forecast> {
        let host = &self.runtime.host;
        let overwrites = self.overwrite == Overwrite::Anything;
        let mut forecast = Forecast::default();
        if overwrites && !self.dry_run {
            return Ok(forecast);
        }
        for (Queue { role, job: name }, _) in host.store.backlogs().await? {
            let text = name.to_string();
            let is_meant = filter.job.as_ref().is_none_or(|job| *job == text);
            if role != Role::Delivery || !is_meant || !filter.scope.covers(&text) {
                continue;
            }
            // If the job is gone or cannot tell now, its messages are judged only as they are written.
            let Ok(job) = host.sink(&name).await else { continue };
            let review = forecast.add(host, &job, filter.clone(), overwrites);
            if let Err(problem) = host.budget.within(&name.application, review).await {
                tracing::debug!(job = %name, %problem, "a retry could not be reviewed beforehand");
            }
        }
        Ok(forecast)
    }
}
