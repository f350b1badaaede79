//! Asks a job's guests what some messages should write. Nothing is written here.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use eclusa_core::budget::Reservation;
use eclusa_core::message::{
    Effect, Encoded, IdScheme, Items, Lines, MessageId, Number, Numbering, Receipt,
};
use eclusa_core::{Fence, Problem};
use eclusa_mongo::Write;
use eclusa_sandbox::{CallError, Capability, Origin, Writes};
use eclusa_store::Claim;
use eclusa_webhook::Post;

use super::convert::convert;
use crate::application::Job;
use crate::destination::Sink;

pub struct Plan {
    /// A collection gets `writes`, and a webhook gets `posts`.
    pub writes: Vec<Write>,
    pub(crate) posts: Vec<Post>,
    /// One for each write or post.
    pub provenances: Vec<Provenance>,
    /// One for each message, with what has been rejected so far.
    pub receipts: Vec<Receipt>,
    pub(super) payloads: Payloads,
    _memory: Reservation,
}

/// Where a write comes from: a message of the plan, and the item index in its receipt.
#[derive(Clone, Copy)]
pub struct Provenance {
    pub message: usize,
    pub(super) item: u32,
    /// An index into the plan's payloads.
    pub(super) payload: usize,
}

/// The messages of a plan, in an encoding that the job's first step takes.
struct Input<'a> {
    payloads: Cow<'a, Encoded>,
    range: Range<usize>,
    /// For each payload in `range`, the index of its message in the plan.
    messages: Vec<usize>,
}

/// The payloads that were given to the delivery step.
pub(super) struct Payloads {
    /// The payloads' text, if a transformer made them.
    text: Option<Encoded>,
    lines: Vec<Line>,
}

/// Payload number `position` of the `count` payloads that a message became.
struct Line {
    message: usize,
    position: usize,
    count: usize,
    number: Number,
}

pub async fn plan_at(job: &Job<Sink>, messages: Encoded, now: i64) -> Result<Plan, Problem> {
    let batch = Claim { now, ..Claim::new(messages, Fence::NONE) };
    Ok(plan(job, &batch, 0..batch.ids.len()).await?)
}

pub(super) async fn plan(
    job: &Job<Sink>,
    batch: &Claim,
    range: Range<usize>,
) -> Result<Plan, CallError> {
    let ids = &batch.ids[range.clone()];
    let mut receipts = vec![Receipt::default(); ids.len()];
    let input = Input::new(job, &batch.payloads, range, &mut receipts);
    let payloads = match &job.transformer {
        None => Payloads::as_sent(&input.messages),
        Some(step) => {
            let guest = &step.plugin.guest;
            let lookups = job.lookups(&batch.answers);
            let (text, count) = (input.payloads.json(input.range.clone())?, input.messages.len());
            let outcomes =
                guest.transform(&step.caller, &step.description, &text, count, &lookups).await?;
            Payloads::transformed(outcomes, &input.messages, batch, ids, &mut receipts)
        }
    };

    let (text, range) = match &payloads.text {
        Some(text) => (text, 0..text.len()),
        None => (&*input.payloads, input.range),
    };
    let Some(step) = job.step.plugin() else {
        let posts = payloads.posts(&text.json(range)?, batch, ids);
        let provenances = (0..posts.len()).map(|payload| payloads.provenance(payload, 0)).collect();
        let _memory = Reservation::new();
        return Ok(Plan { writes: Vec::new(), posts, provenances, receipts, payloads, _memory });
    };

    let items = |line: &Line| match batch.metadata.id_scheme {
        IdScheme::Shared => Items::shared(ids[line.message], line.position, line.count),
        IdScheme::Numbered => Items::new(ids[line.message], line.number.value),
    };
    let items = Vec::from_iter(payloads.lines.iter().map(items));
    let Writes { mut writes, origins, rejected, held } =
        convert(job, step, batch, text, range, &items).await?;

    let provenance = |origin: Origin| payloads.provenance(origin.message as usize, origin.index);
    for (origin, problem) in rejected {
        let Provenance { message, item, .. } = provenance(origin);
        receipts[message].credit(item, Effect::Rejected(problem));
    }
    let provenances = Vec::from_iter(origins.into_iter().map(provenance));
    for (write, source) in writes.iter_mut().zip(&provenances) {
        let supersedes = payloads.lines[source.payload].number.supersedes && write.has_derived_id();
        if supersedes || batch.replays.contains_key(&ids[source.message]) {
            write.overwrite();
        }
    }
    Ok(Plan { writes, posts: Vec::new(), provenances, receipts, payloads, _memory: held })
}

