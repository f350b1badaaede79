//! One delivery: what it would write for some messages, and what its collection holds.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bson::{Document, doc};
use eclusa_bson::raw;
use eclusa_core::message::Encoded;
use eclusa_core::{Problem, Result, problem};
use eclusa_engine::application::{Host, Job};
use eclusa_engine::collect::Batch;
use eclusa_engine::deliver::{self, Plan};
use eclusa_engine::destination::Sink;
use eclusa_engine::destination::mirror::sole_source;
use eclusa_guard::key;
use eclusa_mongo::{of_origin, source_id};
use eclusa_sandbox::Capability;

use super::expected::{Content, Expected, FAKE_NOW, Target};
use super::{is_archive, key_paths};

/// The most keys in one query, which keeps it far below the size limit of a command.
const KEYS: usize = 5000;

pub(super) struct Destination {
    pub(super) job: Arc<Job<Sink>>,
    /// The paths of the source's key, for a mirror that must hold nothing but the source.
    pub(super) source_key: Option<Vec<String>>,
}

/// Each entry has the index of its message.
pub(super) struct Planned {
    pub(super) expected: Vec<(usize, Expected)>,
    pub(super) rejected: Vec<(usize, Problem)>,
}

/// The stored documents for each key, by the key's hash.
pub(super) struct Stored(HashMap<u64, Vec<Vec<u8>>>);

impl Destination {
    pub(super) async fn new(
        host: &Host,
        collector: &Job,
        job: Arc<Job<Sink>>,
        warnings: &mut Vec<Problem>,
    ) -> Result<Self> {
        let mut source_key = None;
        if job.step.has(Capability::Mirror)
            && !is_archive(collector)
            && !job.config.collection.is_empty()
        {
            match sole_source(host, &job).await? {
                Some(_) => source_key = Some(key_paths(collector).await?),
                None => warnings.push(problem!("verify_partial-shared", name = job.config.name)),
            }
        }
        if let Some(paths) = source_key.as_mut().filter(|_| job.step.origin().is_some()) {
            paths.retain(|path| !path.starts_with("_id."));
        }
        Ok(Self { job, source_key })
    }

    /// Whether it holds no document, or none of its own origin.
    pub(super) async fn is_empty(&self) -> Result<bool> {
        let Job { database, config, step, .. } = &*self.job;
        database.is_empty(&config.collection, of_origin(step.origin())).await
    }

    /// The key at the source of a document that a mirror holds. `None` if it has another origin.
    pub(super) fn key_at_source(&self, target: &Target) -> Option<Vec<u8>> {
        let id = source_id(raw::field(&target.key, "_id")?, self.job.step.origin())?;
        let parts = raw::fields(&target.key)
            .map(|(path, value)| (path, if path == b"_id" { id } else { value }));
        Some(raw::document(parts))
    }

    pub(super) fn is_mirror(&self) -> bool {
        self.job.step.has(Capability::Mirror)
    }

    /// The batch's payloads, in the form that this delivery receives.
    pub(super) fn messages<'a>(&self, batch: &'a Batch) -> &'a Encoded {
        batch.payloads.for_consumer(self.job.is_typed())
    }

    /// Asks the delivery's plugins what they would write, and writes nothing.
    pub(super) async fn plan(&self, batch: &Batch) -> Result<Planned> {
        let Plan { writes, provenances, receipts, .. } =
            deliver::plan_at(&self.job, self.messages(batch).clone(), FAKE_NOW).await?;
        let unsupported = |entry| problem!(entry, name = self.job.config.name);
        let mut expected = Vec::with_capacity(writes.len());
        for (write, provenance) in writes.into_iter().zip(provenances) {
            let entry = Expected::of(write).map_err(unsupported)?;
            if matches!(entry.content, Content::Absent) && !self.is_mirror() {
                return Err(unsupported("verify_unsupported-mode"));
            }
            expected.push((provenance.message, entry));
        }
        let rejected = receipts.into_iter().enumerate().flat_map(|(message, receipt)| {
            receipt.rejected.into_iter().map(move |rejection| (message, rejection.problem))
        });
        Ok(Planned { expected, rejected: rejected.collect() })
    }

    /// The hash of each key that these messages write to. They may come from any sender.
    pub(super) async fn targets(&self, messages: Encoded) -> Result<impl Iterator<Item = u64>> {
        let writes = deliver::plan_at(&self.job, messages, FAKE_NOW).await?.writes;
        Ok(writes.into_iter().filter_map(|write| Some(Expected::of(write).ok()?.target.hash)))
    }

    pub(super) async fn stored(&self, targets: &[&Target]) -> Result<Stored> {
        let mut stored = HashMap::with_capacity(targets.len());
        let mut distinct = targets.to_vec();
        distinct.retain(|target| stored.insert(target.hash, Vec::new()).is_none());
        let by_paths = distinct.chunk_by(|a, b| a.paths().eq(b.paths()));
        for alike in by_paths.flat_map(|all| all.chunks(KEYS)) {
            let paths =
                Vec::from_iter(alike[0].paths().map(|path| String::from_utf8_lossy(path).into()));
            let wanted = HashSet::<_>::from_iter(alike.iter().map(|target| target.hash));
            self.visit(any_of(alike, &paths), None, |document| {
                let hash = Target::of(document, &paths).hash;
                if wanted.contains(&hash) {
                    stored.entry(hash).or_default().push(document.to_vec());
                }
                Ok(())
            })
            .await?;
        }
        Ok(Stored(stored))
    }

    pub(super) async fn visit_keys(
        &self,
        paths: &[String],
        mut visit: impl FnMut(Target) -> Result<()> + Send,
    ) -> Result<()> {
        let projection = paths.iter().map(|path| (path.clone(), 1.into())).collect();
        let filter = of_origin(self.job.step.origin());
        self.visit(filter, Some(projection), |document| visit(Target::of(document, paths))).await
    }

    async fn visit(
        &self,
        filter: Document,
        projection: Option<Document>,
        mut visit: impl FnMut(&[u8]) -> Result<()> + Send,
    ) -> Result<()> {
        let collection = &self.job.config.collection;
        let mut cursor = self.job.database.written(collection, filter, projection).await?;
        while let documents = cursor.next().await?
            && !documents.is_empty()
        {
            eclusa_guard::split(&documents).try_for_each(|document| visit(document?.as_bytes()))?;
        }
        Ok(())
    }
}

impl Stored {
    pub(super) fn at(&self, target: &Target) -> &[Vec<u8>] {
        self.0.get(&target.hash).map_or(&[], Vec::as_slice)
    }
}

/// A filter that matches at least the documents with these keys. Every key has these paths.
fn any_of(targets: &[&Target], paths: &[String]) -> Document {
    let keys = targets.iter().filter_map(|target| key::decode(&target.key));
    let sole = paths.iter().find(|path| *path == "_id" || paths.len() == 1);
    match sole {
        Some(path) => {
            doc! { path: { "$in": Vec::from_iter(keys.filter_map(|mut key| key.remove(path))) } }
        }
        None => match Vec::from_iter(keys) {
            keys if keys.is_empty() => doc! { "_id": { "$in": [] } },
            keys => key::any_of(&keys),
        },
    }
}
