//! A run's view of its keyed state.

use std::sync::Arc;

use crate::keyed_state::{Pair, StateChange, StateQuery};
use crate::problem::Result;
use crate::store::{Slot, Store};

#[derive(Clone, Default)]
pub(crate) struct KeyedState {
    /// `None` for a call that has no store behind it.
    stored: Option<(Arc<Store>, Slot)>,
    /// What was committed by a run whose commits are not stored, as those of a dry run are not.
    unstored: StateChange,
}

impl KeyedState {
    pub(super) fn new(store: &Arc<Store>, slot: &Slot) -> Self {
        Self { stored: Some((store.clone(), slot.clone())), unstored: StateChange::default() }
    }

    pub(super) async fn read(&self, query: StateQuery) -> Result<Vec<Pair>> {
        let below = |query| async move {
            let Some((store, slot)) = &self.stored else { return Ok(Vec::new()) };
            store.state(slot, query).await
        };
        self.unstored.read(query, below).await
    }

    /// Has later reads see a change that is not stored.
    pub(super) fn pretend(&mut self, change: StateChange) {
        self.unstored.extend(change);
    }
}
