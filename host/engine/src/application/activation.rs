//! Stops a job's work in flight when any process pauses or removes the job, and lets a job pause itself.

use std::time::Duration;

use eclusa_core::{Code, Fence, Problem, Result};
use eclusa_store::{AuditEvent, Change, JobRevision, SYSTEM};
use serde_json::json;

use super::{Host, Job, MainStep};

/// How often work in flight asks the store. The manual promises that it stops within a second.
const POLL: Duration = Duration::from_millis(300);

impl<S: MainStep> Job<S> {
    pub(crate) fn revision(&self) -> JobRevision {
        JobRevision { queue: self.queue(), name: self.config.name.clone(), revision: self.revision }
    }

    /// Pauses the job as an operator would, unless it has been edited since it was loaded.
    pub(crate) async fn pause(&self, host: &Host, cause: &Problem) -> Result<()> {
        let (name, section) = (&self.config.name, self.config.section());
        let editing = host.lock_config().await?;
        let stored = host.store.definitions.application(&name.application).await?;
        let Some((mut row, _)) = stored.filter(|(row, _)| row.revision <= self.revision) else {
            return Ok(());
        };
        row.definition[section.key()][&name.job]["enabled"] = false.into();
        let audit_event =
            AuditEvent::new(SYSTEM, &format!("{}.change", section.noun())).within(name);
        let change = Change {
            who: SYSTEM.into(),
            applications: vec![(name.application.clone(), Some(row))],
            audit_events: vec![
                audit_event.after(json!({ "enabled": false, "(cause)": cause.code() })),
            ],
            ..Change::default()
        };
        host.store.definitions.save(change, &editing.fence()).await?;
        host.invalidate_snapshots();
        Ok(())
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
