//! Keeps a document that changes all the time from starving the others.
//!
//! A job without a checkpoint finds an edited document again, and may sort it first in every run.
//! So the document is excluded until the other documents have been collected.

use bson::Document;
use eclusa_core::Result;
use eclusa_guard::key;
use eclusa_sandbox::Capability;

use super::Run;
use crate::application::{Host, Job};

#[derive(Default)]
pub(super) struct Deferral {
    has_left_out: bool,
    /// The concatenated keys of the documents that the run found edited.
    pub(super) edited: Vec<u8>,
}

impl Deferral {
    pub(super) async fn begin(&mut self, host: &Host, job: &Job) -> Result<Vec<Document>> {
        let keys = host.store.checkpoints.deferred(&job.id).await?;
        self.has_left_out = !keys.is_empty();
        let keys = eclusa_guard::split(&keys).flatten();
        Ok(keys.filter_map(|raw| key::decode(raw.as_bytes())).collect())
    }

    /// When the backlog ends, asks for another run at once to collect the excluded documents.
    pub(super) async fn end(&mut self, host: &Host, job: &Job, run: &mut Run) -> Result<()> {
        let starts = run.more && !self.edited.is_empty() && job.step.has(Capability::Stateless);
        if starts || self.has_left_out {
            let edited = std::mem::take(&mut self.edited);
            host.store.checkpoints.defer(&job.id, edited, run.more).await?;
            run.more = true;
        }
        Ok(())
    }
}
