//! Goes through the messages that a queue still has, and sends some of them again.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::chunk::{Chunk, Outcome, versions};
use super::keyspace::{Order, Survives};
use super::ledger::Ledger;
use super::records::{Tx, Walk};
use super::search::{Budget, Sieve};
use super::{Claim, Deed, Fence, MessageFilter, Queue, Store};
use crate::message::{Lines, MessageId, MessageState, Receipt};
use crate::problem::Result;

/// The chunks that one transaction changes, so that it never holds the store for long.
const CHANGES: usize = 100;

/// Some of a queue's messages. The default is all.
#[derive(Clone, Debug, Default)]
pub(crate) struct Selection {
    pub(crate) filter: MessageFilter,
    /// `name@version`, or `name` for any version. Of a dead message, only the last attempt counts.
    pub(crate) plugin: Option<String>,
}

/// Where a pass over a queue stands.
#[derive(Clone)]
pub(crate) struct Pass {
    queue: Queue,
    sieve: Arc<Sieve>,
    plugin: Option<String>,
    sequences: RangeInclusive<i64>,
    order: Order,
    /// It also gives the messages that are not selected but have written something.
    has_others: bool,
}

/// About a batch of messages, oldest first.
pub(crate) struct Page {
    pub(crate) batch: Claim,
    /// One for each.
    pub(crate) standings: Vec<Standing>,
    /// That of the oldest.
    sequence: i64,
}

#[derive(Clone, Copy)]
pub(crate) struct Standing {
    pub(crate) is_selected: bool,
    pub(crate) has_written: bool,
    /// Whether all that the job has written since is in the outbox.
    pub(crate) is_traced: bool,
    /// Those that its last attempt stored or found.
    pub(crate) documents: u64,
    pub(crate) is_of_format_1: bool,
}

/// What becomes of a message that is dead or delivered.
#[derive(Clone)]
pub(crate) enum Resending {
    Pending,
    /// Delivered without a write, by these plugins.
    Settled(Receipt, String),
}

impl Selection {
    pub(crate) fn in_state(state: MessageState) -> Self {
        Self::from(MessageFilter { state: Some(state), ..MessageFilter::default() })
    }
}

impl From<MessageFilter> for Selection {
    fn from(filter: MessageFilter) -> Self {
        Self { filter, plugin: None }
    }
}

impl Pass {
    /// Over the selected messages, from the newest.
    pub(crate) fn new(queue: Queue, Selection { filter, plugin }: Selection) -> Self {
        let sieve = Sieve::new(filter);
        let (_, first) = sieve.list();
        Self {
            queue,
            sieve,
            plugin,
            sequences: first..=i64::MAX,
            order: Order::Descending,
            has_others: false,
        }
    }

    /// The indices of a chunk's messages that are selected, in order.
    fn selected(&self, tx: &Tx, chunk: &Chunk) -> Result<Vec<usize>> {
        let mut indices = self.sieve.sift(tx, chunk, None, &mut Budget::new())?;
        if let Some(wanted) = &self.plugin {
            let is_it = |own: &str| own == wanted || own.split('@').next() == Some(wanted);
            indices.retain(|at| match chunk.outcomes[*at].state() {
                Some(MessageState::Dead) => versions(chunk.outcomes[*at].plugin()).any(is_it),
                _ => chunk.plugins(*at).iter().any(|own| is_it(own)),
            });
        }
        Ok(indices)
    }

    pub(crate) fn oldest_first(self) -> Self {
        Self { order: Order::Ascending, ..self }
    }

    /// The next page, which may be empty, and the sequences that are left.
    fn page(&self, tx: &Tx) -> Result<(Page, Option<RangeInclusive<i64>>)> {
        let state = self.sieve.filter.state.filter(|_| !self.has_others);
        let list = Chunk::list(Some(&self.queue.job.to_string()), state);
        let mut chunks = tx.listed::<Chunk>(&list, self.sequences.clone(), self.order).records();
        let mut found = Vec::new();
        let mut size = Lines::default();
        let mut rest = None;
        for _ in 0..Lines::BATCH {
            let Some(chunk) = chunks.next().transpose()? else {
                rest = None;
                break;
            };
            rest = Some(match self.order {
                Order::Ascending => chunk.sequence + 1..=*self.sequences.end(),
                Order::Descending => *self.sequences.start()..=chunk.sequence - 1,
            });
            // A collector and a delivery that share a name share their lists.
            if chunk.queue != self.queue {
                continue;
            }
            let selected = self.selected(tx, &chunk)?;
            let is_wanted = |at: &usize| {
                selected.binary_search(at).is_ok()
                    || self.has_others
                        && chunk.has_written(*at)
                        && chunk.outcomes[*at].state().is_some()
            };
            let indices = Vec::from_iter((0..chunk.outcomes.len()).filter(is_wanted));
            if !indices.is_empty() {
                let payloads = chunk.payloads(tx)?;
                indices.iter().for_each(|at| size.push(payloads.get(*at)));
                found.push((chunk, indices, selected, payloads));
            }
            if size.is_full() {
                break;
            }
        }
        found.sort_by_key(|(chunk, ..)| chunk.sequence);

        let untraced = Ledger::of(tx, &self.queue)?.untraced;
        let mut page = Page {
            batch: Claim::new(Lines::default(), Fence::NONE),
            standings: Vec::new(),
            sequence: found.first().map_or(0, |(chunk, ..)| chunk.sequence),
        };
        for (chunk, indices, selected, payloads) in &found {
            for at in indices.iter().copied() {
                page.batch.ids.push(chunk.id.nth(at));
                page.batch.lines.push(payloads.get(at));
                let receipt = chunk.outcomes[at].receipt().unwrap_or_default();
                page.standings.push(Standing {
                    documents: receipt.inserted
                        + receipt.matched
                        + receipt.upserted
                        + receipt.coalesced,
                    is_of_format_1: !chunk.numbers_payloads,
                    is_selected: selected.binary_search(&at).is_ok(),
                    has_written: chunk.has_written(at),
                    is_traced: chunk.sequence > untraced,
                });
            }
        }
        Ok((page, rest))
    }
}

