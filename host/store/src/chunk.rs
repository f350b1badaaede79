//! A record of the outbox: up to a batch of messages with consecutive ids, and the outcome of each.

mod offer;
mod outcome;
mod past;
mod recordings;
mod settings;
mod stamps;
mod transfer;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use eclusa_core::message::{Encoded, Encoding, IdScheme, MessageId, MessageState, Metadata};
use eclusa_core::{JobId, Result};
pub(crate) use offer::Offer;
pub(crate) use outcome::Outcome;
pub use past::Overwrite;
pub(crate) use past::versions;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::serde_as;

use self::past::Past;
use self::settings::WrittenUnder;
use crate::form::AsQueue;
use crate::ledger::{Ledger, Sums};
use crate::records::{Record, Tx, Walk, damaged};
use crate::{Entry, Queue, millis, now, waiting};
use eclusa_keyspace::Order;

/// The approximate disk size of a chunk without its payloads.
const RECORD_BYTES: usize = 1000;

/// The list of chunks with delivered messages and no pending ones, ordered by last change.
pub(crate) const EXPIRING: &str = "expiring";

#[serde_as]
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub(crate) id: MessageId,
    #[serde_as(as = "AsQueue")]
    pub(crate) queue: Queue,
    /// Increases within a queue. It follows the clock in microseconds, so queues sort together.
    pub(crate) sequence: i64,
    pub(crate) source: Option<JobId>,
    /// The plugin of the source collector, as `name@version`.
    #[serde(default)]
    collected_by: Option<String>,
    /// Whether marks [wait](crate::waiting) for its messages.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_awaited: bool,
    pub(crate) created_at: i64,
    pub(crate) attempts: u32,
    pub(crate) attempted_at: Option<i64>,
    /// The write time of an attempt whose outcome is unknown.
    pub(crate) in_doubt_since: Option<i64>,
    /// The same, for single messages that are dead or pending again. Settling the other messages
    /// clears `in_doubt_since`, but these messages must stay in doubt.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    doubts: BTreeMap<usize, i64>,
    /// Whether the last attempt has been claimed and not settled.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_unsettled: bool,
    /// The write time of the first attempt that settled a message. A replay reuses it.
    #[serde(default)]
    pub(crate) written_at: Option<i64>,
    /// While `offers` is empty, the first `offered` messages are hidden until `visible_at`.
    offered: usize,
    visible_at: i64,
    /// Each message's offer, run-length encoded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    offers: Vec<(Offer, usize)>,
    pub(crate) changed_at: i64,
    /// One outcome for each message. Equal outcomes are shared.
    #[serde(with = "outcome::packed")]
    pub(crate) outcomes: Vec<Arc<Outcome>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    past: Vec<Past>,
    /// What the operator lets single messages overwrite, when they are next written.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    overwrites: BTreeMap<usize, Overwrite>,
    #[serde(default, skip_serializing_if = "WrittenUnder::is_empty")]
    pub(crate) written_under: WrittenUnder,
    /// Whether the chunk has [stamps].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_stamps: bool,
    /// Whether the chunk has [recordings].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_recordings: bool,
    /// These two are the stored form of the [`Metadata`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    late: Option<Value>,
    #[serde(default)]
    numbers_payloads: bool,
    /// The item numbers of each message that a transformer split and that was only partly stored.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) numberings: BTreeMap<usize, Vec<Option<u64>>>,
    #[serde(default, skip_serializing_if = "Encoding::is_json")]
    pub(crate) encoding: Encoding,
    bytes: u64,
    /// This chunk's part of its queue's sums.
    pub(crate) sums: Sums,
}

impl Record for Chunk {
    const KIND: &str = "chunk";

    fn lists(&self) -> Vec<(String, i64)> {
        let Sums { pending, dead, retained, .. } = self.sums;
        let job = &self.queue.id;
        let states = [
            (None, 1),
            (Some(MessageState::Pending), pending),
            (Some(MessageState::Delivered), retained),
            (Some(MessageState::Dead), dead),
        ];
        let states = states.into_iter().filter(|(_, amount)| *amount > 0);
        let history =
            states.flat_map(|(state, _)| [Self::list(None, state), Self::list(Some(job), state)]);
        let lists = history.chain((pending > 0).then(|| self.queue.to_string()));
        let expiring = (pending == 0 && retained > 0).then(|| (EXPIRING.into(), self.changed_at));
        lists.map(|list| (list, self.sequence)).chain(expiring).collect()
    }
}

