//! Detects that a checkpoint's source was replaced by other data under the same name.

use eclusa_core::lineage::Lineage;
use eclusa_core::{Problem, Result, problem};
use eclusa_mongo::{ReadSession, Replacement};
use eclusa_sandbox::Capability;

use crate::application::Job;

#[derive(Default)]
pub(super) struct Source {
    pub(super) lineage: Lineage,
    /// Passed to the plugin, since only it knows whether its checkpoint could hide a document.
    pub(super) replaced: Option<Problem>,
}

impl Source {
    /// Fails for a change stream whose replica set was restored. The server would accept the resume
    /// token, and the job would continue as if the source had lost nothing.
    pub(super) async fn check(job: &Job, reading: &ReadSession, former: &Lineage) -> Result<Self> {
        let collection = &job.config.collection;
        let (lineage, replacement) = reading.lineage(collection, former).await?;
        let name = if collection.is_empty() { reading.database_name() } else { collection };
        let named = |entry| problem!(entry, name = name, job = job.config.name);
        let replaced = match replacement {
            Some(Replacement::Restored) if job.step.has(Capability::Continuous) => {
                return Err(named("source_replaced-stream"));
            }
            Some(Replacement::Restored) => Some(named("source_replaced-restored")),
            Some(Replacement::Collection) => Some(named("source_replaced-collection")),
            None => None,
        };
        Ok(Self { lineage, replaced })
    }

    /// Fails if the collection was replaced during the run, for example by `$out`. A job with a
    /// look-back would treat the new rows as late rows, if they have new `_id`s.
    pub(super) async fn expect_same(&self, job: &Job, reading: &ReadSession) -> Result<()> {
        let collection = &job.config.collection;
        if job.step.has(Capability::LooksBack)
            && reading.is_superseded(collection, &self.lineage).await?
        {
            return Err(problem!("job_busy-replaced", name = collection));
        }
        Ok(())
    }
}
