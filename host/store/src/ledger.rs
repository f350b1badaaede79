//! The totals of each queue's messages, and the quota that they count towards.

use std::collections::BTreeSet;
use std::fmt;

use eclusa_core::message::{Lines, MessageState};
use eclusa_core::{JobId, JobName, Problem, Result, Role, problem};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::serde_as;

use crate::backup::restored;
use crate::chunk::Chunk;
use crate::form::{AsProblem, AsQueue};
use crate::records::{ANY_RANK, Record, Tx, Walk};
use crate::{OutboxStore, checkpoint, identity, now, time};
use eclusa_keyspace::{Durability, Order};

/// The list of the queues that have pending or dead messages.
const BUSY: &str = "busy";

/// The most chunks of each queue that an upgrade reads, since it runs in one transaction.
const MAX_SCAN: usize = 10_000;

/// The messages that a delivery must write, or a collector's messages that wait for a reader.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Queue {
    pub role: Role,
    pub id: JobId,
}

/// The messages of one job that are not yet done with.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Backlog {
    /// Not yet written, or not yet acknowledged.
    pub pending: u64,
    /// Rejected, and waiting for a retry.
    pub dead: u64,
    /// What the two take of the outbox's quota.
    pub bytes: u64,
    /// When the oldest pending message came.
    #[cfg_attr(feature = "utoipa", schema(value_type = Option<String>, format = DateTime))]
    pub oldest: Option<Timestamp>,
    /// Why the pending messages are held up.
    pub problem: Option<Problem>,
    #[serde(skip)]
    #[doc(hidden)]
    pub stalled_since: Option<Timestamp>,
    /// When the oldest dead message was last tried.
    #[serde(skip)]
    #[doc(hidden)]
    pub dead_since: Option<Timestamp>,
    /// When the last message came.
    #[serde(skip)]
    #[doc(hidden)]
    pub newest: Option<Timestamp>,
    /// The name that its job has now.
    #[serde(skip)]
    #[doc(hidden)]
    pub job: JobName,
}

impl Backlog {
    /// The warning for a backlog whose job no longer exists.
    #[doc(hidden)]
    pub fn stranded(&self) -> Problem {
        let states = match (self.pending, self.dead) {
            (_, 0) => "pending",
            (0, _) => "dead",
            _ => "both",
        };
        let count = self.pending + self.dead;
        problem!("messages_stranded", job = self.job, count = count, states = states)
    }
}

#[serde_as]
#[derive(Serialize, Deserialize)]
pub(crate) struct Ledger {
    #[serde_as(as = "AsQueue")]
    pub(crate) queue: Queue,
    /// The sequence of the queue's newest chunk.
    pub(crate) sequence: i64,
    /// When that chunk came. Unlike the sequence, it follows a clock that is set back.
    #[serde(default)]
    pub(crate) received_at: Option<i64>,
    pub(crate) sums: Sums,
    /// Why the last attempt stalled.
    #[serde_as(as = "Option<AsProblem>")]
    pub(crate) stall: Option<Problem>,
    #[serde(default)]
    stalled_since: Option<i64>,
    #[serde(rename = "rest", default)]
    pub(crate) retry_after: Option<RetryAfter>,
    /// Whether the last message that was settled was delivered.
    #[serde(default)]
    pub(crate) has_succeeded: bool,
    /// The versions that failed on probation, whose dead messages still await a retry.
    #[serde(default, rename = "second_chances")]
    pub(crate) rollback_retries: BTreeSet<String>,
    /// Messages up to this sequence may be older than a write that the outbox has no record of.
    #[serde(default)]
    pub(crate) untraced: i64,
    /// Whether the queue has ever had a message that no collector made.
    #[serde(default)]
    pub(crate) has_taken_posts: bool,
    /// The digest of the settings that messages were last written with.
    #[serde(default)]
    pub(crate) settings: Option<String>,
    /// Increases whenever messages become pending again.
    #[serde(default)]
    pub(crate) resends: u64,
    /// The write times of the claims whose lookup answers are stored.
    #[serde(default)]
    pub(crate) answered: BTreeSet<i64>,
}

/// A destination's request to get nothing until a given time.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct RetryAfter {
    pub(crate) until: i64,
    #[serde(default)]
    pub(crate) since: i64,
    /// The configuration's revision. A change may name another destination, so it ends the wait.
    pub(crate) revision: i64,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sums {
    pub(crate) pending: u64,
    pub(crate) dead: u64,
    /// The bytes of pending and dead messages, which count towards the quota.
    pub(crate) held: u64,
    /// The bytes of delivered messages.
    #[serde(rename = "kept")]
    pub(crate) retained: u64,
}

