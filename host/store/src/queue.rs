//! How a delivery claims the messages of its queue, and settles them.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bson::RawBson;
use eclusa_core::message::{Lines, LookupCache, MessageId, MessageState, Numbering, Receipt};
use eclusa_core::{Fence, Problem, Result};
use jiff::Timestamp;
use serde_json::Value;

use crate::backup::restored;
use crate::chunk::{Chunk, Outcome, Overwrite};
use crate::definition::Settings;
use crate::keyspace::{Durability, Order};
use crate::ledger::{Ledger, RetryAfter};
use crate::records::{ANY_RANK, Tx, Walk};
use crate::{OutboxStore, Queue, Span, answers, digest, now, rate, setback};

/// A batch of pending messages, oldest first.
#[derive(Debug, Default)]
pub struct Claim {
    pub ids: Vec<MessageId>,
    pub lines: Lines,
    /// The time of writing. No two claims that are in doubt together have the same.
    pub now: i64,
    /// When the last attempt of unknown outcome was given up or, if its process died, taken over.
    pub in_doubt_at: Option<i64>,
    /// Of the delivery's lease.
    pub fence: Fence,
    pub answers: LookupCache,
    /// The messages were stored in format 1, and keep its way of deriving `_id`s.
    pub is_of_format_1: bool,
    /// For late messages, what their collector says that they can be compared by.
    pub late: Option<Value>,
    pub numberings: HashMap<MessageId, Numbering>,
    /// Those that were delivered before, with how often.
    pub replays: HashMap<MessageId, usize>,
    /// Those that are pending once more, by a retry or a replay.
    pub resent: HashMap<MessageId, Overwrite>,
    /// It rises whenever its queue gets more of those.
    pub resends: u64,
    /// Those at its first message, with this one.
    pub attempts: u32,
    /// Whether the last message that its queue has settled was delivered.
    pub follows_success: bool,
}

/// Which batch to claim.
#[derive(Clone, Copy)]
pub struct ClaimRequest {
    /// It begins past this sequence.
    pub after: i64,
    /// A new claim's time of writing is later than this.
    pub later_than: i64,
    /// It is not full before it has this many messages.
    pub least: usize,
    /// It is full with this many batches.
    pub breadth: usize,
    /// The most bytes that the caller has room for.
    pub bytes: usize,
    /// Whether a replay has its first time of writing again, which keeps it apart from its neighbours.
    pub keeps_time: bool,
}

pub enum Claimed {
    Nothing,
    /// The batch is larger than was wanted, and is not claimed.
    Needs {
        bytes: usize,
    },
    /// With the sequence of its last message.
    Batch(Box<Claim>, i64),
}

/// What all the chunks of a [`Claim`] have in common.
#[derive(PartialEq)]
struct Terms {
    now: i64,
    in_doubt_at: Option<i64>,
    is_of_format_1: bool,
    late: Option<Value>,
}

impl Terms {
    /// For a claim that begins at `started`.
    fn of(chunk: &Chunk, wanted: ClaimRequest, started: i64) -> Self {
        let pending = || chunk.indices(MessageState::Pending).into_iter();
        let has_replay = || pending().any(|at| chunk.was_delivered(at));
        let first_time = chunk.written_at.filter(|_| wanted.keeps_time && has_replay());
        let doubt = chunk.doubt();
        // A holder that never settled may have been writing until it lost the lease, which is now.
        let given_up_at = if chunk.is_unsettled { Some(started) } else { chunk.attempted_at };
        Self {
            now: doubt.or(first_time).unwrap_or(started),
            in_doubt_at: doubt.and(given_up_at),
            is_of_format_1: !chunk.numbers_payloads,
            late: chunk.late.clone(),
        }
    }
}

impl ClaimRequest {
    fn choose(self, tx: &Tx, queue: &Queue, started: i64) -> Result<Vec<Chunk>> {
        let terms = |chunk: &Chunk| Terms::of(chunk, self, started);
        let mut chunks = Vec::<Chunk>::new();
        let mut count = 0;
        let mut bytes = 0;
        for chunk in
            Chunk::pending(tx, queue, self.after + 1..=i64::MAX, Order::Ascending).records()
        {
            let chunk = chunk?;
            match chunks.first() {
                None if chunk.has_restored() => return Err(restored(queue)),
                Some(_) if chunk.has_restored() => break,
                Some(first) if terms(first) != terms(&chunk) => break,
                _ => {}
            }
            let pending = chunk.sums.pending as usize;
            count += pending;
            bytes += chunk.payload_bytes() * pending / chunk.outcomes.len();
            chunks.push(chunk);
            if count >= self.least && Lines::would_fill(self.breadth, count, bytes) {
                break;
            }
        }
        Ok(chunks)
    }
}

