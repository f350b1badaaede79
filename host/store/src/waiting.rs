//! Marks that *wait*: they become owed only once their documents' messages are all delivered.
//!
//! Each change to an awaited chunk updates its waiting marks in the same transaction.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use eclusa_core::marks::Marks;
use eclusa_core::message::{MessageId, MessageState};
use eclusa_core::{Fence, JobId, Result, problem};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_with::serde_as;

use crate::chunk::Chunk;
use crate::form::AsMarks;
use crate::marks::recollect;
use crate::records::{Record, Tx, Walk};
use crate::{AuditEvent, CheckpointStore, JobRevision, Parked, SYSTEM, Span, job_prefix, marks};
use eclusa_keyspace::{Durability, Order};

/// The most superseded messages that one audit entry lists.
const AUDITED: usize = 100;

/// Waiting marks of one commit, for at most as many documents as fit in one command.
#[derive(Clone, Debug)]
pub struct Waiting {
    /// The update to make. Its keys are empty, since they are in `waits`.
    pub marks: Marks,
    pub waits: Vec<Wait>,
}

/// Documents that wait for the same messages.
#[derive(Clone, Debug)]
pub struct Wait {
    /// The documents' keys, concatenated.
    pub keys: Vec<u8>,
    pub spans: Vec<Span>,
}

/// Stored waiting marks. The key is `job number`.
#[serde_as]
#[derive(Serialize, Deserialize)]
struct Row {
    job: String,
    #[serde_as(as = "AsMarks")]
    marks: Marks,
    groups: Vec<Group>,
}

/// A [`Wait`], with only the spans that are not yet delivered.
#[derive(Serialize, Deserialize)]
struct Group {
    #[serde(with = "hex")]
    keys: Vec<u8>,
    needs: Vec<AwaitedSpan>,
}

#[derive(Serialize, Deserialize)]
struct AwaitedSpan {
    span: Span,
    /// The index in the chunk of a dead message of the span, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    dead: Option<usize>,
}

/// A job's counts of documents, and the number of its last row.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Sums {
    pub(crate) waiting: u64,
    /// The documents that wait for a dead message. They are not counted in `waiting`.
    pub(crate) parked: u64,
    last: u64,
}

impl Record for Row {
    const KIND: &str = "waiting";

    /// The row is listed under each chunk that it waits for, and as parked if it has a dead one.
    fn lists(&self) -> Vec<(String, i64)> {
        let needs = self.groups.iter().flat_map(|group| &group.needs);
        let chunks = indexmap::IndexSet::<_>::from_iter(needs.map(AwaitedSpan::chunk));
        let is_parked = self.groups.iter().any(|group| group.dead().is_some());
        let parked = is_parked.then(|| parked_list(&self.job));
        chunks.iter().map(ToString::to_string).chain(parked).map(|list| (list, 0)).collect()
    }
}

impl Record for Sums {
    const KIND: &str = "waits";
}

impl Row {
    /// The marks for the documents of some groups.
    fn marks_of(self, is_wanted: fn(&Group) -> bool) -> Marks {
        let groups = self.groups.into_iter().filter(is_wanted);
        self.marks.with_keys(groups.flat_map(|group| group.keys).collect())
    }
}

impl Sums {
    /// Adds a row's documents, or subtracts them if `sign` is -1.
    fn add(&mut self, row: &Row, sign: i64) {
        for group in &row.groups {
            let sum = if group.dead().is_some() { &mut self.parked } else { &mut self.waiting };
            *sum = sum.saturating_add_signed(sign * group.count() as i64);
        }
    }
}

impl Group {
    fn keys(&self) -> impl Iterator<Item = &[u8]> {
        eclusa_guard::split(&self.keys).flatten().map(|key| key.as_bytes())
    }

    fn count(&self) -> u64 {
        self.keys().count() as u64
    }

    fn dead(&self) -> Option<MessageId> {
        self.needs.iter().find_map(|need| Some(need.chunk().nth(need.dead?)))
    }
}

impl AwaitedSpan {
    fn chunk(&self) -> MessageId {
        self.span.first.split().0
    }

