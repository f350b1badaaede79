//! The documents that a run sets aside, and the earlier set-aside documents that it resolves.

use std::collections::HashSet;

use bson::{Document, rawdoc};
use eclusa_core::extended_json::show_key;
use eclusa_core::{JobName, Problem, Result};
use eclusa_guard::key;
use eclusa_sandbox::is_intended;
use eclusa_store::{CheckpointId, MAX_SET_ASIDE, SetAsideChange, SetAsideRow, too_many};

use super::keeps_state;
use super::shaper::NO_COLLECTION;
use crate::application::{Host, Job};

/// The most recalled documents in one run, so that one query can list them.
const MAX_RECALLED: usize = 1000;

#[derive(Default)]
pub(super) struct SetAsides {
    change: SetAsideChange,
    /// The keys of the edited documents that the next commit has collected again.
    recollected: Vec<Vec<u8>>,
    /// The names of the rows that the run has added.
    seen: HashSet<String>,
    /// The key and the problem of the first document that was set aside.
    first: Option<(Vec<u8>, Problem)>,
    pub(super) committed: u64,
    has_recalled: bool,
}

/// The note of a document that a plugin is to collect again, and has not set aside itself.
pub(super) fn recollect_note() -> Vec<u8> {
    rawdoc! { "edited": true }.into_bytes()
}

impl SetAsides {
    /// Also returns the keys that a job with a post-collect update must exclude from its queries.
    pub(super) async fn open(
        host: &Host,
        job: &Job,
        checkpoint_id: &CheckpointId,
    ) -> Result<(Self, Vec<Document>)> {
        let mut set_asides = Self::default();
        if keeps_state(job) && !job.has_post_collect() {
            return Ok((set_asides, Vec::new()));
        }
        let (_, mut rows) =
            host.store.checkpoints.set_aside(&checkpoint_id.job, MAX_SET_ASIDE).await?;
        if keeps_state(job) {
            rows.retain(|row| row.collection == job.config.collection && !row.recalled);
            return Ok((set_asides, rows.iter().filter_map(|row| key::decode(&row.key)).collect()));
        }
        // A stateless query sees all its documents again, so this run's rows replace the old rows.
        rows.retain(|row| row.is_of(checkpoint_id));
        set_asides.change.removed = rows;
        Ok((set_asides, Vec::new()))
    }

    pub(super) fn add(&mut self, job: &JobName, row: SetAsideRow) -> Result<()> {
        self.first.get_or_insert_with(|| (row.key.clone(), row.problem.clone()));
        if self.seen.insert(row.name()) {
            self.change.added.push(row);
        }
        if self.seen.len() > MAX_SET_ASIDE { Err(too_many(job)) } else { Ok(()) }
    }

    /// The key and note of each recalled or edited document, and whether more are waiting.
    pub(super) async fn recall(
        &mut self,
        host: &Host,
        job: &Job,
        checkpoint_id: &CheckpointId,
    ) -> Result<(Vec<(Vec<u8>, Vec<u8>)>, bool)> {
        if std::mem::replace(&mut self.has_recalled, true) {
            return Ok((Vec::new(), false));
        }
        let checkpoints = &host.store.checkpoints;
        let collection = &job.config.collection;
        let mut rows = checkpoints.recalled(checkpoint_id, collection, MAX_RECALLED + 1).await?;
        let mut edited = match job.has_post_collect() {
            true => checkpoints.edited(checkpoint_id, MAX_RECALLED + 1).await?,
            false => Vec::new(),
        };
        let has_more = rows.len() + edited.len() > MAX_RECALLED;
        rows.truncate(MAX_RECALLED);
        edited.truncate(MAX_RECALLED - rows.len());
        let note = recollect_note();
        let recalled = rows.iter().map(|row| (row.key.clone(), row.note.clone()));
        let recalled =
            recalled.chain(edited.iter().map(|key| (key.clone(), note.clone()))).collect();
        self.change.removed.extend(rows);
        self.recollected = edited;
        Ok((recalled, has_more))
    }

    /// The messages that a transformer has refused, and that the operator wants again.
    pub(super) async fn recall_messages(
        &mut self,
        host: &Host,
        checkpoint_id: &CheckpointId,
    ) -> Result<Vec<SetAsideRow>> {
        let rows =
            host.store.checkpoints.recalled(checkpoint_id, NO_COLLECTION, MAX_RECALLED).await?;
        // A stateless query gives those messages again by itself.
        if !self.change.removed.is_empty() {
            return Ok(Vec::new());
        }
        self.change.removed.clone_from(&rows);
        Ok(rows)
    }

    /// Takes the changes for a commit, and the keys of the edited documents collected again.
    pub(super) fn take(&mut self) -> (SetAsideChange, Vec<Vec<u8>>) {
        (std::mem::take(&mut self.change), std::mem::take(&mut self.recollected))
    }

    pub(super) fn first_problem(&self) -> Option<Problem> {
        self.first.as_ref().map(|(_, problem)| problem.clone()).filter(|cause| !is_intended(cause))
    }

    pub(super) fn warning(self, job: &JobName) -> Option<Problem> {
        let (key, problem) = self.first.filter(|_| self.committed > 0)?;
        let facts = vec![
            ("job", job.to_string()),
            ("count", self.committed.to_string()),
            ("key", show_key(&key).to_string()),
        ];
        Some(problem.within("document_set_aside-some", facts))
    }
}
