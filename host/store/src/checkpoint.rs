//! Checkpoints, and the commit that moves one together with its messages.

mod parameters;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use bson::{Bson, DateTime};
use eclusa_core::keyed_state::{StateChange, StepChanges};
use eclusa_core::lineage::Lineage;
use eclusa_core::marks::Marks;
use eclusa_core::{Fence, JobId, JobName, Result, Role, problem};
use jiff::Timestamp;
pub use parameters::CheckpointMove;
use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::chunk::Chunk;
use crate::header::Header;
use crate::ledger::{self, Load};
use crate::records::{Record, Tx, Walk};
use crate::state::State;
use crate::step_state::{self, StateOwner};
use crate::{
    ApplicationRow, AuditEvent, CheckpointStore, Entry, JobRevision, Queue, Request,
    SetAsideChange, Span, Spool, Waiting, digest, edited, health, identity, job_prefix, marks, now,
    time, waiting,
};
use eclusa_keyspace::{Durability, Order};

/// The `parameters` of the default row, which applies to parameter sets without their own row.
const ALL: &str = "*";

/// The `parameters` of a job that has no parameters.
const NONE: &str = "{}";

/// The approximate size of a record. Sizes are rounded up to this unit, so they seldom change.
const SIZE_UNIT: u64 = 1024;

/// A collector, with one set of parameter values.
#[derive(Clone, Debug, PartialEq)]
pub struct CheckpointId {
    pub job: JobId,
    /// A JSON object with sorted keys.
    pub parameters: String,
}

impl CheckpointId {
    pub(crate) fn key(&self) -> String {
        key(&self.job, &self.parameters)
    }
}

fn key(job: &impl Display, parameters: &str) -> String {
    format!("{job} {}", digest(parameters))
}

#[derive(Clone, Debug, Default)]
pub struct CheckpointState {
    pub parameters: String,
    /// A commit must find this unchanged.
    pub revision: i64,
    /// With `None`, the checkpoint is accepted for the job's current source.
    pub binding: Option<SourceBinding>,
    pub lineage: Lineage,
    /// The format and the state.
    pub checkpoint: Option<(u32, Vec<u8>)>,
    /// The size of the keyed state.
    pub keyed_bytes: u64,
    /// Where a run without a checkpoint begins.
    pub start: Option<Bson>,
    pub updated_at: Timestamp,
}

/// The data that a checkpoint is a position in. The checkpoint is not valid for other data.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceBinding {
    /// The server, the database, the collection and the plugin.
    pub source: String,
    /// What the plugin says it follows in that source.
    pub scope: String,
}

/// All that one commit makes durable.
pub struct Commit {
    pub job: JobRevision,
    pub checkpoint_id: CheckpointId,
    /// The revision that the run read, if it keeps state.
    pub revision: Option<i64>,
    /// The new checkpoint: its source binding, format and state.
    pub checkpoint: Option<(SourceBinding, u32, Vec<u8>)>,
    pub lineage: Lineage,
    pub state: StateChange,
    /// The changes to the state of the collector's transformers.
    pub step_changes: StepChanges,
    /// The keys of the edited documents that the run has read again.
    pub recollected: Vec<Vec<u8>>,
    /// The name and the version of the plugin that made the checkpoint.
    pub author: (String, Version),
    /// The marks that are owed at once, and the marks that wait for delivery.
    pub marks: Vec<Marks>,
    pub waiting: Vec<Waiting>,
    pub set_aside: SetAsideChange,
    /// The messages that were spooled earlier, and the messages that are still in memory.
    pub spool: Spool,
    pub entries: Vec<Entry>,
    /// The queues that get the messages. The commit fails if one is full.
    pub queues: Vec<Queue>,
    pub quota: u64,
    pub request: Option<(Request, Vec<Span>)>,
    /// The start time of a scheduled run, and its message count so far. Set when only the tick
    /// prevents the same documents from being collected again.
    pub tick: Option<(Timestamp, u64)>,
}

/// Checks that a new plugin version can read a collector's checkpoints.
#[derive(Debug)]
pub struct FormatCheck {
    pub job: JobId,
    pub name: JobName,
    /// The checkpoint formats that the version reads.
    pub formats: Vec<u32>,
    /// Whether a checkpoint in another format may go back to the state kept for a rollback.
    pub may_rewind: bool,
}

