//! Which jobs may work. A pause or a removal ends a job's activation in the same transaction, and
//! each commit checks the activation in its own. So no commit follows either.

use std::collections::BTreeMap;

use eclusa_config::Application;
use eclusa_core::{Result, problem};
use serde::{Deserialize, Serialize};

use crate::records::{Record, Tx};
use crate::{ApplicationRow, DefinitionStore, Queue};

/// An enabled job. It is a record of its own, since an application may have thousands of jobs.
#[derive(Serialize, Deserialize)]
struct Activation {
    /// The revision of the configuration that last added or resumed the job.
    since: i64,
}

impl Record for Activation {
    const KIND: &str = "activation";
}

/// A job, with the revision of its application that was loaded to run it.
#[derive(Clone, Debug)]
pub struct JobRevision {
    pub queue: Queue,
    pub revision: i64,
}

impl JobRevision {
    /// Fails with `job_disabled` if the job has been paused or removed since this revision, even if
    /// it has come back.
    pub(crate) fn expect_active(&self, tx: &Tx) -> Result<()> {
        self.activation(tx).map(drop)
    }

    /// Makes the transaction conflict with a pause or a removal that it cannot see yet.
    pub(crate) fn force_conflict(&self, tx: &Tx) -> Result<()> {
        tx.put(&key(&self.queue), &self.activation(tx)?)
    }

    fn activation(&self, tx: &Tx) -> Result<Activation> {
        let found = tx.get::<Activation>(&key(&self.queue))?;
        let unbroken = found.filter(|activation| activation.since <= self.revision);
        unbroken.ok_or_else(|| problem!("job_disabled-meanwhile", job = self.queue.job))
    }
}

impl DefinitionStore {
    /// Fails with `job_disabled` if the job has been paused or removed since its revision.
    pub async fn expect_active(&self, job: JobRevision) -> Result<()> {
        self.read(move |tx| job.expect_active(tx)).await
    }
}

/// Leaves an activation for each enabled job of an application, and for no other. `None` is an
/// application that was removed.
pub(crate) fn update(tx: &Tx, name: &str, row: Option<&ApplicationRow>) -> Result<()> {
    let prefix = format!("{name}/");
    let mut ended: BTreeMap<_, Activation> = tx.under(&prefix).collect::<Result<_>>()?;
    // An application that cannot be read has no job that can run.
    if let Some(row) = row
        && let Ok(application) = Application::read(name, &row.definition)
    {
        for job in application.jobs.into_iter().filter(|job| job.enabled) {
            let key = key(&Queue { role: job.role, job: job.name });
            if ended.remove(&key).is_none() {
                tx.insert(&key, &Activation { since: row.revision })?;
            }
        }
    }
    ended.keys().try_for_each(|key| tx.remove::<Activation>(key))
}

fn key(Queue { role, job }: &Queue) -> String {
    format!("{job} {}", role.as_str())
}
