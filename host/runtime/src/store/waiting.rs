//! Marks that *wait*: they become owed only once their documents' messages are all delivered.
//!
//! A chunk that is waited for tells its waits of each change, in the transaction that makes it.

use serde::{Deserialize, Serialize};
use serde_with::serde_as;

use super::chunk::Chunk;
use super::form::{AsMarks, AsSpan};
use super::keyspace::Order;
use super::records::{ANY_RANK, Record, Tx, Walk};
use super::{Marks, Parked, Span, marks};
use crate::config::JobName;
use crate::message::{MessageId, MessageState};
use crate::problem::{Result, problem};

/// Up to one command's worth of documents, of one commit.
#[derive(Clone, Debug)]
pub(crate) struct Waiting {
    /// It has no keys.
    pub(crate) marks: Marks,
    pub(crate) waits: Vec<Wait>,
}

/// Documents that wait for the same messages.
#[derive(Clone, Debug)]
pub(crate) struct Wait {
    /// Back to back.
    pub(crate) keys: Vec<u8>,
    pub(crate) spans: Vec<Span>,
}

/// Its key is `job number`.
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
    needs: Vec<Need>,
}

#[serde_as]
#[derive(Serialize, Deserialize)]
struct Need {
    #[serde_as(as = "AsSpan")]
    span: Span,
    /// The index in its chunk of one of them that is dead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    dead: Option<usize>,
}

/// A job's documents, and the number of its last row.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Sums {
    pub(super) waiting: u64,
    /// Those that wait for a dead message, which are not among the former.
    pub(super) parked: u64,
    last: u64,
}

impl Record for Row {
    const KIND: &str = "waiting";

    /// That of each chunk that it waits for, and that of its job's parked documents.
    fn lists(&self) -> Vec<(String, i64)> {
        let needs = self.groups.iter().flat_map(|group| &group.needs);
        let chunks = indexmap::IndexSet::<_>::from_iter(needs.map(Need::chunk));
        let is_parked = self.groups.iter().any(|group| group.dead().is_some());
        let parked = is_parked.then(|| parked_list(&self.job));
        chunks.iter().map(ToString::to_string).chain(parked).map(|list| (list, 0)).collect()
    }
}

impl Record for Sums {
    const KIND: &str = "waits";
}

impl Sums {
    pub(super) fn of(tx: &Tx, job: &str) -> Result<Self> {
        tx.get(job).map(Option::unwrap_or_default)
    }

    /// Adds a row's documents or, for a `sign` of -1, takes them out.
    fn add(&mut self, row: &Row, sign: i64) {
        for group in &row.groups {
            let sum = if group.dead().is_some() { &mut self.parked } else { &mut self.waiting };
            *sum = sum.saturating_add_signed(sign * group.count() as i64);
        }
    }
}

impl Group {
    fn count(&self) -> u64 {
        eclusa_guard::split(&self.keys).count() as u64
    }

    fn dead(&self) -> Option<MessageId> {
        self.needs.iter().find_map(|need| Some(need.chunk().nth(need.dead?)))
    }
}

impl Need {
    fn chunk(&self) -> MessageId {
        self.span.first.split().0
    }

    /// The indices of its messages in this chunk that have never been delivered, and are still there.
    fn open<'a>(&self, chunk: &'a Chunk) -> impl Iterator<Item = usize> + use<'a> {
        let (series, first) = self.span.first.split();
        let count = if series == chunk.id { self.span.count } else { 0 };
        (first..first + count).filter(|at| {
            let state = chunk.outcomes[*at].state();
            state.is_some_and(|state| state != MessageState::Delivered) && !chunk.was_delivered(*at)
        })
    }
}

pub(super) fn insert(tx: &Tx, job: &JobName, Waiting { marks, waits }: &Waiting) -> Result<()> {
    let group = |Wait { keys, spans }: &Wait| Group {
        keys: keys.clone(),
        needs: spans.iter().map(|&span| Need { span, dead: None }).collect(),
    };
    let row = Row {
        job: job.to_string(),
        marks: marks.clone(),
        groups: waits.iter().map(group).collect(),
    };
    let mut sums = Sums::of(tx, &row.job)?;
    sums.add(&row, 1);
    sums.last += 1;
    tx.put(&row.job, &sums)?;
    tx.insert(&format!("{job} {:019}", sums.last), &row)
}

/// Brings the waits for a chunk up to date with it. The marks that wait no more become owed.
pub(super) fn follow(tx: &Tx, chunk: &Chunk) -> Result<()> {
    change(tx, chunk, |row| {
        let is_dead = |at: &usize| chunk.outcomes[*at].state() == Some(MessageState::Dead);
        for group in &mut row.groups {
            group
                .needs
                .retain(|need| need.chunk() != chunk.id || need.open(chunk).next().is_some());
            for need in group.needs.iter_mut().filter(|need| need.chunk() == chunk.id) {
                need.dead = need.open(chunk).find(is_dead);
            }
        }
        let done = row.groups.extract_if(.., |group| group.needs.is_empty());
        let keys = Vec::from_iter(done.flat_map(|group| group.keys));
        if keys.is_empty() {
            return Ok(());
        }
        marks::insert(tx, &row.job.parse()?, &row.marks.with_keys(keys), None)
    })
}

/// Counts the documents that wait for these messages, which are about to be discarded. Unless they
/// are to be marked all the same, they wait no more, and so are read again.
pub(super) fn abandon(tx: &Tx, chunk: &Chunk, indices: &[usize], marks: bool) -> Result<u64> {
    let is_hit = |group: &Group| {
        let mut open = group.needs.iter().flat_map(|need| need.open(chunk));
        open.any(|at| indices.binary_search(&at).is_ok())
    };
    let mut count = 0;
    change(tx, chunk, |row| {
        count += row.groups.iter().filter(|group| is_hit(group)).map(Group::count).sum::<u64>();
        row.groups.retain(|group| marks || !is_hit(group));
        Ok(())
    })?;
    Ok(count)
}

/// All of a job's marks that wait, for a pending message or a dead one.
pub(super) fn all(tx: &Tx, job: &JobName) -> Result<Vec<Marks>> {
    let marks =
        |row: Row| row.marks.with_keys(row.groups.into_iter().flat_map(|own| own.keys).collect());
    tx.under(&format!("{job} ")).records().map(|row| row.map(marks)).collect()
}

/// The first documents that wait for a dead message.
pub(super) fn parked(tx: &Tx, job: &str, most: usize) -> Result<Vec<Parked>> {
    let mut parked = Vec::new();
    for row in tx.listed::<Row>(&parked_list(job), ANY_RANK, Order::Ascending).records().take(most)
    {
        for group in row?.groups {
            let Some(id) = group.dead() else { continue };
            let keys = eclusa_guard::split(&group.keys).flatten().take(most - parked.len());
            let problem = || problem!("post_collect_parked-dead", id = id);
            parked.extend(keys.map(|key| Parked::new(key.as_bytes(), problem())));
        }
    }
    Ok(parked)
}

/// Changes each row that waits for a chunk.
fn change(tx: &Tx, chunk: &Chunk, mut work: impl FnMut(&mut Row) -> Result<()>) -> Result<()> {
    if !chunk.is_awaited {
        return Ok(());
    }
    let rows = tx.listed::<Row>(&chunk.id.to_string(), ANY_RANK, Order::Ascending);
    for (key, mut row) in rows.collect::<Result<Vec<_>>>()? {
        let mut sums = Sums::of(tx, &row.job)?;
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
