//! Marks: the post-collect update. It changes exactly the documents with the given keys, and only
//! if a document has not been edited since it was collected.
//!
//! A key with a version is itself the update's condition. For a key with a fingerprint, the
//! document is read again and compared. The content that was read then becomes the condition, so
//! that no edit can come between the read and the update.

mod check;
mod send;

use bson::{Bson, Document, doc};
use eclusa_config::ReadConcern;
use eclusa_core::fingerprint::Fingerprint;
use eclusa_core::marks::Marks;
use eclusa_core::server::{Feature, Topology};
use eclusa_core::{Fence, Problem, Result, problem};
use eclusa_guard::{Update, key};

use self::check::{Checker, Finding, Pending};
use self::send::{Candidate, Sender};
use crate::majority::stalled;
use crate::writer::Writer;
use crate::{Identity, ReadSession, Target};

/// How often to read a document again when changes that are not edits make its update miss.
const ATTEMPTS: usize = 4;

/// The keys of the documents that were not marked. Every other document is marked or deleted.
#[derive(Default)]
pub struct MarkOutcome<'a> {
    pub refused: Vec<(&'a [u8], Problem)>,
    pub edited: Vec<&'a [u8]>,
}

impl ReadSession {
    pub async fn mark<'a>(&self, marks: &'a Marks, fence: &Fence) -> Result<MarkOutcome<'a>> {
        let update = Update::parse(&marks.update)?;
        let identity = self.layout(&marks.collection).await?.identity;
        let mut marked = MarkOutcome::default();
        let pending = self.usable_keys(marks, &identity, &mut marked).await?;
        let server = self.database.server().await?;
        let uses_majority = self.uses_majority(&server);
        let concern = match self.concern {
            _ if uses_majority => Some(self.database.majority_concern()),
            // The job has chosen to go on without a majority.
            ReadConcern::Local => Some(self.database.uri_concern()),
            ReadConcern::Majority => None,
        };
        let target = Target { concern, ..Target::new(&marks.collection) };
        let sender = Sender {
            writer: Writer { database: &self.database, target: &target, fence, lock: None },
            update: &update,
            identity,
            is_sharded: server.topology() == Topology::Sharded,
            compares_documents: server.has(Feature::ExpressionFilters),
        };
        let checker = Checker::new(&self.database, marks, &update);
        match update_unedited(&checker, &sender, pending, &mut marked).await {
            Ok(()) => Ok(marked),
            Err(problem) if uses_majority && is_unconfirmed(&problem) => Err(stalled()),
            Err(problem) => Err(problem),
        }
    }

    /// The keys of the documents that have been edited since they were read.
    pub async fn edited<'a>(&self, marks: &'a Marks) -> Result<Vec<&'a [u8]>> {
        let update = Update::parse(&marks.update)?;
        let checker = Checker::new(&self.database, marks, &update);
        let pending = marks.keys().filter_map(Pending::new).filter(|item| checker.can_check(item));
        let mut checking = checker.check(pending.collect()).await?;
        let mut edited = Vec::new();
        while let Some(findings) = checking.next().await? {
            let found = findings.into_iter().filter(|(_, it)| matches!(it, Finding::Edited));
            edited.extend(found.map(|(pending, _)| pending.raw_key));
        }
        Ok(edited)
    }

    /// Refuses the keys that cannot be used in an update, or that would match several documents.
    async fn usable_keys<'a>(
        &self,
        marks: &'a Marks,
        identity: &Identity,
        marked: &mut MarkOutcome<'a>,
    ) -> Result<Vec<Pending<'a>>> {
        let mut pending = Vec::new();
        for key in marks.keys() {
            match Pending::new(key) {
                Some(item) => pending.push(item),
                None => marked.refused.push((key, problem!("document_invalid-key"))),
            }
        }
        let partial_id = |item: &Pending| {
            item.key.get("_id").filter(|_| is_partial(&item.key, identity)).cloned()
        };
        let partial_ids = pending.iter().filter_map(partial_id).collect();
        let repeated = self.repeated_ids(&marks.collection, partial_ids).await?;
        let is_ambiguous =
            |item: &mut Pending| partial_id(item).is_some_and(|id| repeated.contains(&id));
        for item in pending.extract_if(.., is_ambiguous) {
            marked.refused.push((item.raw_key, problem!("shard_key_needed-mark")));
        }
        Ok(pending)
    }

    /// The `ids` that more than one document has.
    pub async fn repeated_ids(&self, collection: &str, ids: Vec<Bson>) -> Result<Vec<Bson>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let stages = vec![
            doc! { "$match": { "_id": { "$in": ids } } },
            doc! { "$group": { "_id": "$_id", "count": { "$sum": 1 } } },
            doc! { "$match": { "count": { "$gt": 1 } } },
        ];
        let groups = self.database.aggregate(collection, stages).await?;
        Ok(groups.iter().filter_map(|group| key::decode(group.as_bytes())?.remove("_id")).collect())
    }
}

async fn update_unedited<'a>(
    checker: &Checker<'_>,
    sender: &Sender<'_>,
    pending: Vec<Pending<'a>>,
    marked: &mut MarkOutcome<'a>,
) -> Result<()> {
    // A document with a version is read again only if its update may have missed.
    let needs_check = |item: &Pending| Fingerprint::of(item.raw_key).is_some();
    let (mut pending, direct): (Vec<_>, Vec<_>) = pending.into_iter().partition(needs_check);
    let direct = direct.into_iter().map(|pending| Candidate { pending, content: None });
    let missed = sender.send(direct.collect(), marked).await?;
    pending.extend(missed.into_iter().filter(|item| checker.can_check(item)));

    for _ in 0..ATTEMPTS {
        let mut checking = checker.check(std::mem::take(&mut pending)).await?;
        while let Some(findings) = checking.next().await? {
            let mut candidates = Vec::new();
            for (item, finding) in findings {
                match finding {
                    Finding::Unchanged(content) => {
                        candidates.push(Candidate { pending: item, content })
                    }
                    Finding::Edited => marked.edited.push(item.raw_key),
                    Finding::Marked => {}
                }
            }
            pending.extend(sender.send(candidates, marked).await?);
        }
    }
    marked.edited.extend(pending.into_iter().map(|item| item.raw_key));
    Ok(())
}

/// Whether a key may lack part of the shard key.
fn is_partial(key: &Document, identity: &Identity) -> bool {
    match identity {
        Identity::Key(paths) => paths.iter().any(|path| !key.contains_key(path)),
        Identity::UnknownShardKey => true,
        Identity::None => false,
    }
}

fn is_unconfirmed(problem: &Problem) -> bool {
    problem.details().get("reason").is_some_and(|reason| reason == "write_concern")
}
