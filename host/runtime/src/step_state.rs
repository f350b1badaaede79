//! Shows and clears what a job's stateful transformers remember.

use eclusa_core::{Fence, JobName, Result, Role};
use eclusa_engine::deliver;
use eclusa_store::Queue;
use serde::Serialize;

use crate::Runtime;

/// How many entries are shown.
const MAX_SHOWN: usize = 1000;

/// What the stateful transformers of a job remember.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct StepState {
    /// The number of keys.
    pub keys: u64,
    /// The size of the keys and their values.
    pub bytes: u64,
    /// The first 1,000 entries.
    pub entries: Vec<StepEntry>,
}

/// One key of a transformer's state. Bytes that are not UTF-8 are shown in hexadecimal.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct StepEntry {
    /// The name of the step's plugin. A second step of one plugin has `#2` after it.
    pub step: String,
    /// The key, in the plugin's own form.
    pub key: String,
    /// Its value.
    pub value: String,
}

impl Runtime {
    /// Returns the state of the transformers of `application/job`. If a collector and a delivery both
    /// have that name, it covers both.
    pub async fn step_state(&self, job: &str) -> Result<StepState> {
        let mut state = StepState { keys: 0, bytes: 0, entries: Vec::new() };
        for queue in self.queues_named(&job.parse()?).await? {
            let stored = self
                .host
                .store
                .checkpoints
                .step_states(&queue, MAX_SHOWN - state.entries.len())
                .await?;
            state.keys += stored.keys;
            state.bytes += stored.bytes;
            let entry =
                |(step, (key, value))| StepEntry { step, key: show(key), value: show(value) };
            state.entries.extend(stored.entries.into_iter().map(entry));
        }
        Ok(state)
    }

    /// Empties that state, and returns how many keys it had. A deadband then passes the next reading
    /// of each key.
    ///
    /// Fails with `job_busy` if a batch that is in progress does not end in time.
    pub async fn clear_step_state(&self, job: &str) -> Result<u64> {
        let name = job.parse()?;
        let mut keys = 0;
        for queue in self.queues_named(&name).await? {
            keys += self.host.store.checkpoints.step_states(&queue, 0).await?.keys;
            let audit_event = self.audit_event("state.clear").within(job);
            match queue.role {
                Role::Collector => {
                    self.host
                        .store
                        .checkpoints
                        .clear_step_states(&queue, audit_event, &Fence::NONE)
                        .await?
                }
                _ => deliver::clear_step_state(&self.host, &name, &queue, audit_event).await?,
            }
        }
        Ok(keys)
    }

    async fn queues_named(&self, name: &JobName) -> Result<Vec<Queue>> {
        let application = self.host.application(&name.application).await?;
        match [Role::Delivery, Role::Collector].map(|role| application.queue(role, name)) {
            [Err(missing), Err(_)] => Err(missing),
            found => Ok(found.into_iter().flatten().collect()),
        }
    }
}

fn show(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|invalid| hex::encode(invalid.as_bytes()))
}
