//! Asks a job's guests what some messages should write. Nothing is written here.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use eclusa_config::Placeholders;
use eclusa_core::budget::Reservation;
use eclusa_core::keyed_state::{Recordings, StepChanges};
use eclusa_core::message::{
    Effect, Encoded, IdScheme, Items, Lines, MessageId, Number, Numbering, Receipt,
};
use eclusa_core::{Fence, Problem};
use eclusa_mongo::Write;
use eclusa_sandbox::{CallError, Capability, Origin, Writes};
use eclusa_store::{Claim, StateBasis};
use eclusa_webhook::Post;

use super::convert::convert;
use crate::application::{Job, Step};
use crate::destination::Sink;
use crate::transform::{Chain, Passing, StepOutput, call_alone, join, violations};

pub struct Plan {
    /// A collection gets `writes`, and a webhook gets `posts`.
    pub writes: Vec<Write>,
    pub(crate) posts: Vec<Post>,
    /// One for each write or post.
    pub provenances: Vec<Provenance>,
    /// One for each message, with what has been rejected so far.
    pub receipts: Vec<Receipt>,
    pub(super) payloads: Payloads,
    pub(super) steps: Steps,
    _memory: Reservation,
}

/// What a plan's transformers have given besides their payloads.
#[derive(Default)]
pub(super) struct Steps {
    pub(super) changes: StepChanges,
    pub(super) recordings: Vec<(MessageId, Recordings)>,
    /// If they were asked for, the outputs for each message.
    pub(super) traces: Vec<Vec<StepOutput>>,
}

/// What a plan goes on from, within its batch.
#[derive(Clone, Copy)]
pub(super) struct Progress<'a> {
    /// What the batch's earlier parts have changed in the state of the transformers.
    pub(super) unsaved: &'a StepChanges,
    pub(super) traces: bool,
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

/// Plans a part as if it were the first of its batch.
pub(super) async fn plan(
    job: &Job<Sink>,
    batch: &Claim,
    range: Range<usize>,
) -> Result<Plan, CallError> {
    plan_next(job, batch, range, Progress { unsaved: &StepChanges::default(), traces: false }).await
}

