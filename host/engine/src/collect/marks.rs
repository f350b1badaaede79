//! The post-collect update. Marks are owed from the commit, or from the delivery of their messages,
//! until the server has applied them.

use std::collections::{HashMap, HashSet};

use bson::Document;
use eclusa_bson::raw;
use eclusa_config::Mark;
use eclusa_core::fingerprint::Fingerprint;
use eclusa_core::marks::Marks;
use eclusa_core::{Code, Fence, Problem, Result, problem};
use eclusa_guard::{Violation, key};
use eclusa_mongo::{Identity, MarkOutcome, ReadSession};
use eclusa_sandbox::{Capability, Sources};
use eclusa_store::{CheckpointId, SetAsideRow, Span, Wait, Waiting};
use indexmap::{IndexMap, IndexSet};

use crate::application::{Host, Job};

/// The limits of one update command, so that it ends well within the timeout.
const COMMAND_KEYS: usize = 1000;
const COMMAND_BYTES: usize = 2 << 20;

/// Every query lists the unmarked documents to exclude them, so their number is limited.
const MAX_UNMARKED: usize = 20_000;

/// The marks for a commit's sources, without duplicates or documents that were set aside.
pub(super) fn owed(template: &Marks, sources: &Sources, set_aside: &[SetAsideRow]) -> Vec<Marks> {
    let is_set_aside = matcher(set_aside);
    with_keys(template, IndexSet::<_>::from_iter(keys(sources).filter(|key| !is_set_aside(key))))
}

/// Like [`owed`], for marks that wait for delivery. Each of `batches` has a span in every queue.
///
/// A document waits for its own messages if `counts` says how many each source gave, and otherwise for
/// all messages. Also returns the marks that have no message to wait for.
pub(super) fn waiting(
    template: &Marks,
    sources: &Sources,
    set_aside: &[SetAsideRow],
    batches: &[&[Span]],
    counts: Option<Vec<usize>>,
) -> (Vec<Marks>, Vec<Waiting>) {
    let Some(counts) = counts else {
        let owed = owed(template, sources, set_aside);
        if batches.is_empty() {
            return (owed, Vec::new());
        }
        let wait = |marks: Marks| Wait { keys: marks.keys, spans: batches.concat() };
        let waiting = |marks| Waiting { marks: template.clone(), waits: vec![wait(marks)] };
        return (Vec::new(), owed.into_iter().map(waiting).collect());
    };

    let mut each_message =
        batches.iter().flat_map(|spans| (0..spans[0].count).map(move |at| (spans, at)));
    let mut by_key = IndexMap::<_, Vec<_>>::new();
    for (key, count) in keys(sources).zip(counts) {
        let own = by_key.entry(key).or_default();
        for (spans, at) in each_message.by_ref().take(count) {
            own.extend(spans.iter().map(|span| Span { first: span.first.nth(at), count: 1 }));
        }
    }
    let is_set_aside = matcher(set_aside);
    by_key.retain(|key, _| !is_set_aside(key));
    let (due, waits): (Vec<_>, Vec<_>) =
        by_key.into_iter().partition(|(_, spans)| spans.is_empty());
    let waits = waits.into_iter().map(|(key, spans)| Wait { keys: key.into(), spans });
    let waiting = commands(waits, |wait| wait.keys.len()).into_iter();
    let waiting = waiting.map(|waits| Waiting { marks: template.clone(), waits });
    (with_keys(template, due.into_iter().map(|(key, _)| key)), waiting.collect())
}

fn with_keys<'k>(template: &Marks, keys: impl IntoIterator<Item = &'k [u8]>) -> Vec<Marks> {
    let commands = commands(keys, |key| key.len());
    commands.iter().map(|keys| template.with_keys(keys.concat())).collect()
}

pub(super) fn keys(sources: &Sources) -> impl Iterator<Item = &[u8]> {
    eclusa_guard::split(&sources.keys).flatten().map(|key| key.as_bytes())
}

