//! Makes dead messages pending again, in their place among the later ones.

use eclusa_core::message::{MessageId, MessageRecord};
use eclusa_core::{Problem, Result, Role};
use eclusa_engine::deliver::Forecast;
use eclusa_store::{MessageFilter, Overwrite, Queue, Remedy};
use serde::Serialize;

use crate::Runtime;

/// What a retry did, or would do.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Retried {
    /// The messages that are pending again.
    pub count: u64,
    /// Those of them that later messages have written over. They write only what none of those has.
    pub superseded: u64,
    /// The messages that stay as they are, since they could undo a later write. A warning says why.
    pub refused: u64,
    /// What the operator should know.
    pub warnings: Vec<Problem>,
}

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
        let mut filter = MessageFilter::default();
        filter.id = Some(id);
        filter.job = Some(record.job.clone());
        let filter = self.retriable(filter).await?;
        if dry_run {
            return self.matching(filter).await;
        }
        let Forecast { superseded, refused, mut warnings } = self.forecast(&filter).await?;
        if let Some(refusal) = warnings.pop_if(|_| !refused.is_empty()) {
            return Err(refusal.with("id", id.to_string()));
        }
        runtime
            .host
            .store
            .outbox
            .retry(id, overwrite, runtime.audit_event("message.retry"))
            .await?;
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
            store.outbox.count(filter).await?.saturating_sub(refused)
        } else {
            let remedy = Remedy::Retry { overwrite, except: except.into() };
            store.outbox.remedy(filter, remedy, runtime.audit_event("message.retry")).await?.count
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
        for (Queue { role, job: name }, _) in host.store.outbox.backlogs().await? {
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
