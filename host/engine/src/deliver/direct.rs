//! Delivers a file or a pipe straight to its destination. The input itself is the durable copy.

use std::collections::HashSet;
use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use eclusa_core::keyed_state::StepChanges;
use eclusa_core::message::{Lines, Receipt, Totals};
use eclusa_core::{Fence, JobName, Problem, Result, problem};
use eclusa_input::{Format, Piece, Splitter, Start};
use eclusa_sandbox::Capability;
use eclusa_store::{Claim, Lease, Queue, StateBasis, StateOwner};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::drain::{drain, reload, take_lease};
use super::{Mode, Outcome, deliver};
use crate::application::{Host, Job};
use crate::destination::{Batching, Sink};
use crate::transform::{StepOutput, violations};

/// What became of one message of the input.
#[derive(Debug)]
#[non_exhaustive]
pub struct Report<'a> {
    /// The line of the input on which the message starts, from 1.
    pub line: u64,
    /// Which item of an array it is, from 1, if it is one.
    pub item: Option<u64>,
    /// In a dry run it holds only rejections.
    pub receipt: &'a Receipt,
    /// In a dry run, what would be written: each an object in Extended JSON.
    pub writes: &'a [String],
    /// In a dry run, what each of the job's transformers gave.
    pub steps: &'a [StepOutput],
}

/// What a delivery of many messages did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Delivered {
    /// The sum of the receipts.
    pub totals: Totals,
    /// Why the delivery stopped early. The problem names the lines that were not confirmed.
    pub stopped: Option<Problem>,
    /// What is wrong with the job, though its messages did not fail.
    pub warnings: Vec<Problem>,
}

pub type Observer<'a> = Box<dyn FnMut(Report) + Send + 'a>;

pub struct Direct<'a> {
    pub host: &'a Arc<Host>,
    pub name: JobName,
    pub format: Format,
    pub dry_run: bool,
    pub observer: Option<Observer<'a>>,
}

impl Direct<'_> {
    pub async fn run(self, input: impl Read + Send + 'static) -> Result<Delivered> {
        let Self { host, name, format, dry_run, mut observer } = self;
        let job = host.sink(&name).await?;
        let Batching { concurrency, batches: max_batches, .. } = job.batching();
        let is_ordered = concurrency == 1 && !dry_run;
        if !dry_run {
            job.check_enabled()?;
        }
        if is_ordered {
            // The messages in the outbox are older, so they are delivered first.
            drain(host, &name, |_, _| {}).await?;
        }

        let takes_objects = !job.config.has_transformer() && job.step.has(Capability::Objects);
        let format = if format == Format::Json && takes_objects { Format::Items } else { format };
        let pieces = read(input, format, job.application.limits.message, max_batches)?;
        let halt = CancellationToken::new();
        let unsaved = Arc::<Mutex<StepChanges>>::default();
        let batches = stream::unfold(pieces, |pieces| next_batch(pieces, max_batches));
        let attempt = |piece| {
            let unsaved = dry_run.then(|| unsaved.clone());
            let attempt =
                attempt(host.clone(), name.clone(), job.queue(), piece, is_ordered, unsaved);
            AbortOnDropHandle::new(tokio::spawn(attempt))
        };
        let attempts = batches.take_until(halt.cancelled()).map(attempt);
        let mut outcomes = Box::pin(attempts.buffered(concurrency));

        let mut totals = Totals::default();
        let mut stall = None;
        let mut mismatch = None;
        let mut unconfirmed = Vec::<(Start, Start)>::new();
        let mut last = Start::default();
        let mut meter =
            RateMeter { host, queue: job.queue(), uncounted: None, counted_at: Instant::now() };
        while let Some(ended) = outcomes.next().await {
            let (piece, outcome) = ended.map_err(|panic| problem!("internal", cause = panic))?;
            if !dry_run {
                meter.add(&outcome).await;
            }
            let mut receipts = outcome.receipts.into_iter().map(|settled| Some(settled?.0));
            let traces = outcome.traces.into_iter().chain(std::iter::repeat_with(Vec::new));
            let mut previews = outcome.previews.into_iter().zip(traces);
            for (start, fault) in piece.entries {
                let (receipt, writes) = match fault {
                    Some(problem) => (Some(Receipt::failed(problem)), None),
                    None => (receipts.next().flatten(), previews.next()),
                };
                totals.add(receipt.as_ref());
                match (&receipt, &mut observer, unconfirmed.last_mut()) {
                    (Some(receipt), Some(observer), _) => {
                        let (writes, steps) = &writes.unwrap_or_default();
                        observer(Report {
                            line: start.line,
                            item: start.item,
                            receipt,
                            writes,
                            steps,
                        });
                    }
                    (Some(_), None, _) => {}
                    (None, _, Some((_, end))) if *end == last => *end = start,
                    (None, ..) => unconfirmed.push((start, start)),
                }
                last = start;
            }
            mismatch = mismatch.or(outcome.mismatch);
            stall = stall.or(outcome.stall).or(piece.failure);
            if stall.is_some() {
                halt.cancel();
            }
        }
        meter.flush().await;
        let stopped = stall.map(|stall| stopped(stall, &unconfirmed, last));
        Ok(Delivered { totals, stopped, warnings: Vec::from_iter(mismatch) })
    }
}

/// Adds what is written to the job's rate, at most once a second.
struct RateMeter<'a> {
    host: &'a Host,
    queue: Queue,
    uncounted: Option<u64>,
    counted_at: Instant,
}

