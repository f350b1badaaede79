//! How messages enter the outbox, and when they leave it.

use std::time::Duration;

use eclusa_core::message::{Encoded, MessageId, MessageState, Metadata};
use eclusa_core::{Fence, JobId, Result};
use serde::{Deserialize, Serialize};

use crate::chunk::{Chunk, EXPIRING};
use crate::ledger::{Ledger, Load};
use crate::records::{ANY_RANK, Record, Tx, Walk};
use crate::{
    JobRevision, OutboxStore, Queue, Request, audit, digest, identity, millis, now, request,
};
use eclusa_keyspace::{Durability, Order};

/// The most records of each kind that one sweep removes, so that it never blocks the store long.
const SWEEP: usize = 100;

/// The most chunks that one transaction forwards. It may copy the payloads of each.
const FORWARDED: usize = 16;

const BY_DEADLINE: &str = "deadline";

/// Up to a batch of new messages, with consecutive ids from `id`.
#[derive(Clone, Debug)]
pub struct Entry {
    pub id: MessageId,
    pub queue: Queue,
    /// The collector that made them, and its plugin as `name@version`.
    pub source: Option<(JobId, String)>,
    pub payloads: Encoded,
    /// Set if a reader already has the messages. It has this long to acknowledge them.
    pub offered_for: Option<Duration>,
    /// Whether marks wait for the delivery of these messages.
    pub is_awaited: bool,
    pub metadata: Metadata,
}

/// A webhook's answers, and the queues that get each of them.
#[derive(Default)]
pub struct Replies {
    pub queues: Vec<Queue>,
    pub messages: Encoded,
}

/// Consecutive messages of one chunk. This type is stored: do not rename its fields.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Span {
    pub first: MessageId,
    pub count: usize,
}

/// Where a run stores messages, hidden, until it can commit them.
#[derive(Clone, Debug)]
pub struct Spool {
    pub run: String,
    /// The run cannot live longer than this.
    pub lifetime: Duration,
    pub fence: Fence,
    /// The number of entries that the run has spooled since its last commit.
    pub count: usize,
}

/// A chunk that its run has not published yet. If the run dies, it is removed at the deadline.
#[derive(Serialize, Deserialize)]
struct Spooled {
    deadline: i64,
    chunk: Chunk,
}

impl Record for Spooled {
    const KIND: &str = "staged";

    fn lists(&self) -> Vec<(String, i64)> {
        vec![(BY_DEADLINE.into(), self.deadline)]
    }
}

impl Span {
    pub fn over(ids: &[MessageId]) -> Vec<Self> {
        let follows = |a: &MessageId, b: &MessageId| (a.split().0, a.split().1 + 1) == b.split();
        ids.chunk_by(follows).map(|ids| Self { first: ids[0], count: ids.len() }).collect()
    }

    pub fn ids(self) -> impl Iterator<Item = MessageId> {
        (0..self.count).map(move |at| self.first.nth(at))
    }
}

impl Entry {
    pub fn new(queue: &Queue) -> Self {
        Self {
            id: MessageId::series(),
            queue: queue.clone(),
            source: None,
            payloads: Encoded::default(),
            offered_for: None,
            is_awaited: false,
            metadata: Metadata::default(),
        }
    }

    pub fn bytes(entries: &[Self]) -> usize {
        entries.iter().map(|entry| entry.payloads.size()).sum()
    }

    pub(crate) fn expect_space(tx: &Tx, entries: &[Self]) -> Result<()> {
        if entries.is_empty() { Ok(()) } else { tx.expect_space(Self::bytes(entries) as u64) }
    }

    pub fn span(&self) -> Span {
        Span { first: self.id, count: self.payloads.len() }
    }
}

impl Replies {
    /// No quota applies, since a request cannot be taken back. See [`OutboxStore::expect_room`].
    pub(crate) fn publish(&self, tx: &Tx) -> Result<()> {
        for queue in &self.queues {
            let mut entries = Vec::new();
            pack(&mut entries, &self.messages, queue);
            entries.iter().try_for_each(|entry| Chunk::new(tx, entry).publish(tx))?;
        }
        Ok(())
    }
}