impl Claim {
    /// New messages that do not go through the outbox.
    pub fn new(lines: Lines, fence: Fence) -> Self {
        let series =
            std::iter::repeat_with(|| Span { first: MessageId::series(), count: Lines::BATCH });
        let ids = series.flat_map(Span::ids).take(lines.len()).collect();
        Self { ids, lines, now: now(), fence, ..Self::default() }
    }

    fn push(&mut self, chunk: &Chunk, at: usize, payload: &str) {
        let id = chunk.id.nth(at);
        self.ids.push(id);
        self.lines.push(payload);
        self.numberings.extend(chunk.numberings.get(&at).map(|own| (id, Numbering(own.clone()))));
        self.replays.extend(chunk.was_delivered(at).then(|| (id, chunk.deliveries(at))));
        self.resent.extend(chunk.resent(at).map(|overwrite| (id, overwrite)));
    }
}

/// What became of a claim.
#[derive(Default)]
pub struct Settlement {
    pub ids: Vec<MessageId>,
    /// For the first of `ids`, with the plugin that wrote each. Those without stay pending.
    pub receipts: Vec<Option<(Receipt, Arc<str>)>>,
    pub numberings: HashMap<MessageId, Numbering>,
    /// The value of `newer` that each item was written with, in the order of the messages.
    pub stamps: Vec<(MessageId, u32, RawBson)>,
    /// Those of the delivery that wrote them. A webhook has none.
    pub settings: Option<String>,
    /// The claim's.
    pub now: i64,
    /// Whether those may have been written, whole or in part.
    pub in_doubt: bool,
    pub stall: Option<Problem>,
    /// Until then the stall stands without another attempt, unless the configuration changes.
    pub resume_at: Option<Timestamp>,
}

impl Settlement {
    /// Gives some messages of one chunk their receipts.
    fn conclude(
        &self,
        tx: &Tx,
        chunk: &mut Chunk,
        mut ids: &[MessageId],
        receipts: &[Option<(Receipt, Arc<str>)>],
    ) -> Result<()> {
        let settings = self.settings.as_deref().map(digest);
        for alike in receipts.chunk_by(|a, b| a == b) {
            let own = ids.split_off(..alike.len()).unwrap_or_default();
            let Some((receipt, plugin)) = &alike[0] else { continue };
            let outcome = Arc::new(Outcome::written(receipt, chunk.attempts, plugin));
            let has_written = receipt.rejected.is_empty() || receipt.written() > 0;
            for id in own {
                let at = id.split().1;
                chunk.conclude(at, outcome.clone());
                if let Some(settings) = settings.as_ref().filter(|_| has_written) {
                    chunk.written_under.set(at, settings);
                }
                chunk.numberings.extend(self.numberings.get(id).map(|own| (at, own.0.clone())));
            }
        }
        let stamps = self.stamps.iter().filter(|(id, ..)| id.split().0 == chunk.id);
        let stamps = stamps.map(|(id, item, value)| ((id.split().1, *item), value.clone()));
        chunk.add_stamps(tx, stamps.collect())
    }

    fn rest(&self, tx: &Tx) -> Result<Option<RetryAfter>> {
        let Some(until) = self.resume_at else { return Ok(None) };
        Ok(Some(RetryAfter {
            until: until.as_millisecond(),
            since: now(),
            revision: Settings::load(tx)?.revision,
        }))
    }
}

impl OutboxStore {
    /// Takes the next batch. Until it is settled a claim is in doubt, which is just what it is if the
    /// process dies or the power fails. Fails with the last stall while that stands, and if the next
    /// message awaits an operator.
    pub async fn claim(
        &self,
        queue: &Queue,
        wanted: ClaimRequest,
        fence: &Fence,
    ) -> Result<Claimed> {
        let queue = queue.clone();
        let own = fence.clone();
        self.db
            .write_under(fence, Durability::Synced, move |tx: &Tx| {
                let Ledger { stall, rest, has_succeeded, resends, .. } = Ledger::of(tx, &queue)?;
                if let Some((stall, RetryAfter { until, since, revision })) = stall.zip(rest)
                    && now() < until
                    && setback(since) == 0
                    && revision == Settings::load(tx)?.revision
                {
                    return Err(stall);
                }
                let started = now().max(wanted.later_than + 1);
                let chunks = wanted.choose(tx, &queue, started)?;
                let (Some(first), Some(last)) = (chunks.first(), chunks.last()) else {
                    return Ok(Claimed::Nothing);
                };
                let bytes = chunks.iter().map(Chunk::payload_bytes).sum();
                if bytes > wanted.bytes {
                    return Ok(Claimed::Needs { bytes });
                }

                let Terms { now, in_doubt_at, is_of_format_1, late } =
                    Terms::of(first, wanted, started);
                let sequence = last.sequence;
                let mut claim = Claim {
                    now,
                    in_doubt_at,
                    is_of_format_1,
                    late,
                    resends,
                    attempts: first.attempts + 1,
                    follows_success: has_succeeded,
                    fence: own.clone(),
                    ..Claim::default()
                };
                if in_doubt_at.is_some() {
                    claim.answers = answers::load(tx, &queue, now)?;
                }
                for mut chunk in chunks {
                    let payloads = chunk.payloads(tx)?;
                    for at in chunk.indices(MessageState::Pending) {
                        claim.push(&chunk, at, payloads.get(at));
                    }
                    chunk.in_doubt_since = Some(now);
                    chunk.attempts += 1;
                    chunk.attempted_at = Some(started);
                    chunk.is_unsettled = true;
                    chunk.save(tx)?;
                }
                Ok(Claimed::Batch(claim.into(), sequence))
            })
            .await
    }

