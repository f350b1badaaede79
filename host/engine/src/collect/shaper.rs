//! Passes a run's messages through the collector's `host.transformer`.
//!
//! A message that a step refuses is set aside with its payload, since its document may be gone or marked
//! by the time that the operator asks for it again. Where marks wait for delivery, the document itself is
//! set aside, since it must stay unmarked.

use std::collections::HashSet;

use bson::{Document, doc};
use eclusa_config::Mark;
use eclusa_core::isolation::Isolation;
use eclusa_core::keyed_state::StepChanges;
use eclusa_core::message::{Lines, LookupCache, MessageId, payload_digest};
use eclusa_core::{Problem, excerpt};
use eclusa_sandbox::CallError;
use eclusa_store::SetAsideRow;
use jiff::Timestamp;

use super::call::Batch;
use super::forms::Payloads;
use crate::application::Job;
use crate::transform::{Chain, Passing, join};

/// The collection of a row that holds a message, and not the key of a document.
pub(super) const NO_COLLECTION: &str = "";

pub(super) struct Shaper {
    parameters: String,
    now: i64,
    pub(super) unsaved: StepChanges,
    /// The payloads that stateful steps have held back since the last commit.
    pub(super) held_back: u64,
    /// If marks wait for delivery, how many messages came of each one that the plugin gave since then.
    pub(super) counts: Vec<usize>,
}

/// A message that a step has refused, whole or in part.
pub(super) struct Refused {
    /// Its position in [`Shaper::counts`].
    pub(super) position: usize,
    /// In a rereading, the key of its document. Otherwise the start of its payload, and a new id.
    pub(super) key: Vec<u8>,
    pub(super) note: Vec<u8>,
    pub(super) problem: Problem,
}

impl Shaper {
    pub(super) fn new(parameters: &str, now: Option<i64>) -> Self {
        let now = now.unwrap_or_else(|| Timestamp::now().as_millisecond());
        Self {
            parameters: parameters.into(),
            now,
            unsaved: StepChanges::default(),
            held_back: 0,
            counts: Vec::new(),
        }
    }

    pub(super) async fn shape(
        &mut self,
        job: &Job,
        batch: Batch,
    ) -> Result<(Batch, Vec<Refused>), CallError> {
        let first = self.counts.len();
        let is_counted = job.config.host.mark == Mark::Delivered;
        if !job.config.has_transformer() {
            self.counts.resize(first + usize::from(is_counted) * batch.payloads.primary.len(), 1);
            return Ok((batch, Vec::new()));
        }
        let text = batch.payloads.primary.json(0..batch.payloads.primary.len())?;
        let payloads = Vec::from_iter(text.split_terminator('\n'));
        let passed = Box::pin(self.pass(job, &payloads, true)).await?;
        let keys = passed
            .iter()
            .zip(&batch.keys)
            .flat_map(|(it, key)| it.payloads().map(|_| key.clone()))
            .collect();
        self.counts.extend(passed.iter().filter(|_| is_counted).map(|it| it.payloads().count()));
        let refusal = |(at, message)| {
            let refused = refusal(payloads[at], batch.keys.get(at), message, HashSet::new())?;
            Some(Refused { position: first + at, ..refused })
        };
        let refused = passed.iter().enumerate().filter_map(refusal).collect();
        let lines = Lines::new(join(passed.iter().flat_map(Passing::payloads)).0);
        Ok((Batch { payloads: Payloads::plain(lines), keys }, refused))
    }

    /// Passes a message that was set aside again, and leaves out the payloads that it gave before.
    pub(super) async fn shape_again(
        &mut self,
        job: &Job,
        row: &SetAsideRow,
    ) -> Result<(Payloads, Option<Refused>), CallError> {
        let note = Document::from_reader(&row.note[..]).unwrap_or_default();
        let payload = note.get_str("payload").unwrap_or("null");
        let given = HashSet::from_iter(
            note.get_array("given").into_iter().flatten().filter_map(|it| it.as_i64()),
        );
        let passed = Box::pin(self.pass(job, &[payload], false)).await?;
        let new =
            passed.iter().flat_map(Passing::payloads).filter(|it| !given.contains(&digest(it)));
        let payloads = Payloads::plain(Lines::new(join(new).0));
        Ok((payloads, passed.first().and_then(|message| refusal(payload, None, message, given))))
    }

    /// A part on which a step crashes is split until the message at fault is alone.
    async fn pass(
        &mut self,
        job: &Job,
        payloads: &[&str],
        is_new: bool,
    ) -> Result<Vec<Passing<'static>>, CallError> {
        let mut passed = Vec::new();
        let mut isolation = Isolation::new(0..payloads.len());
        let answers = &LookupCache::default();
        while let Some(part) = isolation.next_part(usize::MAX) {
            let begin = |payload: &&str| Passing { is_new, ..Passing::new(payload) };
            let mut messages = Vec::from_iter(payloads[part.clone()].iter().map(begin));
            let stored_state = Some(self.parameters.as_str());
            let chain = Chain {
                job,
                answers,
                now: self.now,
                stored_state,
                unsaved: &self.unsaved,
                traces: false,
            };
            match chain.run(&mut messages).await {
                Ok(changes) => {
                    self.unsaved.extend(changes);
                    self.held_back += messages.iter().map(|it| it.held_back).sum::<u64>();
                    passed.extend(messages);
                    isolation.succeeded(part.len());
                }
                // A step that also fails with no message is broken, and no message is at fault.
                Err(failed) if !failed.is_guest_fault() || chain.run(&mut []).await.is_err() => {
                    return Err(failed);
                }
                Err(failed) if part.len() == 1 => {
                    passed.push(Passing { items: vec![Err(failed.problem)], ..Passing::default() });
                    isolation.failed(1);
                }
                Err(_) => isolation.failed(0),
            }
        }
        Ok(passed)
    }
}

fn refusal(
    payload: &str,
    key: Option<&Vec<u8>>,
    message: &Passing,
    mut given: HashSet<i64>,
) -> Option<Refused> {
    let problem = message.items.iter().find_map(|item| item.as_ref().err())?.clone();
    given.extend(message.payloads().map(digest));
    let mut given = Vec::from_iter(given);
    given.sort_unstable();
    let encode = |document: Document| document.to_vec().unwrap_or_default();
    let key = key.cloned().unwrap_or_else(|| {
        encode(doc! { "payload": excerpt(payload), "id": MessageId::series().to_string() })
    });
    Some(Refused {
        position: 0,
        key,
        note: encode(doc! { "payload": payload, "given": given }),
        problem,
    })
}

/// BSON has no unsigned integer.
fn digest(payload: &str) -> i64 {
    payload_digest(payload).cast_signed()
}