pub(super) async fn plan_next(
    job: &Job<Sink>,
    batch: &Claim,
    range: Range<usize>,
    progress: Progress<'_>,
) -> Result<Plan, CallError> {
    let ids = &batch.ids[range.clone()];
    let mut receipts = vec![Receipt::default(); ids.len()];
    let mut input = Input::new(job, &batch.payloads, range, &mut receipts);
    if let Some(schema) = &job.schema {
        input = Box::pin(input.check(schema, &mut receipts)).await?;
    }
    let mut steps = Steps::default();
    let payloads = match job.config.has_transformer() {
        false => Payloads::as_sent(&input.messages),
        true => {
            let stored_state = matches!(batch.state_basis, StateBasis::Stored(_)).then_some("");
            let chain = Chain {
                job,
                answers: &batch.answers,
                now: batch.now,
                stored_state,
                unsaved: progress.unsaved,
                traces: progress.traces,
            };
            let text = input.payloads.json(input.range.clone())?;
            let passing = |(payload, message): (&str, &usize)| Passing {
                is_new: !matches!(batch.state_basis, StateBasis::Past)
                    && !batch.resent.contains_key(&ids[*message]),
                recorded: batch.recordings.get(&ids[*message]),
                ..Passing::new(payload)
            };
            let mut messages =
                Vec::from_iter(text.split_terminator('\n').zip(&input.messages).map(passing));
            steps.changes = Box::pin(chain.run(&mut messages)).await?;
            steps.take_from(&mut messages, &input.messages, ids);
            Payloads::transformed(messages, &input.messages, batch, ids, &mut receipts)
        }
    };
    let (text, range) = match &payloads.text {
        Some(text) => (text, 0..text.len()),
        None => (&*input.payloads, input.range),
    };
    let Some(step) = job.step.plugin() else {
        let posts = payloads.posts(&text.json(range)?, batch, ids);
        let provenances = (0..posts.len()).map(|payload| payloads.provenance(payload, 0)).collect();
        let (writes, _memory) = (Vec::new(), Reservation::new());
        let mut plan = Plan { writes, posts, provenances, receipts, payloads, steps, _memory };
        if let Some((step, webhook)) = job.request.as_ref().zip(job.config.webhook()) {
            Box::pin(plan.shape_requests(step, &webhook.placeholders)).await?;
        }
        return Ok(plan);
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
    Ok(Plan { writes, posts: Vec::new(), provenances, receipts, payloads, steps, _memory: held })
}

impl<'a> Input<'a> {
    /// Converts BSON if the job's first step needs JSON. A message that JSON cannot hold fails.
    fn new(
        job: &Job<Sink>,
        payloads: &'a Encoded,
        range: Range<usize>,
        receipts: &mut [Receipt],
    ) -> Self {
        if payloads.encoding().is_json()
            || job.is_typed() && job.step.has(Capability::Bson) && job.schema.is_none()
        {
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

    /// Fails each message that breaks the schema, and leaves it out.
    async fn check(self, schema: &Step, receipts: &mut [Receipt]) -> Result<Self, CallError> {
        let text = self.payloads.json(self.range.clone())?;
        let found = violations(schema, &Vec::from_iter(text.split_terminator('\n'))).await?;
        drop(text);
        if found.is_empty() {
            return Ok(self);
        }
        found
            .into_iter()
            .for_each(|(at, problem)| receipts[self.messages[at]] = Receipt::failed(problem));
        let valid = self
            .range
            .zip(self.messages)
            .filter(|(_, message)| receipts[*message].rejected.is_empty());
        let (kept, messages): (Vec<_>, Vec<_>) = valid.unzip();
        Ok(Self {
            range: 0..messages.len(),
            payloads: Cow::Owned(self.payloads.select(kept)),
            messages,
        })
    }
}

impl Steps {
    /// `messages` has the index in the plan of each of `passed`.
    fn take_from(&mut self, passed: &mut [Passing], messages: &[usize], ids: &[MessageId]) {
        for (passing, &message) in passed.iter_mut().zip(messages) {
            if !passing.recordings.is_empty() {
                self.recordings.push((ids[message], std::mem::take(&mut passing.recordings)));
            }
            if !passing.trace.is_empty() {
                self.traces.resize(ids.len(), Vec::new());
                self.traces[message] = std::mem::take(&mut passing.trace);
            }
        }
    }
}

impl Payloads {
    fn as_sent(messages: &[usize]) -> Self {
        let line = |&message| Line { message, position: 0, count: 1, number: Number::at(0) };
        Self { text: None, lines: messages.iter().map(line).collect() }
    }

    fn transformed(
        passed: Vec<Passing>,
        messages: &[usize],
        batch: &Claim,
        ids: &[MessageId],
        receipts: &mut [Receipt],
    ) -> Self {
        let text = Lines::new(join(passed.iter().flat_map(Passing::payloads)).0);
        let mut lines = Vec::new();
        for (message, passing) in messages.iter().copied().zip(passed) {
            let count = passing.items.len();
            let numbering = batch.numberings.get(&ids[message]);
            let mut numbers =
                numbering.map(|known| known.assign(passing.payloads())).into_iter().flatten();
            receipts[message].held_back = passing.held_back;
            for (position, item) in passing.items.into_iter().enumerate() {
                match item {
                    Ok(_) => lines.push(Line {
                        message,
                        position,
                        count,
                        number: numbers.next().unwrap_or(Number::at(position)),
                    }),
                    Err(problem) => {
                        receipts[message].credit(position as u32, Effect::Rejected(problem))
                    }
                }
            }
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

    /// Gives each post the values of the placeholders. A post that lacks one is rejected.
    async fn shape_requests(&mut self, step: &Step, names: &Placeholders) -> Result<(), CallError> {
        let payloads = Vec::from_iter(self.posts.iter().map(|post| &*post.payload));
        let results = call_alone(step, &payloads).await?;
        let all =
            std::mem::take(&mut self.posts).into_iter().zip(std::mem::take(&mut self.provenances));
        for ((post, provenance), result) in all.zip(results) {
            match result.and_then(|values| post.with_values(names, values.as_str())) {
                Ok(post) => {
                    self.posts.push(post);
                    self.provenances.push(provenance);
                }
                Err(problem) => self.receipts[provenance.message]
                    .credit(provenance.item, Effect::Rejected(problem)),
            }
        }
        Ok(())
    }

    pub(super) fn previews(&self) -> Vec<Vec<String>> {
        let mut previews = vec![Vec::new(); self.receipts.len()];
        let writes = self.writes.iter().map(|write| write.preview().to_string());
        let posts = self.posts.iter().map(Post::preview);
        for (preview, provenance) in writes.chain(posts).zip(&self.provenances) {
            previews[provenance.message].push(preview);
        }
        previews
    }
}
