//! A run's view of its keyed state.

use std::sync::Arc;

use eclusa_core::Result;
use eclusa_core::keyed_state::{Pair, StateChange, StateQuery};
use eclusa_store::{CheckpointId, Store};

#[derive(Clone, Default)]
pub struct KeyedState {
    /// `None` for a call that has no store behind it.
    stored: Option<(Arc<Store>, CheckpointId)>,
    /// The changes of commits that are not stored, such as those of a dry run.
    unstored: StateChange,
}

impl KeyedState {
    pub(super) fn new(store: &Arc<Store>, checkpoint_id: &CheckpointId) -> Self {
        Self { stored: Some((store.clone(), checkpoint_id.clone())), ..Self::default() }
    }

    pub(super) async fn read(&self, query: StateQuery) -> Result<Vec<Pair>> {
        let read_stored = |query| async move {
            let Some((store, checkpoint_id)) = &self.stored else { return Ok(Vec::new()) };
            store.checkpoints.state(checkpoint_id, query).await
        };
        self.unstored.read(query, read_stored).await
    }

    /// Makes a change visible to later reads, without storing it.
    pub(super) fn apply_in_memory(&mut self, change: StateChange) {
        self.unstored.extend(change);
    }
}
