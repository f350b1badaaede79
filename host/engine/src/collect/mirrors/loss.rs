//! Notices that a mirror's collection was dropped or replaced, so that the copy is made again.

use eclusa_core::{JobId, Result};
use eclusa_mongo::Presence;
use eclusa_store::{Backlog, CheckpointId, SourceBinding};

use crate::application::{Host, Job};
use crate::destination::Sink;

/// What a collector knows of the collection of one of its mirrors. An empty text means none.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Sighting {
    /// The collection's UUID.
    collection: String,
    /// Differs after each loss. The first write creates the collection, which is no loss.
    pub(super) last_loss: String,
}

impl Sighting {
    /// It is kept as the binding of a checkpoint that has no position, so it goes when the
    /// collector is removed or reset.
    pub(super) fn id(collector: &JobId, place: &str) -> CheckpointId {
        let parameters = serde_json::json!({ "$mirror": place }).to_string();
        CheckpointId { job: collector.clone(), parameters }
    }

    pub(super) async fn load(host: &Host, id: &CheckpointId) -> Result<Self> {
        let stored = host.store.checkpoints.get(id).await?.binding;
        let read = |SourceBinding { source, scope }| Self { collection: source, last_loss: scope };
        Ok(stored.map(read).unwrap_or_default())
    }

    /// Looks at the destination, and stores what has changed.
    pub(super) async fn renew(
        self,
        host: &Host,
        id: CheckpointId,
        mirror: &Job<Sink>,
    ) -> Result<Self> {
        // The backlog is read first, so what it shows as delivered was written before the look.
        let backlog = host.store.outbox.backlog(&mirror.queue()).await?;
        let presence = mirror.database.presence(&mirror.config.collection).await;
        // A transformer may write nothing for a message, and then no collection is created.
        let seen =
            self.after(presence, Some(&backlog).filter(|_| !mirror.config.has_transformer()));
        if seen != self {
            let Self { collection: source, last_loss: scope } = seen.clone();
            host.store.checkpoints.set_binding(id, SourceBinding { source, scope }).await?;
        }
        Ok(seen)
    }

    fn after(&self, presence: Presence, backlog: Option<&Backlog>) -> Self {
        let collection = match presence {
            Presence::Unknown => return self.clone(),
            Presence::Absent => String::new(),
            Presence::Present(collection) => collection,
        };
        let delivered = backlog.filter(|all| all.pending + all.dead == 0);
        let last_loss = match delivered.and_then(|all| all.newest) {
            _ if !self.collection.is_empty() && self.collection != collection => {
                self.collection.clone()
            }
            // The collection was created and dropped between two looks.
            Some(written_at) if collection.is_empty() => written_at.to_string(),
            _ => self.last_loss.clone(),
        };
        Self { collection, last_loss }
    }
}