impl Chunk {
    /// Stores an entry's payloads, which nobody sees until the chunk is [published](Self::publish).
    pub(crate) fn new(tx: &Tx, entry: &Entry) -> Self {
        let count = entry.payloads.len();
        let is_offered = entry.offered_for.is_some();
        let mut chunk = Self {
            id: entry.id,
            queue: entry.queue.clone(),
            sequence: 0,
            source: entry.source.as_ref().map(|(job, _)| job.clone()),
            collected_by: entry.source.as_ref().map(|(_, plugin)| plugin.clone()),
            is_awaited: entry.is_awaited,
            late: entry.metadata.late.clone(),
            created_at: now(),
            attempts: is_offered.into(),
            attempted_at: None,
            in_doubt_since: None,
            doubts: BTreeMap::new(),
            is_unsettled: false,
            written_at: None,
            offered: if is_offered { count } else { 0 },
            visible_at: entry.offered_for.map_or(0, millis),
            offers: Vec::new(),
            changed_at: now(),
            outcomes: std::iter::repeat_n(Arc::new(Outcome::Pending), count).collect(),
            past: Vec::new(),
            overwrites: BTreeMap::new(),
            written_under: WrittenUnder::default(),
            has_stamps: false,
            has_recordings: false,
            numbers_payloads: entry.metadata.id_scheme == IdScheme::Numbered,
            numberings: BTreeMap::new(),
            encoding: entry.payloads.encoding(),
            bytes: 0,
            sums: Sums::default(),
        };
        chunk.set_payloads(tx, Some(&entry.payloads));
        chunk
    }

    pub(crate) fn metadata(&self) -> Metadata {
        let id_scheme = if self.numbers_payloads { IdScheme::Numbered } else { IdScheme::Shared };
        Metadata { late: self.late.clone(), id_scheme }
    }

    /// Appends the chunk to its queue. The visibility timeout of offered messages starts now.
    pub(crate) fn publish(mut self, tx: &Tx) -> Result<()> {
        let mut ledger = Ledger::of(tx, &self.queue)?;
        ledger.has_taken_posts |= self.source.is_none();
        self.sequence = ledger.next_sequence();
        self.sums = self.count();
        self.visible_at += now();
        ledger.recount(tx, Sums::default(), self.sums)?;
        tx.insert(&self.id.to_string(), &self)
    }

    /// The name of the list, ordered by sequence, of the chunks with this job and message state.
    pub(crate) fn list(job: Option<&JobId>, state: Option<MessageState>) -> String {
        let state = state.map_or("all", MessageState::as_str);
        job.map_or_else(|| format!("{state} *"), |job| format!("{state} {job}"))
    }

    /// A queue's chunks that have pending messages.
    pub(crate) fn pending(
        tx: &Tx,
        queue: &Queue,
        sequences: RangeInclusive<i64>,
        order: Order,
    ) -> impl Walk<Self> {
        tx.listed(&queue.to_string(), sequences, order)
    }

    /// The chunk that holds a message, and the message's index in it.
    pub(crate) fn holding(tx: &Tx, id: MessageId) -> Result<Option<(Self, usize)>> {
        let (series, index) = id.split();
        let chunk = tx.get::<Self>(&series.to_string())?;
        Ok(chunk.filter(|chunk| index < chunk.outcomes.len()).map(|chunk| (chunk, index)))
    }

    pub(crate) fn indices(&self, state: MessageState) -> Vec<usize> {
        (0..self.outcomes.len()).filter(|at| self.outcomes[*at].state() == Some(state)).collect()
    }

    pub(crate) fn is_pending(&self, at: usize) -> bool {
        self.outcomes.get(at).is_some_and(|outcome| outcome.state() == Some(MessageState::Pending))
    }

    pub(crate) fn has_restored(&self) -> bool {
        self.outcomes.iter().any(|outcome| **outcome == Outcome::Restored)
    }

    pub(crate) fn payload_bytes(&self) -> usize {
        (self.bytes as usize).saturating_sub(RECORD_BYTES)
    }

    /// Sets a message's outcome, unless it is no longer pending. Returns whether it was set.
    pub(crate) fn set_outcome(&mut self, at: usize, outcome: Arc<Outcome>) -> bool {
        let is_pending = self.is_pending(at);
        if is_pending {
            self.outcomes[at] = outcome;
            self.doubts.remove(&at);
            self.overwrites.remove(&at);
        }
        is_pending
    }