/// A stored checkpoint. Each of its states is a separate blob, named by its format.
#[derive(Default, Serialize, Deserialize)]
struct Row {
    job: String,
    parameters: String,
    revision: i64,
    /// The source and the scope.
    #[serde(rename = "meaning")]
    binding: Option<(String, String)>,
    #[serde(default)]
    lineage: Lineage,
    #[serde(default)]
    keyed_bytes: u64,
    format: Option<u32>,
    /// The format before the last format change. Its last state is kept for a rollback.
    former_format: Option<u32>,
    /// A start at a date.
    start: Option<i64>,
    /// A start at any other value, in canonical Extended JSON.
    #[serde(default)]
    start_value: Option<Value>,
    updated_at: i64,
    /// This row's part of its job's [`Sizes`].
    #[serde(default)]
    bytes: u64,
}

/// The approximate size of each job's checkpoints for parameter values. Callers can create any
/// number of them and none may be dropped, so they count towards the outbox's quota.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Sizes(BTreeMap<String, u64>);

impl Record for Sizes {
    const KIND: &str = "checkpoints";
}

impl Sizes {
    pub(crate) fn load(tx: &Tx) -> Result<Self> {
        tx.get_or_default("")
    }

    pub(crate) fn total(&self) -> u64 {
        self.0.values().sum()
    }
}

impl Record for Row {
    const KIND: &str = "checkpoint";

    fn lists(&self) -> Vec<(String, i64)> {
        let is_shown = self.format.is_some() || self.start().is_some();
        Vec::from_iter(is_shown.then(|| (self.job.clone(), self.updated_at)))
    }
}

impl Row {
    /// Returns the row for these parameters, and the revision of the default row.
    fn of(tx: &Tx, job: &JobId, parameters: &str) -> Result<(Self, i64)> {
        let find = |parameters: &str, start| {
            let job = job.to_string();
            let parameters = parameters.to_owned();
            let mut new = Self { job, parameters, ..Self::default() };
            new.set_start(start);
            Ok(tx.get(&new.key())?.unwrap_or(new))
        };
        let all: Result<Self> = find(ALL, None);
        all.and_then(|all| Ok((find(parameters, all.start())?, all.revision)))
    }

    fn start(&self) -> Option<Bson> {
        let date = self.start.map(|millis| DateTime::from_millis(millis).into());
        date.or_else(|| self.start_value.clone()?.try_into().ok())
    }

    fn set_start(&mut self, start: Option<Bson>) {
        (self.start, self.start_value) = match start {
            Some(Bson::DateTime(date)) => (Some(date.timestamp_millis()), None),
            other => (None, other.map(Bson::into_canonical_extjson)),
        };
    }

    fn set_binding(&mut self, binding: Option<&SourceBinding>) {
        self.binding = binding.cloned().map(|SourceBinding { source, scope }| (source, scope));
    }

    fn all_of(tx: &Tx, job: &JobId) -> Result<Vec<Self>> {
        tx.all(&job_prefix(job))
    }

    /// Makes any two transactions that call this conflict, even if they share no other record.
    fn force_conflict(tx: &Tx, job: &JobId) -> Result<()> {
        let (all, _) = Self::of(tx, job, ALL)?;
        tx.put(&all.key(), &all)
    }

    /// Saves the row with a higher revision, so that a run which read it earlier fails to commit.
    fn save(mut self, tx: &Tx) -> Result<()> {
        self.revision += 1;
        self.updated_at = now();
        tx.put(&self.key(), &self)
    }

    fn set_bytes(&mut self, tx: &Tx, bytes: u64) -> Result<()> {
        let old = std::mem::replace(&mut self.bytes, bytes);
        if old == bytes {
            return Ok(());
        }
        let Sizes(mut sizes) = Sizes::load(tx)?;
        let job_bytes = sizes.entry(self.job.clone()).or_default();
        *job_bytes = (*job_bytes + bytes).saturating_sub(old);
        sizes.retain(|_, bytes| *bytes > 0);
        tx.put("", &Sizes(sizes))
    }

