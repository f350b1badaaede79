//! What the collector of a database mirror is told of its copy, and what it tells of its progress.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bson::{DateTime, RawArrayBuf, RawDocumentBuf, rawdoc};
use eclusa_bson::raw;
use eclusa_core::{JobId, Problem, Result, problem, shell_word};
use eclusa_mongo::CatalogQuery;
use eclusa_store::CopyRequest;
use serde::Deserialize;

use crate::application::{Host, Job};
use crate::destination::Sink;
use crate::destination::database::place;

/// A copy reads faster than it writes. It waits once this many bytes are pending, or a quarter of
/// the outbox.
const MAX_BACKLOG: u64 = 256 << 20;

/// How often the copy's collections are listed.
const CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// The `progress` in a checkpoint, which the WIT package describes.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct MirrorProgress {
    pub copying: bool,
    pub again: bool,
    pub collections: u64,
    pub copied: u64,
    pub total: u64,
    pub began: Option<DateTime>,
    pub ended: Option<DateTime>,
    pub uncovered: Vec<String>,
    pub stopped: Vec<Stopped>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Stopped {
    pub collection: String,
    reason: String,
    to: String,
}

impl MirrorProgress {
    /// `None` before the collector's first commit.
    pub async fn load(host: &Host, collector: &JobId) -> Result<Option<Self>> {
        let stored = host.store.checkpoints.latest(collector, 1).await?.pop();
        Ok(stored.and_then(|it| Self::decode(&it.checkpoint?.1)))
    }

    pub fn decode(checkpoint: &[u8]) -> Option<Self> {
        bson::deserialize_from_slice(Self::field(checkpoint)?).ok()
    }

    pub(crate) fn field(checkpoint: &[u8]) -> Option<&[u8]> {
        raw::field(checkpoint, "progress")?.as_document()
    }

    pub fn uncovered_problem(name: &str) -> Problem {
        problem!("mirror_partial", collection = name)
    }
}

impl Stopped {
    pub fn problem(&self, mirror: &str) -> Problem {
        let entry = match self.reason.as_str() {
            "renamed" => "collection_stopped-renamed",
            "replaced" => "collection_stopped-replaced",
            _ => "collection_stopped-dropped",
        };
        problem!(
            entry,
            mirror = mirror,
            collection = self.collection,
            word = shell_word(&self.collection),
            to = self.to
        )
    }
}

/// The document of `run.destination`.
pub(super) async fn destination(
    host: &Host,
    collector: &Job,
    mirror: &Job<Sink>,
) -> Result<RawDocumentBuf> {
    let is_due = collector.copy_checked_at.lock().is_none_or(|at| at.elapsed() > CHECK_INTERVAL);
    // An operator may pause the delivery in order to work on its collections.
    if is_due && mirror.config.enabled {
        *collector.copy_checked_at.lock() = Some(Instant::now());
        record_losses(host, mirror).await?;
    }
    let backlog = host.store.outbox.backlog(&mirror.queue()).await?;
    let waiting = if backlog.pending > 0 { backlog.bytes } else { 0 };
    let room = MAX_BACKLOG.min(host.outbox.quota / 4).saturating_sub(waiting);
    let requests = host.store.checkpoints.copy_requests(&mirror.id).await?.0.into_iter();
    let request = |(name, CopyRequest { lost, reset })| rawdoc! { "collection": name, "lost": lost, "reset": reset };
    Ok(rawdoc! {
        "id": super::digest(&place(mirror)),
        "room": room as i64,
        "requests": RawArrayBuf::from_iter(requests.map::<_, fn((String, _)) -> _>(request)),
    })
}

/// The records are read first, so each collection in them was made before the listing.
async fn record_losses(host: &Host, mirror: &Job<Sink>) -> Result<()> {
    let mut records = host.store.checkpoints.copied_collections(&mirror.id).await?;
    let (place, grants) = (place(mirror), mirror.application.grants());
    records.retain(|it| it.place == place && it.identity.is_some() && grants.allows(&it.name));
    if records.is_empty() {
        return Ok(());
    }
    let (database, query) = (&mirror.database, CatalogQuery::default());
    let Some(listed) = database.ask_briefly(database.catalog(grants.selection()?, &query)).await
    else {
        return Ok(());
    };
    let identities = HashMap::<_, _>::from_iter(listed.iter().map(|it| (&it.name, it.identity())));
    for record in records {
        if identities.get(&record.name).copied() != record.identity.as_deref() {
            host.store.checkpoints.record_loss(&mirror.id, record).await?;
        }
    }
    Ok(())
}
