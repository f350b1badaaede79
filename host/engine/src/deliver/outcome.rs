//! What has become of a batch so far: it writes each plan, and makes receipts of the replies.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use bson::RawBson;
use eclusa_core::Problem;
use eclusa_core::message::{Effect, MessageId, Numbering, Receipt};
use eclusa_mongo::Write;
use eclusa_store::Claim;
use jiff::Timestamp;

use super::plan::Plan;
use super::{Mode, key_types};
use crate::application::{Host, Job};
use crate::destination::{Attempt, Sink};

#[derive(Default)]
pub(super) struct Outcome {
    mode: Mode,
    /// For the first of its messages, each with the plugins that handled it; `None` for one that is
    /// left pending.
    pub(super) receipts: Vec<Option<(Receipt, Arc<str>)>>,
    /// In a dry run, the writes of each of those messages as Extended JSON.
    pub(super) previews: Vec<Vec<String>>,
    /// For those of them that have been stored in part, now or before.
    pub(super) numberings: HashMap<MessageId, Numbering>,
    /// The value of `newer` that each item was written with.
    pub(super) stamps: Vec<(MessageId, u32, RawBson)>,
    /// Why its keys match no document, if they cannot.
    pub(super) mismatch: Option<Problem>,
    /// Why the other messages have none.
    pub(super) stall: Option<Problem>,
    pub(super) resume_at: Option<Timestamp>,
    /// Whether the first of those may be what caused that.
    pub(super) has_suspect: bool,
    /// Whether they may have been written all the same.
    pub(super) in_doubt: bool,
    /// Whether the rest is still planned, though none of it is written. A webhook judges a suspect by
    /// the messages that go with it, and none will while one that fails its plugin stands between.
    clears_way: bool,
    /// Whether the receipts so far should be recorded before anything more is written.
    pub(super) is_due: bool,
    /// The size of the batch's answers when the store last had them all.
    answered: usize,
}

impl Outcome {
    pub(super) fn new(batch: &Claim, mode: Mode) -> Self {
        Self {
            mode,
            numberings: batch.numberings.clone(),
            in_doubt: batch.in_doubt_at.is_some(),
            answered: batch.answers.bytes(),
            ..Self::default()
        }
    }

    pub(super) fn stalled(problem: Problem) -> Self {
        Self { stall: Some(problem), ..Self::default() }
    }

    /// Whether to go on to the next messages. They are written only if all so far have their receipts.
    pub(super) fn goes_on(&self) -> bool {
        self.clears_way
            || !self.is_due && self.stall.is_none() && self.receipts.iter().all(Option::is_some)
    }

    /// Leaves the rest pending, for this reason unless there is one already.
    pub(super) fn stop(&mut self, problem: Problem) {
        self.stall.get_or_insert(problem);
        self.clears_way = false;
    }

    /// Fails the next message.
    pub(super) fn fail(&mut self, job: &Job<Sink>, problem: Problem) {
        self.receipts.push(Some((Receipt::failed(problem), job.label().into())));
        self.previews.extend((self.mode == Mode::DryRun).then(Vec::new));
    }

    /// Takes the plan for the next messages.
    pub(super) async fn write(
        &mut self,
        host: &Host,
        job: &Job<Sink>,
        batch: &Claim,
        mut plan: Plan,
        yield_at: Option<Instant>,
    ) {
        if self.clears_way {
            return self.receipts.extend(plan.receipts.iter().map(|_| None));
        }
        if self.mode != Mode::DryRun
            && let Err(problem) =
                plan.amend(host, job, batch, &batch.ids[self.receipts.len()..]).await
        {
            return self.stop(problem);
        }
        if self.mode == Mode::Outbox && self.answered < batch.answers.bytes() {
            self.answered = batch.answers.bytes();
            self.stall = host.store.outbox.keep_answers(&job.queue(), batch).await.err();
        }
        let mut receipts = match self.mode {
            _ if self.stall.is_some() => return,
            Mode::DryRun => {
                self.previews.extend(plan.previews());
                plan.receipts.into_iter().map(Some).collect()
            }
            Mode::Direct | Mode::Outbox => self.send(host, job, batch, plan, yield_at).await,
        };
        for receipt in receipts.iter_mut().flatten() {
            receipt.rejected.sort_by_key(|rejection| rejection.index);
        }
        let label = Arc::<str>::from(job.label());
        self.receipts.extend(receipts.into_iter().map(|receipt| Some((receipt?, label.clone()))));
    }

    async fn send(
        &mut self,
        host: &Host,
        job: &Job<Sink>,
        batch: &Claim,
        plan: Plan,
        yield_at: Option<Instant>,
    ) -> Vec<Option<Receipt>> {
        let written = job
            .step
            .send(&plan, Attempt { claim: batch, in_doubt: self.in_doubt, deadline: yield_at })
            .await;
        self.in_doubt = written.in_doubt;
        self.has_suspect = written.has_suspect;
        self.clears_way = written.has_suspect && !written.rewinds && self.mode == Mode::Outbox;
        self.stall = written.stall;
        self.resume_at = written.resume_at;
        let mismatch = key_types::check(host, job, &plan.writes, &written.effects).await;
        self.mismatch = self.mismatch.take().or(mismatch);

        let Plan { writes, provenances, receipts, payloads, .. } = plan;
        let mut receipts = Vec::from_iter(receipts.into_iter().map(Some));
        for (provenance, effect) in provenances.iter().zip(&written.effects) {
            if effect.is_none() {
                receipts[provenance.message] = None;
            }
        }
        if let Some(first) = receipts.iter().position(Option::is_none).filter(|_| written.rewinds) {
            receipts[first..].fill(None);
        }

        let ids = &batch.ids[self.receipts.len()..];
        let mut stored = Vec::new();
        for (at, (provenance, effect)) in provenances.into_iter().zip(written.effects).enumerate() {
            match (&mut receipts[provenance.message], effect) {
                (_, None) => {}
                (None, Some(_)) => self.in_doubt |= written.rewinds,
                (Some(receipt), Some(effect)) => {
                    let is_stored = !matches!(effect, Effect::Rejected(_));
                    if let Some(write) = writes.get(at).filter(|_| is_stored) {
                        stored.push((provenance, write.has_derived_id()));
                        let stamp = stamp(write, &effect).filter(|_| self.mode == Mode::Outbox);
                        let id = ids[provenance.message];
                        self.stamps.extend(stamp.map(|value| (id, provenance.item, value)));
                    }
                    receipt.credit(provenance.item, effect);
                }
            }
        }
        for (provenance, is_derived) in stored.into_iter().filter(|_| job.transformer.is_some()) {
            let id = ids[provenance.message];
            let receipt = receipts[provenance.message].as_ref();
            let is_dead = receipt.is_some_and(|receipt| !receipt.rejected.is_empty());
            if is_dead && is_derived || self.numberings.contains_key(&id) {
                payloads.note(provenance.payload, id, &mut self.numberings);
            }
        }
        receipts
    }
}

/// The value of `newer` that a write has stored.
fn stamp(write: &Write, effect: &Effect) -> Option<RawBson> {
    let Write::Keyed(statement) = write else { return None };
    let (_, value) = statement.newer()?.iter().flatten().next()?;
    (!matches!(effect, Effect::Skipped) && !effect.is_unmatched()).then(|| value.into())
}
