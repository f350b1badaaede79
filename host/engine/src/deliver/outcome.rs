//! The progress of a batch: writes each plan, and turns the replies into receipts.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use bson::RawBson;
use eclusa_core::keyed_state::{Recordings, StepChanges};
use eclusa_core::message::{Effect, MessageId, Numbering, Receipt};
use eclusa_core::{Code, Problem, Result};
use eclusa_mongo::Write;
use eclusa_store::{Claim, Handler, Replies, StateBasis};
use jiff::Timestamp;

use super::plan::{Plan, Progress, Steps};
use super::{Context, Mode, key_types};
use crate::application::Job;
use crate::destination::{Attempt, Sink, mirror};
use crate::transform::StepOutput;

#[derive(Default)]
pub(super) struct Outcome {
    mode: Mode,
    /// The receipts of the messages handled so far, each with what has handled it. `None`
    /// is a message that stays pending.
    pub(super) receipts: Vec<Option<(Receipt, Arc<Handler>)>>,
    /// In a dry run, the writes of each message as Extended JSON.
    pub(super) previews: Vec<Vec<String>>,
    /// In a dry run, what each transformer gave for each message.
    pub(super) traces: Vec<Vec<StepOutput>>,
    /// What stateful transformers gave for the messages that are planned, and how their states changed.
    pub(super) recordings: HashMap<MessageId, Recordings>,
    pub(super) step_changes: StepChanges,
    pub(super) replies: Replies,
    /// The payload numberings of the messages that were partly stored, now or earlier.
    pub(super) numberings: HashMap<MessageId, Numbering>,
    /// The value of `newer` that each item was written with.
    pub(super) stamps: Vec<(MessageId, u32, RawBson)>,
    /// The warning, if the job's keys have a type that can match no document.
    pub(super) mismatch: Option<Problem>,
    /// Why the remaining messages have no receipt.
    pub(super) stall: Option<Problem>,
    pub(super) resume_at: Option<Timestamp>,
    /// Whether the first message without a receipt may have caused the stall.
    pub(super) has_suspect: bool,
    /// Whether the messages without a receipt may have been written anyway.
    pub(super) in_doubt: bool,
    /// Whether to plan the rest without writing it, to fail the messages that crash a plugin. Such
    /// a message would block the later messages by which a webhook judges a suspect.
    plan_only: bool,
    /// When an ordered batch from the outbox should be settled, even if it has not ended.
    pub(super) settle_at: Option<Instant>,
    /// Whether the receipts so far should be recorded before anything more is written.
    pub(super) should_settle: bool,
    /// The size of the batch's lookup answers when they were last stored.
    stored_answer_bytes: usize,
}

impl Outcome {
    pub(super) fn new(batch: &Claim, mode: Mode, settle_at: Option<Instant>) -> Self {
        Self {
            mode,
            settle_at,
            numberings: batch.numberings.clone(),
            step_changes: match &batch.state_basis {
                StateBasis::Stored(unsaved) => unsaved.clone(),
                StateBasis::Empty | StateBasis::Past => StepChanges::default(),
            },
            in_doubt: batch.in_doubt_at.is_some(),
            stored_answer_bytes: batch.answers.bytes(),
            ..Self::default()
        }
    }

    pub(super) fn stalled(problem: Problem) -> Self {
        Self { stall: Some(problem), ..Self::default() }
    }

    /// Whether to plan the next messages. They are written only if all earlier ones have receipts.
    pub(super) fn should_continue(&self) -> bool {
        self.plan_only
            || !self.should_settle
                && self.stall.is_none()
                && self.receipts.iter().all(Option::is_some)
    }

    pub(super) fn progress(&self) -> Progress<'_> {
        Progress { unsaved: &self.step_changes, traces: self.mode == Mode::DryRun }
    }

    /// Leaves the rest pending, for this reason unless there is one already.
    pub(super) fn stop(&mut self, problem: Problem) {
        self.stall.get_or_insert(problem);
        self.plan_only = false;
    }

    pub(super) fn fail(&mut self, job: &Job<Sink>, problem: Problem) {
        self.receipts.push(Some((Receipt::failed(problem), job.handler().clone())));
        self.previews.extend((self.mode == Mode::DryRun).then(Vec::new));
    }

    /// Writes the plan for the next messages, and records their receipts.
    pub(super) async fn write(&mut self, context: Context<'_>, mut plan: Plan) {
        let Context { host, job, batch } = context;
        let Steps { changes, recordings, traces } = std::mem::take(&mut plan.steps);
        self.step_changes.extend(changes);
        self.recordings.extend(recordings);
        if !traces.is_empty() {
            self.traces.resize(self.receipts.len(), Vec::new());
            self.traces.extend(traces);
        }
        if self.plan_only {
            return self.receipts.extend(plan.receipts.iter().map(|_| None));
        }
        if self.mode != Mode::DryRun
            && let Err(problem) = self.prepare(context, &mut plan).await
        {
            return self.stop(problem);
        }
        if self.mode == Mode::Outbox && self.stored_answer_bytes < batch.answers.bytes() {
            self.stored_answer_bytes = batch.answers.bytes();
            self.stall = host.store.outbox.save_answers(&job.queue(), batch).await.err();
        }
        let mut receipts = match self.mode {
            _ if self.stall.is_some() => return,
            Mode::DryRun => {
                self.previews.extend(plan.previews());
                plan.receipts.into_iter().map(Some).collect()
            }
            Mode::Direct | Mode::Outbox => self.send(context, plan).await,
        };
        for receipt in receipts.iter_mut().flatten() {
            receipt.rejected.sort_by_key(|rejection| rejection.index);
        }
        let handler = job.handler();
        self.receipts.extend(receipts.into_iter().map(|receipt| Some((receipt?, handler.clone()))));
    }

    /// Nothing is sent while its answers would have no room.
    async fn prepare(&mut self, context: Context<'_>, plan: &mut Plan) -> Result<()> {
        let Context { host, job, batch } = context;
        if !job.config.reply_to().is_empty() && self.replies.queues.is_empty() {
            let routes = host.with_copies(job.config.reply_to()).await?;
            self.replies.queues = routes.into_iter().map(|(_, queue)| queue).collect();
            host.store.outbox.expect_room(self.replies.queues.clone(), host.outbox.quota).await?;
        }
        plan.amend(context, &batch.ids[self.receipts.len()..]).await
    }

    async fn send(&mut self, context: Context<'_>, plan: Plan) -> Vec<Option<Receipt>> {
        let Context { host, job, batch } = context;
        let source = &mirror::Source::of(host, job);
        let attempt =
            Attempt { claim: batch, in_doubt: self.in_doubt, deadline: self.settle_at, source };
        let written = job.step.send(&plan, attempt).await;
        self.in_doubt = written.in_doubt;
        self.has_suspect = written.has_suspect;
        self.plan_only = written.has_suspect && !written.rewinds && self.mode == Mode::Outbox;
        self.stall = match written.stall {
            Some(gone) if gone.is(Code::WebhookGone) => {
                Some(match Box::pin(job.pause(host, &gone)).await {
                    Ok(()) => gone
                        .within("webhook_gone-paused", vec![("job", job.config.name.to_string())]),
                    Err(problem) => problem,
                })
            }
            other => other,
        };
        written.replies.iter().for_each(|reply| self.replies.messages.push(reply.as_bytes()));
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
        for (provenance, is_derived) in stored.into_iter().filter(|_| job.config.has_transformer())
        {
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