impl Store {
    pub(crate) async fn next_page(&self, pass: &mut Pass) -> Result<Option<Page>> {
        while !pass.sequences.is_empty() {
            let from = pass.clone();
            let (page, rest) = self.read(move |tx: &Tx| from.page(tx)).await?;
            pass.sequences = rest.unwrap_or(RangeInclusive::new(1, 0));
            if !page.standings.is_empty() {
                return Ok(Some(page));
            }
        }
        Ok(None)
    }

    /// A pass over the selected messages and all that has been written since the oldest of them,
    /// from the newest. `None` if none is selected.
    pub(crate) async fn since_selected(
        &self,
        queue: Queue,
        selection: Selection,
    ) -> Result<Option<Pass>> {
        let pass = Pass::new(queue, selection);
        let oldest = self.next_page(&mut pass.clone().oldest_first()).await?;
        Ok(oldest.map(|page| Pass {
            sequences: page.sequence..=i64::MAX,
            has_others: true,
            ..pass
        }))
    }

    /// Takes the messages from the newest to the oldest. If it is cut short, none that is pending
    /// again lacks a later one that was to follow it.
    pub(crate) async fn resend(
        &self,
        messages: &[(MessageId, Resending)],
        deed: &Deed,
        fence: &Fence,
    ) -> Result<()> {
        let by_chunk = messages.chunk_by(|(a, _), (b, _)| a.split().0 == b.split().0);
        for chunks in Vec::from_iter(by_chunk).chunks(CHANGES) {
            let chunks = Vec::from_iter(chunks.iter().map(|messages| messages.to_vec()));
            let deed = deed.clone();
            let resend = move |tx: &Tx| {
                chunks.iter().try_for_each(|messages| resend(tx, messages))?;
                deed.count(tx, chunks.iter().map(Vec::len).sum::<usize>() as u64)
            };
            self.write_under(fence, Survives::PowerLoss, resend).await?;
        }
        Ok(())
    }

    /// The versions whose dead messages in this queue are yet to be looked at.
    pub(crate) async fn second_chances(&self, queue: &Queue) -> Result<BTreeSet<String>> {
        let queue = queue.clone();
        self.read(move |tx: &Tx| Ok(Ledger::of(tx, &queue)?.second_chances)).await
    }

    pub(crate) async fn end_second_chance(
        &self,
        queue: &Queue,
        failed: String,
        fence: &Fence,
    ) -> Result<()> {
        self.amend(queue, fence, move |ledger| ledger.second_chances.retain(|own| *own != failed))
            .await
    }

    /// Notes that the job is about to write past the outbox.
    pub(crate) async fn bypass(&self, queue: &Queue, fence: &Fence) -> Result<()> {
        self.amend(queue, fence, |ledger| ledger.untraced = ledger.sequence).await
    }

    async fn amend(
        &self,
        queue: &Queue,
        fence: &Fence,
        amend: impl Fn(&mut Ledger) + Send + 'static,
    ) -> Result<()> {
        let queue = queue.clone();
        self.write_under(fence, Survives::PowerLoss, move |tx: &Tx| {
            let mut ledger = Ledger::of(tx, &queue)?;
            let before = (ledger.untraced, ledger.second_chances.len());
            amend(&mut ledger);
            if before == (ledger.untraced, ledger.second_chances.len()) {
                Ok(())
            } else {
                ledger.save(tx)
            }
        })
        .await
    }
}

/// The messages are of one chunk. Any that was discarded or retried meanwhile is left.
fn resend(tx: &Tx, messages: &[(MessageId, Resending)]) -> Result<()> {
    let Some((mut chunk, _)) = Chunk::holding(tx, messages[0].0)? else { return Ok(()) };
    for (id, resending) in messages {
        let at = id.split().1;
        match (&*chunk.outcomes[at], resending) {
            (Outcome::Written { .. }, Resending::Pending) => chunk.revive(at),
            (Outcome::Written { attempts, .. }, Resending::Settled(receipt, plugin)) => {
                chunk.supersede(at, Outcome::written(receipt, *attempts, plugin));
            }
            _ => {}
        }
    }
    chunk.save(tx)
}
