//! What stateful transformers gave for each message of a chunk.

use std::collections::BTreeMap;

use eclusa_core::Result;
use eclusa_core::keyed_state::Recordings;

use super::Chunk;
use crate::records::{Tx, damaged};

impl Chunk {
    /// By the index of the message. A chunk that was moved to another queue has none.
    pub(crate) fn recordings(&self, tx: &Tx) -> Result<BTreeMap<usize, Recordings>> {
        let stored = if self.has_recordings { tx.blob(&self.recordings_blob())? } else { None };
        stored.map_or(Ok(BTreeMap::new()), |json| serde_json::from_slice(&json).map_err(damaged))
    }

    /// Adds these, and drops those of the messages that are gone.
    pub(crate) fn update_recordings(
        &mut self,
        tx: &Tx,
        new: BTreeMap<usize, Recordings>,
    ) -> Result<()> {
        if new.is_empty() && !self.has_recordings {
            return Ok(());
        }
        let mut all = self.recordings(tx)?;
        new.into_iter().for_each(|(at, recordings)| all.entry(at).or_default().extend(recordings));
        all.retain(|at, _| self.outcomes[*at].state().is_some());
        self.has_recordings = !all.is_empty();
        let json = serde_json::to_vec(&all).map_err(damaged)?;
        tx.set_blob(&self.recordings_blob(), self.has_recordings.then_some(&json));
        Ok(())
    }

    pub(super) fn remove_recordings(&self, tx: &Tx) {
        if self.has_recordings {
            tx.set_blob(&self.recordings_blob(), None);
        }
    }

    fn recordings_blob(&self) -> String {
        format!("recordings {}", self.id)
    }
}
