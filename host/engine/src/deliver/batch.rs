//! Delivers one claimed batch, part by part: plan, then write. The caller settles the outcome.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use eclusa_core::budget::Reservation;
use eclusa_core::isolation::Isolation;
use eclusa_sandbox::CallError;
use eclusa_store::Claim;
use tokio::sync::oneshot;

use super::canary::{judge, judge_settings};
use super::plan::{Plan, plan, plan_next};
use super::{Context, ISOLATION_TIMEOUT, Mode, Outcome};
use crate::application::{Host, Job};
use crate::destination::Sink;

/// How many copies of a batch are made, apart from guest memory and the plan: one for the guest,
/// and two in the driver.
const COPIES: usize = 3;

/// How long a batch from the outbox is written before its receipts so far are recorded. The rest is
/// claimed again, so that a slow server delays neither `status` nor a shutdown.
const SETTLE_AFTER: Duration = Duration::from_secs(5);

struct Delivery<'a> {
    host: &'a Host,
    /// Replaced if the plugin's version is rolled back during the batch.
    job: Arc<Job<Sink>>,
    batch: &'a Claim,
    mode: Mode,
    outcome: Outcome,
    isolation: Isolation,
    wasted: Duration,
}

enum Next {
    /// Write the plan. The job is the version that made it.
    Write(Arc<Job<Sink>>, Box<Plan>),
    /// Go on with the next part, which may hold some of the same messages.
    Continue,
    /// Leave the rest of the batch for the next claim.
    Settle,
}

/// Delivers a batch in order. When a call to a plugin fails, only the messages at fault fail.
pub(super) async fn deliver(
    host: &Host,
    job: Arc<Job<Sink>>,
    batch: &Claim,
    mode: Mode,
) -> Outcome {
    deliver_after(host, job, batch, mode, None).await
}

/// As [`deliver`], but writes nothing until it has its `turn`. If the sender is dropped, the batch
/// before has not been written whole, so this one stays pending.
pub(super) async fn deliver_after(
    host: &Host,
    job: Arc<Job<Sink>>,
    batch: &Claim,
    mode: Mode,
    mut turn: Option<oneshot::Receiver<()>>,
) -> Outcome {
    let _copies = Reservation::of(COPIES * batch.payloads.size()).await;
    let is_ordered = job.batching().concurrency == 1;
    let settle_at = (mode == Mode::Outbox && is_ordered).then(|| Instant::now() + SETTLE_AFTER);
    let outcome = Outcome::new(batch, mode, settle_at);
    let isolation = Isolation::new(0..batch.ids.len());
    let mut delivery =
        Delivery { host, job, batch, mode, outcome, isolation, wasted: Duration::ZERO };
    while let Some(part) = delivery.next_part() {
        let mut started = Instant::now();
        let next = delivery.plan(part, started).await;
        if let Some(turn) = turn.take() {
            let planned = Instant::now();
            if turn.await.is_err() {
                return Outcome::new(batch, mode, None);
            }
            started += planned.elapsed();
        }
        match next {
            Next::Write(planned_by, plan) => delivery.write(&planned_by, *plan, started).await,
            Next::Continue => {}
            Next::Settle => break,
        }
    }
    if mode != Mode::DryRun {
        let receipts = delivery.outcome.receipts.iter().flatten();
        host.metrics.delivered(&delivery.job.config.name, receipts.map(|(receipt, _)| receipt));
    }
    delivery.outcome
}

impl Delivery<'_> {
    /// `None` once the batch has ended or stalled, or should be settled.
    fn next_part(&mut self) -> Option<Range<usize>> {
        let is_sized = self.outcome.settle_at.is_some() && !self.job.batching().meets_deadline;
        let max_size = if is_sized { self.job.batch_size.size() } else { usize::MAX };
        let part = self.isolation.next_part(max_size).filter(|_| self.outcome.should_continue())?;
        if part.start > 0 && self.batch.answers.are_too_large(self.job.application.limits.memory) {
            // The outbox needs the lookup answers until the writes that used them are settled.
            match self.mode {
                Mode::Outbox if self.outcome.in_doubt => {}
                Mode::Outbox => return None,
                Mode::Direct | Mode::DryRun => self.batch.answers.clear(),
            }
        }
        Some(part)
    }

    /// Asks the plugins what a part should write, and handles their failure.
    async fn plan(&mut self, mut part: Range<usize>, started: Instant) -> Next {
        let Self { host, batch, .. } = *self;
        let mut planned_by = self.job.clone();
        let mut planned =
            plan_next(&planned_by, batch, part.clone(), self.outcome.progress()).await;
        let is_intact = self.wasted.is_zero();
        // A plugin that also fails with no message at all is broken, and no message is at fault.
        let is_broken = is_intact
            && planned.as_ref().is_err_and(CallError::is_guest_fault)
            && plan(&planned_by, batch, part.start..part.start).await.is_err();
        if is_broken {
            part.end = part.start;
        }
        let context = Context { host, job: &planned_by, batch };
        if self.mode != Mode::DryRun
            && let Some(canary) = judge(context, &part, &planned, is_intact).await
        {
            // The dead messages that a rollback retries are older, so they go first.
            if canary.is_job_stale && self.outcome.settle_at.is_some() {
                return Next::Settle;
            }
            if !planned_by.has_failed() || is_broken {
                self.job = canary.former;
                return Next::Continue;
            }
            // The version stays in use, so the baseline gets only the messages that it does better on.
            planned_by = canary.former;
            planned = plan_next(&planned_by, batch, part.clone(), self.outcome.progress()).await;
            if part.len() > 1 && planned.as_ref().map_or(true, |plan| plan.rejected() > 0) {
                self.isolation.failed(0);
                return Next::Continue;
            }
        }
        if self.mode == Mode::Outbox && is_intact && planned_by.probation.is_some() {
            let context = Context { host, job: &planned_by, batch };
            if let Some(hold) = Box::pin(judge_settings(context, &part, &planned)).await {
                self.outcome.stop(hold);
                return Next::Settle;
            }
        }
        match planned {
            Ok(plan) => Next::Write(planned_by, plan.into()),
            Err(failed) => {
                self.wasted += started.elapsed();
                self.isolate(&planned_by, part, failed);
                Next::Continue
            }
        }
    }

    /// Fails a message that has failed alone, or stalls the batch if no message is at fault.
    fn isolate(&mut self, planned_by: &Job<Sink>, part: Range<usize>, failed: CallError) {
        if part.is_empty()
            || !failed.is_guest_fault()
            || (self.wasted > ISOLATION_TIMEOUT && part.start > 0)
        {
            self.outcome.stop(failed.problem);
        } else if part.len() == 1 {
            self.outcome.fail(planned_by, failed.problem);
        }
        self.isolation.failed(self.outcome.receipts.len() - part.start);
    }

    async fn write(&mut self, planned_by: &Job<Sink>, plan: Plan, started: Instant) {
        let count = plan.receipts.len();
        let context = Context { host: self.host, job: planned_by, batch: self.batch };
        self.outcome.write(context, plan).await;
        self.isolation.succeeded(count);
        if let Some(settle_at) = self.outcome.settle_at.filter(|_| self.outcome.stall.is_none()) {
            self.job.batch_size.took(count, started.elapsed());
            self.outcome.should_settle = settle_at < Instant::now();
        }
    }
}
