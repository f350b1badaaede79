//! Notices that other data has taken the place of a checkpoint's, under the same name.

use eclusa_core::lineage::Lineage;
use eclusa_core::{Problem, Result, problem};
use eclusa_mongo::{ReadSession, Replacement};
use eclusa_sandbox::Capability;

use crate::application::Job;

/// A run's source, as it was when the run began.
#[derive(Default)]
pub(super) struct Source {
    pub(super) lineage: Lineage,
    /// For the plugin to judge, since only it knows whether its checkpoint could hide a document.
    pub(super) replaced: Option<Problem>,
}

impl Source {
    /// Fails for a change stream whose replica set was restored. The server would take its token, and
    /// the job would go on as if the source still had what it has lost.
    pub(super) async fn check(job: &Job, reading: &ReadSession, former: &Lineage) -> Result<Self> {
        let collection = &job.config.collection;
        let (lineage, replacement) = reading.lineage(collection, former).await?;
        let named = |entry| problem!(entry, name = collection, job = job.config.name);
        let replaced = match replacement {
            Some(Replacement::Restored) if job.step.validation.has(Capability::Continuous) => {
                return Err(named("source_replaced-stream"));
            }
            Some(Replacement::Restored) => Some(named("source_replaced-restored")),
            Some(Replacement::Collection) => Some(named("source_replaced-collection")),
            None => None,
        };
        Ok(Self { lineage, replaced })
    }

    /// Fails if the collection was replaced during the run, as by `$out`. A job that looks back would
    /// take its rows for late ones, if they have new `_id`s.
    pub(super) async fn expect_same(&self, job: &Job, reading: &ReadSession) -> Result<()> {
        let collection = &job.config.collection;
        if job.step.validation.has(Capability::LooksBack)
            && reading.is_superseded(collection, &self.lineage).await?
        {
            return Err(problem!("job_busy-replaced", name = collection));
        }
        Ok(())
    }
}
