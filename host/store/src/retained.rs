//! Scans the messages that a queue still has, and sends some of them again.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use bson::RawBson;
use eclusa_core::message::{Encoded, IdScheme, Lines, MessageId, MessageState};
use eclusa_core::{Fence, Result};

use crate::chunk::{Chunk, Outcome, Overwrite, versions};
use crate::ledger::Ledger;
use crate::queue::StateBasis;
use crate::records::{Tx, Walk};
use crate::search::{Budget, Matcher};
use crate::{AuditEvent, Claim, MessageFilter, OutboxStore, Queue};
use eclusa_keyspace::{Durability, Order};

/// The most chunks that one transaction changes, so that it never blocks the store for long.
const CHANGES: usize = 100;

/// Some of a queue's messages. The default is all.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub filter: MessageFilter,
    /// `name@version`, or `name` for any version. Of a dead message, only the last attempt counts.
    pub plugin: Option<String>,
    /// The number of a revision that has handled the message.
    pub revision: Option<u64>,
    /// Only the messages that are pending again.
    pub is_resent: bool,
}

/// The position of a scan over a queue.
#[derive(Clone)]
pub struct MessageScan {
    queue: Queue,
    matcher: Arc<Matcher>,
    plugin: Option<String>,
    revision: Option<u64>,
    is_resent: bool,
    sequences: RangeInclusive<i64>,
    order: Order,
    /// Whether to include messages that are not selected but have written something.
    has_others: bool,
}

/// About a batch of messages, oldest first.
pub struct Page {
    pub batch: Claim,
    /// One for each message.
    pub histories: Vec<MessageHistory>,
    /// The sequence of the oldest message.
    sequence: i64,
}

/// What the outbox knows of a message's past.
#[derive(Default)]
pub struct MessageHistory {
    pub is_selected: bool,
    pub is_pending: bool,
    /// Whether the message is delivered, or was delivered before it was sent again.
    pub was_delivered: bool,
    /// Whether any of its items has had an effect on the destination.
    pub has_written: bool,
    /// The items that have had no effect.
    pub rejected: BTreeSet<u32>,
    /// By item, the value of `newer` that it was written with.
    pub stamps: BTreeMap<u32, RawBson>,
    /// The settings that the message was last written with, if known.
    pub settings: Option<Arc<str>>,
    /// The revision that last handled it.
    pub revision: Option<u64>,
    /// Whether the outbox shows everything that the job has written since this message.
    pub is_traced: bool,
    /// The number of documents that the last attempt stored or found.
    pub documents: u64,
    pub id_scheme: IdScheme,
}

impl MessageHistory {
    fn of(chunk: &Chunk, at: usize) -> Self {
        let state = chunk.outcomes[at].state();
        let receipt = chunk.outcomes[at].receipt().unwrap_or_default();
        let documents = receipt.inserted + receipt.matched + receipt.upserted + receipt.coalesced;
        let is_resent = chunk.was_delivered(at);
        let was_only_skipped = receipt.skipped > 0 && documents + receipt.deleted == 0;
        let rejected = receipt.rejected.iter().filter(|_| !is_resent);
        Self {
            is_pending: state == Some(MessageState::Pending),
            was_delivered: is_resent || state == Some(MessageState::Delivered),
            has_written: is_resent || chunk.has_written(at) && !was_only_skipped,
            rejected: rejected.map(|rejection| rejection.index).collect(),
            documents,
            revision: chunk.last_revision(at),
            id_scheme: chunk.metadata().id_scheme,
            ..Self::default()
        }
    }
}

impl Selection {
    pub fn in_state(state: MessageState) -> Self {
        Self::from(MessageFilter { state: Some(state), ..MessageFilter::default() })
    }

    pub fn resent() -> Self {
        Self { is_resent: true, ..Self::in_state(MessageState::Pending) }
    }
}

impl From<MessageFilter> for Selection {
    fn from(filter: MessageFilter) -> Self {
        Self { filter, ..Self::default() }
    }
}

impl MessageScan {
    /// Starts a scan over the selected messages, newest first.
    pub fn new(queue: Queue, Selection { filter, plugin, revision, is_resent }: Selection) -> Self {
        let matcher = Matcher::new(filter, None);
        let (_, first) = matcher.list();
        Self {
            queue,
            matcher,
            plugin,
            revision,
            is_resent,
            sequences: first..=i64::MAX,
            order: Order::Descending,
            has_others: false,
        }
    }

