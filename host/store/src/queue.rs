//! How a delivery claims the messages of its queue, and settles them.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bson::RawBson;
use eclusa_core::keyed_state::{Recordings, StepChanges};
use eclusa_core::message::{
    Encoded, Encoding, Lines, LookupCache, MessageId, MessageState, Metadata, Numbering, Receipt,
};
use eclusa_core::{Code, Fence, Problem, Result};
use jiff::Timestamp;

use crate::backup::restored;
use crate::chunk::{Chunk, Outcome, Overwrite};
use crate::definition::Settings;
use crate::ledger::{Ledger, RetryAfter};
use crate::records::{ANY_RANK, Tx, Walk};
use crate::{
    JobRevision, OutboxStore, Queue, Replies, Span, StateOwner, answers, digest, now, rate, setback,
};
use eclusa_keyspace::{Durability, Order};

/// A batch of pending messages, oldest first.
#[derive(Debug, Default)]
pub struct Claim {
    pub ids: Vec<MessageId>,
    pub payloads: Encoded,
    /// The write time. Claims that are in doubt at the same time never share it.
    pub now: i64,
    /// When the last attempt in doubt was abandoned, or was taken over after its process died.
    pub in_doubt_at: Option<i64>,
    /// The fence of the delivery's lease.
    pub fence: Fence,
    pub answers: LookupCache,
    pub metadata: Metadata,
    pub numberings: HashMap<MessageId, Numbering>,
    /// The messages that were delivered before, and how often.
    pub replays: HashMap<MessageId, usize>,
    /// The messages that are pending again after a retry or a replay.
    pub resent: HashMap<MessageId, Overwrite>,
    /// Increases whenever messages of the queue become pending again.
    pub resends: u64,
    /// The attempts at the first message, including this one.
    pub attempts: u32,
    /// Whether the last message that its queue has settled was delivered.
    pub follows_success: bool,
    /// What stateful transformers gave for the messages that they have seen.
    pub recordings: HashMap<MessageId, Recordings>,
    pub state_basis: StateBasis,
}

/// The state that stateful transformers begin a batch with.
#[derive(Clone, Debug, Default)]
pub enum StateBasis {
    #[default]
    Empty,
    /// The stored state, with these changes.
    Stored(StepChanges),
    /// The messages are past, so one without a recording is handled alone.
    Past,
}

/// Which batch to claim.
#[derive(Clone, Copy)]
pub struct ClaimRequest {
    /// The batch begins after this sequence.
    pub after: i64,
    /// A new claim's write time is later than this.
    pub later_than: i64,
    /// The batch is not full until it has this many messages.
    pub min_messages: usize,
    /// The size of a full claim, in standard batches.
    pub batches: usize,
    /// The most bytes that the caller has memory for.
    pub bytes: usize,
    /// Whether a replay reuses its first write time, and so is claimed apart from other messages.
    pub keeps_time: bool,
}

pub enum Claimed {
    Nothing,
    /// The batch is larger than requested, and is not claimed.
    Needs {
        bytes: usize,
    },
    /// The claim, and the sequence of its last message.
    Batch(Box<Claim>, i64),
}

/// What all the chunks of a [`Claim`] have in common.
#[derive(PartialEq)]
struct ClaimProperties {
    now: i64,
    in_doubt_at: Option<i64>,
    metadata: Metadata,
    encoding: Encoding,
}

impl ClaimProperties {
    /// Computes a chunk's properties for a claim that begins at `started`.
    fn of(chunk: &Chunk, wanted: ClaimRequest, started: i64) -> Self {
        let pending = || chunk.indices(MessageState::Pending).into_iter();
        let has_replay = || pending().any(|at| chunk.was_delivered(at));
        let first_time = chunk.written_at.filter(|_| wanted.keeps_time && has_replay());
        let doubt = chunk.doubt();
        // A host that never settled may have been writing until it lost the lease, which is now.
        let given_up_at = if chunk.is_unsettled { Some(started) } else { chunk.attempted_at };
        Self {
            now: doubt.or(first_time).unwrap_or(started),
            in_doubt_at: doubt.and(given_up_at),
            metadata: chunk.metadata(),
            encoding: chunk.encoding,
        }
    }
}