impl RateMeter<'_> {
    async fn add(&mut self, outcome: &Outcome) {
        for (receipt, _) in outcome.receipts.iter().flatten() {
            *self.uncounted.get_or_insert(0) += receipt.written();
        }
        if self.counted_at.elapsed() >= Duration::from_secs(1) {
            self.flush().await;
        }
    }

    /// Errors are ignored: a failure to store the rate must not stop the delivery.
    async fn flush(&mut self) {
        if let Some(count) = self.uncounted.take() {
            self.host.store.status.add_to_rate(self.queue.clone(), count).await.ok();
        }
        self.counted_at = Instant::now();
    }
}

/// A dry run has `unsaved`, where it keeps the state of the transformers from batch to batch.
async fn attempt(
    host: Arc<Host>,
    name: JobName,
    queue: Queue,
    mut piece: Piece,
    is_ordered: bool,
    unsaved: Option<Arc<Mutex<StepChanges>>>,
) -> (Piece, Outcome) {
    let lines = std::mem::take(&mut piece.lines);
    let work = async {
        let lease = if is_ordered { Some(take_lease(&host, &name, &queue).await?) } else { None };
        let mut batch =
            Claim::new(lines, lease.as_ref().map_or(Fence::NONE, Lease::fence).stoppable());
        let so_far = unsaved.as_ref().map(|changes| std::mem::take(&mut *changes.lock()));
        batch.state_basis = StateBasis::Stored(so_far.unwrap_or_default());
        let memory = host.budget.new_scope(&name.application);
        let job = reload(&host, &name, &queue).await?;
        if let Some(unsaved) = unsaved {
            let mut outcome = memory.scope(deliver(&host, job, &batch, Mode::DryRun)).await;
            *unsaved.lock() = std::mem::take(&mut outcome.step_changes);
            return Ok(outcome);
        }
        job.check_enabled()?;
        if is_ordered {
            host.store.outbox.bypass(&queue, &batch.fence).await?;
        }
        Box::pin(copy(&host, &job, &batch)).await?;
        let work = memory.scope(deliver(&host, job.clone(), &batch, Mode::Direct));
        let mut outcome = job.while_active(&host, &batch.fence, work).await;
        if !outcome.replies.messages.is_empty() {
            let replies = std::mem::take(&mut outcome.replies);
            host.store.outbox.add_replies(replies, &batch.fence).await?;
        }
        // Lines that were not confirmed are given again, and must not be held back then.
        if outcome.stall.is_none() && !outcome.step_changes.is_empty() {
            let owner = StateOwner::delivery(&queue);
            let changes = std::mem::take(&mut outcome.step_changes);
            outcome.stall =
                host.store.checkpoints.save_step_state(owner, changes, &batch.fence).await.err();
        }
        Ok(outcome)
    };
    (piece, work.await.unwrap_or_else(Outcome::stalled))
}

/// Puts the messages that the job accepts into the queues of its `copy_to`.
async fn copy(host: &Host, job: &Job<Sink>, batch: &Claim) -> Result<()> {
    let copies = host.with_copies(&job.config.host.copy_to).await?;
    let queues = Vec::from_iter(copies.into_iter().map(|(_, queue)| queue));
    if queues.is_empty() {
        return Ok(());
    }
    let mut refused = HashSet::new();
    if let Some(schema) = &job.schema {
        let text = batch.payloads.json(0..batch.ids.len())?;
        let found = violations(schema, &Vec::from_iter(text.split_terminator('\n'))).await?;
        refused.extend(found.into_iter().map(|(at, _)| at));
    }
    let accepted = batch.payloads.select((0..batch.ids.len()).filter(|at| !refused.contains(at)));
    let sent = host.store.outbox.enqueue(
        queues.clone(),
        None,
        vec![(accepted, None)],
        host.outbox.quota,
        &batch.fence,
    );
    sent.await?.pop().transpose()?;
    queues.iter().for_each(|queue| host.announce(queue));
    Ok(())
}

/// Reads on a separate thread, because an idle pipe may block it forever.
fn read(
    input: impl Read + Send + 'static,
    format: Format,
    limit: usize,
    max_batches: usize,
) -> Result<mpsc::Receiver<Piece>> {
    let (sender, pieces) = mpsc::channel(max_batches.max(4));
    let work = move || {
        let decoded = encoding_rs_io::DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(input);
        Splitter::new(decoded, format, limit).try_for_each(|piece| sender.blocking_send(piece).ok())
    };
    let thread = std::thread::Builder::new().name("eclusa-input".into());
    thread.spawn(work).map_err(|error| problem!("internal", cause = error))?;
    Ok(pieces)
}

/// Joins the pieces that are ready, up to `max_batches` batches. It waits only for the first.
async fn next_batch(
    mut pieces: mpsc::Receiver<Piece>,
    max_batches: usize,
) -> Option<(Piece, mpsc::Receiver<Piece>)> {
    let mut batch = pieces.recv().await?;
    while !Lines::would_fill(max_batches, batch.entries.len(), batch.lines.as_str().len())
        && let Ok(piece) = pieces.try_recv()
    {
        batch.append(piece);
    }
    Some((batch, pieces))
}

fn stopped(stall: Problem, unconfirmed: &[(Start, Start)], last: Start) -> Problem {
    let range = |(first, end): &(Start, Start)| {
        if first == end { first.to_string() } else { format!("{first}-{end}") }
    };
    let lines = unconfirmed.iter().map(range).collect::<Vec<_>>().join(", ");
    let entry =
        if lines.is_empty() { "delivery_stopped-unread" } else { "delivery_stopped-unconfirmed" };
    stall.followed_by(problem!(entry, lines = lines, last = last))
}
