//! Moves a checkpoint when its job declares other parameters, but goes on reading the same data.

use eclusa_core::Result;

use super::{CheckpointId, NONE, Row, SIZE_UNIT, SourceBinding};
use crate::records::Tx;
use crate::state::State;
use crate::{edited, marks, set_aside};

#[derive(Debug)]
pub struct CheckpointMove {
    pub from: CheckpointId,
    pub to: CheckpointId,
    /// The binding that the checkpoint must have, and the one that it gets.
    pub bindings: [SourceBinding; 2],
}

impl CheckpointMove {
    /// Moves the checkpoint with everything that runs have committed beside it.
    pub(crate) fn apply(&self, tx: &Tx) -> Result<()> {
        let Self { from, to, bindings: [expected, binding] } = self;
        let Some(mut old) = tx.get::<Row>(&from.key())? else { return Ok(()) };
        let is_other = |(source, scope): &(String, String)| {
            (source, scope) != (&expected.source, &expected.scope)
        };
        if old.binding.as_ref().is_some_and(is_other) {
            return Ok(());
        }
        let (mut new, _) = Row::of(tx, &to.job, &to.parameters)?;
        new.clear(tx)?;
        new.set_formats(tx, old.format, old.former_format);
        let mut bytes = to.parameters.len() as u64 + SIZE_UNIT;
        for format in [old.format, old.former_format].into_iter().flatten() {
            let state = tx.needed_blob(&old.blob(format))?;
            bytes += state.len() as u64;
            tx.set_blob(&new.blob(format), Some(&state));
        }
        if to.parameters != NONE {
            new.set_bytes(tx, bytes.next_multiple_of(SIZE_UNIT))?;
        }
        new.set_binding(old.binding.as_ref().map(|_| binding));
        new.set_start(old.start());
        new.lineage = old.lineage.clone();
        new.keyed_bytes = old.keyed_bytes;
        State::of(tx, &old.key()).copy_to(&State::of(tx, &new.key()))?;
        edited::copy(tx, from, to)?;
        marks::follow_checkpoint(tx, from, to)?;
        set_aside::follow_checkpoint(tx, from, to)?;
        old.clear(tx)?;
        tx.remove::<Row>(&old.key())?;
        new.save(tx)
    }
}