impl ClaimRequest {
    fn choose(self, tx: &Tx, job: &JobRevision, started: i64) -> Result<Vec<Chunk>> {
        let properties = |chunk: &Chunk| ClaimProperties::of(chunk, self, started);
        let mut chunks = Vec::<Chunk>::new();
        let mut count = 0;
        let mut bytes = 0;
        let pending = Chunk::pending(tx, &job.queue, self.after + 1..=i64::MAX, Order::Ascending);
        for chunk in pending.records() {
            let chunk = chunk?;
            match chunks.first() {
                None if chunk.has_restored() => return Err(restored(&job.name)),
                Some(_) if chunk.has_restored() => break,
                Some(first) if properties(first) != properties(&chunk) => break,
                _ => {}
            }
            let pending = chunk.sums.pending as usize;
            count += pending;
            bytes += chunk.payload_bytes() * pending / chunk.outcomes.len();
            chunks.push(chunk);
            if count >= self.min_messages && Lines::would_fill(self.batches, count, bytes) {
                break;
            }
        }
        Ok(chunks)
    }
}

impl Claim {
    /// Makes a claim for new messages that do not go through the outbox.
    pub fn new(payloads: impl Into<Encoded>, fence: Fence) -> Self {
        let payloads = payloads.into();
        let series =
            std::iter::repeat_with(|| Span { first: MessageId::series(), count: Lines::BATCH });
        let ids = series.flat_map(Span::ids).take(payloads.len()).collect();
        Self { ids, payloads, now: now(), fence, ..Self::default() }
    }

    pub(crate) fn add_recordings(&mut self, tx: &Tx, chunk: &Chunk) -> Result<()> {
        let recordings = chunk.recordings(tx)?.into_iter();
        self.recordings.extend(recordings.map(|(at, recordings)| (chunk.id.nth(at), recordings)));
        Ok(())
    }

    fn push(&mut self, chunk: &Chunk, at: usize, payload: &[u8]) {
        let id = chunk.id.nth(at);
        self.ids.push(id);
        self.payloads.push(payload);
        self.numberings.extend(chunk.numberings.get(&at).map(|n| (id, Numbering(n.clone()))));
        self.replays.extend(chunk.was_delivered(at).then(|| (id, chunk.deliveries(at))));
        self.resent.extend(chunk.resent(at).map(|overwrite| (id, overwrite)));
    }
}

/// What has handled a message.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Handler {
    /// Each version as `name@version`, the transformer first.
    pub(crate) plugins: String,
    /// `None` for a former version that stands in for the one in use.
    pub(crate) revision: Option<u64>,
    /// The digest and the text of the delivery's settings. A webhook has none.
    settings: Option<(String, String)>,
}

impl Handler {
    pub fn new(plugins: String, revision: Option<u64>, settings: Option<String>) -> Self {
        Self { plugins, revision, settings: settings.map(|text| (digest(&text), text)) }
    }
}

/// The result of a claim.
#[derive(Default)]
pub struct Settlement {
    pub ids: Vec<MessageId>,
    /// A receipt and its handler for each of the first `ids`. Messages without one stay pending.
    pub receipts: Vec<Option<(Receipt, Arc<Handler>)>>,
    pub numberings: HashMap<MessageId, Numbering>,
    /// The value of `newer` that each item was written with, in the order of the messages.
    pub stamps: Vec<(MessageId, u32, RawBson)>,
    /// What stateful transformers gave, also for messages that stay pending, and what that has changed.
    pub recordings: HashMap<MessageId, Recordings>,
    pub step_changes: StepChanges,
    pub replies: Replies,
    /// The claim's write time.
    pub now: i64,
    /// Whether the messages without a receipt may have been written, fully or partly.
    pub in_doubt: bool,
    pub stall: Option<Problem>,
    /// No new attempt is made before this time, unless the configuration changes.
    pub resume_at: Option<Timestamp>,
}

