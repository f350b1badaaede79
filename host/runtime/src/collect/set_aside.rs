//! The documents that one run sets aside, and those of earlier runs that it is done with.

use std::collections::HashSet;

use bson::Document;
use eclusa_guard::shared::key;

use super::keeps_state;
use crate::application::{Host, Job};
use crate::extended_json::show_key;
use crate::problem::{Problem, Result};
use crate::store::{MOST_SET_ASIDE, SetAsideChange, SetAsideRow, Slot, too_many};

/// The recalled documents that one run takes, so that one query can name them.
const RECALLED_AT_ONCE: usize = 1000;

#[derive(Default)]
pub(super) struct SetAsides {
    /// What the next commit does.
    change: SetAsideChange,
    /// The names of the rows that the run has added.
    met: HashSet<String>,
    /// The key and the problem of the first.
    first: Option<(Vec<u8>, Problem)>,
    pub(super) committed: u64,
    has_recalled: bool,
}

impl SetAsides {
    /// Also gives the keys that a job which marks must leave out of its queries.
    pub(super) async fn open(host: &Host, job: &Job, slot: &Slot) -> Result<(Self, Vec<Document>)> {
        let mut own = Self::default();
        if keeps_state(job) && job.config.routing.post_collect.is_none() {
            return Ok((own, Vec::new()));
        }
        let (_, mut rows) = host.store.set_aside(&slot.job, MOST_SET_ASIDE).await?;
        if keeps_state(job) {
            rows.retain(|row| row.collection == job.config.collection && !row.recalled);
            return Ok((own, rows.iter().filter_map(|row| key::decode(&row.key)).collect()));
        }
        // A plain query meets all its documents again, so this run's take the place of the last's.
        rows.retain(|row| row.is_of(slot));
        own.change.removed = rows;
        Ok((own, Vec::new()))
    }

    pub(super) fn add(&mut self, slot: &Slot, row: SetAsideRow) -> Result<()> {
        self.first.get_or_insert_with(|| (row.key.clone(), row.problem.clone()));
        if self.met.insert(row.name()) {
            self.change.added.push(row);
        }
        if self.met.len() > MOST_SET_ASIDE { Err(too_many(&slot.job)) } else { Ok(()) }
    }

    /// The key and the note of those that the operator wants again, and whether more are waiting.
    pub(super) async fn recall(
        &mut self,
        host: &Host,
        job: &Job,
        slot: &Slot,
    ) -> Result<(Vec<(Vec<u8>, Vec<u8>)>, bool)> {
        if std::mem::replace(&mut self.has_recalled, true) {
            return Ok((Vec::new(), false));
        }
        let mut rows =
            host.store.recalled(slot, &job.config.collection, RECALLED_AT_ONCE + 1).await?;
        let has_more = rows.len() > RECALLED_AT_ONCE;
        rows.truncate(RECALLED_AT_ONCE);
        let recalled = rows.iter().map(|row| (row.key.clone(), row.note.clone())).collect();
        self.change.removed.extend(rows);
        Ok((recalled, has_more))
    }

    pub(super) fn take(&mut self) -> SetAsideChange {
        std::mem::take(&mut self.change)
    }

    pub(super) fn first_problem(&self) -> Option<Problem> {
        self.first.as_ref().map(|(_, problem)| problem.clone())
    }

    /// Tells of those that were committed.
    pub(super) fn warning(self, slot: &Slot) -> Option<Problem> {
        let (key, problem) = self.first.filter(|_| self.committed > 0)?;
        let facts = vec![
            ("job", slot.job.to_string()),
            ("count", self.committed.to_string()),
            ("key", show_key(&key).to_string()),
        ];
        Some(problem.within("document_set_aside-some", facts))
    }
}
