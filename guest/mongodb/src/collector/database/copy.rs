//! Hands over the stored documents of each collection that is being copied.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use eclusa_bson::raw;
use eclusa_guard::range::{self, Bound};
use eclusa_sdk::Problem;
use eclusa_sdk::bson::{Document, doc};

use super::catalog::{self, Entry};
use super::ledger::Stage;
use super::{Mirroring, entry};
use crate::collector::entry::Id;
use crate::collector::pager::{self, Pager};
use crate::collector::query::ALL;

/// How long a run copies before it follows the stream. Each run costs several round trips.
const COPY_TIME: Duration = Duration::from_secs(5);

/// The collections whose details are fetched at once.
const GROUP: usize = 48;

/// What a run may still copy.
struct Budget {
    until: Instant,
    bytes: i64,
    /// Spans the collections, so that small ones share a commit.
    pager: Pager,
}

impl Budget {
    fn is_spent(&self) -> bool {
        self.bytes <= 0 || Instant::now() > self.until
    }
}

impl Mirroring<'_> {
    pub(super) fn copy(&mut self, room: i64) -> Result<(), Problem> {
        let mut budget =
            Budget { until: Instant::now() + COPY_TIME, bytes: room, pager: Pager::default() };
        let all = self.ledger.all()?.clone().into_iter();
        let waiting =
            Vec::from_iter(all.filter(|(_, it)| matches!(it.stage, Stage::Copying { .. })));
        'groups: for group in waiting.chunks(GROUP) {
            let entries = self.describe(group.iter().map(|(name, _)| name))?;
            for (name, tracked) in group {
                let (Some(entry), Stage::Copying { after, prunes }) =
                    (entries.get(name).filter(|entry| entry.id == tracked.id), &tracked.stage)
                else {
                    self.needs_listing = true;
                    break 'groups;
                };
                let after = after.clone().map(Id);
                let is_done = match tracked.is_capped {
                    true => self.copy_capped(entry, after, *prunes, &mut budget)?,
                    false => self.copy_by_id(entry, after, *prunes, &mut budget)?,
                };
                if is_done {
                    self.messages.define(entry, true)?;
                    self.ledger.set(name, Some(entry.tracked(Stage::Following)));
                }
                if !is_done || budget.is_spent() {
                    break 'groups;
                }
                if budget.pager.end_if_full() {
                    self.commit()?;
                }
            }
        }
        self.commit()
    }

    fn describe<'n>(
        &mut self,
        names: impl Iterator<Item = &'n String>,
    ) -> Result<BTreeMap<String, Entry>, Problem> {
        let (known, names): (Vec<_>, Vec<_>) =
            names.partition(|name| self.described.contains_key(*name));
        let mut entries =
            BTreeMap::from_iter(known.iter().filter_map(|name| self.described.remove_entry(*name)));
        if !names.is_empty() {
            entries
                .extend(catalog::entries(self.reader, &doc! { "names": names, "details": true })?);
        }
        Ok(entries)
    }

    /// Returns whether the collection is done.
    fn copy_by_id(
        &mut self,
        of: &Entry,
        after: Option<Id>,
        prunes: bool,
        budget: &mut Budget,
    ) -> Result<bool, Problem> {
        let mut after = after.as_ref().and_then(pager::bound);
        let query = doc! { "filter": range::between(after.as_ref(), None), "sort": { "_id": 1 } };
        let cursor = self.reader.find(&of.name, &unlimited(query))?;
        // Pruning by another collection of the same name would empty the copy.
        if prunes && entry(self.reader, &of.name, false)?.is_none_or(|now| now.id != of.id) {
            self.needs_listing = true;
            return Ok(false);
        }
        // A pruning goes before its documents, which may need the keys that it frees.
        let mut held = Vec::new();
        let mut end_page = |run: &mut Self, held: &mut Vec<Vec<u8>>, last: Option<&Bound>| {
            if prunes {
                run.messages.prune(
                    &of.name,
                    std::mem::replace(&mut after, last.cloned()).as_ref(),
                    last,
                    held,
                )?;
            }
            held.drain(..).try_for_each(|document| run.messages.copy(of, &document))
        };
        while let Some(batch) = cursor.next_batch()? {
            for document in batch.documents().map(|(document, _)| document.as_bytes()) {
                if let Some(last) = budget.pager.before(document) {
                    end_page(self, &mut held, Some(&last))?;
                    self.commit_page(of, doc! { "_id": last.id() }.to_vec()?, prunes)?;
                    if budget.is_spent() {
                        return Ok(false);
                    }
                }
                match prunes {
                    true => held.push(document.to_vec()),
                    false => self.messages.copy(of, document)?,
                }
                self.count(document, budget);
            }
        }
        end_page(self, &mut held, None).map(|()| true)
    }

    /// The copy must get the documents in their natural order, or it would evict others than the source
    /// does. No query starts in that order at a given document, so a later run skips to it.
    fn copy_capped(
        &mut self,
        of: &Entry,
        mut after: Option<Id>,
        prunes: bool,
        budget: &mut Budget,
    ) -> Result<bool, Problem> {
        let cursor = self.reader.find(&of.name, &unlimited(doc! {}))?;
        while let Some(batch) = cursor.next_batch()? {
            for document in batch.documents().map(|(document, _)| document.as_bytes()) {
                if let Some(Id(last)) = &after {
                    after = after
                        .clone()
                        .filter(|_| raw::field(last, "_id") != raw::field(document, "_id"));
                    continue;
                }
                if let Some(last) = budget.pager.before(document) {
                    self.commit_page(of, doc! { "_id": last.id() }.to_vec()?, prunes)?;
                    if budget.bytes <= 0 {
                        return Ok(false);
                    }
                }
                self.messages.copy(of, document)?;
                self.count(document, budget);
            }
        }
        // The source has evicted that document, so all that it now holds is newer.
        if after.is_some() { self.copy_capped(of, None, prunes, budget) } else { Ok(true) }
    }

    fn commit_page(&mut self, of: &Entry, last: Vec<u8>, prunes: bool) -> Result<(), Problem> {
        self.ledger.set_stage(&of.name, Stage::Copying { after: Some(last), prunes });
        self.commit()
    }

    fn count(&mut self, document: &[u8], budget: &mut Budget) {
        self.progress.copied += 1;
        budget.bytes -= document.len() as i64;
    }
}

/// A query with no limit would time out after a few minutes.
pub(super) fn unlimited(mut query: Document) -> Document {
    query.insert("limit", ALL as i64);
    query
}