    /// The indices of the span's messages in `chunk` that still exist and were never delivered.
    fn open<'a>(&self, chunk: &'a Chunk) -> impl Iterator<Item = usize> + use<'a> {
        let (series, first) = self.span.first.split();
        let count = if series == chunk.id { self.span.count } else { 0 };
        (first..first + count).filter(|at| {
            let state = chunk.outcomes[*at].state();
            state.is_some_and(|state| state != MessageState::Delivered) && !chunk.was_delivered(*at)
        })
    }
}

pub(crate) fn insert(tx: &Tx, job: &JobId, Waiting { marks, waits }: &Waiting) -> Result<()> {
    let group = |Wait { keys, spans }: &Wait| Group {
        keys: keys.clone(),
        needs: spans.iter().map(|&span| AwaitedSpan { span, dead: None }).collect(),
    };
    let groups = waits.iter().map(group).collect();
    let row = Row { job: job.to_string(), marks: marks.clone(), groups };
    let mut sums: Sums = tx.get_or_default(&row.job)?;
    sums.add(&row, 1);
    sums.last += 1;
    tx.put(&row.job, &sums)?;
    tx.insert(&format!("{job} {:019}", sums.last), &row)
}

/// Updates the marks that wait for a chunk. Marks that no longer wait become owed.
pub(crate) fn follow(tx: &Tx, chunk: &Chunk) -> Result<()> {
    change(tx, chunk, |row| {
        let is_dead = |at: &usize| chunk.outcomes[*at].state() == Some(MessageState::Dead);
        let is_needed =
            |need: &AwaitedSpan| need.chunk() != chunk.id || need.open(chunk).next().is_some();
        for group in &mut row.groups {
            group.needs.retain(is_needed);
            for need in group.needs.iter_mut().filter(|need| need.chunk() == chunk.id) {
                need.dead = need.open(chunk).find(is_dead);
            }
        }
        let done = row.groups.extract_if(.., |group| group.needs.is_empty());
        let keys = Vec::from_iter(done.flat_map(|group| group.keys));
        if keys.is_empty() {
            return Ok(());
        }
        marks::insert(tx, &row.job.clone().into(), &row.marks.with_keys(keys), None)
    })
}

/// Makes the marks that wait for messages of a chunk wait for their copies too.
pub(crate) fn await_copy(tx: &Tx, chunk: &Chunk, copy: MessageId) -> Result<()> {
    change(tx, chunk, |row| {
        for group in &mut row.groups {
            let originals = group.needs.iter().filter(|need| need.chunk() == chunk.id);
            let copies = Vec::from_iter(originals.map(|AwaitedSpan { span, .. }| AwaitedSpan {
                span: Span { first: copy.nth(span.first.split().1), ..*span },
                dead: None,
            }));
            group.needs.extend(copies);
        }
        Ok(())
    })
}

pub(crate) fn change_marks(tx: &Tx, job: &JobId, change: impl Fn(&mut Marks)) -> Result<()> {
    tx.under::<Row>(&job_prefix(job)).try_for_each(|found| {
        let (key, mut row) = found?;
        change(&mut row.marks);
        tx.put(&key, &row)
    })
}

pub(crate) fn forget(tx: &Tx, job: &JobId) -> Result<()> {
    tx.remove_under::<Row>(&job_prefix(job))?;
    tx.remove::<Sums>(&job.to_string())
}

/// What happens to the documents that wait for a message which is removed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Release {
    /// They are marked as if the message had been delivered.
    Mark,
    /// They stay unmarked, so a query that matches them finds them again.
    Unmark,
    /// They stay unmarked, and a job that has moved past them reads them again.
    Recollect,
}

/// Releases the documents that wait for messages about to be removed, and counts them.
pub(crate) fn abandon(tx: &Tx, chunk: &Chunk, indices: &[usize], release: Release) -> Result<u64> {
    let is_hit = |group: &Group| {
        let mut open = group.needs.iter().flat_map(|need| need.open(chunk));
        open.any(|at| indices.binary_search(&at).is_ok())
    };
    let mut count = 0;
    change(tx, chunk, |row| {
        for group in row.groups.iter().filter(|group| is_hit(group)) {
            count += group.count();
            if release == Release::Recollect {
                let job = row.job.clone().into();
                group.keys().try_for_each(|key| recollect(&row.marks, tx, &job, key))?;
            }
        }
        row.groups.retain(|group| release == Release::Mark || !is_hit(group));
        Ok(())
    })?;
    Ok(count)
}