    /// The indices of a chunk's messages that are selected, in order.
    fn selected(&self, tx: &Tx, chunk: &Chunk) -> Result<Vec<usize>> {
        let mut indices =
            self.matcher.matches(tx, chunk, self.matcher.end(tx)?, &mut Budget::new())?;
        indices.retain(|at| !self.is_resent || chunk.resent(*at).is_some());
        indices.retain(|at| self.revision.is_none_or(|number| chunk.was_handled_by(*at, number)));
        if let Some(wanted) = &self.plugin {
            let is_it = |plugin: &str| plugin == wanted || plugin.split('@').next() == Some(wanted);
            indices.retain(|at| match chunk.outcomes[*at].state() {
                Some(MessageState::Dead) => versions(chunk.outcomes[*at].plugin()).any(is_it),
                _ => chunk.plugins(*at).iter().any(|plugin| is_it(plugin)),
            });
        }
        Ok(indices)
    }

    pub fn oldest_first(self) -> Self {
        Self { order: Order::Ascending, ..self }
    }

    /// The next page, which may be empty, and the sequences that are left.
    fn page(&self, tx: &Tx) -> Result<(Page, Option<RangeInclusive<i64>>)> {
        let state = self.matcher.filter.state.filter(|_| !self.has_others);
        let list = Chunk::list(Some(&self.queue.id), state);
        let mut chunks = tx.listed::<Chunk>(&list, self.sequences.clone(), self.order).records();
        let mut found = Vec::<(Chunk, _, _, _)>::new();
        let (mut count, mut bytes) = (0, 0);
        let mut rest = None;
        for _ in 0..Lines::BATCH {
            let Some(chunk) = chunks.next().transpose()? else {
                rest = None;
                break;
            };
            let kind = |chunk: &Chunk| (chunk.metadata(), chunk.encoding);
            if found.first().is_some_and(|(first, ..)| kind(first) != kind(&chunk)) {
                break;
            }
            rest = Some(match self.order {
                Order::Ascending => chunk.sequence + 1..=*self.sequences.end(),
                Order::Descending => *self.sequences.start()..=chunk.sequence - 1,
            });
            // A collector and a delivery from format 1 or 2 may share an id, and so their lists.
            if chunk.queue != self.queue {
                continue;
            }
            let selected = self.selected(tx, &chunk)?;
            let is_other =
                |at: usize| chunk.has_written(at) && chunk.outcomes[at].state().is_some();
            let is_wanted =
                |at: &usize| selected.binary_search(at).is_ok() || self.has_others && is_other(*at);
            let indices = Vec::from_iter((0..chunk.outcomes.len()).filter(is_wanted));
            if !indices.is_empty() {
                let payloads = chunk.payloads(tx)?;
                count += indices.len();
                bytes += indices.iter().map(|at| payloads.get(*at).len()).sum::<usize>();
                found.push((chunk, indices, selected, payloads));
            }
            if Lines::would_fill(1, count, bytes) {
                break;
            }
        }
        found.sort_by_key(|(chunk, ..)| chunk.sequence);

        let untraced = Ledger::of(tx, &self.queue)?.untraced;
        let encoding = found.first().map(|(chunk, ..)| chunk.encoding).unwrap_or_default();
        let mut page = Page {
            batch: Claim {
                state_basis: StateBasis::Past,
                ..Claim::new(Encoded::new(encoding), Fence::NONE)
            },
            histories: Vec::new(),
            sequence: found.first().map_or(0, |(chunk, ..)| chunk.sequence),
        };
        let mut settings = BTreeMap::new();
        for (chunk, indices, selected, payloads) in &found {
            page.batch.metadata = chunk.metadata();
            page.batch.add_recordings(tx, chunk)?;
            let stamps = chunk.stamps(tx)?;
            for at in indices.iter().copied() {
                page.batch.ids.push(chunk.id.nth(at));
                page.batch.payloads.push(payloads.get(at));
                let item_stamps = stamps.range((at, 0)..=(at, u32::MAX));
                page.histories.push(MessageHistory {
                    is_selected: selected.binary_search(&at).is_ok(),
                    stamps: item_stamps.map(|((_, item), value)| (*item, value.clone())).collect(),
                    settings: chunk.written_under.get(tx, at, &mut settings)?,
                    is_traced: chunk.sequence > untraced,
                    ..MessageHistory::of(chunk, at)
                });
            }
        }
        Ok((page, rest))
    }
}

