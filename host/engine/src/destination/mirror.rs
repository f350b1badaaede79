//! How a mirror's copy relates to its source.

use eclusa_config::Application;
use eclusa_core::{JobName, Result, Role};
use eclusa_mongo::{CopySource, Index};
use eclusa_sandbox::Capability;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::OnceCell;

use super::Sink;
use crate::application::{Host, Job};

/// What a delivery's writes may ask about the collection that it copies.
pub(crate) struct Source<'a> {
    host: &'a Host,
    mirror: &'a Job<Sink>,
    indexes: OnceCell<Vec<Index>>,
}

impl<'a> Source<'a> {
    pub(crate) fn of(host: &'a Host, mirror: &'a Job<Sink>) -> Self {
        Self { host, mirror, indexes: OnceCell::new() }
    }
}

impl CopySource for Source<'_> {
    fn indexes(&self) -> BoxFuture<'_, Result<&Vec<Index>>> {
        self.indexes.get_or_try_init(|| source_indexes(self.host, self.mirror)).boxed()
    }
}

/// The collector of a mirror, if it has one set of parameters and nothing else writes to the copy.
pub async fn sole_source(host: &Host, mirror: &Job<Sink>) -> Result<Option<JobName>> {
    let mut feeders = Vec::new();
    for (name, row) in &host.store.definitions.load().await?.applications {
        for job in Application::read(name, &row.definition)?.jobs {
            if job.routing.deliver_to.contains(&mirror.config.name) {
                feeders.push(job.routing.parameters.is_empty().then_some(job.name));
            } else if job.role == Role::Delivery
                && job.name != mirror.config.name
                && job.collection == mirror.config.collection
                && host.application(name).await?.database.may_be_same(&mirror.database).await
            {
                return Ok(None);
            }
        }
    }
    let is_sole = feeders.len() == 1 && !host.store.outbox.has_taken_posts(&mirror.queue()).await?;
    Ok(feeders.pop().flatten().filter(|_| is_sole))
}

/// Whether the copy gets each document with the fields that it has in the source.
pub fn keeps_shape(collector: &Job, mirror: &Job<Sink>) -> bool {
    // A watch declares two shapes of its own, and one more for each stage that changes a document.
    let reads = collector.step.validation.needs.reads.as_ref();
    reads.is_none_or(|reads| reads["payload"].get(2).is_none())
        && mirror.config.transformer.is_none()
        && mirror.step.has(Capability::Verbatim)
}

/// The source's indexes, if the copy is to hold exactly what the source holds. Only then does a
/// collision on one of them prove that the holder of the key has changed too.
async fn source_indexes(host: &Host, mirror: &Job<Sink>) -> Result<Vec<Index>> {
    let Some(name) = sole_source(host, mirror).await? else { return Ok(Vec::new()) };
    let collector = host.job(Role::Collector, &name).await?;
    let is_exact = collector.step.has(Capability::Events)
        && !collector.step.has(Capability::Partial)
        && keeps_shape(&collector, mirror);
    if is_exact {
        collector.database.indexes(&collector.config.collection).await
    } else {
        Ok(Vec::new())
    }
}