/// The outbox quota of the process that last began to serve. Other processes use it too.
#[derive(Serialize, Deserialize)]
struct Quota(u64);

impl Record for Quota {
    const KIND: &str = "quota";
}

impl Record for Ledger {
    const KIND: &str = "queue";

    fn lists(&self) -> Vec<(String, i64)> {
        Vec::from_iter((self.sums.pending + self.sums.dead > 0).then(|| (BUSY.into(), 0)))
    }
}

impl Queue {
    pub fn delivery(id: &JobId) -> Self {
        Self { role: Role::Delivery, id: id.clone() }
    }

    pub fn collector(id: &JobId) -> Self {
        Self { role: Role::Collector, id: id.clone() }
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.role.as_str(), self.id)
    }
}

impl Ledger {
    pub(crate) fn of(tx: &Tx, queue: &Queue) -> Result<Self> {
        let new = || Self {
            queue: queue.clone(),
            sequence: 0,
            received_at: None,
            sums: Sums::default(),
            stall: None,
            stalled_since: None,
            retry_after: None,
            has_succeeded: false,
            rollback_retries: BTreeSet::new(),
            untraced: 0,
            has_taken_posts: false,
            settings: None,
            resends: 0,
            answered: BTreeSet::new(),
        };
        Ok(tx.get(&queue.to_string())?.unwrap_or_else(new))
    }

    /// Returns the sequence of a new chunk at the end of the queue.
    pub(crate) fn next_sequence(&mut self) -> i64 {
        self.received_at = Some(now());
        self.sequence = Timestamp::now().as_microsecond().max(self.sequence + 1);
        self.sequence
    }

    /// Replaces one chunk's part of the sums.
    pub(crate) fn recount(mut self, tx: &Tx, old: Sums, new: Sums) -> Result<()> {
        let replaced =
            |part: fn(&Sums) -> u64| (part(&self.sums) + part(&new)).saturating_sub(part(&old));
        self.sums = Sums {
            pending: replaced(|sums| sums.pending),
            dead: replaced(|sums| sums.dead),
            held: replaced(|sums| sums.held),
            retained: replaced(|sums| sums.retained),
        };
        if self.sums.pending == 0 {
            for now in self.answered.clone() {
                self.forget_answers(tx, now);
            }
        }
        self.save(tx)
    }

    pub(crate) fn set_stall(&mut self, stall: Option<Problem>) {
        let is_same = self.stall.as_ref().map(Problem::code) == stall.as_ref().map(Problem::code);
        self.stalled_since = self.stalled_since.filter(|_| is_same).or_else(|| Some(now()));
        self.stall = stall;
    }

    pub(crate) fn save(&self, tx: &Tx) -> Result<()> {
        tx.put(&self.queue.to_string(), self)
    }

    pub(crate) fn busy(tx: &Tx) -> Result<Vec<Self>> {
        tx.list(BUSY, Order::Ascending).records().collect()
    }

    fn backlog(self, tx: &Tx) -> Result<(Queue, Backlog)> {
        let Self { queue, sums, stall, stalled_since, sequence, .. } = self;
        let oldest = Chunk::pending(tx, &queue, ANY_RANK, Order::Ascending).first()?;
        let dead = Chunk::list(Some(&queue.id), Some(MessageState::Dead));
        let dead = tx.list::<Chunk>(&dead, Order::Ascending).first()?;
        let is_restored = oldest.as_ref().is_some_and(Chunk::has_restored);
        let job = identity::name(tx, &queue)?;
        let stall = if is_restored { Some(restored(&job)) } else { stall };
        let backlog = Backlog {
            stalled_since: stalled_since.map(time),
            dead_since: dead.map(|chunk| time(chunk.attempted_at.unwrap_or(chunk.changed_at))),
            newest: Some(time(sequence / 1000)),
            pending: sums.pending,
            dead: sums.dead,
            bytes: sums.held,
            oldest: oldest.map(|chunk| time(chunk.created_at)),
            problem: stall.filter(|_| sums.pending > 0),
            job,
        };
        Ok((queue, backlog))
    }
}

impl OutboxStore {
    pub async fn check_capacity(&self, queues: Vec<Queue>, bytes: u64, quota: u64) -> Result<()> {
        self.read(move |tx| {
            let admit = |queue| Load::of(tx, queue, bytes, quota)?.admit(tx, queue, bytes, quota);
            queues.iter().try_for_each(admit)?;
            if bytes > 0 { tx.expect_space(bytes) } else { Ok(()) }
        })
        .await
    }

