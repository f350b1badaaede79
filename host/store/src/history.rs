//! Looks messages up, and retries or discards them.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use eclusa_core::message::{Encoded, Message, MessageId, MessageRecord, MessageState, Receipt};
use eclusa_core::{Fence, Problem, Result, Role, problem};
use serde::Serialize;
use serde_json::json;

use crate::backup::restored;
use crate::chunk::{Chunk, Outcome, Overwrite};
use crate::ledger::Ledger;
use crate::records::{Tx, Walk};
use crate::search::{Budget, Names};
use crate::waiting::Release;
use crate::{
    AuditEvent, Handler, MessageFilter, OutboxStore, Queue, Span, identity, time, waiting,
};
use eclusa_keyspace::{Durability, Order};

/// What an operator does with many messages.
#[derive(Clone)]
pub enum BulkAction {
    Retry {
        overwrite: Overwrite,
        /// The messages to leave unchanged.
        except: Arc<HashSet<MessageId>>,
    },
    /// Retries the pending and dead messages of a removed job in another job's queue.
    Move {
        from: Queue,
        to: Queue,
        overwrite: Overwrite,
        /// Whether to leave the messages that could undo a later write of the removed job.
        keeps_order: bool,
        dry_run: bool,
    },
    /// `marks` says whether the documents that wait for the messages are still marked.
    Discard { marks: bool },
}

impl BulkAction {
    /// Keeps those of a chunk's matching messages that the action applies to.
    fn choose(&self, tx: &Tx, chunk: &Chunk, indices: &mut Vec<usize>) -> Result<()> {
        match self {
            Self::Retry { except, .. } => indices.retain(|at| !except.contains(&chunk.id.nth(*at))),
            Self::Move { from, .. } if chunk.queue != *from => indices.clear(),
            Self::Move { keeps_order, .. } => {
                indices.retain(|at| chunk.outcomes[*at].state() != Some(MessageState::Delivered));
                if *keeps_order {
                    let is_safe = !chunk.may_be_overtaken(tx, indices)?;
                    indices.truncate(if is_safe { chunk.leading(indices) } else { 0 });
                }
            }
            Self::Discard { .. } => {}
        }
        Ok(())
    }
}

/// What a discard did.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Discarded {
    /// The messages that it removed.
    pub count: u64,
    /// The documents that waited for them, and are marked as if those had been delivered.
    pub marked: u64,
    /// Those that stay unmarked, and so are collected again.
    pub collected_again: u64,
}

impl Discarded {
    /// Removes messages of a chunk and counts their documents. `indices` must be ascending.
    fn remove(&mut self, tx: &Tx, chunk: Chunk, indices: &[usize], marks: bool) -> Result<()> {
        let (documents, release) = match marks {
            true => (&mut self.marked, Release::Mark),
            false => (&mut self.collected_again, Release::Unmark),
        };
        *documents += waiting::abandon(tx, &chunk, indices, release)?;
        chunk.remove(tx, indices)
    }
}

impl OutboxStore {
    pub async fn message(&self, id: MessageId) -> Result<MessageRecord> {
        self.read(move |tx| {
            let (chunk, at) = locate(tx, id)?;
            record(tx, &Names::default(), &chunk, at, &chunk.payloads(tx)?, stall(tx, &chunk)?)
        })
        .await
    }

    pub async fn queue_of(&self, id: MessageId) -> Result<Queue> {
        self.read(move |tx| Ok(locate(tx, id)?.0.queue)).await
    }

    /// Newest first.
    pub async fn messages(&self, filter: MessageFilter) -> Result<Vec<MessageRecord>> {
        Ok(self.search(filter, None).await?.messages)
    }

    /// The messages of a span that have not expired.
    pub async fn payloads(&self, span: Span) -> Result<Vec<Message>> {
        self.read(move |tx| {
            let Some((chunk, first)) = Chunk::holding(tx, span.first)? else {
                return Ok(Vec::new());
            };
            let payloads = chunk.payloads(tx)?;
            let live =
                (first..first + span.count).filter(|at| chunk.outcomes[*at].state().is_some());
            live.map(|at| Message::new(chunk.id.nth(at), &payloads.show(at))).collect()
        })
        .await
    }

    /// The receipt of each message of a span. `None` if a message has none yet, or is gone.
    pub async fn receipts(&self, span: Span) -> Result<Vec<Option<Receipt>>> {
        self.read(move |tx| {
            let found = Chunk::holding(tx, span.first)?;
            let Some((chunk, first)) = found else { return Ok(vec![None; span.count]) };
            Ok((first..first + span.count).map(|at| chunk.outcomes.get(at)?.receipt()).collect())
        })
        .await
    }

