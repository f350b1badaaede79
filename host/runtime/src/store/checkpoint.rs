//! Checkpoints, and the commit that moves one together with its messages.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use bson::{Bson, DateTime};
use jiff::Timestamp;
use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::chunk::Chunk;
use super::keyspace::{Order, Survives};
use super::ledger::{self, Load};
use super::records::{ANY_RANK, Record, Tx, Walk};
use super::state::State;
use super::{
    ApplicationRow, Deed, Entry, Fence, Header, Marks, Queue, Request, SetAsideChange, Span, Spool,
    Store, Waiting, digest, edited, health, marks, now, time, waiting,
};
use crate::config::JobName;
use crate::keyed_state::StateChange;
use crate::problem::{Result, problem};

/// The parameters of the record that stands for all sets of values that have none yet.
const ALL: &str = "*";

/// Those of a job that has none.
const NONE: &str = "{}";

/// About what a record takes. Sizes are counted in these, so that they seldom change.
const GRAIN: u64 = 1024;

/// A collector, with one set of parameter values.
#[derive(Clone, Debug)]
pub(crate) struct Slot {
    pub(crate) job: JobName,
    /// A JSON object with sorted keys.
    pub(crate) parameters: String,
}

impl Slot {
    /// That of its checkpoint.
    pub(super) fn key(&self) -> String {
        key(&self.job, &self.parameters)
    }
}

fn key(job: &impl Display, parameters: &str) -> String {
    format!("{job} {}", digest(parameters))
}

#[derive(Clone, Debug, Default)]
pub(crate) struct CheckpointState {
    pub(crate) parameters: String,
    /// A commit must find this unchanged.
    pub(crate) revision: i64,
    /// `None` takes the checkpoint for whatever the job now points at.
    pub(crate) meaning: Option<Meaning>,
    pub(crate) lineage: Lineage,
    /// The format and the state.
    pub(crate) checkpoint: Option<(u32, Vec<u8>)>,
    /// The size of the keyed state.
    pub(crate) keyed_bytes: u64,
    /// Where a run without a checkpoint begins.
    pub(crate) start: Option<Bson>,
    pub(crate) updated_at: Timestamp,
}

/// What a checkpoint is a position in. It is valid for nothing else.
#[derive(Clone, Debug)]
pub(crate) struct Meaning {
    /// The server, the database, the collection and the plugin.
    pub(crate) source: String,
    /// What the plugin says that it follows there.
    pub(crate) scope: String,
}

/// What tells the data behind a checkpoint from other data under the same name. A part that the
/// server does not tell is absent.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Lineage {
    /// The collection's UUID.
    pub(crate) collection: Option<String>,
    /// The replica set's primary. It changes with each election and each restart.
    pub(crate) primary: Option<String>,
    /// The second, since 1970, of a write that a majority had.
    pub(crate) written_at: Option<u32>,
    /// The cluster time of the last change event, as seconds and an increment.
    pub(crate) last_event: Option<(u32, u32)>,
}

/// All that one commit makes durable.
pub(crate) struct Commit {
    pub(crate) slot: Slot,
    /// The revision that the run read, if it keeps state.
    pub(crate) revision: Option<i64>,
    /// With its format and its state.
    pub(crate) checkpoint: Option<(Meaning, u32, Vec<u8>)>,
    pub(crate) lineage: Lineage,
    pub(crate) state: StateChange,
    /// The keys of the edited documents that the run has read again.
    pub(crate) recollected: Vec<Vec<u8>>,
    /// The name and the version of the plugin that made the checkpoint.
    pub(crate) author: (String, Version),
    /// Those that are owed at once, and those that wait for the messages.
    pub(crate) marks: Vec<Marks>,
    pub(crate) waiting: Vec<Waiting>,
    pub(crate) set_aside: SetAsideChange,
    /// Messages that were spooled before, and those that were not.
    pub(crate) spool: Spool,
    pub(crate) entries: Vec<Entry>,
    /// Those that get them. It fails if one is full.
    pub(crate) queues: Vec<Queue>,
    pub(crate) quota: u64,
    pub(crate) request: Option<(Request, Vec<Span>)>,
    /// The start of a timetable's run and its messages so far, where only the tick keeps the same
    /// documents from being collected again.
    pub(crate) tick: Option<(Timestamp, u64)>,
}

