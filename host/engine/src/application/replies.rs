//! Follows `reply_to`: which jobs get a webhook's answers, and what they write into the source.

use eclusa_core::{JobName, Result, Role};
use indexmap::IndexSet;

use super::{Host, Job, Step};

impl Host {
    /// The jobs that get the answers to these jobs' messages, and to those jobs' messages in turn.
    pub async fn reply_routes(&self, deliveries: &[JobName]) -> Result<Vec<JobName>> {
        let mut senders = deliveries.to_vec();
        let mut all = IndexSet::new();
        while let Some(name) = senders.pop() {
            let application = self.application(&name.application).await?;
            let routes =
                self.with_copies(application.job(Role::Delivery, &name)?.reply_to()).await?;
            senders.extend(
                routes.into_iter().map(|(name, _)| name).filter(|it| all.insert(it.clone())),
            );
        }
        Ok(all.into_iter().collect())
    }

    /// The paths of a collector's own documents where the answers to its messages are written. A
    /// change to them is no edit. A delivery that cannot be loaded writes nothing.
    pub(crate) async fn reply_paths(&self, collector: &Job) -> Result<Vec<String>> {
        let mut paths = Vec::new();
        for name in self.reply_routes(&self.routes(&collector.config).await?).await? {
            if let Ok(delivery) = self.sink(&name).await
                && delivery.config.collection == collector.config.collection
                && delivery.database.connection.address() == collector.database.connection.address()
            {
                paths.extend(
                    delivery.step.plugin().and_then(Step::merged_paths).unwrap_or_default(),
                );
            }
        }
        Ok(paths)
    }
}

impl Step {
    /// The paths that a delivery sets in a stored document, apart from those that it finds it by.
    /// `None` unless its plugin declares them, and keeps the document's other fields.
    pub fn merged_paths(&self) -> Option<Vec<String>> {
        let writes = self.validation.needs.writes.as_ref()?;
        let shape = writes["document"].as_object().filter(|shape| !shape.contains_key(""))?;
        let is_key = |path: &str| {
            writes["keys"].as_array().is_some_and(|keys| keys.iter().any(|key| key == path))
        };
        let paths = shape.keys().filter(|path| *path != "_id" && !is_key(path));
        matches!(writes["kind"].as_str(), Some("update" | "upsert"))
            .then(|| paths.cloned().collect())
    }
}