    fn set_formats(&mut self, tx: &Tx, format: Option<u32>, former: Option<u32>) {
        let old = [self.format, self.former_format].into_iter();
        for dropped in old.filter(|old| ![format, former].contains(old)).flatten() {
            tx.set_blob(&self.blob(dropped), None);
        }
        self.format = format;
        self.former_format = former;
    }

    /// Removes the row's states, and everything that runs committed with them.
    fn clear(&mut self, tx: &Tx) -> Result<()> {
        self.set_formats(tx, None, None);
        self.lineage = Lineage::default();
        if std::mem::take(&mut self.keyed_bytes) > 0 {
            State::of(tx, &self.key()).clear()?;
        }
        edited::forget(tx, &self.key())?;
        self.set_bytes(tx, 0)
    }

    fn load(self, tx: &Tx) -> Result<CheckpointState> {
        let state = self.format.map(|format| tx.needed_blob(&self.blob(format))).transpose()?;
        Ok(CheckpointState {
            start: self.start(),
            parameters: self.parameters,
            revision: self.revision,
            binding: self.binding.map(|(source, scope)| SourceBinding { source, scope }),
            lineage: self.lineage,
            checkpoint: self.format.zip(state),
            keyed_bytes: self.keyed_bytes,
            updated_at: time(self.updated_at),
        })
    }

    fn key(&self) -> String {
        key(&self.job, &self.parameters)
    }

    fn blob(&self, format: u32) -> String {
        format!("checkpoint {} {format}", self.key())
    }
}

impl CheckpointStore {
    /// Reads a checkpoint. Fails if the store is not writable, so that the run hands nothing over.
    pub async fn get(&self, checkpoint_id: &CheckpointId) -> Result<CheckpointState> {
        let CheckpointId { job, parameters } = checkpoint_id.clone();
        self.read(move |tx| {
            Header::expect_writable(tx)?;
            let (row, shared) = Row::of(tx, &job, &parameters)?;
            Ok(CheckpointState { revision: row.revision + shared, ..row.load(tx)? })
        })
        .await
    }

    /// Returns the first of `ids` that has its own checkpoint or start.
    pub async fn first_known(&self, ids: Vec<CheckpointId>) -> Result<Option<CheckpointId>> {
        self.read(move |tx| {
            for id in &ids {
                if tx.get::<Row>(&id.key())?.is_some() {
                    return Ok(Some(id.clone()));
                }
            }
            Ok(None)
        })
        .await
    }

    /// Returns up to `most` checkpoints, the most recently updated first.
    pub async fn latest(&self, job: &JobId, most: usize) -> Result<Vec<CheckpointState>> {
        let job = job.clone();
        self.read(move |tx| latest(tx, &job, most)).await
    }

    /// Returns each format of a job's checkpoints, paired with the format kept for a rollback.
    pub async fn formats(&self, job: &JobId) -> Result<BTreeSet<(u32, Option<u32>)>> {
        let job = job.clone();
        let rows = self.read(move |tx| Row::all_of(tx, &job)).await?.into_iter();
        Ok(rows.filter_map(|row| Some((row.format?, row.former_format))).collect())
    }

    /// The sets of parameter values that have a checkpoint.
    pub async fn ids(&self, job: &JobId) -> Result<Vec<CheckpointId>> {
        let owned = job.clone();
        let rows = self.read(move |tx| Row::all_of(tx, &owned)).await?.into_iter();
        let id = |row: Row| CheckpointId { job: job.clone(), parameters: row.parameters };
        Ok(rows.filter(|row| row.format.is_some()).map(id).collect())
    }

    pub async fn commit(&self, commit: Commit) -> Result<()> {
        let fence = commit.spool.fence.clone();
        self.write_under(&fence, Durability::Synced, move |tx| commit.apply(tx)).await
    }