/// A version of a plugin that takes over a collector's checkpoints.
#[derive(Debug)]
pub(crate) struct Heir {
    pub(crate) job: JobName,
    /// Those that it reads.
    pub(crate) formats: Vec<u32>,
    /// A checkpoint in another format goes back to the one that was kept for a rollback.
    pub(crate) may_rewind: bool,
}

/// Each state is a blob, named by its format.
#[derive(Default, Serialize, Deserialize)]
struct Row {
    job: String,
    parameters: String,
    revision: i64,
    /// The source and the scope.
    meaning: Option<(String, String)>,
    #[serde(default)]
    lineage: Lineage,
    /// The size of its keyed state.
    #[serde(default)]
    keyed_bytes: u64,
    format: Option<u32>,
    /// That of the last state before the format changed, which is kept for a rollback.
    former_format: Option<u32>,
    /// A start at a date.
    start: Option<i64>,
    /// A start at any other value, in canonical Extended JSON.
    #[serde(default)]
    start_value: Option<Value>,
    updated_at: i64,
    /// Its part of its job's [`Sizes`].
    #[serde(default)]
    bytes: u64,
}

/// By job, about what its checkpoints for parameter values take. Callers can make any number, and
/// none may be dropped, so they count towards the outbox's quota.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Sizes(BTreeMap<String, u64>);

impl Record for Sizes {
    const KIND: &str = "checkpoints";
}

impl Sizes {
    pub(super) fn load(tx: &Tx) -> Result<Self> {
        tx.get("").map(Option::unwrap_or_default)
    }