/// Splits documents into commands. `size` gives the size of a document's key.
fn commands<T>(documents: impl IntoIterator<Item = T>, size: fn(&T) -> usize) -> Vec<Vec<T>> {
    let mut commands = Vec::<Vec<T>>::new();
    let mut bytes = 0;
    for document in documents {
        let key_bytes = size(&document);
        match commands.last_mut() {
            Some(open) if open.len() < COMMAND_KEYS && bytes < COMMAND_BYTES => open.push(document),
            _ => {
                commands.push(vec![document]);
                bytes = 0;
            }
        }
        bytes += key_bytes;
    }
    commands
}

/// Tests whether a source was set aside, which happens if even one of its rows was at fault.
fn matcher(set_aside: &[SetAsideRow]) -> impl Fn(&[u8]) -> bool {
    let id = |key| raw::field(key, "_id").map(|id| id.bytes);
    let mut by_id = HashMap::<_, Vec<_>>::new();
    set_aside.iter().for_each(|row| by_id.entry(id(&row.key)).or_default().push(&row.key));
    move |source| {
        let has = |field| raw::fields(source).any(|other| other == field);
        let candidates = by_id.get(&raw::field(source, "_id").map(|id| id.bytes));
        candidates.is_some_and(|keys| keys.iter().any(|key| raw::fields(key).all(has)))
    }
}

#[derive(Default)]
pub(super) struct Settled {
    /// The warning, if some marks had to be parked.
    pub(super) parked: Option<Problem>,
    /// The concatenated keys of the documents that stay unmarked because they were edited.
    pub(super) edited: Vec<u8>,
}

/// Applies a job's marks to its collection, and finds the marks that are not yet applied.
pub(super) struct Marker<'a> {
    pub(super) host: &'a Host,
    pub(super) job: &'a Job,
    pub(super) reading: &'a ReadSession,
    pub(super) fence: Fence,
}