    /// Records receipts, and why the queue is held up, if it is.
    pub async fn settle(&self, queue: &Queue, settlement: Settlement, fence: &Fence) -> Result<()> {
        let queue = queue.clone();
        self.db
            .write_under(fence, Durability::Buffered, move |tx: &Tx| {
                let Settlement { ids, receipts, in_doubt, stall, .. } = &settlement;
                // Chunks that share this time are claimed together again.
                let given_up_at = now();
                let mut remaining = &receipts[..];
                for ids in ids.chunk_by(|a, b| a.split().0 == b.split().0) {
                    let receipts =
                        remaining.split_off(..ids.len().min(remaining.len())).unwrap_or_default();
                    let Some((mut chunk, _)) = Chunk::holding(tx, ids[0])? else { continue };
                    let settled = receipts.iter().flatten().count();
                    chunk.is_unsettled = false;
                    if !in_doubt || settled == ids.len() {
                        chunk.in_doubt_since = None;
                    } else {
                        chunk.attempted_at = Some(given_up_at);
                    }
                    chunk.written_at = chunk.written_at.or((settled > 0).then_some(settlement.now));
                    settlement.conclude(tx, &mut chunk, ids, receipts)?;
                    chunk.save(tx)?;
                }

                let receipts =
                    Vec::from_iter(receipts.iter().flatten().map(|(receipt, _)| receipt));
                if !receipts.is_empty() {
                    rate::add(tx, &queue, receipts.iter().map(|receipt| receipt.written()).sum())?;
                }
                let mut ledger = Ledger::of(tx, &queue)?;
                let has_succeeded =
                    receipts.last().map_or(ledger.has_succeeded, |last| last.rejected.is_empty());
                let rest = settlement.rest(tx)?;
                let is_over = !in_doubt || receipts.len() == ids.len();
                let has_forgotten = is_over && ledger.forget_answers(tx, settlement.now);
                let settings = settlement.settings.as_ref().filter(|_| !receipts.is_empty());
                let is_edited =
                    settings.map_or(Ok(false), |text| ledger.keep_settings(tx, text))?;
                if !has_forgotten
                    && !is_edited
                    && (&ledger.stall, ledger.rest, ledger.has_succeeded)
                        == (stall, rest, has_succeeded)
                {
                    return Ok(());
                }
                ledger.set_stall(stall.clone());
                ledger.rest = rest;
                ledger.has_succeeded = has_succeeded;
                ledger.save(tx)
            })
            .await
    }

    /// Where the oldest and the newest pending chunks stand in the order of their queue.
    pub async fn pending_range(&self, queue: &Queue) -> Result<Option<(i64, i64)>> {
        let queue = queue.clone();
        self.db
            .read(move |tx: &Tx| {
                let end = |order| Chunk::pending(tx, &queue, ANY_RANK, order).first();
                let ends = end(Order::Ascending)?.zip(end(Order::Descending)?);
                Ok(ends.map(|(oldest, newest)| (oldest.sequence, newest.sequence)))
            })
            .await
    }

    /// The pending messages of the first chunk within these sequences, and its own. It claims none.
    pub async fn first_pending(
        &self,
        queue: &Queue,
        sequences: RangeInclusive<i64>,
    ) -> Result<Option<(Lines, i64)>> {
        let queue = queue.clone();
        if sequences.is_empty() {
            return Ok(None);
        }
        self.db
            .read(move |tx: &Tx| {
                let first =
                    Chunk::pending(tx, &queue, sequences.clone(), Order::Ascending).first()?;
                let Some(chunk) = first else { return Ok(None) };
                let payloads = chunk.payloads(tx)?;
                let mut lines = Lines::default();
                chunk
                    .indices(MessageState::Pending)
                    .iter()
                    .for_each(|at| lines.push(payloads.get(*at)));
                Ok(Some((lines, chunk.sequence)))
            })
            .await
    }
}

#[cfg(test)]
mod tests;
