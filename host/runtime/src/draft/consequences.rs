//! What an edit does to the documents, messages and marks that a job already has.

mod checkpoint;
mod schema;
mod twin;

use std::collections::HashMap;

use eclusa_core::{Result, Role, problem};
use serde_json::Value;

use super::Draft;
use super::edited::{EditedJob, Placed};

impl Draft<'_> {
    pub(super) async fn warn_of_edits(&mut self) -> Result<()> {
        let edited = self.edited_jobs();
        self.warn_of_twins(&edited);
        self.warn_of_moved_backlogs(&edited).await?;
        for job in &edited {
            self.warn_of_former_update(job).await?;
            Box::pin(self.warn_of_schema(job)).await?;
        }
        self.warn_of_checkpoints(&edited).await
    }

    /// Also stops the work in flight of each delivery that is pointed elsewhere, since a new copy
    /// must not reach the former destination.
    async fn warn_of_moved_backlogs(&mut self, edited: &[EditedJob]) -> Result<()> {
        let deliveries = edited.iter().filter(|job| job.queue.role == Role::Delivery);
        let moved = deliveries.filter_map(|job| {
            let (was, is) = (place(job.before.as_ref()?), place(&job.after));
            (was != is).then_some((job, was, is))
        });
        let moved = Vec::from_iter(moved);
        if moved.is_empty() {
            return Ok(());
        }
        let backlogs = HashMap::<_, _>::from_iter(self.host.store.outbox.backlogs().await?);
        for (EditedJob { queue, after, .. }, was, is) in moved {
            self.change.restarted.push(queue.clone());
            if let Some(backlog) = backlogs.get(queue).filter(|all| all.pending + all.dead > 0) {
                let warning = problem!(
                    "messages_redirected",
                    job = after.job.name,
                    pending = backlog.pending,
                    dead = backlog.dead,
                    was = was,
                    is = is,
                );
                self.warn(&after.job, warning);
            }
        }
        Ok(())
    }

    /// A mark holds the update that the job had when its document was collected.
    async fn warn_of_former_update(&mut self, job: &EditedJob) -> Result<()> {
        let EditedJob { queue, before: Some(before), after } = job else { return Ok(()) };
        let is_same_text = update(before) == update(after);
        let has_same_variables = before.application.variables == after.application.variables;
        if update(before).is_none() || is_same_text && has_same_variables {
            return Ok(());
        }
        let marks = self.host.store.checkpoints.unmarked(&queue.id).await?;
        if marks.waiting + marks.owed + marks.parked == 0 {
            return Ok(());
        }
        let digest = async |job: &Placed| job.bind(self.host).await?.validation.needs.post_collect;
        let digests = digest(before).await.zip(digest(after).await);
        if !digests.map_or(is_same_text, |(was, is)| was == is) {
            let warning = problem!(
                "post_collect_owed-former",
                job = after.job.name,
                waiting = marks.waiting,
                owed = marks.owed,
                parked = marks.parked,
            );
            self.warn(&after.job, warning.under("post_collect"));
        }
        Ok(())
    }
}

/// What a job reads or writes: a server, a database and a collection, or a webhook's origin.
pub(super) fn place(placed: &Placed) -> String {
    match placed.job.webhook() {
        Some(webhook) => webhook.origin(),
        None => format!("{}/{}", placed.connection.address(), placed.job.collection),
    }
}

/// The post-collect update, without its spacing.
fn update(collector: &Placed) -> Option<Value> {
    let text = collector.job.routing.post_collect.as_deref()?;
    Some(serde_json::from_str(text).unwrap_or_else(|_| text.into()))
}