impl CheckpointStore {
    /// The marks that wait for a dead message.
    pub async fn behind_dead(&self, job: &JobId) -> Result<Vec<Marks>> {
        let list = parked_list(&job.to_string());

        self.read(move |tx| {
            let rows = tx.list::<Row>(&list, Order::Ascending).records();
            rows.map(|row| Ok(row?.marks_of(|group| group.dead().is_some()))).collect()
        })
        .await
    }

    /// Removes the dead messages of documents edited since, so that the documents are read again.
    pub async fn supersede(
        &self,
        job: &JobRevision,
        edited: HashSet<Vec<u8>>,
        fence: &Fence,
    ) -> Result<()> {
        let list = parked_list(&job.queue.id.to_string());
        let audit_event = AuditEvent::new(SYSTEM, "message.supersede").within(&job.name);
        self.write_under(fence, Durability::Synced, move |tx| {
            let mut spans = BTreeMap::<_, Vec<_>>::new();
            for row in tx.list::<Row>(&list, Order::Ascending).records() {
                let mut groups = row?.groups;
                groups.retain(|group| group.keys().any(|key| edited.contains(key)));
                for need in groups.into_iter().flat_map(|group| group.needs) {
                    spans.entry(need.chunk()).or_default().push(need);
                }
            }
            let mut removed = Vec::new();
            for (id, needs) in spans {
                let Some((chunk, _)) = Chunk::holding(tx, id)? else { continue };
                let open = BTreeSet::from_iter(needs.iter().flat_map(|need| need.open(&chunk)));
                let mut dead = chunk.indices(MessageState::Dead);
                dead.retain(|at| open.contains(at));
                removed.extend(dead.iter().map(|at| chunk.id.nth(*at)));
                abandon(tx, &chunk, &dead, Release::Recollect)?;
                chunk.remove(tx, &dead)?;
            }
            let ids = &removed[..removed.len().min(AUDITED)];
            audit_event.clone().after(json!({ "count": removed.len(), "ids": ids })).record(tx)
        })
        .await
    }
}

/// All of a job's marks that wait, for a pending message or a dead one.
pub(crate) fn all(tx: &Tx, job: &JobId) -> Result<Vec<Marks>> {
    tx.under::<Row>(&job_prefix(job)).records().map(|row| Ok(row?.marks_of(|_| true))).collect()
}

/// The first documents that wait for a dead message.
pub(crate) fn parked(tx: &Tx, job: &str, most: usize) -> Result<Vec<Parked>> {
    let mut parked = Vec::new();
    for row in tx.list::<Row>(&parked_list(job), Order::Ascending).records().take(most) {
        for group in row?.groups {
            let Some(id) = group.dead() else { continue };
            let keys = group.keys().take(most - parked.len());
            let problem = || problem!("post_collect_parked-dead", id = id);
            parked.extend(keys.map(|key| Parked::new(key, problem())));
        }
    }
    Ok(parked)
}

/// Changes each row that waits for a chunk.
fn change(tx: &Tx, chunk: &Chunk, mut work: impl FnMut(&mut Row) -> Result<()>) -> Result<()> {
    if !chunk.is_awaited {
        return Ok(());
    }
    let rows = tx.list::<Row>(&chunk.id.to_string(), Order::Ascending);
    for (key, mut row) in rows.collect::<Result<Vec<_>>>()? {
        let mut sums: Sums = tx.get_or_default(&row.job)?;
        sums.add(&row, -1);
        work(&mut row)?;
        sums.add(&row, 1);
        tx.put(&row.job, &sums)?;
        if row.groups.is_empty() { tx.remove::<Row>(&key) } else { tx.put(&key, &row) }?;
    }
    Ok(())
}

fn parked_list(job: &str) -> String {
    format!("parked {job}")
}