impl Spool {
    /// Publishes the spooled chunks. Returns whether all of them were still there.
    pub(crate) fn publish(&self, tx: &Tx) -> Result<bool> {
        let mut count = 0;
        for found in tx.under::<Spooled>(&self.prefix()).take(self.count) {
            let (key, Spooled { chunk, .. }) = found?;
            tx.remove::<Spooled>(&key)?;
            chunk.publish(tx)?;
            count += 1;
        }
        Ok(count == self.count)
    }

    fn prefix(&self) -> String {
        digest(&self.run)
    }
}

impl OutboxStore {
    /// Stores messages that nobody sees until their run commits.
    pub async fn spool(&self, spool: &mut Spool, entries: Vec<Entry>) -> Result<()> {
        let run = spool.prefix();
        let first = spool.count;
        let deadline = now() + millis(spool.lifetime);
        spool.count += entries.len();
        self.write_under(&spool.fence, Durability::Buffered, move |tx| {
            Entry::expect_space(tx, &entries)?;
            (first..).zip(&entries).try_for_each(|(at, entry)| {
                let chunk = Chunk::new(tx, entry);
                tx.insert(&format!("{run} {at:010}"), &Spooled { deadline, chunk })
            })
        })
        .await
    }

    pub async fn unspool(&self, spool: &Spool) -> Result<()> {
        let run = spool.prefix();
        let prefix = run.clone();
        if self.read(move |tx| tx.under::<Spooled>(&prefix).first()).await?.is_none() {
            return Ok(());
        }
        let unspool = move |tx: &Tx| remove_spooled(tx, tx.under(&run)).map(drop);
        self.write_under(&spool.fence, Durability::Buffered, unspool).await
    }

    /// Adds several senders' messages to each of these queues with one disk sync, and returns each
    /// sender's spans in the first. A repeated request gets the messages that it made before.
    pub async fn enqueue(
        &self,
        queues: Vec<Queue>,
        source: Option<(JobId, String)>,
        sent: Vec<(Encoded, Option<Request>)>,
        quota: u64,
        fence: &Fence,
    ) -> Result<Vec<Result<Vec<Span>>>> {
        self.write_under(fence, Durability::Synced, move |tx| {
            let most = sent.iter().map(|(payloads, _)| payloads.size() as u64).sum();
            let loads = queues.iter().map(|queue| Load::of(tx, queue, most, quota));
            let mut loads = loads.collect::<Result<Vec<_>>>()?;
            let mut entries = vec![Vec::new(); queues.len()];
            let answer = |(payloads, request): &(Encoded, Option<Request>)| {
                let earlier = request.as_ref().map(|request| request.recall(tx)).transpose()?;
                if let Some(earlier) = earlier.flatten() {
                    return Ok(earlier.map(|(spans, _)| spans));
                }
                let admit = |(load, queue): (&mut Load, _)| {
                    load.admit(tx, queue, payloads.size() as u64, quota)
                };
                let spans = loads.iter_mut().zip(&queues).try_for_each(admit).map(|()| {
                    let packed = entries
                        .iter_mut()
                        .zip(&queues)
                        .map(|(all, queue)| pack(all, payloads, queue));
                    Vec::from_iter(packed).into_iter().next().unwrap_or_default()
                });
                if let (Some(request), Ok(spans)) = (request, &spans) {
                    request.remember(tx, spans, false)?;
                }
                Ok(spans)
            };
            let answers = sent.iter().map(answer).collect::<Result<_>>()?;
            let entries = Vec::from_iter(entries.into_iter().flatten());
            Entry::expect_space(tx, &entries)?;
            for entry in entries {
                Chunk::new(tx, &Entry { source: source.clone(), ..entry }).publish(tx)?;
            }
            Ok(answers)
        })
        .await
    }

    /// Fails with `outbox_full` if one of these queues may take no more messages.
    pub async fn expect_room(&self, queues: Vec<Queue>, quota: u64) -> Result<()> {
        self.read(move |tx| {
            queues
                .iter()
                .try_for_each(|queue| Load::of(tx, queue, 0, quota)?.admit(tx, queue, 0, quota))
        })
        .await
    }