    /// Drops the checkpoint of one set of parameter values, or of all. A run in flight then fails
    /// to commit.
    pub async fn reset(
        &self,
        job: &JobId,
        parameters: Option<String>,
        start: Option<Bson>,
        audit_event: AuditEvent,
    ) -> Result<()> {
        let job = job.clone();
        self.write_audited(audit_event, &Fence::NONE, move |tx| {
            health::invalidate(tx, &job)?;
            let queue = Queue { role: Role::Collector, id: job.clone() };
            step_state::forget(tx, &queue, parameters.as_deref())?;
            let mut rows = vec![Row::of(tx, &job, parameters.as_deref().unwrap_or(ALL))?.0];
            if parameters.is_none() {
                let all = Row::all_of(tx, &job)?;
                rows.extend(all.into_iter().filter(|row| row.parameters != ALL));
            }
            rows.into_iter().try_for_each(|mut row| {
                row.set_binding(None);
                row.clear(tx)?;
                row.set_start(start.clone());
                row.save(tx)
            })
        })
        .await
    }

    /// Binds a checkpoint that has no source binding yet.
    pub async fn set_binding(&self, id: CheckpointId, binding: SourceBinding) -> Result<()> {
        self.write(Durability::Synced, move |tx| set_binding(tx, &id, Some(&binding))).await
    }

    /// Binds a job's checkpoints to a new source, and keeps their positions.
    pub async fn keep(
        &self,
        bindings: Vec<(CheckpointId, Option<SourceBinding>)>,
        audit_event: AuditEvent,
    ) -> Result<()> {
        self.write_audited(audit_event, &Fence::NONE, move |tx| {
            bindings.iter().try_for_each(|(checkpoint_id, binding)| {
                health::invalidate(tx, &checkpoint_id.job)?;
                set_binding(tx, checkpoint_id, binding.as_ref())
            })
        })
        .await
    }
}

pub(crate) fn latest(tx: &Tx, job: &JobId, most: usize) -> Result<Vec<CheckpointState>> {
    let rows = tx.list::<Row>(&job.to_string(), Order::Descending).records();
    rows.take(most).map(|row| row?.load(tx)).collect()
}

fn set_binding(tx: &Tx, id: &CheckpointId, binding: Option<&SourceBinding>) -> Result<()> {
    let (mut row, _) = Row::of(tx, &id.job, &id.parameters)?;
    row.set_binding(binding);
    row.lineage = Lineage::default();
    tx.put(&row.key(), &row)
}

impl Commit {
    pub fn has_only_checkpoint(&self) -> bool {
        self.spool.count == 0
            && self.entries.is_empty()
            && self.state.is_empty()
            && self.step_changes.is_empty()
            && self.recollected.is_empty()
            && self.marks.is_empty()
            && self.waiting.is_empty()
            && self.set_aside.is_empty()
    }

    fn apply(&self, tx: &Tx) -> Result<()> {
        let job = &self.checkpoint_id.job;
        match self.marks.is_empty() && self.waiting.is_empty() {
            true => self.job.expect_active(tx)?,
            // A deletion removes the job's marks, and must not miss these.
            false => self.job.force_conflict(tx)?,
        }
        for queue in &self.queues {
            Load::of(tx, queue, 0, self.quota)?.admit(tx, queue, 0, self.quota)?;
        }
        Entry::expect_space(tx, &self.entries)?;
        if !(self.move_checkpoint(tx)? && self.spool.publish(tx)?) {
            return Err(problem!("job_busy-moved", job = self.job.name));
        }
        self.entries.iter().try_for_each(|entry| Chunk::new(tx, entry).publish(tx))?;
        self.marks.iter().try_for_each(|marks| marks::insert(tx, job, marks, None))?;
        self.waiting.iter().try_for_each(|marks| waiting::insert(tx, job, marks))?;
        self.set_aside.apply(tx, &self.job)?;
        self.recollected.iter().try_for_each(|key| edited::remove(tx, &self.checkpoint_id, key))?;
        self.tick.iter().try_for_each(|(at, count)| health::tick(tx, job, *at, *count))?;
        self.request.iter().try_for_each(|(request, spans)| request.remember(tx, spans, true))
    }

