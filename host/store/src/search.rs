//! Searches for messages, in short transactions that block no writer.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use eclusa_core::access::Scope;
use eclusa_core::message::{MessageId, MessageRecord, MessageState};
use eclusa_core::{JobId, JobName, Problem, Result, problem};
use jiff::Timestamp;
use memchr::memmem::Finder;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::backup::IN_DOUBT;
use crate::chunk::{Chunk, Outcome};
use crate::history::{record, stall};
use crate::records::{Tx, Walk};
use crate::{OutboxStore, Queue, identity, time};
use eclusa_keyspace::{Order, after};

/// The most chunks, and the most bytes of payloads, that one transaction reads.
const STEP: usize = 100;
const STEP_BYTES: usize = 4 << 20;

/// A page ends early past this many bytes of payloads.
const PAGE_BYTES: usize = 16 << 20;

/// Which messages. The default is the newest 50.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MessageFilter {
    /// Only those of this `application/job`.
    pub job: Option<String>,
    /// Only those in this state.
    pub state: Option<MessageState>,
    /// Only messages older than this one: the last of the previous page, or that page's `next`.
    pub before: Option<MessageId>,
    /// How many at most.
    pub limit: Option<usize>,
    /// Only those that this collector made, as `application/job`.
    pub source: Option<String>,
    /// Only those whose `problem` has this code.
    pub code: Option<String>,
    /// Only those whose payload holds this text, in the same letter case.
    pub text: Option<String>,
    /// Only those that entered the outbox at this time or later.
    pub since: Option<Timestamp>,
    /// Only those that entered it before this time.
    pub until: Option<Timestamp>,
    /// Only those of these applications and jobs.
    pub scope: Scope,
    /// Only this one.
    pub id: Option<MessageId>,
}

/// A page of a search.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Found {
    /// Newest first.
    pub messages: Vec<MessageRecord>,
    /// The `before` of the next page, which may follow an empty one. There is none after the last.
    pub next: Option<MessageId>,
}

/// The dead messages of one job that have one problem code.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Cause {
    /// `application/job`.
    pub job: String,
    /// The code.
    pub code: String,
    /// How many there are.
    pub count: u64,
    /// The newest of them.
    pub id: MessageId,
    /// Its problem.
    pub problem: Problem,
}

/// A message's position in the history: its chunk's sequence and id, and its index there.
type Position = (i64, MessageId, usize);

/// A filter, ready to be applied.
pub(crate) struct Matcher {
    pub(crate) filter: MessageFilter,
    /// A finder for each way that JSON may encode the text.
    spellings: Vec<Finder<'static>>,
    /// The queues that the filter's `job` names.
    queues: Option<Vec<Queue>>,
    pub(crate) names: Names,
}

/// The names of jobs, each read once.
#[derive(Default)]
pub(crate) struct Names(Mutex<HashMap<Queue, JobName>>);

impl Names {
    pub(crate) fn of(&self, tx: &Tx, queue: &Queue) -> Result<JobName> {
        if let Some(name) = self.0.lock().get(queue) {
            return Ok(name.clone());
        }
        let name = identity::name(tx, queue)?;
        self.0.lock().insert(queue.clone(), name.clone());
        Ok(name)
    }

    pub(crate) fn of_source(&self, tx: &Tx, chunk: &Chunk) -> Result<Option<String>> {
        let name = |id: &JobId| Ok(self.of(tx, &Queue::collector(id))?.to_string());
        chunk.source.as_ref().map(name).transpose()
    }
}

/// What one transaction may still do.
pub(crate) struct Budget {
    chunks: usize,
    bytes: usize,
}

impl MessageFilter {
    /// The state of the messages that a retry or a discard with this filter applies to.
    pub(crate) fn default_state(&self) -> MessageState {
        let is_in_doubt = self.code.as_deref() == Some(IN_DOUBT);
        if is_in_doubt { MessageState::Pending } else { MessageState::Dead }
    }

    /// The filter as a discard or a retry uses it. Without a `state` it takes dead messages or,
    /// with the code `message_in_doubt`, the pending messages that a restore has held.
    #[must_use]
    pub fn or_dead(self) -> Self {
        Self { state: self.state.or(Some(self.default_state())), ..self }
    }

    /// The filter as a retry uses it. Fails if it names a state that cannot be retried.
    #[doc(hidden)]
    pub fn retriable(self) -> Result<Self> {
        if self.state.is_some_and(|state| state != self.default_state()) {
            return Err(problem!("message_not_dead-state"));
        }
        Ok(self.or_dead())
    }

    /// The filter's conditions, for the audit log.
    #[doc(hidden)]
    pub fn describe(&self) -> Value {
        let Self { state, source, code, text, since, until, before, id, .. } = self;
        let all = json!({ "state": state, "source": source, "code": code, "text": text, "since": since, "until": until, "before": before, "id": id });
        let given = all.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        Map::from_iter(given.map(|(name, value)| (name.clone(), value.clone()))).into()
    }
}

impl Budget {
    pub(crate) fn new() -> Self {
        Self { chunks: STEP, bytes: STEP_BYTES }
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.chunks == 0 || self.bytes == 0
    }
}