impl Settlement {
    fn apply(&self, tx: &Tx, queue: &Queue) -> Result<()> {
        let Self { ids, receipts, in_doubt, stall, .. } = self;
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
            chunk.written_at = chunk.written_at.or((settled > 0).then_some(self.now));
            self.set_outcome(tx, &mut chunk, ids, receipts)?;
            let recorded =
                ids.iter().filter_map(|id| Some((id.split().1, self.recordings.get(id)?.clone())));
            chunk.update_recordings(tx, recorded.collect())?;
            chunk.save(tx)?;
        }

        self.replies.publish(tx)?;
        crate::step_state::apply(tx, &StateOwner::delivery(queue), &self.step_changes)?;
        let receipts = Vec::from_iter(receipts.iter().flatten().map(|(receipt, _)| receipt));
        if !receipts.is_empty() {
            rate::add(tx, queue, receipts.iter().map(|receipt| receipt.written()).sum())?;
        }
        let mut ledger = Ledger::of(tx, queue)?;
        // A webhook that its receiver has paused goes on showing that reason.
        let is = |stall: &Option<Problem>, code| stall.as_ref().is_some_and(|it| it.is(code));
        let keeps_reason = is(stall, Code::JobDisabled) && is(&ledger.stall, Code::WebhookGone);
        let stall = &if keeps_reason { ledger.stall.clone() } else { stall.clone() };
        let has_succeeded =
            receipts.last().map_or(ledger.has_succeeded, |last| last.rejected.is_empty());
        let retry_after = self.retry_after(tx)?;
        let is_over = !in_doubt || receipts.len() == ids.len();
        let has_forgotten = is_over && ledger.forget_answers(tx, self.now);
        let mut is_edited = false;
        for (_, handler) in self.receipts.iter().flatten() {
            if let Some((digest, text)) = &handler.settings {
                is_edited |= ledger.keep_settings(tx, digest, text)?;
            }
        }
        if !has_forgotten
            && !is_edited
            && (&ledger.stall, ledger.retry_after, ledger.has_succeeded)
                == (stall, retry_after, has_succeeded)
        {
            return Ok(());
        }
        ledger.set_stall(stall.clone());
        ledger.retry_after = retry_after;
        ledger.has_succeeded = has_succeeded;
        ledger.save(tx)
    }

    /// Gives some messages of one chunk their receipts.
    fn set_outcome(
        &self,
        tx: &Tx,
        chunk: &mut Chunk,
        mut ids: &[MessageId],
        receipts: &[Option<(Receipt, Arc<Handler>)>],
    ) -> Result<()> {
        for alike in receipts.chunk_by(|a, b| a == b) {
            let alike_ids = ids.split_off(..alike.len()).unwrap_or_default();
            let Some((receipt, handler)) = &alike[0] else { continue };
            let outcome = Arc::new(Outcome::written(receipt, chunk.attempts, handler));
            let has_written = receipt.rejected.is_empty() || receipt.written() > 0;
            for id in alike_ids {
                let at = id.split().1;
                chunk.set_outcome(at, outcome.clone());
                if let Some((digest, _)) = handler.settings.as_ref().filter(|_| has_written) {
                    chunk.written_under.set(at, digest);
                }
                chunk.numberings.extend(self.numberings.get(id).map(|n| (at, n.0.clone())));
            }
        }
        let stamps = self.stamps.iter().filter(|(id, ..)| id.split().0 == chunk.id);
        let stamps = stamps.map(|(id, item, value)| ((id.split().1, *item), value.clone()));
        chunk.add_stamps(tx, stamps.collect())
    }

    fn retry_after(&self, tx: &Tx) -> Result<Option<RetryAfter>> {
        let Some(until) = self.resume_at else { return Ok(None) };
        let (until, since) = (until.as_millisecond(), now());
        Ok(Some(RetryAfter { until, since, revision: Settings::load(tx)?.revision }))
    }
}