    /// How many messages of a span have expired or been discarded.
    pub async fn gone(&self, span: Span) -> Result<usize> {
        let found = self.read(move |tx| Chunk::holding(tx, span.first)).await?;
        let Some((chunk, first)) = found else { return Ok(span.count) };
        let outcomes = chunk.outcomes[first..].iter().take(span.count);
        Ok(outcomes.filter(|outcome| outcome.state().is_none()).count())
    }

    /// Makes a dead or restored message pending again.
    pub async fn retry(
        &self,
        id: MessageId,
        overwrite: Overwrite,
        audit_event: AuditEvent,
    ) -> Result<()> {
        self.write(Durability::Synced, move |tx| {
            let (chunk, at) = locate(tx, id)?;
            let outcome = &*chunk.outcomes[at];
            if outcome.state() != Some(MessageState::Dead) && *outcome != Outcome::Restored {
                return Err(problem!("message_not_dead", id = id));
            }
            let overwrites = overwrite == Overwrite::Anything;
            let state = if overwrites { "pending to overwrite" } else { "pending" };
            audit(tx, &audit_event, &chunk, at, state)?;
            chunk.resend(tx, &[at], overwrite)
        })
        .await
    }

    /// Makes a pending message dead, and returns its receipt.
    pub async fn fail(
        &self,
        id: MessageId,
        audit_event: AuditEvent,
        fence: &Fence,
    ) -> Result<Receipt> {
        self.write_under(fence, Durability::Synced, move |tx| {
            let (mut chunk, at) = locate(tx, id)?;
            audit(tx, &audit_event, &chunk, at, "dead")?;
            let mut ledger = Ledger::of(tx, &chunk.queue)?;
            let is_named = |stall: &mut Problem| stall.details().get("id") == Some(&json!(id));
            let cause = ledger.stall.take_if(is_named);
            let cause = cause.as_ref().and_then(|stall| stall.details().get("cause")?.as_str());
            let receipt = Receipt::failed(match cause {
                Some(cause) => problem!("message_failed-held", cause = cause),
                None => problem!("message_failed-waiting"),
            });
            let outcome = Outcome::written(&receipt, chunk.attempts, &Handler::default());
            if !chunk.give_up(at, outcome.into()) {
                return Err(problem!("message_not_pending", id = id));
            }
            ledger.save(tx)?;
            chunk.save(tx).map(|()| receipt)
        })
        .await
    }

    /// Removes a message in any state.
    pub async fn discard(
        &self,
        id: MessageId,
        marks: bool,
        audit_event: AuditEvent,
    ) -> Result<Discarded> {
        self.write(Durability::Synced, move |tx| {
            let (chunk, at) = locate(tx, id)?;
            let state = if marks { "discarded and marked" } else { "discarded" };
            audit(tx, &audit_event, &chunk, at, state)?;
            let mut done = Discarded { count: 1, ..Discarded::default() };
            done.remove(tx, chunk, &[at], marks).map(|()| done)
        })
        .await
    }

