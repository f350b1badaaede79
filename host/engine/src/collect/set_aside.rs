//! The documents that one run sets aside, and those of earlier runs that it is done with.

use std::collections::HashSet;

use bson::{Document, rawdoc};
use eclusa_core::extended_json::show_key;
use eclusa_core::{Problem, Result};
use eclusa_guard::key;
use eclusa_sandbox::is_intended;
use eclusa_store::{CheckpointId, MOST_SET_ASIDE, SetAsideChange, SetAsideRow, too_many};

use super::keeps_state;
use crate::application::{Host, Job};

/// The recalled documents that one run takes, so that one query can name them.
const RECALLED_AT_ONCE: usize = 1000;

#[derive(Default)]
pub(super) struct SetAsides {
    /// What the next commit does.
    change: SetAsideChange,
    /// The keys of the edited documents that it is done with.
    recollected: Vec<Vec<u8>>,
    /// The names of the rows that the run has added.
    met: HashSet<String>,
    /// The key and the problem of the first.
    first: Option<(Vec<u8>, Problem)>,
    pub(super) committed: u64,
    has_recalled: bool,
}

impl SetAsides {
    /// Also gives the keys that a job which marks must leave out of its queries.
    pub(super) async fn open(
        host: &Host,
        job: &Job,
        checkpoint_id: &CheckpointId,
    ) -> Result<(Self, Vec<Document>)> {
        let mut own = Self::default();
        if keeps_state(job) && job.config.routing.post_collect.is_none() {
            return Ok((own, Vec::new()));
        }
        let (_, mut rows) =
            host.store.checkpoints.set_aside(&checkpoint_id.job, MOST_SET_ASIDE).await?;
        if keeps_state(job) {
            rows.retain(|row| row.collection == job.config.collection && !row.recalled);
            return Ok((own, rows.iter().filter_map(|row| key::decode(&row.key)).collect()));
        }
        // A plain query meets all its documents again, so this run's take the place of the last's.
        rows.retain(|row| row.is_of(checkpoint_id));
        own.change.removed = rows;
        Ok((own, Vec::new()))
    }

    pub(super) fn add(&mut self, checkpoint_id: &CheckpointId, row: SetAsideRow) -> Result<()> {
        self.first.get_or_insert_with(|| (row.key.clone(), row.problem.clone()));
        if self.met.insert(row.name()) {
            self.change.added.push(row);
        }
        if self.met.len() > MOST_SET_ASIDE { Err(too_many(&checkpoint_id.job)) } else { Ok(()) }
    }

    /// The key and the note of those that the operator wants again or that were edited, and whether more are waiting.
    pub(super) async fn recall(
        &mut self,
        host: &Host,
        job: &Job,
        checkpoint_id: &CheckpointId,
    ) -> Result<(Vec<(Vec<u8>, Vec<u8>)>, bool)> {
        if std::mem::replace(&mut self.has_recalled, true) {
            return Ok((Vec::new(), false));
        }
        let mut rows = host
            .store
            .checkpoints
            .recalled(checkpoint_id, &job.config.collection, RECALLED_AT_ONCE + 1)
            .await?;
        let marks = job.config.routing.post_collect.is_some();
        let mut edited = if marks {
            host.store.checkpoints.edited(checkpoint_id, RECALLED_AT_ONCE + 1).await?
        } else {
            Vec::new()
        };
        let has_more = rows.len() + edited.len() > RECALLED_AT_ONCE;
        rows.truncate(RECALLED_AT_ONCE);
        edited.truncate(RECALLED_AT_ONCE - rows.len());
        let note = rawdoc! { "edited": true }.into_bytes();
        let recalled = rows.iter().map(|row| (row.key.clone(), row.note.clone()));
        let recalled =
            recalled.chain(edited.iter().map(|key| (key.clone(), note.clone()))).collect();
        self.change.removed.extend(rows);
        self.recollected = edited;
        Ok((recalled, has_more))
    }

    /// What a commit does, and the keys of the edited documents that it is done with.
    pub(super) fn take(&mut self) -> (SetAsideChange, Vec<Vec<u8>>) {
        (std::mem::take(&mut self.change), std::mem::take(&mut self.recollected))
    }

    /// Why the first was set aside, unless that was on purpose.
    pub(super) fn first_problem(&self) -> Option<Problem> {
        self.first.as_ref().map(|(_, problem)| problem.clone()).filter(|own| !is_intended(own))
    }

    /// Tells of those that were committed.
    pub(super) fn warning(self, checkpoint_id: &CheckpointId) -> Option<Problem> {
        let (key, problem) = self.first.filter(|_| self.committed > 0)?;
        let facts = vec![
            ("job", checkpoint_id.job.to_string()),
            ("count", self.committed.to_string()),
            ("key", show_key(&key).to_string()),
        ];
        Some(problem.within("document_set_aside-some", facts))
    }
}