    pub(super) fn total(&self) -> u64 {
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
    /// The row of a set of values, and the revision of the one for all.
    fn of(tx: &Tx, job: &JobName, parameters: &str) -> Result<(Self, i64)> {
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

    fn set_meaning(&mut self, meaning: Option<&Meaning>) {
        self.meaning = meaning.cloned().map(|Meaning { source, scope }| (source, scope));
    }

    fn all_of(tx: &Tx, job: &JobName) -> Result<Vec<Self>> {
        tx.under(&format!("{job} ")).records().collect()
    }

    /// Two transactions that both call this cannot overlap, even where they share no other record.
    fn collide(tx: &Tx, job: &JobName) -> Result<()> {
        let (all, _) = Self::of(tx, job, ALL)?;
        tx.put(&all.key(), &all)
    }

    /// Raises its revision, so that a run which read it before fails to commit.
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
        let own = sizes.entry(self.job.clone()).or_default();
        *own = (*own + bytes).saturating_sub(old);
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

    /// Removes its states, and all else that a run has committed with them.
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
            meaning: self.meaning.map(|(source, scope)| Meaning { source, scope }),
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

impl Store {
    /// Fails if no commit could follow, so that such a run hands nothing over.
    pub(crate) async fn checkpoint(&self, slot: &Slot) -> Result<CheckpointState> {
        let Slot { job, parameters } = slot.clone();
        self.read(move |tx: &Tx| {
            Header::expect_writable(tx)?;
            let (row, shared) = Row::of(tx, &job, &parameters)?;
            Ok(CheckpointState { revision: row.revision + shared, ..row.load(tx)? })
        })
        .await
    }

    /// The first of these sets of values that has a checkpoint or a start of its own.
    pub(crate) async fn first_known(&self, slots: Vec<Slot>) -> Result<Option<Slot>> {
        self.read(move |tx: &Tx| {
            let known =
                |slot: &Slot| tx.get::<Row>(&slot.key()).map(|row| row.map(|_| slot.clone()));
            slots.iter().find_map(|slot| known(slot).transpose()).transpose()
        })
        .await
    }

    /// The most recently moved first.
    pub(crate) async fn checkpoints(
        &self,
        job: &JobName,
        most: usize,
    ) -> Result<Vec<CheckpointState>> {
        let job = job.to_string();
        self.read(move |tx: &Tx| {
            let rows = tx.listed::<Row>(&job, ANY_RANK, Order::Descending).records();
            rows.take(most).map(|row| row?.load(tx)).collect()
        })
        .await
    }

    /// Each format that a job's checkpoints have, with that of the one kept for a rollback.
    pub(crate) async fn checkpoint_formats(
        &self,
        job: &JobName,
    ) -> Result<BTreeSet<(u32, Option<u32>)>> {
        let job = job.clone();
        let rows = self.read(move |tx: &Tx| Row::all_of(tx, &job)).await?.into_iter();
        Ok(rows.filter_map(|row| Some((row.format?, row.former_format))).collect())
    }

    /// The sets of parameter values that have a checkpoint.
    pub(crate) async fn slots(&self, job: &JobName) -> Result<Vec<Slot>> {
        let job = job.clone();
        self.read(move |tx: &Tx| {
            let rows = Row::all_of(tx, &job)?.into_iter().filter(|row| row.format.is_some());
            Ok(rows.map(|row| Slot { job: job.clone(), parameters: row.parameters }).collect())
        })
        .await
    }

    pub(crate) async fn commit(&self, commit: Commit) -> Result<()> {
        self.write_under(&commit.spool.fence.clone(), Survives::PowerLoss, move |tx: &Tx| {
            let Commit { slot: Slot { job, .. }, spool, entries, request, .. } = &commit;
            for queue in &commit.queues {
                Load::of(tx, queue, 0, commit.quota)?.admit(queue, 0, commit.quota)?;
            }
            Entry::expect_room(tx, entries)?;
            if !(commit.move_checkpoint(tx)? && spool.publish(tx)?) {
                return Err(problem!("job_busy-moved", job = job));
            }
            entries.iter().try_for_each(|entry| Chunk::new(tx, entry).publish(tx))?;
            commit.marks.iter().try_for_each(|marks| marks::insert(tx, job, marks, None))?;
            commit.waiting.iter().try_for_each(|marks| waiting::insert(tx, job, marks))?;
            commit.set_aside.apply(tx, job)?;
            commit.recollected.iter().try_for_each(|key| edited::remove(tx, &commit.slot, key))?;
            commit.tick.iter().try_for_each(|(at, count)| health::tick(tx, job, *at, *count))?;
            request.iter().try_for_each(|(request, spans)| request.remember(tx, spans, true))
        })
        .await
    }

    /// Drops the checkpoint of one set of parameter values, or of all. A run in flight then fails
    /// to commit.
    pub(crate) async fn reset(
        &self,
        job: &JobName,
        parameters: Option<String>,
        start: Option<Bson>,
        deed: Deed,
    ) -> Result<()> {
        let job = job.clone();
        self.enact(deed, &Fence::NONE, move |tx: &Tx| {
            health::outdate(tx, &format!("{job} "))?;
            let mut rows = vec![Row::of(tx, &job, parameters.as_deref().unwrap_or(ALL))?.0];
            if parameters.is_none() {
                rows.extend(Row::all_of(tx, &job)?.into_iter().filter(|row| row.parameters != ALL));
            }
            rows.into_iter().try_for_each(|mut row| {
                row.set_meaning(None);
                row.clear(tx)?;
                row.set_start(start.clone());
                row.save(tx)
            })
        })
        .await
    }

    /// Gives its meaning to a checkpoint that has none.
    pub(crate) async fn set_meaning(&self, slot: Slot, meaning: Meaning) -> Result<()> {
        self.write(Survives::PowerLoss, move |tx: &Tx| set_meaning(tx, &slot, Some(&meaning))).await
    }

    /// Has a job's checkpoints stand for other data from now on.
    pub(crate) async fn keep(
        &self,
        meanings: Vec<(Slot, Option<Meaning>)>,
        deed: Deed,
    ) -> Result<()> {
        self.enact(deed, &Fence::NONE, move |tx: &Tx| {
            meanings.iter().try_for_each(|(slot, meaning)| {
                health::outdate(tx, &format!("{} ", slot.job))?;
                set_meaning(tx, slot, meaning.as_ref())
            })
        })
        .await
    }
}

fn set_meaning(tx: &Tx, Slot { job, parameters }: &Slot, meaning: Option<&Meaning>) -> Result<()> {
    let (mut row, _) = Row::of(tx, job, parameters)?;
    row.set_meaning(meaning);
    row.lineage = Lineage::default();
    tx.put(&row.key(), &row)
}

impl Commit {
    /// False if it is not where the run found it.
    fn move_checkpoint(&self, tx: &Tx) -> Result<bool> {
        let Some(expected) = self.revision else { return Ok(true) };
        let (mut row, shared) = Row::of(tx, &self.slot.job, &self.slot.parameters)?;
        if row.revision + shared != expected {
            return Ok(false);
        }
        let format = self.checkpoint.as_ref().map(|(_, format, _)| *format);
        let new_format = format.filter(|format| row.format != Some(*format));
        new_format.iter().try_for_each(|format| self.expect_readable(tx, *format))?;
        // A reset of all rows cannot see a new one yet, and a swap only reads them.
        if row.revision == 0 || new_format.is_some() {
            Row::collide(tx, &self.slot.job)?;
        }
        if let Some((meaning, format, state)) = &self.checkpoint {
            self.weigh(tx, &mut row, state)?;
            let former = row.format.filter(|old| old != format).or(row.former_format);
            row.set_formats(tx, Some(*format), former);
            row.set_meaning(Some(meaning));
            row.lineage = self.lineage.clone();
            row.set_start(None);
            tx.set_blob(&row.blob(*format), Some(state));
        }
        if !self.state.is_empty() {
            let state = State::of(tx, &row.key());
            row.keyed_bytes = state.apply(&self.state, row.keyed_bytes, &self.slot.job)?;
        }
        row.save(tx).map(|()| true)
    }

    /// A full outbox takes no checkpoint for new values, but those that it has go on moving.
    fn weigh(&self, tx: &Tx, row: &mut Row, state: &[u8]) -> Result<()> {
        if row.parameters == NONE {
            return Ok(());
        }
        if row.format.is_none() {
            let own = Sizes::load(tx)?.0.remove(&row.job).unwrap_or(0);
            if !ledger::is_spared(own, self.quota) && ledger::total(tx)? >= self.quota {
                let limit = bytesize::ByteSize(self.quota);
                return Err(problem!("outbox_full-checkpoints", job = row.job, limit = limit));
            }
            tx.expect_room(state.len() as u64)?;
        }
        let bytes = (row.parameters.len() + state.len()) as u64 + GRAIN;
        row.set_bytes(tx, bytes.next_multiple_of(GRAIN))
    }

    /// The plugin may have been swapped during the run, and must not leave what its heir cannot read.
    fn expect_readable(&self, tx: &Tx, format: u32) -> Result<()> {
        let (plugin, version) = &self.author;
        let application = tx.get::<ApplicationRow>(&self.slot.job.application)?;
        match application.as_ref().and_then(|row| row.pins.get(plugin)) {
            Some(pin) if pin.version != *version && !pin.formats.contains(&format) => {
                Err(problem!("job_busy-swapped", job = self.slot.job))
            }
            _ => Ok(()),
        }
    }
}

impl Heir {
    /// The swap has checked the formats, but a run may have committed another since.
    pub(super) fn inherit(&self, tx: &Tx) -> Result<()> {
        Row::collide(tx, &self.job)?;
        let reads = |format: u32| self.formats.contains(&format);
        let mut rows = Row::all_of(tx, &self.job)?;
        rows.retain(|row| row.format.is_some_and(|format| !reads(format)));
        rows.into_iter().try_for_each(|mut row| {
            if !(self.may_rewind && row.former_format.is_some_and(reads)) {
                return Err(problem!("job_busy-format", job = self.job));
            }
            row.set_formats(tx, row.former_format, None);
            row.save(tx)
        })
    }
}

/// Removes the checkpoints of the jobs whose names start with `prefix`.
pub(super) fn forget(tx: &Tx, prefix: &str) -> Result<()> {
    tx.under::<Row>(prefix).try_for_each(|found| {
        let (key, mut row) = found?;
        row.clear(tx)?;
        tx.remove::<Row>(&key)
    })
}
