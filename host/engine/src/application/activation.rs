//! Stops a job's work in flight when any process pauses or removes the job.

use std::time::Duration;

use eclusa_core::{Code, Fence};
use eclusa_store::JobRevision;

use super::{Host, Job, MainStep};

/// How often work in flight asks the store. The manual promises that it stops within a second.
const POLL: Duration = Duration::from_millis(300);

impl<S: MainStep> Job<S> {
    pub(crate) fn revision(&self) -> JobRevision {
        JobRevision { queue: self.queue(), name: self.config.name.clone(), revision: self.revision }
    }

    /// Runs `work`, and [stops](Fence::stop) its fence if the job is paused or removed meanwhile.
    /// The work is not cancelled, so it still records the outcome of what it has sent.
    pub(crate) async fn while_active<T>(
        &self,
        host: &Host,
        fence: &Fence,
        work: impl Future<Output = T>,
    ) -> T {
        let watch = async {
            loop {
                tokio::time::sleep(POLL).await;
                let checked = host.store.definitions.expect_active(self.revision()).await;
                if let Some(problem) = checked.err().filter(|failure| failure.is(Code::JobDisabled))
                {
                    fence.stop(problem);
                }
            }
        };
        tokio::select! {
            done = work => done,
            never = watch => never,
        }
    }
}
