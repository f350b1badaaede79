use eclusa_core::message::MessageState;
use eclusa_core::{JobName, Result};
use eclusa_engine::application::SNAPSHOT_TTL;
use eclusa_engine::deliver::{self, ReplayMode, Replayed};
use eclusa_store::{Overwrite, Selection};
use jiff::Timestamp;

use crate::Runtime;

/// A builder for sending delivered messages through a delivery's current plugins again.
///
/// The messages keep their ids and their order. A replay does not undo a later message's write, and
/// does not remove what the messages wrote before but no longer write.
#[derive(Clone, Debug)]
#[must_use]
pub struct Replay<'a> {
    runtime: &'a Runtime,
    job: &'a str,
    selection: Selection,
    overwrite: Overwrite,
}

impl Runtime {
    /// Prepares to replay the retained messages that the delivery `application/job` has delivered.
    pub fn replay<'a>(&'a self, job: &'a str) -> Replay<'a> {
        let selection = Selection::in_state(MessageState::Delivered);
        Replay { runtime: self, job, selection, overwrite: Overwrite::Nothing }
    }
}

impl Replay<'_> {
    /// Selects only messages that the plugin `name@version`, or any version of `name`, processed.
    pub fn plugin<'l>(mut self, label: impl Into<Option<&'l str>>) -> Self {
        self.selection.plugin = label.into().map(Into::into);
        self
    }

    /// Selects only messages that this revision of the application has handled. The result then
    /// names the fields that only that revision wrote, since they stay.
    pub fn revision(mut self, number: impl Into<Option<u64>>) -> Self {
        self.selection.revision = number.into();
        self
    }

    /// Selects only messages that entered the outbox at this time or later.
    pub fn since(mut self, time: impl Into<Option<Timestamp>>) -> Self {
        self.selection.filter.since = time.into();
        self
    }

    /// Selects only messages that entered the outbox before this time.
    pub fn until(mut self, time: impl Into<Option<Timestamp>>) -> Self {
        self.selection.filter.until = time.into();
        self
    }

    /// Selects only messages whose payload contains this text. The match is case-sensitive.
    pub fn text<'t>(mut self, text: impl Into<Option<&'t str>>) -> Self {
        self.selection.filter.text = text.into().map(Into::into);
        self
    }

    /// Selects only messages from the collector `application/job`.
    pub fn source<'s>(mut self, collector: impl Into<Option<&'s str>>) -> Self {
        self.selection.filter.source = collector.into().map(Into::into);
        self
    }

    /// Also replays messages for which it is unknown whether they would undo a later write.
    pub fn overwrite(self, overwrites: bool) -> Self {
        Self { overwrite: if overwrites { Overwrite::Unknown } else { Overwrite::Nothing }, ..self }
    }

    /// Reports what would happen, and changes nothing.
    ///
    /// Fails with `collection_unfit` if the replay would insert into a time series, or with the
    /// problem that keeps the delivery from planning the writes.
    pub async fn dry_run(self) -> Result<Replayed> {
        self.run(ReplayMode::DryRun).await
    }

    /// Makes the messages pending, for [`Runtime::serve`] to write.
    ///
    /// Fails as [`dry_run`](Self::dry_run) does, or with `job_busy` if the delivery stays busy.
    pub async fn enqueue(self) -> Result<Replayed> {
        self.run(ReplayMode::Enqueue).await
    }

    /// Makes the messages pending, and returns once they are written.
    ///
    /// Fails as [`enqueue`](Self::enqueue) or [`Runtime::flush`] does.
    pub async fn deliver(self) -> Result<Replayed> {
        self.run(ReplayMode::Deliver).await
    }

    async fn run(self, mode: ReplayMode) -> Result<Replayed> {
        // After a rollback, wait until other processes no longer cache the old plugin version.
        tokio::time::sleep(SNAPSHOT_TTL).await;
        let Selection { plugin, filter, revision, .. } = &self.selection;
        let mut filter = filter.clone();
        filter.state = None;
        let mut request = filter.describe();
        request["plugin"] = plugin.as_deref().into();
        let name: JobName = self.job.parse()?;
        let mut alike = None;
        if let Some(number) = *revision {
            request["revision"] = number.into();
            alike = self.runtime.warn_of_alike_revisions(&name, number).await?;
        }
        if self.overwrite != Overwrite::Nothing {
            request["overwrite"] = true.into();
        }
        let Self { runtime, job, selection, overwrite } = self;
        let audit_event = runtime.audit_event("message.replay").within(job).after(request);
        let replay = deliver::replay(&runtime.host, &name, selection, overwrite, mode, audit_event);
        let mut replayed = replay.await?;
        replayed.warnings.extend(alike);
        Ok(replayed)
    }
}
