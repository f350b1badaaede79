//! Says how many retained messages a new schema would refuse.

use eclusa_core::Result;
use eclusa_engine::application::Step;
use eclusa_engine::transform::violations;
use eclusa_store::{MessageFilter, MessageScan, Page};

use crate::draft::Draft;
use crate::draft::edited::{EditedJob, Placed};

/// A save holds the lease on the configuration meanwhile, so only the newest messages are checked.
const MAX_CHECKED: usize = 100_000;

impl Draft<'_> {
    pub(super) async fn warn_of_schema(&mut self, job: &EditedJob) -> Result<()> {
        let EditedJob { queue, before: Some(before), after } = job else { return Ok(()) };
        let settings = |placed: &Placed| placed.job.schema.clone().map(|step| step.settings);
        let Some(step) = after.job.schema.as_ref().filter(|_| settings(before) != settings(after))
        else {
            return Ok(());
        };
        let schema =
            Step::bind(self.host, &after.application, &after.job, step, &after.pins).await?;
        let mut scan = MessageScan::new(queue.clone(), MessageFilter::default().into());
        let (mut total, mut count, mut first) = (0, 0, None);
        while total < MAX_CHECKED
            && let Some(Page { batch, .. }) = self.host.store.outbox.next_page(&mut scan).await?
        {
            let payloads = Vec::from_iter(batch.payloads.shown());
            let found =
                violations(&schema, &Vec::from_iter(payloads.iter().map(|it| &**it))).await?;
            total += payloads.len();
            count += found.len();
            first = first.or(found.into_iter().next().map(|(_, problem)| problem));
        }
        if let Some(example) = first {
            let facts = vec![
                ("job", after.job.name.to_string()),
                ("count", count.to_string()),
                ("total", total.to_string()),
            ];
            let warning =
                example.within("schema_refuses", facts).with("count", count).with("total", total);
            self.warn(&after.job, warning.under("host.schema"));
        }
        Ok(())
    }
}