    /// Whether anything but a collector has ever given the queue a message.
    pub async fn has_taken_posts(&self, queue: &Queue) -> Result<bool> {
        let queue = queue.clone();
        self.read(move |tx| Ok(Ledger::of(tx, &queue)?.has_taken_posts)).await
    }

    pub async fn backlog(&self, queue: &Queue) -> Result<Backlog> {
        let queue = queue.clone();
        self.read(move |tx| Ok(Ledger::of(tx, &queue)?.backlog(tx)?.1)).await
    }

    /// The bytes of checkpoints that count towards the quota.
    pub async fn checkpoint_bytes(&self) -> Result<u64> {
        Ok(self.read(checkpoint::Sizes::load).await?.total())
    }

    pub async fn set_served_quota(&self, quota: u64) -> Result<()> {
        self.write(Durability::Buffered, move |tx| tx.put("", &Quota(quota))).await
    }

    pub async fn served_quota(&self) -> Result<Option<u64>> {
        Ok(self.read(|tx| tx.get("")).await?.map(|Quota(quota)| quota))
    }

    /// Every queue that has pending messages, or dead ones that await a retry after a rollback.
    pub async fn pending_queues(&self) -> Result<Vec<Queue>> {
        let busy = self.read(Ledger::busy).await?.into_iter();
        let has_work =
            |ledger: &Ledger| ledger.sums.pending > 0 || !ledger.rollback_retries.is_empty();
        Ok(busy.filter(has_work).map(|ledger| ledger.queue).collect())
    }

    /// Every queue that has pending or dead messages.
    pub async fn backlogs(&self) -> Result<Vec<(Queue, Backlog)>> {
        self.read(|tx| Ledger::busy(tx)?.into_iter().map(|busy| busy.backlog(tx)).collect()).await
    }
}

/// The bytes that one queue and the whole store count towards the quota.
pub(crate) struct Load {
    queued: u64,
    /// Read only if the queue is not exempt, or would not be with the new messages.
    total: u64,
}

impl Load {
    /// Reads the load of a queue that is about to get up to `bytes` more.
    pub(crate) fn of(tx: &Tx, queue: &Queue, bytes: u64, quota: u64) -> Result<Self> {
        let queued = Ledger::of(tx, queue)?.sums.held;
        let total = if is_exempt(queued + bytes, quota) { queued } else { total(tx)? };
        Ok(Self { queued, total })
    }

    /// Counts new messages. Fails if the outbox is full, or would be more than a batch over its
    /// quota. An empty queue accepts messages that are larger than the whole quota.
    pub(crate) fn admit(&mut self, tx: &Tx, queue: &Queue, bytes: u64, quota: u64) -> Result<()> {
        let excess = bytes.saturating_sub(Lines::BATCH_BYTES as u64);
        let queued = if self.queued == 0 && excess >= quota { 0 } else { self.queued + excess };
        if is_full(queued, self.total + excess, quota) {
            return Err(full(&identity::name(tx, queue)?, quota));
        }
        self.queued += bytes;
        self.total += bytes;
        Ok(())
    }
}

/// Sets `has_taken_posts` in a store of an older format, from the messages that are still there.
pub(crate) fn note_posts(tx: &Tx) -> Result<()> {
    for mut ledger in tx.all::<Ledger>("")? {
        let all = Chunk::list(Some(&ledger.queue.id), None);
        let mut chunks = tx.list::<Chunk>(&all, Order::Descending).records().take(MAX_SCAN);
        if chunks.any(|chunk| chunk.is_ok_and(|chunk| chunk.source.is_none())) {
            ledger.has_taken_posts = true;
            ledger.save(tx)?;
        }
    }
    Ok(())
}

/// All bytes that count towards the quota.
pub(crate) fn total(tx: &Tx) -> Result<u64> {
    let held: u64 = Ledger::busy(tx)?.iter().map(|ledger| ledger.sums.held).sum();
    Ok(held + checkpoint::Sizes::load(tx)?.total())
}

/// Fails if a backlog's queue is full. `total` is the bytes of the whole store.
pub fn expect_space(backlog: &Backlog, total: u64, quota: u64) -> Result<()> {
    if is_full(backlog.bytes, total, quota) { Err(full(&backlog.job, quota)) } else { Ok(()) }
}

fn is_full(held: u64, total: u64, quota: u64) -> bool {
    !is_exempt(held, quota) && total >= quota
}

fn full(job: &JobName, quota: u64) -> Problem {
    problem!("outbox_full", job = job, limit = bytesize::ByteSize(quota))
}

/// A full outbox still accepts messages for a queue that holds at most 1% of the quota. So a
/// destination that is down stops only its own jobs.
pub(crate) fn is_exempt(held: u64, quota: u64) -> bool {
    held <= quota / 100
}
