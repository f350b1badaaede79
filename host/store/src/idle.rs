//! The times of the scheduled runs that found nothing.
//!
//! Such a run differs from the one before it only in its time, so it writes no record of its own. The
//! times of all jobs are kept together, and saved about once a second. Losing them loses no data: a
//! status then shows an earlier run, and a schedule may run once more.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use eclusa_core::{JobId, Result};
use eclusa_keyspace::Durability;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::records::{Record, Tx};
use crate::{StatusStore, millis, now};

/// An entry that is this old belongs to a job that was paused or deleted.
const LIFETIME: Duration = Duration::from_secs(7 * 86_400);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct IdleRuns(HashMap<JobId, IdleRun>);

/// The start of the recorded run that it repeats, its own start, and how long it took. All are in
/// milliseconds.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct IdleRun(pub(crate) i64, pub(crate) i64, pub(crate) u64);

impl Record for IdleRuns {
    const KIND: &str = "idle-runs";
}

impl IdleRuns {
    pub fn insert(&mut self, job: &JobId, run: IdleRun) {
        self.0.insert(job.clone(), run);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The job's last idle run, unless another run was recorded after `recorded`.
    pub(crate) fn after(&self, job: &JobId, recorded: Timestamp) -> Option<IdleRun> {
        self.0
            .get(job)
            .copied()
            .filter(|IdleRun(repeats, ..)| *repeats == recorded.as_millisecond())
    }

    fn with(mut self, newer: &Self) -> Self {
        self.0.retain(|_, IdleRun(_, started_at, _)| {
            now().abs_diff(*started_at) < millis(LIFETIME) as u64
        });
        self.0.extend(newer.0.clone());
        self
    }
}

impl StatusStore {
    pub async fn idle_runs(&self) -> Result<Arc<IdleRuns>> {
        Ok(Arc::new(match self.backend.scratch() {
            Some(scratch) => serde_json::from_slice(&scratch.read().await?).unwrap_or_default(),
            None => self.fetch(String::new()).await?.unwrap_or_default(),
        }))
    }

    /// Only one process serves a data folder, so nobody else writes its scratch file.
    pub async fn save_idle_runs(&self, newer: IdleRuns) -> Result<()> {
        let Some(scratch) = self.backend.scratch() else {
            let merge = move |tx: &Tx| tx.put("", &tx.get_or_default::<IdleRuns>("")?.with(&newer));
            return self.write(Durability::Buffered, merge).await;
        };
        let all = Arc::unwrap_or_clone(self.idle_runs().await?).with(&newer);
        scratch.write(serde_json::to_vec(&all).unwrap_or_default()).await
    }
}