    /// Adds the answers to messages that did not go through the outbox.
    pub async fn add_replies(&self, replies: Replies, fence: &Fence) -> Result<()> {
        self.write_under(fence, Durability::Synced, move |tx| replies.publish(tx)).await
    }

    /// Moves a collector's pending messages, which wait for a reader, to the end of these queues.
    /// Returns whether there were any.
    pub async fn forward(&self, job: &JobRevision, to: &[Queue], fence: &Fence) -> Result<bool> {
        let mut had_some = false;
        while self.pending_range(&job.queue).await?.is_some() {
            let (job, to) = (job.clone(), to.to_vec());
            let forward = move |tx: &Tx| {
                job.expect_active(tx)?;
                let pending = Chunk::pending(tx, &job.queue, ANY_RANK, Order::Ascending);
                let chunks = pending.records().take(FORWARDED).collect::<Result<Vec<_>>>()?;
                chunks.into_iter().try_for_each(|chunk| chunk.forward(tx, &to))
            };
            self.write_under(fence, Durability::Synced, forward).await?;
            had_some = true;
        }
        Ok(had_some)
    }

    /// Removes some expired records, and delivered messages beyond `cap` bytes. Returns whether
    /// there is more to remove.
    pub async fn sweep(
        &self,
        retention: Duration,
        cap: u64,
        audit_retention: Duration,
    ) -> Result<bool> {
        self.write(Durability::Buffered, move |tx| {
            let abandoned = tx.listed(BY_DEADLINE, 0..=now(), Order::Ascending).take(SWEEP);
            let counts = [
                remove_spooled(tx, abandoned)?,
                request::sweep(tx, SWEEP)?,
                expire(tx, retention, cap)?,
                audit::sweep(tx, audit_retention, SWEEP)?,
            ];
            Ok(counts.contains(&SWEEP))
        })
        .await
    }
}

/// Adds messages to the last entry, and to new ones as each fills.
fn pack(entries: &mut Vec<Entry>, payloads: &Encoded, queue: &Queue) -> Vec<Span> {
    let encoding = payloads.encoding();
    let has_room =
        |entry: &Entry| entry.payloads.encoding() == encoding && !entry.payloads.is_full();
    let mut spans = Vec::<Span>::new();
    for payload in payloads.iter() {
        let starts = !entries.last().is_some_and(has_room);
        if starts {
            entries.push(Entry { payloads: Encoded::new(encoding), ..Entry::new(queue) });
        }
        let last = entries.len() - 1;
        let entry = &mut entries[last];
        match spans.last_mut().filter(|_| !starts) {
            Some(span) => span.count += 1,
            None => spans.push(Span { first: entry.id.nth(entry.payloads.len()), count: 1 }),
        }
        entry.payloads.push(payload);
    }
    spans
}

/// Removes spooled chunks, and counts them.
fn remove_spooled(tx: &Tx, spooled: impl Walk<Spooled>) -> Result<usize> {
    let remove = |found: Result<(String, Spooled)>| {
        let (key, Spooled { mut chunk, .. }) = found?;
        chunk.set_payloads(tx, None);
        tx.remove::<Spooled>(&key).map(|()| 1)
    };
    spooled.map(remove).sum()
}

/// Removes the oldest delivered messages, and counts their chunks.
fn expire(tx: &Tx, retention: Duration, cap: u64) -> Result<usize> {
    let ledgers = tx.all::<Ledger>("")?;
    let mut retained: u64 = ledgers.iter().map(|ledger| ledger.sums.retained).sum();
    identity::sweep(tx, &ledgers, retention)?;
    let mut count = 0;
    // On a small disk, delivered messages take at most half of the remaining space.
    let cap = tx.disk().map_or(cap, |disk| cap.min(disk.unused().midpoint(retained)));
    for chunk in tx.list::<Chunk>(EXPIRING, Order::Ascending).records().take(SWEEP) {
        let chunk = chunk?;
        if retained <= cap && chunk.changed_at >= now() - millis(retention) {
            break;
        }
        retained = retained.saturating_sub(chunk.sums.retained);
        count += 1;
        let delivered = chunk.indices(MessageState::Delivered);
        chunk.remove(tx, &delivered)?;
    }
    Ok(count)
}
