//! The post-collect update, on exactly the documents that some keys name, and only while each holds
//! what was handed over.
//!
//! A key with a version is its own condition. For a key with a fingerprint, the document is read
//! again and compared. The update then has that very content for its condition, so that no edit can
//! come between the two.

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
use crate::{Identity, ReadSession, Target};

/// How often a document is read again while changes that are no edit keep it from its update.
const ATTEMPTS: usize = 4;

/// The documents that were not marked, by their keys. Any other is marked, or is gone.
#[derive(Default)]
pub struct Marked<'a> {
    pub refused: Vec<(&'a [u8], Problem)>,
    pub edited: Vec<&'a [u8]>,
}

impl ReadSession {
    pub async fn mark<'a>(&self, marks: &'a Marks, fence: &Fence) -> Result<Marked<'a>> {
        let update = Update::parse(&marks.update)?;
        let identity = self.layout(&marks.collection).await?.identity;
        let mut marked = Marked::default();
        let pending = self.nameable(marks, &identity, &mut marked).await?;
        let server = self.database.server().await?;
        let uses_majority = self.uses_majority(&server);
        let concern = match self.concern {
            _ if uses_majority => Some(self.database.majority_concern()),
            // The job has chosen to go on without a majority.
            ReadConcern::Local => Some(self.database.asked_concern()),
            ReadConcern::Majority => None,
        };
        let sender = Sender {
            database: &self.database,
            target: Target { concern, ..Target::new(&marks.collection) },
            update: &update,
            fence,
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

    /// The keys of those documents that have been edited since they were read.
    pub async fn edited<'a>(&self, marks: &'a Marks) -> Result<Vec<&'a [u8]>> {
        let update = Update::parse(&marks.update)?;
        let checker = Checker::new(&self.database, marks, &update);
        let pending = marks.keys().filter_map(Pending::new).filter(|own| checker.can_tell(own));
        let mut checking = checker.check(pending.collect()).await?;
        let mut edited = Vec::new();
        while let Some(findings) = checking.next().await? {
            let found = findings.into_iter().filter(|(_, own)| matches!(own, Finding::Edited));
            edited.extend(found.map(|(pending, _)| pending.written));
        }
        Ok(edited)
    }

    /// Refuses the keys that no update can hold, and those that would name several documents.
    async fn nameable<'a>(
        &self,
        marks: &'a Marks,
        identity: &Identity,
        marked: &mut Marked<'a>,
    ) -> Result<Vec<Pending<'a>>> {
        let mut pending = Vec::new();
        for key in marks.keys() {
            match Pending::new(key) {
                Some(own) => pending.push(own),
                None => marked.refused.push((key, problem!("document_invalid-key"))),
            }
        }
        let vague_id =
            |own: &Pending| own.key.get("_id").filter(|_| is_vague(&own.key, identity)).cloned();
        let vague_ids = pending.iter().filter_map(vague_id).collect();
        let repeated = self.repeated_ids(&marks.collection, vague_ids).await?;
        let ambiguous =
            pending.extract_if(.., |own| vague_id(own).is_some_and(|id| repeated.contains(&id)));
        marked
            .refused
            .extend(ambiguous.map(|own| (own.written, problem!("shard_key_needed-mark"))));
        Ok(pending)
    }

    /// Those of the `_id`s that more than one document has.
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
    marked: &mut Marked<'a>,
) -> Result<()> {
    // A document with a version is looked at only if the update has missed one.
    let needs_check = |own: &Pending| Fingerprint::of(own.written).is_some();
    let (mut pending, direct): (Vec<_>, Vec<_>) = pending.into_iter().partition(needs_check);
    let direct = direct.into_iter().map(|pending| Candidate { pending, content: None });
    let missed = sender.send(direct.collect(), marked).await?;
    pending.extend(missed.into_iter().filter(|own| checker.can_tell(own)));

    for _ in 0..ATTEMPTS {
        let mut checking = checker.check(std::mem::take(&mut pending)).await?;
        while let Some(findings) = checking.next().await? {
            let mut candidates = Vec::new();
            for (own, finding) in findings {
                match finding {
                    Finding::Unchanged(content) => {
                        candidates.push(Candidate { pending: own, content })
                    }
                    Finding::Edited => marked.edited.push(own.written),
                    Finding::Marked => {}
                }
            }
            pending.extend(sender.send(candidates, marked).await?);
        }
    }
    marked.edited.extend(pending.into_iter().map(|own| own.written));
    Ok(())
}

/// Whether a key may lack part of the shard key.
fn is_vague(key: &Document, identity: &Identity) -> bool {
    match identity {
        Identity::Key(paths) => paths.iter().any(|path| !key.contains_key(path)),
        Identity::UnknownShardKey => true,
        Identity::None => false,
    }
}

fn is_unconfirmed(problem: &Problem) -> bool {
    problem.details().get("reason").is_some_and(|reason| reason == "write_concern")
}
