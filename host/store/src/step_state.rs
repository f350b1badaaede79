//! The keyed state of a job's stateful transformers. Each step has its own.

use eclusa_core::keyed_state::{Pair, StateQuery, StepChanges};
use eclusa_core::{Fence, JobId, Result};
use eclusa_keyspace::Durability;
use serde::{Deserialize, Serialize};

use crate::records::{Record, Tx};
use crate::state::State;
use crate::{AuditEvent, CheckpointId, CheckpointStore, digest, job_prefix};

#[derive(Default, Serialize, Deserialize)]
struct Row {
    step: String,
    bytes: u64,
}

impl Record for Row {
    const KIND: &str = "step-state";
}

/// The states of all the steps of a job.
#[derive(Default)]
pub struct StepStates {
    pub keys: u64,
    pub bytes: u64,
    /// The first entries, each with its step's name.
    pub entries: Vec<(String, Pair)>,
}

impl CheckpointStore {
    pub async fn step_state(
        &self,
        id: &CheckpointId,
        step: &str,
        query: StateQuery,
    ) -> Result<Vec<Pair>> {
        let key = key(id, step);
        self.read(move |tx| state(tx, &key).read(&query)).await
    }

    /// Saves changes that belong to no batch of the outbox.
    pub async fn save_step_state(
        &self,
        id: CheckpointId,
        changes: StepChanges,
        fence: &Fence,
    ) -> Result<()> {
        self.write_under(fence, Durability::Buffered, move |tx| apply(tx, &id, &changes)).await
    }

    pub async fn step_states(&self, job: &JobId, most: usize) -> Result<StepStates> {
        let prefix = job_prefix(job);
        self.read(move |tx| {
            let mut all = StepStates::default();
            for found in tx.under::<Row>(&prefix) {
                let (key, Row { step, bytes }) = found?;
                all.bytes += bytes;
                state(tx, &key).for_each(|pair| {
                    all.keys += 1;
                    all.entries.extend((all.entries.len() < most).then(|| (step.clone(), pair)));
                })?;
            }
            Ok(all)
        })
        .await
    }

    pub async fn clear_step_states(
        &self,
        job: &JobId,
        audit_event: AuditEvent,
        fence: &Fence,
    ) -> Result<()> {
        let job = job.clone();
        self.write_audited(audit_event, fence, move |tx| forget(tx, &job)).await
    }
}

pub(crate) fn apply(tx: &Tx, id: &CheckpointId, changes: &StepChanges) -> Result<()> {
    for (step, change) in changes.0.iter().filter(|(_, change)| !change.is_empty()) {
        let key = key(id, step);
        let bytes = tx.get_or_default::<Row>(&key)?.bytes;
        let bytes = state(tx, &key).apply(change, bytes, &id.job.first_name())?;
        tx.put(&key, &Row { step: step.clone(), bytes })?;
    }
    Ok(())
}

pub(crate) fn forget(tx: &Tx, job: &JobId) -> Result<()> {
    let prefix = job_prefix(job);
    tx.under::<Row>(&prefix).try_for_each(|found| state(tx, &found?.0).clear())?;
    tx.remove_under::<Row>(&prefix)
}

fn key(id: &CheckpointId, step: &str) -> String {
    format!("{}{} {step}", job_prefix(&id.job), digest(&id.parameters))
}

fn state<'t, 'k>(tx: &'t Tx<'k>, key: &str) -> State<'t, 'k> {
    State::of(tx, &format!("step {key}"))
}
