//! How a mirror's copy relates to its source.

use eclusa_config::Application;
use eclusa_core::{JobName, Result, Role};
use eclusa_mongo::{CopyIndexes, CopySource, Original};
use eclusa_sandbox::Capability;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use tokio::sync::OnceCell;

use super::Sink;
use crate::application::{Host, Job};

/// What a delivery's writes may ask about the collection that it copies.
pub(crate) struct Source<'a> {
    pub(super) host: &'a Host,
    pub(super) mirror: &'a Job<Sink>,
    original: OnceCell<Option<Original>>,
}

impl<'a> Source<'a> {
    pub(crate) fn of(host: &'a Host, mirror: &'a Job<Sink>) -> Self {
        Self { host, mirror, original: OnceCell::new() }
    }
}

impl CopySource for Source<'_> {
    fn original(&self) -> BoxFuture<'_, Result<Option<&Original>>> {
        let found = self.original.get_or_try_init(|| original(self.host, self.mirror));
        found.map_ok(Option::as_ref).boxed()
    }
}

/// The collector of a mirror, if it has one set of parameters and nothing else writes to the copy.
/// A mirror with another origin writes none of this one's documents.
pub async fn sole_source(host: &Host, mirror: &Job<Sink>) -> Result<Option<JobName>> {
    let (collection, origin) = (&mirror.config.collection, mirror.step.origin());
    let mut feeders = Vec::new();
    for (name, row) in &host.store.definitions.load().await?.applications {
        let application = Application::read(name, &row.definition)?;
        let is_mirrored = application.mirror.is_some_and(|it| it.selection().contains(collection));
        for job in application.jobs {
            if job.routes().contains(&mirror.config.name) {
                let is_plain = job.role == Role::Collector && job.routing.parameters.is_empty();
                feeders.push(is_plain.then_some(job.name));
            } else if job.role == Role::Delivery
                && job.name != mirror.config.name
                && (is_mirrored || job.collection == *collection)
                && host.application(name).await?.destination.may_be_same(&mirror.database).await
            {
                let other = host.sink(&job.name).await.ok();
                let origins = origin.zip(other.as_ref().and_then(|other| other.step.origin()));
                if origins.is_none_or(|(ours, theirs)| ours == theirs) {
                    return Ok(None);
                }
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
        && !collector.config.has_transformer()
        && !mirror.config.has_transformer()
        && mirror.step.has(Capability::Verbatim)
}

/// The source, if the copy is to hold exactly what the source holds. Only then does each document
/// that differs from the source have a message on its way.
async fn original(host: &Host, mirror: &Job<Sink>) -> Result<Option<Original>> {
    let Some(name) = sole_source(host, mirror).await? else { return Ok(None) };
    let collector = host.job(Role::Collector, &name).await?;
    let is_exact = collector.step.has(Capability::Events)
        && !collector.step.has(Capability::Partial)
        && keeps_shape(&collector, mirror);
    if !is_exact {
        return Ok(None);
    }
    let (database, collection) = (collector.database.clone(), collector.config.collection.clone());
    let indexes = CopyIndexes::Manual(database.indexes(&collection).await?);
    Ok(Some(Original {
        database,
        collection,
        origin: mirror.step.origin().map(Into::into),
        indexes,
    }))
}