impl Matcher {
    pub(crate) fn new(filter: MessageFilter, queues: Option<Vec<Queue>>) -> Arc<Self> {
        let spellings = filter.text.iter().flat_map(|text| spellings(text));
        Arc::new(Self {
            spellings: spellings.map(|spelling| Finder::new(&spelling).into_owned()).collect(),
            filter,
            queues,
            names: Names::default(),
        })
    }

    /// The list that has every chunk with a match, and the lowest sequence that a match can have.
    pub(crate) fn list(&self) -> (String, i64) {
        let first = self.filter.since.map_or(0, |since| since.as_millisecond() * 1000);
        let job = match self.queues.as_deref() {
            Some([first, rest @ ..]) if rest.iter().all(|other| other.id == first.id) => {
                Some(&first.id)
            }
            _ => None,
        };
        (Chunk::list(job, self.filter.state), first)
    }

    pub(crate) fn end(&self, tx: &Tx) -> Result<Option<Position>> {
        self.filter.before.map(|id| position(tx, id)).transpose()
    }

    /// The indices of a chunk's messages that match and are before `end`.
    pub(crate) fn matches(
        &self,
        tx: &Tx,
        chunk: &Chunk,
        end: Option<Position>,
        budget: &mut Budget,
    ) -> Result<Vec<usize>> {
        let MessageFilter { state, source, code, since, until, scope, id, .. } = &self.filter;
        budget.chunks = budget.chunks.saturating_sub(1);
        let is_wanted = self.queues.as_ref().is_none_or(|queues| queues.contains(&chunk.queue))
            && (scope.names().is_empty()
                || scope.covers(&self.names.of(tx, &chunk.queue)?.to_string()))
            && id.is_none_or(|id| id.split().0 == chunk.id)
            && (source.is_none() || *source == self.names.of_source(tx, chunk)?)
            && since.is_none_or(|since| since.as_millisecond() <= chunk.created_at)
            && until.is_none_or(|until| time(chunk.created_at) < until);
        if !is_wanted {
            return Ok(Vec::new());
        }
        let mut indices = match self.spellings.is_empty() {
            true => Vec::from_iter(0..chunk.outcomes.len()),
            false => self.holding_text(tx, chunk, budget)?,
        };
        let stall = if code.is_some() { stall(tx, chunk)? } else { None };
        indices.retain(|at| {
            let outcome = &*chunk.outcomes[*at];
            let actual_code = match outcome {
                Outcome::Pending => stall.as_ref().map(Problem::code),
                Outcome::Restored => Some(IN_DOUBT),
                _ => outcome.code(),
            };
            outcome.state().is_some_and(|actual| state.is_none_or(|state| state == actual))
                && id.is_none_or(|id| id.split().1 == *at)
                && (code.is_none() || code.as_deref() == actual_code)
                && end.is_none_or(|end| (chunk.sequence, chunk.id, *at) < end)
        });
        Ok(indices)
    }

    fn holding_text(&self, tx: &Tx, chunk: &Chunk, budget: &mut Budget) -> Result<Vec<usize>> {
        let payloads = chunk.payloads(tx)?;
        budget.bytes = budget.bytes.saturating_sub(payloads.size());
        let holds = |text: &[u8]| self.spellings.iter().any(|finder| finder.find(text).is_some());
        if payloads.encoding().is_json() && !holds(payloads.as_bytes()) {
            return Ok(Vec::new());
        }
        Ok((0..payloads.len()).filter(|at| holds(payloads.show(*at).as_bytes())).collect())
    }

    /// Calls `visit` with the matches before `end`, newest first. Stops when `visit` returns the
    /// index of its last message, or the budget is spent. Returns where to continue.
    fn step(
        &self,
        tx: &Tx,
        end: Option<Position>,
        mut visit: impl FnMut(&Chunk, Vec<usize>) -> Result<Option<usize>>,
    ) -> Result<Option<Position>> {
        let end = if end.is_some() { end } else { self.end(tx)? };
        let (list, first) = self.list();
        let last = end.map_or(i64::MAX, |(sequence, ..)| sequence);
        let mut budget = Budget::new();
        for chunk in tx.listed::<Chunk>(&list, first..=last, Order::Descending).records() {
            let chunk = chunk?;
            if end.is_some_and(|end| end <= (chunk.sequence, chunk.id, 0)) {
                continue;
            }
            let indices = self.matches(tx, &chunk, end, &mut budget)?;
            let enough = if indices.is_empty() { None } else { visit(&chunk, indices)? };
            if let Some(at) = enough.or(budget.is_spent().then_some(0)) {
                return Ok(Some((chunk.sequence, chunk.id, at)));
            }
        }
        Ok(None)
    }
}

impl OutboxStore {
    pub(crate) async fn matcher(&self, filter: MessageFilter) -> Result<Arc<Matcher>> {
        let queues = match filter.job.clone() {
            Some(name) => Some(self.read(move |tx| identity::named(tx, &name)).await?),
            None => None,
        };
        Ok(Matcher::new(filter, queues))
    }