impl OutboxStore {
    /// Claims the next batch. A claim is in doubt until it is settled, which is the correct state
    /// if the process dies or the power fails. Fails with the last stall during a retry-after, if the
    /// next message waits for an operator, or if the job has been stopped since it was loaded.
    pub async fn claim(
        &self,
        job: &JobRevision,
        wanted: ClaimRequest,
        fence: &Fence,
    ) -> Result<Claimed> {
        let job = job.clone();
        let claim_fence = fence.clone();
        self.write_under(fence, Durability::Synced, move |tx| {
            job.expect_active(tx)?;
            let queue = &job.queue;
            let Ledger { stall, retry_after, has_succeeded, resends, .. } = Ledger::of(tx, queue)?;
            if let Some((stall, RetryAfter { until, since, revision })) = stall.zip(retry_after)
                && now() < until
                && setback(since) == 0
                && revision == Settings::load(tx)?.revision
            {
                return Err(stall);
            }
            let started = now().max(wanted.later_than + 1);
            let chunks = wanted.choose(tx, &job, started)?;
            let (Some(first), Some(last)) = (chunks.first(), chunks.last()) else {
                return Ok(Claimed::Nothing);
            };
            let bytes = chunks.iter().map(Chunk::payload_bytes).sum();
            if bytes > wanted.bytes {
                return Ok(Claimed::Needs { bytes });
            }

            let ClaimProperties { now, in_doubt_at, metadata, encoding } =
                ClaimProperties::of(first, wanted, started);
            let sequence = last.sequence;
            let mut claim = Claim {
                payloads: Encoded::new(encoding),
                now,
                in_doubt_at,
                metadata,
                resends,
                attempts: first.attempts + 1,
                follows_success: has_succeeded,
                fence: claim_fence.clone(),
                state_basis: StateBasis::Stored(StepChanges::default()),
                ..Claim::default()
            };
            if in_doubt_at.is_some() {
                claim.answers = answers::load(tx, queue, now)?;
            }
            for mut chunk in chunks {
                let payloads = chunk.payloads(tx)?;
                claim.add_recordings(tx, &chunk)?;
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

    /// Records the receipts, and the problem that blocks the queue, if any.
    pub async fn settle(&self, queue: &Queue, settlement: Settlement, fence: &Fence) -> Result<()> {
        let queue = queue.clone();
        self.write_under(fence, Durability::Buffered, move |tx| settlement.apply(tx, &queue)).await
    }

    /// The sequences of the queue's oldest and newest pending chunks.
    pub async fn pending_range(&self, queue: &Queue) -> Result<Option<(i64, i64)>> {
        let queue = queue.clone();
        self.read(move |tx| {
            let end = |order| Chunk::pending(tx, &queue, ANY_RANK, order).first();
            let Some(oldest) = end(Order::Ascending)? else { return Ok(None) };
            Ok(end(Order::Descending)?.map(|newest| (oldest.sequence, newest.sequence)))
        })
        .await
    }

    /// The pending messages and the sequence of the first chunk in `sequences`. Claims nothing.
    pub async fn first_pending(
        &self,
        queue: &Queue,
        sequences: RangeInclusive<i64>,
    ) -> Result<Option<(Encoded, i64)>> {
        let queue = queue.clone();
        if sequences.is_empty() {
            return Ok(None);
        }
        self.read(move |tx| {
            let first = Chunk::pending(tx, &queue, sequences.clone(), Order::Ascending).first()?;
            let Some(chunk) = first else { return Ok(None) };
            let pending = chunk.payloads(tx)?.select(chunk.indices(MessageState::Pending));
            Ok(Some((pending, chunk.sequence)))
        })
        .await
    }
}

#[cfg(test)]
mod tests;