impl<'a> Input<'a> {
    /// Converts BSON if the job's first step needs JSON. A message that JSON cannot hold fails.
    fn new(
        job: &Job<Sink>,
        payloads: &'a Encoded,
        range: Range<usize>,
        receipts: &mut [Receipt],
    ) -> Self {
        if payloads.encoding().is_json() || job.is_typed() && job.step.has(Capability::Bson) {
            return Self {
                payloads: Cow::Borrowed(payloads),
                messages: (0..range.len()).collect(),
                range,
            };
        }
        let mut converted = Encoded::default();
        let mut messages = Vec::new();
        for (message, at) in range.enumerate() {
            match payloads.json(at..at + 1) {
                Ok(line) => {
                    converted.push(line.trim_end().as_bytes());
                    messages.push(message);
                }
                Err(problem) => receipts[message] = Receipt::failed(problem),
            }
        }
        Self { range: 0..messages.len(), payloads: Cow::Owned(converted), messages }
    }
}

impl Payloads {
    fn as_sent(messages: &[usize]) -> Self {
        let line = |&message| Line { message, position: 0, count: 1, number: Number::at(0) };
        Self { text: None, lines: messages.iter().map(line).collect() }
    }

    fn transformed(
        outcomes: Vec<Result<Lines, Problem>>,
        messages: &[usize],
        batch: &Claim,
        ids: &[MessageId],
        receipts: &mut [Receipt],
    ) -> Self {
        let text = Lines::new(outcomes.iter().flatten().map(Lines::as_str).collect());
        let mut lines = Vec::new();
        for (message, outcome) in messages.iter().copied().zip(outcomes) {
            let payloads = outcome.unwrap_or_else(|problem| {
                receipts[message] = Receipt::failed(problem);
                Lines::default()
            });
            let count = payloads.len();
            let numbers = match batch.numberings.get(&ids[message]) {
                Some(numbering) => numbering.assign(payloads.iter()),
                None => (0..count).map(Number::at).collect(),
            };
            let line = |(position, number)| Line { message, position, count, number };
            lines.extend(numbers.into_iter().enumerate().map(line));
        }
        Self { text: Some(text.into()), lines }
    }

    fn provenance(&self, payload: usize, index: u32) -> Provenance {
        let Line { message, position, count, .. } = self.lines[payload];
        Provenance { message, payload, item: if count == 1 { index } else { position as u32 } }
    }

    fn posts(&self, text: &str, batch: &Claim, ids: &[MessageId]) -> Vec<Post> {
        let mut texts = text.split_terminator('\n');
        let mut posts = Vec::with_capacity(self.lines.len());
        for lines in self.lines.chunk_by(|a, b| a.message == b.message) {
            let id = ids[lines[0].message];
            let replays = batch.replays.get(&id).copied().unwrap_or(0);
            let payloads = texts.by_ref().take(lines.len());
            match self.text {
                Some(_) => posts.extend(Post::parts(id, replays, payloads)),
                None => posts.extend(payloads.map(|payload| Post::whole(id, replays, payload))),
            }
        }
        posts
    }

    /// Records that a payload was stored, for a message that may be sent again.
    pub(super) fn note(
        &self,
        payload: usize,
        id: MessageId,
        numberings: &mut HashMap<MessageId, Numbering>,
    ) {
        if let Some(text) = &self.text {
            let number = self.lines[payload].number.value;
            numberings.entry(id).or_default().note(number, &text.show(payload));
        }
    }
}

impl Plan {
    pub(super) fn rejected(&self) -> usize {
        self.receipts.iter().filter(|receipt| !receipt.rejected.is_empty()).count()
    }

    /// Calls `settle` with each write and its message's index. A write given an effect is not sent.
    pub(super) fn resolve_without_sending(
        &mut self,
        mut settle: impl FnMut(&mut Write, usize) -> Option<Effect>,
    ) {
        let all =
            std::mem::take(&mut self.writes).into_iter().zip(std::mem::take(&mut self.provenances));
        for (mut write, provenance) in all {
            match settle(&mut write, provenance.message) {
                Some(effect) => self.receipts[provenance.message].credit(provenance.item, effect),
                None => {
                    self.writes.push(write);
                    self.provenances.push(provenance);
                }
            }
        }
    }

    pub(super) fn previews(&self) -> Vec<Vec<String>> {
        let mut previews = vec![Vec::new(); self.receipts.len()];
        let writes = self.writes.iter().map(|write| write.preview().to_string());
        let posts = self.posts.iter().map(|post| format!(r#"{{"post":{}}}"#, post.payload));
        for (preview, provenance) in writes.chain(posts).zip(&self.provenances) {
            previews[provenance.message].push(preview);
        }
        previews
    }
}