    /// Returns false if the checkpoint has changed since the run read it.
    fn move_checkpoint(&self, tx: &Tx) -> Result<bool> {
        let Some(expected) = self.revision else { return Ok(true) };
        let CheckpointId { job, parameters } = &self.checkpoint_id;
        let (mut row, shared) = Row::of(tx, job, parameters)?;
        if row.revision + shared != expected {
            return Ok(false);
        }
        let format = self.checkpoint.as_ref().map(|(_, format, _)| *format);
        let new_format = format.filter(|format| row.format != Some(*format));
        new_format.iter().try_for_each(|format| self.expect_readable(tx, *format))?;
        // Force a conflict: a reset or a deletion cannot see a new row, and a swap only reads rows.
        if row.revision == 0 || new_format.is_some() {
            Row::force_conflict(tx, job)?;
            self.job.force_conflict(tx)?;
        }
        if let Some((binding, format, state)) = &self.checkpoint {
            self.count_size(tx, &mut row, state)?;
            let former = row.format.filter(|old| old != format).or(row.former_format);
            row.set_formats(tx, Some(*format), former);
            row.set_binding(Some(binding));
            row.lineage = self.lineage.clone();
            row.set_start(None);
            tx.set_blob(&row.blob(*format), Some(state));
        }
        if !self.state.is_empty() {
            let state = State::of(tx, &row.key());
            row.keyed_bytes = state.apply(&self.state, row.keyed_bytes, &self.job.name)?;
        }
        let parameters = self.checkpoint_id.parameters.clone();
        let owner = StateOwner { queue: self.job.queue.clone(), parameters };
        step_state::apply(tx, &owner, &self.step_changes)?;
        row.save(tx).map(|()| true)
    }

    /// Counts the row towards the quota. A full outbox refuses only new checkpoints.
    fn count_size(&self, tx: &Tx, row: &mut Row, state: &[u8]) -> Result<()> {
        if row.parameters == NONE {
            return Ok(());
        }
        if row.format.is_none() {
            let job_bytes = Sizes::load(tx)?.0.remove(&row.job).unwrap_or(0);
            if !ledger::is_exempt(job_bytes, self.quota) && ledger::total(tx)? >= self.quota {
                let limit = bytesize::ByteSize(self.quota);
                return Err(problem!(
                    "outbox_full-checkpoints",
                    job = self.job.name,
                    limit = limit
                ));
            }
            tx.expect_space(state.len() as u64)?;
        }
        let bytes = (row.parameters.len() + state.len()) as u64 + SIZE_UNIT;
        row.set_bytes(tx, bytes.next_multiple_of(SIZE_UNIT))
    }

    /// Fails if the plugin was swapped during the run, and the new version cannot read `format`.
    fn expect_readable(&self, tx: &Tx, format: u32) -> Result<()> {
        let (plugin, version) = &self.author;
        let name = identity::name(tx, &self.job.queue)?;
        let application = tx.get::<ApplicationRow>(&name.application)?;
        match application.as_ref().and_then(|row| row.pins.get(plugin)) {
            Some(pin) if pin.version != *version && !pin.formats.contains(&format) => {
                Err(problem!("job_busy-swapped", job = name))
            }
            _ => Ok(()),
        }
    }
}

impl FormatCheck {
    /// Checks the formats again, since a run may have committed another after the swap's check.
    pub(crate) fn enforce(&self, tx: &Tx) -> Result<()> {
        Row::force_conflict(tx, &self.job)?;
        let reads = |format: u32| self.formats.contains(&format);
        let mut rows = Row::all_of(tx, &self.job)?;
        rows.retain(|row| row.format.is_some_and(|format| !reads(format)));
        rows.into_iter().try_for_each(|mut row| {
            if !(self.may_rewind && row.former_format.is_some_and(reads)) {
                return Err(problem!("job_busy-format", job = self.name));
            }
            row.set_formats(tx, row.former_format, None);
            row.save(tx)
        })
    }
}

/// The job of each checkpoint.
pub(crate) fn jobs(tx: &Tx) -> Result<Vec<JobId>> {
    tx.under::<Row>("").records().map(|row| Ok(row?.job.into())).collect()
}

pub(crate) fn forget(tx: &Tx, job: &JobId) -> Result<()> {
    let prefix = job_prefix(job);
    edited::forget(tx, &prefix)?;
    tx.under::<Row>(&prefix).try_for_each(|found| {
        let (key, mut row) = found?;
        row.clear(tx)?;
        tx.remove::<Row>(&key)
    })
}
