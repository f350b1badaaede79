use eclusa_core::Result;
use eclusa_core::message::MessageState;
use eclusa_engine::application::FRESH;
use eclusa_engine::deliver::{self, Extent, Replayed};
use eclusa_store::{Overwrite, Selection};
use jiff::Timestamp;

use crate::Runtime;

/// A delivery's delivered messages, about to go through its present plugins again.
///
/// They keep their ids and their order. No document is left older than a later message made it,
/// and nothing is removed that they wrote before and do not write now.
#[derive(Clone, Debug)]
#[must_use]
pub struct Replay<'a> {
    runtime: &'a Runtime,
    job: &'a str,
    selection: Selection,
    overwrite: Overwrite,
}

impl Runtime {
    /// Prepares to replay what the delivery `application/job` has delivered and still retains.
    pub fn replay<'a>(&'a self, job: &'a str) -> Replay<'a> {
        let selection = Selection::in_state(MessageState::Delivered);
        Replay { runtime: self, job, selection, overwrite: Overwrite::Nothing }
    }
}

impl Replay<'_> {
    /// Only those that the plugin `name@version` has touched, or any version of `name`.
    pub fn plugin<'l>(mut self, label: impl Into<Option<&'l str>>) -> Self {
        self.selection.plugin = label.into().map(Into::into);
        self
    }

    /// Only those that entered the outbox at this time or later.
    pub fn since(mut self, time: impl Into<Option<Timestamp>>) -> Self {
        self.selection.filter.since = time.into();
        self
    }

    /// Only those that entered it before this time.
    pub fn until(mut self, time: impl Into<Option<Timestamp>>) -> Self {
        self.selection.filter.until = time.into();
        self
    }

    /// Only those whose payload holds this text, in the same letter case.
    pub fn text<'t>(mut self, text: impl Into<Option<&'t str>>) -> Self {
        self.selection.filter.text = text.into().map(Into::into);
        self
    }

    /// Only those that the collector `application/job` made.
    pub fn source<'s>(mut self, collector: impl Into<Option<&'s str>>) -> Self {
        self.selection.filter.source = collector.into().map(Into::into);
        self
    }

    /// Also replays those that may be older than a write that is not known.
    pub fn overwrite(self, overwrites: bool) -> Self {
        Self { overwrite: if overwrites { Overwrite::Unknown } else { Overwrite::Nothing }, ..self }
    }

    /// Says what it would do, and changes nothing.
    pub async fn dry_run(self) -> Result<Replayed> {
        self.go(Extent::DryRun).await
    }

    /// Makes the messages pending, for [`Runtime::serve`] to write.
    pub async fn enqueue(self) -> Result<Replayed> {
        self.go(Extent::Enqueue).await
    }

    /// Makes them pending, and returns once they are written.
    pub async fn deliver(self) -> Result<Replayed> {
        self.go(Extent::Deliver).await
    }

    async fn go(self, extent: Extent) -> Result<Replayed> {
        // Just after a rollback, another process would give the messages to the wrong version again.
        tokio::time::sleep(FRESH).await;
        let Selection { plugin, filter, .. } = &self.selection;
        let mut filter = filter.clone();
        filter.state = None;
        let mut asked = filter.describe();
        asked["plugin"] = plugin.as_deref().into();
        if self.overwrite != Overwrite::Nothing {
            asked["overwrite"] = true.into();
        }
        let audit_event = self.runtime.audit_event("message.replay").within(self.job).after(asked);
        let Self { runtime, job, selection, overwrite } = self;
        deliver::replay(&runtime.host, &job.parse()?, selection, overwrite, extent, audit_event)
            .await
    }
}