impl Marker<'_> {
    pub(super) async fn template(&self, id: &CheckpointId, sources: &Sources) -> Result<Marks> {
        let job = self.job;
        let collection = job.config.collection.clone();
        let layout = self.reading.layout(&collection).await?;
        // A version field that is part of the key, such as `_id`, cannot detect an edit.
        let is_in_key = |path: &String| {
            path == "_id"
                || matches!(&layout.identity, Identity::Key(paths) if paths.contains(path))
        };
        Ok(Marks {
            address: job.database.connection.address(),
            collection,
            update: sources.update.as_document().to_vec().map_err(Violation::from)?,
            keys: Vec::new(),
            version_field: job.config.host.version_field.clone().filter(|path| !is_in_key(path)),
            field_sets: sources.field_sets.clone(),
            parameters: (!job.step.has(Capability::Stateless)).then(|| id.parameters.clone()),
            collection_id: layout.id,
        })
    }

    pub(super) async fn settle(&self) -> Result<Settled> {
        let Self { host, job, reading, fence } = self;
        let checkpoints = &host.store.checkpoints;
        let name = &job.config.name;
        let failed = |problem: Problem| {
            if problem.is(Code::JobDisabled) {
                return problem;
            }
            problem.within("post_collect_owed-failed", vec![("job", name.to_string())])
        };
        let mut settled = Settled::default();
        let mut parked = Vec::new();
        while let Some((row, marks)) = checkpoints.next_marks(&job.id).await? {
            if marks.address != job.database.connection.address() {
                let place = &marks.address;
                return Err(problem!("post_collect_owed-elsewhere", job = name, place = place));
            }
            if self.is_of_former_collection(&marks).await.map_err(failed)? {
                return Err(problem!("source_replaced-marks", job = name, name = marks.collection));
            }
            let MarkOutcome { refused, edited } =
                reading.mark(&marks, fence).await.map_err(failed)?;
            parked.extend(refused.iter().map(|(_, problem)| problem.clone()));
            settled.edited.extend(edited.iter().flat_map(|key| marks.identity(key)));
            let refused =
                refused.into_iter().map(|(key, problem)| (marks.with_keys(key.into()), problem));
            let edited = marks.with_keys(edited.concat());
            checkpoints.finish_marks(&job.id, row, refused.collect(), edited, fence).await?;
        }
        let facts = vec![("job", name.to_string()), ("count", parked.len().to_string())];
        settled.parked =
            parked.into_iter().next().map(|first| first.within("post_collect_parked-some", facts));
        Ok(settled)
    }

    /// Lets a document that was edited after its message died be collected again, to replace it.
    pub(super) async fn supersede(&self) -> Result<()> {
        let Self { host, job, reading, fence } = self;
        if job.config.host.mark != Mark::Delivered {
            return Ok(());
        }
        let mut edited = HashSet::new();
        let behind_dead = host.store.checkpoints.behind_dead(&job.id).await?;
        for marks in self.of_source(behind_dead).await? {
            edited.extend(reading.edited(&marks).await?.into_iter().map(Vec::from));
        }
        if edited.is_empty() {
            return Ok(());
        }
        host.store.checkpoints.supersede(&job.revision(), edited, fence).await
    }

    /// The keys of the documents that were collected but are not yet marked.
    pub(super) async fn outstanding(&self) -> Result<Vec<Document>> {
        let Self { host, job, .. } = self;
        let name = &job.config.name;
        let keys = |marks: Vec<Marks>| {
            let keys = marks.iter().flat_map(Marks::keys);
            Vec::from_iter(keys.filter_map(|key| key::decode(&Fingerprint::strip(key))))
        };
        let marks = host.store.checkpoints.marks(&job.id).await?;
        let due = keys(self.of_source(marks.due).await?);
        let mut waiting = keys(self.of_source(marks.waiting).await?);
        if due.len() > MAX_UNMARKED {
            return Err(problem!("post_collect_parked-many", job = name, count = due.len()));
        }
        if due.len() + waiting.len() > MAX_UNMARKED {
            return Err(problem!("post_collect_waiting", job = name, count = waiting.len()));
        }
        // A document that is edited while it waits is collected again only after its delivery.
        let version_field = job.config.host.version_field.as_ref();
        if let Some(version) = version_field.filter(|path| *path != "_id") {
            for key in &mut waiting {
                key.remove(version);
            }
        }
        Ok([due, waiting].concat())
    }

    /// Keeps only the marks for the collection that the job reads now.
    async fn of_source(&self, all: Vec<Marks>) -> Result<Vec<Marks>> {
        let mut kept = Vec::new();
        for marks in all {
            if marks.address == self.job.database.connection.address()
                && marks.collection == self.job.config.collection
                && !self.is_of_former_collection(&marks).await?
            {
                kept.push(marks);
            }
        }
        Ok(kept)
    }

    /// Whether the collection was dropped and recreated, so the marks' keys may name other data.
    async fn is_of_former_collection(&self, marks: &Marks) -> Result<bool> {
        let present = self.reading.layout(&marks.collection).await?.id;
        Ok(marks.collection_id.as_ref().zip(present).is_some_and(|(old, present)| *old != present))
    }

    /// Warns if these marks may update a document that was not collected.
    pub(super) async fn warnings(&self, sources: &Sources) -> Result<Vec<Problem>> {
        let Self { job, reading, .. } = self;
        let collection = &job.config.collection;
        let mut warnings = Vec::new();
        if reading.layout(collection).await?.identity == Identity::UnknownShardKey {
            warnings.push(problem!("shard_key_needed-unknown", name = collection));
        }
        if let Some(field) = &job.config.host.version_field
            && keys(sources).all(|key| raw::field(key, field) == Some(raw::Value::NULL))
        {
            let missing = problem!("version_field_missing", name = field);
            warnings.push(missing.under("host.version_field"));
        }
        Ok(warnings)
    }
}