impl OutboxStore {
    pub async fn next_page(&self, scan: &mut MessageScan) -> Result<Option<Page>> {
        while !scan.sequences.is_empty() {
            let from = scan.clone();
            let (page, rest) = self.read(move |tx| from.page(tx)).await?;
            scan.sequences = rest.unwrap_or(RangeInclusive::new(1, 0));
            if !page.histories.is_empty() {
                return Ok(Some(page));
            }
        }
        Ok(None)
    }

    /// Starts a scan, newest first, over the selected messages and everything that was written
    /// since the oldest of them. Returns `None` if no message is selected.
    pub async fn since_selected(
        &self,
        queue: Queue,
        selection: Selection,
    ) -> Result<Option<MessageScan>> {
        let scan = MessageScan::new(queue, selection);
        let oldest = self.next_page(&mut scan.clone().oldest_first()).await?;
        Ok(oldest.map(|page| MessageScan {
            sequences: page.sequence..=i64::MAX,
            has_others: true,
            ..scan
        }))
    }

    /// Makes `messages` pending again. They must be ordered newest first: then an interruption
    /// never leaves an older message pending without the later messages that must follow it.
    pub async fn resend(
        &self,
        messages: &[MessageId],
        overwrite: Overwrite,
        audit_event: &AuditEvent,
        fence: &Fence,
    ) -> Result<()> {
        let by_chunk = messages.chunk_by(|a, b| a.split().0 == b.split().0);
        for chunks in Vec::from_iter(by_chunk).chunks(CHANGES) {
            let chunks = Vec::from_iter(chunks.iter().map(|messages| messages.to_vec()));
            let audit_event = audit_event.clone();
            let resend = move |tx: &Tx| {
                chunks.iter().try_for_each(|messages| resend(tx, messages, overwrite))?;
                audit_event.count(tx, chunks.iter().map(Vec::len).sum::<usize>() as u64)
            };
            self.write_under(fence, Durability::Synced, resend).await?;
        }
        Ok(())
    }

    /// The rolled-back versions whose dead messages in this queue still await a retry.
    pub async fn rollback_retries(&self, queue: &Queue) -> Result<BTreeSet<String>> {
        let queue = queue.clone();
        self.read(move |tx| Ok(Ledger::of(tx, &queue)?.rollback_retries)).await
    }

    pub async fn end_rollback_retry(
        &self,
        queue: &Queue,
        failed: String,
        fence: &Fence,
    ) -> Result<()> {
        self.update_ledger(queue, fence, move |ledger| {
            ledger.rollback_retries.retain(|version| *version != failed)
        })
        .await
    }

    /// Records that the job is about to write without going through the outbox.
    pub async fn bypass(&self, queue: &Queue, fence: &Fence) -> Result<()> {
        self.update_ledger(queue, fence, |ledger| {
            // A queue that has had no message may still get a removed job's older ones.
            ledger.untraced =
                if ledger.sequence == 0 { ledger.next_sequence() } else { ledger.sequence };
            ledger.has_taken_posts = true;
        })
        .await
    }

    async fn update_ledger(
        &self,
        queue: &Queue,
        fence: &Fence,
        update_ledger: impl Fn(&mut Ledger) + Send + 'static,
    ) -> Result<()> {
        let queue = queue.clone();
        self.write_under(fence, Durability::Synced, move |tx| {
            let mut ledger = Ledger::of(tx, &queue)?;
            let state = |l: &Ledger| (l.untraced, l.has_taken_posts, l.rollback_retries.len());
            let before = state(&ledger);
            update_ledger(&mut ledger);
            if before == state(&ledger) { Ok(()) } else { ledger.save(tx) }
        })
        .await
    }
}

/// Resends messages of one chunk. Skips any that was discarded or retried meanwhile.
fn resend(tx: &Tx, messages: &[MessageId], overwrite: Overwrite) -> Result<()> {
    let Some((chunk, _)) = Chunk::holding(tx, messages[0])? else { return Ok(()) };
    let mut indices = Vec::from_iter(messages.iter().map(|id| id.split().1));
    indices.retain(|at| matches!(*chunk.outcomes[*at], Outcome::Written { .. }));
    chunk.resend(tx, &indices, overwrite)
}