    /// Searches until the page is full, or until `deadline`.
    pub async fn search(&self, filter: MessageFilter, deadline: Option<Instant>) -> Result<Found> {
        let limit = filter.limit.unwrap_or(50);
        let matcher = self.matcher(filter).await?;
        let mut found = Found::default();
        let mut end = None;
        let mut bytes = 0;
        while found.messages.len() < limit && bytes <= PAGE_BYTES {
            let matcher = matcher.clone();
            let wanted = limit - found.messages.len();
            let so_far = bytes;
            let step = self.read(move |tx| {
                let mut records = Vec::new();
                let mut bytes = so_far;
                let end = matcher.step(tx, end, |chunk, indices| {
                    let payloads = chunk.payloads(tx)?;
                    let stall = stall(tx, chunk)?;
                    for at in indices.into_iter().rev() {
                        bytes += payloads.get(at).len();
                        records.push(record(
                            tx,
                            &matcher.names,
                            chunk,
                            at,
                            &payloads,
                            stall.clone(),
                        )?);
                        if records.len() == wanted || bytes > PAGE_BYTES {
                            return Ok(Some(at));
                        }
                    }
                    Ok(None)
                })?;
                Ok((records, end, bytes))
            });
            let records;
            (records, end, bytes) = step.await?;
            found.messages.extend(records);
            found.next = end.map(|(_, id, at)| id.nth(at));
            if end.is_none() || deadline.is_some_and(|deadline| deadline < Instant::now()) {
                break;
            }
        }
        Ok(found)
    }

    /// Counts the messages that match a filter, and ignores its limit.
    pub async fn count(&self, filter: MessageFilter) -> Result<u64> {
        let counts = self.gather(filter, |_, _, indices| vec![indices.len() as u64]).await?;
        Ok(counts.into_iter().sum())
    }

    /// Groups the dead messages by job and problem code, the largest group first.
    pub async fn causes(&self, filter: MessageFilter) -> Result<Vec<Cause>> {
        let dead = MessageFilter { state: Some(MessageState::Dead), ..filter };
        let parts = self.gather(dead, |job, chunk, indices| {
            let mut alike = BTreeMap::<_, (u64, usize)>::new();
            for at in indices {
                let (count, newest) = alike.entry(chunk.outcomes[at].code()).or_default();
                *count += 1;
                *newest = at;
            }
            let cause = |(count, at): (u64, usize)| {
                let problem = chunk.outcomes[at].receipt()?.rejected.into_iter().next()?.problem;
                let job = job.to_string();
                let code = problem.code().to_owned();
                Some(Cause { job, code, count, id: chunk.id.nth(at), problem })
            };
            alike.into_values().filter_map(cause).collect()
        });
        let mut causes = BTreeMap::<_, Cause>::new();
        for part in parts.await? {
            let cause = causes.entry((part.job.clone(), part.code.clone()));
            cause.and_modify(|cause| cause.count += part.count).or_insert(part);
        }
        let mut causes = Vec::from_iter(causes.into_values());
        causes.sort_by_key(|cause| std::cmp::Reverse(cause.count));
        Ok(causes)
    }

    /// Collects the results of `take` for the matches in each chunk, newest first.
    async fn gather<T: Send + 'static>(
        &self,
        filter: MessageFilter,
        take: fn(&JobName, &Chunk, Vec<usize>) -> Vec<T>,
    ) -> Result<Vec<T>> {
        let matcher = self.matcher(filter).await?;
        let mut all = Vec::new();
        let mut end = None;
        loop {
            let matcher = matcher.clone();
            let step = self.read(move |tx| {
                let mut taken = Vec::new();
                let visit = |chunk: &Chunk, indices| {
                    taken.extend(take(&matcher.names.of(tx, &chunk.queue)?, chunk, indices));
                    Ok(None)
                };
                matcher.step(tx, end, visit).map(|end| (taken, end))
            });
            let taken;
            (taken, end) = step.await?;
            all.extend(taken);
            if end.is_none() {
                return Ok(all);
            }
        }
    }
}

/// A message's position. If its chunk is gone, this is the end of the previous chunk.
fn position(tx: &Tx, id: MessageId) -> Result<Position> {
    let (series, at) = id.split();
    let older = String::new()..after(&series.to_string());
    Ok(match tx.walk::<Chunk>(older, Order::Descending).first()? {
        Some(chunk) => (chunk.sequence, chunk.id, if chunk.id == series { at } else { usize::MAX }),
        None => (0, id, 0),
    })
}

/// The text as it is, and with each common way of escaping it in a JSON string.
fn spellings(text: &str) -> Vec<String> {
    let quoted = Value::from(text).to_string();
    let escaped = &quoted[1..quoted.len() - 1];
    let in_ascii = |escape: fn(u16) -> String| {
        let spell = |unit| match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
            _ => escape(unit),
        };
        escaped.encode_utf16().map(spell).collect()
    };
    let mut all = vec![
        text.to_owned(),
        escaped.to_owned(),
        escaped.replace('/', "\\/"),
        in_ascii(|unit| format!("\\u{unit:04x}")),
        in_ascii(|unit| format!("\\u{unit:04X}")),
    ];
    all.sort();
    all.dedup();
    all
}
