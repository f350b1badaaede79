//! Keeps a document that changes all the time from starving the others.
//!
//! A job without a checkpoint finds an edited document again by itself, and its sort may put that one
//! first in every run. So the document is left out until the others have had their turn.

use bson::Document;
use eclusa_core::Result;
use eclusa_guard::key;
use eclusa_sandbox::Capability;

use super::Run;
use crate::application::{Host, Job};

#[derive(Default)]
pub(super) struct Deferral {
    /// Whether the run has left any document out.
    has_left_out: bool,
    /// The keys of those that it has found edited, back to back.
    pub(super) edited: Vec<u8>,
}

impl Deferral {
    /// The keys of the documents to leave out.
    pub(super) async fn begin(&mut self, host: &Host, job: &Job) -> Result<Vec<Document>> {
        let keys = host.store.checkpoints.deferred(&job.config.name).await?;
        self.has_left_out = !keys.is_empty();
        Ok(eclusa_guard::split(&keys)
            .flatten()
            .filter_map(|own| key::decode(own.as_bytes()))
            .collect())
    }

    /// Once the backlog has ended, the next run follows at once for those that were left out.
    pub(super) async fn end(&mut self, host: &Host, job: &Job, run: &mut Run) -> Result<()> {
        let starts =
            run.more && !self.edited.is_empty() && job.step.validation.has(Capability::Stateless);
        if starts || self.has_left_out {
            host.store
                .checkpoints
                .defer(&job.config.name, std::mem::take(&mut self.edited), run.more)
                .await?;
            run.more = true;
        }
        Ok(())
    }
}
