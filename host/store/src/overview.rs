//! All that a status shows of some jobs, read in one transaction.

use std::sync::Arc;

use eclusa_core::{JobId, Problem, Result, Role};
use jiff::Timestamp;

use crate::records::Tx;
use crate::{
    CheckpointState, CheckpointStore, IdleRuns, LastRun, Queue, Rate, SetAsideRow, StatusStore,
    Unmarked, Verification, checkpoint, health, marks, rate, set_aside, verification,
};

/// How many checkpoints are shown. A collector has one for each set of parameter values.
pub const SHOWN_CHECKPOINTS: usize = 100;

const SHOWN_SET_ASIDE: usize = 20;

/// A collector's checkpoints and unfinished work.
pub struct Progress {
    pub checkpoints: Vec<CheckpointState>,
    pub unmarked: Unmarked,
    /// How many documents are set aside, and the first of them.
    pub set_aside: (usize, Vec<SetAsideRow>),
}

pub enum Overview {
    Collector(Box<CollectorOverview>),
    /// Why its keys match no document, and since when.
    Delivery(Option<(Problem, Timestamp)>),
}

pub struct CollectorOverview {
    pub last_run: Option<LastRun>,
    pub progress: Progress,
    /// The last one that has ended.
    pub verification: Option<Verification>,
    /// Since when documents are known to differ, and how many. A failed verification does not change this.
    pub unrepaired: Option<(Timestamp, u64)>,
}

impl Progress {
    fn of(tx: &Tx, job: &JobId) -> Result<Self> {
        Ok(Self {
            checkpoints: checkpoint::latest(tx, job, SHOWN_CHECKPOINTS)?,
            unmarked: marks::unmarked(tx, job)?,
            set_aside: set_aside::first(tx, job, SHOWN_SET_ASIDE)?,
        })
    }
}

impl Overview {
    fn of(tx: &Tx, Queue { role, id }: &Queue, idle: &IdleRuns) -> Result<Self> {
        if *role != Role::Collector {
            return health::key_mismatch(tx, id).map(Self::Delivery);
        }
        let (verification, unrepaired) = verification::last(tx, id)?;
        let (last_run, progress) = (health::last_run(tx, id, idle)?, Progress::of(tx, id)?);
        Ok(Self::Collector(
            CollectorOverview { last_run, progress, verification, unrepaired }.into(),
        ))
    }
}

impl StatusStore {
    pub async fn overviews(
        &self,
        jobs: Vec<Queue>,
        idle: Arc<IdleRuns>,
    ) -> Result<Vec<(Rate, Overview)>> {
        self.read(move |tx| {
            jobs.iter().map(|job| Ok((rate::of(tx, job)?, Overview::of(tx, job, &idle)?))).collect()
        })
        .await
    }
}

impl CheckpointStore {
    pub async fn progress(&self, job: &JobId) -> Result<Progress> {
        let job = job.clone();
        self.read(move |tx| Progress::of(tx, &job)).await
    }
}