    /// Retries or discards the matching messages, and counts them. It starts with the oldest, so
    /// retries keep their order, and ignores new arrivals. Each job gets its own audit entry.
    pub async fn apply_bulk(
        &self,
        filter: MessageFilter,
        action: BulkAction,
        audit_event: AuditEvent,
    ) -> Result<Discarded> {
        let mut asked = filter.describe();
        match action {
            BulkAction::Discard { marks: true } => asked["mark"] = true.into(),
            BulkAction::Retry { overwrite: Overwrite::Anything, .. } => {
                asked["overwrite"] = true.into()
            }
            BulkAction::Move { ref to, .. } => {
                let to = to.clone();
                asked["to"] = self.read(move |tx| identity::name(tx, &to)).await?.to_string().into()
            }
            _ => {}
        }
        let audit_event = audit_event.after(asked);
        let matcher = self.matcher(filter).await?;
        let mut done = Discarded::default();
        let (list, first) = matcher.list();
        let name = list.clone();
        let newest = self.read(move |tx| tx.list::<Chunk>(&name, Order::Descending).first());
        let Some(last) = newest.await?.map(|chunk| chunk.sequence) else { return Ok(done) };
        let mut next = Some(first);
        while let Some(first) = next {
            let list = list.clone();
            let matcher = matcher.clone();
            let audit_event = audit_event.clone();
            let action = action.clone();
            let part = self.write(Durability::Synced, move |tx| {
                let mut done = done;
                let end = matcher.end(tx)?;
                let mut budget = Budget::new();
                let mut counts = BTreeMap::<_, u64>::new();
                let mut reached = first;
                let mut rest = None;
                for chunk in tx.listed::<Chunk>(&list, first..=last, Order::Ascending).records() {
                    let chunk = chunk?;
                    if budget.is_spent() && chunk.sequence > reached {
                        rest = Some(chunk.sequence);
                        break;
                    }
                    reached = chunk.sequence;
                    let mut indices = matcher.matches(tx, &chunk, end, &mut budget)?;
                    action.choose(tx, &chunk, &mut indices)?;
                    if let BulkAction::Move { dry_run: true, .. } = action {
                        done.count += std::mem::take(&mut indices).len() as u64;
                    }
                    if indices.is_empty() {
                        continue;
                    }
                    let job = matcher.names.of(tx, &chunk.queue)?;
                    *counts.entry(job).or_default() += indices.len() as u64;
                    match action {
                        BulkAction::Move { ref to, overwrite, .. } => {
                            chunk.retry_in(tx, &indices, to, overwrite)?
                        }
                        BulkAction::Retry { overwrite, .. } => {
                            chunk.resend(tx, &indices, overwrite)?
                        }
                        BulkAction::Discard { marks } => done.remove(tx, chunk, &indices, marks)?,
                    }
                }
                for (job, count) in counts {
                    done.count += audit_event.clone().within(job).count(tx, count)?;
                }
                Ok((done, rest))
            });
            (done, next) = part.await?;
        }
        Ok(done)
    }
}

/// Writes the audit entry for a change of one message to `state`.
fn audit(tx: &Tx, audit_event: &AuditEvent, chunk: &Chunk, at: usize, state: &str) -> Result<()> {
    let id = chunk.id.nth(at);
    let before = json!({ "id": id, "state": chunk.outcomes[at].state() });
    let after = json!({ "id": id, "state": state });
    let job = identity::name(tx, &chunk.queue)?;
    audit_event.clone().within(job).before(before).after(after).record(tx)
}

fn locate(tx: &Tx, id: MessageId) -> Result<(Chunk, usize)> {
    Chunk::holding(tx, id)?
        .filter(|(chunk, at)| chunk.outcomes[*at].state().is_some())
        .ok_or_else(|| not_found(id))
}

fn not_found(id: MessageId) -> Problem {
    problem!("not_found-message", id = id)
}

/// Why a chunk's pending messages wait, if something holds them up.
pub(crate) fn stall(tx: &Tx, chunk: &Chunk) -> Result<Option<Problem>> {
    if chunk.sums.pending == 0 {
        return Ok(None);
    }
    Ok(identity::removal(tx, &chunk.queue)?.or(Ledger::of(tx, &chunk.queue)?.stall))
}

pub(crate) fn record(
    tx: &Tx,
    names: &Names,
    chunk: &Chunk,
    at: usize,
    payloads: &Encoded,
    stall: Option<Problem>,
) -> Result<MessageRecord> {
    let id = chunk.id.nth(at);
    let job = names.of(tx, &chunk.queue)?;
    let outcome = &*chunk.outcomes[at];
    let receipt = outcome.receipt();
    let (attempts, plugin, problem) = match outcome {
        Outcome::Written { attempts, plugin, .. } => {
            let first = receipt.iter().flat_map(|receipt| &receipt.rejected).next();
            let plugin = Some(plugin.clone()).filter(|plugin| !plugin.is_empty());
            (*attempts, plugin, first.map(|rejection| rejection.problem.clone()))
        }
        Outcome::Acknowledged { attempts } => (*attempts, None, None),
        _ if chunk.queue.role == Role::Collector => (chunk.offers()[at].attempts, None, stall),
        Outcome::Restored => (chunk.attempts, None, Some(restored(&job))),
        Outcome::Pending | Outcome::Gone => (chunk.attempts, None, stall),
    };
    let message = Message::new(id, &payloads.show(at))?;
    let mut record = MessageRecord::new(message, &job, chunk.queue.role, time(chunk.created_at));
    record.source = names.of_source(tx, chunk)?;
    record.revision = outcome.revision();
    record.state = outcome.state().ok_or_else(|| not_found(id))?;
    record.attempts = attempts;
    record.receipt = receipt;
    record.problem = problem;
    record.plugin = plugin;
    record.plugins = chunk.plugins(at);
    Ok(record)
}
