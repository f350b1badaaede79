//! Moves messages from one queue to another.

use eclusa_core::Result;
use eclusa_core::message::{MessageId, MessageState};

use super::{Chunk, Outcome, Overwrite};
use crate::ledger::{Ledger, Sums};
use crate::records::{Tx, Walk};
use crate::{Queue, waiting};
use eclusa_keyspace::Order;

impl Chunk {
    /// Moves the pending messages to the end of the first queue, and copies them to the others.
    pub(crate) fn forward(self, tx: &Tx, queues: &[Queue]) -> Result<()> {
        let pending = self.indices(MessageState::Pending);
        let copies = queues.iter().skip(1).map(|_| self.copy(tx, &pending));
        let copies = copies.collect::<Result<Vec<_>>>()?;
        let chunks = [self.detach(tx, &pending)?].into_iter().chain(copies);
        for (mut chunk, queue) in chunks.zip(queues) {
            let mut ledger = Ledger::of(tx, queue)?;
            chunk.sequence = ledger.next_sequence();
            chunk.attempts = 0;
            chunk.queue = queue.clone();
            ledger.save(tx)?;
            chunk.save(tx)?;
        }
        Ok(())
    }

    /// Moves undelivered messages to another queue, as if they had entered it when they were made
    /// and were now retried. So they write over none of that queue's later messages.
    pub(crate) fn retry_in(
        self,
        tx: &Tx,
        indices: &[usize],
        queue: &Queue,
        overwrite: Overwrite,
    ) -> Result<()> {
        let mut chunk = self.detach(tx, indices)?;
        chunk.queue = queue.clone();
        let list = Self::list(Some(&queue.id), None);
        let is_taken = |at| tx.listed::<Self>(&list, at..=at, Order::Ascending).first();
        while is_taken(chunk.sequence)?.is_some() {
            chunk.sequence += 1;
        }
        let mut ledger = Ledger::of(tx, queue)?;
        ledger.sequence = ledger.sequence.max(chunk.sequence);
        ledger.has_taken_posts = true;
        ledger.save(tx)?;
        chunk.resend(tx, indices, overwrite)
    }

    /// How many of these messages are the first of the chunk's undelivered ones. Only those can move
    /// without the others, since a queue orders whole chunks.
    pub(crate) fn leading(&self, indices: &[usize]) -> usize {
        let is_undelivered = |at: &usize| {
            matches!(self.outcomes[*at].state(), Some(MessageState::Pending | MessageState::Dead))
        };
        let undelivered = (0..self.outcomes.len()).filter(is_undelivered);
        undelivered.zip(indices).take_while(|(first, chosen)| first == *chosen).count()
    }

    /// Whether this queue may have written something after these messages. Another cannot see that.
    pub(crate) fn may_be_overtaken(&self, tx: &Tx, indices: &[usize]) -> Result<bool> {
        let is_in_turn =
            |at: &usize| *self.outcomes[*at] == Outcome::Pending && self.resent(*at).is_none();
        if indices.iter().all(is_in_turn) {
            return Ok(false);
        }
        let delivered = Self::list(Some(&self.queue.id), Some(MessageState::Delivered));
        let later = tx.listed::<Self>(&delivered, self.sequence..=i64::MAX, Order::Ascending);
        Ok(later.first()?.is_some() || Ledger::of(tx, &self.queue)?.untraced >= self.sequence)
    }

    /// Takes these messages out of their queue. The caller must save the result in another.
    ///
    /// They keep their ids, on which derived `_id`s depend, unless the chunk has other undelivered
    /// messages. The chunk's delivered messages then go, as they would when their retention ends.
    fn detach(mut self, tx: &Tx, indices: &[usize]) -> Result<Self> {
        if self.sums.pending + self.sums.dead > indices.len() as u64 {
            let copy = self.copy(tx, indices)?;
            return self.remove(tx, indices).map(|()| copy);
        }
        let mut ledger = Ledger::of(tx, &self.queue)?;
        let delivered = self.indices(MessageState::Delivered);
        if !delivered.is_empty() {
            ledger.untraced = ledger.untraced.max(self.sequence);
            self.erase(tx, &delivered, Some(self.payloads(tx)?));
        }
        ledger.recount(tx, std::mem::take(&mut self.sums), Sums::default())?;
        Ok(self)
    }

    /// These messages under new ids, in no queue yet. The marks that wait for them wait for both.
    fn copy(&self, tx: &Tx, indices: &[usize]) -> Result<Self> {
        let id = MessageId::series();
        let mut copy = Self { id, sums: Sums::default(), has_stamps: false, ..self.clone() };
        let others = (0..self.outcomes.len()).filter(|at| indices.binary_search(at).is_err());
        copy.erase(tx, &Vec::from_iter(others), Some(self.payloads(tx)?));
        waiting::await_copy(tx, self, id).map(|()| copy)
    }
}
