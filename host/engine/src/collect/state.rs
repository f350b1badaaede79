//! A run's view of its keyed state.

use std::sync::Arc;

use eclusa_core::Result;
use eclusa_core::keyed_state::{Pair, StateChange, StateQuery};
use eclusa_store::{CheckpointId, Store};

#[derive(Clone, Default)]
pub struct KeyedState {
    /// `None` for a call that has no store behind it.
    stored: Option<(Arc<Store>, CheckpointId)>,
    /// What was committed by a run whose commits are not stored, as those of a dry run are not.
    unstored: StateChange,
}

impl KeyedState {
    pub(super) fn new(store: &Arc<Store>, checkpoint_id: &CheckpointId) -> Self {
        Self {
            stored: Some((store.clone(), checkpoint_id.clone())),
            unstored: StateChange::default(),
        }
    }

    pub(super) async fn read(&self, query: StateQuery) -> Result<Vec<Pair>> {
        let below = |query| async move {
            let Some((store, checkpoint_id)) = &self.stored else { return Ok(Vec::new()) };
            store.checkpoints.state(checkpoint_id, query).await
        };
        self.unstored.read(query, below).await
    }

    /// Has later reads see a change that is not stored.
    pub(super) fn pretend(&mut self, change: StateChange) {
        self.unstored.extend(change);
    }
}