    /// Like [`set_outcome`](Self::set_outcome), but a message that is in doubt stays in doubt.
    pub(crate) fn give_up(&mut self, at: usize, outcome: Arc<Outcome>) -> bool {
        let doubt = self.doubt();
        let is_pending = self.set_outcome(at, outcome);
        if let Some(since) = doubt.filter(|_| is_pending) {
            self.doubts.insert(at, since);
        }
        is_pending
    }

    /// The write time of an attempt that may have stored some of the pending messages.
    pub(crate) fn doubt(&self) -> Option<i64> {
        let mut doubts = self.doubts.iter().filter(|(at, _)| self.is_pending(**at));
        self.in_doubt_since.or_else(|| doubts.next().map(|(_, since)| *since))
    }

    /// Whether a message has had any effect on its destination.
    pub(crate) fn has_written(&self, at: usize) -> bool {
        matches!(&*self.outcomes[at], Outcome::Written { receipt, .. } if receipt.has_effect())
            || self.was_delivered(at)
    }

    /// A message that is gone has a placeholder.
    pub(crate) fn payloads(&self, tx: &Tx) -> Result<Encoded> {
        Encoded::split(self.encoding, tx.needed_blob(&self.blob())?).map_err(damaged)
    }

    /// Payloads are stored apart from the chunk, because every attempt rewrites the chunk.
    pub(crate) fn set_payloads(&mut self, tx: &Tx, payloads: Option<&Encoded>) {
        self.bytes = payloads.map_or(0, |payloads| payloads.size() + RECORD_BYTES) as u64;
        tx.set_blob(&self.blob(), payloads.map(Encoded::as_bytes));
    }

    pub(crate) fn save(mut self, tx: &Tx) -> Result<()> {
        let old = self.sums;
        let key = self.id.to_string();
        self.sums = self.count();
        self.adjust_to_clock();
        self.changed_at = now();
        if self.sums != old {
            Ledger::of(tx, &self.queue)?.recount(tx, old, self.sums)?;
            waiting::follow(tx, &self)?;
        }
        if self.bytes > 0 {
            return tx.put(&key, &self);
        }
        self.remove_stamps(tx);
        self.remove_recordings(tx);
        tx.remove::<Self>(&key)
    }

    /// Removes these messages and their payloads. Removes the chunk too if no message is left.
    pub(crate) fn remove(mut self, tx: &Tx, indices: &[usize]) -> Result<()> {
        if indices.iter().any(|at| self.has_written(*at)) {
            let mut ledger = Ledger::of(tx, &self.queue)?;
            ledger.untraced = ledger.untraced.max(self.sequence);
            ledger.save(tx)?;
        }
        let payloads = self.has_others(indices).then(|| self.payloads(tx)).transpose()?;
        self.erase(tx, indices, payloads);
        self.update_recordings(tx, BTreeMap::new())?;
        self.save(tx)
    }

    /// Whether the chunk has a message that is not among these.
    fn has_others(&self, indices: &[usize]) -> bool {
        let is_live = |at: &usize| self.outcomes[*at].state().is_some();
        (0..self.outcomes.len()).filter(is_live).count()
            > indices.iter().copied().filter(is_live).count()
    }

    /// Makes these messages gone, and stores what is left of `payloads`.
    fn erase(&mut self, tx: &Tx, indices: &[usize], payloads: Option<Encoded>) {
        let gone = Arc::new(Outcome::Gone);
        let mut left = Encoded::new(self.encoding);
        indices.iter().for_each(|at| self.outcomes[*at] = gone.clone());
        for (payload, outcome) in payloads.iter().flat_map(Encoded::iter).zip(&self.outcomes) {
            match outcome.state() {
                Some(_) => left.push(payload),
                None => left.push_placeholder(),
            }
        }
        self.set_payloads(tx, Some(&left).filter(|left| !left.is_empty()));
    }

    fn count(&self) -> Sums {
        let states = [MessageState::Pending, MessageState::Dead, MessageState::Delivered];
        let [pending, dead, delivered] = states.map(|state| self.indices(state).len() as u64);
        let held = self.bytes * (pending + dead) / (pending + dead + delivered).max(1);
        Sums { pending, dead, held, retained: self.bytes - held }
    }

    fn blob(&self) -> String {
        format!("payloads {}", self.id)
    }
}
