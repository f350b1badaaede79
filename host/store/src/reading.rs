//! How a reader takes a collector's messages, and acknowledges, returns or refuses them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use eclusa_core::message::{Message, MessageId, MessageState, Receipt};
use eclusa_core::{Problem, Result};

use crate::chunk::{Chunk, Offer, Outcome};
use crate::records::{ANY_RANK, Walk};
use crate::{Handler, OutboxStore, Queue, millis, now};
use eclusa_keyspace::{Durability, Order};

/// The most bytes of payloads in one offer, unless one message is larger.
const OFFER_BYTES: usize = 16 << 20;

impl OutboxStore {
    /// Hands out up to `most` messages, and hides each for `visibility`.
    pub async fn offer(
        &self,
        queue: &Queue,
        most: usize,
        visibility: Duration,
    ) -> Result<Vec<Message>> {
        let queue = queue.clone();
        self.write(Durability::Buffered, move |tx| {
            let mut messages = Vec::new();
            let mut bytes = 0;
            let now = now();
            for chunk in Chunk::pending(tx, &queue, ANY_RANK, Order::Ascending).records() {
                let mut chunk = chunk?;
                if chunk.adjust_to_clock() {
                    chunk.clone().save(tx)?;
                }
                let mut offers = chunk.offers();
                let mut visible = chunk.indices(MessageState::Pending);
                visible.retain(|at| offers[*at].visible_at <= now);
                if visible.is_empty() {
                    continue;
                }
                let payloads = chunk.payloads(tx)?;
                let mut is_full = false;
                for at in visible {
                    let attempts = offers[at].attempts.saturating_add(1);
                    offers[at] = Offer { attempts, visible_at: now + millis(visibility) };
                    let mut message = Message::new(chunk.id.nth(at), &payloads.show(at))?;
                    message.attempts = Some(attempts);
                    messages.push(message);
                    bytes += payloads.get(at).len();
                    is_full = messages.len() == most || bytes >= OFFER_BYTES;
                    if is_full {
                        break;
                    }
                }
                chunk.set_offers(&offers);
                chunk.save(tx)?;
                if is_full {
                    break;
                }
            }
            Ok(messages)
        })
        .await
    }

    pub async fn acknowledge(&self, queue: &Queue, ids: &[MessageId]) -> Result<u64> {
        self.answer(queue, ids, |offer| Some(Outcome::Acknowledged { attempts: offer.attempts }))
            .await
    }

    /// Returns the messages to the queue. They become visible again after the delay `after`.
    pub async fn give_back(
        &self,
        queue: &Queue,
        ids: &[MessageId],
        after: Duration,
    ) -> Result<u64> {
        let visible_at = now() + millis(after);
        self.answer(queue, ids, move |offer| {
            offer.visible_at = visible_at;
            None
        })
        .await
    }

    /// Makes the messages dead. A message that is then retried is visible at once.
    pub async fn refuse(&self, queue: &Queue, ids: &[MessageId], problem: Problem) -> Result<u64> {
        let receipt = Receipt::failed(problem);
        self.answer(queue, ids, move |offer| {
            offer.visible_at = 0;
            Some(Outcome::written(&receipt, offer.attempts, &Handler::default()))
        })
        .await
    }

    /// Calls `answer` for each of these messages that is pending in the queue, and counts them.
    /// `answer` may change the message's offer, or return its outcome.
    async fn answer(
        &self,
        queue: &Queue,
        ids: &[MessageId],
        answer: impl Fn(&mut Offer) -> Option<Outcome> + Send + 'static,
    ) -> Result<u64> {
        let queue = queue.clone();
        let mut by_chunk = BTreeMap::<_, BTreeSet<_>>::new();
        for (series, at) in ids.iter().map(|id| id.split()) {
            by_chunk.entry(series).or_default().insert(at);
        }
        self.write(Durability::Synced, move |tx| {
            let mut count = 0;
            for (series, indices) in &by_chunk {
                let found = Chunk::holding(tx, *series)?.filter(|(chunk, _)| chunk.queue == queue);
                let Some((mut chunk, _)) = found else { continue };
                let mut offers = chunk.offers();
                for at in indices.iter().copied() {
                    if chunk.is_pending(at) {
                        count += 1;
                        if let Some(outcome) = answer(&mut offers[at]) {
                            chunk.set_outcome(at, Arc::new(outcome));
                        }
                    }
                }
                chunk.set_offers(&offers);
                chunk.save(tx)?;
            }
            Ok(count)
        })
        .await
    }
}
