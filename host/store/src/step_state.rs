//! The keyed state of a job's stateful transformers. Each step has its own.

use eclusa_core::keyed_state::{Pair, StateQuery, StepChanges};
use eclusa_core::{Fence, Result, problem};
use eclusa_keyspace::Durability;
use serde::{Deserialize, Serialize};

use crate::records::{Record, Tx};
use crate::state::State;
use crate::{AuditEvent, CheckpointStore, Queue, digest, identity, job_prefix};

#[derive(Default, Serialize, Deserialize)]
struct Row {
    step: String,
    bytes: u64,
}

impl Record for Row {
    const KIND: &str = "step-state";
}

/// A job and, if it is a collector, its parameter values.
#[derive(Clone)]
pub struct StateOwner {
    pub queue: Queue,
    pub parameters: String,
}

impl StateOwner {
    pub fn delivery(queue: &Queue) -> Self {
        Self { queue: queue.clone(), parameters: String::new() }
    }

    fn key(&self, step: &str) -> String {
        format!("{}{} {step}", job_prefix(&self.queue), digest(&self.parameters))
    }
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
        owner: &StateOwner,
        step: &str,
        query: StateQuery,
    ) -> Result<Vec<Pair>> {
        let (key, queue) = (owner.key(step), owner.queue.clone());
        self.read(move |tx| {
            // Work in flight must not take the state of a deleted job for an empty one.
            if identity::is_deleted(tx, &queue)? {
                return Err(problem!("job_disabled-meanwhile", job = identity::name(tx, &queue)?));
            }
            state(tx, &key).read(&query)
        })
        .await
    }

    /// Saves changes that belong to no batch of the outbox.
    pub async fn save_step_state(
        &self,
        owner: StateOwner,
        changes: StepChanges,
        fence: &Fence,
    ) -> Result<()> {
        self.write_under(fence, Durability::Buffered, move |tx| apply(tx, &owner, &changes)).await
    }

    pub async fn step_states(&self, job: &Queue, most: usize) -> Result<StepStates> {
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
        job: &Queue,
        audit_event: AuditEvent,
        fence: &Fence,
    ) -> Result<()> {
        let job = job.clone();
        self.write_audited(audit_event, fence, move |tx| forget(tx, &job, None)).await
    }
}

pub(crate) fn apply(tx: &Tx, owner: &StateOwner, changes: &StepChanges) -> Result<()> {
    if changes.is_empty() || identity::is_deleted(tx, &owner.queue)? {
        return Ok(());
    }
    for (step, change) in changes.0.iter().filter(|(_, change)| !change.is_empty()) {
        let key = owner.key(step);
        let bytes = tx.get_or_default::<Row>(&key)?.bytes;
        let bytes = state(tx, &key).apply(change, bytes, &identity::name(tx, &owner.queue)?)?;
        tx.put(&key, &Row { step: step.clone(), bytes })?;
    }
    Ok(())
}

/// Removes the states for one set of parameter values, or for all.
pub(crate) fn forget(tx: &Tx, job: &Queue, parameters: Option<&str>) -> Result<()> {
    let prefix = job_prefix(job) + &parameters.map(digest).unwrap_or_default();
    tx.under::<Row>(&prefix).try_for_each(|found| state(tx, &found?.0).clear())?;
    tx.remove_under::<Row>(&prefix)
}

fn state<'t, 'k>(tx: &'t Tx<'k>, key: &str) -> State<'t, 'k> {
    State::of(tx, &format!("step {key}"))
}
